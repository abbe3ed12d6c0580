"""What the commands take from a model's tokenizer. tests/text compares its ids with AutoTokenizer's."""

import json

import pytest

from tests.engine.folders import CHAT_TEMPLATE, edit_config
from tests.support.environment import require_module, require_tool

CPU = ("--device", "cpu")


@pytest.fixture
def named(model):
    """A model whose special tokens only tokenizer_config.json names, and their ids in transformers."""
    settings = {"eos_token": "<|im_end|>", "bos_token": "<s>", "add_bos_token": True, "chat_template": CHAT_TEMPLATE}
    (model / "tokenizer_config.json").write_text(json.dumps(settings))
    edit_config(model, eos_token_id=0)
    tokenizer = require_module("transformers").AutoTokenizer.from_pretrained(model)
    return model, tokenizer.bos_token_id, tokenizer.eos_token_id


def test_generate_begins_and_ends_as_the_tokenizer_config_says(tilewright, named):
    model, bos, eos = named
    command = ["generate", "--model", model, *CPU, "--logit-bias", f"{eos}=100", "--max-tokens", 3]
    [answer] = tilewright.json(*command, "--prompt", "a")
    assert (answer["prompt_ids"], answer["output_ids"], answer["finish_reason"]) == ([bos, 97], [eos], "stop")
    assert tilewright.json(*command, "--prompt-ids", 97)[0]["output_ids"] == [eos]
    assert tilewright.json(*command, "--prompt", "a", "--ignore-eos")[0]["output_ids"] == [eos] * 3


def test_a_chat_ends_at_the_tokenizers_end_token(serve, named):
    model, _, eos = named
    body = {"messages": [{"role": "user", "content": "a"}], "max_tokens": 8, "logit_bias": {str(eos): 100}}
    with serve(model, *CPU) as server:
        answer = server.post("/v1/chat/completions", body)
    assert (answer["choices"][0]["finish_reason"], answer["usage"]["completion_tokens"]) == ("stop", 1)


def test_every_replica_ends_there(tilewright, named):
    require_tool("mpiexec")
    model, _, eos = named
    command = ["generate", "--model", model, *CPU, "--logit-bias", f"{eos}=100", "--dp", 2, "--prompts", "-"]
    assert [answer["output_ids"] for answer in tilewright.json(*command, stdin='"a"\n"b"\n')] == [[eos]] * 2


@pytest.mark.parametrize("command", ["generate --prompt-ids 1", "serve --port 0"])
@pytest.mark.parametrize(
    ("file", "contents", "cause", "status"),
    [
        ("tokenizer.json", '{"model": {"type": "Unigram"}}', "the model 'Unigram' is not supported", 1),
        ("tokenizer_config.json", "{", "tokenizer_config.json: not valid JSON", 2),
        ("tokenizer.model", "pieces", "has its tokenizer in tokenizer.model", 1),
    ],
)
def test_a_tokenizer_that_cannot_be_used_stops_the_start(tilewright, model, command, file, contents, cause, status):
    if file == "tokenizer.model":
        (model / "tokenizer.json").unlink()
    (model / file).write_text(contents)
    errors = tilewright(*command.split(), "--model", model, *CPU, status=status).stderr
    assert cause in errors
    assert "--skip-tokenizer-init" in errors


def test_a_model_runs_on_ids_without_its_tokenizer_if_asked_to(tilewright, model):
    command = ["generate", "--model", model, *CPU, "--max-tokens", 3]
    [expected] = tilewright.json(*command, "--prompt-ids", 1)
    (model / "tokenizer.json").write_text("{")
    [answer] = tilewright.json(*command, "--prompt-ids", 1, "--skip-tokenizer-init")
    assert (answer["output_ids"], answer["text"]) == (expected["output_ids"], "")
    assert "give token ids" in tilewright(*command, "--prompt", "a", "--skip-tokenizer-init", status=2).stderr
