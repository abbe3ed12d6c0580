"""Every template goes through the vendors' own compilers: a spread by default, and everything in the long run."""

import itertools
import re
from pathlib import Path

import pytest

from tests.support.compilers import NVRTC_12, compiler_environment
from tests.support.environment import DEV_FOLDER, SOURCE_FOLDER, require, require_tool
from tests.support.program import Program

MATRIX_TARGETS = ["sm_80", "sm_86", "sm_89", "sm_90a", "sm_100", "sm_120", "gfx942", "gfx90a"]
MATRIX_TARGETS += ["sm_87", "sm_103", "sm_110", "sm_121", "gfx950", "gfx1100", "gfx1201"]
PORTABLE_TARGETS = ["sm_75", "gfx1030", *MATRIX_TARGETS]
# These have the instructions of gfx1100 or gfx1201, and some have fewer registers.
MORE_RADEONS = ["gfx1101", "gfx1102", "gfx1150", "gfx1151", "gfx1200"]

# Between them, an op's lines take each branch that its templates decide at compile time. The first has the sizes of a
# real model, so that its buckets reach every default tile; the rest are small, and make one binary of each kernel.
TILED_OPS = {
    "gemm": [
        "m=4096,n=7168,k=2048",
        "m=1,n=160,k=224,block=32,scales=column,dtype=e4m3fn",
        "m=1,n=4096,k=4096,dtype=bf16",
        "m=1,n=72,k=101,dtype=fp16,out_dtype=fp32",
        "m=1,n=192,k=200,block=64,dtype=e4m3fnuz,out_dtype=fp16",
        "m=1,n=14336,k=4096,act=silu,out_dtype=fp8",
        "m=1,n=200,k=256,dtype=bf16,act=gelu,bias=1",
        "m=1,n=4096,k=4096,weights=fp8_channel",
        "m=1,n=200,k=203,weights=fp8_tensor,dtype=e4m3fnuz,act=silu,bias=1,out_dtype=fp8,pow2=1",
        "m=1,n=4096,k=4096,weights=int4,zeros=1",
        "m=1,n=200,k=48,weights=nvfp4,dtype=fp16,act=silu,bias=1,out_dtype=fp8",
    ],
    "attention": [
        "heads=40,kv_heads=8,head_dim=128,q_lens=2048,kv_lens=2048",
        "heads=8,kv_heads=1,head_dim=64,window=32,sinks=1,softcap=50,dtype=fp16,q_lens=1,kv_lens=90",
        "heads=4,kv_heads=4,head_dim=192,v_dim=128,alibi=1,chunk=64,lse=1,deterministic=1,q_lens=40,kv_lens=40",
        "heads=6,kv_heads=2,head_dim=72,causal=0,kv_dtype=e4m3fn,align=2,out_dtype=fp32,q_lens=1,kv_lens=30",
        "heads=32,kv_heads=8,head_dim=128,kv_dtype=fp8,index=slots,top=64,q_lens=1,kv_lens=90",
        "heads=32,kv_heads=8,head_dim=128,index=packed,causal=0,window=9,window_right=9,q_lens=300,kv_lens=300",
        "heads=32,kv_heads=8,head_dim=128,index=slots,new_keys=1,mask=1,ragged_mask=1,q_lens=8,kv_lens=900",
    ],
    "decode": [
        "heads=32,kv_heads=8,head_dim=128,kv_lens=64x4096",
        "heads=128,kv_heads=1,head_dim=576,v_dim=512,v_in_k=1,page=64,kv_lens=4096",
        "heads=16,kv_heads=1,head_dim=576,v_dim=512,v_in_k=1,kv_dtype=fp8,q_len=2,kv_lens=150",
        "heads=32,kv_heads=2,head_dim=256,page=1,index=slots,index_dtype=int64,kv_dtype=e4m3fnuz,kv_lens=45",
        "heads=32,kv_heads=8,head_dim=128,out_dtype=fp8,pow2=1,kv_lens=90",
        "heads=128,kv_heads=1,head_dim=576,v_dim=512,v_in_k=1,page=64,top=2048,kv_lens=4096",
    ],
    "grouped_gemm": [
        "rows=4x1024,n=4096,k=7168",
        "rows=1/0,n=192,k=256,layout=masked,dtype=bf16",
        "rows=1/0,n=200,k=256,act=gelu_tanh,bias=1,bias_dtype=fp32,out_dtype=fp8,block=32,scales=column",
        "rows=1/0,n=200,k=256,weights=fp8_channel,activations=tensor,act=silu",
        "rows=1/0,n=200,k=2880,layout=masked,weights=mxfp4,dtype=fp16",
    ],
    "moe": [
        "tokens=64,experts=256,top_k=8,hidden=7168,inter=256,router=sigmoid",
        "tokens=1,experts=60,top_k=6,hidden=128,inter=64,dtype=bf16,local_experts=4,first_expert=12",
        "tokens=1,experts=32,top_k=4,hidden=2880,inter=2880,act=swiglu_oai,bias=1,router=given",
        "tokens=1,experts=128,top_k=8,hidden=2048,inter=768,weights=fp8_channel",
        "tokens=1,experts=8,top_k=2,hidden=202,inter=70,weights=fp8_tensor,activations=static,router=sigmoid",
        "tokens=1,experts=8,top_k=2,hidden=256,inter=128,pow2=1",
        "tokens=1,experts=32,top_k=4,hidden=2880,inter=2880,act=swiglu_oai,bias=1,weights=mxfp4",
    ],
}
# These have no hopper tier.
MATRIX_OPS = {
    "delta_rule": [
        "k_heads=16,heads=32,head_dim=128,v_dim=128,q_lens=4096",
        "k_heads=1,heads=3,head_dim=21,v_dim=13,dtype=fp16,q_lens=9/1",
        "k_heads=1,heads=1,head_dim=256,v_dim=256,q_lens=9/1",
    ],
    "indexer": [
        "heads=64,head_dim=128,top=2048,q_lens=2048,kv_lens=32768",
        "heads=32,head_dim=128,top=2048,dtype=bf16,q_lens=1,kv_lens=4096",
        "heads=3,head_dim=17,top=5,page=3,dtype=e4m3fnuz,index_dtype=int64,q_lens=1,kv_lens=300",
        "heads=70,head_dim=72,top=5,dtype=fp16,align=2,q_lens=1,kv_lens=300",
    ],
}
SMALL_OPS = {
    "activation": [
        "tokens=64,inter=14336",
        "tokens=1,inter=101,act=gelu,dtype=fp16",
        "tokens=1,inter=100,act=gelu_tanh",
        "tokens=64,inter=256,heads=16,act=sigmoid",
    ],
    "causal_conv": [
        "tokens=64,channels=8192",
        "tokens=1,channels=101,width=8,dtype=fp16",
        "tokens=9,channels=36,width=2",
    ],
    "convert_fp8": ["m=2112,k=7168,weights=1", "m=1,k=101,dtype=e4m3fnuz,out_dtype=e4m3fn,block=32,scales=column"],
    "repack": [
        "n=4096,k=14336,zeros=1",
        "n=40,k=101,group=0,experts=2",
        "n=4096,k=4096,zeros=1,layout=awq",
        "n=4096,k=4096,zeros=1,layout=gptq",
    ],
    "append_slots": ["sequences=64,table=1", "sequences=3,page=7,positions=1"],
    "embedding": ["tokens=64,hidden=4096", "tokens=1,hidden=101,dtype=fp16", "tokens=9,hidden=576,table_dtype=fp8"],
    "indexer_inputs": [
        "tokens=64,heads=64,head_dim=128,rotary_dim=64",
        "tokens=1,heads=3,head_dim=19,rotary_dim=6,pairs=adjacent,dtype=fp16,out_dtype=fp16,weights_dtype=fp32",
        "tokens=1,heads=3,head_dim=576,rotary_dim=0,out_dtype=e4m3fnuz,pow2=1",
    ],
    "merge": ["tokens=64,heads=32,v_dim=128", "tokens=1,heads=3,v_dim=17,dtype=fp32,out_dtype=fp16"],
    "qk_norm": [
        "tokens=64,q_width=6144,k_width=1024",
        "tokens=1,q_width=101,k_width=7,stage=measure,dtype=fp16",
        "tokens=64,q_width=768,k_width=128,stage=scale,shards=8",
    ],
    "quantize": [
        "m=64,k=7168",
        "m=2112,k=7168,weights=1,out_dtype=e4m3fn",
        "m=1,k=101,dtype=fp16,out_dtype=e4m3fnuz,block=32,scales=column",
        "m=64,k=7168,granularity=token",
        "m=1,k=101,dtype=fp32,block=7",
        "m=200,k=300,block=100,weights=1",
    ],
    "rmsnorm": [
        "tokens=64,hidden=7168,residual=1",
        "tokens=1,hidden=101,dtype=fp16",
        "tokens=64,hidden=16384,residual=1,out_dtype=fp8",
        "tokens=1,hidden=9001,residual=1,dtype=fp16,out_dtype=e4m3fnuz,block=32,scales=column",
        "tokens=64,hidden=16384,residual=1,out_dtype=fp8,granularity=token",
        "tokens=1,hidden=20001,out_dtype=fp8,granularity=token",
        "tokens=64,hidden=4096,out_dtype=fp8,granularity=static",
        "tokens=64,hidden=128,heads=48,gate=1,out_dtype=fp8",
    ],
    "rope": [
        "tokens=64,heads=32,kv_heads=8,head_dim=128",
        "tokens=1,heads=3,kv_heads=1,head_dim=72,v_dim=0,rotary_dim=18,pairs=adjacent,dtype=fp16,kv_dtype=fp8",
        "tokens=64,heads=32,kv_heads=8,head_dim=128,qk_norm=1,kv_dtype=fp8",
        "tokens=1,heads=3,kv_heads=1,head_dim=73,rotary_dim=18,pairs=adjacent,qk_norm=1",
        "tokens=64,heads=16,kv_heads=2,head_dim=512,qk_norm=1,zero_centered=1,v_norm=1,kv_dtype=fp8",
        "tokens=64,heads=16,kv_heads=0,head_dim=256,qk_norm=1",
    ],
    "route": ["tokens=64,experts=256,top_k=8,router=sigmoid,bias=1,groups=8", "tokens=1,experts=7,top_k=2"],
    "scale_add": ["tokens=64,hidden=7168", "tokens=1,hidden=101,heads=3,scale=table,add=0,dtype=fp16"],
    "sample": ["rows=64,vocab=128256,spread=1", "rows=1,vocab=1001,dtype=bf16,spread=1"],
    "softcap": ["rows=64,vocab=262144", "rows=1,vocab=1001"],
}


ALL_OPS = TILED_OPS | MATRIX_OPS | SMALL_OPS
TIERS = {
    "hopper": (TILED_OPS, ["sm_90a"]),
    "matrix": (TILED_OPS | MATRIX_OPS, MATRIX_TARGETS),
    "portable": (ALL_OPS, PORTABLE_TARGETS),
}


def problems_of(ops):
    return {f"{op}{number}": f"{op}:{line}" for op, lines in ops.items() for number, line in enumerate(lines)}


def spread():
    """Each line on one target of each tier. The vendors take turns, so every op meets both."""
    for tier, (ops, targets) in TIERS.items():
        by_vendor = [[target for target in targets if target.startswith(prefix)] for prefix in ("gfx", "sm_")]
        vendors = [itertools.cycle(each) for each in by_vendor if each]
        for (name, problem), vendor in zip(problems_of(ops).items(), itertools.cycle(vendors)):
            target = next(vendor)
            yield pytest.param(problem, tier, target, id=f"{name}-{tier}-{target}")


def compile_binaries(tilewright, problem, target, *flags, env=None):
    env = compiler_environment(tilewright, target) | (env or {})
    binaries = tilewright.json("compile", problem, "--target", target, *flags, env=env)
    assert binaries
    return binaries


def disassemble(file):
    if Path(file).suffix == ".cubin":
        return Program(require_tool(DEV_FOLDER / "cuda-tools/bin/nvdisasm"))("--print-code", file).stdout
    return Program(require_tool("llvm-objdump-22"))("--disassemble", file).stdout


def matrix_instructions(binary):
    listing = disassemble(binary["file"])
    assert "Invalid register" not in listing, "the compiler chose a register that the instruction can't encode"
    return set(re.findall(r"\b(?:[HQ]G?MMA[.\w]*|v_(?:mfma|wmma)_\w+)", listing))


def faults_of(tilewright, problem, tier, target, folder):
    binaries = compile_binaries(tilewright, problem, target, "--tier", tier, "--out", folder)
    assert {binary["tier"] for binary in binaries} == {tier}
    faults = [f"{each['config']} spills {each['spill_bytes']} bytes" for each in binaries if each["spill_bytes"]]
    faults += [f"{each['config']}: {warning}" for each in binaries for warning in each["warnings"]]
    if tier != "portable":
        # The others are helpers, which sort, route or add up splits.
        main_kernels = [binary for binary in binaries if binary["entry"].removesuffix("_packed").endswith(f"_{tier}")]
        assert main_kernels
        faults += [f"{each['config']} uses no matrix unit" for each in main_kernels if not matrix_instructions(each)]
    return [f"{problem}: {fault}" for fault in faults]


@pytest.mark.parametrize("op", TILED_OPS)
def test_amds_tiles_are_loaded_with_no_flat_instruction(tilewright, tmp_path, op):
    """A wait for shared memory would wait for those too, and nothing would overlap."""
    binaries = compile_binaries(tilewright, f"{op}:{TILED_OPS[op][1]}", "gfx942", "--out", tmp_path)
    code = "".join(disassemble(binary["file"]) for binary in binaries if binary["entry"].endswith("_matrix"))
    assert "global_load_dwordx4" in code
    assert not re.search(r"flat_load_dwordx[24]", code)


@pytest.mark.parametrize("tier", ["hopper", "matrix"])
@pytest.mark.parametrize("op", ["moe", "decode"])
def test_the_compiler_moves_no_access_ahead_of_the_wait_for_the_previous_kernel(tilewright, tmp_path, op, tier):
    """The emulator checks the source's order. ACQBULK is griddepcontrol.wait."""
    problem = f"{op}:{TILED_OPS[op][1]}"
    for binary in compile_binaries(tilewright, problem, "sm_90a", "--tier", tier, "--out", tmp_path):
        first = re.search(r"\b(ACQBULK|LDG|STG|ATOMG|UTMALDG|UTMASTG|LD\.E|ST\.E)", disassemble(binary["file"]))
        assert first[1] == "ACQBULK", binary["entry"]


def test_every_op_is_listed():
    assert {file.parent.name for file in SOURCE_FOLDER.glob("src/ops/**/op.cpp")} == set(ALL_OPS)


@pytest.mark.parametrize("op", SMALL_OPS)
def test_an_op_that_is_listed_as_small_has_no_matrix_tier(tilewright, op):
    result = tilewright("compile", f"{op}:{SMALL_OPS[op][0]}", "--target", "sm_80", "--tier", "matrix", status=1)
    assert "has no matrix-tier kernel" in result.stderr


@pytest.mark.parametrize(("problem", "tier", "target"), list(spread()))
def test_defaults_compile_with_no_spill_and_use_the_matrix_unit(tilewright, tmp_path, problem, tier, target):
    assert faults_of(tilewright, problem, tier, target, tmp_path) == []


@pytest.mark.long
@pytest.mark.parametrize(("tier", "target"), [(tier, target) for tier in TIERS for target in TIERS[tier][1]])
def test_every_line_compiles_cleanly_for_the_target(tilewright, tmp_path, tier, target):
    problems = problems_of(TIERS[tier][0]).values()
    assert [fault for each in problems for fault in faults_of(tilewright, each, tier, target, tmp_path)] == []


@pytest.mark.long
@pytest.mark.parametrize("target", MORE_RADEONS)
def test_other_radeons_compile_a_share_of_the_lines_cleanly(tilewright, tmp_path, target):
    problems = list(problems_of(TILED_OPS | MATRIX_OPS).values())[MORE_RADEONS.index(target) :: len(MORE_RADEONS)]
    assert [fault for each in problems for fault in faults_of(tilewright, each, "matrix", target, tmp_path)] == []


# sm_89 is the hard one: this version lacks its FP8 instruction.
@pytest.mark.parametrize(
    "target", ["sm_89", *(pytest.param(each, marks=pytest.mark.long) for each in ("sm_75", "sm_80", "sm_86", "sm_90a"))]
)
def test_nvrtc_12_compiles_every_op(tilewright, target):
    require(NVRTC_12.exists(), "NVRTC 12")
    problems = [f"{op}:{lines[1]}" for op, lines in ALL_OPS.items()]
    binaries = tilewright.json("compile", *problems, "--target", target, env={"TILEWRIGHT_NVRTC": NVRTC_12})
    assert {binary["problem"].split(":")[0] for binary in binaries} == set(ALL_OPS)
    assert {binary["compiler"] for binary in binaries} == {"NVRTC 12.2"}


@pytest.mark.parametrize(
    ("target", "dtype", "instruction"),
    [
        ("sm_89", "fp8", "QMMA.16832.F32.E4M3.E4M3"),
        ("sm_120", "fp8", "QMMA.16832.F32.E4M3.E4M3"),
        ("gfx942", "fp8", "v_mfma_f32_16x16x32_fp8_fp8"),
        ("gfx950", "fp8", "v_mfma_f32_16x16x128_f8f6f4"),
        ("gfx1201", "fp8", "v_wmma_f32_16x16x16_fp8_fp8"),
        ("sm_80", "fp8", "HMMA.16816.F32"),
        ("gfx950", "e4m3fnuz", "v_mfma_f32_16x16x32_f16"),
        ("gfx1100", "fp8", "v_wmma_f32_16x16x16_f16"),
        ("gfx942", "e4m3fn", "v_mfma_f32_16x16x16_f16"),
    ],
)
def test_fp8_is_multiplied_natively_only_in_the_cards_own_format(tilewright, tmp_path, target, dtype, instruction):
    binaries = compile_binaries(tilewright, f"gemm:m=1,n=7168,k=2048,dtype={dtype}", target, "--out", tmp_path)
    assert set().union(*map(matrix_instructions, binaries)) == {instruction}


@pytest.mark.parametrize(
    ("problem", "mma"),
    [
        ("gemm:m=1,n=2112,k=7168", "QGMMA"),
        ("gemm:m=1,n=4096,k=4096,dtype=bf16", "HGMMA"),
        ("grouped_gemm:rows=1/0,n=4096,k=7168", "QGMMA"),
        ("grouped_gemm:rows=1/0,n=192,k=256,layout=masked,dtype=bf16", "HGMMA"),
        (f"attention:{TILED_OPS['attention'][1]}", "HGMMA"),
        (f"decode:{TILED_OPS['decode'][1]}", "HGMMA"),
    ],
)
def test_the_hopper_tier_loads_with_tma_and_multiplies_with_wgmma(tilewright, tmp_path, problem, mma):
    binaries = compile_binaries(tilewright, problem, "sm_90a", "--tier", "hopper", "--out", tmp_path)
    main_kernels = [binary for binary in binaries if binary["entry"].endswith("_hopper")]
    assert main_kernels
    for binary in main_kernels:
        assert {name.split(".")[0] for name in matrix_instructions(binary)} == {mma}
        assert "UTMALDG" in disassemble(binary["file"])


@pytest.mark.parametrize(
    "features",
    [
        "head_dim=256,softcap=30,alibi=1,sinks=1",
        "head_dim=128,softcap=30,alibi=1,index=slots,index_dtype=int64",
        "head_dim=192,v_dim=128,kv_dtype=fp8,align=1",
    ],
)
def test_hoppers_two_warpgroups_have_registers_for_every_feature(tilewright, tmp_path, features):
    problem = f"decode:heads=128,kv_heads=1,kv_lens=512x2048,{features}"
    binaries = compile_binaries(tilewright, problem, "sm_90a", "--tier", "hopper")
    assert any("tile_rows=128" in binary["config"] for binary in binaries)
    assert faults_of(tilewright, problem, "hopper", "sm_90a", tmp_path) == []


def test_hoppers_softmax_runs_while_the_product_with_the_values_does(tilewright, tmp_path):
    """ptxas is free to move the wait for that MMA ahead of the softmax, and says nothing when it does."""
    problem = "attention:heads=128,kv_heads=1,head_dim=128,q_lens=1,kv_lens=9"
    config = "attention_hopper:tile_rows=128,tile_keys=128,stages=3,overlap=2"
    (binary,) = compile_binaries(tilewright, problem, "sm_90a", "--config", config, "--out", tmp_path)
    code = disassemble(binary["file"])
    between_waits = re.search(r"DEPBAR.LE gsb0, 0x1 (.*?)DEPBAR.LE gsb0, 0x0 ", code, re.DOTALL)[1]
    assert between_waits.count("MUFU.EX2") >= 64
    assert code.count("USETMAXREG") == 2
