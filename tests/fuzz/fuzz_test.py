"""A short run of tools/fuzz."""

import re

import pytest

from tests.support.environment import SOURCE_FOLDER, require_tool
from tests.support.program import Program

FUZZ = Program(SOURCE_FOLDER / "tools/fuzz")
PARSERS = sorted(folder.name for folder in (SOURCE_FOLDER / "tests/fuzz/seeds").iterdir())


@pytest.mark.long
@pytest.mark.parametrize("parser", PARSERS)
def test_a_parser_survives_fuzzing_under_the_sanitizers(parser):
    require_tool("clang++-19")
    assert re.fullmatch(rf"{parser}: [1-9]\d* runs in .*\n", FUZZ("--seconds", 4, parser).stdout)


def test_the_help_names_every_parser():
    usage = FUZZ("--help").stdout
    assert [parser for parser in PARSERS if parser not in usage] == []


@pytest.mark.parametrize("arguments", [["yaml"], ["--seconds"], ["--seconds", "0"]])
def test_bad_usage_is_refused(arguments):
    assert "see fuzz --help" in FUZZ(*arguments, status=2).stderr
