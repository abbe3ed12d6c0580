"""Reaches every op of the library by name, with the C API's names and shapes."""

import functools
import sys
from typing import Any

from tilewright._description import DESCRIPTIONS, OUTPUT
from tilewright._errors import ArgumentError, ArgumentTypeError, UnsupportedError
from tilewright._planner import Op
from tilewright._signature import Signature
from tilewright._types import Workspace


def ops() -> list[str]:
    """The names that `run` takes."""
    return list(DESCRIPTIONS)


def run(op: str, /, *, workspace: Workspace | None = None, stream: int | None = None, **arguments: object) -> Any:
    """Calls any op, as in `run("rmsnorm", x=x, weight=weight, epsilon=1e-5)`. torch.compile breaks its graph there.

    Args:
        op: one of `ops()`.
        arguments: its operands and scalars as the C API names them, and the keys of its problem line that no tensor
            gives. None is the same as leaving one out.

    Returns:
        Its one output, or a tuple of them in the op's order.
    """
    if not isinstance(op, str) or op not in DESCRIPTIONS:
        raise ArgumentError(f"run: op is {op!r}; expected one of {', '.join(DESCRIPTIONS)}")
    torch = sys.modules.get("torch")
    if torch is not None and torch.compiler.is_dynamo_compiling():
        return torch.compiler.disable(run)(op, workspace=workspace, stream=stream, **arguments)
    # The trace would lack the call.
    if torch is not None and (torch._C._len_torch_dispatch_stack() or torch._C._is_tracing()):
        raise UnsupportedError(f"{op}: run cannot be traced")
    described = DESCRIPTIONS[op]
    given = {name: value for name, value in arguments.items() if value is not None}
    scalars = [given.pop(scalar.name, None) for scalar in described.scalars]
    # Some keys, such as `sinks`, have an operand's name.
    operands = {form.name for form in described.forms}
    options = {
        name: given.pop(name)
        for name in sorted(given)
        if name in described.keys and (name not in operands or isinstance(given[name], int | str))
    }
    found = _op_for(op, frozenset(given), tuple(options))
    tensors = [given.get(operand.name) for operand in found.signature.operands]
    return found.run((*tensors, *scalars), tuple(options.values()), workspace, stream)


@functools.cache
def _op_for(op: str, given: frozenset[str], options: tuple[str, ...]) -> Op:
    described = DESCRIPTIONS[op]
    operands = dict.fromkeys(form.name for form in described.forms)
    if unknown := sorted(given - set(operands)):
        names = [*operands, *(scalar.name for scalar in described.scalars), *described.keys]
        raise ArgumentTypeError(f"{op}: {unknown[0]} is not among its arguments, {', '.join(dict.fromkeys(names))}")
    if sizes := [name for name in options if name in described.sizes or described.keys[name].type == "list"]:
        raise ArgumentTypeError(f"{op}: {sizes[0]} comes from the tensors; warmup prepares for larger sizes")
    if not given:
        raise ArgumentTypeError(f"{op}: no tensor was given; its operands are {', '.join(operands)}")
    outputs = {form.name for form in described.forms if form.kind == OUTPUT} - given
    # The first tensor decides the device, so it must be one that was given.
    tensors = [name for name in operands if name in given] + [f"{name}?" for name in operands if name in outputs]
    return Op(Signature(op, " ".join(tensors), " ".join(options), None, zeroes=True, batches=False))
