"""Seeded JSON Schemas of every kind that can be enforced, and a tokenizer whose tokens cut across JSON's."""

import json

from tests.engine.folders import byte_tokenizer

NAMES = ["a", "ab", "id", "name", "é", 'q"\\', "a b", "\n", "", "日本"]
CONSTANTS = [None, True, 0, 1, 12, -3, 1.5, "", "a", "ab", "é\n", [], [1, "a"], {}, {"b": 1, "a": [None]}]
PATTERNS = [
    r"^[a-c]{2,5}$",
    r"^\d{3}-\d{2}$",
    r"^(foo|ba[rz]){1,2}$",
    r"^[^a-z\s]{1,4}$",
    r"^\w\W\S\D.$",
    r'^["\\\n\x01/]{1,3}$',
    r"^[α-ω]{1,2}[\u4e00-\u4eff😀-😏]?$",  # noqa: RUF001
    r"^x|y$",
    r"^(?:a?b)*?c$",
]
FORMATS = ["date", "time", "date-time", "uuid", "ipv4", "ipv6", "email", "hostname", "duration", "uri"]
TREE = {
    "type": "object",
    "properties": {"next": {"anyOf": [{"$ref": "#/$defs/tree"}, {"type": "null"}]}, "n": {"type": "boolean"}},
    "required": ["next"],
    "additionalProperties": False,
}

PIECES = ['{"', '":', '": "', '",', '", "', '"}', '"]', "}]", "]}", "},{", '":[', '":{"', "[]", "{}", ",\n  ", "\n}"]
PIECES += ["true", "false", "null", "nu", "ll,", "12", "007", "-1", ".5", "0,", "e+", "name", 'a"', 'ab":', "foo"]
PIECES += ["bar", " the", "é", "日本", "😀", "\\n", '\\"', "\\u00", "\\ud83d", "\\ude00", "x" * 16, "x" * 17, "    "]
# With some that begin or end within a character.
TOKENS = [bytes([byte]) for byte in range(256)] + [piece.encode() for piece in PIECES] + [b"\xe6\x97", b'\xa9"']
END = len(TOKENS)


def tokenizer(special=()):
    """END follows TOKENS, and the other special tokens follow that."""
    whole = byte_tokenizer()
    letters = {byte: letter for letter, byte in whole["model"]["vocab"].items()}
    whole["model"]["vocab"] = {"".join(map(letters.get, token)): id for id, token in enumerate(TOKENS)}
    plain = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    whole["added_tokens"] = [{"id": END + i, "content": text, **plain} for i, text in enumerate(["<end>", *special])]
    return json.dumps(whole)


def random_number(random):
    schema = {"type": random.choice(["integer", "number"])}
    low = random.choice([0, 1, -7, 0.1, -2.5, 99, -1000, 2**53, 1e-7])
    high = low + random.choice([8, 100, 12345] if schema["type"] == "integer" or low > 1e9 else [0.25, 1, 300])
    if random.random() < 0.7:
        schema[random.choice(["minimum", "exclusiveMinimum"])] = low
    if random.random() < 0.7:
        schema[random.choice(["maximum", "exclusiveMaximum"])] = high
    if schema["type"] == "integer" and random.random() < 0.3:
        schema["multipleOf"] = random.choice([2, 3, 5])
    return schema


def random_string(random):
    shortest = random.randrange(3)
    lengths = {"minLength": shortest, "maxLength": shortest + random.choice([0, 2, 20])}
    kinds = [{}, lengths, {"pattern": random.choice(PATTERNS)}, {"format": random.choice(FORMATS)}]
    return {"type": "string", **random.choice([*kinds, {"pattern": "^(ab)*c?$", **lengths}])}


def random_object(random, depth):
    names = random.sample(NAMES, random.randrange(4))
    schema = {"type": "object", "properties": {name: random_part(random, depth - 1) for name in names}}
    schema["required"] = [name for name in names if random.random() < 0.6]
    return schema | random.choice([{}, {"additionalProperties": False}, {"additionalProperties": {"type": "null"}}])


def random_array(random, depth):
    fewest = random.randrange(3)
    schema = {"type": "array", "items": random_part(random, depth - 1), "minItems": fewest}
    if random.random() < 0.3:
        schema["prefixItems"] = [random_part(random, depth - 1) for _ in range(random.randint(1, 2))]
    return schema | random.choice([{}, {"maxItems": fewest + random.randrange(3)}])


def random_tagged(random, depth):
    def tagged(tag):
        properties = {"body": random_part(random, depth - 1), "tag": {"const": tag}}
        return {"type": "object", "properties": properties, "required": list(properties)}

    return {"oneOf": [tagged("a"), tagged("ab"), {"type": "integer"}]}


def random_part(random, depth):
    makers = [
        lambda: random_number(random),
        lambda: random_string(random),
        lambda: random_string(random),
        lambda: {"enum": random.sample(CONSTANTS, 3)},
        lambda: random.choice([{"type": ["boolean", "null"]}, {"const": random.choice(CONSTANTS)}, {}]),
        lambda: {"$ref": "#/$defs/tree", "description": "Goes round."},
    ]
    nested = [
        lambda: random_object(random, depth),
        lambda: random_object(random, depth),
        lambda: random_array(random, depth),
        lambda: {"anyOf": [random_part(random, depth - 1) for _ in range(3)]},
        lambda: random_tagged(random, depth),
    ]
    return random.choice(makers + 2 * nested if depth else makers)()


def random_schema(random):
    return random_part(random, 3) | {"$defs": {"tree": TREE}}
