import importlib
import json
import sys

import pytest

from tests.server.api.tiny import NAME, write_tiny
from tests.support.environment import DEV_FOLDER, require

# Then a request's bits depend on neither its batch nor the prefix cache, and tests can compare exactly.
EXACT = ["--device", "cpu", "--deterministic"]


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    return write_tiny(tmp_path_factory.mktemp("api") / "tiny")


@pytest.fixture(scope="session")
def server(serve, tiny):
    with serve(tiny, *EXACT, "--served-model-name", NAME, "--max-queued-requests", 200) as running:
        yield running


@pytest.fixture(scope="session")
def offline(tilewright, tiny):
    """What `tilewright generate` answers to lines of a prompts file. The engine's tests hold that to transformers."""
    return lambda *lines: tilewright.json(
        "generate", "--model", tiny, *EXACT, "--prompts", "-", stdin="\n".join(map(json.dumps, lines))
    )


@pytest.fixture(scope="session")
def clients():
    """The folder of their packages."""
    folder = next(DEV_FOLDER.glob("clients/lib/*/site-packages"), None)
    require(folder, "the openai, langchain-openai and lm-eval packages")
    return folder


@pytest.fixture
def openai(clients, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path, str(clients)])
    monkeypatch.setenv("no_proxy", "*")
    return importlib.import_module("openai")


@pytest.fixture
def langchain_openai(openai, monkeypatch):
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    return importlib.import_module("langchain_openai")
