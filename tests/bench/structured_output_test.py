"""The benchmark of structured output runs, and reports what it measured."""

import json
import sys
from pathlib import Path

import pytest

from bench.structured_output import SCHEMAS, interval_of_median
from tests.engine.folders import write_model
from tests.support.environment import SOURCE_FOLDER
from tests.support.program import Program


def test_it_compares_a_constrained_stream_with_a_free_one_for_each_schema(tmp_path):
    flags = ["--model", write_model(tmp_path / "model"), "--device", "cpu", "--pairs", 1, "--streams", 2]
    result = Program(Path(sys.executable))("-m", "bench.structured_output", *flags, cwd=SOURCE_FOLDER)
    rows = [json.loads(line) for line in result.stdout.splitlines()]
    assert [row["schema"] for row in rows] == list(SCHEMAS)
    for row in rows:
        assert row["ratio"] == pytest.approx(row["constrained_tokens_per_s"] / row["free_tokens_per_s"], abs=0.01)


def test_the_interval_of_15_pairs_is_the_sign_tests():
    assert interval_of_median(list(range(1, 16))) == [4, 12]
