"""OpenAI's routes, byte for byte."""

import random

import pytest

from tests.engine.folders import random_tensors, safetensors
from tests.server.api.tiny import (
    BOS,
    CHAT,
    COMPLETIONS,
    CONTEXT,
    END,
    HELLO,
    NAME,
    VOCABULARY,
    ids_of,
    name_of,
    only,
    text_of,
    write_tiny,
)

SAMPLINGS = [
    {"temperature": 0},
    {"temperature": 0.7, "seed": 3},
    {"temperature": 1.5, "top_k": 5, "seed": 4},
    {"temperature": 1, "top_p": 0.5, "min_p": 0.2, "seed": 5},
    {"temperature": 0, "repetition_penalty": 0.5},
    {"temperature": 0, "presence_penalty": -1.5, "frequency_penalty": 0.4},
    {"temperature": 1, "logit_bias": {"65": 6, "66": 5.5}, "seed": 6},
]


def choices_of(server, **body):
    return server.post(COMPLETIONS, {"prompt": "Hello", "return_token_ids": True} | body)["choices"]


def joined(events):
    """The choices of a stream, put together as a client does."""

    def merge(total, part):
        for key, value in part.items():
            if isinstance(value, dict):
                merge(total.setdefault(key, {}), value)
            elif isinstance(value, str | list) and total.get(key):
                total[key] = total[key] + value
            else:
                total[key] = value

    choices = {}
    for choice in (choice for event in events for choice in event["choices"]):
        total = choices.setdefault(choice["index"], {})
        assert total.get("finish_reason") is None, "an event follows the end of its choice"
        merge(total, {"message" if key == "delta" else key: value for key, value in choice.items()})
    return [choices[index] for index in sorted(choices)]


def test_a_completion_has_openais_form(server):
    answer = server.post(COMPLETIONS, {"model": NAME, "prompt": "Hi", **only(ord("x"))})
    assert answer.pop("id").startswith("cmpl-")
    assert answer.pop("created") > 1_700_000_000
    assert answer == {
        "object": "text_completion",
        "model": NAME,
        "choices": [{"index": 0, "text": "x" * 16, "logprobs": None, "finish_reason": "length"}],
        "usage": {
            "prompt_tokens": 3,
            "completion_tokens": 16,
            "total_tokens": 19,
            "prompt_tokens_details": {"cached_tokens": 0},
        },
    }


def test_sampling_fields_give_what_generate_gives(server, offline):
    lines = [{"prompt": "Hello", "max_tokens": 24, "ignore_eos": True} | fields for fields in SAMPLINGS]
    answers = offline(*lines)
    assert len({tuple(answer["output_ids"]) for answer in answers}) == len(lines)
    for line, expected in zip(lines, answers, strict=True):
        [choice] = choices_of(server, **line, logprobs=0)
        assert choice["token_ids"] == expected["output_ids"]
        assert choice["text"] == text_of(expected["output_ids"])
        assert choice["logprobs"]["token_logprobs"] == expected["logprobs"]


def test_a_prompt_may_be_text_or_ids_or_a_batch_of_either(server):
    def answers(prompt):
        return [(c["prompt_token_ids"], c["token_ids"]) for c in choices_of(server, prompt=prompt, seed=1)]

    alone = answers("é") + answers("two")
    assert [prompt for prompt, _ in alone] == [ids_of("é"), ids_of("two")]
    assert answers(ids_of("é")) == alone[:1]
    assert answers(["é", "two"]) == answers([ids_of("é"), ids_of("two")]) == alone
    assert choices_of(server, prompt="a", add_special_tokens=False)[0]["prompt_token_ids"] == [97]


def test_samples_differ_follow_their_seed_and_count_their_prompt_once(server):
    body = {"prompt": ["a", "bc"], "n": 3, "seed": -2, "ignore_eos": True, "return_token_ids": True}
    answer = server.post(COMPLETIONS, body)
    assert [choice["index"] for choice in answer["choices"]] == list(range(6))
    assert (answer["usage"]["prompt_tokens"], answer["usage"]["completion_tokens"]) == (5, 6 * 16)
    drawn = [choice["token_ids"] for choice in answer["choices"]]
    assert len(set(map(tuple, drawn))) == 6
    assert drawn[3:] == [choices_of(server, prompt="bc", seed=s, ignore_eos=True)[0]["token_ids"] for s in (-2, -1, 0)]


def test_requests_with_no_seed_differ(server):
    assert choices_of(server, ignore_eos=True) != choices_of(server, ignore_eos=True)


def test_an_end_token_stops_and_is_counted_but_not_shown(server):
    [choice] = choices_of(server, **only(END))
    assert (choice["text"], choice["token_ids"], choice["finish_reason"]) == ("", [END], "stop")
    [choice] = choices_of(server, **only(END), ignore_eos=True, skip_special_tokens=False, max_tokens=2)
    assert (choice["text"], choice["finish_reason"]) == ("<end><end>", "length")


@pytest.mark.parametrize(("keep", "text"), [(False, ""), (True, "x")])
def test_a_stop_token_stops(server, keep, text):
    [choice] = choices_of(server, **only(120), stop_token_ids=[121, 120, 3], include_stop_str_in_output=keep)
    assert (choice["text"], choice["finish_reason"]) == (text, "stop")


def test_stop_strings_cut_the_text_wherever_tokens_and_characters_break(server):
    generator = random.Random(0)
    endings = set()
    for seed in range(80):
        body = {"prompt": "Hello", "max_tokens": 40, "seed": seed, **only(*"abé".encode())}
        full = choices_of(server, **body)[0]["text"]
        stops = ["".join(generator.choices("aabbé\ufffd", k=generator.randint(2, 5))) for _ in range(3)]
        keep = seed % 4 == 0
        end, start = min(((full.index(s) + len(s), full.index(s)) for s in stops if s in full), default=(None, None))
        body |= {"stop": stops, "include_stop_str_in_output": keep}
        [whole] = server.post(COMPLETIONS, body)["choices"]
        assert whole["text"] == full[: end if keep else start]
        assert whole["finish_reason"] == ("length" if end is None else "stop")
        assert joined(server.stream(COMPLETIONS, body)) == [whole]
        endings.add(whole["finish_reason"])
    assert endings == {"stop", "length"}


def test_a_stream_holds_back_only_what_may_become_a_stop_string(server):
    events = server.stream(COMPLETIONS, {"prompt": "a", "max_tokens": 5, "stop": "xxy", **only(ord("x"))})
    assert [event["choices"][0]["text"] for event in events] == ["", "", "x", "x", "xxx"]


def test_a_stop_string_ends_the_count_of_tokens(server):
    answer = server.post(COMPLETIONS, {"prompt": "a", "max_tokens": 200, "stop": "xxx", **only(ord("x"))})
    assert answer["usage"]["completion_tokens"] == 3


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (COMPLETIONS, {"prompt": ["é!", [1, 2, 200]], "echo": True, "logprobs": 3}),
        (COMPLETIONS, {"prompt": "Hello", "echo": True, "logprobs": 1, "max_tokens": 0}),
        (CHAT, {"messages": HELLO, "logprobs": True, "top_logprobs": 2}),
    ],
)
def test_a_stream_adds_up_to_the_whole_answer(server, path, body):
    body = {"n": 2, "seed": 1, "max_tokens": 60, "stop": ["a", "bc"], "return_token_ids": True} | body
    whole = server.post(path, body)
    *events, last = server.stream(path, body | {"stream_options": {"include_usage": True}})
    assert joined(events) == whole["choices"]
    assert last["choices"] == []
    assert all(last["usage"][key] == whole["usage"][key] for key in ("prompt_tokens", "completion_tokens"))
    assert all(event["usage"] is None and event["id"] == last["id"] != whole["id"] for event in events)


def test_a_stream_has_usage_only_if_asked(server):
    body = {"prompt": "a", "max_tokens": 3, "ignore_eos": True}
    assert [("usage" in event, len(event["choices"])) for event in server.stream(COMPLETIONS, body)] == [(False, 1)] * 3
    events = server.stream(COMPLETIONS, body | {"stream_options": {"continuous_usage_stats": True}})
    assert [event["usage"]["completion_tokens"] for event in events] == [1, 2, 3]


def test_echo_scores_every_token_of_the_prompt_even_if_it_is_cached(server, offline):
    prompt = list("A prompt that fills more than two pages: é".encode())
    [expected] = offline({"prompt_ids": prompt, "max_tokens": 1, "prompt_logprobs": True, "top_logprobs": 2})
    ids = prompt + expected["output_ids"]
    scores = expected["prompt_logprobs"] + expected["logprobs"]
    tops = expected["prompt_top_logprobs"] + expected["top_logprobs"]
    for _ in range(2):
        [choice] = choices_of(server, prompt=prompt, echo=True, logprobs=2, max_tokens=1, temperature=0)
        assert choice["text"] == text_of(ids)
        assert choice["logprobs"]["tokens"] == [name_of(id) for id in ids]
        assert choice["logprobs"]["token_logprobs"] == scores
        assert choice["logprobs"]["top_logprobs"] == [
            top and {name_of(entry["id"]): entry["logprob"] for entry in top} | {name_of(id): score}
            for id, score, top in zip(ids, scores, tops, strict=True)
        ]


def test_offsets_count_the_characters_of_the_returned_text(server):
    [choice] = choices_of(server, prompt="é€a", echo=True, logprobs=0, max_tokens=2, **only(ord("x")))
    assert choice["text"] == "é€axx"
    assert choice["logprobs"]["tokens"][0] == "<s>"
    assert choice["logprobs"]["text_offset"] == [0, 0, 0, 1, 1, 1, 2, 3, 4]


def test_max_tokens_of_zero_only_scores_the_prompt(server):
    body = {"prompt": [BOS, 97], "echo": True, "logprobs": 0, "max_tokens": 0, "return_tokens_as_token_ids": True}
    answer = server.post(COMPLETIONS, body)
    [choice] = answer["choices"]
    assert (choice["text"], choice["logprobs"]["tokens"]) == ("<s>a", ["token_id:257", "token_id:97"])
    assert answer["usage"]["completion_tokens"] == 0


def test_an_impossible_token_gets_a_logprob_that_json_can_hold(serve, tmp_path):
    """Every hidden state is all ones, and the logits of tokens 0 and 1 are too far apart for a float."""
    one, huge, minus_huge = b"\x80\x3f", b"\x40\x7f", b"\x40\xff"
    tensors = {name: (dtype, shape, bytes(len(data))) for name, (dtype, shape, data) in random_tensors().items()}
    head = (huge.ljust(64, b"\0") + minus_huge).ljust(VOCABULARY * 64, b"\0")
    for name, data in {"model.embed_tokens": one * VOCABULARY * 32, "model.norm": one * 32, "lm_head": head}.items():
        tensors[f"{name}.weight"] = (*tensors[f"{name}.weight"][:2], data)
    folder = write_tiny(tmp_path / "model")
    (folder / "model.safetensors").write_bytes(safetensors(tensors))
    with serve(folder, "--device", "cpu") as server:
        [choice] = choices_of(server, prompt=[5, 1, 0], echo=True, logprobs=0, max_tokens=0)
    assert choice["logprobs"]["token_logprobs"] == [None, -9999, 0]


def test_a_chat_has_openais_form_and_runs_to_the_end_of_the_context(server):
    answer = server.post(CHAT, {"messages": HELLO, **only(ord("x"))})
    message = {"role": "assistant", "content": "x" * (CONTEXT - len("<user>Hello<bot>"))}
    assert answer["object"] == "chat.completion"
    assert answer["choices"] == [{"index": 0, "message": message, "logprobs": None, "finish_reason": "length"}]


def test_a_chat_goes_through_the_template_with_no_bos_added(server):
    messages = [
        {"role": "developer", "content": "Be brief"},
        {"role": "user", "name": "ann", "content": [{"type": "text", "text": "a"}, {"type": "text", "text": '"é\0'}]},
        {"role": "assistant", "content": None, "tool_calls": [], "refusal": None},
    ]
    body = {"messages": messages, "chat_template_kwargs": {"mood": "!"}, "return_token_ids": True}
    [choice] = server.post(CHAT, body | {"max_completion_tokens": 2, "max_tokens": 9, "ignore_eos": True})["choices"]
    assert bytes(choice["prompt_token_ids"]).decode() == '<system>Be brief<user:ann>a\n"é\0<assistant><bot>!'
    assert len(choice["token_ids"]) == 2


def test_a_chats_logprobs_hold_each_tokens_bytes(server, offline):
    sampling = {"max_tokens": 12, "top_logprobs": 3, "seed": 1, **only(*"aé".encode())}
    [expected] = offline({"prompt_ids": list(b"<user>Hello<bot>")} | sampling)
    [choice] = server.post(CHAT, {"messages": HELLO, "logprobs": True} | sampling)["choices"]
    content = choice["logprobs"]["content"]
    assert [(entry["token"], entry["bytes"]) for entry in content] == [
        (name_of(i), [i]) for i in expected["output_ids"]
    ]
    assert [entry["logprob"] for entry in content] == expected["logprobs"]
    assert [[(top["token"], top["logprob"]) for top in entry["top_logprobs"]] for entry in content] == [
        [(name_of(top["id"]), top["logprob"]) for top in tops] for tops in expected["top_logprobs"]
    ]


def test_the_model_is_listed_and_found_by_name(server, tiny):
    [card] = server.get("/v1/models")["data"]
    assert (card["id"], card["root"], card["max_model_len"]) == (NAME, str(tiny), CONTEXT)
    assert server.get("/v1/models/org/tiny") == server.get("/v1/models/org%2Ftiny") == card
    assert "org%2Ftiny" in server.get("/v1/models/org%252Ftiny", 404)["error"]["message"]  # decoded only once
    assert NAME in server.get("/v1/models/other%ff%", 404)["error"]["message"]


def test_tokenize_and_detokenize_undo_each_other(server):
    text = "é <end>"
    ids = [BOS, 195, 169, 32, END]
    assert server.post("/tokenize", {"prompt": text}) == {"tokens": ids, "count": 5, "max_model_len": CONTEXT}
    batch = server.post("/tokenize", {"prompt": [text, ""], "add_special_tokens": False, "return_token_strs": True})
    assert (batch["tokens"], batch["count"]) == ([ids[1:], []], [4, 0])
    assert batch["token_strs"] == [[name_of(id) for id in ids[1:]], []]
    assert server.post("/tokenize", {"prompt": "a" * 2 * CONTEXT})["count"] == 2 * CONTEXT + 1
    chat = server.post("/tokenize", {"messages": HELLO, "add_generation_prompt": False})
    assert bytes(chat["tokens"]) == b"<user>Hello"
    assert server.post("/detokenize", {"tokens": ids[1:]}) == {"prompt": text, "text": text}
    skipped = server.post("/detokenize", {"tokens": [ids, [195], []], "skip_special_tokens": True})
    assert skipped["text"] == ["é ", "\ufffd", ""]
