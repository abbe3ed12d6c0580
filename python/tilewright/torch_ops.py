"""Registers the custom ops `torch.ops.tilewright.*`.

Tracing one of the package's functions imports this. Import it yourself only to load a program that was saved with the
ops in it. Each op writes into tensors that it is given and returns nothing, so the compiler plans all the memory.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import torch

from tilewright import _ops, _torch
from tilewright._adaptation import batch_rank, check_takes_number, is_batched
from tilewright._description import INPUT, Keys, is_by_column
from tilewright._devices import device_for
from tilewright._errors import ArgumentTypeError
from tilewright._inductor import lower_symbolic_offsets
from tilewright._planner import Op
from tilewright._signature import Operand, Signature

__all__: list[str] = []

_DTYPE_NAMES = {dtype: name for name, dtype in _torch.DTYPES.items()}
# The kernels need a stride of 1 where the caller had one, so the compiler must not choose layouts of its own.
_KEEP_STRIDES = getattr(torch.Tag, "needs_exact_strides", torch.Tag.needs_fixed_stride_order)
_library = torch.library.Library("tilewright", "DEF")


def trace(signature: Signature, given: tuple[Any, ...], values: tuple[Any, ...], stream: object) -> Any:
    """Does what `call` does, in PyTorch's own terms. The library checks the call when it runs."""
    if stream is not None:
        signature.refuse("stream is not for PyTorch's tensors, which use the current stream")
    values = tuple(
        [_DTYPE_NAMES.get(value, str(value)) if isinstance(value, torch.dtype) else value for value in values]
    )
    count = len(signature.operands)
    # Sizes may be symbolic here, so the library cannot be asked for the shapes.
    keys = {option.name: value for option, value in zip(signature.options, values, strict=True) if value is not None}
    shapes = [tuple(each.shape) if isinstance(each, torch.Tensor) else None for each in given[:count]]
    batch = tuple(given[0].shape[: batch_rank(signature, shapes, keys.get("heads") == 0)])
    pairs = zip(signature.operands, given[:count], strict=True)
    tensors = tuple([_as_tensor(signature, operand, each, given[0], batch) for operand, each in pairs])
    for operand, tensor in zip(signature.operands, tensors, strict=True):
        if tensor is not None:
            _learn(signature, operand, tensor, keys, batch)
    keys = {**signature.described.defaults, "op": signature.op, **signature.settings, **keys}

    arguments, results = [], []
    for operand, tensor in zip(signature.operands, tensors, strict=True):
        if operand.name in (signature.returns or ()):
            tensor = _allocate(signature, operand, keys, tensors, batch) if tensor is None else tensor
            if tensor is not None:
                results.append(tensor)
        arguments.append(tensor)
    arguments += [*values, *given[count:]]
    getattr(torch.ops.tilewright, signature.name)(*[arguments[index] for index in signature.schema_order])
    return tuple(results) if len(results) > 1 else results[0] if results else None


def _as_tensor(signature: Signature, operand: Operand, given: Any, first: Any, batch: tuple[Any, ...]) -> Any:
    """The ops' schemas take no number in place of a tensor."""
    if isinstance(given, torch.Tensor) and given.dim() == operand.flat_rank:
        return given.unsqueeze(1)
    if not isinstance(given, (int, float, torch.SymInt, torch.SymFloat)) or isinstance(given, bool):
        return given
    check_takes_number(signature, operand)
    by_row, dtype = operand.name in signature.by_row, _torch.DTYPES[operand.form.type]
    if not dtype.is_floating_point and isinstance(given, (float, torch.SymFloat)):
        signature.refuse(f"{operand.name} must be an integer or a tensor", ArgumentTypeError)
    if not by_row and not given > 0:
        signature.refuse(f"{operand.name} is {given}; expected a positive scale")
    return first.new_full([*(batch if by_row else [1]), *[1] * (operand.number_rank - 1)], given, dtype=dtype)


def _learn(signature: Signature, operand: Operand, tensor: Any, keys: Keys, batch: tuple[Any, ...]) -> None:
    if not isinstance(tensor, torch.Tensor):
        signature.refuse(f"{operand.name} must be PyTorch's tensor while the call is traced", ArgumentTypeError)
    if tensor.requires_grad and torch.is_grad_enabled():
        signature.refuse(
            f"{operand.name} requires a gradient, but the kernels have none; call them under torch.no_grad()"
        )
    dtype = _DTYPE_NAMES.get(tensor.dtype, str(tensor.dtype))
    signature.check_dtype(operand, dtype, keys)
    if operand.name in signature.broadcast:
        return
    shape = tuple(tensor.shape) or (1,)
    if is_batched(signature, operand, len(shape), len(batch)):
        shape = (math.prod(batch), *shape[len(batch) :])
    forms = [form for form in signature.forms_of(operand, keys) if len(form.dims) == len(shape)]
    if not forms:
        signature.refuse(f"{operand.name} has {len(shape)} dimensions; expected {len(operand.forms[0].dims)}")
    forms = [form for form in forms if form.may_apply({form.parameter.type: dtype})] or forms
    if forms[0].parameter.type in signature.described.keys:
        keys.setdefault(forms[0].parameter.type, dtype)
    for dim, extent in zip(forms[0].dims, shape, strict=True):
        keys.setdefault(dim.text, extent)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _fp8_format(device: Any) -> str:
    return device_for(_torch.place_of(device)).fp8_format


def _allocate(
    signature: Signature, operand: Operand, keys: Keys, tensors: tuple[Any, ...], batch: tuple[Any, ...]
) -> Any:
    """None if the problem has no such output."""
    forms = [form for form in operand.forms if form.may_apply(keys)]
    if not forms:
        return None
    form, shape, device = forms[0], [], tensors[0].device
    for dim in form.dims:
        name = dim.text if dim.text in keys else dim.left
        # A default that follows another key is no size.
        if name not in dim.numbers and isinstance(keys.get(name, ""), str):
            signature.refuse(f"{dim.left} is needed for the shape of {operand.name}", ArgumentTypeError)
        shape.append(keys[dim.text] if dim.text in keys else dim.extent(keys))
    dtype = _torch.DTYPES[_dtype_of(form.parameter.type, keys, device)]
    has_batch = len(batch) > 1 and form.dims[0].text == signature.rows
    if has_batch:
        shape = [*batch, *shape[1:]]
    if is_by_column(form.parameter, keys) or (operand.name == "out_scales" and _has_column_scales(signature, tensors)):
        if has_batch:
            return _torch.batch_by_column(batch, shape[-1], dtype, device, signature.zeroes)
        return _torch.by_column(shape, dtype, device, signature.zeroes)
    return (torch.zeros if signature.zeroes else torch.empty)(shape, dtype=dtype, device=device)


def _has_column_scales(signature: Signature, tensors: tuple[Any, ...]) -> bool:
    """Of the inputs, whose order new scales follow. Nothing else looks at a stride, since that costs a guard."""
    for operand, tensor in zip(signature.operands, tensors, strict=True):
        if operand.name in ("scales", "a_scales") and tensor is not None:
            return bool(tensor.dim() > 1 and tensor.shape[-1] > 1 and tensor.stride(-1) != 1)
    return False


def _dtype_of(name: str, keys: Keys, device: Any) -> Any:
    dtype = keys.get(name, name)
    if dtype == "fp8":
        return _fp8_format(device)
    if dtype == "auto" and keys["dtype"].startswith("e4m3"):
        return "bf16"
    return keys["dtype"] if dtype in ("auto", "=dtype") else dtype


def _schema(signature: Signature) -> str:
    parameters = []
    for index, operand in enumerate(signature.operands):
        mutation = "" if operand.form.kind == INPUT else f"(t{index}!)"
        parameters.append(f"Tensor{mutation}{'?' * operand.optional} {operand.name}")
    parameters += [f"{option.kind}{'?' * option.optional} {option.name}" for option in signature.options]
    parameters += [f"float? {scalar.name}" for scalar in signature.scalars]
    in_order = [parameters[index] + "=None" * (index in signature.appended) for index in signature.schema_order]
    return f"{signature.name}({', '.join(in_order)}) -> ()"


def _kernel(op: Op) -> Callable[..., None]:
    run, order, count = op.run, op.signature.schema_order, len(op.signature.operands)
    end = count + len(op.signature.options)
    in_our_order = operator.itemgetter(*[order.index(index) for index in range(len(order))])
    # The dispatcher leaves out the last arguments if they have their defaults.
    defaults = (None,) * len(op.signature.appended)

    def kernel(*given: object) -> None:
        arguments = in_our_order(given + defaults)
        run(arguments[:count] + arguments[end:], arguments[count:end], None, None)

    return kernel


def _register(op: Op) -> None:
    name = op.signature.name
    _library.define(_schema(op.signature), tags=(torch.Tag.pt2_compliant_tag, _KEEP_STRIDES))
    _library.impl(name, _kernel(op), "CompositeExplicitAutograd")
    torch.library.register_fake(f"tilewright::{name}", lambda *_: None, lib=_library)


for _op in _ops.ALL:
    _register(_op)
lower_symbolic_offsets()
