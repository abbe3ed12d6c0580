"""Registers the custom ops `torch.ops.tilewright.*`.

Tracing one of the package's functions imports this. Import it yourself only to load a program that was saved with the
ops in it. Each op writes into tensors that it is given and returns nothing, so the compiler plans all the memory.
"""

from collections.abc import Callable
from typing import Any

import torch

from tilewright import _ops, _torch
from tilewright._devices import device_for
from tilewright._errors import ArgumentTypeError
from tilewright._planner import Op
from tilewright._signature import FP8, Keys, Operand, Signature, View

__all__: list[str] = []

_DTYPE_NAMES = {dtype: name for name, dtype in _torch.DTYPES.items()}
# The kernels need a stride of 1 where the caller had one, so the compiler must not choose layouts of its own.
_KEEP_STRIDES = getattr(torch.Tag, "needs_exact_strides", torch.Tag.needs_fixed_stride_order)
_library = torch.library.Library("tilewright", "DEF")


def trace(
    signature: Signature, tensors: tuple[Any, ...], values: tuple[Any, ...], stream: object, softmax_scale: object
) -> Any:
    """Does what `call` does, in PyTorch's own terms."""
    if stream is not None:
        signature.refuse("stream is not for PyTorch's tensors, which use the current stream")
    values = tuple(
        [_DTYPE_NAMES.get(value, str(value)) if isinstance(value, torch.dtype) else value for value in values]
    )
    views = {}
    for operand, tensor in zip(signature.operands, tensors, strict=True):
        if tensor is not None:
            views[operand.name] = _view_of(signature, operand, tensor)
    options = {option.name: value for option, value in zip(signature.options, values, strict=True) if value is not None}
    device = tensors[0].device
    keys = signature.gather(views, options, _fp8_format(device) if signature.dtypes.get("out_dtype") == FP8 else "")

    arguments, results = [], []
    for operand, tensor in zip(signature.operands, tensors, strict=True):
        if operand.role == "returned":
            tensor = _allocate(signature, operand, keys, device) if tensor is None else tensor
            results.append(tensor)
        arguments.append(tensor)
    scalars = (*values, softmax_scale) if signature.takes_softmax_scale else values
    getattr(torch.ops.tilewright, signature.name)(*arguments, *scalars)
    return tuple(results) if len(results) > 1 else results[0] if results else None


def _view_of(signature: Signature, operand: Operand, tensor: Any) -> View:
    if not isinstance(tensor, torch.Tensor):
        signature.refuse(f"{operand.name} must be PyTorch's tensor while the call is traced", ArgumentTypeError)
    if tensor.requires_grad and torch.is_grad_enabled():
        signature.refuse(
            f"{operand.name} requires a gradient, but the kernels have none; call them under torch.no_grad()"
        )
    dtype = _DTYPE_NAMES.get(tensor.dtype, str(tensor.dtype))
    if tensor.dim() == 0:
        return View(dtype, (1,))
    # Only an output that is allocated like its input depends on a stride, and a comparison costs a guard.
    is_dense = operand.name != "scales" or tensor.shape[-1] <= 1 or tensor.stride(-1) == 1
    return View(dtype, tuple(tensor.shape), last_dim_is_dense=is_dense)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _fp8_format(device: Any) -> str:
    return device_for(_torch.place_of(device)).fp8_format


def _allocate(signature: Signature, operand: Operand, keys: Keys, device: Any) -> Any:
    shape, dtype = operand.shape(keys), _torch.DTYPES[operand.dtype_in(keys)]
    if signature.is_column_major(operand, keys):
        return torch.empty_strided(shape, (1, shape[0]), dtype=dtype, device=device)
    return (torch.zeros if signature.leaves_rows_alone else torch.empty)(shape, dtype=dtype, device=device)


def _schema(signature: Signature) -> str:
    parameters = []
    for index, operand in enumerate(signature.operands):
        mutation = "" if operand.role == "read" else f"(t{index}!)"
        optional = "?" if operand.optional and operand.role != "returned" else ""
        parameters.append(f"Tensor{mutation}{optional} {operand.name}")
    parameters += [f"{option.kind} {option.name}" for option in signature.options]
    if signature.takes_softmax_scale:
        parameters.append("float? softmax_scale")
    return f"{signature.name}({', '.join(parameters)}) -> ()"


def _kernel(op: Op) -> Callable[..., None]:
    run, count = op.run, len(op.signature.operands)
    end = count + len(op.signature.options)

    def kernel(*arguments: object) -> None:
        run(arguments[:count], arguments[count:end], None, None, arguments[end] if len(arguments) > end else None)

    return kernel


def _register(op: Op) -> None:
    name = op.signature.name
    _library.define(_schema(op.signature), tags=(torch.Tag.pt2_compliant_tag, _KEEP_STRIDES))
    _library.impl(name, _kernel(op), "CompositeExplicitAutograd")
    torch.library.register_fake(f"tilewright::{name}", lambda *_: None, lib=_library)


for _op in _ops.ALL:
    _register(_op)
