"""Each limit in docs/reference/text.md, and the inputs that once exhausted the stack, the memory or the time."""

import json
import unicodedata

import pytest

from tests.engine.folders import byte_tokenizer
from tests.support.environment import SOURCE_FOLDER

MIB = 2**20


@pytest.fixture
def render(ask, tmp_path):
    def run(source, **request):
        (tmp_path / "chat_template.jinja").write_text(source)
        return ask({"model": tmp_path, "messages": [], **request})[0]

    return run


def growing(step):
    return "{% set ns = namespace(x='a') %}{% for i in range(999) %}{% set ns.x = " + step + " %}{% endfor %}"


RUNAWAYS = {
    "source": ("a" * (MIB + 1), "chat_template.jinja is larger than the limit of 1 MiB"),
    "name": ("{{ " + "a" * 257 + " }}", "a name is past the limit of 256"),
    "keyword": ("{{ dict(**{'a' * 257: 1}) }}", "a name is past the limit of 256"),
    "brackets": ("{{ " + "(" * 50_000 + "1" + ")" * 50_000 + " }}", "nests past the limit of 200"),
    "signs": ("{{ " + "-" * 50_000 + "1 }}", "nests past the limit of 200"),
    "chain": ("{{ 1" + " + 1" * 50_000 + " }}", "nests past the limit of 200"),
    "blocks": ("{% if true %}" * 50_000, "nests past the limit of 200"),
    "recursion": ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "macros nest past the limit of 600"),
    "map_of_map": ("{{ 'a' | map(*['map'] * 99999) | list }}", "limit of 256 arguments"),
    "range": ("{{ range(10 ** 12) }}", "limit of 100000 items"),
    "repetition": ("{{ 'ab' * 10 ** 18 }}", "limit of 64 MiB"),
    "output": ("{% set a = 'a' * 9999 %}{% for i in range(9999) %}{{ a }}{% endfor %}", "limit of 64 MiB"),
    "doubled_text": (growing("ns.x ~ ns.x"), "limit of 64 MiB"),
    "doubled_list": (growing("[ns.x, ns.x]"), "limit of 64 MiB"),
    "nested_list": (growing("[ns.x]"), "values nest past the limit of 128"),
    "time": (
        "{% set n = range(99999) %}{% for i in n %}{% for j in n %}{% break %}{% endfor %}{% endfor %}",
        "limit of 50000000 steps",
    ),
    "search": ("{{ ('a' * 10 ** 7 ~ 'b') in 'a' * 3 * 10 ** 7 }}", "limit of 50000000 steps"),
}


@pytest.mark.parametrize("name", RUNAWAYS)
def test_a_runaway_template_stops_at_a_limit(render, name):
    source, message = RUNAWAYS[name]
    assert message in render(source)["error"]


def test_a_template_at_the_limits_renders(render):
    assert render("a" * MIB) == {"text": "a" * MIB}
    assert render("{{ " + "(" * 198 + "a" * 256 + ")" * 198 + " }}") == {"text": ""}


@pytest.mark.parametrize(
    "costly",
    [
        "text | length",
        "text[0]",
        "text == copy",
        "text < copy",
        "text in {}",
        "text.strip()",
        "text.count('a')",
        "'a'.strip(text)",
        "text | int",
        "[text] | map(attribute=text) | list",
        "[text] | unique | list",
        "items == items[:]",
        "[items] == [items]",
        "items | sum",
        "[items] | tojson | first",
    ],
)
def test_work_on_a_large_value_counts_as_steps_even_if_the_result_is_small(render, costly):
    def source(turns):
        values = "{% set text, copy, items = ' ' * 50000, ' ' * 50000, range(1000) %}"
        return values + "{% for i in range(" + str(turns) + ") %}{% set result = " + costly + " %}{% endfor %}"

    assert render(source(1), steps=500_000) == {"text": ""}
    assert "limit of 500000 steps" in render(source(5000), steps=500_000)["error"]


def test_a_chat_of_a_million_tokens_is_within_the_steps(render):
    source = (SOURCE_FOLDER / "tests/text/tools_template.jinja").read_text()
    messages = [{"role": role, "content": "word " * 200} for role in ["user", "assistant"] * 2500]
    assert render(source, messages=messages)["text"].count("word") == 1_000_000


def test_a_template_in_the_config_has_the_same_limit(ask, tmp_path):
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"chat_template": "a" * (MIB + 1)}))
    assert "larger than the limit of 1 MiB" in ask({"model": tmp_path, "messages": []})[0]["error"]


def test_messages_do_not_end_at_a_zero_byte(render):
    assert "it has a zero byte" in render("a", messages="[]\0[1]")["error"]


def replace(old, new):
    return {"type": "Replace", "pattern": {"String": old}, "content": new}


def split(regex):
    return {"type": "Split", "pattern": {"Regex": regex}, "behavior": "Isolated"}


def sequence(key, component, count):
    return {"type": "Sequence", key: [component] * count}


def added(*contents):
    return [{"id": 256 + i, "content": content} for i, content in enumerate(contents)]


def surrounding(pieces, ids):
    single = [{"Sequence": {}}] + [{"SpecialToken": {"id": "s"}}] * pieces
    return {"type": "TemplateProcessing", "single": single, "special_tokens": {"s": {"ids": [1] * ids}}}


BYTES = {"type": "ByteLevel", "use_regex": False}
OVERSIZED = {
    "nesting": ({"extra": json.loads("[" * 64 + "]" * 64)}, "JSON nested more than 64 deep"),
    "components": ({"normalizer": sequence("normalizers", {"type": "NFC"}, 33)}, "limit of 32 components"),
    "pattern": ({"pre_tokenizer": split("a" * 4097)}, "limit of 4096 bytes"),
    "brackets": ({"pre_tokenizer": split("(" * 300 + ")" * 300)}, "too deeply nested"),
    "backtracking": ({"pre_tokenizer": split(r"(a|aa)+\d")}, "match limit exceeded"),
    "replacement": ({"normalizer": replace("a", "b" * 33)}, "limit of 32 bytes"),
    "added_token": ({"added_tokens": added("a" * 1025)}, "limit of 1024 bytes"),
    "added_tokens": ({"added_tokens": added(*(f"{i:a<1000}" for i in range(1100)))}, "1000000 distinct prefixes"),
    "surrounding": ({"post_processor": surrounding(20, 20)}, "limit of 256 added ids"),
    "normalizer": ({"normalizer": sequence("normalizers", replace("a", "a" * 9), 32)}, "normalizer lengthens"),
    "pre_tokenizer": ({"pre_tokenizer": sequence("pretokenizers", BYTES, 32)}, "pre_tokenizer lengthens"),
    "decoder": ({"decoder": sequence("decoders", replace("a", "a" * 9), 32)}, "decoder lengthens"),
}


@pytest.mark.parametrize("name", OVERSIZED)
def test_an_oversized_tokenizer_stops_at_a_limit(ask, tmp_path, name):
    change, message = OVERSIZED[name]
    path = tmp_path / "tokenizer.json"
    path.write_text(json.dumps(byte_tokenizer() | change))
    action = {"decode": [ord("a")]} if name == "decoder" else {"encode": "a" * 60 + "é1"}
    assert message in ask({"tokenizer": path, **action})[0]["error"]


def test_the_longest_normal_form_is_within_the_limit(ask, tmp_path):
    path = tmp_path / "tokenizer.json"
    path.write_text(json.dumps(byte_tokenizer() | {"normalizer": {"type": "NFKD"}}))
    [answer] = ask({"tokenizer": path, "encode": "\ufdfa" * 99})
    assert bytes(answer["ids"]).decode() == unicodedata.normalize("NFKD", "\ufdfa" * 99)


@pytest.mark.parametrize("name", ["tokenizer.json", "tokenizer_config.json"])
def test_a_file_past_64_mib_is_refused(ask, tmp_path, name):
    with (tmp_path / name).open("wb") as file:
        file.truncate(64 * MIB + 1)
    request = {"tokenizer": tmp_path / name, "encode": "a"} if name == "tokenizer.json" else {"messages": []}
    assert f"{name} is larger than the limit of 64 MiB" in ask({"model": tmp_path, **request})[0]["error"]
