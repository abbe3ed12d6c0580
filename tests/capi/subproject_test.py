"""What add_subdirectory does to the project around it. tests/tools/builds_test.py builds such a project."""

import json

import pytest

from tests.support.environment import SOURCE_FOLDER, require_tool
from tests.support.program import Program

PARENT = """
cmake_minimum_required(VERSION 3.22)
project(parent VERSION 7 LANGUAGES C CXX)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/libraries)

# As if the parent had fetched its own.
add_library(own_fmt INTERFACE)
add_library(fmt::fmt ALIAS own_fmt)
target_compile_definitions(own_fmt INTERFACE PARENTS_FMT)

if(WITH_TILEWRIGHT)
  add_subdirectory(${SOURCE} tilewright)
endif()
add_executable(user user.cpp)
if(WITH_TILEWRIGHT)
  target_link_libraries(user PRIVATE tilewright::tilewright)
endif()

get_cmake_property(names VARIABLES)
foreach(name IN LISTS names)
  file(APPEND ${PROJECT_BINARY_DIR}/variables.txt "${name}=${${name}}\\n")
endforeach()
"""


@pytest.fixture(scope="module")
def parents(tmp_path_factory):
    """The build folders of one project, configured without Tilewright and with it."""
    source = tmp_path_factory.mktemp("parent")
    (source / "CMakeLists.txt").write_text(PARENT)
    (source / "user.cpp").write_text("int main() {}\n")
    for wanted in ("OFF", "ON"):
        options = [f"-DSOURCE={SOURCE_FOLDER}", f"-DWITH_TILEWRIGHT={wanted}", "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON"]
        Program(require_tool("cmake"))("-GNinja", "-S", source, "-B", source / "build", *options)
        (source / "build").rename(source / wanted)
    return source / "OFF", source / "ON"


def commands_of(build):
    return {entry["file"]: entry["command"] for entry in json.loads((build / "compile_commands.json").read_text())}


def test_the_parents_variables_keep_their_values(parents):
    before, after = (set((build / "variables.txt").read_text().splitlines()) for build in parents)
    assert before - after == {"WITH_TILEWRIGHT=OFF"}
    assert [line for line in after - before if line.startswith(("CMAKE_INSTALL_", "CMAKE_CXX_", "BUILD_"))] == []


def test_the_parents_code_gains_only_the_public_headers(parents):
    before, after = (commands_of(build)[str(build.parent / "user.cpp")].split() for build in parents)
    assert [word for word in after if word not in before] == [f"-I{SOURCE_FOLDER / 'include'}"]


def test_only_the_kernel_library_is_built_with_the_parents_fmt_and_into_its_folder(parents):
    _, build = parents
    ours = {file: command for file, command in commands_of(build).items() if file.startswith(str(SOURCE_FOLDER))}
    layers = {file.removeprefix(f"{SOURCE_FOLDER}/src/").split("/")[0] for file in ours}
    # The tuner is there for whoever names it, and is no part of `all`.
    assert layers == {"support", "core", "backends", "jit", "configs", "plan", "ops", "probes", "tuner", "capi"}
    assert all("-DPARENTS_FMT" in command for command in ours.values())
    steps = Program(require_tool("ninja"))("-C", build, "-t", "commands", "all").stdout
    assert "libraries/libtilewright.so" in steps
    assert "tuner" not in steps


def test_the_parents_install_gains_nothing(parents):
    _, build = parents
    scripts = list(build.rglob("cmake_install.cmake"))
    assert len(scripts) > 1
    assert [script for script in scripts if "file(INSTALL" in script.read_text()] == []
