"""`tune` while its workers crash or hang, and while it is itself interrupted or killed."""

import contextlib
import json
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

from tests.support.environment import require_tool

GEMM = "gemm:m=5,n=72,k=256,dtype=bf16"
# Nine buckets.
MANY = ("gemm:m=256,n=72,k=128,dtype=bf16", "--all-buckets", "--device", "cpu")
PATIENCE_SECONDS = 90


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return result


def living_processes(session):
    """Those of one session, which every descendant of a tuner stays in."""
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            state, _, _, its_session = stat.read_text().rpartition(")")[2].split()[:4]
            if int(its_session) == session and state != "Z":
                found.append(int(stat.parent.name))
    return found


@pytest.fixture
def start_tuner(tilewright):
    """Starts `tune` in a session of its own. After the test, no process may be left in that."""
    tuners = []

    def start(*arguments, env=None):
        command = [str(word) for word in (tilewright.path, "tune", *arguments)]
        variables = {**os.environ, **{name: str(value) for name, value in (env or {}).items()}}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        # A shell that runs the tests in the background has them ignore Ctrl-C.
        previous = signal.signal(signal.SIGINT, signal.default_int_handler)
        tuners.append(subprocess.Popen(command, env=variables, start_new_session=True, **pipes))
        signal.signal(signal.SIGINT, previous)
        return tuners[-1]

    yield start
    for tuner in tuners:
        with tuner:
            tuner.kill()
        wait_for(lambda tuner=tuner: not living_processes(tuner.pid))


def first_result(tuner):
    return next(line for line in tuner.stderr if line.startswith("[1/")).split()[-1]


def worker_of(tuner):
    (worker,) = set(living_processes(tuner.pid)) - {tuner.pid}
    return worker


def stored_problems(config_folder):
    return [
        entry["problem"] for path in config_folder.glob("*/*.json") for entry in json.loads(path.read_text())["entries"]
    ]


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda ending: ending.name)
def test_a_run_that_is_ended_keeps_what_it_finished_and_resumes(
    tilewright, start_tuner, config_folder, tmp_path, ending
):
    tuner = start_tuner(*MANY, "--report", tmp_path / "report.html")
    finished = first_result(tuner)
    # Not even a worker that is stuck may outlive it.
    os.kill(worker_of(tuner), signal.SIGSTOP)
    os.killpg(tuner.pid, ending)
    assert tuner.wait() == -ending
    kept = stored_problems(config_folder)
    assert kept[0] == finished
    if ending != signal.SIGKILL:
        assert finished in tuner.stdout.read()
        assert f"Interrupted with {9 - len(kept)} left" in tuner.stderr.read()
        assert finished in (tmp_path / "report.html").read_text()

    rows = tilewright.json("tune", *MANY, "--budget", 0)
    assert sorted(row["problem"] for row in rows if row["already_tuned"]) == sorted(kept)


@pytest.mark.parametrize(("mishap", "cause"), [(signal.SIGSEGV, "crashed"), (signal.SIGSTOP, "gave no answer")])
def test_a_worker_that_crashes_or_hangs_costs_at_most_one_candidate(start_tuner, config_folder, mishap, cause):
    # A debug line comes with each candidate, so the search is under way.
    tuner = start_tuner(
        "gemm:m=64,n=512,k=512", "--device", "cpu", "--timeout", 20, "--json", env={"TILEWRIGHT_LOG": "debug"}
    )
    next(line for line in tuner.stderr if "of the default's time" in line)
    os.kill(worker_of(tuner), mishap)
    errors = tuner.stderr.read()
    assert tuner.wait() == 0
    assert json.loads(tuner.stdout.read())["rejected"] == 1
    assert f"its worker {cause}" in errors
    assert stored_problems(config_folder) == ["gemm:m=64,n=512,k=512"]


@pytest.fixture
def bad_compiler(tmp_path):
    """The environment for a host compiler that does `deed` with the first kernel of the matrix tier."""
    compiler = require_tool("c++")

    def environment(deed):
        script = tmp_path / "compiler"
        script.write_text(
            f"#!/bin/bash\nif grep -qs gemm_matrix kernel.cpp && mkdir '{tmp_path}/done'; then {deed}; fi\n"
            f"exec '{compiler}' \"$@\"\n"
        )
        script.chmod(0o755)
        (tmp_path / "temporary").mkdir()
        return {"TILEWRIGHT_CXX": script, "TILEWRIGHT_CACHE_DIR": tmp_path / "cache", "TMPDIR": tmp_path / "temporary"}

    return environment


ON_EMU = (GEMM, "--device", "emu:sm_80", "--budget", 0, "--json")


def test_a_compiler_that_takes_its_process_down_costs_one_candidate(start_tuner, bad_compiler, tmp_path):
    # As NVRTC would, which runs inside the worker.
    tuner = start_tuner(*ON_EMU, env=bad_compiler("kill -SEGV $PPID; sleep 600"))
    output, errors = tuner.communicate()
    assert "while compiling, its worker crashed (Segmentation fault)" in errors
    row = json.loads(output)
    assert (tuner.returncode, row["rejected"], row["config"].partition(":")[0]) == (1, 1, "gemm_portable")
    assert list((tmp_path / "temporary").iterdir()) == []


def test_a_compiler_that_hangs_does_not_outlive_a_tuner_that_is_killed(start_tuner, bad_compiler, tmp_path):
    tuner = start_tuner(*ON_EMU, env=bad_compiler("sleep 600"))
    wait_for((tmp_path / "done").exists)
    assert len(living_processes(tuner.pid)) >= 4
    tuner.kill()
    wait_for(lambda: not living_processes(tuner.pid))


def test_a_worker_refuses_to_be_started_by_hand(tilewright):
    assert "only Tilewright itself can start" in tilewright("--tuner-worker", status=2).stderr
