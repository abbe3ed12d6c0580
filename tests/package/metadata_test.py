"""pyproject.toml, through the source distribution that it makes."""

import email
import re
import sys
import tarfile
from pathlib import Path

import pytest

from tests.support.environment import SOURCE_FOLDER, require_module, require_tool
from tests.support.program import Program

require_module("scikit_build_core")
PROJECT = require_module("tomllib").loads((SOURCE_FOLDER / "pyproject.toml").read_text())


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sdist")
    script = "import sys, scikit_build_core.build as backend; backend.build_sdist(sys.argv[1])"
    Program(Path(sys.executable))("-c", script, folder, cwd=SOURCE_FOLDER)
    with tarfile.open(next(folder.glob("*.tar.gz"))) as archive:
        archive.extractall(folder / "unpacked", filter="data")
    return next((folder / "unpacked").iterdir())


def test_the_version_is_the_programs_and_nothing_else_is_required(unpacked, tilewright):
    metadata = email.message_from_string((unpacked / "PKG-INFO").read_text())
    assert f"{metadata['Name']} {metadata['Version']}\n" == tilewright("--version").stdout
    assert [each for each in metadata.get_all("Requires-Dist") if "extra ==" not in each] == []
    assert require_module("tilewright").__version__ == metadata["Version"]


def test_the_sdist_has_every_source_and_no_build_or_test(unpacked, tmp_path):
    assert [name for name in ("build", "tests", "bench", ".git") if (unpacked / name).exists()] == []
    for folder in ("cmake", "include", "python", "src", "templates", "tools/cli", "tuned_configs"):
        assert (SOURCE_FOLDER / folder).is_dir()
        ours = (path for path in (SOURCE_FOLDER / folder).rglob("*") if {"__pycache__", ".lock"}.isdisjoint(path.parts))
        assert [path for path in ours if not (unpacked / path.relative_to(SOURCE_FOLDER)).exists()] == []
    defines = PROJECT["tool"]["scikit-build"]["cmake"]["define"] | {"Python_EXECUTABLE": sys.executable}
    options = [f"-D{name}={value}" for name, value in defines.items()]
    assert Program(require_tool("cmake"))("-GNinja", "-S", unpacked, "-B", tmp_path, *options).stderr == ""


def test_every_entry_point_loads():
    groups = [PROJECT["project"]["scripts"], *PROJECT["project"].get("entry-points", {}).values()]
    for module, _, function in (target.partition(":") for group in groups for target in group.values()):
        assert callable(getattr(require_module(module), function))


def test_a_failed_build_and_the_manual_name_the_packages_that_setup_installs():
    rows = [line.split() for line in (SOURCE_FOLDER / "tools/scripts/packages.txt").read_text().splitlines()]
    # pip brings CMake and Ninja by itself.
    wanted = [row for row in rows if row[:1] == ["build"] and row[3] not in ("cmake", "ninja")]
    _, apt, conda = PROJECT["tool"]["scikit-build"]["messages"]["after-failure"].splitlines()
    assert set(apt.split()[2:]) == {"python3-dev", *(row[2] for row in wanted)}
    assert set(conda.split()[4:]) == {name for row in wanted for name in row[3].split(",")}
    [manual] = re.findall(r"apt-get install ((?:.*\\\n)*.*)", (SOURCE_FOLDER / "docs/guide/install.md").read_text())
    assert set(manual.split()) - {"\\"} == set(apt.split()[2:])
