"""What a schema's grammar accepts and refuses, held to `jsonschema`, `re` and `datetime`."""

import datetime
import itertools
import json
import random
import re

import pytest

from tests.support.environment import require_module
from tests.text.schemas import END, PATTERNS, TOKENS, random_schema, tokenizer


@pytest.fixture(scope="module")
def grammar(ask, tmp_path_factory):
    """Takes schemas, each with the rest of its request."""
    path = tmp_path_factory.mktemp("grammar") / "tokenizer.json"
    path.write_text(tokenizer(["<special>"]))
    common = {"tokenizer": path, "eos": END, "size": END + 5}
    return lambda *pairs: ask(*({"schema": json.dumps(schema), **common, **rest} for schema, rest in pairs))


@pytest.fixture(scope="module")
def accepted(grammar):
    def select(schema, texts):
        [answer] = grammar((schema, {"texts": texts}))
        assert "error" not in answer
        return [text for text, is_whole in zip(texts, answer["whole"], strict=True) if is_whole]

    return select


def is_valid(schema, text):
    try:
        return require_module("jsonschema").Draft202012Validator(schema).is_valid(json.loads(text))
    except json.JSONDecodeError:
        return False


def test_random_walks_never_stick_and_each_mask_is_what_the_matcher_accepts(grammar):
    schemas = [random_schema(random.Random(seed)) for seed in range(150)]
    walks = grammar(*((schema, {"walk": seed, "steps": 200}) for seed, schema in enumerate(schemas)))
    assert [walk for walk in walks if walk.get("fault", True)] == []
    ended = [(schema, walk["ids"][:-1]) for schema, walk in zip(schemas, walks, strict=True) if END in walk["ids"]]
    assert len(ended) > 100
    for schema, ids in ended:
        assert is_valid(schema, b"".join(TOKENS[id] for id in ids).decode())


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "integer", "minimum": -13, "exclusiveMaximum": 120},
        {"type": "integer", "exclusiveMinimum": 2.5, "multipleOf": 7},
        {"type": "integer", "maximum": -100},
        {"type": "number", "minimum": 0.1, "maximum": 1},
        {"type": "number", "exclusiveMinimum": -1.25, "exclusiveMaximum": 0},
    ],
)
def test_exactly_the_numbers_within_the_bounds_are_accepted(accepted, schema):
    texts = [str(number) for number in range(-150, 150)] + ["01", "-", "1.", ".5", "+1"]
    texts += [str(number / 100) for number in range(-150, 150)] if schema["type"] == "number" else ["1.5"]
    assert accepted(schema, texts) == [text for text in texts if is_valid(schema, text)]


def test_a_number_that_would_round_to_an_exclusive_bound_is_refused(accepted):
    texts = ["0.1", "0.100000000000000006", "0.10000000000000002"]
    assert accepted({"exclusiveMinimum": 0.1}, texts) == texts[2:] == [text for text in texts if float(text) > 0.1]


@pytest.mark.parametrize("pattern", [*PATTERNS[:4], *PATTERNS[5:], "ab+", "^a{0}b{2,}$", "^[a-]$"])
def test_a_pattern_accepts_what_pythons_re_finds(accepted, pattern):
    words = ["".join(letters) for size in range(4) for letters in itertools.product('abcxy-1 "\x01ω😀', repeat=size)]
    words += ["foobaz", "123-45", "abbabc", "ω一"]
    texts = [json.dumps(word, ensure_ascii=False) for word in words]
    expected = [text for text, word in zip(texts, words, strict=True) if re.search(pattern, word)]
    assert expected
    assert accepted({"pattern": pattern}, texts) == expected


def test_a_class_keeps_only_what_all_dialects_match(accepted):
    assert accepted({"pattern": r"^(\w|\W|[^\d])$"}, ['"a"', '"!"', '"é"', '"٣"']) == ['"a"', '"!"']


def test_dates_are_those_of_the_calendar(accepted):
    def exists(day):
        try:
            return bool(datetime.date(*day))
        except ValueError:
            return False

    days = list(itertools.product([1900, 2000, 2023, 2024], range(14), range(33)))
    texts = ['"{}-{:02}-{:02}"'.format(*day) for day in days]
    assert accepted({"format": "date"}, texts) == list(itertools.compress(texts, map(exists, days)))


def test_a_length_counts_characters_however_they_are_spelled(accepted):
    two = ['"ab"', '"é😀"', r'"\n\u00E9"', r'"\ud83d\ude00\/"']
    others = ['"a"', '"abc"', r'"\ud83d\ude00"', r'"\ud83da"', r'"\xa"', '"\na"']
    assert accepted({"minLength": 2, "maxLength": 2}, two + others) == two


def test_properties_come_in_order_and_others_only_by_invitation(accepted):
    schema = {"properties": {"z": {"type": "null"}, "a": {"type": "null"}}, "required": ["a"]}
    good, extra = ['{"a":null}', '{"z":null,"a":null}'], '{"a":null,"zz":1}'
    bad = ["{}", '{"z":null}', '{"a":null,"z":null}', '{"a":null,"a":1}', r'{"a":null,"\u0061":1}', '{"a":null,}']
    assert accepted(schema, [*good, extra, *bad]) == good
    assert accepted(schema | {"additionalProperties": True}, [*good, extra, *bad]) == [*good, extra]


def test_usual_layouts_are_accepted_and_whitespace_is_bounded(accepted):
    value = {"a": [1, {"b": [], "c": -2.5e-7}], "d": {}}
    good = [json.dumps(value, **style) for style in ({}, {"indent": 4}, {"indent": "\t"}, {"separators": ",:"})]
    bad = [" {}", "{} ", "[1,  2]", "[\n\n1]", "[\n" + " " * 25 + "1]", "[1 ,2]"]
    assert accepted({}, good + bad) == good


def test_alternatives_that_share_a_start_stay_apart_at_any_depth(accepted):
    def pair(last):
        return {"prefixItems": [{"$ref": "#"}, {"const": last}], "items": False, "minItems": 2}

    schema = {"anyOf": [pair(1), pair(2), {"type": "null"}]}
    deepest = "[" * 32 + "null" + ",1],2]" * 16
    assert accepted(schema, [deepest, f"[{deepest},1]", "[null,3]", "[null]"]) == [deepest]


def nested(depth):
    return {"items": nested(depth - 1)} if depth else {}


REFUSALS = [
    *(
        ({"properties": {"a": {keyword: value}}}, f"schema.properties.a.{keyword}", f"keyword '{keyword}'")
        for keyword, value in [("not", {}), ("uniqueItems", True), ("patternProperties", {}), ("if", {}), ("$id", "a")]
    ),
    ({"$ref": "#/$defs/a", "minimum": 1, "$defs": {"a": {}}}, "schema.minimum", "beside $ref"),
    ({"anyOf": [{}], "type": "string"}, "schema.type", "beside anyOf"),
    ({"enum": ["a"], "minLength": 2}, "schema.minLength", "beside enum"),
    ({"pattern": "a", "format": "date"}, "schema.format", "beside pattern"),
    ({"allOf": [{}, {}]}, "schema.allOf", "one schema only"),
    ({"oneOf": [{"type": "number"}, {"type": "integer"}]}, "schema.oneOf", "two alternatives"),
    ({"oneOf": [{"required": ["a"], "properties": {"a": {"const": i}}} for i in (1, 2)]}, "schema.oneOf", "two alter"),
    ({"format": "regex"}, "schema.format", "only the formats"),
    ({"multipleOf": 0.1}, "schema.multipleOf", "only an integer"),
    ({"pattern": "(?!a)"}, "schema.pattern", "lookaround"),
    ({"pattern": r"(a)\1"}, "schema.pattern", "\\1 can't"),
    ({"pattern": "a$b"}, "schema.pattern", "two ends"),
    ({"pattern": "(a"}, "schema.pattern", "not closed"),
    ({"$ref": "other.json"}, "schema.$ref", "a place in this schema"),
    ({"$ref": "#/nowhere"}, "schema.$ref", "nothing there"),
    ({"type": "text"}, "schema.type", "expected one of"),
    ({"minItems": -1}, "schema.minItems", "whole number"),
    ({"items": 3}, "schema.items", "expected a schema"),
    ({"$ref": "#"}, "schema", "no value"),
    ({"properties": {"a": {"$ref": "#"}}, "required": ["a"]}, "schema", "no value"),
    ({"type": "integer", "minimum": 0.2, "maximum": 0.8}, "schema", "no value"),
    ({"pattern": "^(aa)+$", "minLength": 3, "maxLength": 3}, "schema", "no value"),
    (nested(48), "schema", "limit of 48 levels"),
    ({"description": "a" * 2**18}, "schema", "limit of 262144 bytes"),
    ({"anyOf": [{}] * 5000}, "schema.anyOf[4999]", "limit of 5000 subschemas"),
    ({"anyOf": [{"pattern": f"^{i}$"} for i in range(129)]}, "schema.anyOf[128].pattern", "limit of 128"),
    ({"anyOf": [{"minimum": i} for i in range(257)]}, "schema.anyOf[256]", "limit of 256"),
    ({"pattern": "(" * 40}, "schema.pattern", "limit of 32"),
    ({"pattern": "^[ab]*a[ab]{40}$"}, "schema.pattern", "past the limit"),
    ({"pattern": "((a{999}){999}){999}"}, "schema.pattern", "past the limit"),
]


def test_a_refusal_names_the_keyword_or_the_limit(grammar):
    answers = grammar(*((schema, {"texts": []}) for schema, _, _ in REFUSALS))
    for (_, path, words), answer in zip(REFUSALS, answers, strict=True):
        assert answer["error"].startswith(f"{path} is ")
        assert words in answer["error"]


def test_a_grammar_that_is_too_costly_goes_on_by_single_bytes(grammar):
    schema = {"anyOf": [{"type": "string", "minLength": 30, "maxLength": 40 + i} for i in range(4000)]}
    schema["anyOf"].append({"pattern": "^"})
    [walk] = grammar((schema, {"walk": 0, "steps": 25}))
    assert walk["fault"] == "the mask lacks a longer token"
    assert END in walk["ids"] or len(walk["ids"]) == 25
