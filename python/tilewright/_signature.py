"""How a Python function's arguments map to an op's. The library checks them, and knows all else."""

import numbers
from collections.abc import Sequence
from typing import Any, NoReturn

from tilewright._description import DESCRIPTIONS, Keys, Parameter
from tilewright._errors import ArgumentError, ArgumentTypeError
from tilewright._types import TORCH_NAMES, dtype_name


class Operand:
    """A tensor argument. `form` is the first that the function's own settings allow."""

    def __init__(self, name: str, optional: bool, form: Parameter) -> None:
        self.name, self.optional, self.form = name, optional, form
        self.dims = form.dims()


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
        returns: the outputs that are allocated if they are left out. None means every output.
        function: its name in errors, if that is not `name`.
        op: if that is not `function`.
        settings: the keys that it always sets.
        scratch: the outputs that are written to the workspace if they are left out.
        zeroes: whether allocated outputs start as zeros, so that unused rows show no earlier tensor's values.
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
    ) -> None:
        self.name = name
        self.function = function or name
        self.op = op or self.function
        self.settings = settings or {}
        self.returns = None if returns is None else returns.split()
        self.scratch, self.zeroes = scratch.split(), zeroes
        self.described = DESCRIPTIONS[self.op]
        self.operands = [self._operand(word) for word in tensors.split()]
        self.options = [
            Option(w.rstrip("?"), w.endswith("?"), self.described.keys[w.rstrip("?")]) for w in options.split()
        ]

    def _operand(self, word: str) -> Operand:
        names = word.rstrip("?").split(":")
        forms = [form for form in self.described.forms if form.name == names[-1]]
        form = next((form for form in forms if form.may_apply({"op": self.op, **self.settings})), forms[0])
        return Operand(names[0], word.endswith("?"), form)

    def refuse(self, fault: str, error: type[Exception] = ArgumentError) -> NoReturn:
        raise error(f"{self.function}: {fault}")

    def check_dtype(self, operand: Operand, dtype: str) -> None:
        """Refuses one that the library has no name for."""
        if dtype not in TORCH_NAMES:
            key = self.described.keys.get(operand.form.type)
            allowed = [each for each in key.choices.split() if each in TORCH_NAMES] if key else [operand.form.type]
            self.refuse(f"{operand.name} is {dtype}; expected {' or '.join(allowed)}", ArgumentTypeError)

    def read_options(self, values: Sequence[object]) -> Keys:
        """The settings of a call, as plain values."""
        pairs = zip(self.options, values, strict=True)
        given = {each.name: self._read(each, value) for each, value in pairs if value is not None or not each.optional}
        return given | self.settings

    def _read(self, option: Option, value: Any) -> object:
        kind, choices = option.kind, option.choices
        if option.name.endswith("dtype"):
            value, choices = dtype_name(value), [each for each in choices if each in TORCH_NAMES]
        elif not isinstance(value, {"str": str, "float": numbers.Real}.get(kind, numbers.Integral)):
            self.refuse(f"{option.name} is of type {type(value).__name__}; expected {kind}", ArgumentTypeError)
        plain = {"str": str, "float": float, "bool": bool, "int": int}[kind](value)
        if choices and kind != "bool" and str(plain) not in choices:
            self.refuse(f"{option.name} is {value!r}; expected {' or '.join(choices)}")
        if kind == "str" and "," in value:
            self.refuse(f"{option.name} is {value!r}, which has a comma")
        return plain
