"""The engines' quantised experts, other than block FP8, as `moe` takes them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch

import tilewright
from tilewright import ArgumentError, ArgumentTypeError, PackedWeights
from tilewright.compat._arguments import (
    REFUSALS,
    WIDE,
    check_device,
    check_shape,
    check_tensor,
    refuse_if,
    renamed,
    unsupported,
)
from tilewright.compat._repacked import cached

Scheme = Literal["fp8", "int4", "mxfp4", "nvfp4"]
PackedLayer = tuple[PackedWeights, PackedWeights, PackedWeights]

_SCALES = ("w1_scale", "w2_scale")
# The fields that each scheme may have.
_FIELDS: dict[str | None, tuple[str, ...]] = {
    None: (),
    "block FP8": (*_SCALES, "block_shape"),
    "fp8": (*_SCALES, "a1_scale", "a2_scale", "per_channel_quant", "per_out_ch_quant"),
    "int4": (*_SCALES, "w1_zp", "w2_zp", "block_shape"),
    "mxfp4": (*_SCALES, "block_shape"),
    "nvfp4": (*_SCALES, "g1_alphas", "g2_alphas", "block_shape"),
}
_ALL_FIELDS = dict.fromkeys(name for names in _FIELDS.values() for name in names)
_OTHER_FIELDS = {scheme: [name for name in _ALL_FIELDS if name not in names] for scheme, names in _FIELDS.items()}
# PyTorch has it from 2.8.
_NIBBLE_PAIRS = (torch.uint8, *([torch.float4_e2m1fn_x2] if hasattr(torch, "float4_e2m1fn_x2") else []))


@dataclass(slots=True)
class Quantization:
    """Under the engines' names."""

    scheme: Scheme | None
    w1_scale: torch.Tensor | None
    w2_scale: torch.Tensor | None
    w1_zp: torch.Tensor | None
    w2_zp: torch.Tensor | None
    a1_scale: torch.Tensor | None
    a2_scale: torch.Tensor | None
    block_shape: Sequence[int] | None
    per_channel_quant: bool  # the activations have a scale for each token
    per_out_ch_quant: bool | None = None  # the weights have one for each row; by default as the activations do
    g1_alphas: torch.Tensor | None = None
    g2_alphas: torch.Tensor | None = None

    def refuse_other_fields(self) -> None:
        scheme = "block FP8" if self.scheme == "fp8" and self.block_shape is not None else self.scheme
        for name in _OTHER_FIELDS[scheme]:
            if (value := getattr(self, name)) is not None and value is not False:
                raise unsupported(f"{name} with {scheme} weights" if scheme else f"{name} without use_fp8_w8a8")


def scheme_of(use_fp8_w8a8: bool, use_int4_w4a16: bool, fp4: Scheme | None = None) -> Scheme | None:
    if use_fp8_w8a8:
        refuse_if(use_int4_w4a16, "use_int4_w4a16 with use_fp8_w8a8")
        refuse_if(fp4, "an ocp_mx_scheme or NVFP4 with use_fp8_w8a8")
        return "fp8"
    refuse_if(use_int4_w4a16 and fp4, "an ocp_mx_scheme or NVFP4 with use_int4_w4a16")
    return "int4" if use_int4_w4a16 else fp4


def halves(w1: torch.Tensor, interleaved: bool) -> Sequence[torch.Tensor]:
    """The gate's rows and the up projection's, of anything that has a row for each of w1's."""
    if interleaved:
        return w1[:, 0::2], w1[:, 1::2]
    inter = w1.shape[1] // 2
    gate, up = w1.split_with_sizes((inter, inter), 1)
    return gate, up


def whole_row_arguments(given: Quantization, w2: torch.Tensor, interleaved: bool) -> dict[str, Any]:
    """Those of `moe`, for FP8 weights by tensor or by channel."""
    by_channel = given.per_channel_quant if given.per_out_ch_quant is None else given.per_out_ch_quant
    count, hidden, inter = w2.shape
    w1_scale = _fp8_scales("w1_scale", given.w1_scale, (count, 2 * inter if by_channel else 1))
    gate_scales, up_scales = halves(w1_scale, interleaved) if by_channel else (w1_scale, w1_scale)
    arguments: dict[str, Any] = {
        "weights": "fp8_channel" if by_channel else "fp8_tensor",
        "gate_scales": gate_scales,
        "up_scales": up_scales,
        "down_scales": _fp8_scales("w2_scale", given.w2_scale, (count, hidden if by_channel else 1)),
    }
    if given.a1_scale is None and given.a2_scale is None:
        arguments["activations"] = "token" if given.per_channel_quant else "tensor"
    else:
        arguments["x_scale"] = _static_scale("a1_scale", given.a1_scale)
        arguments["down_input_scale"] = _static_scale("a2_scale", given.a2_scale)
    return arguments


def _fp8_scales(name: str, scales: torch.Tensor | None, shape: tuple[int, int]) -> torch.Tensor:
    if scales is None:
        raise ArgumentTypeError("use_fp8_w8a8 needs w1_scale and w2_scale")
    check_tensor(name, scales, dtypes=WIDE)
    if (*scales.shape, 1, 1)[:3] != (*shape, 1):
        check_shape(name, scales, shape if shape[1] > 1 else shape[:1], "w2 and per_channel_quant, with no block_shape")
    return scales if scales.dtype is torch.float32 else scales.float()


def _static_scale(name: str, scale: torch.Tensor | None) -> torch.Tensor:
    if scale is None:
        raise unsupported("one of a1_scale and a2_scale without the other")
    check_tensor(name, scale, dtypes=WIDE)
    if scale.numel() != 1:
        raise unsupported(f"an {name} of several values")
    return scale if scale.dtype is torch.float32 else scale.float()


def packed_layer(
    given: Quantization, w1: torch.Tensor, w2: torch.Tensor, interleaved: bool, dtype: torch.dtype
) -> PackedLayer:
    """The gate, the up projection and the down projection, repacked only if they have changed."""
    if torch.compiler.is_dynamo_compiling():
        traced: PackedLayer = torch.compiler.disable(packed_layer)(given, w1, w2, interleaved, dtype)
        return traced
    tensors = [w1, w2]
    for name in _FIELDS[given.scheme]:
        if name != "block_shape" and (tensor := getattr(given, name)) is not None:
            if not isinstance(tensor, torch.Tensor):
                check_tensor(name, tensor)
            tensors.append(tensor)
    group = _group_of(given.block_shape)
    settings = (given.scheme, group, given.w1_zp is None, interleaved, dtype)
    return cached(tensors, settings, lambda old: _repacked(given, w1, w2, interleaved, dtype, group, old))


def _group_of(block_shape: Sequence[int] | None) -> int | None:
    """The engines spell groups as [0, G], and a whole row as a G of -1 or 0."""
    if block_shape is None:
        return None
    if not isinstance(block_shape, (list, tuple)) or len(block_shape) != 2 or block_shape[0] not in (0, 1):
        raise ArgumentError(f"block_shape is {block_shape!r}; expected [0, group] with 4-bit weights")
    return max(int(block_shape[1]), 0)


def _repacked(
    given: Quantization,
    w1: torch.Tensor,
    w2: torch.Tensor,
    interleaved: bool,
    dtype: torch.dtype,
    group: int | None,
    old: PackedLayer | None,
) -> PackedLayer:
    if (given.w1_zp is None) != (given.w2_zp is None):
        raise unsupported("one of w1_zp and w2_zp without the other")
    first = _operands(given, 1, w1)
    second = _operands(given, 2, w2)
    parts = {name: halves(tensor, interleaved) for name, tensor in first.items() if name != "global_scale"}
    if (alphas := first.get("global_scale")) is not None:
        parts["global_scale"] = (alphas[:, 0], alphas[:, -1])
    matrices = [(1, {name: pair[half] for name, pair in parts.items()}) for half in (0, 1)] + [(2, second)]
    if group is None and given.scheme == "int4" and first["scales"].shape[2] == second["scales"].shape[2] == 1:
        group = 0
    keys: dict[str, Any] = {"weights": given.scheme, "group": group, "dtype": dtype}
    packed = []
    for (number, operands), outdated in zip(matrices, old or (None,) * 3, strict=True):
        # A captured graph reads the memory that it was captured with.
        out = None if outdated is None else outdated.data
        try:
            packed.append(tilewright.repack(**operands, **keys, out=out))
        except REFUSALS as error:
            raise renamed(error, _names(number)) from None
    return packed[0], packed[1], packed[2]


def _names(number: int) -> dict[str, str]:
    """Of `repack`'s arguments."""
    weights = f"w{number}"
    return {
        "values": weights,
        "scales": f"{weights}_scale",
        "zero_points": f"{weights}_zp",
        "global_scale": f"g{number}_alphas",
    }


def _operands(given: Quantization, number: int, values: torch.Tensor) -> dict[str, Any]:
    """Those of `repack` for w1 or w2."""
    names = _names(number)
    scales, zeros, alphas = (getattr(given, names[each]) for each in ("scales", "zero_points", "global_scale"))
    check_tensor(names["values"], values, (3,), _NIBBLE_PAIRS)
    check_tensor(names["scales"], scales, (2, 3))
    count, rows, _ = values.shape
    scales = scales if scales.dim() == 3 else scales[..., None]
    check_shape(names["scales"], scales, (count, rows, scales.shape[2]), names["values"])
    operands = {"values": values, "scales": scales}
    if zeros is not None:
        # A byte has the zero points of two rows.
        check_tensor(names["zero_points"], zeros, dtypes=(torch.uint8,))
        check_shape(names["zero_points"], zeros, (count, rows // 2, scales.shape[2]), names["scales"])
        operands["zero_points"] = torch.stack((zeros & 0xF, zeros >> 4), 2).flatten(1, 2)
    if given.scheme == "nvfp4":
        name = names["global_scale"]
        check_tensor(name, alphas, dtypes=WIDE)
        check_device(name, alphas, names["values"], values)
        # In w1, the gate and the up projection may have one each.
        parts = 2 if number == 1 and alphas.shape == (count, 2) else 1
        if alphas.shape != (count, parts):
            check_shape(name, alphas, (count,), names["values"])
        operands["global_scale"] = alphas.reshape(count, parts)
    return operands
