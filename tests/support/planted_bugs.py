"""A clean run on the emulator means something only if it notices a kernel that is wrong."""

import shlex

from tests.support.environment import require_tool


def editing_compiler(folder, edit):
    """The environment in which each kernel's source goes through this sed script before the emulator compiles it."""
    compiler = folder / "compiler"
    compiler.write_text(
        f'#!/bin/sh\n[ -e kernel.cpp ] && sed -i {shlex.quote(edit)} kernel.cpp\nexec {require_tool("c++")} "$@"\n'
    )
    compiler.chmod(0o755)
    return {"TILEWRIGHT_CXX": compiler, "TILEWRIGHT_CACHE_DIR": folder / "cache"}
