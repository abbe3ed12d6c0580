"""The library's description of each op: its operands, scalars, run-time sizes and keys.

torch.compile traces `Dim.extent` and `Form.may_apply` to learn the outputs' shapes, so they use only plain Python.
"""

import re
from typing import Any, NamedTuple

from tilewright import _core

INPUT, OUTPUT, UPDATED, SCALAR, SIZE, KEY = range(1, 7)
Keys = dict[str, Any]


def _value_of(text: str) -> int | str:
    return int(text) if text.isdigit() else text


class Dim:
    """An extent: terms joined by "+", "*", or a "/" that rounds up, from left to right. A term is a number, a key or a
    size."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.left, *rest = re.split(r"([+*/])", text)
        self.steps = list(zip(rest[::2], rest[1::2], strict=True))
        self.numbers = {term: int(term) for term in (self.left, *rest) if term.isdigit()}

    def extent(self, keys: Keys) -> Any:
        keys = {**keys, **self.numbers}
        result = keys[self.left]
        for operator, term in self.steps:
            if operator == "+":
                result = result + keys[term]
            elif operator == "*":
                result = result * keys[term]
            else:
                result = (result + keys[term] - 1) // keys[term]
        return result


class Parameter(NamedTuple):
    """As tw_parameter, in the C API."""

    kind: int
    position: int
    name: str
    type: str
    shape: str
    condition: str
    fallback: str
    choices: str

    def dims(self) -> list[Dim]:
        return [Dim(text) for text in self.shape.split()]


class Form:
    """One form of an operand, parsed."""

    def __init__(self, parameter: Parameter) -> None:
        self.parameter, self.dims = parameter, parameter.dims()
        clauses = re.findall(r"(\w+)(!?)=(\w+)", parameter.condition)
        self.clauses = [(key, bool(negated), _value_of(value)) for key, negated, value in clauses]

    def may_apply(self, keys: Keys) -> bool:
        """Whether no key among these breaks its condition."""
        for key, negated, value in self.clauses:
            if key in keys and bool(keys[key] in _CLASSES.get(value, (value,))) == negated:
                return False
        return True


class Description:
    def __init__(self, parameters: list[Parameter]) -> None:
        self.forms = [each for each in parameters if each.kind in (INPUT, OUTPUT, UPDATED)]
        self.scalars = [each for each in parameters if each.kind == SCALAR]
        self.sizes = [each.name for each in parameters if each.kind == SIZE]
        self.keys = {each.name: each for each in parameters if each.kind == KEY}
        self.defaults = {name: _value_of(key.fallback) for name, key in self.keys.items() if key.fallback}


DESCRIPTIONS = {op: Description([Parameter(*each) for each in all_of]) for op, all_of in _core.describe_ops().items()}
PACKED_FORMATS = tuple(DESCRIPTIONS["repack"].keys["weights"].choices.split())
# The words of a condition that stand for several values.
_CLASSES: dict[int | str, tuple[str, ...]] = {"fp8": ("fp8", "e4m3fn", "e4m3fnuz"), "packed": PACKED_FORMATS}


def is_by_column(output: Parameter, keys: Keys) -> bool:
    """A call's strides cannot tell, since those of a single row are the same in both orders."""
    return output.name.endswith("scales") and keys.get("scales") == "column"


def spelled(keys: Keys) -> str:
    return ",".join(f"{key}={int(value) if isinstance(value, bool) else value}" for key, value in keys.items())


def parsed(settings: str) -> Keys:
    pairs = (setting.split("=") for setting in settings.split(",") if setting)
    return {key: _value_of(value) for key, value in pairs}
