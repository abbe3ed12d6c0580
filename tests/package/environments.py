"""Fresh Python environments, and a kernel to run in one."""

import sys
from pathlib import Path

import pytest

from tests.support.program import Program

CLEAN = {"PYTHONPATH": None, "LD_LIBRARY_PATH": None, "TILEWRIGHT_DEVICE": None}
GEMM_PROBLEM = "gemm:m=2,n=64,k=128,dtype=fp16,out_dtype=fp32"
# It prints the product's one value, and the rung that its config came from.
GEMM_SCRIPT = """
import importlib.util, numpy, tilewright
assert importlib.util.find_spec("torch") is None
a, b = numpy.ones((2, 128), "float16"), numpy.full((64, 128), 0.5, "float16")
out = tilewright.gemm(a, b, out=numpy.empty((2, 64), "float32"))
print(numpy.unique(out).item(), tilewright.plans()[0].buckets[-1][2])
"""


def new_environment(folder):
    """With only NumPy. Returns its pip."""
    Program(Path(sys.executable))("-m", "venv", folder)
    pip = Program(folder / "bin/pip")
    if pip("install", "numpy", status=None, env=CLEAN).returncode != 0:
        pytest.skip("the package index doesn't answer")
    return pip
