"""Every family against transformers, through chunked prefill and decode. oracle.py says what it takes to match."""

import functools
import random

import pytest

from tests.engine.families import (
    FAMILIES,
    as_multimodal,
    rewrite,
    tensors_of,
    write_family,
    write_fp8,
)
from tests.engine.folders import edit_config
from tests.engine.fp8_oracle import QuantisedCache, QuantisedInputs, assert_as_near_as_the_oracle
from tests.engine.oracle import CROWDED, MIXED, Oracle, random_sequences, torch

MAIN_FAMILIES = ["mistral", "qwen2", "qwen3", "mixtral", "qwen3 moe", "deepseek v2", "deepseek v3", "llama4"]
# Past a window and across a chunk's edge, and no longer, since the emulator is slow.
SHORT = random_sequences((11, 5), (2, 4))
FEW = {"step_tokens": 4, "sequences": 2, "context": 16}
EMULATED = [pytest.param(device, marks=pytest.mark.long) for device in ("emu:sm_80", "emu:gfx942")]


def job_for(device):
    return (MIXED, device, CROWDED) if device == "cpu" else (SHORT, device, FEW)


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """Shared between tests, which must not change it."""
    return functools.cache(lambda name: write_family(tmp_path_factory.mktemp("family"), name))


@pytest.mark.parametrize("name", FAMILIES)
def test_matches_on_cpu(engine_logits, checkpoint, name):
    Oracle(checkpoint(name), MIXED).assert_matched_by(engine_logits(checkpoint(name), *job_for("cpu")))


@pytest.mark.parametrize("device", EMULATED)
@pytest.mark.parametrize("name", MAIN_FAMILIES)
def test_matches_on_emulated_gpus(engine_logits, checkpoint, name, device):
    Oracle(checkpoint(name), SHORT).assert_matched_by(engine_logits(checkpoint(name), *job_for(device)))


@pytest.mark.parametrize(
    ("name", "mistake"),
    [
        ("mistral", {"sliding_window": 12}),
        ("qwen3 moe", {"norm_topk_prob": False}),
        ("deepseek v2", {"topk_method": "greedy"}),
        ("deepseek v3", {"topk_group": 4}),
        ("deepseek v3", {"rope_interleave": False}),
        ("llama4", {"attention_chunk_size": 13}),
        ("llama4", {"attn_temperature_tuning": False}),
        ("llama4", {"use_qk_norm": False}),
    ],
)
def test_the_fixtures_expose_a_mistake(engine_logits, checkpoint, tmp_path, name, mistake):
    wrong = rewrite(checkpoint(name), tmp_path / "wrong", tensors_of(checkpoint(name)), **mistake)
    logits = engine_logits(wrong, *job_for("cpu"))
    with pytest.raises(AssertionError):
        Oracle(checkpoint(name), MIXED).assert_matched_by(logits)


def test_latent_attention_matches_with_the_published_head_sizes(engine_logits, tmp_path):
    heads = {"kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "head_dim": 64, "v_head_dim": 128}
    folder = write_family(tmp_path, "deepseek v3", num_hidden_layers=1, **heads)
    Oracle(folder, MIXED).assert_matched_by(engine_logits(folder, *job_for("cpu")))


@pytest.mark.parametrize("name", ["qwen2", "deepseek v3", "llama4"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_other_types_match(engine_logits, tmp_path, name, dtype):
    folder = write_family(tmp_path, name, dtype)
    Oracle(folder, MIXED).assert_matched_by(engine_logits(folder, *job_for("cpu")))


def test_llama4_is_found_within_a_multimodal_checkpoint(engine_logits, checkpoint, tmp_path):
    whole = as_multimodal(checkpoint("llama4"), tmp_path / "whole")
    assert torch.equal(engine_logits(whole, *job_for("cpu")), engine_logits(checkpoint("llama4"), *job_for("cpu")))


def test_deepseeks_mtp_layer_is_skipped_silently(engine_logits, checkpoint, tmp_path):
    source = checkpoint("deepseek v3")
    longer = rewrite(source, tmp_path / "longer", tensors_of(source) | {"model.layers.2.enorm.weight": torch.ones(4)})
    assert torch.equal(engine_logits(longer, *job_for("cpu")), engine_logits(source, *job_for("cpu")))


@pytest.mark.parametrize("device", ["cpu", *EMULATED])
@pytest.mark.parametrize("name", MAIN_FAMILIES)
def test_a_block_fp8_checkpoint_matches(engine_logits, checkpoint, tmp_path, name, device):
    # Blocks of random weights would all have about the same scale, which would hide a mix-up.
    headroom = functools.partial(random.Random(0).choice, [1, 2, 4])
    fp8, exact = write_fp8(checkpoint(name), tmp_path / "models", headroom)
    job = job_for(device)
    assert_as_near_as_the_oracle(engine_logits(fp8, *job), exact, job[0], QuantisedInputs)


@pytest.mark.parametrize("name", ["qwen3", "mixtral", "llama4"])
def test_quantising_at_load_gives_the_bits_of_an_fp8_checkpoint(engine_logits, checkpoint, tmp_path, name):
    fp8, _ = write_fp8(checkpoint(name), tmp_path / "models", headroom=None)
    logits = engine_logits(checkpoint(name), *job_for("cpu"), quantization="fp8")
    assert torch.equal(logits, engine_logits(fp8, *job_for("cpu")))


def test_deepseek_quantised_at_load_matches(engine_logits, checkpoint, tmp_path):
    """Its absorbed matrices never pass through FP8, so it has other bits than an FP8 checkpoint."""
    source = checkpoint("deepseek v3")
    logits = engine_logits(source, *job_for("cpu"), quantization="fp8")
    assert not torch.equal(logits, engine_logits(source, *job_for("cpu")))
    _, exact = write_fp8(source, tmp_path / "models", headroom=None)
    assert_as_near_as_the_oracle(logits, exact, MIXED, QuantisedInputs)


@pytest.mark.parametrize(
    ("name", "device"),
    [("qwen3", "cpu"), ("deepseek v3", "cpu"), pytest.param("deepseek v3", "emu:gfx942", marks=pytest.mark.long)],
)
def test_an_fp8_cache_matches(engine_logits, checkpoint, name, device):
    job = job_for(device)
    logits = engine_logits(checkpoint(name), *job, fp8_cache=True)
    assert_as_near_as_the_oracle(logits, checkpoint(name), job[0], QuantisedCache)


def test_generate_takes_the_flags_for_fp8(tilewright, engine_logits, checkpoint):
    model = checkpoint("deepseek v3")
    flags = ["--quantization", "fp8", "--kv-cache-dtype", "fp8", "--page-size", 1, "--max-tokens", 6, "--ignore-eos"]
    arguments = ["generate", "--model", model, "--prompt-ids", "5,6,7", "--device", "cpu", *flags]
    (answer,) = tilewright.json(*arguments, env={"TILEWRIGHT_VALIDATE": 1})
    sequence = {"prompt": [5, 6, 7], "forced": answer["output_ids"]}
    limits = {"step_tokens": 3, "sequences": 1, "context": 9, "page": 1}
    logits = engine_logits(model, [sequence], "cpu", limits, quantization="fp8", fp8_cache=True).reshape(6, -1)
    assert answer["logprobs"] == pytest.approx(logits.log_softmax(1).amax(1).tolist(), abs=1e-4)


@pytest.mark.parametrize("key", ["attention_bias", "mlp_bias"])
def test_deepseek_refuses_biases_by_name(tilewright, checkpoint, tmp_path, key):
    folder = rewrite(checkpoint("deepseek v2"), tmp_path / "biased", {}, **{key: True})
    assert f"{key} is true" in tilewright("tune", "--model", folder, "--list", status=1).stderr


def test_a_damaged_fp8_checkpoint_is_refused_by_name(tilewright, checkpoint, tmp_path):
    def refusal(folder):
        return tilewright("generate", "--model", folder, "--prompt-ids", "1", "--device", "cpu", status=2).stderr

    fp8, _ = write_fp8(checkpoint("mixtral"), tmp_path / "models")
    scales = "model.layers.1.block_sparse_moe.experts.7.w2.weight_scale_inv"
    tensors = tensors_of(fp8)
    misshapen = rewrite(fp8, tmp_path / "misshapen", tensors | {scales: torch.ones(1, 1)})
    assert f"{scales} has the shape [1, 1] but config.json calls for [2, 2]" in refusal(misshapen)
    del tensors[scales]
    assert f"has no tensor {scales}" in refusal(rewrite(fp8, tmp_path / "missing", tensors))
    edit_config(fp8, quantization_config=None)
    assert "q_proj.weight has the type F8_E4M3 but config.json calls for BF16" in refusal(fp8)
