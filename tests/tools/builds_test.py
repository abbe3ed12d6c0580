"""The project builds with its other compilers, and the kernel library builds alone."""

import json
import os
import shlex
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.environment import BUILD_FOLDER, SOURCE_FOLDER, require_tool
from tests.support.program import Program

pytestmark = pytest.mark.long
CORES = len(os.sched_getaffinity(0))


def compilations_in(folders):
    entries = json.loads((BUILD_FOLDER / "compile_commands.json").read_text())
    return [
        entry for entry in entries if entry["file"].startswith(tuple(f"{SOURCE_FOLDER / name}/" for name in folders))
    ]


# The test below builds the other layers with g++ 11.
@pytest.mark.parametrize(
    ("compiler", "folders"),
    [("g++-11", ["src/text", "src/hub", "src/engine", "src/server", "tools"]), ("clang++-19", ["src", "tools"])],
)
def test_the_product_compiles_with(compiler, folders):
    program = Program(require_tool(compiler))

    def errors_of(entry):
        _, *arguments = shlex.split(entry["command"])
        result = program(*arguments, "-fsyntax-only", "-o", os.devnull, "-w", cwd=entry["directory"], status=None)
        return result.stderr if result.returncode else ""

    compilations = compilations_in(folders)
    assert compilations
    with ThreadPoolExecutor(CORES) as pool:
        assert "".join(pool.map(errors_of, compilations)) == ""


WITHOUT_THE_ENGINES_PACKAGES = [
    f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("CLI11", "CURL", "GTest", "benchmark")
]
FETCHING_PROJECT = """
cmake_minimum_required(VERSION 3.22)
project(user C CXX)
include(FetchContent)
FetchContent_Declare(tilewright SOURCE_DIR ${PROJECT_SOURCE_DIR}/tilewright)
FetchContent_MakeAvailable(tilewright)
add_executable(gemm tilewright/examples/gemm.c)
target_link_libraries(gemm PRIVATE tilewright::tilewright)
"""


def test_the_library_preset_needs_no_package_of_the_engine_or_the_tests(tmp_path):
    cmake = Program(require_tool("cmake"))
    cmake("--preset", "library", "-B", tmp_path, *WITHOUT_THE_ENGINES_PACKAGES, cwd=SOURCE_FOLDER)
    steps = cmake("--build", tmp_path, "--target", "help").stdout
    assert "tilewright_shared" in steps
    assert "tilewright_engine" not in steps


def test_a_project_fetches_only_the_library_and_its_install_outlives_the_source(tmp_path):
    cmake = Program(require_tool("cmake"))
    user, prefix = tmp_path / "user", tmp_path / "prefix"
    shutil.copytree(SOURCE_FOLDER, user / "tilewright", ignore=shutil.ignore_patterns(".*", "build", "build-*", "dist"))
    (user / "CMakeLists.txt").write_text(FETCHING_PROJECT)
    options = [f"-DCMAKE_CXX_COMPILER={require_tool('g++-11')}", "-DTILEWRIGHT_INSTALL=ON"]
    cmake("-GNinja", "-S", user, "-B", user / "build", *options, *WITHOUT_THE_ENGINES_PACKAGES)
    built = cmake("--build", user / "build", "--parallel", CORES).stdout
    assert [layer for layer in ("tuner", "text", "engine", "server") if f"tilewright_{layer}" in built] == []
    product = Program(user / "build/gemm")().stdout
    assert product.split()[0] == "64.0"
    cmake("--install", user / "build", "--prefix", prefix)
    shutil.rmtree(user)

    [library] = prefix.glob("**/libtilewright.so")
    needed = Program(require_tool("readelf"))("--dynamic", library).stdout
    assert "libstdc++" in needed
    assert [name for name in ("curl", "pcre2", "utf8proc", "prometheus") if name in needed] == []
    cmake("-GNinja", "-S", SOURCE_FOLDER / "examples", "-B", tmp_path / "examples", f"-DCMAKE_PREFIX_PATH={prefix}")
    cmake("--build", tmp_path / "examples", "--target", "gemm")
    assert Program(tmp_path / "examples/gemm")("emu:sm_80").stdout == product
