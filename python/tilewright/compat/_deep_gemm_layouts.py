"""DeepGEMM's recipes, its layouts of scales, and its casts to FP8. Where it depends on the card, this is Hopper's."""

from collections.abc import Sequence

import torch

import tilewright
from tilewright import ArgumentError, ArgumentTypeError
from tilewright.compat._arguments import WIDE, check_shape, check_tensor, refuse_given, refuse_if
from tilewright.compat._block_fp8 import SCALES_IN_WORD, new_scales, packed_exponents

# FP8 values, and their scales.
Quantized = tuple[torch.Tensor, torch.Tensor]
# The rows and columns that one scale covers.
Granularity = Sequence[int]

BY_TOKEN, BY_BLOCK = (1, 128), (128, 128)
_TMA_BYTES = 16
_USUAL_GROUP_ALIGNMENT = 128
# The casts' lower limit on a block's largest magnitude.
_EPS = 1e-4

_group_alignment = _USUAL_GROUP_ALIGNMENT


def ceil_div(x: int, y: int) -> int:
    return -(-x // y)


def align(x: int, y: int) -> int:
    return ceil_div(x, y) * y


def pair_of(name: str, pair: Quantized) -> Quantized:
    if not isinstance(pair, (tuple, list)) or len(pair) != 2:
        raise ArgumentTypeError(f"{name} is not a pair of codes and scales")
    return pair


def granularities(
    recipe: Sequence[int] | None,
    recipe_a: Sequence[int] | None,
    recipe_b: Sequence[int] | None,
    usual_of_b: Granularity = BY_BLOCK,
) -> tuple[Granularity, Granularity]:
    """Of a's scales and of b's."""
    if recipe is None:
        of_a, of_b = recipe_a or BY_TOKEN, recipe_b or usual_of_b
    elif recipe_a is not None or recipe_b is not None or len(recipe) != 3:
        raise ArgumentError("recipe needs three sizes, and excludes recipe_a and recipe_b")
    else:
        of_a, of_b = (recipe[0], recipe[2]), (recipe[1], recipe[2])
    refuse_if(len(of_a) != 2 or of_a[0] != 1, f"a recipe{'' if recipe else '_a'} whose first size is not 1")
    return of_a, of_b


def get_mk_alignment_for_contiguous_layout() -> int:
    """The rows to which a caller pads each group. The kernels take any; only `use_psum_layout` depends on it."""
    return _group_alignment


def set_mk_alignment_for_contiguous_layout(value: int) -> None:
    global _group_alignment
    if not isinstance(value, int) or value < 1:
        raise ArgumentError(f"value is {value!r}; expected a positive integer")
    _group_alignment = value


def get_theoretical_mk_alignment_for_contiguous_layout(expected_m: int | None = None) -> int:
    """Hints and scratch, which change no result: expected_m."""
    return _USUAL_GROUP_ALIGNMENT


def get_tma_aligned_size(x: int, element_size: int) -> int:
    """The fewest elements from x up that fill a multiple of 16 bytes."""
    if element_size < 1 or _TMA_BYTES % element_size != 0:
        raise ArgumentError(f"element_size is {element_size}; expected a divisor of {_TMA_BYTES}")
    return align(x, _TMA_BYTES // element_size)


def get_mn_major_tma_aligned_tensor(sf: torch.Tensor) -> torch.Tensor:
    """FP32 scales [mn, k] or [groups, mn, k], with columns that are contiguous and 16 bytes apart."""
    check_tensor("sf", sf, (2, 3), (torch.float32,))
    return _in_aligned_columns(sf)


def get_mn_major_tma_aligned_packed_ue8m0_tensor(
    sf: torch.Tensor, psum_layout: torch.Tensor | None = None
) -> torch.Tensor:
    """Likewise, but only the exponents, four of a row to an int32. So the scales must be powers of two."""
    refuse_given(psum_layout=psum_layout)
    check_tensor("sf", sf, (2, 3), (torch.float32,))
    return _in_aligned_columns(packed_exponents(sf))


def _in_aligned_columns(words: torch.Tensor) -> torch.Tensor:
    *batch, rows, columns = words.shape
    room = get_tma_aligned_size(rows, words.element_size())
    if words.stride() == (*(room * columns for _ in batch), 1, room):
        return words
    return new_scales(words, columns, "aligned column").view(words.dtype).copy_(words)


def transform_sf_into_required_layout(
    sf: torch.Tensor,
    mn: int,
    k: int,
    recipe: Sequence[int],
    num_groups: int | None = None,
    is_sfa: bool | None = None,
    disable_ue8m0_cast: bool = False,
    psum_layout: torch.Tensor | None = None,
) -> torch.Tensor:
    """Scales by row in aligned columns, and those by block in rows. FP32 scales stay FP32.

    `recipe` is this operand's two sizes, or a GEMM's three with `is_sfa`.

    Hints and scratch, which change no result: disable_ue8m0_cast.
    """
    refuse_given(psum_layout=psum_layout)
    if len(recipe) != (2 if is_sfa is None else 3) or min(recipe) < 1:
        raise ArgumentError(f"recipe is {recipe!r}; expected two positive sizes, or three with is_sfa")
    rows, columns = recipe[1 if is_sfa is not None and not is_sfa else 0], recipe[-1]
    check_tensor("sf", sf, dtypes=(torch.float32, torch.int32))
    if sf.dtype is torch.int32:
        refuse_if(rows != 1, "a packed sf whose scales cover several rows")
        columns *= SCALES_IN_WORD
    groups = () if num_groups is None else (num_groups,)
    check_shape("sf", sf, (*groups, ceil_div(mn, rows), ceil_div(k, columns)), "mn, k, recipe and num_groups")
    return _in_aligned_columns(sf) if rows == 1 else sf.contiguous()


def per_token_cast_to_fp8(
    x: torch.Tensor, use_ue8m0: bool, gran_k: int = 128, use_packed_ue8m0: bool = False
) -> Quantized:
    """The a of a GEMM, in the device's FP8 format."""
    if use_packed_ue8m0 and not use_ue8m0:
        raise ArgumentError("use_packed_ue8m0 needs use_ue8m0")
    values, scales = _cast(x, use_ue8m0, gran_k, by_block=False)
    if use_packed_ue8m0:
        scales = packed_exponents(torch.nn.functional.pad(scales, (0, -scales.shape[1] % SCALES_IN_WORD), value=1))
    return values, scales


def per_block_cast_to_fp8(x: torch.Tensor, use_ue8m0: bool, gran_k: int = 128) -> Quantized:
    """The b of a GEMM, in the device's FP8 format."""
    return _cast(x, use_ue8m0, gran_k, by_block=True)


def _cast(x: torch.Tensor, pow2: bool, block: int, by_block: bool) -> Quantized:
    check_tensor("x", x, (2,), WIDE)
    return tilewright.quantize(x.contiguous(), block=block, weights=by_block, eps=_EPS, pow2=bool(pow2))
