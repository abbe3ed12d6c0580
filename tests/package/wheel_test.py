"""The wheel of tools/wheel, in a fresh environment. It builds in build-wheel, so only the first run takes long."""

import re
import shutil
import sys
import zipfile
from pathlib import Path

import pytest

from tests.engine.folders import write_model
from tests.package.contents import assert_is_clean
from tests.package.environments import CLEAN, GEMM_PROBLEM, GEMM_SCRIPT, new_environment
from tests.support.environment import DEV_FOLDER, SOURCE_FOLDER, require, require_module
from tests.support.program import Program

pytestmark = pytest.mark.long
PLATFORM = "manylinux_2_28_x86_64"
# Those that PEP 600's policies let a wheel take from the system, and that a program without graphics can want.
OF_MANYLINUX = re.compile(r"(ld-linux-x86-64|lib(c|m|dl|rt|pthread|util|gcc_s|stdc\+\+))\.so\.\d+")
BESIDE_PYTORCH = """
import {}, {}, pathlib
x = torch.ones(64, 512, dtype=torch.bfloat16)
assert (tilewright.gemm(x, x) == x @ x.T).all()
maps = pathlib.Path("/proc/self/maps").read_text().split()
print(tilewright.__file__, len({{word for word in maps if "/libgomp" in word}}))
"""


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    require(any(map(shutil.which, ("micromamba", "mamba", "conda"))), "a conda")
    flags = ["--python", f"3.{min(sys.version_info.minor, 12)}", "--out", tmp_path_factory.mktemp("dist")]
    return Path(Program(SOURCE_FOLDER / "tools/wheel")(*flags, env=CLEAN, timeout=7200).stdout.strip())


@pytest.fixture(scope="module")
def environment(wheel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fresh")
    new_environment(folder)("install", f"{wheel}[cu12]", env=CLEAN)
    return folder


@pytest.fixture(autouse=True)
def outside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path / "cache"))


class Watched:
    """Runs the environment's programs, and has the dynamic loader list what they and their children load."""

    def __init__(self, environment, folder):
        self.python, self.command = (Program(environment / "bin" / name) for name in ("python", "tilewright"))
        self.env = CLEAN | {"LD_DEBUG": "files", "LD_DEBUG_OUTPUT": folder / "loaded"}
        self.env |= dict.fromkeys(["TILEWRIGHT_NVRTC", "CUDA_HOME", "CUDA_PATH"])
        self._environment, self._folder = environment, folder
        self.python("-c", "import ctypes, hashlib, logging, numpy, shutil, subprocess", env=self.env)
        self._of_python = self.loaded()

    def loaded(self):
        logs = "".join(path.read_text() for path in self._folder.glob("loaded.*"))
        return set(map(Path, re.findall(r"calling init: (/.+)", logs)))

    def foreign(self):
        """Not the environment's, not the interpreter's own, and not promised by manylinux."""
        added = (path for path in self.loaded() - self._of_python if not path.is_relative_to(self._environment))
        return [path for path in added if not OF_MANYLINUX.fullmatch(path.name) and "lib-dynload" not in path.parts]


@pytest.fixture
def watched(environment, tmp_path):
    return Watched(environment, tmp_path)


def test_auditwheel_passes_it(wheel):
    assert wheel.name.endswith(f"-{PLATFORM}.whl")
    report = " ".join(Program(DEV_FOLDER / "wheel-toolchain/bin/auditwheel")("show", wheel).stdout.split())
    [glibc] = re.findall(r'is consistent with the following platform tag: "manylinux_2_(\d+)_x86_64"', report)
    assert int(glibc) <= 28


def test_it_holds_only_the_package(wheel, tmp_path):
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "wheel")
    assert [each.name for each in (tmp_path / "wheel").iterdir() if each.suffix != ".dist-info"] == ["tilewright"]
    assert len(list(tmp_path.glob("wheel/tilewright/libtilewright*"))) == 1
    assert_is_clean(tmp_path / "wheel/tilewright", foreign_folders=[DEV_FOLDER, SOURCE_FOLDER])


def test_python_runs_the_config_that_the_command_tuned_on_the_wheels_own_libraries(watched):
    assert watched.python("-c", GEMM_SCRIPT, env=watched.env).stdout == "64.0 default\n"
    [tuned] = watched.command.json("tune", GEMM_PROBLEM, "--device", "cpu", "--budget", 1, env=watched.env)
    assert tuned["time_us"] > 0
    assert watched.python("-c", GEMM_SCRIPT, env=watched.env).stdout == "64.0 exact\n"
    assert {"libgomp.so.1", "libhwy.so.1"} <= {path.name for path in watched.loaded()}
    assert watched.foreign() == []


def test_the_command_generates(watched, tmp_path):
    flags = ["--model", write_model(tmp_path / "model"), "--prompt-ids", "1,2", "--max-tokens", 3, "--ignore-eos"]
    [result] = watched.command.json("generate", *flags, "--device", "cpu", env=watched.env)
    assert len(result["output_ids"]) == 3
    assert watched.foreign() == []


def test_it_compiles_with_the_extras_nvrtc(watched):
    results = watched.command.json("compile", "gemm:m=64,n=256,k=512", "--target", "sm_90a", env=watched.env)
    assert "hopper" in {result["tier"] for result in results}
    assert "libnvrtc.so.12" in {path.name for path in watched.loaded()}
    assert watched.foreign() == []


def test_the_emulator_runs(environment):
    python = Program(environment / "bin/python")
    assert python("-c", GEMM_SCRIPT, env=CLEAN | {"TILEWRIGHT_DEVICE": "emu:sm_90a"}).stdout == "64.0 default\n"


def test_the_library_still_starts_as_its_own_trial_process(environment):
    [library] = environment.glob("lib/python*/site-packages/tilewright/libtilewright.so.0")
    refusal = Program(Path("/lib64/ld-linux-x86-64.so.2"))(library, status=2, env=CLEAN).stderr
    assert "only Tilewright itself can start a worker" in refusal


@pytest.mark.parametrize("order", [("torch", "tilewright"), ("tilewright", "torch")], ids=" then ".join)
def test_it_shares_one_libgomp_with_pytorch(environment, tmp_path, order):
    require_module("torch")
    [package] = environment.glob("lib/python*/site-packages/tilewright")
    (tmp_path / "tilewright").symlink_to(package)
    printed = Program(Path(sys.executable))("-c", BESIDE_PYTORCH.format(*order), env=CLEAN | {"PYTHONPATH": tmp_path})
    file, copies = printed.stdout.split()
    assert Path(file).resolve().parent == package.resolve()
    assert int(copies) <= 1
