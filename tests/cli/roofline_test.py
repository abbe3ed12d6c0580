"""`bench` and `speed` never put a ceiling below a rate that they saw. tune_report_test.py has `tune`."""

import pytest

from tests.support.environment import SOURCE_FOLDER


def assert_one_ceiling_above_every_rate(rows):
    rates = [row["bytes"] / row["time_us"] for row in rows]
    ceilings = [rate / row["roofline_fraction"] for rate, row in zip(rates, rows, strict=True)]
    assert ceilings == pytest.approx([ceilings[0]] * len(rows))
    assert min(ceilings) >= max(rates) * (1 - 1e-9)
    assert max(row["roofline_fraction"] for row in rows) <= 1


def test_bench_has_one_ceiling_for_all_its_problems(tilewright):
    problems = ["merge:tokens=1,heads=1,v_dim=8", "rmsnorm:tokens=256,hidden=4096", "embedding:tokens=512,hidden=512"]
    rows = tilewright.json("bench", *problems, "--device", "cpu")
    assert [row["limit"] for row in rows] == ["memory"] * 3
    assert_one_ceiling_above_every_rate(rows)


def test_speed_has_one_ceiling_even_for_a_model_that_fits_in_the_caches(tilewright):
    model = ["--model", SOURCE_FOLDER / "tools/scripts/gpu_check/models/small", "--load-format", "dummy"]
    rows = tilewright.json("speed", *model, "--device", "cpu", "--context", 64, "--sequences", 4, "--steps", 8)
    assert len(rows) == 3
    assert_one_ceiling_above_every_rate(rows[:2])
