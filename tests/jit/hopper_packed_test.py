"""What ptxas makes of the hopper tier's GEMM for 4-bit weights. The emulator can't see it."""

import re

import pytest

from tests.jit.templates_test import compile_binaries, disassemble
from tests.support.compilers import NVRTC_12
from tests.support.environment import require

LONG = pytest.mark.long
COMPILERS = ["default", "nvrtc_12"]


def main_kernels(tilewright, folder, compiler, problem, *flags):
    """The instructions and labels of each, once it is known to be clean."""
    require(compiler == "default" or NVRTC_12.exists(), "NVRTC 12")
    env = {} if compiler == "default" else {"TILEWRIGHT_NVRTC": NVRTC_12}
    binaries = compile_binaries(tilewright, problem, "sm_90a", *flags, "--out", folder, env=env)
    binaries = [binary for binary in binaries if binary["entry"] == "gemm_hopper_packed"]
    assert binaries
    for binary in binaries:
        # ptxas warns when it serialises wgmma.
        assert (binary["spill_bytes"], binary["warnings"]) == (0, []), binary["config"]
        lines = re.findall(r"^(\.L\w+):|^\s+/\*\w+\*/\s+(?:@\S+ )?(.*?) *;", disassemble(binary["file"]), re.MULTILINE)
        yield [label or instruction for label, instruction in lines]


def main_loop(lines):
    """From the label before the first wgmma to the branch back to it."""
    wgmmas = [number for number, line in enumerate(lines) if line.startswith("HGMMA")]
    for end in range(wgmmas[-1], len(lines)):
        if (branch := re.match(r"BRA.*\((\.L\w+)\)", lines[end])) and (start := lines.index(branch[1])) < wgmmas[0]:
            return [line for line in lines[start : end + 1] if not line.startswith(".L")]
    raise AssertionError("the wgmmas are in no loop")


def overlapped_instructions(loop):
    """Those of one steady iteration that write registers while wgmmas are in flight, which must not own them."""
    groups = [set()]  # the A registers of each group in flight, and then of the open one
    overlapped = []
    for number, line in enumerate(2 * loop):
        if wgmma := re.match(r"HGMMA\S+ R\d+, R(\d+)", line):
            groups[-1] |= set(range(int(wgmma[1]), int(wgmma[1]) + 4))
            groups += [set()] if "gsb0" in line else []
        elif wait := re.match(r"WARPGROUP.DEPBAR.LE gsb0, 0x(\d)", line):
            groups = groups[-1 - int(wait[1]) :]
        elif write := re.match(r"(\S+) R(\d+),", line):
            width = 4 if ".128" in write[1] else 2 if re.search(r"\.64|\.WIDE|CS2R$", write[1]) else 1
            owned = set().union(*groups)
            assert owned.isdisjoint(range(int(write[2]), int(write[2]) + width)), line
            overlapped += [line] if owned and number >= len(loop) else []
    return overlapped


@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.parametrize(
    ("weights", "tile_m", "tile_n", "tile_k", "limit"),
    [
        ("int4", 128, 256, 128, 3.0),
        pytest.param("int4,zeros=1,dtype=fp16", 16, 256, 256, 2.8, marks=LONG),
        pytest.param("mxfp4", 16, 128, 256, 4.0, marks=LONG),
        pytest.param("nvfp4", 8, 256, 256, 3.1, marks=LONG),
        pytest.param("nvfp4,dtype=fp16", 16, 256, 256, 2.8, marks=LONG),
    ],
)
def test_weights_are_dequantised_beside_the_wgmmas_and_never_into_their_registers(
    tilewright, tmp_path, compiler, weights, tile_m, tile_n, tile_k, limit
):
    """`limit` is that of a thread's instructions for each of its weights."""
    config = f"gemm_hopper_packed:tile_m={tile_m},tile_n={tile_n},tile_k={tile_k},stages=4,cluster_n=1"
    problem = f"gemm:m=1,n=4096,k=4096,weights={weights}"
    (lines,) = main_kernels(tilewright, tmp_path, compiler, problem, "--config", f"{config},blocks_per_unit=0")
    loop = main_loop(lines)
    products = [line for line in loop if re.match(r"HMUL2|HFMA2", line)]
    assert len(products) >= tile_n * tile_k / 256 / 2
    assert set(products) <= set(overlapped_instructions(loop))
    assert len(loop) <= limit * tile_n * tile_k / 256
    assert any(line.startswith("UTMALDG") for line in lines)


@LONG
@pytest.mark.parametrize(
    ("compiler", "problem"),
    [
        ("default", "gemm:m=1024,n=8192,k=2048,weights=nvfp4"),
        ("nvrtc_12", "gemm:m=512,n=14336,k=4096,weights=int4,zeros=1,act=silu"),
        ("nvrtc_12", "gemm:m=32,n=8192,k=2880,weights=mxfp4,dtype=fp16"),
        ("default", "moe:tokens=256,experts=8,top_k=4,hidden=2880,inter=2880,act=swiglu_oai,bias=1,weights=mxfp4"),
    ],
)
def test_every_buckets_default_compiles_cleanly(tilewright, tmp_path, compiler, problem):
    for lines in main_kernels(tilewright, tmp_path, compiler, problem, "--tier", "hopper"):
        assert overlapped_instructions(main_loop(lines))


@LONG
@pytest.mark.parametrize(
    ("problem", "tile_m", "tile_k", "split"),
    [
        ("grouped_gemm:rows=1,n=256,k=256,out_dtype=fp8", 64, 256, 1),
        ("moe:tokens=1,experts=4,top_k=2,hidden=256,inter=256", 128, 128, 0),
    ],
)
def test_the_widest_tiles_have_registers_for_a_full_epilogue(tilewright, tmp_path, problem, tile_m, tile_k, split):
    params = f"tile_m={tile_m},tile_n=256,tile_k={tile_k},stages=3,cluster_n=1,blocks_per_unit={split}"
    config = f"{problem.partition(':')[0]}_hopper_packed:{params}"
    assert list(main_kernels(tilewright, tmp_path, "default", f"{problem},weights=nvfp4,bias=1", "--config", config))
