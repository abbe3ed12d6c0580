"""Decides how arguments that the library would refuse become its tensors: batches, dtypes, numbers, flat caches.

torch.compile traces `batch_rank` and `is_batched` too, so they use only plain Python.
"""

from collections.abc import Sequence
from typing import Any

from tilewright import _core
from tilewright._description import Keys
from tilewright._errors import ArgumentTypeError
from tilewright._signature import Operand, Signature

Shapes = Sequence[tuple[Any, ...] | None]

# The dtypes that a small input may have in place of each of these.
_CASTS = {"int32": ("int64",), "fp32": ("bf16", "fp16")}


def adaptation(signature: Signature, makes_tensors: bool, views: list[Any], settings: Keys) -> _core.Adaptation:
    """`makes_tensors` is whether there is an allocator for the device. The views are those of `Op.route`."""
    shapes = [None if view is None or view[0] == "number" else view[1] for view in views]
    rank = batch_rank(signature, shapes, _is_matrix(signature, views, settings))
    casts, batched, numbers, flat_caches = [], [], [], []
    for place, (operand, view) in enumerate(zip(signature.operands, views, strict=True)):
        if view is None:
            continue
        if view[0] == "number":
            check_takes_number(signature, operand, makes_tensors)
            numbers.append((place, operand.form.type, operand.number_rank, operand.name in signature.by_row))
            continue
        if operand.is_small_input and view[0] in _CASTS.get(operand.form.type, ()):
            casts.append(place)
        if is_batched(signature, operand, len(view[1]), rank):
            batched.append((place, operand.is_input, operand.name in signature.broadcast))
        if len(view[1]) == operand.flat_rank:
            flat_caches.append(place)
    return _core.Adaptation(rank, casts, batched, numbers, flat_caches)


def check_takes_number(signature: Signature, operand: Operand, makes_tensors: bool = True) -> None:
    if not operand.number_rank:
        signature.refuse(f"{operand.name} is a number; expected a tensor", ArgumentTypeError)
    if not makes_tensors:
        signature.refuse(f"{operand.name} is a number, which on a GPU needs PyTorch's tensors", ArgumentTypeError)


def batch_rank(signature: Signature, shapes: Shapes, prefers_matrix: bool = False) -> int:
    """How many leading dimensions of the first tensor are the call's rows. The other row tensors have the same."""
    first, first_shape = signature.operands[0], shapes[0] or ()
    choices = [len(first_shape) - rank + 1 for rank in first.row_ranks if rank <= len(first_shape)]
    for choice in choices if prefers_matrix else choices[::-1]:
        if _misfit(signature, shapes, choice) is None:
            return choice
    # The library's error is then the more precise.
    if not choices or 1 in choices:
        return 1
    place = _misfit(signature, shapes, choices[-1]) or 0
    operand = signature.operands[place]
    signature.refuse(
        f"{operand.name} has the shape {list(shapes[place] or ())}; expected {operand.row_ranks[-1] + choices[-1] - 1} "
        f"dimensions, since {first.name} has the shape {list(first_shape)}"
    )


def is_batched(signature: Signature, operand: Operand, rank: int, batch_rank: int) -> bool:
    if batch_rank == 1 or not operand.row_ranks:
        return False
    return rank >= batch_rank if operand.name in signature.broadcast else rank - batch_rank + 1 in operand.row_ranks


def _misfit(signature: Signature, shapes: Shapes, batch_rank: int) -> int | None:
    """The place of a tensor that has too few or too many dimensions for such a batch."""
    for place, (operand, shape) in enumerate(zip(signature.operands, shapes, strict=True)):
        if shape is None or not operand.row_ranks or operand.may_be_single:
            continue
        if len(shape) - batch_rank + 1 not in operand.row_ranks:
            return place
    return None


def _is_matrix(signature: Signature, views: list[Any], settings: Keys) -> bool:
    """Whether to read [a, b, hidden] as a batch of rows, and not as heads, of which each count would need a plan.

    The results are the same, but for the shape of an FP8 output's scales.
    """
    if "heads" in settings:
        return bool(settings["heads"] == 0)
    rows = [view for each, view in zip(signature.operands, views, strict=True) if view is not None and each.row_ranks]
    dtypes = [str(settings.get("out_dtype")), *(view[0] for view in rows)]
    if any(dtype.startswith(("fp8", "e4m3")) for dtype in dtypes):
        return False
    tensors = [view for view in rows if view[0] != "number"]
    return all(len(shape) == 3 and strides[0] == shape[1] * strides[1] for _, shape, strides, _ in tensors)
