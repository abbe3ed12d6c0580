import os

import pytest

from tests.engine.folders import model_files, write_model
from tests.hub.mock_hub import REPOSITORY, MockHub


@pytest.fixture
def model(tmp_path):
    return write_model(tmp_path / "model")


@pytest.fixture
def hub(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith(("HF_", "HUGGING", "TRANSFORMERS_OFFLINE")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    mock = MockHub(model_files() | {"pytorch_model.bin": b"unwanted", "README.md": b"unwanted"})
    monkeypatch.setenv("HF_ENDPOINT", mock.front.url + "/")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
    yield mock
    mock.close()


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "home/hub"


@pytest.fixture
def generate(tilewright, hub):
    return lambda *arguments, model=REPOSITORY, **options: tilewright(
        "generate", "--model", model, "--prompt", "hi", "--max-tokens", 4, "--device", "cpu", *arguments, **options
    )
