"""What the routes refuse, and how they say so."""

import json
import random

import pytest

from tests.engine.folders import random_tensors, safetensors
from tests.server.api.tiny import CHAT, COMPLETIONS, CONTEXT, GENERATE, HELLO, NAME, VOCABULARY, write_tiny

VALID = {
    COMPLETIONS: {"prompt": "a", "max_tokens": 2},
    CHAT: {"messages": HELLO, "max_tokens": 2},
    GENERATE: {"text": "a", "sampling_params": {"max_new_tokens": 2}},
    "/tokenize": {"prompt": "a"},
    "/detokenize": {"tokens": [1]},
}
BAD_SAMPLING = [
    ("temperature", -1),
    ("temperature", "hot"),
    ("temperature", 1e300),
    ("top_p", 0),
    ("top_k", -2),
    ("top_k", 1.5),
    ("min_p", 2),
    ("repetition_penalty", 0),
    ("presence_penalty", 3),
    ("frequency_penalty", True),
    ("logit_bias", {"x": 1}),
    ("logit_bias", {"1": 101}),
    ("logit_bias", {str(VOCABULARY): 1}),
    ("logit_bias", dict.fromkeys(map(str, range(1025)), 1)),
    ("seed", 2**63),
    ("n", 0),
    ("n", 129),
    ("best_of", 2),
    ("stop", 5),
    ("stop", ["a", None]),
    ("stop", ["a"] * 65),
    ("stop", "a" * 257),
    ("stop_token_ids", [VOCABULARY]),
    ("ignore_eos", "yes"),
    ("min_tokens", 1),
    ("regex", "a+"),
    ("json_schema", '{"type": "object"}'),
    ("guided_choice", ["a"]),
    ("use_beam_search", True),
    ("length_penalty", 2),
    ("no_such_field", False),
]
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,"}}
TOOL = {"type": "function", "function": {"name": "f"}}
CUT_CALL = {"id": "1", "function": {"name": "f", "arguments": '{"a":'}}
BAD_FIELDS = [
    (COMPLETIONS, {"prompt": None}, "prompt"),
    (COMPLETIONS, {"prompt": []}, "prompt"),
    (COMPLETIONS, {"prompt": ["a", 1]}, "prompt[1]"),
    (COMPLETIONS, {"prompt": [[1], []]}, "prompt[1]"),
    (COMPLETIONS, {"prompt": [1, VOCABULARY]}, "prompt[1]"),
    (COMPLETIONS, {"prompt": [1] * CONTEXT}, "prompt"),
    (COMPLETIONS, {"prompt": "a" * 100_000}, "prompt"),
    (COMPLETIONS, {"prompt": ["a"] * 2000}, "prompt"),
    (COMPLETIONS, {"prompt": ["a"] * 20, "n": 100}, "n"),
    (COMPLETIONS, {"max_tokens": -1}, "max_tokens"),
    (COMPLETIONS, {"max_tokens": CONTEXT - 1}, "max_tokens"),
    (COMPLETIONS, {"logprobs": 21}, "logprobs"),
    (COMPLETIONS, {"suffix": "end"}, "suffix"),
    (COMPLETIONS, {"stream": 1}, "stream"),
    (COMPLETIONS, {"stream_options": {"include_usage": 1}}, "stream_options.include_usage"),
    (COMPLETIONS, {"model": 5}, "model"),
    (CHAT, {"messages": [{"role": "user", "content": "a" * CONTEXT}], "max_tokens": None}, "messages"),
    (CHAT, {"messages": []}, "messages"),
    (CHAT, {"messages": ["a"]}, "messages[0]"),
    (CHAT, {"messages": [{"role": "user"}]}, "messages[0].content"),
    (CHAT, {"messages": [{"role": "tool", "content": "a"}]}, "messages[0].tool_call_id"),
    (CHAT, {"messages": [{"role": "function", "content": "a"}]}, "messages[0].role"),
    (CHAT, {"messages": [{"role": "user", "content": "a", "type": "image"}]}, "messages[0].type"),
    (
        CHAT,
        {"messages": [{"role": "assistant", "tool_calls": [{"id": "1"}]}]},
        "messages[0].tool_calls[0].function.name",
    ),
    (
        CHAT,
        {"messages": [{"role": "assistant", "tool_calls": [CUT_CALL]}]},
        "messages[0].tool_calls[0].function.arguments",
    ),
    (CHAT, {"messages": [{"role": "user", "content": [IMAGE]}]}, "messages[0].content[0].type"),
    (CHAT, {"tools": [{"type": "function"}]}, "tools[0].function.name"),
    (CHAT, {"tools": [{"type": "web_search"}]}, "tools[0].type"),
    (CHAT, {"tools": [TOOL, TOOL]}, "tools[1].function.name"),
    (CHAT, {"tools": [TOOL] * 1025}, "tools"),
    (CHAT, {"functions": [TOOL["function"]]}, "functions"),
    (COMPLETIONS, {"tools": [TOOL]}, "tools"),
    (CHAT, {"tool_choice": "required"}, "tool_choice"),
    (CHAT, {"response_format": {"type": "json_object"}}, "response_format"),
    (CHAT, {"modalities": ["text", "audio"]}, "modalities"),
    (CHAT, {"reasoning_effort": 3}, "reasoning_effort"),
    (CHAT, {"continue_final_message": True}, "continue_final_message"),
    (CHAT, {"top_logprobs": 2}, "top_logprobs"),
    (CHAT, {"chat_template_kwargs": [1]}, "chat_template_kwargs"),
    (CHAT, {"chat_template_kwargs": {"messages": [1]}}, "chat_template_kwargs.messages"),
    (GENERATE, {"text": None}, "text"),
    (GENERATE, {"text": [1]}, "text"),
    (GENERATE, {"input_ids": [1]}, "input_ids"),
    (GENERATE, {"text": None, "input_ids": "a"}, "input_ids"),
    (GENERATE, {"text": ["a", "b"], "sampling_params": [{}]}, "sampling_params"),
    (GENERATE, {"sampling_params": {"max_new_tokens": CONTEXT}}, "sampling_params.max_new_tokens"),
    (GENERATE, {"sampling_params": {"max_tokens": 2}}, "sampling_params.max_tokens"),
    (GENERATE, {"sampling_params": dict.fromkeys(map(str, range(257)))}, "sampling_params"),
    (GENERATE, {"temperature": 0}, "temperature"),
    (GENERATE, {"lora_path": "adapter"}, "lora_path"),
    (GENERATE, {"image_data": "cat.png"}, "image_data"),
    (GENERATE, {"return_hidden_states": True}, "return_hidden_states"),
    ("/tokenize", {"prompt": [1]}, "prompt"),
    ("/tokenize", {"messages": HELLO}, "prompt"),
    ("/detokenize", {"tokens": None}, "tokens"),
    ("/detokenize", {"tokens": [-1]}, "tokens[0]"),
]


def refusal(server, path, body, status=400):
    """The error, once it is seen to have its route's format."""
    error = server.post(path, body, status)["error"]
    assert set(error) == ({"message"} if path == GENERATE else {"message", "type", "param", "code"})
    return error


@pytest.mark.parametrize(("field", "value"), BAD_SAMPLING)
def test_a_bad_sampling_field_is_named_on_every_route(server, field, value):
    for path in (COMPLETIONS, CHAT):
        error = refusal(server, path, VALID[path] | {field: value, "stream": True})
        assert field in error["message"]
        assert error["type"] == "invalid_request_error"
    assert field in refusal(server, GENERATE, {"text": "a", "sampling_params": {field: value}})["message"]


@pytest.mark.parametrize(("path", "change", "field"), BAD_FIELDS)
def test_a_bad_or_unsupported_field_is_named(server, path, change, field):
    error = refusal(server, path, VALID[path] | change)
    assert f"{field} " in error["message"]
    assert error.get("param", field) == field


def test_fields_that_ask_for_nothing_change_nothing(server):
    harmless = {
        "best_of": 1,
        "tools": [],
        "tool_choice": "auto",
        "response_format": {"type": "text"},
        "lora_path": None,
        "suffix": "",
        "length_penalty": 1.0,
        "use_beam_search": False,
        "min_tokens": 0,
        "logit_bias": {},
        "stop": [""],
        "top_p": None,
        "user": "ann",
        "from_the_future": None,
    }
    for path in (COMPLETIONS, CHAT):
        body = VALID[path] | {"seed": 1}
        assert server.post(path, body | harmless)["choices"] == server.post(path, body)["choices"]


def test_the_last_token_of_the_context_can_be_asked_for(server):
    body = {"prompt": [1] * (CONTEXT - 1), "max_tokens": 1}
    assert server.post(COMPLETIONS, body)["usage"]["total_tokens"] == CONTEXT


@pytest.mark.parametrize("change", [{"max_tokens": CONTEXT}, {"prompt": "a" * CONTEXT}, {"prompt": "a" * 100_000}])
def test_an_overflow_has_openais_code_and_words(server, change):
    error = refusal(server, COMPLETIONS, VALID[COMPLETIONS] | change)
    assert error["code"] == "context_length_exceeded"
    assert f"maximum context length is {CONTEXT} tokens" in error["message"]


def test_an_answer_of_millions_of_logprobs_is_refused(serve, tiny):
    with serve(tiny, "--device", "cpu") as server:
        body = {"prompt": ["a"] * 8, "n": 128, "logprobs": 20, "max_tokens": 250}
        assert "lower max_tokens" in refusal(server, COMPLETIONS, body)["message"]


def test_another_model_is_not_found(server):
    assert NAME in refusal(server, CHAT, VALID[CHAT] | {"model": "gpt-4"}, 404)["message"]


def test_a_templates_own_refusal_reaches_the_client(server):
    assert "the template says no" in refusal(server, CHAT, {"messages": [{"role": "user", "content": "no"}]})["message"]


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (b"", "not valid JSON"),
        (b'{"prompt": "\xff\xc3"}', "not valid JSON"),
        (b'{"prompt": "\\ud800"}', "not valid JSON"),
        (b'{"temperature": NaN}', "not valid JSON"),
        (b'{"temperature": 1e999}', "not valid JSON"),
        (b"[]", "expected an object"),
        (b"null", "expected an object"),
        (b'{"user":' + b"[" * 100_000, "nested more than 64 deep"),
        (json.dumps({"€" * 500: "€" * 500}).encode(), "no such field"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_a_body_that_is_no_request_gets_a_short_error_in_utf8(server, body, reason):
    for path in VALID:
        message = refusal(server, path, body)["message"]
        assert reason in message
        assert len(message) < 1000


def test_no_value_in_any_field_gets_a_server_error(server):
    values = [
        None,
        True,
        -1,
        0,
        1,
        3,
        0.5,
        1e-40,
        1e38,
        2**64,
        "",
        "é",
        [],
        [0],
        [[0]],
        [None],
        ["a", [1]],
        {},
        {"1": 1},
    ]
    names = {name for name, _ in BAD_SAMPLING} | {name for _, change, _ in BAD_FIELDS for name in change}
    names |= {"echo", "rid", "return_logprob", "logprob_start_len", "top_logprobs_num", "return_token_strs"}
    generator = random.Random(0)
    statuses = set()
    for path, valid in VALID.items():
        for name in sorted(names):
            for value in generator.sample(values, 6):
                reply = server.request("POST", path, valid | {name: value})
                statuses.add(reply.status)
                assert reply.status < 500, (path, name, value, reply.body)
                assert reply.events() if (name, value, reply.status) == ("stream", True, 200) else reply.json()
    assert {200, 400} <= statuses


def test_a_model_with_no_tokenizer_deals_in_ids(serve, tmp_path):
    folder = write_tiny(tmp_path / "model")
    (folder / "tokenizer.json").unlink()
    with serve(folder, "--device", "cpu") as server:
        answer = server.post(GENERATE, {"input_ids": [1], "sampling_params": {"max_new_tokens": 3, "ignore_eos": True}})
        assert (answer["text"], len(answer["output_ids"])) == ("", 3)
        [choice] = server.post(COMPLETIONS, {"prompt": [1, 2], "echo": True, "logprobs": 0, "max_tokens": 0})["choices"]
        assert choice["logprobs"]["tokens"] == ["token_id:1", "token_id:2"]
        for path, body in [*VALID.items(), (COMPLETIONS, {"prompt": [1], "stop": "a"})]:
            assert "the model has no " in refusal(server, path, body)["message"]


def test_logits_that_are_not_finite_are_an_error_and_no_answer(serve, tmp_path):
    folder = write_tiny(tmp_path / "model")
    damaged = random_tensors() | {"model.norm.weight": ("BF16", [32], b"\xc0\x7f" * 32)}
    (folder / "model.safetensors").write_bytes(safetensors(damaged))
    with serve(folder, "--device", "cpu") as server:
        for path in (COMPLETIONS, CHAT, GENERATE):
            assert "not finite" in refusal(server, path, VALID[path], 500)["message"]
