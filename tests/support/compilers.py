"""Which GPU compilers a test can count on."""

import functools

from tests.support.environment import DEV_FOLDER, require
from tests.support.program import Program

NVRTC_12 = DEV_FOLDER / "nvrtc12/nvidia/cuda_nvrtc/lib/libnvrtc.so.12"


@functools.cache
def compilers_by_target(tilewright: Program) -> dict[str, dict[str, str]]:
    rows = [row for row in tilewright.json("devices", "--compilers") if row["platform"] != "emu"]
    return {target: row for row in reversed(rows) for target in row["targets"]}


def require_compiler(tilewright: Program, target: str) -> dict[str, str]:
    """The row of `devices --compilers` for the first compiler that knows the target."""
    compilers = compilers_by_target(tilewright)
    require(target in compilers, f"a compiler for {target}")
    return compilers[target]
