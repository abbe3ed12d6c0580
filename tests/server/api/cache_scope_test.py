"""What `cached_tokens` tells one client of another's prompt."""

import json

import pytest

from tests.server.api.tiny import CHAT, COMPLETIONS, GENERATE

PAGE = 16
FIELDS = ["cache_salt", "extra_key", "prompt_cache_key", "user", "safety_identifier"]


def usage(server, path, text, key=None, **fields):
    """The prompt's tokens, and how many of them were cached."""
    body = {
        COMPLETIONS: {"prompt": text, "max_tokens": 1},
        CHAT: {"messages": [{"role": "user", "content": text}], "max_tokens": 1},
        GENERATE: {"text": text, "sampling_params": {"max_new_tokens": 1}},
    }[path]
    answer = server.request("POST", path, body | fields, {"Authorization": f"Bearer {key}"} if key else {}).json()
    counts = answer["meta_info"] if path == GENERATE else answer["usage"] | answer["usage"]["prompt_tokens_details"]
    return counts["prompt_tokens"], counts["cached_tokens"]


@pytest.mark.parametrize("path", [COMPLETIONS, CHAT, GENERATE])
def test_a_right_guess_at_anothers_prompt_looks_like_a_wrong_one(server, path):
    secret = f"{path}: the combination of the safe is 31-41-59-26-53"
    clients = [{}, *({name: value} for name in ["key", *FIELDS] for value in ("ann", "bob"))]
    clients += [{"key": "ann", "user": "ann"}, {"key": "bob", "user": "ann"}, {"cache_salt": "a", "user": "nn"}]
    first = {json.dumps(client): usage(server, path, secret, **client) for client in clients}
    tokens, _ = first["{}"]
    assert first == dict.fromkeys(first, (tokens, 0))
    assert {usage(server, path, secret, **client) for client in clients} == {(tokens, (tokens - 1) // PAGE * PAGE)}


def test_each_prompt_of_a_batch_may_have_a_salt_of_its_own(server):
    text = "a prompt that fills more than two pages"
    usage(server, COMPLETIONS, text, cache_salt="bob")
    body = {"text": [text, text], "cache_salt": ["ann", "bob"], "sampling_params": {"max_new_tokens": 1}}
    assert [answer["meta_info"]["cached_tokens"] for answer in server.post(GENERATE, body)] == [0, 2 * PAGE]
