"""Checkpoints of every format against transformers on their dequantised weights, on one rank and two."""

import dataclasses
import functools
import re
from collections.abc import Callable
from functools import partial

import pytest

from tests.engine import schemes
from tests.engine.families import PROJECTION, rewrite, tensors_of
from tests.engine.fp8_oracle import (
    QuantisedCache,
    QuantisedInputs,
    assert_as_near_as_the_oracle,
    by_block,
    by_token,
    saturated,
)
from tests.engine.oracle import CROWDED, MIXED, Oracle, load_model, logits_of, random_sequences, torch
from tests.engine.quantised import (
    awq,
    compressed_int4,
    fp8,
    gptq,
    mxfp4,
    nvfp4,
    q4_0,
    write_quantised,
    write_source,
)
from tests.engine.schemes import AWQ, BLOCK_FP8, GPTQ, compressed, floats, fp8_group, int4_group, modelopt

DENSE, MOE, MLA = "qwen2", "qwen3 moe with a dense block", "deepseek v3"
SHORT = random_sequences((5, 3), (2, 2))
FEW = {"step_tokens": 4, "sequences": 2, "context": 16}
ONE, TWO, EXPERT_PARALLEL = {}, {"ranks": {"count": 2}}, {"ranks": {"count": 2, "whole_experts": True}}
LARGEST_INPUT = 32
STATIC = partial(fp8, by="tensor", largest_input=LARGEST_INPUT)
CHANNEL = partial(fp8, by="channel")
THEIR_NVFP4, MODELOPT_NVFP4 = partial(nvfp4, maker="compressed-tensors"), partial(nvfp4, maker="modelopt")


@dataclasses.dataclass
class Kind:
    scheme: dict
    packers: Callable | dict
    rounding: Callable | None = None  # of the inputs, if they are FP8
    rounded: re.Pattern = PROJECTION


def mixed_layers():
    attention = {f"model.layers.{i}.self_attn.{name}_proj": {"quant_algo": "FP8"} for i in (0, 1) for name in "qkvo"}
    return attention | {"model.layers.1.mlp.experts": {"quant_algo": "NVFP4", "group_size": 16}}


ATTENTION = re.compile(r"self_attn\.._proj\.weight")
KINDS = {
    "awq": Kind(AWQ, awq),
    "awq 128": Kind(AWQ | {"group_size": 128}, partial(awq, group=128)),
    "gptq": Kind(GPTQ | {"group_size": 128}, partial(gptq, group=128)),
    "gptq asymmetric": Kind(GPTQ | {"sym": False}, partial(gptq, symmetric=False)),
    "gptq_v2 by channel": Kind(
        GPTQ | {"sym": False, "group_size": -1, "checkpoint_format": "gptq_v2"},
        partial(gptq, group=0, symmetric=False, version=2),
    ),
    "int4": Kind(compressed(int4_group(32)), compressed_int4),
    "int4 asymmetric": Kind(
        compressed(int4_group(128, symmetric=False)), partial(compressed_int4, group=128, symmetric=False)
    ),
    "int4 by channel": Kind(compressed(int4_group(0)), partial(compressed_int4, group=0)),
    "mxfp4": Kind(compressed(schemes.MXFP4_GROUP), mxfp4),
    "nvfp4": Kind(compressed(schemes.NVFP4_GROUP), THEIR_NVFP4),
    "modelopt nvfp4": Kind(modelopt("NVFP4"), MODELOPT_NVFP4),
    "fp8 weights alone": Kind(compressed(fp8_group(floats("channel"))), CHANNEL),
    "fp8 by tensor": Kind({"quant_method": "fp8"}, partial(fp8, by="tensor"), by_token),
    "fp8 by channel": Kind(compressed(schemes.CHANNEL_GROUP), CHANNEL, by_token),
    "fp8 by block": Kind(compressed(schemes.BLOCK_GROUP), partial(fp8, by=128), by_block),
    "fp8 static": Kind(modelopt("FP8"), STATIC, partial(saturated, largest=LARGEST_INPUT)),
    "ue8m0": Kind(
        BLOCK_FP8 | {"scale_fmt": "ue8m0"}, partial(fp8, by=128, name="weight_scale_inv", pow2=True), by_block
    ),
    # Of the projections that share a GEMM, one is left alone and two have different groups.
    "gptq dynamic": Kind(
        GPTQ | {"lm_head": True, "dynamic": {r"-:.*0\.self_attn\.k": {}, r"+:.*(q|up)_proj": {"group_size": 64}}},
        {r"0\.self_attn\.k": None, "(q|up)_proj": partial(gptq, group=64), "lm_head": gptq, "": gptq},
    ),
    "awq with a list": Kind(AWQ | {"modules_to_not_convert": ["o_proj"]}, {"o_proj": None, "": awq}),
    "awq with no list": Kind(AWQ, {r"layers\.0": None, "": awq}),
    "int4 router and head": Kind(compressed(int4_group(32), ignore=[]), {"embed": None, ".": compressed_int4}),
    "mixed groups": Kind(
        compressed(
            schemes.NVFP4_GROUP,
            schemes.CHANNEL_GROUP | {"targets": ["re:.*self_attn"]},
            int4_group(32, [r"re:.*\.0\.mlp\.(up|down)"]),
        ),
        {"self_attn": CHANNEL, r"\.0\.mlp\.(up|down)": compressed_int4, "": THEIR_NVFP4},
        by_token,
        ATTENTION,
    ),
    "modelopt mixed": Kind(
        modelopt("MIXED_PRECISION", quantized_layers=mixed_layers()),
        {"self_attn": STATIC, "experts": MODELOPT_NVFP4},
        partial(saturated, largest=LARGEST_INPUT),
        ATTENTION,
    ),
}


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    """Shared between tests, which must not change it."""
    return functools.cache(lambda family, **changes: write_source(tmp_path_factory.mktemp("bf16"), family, **changes))


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory, source):
    @functools.cache
    def write(kind, family, **changes):
        folder = tmp_path_factory.mktemp("quantised") / "forms"
        return write_quantised(source(family, **changes), folder, KINDS[kind].scheme, KINDS[kind].packers)

    return write


@pytest.fixture
def assert_matches(engine_logits, checkpoint):
    def check(kind, family, split=ONE, device="cpu", **changes):
        stored, exact = checkpoint(kind, family, **changes)
        sequences, limits = (MIXED, CROWDED) if device == "cpu" else (SHORT, FEW)
        logits = engine_logits(stored, sequences, device, limits, **split)
        if rounding := KINDS[kind].rounding:
            oracle = partial(QuantisedInputs, rounding=rounding, weights=KINDS[kind].rounded)
            assert_as_near_as_the_oracle(logits, exact, sequences, oracle)
        else:
            Oracle(exact, sequences).assert_matched_by(logits)

    return check


def cases(kinds, *rest, usual=()):
    return [pytest.param(kind, *rest, marks=[] if kind in usual else [pytest.mark.long]) for kind in kinds]


# Its first layer is dense.
@pytest.mark.parametrize("kind", cases(KINDS, usual=["awq", "gptq dynamic", "mxfp4", "fp8 static", "mixed groups"]))
def test_matches_with_experts(assert_matches, kind):
    assert_matches(kind, MOE)


@pytest.mark.parametrize(
    ("kind", "family"),
    [
        *cases(["awq", "gptq", "int4", "modelopt nvfp4", "fp8 by channel", "fp8 static"], DENSE),
        *cases(["awq", "int4", "modelopt nvfp4", "fp8 by channel", "ue8m0"], MLA, usual=["int4"]),
        *cases(["gptq"], "mixtral"),
        *cases(["fp8 by channel", "int4"], "llama4"),
    ],
)
def test_matches_in_other_families(assert_matches, kind, family):
    assert_matches(kind, family)


@pytest.mark.parametrize(
    ("kind", "family", "split"),
    [
        *cases(["awq 128", "gptq", "gptq_v2 by channel", "int4 asymmetric", "mxfp4"], MOE, TWO, usual=["awq 128"]),
        *cases(["nvfp4", "fp8 by channel", "fp8 by block", "modelopt mixed", "gptq dynamic"], MOE, TWO),
        *cases(["awq", "modelopt nvfp4", "fp8 static"], MOE, EXPERT_PARALLEL),
        *cases(["gptq", "fp8 by tensor"], DENSE, TWO),
        *cases(["awq 128"], MLA, TWO),
    ],
)
def test_matches_on_two_ranks(assert_matches, kind, family, split):
    assert_matches(kind, family, split)


@pytest.mark.long
@pytest.mark.parametrize("kind", ["awq", "mxfp4"])
def test_matches_where_ranks_would_halve_a_group_of_32(assert_matches, kind):
    assert_matches(kind, MOE, TWO, intermediate_size=96, moe_intermediate_size=96)


@pytest.mark.long
def test_matches_in_float16(assert_matches):
    assert_matches("awq", MOE, dtype=torch.float16)


@pytest.mark.long
@pytest.mark.parametrize(
    ("kind", "device"), [("awq", "emu:sm_80"), ("modelopt mixed", "emu:gfx942"), ("mixed groups", "emu:sm_90a")]
)
def test_matches_on_emulated_gpus(assert_matches, kind, device):
    assert_matches(kind, MOE, device=device)


def test_the_fixtures_expose_a_mistake(engine_logits, checkpoint, tmp_path):
    stored, exact = checkpoint("gptq asymmetric", MOE)
    scheme = KINDS["gptq asymmetric"].scheme | {"checkpoint_format": "gptq_v2"}
    wrong = rewrite(stored, tmp_path / "wrong", tensors_of(stored), quantization_config=scheme)
    logits = engine_logits(wrong, MIXED, "cpu", CROWDED)
    with pytest.raises(AssertionError, match="too large"):
        Oracle(exact, MIXED).assert_matched_by(logits)


def distances(logits, folder, *roundings):
    """From transformers under each of these modes."""
    model = load_model(folder, torch.float32)
    for rounding in roundings:
        with rounding(model):
            yield (logits - logits_of(model, MIXED).flatten()).norm()


def test_static_scales_saturate_the_inputs(engine_logits, source, tmp_path):
    stored, exact = write_quantised(source(MOE), tmp_path / "forms", modelopt("FP8"), partial(STATIC, largest_input=1))
    modes = (partial(QuantisedInputs, rounding=each) for each in (partial(saturated, largest=1), by_token))
    from_static, from_dynamic = distances(engine_logits(stored, MIXED, "cpu", CROWDED), exact, *modes)
    assert from_static < 0.25 * from_dynamic


@pytest.mark.parametrize(
    ("scheme", "name"),
    [
        (compressed(kv_cache_scheme=schemes.FP8_CACHE), "{}_scale"),
        pytest.param(modelopt(None, kv_cache_quant_algo="FP8"), "{0}_proj.{0}_scale", marks=pytest.mark.long),
    ],
)
def test_kv_scales_make_an_fp8_cache_with_no_flag(engine_logits, source, tmp_path, scheme, name):
    # Small enough to saturate, since FP8 has the same precision under any other scale.
    largest = {"k": 2.0, "v": 0.75}
    scales = {
        f"model.layers.{layer}.self_attn.{name.format(part)}": torch.tensor(largest[part] / 448)
        for layer in (0, 1)
        for part in largest
    }
    stored, exact = write_quantised(source(DENSE), tmp_path / "forms", scheme, {}, scales)
    modes = partial(QuantisedCache, largest_key=largest["k"], largest_value=largest["v"]), QuantisedCache
    from_scaled, from_unscaled = distances(engine_logits(stored, MIXED, "cpu", CROWDED), exact, *modes)
    assert from_scaled < 0.25 * from_unscaled


@pytest.mark.parametrize("split", [ONE, pytest.param(TWO, marks=pytest.mark.long)])
def test_quantising_to_int4_at_load_matches(engine_logits, source, tmp_path, split):
    _, exact = write_quantised(source(MOE), tmp_path / "forms", None, lambda weight: ({}, q4_0(weight.bfloat16())))
    logits = engine_logits(source(MOE), MIXED, "cpu", CROWDED, quantization="int4", **split)
    Oracle(exact, MIXED).assert_matched_by(logits)
