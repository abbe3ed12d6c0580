import json

import pytest

from tests.support.environment import DEV_FOLDER, require_module


@pytest.fixture(scope="session")
def ask(built_program):
    """Sends requests to text_driver, and gives its answers."""
    driver = built_program("text_driver")

    def send(*requests):
        lines = "".join(json.dumps(request, default=str) + "\n" for request in requests)
        answers = [json.loads(line) for line in driver(stdin=lines).stdout.split("\n") if line]
        assert len(answers) == len(requests)
        return answers

    return send


@pytest.fixture
def require_client_module(monkeypatch):
    """As require_module, for one that lies with the server's clients, which need it too."""
    for folder in DEV_FOLDER.glob("clients/lib/*/site-packages"):
        monkeypatch.syspath_prepend(folder)
    return require_module
