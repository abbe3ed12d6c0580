"""4-bit weights, as the GEMMs take them."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

from tilewright._errors import ArgumentError, ArgumentTypeError


class PackedFormat(NamedTuple):
    """The keys of a problem line that say what packed bytes mean.

    Attributes:
        weights: "int4", "mxfp4" or "nvfp4".
        group: the values of a row that share a scale, or 0 for all.
        zeros: whether each scale has a zero point.
        dtype: "bf16" or "fp16" for INT4, whose scales and activations have that type. The others take either.
    """

    weights: str
    group: int
    zeros: bool
    dtype: str | None


@dataclass(frozen=True, eq=False)
class PackedWeights:
    """What `repack` returns: an [n, k] matrix of 4-bit weights, or one for each expert.

    The bytes are the same on every device, so you may copy or save `data`, and put it together with the rest again.

    Attributes:
        data: uint8 [ceil(n / 16), panel_bytes], perhaps with a leading [experts]. The scales are inside.
        format: what the bytes mean.
        n: the rows of a matrix.
        k: its columns.
    """

    data: Any = field(repr=False)
    format: PackedFormat
    n: int
    k: int

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the weights that it stands for."""
        return (*self.data.shape[:-2], self.n, self.k)

    def to(self, device: Any, *, non_blocking: bool = False) -> "PackedWeights":
        """The same weights on another of PyTorch's devices."""
        return PackedWeights(self.data.to(device=device, non_blocking=non_blocking), self.format, self.n, self.k)

    def __getitem__(self, experts: Any) -> "PackedWeights":
        """One expert's matrix, or some of the experts. An integer or a slice copies nothing."""
        if len(self.data.shape) != 3 or isinstance(experts, tuple):
            raise ArgumentTypeError(f"packed weights of the shape {list(self.shape)} can be indexed only by expert")
        return PackedWeights(self.data[experts], self.format, self.n, self.k)


def common_keys(
    function: str, weights: str | None, name: str, first: Any, others: tuple[tuple[str, Any, bool], ...]
) -> tuple[object, ...]:
    """The format, n and k of a call's packed weights, which must agree.

    Each of `others` is a name, the argument, and whether its n and k change places. The library could not tell, since
    formats and sizes that differ may have the same bytes.
    """
    if not isinstance(first, PackedWeights):
        _refuse_mixture(function, name, first)
    if weights is not None and weights != first.format.weights:
        raise ArgumentError(f"{function}: weights is {weights!r}, but {name} is {first.format.weights}")
    for other_name, other, transposed in others:
        if not isinstance(other, PackedWeights):
            _refuse_mixture(function, other_name, other)
        if other.format != first.format:
            raise ArgumentError(f"{function}: {other_name} has {other.format}, but {name} has {first.format}")
        wanted = (first.k, first.n) if transposed else (first.n, first.k)
        if (other.n, other.k) != wanted:
            fault = f"{other_name} holds [{other.n}, {other.k}] weights; expected {list(wanted)}, from {name}"
            raise ArgumentError(f"{function}: {fault}")
    return (*first.format, first.n, first.k)


def _refuse_mixture(function: str, name: str, argument: object) -> NoReturn:
    kind = type(argument).__name__
    raise ArgumentTypeError(f"{function}: {name} is of type {kind}; expected PackedWeights, as the other weights are")
