"""How a Python function's arguments map to an op's. The library checks them, and knows all else."""

import numbers
from collections.abc import Sequence
from typing import Any, NoReturn

from tilewright._description import DESCRIPTIONS, INPUT, Form, Keys, Parameter
from tilewright._errors import ArgumentError, ArgumentTypeError
from tilewright._types import TORCH_NAMES, dtype_name

# A tensor that grows with one of these is too large to convert at each call.
_LARGE_EXTENTS = ("pages", "vocab", "n", "k", "inter", "hidden")


class Operand:
    """A tensor argument.

    Attributes:
        forms: those that the function's own settings allow. `form` is the first.
        is_input: whether it is only read.
        is_small_input: whether it may be converted from another dtype.
        may_be_single: whether it may have one value, whatever the sizes.
        row_ranks: those of the forms that begin with the call's rows, if the function takes batches; ascending.
        number_rank: that of the tensor that a number stands for, or 0 if it takes none.
        flat_rank: that of a cache which leaves out its pages of one token, or None if it may not.
    """

    def __init__(self, name: str, optional: bool, forms: list[Form]) -> None:
        self.name, self.optional, self.forms = name, optional, forms
        self.form = forms[0].parameter
        self.is_input = all(form.parameter.kind == INPUT for form in forms)
        self.is_small_input = self.is_input and not any(d.left in _LARGE_EXTENTS for form in forms for d in form.dims)
        self.may_be_single = any(all(dim.text == "1" for dim in form.dims) for form in forms)
        self.row_ranks: list[int] = []
        self.number_rank = 0
        self.flat_rank: int | None = None


class Option:
    """An argument that sets a key. `kind` is as in PyTorch's schemas."""

    def __init__(self, name: str, optional: bool, key: Parameter) -> None:
        self.name, self.optional = name, optional
        self.kind = "bool" if key.choices == "0 1" else {"integer": "int", "real": "float"}.get(key.type, "str")
        self.choices = key.choices.split()


class Signature:
    """One way to call an op.

    Args:
        name: among PyTorch's ops.
        tensors: in the order in which `call` takes them. One that may be None has a "?", and one that the op knows by
            another name is "ours:its".
        options: likewise.
        returns: the outputs that are allocated if the problem has them and they are left out. None means all.
        function: its name in errors, if that is not `name`.
        op: if that is not `function`.
        settings: the keys that it always sets.
        scratch: the outputs that are written to the workspace if they are left out.
        zeroes: whether allocated outputs start as zeros, so that unused rows show no earlier tensor's values.
        scalars: whether it takes the op's scalars.
        broadcast: the FP8 scales that may be a scalar or a vector.
        by_row: the inputs for which a number stands for the same value in every row.
        flat: the caches that may leave out the dimension of a page's tokens, if there is one token.
        batches: whether the rows may have several dimensions.
        appended: the arguments that come last in PyTorch's schema, with a default of None. A saved program calls by
            position, so a new argument goes at the end of this list.
    """

    def __init__(
        self,
        name: str,
        tensors: str,
        options: str,
        returns: str | None,
        *,
        function: str = "",
        op: str = "",
        settings: Keys | None = None,
        scratch: str = "",
        zeroes: bool = False,
        scalars: bool = True,
        broadcast: str = "",
        by_row: str = "",
        flat: str = "",
        batches: bool = True,
        appended: str = "",
    ) -> None:
        self.name = name
        self.function = function or name
        self.op = op or self.function
        self.settings = settings or {}
        self.returns = None if returns is None else returns.split()
        self.scratch, self.zeroes = scratch.split(), zeroes
        self.broadcast, self.by_row = broadcast.split(), by_row.split()
        self.described = DESCRIPTIONS[self.op]
        self.operands = [self._operand(word) for word in tensors.split()]
        leading = [form.dims[0] for form in self.operands[0].forms if form.dims[0].left in self.described.sizes]
        # The first extent of the tensors that have a row for each token.
        self.rows = leading[0].text if leading and batches else ""
        for operand in self.operands:
            operand.row_ranks = sorted({len(form.dims) for form in operand.forms if form.dims[0].text == self.rows})
            operand.number_rank = self._number_rank(operand)
            if operand.name in flat.split():
                operand.flat_rank = max(len(form.dims) for form in operand.forms) - 1
        self.options = [
            Option(w.rstrip("?"), w.endswith("?"), self.described.keys[w.rstrip("?")]) for w in options.split()
        ]
        self.scalars = self.described.scalars if scalars else []
        names = [*(each.name for each in self.operands), *(each.name for each in self.options)]
        names += [each.name for each in self.scalars]
        self.appended = [names.index(name) for name in appended.split()]
        # For each place in PyTorch's schema, an index into the tensors, the options and then the scalars.
        self.schema_order = [index for index in range(len(names)) if index not in self.appended] + self.appended

    def _operand(self, word: str) -> Operand:
        names = word.rstrip("?").split(":")
        forms = [Form(form) for form in self.described.forms if form.name == names[-1]]
        allowed = [form for form in forms if form.may_apply({"op": self.op, **self.settings})]
        return Operand(names[0], word.endswith("?"), allowed or forms)

    def _number_rank(self, operand: Operand) -> int:
        if operand.name in self.broadcast:
            return 1
        is_scale = operand.is_input and operand.may_be_single and operand.form.type == "fp32"
        return len(operand.forms[0].dims) if is_scale or operand.name in self.by_row else 0

    def refuse(self, fault: str, error: type[Exception] = ArgumentError) -> NoReturn:
        raise error(f"{self.function}: {fault}")

    def forms_of(self, operand: Operand, settings: Keys) -> list[Form]:
        """Those for the call's format of weights."""
        weights = {"weights": settings.get("weights", self.described.defaults.get("weights"))}
        return [form for form in operand.forms if form.may_apply(weights)] or operand.forms

    def check_dtype(self, operand: Operand, dtype: str, settings: Keys) -> None:
        """Refuses one that the library has no name for."""
        if dtype not in TORCH_NAMES:
            types = [form.parameter.type for form in self.forms_of(operand, settings)]
            choices = " ".join(key.choices if (key := self.described.keys.get(each)) else each for each in types)
            allowed = [each for each in dict.fromkeys(choices.split()) if each in TORCH_NAMES]
            self.refuse(f"{operand.name} is {dtype}; expected {' or '.join(allowed)}", ArgumentTypeError)

    def read_options(self, values: Sequence[object]) -> Keys:
        """The settings of a call, as plain values."""
        pairs = zip(self.options, values, strict=True)
        given = {each.name: self._read(each, value) for each, value in pairs if value is not None or not each.optional}
        return given | self.settings

    def _read(self, option: Option, value: Any) -> object:
        kind, choices = option.kind, option.choices
        if option.name.endswith("dtype"):
            value, choices = dtype_name(value), [each for each in choices if each != "auto"]
        elif not isinstance(value, {"str": str, "float": numbers.Real}.get(kind, numbers.Integral)):
            self.refuse(f"{option.name} is of type {type(value).__name__}; expected {kind}", ArgumentTypeError)
        plain = {"str": str, "float": float, "bool": bool, "int": int}[kind](value)
        if choices and kind != "bool" and str(plain) not in choices:
            self.refuse(f"{option.name} is {value!r}; expected {' or '.join(choices)}")
        if kind == "str" and "," in value:
            self.refuse(f"{option.name} is {value!r}, which has a comma")
        return plain
