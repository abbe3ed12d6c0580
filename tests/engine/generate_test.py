"""The generate command, on a model whose tokens are bytes."""

import json
import math
import os
import pty
import re
import subprocess

import pytest

from tests.engine.folders import edit_config

SPEEDS = ("prefill_tokens_per_s", "decode_tokens_per_s")


@pytest.fixture
def generate(tilewright, model):
    return lambda *arguments, **options: tilewright(
        "generate", "--model", model, "--device", "cpu", *arguments, **options
    )


@pytest.fixture
def answers(tilewright, model):
    return lambda *arguments, **options: tilewright.json(
        "generate", "--model", model, "--device", "cpu", *arguments, **options
    )


def json_lines(*lines):
    return "".join(json.dumps(line) + "\n" for line in lines)


def test_json_describes_the_answer(answers):
    (answer,) = answers("--prompt", "héllo", "--max-tokens", 40)
    assert answer["prompt_ids"] == list("héllo".encode())
    assert len(answer["output_ids"]) == len(answer["logprobs"]) == 40
    assert all(-math.log(260) < logprob <= 0 for logprob in answer["logprobs"])
    assert answer["text"] == bytes(byte for byte in answer["output_ids"] if byte < 256).decode(errors="replace")
    assert answer["finish_reason"] == "length"
    assert all(answer[speed] > 0 for speed in SPEEDS)


def test_text_goes_to_standard_output_and_speed_to_standard_error(generate, answers):
    arguments = ["--prompt", "hello", "--max-tokens", 100, "--temperature", 2, "--seed", 3]
    result = generate(*arguments)
    # Reading a child's output as text turns every kind of line end into \n.
    assert result.stdout == re.sub("\r\n?", "\n", answers(*arguments)[0]["text"] + "\n")
    assert re.fullmatch(r"cpu: prefill: 5 tokens at \S+ tokens/s; decode: 99 tokens at \S+ tokens/s\n", result.stderr)


def test_a_terminal_gets_no_control_characters(tilewright, model, answers):
    arguments = ["--prompt", "hello", "--max-tokens", "100", "--temperature", "9", "--seed", "3"]
    control = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f]")
    assert control.search(answers(*arguments)[0]["text"])
    screen, terminal = pty.openpty()
    command = [tilewright.path, "generate", "--model", model, "--device", "cpu", *arguments]
    subprocess.run(command, stdout=terminal, check=True)
    os.close(terminal)
    with os.fdopen(screen, "rb", buffering=0) as shown:
        assert not control.search(shown.read(4096).decode())


def test_ids_need_no_tokenizer(generate, answers, model):
    expected = answers("--prompt", "abc", "--max-tokens", 4)[0]["output_ids"]
    (model / "tokenizer.json").unlink()
    assert answers("--prompt-ids", "[97, 98, 99]", "--max-tokens", 4)[0]["output_ids"] == expected
    assert generate("--prompt-ids", "97,98,99", "--max-tokens", 4).stdout == ",".join(map(str, expected)) + "\n"
    assert "has no tokenizer.json; --prompt-ids needs none" in generate("--prompt", "abc", status=2).stderr


def test_chat_goes_through_the_template(generate, answers, model):
    assert bytes(answers("--chat", "--prompt", "{{ hi }}")[0]["prompt_ids"]) == b"<user>{{ hi }}<bot>"
    (model / "tokenizer_config.json").unlink()
    assert "has no chat template" in generate("--chat", "--prompt", "hi", status=2).stderr


def test_end_tokens_come_from_both_configs(answers, model):
    arguments = ["--prompt", "abc", "--max-tokens", 6]
    free = answers(*arguments)[0]["output_ids"]
    assert len(set(free[:4])) == 4
    edit_config(model, eos_token_id=free[3])
    (model / "generation_config.json").write_text(json.dumps({"eos_token_id": 259}))
    assert answers(*arguments)[0]["output_ids"] == free[:4]
    (model / "generation_config.json").write_text(json.dumps({"eos_token_id": [259, free[1]]}))
    (stopped,) = answers(*arguments)
    assert (stopped["output_ids"], stopped["finish_reason"]) == (free[:2], "stop")
    assert answers(*arguments, "--ignore-eos")[0]["output_ids"] == free


def test_the_context_ends_an_answer(answers):
    assert len(answers("--prompt", "abc", "--max-tokens", 10**9)[0]["output_ids"]) == 125
    assert len(answers("--prompt", "abc", "--context", 10)[0]["output_ids"]) == 7


def test_one_token_has_no_decode_speed(answers):
    assert answers("--prompt", "a", "--max-tokens", 1)[0]["decode_tokens_per_s"] is None


def test_a_seed_repeats_its_draws(answers):
    def draws(*arguments):
        return answers("--prompt", "abc", "--max-tokens", 20, *arguments)[0]["output_ids"]

    hot = ["--temperature", 2]
    assert draws(*hot, "--seed", 1) == draws(*hot, "--seed", 1)
    assert draws(*hot, "--seed", 1) != draws(*hot, "--seed", 2)
    assert draws(*hot) != draws(*hot)
    assert draws(*hot, "--top-k", 1) == draws()
    assert draws(*hot, "--top-p", 1e-6) == draws()


def test_each_line_of_a_file_gets_the_answer_that_it_would_alone(answers):
    lines = json_lines(
        {"prompt": "a long prompt, which takes several steps", "max_tokens": 9},
        "a bare string",
        {"prompt_ids": [5, 6], "max_tokens": 1},
        [7, 8, 9],
        {"prompt": "drawn", "temperature": 2, "top_k": 50, "top_p": 0.9, "seed": 4},
    )
    batched = answers("--prompts", "-", "--max-tokens", 5, "--step-tokens", 8, "--sequences", 3, stdin=lines)
    assert [len(answer["output_ids"]) for answer in batched] == [9, 5, 1, 5, 5]
    for line, answer in zip(lines.splitlines(), batched, strict=True):
        (alone,) = answers("--prompts", "-", "--max-tokens", 5, stdin=line)
        assert (answer["prompt_ids"], answer["output_ids"]) == (alone["prompt_ids"], alone["output_ids"])


@pytest.mark.parametrize(
    ("flags", "cached"), [([], 32), (["--no-enable-prefix-caching"], 0), (["--disable-radix-cache"], 0)]
)
def test_a_later_prompt_reuses_the_full_pages_of_an_earlier_one(generate, flags, cached):
    lines = json_lines("x" * 40 + "first", "x" * 40 + "second")
    result = generate("--prompts", "-", "--sequences", 1, "--max-tokens", 2, "--json", *flags, stdin=lines)
    assert [json.loads(line)["cached_tokens"] for line in result.stdout.splitlines()] == [0, cached]
    assert "change nothing" not in result.stderr


def test_equal_lines_get_draws_of_their_own(answers):
    first, second = answers("--prompts", "-", "--temperature", 2, "--seed", 1, stdin=json_lines("abc", "abc"))
    assert first["output_ids"] != second["output_ids"]


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-8", "\r")])
def test_a_file_may_come_from_any_editor(answers, tmp_path, encoding, newline):
    path = tmp_path / "prompts.jsonl"
    path.write_text('{"prompt": "é"}\n\n  {"prompt": "b"}  ', encoding=encoding, newline=newline)
    assert [bytes(answer["prompt_ids"]).decode() for answer in answers("--prompts", path)] == ["é", "b"]


def test_an_unknown_key_is_refused_and_a_label_is_not(generate):
    labelled, unknown = {"prompt": "a", "id": 7, "metadata": {"answer": "b"}}, {"prompt": "a", "max_new_tokens": 3}
    result = generate("--prompts", "-", stdin=json_lines(labelled, unknown), status=2)
    assert "line 2: max_new_tokens is 3; the known keys are" in result.stderr


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("plain text", "not valid JSON"),
        ('{"text": "a"}', "prompt is missing"),
        ('{"prompt": "a", "prompt_ids": [1]}', "not both"),
        ('{"prompt_ids": "1,2"}', "expected a list of token ids"),
        ('{"prompt_ids": [1, 2.5]}', "prompt_ids[1] is 2.5"),
        ('{"prompt_ids": [260]}', "token id 260"),
        ('{"prompt": "a", "temperature": "hot"}', "temperature is 'hot'"),
        ('{"prompt": "a", "top_p": 2}', "top_p is 2"),
        ('{"prompt": "a", "min_p": 1.5}', "min_p is 1.5; expected 0 to 1"),
        ('{"prompt": "a", "repetition_penalty": 0}', "repetition_penalty is 0; expected a finite number above 0"),
        ('{"prompt": "a", "repetition_penalty": 1e300}', "repetition_penalty is inf"),
        ('{"prompt": "a", "presence_penalty": -2.5}', "presence_penalty is -2.5; expected -2 to 2"),
        ('{"prompt": "a", "frequency_penalty": 3}', "frequency_penalty is 3; expected -2 to 2"),
        ('{"prompt": "a", "logit_bias": [1]}', "expected token ids with biases"),
        ('{"prompt": "a", "logit_bias": {"the": 1}}', "its key 'the' is no token id"),
        ('{"prompt": "a", "logit_bias": {"1": "high"}}', "logit_bias.1 is 'high'"),
        ('{"prompt": "a", "logit_bias": {"260": 1}}', "logit_bias has the token id 260"),
        ('{"prompt": "a", "logit_bias": {"7": 101}}', "the logit_bias of token 7 is 101; expected -100 to 100"),
        ('{"prompt": "a", "top_logprobs": 21}', "top_logprobs is 21"),
        ('{"prompt": "a", "prompt_logprobs": 1}', "prompt_logprobs is 1"),
        ('{"prompt": "a", "prompt_logprobs": true}', "only --json prints prompt_logprobs"),
        ('{"prompt": ""}', "no tokens"),
    ],
)
def test_a_bad_line_is_named_before_anything_runs(generate, line, cause):
    result = generate("--prompts", "-", stdin=f'"fine"\n\n{line}\n', status=2)
    assert result.stdout == ""
    assert ", line 3: " in result.stderr
    assert cause in result.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "exactly one of --prompt"),
        (["--prompt", "a", "--prompt-ids", "1"], "exactly one of --prompt"),
        (["--prompt-ids", "1,x"], "--prompt-ids has 'x'"),
        (["--prompt-ids", "1", "--chat"], "--chat applies to text"),
        (["--prompt", "a" * 128], "128 tokens, which leaves no room"),
        (["--prompt", "caf\udce9"], "UTF-8"),
        (["--prompt", "a", "--max-tokens", "0"], "--max-tokens is '0'"),
        (["--prompt", "a", "--temperature", "nan"], "temperature"),
        (["--prompt", "a", "--presence-penalty", "-3"], "--presence-penalty is '-3'; expected a number from -2 to 2"),
        (["--prompt", "a", "--logit-bias", "5=1,7"], "--logit-bias has '7'"),
        (["--prompt", "a", "--logit-bias", "5=1", "--logit-bias", "5=2"], "the token id 5 twice"),
        (["--prompt", "a", "--top-logprobs", "2"], "only --json prints top_logprobs"),
        (["--prompts", "/dev/null"], "there is no prompt in"),
        (["--prompts", "absent.jsonl"], "cannot read absent.jsonl"),
    ],
)
def test_bad_usage_is_named(generate, arguments, cause):
    assert cause in generate(*arguments, status=2).stderr
