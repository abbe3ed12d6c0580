"""What an installed package may hold."""

import re

from tests.support.environment import SOURCE_FOLDER, require_tool
from tests.support.program import Program

BINARY = re.compile(r"tilewright|_core\..*so|lib[\w+-]+\.so[\d.]*")
# docs/guide/install.md names these.
OF_THE_SYSTEM = re.compile(r"(ld-linux.*|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|g?omp|mpi))\.so.*")


def dynamic_section(path):
    return Program(require_tool("readelf"))("--dynamic", path).stdout


def needed_by(path):
    return re.findall(r"\(NEEDED\).*\[(.*)\]", dynamic_section(path))


def files_in(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {str(path.relative_to(folder)) for path in paths}


def assert_is_clean(package, foreign_folders):
    files = files_in(package)
    binaries = set(filter(BINARY.fullmatch, files))
    assert files - binaries == files_in(SOURCE_FOLDER / "python/tilewright")
    assert {"py.typed", "_core.pyi", "tilewright", "libtilewright.so.0"} <= files
    for name in binaries:
        assert [
            each for each in needed_by(package / name) if each not in files and not OF_THE_SYSTEM.fullmatch(each)
        ] == []
        assert [folder for folder in foreign_folders if str(folder) in dynamic_section(package / name)] == []
