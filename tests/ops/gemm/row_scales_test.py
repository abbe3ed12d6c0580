"""FP8 with scales by tensor, channel or token, and `pow2`, on each GPU tier of the emulator."""

import re

import pytest

from tests.ops.gemm.epilogue_test import ALL, assert_one_launch, case, check, hopper, listings, long, matrix, portable
from tests.support.planted_bugs import editing_compiler

CHANNEL = "weights=fp8_channel"
TENSOR = "weights=fp8_tensor"
PAIRS = [f"{weights},activations={each}" for weights in (CHANNEL, TENSOR) for each in ("token", "tensor")]

IN_REGISTERS = [
    case("promoted", "sm_89", f"gemm:m=37,n=291,k=272,{CHANNEL},{ALL},pow2=1", matrix(32, 128, 128, 1, 8, 2)),
    case("ping_pong", "gfx942", f"gemm:m=131,n=269,k=144,{CHANNEL},bias=1", matrix(128, 256, 128, 2, 4, 1)),
    case("hopper", "sm_90a", f"gemm:m=131,n=200,k=272,{CHANNEL}", hopper(128, 192, out_slots=1)),
    case("portable", "sm_75", f"gemm:m=19,n=150,k=77,{CHANNEL},{ALL},pow2=1", portable(16, 4, 4)),
    case("widest", "sm_80", f"gemm:m=129,n=265,k=144,{TENSOR}", matrix(128, 256, 64, 2, 4, 2), marks=long),
    case(
        "narrow_and_unaligned",
        "sm_100",
        f"gemm:m=7,n=99,k=75,{CHANNEL},dtype=e4m3fnuz,act=gelu,deterministic=1",
        matrix(8, 64, 64, 1, 4, 3),
        marks=long,
    ),
    case(
        "shorter_than_an_operand",
        "gfx942",
        f"gemm:m=9,n=33,k=75,{TENSOR},out_dtype=fp32",
        matrix(16, 32, 32, 1, 2, 2),
        marks=long,
    ),
    case(
        "hopper_upcasts",
        "sm_90a",
        f"gemm:m=70,n=300,k=203,{CHANNEL},dtype=e4m3fnuz,out_dtype=fp8,pow2=1,deterministic=1",
        hopper(128, 256),
        marks=long,
    ),
]

THROUGH_PARTIALS = [
    case("matrix", "gfx90a", f"gemm:m=19,n=150,k=1040,{CHANNEL},{ALL},pow2=1", matrix(16, 32, 128, 1, 2, 2, split=2)),
    case("hopper", "sm_90a", f"gemm:m=19,n=150,k=1040,{CHANNEL},{ALL}", hopper(16, 64, split=1, swap=1, stages=2)),
    case(
        "tiles_straddle_scales",
        "sm_90a",
        f"gemm:m=70,n=401,k=48,{TENSOR},{ALL},pow2=1",
        hopper(64, 48, cluster_n=2),
        marks=long,
    ),
]


@pytest.mark.parametrize(("arch", "problem", "form"), IN_REGISTERS)
def test_a_block_scales_its_own_outputs(tilewright, arch, problem, form):
    assert_one_launch(tilewright, arch, problem, form, leaves_partials=False)


@pytest.mark.parametrize(("arch", "problem", "form"), THROUGH_PARTIALS)
def test_the_last_block_to_arrive_scales_the_sum_of_the_partials(tilewright, arch, problem, form):
    assert_one_launch(tilewright, arch, problem, form, leaves_partials=True)


def test_nvfp4s_row_scales_reach_a_wave_that_has_two_blocks_of_out_side_by_side(tilewright):
    form = matrix(16, 64, 64, 1, 1, 1).replace("matrix", "matrix_packed") + ",waves_k=1"
    check(tilewright, "gfx942", "gemm:m=5,n=70,k=48,weights=nvfp4,out_dtype=fp8,block=32", form)


@pytest.mark.parametrize(
    ("arch", "tier", "problem"),
    [
        ("sm_90a", "hopper", "grouped_gemm:rows=9/0/1/6,n=72,k=400,act=silu"),
        ("sm_120", "matrix", "grouped_gemm:rows=16/0/3,n=72,k=400,layout=masked,max_rows=40"),
        ("gfx1201", "portable", "gemm:m=16,n=75,k=333"),
        pytest.param("sm_90a", "hopper", "grouped_gemm:rows=16/0/3,n=72,k=400,layout=masked,bias=1", marks=long),
        pytest.param("gfx942", "matrix", "grouped_gemm:rows=16/1/0/2,n=72,k=400,dtype=e4m3fn,act=silu", marks=long),
        pytest.param("sm_86", "matrix", "gemm:m=1,n=200,k=2256", marks=long),
        pytest.param("sm_75", "portable", "grouped_gemm:rows=16/1/0/2,n=72,k=400,dtype=e4m3fnuz", marks=long),
    ],
)
def test_up_to_sixteen_rows_read_the_weights_once_with_each_pair_of_scales(tilewright, arch, tier, problem):
    lines = [f"{problem},{pair}" for pair in PAIRS]
    results = tilewright.json("check", *lines, "--device", f"emu:{arch}", "--tier", tier)
    assert len(results) == len(PAIRS)
    for result in results:
        assert (result["ok"], result["tier"]) == (True, tier), result
        assert 1 <= result["operand_bytes_ratio"] <= 1.05, result


@pytest.mark.parametrize(
    ("arch", "form"),
    [("sm_89", matrix(8, 64, 256, 1, 4, 2)), ("sm_90a", hopper(8, 64, swap=1))],
    ids=["matrix", "hopper"],
)
def test_a_long_sum_of_fp8_products_is_as_accurate_as_with_block_scales(tilewright, arch, form):
    """The emulator truncates the accumulators of these instructions, as the cards do."""
    problem = "gemm:m=3,n=16,k=32768,out_dtype=fp32"
    by_channel = check(tilewright, arch, f"{problem},{CHANNEL}", form)["error"]
    assert by_channel < 2 * check(tilewright, arch, problem, form)["error"]


@pytest.mark.parametrize(
    ("arch", "keys", "form", "promotes"),
    [
        ("sm_90a", "act=silu,bias=1", hopper(128, 128, out_slots=1, cluster_n=2), True),
        ("gfx942", "bias=1", matrix(128, 256, 128, 2, 4, 1), False),
        pytest.param("sm_90a", "dtype=e4m3fnuz", hopper(256, 176), False, marks=long),
        pytest.param("sm_89", "bias=1", matrix(128, 128, 128, 2, 4, 3), True, marks=long),
        pytest.param("sm_100", "act=silu,bias=1", matrix(128, 128, 128, 2, 4, 4), False, marks=long),
    ],
)
def test_the_largest_tiles_fit_and_promote_only_where_the_unit_truncates(
    tilewright, tmp_path, arch, keys, form, promotes
):
    [code] = listings(tilewright, tmp_path, arch, f"gemm:m=1,n=4096,k=4096,{CHANNEL},{keys}", form)
    mmas = list(re.finditer(r"[HQ]G?MMA|v_mfma", code))
    main_loop = code[mmas[0].start() : mmas[-1].end()]
    assert bool(re.search(r"FADD|v_(pk_)?add_f32", main_loop)) == promotes
    assert not re.search(r"FMUL|FFMA|v_(pk_)?(mul|fmac?)_f32", main_loop)


@pytest.mark.parametrize(
    ("keys", "edit"),
    [
        (CHANNEL, "/value \\*= row.scale/d"),
        (CHANNEL, "/value \\*= scales.of/d"),
        (f"{CHANNEL},out_dtype=fp8,pow2=1", "s/power_of_two = Spec::kPow2/power_of_two = false/"),
        pytest.param("weights=nvfp4", "/value \\*= scales.of/d", marks=long),
    ],
    ids=["row", "column", "pow2", "nvfp4"],
)
def test_check_fails_an_epilogue_that_drops_a_step(tilewright, tmp_path, keys, edit):
    env = editing_compiler(tmp_path, edit)
    options = ["--device", "emu:sm_75", "--config", "gemm_" + portable(1, 1, 1)]
    result = tilewright("check", f"gemm:m=2,n=40,k=64,{keys}", *options, env=env, status=1)
    assert re.search(r"self-check failed on gemm:.* of out (is off by|has nan)", result.stderr)


@pytest.mark.parametrize("op", ["gemm:m=1", "grouped_gemm:rows=1/0"])
@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        (f"{CHANNEL},dtype=bf16", "dtype is bf16, but weights=fp8_channel needs FP8 activations"),
        ("weights=int4,dtype=fp8", "dtype is fp8, but weights=int4 needs bf16 or fp16 activations"),
        ("activations=tensor", "activations needs weights=fp8_tensor or fp8_channel, but weights is auto"),
        ("weights=mxfp4,activations=tensor", "activations needs weights=fp8_tensor or fp8_channel, but weights is mx"),
        (f"{TENSOR},activations=static", "activations is 'static'; expected one of token, tensor"),
        (f"{TENSOR},group=64", "group needs weights=int4, but weights is fp8_tensor"),
        ("weights=nvfp4,zeros=1", "zeros needs weights=int4, but weights is nvfp4"),
        ("weights=mxfp4,group=16", "group is 16, but mxfp4 has groups of 32"),
        ("weights=int4,group=24", "group is 24; expected a multiple of 16, or 0 for a whole row"),
        ("weights=int4,group=96", "k is 128, which is not whole groups of 96"),
        ("weights=fp8", "weights is 'fp8'; expected one of auto, fp8_tensor, fp8_channel"),
    ],
)
def test_formats_that_do_not_go_together_are_refused_by_name(tilewright, op, keys, cause):
    result = tilewright("check", f"{op},n=8,k=128,{keys}", "--device", "emu:sm_80", status=2)
    assert cause in result.stderr.replace('"', "'")
    assert result.stdout == ""
