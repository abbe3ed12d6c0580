"""The types in the public signatures."""

import sys
from collections.abc import Callable
from typing import Any, Protocol, TypeVar


class Tensor(Protocol):
    """Anything that exports DLPack."""

    @property
    def __dlpack__(self) -> Callable[..., Any]: ...


T = TypeVar("T", bound=Tensor)
# Memory on the tensors' device, or a function that returns so many bytes of it.
Workspace = Tensor | Callable[[int], Tensor]
# "bf16", "fp16", "fp32", "e4m3fn" or "e4m3fnuz", or PyTorch's dtype for one of those.
DType = object


def is_torch_type(kind: type) -> bool:
    return issubclass(kind, getattr(sys.modules.get("torch"), "Tensor", ()))


def is_immutable_type(kind: type) -> bool:
    """These libraries share memory among values that they assume never change, but don't export it as read-only."""
    return kind.__module__.partition(".")[0] in ("jax", "jaxlib", "tensorflow")
