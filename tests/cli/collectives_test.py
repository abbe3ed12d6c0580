"""`collectives`, over mocks for the drivers and for NCCL and RCCL; see tests/engine/collectives/mock.h."""

import shutil

import pytest

from tests.support.environment import BUILD_FOLDER

MOCKS = BUILD_FOLDER / "tests/mocks"
SMALL = ("collectives", "--bytes", 16384)


def machine(**variables):
    return {"LD_LIBRARY_PATH": MOCKS, "TILEWRIGHT_NCCL": None, "TILEWRIGHT_RCCL": None, **variables}


@pytest.mark.parametrize(
    ("arguments", "library", "devices"),
    [
        ([], "NCCL", ["cuda:0", "cuda:1"]),
        (["--device", "hip:1"], "RCCL", ["hip:1", "hip:0"]),
        (["--device", " CUDA", "--ranks", 1], "NCCL", ["cuda:0"]),
    ],
)
def test_every_visible_gpu_is_a_rank_and_every_case_passes(tilewright, arguments, library, devices):
    rows = tilewright.json("collectives", "--bytes", 20000, *arguments, env=machine())
    assert all((row["library"], row["devices"], row["ok"]) == (f"{library} 2.28.3", devices, True) for row in rows)
    for collective in ("reduce_scatter", "all_gather", "all_to_all"):
        cases = {(row["parts"], row["graph"]) for row in rows if row["collective"] == collective}
        assert cases >= {(parts, graph) for parts in ("equal", "unequal", "empty") for graph in (False, True)}
    timed = [row for row in rows if row["collective"] == "all_reduce" and row["time_us"]]
    assert [row["bytes"] for row in timed] == [16384, 16384, 20000, 20000]
    assert all(row["gb_per_s"] == pytest.approx(row["bytes"] / row["time_us"] / 1e3) for row in timed)


def test_a_wrong_value_fails_its_own_cases_and_the_run(tilewright):
    result = tilewright(*SMALL, env=machine(TW_MOCK_NCCL_FAULT="ncclAllGather corrupts"), status=1)
    failed = [line for line in result.stdout.splitlines() if "FAILED: element" in line]
    assert [line.split()[:4] for line in failed] == [
        ["all_gather", "equal", "bf16", how] for how in ("direct", "graph")
    ]
    assert "38 of 40 cases passed with NCCL 2.28.3 on cuda:0, cuda:1" in result.stderr
    assert "misuse" not in result.stderr


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("ncclCommInitRank fails", "rank 1 of 2 on cuda:1: ncclCommInitRank failed with unhandled system error"),
        ("ncclSend fails", "ncclSend failed with unhandled system error: the cable is loose"),
        ("ncclBroadcast stalls", "connecting has not ended on cuda:0 after 3 s"),
    ],
)
def test_one_bad_rank_ends_the_run_while_the_other_waits_for_it(tilewright, fault, message):
    result = tilewright(*SMALL, "--patience", 3, env=machine(TW_MOCK_NCCL_FAULT=fault), status=1, timeout=50)
    assert message in result.stderr


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--ranks", 3], 1, "each rank needs a GPU of its own, and only cuda:0, cuda:1 can be seen"),
        (["--device", "cuda:2"], 1, "cannot open cuda:2: the last device is cuda:1"),
        (["--device", "cpu"], 1, "cpu has neither NCCL nor RCCL"),
        (["--device", "tpu"], 2, "unknown device 'tpu'"),
        (["--bytes", 3], 2, "--bytes is '3'"),
    ],
)
def test_what_cannot_run_is_refused(tilewright, arguments, status, message):
    assert message in tilewright("collectives", *arguments, env=machine(), status=status).stderr


def test_it_passes_over_a_broken_library_and_finds_the_one_that_pip_installed(tilewright, tmp_path):
    packaged = tmp_path / "lib/python3.12/site-packages/nvidia/nccl/lib"
    packaged.mkdir(parents=True)
    shutil.copy(MOCKS / "libnccl.so.2", packaged)
    (tmp_path / "libcuda.so.1").symlink_to(MOCKS / "libcuda.so.1")
    (tmp_path / "libnccl.so.2").write_text("not a library")
    sdks = dict.fromkeys(["NCCL_HOME", "CUDA_HOME", "CUDA_PATH"])
    variables = machine(LD_LIBRARY_PATH=tmp_path, VIRTUAL_ENV=tmp_path, TILEWRIGHT_LOG="info", **sdks)
    assert f"using NCCL 2.28.3 from {packaged}/libnccl.so.2" in tilewright(*SMALL, env=variables).stderr
