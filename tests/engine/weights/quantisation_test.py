"""Any quantisation but block FP8 is refused by name, whether config.json shows it or only the tensors do."""

import pytest

from tests.engine.folders import edit_config, random_tensors, safetensors

Q = "model.layers.0.self_attn.q_proj"
FP8 = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128]}
CODES = ("F8_E4M3", [32, 32], bytes(1024))
SCALE = ("F32", [], bytes(4))


@pytest.fixture
def refusal(tilewright, model):
    return lambda: tilewright("generate", "--model", model, "--prompt-ids", "1", "--device", "cpu", status=1).stderr


@pytest.mark.parametrize(
    ("scheme", "cause"),
    [
        *(
            ({"quant_method": method, "bits": 4}, f"quant_method is '{method}'")
            for method in ["gptq", "awq", "bitsandbytes", "compressed-tensors", "fbgemm_fp8", "mxfp4"]
        ),
        ({"load_in_4bit": False, "load_in_8bit": True}, "load_in_8bit is true; that is bitsandbytes"),
        ({"quant_algo": "NVFP4"}, "quant_algo is 'NVFP4'; that is ModelOpt"),
        ({"bits": 4, "group_size": 64}, "bits is 4; that is integer quantisation"),
        ({}, "quant_method is missing"),
        ({"quant_method": "fp8", "activation_scheme": "static"}, "FP8 with per-tensor or per-channel scales"),
        (FP8 | {"weight_block_size": None}, "FP8 with per-tensor or per-channel scales"),
        (FP8 | {"weight_block_size": [1, 32]}, "only in square blocks"),
        (FP8 | {"activation_scheme": "static"}, "activation_scheme is 'static'"),
        (FP8 | {"fmt": "e5m2"}, "fmt is 'e5m2'"),
    ],
)
def test_a_scheme_in_the_config_is_named(refusal, model, scheme, cause):
    edit_config(model, quantization_config=scheme)
    assert cause in refusal()


def test_the_older_key_of_compressed_tensors_is_read(refusal, model):
    edit_config(model, compression_config={"quant_method": "compressed-tensors"})
    assert "compression_config.quant_method is 'compressed-tensors'" in refusal()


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
