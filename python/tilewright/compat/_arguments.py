"""Checks and conversions that every drop-in needs. None of them reads a tensor's values.

A whole call has about 10 µs, of which making one view takes a tenth. So these do nothing to a tensor that is right
already, and format no message until it is needed.
"""

import re
from collections.abc import Callable, Collection, Mapping
from typing import ParamSpec, TypeVar

import torch

from tilewright import ArgumentError, ArgumentTypeError, UnsupportedError

P = ParamSpec("P")
R = TypeVar("R")

HALF = (torch.bfloat16, torch.float16)
FP8 = (torch.float8_e4m3fn, torch.float8_e4m3fnuz)
WIDE = (*HALF, torch.float32)
NARROW = (*HALF, *FP8)
INDICES = (torch.int32, torch.int64, torch.uint32)
UNLIMITED = 1 << 30  # a side of a window that hides nothing
REFUSALS = (ArgumentError, UnsupportedError)

# Any word of a message may name a tensor, except in these phrases.
_NAME = re.compile(r"\b(?!a (?!is|has|have|cannot)|slots in|up to)\w+")


def unsupported(what: str) -> UnsupportedError:
    return UnsupportedError(f"{what} is not supported")


def refuse_if(condition: object, what: str) -> None:
    if condition:
        raise unsupported(what)


def refuse_given(**arguments: object) -> None:
    """Refuses each of the arguments that is neither None nor False."""
    for name, value in arguments.items():
        if value is not None and value is not False:
            raise unsupported(name)


def check_tensor(
    name: str, tensor: torch.Tensor, ranks: Collection[int] = (), dtypes: Collection[torch.dtype] = ()
) -> None:
    if not isinstance(tensor, torch.Tensor):
        raise ArgumentTypeError(f"{name} is {type(tensor).__name__}; expected a PyTorch tensor")
    if ranks and tensor.dim() not in ranks:
        raise ArgumentError(f"{name} has {tensor.dim()} dimensions; expected {' or '.join(map(str, ranks))}")
    if dtypes and tensor.dtype not in dtypes:
        raise UnsupportedError(f"{name} is {tensor.dtype}, which is not supported; use {' or '.join(map(str, dtypes))}")


def check_shape(name: str, tensor: torch.Tensor, shape: tuple[int, ...], source: str) -> None:
    """`source` names the arguments that the shape follows from."""
    if not isinstance(tensor, torch.Tensor) or tensor.shape != shape:
        check_tensor(name, tensor)
        raise ArgumentError(f"{name} has the shape {list(tensor.shape)}; expected {list(shape)}, from {source}")


def check_device(name: str, tensor: torch.Tensor, other_name: str, other: torch.Tensor) -> None:
    """For a tensor that PyTorch works on before the library sees it."""
    if tensor.device != other.device:
        raise ArgumentError(f"{name} is on {tensor.device} but {other_name} is on {other.device}")


def as_indices(name: str, tensor: torch.Tensor, rank: int = 1) -> torch.Tensor:
    if isinstance(tensor, torch.Tensor) and tensor.dtype is torch.int32 and tensor.dim() == rank:
        return tensor.contiguous()
    check_tensor(name, tensor, (rank,), INDICES)
    # The package narrows int64 itself, and lets no value wrap round into a valid index.
    return (tensor if tensor.dtype is torch.int64 else tensor.int()).contiguous()


def as_float32(name: str, tensor: torch.Tensor | None, rank: int = 1) -> torch.Tensor | None:
    if tensor is None:
        return None
    check_tensor(name, tensor, (rank,), WIDE)
    return (tensor if tensor.dtype is torch.float32 else tensor.float()).contiguous()


def renamed(error: Exception, names: Mapping[str, str]) -> Exception:
    """One of the package's refusals, which now calls its arguments what the drop-in's caller calls them."""
    fault, newline, problem = str(error).partition("\n")
    return type(error)(_NAME.sub(lambda name: names.get(name[0], name[0]), fault) + newline + problem)


def with_names(function: Callable[P, R], **names: str) -> Callable[P, R]:
    """The function, with its refusals `renamed`. Passing the arguments on costs up to a microsecond."""

    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return function(*args, **kwargs)
        except REFUSALS as error:
            raise renamed(error, names) from None

    return call
