"""How ranks start, share a machine, idle and end."""

import ctypes
import json
import os
import re
import signal
import subprocess
import threading
import time
from pathlib import Path

import pytest

from tests.engine.folders import write_model
from tests.server.wire import ENDLESS, Client, completion, message, metrics, streaming, wait_until, write_long_model
from tests.support.environment import require_tool
from tests.support.program import Program
from tests.support.ranks import (
    OPEN_MPI,
    assert_all_end,
    descendants,
    launcher,
    mpiexec,
    processor_seconds,
    ranks_below,
)

TWO = ["--device", "cpu", "--tp", 2]
ENDLESS_FLAGS = [*TWO, "--context", 2 * ENDLESS, "--sequences", 2, "--step-tokens", 4]
# The times that docs/guide/parallel.md states.
AFTER_A_DEATH, AFTER_A_STALL = 10, 20


@pytest.fixture(scope="module")
def long_model(tmp_path_factory):
    return write_long_model(tmp_path_factory.mktemp("long") / "model")


def answer_of(result):
    (line,) = result.stdout.splitlines()
    return json.loads(line)["output_ids"]


def test_words_that_mean_something_to_mpirun_reach_the_model_as_they_are(tilewright, model):
    for prompt in (":", "--mca", "$(x) 'é\"\n" * 9):
        (answer,) = tilewright.json("generate", "--model", model, f"--prompt={prompt}", "--max-tokens", 1, *TWO)
        assert bytes(answer["prompt_ids"]).decode() == prompt


def test_a_file_that_the_shell_opened_reaches_rank_0(tilewright, model):
    script = 'exec "$0" generate --model "$1" --prompts <(echo "[4, 5]") --max-tokens 3 --json --device cpu --tp 2'
    result = subprocess.run(["bash", "-c", script, tilewright.path, model], capture_output=True, text=True, check=True)
    assert len(answer_of(result)) == 3


@pytest.mark.parametrize("started", [1, 2])
def test_mpirun_gives_the_answer_of_ranks_that_start_themselves(tilewright, model, started):
    arguments = ["generate", "--model", model, "--prompt-ids", "1,2,3", "--max-tokens", 8, "--json", *TWO]
    assert answer_of(mpiexec(started, tilewright.path, *arguments)) == answer_of(tilewright(*arguments))


def test_mpirun_must_start_as_many_as_the_flags_need(tilewright, model):
    errors = mpiexec(3, tilewright.path, "generate", "--model", model, "--prompt-ids", 1, *TWO, status=2).stderr
    assert "--tp-size 2 needs 2 processes, but 3 were started" in errors


def test_sglangs_flags_for_machines_are_taken_for_one_and_refused_for_more(tilewright, model):
    arguments = ["generate", "--model", model, "--prompt-ids", 1, "--max-tokens", 1, "--device", "cpu"]
    arguments += ["--dist-init-addr", "first:5000", "--node-rank", 0, "--nnodes"]
    assert "change nothing here" in tilewright(*arguments, 1).stderr
    assert "mpirun or srun" in tilewright(*arguments, 2, status=2).stderr


def test_one_device_needs_no_launcher(tilewright, model):
    arguments = ["generate", "--model", model, "--prompt-ids", 1, "--max-tokens", 1, "--device", "cpu"]
    no_launcher = {"TILEWRIGHT_MPIEXEC": "/no/such/launcher", "PATH": ""}
    tilewright(*arguments, env=no_launcher)
    assert "is not a program" in tilewright(*arguments, "--tp", 2, env=no_launcher, status=2).stderr


@pytest.mark.parametrize("setup", [":", "trap '' CHLD"], ids=["plainly", "with SIGCHLD ignored"])
def test_a_launcher_that_fails_is_quoted(tilewright, model, tmp_path, setup):
    broken = tmp_path / "mpiexec"
    broken.write_text("#!/bin/sh\necho no slots are left\nexit 1\n")
    broken.chmod(0o755)
    arguments = ["-c", f'{setup}; exec "$@"', "bash", tilewright.path, "generate", "--model", model, "--prompt-ids", 1]
    errors = Program(Path(require_tool("bash")))(*arguments, *TWO, env={"TILEWRIGHT_MPIEXEC": broken}, status=1).stderr
    assert errors == "tilewright: error: MPI could not start 2 ranks:\n  no slots are left\n"


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        (["--prompt-ids", 9999], 2, "9999"),
        (["--prompt-ids", 1, "--mem-fraction-static", 1e-9], 1, "for each of 2 ranks"),
    ],
)
def test_an_error_is_told_once_with_its_status(tilewright, model, flags, status, words):
    (line,) = tilewright("generate", "--model", model, *flags, *TWO, status=status).stderr.splitlines()
    assert line.startswith("tilewright: error: ")
    assert words in line


def test_an_error_on_another_rank_is_told_by_rank_0(tilewright, model, tmp_path):
    damaged = write_model(tmp_path / "damaged")
    (damaged / "model.safetensors").write_bytes(b"")
    command = [tilewright.path, "generate", "--prompt-ids", 1, *TWO, "--model"]
    errors = mpiexec(1, *command, model, ":", "-n", 1, *command, damaged, status=2).stderr
    assert f"tilewright: error: rank 1: {damaged}/model.safetensors" in errors


def test_ranks_divide_the_threads(tilewright, model):
    arguments = ["generate", "--model", model, "--prompt-ids", 1, "--max-tokens", 1, *TWO]
    errors = tilewright(*arguments, env={"OMP_NUM_THREADS": 6, "TILEWRIGHT_LOG": "info"}).stderr
    assert errors.count("has cpu, which 2 ranks use, with 3 threads") == 2


@pytest.mark.long
def test_the_ranks_of_a_machine_divide_the_compiling(tilewright, model, tmp_path):
    arguments = ["generate", "--model", model, "--prompt-ids", 1, "--max-tokens", 1, "--device", "emu:gfx942"]
    cache = tmp_path / "cache"
    errors = tilewright(*arguments, "--dp", 3, env={"TILEWRIGHT_CACHE_DIR": cache, "TILEWRIGHT_LOG": "info"}).stderr
    compilers = re.findall(r"(rank \d: )?compiled \S+ for", errors)
    assert len(set(compilers)) == 3
    assert len(compilers) == len(list(cache.glob("binaries/*/*.bin")))


def test_ranks_on_cpu_use_what_tune_stored_with_the_same_flags(tilewright, serve, model):
    flags = [*TWO, "--context", 2, "--sequences", 1, "--step-tokens", 1]
    tilewright("tune", "--model", model, *flags, "--budget", 2)
    with serve(model, *flags) as server:
        assert metrics(server)['kernels{rung="exact"}'] > 0


def test_an_idle_server_uses_under_a_twentieth_of_a_core_a_rank(serve, model):
    with serve(model, *TWO, "--dp", 2) as server:
        server.post("/v1/completions", completion(4))
        processes = [server.process.pid, *descendants(server.process.pid)]
        before, start = list(map(processor_seconds, processes)), time.monotonic()
        time.sleep(3)
        used = [processor_seconds(pid) - earlier for pid, earlier in zip(processes, before, strict=True)]
        assert max(used) < 0.05 * (time.monotonic() - start)


def test_a_signal_lets_the_requests_in_flight_finish(serve, long_model):
    with serve(long_model, *ENDLESS_FLAGS) as server, streaming(server, 300) as client:
        server.process.send_signal(signal.SIGINT)
        assert client.reply().events()[-1]["choices"][0]["finish_reason"] == "length"
        assert server.process.wait() == 0


def test_a_second_signal_ends_a_server_that_waits_for_a_rank(serve, model):
    with serve(model, *TWO) as server:
        processes = descendants(server.process.pid)
        os.kill(ranks_below(server.process.pid)[1], signal.SIGSTOP)
        server.process.terminate()
        server.wait_for_log("Stopping after")
        # With no connections it is done with HTTP at once, and then it needs the stopped rank.
        time.sleep(0.5)
        server.process.terminate()
        assert server.process.wait() in (-signal.SIGTERM, 128 + signal.SIGTERM)
    assert_all_end(processes, 0)


def test_ctrl_c_ends_generate_by_that_signal(tilewright, long_model):
    flags = ["--prompt-ids", 1, "--max-tokens", ENDLESS, "--ignore-eos", *TWO]
    command = map(str, [tilewright.path, "generate", "--model", long_model, *flags])
    with subprocess.Popen(list(command), stdout=subprocess.PIPE) as process:
        process.stdout.read(1)
        processes = descendants(process.pid)
        process.send_signal(signal.SIGINT)
        process.stdout.read()
        assert process.wait() == -signal.SIGINT
    assert_all_end(processes, 0)


def assert_requests_fail_and_all_end(server, harm, words, within_seconds):
    processes = [server.process.pid, *descendants(server.process.pid)]
    with streaming(server) as stream, Client(server, message("/v1/completions", completion(ENDLESS))) as whole:
        wait_until(lambda: metrics(server)["requests_running"] == 2)
        harm(ranks_below(server.process.pid))
        start = time.monotonic()
        last_event = stream.reply().body.decode().split("data: ")[-1]
        assert words in json.loads(last_event)["error"]["message"]
        reply = whole.reply()
        assert (reply.status, words in reply.json()["error"]["message"]) == (500, True)
    assert_all_end(processes, within_seconds - (time.monotonic() - start))
    assert server.process.wait() != 0
    assert words in server.log()


@pytest.mark.parametrize(("flags", "victim"), [([], 1), (["--dp", 2], 2)], ids=["a shard", "a replica"])
def test_a_dead_rank_fails_the_requests_and_ends_the_rest(serve, long_model, flags, victim):
    with serve(long_model, *ENDLESS_FLAGS, *flags) as server:
        assert_requests_fail_and_all_end(
            server, lambda ranks: os.kill(ranks[victim], signal.SIGKILL), f"rank {victim} has died", AFTER_A_DEATH
        )


@pytest.mark.parametrize("transport", ["vader", "tcp"])
def test_a_dead_rank_under_mpirun_does_the_same(serve, long_model, tmp_path, transport):
    settings = {"TMPDIR": str(tmp_path), "OMPI_MCA_btl": f"self,{transport}", "OMPI_MCA_btl_tcp_if_include": "lo"}
    with serve(long_model, *ENDLESS_FLAGS, launcher=launcher(2), env=OPEN_MPI | settings) as server:
        assert_requests_fail_and_all_end(
            server, lambda ranks: os.kill(ranks[1], signal.SIGKILL), "rank 1 has died", AFTER_A_DEATH
        )


@pytest.mark.parametrize("flags", [["--watchdog-timeout", 3], pytest.param([], marks=pytest.mark.long)])
def test_a_stalled_rank_does_the_same(serve, long_model, flags):
    with serve(long_model, *ENDLESS_FLAGS, *flags) as server:
        assert_requests_fail_and_all_end(
            server, lambda ranks: os.kill(ranks[1], signal.SIGSTOP), "stalled", AFTER_A_STALL
        )


def test_a_step_that_hangs_while_its_rank_lives_does_the_same(serve, long_model):
    def stop_the_main_thread(ranks):
        seize = 0x4206
        interrupt = 0x4207
        libc = ctypes.CDLL(None, use_errno=True)
        if libc.ptrace(seize, ranks[1], None, None) != 0:
            pytest.skip("this process may not trace its descendants")
        libc.ptrace(interrupt, ranks[1], None, None)
        # A traced process that dies is reported to its tracer, before its parent can collect it.
        threading.Thread(target=collect, args=[ranks[1]], daemon=True).start()

    def collect(pid):
        while os.WIFSTOPPED(os.waitpid(pid, 0)[1]):
            pass

    with serve(long_model, *ENDLESS_FLAGS, "--watchdog-timeout", 2) as server:
        assert_requests_fail_and_all_end(server, stop_the_main_thread, "no progress for 2 s", AFTER_A_STALL)


@pytest.mark.parametrize(
    ("victim", "number"),
    [
        ("rank 0", signal.SIGKILL),
        ("the launcher", signal.SIGKILL),
        pytest.param("mpiexec", signal.SIGKILL, marks=pytest.mark.long),
        pytest.param("rank 0", signal.SIGSTOP, marks=pytest.mark.long),
    ],
)
def test_no_process_is_left_whichever_is_harmed(serve, model, victim, number):
    with serve(model, *TWO) as server:
        pid = server.process.pid
        processes = [pid, *descendants(pid)]
        os.kill({"the launcher": pid, "mpiexec": processes[1], "rank 0": ranks_below(pid)[0]}[victim], number)
        assert_all_end(processes, AFTER_A_DEATH if number == signal.SIGKILL else AFTER_A_STALL)
        assert server.process.wait() != 0
