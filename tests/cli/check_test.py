"""The `check` and `explain` commands, and what lookup makes of stored entries."""

import pytest

GEMM = "gemm:m=5,n=72,k=256"
A100 = "sm_80-108cu-80gb"


def params_of(config):
    return {name: int(value) for name, value in (part.split("=") for part in config.split(":")[1].split(","))}


def test_check_reports_each_problem_in_its_one_spelling(tilewright):
    rows = tilewright.json("check", "GEMM:k=256,n=72,m=5,block=128", "rmsnorm:tokens=3,hidden=40", "--device", "cpu")
    assert [row["problem"] for row in rows] == [GEMM, "rmsnorm:tokens=3,hidden=40"]
    for row in rows:
        assert (row["ok"], row["tier"], row["source"]) == (True, "simd", "default")
        assert 0 < row["error"] < 6e-3
        assert "blocks" not in row


def test_check_prints_a_table_by_default(tilewright):
    titles, row = tilewright("check", GEMM, "--device", "cpu").stdout.splitlines()
    assert titles.split() == ["result", "error", "tier", "source", "problem"]
    assert row.startswith("ok ")
    assert row.index(GEMM) == titles.index("problem")


def test_the_seed_selects_the_inputs(tilewright):
    errors = [tilewright.json("check", GEMM, "--device", "cpu", "--seed", seed)[0]["error"] for seed in (1, 2, 1)]
    assert errors[0] == errors[2] != errors[1]


def test_check_on_the_emulator_counts_the_traffic_of_that_run_alone(tilewright, tmp_path):
    arguments = ("check", GEMM, "--device", "emu:sm_80")
    # Only the first run has a self-check to do, which must not show in its counts.
    first, second = (tilewright.json(*arguments, env={"TILEWRIGHT_CACHE_DIR": tmp_path})[0] for _ in range(2))
    assert first == second
    assert (first["ok"], first["tier"]) == (True, "matrix")
    assert 1 <= first["operand_bytes_ratio"] < 1.5
    assert first["bank_conflict_ratio"] >= 1
    assert first["blocks"] >= 1


def test_check_goes_on_after_a_problem_that_fails(tilewright):
    rows = tilewright.json("check", "rmsnorm:tokens=3,hidden=40", GEMM, "--device=cpu", "--config=gemm_simd", status=2)
    assert [(row["ok"], row["source"]) for row in rows] == [(False, None), (True, "requested")]
    assert "rmsnorm has no kernel 'gemm_simd'" in rows[0]["failure"]


def test_a_tier_that_the_device_lacks_is_a_failed_check(tilewright):
    result = tilewright("check", GEMM, "--device", "cpu", "--tier", "matrix", status=1)
    assert "FAILED" in result.stdout
    assert "gemm has no matrix-tier kernel" in result.stderr
    assert f"problem: {GEMM}" in result.stderr


def test_explain_shows_the_rungs_in_order(tilewright):
    (row,) = tilewright.json("explain", GEMM, "--device", "cpu")
    assert [(rung["source"], rung["passed_over"]) for rung in row["rungs"]] == [
        ("exact", "no tuned entry"),
        ("nearest_shape", "no tuned entry"),
        ("same_arch", "no tuned entry"),
        ("default", None),
    ]
    assert (row["problem"], row["tier"], row["source"]) == (GEMM, "simd", "default")
    assert row["config"] in tilewright("explain", GEMM, "--device", "cpu").stdout


def test_each_bucket_has_its_own_lookup(tilewright, write_configs, cpu_key):
    write_configs(cpu_key, ("gemm:m=16,n=72,k=256", "gemm_simd", {"tile_n": 96}))
    rows = tilewright.json("explain", "gemm:m=12,n=72,k=256", "--all-buckets", "--device", "cpu")
    assert [row["source"] for row in rows] == ["default", "default", "nearest_shape", "nearest_shape", "exact"]
    assert params_of(rows[-1]["config"])["tile_n"] == 96


def test_an_entry_of_a_sibling_device_serves_as_same_arch(tilewright, write_configs, cpu_key):
    write_configs(cpu_key.split("-")[0] + "-another-999t", (GEMM, "gemm_simd", {}))
    assert tilewright.json("explain", GEMM, "--device", "cpu")[0]["source"] == "same_arch"


def test_an_entry_for_another_layout_is_not_used(tilewright, write_configs, cpu_key):
    write_configs(cpu_key, (GEMM + ",dtype=bf16", "gemm_simd", {}), (GEMM + ",scales=column", "gemm_simd", {}))
    assert tilewright.json("explain", GEMM, "--device", "cpu")[0]["source"] == "default"


@pytest.mark.parametrize(
    ("kernel", "params", "reason"),
    [
        ("gemm_future", {}, "stale: gemm has no kernel 'gemm_future'"),
        ("gemm_simd", {"future": 1}, "stale: gemm_simd has no parameter 'future'"),
        ("gemm_simd", {"tile_n": 7}, "tile_n is 7; expected one of"),
    ],
)
def test_a_stale_or_invalid_entry_is_skipped(tilewright, write_configs, cpu_key, kernel, params, reason):
    write_configs(cpu_key, (GEMM, kernel, params))
    (row,) = tilewright.json("explain", GEMM, "--device", "cpu")
    assert reason in row["rungs"][0]["passed_over"]
    assert row["source"] == "default"


def test_an_entry_that_does_not_fit_the_card_is_skipped_with_a_warning(tilewright, write_configs):
    problem = "gemm:m=5,n=72,k=256,dtype=bf16"
    write_configs(A100, (problem, "gemm_matrix", {"tile_m": 128, "tile_n": 128, "tile_k": 128, "stages": 4}))
    result = tilewright("check", problem, "--device", "emu:sm_80")
    assert "skips the rung exact" in result.stderr
    assert result.stdout.splitlines()[1].split()[::3] == ["ok", "default"]


def test_a_damaged_file_is_one_warning(tilewright, write_configs, cpu_key):
    path = write_configs(cpu_key, (GEMM, "gemm_simd", {}))
    path.write_text(path.read_text()[:-9])
    result = tilewright("check", GEMM, "gemm:m=9,n=8,k=8", "--device", "cpu")
    assert result.stderr.count(f"warning: skipping tuned configs: {path}, line 1: syntax error") == 1


def test_misses_are_recorded_as_a_file_that_tune_takes(tilewright, write_configs, cpu_key, tmp_path):
    write_configs(cpu_key, (GEMM, "gemm_simd", {}))
    misses = tmp_path / "misses.txt"
    missed = "gemm:m=9,n=72,k=256"
    for _ in range(2):
        arguments = ("check", GEMM, missed, GEMM + ",deterministic=1", "--device", "cpu")
        tilewright(*arguments, env={"TILEWRIGHT_RECORD_MISSES": misses})
    assert misses.read_text().split() == [missed]
    assert tilewright("tune", "--list", "--file", misses, "--device", "cpu").stdout.split() == [missed]
