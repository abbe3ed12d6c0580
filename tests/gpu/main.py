"""The checks that gpu-check runs in Python, one to a process. Usage:

python -m tests.gpu.main package DEVICE CHECK
python -m tests.gpu.main families
python -m tests.gpu.main family DEVICE NAME PROGRAM
"""

import importlib.util
import sys
import tempfile
from importlib.machinery import PathFinder
from pathlib import Path


def leave_unless(condition, reason):
    """gpu-check records the step as skipped."""
    if not condition:
        sys.exit(f"cannot run here: {sys.executable} {reason}")


def require_modules(*names):
    for name in names:
        leave_unless(importlib.util.find_spec(name), f"has no module {name}")


def require_oracle():
    # The fixtures that are shared with the other tests import pytest.
    require_modules("torch", "transformers", "pytest")


def check_package(device, check):
    require_modules("torch", "tilewright")
    folders = importlib.util.find_spec("tilewright").submodule_search_locations
    leave_unless(PathFinder.find_spec("_core", folders), "is not the version of Python that the package was built for")
    if check == "transformers":
        require_oracle()
    import torch

    if device != "cpu":
        usable = getattr(torch.version, device.split(":")[0]) and torch.cuda.is_available()
        leave_unless(usable, f"has PyTorch {torch.__version__}, which can't use {device}")
    from tests.gpu import package

    package.run(check, device)
    print(f"passed on {device} with PyTorch {torch.__version__}")


def list_families():
    require_oracle()
    from tests.gpu import families

    print(*(f"family: {name}" for name in families.NAMES), sep="\n")


def check_family(device, name, program):
    from tests.gpu import families

    with tempfile.TemporaryDirectory() as folder:
        families.check(name, device, Path(program), Path(folder))
    print(f"passed on {device}")


if __name__ == "__main__":
    {"package": check_package, "families": list_families, "family": check_family}[sys.argv[1]](*sys.argv[2:])
