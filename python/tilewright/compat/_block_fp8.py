"""Quantising and multiplying in block FP8, in the shapes and layouts that the engines use."""

import math
from collections.abc import Sequence
from typing import Literal

import torch

import tilewright
from tilewright import ArgumentError, ArgumentTypeError, UnsupportedError
from tilewright.compat._arguments import (
    FP8,
    HALF,
    REFUSALS,
    WIDE,
    check_device,
    check_shape,
    check_tensor,
    refuse_if,
    renamed,
    unsupported,
)

BLOCKS = (128, 64, 32)
_USUAL_BLOCK_SHAPE = [128, 128]
# A tensor map needs strides of 16 bytes, which is four scales.
_TMA_ROWS = 4
SCALES_IN_WORD = 4
_FRACTION_BITS = 23

ScaleLayout = Literal["row", "column", "aligned column"]

_GEMM_NAMES = {"a": "A", "b": "B", "a_scales": "As", "b_scales": "Bs"}
# PyTorch has E8M0 from 2.7.
_SCALE_DTYPES = (torch.float32, *HALF, *([torch.float8_e8m0fnu] if hasattr(torch, "float8_e8m0fnu") else []))


def _ceil_div(size: int, step: int) -> int:
    return (size + step - 1) // step


def common_block(name: str, block_shape: Sequence[int], *lengths: int) -> int:
    """The largest square block that tiles the caller's blocks, and that cuts at each of the lengths."""
    if not lengths and isinstance(block_shape, list) and block_shape == _USUAL_BLOCK_SHAPE:
        return BLOCKS[0]
    if not isinstance(block_shape, (list, tuple)) or len(block_shape) != 2 or min(block_shape) < 1:
        raise ArgumentError(f"{name} is {block_shape!r}; expected two positive sizes")
    divisor = math.gcd(*block_shape, *lengths)
    for block in BLOCKS:
        if divisor % block == 0:
            return block
    cuts = "".join(f", with a matrix that is cut at row {length}," for length in lengths)
    raise UnsupportedError(f"{name}={list(block_shape)}{cuts} is not supported; each size must be a multiple of 32")


def scales_at(
    name: str, scales: torch.Tensor, codes: torch.Tensor, given: Sequence[int], wanted: Sequence[int]
) -> torch.Tensor:
    """The scales of `codes` in FP32, repeated from blocks of the `given` shape to those of the `wanted` one."""
    if not isinstance(scales, torch.Tensor) or scales.dtype is not torch.float32:
        check_tensor(name, scales, dtypes=_SCALE_DTYPES)
        scales = scales.float()
    if given[0] != wanted[0] or given[1] != wanted[1]:
        scales = _repeated(name, scales, codes, given, wanted)
    # The kernels read a row's scales in either order, and a weight's only by rows. The package checks the shape.
    strides = scales.stride()
    is_readable = len(strides) < 2 or strides[-1] == 1 or (wanted[0] == 1 and strides[-2] == 1)
    return scales if is_readable else scales.contiguous()


def _repeated(
    name: str, scales: torch.Tensor, codes: torch.Tensor, given: Sequence[int], wanted: Sequence[int]
) -> torch.Tensor:
    *batch, rows, columns = codes.shape
    check_shape(name, scales, (*batch, _ceil_div(rows, given[0]), _ceil_div(columns, given[1])), "its codes")
    for dim, size in ((-2, rows), (-1, columns)):
        if given[dim] != wanted[dim]:
            repeated = scales.repeat_interleave(given[dim] // wanted[dim], dim)
            scales = repeated.narrow(dim, 0, _ceil_div(size, wanted[dim]))
    return scales


def matmul(
    a: torch.Tensor,
    b: torch.Tensor,
    a_scales: torch.Tensor,
    b_scales: torch.Tensor,
    block_size: Sequence[int],
    output_dtype: torch.dtype,
) -> torch.Tensor:
    check_tensor("A", a, dtypes=FP8)
    check_tensor("B", b, (2,), FP8)
    if output_dtype not in WIDE:
        raise unsupported(f"output_dtype={output_dtype}")
    block = common_block("block_size", block_size)
    if a.dim() != 2:
        batch = a.shape[:-1]
        check_shape("A", a, (*batch, b.shape[1]), "B")
        check_shape("As", a_scales, (*batch, _ceil_div(b.shape[1], block_size[1])), "A and block_size")
        out = matmul(_as_matrix(a), b, _as_matrix(a_scales), b_scales, block_size, output_dtype)
        return out.view(*batch, b.shape[0])
    a_scales = scales_at("As", a_scales, a, (1, block_size[1]), (1, block))
    b_scales = scales_at("Bs", b_scales, b, block_size, (block, block))
    try:
        return tilewright.gemm(a, b, a_scales, b_scales, block=block, out_dtype=output_dtype)
    except REFUSALS as error:
        raise renamed(error, _GEMM_NAMES) from None


def _as_matrix(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if tensor.dim() == 2 else tensor.reshape(-1, tensor.shape[-1])


def scale_layout(column_major: bool, tma_aligned: bool) -> ScaleLayout:
    """Both engines align only columns."""
    if isinstance(tma_aligned, torch.Tensor):
        raise ArgumentTypeError("a tensor is in the place of the flag that aligns the scales; give out_q as a keyword")
    if not column_major:
        return "row"
    return "aligned column" if tma_aligned else "column"


def new_scales(x: torch.Tensor, groups: int, layout: ScaleLayout) -> torch.Tensor:
    if layout == "row":
        return x.new_empty((*x.shape[:-1], groups), dtype=torch.float32)
    refuse_if(x.dim() < 2, "column_major_scales for an x of one dimension")
    *batch, rows, _ = x.shape
    room = _ceil_div(rows, _TMA_ROWS) * _TMA_ROWS if layout == "aligned column" else rows
    if not batch:
        return torch.empty_strided((rows, groups), (1, room), dtype=torch.float32, device=x.device)
    return x.new_empty((*batch, groups, room), dtype=torch.float32).mT[..., :rows, :]


def quantize(
    x: torch.Tensor,
    group_size: int,
    eps: float,
    dtype: torch.dtype | None,
    layout: ScaleLayout,
    *,
    pow2: bool,
    codes: torch.Tensor | None,
    scales: torch.Tensor | None = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Errors call the codes and the scales `out` and `out_scales`, as the package does."""
    check_tensor("x", x, dtypes=WIDE)
    if not isinstance(group_size, int) or group_size < 1:
        raise ArgumentError(f"group_size is {group_size!r}; expected a positive integer")
    if dtype is not None and dtype not in FP8:
        raise unsupported(f"dtype={dtype}")
    shape = x.shape
    if not shape or shape[-1] % group_size != 0:
        raise ArgumentError(f"x has the shape {list(shape)}; expected rows of whole groups of {group_size}")
    if len(shape) == 2 and codes is None and scales is None and layout == "row":
        return tilewright.quantize(x, block=group_size, eps=eps, pow2=pow2, out_dtype=dtype)
    if codes is not None:
        check_tensor("out", codes, dtypes=FP8)
        check_shape("out", codes, shape, "x")
        if dtype not in (None, codes.dtype):
            raise ArgumentError(f"out is {codes.dtype}, but dtype is {dtype}")
        refuse_if(x.dim() != 2 and not codes.is_contiguous(), "a strided out that is not a matrix")
    groups = x.shape[-1] // group_size
    if scales is None:
        scales = new_scales(x, groups, layout)
    else:
        check_tensor("out_scales", scales, dtypes=(torch.float32,))
        check_shape("out_scales", scales, (*x.shape[:-1], groups), "x")

    # A batch of column-major matrices is not one matrix.
    in_place = x.dim() == 2 or scales.is_contiguous()
    new_codes, made_scales = tilewright.quantize(
        _as_matrix(x),
        block=group_size,
        eps=eps,
        pow2=pow2,
        out_dtype=dtype if codes is None else None,
        out=None if codes is None else _as_matrix(codes),
        out_scales=_as_matrix(scales) if in_place else None,
    )
    if not in_place:
        scales.copy_(made_scales.view(scales.shape))
    if codes is None:
        codes = new_codes if len(shape) == 2 else new_codes.view(shape)
    return codes, scales


def packed_exponents(scales: torch.Tensor) -> torch.Tensor:
    """Those of FP32 scales as UE8M0, four of a row to an int32, lowest first."""
    exponents = (scales.view(torch.int32) >> _FRACTION_BITS).to(torch.uint8)
    return torch.nn.functional.pad(exponents, (0, -scales.shape[-1] % SCALES_IN_WORD)).contiguous().view(torch.int32)


def unpacked_exponents(words: torch.Tensor) -> torch.Tensor:
    """The inverse, with the padding."""
    shifts = torch.arange(0, 8 * SCALES_IN_WORD, 8, dtype=torch.int32, device=words.device)
    return ((words[..., None] >> shifts & 0xFF) << _FRACTION_BITS).flatten(-2).view(torch.float32)


def quantize_to_exponents(
    x: torch.Tensor,
    group_size: int,
    eps: float,
    dtype: torch.dtype | None,
    codes: torch.Tensor | None,
    words: torch.Tensor | None,
) -> tuple[torch.Tensor, torch.Tensor]:
    """With UE8M0 scales as DeepGEMM takes them on Blackwell: four to an int32, lowest first, in aligned columns."""
    check_tensor("x", x, dtypes=WIDE)
    refuse_if(x.dim() < 2, "column_major_scales for an x of one dimension")
    if words is not None and isinstance(group_size, int) and group_size > 0:
        check_tensor("out_scales", words, dtypes=(torch.int32,))
        check_shape("out_scales", words, (*x.shape[:-1], _ceil_div(x.shape[-1], SCALES_IN_WORD * group_size)), "x")
        check_device("out_scales", words, "x", x)
    codes, scales = quantize(x, group_size, eps, dtype, "row", pow2=True, codes=codes)
    packed = packed_exponents(scales)
    if words is None:
        words = new_scales(x, packed.shape[-1], "aligned column").view(torch.int32)
    return codes, words.copy_(packed)
