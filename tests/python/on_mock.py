"""What gpu_test.py runs in a process that has the mock drivers."""

import ctypes
import sys
from pathlib import Path

import numpy as np
import pytest

import tilewright
from tests.python.producers import CUDA, ROCM, Producer

PLATFORM, SITE, STEP = sys.argv[1:]
CARD = 1
CACHE = np.zeros((1, 1, 1, 32), np.float16)
# q, k, v, kv_lens and block_table.
ARRAYS = (CACHE[0], CACHE, CACHE, np.zeros(1, np.int32), np.zeros((1, 1), np.int32))


def on_card(array, card=CARD):
    return Producer(array, device=(CUDA if PLATFORM == "cuda" else ROCM, card))


def create_stream(card):
    """The driver refuses a launch on a stream of another card, which shows that a stream reached it."""
    stream = ctypes.c_void_p()
    if PLATFORM == "cuda":
        driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
        driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), card)
        driver.cuCtxPushCurrent_v2(context)
        assert driver.cuStreamCreate(ctypes.byref(stream), 1) == 0
    else:
        driver = ctypes.CDLL("libamdhip64.so.6")
        driver.hipSetDevice(card)
        assert driver.hipStreamCreateWithFlags(ctypes.byref(stream), 1) == 0
    return stream.value


def run_decode_on_host(head_dim):
    driver = ctypes.CDLL("libcuda.so.1" if PLATFORM == "cuda" else "libamdhip64.so.6")
    driver.mock_state.restype = ctypes.c_void_p
    ctypes.CDLL("libhost_decode.so").run_decode_on_host(ctypes.c_void_p(driver.mock_state()), head_dim)


def compile_kernels():
    with pytest.raises(tilewright.DeviceError, match="self-check failed"):
        tilewright.decode(*map(on_card, ARRAYS), out=on_card(ARRAYS[0].copy()))
    assert "torch" not in sys.modules
    print(Path("/proc/self/maps").read_text())


def launch_with_other_tensors(own_stream, other_stream):
    tensors, out = [on_card(array) for array in ARRAYS], on_card(ARRAYS[0].copy())
    run_decode_on_host(CACHE.shape[-1])
    with pytest.raises(TypeError, match=r"workspace is missing; this call needs \d+ bytes"):
        tilewright.decode(*tensors, out=out)
    run_decode_on_host(0)
    (plan,) = tilewright.plans()
    assert plan.device == f"{PLATFORM}:{CARD}"
    memory = np.empty(plan.workspace_bytes, np.uint8)
    tilewright.decode(*tensors, out=out, workspace=on_card(memory), stream=own_stream)
    assert out.streams == [None, own_stream]
    with pytest.raises(tilewright.DeviceError):
        tilewright.decode(*tensors, out=out, workspace=on_card(memory), stream=other_stream)
    with pytest.raises(ValueError, match=f"workspace is on {PLATFORM}:0, but q is on {PLATFORM}:1"):
        tilewright.decode(*tensors, out=out, workspace=on_card(memory, 0))


def launch_with_pytorch(own_stream, other_stream):
    import torch

    class OnCard(torch.Tensor):
        __dlpack_c_exchange_api__ = None
        device, is_cpu, is_cuda = torch.device("cuda", CARD), False, True

        def get_device(self):
            return CARD

    def allocate(*shape, dtype, device):
        assert device == OnCard.device
        allocations.append(shape)
        return torch.zeros(shape, dtype=dtype).as_subclass(OnCard)

    allocations, current_streams = [], {CARD: own_stream}
    torch.version.hip = "6.3" if PLATFORM == "hip" else None
    torch._C._cuda_getCurrentRawStream = current_streams.__getitem__
    torch.empty = allocate
    tensors = [torch.from_numpy(array).as_subclass(OnCard) for array in ARRAYS]
    tilewright.decode(*tensors)
    (plan,) = tilewright.plans()
    assert allocations == [(1, 1, 32), (plan.workspace_bytes,)]
    # A GPU's conversions are PyTorch's own, so that they join its stream and its graphs.
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        tilewright.decode(tensors[0][None], *tensors[1:3], tensors[3].long(), tensors[4])
        with pytest.raises(ValueError, match="k_scale was given, but applies only with kv_dtype=fp8"):
            tilewright.decode(*tensors, k_scale=0.5)
    assert allocations[2] == (1, 1, 1, 32)
    assert {"aten::clamp", "aten::new_full"} <= {event.name for event in profile.events()}
    current_streams[CARD] = other_stream
    with pytest.raises(tilewright.DeviceError):
        tilewright.decode(*tensors)


sys.path.append(SITE)
if STEP == "compile":
    compile_kernels()
else:
    assert tilewright.devices()[0] == "cuda:0"
    streams = create_stream(CARD), create_stream(0)
    launch_with_other_tensors(*streams)
    launch_with_pytorch(*streams)
    print("launched")
