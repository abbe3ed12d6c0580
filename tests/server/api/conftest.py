import json

import pytest

from tests.server.api.tiny import NAME, write_tiny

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
