"""Describes a function's tensors and options, and reads a problem's keys from them.

torch.compile traces `Signature.gather` to learn the shapes of the outputs, so it uses only plain Python.
"""

import numbers
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

from tilewright._errors import ArgumentError, ArgumentTypeError

HALF = ("bf16", "fp16")
FP8 = ("e4m3fn", "e4m3fnuz")
FLOATS = (*HALF, "fp32")
TORCH_NAMES = {
    "bf16": "bfloat16",
    "fp16": "float16",
    "fp32": "float32",
    "e4m3fn": "float8_e4m3fn",
    "e4m3fnuz": "float8_e4m3fnuz",
    "int32": "int32",
    "int64": "int64",
}
WIDEST_ACCESS = 16

Keys = dict[str, Any]


def dtype_name(dtype: object) -> str:
    """Our name for a dtype, given ours, PyTorch's or NumPy's."""
    name = str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")
    return next((ours for ours, theirs in TORCH_NAMES.items() if theirs == name), name)


def element_bytes(dtype: str) -> int:
    return 1 if dtype in FP8 else 2 if dtype in HALF else 8 if dtype == "int64" else 4


class View(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    alignment: int = WIDEST_ACCESS
    last_dim_is_dense: bool = True


class Dim:
    """An extent: "key", "key+1", or "key/other", which rounds up."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.key, self.operator, self.other = (*re.split(r"([+/])", text), "", "")[:3]

    def extent(self, keys: Keys) -> int:
        size: int = keys[self.key]
        if self.operator == "+":
            size = size + 1
        elif self.operator == "/":
            size = (size + keys[self.other] - 1) // keys[self.other]
        return size


class Operand:
    """A tensor argument.

    `dtype` is a type, or a key that `Signature.dtypes` lists. `role` is "read", "written", or "returned", which is
    allocated if it is left out, or "reported", which is written to the workspace if it is left out.
    """

    def __init__(
        self, name: str, dtype: str, dims: str, role: str = "read", *, aligned: bool = False, field: str = ""
    ) -> None:
        self.name = name.rstrip("?")
        self.optional = name.endswith("?") or role in ("returned", "reported")
        self.dtype = dtype
        self.dims = tuple(map(Dim, dims.split()))
        self.role = role
        self.aligned = aligned  # whether the `align` key covers it
        self.field = field or self.name  # in the C API

    def shape(self, keys: Keys) -> list[int]:
        return [dim.extent(keys) for dim in self.dims]

    def dtype_in(self, keys: Keys) -> str:
        return keys.get(self.dtype, self.dtype)  # type: ignore[no-any-return]


class Option(NamedTuple):
    """An argument that is no tensor. `kind` is as in PyTorch's schemas, with "?" if it may be None."""

    name: str
    kind: str
    choices: tuple[object, ...] = ()


class Bounds(NamedTuple):
    """The run-time sizes of a call, or the most that a plan serves."""

    tokens: int = 0
    sequences: int = 0
    kv_len: int = 0


Views = dict[str, View]


class Signature:
    """One way to call an op of the library. Operands and options are in the order in which `call` takes them."""

    name: str  # among PyTorch's ops
    function: str  # in errors
    op: str  # in problem lines
    operands: tuple[Operand, ...]
    options: tuple[Option, ...] = ()
    dtypes: dict[str, tuple[str, ...]]
    rows = "tokens"  # the key of the first operand's run-time size
    varying: tuple[str, ...] = ("tokens",)  # the keys that are run-time sizes
    helpers: tuple[str, ...] = ()  # the keys that only give extents, and are in no problem line
    bounded: tuple[str, ...] = ("tokens",)  # the fields of Bounds that it has
    takes_softmax_scale = False
    # If so, an output that is allocated starts as zeros, so that its unused rows show no earlier tensor's values.
    leaves_rows_alone = False

    def complete(self, keys: Keys, views: Views, fp8: str) -> None:
        """Adds the keys that no extent, dtype or option gave, and refuses tensors that don't go together."""

    def sizes(self, keys: Keys) -> Bounds:
        return Bounds(keys[self.rows])

    def limits(self, keys: Keys, bounds: Bounds) -> Keys:
        """The largest run-time sizes that a plan with these bounds serves."""
        return {self.rows: bounds.tokens}

    def size_keys(self, keys: Keys, bounds: Bounds) -> Keys:
        """The bounds as they are written in a problem line."""
        return {self.rows: bounds.tokens}

    def alignment_unit(self, operand: Operand, views: Views) -> int:
        """How many times its own alignment an operand allows the `align` key to be."""
        return 1

    def is_column_major(self, operand: Operand, keys: Keys) -> bool:
        """Of an output that is allocated for the caller."""
        return False

    def refuse(self, fault: str, error: type[Exception] = ArgumentError) -> NoReturn:
        raise error(f"{self.function}: {fault}")

    def require(self, views: Views, names: Sequence[str], needed: bool, condition: str) -> None:
        """Refuses unless the operands are given exactly when they are needed."""
        for name in names:
            if needed and name not in views:
                self.refuse(f"{name} is needed {condition}", ArgumentTypeError)
            if name in views and not needed:
                self.refuse(f"{name} was given, but applies only {condition}")

    def given(self, views: Views) -> Iterator[tuple[Operand, View]]:
        return ((operand, views[operand.name]) for operand in self.operands if operand.name in views)

    def gather(self, views: Views, options: Keys, fp8: str) -> Keys:
        """Takes each key from the option or the first tensor that has it. `fp8` is the device's format."""
        keys = dict(options)
        for operand in self.operands:
            if operand.name not in views:
                if not operand.optional:
                    self.refuse(f"{operand.name} is None; expected a tensor", ArgumentTypeError)
                continue
            view = views[operand.name]
            self._check_kind(operand, view)
            if operand.dtype in self.dtypes:
                keys.setdefault(operand.dtype, view.dtype)
            for dim, extent in zip(operand.dims, view.shape, strict=True):
                if not dim.operator:
                    keys.setdefault(dim.key, extent)
        self.complete(keys, views, fp8)
        return keys

    def _check_kind(self, operand: Operand, view: View) -> None:
        allowed = self.dtypes.get(operand.dtype, (operand.dtype,))
        if view.dtype not in allowed:
            self.refuse(f"{operand.name} is {view.dtype}; expected {' or '.join(allowed)}", ArgumentTypeError)
        if len(view.shape) != len(operand.dims):
            self.refuse(f"{operand.name} has the shape {list(view.shape)}; expected {_spelled(operand)}")

    def read_options(self, values: Sequence[object]) -> Keys:
        """The options that are set, as plain values."""
        pairs = zip(self.options, values, strict=True)
        return {
            option.name: self._read_option(option, value)
            for option, value in pairs
            if value is not None or not option.kind.endswith("?")
        }

    def _read_option(self, option: Option, value: Any) -> object:
        kind = option.kind.rstrip("?")
        if option.name in self.dtypes:
            value = dtype_name(value)
        elif not isinstance(value, {"str": str, "float": numbers.Real}.get(kind, numbers.Integral)):
            self.refuse(f"{option.name} is of type {type(value).__name__}; expected {kind}", ArgumentTypeError)
        choices = self.dtypes.get(option.name, option.choices)
        if choices and value not in choices:
            self.refuse(f"{option.name} is {value!r}; expected {' or '.join(map(str, choices))}")
        return {"str": str, "float": float, "bool": bool, "int": int}[kind](value)

    def check(self, views: Views, options: Keys, keys: Keys) -> None:
        """Refuses a tensor that disagrees with the keys, and says where they came from."""
        for operand, view in self.given(views):
            if view.dtype != (dtype := operand.dtype_in(keys)):
                origin = self._origin(operand.dtype, views, options, keys)
                self.refuse(f"{operand.name} is {view.dtype}; expected {dtype}{origin}", ArgumentTypeError)
            for dim, extent in zip(operand.dims, view.shape, strict=True):
                described = f"{operand.name} has the shape {list(view.shape)}"
                if extent != dim.extent(keys):
                    origin = self._origin(dim.key, views, options, keys)
                    self.refuse(f"{described}, but its {dim.text} must be {dim.extent(keys)}{origin}")
                if extent == 0 and dim.key not in self.varying:
                    self.refuse(f"{described}, but its {dim.text} cannot be 0")

    def _origin(self, key: str, views: Views, options: Keys, keys: Keys) -> str:
        if key in options:
            return f", since {key} is {options[key]}"
        for operand, view in self.given(views):
            if operand.dtype == key:
                return f", as {operand.name} is"
            extents = zip(operand.dims, view.shape, strict=True)
            if any(dim.key == key and dim.operator != "/" and dim.extent(keys) == extent for dim, extent in extents):
                return f", since {operand.name} has the shape {list(view.shape)}"
        return ""

    def alignment(self, views: Views) -> int:
        """The `align` key; 0 if the addresses and strides allow all that the lengths of the rows do."""
        of_rows = of_layout = WIDEST_ACCESS
        for operand, view in self.given(views):
            if operand.aligned:
                unit = self.alignment_unit(operand, views)
                row_bytes = view.shape[-1] * element_bytes(view.dtype)
                of_rows = min(of_rows, unit * (row_bytes & -row_bytes))
                of_layout = min(of_layout, unit * view.alignment)
        return of_layout if of_layout < of_rows else 0


def _spelled(operand: Operand) -> str:
    return f"[{', '.join(dim.text for dim in operand.dims)}]"
