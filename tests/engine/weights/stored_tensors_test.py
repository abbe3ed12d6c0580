"""Every tensor of a checkpoint is used, changes nothing, or is refused by name."""

import json
import os

import pytest

from tests.engine.families import rewrite, tensors_of, write_family
from tests.engine.fp8_oracle import QuantisedCache
from tests.engine.oracle import CROWDED, MIXED, Oracle, load_model, logits_of, random_sequences, torch
from tests.support.environment import require_tool

ATTENTION = "model.layers.0.self_attn"
ARGUMENTS = ["--prompt-ids", "1,2,3", "--device", "cpu"]


@pytest.fixture(scope="module")
def untied(tmp_path_factory):
    return write_family(tmp_path_factory.mktemp("untied"), "qwen3 with biases")


@pytest.mark.parametrize("stored", ["another head", "a copy", "only the head"])
def test_under_a_tied_flag_the_tensors_decide_as_in_transformers(engine_logits, untied, tmp_path, stored):
    tensors = tensors_of(untied)
    if stored == "a copy":
        tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"].clone()
    elif stored == "only the head":
        tensors["lm_head.weight"] = tensors.pop("model.embed_tokens.weight")
    folder = rewrite(untied, tmp_path / "tied", tensors, tie_word_embeddings=True)
    Oracle(folder, MIXED).assert_matched_by(engine_logits(folder, MIXED, "cpu", CROWDED))


@pytest.mark.parametrize(
    ("k_name", "v_name", "device"),
    [
        ("k_scale", "v_scale", "cpu"),
        ("k_proj.k_scale", "v_proj.v_scale", "cpu"),
        pytest.param("attn.k_scale", "attn.v_scale", "emu:gfx942", marks=pytest.mark.long),
    ],
)
def test_an_fp8_cache_takes_the_stored_scales(engine_logits, untied, tmp_path, k_name, v_name, device):
    """Keys are made too small for FP8, and values too large, by powers of two that the next layer takes out again."""
    gains = {"k_norm.weight": 2**-12, "q_norm.weight": 2**12, "v_proj.weight": 2**12, "v_proj.bias": 2**12}
    gains |= {"o_proj.weight": 2**-12}
    tensors = tensors_of(untied)
    tensors |= {f"{ATTENTION}.{name}": tensors[f"{ATTENTION}.{name}"] * gain for name, gain in gains.items()}
    scales = {f"{ATTENTION}.{k_name}": torch.tensor(2.0**-12), f"{ATTENTION}.{v_name}": torch.tensor([2.0**12])}

    sequences, limits = random_sequences((11, 5)), {"step_tokens": 4, "sequences": 1, "context": 16}
    model = load_model(untied, torch.float32)
    exact = logits_of(model, sequences)
    with QuantisedCache(model):
        own_error = (logits_of(model, sequences) - exact).norm()

    def error(name, stored):
        logits = engine_logits(rewrite(untied, tmp_path / name, stored), sequences, device, limits, fp8_cache=True)
        return (logits.reshape(exact.shape) - exact).norm()

    assert error("scaled", tensors | scales) < 1.5 * own_error
    assert error("unscaled", tensors) > 5 * own_error


@pytest.mark.parametrize("scale", [0.0, float("nan"), [1.0, 2.0]])
def test_a_cache_scale_that_cannot_be_applied_is_named(tilewright, untied, tmp_path, scale):
    folder = rewrite(untied, tmp_path / "scaled", tensors_of(untied) | {f"{ATTENTION}.k_scale": torch.tensor(scale)})
    result = tilewright("generate", "--model", folder, *ARGUMENTS, "--kv-cache-dtype", "fp8", status=1)
    assert f"{ATTENTION}.k_scale is not one number above 0" in result.stderr


def test_harmless_tensors_change_no_bit(engine_logits, untied, tmp_path):
    harmless = {f"{ATTENTION}.{name}": torch.tensor([3.0]) for name in ("rotary_emb.inv_freq", "k_scale", "q_scale")}
    harmless |= {f"{ATTENTION}.k_zero_point": torch.zeros(1), "model.layers.0.mlp.up_proj.bias": torch.zeros(4)}
    folder = rewrite(untied, tmp_path / "more", tensors_of(untied) | harmless)
    assert torch.equal(engine_logits(folder, MIXED, "cpu", CROWDED), engine_logits(untied, MIXED, "cpu", CROWDED))


@pytest.mark.parametrize(
    ("family", "extra", "flags"),
    [
        ("mistral", f"{ATTENTION}.q_proj.bias", []),
        ("mistral", "lm_head.bias", []),
        ("qwen3", "lm_head.bias", []),
        ("qwen3", f"{ATTENTION}.q_proj.weight_zero_point", []),
        ("mistral", f"{ATTENTION}.other.k_scale", ["--kv-cache-dtype", "fp8"]),
        ("deepseek v2", "model.layers.2.input_layernorm.weight", []),
        ("mixtral", "model.layers.0.block_sparse_moe.experts.11.w1.bias", ["--tp", 2, "--enable-ep-moe"]),
    ],
)
def test_a_tensor_that_nothing_uses_is_refused_by_name(tilewright, tmp_path, family, extra, flags):
    source = write_family(tmp_path / "source", family)
    folder = rewrite(source, tmp_path / "more", tensors_of(source) | {extra: torch.ones(4)})
    if "--tp" in flags:
        require_tool("mpiexec")
    result = tilewright("generate", "--model", folder, *ARGUMENTS, *flags, status=1)
    assert f"has the tensor '{extra}', for which config.json has no use" in result.stderr
    assert result.stdout == ""


def test_weights_that_are_overwritten_in_use_give_an_error_and_no_answer(serve, model):
    body = {"input_ids": [1, 2, 3], "sampling_params": {"max_new_tokens": 2, "temperature": 0}}
    weights = model / "model.safetensors"
    with serve(model, "--device", "cpu") as server:
        expected = server.post("/generate", body)["output_ids"]
        # The mapping keeps a file that is only moved out of the way.
        moved = weights.rename(model / "moved")
        weights.write_bytes(bytes(8))
        assert server.post("/generate", body)["output_ids"] == expected
        with moved.open("r+b") as file:
            file.seek(-1000, os.SEEK_END)
            file.write(bytes(1000))
        assert "model.safetensors was overwritten" in json.dumps(server.post("/generate", body, status=500))
