"""The installed package, after it has been moved, as other projects' builds meet it."""

import os
import shlex
import shutil

import pytest

from tests.support.environment import BUILD_FOLDER, SOURCE_FOLDER, require_tool
from tests.support.program import Program

PRODUCT = "64.0 128.0 256.0 512.0\n128.0 256.0 512.0 1024.0\n"


def tool(name):
    return Program(require_tool(name))


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    tool("cmake")("--install", BUILD_FOLDER, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture(scope="module")
def examples(prefix, tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    shutil.copytree(SOURCE_FOLDER / "examples", folder / "source")
    tool("cmake")("-GNinja", "-S", folder / "source", "-B", folder / "out", f"-DCMAKE_PREFIX_PATH={prefix}")
    tool("cmake")("--build", folder / "out")
    return folder / "out"


def test_find_package_builds_the_c_example(examples):
    assert Program(examples / "gemm")().stdout == PRODUCT


def test_the_cuda_example_replays_its_graph(examples, tilewright):
    if not (examples / "graph").exists():
        pytest.skip("CMake found no CUDA compiler")
    has_card = any(row["device"] == "cuda:0" and not row["unusable"] for row in tilewright.json("devices"))
    if not has_card:
        assert "CUDA" in Program(examples / "graph")(status=1).stderr
        pytest.skip("it builds and starts, but there is no NVIDIA card to run it")
    assert Program(examples / "graph")().stdout == "256 512 768 1024\n64 128 192 256\n"


def test_pkg_config_builds_the_c_example(prefix, tmp_path):
    [description] = prefix.glob("**/pkgconfig/tilewright.pc")
    flags = tool("pkg-config")("--cflags", "--libs", "tilewright", env={"PKG_CONFIG_PATH": description.parent}).stdout
    tool("cc")(SOURCE_FOLDER / "examples/gemm.c", "-o", tmp_path / "gemm", *shlex.split(flags))
    assert Program(tmp_path / "gemm")(env={"LD_LIBRARY_PATH": description.parents[1]}).stdout == PRODUCT


def test_the_program_is_installed_too(prefix):
    assert Program(prefix / "bin/tilewright").json("check", "gemm:m=2,n=8,k=128", "--device", "cpu")[0]["ok"]


def test_lookup_finds_the_shipped_configs_with_no_file_of_the_checkout(prefix):
    program = Program(prefix / "bin/tilewright")
    [cpu] = [row for row in program.json("devices") if row["device"] == "cpu"]
    rows = program.json("configs", "list")
    assert rows
    assert all(row["file"].endswith("(built in)") for row in rows)
    entries = [
        row for row in rows if row["file"].startswith(f"tuned_configs/{cpu['arch']}-") and "decode" in row["file"]
    ]
    if not entries:
        pytest.skip(f"no configs are shipped for {cpu['arch']}")
    [found] = program.json("explain", entries[0]["problem"], "--device", "cpu")
    assert found["source"] == ("exact" if f"/{cpu['key']}/" in entries[0]["file"] else "same_arch")


def test_nothing_installed_points_at_the_checkout_or_the_first_prefix(prefix):
    files = list(filter(os.path.isfile, prefix.rglob("*")))
    assert prefix / "bin/tilewright" in files
    for path in files:
        is_binary = path.read_bytes().startswith(b"\x7fELF")
        text = tool("readelf")("--dynamic", path).stdout if is_binary else path.read_text()
        assert str(SOURCE_FOLDER) not in text, path
        assert str(prefix.with_name("first")) not in text, path


@pytest.mark.parametrize(("version", "found"), [("0.0.1", True), ("99", False)])
def test_it_serves_a_project_that_asks_for_an_earlier_version(prefix, tmp_path, version, found):
    (tmp_path / "CMakeLists.txt").write_text(
        f"cmake_minimum_required(VERSION 3.22)\nproject(user C)\nfind_package(tilewright {version} REQUIRED)\n"
    )
    result = tool("cmake")("-GNinja", "-S", tmp_path, "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}", status=None)
    assert (result.returncode == 0) == found, result.stderr
