"""The types in the public signatures."""

import numbers
import sys
from collections.abc import Callable
from typing import Any, Literal, Protocol, TypeAlias, TypeVar


class Tensor(Protocol):
    """Anything that exports DLPack."""

    @property
    def __dlpack__(self) -> Callable[..., Any]: ...


# A number does for a scale that has one value.
Scale = Tensor | float
T = TypeVar("T", bound=Tensor)
# A tensor, or with an FP8 output the pair of it and its scales. PyTorch's dtypes all have one type, so overloads could
# not tell the two apart.
Output: TypeAlias = T | Any
# Memory on the tensors' device, or a function that returns so many bytes of it.
Workspace = Tensor | Callable[[int], Tensor]
# "bf16", "fp16", "fp32", "e4m3fn" or "e4m3fnuz", or PyTorch's dtype for one of those. "fp8" is the device's own format.
DType = object
# What a gate goes through before it multiplies the up projection. The last is gpt-oss's, which also clamps both.
Activation = Literal["silu", "gelu", "gelu_tanh", "swiglu_oai"]
ScaleOrder = Literal["row", "column"]
# FP8 weights with one scale in all, or with one for each row.
Fp8Weights = Literal["fp8_tensor", "fp8_channel"]

TORCH_NAMES = {
    "bf16": "bfloat16",
    "fp16": "float16",
    "fp32": "float32",
    "e4m3fn": "float8_e4m3fn",
    "e4m3fnuz": "float8_e4m3fnuz",
    "int32": "int32",
    "int64": "int64",
    "uint8": "uint8",
}
_OUR_NAMES = {theirs: ours for ours, theirs in TORCH_NAMES.items()}


def dtype_name(dtype: object) -> str:
    """Our name for a dtype, given ours, PyTorch's or NumPy's."""
    name = str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")
    return _OUR_NAMES.get(name, name)


def is_torch_type(kind: type) -> bool:
    return issubclass(kind, getattr(sys.modules.get("torch"), "Tensor", ()))


def is_number_type(kind: type) -> bool:
    return kind is not bool and issubclass(kind, numbers.Real)


def is_immutable_type(kind: type) -> bool:
    """These libraries share memory among values that they assume never change, but don't export it as read-only."""
    return kind.__module__.partition(".")[0] in ("jax", "jaxlib", "tensorflow")
