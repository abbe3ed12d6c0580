from pathlib import Path

import pytest

from tests.engine.folders import write_model


@pytest.fixture
def model(tmp_path: Path) -> Path:
    """A small model folder that the test may change."""
    return write_model(tmp_path / "model")
