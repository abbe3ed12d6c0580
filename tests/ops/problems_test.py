"""Problem lines through the program: the hard ones pass everywhere, and bad ones are refused by name."""

from pathlib import Path

import pytest

PROBLEMS = Path(__file__).with_name("problems.txt")
LINES = [line for line in PROBLEMS.read_text().splitlines() if line and not line.startswith("#")]
# Cards without a matrix tier, and ops that have no use for one.
PORTABLE = ("emu:gfx1030", "causal_conv:", "indexer_inputs:", "merge:", "qk_norm:", "rmsnorm:", "rope:", "sample:")


def assert_pass(tilewright, lines, device, tier=None):
    results = tilewright.json("check", *lines, "--device", device, *(["--tier", tier] if tier else []))
    assert len(results) == len(lines)
    for line, result in zip(lines, results, strict=True):
        best = "portable" if device in PORTABLE or line.startswith(PORTABLE) else "matrix"
        allowed = {best, "hopper"} if (device, best) == ("emu:sm_90a", "matrix") else {best}
        assert result["ok"], line
        assert result["tier"] in ({tier} if tier else {"simd"} if device == "cpu" else allowed), line


def test_every_hard_shape_passes_on_cpu(tilewright):
    assert_pass(tilewright, LINES, "cpu")


GPUS = ["emu:sm_80", "emu:sm_89", "emu:sm_90a", "emu:gfx90a", "emu:gfx942", "emu:gfx1030"]
GPUS += ["emu:sm_120", "emu:gfx950", "emu:gfx1100", "emu:gfx1201"]


@pytest.mark.parametrize("device", GPUS)
def test_each_hard_shape_passes_on_one_gpu(tilewright, device):
    assert_pass(tilewright, LINES[GPUS.index(device) :: len(GPUS)], device)


@pytest.mark.long
@pytest.mark.parametrize("device", GPUS)
def test_every_hard_shape_passes_on_every_gpu(tilewright, device):
    assert_pass(tilewright, LINES, device)


TILED = [line for line in LINES if not line.startswith(PORTABLE)]
# These rows share their kernels' source with the cards above, within other limits. sm_130 has no row.
MORE_GPUS = ["emu:sm_87", "emu:sm_103", "emu:sm_110", "emu:sm_121", "emu:sm_130", "emu:gfx1102"]


@pytest.mark.long
@pytest.mark.parametrize("device", MORE_GPUS)
def test_each_hard_shape_passes_on_one_more_gpu(tilewright, device):
    assert_pass(tilewright, TILED[MORE_GPUS.index(device) :: len(MORE_GPUS)], device)


@pytest.mark.long
def test_every_hard_shape_passes_on_hoppers_matrix_tier(tilewright):
    assert_pass(tilewright, TILED, "emu:sm_90a", "matrix")


@pytest.mark.parametrize("part", [0, *(pytest.param(part, marks=pytest.mark.long) for part in (1, 2))])
def test_hard_shapes_pass_on_the_hopper_tier(tilewright, part):
    # TMA can't load that row of 16-bit activations, so with 4-bit weights it is the matrix tier's.
    lines = [line for line in TILED if "k=101,weights=int4" not in line]
    lines = [line for line in lines if not line.startswith(("delta_rule:", "indexer:"))]
    assert_pass(tilewright, lines[part::3], "emu:sm_90a", "hopper")


@pytest.mark.long
def test_every_hard_shape_passes_on_the_portable_tier_with_waves_of_64(tilewright):
    assert_pass(tilewright, LINES, "emu:gfx942", "portable")


@pytest.mark.parametrize(
    ("line", "device"),
    [
        ("decode:heads=16,kv_heads=1,head_dim=576,v_dim=512,v_in_k=1,page=1,kv_lens=163/9", "emu:sm_80"),
        ("attention:heads=20,kv_heads=4,head_dim=128,q_lens=6/8/104/6,kv_lens=6/8/104/6", "emu:sm_90a"),
        ("attention:heads=17,kv_heads=1,head_dim=128,q_lens=6/1,kv_lens=6/30", "emu:sm_90a"),
        ("grouped_gemm:rows=3/0/0/1/0/2/0/1,n=512,k=896,dtype=e4m3fn", "emu:gfx942"),
    ],
    ids=["mla_with_one_ranks_heads", "five_heads_to_a_group", "over_sixteen_heads_to_a_group", "fn_experts_on_fnuz"],
)
def test_shapes_that_crashed_other_engines_run_on_the_matrix_tier(tilewright, line, device):
    assert_pass(tilewright, [line], device, "matrix")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("decode:heads=8,kv_heads=3,head_dim=64,kv_lens=5", "heads is 8, which is not a multiple of kv_heads, 3"),
        ("decode:heads=8,kv_heads=1,head_dim=584,kv_lens=5", "head_dim is 584; the limit is 576"),
        ("decode:heads=8,kv_heads=1,head_dim=4,kv_lens=5", "head_dim is 4; the minimum is 8"),
        ("decode:heads=8192,kv_heads=1,head_dim=64,kv_lens=5", "heads is 8192; the limit is 4096"),
        ("decode:heads=8,kv_heads=1,head_dim=64,v_dim=128,v_in_k=1,kv_lens=5", "v_dim (128) cannot exceed head_dim"),
        ("decode:heads=8,kv_heads=1,head_dim=64,kv_dtype=fp16,kv_lens=5", "kv_dtype is fp16; expected FP8 or dtype"),
        ("decode:heads=8,kv_heads=1,head_dim=64,softcap=1e-9,kv_lens=5", "softcap is 1e-09; expected 0, or at least"),
        ("decode:heads=8,kv_heads=1,head_dim=64,kv_lens=1073741825", "kv_lens is 1073741825; the limit is"),
        ("attention:heads=8,kv_heads=1,head_dim=64,q_lens=4/4,kv_lens=9", "q_lens has 2 sequences but kv_lens has 1"),
        ("attention:heads=8,kv_heads=1,head_dim=64,q_lens=4,kv_lens=3", "sequence 0 has 4 queries but only 3 keys"),
        ("attention:heads=4096,kv_heads=1,head_dim=64,q_lens=300000,kv_lens=0", "the limit on their product is"),
        ("indexer:heads=4,head_dim=64,top=-1,q_lens=1,kv_lens=3", "top is -1; the minimum is 0"),
        ("indexer:heads=4,head_dim=64,top=2,index=none,q_lens=1,kv_lens=3", "index=none needs top=0 and one sequence"),
        ("indexer:heads=4,head_dim=64,top=0,compact=1,q_lens=1,kv_lens=3", "compact=1 needs index=none"),
        ("indexer:heads=4,head_dim=64,top=2,q_lens=4,kv_lens=3", "sequence 0 has 4 queries but only 3 keys"),
        ("indexer:heads=4,head_dim=64,top=2,q_lens=1,kv_lens=3/3", "q_lens has 1 sequences but kv_lens has 2"),
        ("indexer_inputs:tokens=1,heads=4,head_dim=64,rotary_dim=66", "which is more than head_dim, 64"),
        ("indexer_inputs:tokens=1,heads=4,head_dim=64,out_dtype=bf16,pow2=1", "needs an FP8 out_dtype"),
        ("delta_rule:k_heads=3,heads=8,head_dim=8,v_dim=8,q_lens=1", "heads is 8, which is not a multiple of k_heads"),
        ("delta_rule:k_heads=1,heads=1,head_dim=264,v_dim=8,q_lens=1", "head_dim is 264; the limit is 256"),
        ("gemm:m=1,n=0,k=8", "n is 0; the minimum is 1"),
        ("gemm:m=1,n=8,k=8,block=48", "block is '48'; expected one of 32, 64, 128"),
        ("grouped_gemm:rows=4097x1,n=8,k=8", "rows lists 4097 experts; the limit is 4096"),
        ("grouped_gemm:rows=9/1,n=8,k=8,layout=masked,max_rows=4", "max_rows is 4 but an expert has 9 rows"),
        ("grouped_gemm:rows=9/1,n=8,k=8,max_rows=16", "max_rows needs layout=masked"),
        ("moe:tokens=1,experts=4,top_k=5,hidden=8,inter=8", "top_k is 5 but there are only 4 experts"),
        ("moe:tokens=1,experts=4,top_k=1,hidden=8,inter=8,first_expert=2", "plus local_experts (4) exceeds experts"),
        ("moe:tokens=1,experts=4,top_k=1,hidden=8,inter=8,out_dtype=fp32", "out_dtype is fp32; expected bf16 or fp16"),
    ],
)
def test_a_bad_line_is_refused_by_name(tilewright, line, cause):
    result = tilewright("check", line, "--device", "cpu", status=2)
    assert cause in result.stderr.replace('"', "'")
    assert "problem: " + line.partition(":")[0] in result.stderr
    assert result.stdout == ""
