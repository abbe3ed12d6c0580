"""The benchmarks declare cuBLASLt's entry points themselves. These tests hold them to NVIDIA's header and library."""

import os
import re

from tests.backends.gpu.vendor_declarations_test import CUDA, SAME_ABI
from tests.support.environment import SOURCE_FOLDER, require, require_tool
from tests.support.program import Program

OURS = SOURCE_FOLDER / "bench/peers/worker/cublaslt_api.h"
FACTS = """
static_assert(Api::kFp32 == CUDA_R_32F && Api::kFp16 == CUDA_R_16F && Api::kBf16 == CUDA_R_16BF);
static_assert(Api::kE4m3 == CUDA_R_8F_E4M3 && Api::kComputeFp32 == CUBLAS_COMPUTE_32F);
static_assert(Api::kTransposeA == CUBLASLT_MATMUL_DESC_TRANSA && Api::kTransposed == CUBLAS_OP_T);
static_assert(Api::kAScales == CUBLASLT_MATMUL_DESC_A_SCALE_POINTER);
static_assert(Api::kBScales == CUBLASLT_MATMUL_DESC_B_SCALE_POINTER);
static_assert(Api::kAScaleMode == CUBLASLT_MATMUL_DESC_A_SCALE_MODE);
static_assert(Api::kBScaleMode == CUBLASLT_MATMUL_DESC_B_SCALE_MODE);
static_assert(Api::kScalePer128 == CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F);
static_assert(Api::kScalePer128x128 == CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F);
static_assert(Api::kMaxWorkspaceBytes == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES);
static_assert(offsetof(Api::Heuristic, algorithm) == offsetof(cublasLtMatmulHeuristicResult_t, algo));
static_assert(offsetof(Api::Heuristic, status) == offsetof(cublasLtMatmulHeuristicResult_t, state));
"""


def test_declarations_agree_with_the_header():
    require((CUDA / "include/cublasLt.h").exists(), "cublasLt.h")
    source = f"""
#include <cublasLt.h>
#include "{OURS}"
{SAME_ABI}
using Api = peers::CublasLtApi;
TW_CUBLASLT_ENTRY_POINTS(CHECK)
{FACTS}
"""
    compiler = Program(require_tool(os.environ.get("CXX") or "c++"))
    includes = [f"-I{SOURCE_FOLDER / 'src'}", f"-I{CUDA / 'include'}"]
    assert compiler("-std=c++20", "-fsyntax-only", "-w", *includes, "-xc++", "-", stdin=source).stderr == ""


def test_the_library_exports_every_symbol():
    library = CUDA / "lib64/libcublasLt.so"
    require(library.exists(), library.name)
    symbols = set(re.findall(r"X\(\w+, (\w+)\)", OURS.read_text()))
    exported = Program(require_tool("nm"))("--dynamic", "--defined-only", library).stdout
    assert set() < symbols <= set(re.findall(r" T (\w+)", exported))
