"""A quantisation that only the tensors show is refused by name."""

import pytest

from tests.engine.folders import random_tensors, safetensors

Q = "model.layers.0.self_attn.q_proj"
CODES = ("F8_E4M3", [32, 32], bytes(1024))
SCALE = ("F32", [], bytes(4))


@pytest.fixture
def refusal(tilewright, model):
    return lambda: tilewright("generate", "--model", model, "--prompt-ids", "1", "--device", "cpu", status=1).stderr


@pytest.mark.parametrize(
    ("weight", "sign", "scheme"),
    [
        (None, "qweight", "GPTQ or AWQ"),
        (None, "weight_packed", "compressed-tensors"),
        (("U8", [512, 1], bytes(512)), "weight.absmax", "bitsandbytes"),
        (("I8", [32, 32], bytes(1024)), "SCB", "bitsandbytes"),
        (("U32", [32, 4], bytes(512)), "scales", "MLX"),
        (CODES, "weight_scale", "per-tensor or per-channel scales"),
    ],
)
def test_a_scheme_that_only_the_tensors_show_is_named(refusal, model, weight, sign, scheme):
    tensors = random_tensors() | {f"{Q}.weight": weight, f"{Q}.{sign}": SCALE}
    (model / "model.safetensors").write_bytes(safetensors({name: each for name, each in tensors.items() if each}))
    assert f"has {Q}.{sign}, so it is quantised with {scheme}" in refusal()
