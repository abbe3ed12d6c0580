"""The project builds with its other compilers, and the kernel library builds alone."""

import json
import os
import shlex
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
    ("compiler", "folders"), [("g++-11", ["src/text", "src/engine", "src/server", "tools"]), ("clang++-19", ["src", "tools"])]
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


def test_the_library_preset_builds_without_the_packages_of_the_engine_or_the_tests(tmp_path):
    cmake = Program(require_tool("cmake"))
    absent = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("CLI11", "CURL", "GTest", "benchmark")]
    compiler = [f"-DCMAKE_CXX_COMPILER={require_tool('g++-11')}", "-DCMAKE_CXX_FLAGS_RELEASE=-O0"]
    cmake("--preset", "library", "-B", tmp_path, *compiler, *absent, cwd=SOURCE_FOLDER)
    cmake("--build", tmp_path, "--parallel", CORES)
    needed = Program(require_tool("readelf"))("--dynamic", tmp_path / "lib/libtilewright.so").stdout
    assert "libstdc++" in needed
    assert [name for name in ("curl", "pcre2", "utf8proc", "prometheus") if name in needed] == []
