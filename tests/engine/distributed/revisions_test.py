"""Ranks that an outside launcher starts may each find another copy of the model."""

import pytest

from tests.engine.folders import edit_config, random_tensors, safetensors, write_model
from tests.support.ranks import mpiexec


@pytest.mark.parametrize("what", ["weights", "settings in config.json"])
def test_ranks_with_different_revisions_give_no_answer(tilewright, model, tmp_path, what):
    other = write_model(tmp_path / "other")
    if what == "weights":
        changed = {"model.layers.0.mlp.up_proj.weight": ("BF16", [48, 32], bytes(3072))}
        (other / "model.safetensors").write_bytes(safetensors(random_tensors() | changed))
    else:
        edit_config(other, rope_theta=5)
    command = [tilewright.path, "generate", "--prompt-ids", 1, "--device", "cpu", "--tp", 2, "--model"]
    result = mpiexec(1, *command, model, ":", "-n", 1, *command, other, status=2)
    assert f"the ranks have different {what}" in result.stderr
    assert result.stdout == ""
