"""TILEWRIGHT_RECORD_MISSES, as another engine meets it through the C API."""

import os
import subprocess
import sys

from tests.support.environment import BUILD_FOLDER
from tests.support.program import Program

# Prepares its arguments on a thread each, once its standard input ends.
ENGINE = f"""
import ctypes, sys
from concurrent.futures import ThreadPoolExecutor

library = ctypes.CDLL({str(BUILD_FOLDER / "lib/libtilewright.so")!r})
device = ctypes.c_void_p()
assert library.tw_device_open(b"cpu", ctypes.byref(device)) == 0
print("ready", flush=True)
sys.stdin.read()

def prepare(problem):
    return library.tw_prepare(device, problem.encode(), None, ctypes.byref(ctypes.c_void_p()))

with ThreadPoolExecutor(len(sys.argv)) as threads:
    assert not any(threads.map(prepare, sys.argv[1:]))
"""
GEMM = "gemm:m=1,n=64,k=128"


def run_engine(misses, *problems):
    return Program(sys.executable)("-c", ENGINE, *problems, env={"TILEWRIGHT_RECORD_MISSES": misses}, timeout=60)


def test_ranks_that_start_at_once_record_each_bucket_once(tilewright, tmp_path):
    misses = tmp_path / "misses.txt"
    environment = {**os.environ, "TILEWRIGHT_RECORD_MISSES": str(misses), "OMP_NUM_THREADS": "1"}
    shared = ["gemm:m=4,n=96,k=128", "decode:heads=4,kv_heads=2,head_dim=32,kv_lens=2x40", "rmsnorm:tokens=4,hidden=64"]
    own = [f"gemm:m=1,n={128 + rank},k=128" for rank in range(8)]
    ranks = [
        subprocess.Popen(
            [sys.executable, "-c", ENGINE, *shared, problem],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        for problem in own
    ]
    for rank in ranks:
        with rank.stdout:
            assert rank.stdout.readline() == b"ready\n"
    for rank in ranks:
        rank.stdin.close()
    assert [rank.wait() for rank in ranks] == [0] * len(ranks)

    expected = own + [f"gemm:m={m},n=96,k=128" for m in (1, 2, 4)]
    expected += [f"decode:heads=4,kv_heads=2,head_dim=32,kv_lens={lengths}" for lengths in ("40", "40/40")]
    assert sorted(misses.read_text().splitlines()) == sorted(expected)
    listed = tilewright("tune", "--file", misses, "--device", "cpu", "--list").stdout
    assert len(listed.splitlines()) == len(expected)


def test_what_was_recorded_and_tuned_is_no_longer_a_miss(tilewright, tmp_path):
    run_engine(tmp_path / "before", GEMM)
    tilewright("tune", "--file", tmp_path / "before", "--device", "cpu", "--budget", 1)
    run_engine(tmp_path / "after", GEMM)
    assert not (tmp_path / "after").exists()


def test_a_file_that_was_edited_by_hand_is_continued_on_a_new_line(tmp_path):
    misses = tmp_path / "misses.txt"
    misses.write_bytes(b"gemm:m=1,n=32,k=128\r\n# mine")
    run_engine(misses, "gemm:m=1,n=32,k=128", GEMM)
    assert misses.read_bytes() == f"gemm:m=1,n=32,k=128\r\n# mine\n{GEMM}\n".encode()


def test_a_file_that_cannot_take_a_line_is_one_warning_and_is_left_alone(tmp_path):
    os.mkfifo(tmp_path / "unread pipe")
    (tmp_path / "wide").write_text(GEMM, encoding="utf-16")
    for name in ("unread pipe", "wide"):
        assert run_engine(tmp_path / name, "gemm:m=4,n=64,k=128").stderr.count(f"cannot write {tmp_path / name}") == 1
    assert (tmp_path / "wide").read_text(encoding="utf-16") == GEMM


def test_standard_error_can_be_the_file():
    assert run_engine("/dev/stderr", GEMM).stderr == GEMM + "\n"
