"""Where things are, and what a test does without them. The twin of environment.h."""

import importlib
import os
import shutil
from pathlib import Path
from types import ModuleType

import pytest

SOURCE_FOLDER = Path(__file__).resolve().parents[2]
BUILD_FOLDER = SOURCE_FOLDER / "build"
DEV_FOLDER = Path(
    os.environ.get("TILEWRIGHT_DEV_DIR")
    or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tilewright-dev"
)


def require(present: object, what: str) -> None:
    """Skips a test, or a whole file, whose compiler or oracle is missing. CI installs them all, so there it fails."""
    if present:
        return
    if os.environ.get("CI"):
        pytest.fail(f"CI must have {what}", pytrace=False)
    pytest.skip(f"needs {what}; run tools/setup --dev", allow_module_level=True)


def require_tool(name: str | Path) -> Path:
    """The program of that name on PATH, or at that path."""
    found = shutil.which(name)
    require(found, str(name))
    return Path(str(found))


def require_module(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError:
        require(False, f"the Python module {name}")
        raise
