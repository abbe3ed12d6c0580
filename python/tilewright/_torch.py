"""What the extension needs of PyTorch. It is imported at the first of PyTorch's tensors."""

from collections.abc import Callable
from typing import Any

import torch
from torch.autograd import forward_ad

from tilewright._types import TORCH_NAMES

DTYPES = {ours: getattr(torch, theirs) for ours, theirs in TORCH_NAMES.items()}
# DLPack's numbers. PyTorch for ROCm calls its devices "cuda".
_GPU_PLATFORM, _GPU_TYPE = ("hip", 10) if torch.version.hip else ("cuda", 2)
_CPU_TYPE = 1
_INT32 = torch.iinfo(torch.int32)
_OTHER_TYPE_CODE = 3
_TYPE_CODES = {
    **dict.fromkeys([torch.int8, torch.int16, torch.int32, torch.int64], 0),
    torch.uint8: 1,
    **dict.fromkeys([torch.float16, torch.float32, torch.float64], 2),
    torch.bfloat16: 4,
    torch.float8_e4m3fn: 10,
    torch.float8_e4m3fnuz: 11,
    torch.float8_e5m2: 12,
}

untyped_storage, is_neg = torch.Tensor.untyped_storage, torch.Tensor.is_neg
data_ptr, nbytes = torch.UntypedStorage.data_ptr, torch.UntypedStorage.nbytes
is_grad_enabled = torch.is_grad_enabled
increment_versions = torch._C._increment_version
# torch.cuda.current_stream would take microseconds to wrap this address. A build with no GPUs lacks the function.
current_stream = getattr(torch._C, "_cuda_getCurrentRawStream", None)


def is_wrapper(kind: Any) -> bool:
    return kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def has_tangent(tensor: Any) -> bool:
    return forward_ad.unpack_dual(tensor).tangent is not None


def describe(tensor: Any) -> tuple[object, ...]:
    """A tensor's fields as DLPack has them, for a PyTorch that lacks DLPack's exchange API."""
    # Reading tensor.device and its type would take longer than all the rest.
    if tensor.is_cpu:
        device_type, index = _CPU_TYPE, 0
    elif tensor.is_cuda:
        device_type, index = _GPU_TYPE, tensor.get_device()
    else:
        raise BufferError(f"it is on {tensor.device}")
    dtype = tensor.dtype
    code = _TYPE_CODES.get(dtype, _OTHER_TYPE_CODE)
    return (tensor.shape, tensor.stride(), tensor.data_ptr(), device_type, index, code, dtype.itemsize * 8)


def cast(tensor: Any) -> Any:
    """On a GPU, int64 as int32 and a 16-bit float as fp32. Nothing is cached, so a graph's replay sees new values."""
    if tensor.dtype is not torch.int64:
        return tensor.to(torch.float32, memory_format=torch.contiguous_format)
    # Both limits are past every bound, so the kernels report them as they would the value itself.
    return tensor.clamp(_INT32.min, _INT32.max).to(torch.int32, memory_format=torch.contiguous_format)


def filled(value: Any, rows: int, rank: int, dtype_name: str, like: Any) -> Any:
    """A fill, which a graph can capture; torch.tensor would copy from the host."""
    return like.new_full([rows] + [1] * (rank - 1), value, dtype=DTYPES[dtype_name])


def place_of(device: Any) -> str:
    return f"{_GPU_PLATFORM}:{device.index}" if device.type == "cuda" else "cpu"


def _device_at(place: str) -> Any:
    return torch.device(place.replace("hip:", "cuda:"))


# Each allocator takes from the caching allocator on the current stream, where the kernels run too. So a workspace may
# be freed as soon as they are enqueued, and during a capture it comes from the graph's own pool.
def workspace_allocator(place: str) -> Callable[[int], object]:
    empty, dtype, device = torch.empty, torch.uint8, _device_at(place)
    return lambda size: empty(size, dtype=dtype, device=device)


def by_column(shape: list[Any], dtype: Any, device: Any, zeroed: bool) -> Any:
    """A column-major matrix, or a batch of them."""
    *batch, rows, columns = shape
    tensor = torch.empty_strided(shape, [rows * columns for _ in batch] + [1, rows], dtype=dtype, device=device)
    return tensor.zero_() if zeroed else tensor


def batch_by_column(batch: Any, columns: int, dtype: Any, device: Any, zeroed: bool) -> Any:
    """One column-major matrix, whose rows have the shape `batch`."""
    strides: list[Any] = []
    rows = 1
    for extent in batch[::-1]:
        strides, rows = [rows, *strides], rows * extent
    tensor = torch.empty_strided([*batch, columns], [*strides, rows], dtype=dtype, device=device)
    return tensor.zero_() if zeroed else tensor


def batch_allocator(
    shape: list[Any], dtype_name: str, place: str, column_major: bool, zeroed: bool
) -> Callable[[Any], object]:
    """Allocates from the shape of a batch, which stands in place of the first extent."""
    dense, dtype, device = torch.zeros if zeroed else torch.empty, DTYPES[dtype_name], _device_at(place)
    rest = tuple(shape[1:])
    if column_major:
        return lambda batch: batch_by_column(batch, rest[0], dtype, device, zeroed)
    return lambda batch: dense(*batch, *rest, dtype=dtype, device=device)


def allocator(
    shape: list[int | None], dtype_name: str, place: str, column_major: bool, zeroed: bool
) -> Callable[[int], object]:
    """Allocates from a count of rows, which stands where `shape` has None. Most cases are spelled out, for speed."""
    dense, strided = torch.zeros if zeroed else torch.empty, torch.empty_strided
    dtype, device = DTYPES[dtype_name], _device_at(place)
    match shape, column_major:
        case [None, columns], True if not zeroed:
            return lambda rows: strided((rows, columns), (1, rows), dtype=dtype, device=device)
        case _, True:
            return lambda rows: by_column([rows if each is None else each for each in shape], dtype, device, zeroed)
        case [None], _:
            return lambda rows: dense(rows, dtype=dtype, device=device)
        case [None, columns], _:
            return lambda rows: dense(rows, columns, dtype=dtype, device=device)
        case [None, heads, columns], _:
            return lambda rows: dense(rows, heads, columns, dtype=dtype, device=device)
        case [experts, None, columns], _:
            return lambda rows: dense(experts, rows, columns, dtype=dtype, device=device)
    return lambda rows: dense([rows if extent is None else extent for extent in shape], dtype=dtype, device=device)
