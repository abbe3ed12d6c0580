"""Structured output over loopback, from random weights and from a model that follows a script."""

import datetime
import enum
import ipaddress
import json
import random
import uuid
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Literal

import pytest

from tests.engine.folders import CONFIG
from tests.server.api.scripted import write_scripted
from tests.server.api.tiny import CHAT, COMPLETIONS, GENERATE, HELLO
from tests.server.wire import metrics
from tests.support.environment import require_module
from tests.text.schemas import END, TOKENS, random_schema, tokenizer

TEMPLATE = "{{ tools | length if tools }}{% for m in messages %}{{ m.content }}{{ m.tool_calls }}{% endfor %}"
# Random weights would seldom end a string or a list.
HURRY = {"logit_bias": {str(ord(byte)): 3 for byte in '"]}'}, "temperature": 1}
PAIR = {"properties": {"z": {"type": "boolean"}, "a": {"enum": [1, 2]}}, "required": ["z", "a"]}
PAIRS = [{"z": z, "a": a} for z in (False, True) for a in (1, 2)]
SHORT = [1, "a", [1, 1, 1, 1]]


def write_random(folder, template=TEMPLATE + "{# <tool_call> #}", special=()):
    folder.mkdir(exist_ok=True)
    config = CONFIG | {"vocab_size": END + 12, "eos_token_id": END, "max_position_embeddings": 4096}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer.json").write_text(tokenizer(special))
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": template}))
    return folder, "--load-format", "dummy"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_random(tmp_path_factory.mktemp("structured"))


@pytest.fixture(scope="module")
def server(serve, model):
    with serve(*model, "--device", "cpu", "--deterministic") as running:
        yield running


def format_of(schema):
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}}


def tool(name, parameters=PAIR, **more):
    return {"type": "function", "function": {"name": name, "parameters": parameters, **more}}


def chat(server, **body):
    return server.post(CHAT, {"messages": HELLO, "seed": 0, **HURRY, **body})["choices"]


def calls_of(choice):
    calls = choice["message"].get("tool_calls") or []
    return [(call["function"]["name"], json.loads(call["function"]["arguments"])) for call in calls]


@pytest.mark.parametrize("count", [60, pytest.param(1000, marks=pytest.mark.long)])
def test_seeded_generations_meet_their_schemas_unless_they_run_out_of_tokens(server, count):
    validator = require_module("jsonschema").Draft202012Validator

    def has_ended(seed):
        schema = random_schema(random.Random(seed))
        [choice] = chat(server, **format_of(schema), seed=seed, max_tokens=400)
        if choice["finish_reason"] == "length":
            return False
        validator(schema, format_checker=validator.FORMAT_CHECKER).validate(json.loads(choice["message"]["content"]))
        return True

    with ThreadPoolExecutor(8) as pool:
        ended = sum(pool.map(has_ended, range(count)))
    print(f"{ended} of {count} ended")
    assert ended > 0.8 * count


def test_every_route_constrains_each_of_its_choices(server):
    sampling = {"n": 12, "seed": 1, "temperature": 1}
    answers = server.post(COMPLETIONS, {"prompt": "a", "max_tokens": 200, **sampling, **format_of(PAIR)})["choices"]
    params = {**sampling, "max_new_tokens": 200, "json_schema": json.dumps(PAIR)}
    texts = [answer["text"] for answer in server.post(GENERATE, {"text": "a", "sampling_params": params})]
    assert texts == [answer["text"] for answer in answers]
    assert len(set(texts)) > 6
    assert all(json.loads(text) in PAIRS and list(json.loads(text)) == ["z", "a"] for text in texts)
    objects = chat(server, response_format={"type": "json_object"}, n=4)
    assert [type(json.loads(choice["message"]["content"])) for choice in objects] == [dict] * 4


def test_logprobs_are_the_models_own(server):
    asked = {"prompt": "a", "max_tokens": 1, "logprobs": 20, "return_token_ids": True}
    [free] = server.post(COMPLETIONS, asked)["choices"]
    [held] = server.post(COMPLETIONS, asked | format_of({"const": 7}))["choices"]
    assert held["text"] == "7"
    assert free["logprobs"]["top_logprobs"][0].keys() - held["logprobs"]["top_logprobs"][0].keys() <= set(
        free["logprobs"]["tokens"]
    )
    [scored] = server.post(COMPLETIONS, asked | {"prompt": "a7", "echo": True, "max_tokens": 0})["choices"]
    assert held["logprobs"]["token_logprobs"] == scored["logprobs"]["token_logprobs"][-1:]


def mixed_load(server, seeds):
    """Free and constrained prompts in one batch, with penalties, which count each draw, and some of them scored."""

    def params(seed):
        free = {"seed": seed, "max_new_tokens": 10, "temperature": 1, "frequency_penalty": 2}
        no_spaces = {str(id): -100 for id, token in enumerate(TOKENS) if token.split() != [token]}
        schema = json.dumps(PAIR if seed % 2 else {"enum": SHORT})
        return free | {"json_schema": schema, "logit_bias": no_spaces} if seed % 3 else free

    body = {
        "input_ids": [[seed] * (2 + seed % 5) for seed in seeds],
        "sampling_params": list(map(params, seeds)),
        "return_logprob": True,
        "logprob_start_len": [0 if seed in (1, 3) else -1 for seed in seeds],
    }
    return [(reply["output_ids"], reply["meta_info"]["input_token_logprobs"]) for reply in server.post(GENERATE, body)]


SMALL = ["--deterministic", "--sequences", 4, "--step-tokens", 4, "--page-size", 4, "--context", 20]


@pytest.mark.parametrize(
    ("device", "flags"),
    [
        ("cpu", []),
        ("emu:sm_80", []),
        ("cpu", ["--dp", 2]),
        ("cpu", ["--tp", 2, "--dp", 2, "--enable-dp-attention"]),
        pytest.param("cpu", ["--tp", 2], marks=pytest.mark.long),
        pytest.param("emu:sm_80", ["--tp", 2], marks=pytest.mark.long),
        pytest.param("emu:sm_80", ["--tp", 2, "--dp", 2, "--enable-dp-attention"], marks=pytest.mark.long),
    ],
)
def test_overlap_graphs_preemption_and_ranks_change_no_constrained_answer(serve, model, device, flags):
    flags = [*model, "--device", device, *SMALL, *flags]
    with serve(*flags, "--disable-cuda-graph", "--disable-overlap-schedule") as plain:
        alone = [mixed_load(plain, [seed])[0] for seed in range(12)]
    with serve(*flags, "--cache-tokens", 24) as crowded:
        assert mixed_load(crowded, range(12)) == alone
        assert metrics(crowded)["preemptions_total"] > 0
    for seed in (2, 4, 8, 10):
        *ids, last = alone[seed][0]
        assert (json.loads(b"".join(TOKENS[id] for id in ids)) in SHORT, last) == (True, END)


@pytest.fixture
def order(openai):
    """A pydantic model with all the usual kinds of field."""
    pydantic = require_module("pydantic")

    class Colour(enum.Enum):
        RED = "red"
        BLUE = "blue"

    class Cat(pydantic.BaseModel):
        kind: Literal["cat"]
        lives: Annotated[int, pydantic.Field(ge=1, le=9)]

    class Dog(pydantic.BaseModel):
        kind: Literal["dog"]
        name: Annotated[str, pydantic.Field(min_length=1, max_length=5)]

    class Order(pydantic.BaseModel):
        """An order of pets."""

        id: uuid.UUID
        when: datetime.datetime
        colour: Colour = pydantic.Field(description="Of the collar.")
        pets: Annotated[list[Annotated[Cat | Dog, pydantic.Field(discriminator="kind")]], pydantic.Field(max_length=2)]
        price: Annotated[float, pydantic.Field(gt=0, lt=100)]
        code: Annotated[str, pydantic.Field(pattern=r"^[A-Z]\d$")] | None = None
        place: tuple[bool, int]

    return Order


def test_pydantic_reads_each_format_that_it_asks_for(openai, server):
    pydantic = require_module("pydantic")
    kinds = [datetime.date, datetime.time, datetime.datetime, datetime.timedelta, uuid.UUID, pydantic.HttpUrl]
    for adapter in map(pydantic.TypeAdapter, [*kinds, ipaddress.IPv4Address, ipaddress.IPv6Address]):
        choices = chat(server, **format_of(adapter.json_schema()), n=32)
        assert len({adapter.validate_json(choice["message"]["content"]) for choice in choices}) > 16


@pytest.mark.parametrize("streams", [False, True])
def test_the_openai_client_parses_an_answer_and_a_strict_call(openai, server, order, streams):
    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", _strict_response_validation=True)

    def message(**asked):
        asked |= {"model": "default", "messages": HELLO, "seed": 1}
        if not streams:
            return client.chat.completions.parse(**asked).choices[0].message
        with client.chat.completions.stream(**asked) as stream:
            return stream.get_final_completion().choices[0].message

    assert isinstance(message(response_format=order).parsed, order)
    tools = [openai.pydantic_function_tool(order)]
    [call] = message(tools=tools, tool_choice="required", parallel_tool_calls=False).tool_calls
    assert isinstance(call.function.parsed_arguments, order)


@pytest.mark.parametrize("method", ["json_schema", "function_calling"])
def test_langchains_structured_output_works(langchain_openai, server, order, method):
    model = langchain_openai.ChatOpenAI(base_url=f"{server.url}/v1", api_key="none", model="default", seed=1)
    structured = model.with_structured_output(order, method=method)
    whole = structured.invoke("Hello")
    assert isinstance(whole, order)
    assert list(structured.stream("Hello"))[-1] == whole


def test_a_required_call_is_to_any_tool_and_a_named_one_to_that_one(server):
    tools = [tool("f"), tool("fg", None)]
    required = chat(server, tools=tools, tool_choice="required", n=16, logit_bias=None)
    assert {(choice["finish_reason"], choice["message"]["content"]) for choice in required} == {("tool_calls", None)}
    calls = [call for choice in required for call in calls_of(choice)]
    assert {name for name, _ in calls} == {"f", "fg"}
    assert all(arguments in (PAIRS if name == "f" else [{}]) for name, arguments in calls)
    named = chat(server, tools=tools, tool_choice={"type": "function", "function": {"name": "fg"}}, n=4)
    assert list(map(calls_of, named)) == [[("fg", {})]] * 4


def test_json_that_holds_a_marker_is_content(server):
    text = '<tool_call>{"name": "f", "arguments": {}}</tool_call>'
    bias = {str(ord("<")): -20}
    [choice] = chat(server, tools=[tool("f")], logit_bias=bias, **format_of({"const": {"a": text}}))
    assert (json.loads(choice["message"]["content"]), calls_of(choice)) == ({"a": text}, [])


@pytest.mark.parametrize(
    ("clue", "opening"),
    [("<tool_call><parameter=", "<tool_call>"), ("[TOOL_CALLS]", "[TOOL_CALLS]"), ('"parameters": ', "{")],
)
def test_a_strict_tool_is_enforced_once_the_model_opens_a_call(serve, tmp_path, clue, opening):
    is_special = opening != "{"
    model = write_random(tmp_path, f"{TEMPLATE}{{# {clue} #}}", [opening] * is_special)
    bias = {str(END + 1 if is_special else ord(opening)): 5, str(END): 5}
    with serve(*model, "--device", "cpu") as server:
        choices = chat(server, tools=[tool("f", strict=True)], n=24, logit_bias=bias)
    assert {choice["finish_reason"] for choice in choices} == {"stop", "tool_calls"}
    assert all(name == "f" and arguments in PAIRS for choice in choices for name, arguments in calls_of(choice))
    assert not any((choice["message"]["content"] or "").lstrip().startswith(opening) for choice in choices)


def test_a_model_is_constrained_only_once_its_reasoning_has_ended(serve, tmp_path):
    template = TEMPLATE + "{# <tool_call> #}{{ {'shut': '<think></think>', 'open': '<think>'}.get(mode, '<ask>') }}"
    script = ["<ask>", "<think>", "Not JSON", " at all.", "</think>", "\n\n", "Nor is this."]
    with serve(
        write_scripted(tmp_path / "model", template, [script], ["<think>", "</think>"]), "--device", "cpu"
    ) as server:

        def message(mode, **body):
            [choice] = chat(server, chat_template_kwargs={"mode": mode}, temperature=0, logit_bias=None, **body)
            return choice["message"].get("reasoning"), choice["message"]["content"], calls_of(choice)

        for mode in ("ask", "open"):
            assert message(mode, **format_of({"const": 7})) == ("Not JSON at all.", "7", [])
        assert message("shut", **format_of({"const": 7})) == (None, "7", [])
        required = {"tools": [tool("f", None)], "tool_choice": "required", "parallel_tool_calls": False}
        assert message("ask", **required) == ("Not JSON at all.", None, [("f", {})])


def test_gpt_osss_channels_may_frame_the_json_and_stay_within_its_strings(serve, tmp_path):
    script = ["<ask>", "<|channel|>analysis<|message|>", "Hm.", "<|end|>", "<|start|>assistant"]
    script += ["<|channel|>final<|message|>", "No."]
    template = TEMPLATE + "{# <|channel|>analysis <|channel|>commentary #}<ask>"
    model = write_scripted(tmp_path / "model", template, [script], [piece for piece in script if "|" in piece])
    with serve(model, "--device", "cpu") as server:
        greedy = {"temperature": 0, "logit_bias": None, "return_token_ids": True}
        [choice] = chat(server, **format_of({"const": "<|end|>"}), **greedy)
        assert choice["token_ids"][:5] == list(range(258, 263))
        assert (choice["message"]["reasoning"], choice["message"]["content"]) == ("Hm.", '"<|end|>"')
        [choice] = chat(server, tools=[tool("f", None)], tool_choice=tool("f", None), **greedy)
        assert (choice["message"]["content"], calls_of(choice)) == (None, [("f", {})])


@pytest.mark.parametrize(
    ("body", "field"),
    [
        (format_of({"items": {"not": {}}}), "response_format.json_schema.schema.items.not"),
        (format_of(None), "response_format.json_schema.schema"),
        (format_of({}) | {"ignore_eos": True}, "ignore_eos"),
        ({"response_format": {"type": "structural_tag"}}, "response_format.type"),
        ({"response_format": {"type": "json_object", "schema": PAIR}}, "response_format.schema"),
        ({"tools": [tool("f", {"not": {}}, strict=True)]}, "tools[0].function.parameters.not"),
        ({"tools": [tool("f", {"type": "null"})], "tool_choice": "required"}, "tools[0].function.parameters"),
        ({"tools": [tool("f")], "tool_choice": tool("g", None)}, "tool_choice.function.name"),
    ],
)
def test_what_cannot_be_enforced_is_refused_by_name(server, body, field):
    error = server.post(CHAT, {"messages": HELLO, **body}, status=400)["error"]
    assert error["param"] == field
    assert field in error["message"]


def test_a_schema_in_a_string_must_be_json(server):
    error = server.post(GENERATE, {"text": "a", "sampling_params": {"json_schema": "{"}}, status=400)["error"]
    assert "sampling_params.json_schema" in error["message"]
