"""The `tune` and `bench` commands. No test here depends on how fast the machine is."""

import json
import subprocess

import pytest

GEMM = "gemm:m=5,n=72,k=256,dtype=bf16"
ON_CPU = ("--device", "cpu")


def stored(config_folder):
    return [entry for path in config_folder.glob("*/*.json") for entry in json.loads(path.read_text())["entries"]]


def test_what_tune_stores_is_what_lookup_then_selects(tilewright, config_folder, cpu_key):
    (row,) = tilewright.json("tune", GEMM, *ON_CPU)
    assert row["problem"] == GEMM
    assert 0 < row["time_us"] <= row["default_us"]
    assert row["candidates"] > 1
    assert row["rejected"] == 0

    (entry,) = json.loads((config_folder / cpu_key / "gemm.json").read_text())["entries"]
    assert entry["problem"] == GEMM
    assert entry["time_us"] == pytest.approx(row["time_us"], abs=1e-3)
    (checked,) = tilewright.json("check", GEMM, *ON_CPU)
    assert (checked["ok"], checked["source"], checked["config"]) == (True, "exact", row["config"])
    assert [entry["status"] for entry in tilewright.json("configs", "list", config_folder)] == ["ok"]


def test_list_prints_each_bucket_once_and_stores_nothing(tilewright, config_folder):
    result = tilewright("tune", GEMM, GEMM.replace("m=5", "m=4"), "--all-buckets", "--list", *ON_CPU)
    assert result.stdout.split() == [GEMM.replace("m=5", f"m={m}") for m in (1, 2, 4, 5)]
    assert list(config_folder.iterdir()) == []


def test_says_why_a_problem_has_nothing_to_tune(tilewright, config_folder):
    result = tilewright("tune", GEMM + ",deterministic=1", "gemm:m=0,n=8,k=8", *ON_CPU)
    assert "tuned entries don't apply to it" in result.stderr
    assert "it has no work to do" in result.stderr
    assert stored(config_folder) == []


def test_a_spent_budget_ends_the_run_and_says_what_is_left(tilewright, config_folder):
    result = tilewright("tune", GEMM, "--all-buckets", "--budget", 0, *ON_CPU)
    finished = len(stored(config_folder))
    assert finished <= 1
    assert f"Tuned {finished} of 4 problems" in result.stderr
    assert f"The budget was too short for {4 - finished}" in result.stderr


def test_a_run_that_is_killed_keeps_what_it_finished(tilewright, config_folder):
    command = [tilewright.path, "tune", "gemm:m=512,n=72,k=256,dtype=bf16", "--all-buckets", "--json", *ON_CPU]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        first = json.loads(process.stdout.readline())
        process.kill()
    assert stored(config_folder)[0]["problem"] == first["problem"]


def test_refuses_at_once_to_tune_into_a_damaged_file(tilewright, write_configs, cpu_key):
    path = write_configs(cpu_key)
    path.write_text('{"format": 2}')
    result = tilewright("tune", GEMM, *ON_CPU, status=2)
    assert f"{path}: it is in format 2" in result.stderr
    assert result.stdout == ""
    assert path.read_text() == '{"format": 2}'


def test_refuses_at_once_a_folder_that_cannot_be_written(tilewright, tmp_path):
    (tmp_path / "file").touch()
    result = tilewright("tune", GEMM, *ON_CPU, status=1, env={"TILEWRIGHT_CONFIG_DIR": tmp_path / "file"})
    assert f"cannot write to {tmp_path / 'file'}" in result.stderr
    assert result.stdout == ""


def test_on_the_emulator_verifies_and_stores_nothing(tilewright, config_folder):
    (row,) = tilewright.json("tune", GEMM, "--device", "emu:sm_80", "--budget", 0)
    assert (row["candidates"], row["rejected"], row["time_us"], row["default_us"]) == (1, 0, None, None)
    assert list(config_folder.iterdir()) == []


@pytest.mark.long
def test_on_the_emulator_a_larger_budget_verifies_the_neighbours_of_the_default(tilewright):
    (row,) = tilewright.json("tune", GEMM, "--device", "emu:gfx942", "--budget", 40)
    assert row["candidates"] > 1
    assert row["rejected"] == 0


def test_bench_times_what_lookup_selects(tilewright, write_configs, cpu_key):
    write_configs(cpu_key, (GEMM, "gemm_simd", {"tile_n": 96}))
    tuned, empty = tilewright.json("bench", GEMM, "gemm:m=0,n=8,k=8,dtype=bf16", *ON_CPU)
    assert (tuned["problem"], tuned["source"]) == (GEMM, "exact")
    assert "tile_n=96" in tuned["config"]
    assert 0 < tuned["interval_us"][0] <= tuned["time_us"] <= tuned["interval_us"][1]
    assert tuned["flops"] == 2 * 5 * 72 * 256
    assert tuned["bytes"] == 2 * (5 * 256 + 72 * 256 + 5 * 72)
    assert tuned["roofline_fraction"] > 0
    assert empty["roofline_fraction"] == 0
