import json

import pytest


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
