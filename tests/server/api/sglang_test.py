"""SGLang's routes, and the requests of SGLang's and vLLM's load generators."""

import itertools

import pytest

from tests.server.api.tiny import CHAT, COMPLETIONS, CONTEXT, END, GENERATE, NAME, ids_of, name_of, only, text_of


def test_generate_has_sglangs_form(server):
    assert server.post(GENERATE, {"text": "Hi", "rid": "mine", "sampling_params": only(ord("x"))}) == {
        "text": "x" * 128,
        "output_ids": [ord("x")] * 128,
        "meta_info": {
            "id": "mine",
            "finish_reason": {"type": "length", "length": 128},
            "prompt_tokens": 3,
            "completion_tokens": 128,
            "cached_tokens": 0,
        },
    }


@pytest.mark.parametrize(
    ("params", "text", "reason"),
    [
        (only(END), "", {"type": "stop", "matched": END}),
        (only(120) | {"stop": "xx"}, "", {"type": "stop", "matched": "xx"}),
        (only(120) | {"stop": ["xx"], "no_stop_trim": True}, "xx", {"type": "stop", "matched": "xx"}),
        (only(120) | {"stop_token_ids": [120]}, "", {"type": "stop", "matched": 120}),
        (only(120) | {"max_new_tokens": 0}, "", {"type": "length", "length": 0}),
        (only(120) | {"max_new_tokens": None}, "x" * (CONTEXT - 1), {"type": "length", "length": CONTEXT - 1}),
    ],
)
def test_the_finish_reason_says_what_ended_it(server, params, text, reason):
    answer = server.post(GENERATE, {"input_ids": [1], "sampling_params": params})
    assert (answer["text"], answer["meta_info"]["finish_reason"]) == (text, reason)


def test_a_batch_has_settings_for_each_prompt(server, offline):
    first, second = {"temperature": 0, "repetition_penalty": 0.5}, {"temperature": 0.8, "top_k": -1}
    expected = offline(
        {"prompt": "a", "max_tokens": 9} | first,
        *({"prompt": "b", "max_tokens": 5, "seed": seed} | second for seed in (7, 8)),
    )
    params = [first | {"max_new_tokens": 9}, second | {"max_new_tokens": 5, "sampling_seed": 7, "n": 2}]
    for prompts in ({"text": ["a", "b"]}, {"input_ids": [ids_of("a"), ids_of("b")]}):
        answers = server.post(GENERATE, prompts | {"sampling_params": params})
        assert [answer["output_ids"] for answer in answers] == [line["output_ids"] for line in expected]
    assert isinstance(server.post(GENERATE, {"text": ["a"]}), list)


def test_a_stream_is_cumulative_and_ends_with_the_whole_answer(server):
    params = {"seed": 1, "max_new_tokens": 200, "stop": "ababab", **only(*"abé".encode())}
    body = {"text": ["a", "b"], "rid": ["r", "s"], "sampling_params": params, "return_logprob": True}
    events = server.stream(GENERATE, body)
    answers = server.post(GENERATE, body)
    assert len(answers) == 2
    for index, whole in enumerate(answers):
        own = [event for event in events if event["index"] == index]
        assert own[-1] == whole | {"index": index}
        for earlier, later in itertools.pairwise(own):
            assert later["text"].startswith(earlier["text"])
            assert earlier["meta_info"]["finish_reason"] is None


@pytest.mark.parametrize(("start", "first"), [(0, 0), (2, 2), (-1, 5), (99, 5)])
def test_logprobs_are_triples_from_the_start_that_was_asked_for(server, offline, start, first):
    [expected] = offline({"prompt": "Hello", "max_tokens": 3, "prompt_logprobs": True, "top_logprobs": 2})
    body = {"text": "Hello", "sampling_params": {"temperature": 0, "max_new_tokens": 3}, "return_logprob": True}
    body |= {"logprob_start_len": start, "top_logprobs_num": 2, "return_text_in_logprobs": True}
    meta = server.post(GENERATE, body)["meta_info"]

    def triples(scores, ids):
        return [[score, id, name_of(id)] for score, id in zip(scores, ids, strict=True)]

    def tops(lists):
        return [[[top["logprob"], top["id"], name_of(top["id"])] for top in tops] for tops in lists]

    scores = [None, *expected["prompt_logprobs"][first + 1 :]]
    assert meta["input_token_logprobs"] == triples(scores, ids_of("Hello")[first:])
    assert meta["input_top_logprobs"] == [None, *tops(expected["prompt_top_logprobs"][first + 1 :])]
    assert meta["output_token_logprobs"] == triples(expected["logprobs"], expected["output_ids"])
    assert meta["output_top_logprobs"] == tops(expected["top_logprobs"])


@pytest.mark.parametrize("method", ["GET", "POST"])
def test_flush_cache_forgets_a_prefix(server, method):
    body = {"text": f"{method} fills two pages of the prefix cache", "sampling_params": {"max_new_tokens": 1}}

    def cached_tokens():
        return server.post(GENERATE, body)["meta_info"]["cached_tokens"]

    assert [cached_tokens(), cached_tokens()] == [0, 32]
    assert server.post(COMPLETIONS, {"prompt": body["text"], "max_tokens": 1})["usage"]["prompt_tokens_details"] == {
        "cached_tokens": 32
    }
    assert server.request(method, "/flush_cache").status == 200
    assert cached_tokens() == 0


def test_model_info_names_the_model(server, tiny):
    info = server.get("/get_model_info")
    assert (info["model_path"], info["tokenizer_path"], info["is_generation"]) == (str(tiny), str(tiny), True)


def test_server_info_has_what_sglangs_one_batch_benchmark_reads(serve, tiny):
    with serve(tiny, "--device", "cpu", "--max-running-requests", 3, "--max-total-tokens", 320) as server:
        info = server.get("/server_info")
    assert info["tokenizer_path"] == str(tiny)
    limits = {"effective_max_running_requests_per_dp": 3, "memory_usage": {"token_capacity": 320}}
    assert info["internal_states"] == [limits]


@pytest.mark.parametrize("lora_path", [None, ""])
def test_sglangs_load_generator_on_generate(server, lora_path):
    body = {
        "text": "Hello",
        "sampling_params": {"temperature": 0.0, "max_new_tokens": 20, "ignore_eos": True},
        "lora_path": lora_path,
        "return_logprob": False,
        "return_routed_experts": False,
        "logprob_start_len": -1,
    }
    last = server.stream(GENERATE, body)[-1]
    assert last["meta_info"]["completion_tokens"] == 20
    assert last["text"] == text_of(last["output_ids"])


def test_sglangs_load_generator_on_openais_routes(server):
    body = {"model": NAME, "temperature": 0.0, "max_tokens": 20, "ignore_eos": True}
    events = server.stream(COMPLETIONS, body | {"prompt": "Hello", "best_of": 1})
    assert len([event["choices"][0]["text"] for event in events]) == 20
    events = server.stream(CHAT, body | {"messages": [{"role": "user", "content": "Hello"}]})
    assert len([event["choices"][0]["delta"]["content"] for event in events]) == 20


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        (COMPLETIONS, {"prompt": "Hello", "repetition_penalty": 1.0, "max_tokens": 20, "logprobs": None}),
        (COMPLETIONS, {"prompt": [1, 2, 3], "max_tokens": 20, "min_tokens": 20}),
        (
            CHAT,
            {"messages": [{"role": "user", "content": [{"type": "text", "text": "a"}]}], "max_completion_tokens": 20},
        ),
    ],
)
def test_vllms_load_generator_gets_an_event_a_token_and_then_usage(server, path, fields):
    card = server.get("/v1/models")["data"][0]
    for model in (card["id"], card["root"]):
        body = {"model": model, "stream_options": {"include_usage": True}, "ignore_eos": True} | fields
        *events, last = server.stream(path, body)
        assert [len(event["choices"]) for event in events] == [1] * 20
        assert (last["choices"], last["usage"]["completion_tokens"]) == ([], 20)


@pytest.mark.long
def test_a_tiny_deepseek_v2_returns_all_of_16000_tokens(serve, tmp_path):
    from tests.engine.families import DEEPSEEK, write_family

    rope = DEEPSEEK["rope_parameters"] | {"original_max_position_embeddings": 2048}
    folder = write_family(tmp_path, "deepseek v2", max_position_embeddings=16384, rope_parameters=rope)
    params = {"max_new_tokens": 16000, "ignore_eos": True, "temperature": 0.8, "repetition_penalty": 0.1}
    with serve(folder, "--device", "cpu", "--max-running-requests", 1) as server:
        answer = server.post(GENERATE, {"input_ids": [5, 6, 7], "sampling_params": params})
    assert len(answer["output_ids"]) == answer["meta_info"]["completion_tokens"] == 16000
    assert answer["meta_info"]["finish_reason"] == {"type": "length", "length": 16000}
