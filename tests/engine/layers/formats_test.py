"""The problems that layers make of each format, where parts are stacked, mixed or cut by a shard."""

import json
import math

import pytest

from tests.engine.published import config
from tests.engine.schemes import (
    AWQ,
    BLOCK_FP8,
    BLOCK_GROUP,
    CHANNEL_GROUP,
    MXFP4_GROUP,
    STATIC_GROUP,
    compressed,
    int4_group,
    modelopt,
)

# A dense layer, and then one with experts. No two GEMMs have the same N and K.
MODEL = config("qwen3_moe", 256, 384, 4, 1, 1024, head_dim=128, mlp_only_layers=[0], num_hidden_layers=2)
MODEL |= {"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 128}
QKV, GATE, DOWN = (768, 256), (384, 256), (256, 384)
UE8M0 = BLOCK_FP8 | {"scale_fmt": "ue8m0"}


@pytest.fixture
def folder(tmp_path):
    def write(scheme, **changes):
        (tmp_path / "config.json").write_text(json.dumps(MODEL | {"quantization_config": scheme} | changes))
        return tmp_path

    return write


@pytest.fixture
def problems(tilewright, folder):
    """Gives each op the list of its problems' keys."""

    def listed(scheme, *flags, **changes):
        found = {}
        model = folder(scheme, **changes)
        for row in tilewright.json("explain", "--device", "cpu", "--model", model, *flags):
            op, keys = row["problem"].split(":")
            found.setdefault(op, []).append(dict(key.split("=") for key in keys.split(",")))
        return found

    return listed


def gemms(found, *keys):
    return {(int(each["n"]), int(each["k"])): tuple(each.get(key) for key in keys) for each in found["gemm"]}


def only(modules, group):
    return group | {"targets": [f"re:.*{module}" for module in modules]}


def test_a_stack_keeps_each_parts_scale_and_the_norm_quantises_for_it(problems):
    found = problems(compressed(STATIC_GROUP))
    formats = gemms(found, "weights", "activations")
    assert (formats[QKV], formats[GATE]) == (("fp8_channel", "tensor"), ("fp8_tensor", "tensor"))
    assert {each.get("granularity") for each in found["rmsnorm"]} == {"static", None}
    assert {(each["k"], each["granularity"]) for each in found["quantize"]} == {("512", "static"), ("384", "static")}
    assert [each["activations"] for each in found["moe"]] == ["static"]


def test_ue8m0_reaches_every_op_that_makes_scales(problems):
    latent = {"model_type": "deepseek_v3", "kv_lora_rank": 512, "q_lora_rank": 256, "n_routed_experts": 8}
    latent |= {"qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128, "first_k_dense_replace": 1}
    latent |= {"num_experts": None, "mlp_only_layers": None, "head_dim": None, "n_group": 1, "topk_group": 1}
    producers = set()
    for found in (problems(UE8M0), problems(UE8M0, **latent)):
        for op, keys in ((op, keys) for op, listed in found.items() for keys in listed):
            makes_scales = op in ("quantize", "moe") or keys.get("out_dtype") == "fp8"
            assert ("pow2" in keys) == makes_scales, (op, keys)
            producers |= {op} if makes_scales else set()
    assert producers == {"rmsnorm", "gemm", "grouped_gemm", "attention", "decode", "quantize", "moe"}


def test_parts_of_a_stack_begin_at_whole_panels(problems):
    assert (96 + 32 + 24, 256) in gemms(problems(AWQ, head_dim=24))


def test_a_mixed_stack_gets_a_gemm_for_each_part(problems):
    found = gemms(problems(compressed(only(["q_proj"], int4_group(32)), only(["k_proj"], CHANNEL_GROUP))), "weights")
    assert QKV not in found
    assert (found[512, 256], found[128, 256]) == (("int4",), (None,))


def test_a_stack_of_several_groups_takes_the_smallest(problems):
    scheme = compressed(only(["q_proj"], int4_group(128, symmetric=False)), only(["[kv]_proj"], int4_group(32)))
    assert gemms(problems(scheme), "weights", "group", "zeros")[QKV] == ("int4", "32", "1")


def test_a_gate_and_an_up_or_experts_with_nothing_in_common_are_upcast(problems):
    found = problems(compressed(only(["gate_proj"], int4_group(32)), only(["(up|down)_proj"], BLOCK_GROUP)))
    formats = gemms(found, "weights", "dtype", "out_dtype")
    assert (formats[GATE], formats[DOWN]) == ((None, "bf16", "fp8"), (None, None, None))
    assert [(each.get("weights"), each["dtype"]) for each in found["moe"]] == [(None, "bf16")]


@pytest.mark.parametrize(
    ("scheme", "inter", "ranks", "expected"),
    [
        (AWQ | {"group_size": 128}, 384, 4, {("96", "int4", "32")}),
        (AWQ | {"group_size": 128}, 128, 4, {("32", "int4", "32")}),
        (compressed(MXFP4_GROUP), 2880, 4, {("736", "mxfp4", None), ("704", "mxfp4", None)}),
        (compressed(MXFP4_GROUP), 2880, 8, {("384", "mxfp4", None), ("352", "mxfp4", None)}),
        (compressed(MXFP4_GROUP), 96, 4, {("24", None, None)}),
    ],
)
def test_a_shard_that_cuts_a_group_stays_in_4_bits_if_it_can(problems, scheme, inter, ranks, expected):
    found = problems(scheme, "--tp", ranks, moe_intermediate_size=inter, num_attention_heads=8)
    assert {(each["inter"], each.get("weights"), each.get("group")) for each in found["moe"]} == expected


@pytest.mark.parametrize(("inter", "expected"), [(96, ("int4", "32")), (48, ("int4", "16")), (40, (None, None))])
def test_int4_at_load_takes_the_group_that_divides_k(problems, inter, expected):
    assert gemms(problems(None, "-q", "int4", intermediate_size=inter), "weights", "group")[256, inter] == expected


@pytest.mark.parametrize(
    "scheme", [AWQ, modelopt("NVFP4"), compressed(MXFP4_GROUP), compressed(CHANNEL_GROUP), compressed(STATIC_GROUP)]
)
def test_random_weights_give_sound_logits(tilewright, folder, scheme):
    arguments = [
        "--load-format",
        "dummy",
        "--prompt-ids",
        "1,2,3",
        "--max-tokens",
        2,
        "--ignore-eos",
        "--device",
        "cpu",
    ]
    (answer,) = tilewright.json("generate", "--model", folder(scheme), *arguments)
    assert all(1 - math.log(MODEL["vocab_size"]) < logprob < -1 for logprob in answer["logprobs"])
