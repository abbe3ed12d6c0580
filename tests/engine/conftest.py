import json
from pathlib import Path

import pytest

from tests.engine.folders import write_model
from tests.support.environment import require_module


@pytest.fixture
def model(tmp_path: Path) -> Path:
    """A small model folder that the test may change."""
    return write_model(tmp_path / "model")


@pytest.fixture
def engine_logits(built_program, tmp_path):
    """Runs forced_logits."""
    torch = require_module("torch")

    def run(folder, sequences, device, limits, **precision):
        out = tmp_path / "logits.bin"
        job = {"model": str(folder), "device": device, "limits": limits, "sequences": sequences, "out": str(out)}
        result = built_program("forced_logits")(stdin=json.dumps(job | precision))
        assert result.stderr == "", "a kernel failed, and the ladder hid it"
        return torch.frombuffer(bytearray(out.read_bytes()), dtype=torch.float32)

    return run
