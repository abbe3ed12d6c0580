"""Runs the seeded case of a problem through tests/ops/dump, and loads its operands as NumPy arrays."""

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tests.support.environment import require_module
from tests.support.program import Program

np = require_module("numpy")

RAW_TYPES = {
    "bf16": "uint16",
    "fp16": "uint16",
    "fp32": "uint32",
    "e4m3fn": "uint8",
    "e4m3fnuz": "uint8",
    "int32": "int32",
    "int64": "int64",
}


@dataclass(frozen=True)
class Case:
    """Operands go by the names in their op's signature. Absent ones are left out."""

    dtypes: dict[str, str]
    before: dict[str, Any]  # float64, or integers
    after: dict[str, Any]
    bits_before: dict[str, Any]  # the elements' own bits, as integers
    bits_after: dict[str, Any]
    scalars: list[float]
    error: float  # against the op's own reference
    failure: str  # empty if the run passed


def run_case(
    dump: Program, problem: str, device: str = "cpu", *, tier: str | None = None, given: Mapping[str, Any] | None = None
) -> Case:
    """`dump` is built_program("dump"). `given` replaces seeded operands; its values are rounded to their types."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for operand, values in (given or {}).items():
            np.asarray(values, dtype="float64").tofile(folder / f"{operand}.given")
        report, _, failure = dump(problem, device, folder, *([tier] if tier else [])).stdout.partition("\nfailure ")
        *operands, scalars, error = (line.split()[1:] for line in report.split("\n"))
        dtypes = {operand: dtype for operand, dtype, *_ in operands}
        shapes = {operand: [int(extent) for extent in shape] for operand, _, *shape in operands}
        assert set(given or {}) <= set(dtypes), f"the operands of {problem} are {list(dtypes)}"

        def load(operand: str, when: str, raw: bool) -> Any:
            raw = raw or dtypes[operand].startswith("int")
            path = folder / f"{operand}.{when}{'.raw' if raw else ''}"
            return np.fromfile(path, RAW_TYPES[dtypes[operand]] if raw else "float64").reshape(shapes[operand])

        return Case(
            dtypes=dtypes,
            before={operand: load(operand, "before", raw=False) for operand in dtypes},
            after={operand: load(operand, "after", raw=False) for operand in dtypes},
            bits_before={operand: load(operand, "before", raw=True) for operand in dtypes},
            bits_after={operand: load(operand, "after", raw=True) for operand in dtypes},
            scalars=[float(scalar) for scalar in scalars],
            error=float(error[0]),
            failure=failure.strip(),
        )


def assert_reference_is(case: Case, operand: str, oracle: Any) -> None:
    """Asserts that the op's float64 reference for `operand` is `oracle`.

    The reference is never written out, but the verdict gives its distance from the output. Rounding errors point in no
    particular direction, so a reference that differed from the oracle would not be at the same distance to 6 digits.
    `operand` must be the output with the largest error.
    """
    assert case.failure == ""
    assert abs(relative_error(case.after[operand], oracle) - case.error) <= 1e-6 * case.error


def relative_error(actual: Any, expected: Any) -> float:
    expected = np.asarray(expected)
    return float(np.linalg.norm((actual - expected).ravel()) / np.linalg.norm(expected.ravel()))
