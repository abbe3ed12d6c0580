"""The folder that `compile --out` writes, as the read-only cache of a machine with no compiler."""

import json
import re
import shutil

import pytest

from tests.engine.folders import write_model
from tests.support.compilers import NVRTC_12, require_compiler
from tests.support.environment import BUILD_FOLDER, require

GEMM = "gemm:m=1,n=64,k=128,dtype=bf16"
LIMITS = ("--step-tokens", 4, "--sequences", 2, "--context", 16)
NO_COMPILERS = dict.fromkeys(["TILEWRIGHT_NVRTC", "TILEWRIGHT_HIPRTC", "TILEWRIGHT_CXX"], "/no/such/compiler")
# Kernels load and launch there, but never run. Every self-check fails, and a plan needs each rung's binaries in turn.
MOCKS = {"LD_LIBRARY_PATH": BUILD_FOLDER / "tests/mocks"}
CARDS = {"sm_90a": "cuda:0", "gfx942": "hip:0"}


def snapshot(folder):
    return {path: (path.stat().st_mtime_ns, path.stat().st_size) for path in [folder, *folder.rglob("*")]}


@pytest.fixture
def deploy(tilewright, tmp_path):
    """Compiles, moves the folder and locks it, and gives the environment that uses it. Nothing may be written to it."""
    folders = {}

    def compile_for(target, *arguments, nvrtc=NVRTC_12):
        environment = {}
        if target.startswith("sm_"):
            # The mock is a driver for CUDA 12.
            require(nvrtc.exists(), "NVRTC 12")
            environment = {"TILEWRIGHT_NVRTC": nvrtc}
        elif target.startswith("gfx"):
            require_compiler(tilewright, target)
        tilewright("compile", *arguments, "--target", target, "--out", tmp_path / "out", env=environment)
        folder = shutil.move(tmp_path / "out", tmp_path / f"deployed {len(folders)}")
        for path in snapshot(folder):
            path.chmod(path.stat().st_mode & ~0o222)
        folders[folder] = snapshot(folder)
        return {"TILEWRIGHT_CACHE_DIR": folder, **NO_COMPILERS}

    yield compile_for
    assert {folder: snapshot(folder) for folder in folders} == folders


def rungs_on_mock(tilewright, target, arguments, environment):
    """Each rung that was tried, once it is shown that its binaries were found, loaded and launched."""
    options = ("--all-buckets", "--device", CARDS[target])
    errors = tilewright("explain", *arguments, *options, env=environment | MOCKS, status=1).stderr
    tried = re.findall(r"^  (\w+) \((\w+).*?\): (.*)", errors, re.MULTILINE)
    tried = [row for row in tried if not row[2].startswith("the cost model expects no clear gain")]
    assert [row for row in tried if not row[2].startswith("self-check failed")] == []
    return {(rung, kernel) for rung, kernel, _ in tried}


@pytest.mark.parametrize("target", ["sm_90a", pytest.param("gfx942", marks=pytest.mark.long)])
def test_a_card_finds_every_rung_of_every_bucket_of_a_model(tilewright, deploy, model_folder, target):
    model = ("--model", model_folder, *LIMITS)
    rungs = rungs_on_mock(tilewright, target, model, deploy(target, *model))
    assert {kernel for _, kernel in rungs} >= {"gemm_matrix", "gemm_portable", "rmsnorm_portable", "sample_portable"}
    assert ("portable", "attention_portable") in rungs


@pytest.mark.parametrize(("target", "key"), [("sm_90a", "sm_90a-132cu-80gb"), ("gfx942", "gfx942-304cu-192gb")])
def test_tuned_rungs_are_compiled_too(tilewright, deploy, write_configs, target, key):
    def entry(problem, tile_n):
        return problem, "gemm_matrix", {"tile_m": 16, "tile_n": tile_n, "tile_k": 32, "waves_m": 1, "waves_n": 1}

    write_configs(key, entry(GEMM, 16), entry(GEMM.replace("n=64", "n=96"), 32))
    write_configs(f"{target}-20cu-20gb", entry(GEMM, 64))
    rungs = rungs_on_mock(tilewright, target, [GEMM], deploy(target, GEMM, "--fallbacks"))
    assert {rung for rung, _ in rungs} == {"exact", "nearest_shape", "same_arch", "default", "portable"}


def test_an_architecture_covers_cards_of_every_size_and_a_key_covers_one(tilewright, deploy):
    problem = "gemm:m=128,n=2048,k=128,dtype=bf16"
    on_a_slice = ("compile", problem, "--target", "sm_90a-8cu-10gb", "--fallbacks")
    one_card = deploy("sm_90a-132cu-80gb", problem, "--fallbacks")
    assert "the cache has no binary of gemm_" in tilewright(*on_a_slice, env=one_card, status=1).stderr
    rows = tilewright.json(*on_a_slice, env=deploy("sm_90a", problem, "--fallbacks"))
    assert {row["cached"] for row in rows} == {True}


def test_binaries_that_are_newer_than_the_driver_are_named_as_such(tilewright, tmp_path):
    compiler = require_compiler(tilewright, "sm_90a")["compiler"]
    require(not compiler.startswith("NVRTC 12"), "NVRTC 13 or later")
    assert "need a driver for CUDA 1" in tilewright("compile", GEMM, "--target", "sm_90a", "--out", tmp_path).stderr
    environment = {"TILEWRIGHT_CACHE_DIR": tmp_path, **NO_COMPILERS, **MOCKS}
    error = tilewright("explain", GEMM, "--device", "cuda:0", env=environment, status=1).stderr
    assert f"the cached gemm_matrix is from {compiler}, which is newer than the driver's CUDA 12" in error


def test_kernels_and_their_helpers_run_and_are_right(tilewright, deploy):
    problems = (GEMM, "decode:heads=4,kv_heads=1,head_dim=32,kv_lens=2x700")
    environment = deploy("emu:sm_80", *problems)
    for command in (["explain", "--all-buckets"], ["check"]):
        result = tilewright(*command, *problems, "--device", "emu:sm_80", env=environment)
        assert "warning" not in result.stderr


@pytest.mark.long
def test_a_model_generates_what_it_does_with_a_compiler(tilewright, deploy, tmp_path):
    model = ("--model", write_model(tmp_path / "model"), *LIMITS)
    command = ("generate", *model, "--prompt-ids", "1,2,3,4,5", "--max-tokens", 3, "--temperature", 0, "--ignore-eos")
    deployed = tilewright(*command, "--device", "emu:sm_80", "--json", env=deploy("emu:sm_80", *model))
    assert "warning" not in deployed.stderr
    assert json.loads(deployed.stdout)["logprobs"] == tilewright.json(*command, "--device", "emu:sm_80")[0]["logprobs"]


def test_with_a_compiler_what_is_missing_stays_in_memory_with_one_warning(tilewright, deploy):
    environment = deploy("emu:sm_80", GEMM) | {"TILEWRIGHT_CXX": None}
    result = tilewright("check", "rmsnorm:tokens=1,hidden=64", "--device", "emu:sm_80", env=environment)
    assert result.stderr.count("it is read-only; new kernels stay in memory") == 1
