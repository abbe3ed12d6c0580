"""The slow path of a call: checks its arguments, finds its plan, and tells the extension how to serve its like."""

import re
from collections.abc import Callable
from typing import Any

from tilewright import _core
from tilewright._devices import device_for
from tilewright._errors import ArgumentTypeError, Error
from tilewright._plans import Prepared, find_plan, plan_for
from tilewright._signature import Keys, Operand, Signature, View, Views


class Op:
    """A signature, with the extension's cache of its routes."""

    def __init__(self, signature: Signature) -> None:
        self.signature = signature
        operands = [
            (
                each.name,
                each.field,
                self._varying_dims(each),
                each.aligned,
                each.role != "read",
                each.role == "returned",
            )
            for each in signature.operands
        ]
        rows_dim = [dim.key for dim in signature.operands[0].dims].index(signature.rows)
        self.run = _core.Op(signature.function, signature.op, operands, rows_dim, self).run

    def route(self, place: str, is_torch: bool, described: list[Any], values: tuple[object, ...]) -> _core.Route:
        """`place` is where the tensors are, and `described` has the fields of a View, or None, for each operand."""
        signature = self.signature
        pairs = zip(signature.operands, described, strict=True)
        views = {operand.name: View(*fields) for operand, fields in pairs if fields is not None}
        options = signature.read_options(values)
        device = device_for(place)
        keys = signature.gather(views, options, device.fp8_format)
        signature.check(views, options, keys)
        keys["align"] = signature.alignment(views)

        absent = [(index, operand) for index, operand in enumerate(signature.operands) if operand.name not in views]
        returned = [(index, operand) for index, operand in absent if operand.role == "returned"]
        if returned and not is_torch:
            fault = f"{returned[0][1].name} is missing; outputs are allocated only for PyTorch's tensors"
            signature.refuse(fault, ArgumentTypeError)
        prepared, limits = self._plan(device, keys)
        return _core.Route(
            prepared.native,
            self._limits_of_dims(views, limits),
            [(index, self._allocator(operand, keys, place)) for index, operand in returned],
            [(index, each.dtype, each.dims[1].extent(keys)) for index, each in absent if each.role == "reported"],
            _workspace_allocator(place) if is_torch else None,
        )

    def reword(self, error: Exception) -> Exception:
        """An error of the library, with the names that the caller knows."""
        first_line, newline, rest = str(error).partition("\n")
        first_line = first_line.removeprefix("tw_").removeprefix(f"{self.signature.op}: ")
        names = {operand.field: operand.name for operand in self.signature.operands}
        first_line = re.sub(r"\w+", lambda word: names.get(word[0], word[0]), first_line)
        return type(error)(f"{self.signature.function}: {first_line}{newline}{rest}")

    def _plan(self, device: _core.Device, keys: Keys) -> tuple[Prepared, Keys]:
        signature = self.signature
        # One row of column-major scales looks row-major, and should not cost a plan of its own.
        if signature.varying and keys.get("scales") == "row" and keys[signature.rows] <= 1:
            by_column = keys | {"scales": "column"}
            if not find_plan(device, signature, keys) and (found := find_plan(device, signature, by_column)):
                return found, {signature.rows: 1}
        try:
            prepared = plan_for(device, signature, keys)
        except Error as error:
            raise type(error)(str(error).replace(signature.op, signature.function, 1)) from None
        return prepared, signature.limits(keys, prepared.bounds) if signature.varying else {}

    def _varying_dims(self, operand: Operand) -> int:
        return sum(1 << index for index, dim in enumerate(operand.dims) if dim.key in self.signature.varying)

    def _limits_of_dims(self, views: Views, limits: Keys) -> list[tuple[int, int, int]]:
        return [
            (index, position, dim.extent(limits))
            for index, operand in enumerate(self.signature.operands)
            for position, dim in enumerate(operand.dims)
            if operand.name in views and dim.key in limits
        ]

    def _allocator(self, operand: Operand, keys: Keys, place: str) -> Callable[[int], object]:
        from tilewright import _torch

        is_rows = [dim.key in self.signature.varying for dim in operand.dims]
        shape = [None if varies else extent for varies, extent in zip(is_rows, operand.shape(keys), strict=True)]
        column_major = self.signature.is_column_major(operand, keys)
        return _torch.allocator(shape, operand.dtype_in(keys), place, column_major, self.signature.leaves_rows_alone)


def _workspace_allocator(place: str) -> Callable[[int], object]:
    from tilewright import _torch

    return _torch.workspace_allocator(place)
