"""The settings of generation_config.json, against transformers' reading of that file."""

import json

import pytest

from tests.server.api.conftest import EXACT
from tests.server.api.tiny import CHAT, COMPLETIONS, GENERATE, HELLO, write_tiny
from tests.support.environment import require_module

SETTINGS = {"temperature": 1.7, "top_k": 30, "top_p": 0.8, "min_p": 0.25, "repetition_penalty": 1.5}
NEUTRAL = {"temperature": 1, "top_k": -1, "top_p": 1, "min_p": 0, "repetition_penalty": 1}
TOKENS = 200


@pytest.fixture
def folder(tmp_path):
    return write_tiny(tmp_path / "model")


def drawn(server, path, **settings):
    settings |= {"seed": 3, "ignore_eos": True}
    if path == GENERATE:
        return server.post(path, {"text": "a", "sampling_params": settings | {"max_new_tokens": TOKENS}})["output_ids"]
    body = {"messages": HELLO} if path == CHAT else {"prompt": "a"}
    return server.post(path, body | settings | {"max_tokens": TOKENS, "return_token_ids": True})["choices"][0][
        "token_ids"
    ]


def test_they_apply_where_a_request_is_silent(serve, server, folder):
    """`server` has the same weights, and no such file."""
    config = require_module("transformers").GenerationConfig
    config(do_sample=True, **SETTINGS).save_pretrained(folder)
    read = {name: getattr(config.from_pretrained(folder), name) for name in SETTINGS}
    with serve(folder, *EXACT) as tuned:
        assert "temperature 1.7, top_k 30, top_p 0.8, min_p 0.25, repetition_penalty 1.5" in tuned.log()
        for path in (COMPLETIONS, CHAT, GENERATE):
            expected = drawn(server, path, **read)
            assert drawn(tuned, path) == drawn(tuned, path, **dict.fromkeys(SETTINGS)) == expected
            assert drawn(tuned, path, **NEUTRAL) == drawn(server, path)
            for name, value in NEUTRAL.items():
                assert drawn(tuned, path, **{name: value}) == drawn(server, path, **read | {name: value}) != expected


@pytest.mark.parametrize("flags", [["--sampling-defaults", "openai"], ["--generation-config", "vllm"]])
def test_either_peers_flag_leaves_them_out(serve, server, folder, flags):
    (folder / "generation_config.json").write_text(json.dumps(SETTINGS | {"top_p": 0}))
    with serve(folder, *EXACT, *flags) as plain:
        assert drawn(plain, CHAT) == drawn(server, CHAT, **NEUTRAL)


@pytest.mark.parametrize(("name", "value"), [("top_p", 0), ("temperature", "warm"), ("top_k", 1.5)])
def test_one_that_no_request_could_have_stops_the_start(tilewright, folder, name, value):
    (folder / "generation_config.json").write_text(json.dumps({name: value}))
    message = tilewright("serve", folder, "--port", 0, *EXACT, status=2, timeout=120).stderr
    assert all(words in message for words in ("generation_config.json", f"{name} is ", "--sampling-defaults openai"))
