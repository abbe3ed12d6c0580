"""Tool calls and reasoning, from a model that follows a script."""

import json

import pytest

from tests.engine.folders import byte_tokenizer
from tests.server.api.scripted import write_scripted
from tests.server.api.tiny import CHAT, HELLO, write_tiny
from tests.support.environment import require_module
from tests.text.test_answer_parser import ARGUMENTS, TEMPLATES, TOOLS, calls_of, source_of

# It names <think> and <tool_call>, which tells the server its formats.
TEMPLATE = (
    "{{ tools | tojson if tools }}{{ reasoning_effort }}{% for m in messages %}<{{ m.role }}>"
    "{{ '<think>' + m.reasoning_content if m.reasoning_content }}{{ m.content }}{{ m.tool_call_id }}"
    "{% for call in m.tool_calls %}<tool_call>{{ call.function | tojson }}{% endfor %}{% endfor %}"
    "{{ '<tell>' if messages[-1].role == 'tool' else '<ask>' }}"
)
ASKING = ["<ask>", "<think>", "\nI need", " a tool.\n", "</think>", "\n\nLet me look.\n", "<tool_call>"]
ASKING += ['\n{"name": "get_we', 'ather", "arguments": {"city": "Pa', 'ris"}}\n', "</tool_call>", "\n<tool"]
ASKING += ['_call>{"name": "get_weather", "arguments": {"city": "Oslo"}}</tool_', "call> "]
TELLING = ["<tell>", "It is", " sunny."]
CITIES = [{"city": "Paris"}, {"city": "Oslo"}]


@pytest.fixture(scope="module")
def scripted(tmp_path_factory):
    special = ["<think>", "</think>", "<tool_call>", "</tool_call>"]
    return write_scripted(tmp_path_factory.mktemp("tools") / "model", TEMPLATE, [ASKING, TELLING], special)


@pytest.fixture(scope="module")
def agent(serve, scripted):
    with serve(scripted, "--device", "cpu") as server:
        yield server


def prompt_of(server, **body):
    return server.post("/detokenize", {"tokens": server.post("/tokenize", body)["tokens"]})["prompt"]


def choice_of(server, **body):
    return server.post(CHAT, {"messages": HELLO, "tools": TOOLS, **body})["choices"][0]


@pytest.mark.parametrize("streams", [False, True])
def test_the_openai_clients_tool_loop_runs(openai, agent, streams):
    client = openai.OpenAI(base_url=f"{agent.url}/v1", api_key="none", _strict_response_validation=True)
    asked = {"model": "default", "messages": [*HELLO], "tools": TOOLS}

    def answer():
        if not streams:
            return client.chat.completions.create(**asked).choices[0]
        with client.chat.completions.stream(**asked) as stream:
            return stream.get_final_completion().choices[0]

    choice = answer()
    message = choice.message
    assert (choice.finish_reason, message.content) == ("tool_calls", "Let me look.")
    assert message.reasoning == message.reasoning_content == "I need a tool."
    assert [json.loads(call.function.arguments) for call in message.tool_calls] == CITIES
    assert len({call.id for call in message.tool_calls}) == 2
    asked["messages"] += [
        message,
        *({"role": "tool", "tool_call_id": c.id, "content": "sun"} for c in message.tool_calls),
    ]
    choice = answer()
    assert (choice.finish_reason, choice.message.content, choice.message.tool_calls) == ("stop", "It is sunny.", None)


@pytest.mark.parametrize("streams", [False, True])
def test_langchains_tool_loop_runs(langchain_openai, agent, streams):
    def get_weather(city: str) -> str:
        """The weather in a city."""
        return f"sun in {city}"

    tool = require_module("langchain_core.tools").tool(get_weather)
    model = langchain_openai.ChatOpenAI(base_url=f"{agent.url}/v1", api_key="none", model="default").bind_tools([tool])

    def answer(messages):
        first, *rest = model.stream(messages) if streams else [model.invoke(messages)]
        return sum(rest, first)

    message = answer(HELLO)
    assert [call["args"] for call in message.tool_calls] == CITIES
    assert answer([*HELLO, message, *map(tool.invoke, message.tool_calls)]).content == "It is sunny."


def test_langchain_knows_a_context_overflow(langchain_openai, agent):
    model = langchain_openai.ChatOpenAI(base_url=f"{agent.url}/v1", api_key="none", model="default")
    with pytest.raises(require_module("langchain_core.exceptions").ContextOverflowError):
        model.invoke("a" * 3000)


def test_without_tools_a_call_is_text(agent):
    for body in ({"tools": None}, {"tool_choice": "none"}):
        choice = choice_of(agent, **body, skip_special_tokens=False)
        assert (choice["finish_reason"], choice["message"]["content"]) == ("stop", "".join(ASKING[5:]).lstrip())
    assert "get_weather" not in prompt_of(agent, messages=HELLO, tools=TOOLS, tool_choice="none")


def test_a_call_that_is_cut_short_is_text(agent):
    choice = choice_of(agent, max_tokens=8)
    assert (choice["finish_reason"], choice["message"]["content"]) == ("length", "".join(ASKING[5:9]).lstrip())


def test_parallel_calls_can_be_turned_off(agent):
    choice = choice_of(agent, parallel_tool_calls=False)
    assert [json.loads(call["function"]["arguments"]) for call in choice["message"]["tool_calls"]] == CITIES[:1]
    assert choice["finish_reason"] == "tool_calls"


def test_reasoning_can_be_left_out_or_left_in_the_content(agent):
    assert choice_of(agent, include_reasoning=False)["message"].keys() == {"role", "content", "tool_calls"}
    message = choice_of(agent, separate_reasoning=False, skip_special_tokens=False)["message"]
    assert (message["content"], len(message["tool_calls"])) == ("".join(ASKING[1:6]).rstrip(), 2)


def test_the_parser_flags_overrule_the_template(serve, scripted, tilewright):
    flags = ["--enable-auto-tool-choice", "--tool-call-parser", "mistral", "--reasoning-parser", "none"]
    with serve(scripted, "--device", "cpu", *flags) as server:
        message = choice_of(server, skip_special_tokens=False)["message"]
    assert message == {"role": "assistant", "content": "".join(ASKING[1:])}
    refused = tilewright("serve", "--model", scripted, "--tool-call-parser", "jamba", status=2)
    assert "no tool-call parser" in refused.stderr


def test_reasoning_and_its_effort_reach_the_template(agent):
    messages = [{"role": "assistant", "content": "x", "reasoning": "y"}, {**HELLO[0], "type": "text"}]
    assert prompt_of(agent, messages=messages, reasoning_effort="low") == "low<assistant><think>yx<user>Hello<ask>"


def history(spell):
    result = {"role": "tool", "tool_call_id": "abcdefgh0", "content": "sun"}
    return [*HELLO, {"role": "assistant", "content": "", "tool_calls": calls_of(ARGUMENTS[:1], spell)}, result]


def test_a_template_that_knows_no_tools_gets_them_as_text(server):
    prompt = prompt_of(
        server, messages=history(lambda _: '{"b": 1, "a": 2}'), tools=[{"type": "function", "function": {"name": "f"}}]
    )
    assert prompt.startswith('<user>You may call these tools:\n[{"type": "function", "function": {"name": "f"}}]')
    assert prompt.endswith(
        'Hello<assistant><tool_call>{"name": "get_weather", "arguments": {"b": 1, "a": 2}}</tool_call>'
        "<user><tool_response>\nsun\n</tool_response><bot>"
    )


QUICK = ["Qwen3.5-4B", "openai-gpt-oss-120b"]


@pytest.mark.parametrize(
    "name", [name if name in QUICK else pytest.param(name, marks=pytest.mark.long) for name in TEMPLATES]
)
def test_tools_and_their_history_render_as_in_transformers(serve, tmp_path, name):
    folder = write_tiny(tmp_path / "model")
    (folder / "tokenizer.json").write_text(json.dumps(byte_tokenizer()))
    (folder / "chat_template.jinja").write_text(source_of(name))
    variables = {"bos_token": "<s>", "eos_token": "</s>"}
    template = require_module("transformers.utils.chat_template_utils")._compile_jinja_template(source_of(name))
    expected = template.render(messages=history(dict), tools=TOOLS, add_generation_prompt=True, **variables)
    with serve(folder, "--device", "cpu") as server:
        prompt = prompt_of(server, messages=history(json.dumps), tools=TOOLS, chat_template_kwargs=variables)
    if "Weather." in expected:
        assert prompt == expected
    else:
        # DeepSeek V3.1's template leaves listing the tools to its caller.
        assert "Weather." in prompt
        assert prompt.partition("Hello")[2] == expected.partition("Hello")[2]
