"""The library declares the vendors' entry points itself. These tests hold them to the vendors' headers and files."""

import os
import re
from pathlib import Path

import pytest

from tests.support.environment import DEV_FOLDER, SOURCE_FOLDER, require, require_tool
from tests.support.program import Program

CUDA = Path(os.environ.get("CUDA_HOME") or "/usr/local/cuda")
HIP_HEADERS = DEV_FOLDER / "hip-headers"
ROCM = DEV_FOLDER / "hip"

# Two types agree if the calling convention can't tell them apart, and so do the things that they point to. We spell
# every handle and device address as void*, and every enum as int.
SAME_ABI = """
#include <cstddef>
#include <type_traits>

template <class Ours, class Theirs>
constexpr bool same_type() {
  if constexpr (std::is_void_v<Ours> || std::is_void_v<Theirs>) {
    return std::is_void_v<Ours> && std::is_void_v<Theirs>;
  } else if constexpr (std::is_same_v<Ours, void*> || std::is_same_v<Ours, const void*>) {
    return std::is_pointer_v<Theirs> || std::is_same_v<std::remove_cv_t<Theirs>, unsigned long long>;
  } else if constexpr (std::is_pointer_v<Ours>) {
    return std::is_pointer_v<Theirs> && same_type<std::remove_pointer_t<Ours>, std::remove_pointer_t<Theirs>>();
  } else {
    return sizeof(Ours) == sizeof(Theirs) && !std::is_pointer_v<Theirs> &&
           std::is_floating_point_v<Ours> == std::is_floating_point_v<Theirs>;
  }
}

template <class R, class... Ours, class S, class... Theirs>
constexpr bool same_abi(R (*)(Ours...), S (*)(Theirs...)) {
  return same_type<R, S>() && (same_type<Ours, Theirs>() && ...);
}

#define CHECK(member, symbol) static_assert(same_abi(decltype(Api::member.call){}, decltype(&symbol){}), #symbol);
#define FIELD(ours, theirs)                                                           \\
  static_assert(offsetof(HipProperties, ours) == offsetof(hipDeviceProp_t, theirs)); \\
  static_assert(sizeof(HipProperties::ours) == sizeof(hipDeviceProp_t::theirs));
using namespace tilewright;
"""

CUDA_FACTS = """
static_assert(Api::kOutOfMemory == CUDA_ERROR_OUT_OF_MEMORY && Api::kNoDevice == CUDA_ERROR_NO_DEVICE);
static_assert(Api::kNonBlockingStream == CU_STREAM_NON_BLOCKING);
static_assert(Api::kRelaxedCapture == CU_STREAM_CAPTURE_MODE_RELAXED);
static_assert(Api::kThreadLocalCapture == CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
static_assert(Api::kUntimedEvent == CU_EVENT_DISABLE_TIMING);
static_assert(Api::kMultiprocessors == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
static_assert(Api::kL2Bytes == CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
static_assert(Api::kMajor == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
static_assert(Api::kMinor == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
static_assert(Api::kMaxSharedBytes == CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
static_assert(Api::kIntegrated == CU_DEVICE_ATTRIBUTE_INTEGRATED && Api::kUsesMps == CU_DEVICE_ATTRIBUTE_MPS_ENABLED);
static_assert(Api::kSmThreads == CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR);
static_assert(Api::kSmSharedBytes == CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR);
static_assert(Api::kSmRegisters == CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR);
static_assert(Api::kSmBlocks == CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR);
static_assert(Api::kReservedSharedBytes == CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK);
static_assert(Api::kIllegalAddress == CUDA_ERROR_ILLEGAL_ADDRESS && Api::kLaunchFailed == CUDA_ERROR_LAUNCH_FAILED);
static_assert(Api::kFirstException == CUDA_ERROR_HARDWARE_STACK_ERROR);
static_assert(Api::kDynamicSharedBytes == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
TW_OPTIONAL_CUDA_ENTRY_POINTS(CHECK)
static_assert(Api::kProgrammaticSerialization == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION);
static_assert(sizeof(Api::LaunchAttribute) == sizeof(CUlaunchAttribute));
static_assert(offsetof(Api::LaunchAttribute, value) == offsetof(CUlaunchAttribute, value));
static_assert(offsetof(Api::LaunchConfig, block) == offsetof(CUlaunchConfig, blockDimX));
static_assert(offsetof(Api::LaunchConfig, shared_bytes) == offsetof(CUlaunchConfig, sharedMemBytes));
static_assert(offsetof(Api::LaunchConfig, stream) == offsetof(CUlaunchConfig, hStream));
static_assert(offsetof(Api::LaunchConfig, attributes) == offsetof(CUlaunchConfig, attrs));
static_assert(offsetof(Api::LaunchConfig, attribute_count) == offsetof(CUlaunchConfig, numAttrs));
static_assert(sizeof(tw::TensorMap) == sizeof(CUtensorMap) && alignof(tw::TensorMap) >= alignof(CUtensorMap));
static_assert(Api::kNoInterleave == CU_TENSOR_MAP_INTERLEAVE_NONE);
static_assert(Api::kPromoteTo128Bytes == CU_TENSOR_MAP_L2_PROMOTION_L2_128B);
static_assert(Api::kFillWithZeros == CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
static_assert(CU_TENSOR_MAP_DATA_TYPE_UINT8 == 0 && CU_TENSOR_MAP_DATA_TYPE_UINT16 == 1);
static_assert(CU_TENSOR_MAP_DATA_TYPE_UINT32 == 2 && CU_TENSOR_MAP_SWIZZLE_NONE == 0 && CU_TENSOR_MAP_SWIZZLE_32B == 1);
static_assert(CU_TENSOR_MAP_SWIZZLE_64B == 2 && CU_TENSOR_MAP_SWIZZLE_128B == 3);
"""

HIP_FACTS = """
static_assert(Api::kOutOfMemory == hipErrorOutOfMemory && Api::kNoDevice == hipErrorNoDevice);
static_assert(Api::kNonBlockingStream == hipStreamNonBlocking && Api::kRelaxedCapture == hipStreamCaptureModeRelaxed);
static_assert(Api::kThreadLocalCapture == hipStreamCaptureModeThreadLocal);
static_assert(Api::kUntimedEvent == hipEventDisableTiming);
static_assert(Api::kIllegalAddress == hipErrorIllegalAddress && Api::kLaunchFailed == hipErrorLaunchFailure);
static_assert(alignof(HipProperties) == alignof(hipDeviceProp_t));
FIELD(name, name)
FIELD(memory_bytes, totalGlobalMem)
FIELD(shared_bytes, sharedMemPerBlock)
FIELD(compute_units, multiProcessorCount)
FIELD(l2_bytes, l2CacheSize)
FIELD(arch, gcnArchName)
"""

NCCL_FACTS = """
static_assert(Api::kUint8 == ncclUint8 && Api::kFloat16 == ncclFloat16 && Api::kBfloat16 == ncclBfloat16);
static_assert(Api::kSum == ncclSum && ncclSuccess == 0);
static_assert(alignof(Api::UniqueId) == alignof(ncclUniqueId) && std::is_trivially_copyable_v<Api::UniqueId>);
static_assert(NCCL_VERSION(2, 14, 3) == 21403 && NCCL_VERSION(2, 8, 4) == 2804);
"""

# By the name in TW_<name>_ENTRY_POINTS: our header and struct, the vendor's header, and what else must hold.
DECLARATIONS = {
    "CUDA": ("backends/cuda/cuda_api.h", "CudaApi", CUDA / "include/cuda.h", CUDA_FACTS),
    "NVRTC": ("jit/nvrtc.h", "NvrtcApi", CUDA / "include/nvrtc.h", ""),
    "NCCL": ("engine/collectives/nccl_api.h", "NcclApi", CUDA / "include/nccl.h", NCCL_FACTS),
    "HIP": ("backends/hip/hip_api.h", "HipApi", HIP_HEADERS / "hip/hip_runtime_api.h", HIP_FACTS),
    "HIPRTC": ("jit/hiprtc.h", "RtcCalls", HIP_HEADERS / "hip/hiprtc.h", ""),
    "COMGR": ("jit/hiprtc.h", "ComgrApi", ROCM / "include/amd_comgr/amd_comgr.h", ""),
}


def compile_checks(name, extra="", status=0):
    ours, api, theirs, facts = DECLARATIONS[name]
    require(theirs.exists(), theirs.name)
    # hipMalloc has a template overload, unless this is defined.
    source = f"""
#define __HIP_PLATFORM_AMD__
#define __HIP_DISABLE_CPP_FUNCTIONS__
#include "{theirs}"
#include "{ours}"
#include "templates/common/tensor_map.h"
{SAME_ABI}
using Api = {api};
TW_{name}_ENTRY_POINTS(CHECK)
{facts}
{extra}
"""
    folders = (SOURCE_FOLDER, SOURCE_FOLDER / "src", HIP_HEADERS, CUDA / "include", *fmt_folders())
    includes = [f"-I{folder}" for folder in folders]
    compiler = Program(require_tool(os.environ.get("CXX") or "c++"))
    return compiler("-std=c++20", "-fsyntax-only", "-w", *includes, "-xc++", "-", stdin=source, status=status).stderr


def fmt_folders():
    return [Program(require_tool("pkg-config"))("--variable=includedir", "fmt").stdout.strip()]


def symbols_of(name):
    text = (SOURCE_FOLDER / "src" / DECLARATIONS[name][0]).read_text()
    table = re.search(rf"#define TW_{name}_ENTRY_POINTS\(X\)(.*\\\n)+.*", text)
    return re.findall(r"X\(\w+, (\w+)\)", table.group())


@pytest.mark.parametrize("name", DECLARATIONS)
def test_declarations_agree_with_the_vendors_header(name):
    assert compile_checks(name) == ""


def test_the_comparison_notices_a_wrong_declaration():
    errors = compile_checks("CUDA", "CHECK(device_memory, cuDeviceGet) CHECK(init, cuMemFree_v2)", status=1)
    assert len(re.findall("static.assert.* failed", errors)) == 2


@pytest.mark.parametrize("name", ["CUDA", "HIP"])
def test_symbols_are_the_versioned_ones(name):
    header = DECLARATIONS[name][2]
    require(header.exists(), header.name)
    renamed = set(re.findall(r"#\s*define\s+(\w+)\s+\S*(?:_v\d|R\d{4})\b", header.read_text()))
    assert renamed
    assert renamed & set(symbols_of(name)) <= {"cuEventElapsedTime"}


@pytest.mark.parametrize(
    ("name", "library"),
    [
        ("CUDA", CUDA / "lib64/stubs/libcuda.so"),
        ("NCCL", CUDA / "lib64/libnccl.so.2"),
        ("HIP", ROCM / "lib/libamdhip64.so"),
    ],
)
def test_the_vendors_library_exports_every_symbol(name, library):
    require(library.exists(), library.name)
    exported = Program(require_tool("nm"))("--dynamic", "--defined-only", library).stdout
    symbols = symbols_of(name)
    assert len(symbols) >= {"NCCL": 15}.get(name, 21)
    assert set(symbols) <= set(re.findall(r" [TW] (\w+)", exported))
