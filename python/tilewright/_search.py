"""Tells the library where this Python keeps the compilers that PyTorch ships."""

import os
import sys
from pathlib import Path

_VARIABLE = "TILEWRIGHT_SEARCH_PATH"
_PACKAGES = ("torch", "nvidia", "_rocm_sdk_core")


def search_environment() -> dict[str, str]:
    """The variables to add to the environment of a process that should find this Python's NVRTC or hipRTC.

    The library cannot work that out alone: a virtual environment need not be activated, and its Python is a link.
    """
    sites = [entry for entry in sys.path if isinstance(entry, str) and _holds_compilers(Path(entry))]
    folders = [*os.environ.get(_VARIABLE, "").split(os.pathsep), *sites, sys.prefix, sys.base_prefix]
    return {_VARIABLE: os.pathsep.join(dict.fromkeys(filter(None, folders)))}


def _holds_compilers(site: Path) -> bool:
    # Unlike Path.is_dir, this skips a folder that may not be read.
    return site.is_absolute() and any(os.path.isdir(site / package) for package in _PACKAGES)  # noqa: PTH112
