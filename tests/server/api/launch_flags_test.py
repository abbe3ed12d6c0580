"""The flags that choose a template, a tokenizer, defaults and names, each by its effect in `serve` and `generate`."""

import json

import pytest

from tests.engine.folders import edit_config
from tests.server.api.conftest import EXACT
from tests.server.api.tiny import BOS, CHAT, COMPLETIONS, HELLO, write_tiny
from tests.support.environment import require_module

TEMPLATE = "{{ bos_token }}{% for m in messages %}\n[{{ m.role }}é]{{ m.content }}\n{% endfor %}{{ mood }}{{ tone }}:\n"
TALK = [{"role": "system", "content": "Be brief"}, *HELLO, {"role": "assistant", "content": "Hi"}, *HELLO]
ALWAYS_A = {"logit_bias": {"97": 100}}


@pytest.fixture
def folder(tmp_path):
    folder = write_tiny(tmp_path / "model")
    config = json.loads((folder / "tokenizer_config.json").read_text())
    (folder / "tokenizer_config.json").write_text(json.dumps(config | {"bos_token": "<s>"}))
    return folder


@pytest.fixture
def prompt_ids(tilewright, folder):
    def run(line, *flags):
        arguments = ["generate", folder, *EXACT, "--max-tokens", 1, "--prompts", "-", *flags]
        return tilewright.json(*arguments, stdin=json.dumps(line))[0]["prompt_ids"]

    return run


def by_jinja(messages, **variables):
    jinja = require_module("jinja2").Environment(trim_blocks=True, lstrip_blocks=True)
    return [BOS, *jinja.from_string(TEMPLATE).render(messages=messages, **variables).encode()]


def drawn(server, **fields):
    body = {"prompt": "a", "max_tokens": 60, "ignore_eos": True, "return_token_ids": True}
    return server.post(COMPLETIONS, body | fields)["choices"][0]["token_ids"]


def test_a_server_takes_a_template_its_variables_and_several_names(serve, folder, tmp_path):
    (tmp_path / "chat.jinja").write_text(TEMPLATE)
    flags = ["--chat-template", tmp_path / "chat.jinja", "--served-model-name", "first", "org/second"]
    flags += ["--default-chat-template-kwargs", '{"mood": "calm", "tone": "low"}']
    with serve(folder, *flags, *EXACT) as server:
        assert server.post("/tokenize", {"messages": TALK})["tokens"] == by_jinja(TALK, mood="calm", tone="low")
        loud = {"messages": TALK, "chat_template_kwargs": {"tone": "loud"}}
        assert server.post("/tokenize", loud)["tokens"] == by_jinja(TALK, mood="calm", tone="loud")

        assert [card["id"] for card in server.get("/v1/models")["data"]] == ["first", "org/second"]
        assert server.get("/v1/models/org/second")["id"] == "org/second"
        for name in ("first", "org/second"):
            assert server.post(CHAT, {"model": name, "messages": HELLO, "max_tokens": 1})["model"] == "first"
        server.post(CHAT, {"model": "third", "messages": HELLO}, status=404)


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        (None, None),
        ("windows.jinja", TEMPLATE.replace("\n", "\r\n").encode("utf-8-sig")),
        ("chat_template.json", json.dumps({"chat_template": TEMPLATE}).encode()),
    ],
    ids=["inline", "windows", "json"],
)
def test_generate_takes_a_template_in_each_form(prompt_ids, tmp_path, name, contents):
    if name:
        (tmp_path / name).write_bytes(contents)
    flags = ["--chat-template", tmp_path / name if name else TEMPLATE, "--default-chat-template-kwargs.mood", "calm"]
    assert prompt_ids({"messages": TALK}, *flags) == by_jinja(TALK, mood="calm")
    assert prompt_ids("Hello", "--chat", *flags) == by_jinja(HELLO, mood="calm")


@pytest.mark.parametrize(
    ("name", "contents", "cause"),
    [
        ("absent", None, "neither a file nor a Jinja template"),
        ("page.jinja", b"404: Not Found", "has no Jinja tag"),
        ("open.jinja", b"{% for m in messages %}", "the chat template in "),
        ("wide.jinja", TEMPLATE.encode("utf-16"), "UTF-16"),
        ("sglang.json", b'{"name": "mine", "sep_style": "CHATML"}', "chat_template is missing"),
    ],
)
def test_a_bad_template_stops_the_server(tilewright, folder, tmp_path, name, contents, cause):
    if contents:
        (tmp_path / name).write_bytes(contents)
    for mode in ("--dry-run", "--port=0"):
        errors = tilewright(
            "serve", folder, mode, *EXACT, "--chat-template", tmp_path / name, status=2, timeout=120
        ).stderr
        assert cause in errors
        assert name in errors


def test_a_line_of_messages_gets_the_servers_answer(server, offline):
    body = {"messages": TALK, "chat_template_kwargs": {"mood": "!"}, "max_tokens": 8, "temperature": 0}
    (choice,) = server.post(CHAT, body | {"return_token_ids": True})["choices"]
    chat, plain = offline(body, {"prompt": "a", "max_tokens": 1})
    assert bytes(chat["prompt_ids"]) == b"<system>Be brief<user>Hello<assistant>Hi<user>Hello<bot>!"
    assert (chat["output_ids"], chat["text"]) == (choice["token_ids"], choice["message"]["content"])
    assert plain["prompt_ids"] == [BOS, 97]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ({"messages": HELLO, "prompt": "a"}, "prompt is 'a'; a line has it or messages"),
        ({"messages": [{"role": "king", "content": "a"}]}, "messages[0].role is 'king'"),
        ({"messages": [{"role": "user", "content": "no"}]}, "chat template: "),
        ({"messages": [HELLO[0] | {"note": 1}]}, "messages[0].note is 1"),
        ({"prompt": "a", "chat_template_kwargs": {}}, "chat_template_kwargs is an object; it needs messages"),
    ],
)
def test_a_bad_line_of_messages_is_named(tilewright, tiny, line, cause):
    errors = tilewright("generate", tiny, *EXACT, "--prompts", "-", stdin='"a"\n' + json.dumps(line), status=2).stderr
    assert f"error: -, line 2: {cause}" in errors


def test_another_tokenizer_brings_its_ids_template_and_end_token(tilewright, serve, folder, prompt_ids, tmp_path):
    other = tmp_path / "other"
    other.mkdir()
    assert (
        "has no tokenizer.json"
        in tilewright("generate", folder, "--prompt-ids", 1, "--tokenizer", other, status=2).stderr
    )
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    tokenizer["model"]["vocab"] |= {"a": 98, "b": 97}
    (other / "tokenizer.json").write_text(json.dumps(tokenizer))
    (other / "tokenizer_config.json").write_text(json.dumps({"chat_template": "{{ 'aab' }}", "eos_token": "<s>"}))
    expected = require_module("tokenizers").Tokenizer.from_file(str(other / "tokenizer.json")).encode("abc").ids
    assert prompt_ids("abc", "--tokenizer", other) == expected != prompt_ids("abc")
    with serve(folder, *EXACT, "--tokenizer-path", other) as server:
        assert server.post("/tokenize", {"messages": HELLO})["tokens"] == [98, 98, 97]
        assert server.post(COMPLETIONS, {"prompt": "a", "max_tokens": 2} | ALWAYS_A)["choices"][0]["text"] == "bb"
        assert (
            server.post(COMPLETIONS, {"prompt": "a", "logit_bias": {BOS: 100}})["choices"][0]["finish_reason"] == "stop"
        )
        assert server.get("/get_model_info")["tokenizer_path"] == str(other)


def test_a_servers_seed_repeats_its_run(serve, server, tiny):
    def two_answers(*flags):
        with serve(tiny, *EXACT, *flags) as seeded:
            first = drawn(seeded)
            assert drawn(seeded, seed=3) == drawn(server, seed=3)
            return first, drawn(seeded)

    first, second = two_answers("--seed", 7)
    assert first != second
    assert two_answers("--random-seed", 7) == (first, second) != two_answers("--seed", 8)


def test_defaults_come_from_a_folder_and_then_from_overrides(serve, server, folder, tmp_path):
    (folder / "generation_config.json").write_text('{"top_p": 0.1}')
    (tmp_path / "generation_config.json").write_text('{"temperature": 3, "top_k": 9, "eos_token_id": [97]}')
    overrides = '{"top_k": 40, "presence_penalty": 1.5, "max_new_tokens": 50}'
    with serve(folder, *EXACT, "--generation-config", tmp_path, "--override-generation-config", overrides) as tuned:
        expected = drawn(server, seed=3, temperature=3, top_k=40, presence_penalty=1.5, max_tokens=50)
        assert drawn(tuned, seed=3) == expected
        assert (drawn(tuned, ignore_eos=False, **ALWAYS_A), drawn(tuned, **ALWAYS_A)) == ([97], [97] * 50)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["serve", "--dry-run", "--override-generation-config", '{"num_beams": 2}'], "num_beams is 2; the known keys"),
        (["serve", "--dry-run", "--override-generation-config.top_p", 0], "top_p is 0"),
        (["serve", "--dry-run", "--default-chat-template-kwargs.messages", "[]"], "it can have no default"),
        (["serve", "--dry-run", "--revision", "v2"], "is a folder, so it has no revision 'v2'"),
        (["serve", "--dry-run", "--tokenizer", ""], "--tokenizer is empty"),
        (["serve", "--port=0", "--skip-tokenizer-init", "--chat-template", TEMPLATE], "needs a tokenizer"),
        (["generate", "--prompt=a", "--override-generation-config", "{}"], "give --temperature"),
    ],
)
def test_what_cannot_work_is_refused(tilewright, tiny, arguments, cause):
    assert cause in tilewright(*arguments, "--model", tiny, *EXACT, status=2, timeout=120).stderr


def test_a_server_with_an_automatic_context_takes_what_fits(tilewright, serve, folder):
    edit_config(folder, max_position_embeddings=2**20, num_hidden_layers=16)
    memory = next(device["memory_bytes"] for device in tilewright.json("devices") if device["device"] == "cpu")
    flags = [*EXACT, "--load-format", "dummy", "--mem-fraction-static", 1e8 / memory, "--sequences", 1]
    with serve(folder, *flags, "--max-model-len", "auto") as server:
        context = server.get("/v1/models")["data"][0]["max_model_len"]
        assert len(drawn(server)) == 60
    bytes_of_token = 16 * 2 * 16 * 2
    assert 0.7e8 < context * bytes_of_token < 1e8
