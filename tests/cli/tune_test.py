"""The `tune` and `bench` commands. No test here depends on how fast the machine is."""

import contextlib
import json
import os
import re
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
    assert row["roofline_fraction"] > 0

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


def test_the_same_command_passes_over_what_is_tuned_unless_told_to_retune(tilewright, config_folder):
    (first,) = tilewright.json("tune", GEMM, *ON_CPU)
    before = stored(config_folder)
    (again,) = tilewright.json("tune", GEMM, *ON_CPU)
    assert (again["already_tuned"], again["candidates"], again["config"]) == (True, 0, first["config"])
    assert stored(config_folder) == before
    (retuned,) = tilewright.json("tune", GEMM, "--retune", *ON_CPU)
    assert (retuned["already_tuned"], retuned["candidates"] > 1) == (False, True)
    assert [entry["time_us"] for entry in stored(config_folder)] == [pytest.approx(retuned["time_us"], abs=1e-3)]


def test_shows_the_time_left_and_ends_with_a_table(tilewright, config_folder):
    result = tilewright("tune", GEMM.replace("m=5", "m=2"), "--all-buckets", *ON_CPU)
    assert re.findall(r"^\[(\d)/2\] +(?:\d+ min )?\d+ s left", result.stderr, re.MULTILINE) == ["1", "2"]
    titles, *rows = result.stdout.splitlines()
    assert titles.split() == ["default", "tuned", "speed-up", "roofline", "tried", "problem"]
    entries = sorted(stored(config_folder), key=lambda entry: entry["problem"])
    assert len(rows) == 2
    for row, entry in zip(rows, entries, strict=True):
        *_, speed_up, roofline, _, problem = row.split()
        assert problem == entry["problem"]
        assert float(speed_up.removesuffix("x")) == pytest.approx(entry["default_us"] / entry["time_us"], abs=0.011)
        assert re.fullmatch(r"\d+%", roofline)


def test_on_a_terminal_a_last_line_counts_down_and_is_erased(tilewright):
    ours, theirs = os.openpty()
    command = [tilewright.path, "tune", GEMM, *ON_CPU]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=theirs, env={**os.environ, "TERM": "xterm"}):
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError):
            while piece := os.read(ours, 4096):
                shown += piece
    os.close(ours)
    assert re.search(rb"0 of 1 done, [^\r]+ left\r", shown)
    assert b"\r\x1b[KTuned 1 of 1" in shown


def test_two_tuners_share_a_folder(tilewright, config_folder):
    shapes = [f"gemm:m=4,n={n},k=128,dtype=bf16" for n in (40, 56)]
    tuners = [subprocess.Popen([tilewright.path, "tune", shape, "--all-buckets", *ON_CPU]) for shape in shapes]
    assert [tuner.wait() for tuner in tuners] == [0, 0]
    expected = {shape.replace("m=4", f"m={m}") for shape in shapes for m in (1, 2, 4)}
    assert sorted(entry["problem"] for entry in stored(config_folder)) == sorted(expected)


def test_each_kind_of_device_gets_every_problem_and_one_that_is_named_twice_counts_once(tilewright, config_folder):
    result = tilewright(
        "tune", "--file", "-", "--device", "cpu,emu:sm_80", *ON_CPU, "--budget", 1, "--json", stdin=GEMM
    )
    assert "cpu is named twice" in result.stderr
    assert [json.loads(line)["device"] for line in result.stdout.splitlines()][-1] == "emu:sm_80"
    assert "of 2 problems" in result.stderr


def test_refuses_at_once_to_tune_into_a_damaged_file(tilewright, write_configs, cpu_key):
    path = write_configs(cpu_key)
    path.write_text('{"format": 2}')
    result = tilewright("tune", GEMM, *ON_CPU, status=2)
    assert f"{path}, line 1: it is in format 2" in result.stderr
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
