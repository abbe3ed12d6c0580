"""The hopper tier's GEMM for 4-bit weights under the emulator's sanitizer, against the reference's own dequantising.

Each check starts with the config's self-check, in which two clusters serve all of the tiles.
"""

import json
import random

import pytest

from tests.support.planted_bugs import editing_compiler

DEVICE = "emu:sm_90a"
FORMATS = ["weights=int4", "weights=int4,group=32,zeros=1", "weights=mxfp4", "weights=nvfp4"]


def tiles(tile_m, tile_n, tile_k, **others):
    """Complete, since the defaults that would fill it in belong to another tile."""
    params = {"stages": 2, "cluster_n": 1, "blocks_per_unit": 0} | others
    return {"tile_m": tile_m, "tile_n": tile_n, "tile_k": tile_k} | params


def check(tilewright, problem, params, **options):
    settings = ",".join(f"{name}={value}" for name, value in params.items())
    config = f"{problem.partition(':')[0]}_hopper_packed:{settings}"
    return tilewright("check", problem, "--device", DEVICE, "--config", config, "--json", **options)


FORMS = {
    "int4_group_spans_stages": ("gemm:m=71,n=299,k=384,weights=int4,group=128", tiles(48, 256, 64, stages=3)),
    "int4_zeros_split": ("gemm:m=5,n=137,k=2880,weights=int4,group=64,zeros=1", tiles(8, 128, 256, blocks_per_unit=1)),
    "int4_fp16_gated": (
        "gemm:m=33,n=200,k=208,weights=int4,group=16,zeros=1,dtype=fp16,act=silu,bias=1",
        tiles(32, 256, 128),
    ),
    "int4_by_channel": ("gemm:m=19,n=72,k=200,weights=int4,group=0,dtype=fp16,out_dtype=fp32", tiles(16, 64, 128)),
    "int4_repeated_scales": ("gemm:m=9,n=50,k=288,weights=int4,group=96,zeros=1", tiles(16, 64, 64, stages=5)),
    "mxfp4_cluster_shares_a": ("gemm:m=259,n=328,k=160,weights=mxfp4", tiles(256, 128, 64, cluster_n=2)),
    "mxfp4_fp16_promoted": ("gemm:m=35,n=261,k=2880,weights=mxfp4,dtype=fp16,out_dtype=fp32", tiles(32, 256, 128)),
    "nvfp4_half_a_step": ("gemm:m=7,n=131,k=48,weights=nvfp4,out_dtype=fp32", tiles(8, 128, 256)),
    "nvfp4_fp8_out": (
        "gemm:m=40,n=392,k=144,weights=nvfp4,dtype=fp16,bias=1,out_dtype=fp8,pow2=1",
        tiles(32, 256, 64),
    ),
    "fp8_out_from_two_tiles": ("gemm:m=20,n=200,k=96,weights=nvfp4,act=gelu,out_dtype=fp8", tiles(16, 64, 64)),
    "gathered_rows": (
        "grouped_gemm:rows=70/0/3,n=150,k=320,weights=int4,group=32,bias=1",
        tiles(64, 128, 128, stages=3),
    ),
    "masked_cluster": (
        "grouped_gemm:rows=20/0/3,n=200,k=256,layout=masked,weights=nvfp4",
        tiles(16, 64, 64, cluster_n=2),
    ),
    "moe": (
        "moe:tokens=21,experts=4,top_k=2,hidden=288,inter=160,weights=mxfp4,act=swiglu_oai,bias=1",
        tiles(16, 256, 128, stages=4, blocks_per_unit=1),
    ),
}


@pytest.mark.parametrize(("problem", "params"), FORMS.values(), ids=FORMS)
def test_each_form_passes_with_ragged_edges_and_no_bank_conflicts(tilewright, problem, params):
    result = json.loads(check(tilewright, problem, params).stdout)
    assert (result["ok"], result["tier"]) == (True, "hopper")
    assert result["bank_conflict_ratio"] <= 1.1


SPACE = {
    "tile_m": [8, 16, 32, 48, 64, 96, 128, 160, 192, 256],
    "tile_n": [64, 128, 256],
    "tile_k": [64, 128, 256],
    "stages": [2, 3, 4, 5, 6, 8],
    "cluster_n": [1, 2],
    "blocks_per_unit": [0, 1, 2, 4],
}


@pytest.mark.long
@pytest.mark.parametrize(("name", "value"), [(name, value) for name, values in SPACE.items() for value in values])
def test_each_value_of_each_parameter_passes_in_a_drawn_config(tilewright, name, value):
    draw = random.Random(f"{name}={value}")
    ops = ["gemm:m=37", "grouped_gemm:rows=11/0/2", "grouped_gemm:rows=11/0/2,layout=masked"]
    options = ["dtype=bf16", "dtype=fp16", "act=silu,bias=1", "dtype=fp16,out_dtype=fp8,block=32"]
    for _ in range(100):
        problem = f"{draw.choice(ops)},n=150,k=640,{draw.choice(FORMATS)},{draw.choice(options)}"
        params = {each: draw.choice(values) for each, values in SPACE.items()} | {name: value}
        result = check(tilewright, problem, params, status=None)
        said = result.stdout + result.stderr
        if not any(cause in said for cause in ("a thread would hold", "multicast", "bytes of shared memory")):
            break
    assert result.returncode == 0, (problem, params, said)


@pytest.mark.parametrize(
    "problem",
    [
        *(f"gemm:m=16,n=512,k=2048,{weights}" for weights in FORMATS),
        pytest.param("gemm:m=1,n=2880,k=2880,weights=mxfp4,dtype=fp16", marks=pytest.mark.long),
        pytest.param("moe:tokens=16,experts=2,top_k=2,hidden=1024,inter=512,weights=int4", marks=pytest.mark.long),
    ],
)
def test_up_to_16_rows_read_the_packed_weights_once(tilewright, problem):
    [result] = tilewright.json("check", problem, "--device", DEVICE, "--tier", "hopper")
    assert (result["ok"], result["tier"]) == (True, "hopper")
    assert result["operand_bytes_ratio"] <= 1.05


@pytest.mark.parametrize(
    ("problem", "tier"),
    [
        ("gemm:m=1024,n=4096,k=4096,weights=int4", "hopper"),
        ("gemm:m=1024,n=4096,k=4096,weights=int4,align=8", "matrix"),
        ("gemm:m=1024,n=4096,k=4095,weights=int4,group=0", "matrix"),
    ],
)
def test_rows_that_tma_cannot_load_go_to_the_matrix_tier(tilewright, problem, tier):
    [explained] = tilewright.json("explain", problem, "--device", DEVICE)
    assert explained["tier"] == tier


def test_a_deterministic_plan_has_one_config_for_any_batch_and_never_splits(tilewright):
    problems = [f"gemm:m={m},n=128,k=4096,weights=int4,deterministic=1" for m in (1, 1000)]
    few, many = tilewright.json("explain", *problems, "--device", DEVICE, "--tier", "hopper")
    assert few["config"] == many["config"]
    assert "blocks_per_unit=0" in few["config"]


@pytest.mark.parametrize(
    ("problem", "params", "cause"),
    [
        ("gemm:m=9,n=64,k=128,align=4", tiles(16, 64, 64), "the rows of a are aligned to 4 bytes; TMA needs 16"),
        ("gemm:m=9,n=64,k=128", tiles(256, 256, 64), "a thread would hold 296 values"),
        ("gemm:m=9,n=64,k=128", tiles(8, 64, 64, cluster_n=2), "multicasting a needs at least 16 rows"),
        ("grouped_gemm:rows=9,n=64,k=128", tiles(16, 64, 64, cluster_n=2), "only an operand that TMA loads"),
    ],
)
def test_a_config_that_cannot_work_is_refused_with_its_cause(tilewright, problem, params, cause):
    result = check(tilewright, f"{problem},weights=int4", params, status=None)
    assert result.returncode != 0
    assert cause in result.stdout + result.stderr


@pytest.mark.parametrize(
    ("edit", "report"),
    [
        (r"s/operands\[slice % 2\]/operands[0]/", "writes the A registers of a wgmma before it has waited"),
        ("/^    wgmma_fence();/d", "starts a wgmma with no wgmma_fence"),
        (
            "/release_if(k_tile/d; s/^      pipeline.consumer_wait/previous.consumer_release_if(k_tile > 0); &/",
            "a race with a wgmma",
        ),
    ],
    ids=["one_set_of_registers", "no_fence", "early_release"],
)
def test_a_planted_bug_is_reported(tilewright, tmp_path, edit, report):
    result = check(tilewright, *FORMS["int4_repeated_scales"], env=editing_compiler(tmp_path, edit), status=1)
    assert report in result.stdout + result.stderr
