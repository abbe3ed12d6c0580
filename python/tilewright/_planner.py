"""The slow path of a call: has the library derive its problem, finds its plan, and routes its like to that."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from tilewright import _core, _scales
from tilewright._adaptation import adaptation
from tilewright._description import INPUT, OUTPUT, Keys, Parameter, is_by_column, parsed, spelled
from tilewright._devices import device_for
from tilewright._errors import ArgumentTypeError, Error
from tilewright._plans import Family, Prepared
from tilewright._signature import Signature


class _Resolved(NamedTuple):
    """An operand that the call's problem has."""

    place: int  # among the function's tensors
    name: str
    given: bool
    form: Parameter
    dtype: str
    shape: list[int]


class Op:
    """A signature, with the extension's cache of its routes."""

    def __init__(self, signature: Signature) -> None:
        self.signature = signature
        operands = [(each.name, each.form.position) for each in signature.operands]
        scalars = [(each.name, each.position, bool(each.fallback)) for each in signature.scalars]
        self.run = _core.Op(signature.function, operands, scalars, self).run

    def adapt(self, place: str, is_torch: bool, views: list[Any], values: tuple[object, ...]) -> _core.Adaptation:
        """The arguments are as for `route`, which gets the call as this leaves it."""
        return adaptation(self.signature, is_torch or place == "cpu", views, self.signature.read_options(values))

    def route(
        self, place: str, is_torch: bool, views: list[Any], values: tuple[object, ...], batch: tuple[int, ...]
    ) -> _core.Route:
        """`place` is where the tensors are. A view is None, or a dtype, a shape, strides and an address.

        `batch` is the shape that the rows had, if that was more than one dimension.
        """
        signature = self.signature
        settings = signature.read_options(values)
        tensors = {}
        for operand, view in zip(signature.operands, views, strict=True):
            if view is not None:
                signature.check_dtype(operand, view[0], settings)
                tensors[operand.form.position] = view
            elif not operand.optional and operand.name not in (signature.returns or ()):
                signature.refuse(f"{operand.name} is None; expected a tensor", ArgumentTypeError)
        broadcast = _scales.settle(signature, tensors, settings)
        device = device_for(place)

        def derive(bounds: Keys) -> tuple[str, str, str, dict[int, Any]]:
            try:
                return device.derive(signature.op, spelled(settings | bounds), tensors)
            except Error as error:
                raise self.reword(error) from None

        _, keys, sizes, derived = derive({})
        family = Family(device, parsed(keys), parsed(sizes), next(iter(signature.described.sizes), ""))
        # What was merged into the rows may have been heads, which a warm-up's tokens don't count.
        if batch and len(signature.operands[0].row_ranks) > 1 and family.keys["heads"] == 0:
            family = family._replace(rows_per_token=max(batch[-1], 1))
        operands = [
            _Resolved(index, each.name, position in tensors, Parameter(*derived[position][0]), *derived[position][1:])
            for index, each in enumerate(signature.operands)
            if (position := each.form.position) in derived
        ]
        rows, allocated, unwanted = self._outputs(operands, family, place if is_torch else None, bool(batch))
        prepared, limits = self._plan(family, lambda bounds: derive(bounds)[0])
        varying_dims = [0] * len(views)
        dim_limits = []
        for each in operands:
            for index, dim in enumerate(each.form.dims()):
                varying_dims[each.place] |= (dim.left in family.sizes) << index
                if each.given and dim.left in limits and each.place not in broadcast:
                    dim_limits.append((each.place, index, dim.extent(family.keys | limits)))
        written = [each.place for each in operands if each.given and each.form.kind != INPUT]
        returned = [each.place for each in sorted(operands, key=lambda each: each.form.position) if self._returns(each)]
        workspace = _workspace_allocator(place) if is_torch else None
        return _core.Route(
            prepared.native,
            varying_dims,
            rows,
            written,
            returned,
            dim_limits,
            allocated,
            unwanted,
            [*broadcast.items()],
            workspace,
        )

    def reword(self, error: Exception) -> Exception:
        """An error of the library, with the names that the caller knows."""
        first_line, newline, rest = str(error).partition("\n")
        first_line = re.sub(rf"^(tw_\w+|{self.signature.op}): ", "", first_line)
        names = {operand.form.name: operand.name for operand in self.signature.operands}
        first_line = re.sub(r"\w+", lambda word: names.get(word[0], word[0]), first_line)
        return type(error)(f"{self.signature.function}: {first_line}{newline}{rest}")

    def _returns(self, operand: _Resolved) -> bool:
        names = self.signature.returns
        return operand.form.kind == OUTPUT if names is None else operand.name in names

    def _plan(self, family: Family, line_for: Callable[[Keys], str]) -> tuple[Prepared, Keys]:
        # One row of column-major scales looks row-major, and should not cost a plan of its own.
        if family.keys.get("scales") == "row" and family.sizes.get(family.rows, 2) <= 1:
            by_column = family._replace(keys=family.keys | {"scales": "column"})
            if not family.find() and (found := by_column.find()):
                return found, {family.rows: 1}
        try:
            prepared = family.plan(line_for)
        except Error as error:
            raise type(error)(re.sub(rf"^{self.signature.op}\b", self.signature.function, str(error))) from None
        return prepared, family.limits(prepared.bounds)

    def _outputs(
        self, operands: list[_Resolved], family: Family, place: str | None, has_batch: bool
    ) -> tuple[tuple[int, int], list[tuple[int, Callable[[Any], object], bool]], list[tuple[int, str, int]]]:
        """Where the call's rows are read, and the outputs that are allocated from them or lie in the workspace."""
        signature, sizes = self.signature, family.sizes
        dims = [
            (each.place, index, dim) for each in operands if each.given for index, dim in enumerate(each.form.dims())
        ]
        rows_place, rows_index, rows_dim = next((each for each in dims if each[2].left in sizes), dims[0])
        allocated, unwanted = [], []
        for each in operands:
            if each.given:
                continue
            varying = [dim.text if dim.left in sizes else None for dim in each.form.dims()]
            if each.name in signature.scratch:
                unwanted.append((each.place, each.dtype, each.shape[1]))
            elif not self._returns(each) or not set(varying) <= {None, rows_dim.text}:
                condition = each.form.condition and f" with {each.form.condition}"
                signature.refuse(f"{each.name} is needed{condition}", ArgumentTypeError)
            elif place is None:
                fault = f"{each.name} is missing; outputs are allocated only for PyTorch's tensors"
                signature.refuse(fault, ArgumentTypeError)
            else:
                from tilewright import _torch

                shape = [None if varies else extent for varies, extent in zip(varying, each.shape, strict=True)]
                by_column = is_by_column(each.form, family.keys)
                is_batched = has_batch and varying[0] is not None
                allocator = _torch.batch_allocator if is_batched else _torch.allocator
                allocated.append(
                    (each.place, allocator(shape, each.dtype, place, by_column, signature.zeroes), is_batched)
                )
        return (rows_place, rows_index), allocated, unwanted


def _workspace_allocator(place: str) -> Callable[[int], object]:
    from tilewright import _torch

    return _torch.workspace_allocator(place)
