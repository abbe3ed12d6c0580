"""The JSON Schema of config files, against the program's own parser."""

import copy
import json
import re

import pytest

from tests.support.environment import SOURCE_FOLDER, require_module

ENTRY = {
    "problem": "gemm:m=8,n=2112,k=7168",
    "kernel": "gemm_matrix",
    "revision": 1,
    "params": {"stages": 3},
    "time_us": 1.5,
    "default_us": 2,
    "compiler": "NVRTC 13.0",
    "unknown": 0,
}
DOCUMENT = {"format": 1, "label": "a card", "unknown": 0, "entries": [ENTRY]}
ABSENT = object()
NUMBERS = [0, 1, 1.0, 2, -1, 0.5, -0.5, 2**31 - 1, 2**31, 1 - 2**31, -(2**31), 2**64, 1e300]
VALUES = [ABSENT, None, True, *NUMBERS, "", "1", [], [1], {}, {"a": 1}]


@pytest.fixture(scope="module")
def validator():
    jsonschema = require_module("jsonschema")
    schema = json.loads((SOURCE_FOLDER / "docs/config.schema.json").read_text())
    validator_class = jsonschema.validators.validator_for(schema, default=None)
    validator_class.check_schema(schema)
    return validator_class(schema)


def places_in(value, place=()):
    yield place
    parts = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else []
    for name, part in parts:
        yield from places_in(part, (*place, name))


def with_value(place, value):
    holder = parent = [copy.deepcopy(DOCUMENT)]
    *path, last = (0, *place)
    for name in path:
        parent = parent[name]
    if value is ABSENT:
        del parent[last]
    else:
        parent[last] = value
    return holder[0] if holder else None


def test_the_schema_and_the_parser_accept_the_same_files(tilewright, validator, tmp_path):
    documents = {}
    for place in places_in(DOCUMENT):
        for value in VALUES:
            path = tmp_path / f"sm_90a-{len(documents) + 1}cu-80gb/gemm.json"
            path.parent.mkdir()
            documents[str(path)] = with_value(place, value)
            path.write_text(json.dumps(documents[str(path)]))
    errors = tilewright("configs", "list", tmp_path).stderr
    refused = set(re.findall(r"error: (.*gemm\.json), line 1: ", errors))
    assert 100 < len(refused) < len(documents) - 100
    assert [document for path, document in documents.items() if validator.is_valid(document) == (path in refused)] == []


def test_the_manual_and_the_fixtures_and_the_shipped_files_follow_the_schema(validator):
    [example] = re.findall(r"```json\n(.*?)```", (SOURCE_FOLDER / "docs/reference/configs.md").read_text(), re.DOTALL)
    files = [*SOURCE_FOLDER.glob("tests/configs/format_1/*/*.json"), *SOURCE_FOLDER.glob("tuned_configs/*/*.json")]
    assert files
    for text in [example, *(file.read_text() for file in files)]:
        validator.validate(json.loads(text))


def test_the_schema_describes_every_field_that_tune_writes(tilewright, validator, config_folder):
    tilewright("tune", "gemm:m=1,n=64,k=128", "--device", "cpu", "--budget", 1)
    [file] = config_folder.glob("*/gemm.json")
    document = json.loads(file.read_text())
    validator.validate(document)
    assert document.keys() <= validator.schema["properties"].keys()
    assert document["entries"][0].keys() <= validator.schema["$defs"]["entry"]["properties"].keys()
