"""The trial process: whatever a hopper kernel or its child does, the caller lives and gets the right answer."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.support.environment import BUILD_FOLDER, require_module, require_tool
from tests.support.program import Program
from tests.support.ranks import assert_all_end, descendants

PROBLEM = "gemm:m=128,n=128,k=256,dtype=bf16"
ON_H100 = ("--device", "emu:sm_90a")
STARTED = "starting a trial process"
SPIN = 'for (;;) asm volatile("");'
# What the kernel does first, what `explain` must then say, and whether that is kept for later processes.
PLANTS = {
    "fault": ("pdl_wait(); *const_cast<char*>(args.gemm.a.data) = 0;", "which is read-only", True),
    "wrong": ("pdl_wait(); return;", "row 0 of out has", True),
    "crash": ("__builtin_trap();", "its worker crashed", False),
    "hang": (SPIN, "its worker gave no answer in 3.0 s", False),
}


@pytest.fixture(scope="module")
def binaries(tilewright, tmp_path_factory):
    """A cache with the kernels of PROBLEM's last bucket, and no verdicts."""
    cache = tmp_path_factory.mktemp("cache")
    for tier in ("hopper", "matrix"):
        tilewright("explain", PROBLEM, *ON_H100, "--tier", tier, env={"TILEWRIGHT_CACHE_DIR": cache})
    shutil.rmtree(cache / "notes")
    return cache


@pytest.fixture
def untried(binaries, tmp_path):
    return {"TILEWRIGHT_CACHE_DIR": shutil.copytree(binaries, tmp_path / "cache"), "TILEWRIGHT_LOG": "info"}


@pytest.fixture
def plant(tmp_path):
    def environment(statements):
        (tmp_path / "edit").write_text(f"s/^    Producer<.*>::prefetch(args);/{statements}/\n")
        compiler = tmp_path / "compiler"
        edit = f"[ -e kernel.cpp ] && sed -i -f '{tmp_path}/edit' kernel.cpp"
        compiler.write_text(f'#!/bin/sh\n{edit}\nexec {require_tool("c++")} "$@"\n')
        compiler.chmod(0o755)
        return {"TILEWRIGHT_CXX": compiler, "TILEWRIGHT_CACHE_DIR": tmp_path / "planted", "TILEWRIGHT_LOG": "info"}

    return environment


@pytest.fixture
def no_child(tmp_path):
    """The environment of a sandbox in which a trial process dies as it starts."""
    source = """
        #include <string.h>
        #include <unistd.h>
        __attribute__((constructor)) static void refuse(int count, char** words) {
          if (count == 2 && strcmp(words[1], "--trial-process") == 0) _exit(77);
        }"""
    Program(require_tool("cc"))("-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "sandbox.so", stdin=source)
    return {"LD_PRELOAD": tmp_path / "sandbox.so"}


def explain(tilewright, env):
    """The tier that serves, why the hopper tier doesn't, and the log."""
    result = tilewright("explain", PROBLEM, *ON_H100, "--json", env=env)
    explained = json.loads(result.stdout)
    [hopper] = [rung for rung in explained["rungs"] if (rung["config"] or "").startswith("gemm_hopper")]
    return explained["tier"], hopper["passed_over"], result.stderr


def start(tilewright, command, env):
    variables = os.environ | {name: str(value) for name, value in env.items()}
    words = [tilewright.path, command, PROBLEM, *ON_H100, "--json"]
    return subprocess.Popen(words, env=variables, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def busy_child_of(parent):
    """The trial process, once it has loaded the kernel."""
    next(line for line in parent.stderr if STARTED in line)
    deadline = time.monotonic() + 120
    while True:
        for child in descendants(parent.pid):
            if re.search(r"/\d+\.so", Path(f"/proc/{child}/maps").read_text()):
                return child
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_binary_is_tried_once_and_then_no_child_is_started(tilewright, untried):
    tier, reason, log = explain(tilewright, untried)
    assert (tier, reason, log.count(STARTED)) == ("hopper", None, 1)
    assert "warning" not in log
    tier, _, log = explain(tilewright, untried)
    assert (tier, log.count(STARTED)) == ("hopper", 0)


@pytest.mark.parametrize(("statements", "cause", "is_kept"), PLANTS.values(), ids=PLANTS)
def test_a_planted_kernel_gives_way_to_the_matrix_tier(tilewright, plant, statements, cause, is_kept):
    env = plant(statements) | ({"TILEWRIGHT_TRIAL_SECONDS": 3} if statements == SPIN else {})
    [checked] = tilewright.json("check", PROBLEM, *ON_H100, env=env)
    assert (checked["ok"], checked["tier"], checked["source"]) == (True, "matrix", "default")

    tier, reason, log = explain(tilewright, env)
    assert tier == "matrix"
    assert cause in reason
    assert log.count("skips the rung default (gemm_hopper") == 1
    assert (STARTED not in log) == is_kept
    stored = re.search(r"stored in (.+); delete that file", reason)
    assert bool(stored) == is_kept
    if is_kept:
        Path(stored[1]).unlink()
        assert STARTED in explain(tilewright, env)[2]


@pytest.mark.parametrize("command", ["check", "explain"])
def test_a_trial_process_that_is_killed_costs_one_rung(tilewright, plant, command):
    with start(tilewright, command, plant(SPIN)) as caller:
        os.kill(busy_child_of(caller), signal.SIGKILL)
        output, _ = caller.communicate()
    assert (caller.returncode, json.loads(output)["tier"]) == (0, "matrix")
    assert json.loads(output)["ok"] if command == "check" else "its worker crashed (Killed)" in output


@pytest.mark.parametrize("is_stopped", [False, True])
def test_a_child_that_hangs_does_not_outlive_its_parent(tilewright, plant, tmp_path, is_stopped):
    with start(tilewright, "check", plant(SPIN) | {"TMPDIR": tmp_path}) as caller:
        child = busy_child_of(caller)
        if is_stopped:
            os.kill(child, signal.SIGSTOP)
        caller.kill()
    assert_all_end([child], within_seconds=30)


def test_with_no_child_the_matrix_tier_serves_until_the_named_command_has_run(tilewright, untried, no_child):
    env = untried | no_child
    result = tilewright("check", PROBLEM, PROBLEM, *ON_H100, "--json", env=env)
    assert {(row["ok"], row["tier"]) for row in map(json.loads, result.stdout.splitlines())} == {(True, "matrix")}
    assert result.stderr.count("warning") == 1
    assert explain(tilewright, env)[1] == "no trial process can have the device: its worker exited with status 77"

    [command] = re.findall(r"^  tilewright (explain .*)", result.stderr, re.MULTILINE)
    tilewright(*shlex.split(command), env=env)
    tier, _, log = explain(tilewright, env)
    assert (tier, STARTED in log, "warning" in log) == ("hopper", False, False)


def test_a_tuned_entry_does_not_replace_a_binarys_own_verdict(tilewright, config_folder, tmp_path, no_child):
    """Entries are found without regard to the soft cap, which changes the binary."""
    plain = "decode:heads=2,kv_heads=1,head_dim=64,kv_lens=70"
    params = {"tile_rows": 64, "tile_keys": 32, "stages": 2, "overlap": 0, "tma": 1, "persistent": 1, "prefetch": 0}
    entry = {"problem": plain, "kernel": "decode_hopper", "revision": 3, "time_us": 1, "default_us": 2}
    entry["params"] = params | {"blocks_per_unit": 1, "split_keys": 128}
    (config_folder / "sm_90a-132cu-80gb").mkdir()
    (config_folder / "sm_90a-132cu-80gb/decode.json").write_text(json.dumps({"format": 1, "entries": [entry]}))
    cache = {"TILEWRIGHT_CACHE_DIR": tmp_path / "cache"}
    tilewright("explain", plain, *ON_H100, env=cache)
    rows = tilewright.json("explain", plain, plain + ",softcap=30", *ON_H100, env=cache | no_child)
    assert [(row["tier"], row["source"]) for row in rows] == [("hopper", "exact"), ("matrix", "default")]


C_CALLER = """
import ctypes, json, os, signal, sys

class Bucket(ctypes.Structure):
    _fields_ = [("size", ctypes.c_size_t), ("limit", ctypes.c_int64), ("tier", ctypes.c_char_p)]

file, problem, twist = sys.argv[1:]
library = ctypes.CDLL(file)
if twist == "deleted":
    os.unlink(file)
os.chdir("/")
signal.signal(signal.SIGCHLD, signal.SIG_IGN if twist == "ignores_children" else signal.SIG_DFL)
device, plan = ctypes.c_void_p(), ctypes.c_void_p()
assert library.tw_device_open(b"emu:sm_90a", ctypes.byref(device)) == 0
assert library.tw_prepare(device, problem.encode(), None, ctypes.byref(plan)) == 0
library.tw_plan_bucket.restype = ctypes.POINTER(Bucket)
tier = library.tw_plan_bucket(plan, ctypes.c_size_t(7)).contents.tier.decode()
print(json.dumps([tier, open(f"/proc/self/task/{os.getpid()}/children").read()]))
"""


@pytest.fixture(scope="module")
def every_bucket(tilewright, tmp_path_factory):
    """A cache in which only the hopper tier's kernels for PROBLEM lack verdicts."""
    cache = tmp_path_factory.mktemp("cache")
    env = {"TILEWRIGHT_CACHE_DIR": cache}
    tilewright("compile", PROBLEM, "--target", "emu:sm_90a", "--fallbacks", env=env)
    tilewright("explain", PROBLEM, *ON_H100, "--all-buckets", "--tier", "matrix", env=env)
    return cache


@pytest.fixture
def hopper_untried(every_bucket, tmp_path):
    return {"TILEWRIGHT_CACHE_DIR": shutil.copytree(every_bucket, tmp_path / "cache"), "TILEWRIGHT_LOG": "info"}


@pytest.mark.parametrize(("twist", "tier"), [("none", "hopper"), ("ignores_children", "hopper"), ("deleted", "matrix")])
def test_the_librarys_file_alone_is_its_own_trial_process(hopper_untried, tmp_path, twist, tier):
    folder = tmp_path / "a folder: any"
    folder.mkdir()
    shutil.copyfile(BUILD_FOLDER / "lib/libtilewright.so", folder / "copy.so")
    result = Program(Path(sys.executable))("-c", C_CALLER, "./copy.so", PROBLEM, twist, cwd=folder, env=hopper_untried)
    assert json.loads(result.stdout) == [tier, ""]
    assert result.stderr.count(STARTED) == 1


def test_the_python_package_gets_the_hopper_tier_and_the_right_product(hopper_untried):
    require_module("torch")
    script = """
import torch, tilewright
torch.manual_seed(0)
a, b = torch.randn(2, 128, 256, dtype=torch.bfloat16)
expected = a.double() @ b.double().T
assert (tilewright.gemm(a, b).double() - expected).norm() < 6e-3 * expected.norm()
print([tier for limit, tier, _, _ in tilewright.plans()[0].buckets if limit == 128])
"""
    env = hopper_untried | {"PYTHONPATH": BUILD_FOLDER / "python", "TILEWRIGHT_DEVICE": "emu:sm_90a"}
    assert Program(Path(sys.executable))("-c", script, env=env).stdout == "['hopper']\n"
