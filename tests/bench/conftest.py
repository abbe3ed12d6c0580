"""Runs tilewright_peers."""

import json
import sys

import pytest

from tests.conftest import built
from tests.support.environment import BUILD_FOLDER, require


@pytest.fixture(scope="session")
def tilewright_peers():
    return built(BUILD_FOLDER / "bin/tilewright_peers")


@pytest.fixture(scope="session")
def run_peers(tilewright_peers, tmp_path_factory):
    """Gives what is in peers.json, with `problems` by their lines, and with the `folder` added."""

    def run(*arguments, device="cpu", env=None, status=0):
        folder = tmp_path_factory.mktemp("peers") / "the results"
        variables = {"TILEWRIGHT_PYTHON": sys.executable, "OMP_NUM_THREADS": 1, **(env or {})}
        tilewright_peers("--device", device, "--out", folder, *arguments, env=variables, status=status)
        results = json.loads((folder / "peers.json").read_text())
        return {**results, "problems": {each["problem"]: each for each in results["problems"]}, "folder": folder}

    return run


@pytest.fixture(scope="session")
def mock_cublaslt():
    library = BUILD_FOLDER / "tests/mocks/cublaslt/libcublasLt.so.13"
    require(library.exists(), "the CUDA toolkit's cublasLt.h")
    return {"TILEWRIGHT_CUBLASLT": library}
