"""Reasoning and tool calls, read back from what models' own templates write."""

import enum
import json
import random
from typing import Literal, Optional

import pytest

from tests.support.environment import DEV_FOLDER, require, require_module

PARAMETERS = {
    "type": "object",
    "properties": {
        name: schema | {"description": "A parameter."}
        for name, schema in {
            "city": {"type": "string"},
            "code": {"type": "string"},
            "days": {"type": "integer"},
            "exact": {"type": "boolean"},
            "more": {"type": "object"},
        }.items()
    },
    "required": ["city"],
}
TOOLS = [{"type": "function", "function": {"name": "get_weather", "description": "Weather.", "parameters": PARAMETERS}}]
ARGUMENTS = [
    {"city": 'São "Paulo" \\ 🌧\n  {[</b>', "code": "007", "days": -3, "exact": True, "more": {"a": [1.5, False, "s"]}},
    {"city": "12", "code": "true"},
    {},
]
REASONING, CONTENT = "First, <b> is a tag.\n\nSo [1] it is.", "Let me look:\n\n  a < b"
# For each template: what ends its turn, and which of reasoning, content and several calls it writes beside a call.
TEMPLATES = {
    "Qwen-Qwen2.5-7B-Instruct": ("<|im_end|>", "content several"),
    "Qwen-Qwen3-0.6B": ("<|im_end|>", "reasoning content several"),
    "Qwen3-Coder": ("<|im_end|>", "content several"),
    "Qwen3.5-4B": ("<|im_end|>", "reasoning content several"),
    "GLM-4.6": (None, "reasoning content several"),
    "GLM-4.7-Flash": (None, "reasoning content several"),
    "MiniMax-M2": ("[e~[", "reasoning content several"),
    "moonshotai-Kimi-K2": ("<|im_end|>", "content several"),
    "deepseek-ai-DeepSeek-V3.1": ("<｜end▁of▁sentence｜>", "content several"),
    "deepseek-ai-DeepSeek-V3.2": ("<｜end▁of▁sentence｜>", "reasoning content several"),
    "google-gemma-4-31B-it": ("<|tool_response>", "reasoning content several"),
    "meta-llama-Llama-3.1-8B-Instruct": ("<|eot_id|>", ""),
    "meta-llama-Llama-3.3-70B-Instruct": ("<|eot_id|>", ""),
    "Mistral-Small-3.2-24B-Instruct-2506": ("</s>", "several"),
    "mistralai-Mistral-Nemo-Instruct-2407": ("</s>", "several"),
    "mistralai-Ministral-3-14B-Reasoning-2512": ("</s>", "content several"),
    "openai-gpt-oss-120b": ("<|call|>", "reasoning"),
}
HERMES = "<tool_call> <think>"
CALL = '<tool_call>{"name": "get_weather", "arguments": {}}</tool_call>'


def source_of(name):
    path = DEV_FOLDER / "chat-templates" / f"{name}.jinja"
    require(path.exists(), "models' chat templates")
    return path.read_text()


def turn_of(source, message, **variables):
    """The prompt, and what follows it once Jinja2 has written the assistant's message."""
    template = require_module("transformers.utils.chat_template_utils")._compile_jinja_template(source)
    asked = [{"role": "user", "content": "Hello"}]
    variables |= {"tools": TOOLS, "bos_token": "<s>", "eos_token": "</s>"}
    prompt = template.render(messages=asked, add_generation_prompt=True, **variables)
    whole = template.render(messages=[*asked, {"role": "assistant", **message}], **variables)
    assert whole.startswith(prompt)
    return prompt, whole.removeprefix(prompt)


def calls_of(all_arguments, spell=lambda arguments: arguments):
    return [
        {"id": f"abcdefgh{i}", "type": "function", "function": {"name": "get_weather", "arguments": spell(arguments)}}
        for i, arguments in enumerate(all_arguments)
    ]


@pytest.fixture
def parse(ask):
    """Reasoning, content and each call's arguments, once they are seen to be the same however the text is cut."""

    def run(text, template="", parameters=PARAMETERS, **more):
        generator = random.Random(0)
        cuts = [[], range(len(text)), *([at] for at in range(len(text)))]
        cuts += [sorted(generator.choices(range(len(text)), k=9)) for _ in range(20)]
        pieces = [[text[a:b] for a, b in zip([0, *cut], [*cut, None], strict=True)] for cut in cuts]
        request = {"template": template, "tools": {"get_weather": parameters}, **more}
        whole, *others = ask(*(request | {"parse": each} for each in pieces))
        assert all(other == whole for other in others)
        assert all(name == "get_weather" for name, _ in whole["calls"])
        return whole["reasoning"], whole["content"], [json.loads(arguments) for _, arguments in whole["calls"]]

    return run


@pytest.mark.parametrize("name", TEMPLATES)
def test_what_a_models_template_writes_is_read_back(parse, name):
    end, parts = TEMPLATES[name]
    reasoning, content = REASONING * ("reasoning" in parts), CONTENT * ("content" in parts)
    arguments = ARGUMENTS if "several" in parts else ARGUMENTS[:1]
    message = {"content": content, "tool_calls": calls_of(arguments)}
    message |= dict.fromkeys(["reasoning", "reasoning_content", "thinking"], reasoning) if reasoning else {}
    source = source_of(name)
    prompt, turn = turn_of(source, message, enable_thinking=bool(reasoning), thinking=bool(reasoning))
    answer = turn[: turn.rindex(end)] if end else turn
    assert parse(answer, source, after=prompt) == (reasoning, content, arguments)


def test_deepseek_r1s_calls_are_read_back(parse):
    source = source_of("deepseek-ai-DeepSeek-R1-Distill-Llama-8B")
    template = require_module("transformers.utils.chat_template_utils")._compile_jinja_template(source)
    message = {"role": "assistant", "content": None, "tool_calls": calls_of(ARGUMENTS[:2], json.dumps)}
    calls = template.render(messages=[message]).removeprefix("<｜Assistant｜>").removesuffix("<｜end▁of▁sentence｜>")
    # Its template opens the reasoning, and never writes any.
    assert parse(f"{REASONING}\n</think>\n\n{calls}", source, after="<think>\n") == (REASONING, "", ARGUMENTS[:2])


def test_gpt_osss_final_channel_is_the_content(parse):
    source = source_of("openai-gpt-oss-120b")
    prompt, turn = turn_of(source, {"content": CONTENT, "thinking": REASONING})
    assert parse(turn.removesuffix("<|return|>"), source, after=prompt) == (REASONING, CONTENT, [])
    # The model itself mostly names the channel first.
    call = '<|channel|>commentary to=functions.get_weather <|constrain|>json<|message|>{"days": 1}'
    assert parse(call, source) == ("", "", [{"days": 1}])


def test_pythons_calls_are_read_as_python_writes_them(parse):
    calls = [", ".join(f"{key}={value!r}" for key, value in arguments.items()) for arguments in ARGUMENTS]
    text = "[" + ", ".join(f"get_weather({call})" for call in calls) + "]"
    assert parse(text, calls="llama4_pythonic") == ("", "", ARGUMENTS)


@pytest.mark.parametrize(
    ("calls", "text"),
    [
        ("hermes", " Write <tool_call> and then </tool_call>, or <tool_c "),
        ("hermes", CALL[:-1]),
        ("hermes", CALL.replace("{}", "{,}")),
        ("hermes", CALL.replace("{}", "[1]")),
        ("hermes", CALL.replace("{}", '{}, "note": "kept"')),
        ("hermes", CALL.replace("{}", '{"a": ' + "[" * 40 + "]" * 40 + "}")),
        ("qwen3_coder", "<tool_call>\n<function=get_weather>\n<parameter=city>\nParis\n</function>\n</tool_call>"),
        ("glm45", "<tool_call>is how a call starts</tool_call>"),
        ("mistral", "[TOOL_CALLS] is a token"),
        ("llama3_json", '{"name": "Ada", "parameters": {}}'),
        ("llama3_json", '{"name": "get_weather"}'),
        ("llama3_json", 'Send {"name": "get_weather", "parameters": {}}'),
        ("pythonic", "[print(end=1)]"),
        ("pythonic", "[1, 2] is a list"),
    ],
)
def test_text_that_only_looks_like_a_call_comes_back_whole(parse, calls, text):
    assert parse(text, calls=calls) == ("", text, [])


def test_text_around_calls_is_kept(parse):
    assert parse(f"a <tool_call> b\n{CALL}\nc\n{CALL} d", HERMES) == ("", "a <tool_call> b\nc d", [{}, {}])


def test_a_string_may_hold_the_markers(parse):
    arguments = {"city": "</tool_call></parameter></think>"}
    assert parse(CALL.replace("{}", json.dumps(arguments)), HERMES) == ("", "", [arguments])
    tagged = f"<tool_call><function=get_weather><parameter=city>{arguments['city']}</parameter></function></tool_call>"
    assert parse(tagged, calls="qwen3_coder") == ("", "", [arguments])


def test_reasoning_only_opens_an_answer_and_holds_no_call(parse):
    assert parse("a <think>b</think>", HERMES) == ("", "a <think>b</think>", [])
    assert parse(f"<think>{CALL}</think>b", HERMES) == (CALL, "b", [])
    assert parse("<think>\ncut </thi", HERMES) == ("cut </thi", "", [])


def tagged_call(**values):
    parameters = "".join(f"<parameter={key}>{value}</parameter>" for key, value in values.items())
    return f"<tool_call><function=get_weather>{parameters}</function></tool_call>"


def test_values_with_no_quotes_get_the_types_of_a_pydantic_model(parse, require_client_module):
    pydantic = require_client_module("pydantic")
    floor = enum.Enum("Floor", {"first": "1", "second": "2"})
    level = enum.IntEnum("Level", {"low": 1})
    fields = {"floor": floor, "level": level, "some": floor | None, "none": floor | None, "flag": Literal["true"]}
    flat = pydantic.create_model("Flat", **fields)
    nested = pydantic.create_model("Nested", **fields, inner=(Optional["Nested"], None))  # noqa: F821
    text = tagged_call(floor=1, level=1, some=2, none="null", flag="true")
    for model in (flat, nested):
        [arguments] = parse(text, calls="qwen3_coder", parameters=model.model_json_schema())[2]
        assert arguments == {"floor": "1", "level": 1, "some": "2", "none": None, "flag": "true"}
        model.model_validate(arguments)


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"allOf": [{"$ref": "#/$defs/a~1b"}]}, "1"),
        ({"enum": ["1", None]}, "1"),
        ({"type": ["string", "integer"]}, 1),
        ({"$ref": "#/$defs/0"}, 1),
        ({"$ref": "#/properties/code"}, 1),
        ({"$ref": "#/nowhere"}, 1),
        ({"$ref": "#anchor"}, 1),
        ({"$ref": "other.json"}, 1),
    ],
)
def test_a_value_is_a_string_only_if_its_schema_is_known_to_say_so(parse, schema, value):
    chain = {str(i): {"anyOf": [{"$ref": f"#/$defs/{i + 1}"}] * 8} for i in range(40)}
    parameters = {"properties": {"code": schema}, "$defs": {"a/b": {"type": "string"}, **chain}}
    assert parse(tagged_call(code=1), calls="qwen3_coder", parameters=parameters)[2] == [{"code": value}]
