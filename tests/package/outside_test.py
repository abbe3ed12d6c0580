"""What a user installs keeps working once the source and build folders are gone.

There are two builds of the library: pip's from a git URL, and CMake's. They have the same flags and the same layout, so
ccache compiles it once. wheel_test.py has the command.
"""

import os
import shutil

import pytest

from tests.capi.install_test import PRODUCT
from tests.package.environments import CLEAN, GEMM_SCRIPT, new_environment
from tests.support.environment import SOURCE_FOLDER, require_module, require_tool
from tests.support.program import Program

pytestmark = pytest.mark.long


def tool(name):
    return Program(require_tool(name))


def commit_a_copy(checkout):
    """Of the working tree, so that changes are tested before they are committed."""
    shutil.copytree(
        SOURCE_FOLDER, checkout, ignore=shutil.ignore_patterns(".*", "build", "build-*", "dist", "__pycache__")
    )
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], [*identity, "commit", "--message", "Copy"]):
        tool("git")(*command, cwd=checkout)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    require_module("scikit_build_core")
    folder = tmp_path_factory.mktemp("installed")
    pip = new_environment(folder / "git")
    work = folder / "work"
    checkout = work / "checkout"
    commit_a_copy(checkout)
    building = CLEAN | {
        # pip would take Python's own compiler, and ccache goes by the name.
        "CXX": os.environ.get("CXX", "c++"),
        "CMAKE_CXX_COMPILER_LAUNCHER": require_tool("ccache"),
        "CCACHE_BASEDIR": work,
        "CCACHE_NOHASHDIR": 1,
        "SKBUILD_BUILD_DIR": "build",
        "TMPDIR": work,
    }
    slowly = {"env": building, "cwd": checkout, "timeout": 3600}

    pip("install", f"git+{checkout.as_uri()}", "--config-settings", "cmake.define.TILEWRIGHT_ENGINE=OFF", **slowly)
    tool("cmake")("--preset", "library", **slowly)
    tool("cmake")("--build", "build-library", "--parallel", len(os.sched_getaffinity(0)), **slowly)
    tool("cmake")("--install", "build-library", "--prefix", work / "prefix", **slowly)
    (work / "prefix").rename(folder / "prefix")
    (checkout / "examples").rename(folder / "examples")
    shutil.rmtree(work)
    return folder


@pytest.fixture(autouse=True)
def outside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path / "cache"))


def test_a_c_program_builds_and_runs(installed, tmp_path):
    tool("cmake")(
        "-GNinja", "-S", installed / "examples", "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={installed / 'prefix'}"
    )
    tool("cmake")("--build", tmp_path, "--target", "gemm")
    for device in ("cpu", "emu:sm_80"):
        assert Program(tmp_path / "gemm")(device, env=CLEAN).stdout == PRODUCT


@pytest.mark.parametrize("device", ["cpu", "emu:sm_80"])
def test_python_runs_a_kernel(installed, device):
    python = Program(installed / "git/bin/python")
    assert python("-c", GEMM_SCRIPT, env=CLEAN | {"TILEWRIGHT_DEVICE": device}).stdout == "64.0 default\n"
