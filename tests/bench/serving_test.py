"""The serving benchmark runs, and reports what it measured."""

import json
import sys
from pathlib import Path

import pytest

from tests.engine.folders import write_model
from tests.support.environment import SOURCE_FOLDER
from tests.support.program import Program


def benchmark(model, **options):
    flags = ["--model", model, "--device", "cpu", "--clients", 1, 3, "--rounds", 1, "--output-tokens", 8]
    return Program(Path(sys.executable))(SOURCE_FOLDER / "bench/serving.py", *flags, **options)


def test_it_compares_serving_with_the_offline_engine_for_each_count_of_clients(tmp_path):
    rows = [json.loads(line) for line in benchmark(write_model(tmp_path / "model")).stdout.splitlines()]
    assert [row["clients"] for row in rows] == [1, 3]
    for row in rows:
        assert row["ratio"] == pytest.approx(row["served_tokens_per_s"] / row["offline_tokens_per_s"], abs=0.01)
        assert all(0 <= median <= high for median, high in (row["first_token_ms"], row["between_tokens_ms"]))


def test_it_passes_on_the_engines_error(tmp_path):
    assert "config.json" in benchmark(tmp_path, status=1).stderr
