"""Includes point one way between the layers."""

import re
from pathlib import Path

import pytest

from tests.support.environment import SOURCE_FOLDER

# The layers that each may include, besides itself and whatever those may.
BELOW = {
    "include": [],
    "templates": [],
    "src/support": [],
    "src/core": ["src/support"],
    "src/backends": ["src/core", "templates"],
    "src/jit": ["src/core"],
    "src/configs": ["src/core"],
    "src/plan": ["src/backends", "src/jit", "src/configs"],
    "src/ops": ["src/plan"],
    "src/probes": ["src/plan"],
    "src/tuner": ["src/ops"],
    "src/capi": ["src/ops", "include"],
    "src/text": ["src/core"],
    "src/hub": ["src/text"],
    "src/engine": ["src/ops", "src/hub"],
    "src/server": ["src/engine"],
    "tools/cli": ["src/server", "src/tuner", "src/probes", "src/capi"],
    "examples": ["include"],
}
INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)


def reachable(layer):
    return {layer}.union(*(reachable(lower) for lower in BELOW[layer]))


def included_files(file, root):
    """The project's files that `file` includes, found as the compiler finds them."""
    for name in INCLUDE.findall(file.read_text()):
        places = [(folder / name).resolve() for folder in (file.parent, root / "src", root / "include", root)]
        found = next((place for place in places if place.is_file()), None)
        if found and found.is_relative_to(root):
            yield found.relative_to(root)


def wrong_includes(layer, root):
    return [
        f"{file.relative_to(root)} includes {included}"
        for file in sorted((root / layer).rglob("*"))
        if file.suffix in {".c", ".cpp", ".h", ".hpp"}
        for included in included_files(file, root)
        if not any(included.is_relative_to(allowed) for allowed in reachable(layer))
    ]


@pytest.mark.parametrize("layer", BELOW)
def test_a_layer_includes_only_those_below_it(layer):
    assert (SOURCE_FOLDER / layer).is_dir()
    assert wrong_includes(layer, SOURCE_FOLDER) == []


def test_every_folder_of_src_has_a_place_among_the_layers():
    assert {f"src/{folder.name}" for folder in (SOURCE_FOLDER / "src").iterdir() if folder.is_dir()} <= set(BELOW)


@pytest.mark.parametrize("spelling", ['"plan/op.h"', "<plan/op.h>", '"src/plan/op.h"', '"../plan/op.h"'])
def test_an_upward_include_is_found_however_it_is_spelled(tmp_path: Path, spelling):
    for name, text in {"plan/op.h": '#include "support/error.h"', "support/error.h": f"#include {spelling}"}.items():
        (tmp_path / "src" / name).parent.mkdir(parents=True)
        (tmp_path / "src" / name).write_text(text)
    assert wrong_includes("src/support", tmp_path) == ["src/support/error.h includes src/plan/op.h"]
    assert wrong_includes("src/plan", tmp_path) == []
