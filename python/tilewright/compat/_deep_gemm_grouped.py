"""DeepGEMM's grouped GEMMs."""

from collections.abc import Sequence

import torch

import tilewright
from tilewright.compat._arguments import (
    FP8,
    REFUSALS,
    WIDE,
    as_indices,
    check_shape,
    check_tensor,
    refuse_given,
    renamed,
)
from tilewright.compat._block_fp8 import common_block, scales_at
from tilewright.compat._deep_gemm_layouts import (
    BY_BLOCK,
    BY_TOKEN,
    Quantized,
    get_mk_alignment_for_contiguous_layout,
    granularities,
    pair_of,
)

# The rows and columns that a scale covers in a and in b, and the block that serves both.
_Blocks = tuple[Sequence[int], Sequence[int], int]

_NAMES = {"a_scales": "a[1]", "b_scales": "b[1]", "out": "d", "row_experts": "grouped_layout", "row_counts": "masked_m"}


def m_grouped_fp8_gemm_nt_contiguous(
    a: Quantized,
    b: Quantized,
    d: torch.Tensor,
    grouped_layout: torch.Tensor,
    recipe: Sequence[int] | None = None,
    recipe_a: Sequence[int] | None = None,
    recipe_b: Sequence[int] | None = None,
    compiled_dims: str = "nk",
    disable_ue8m0_cast: bool = False,
    use_psum_layout: bool = False,
    ensure_zero_padding: bool = True,
    expected_m_for_psum_layout: int | None = None,
    epilogue: object = None,
) -> None:
    """Row i of a [M, K] meets group `grouped_layout[i]` of b [G, N, K], into d. A row of group -1 is left alone.

    With `use_psum_layout`, `grouped_layout[g]` is the row at which group g ends. As in DeepGEMM, the padding between
    groups is then multiplied too, so zeros there give zeros.

    Hints and scratch, which change no result: compiled_dims, disable_ue8m0_cast, ensure_zero_padding,
    expected_m_for_psum_layout.
    """
    refuse_given(epilogue=epilogue)
    _check_operands(a, b, d, 2)
    layout = as_indices("grouped_layout", grouped_layout)
    if use_psum_layout:
        check_shape("grouped_layout", layout, b[0].shape[:1], "b and use_psum_layout")
        layout = _groups_of_rows(layout, a[0].shape[0])
    _multiply(a, b, d, _blocks(recipe, recipe_a, recipe_b), row_experts=layout)


def _groups_of_rows(ends: torch.Tensor, count: int) -> torch.Tensor:
    """Padding joins the group after it, so this needn't know how the caller aligned the groups."""
    rows = torch.arange(count, dtype=torch.int32, device=ends.device)
    groups = torch.searchsorted(ends[:-1], rows, right=True, out_int32=True)
    tile_starts = rows - rows % get_mk_alignment_for_contiguous_layout()
    return torch.where(tile_starts < ends[-1:], groups, -1)


def m_grouped_fp8_gemm_nt_masked(
    a: Quantized,
    b: Quantized,
    d: torch.Tensor,
    masked_m: torch.Tensor,
    expected_m: int,
    recipe: Sequence[int] | None = None,
    recipe_a: Sequence[int] | None = None,
    recipe_b: Sequence[int] | None = None,
    compiled_dims: str = "nk",
    disable_ue8m0_cast: bool = False,
    epilogue: object = None,
) -> None:
    """The first `masked_m[g]` rows of group g of a [G, M, K] meet that group of b, into d. The rest is left alone.

    Hints and scratch, which change no result: expected_m, compiled_dims, disable_ue8m0_cast.
    """
    refuse_given(epilogue=epilogue)
    _check_operands(a, b, d, 3)
    _multiply(a, b, d, _blocks(recipe, recipe_a, recipe_b), row_counts=as_indices("masked_m", masked_m))


def _blocks(recipe: Sequence[int] | None, recipe_a: Sequence[int] | None, recipe_b: Sequence[int] | None) -> _Blocks:
    if recipe is None and recipe_a is None and recipe_b is None:
        return BY_TOKEN, BY_BLOCK, BY_BLOCK[0]
    of_a, of_b = granularities(recipe, recipe_a, recipe_b)
    name_a, name_b = ("recipe_a", "recipe_b") if recipe is None else ("recipe", "recipe")
    return of_a, of_b, min(common_block(name_a, (of_a[1], of_a[1])), common_block(name_b, of_b))


def _check_operands(a: Quantized, b: Quantized, d: torch.Tensor, rank: int) -> None:
    check_tensor("a[0]", pair_of("a", a)[0], (rank,), FP8)
    check_tensor("b[0]", pair_of("b", b)[0], (3,), FP8)
    check_tensor("d", d, (rank,), WIDE)


def _multiply(
    a: Quantized,
    b: Quantized,
    d: torch.Tensor,
    blocks: _Blocks,
    row_experts: torch.Tensor | None = None,
    row_counts: torch.Tensor | None = None,
) -> None:
    of_a, of_b, block = blocks
    a_scales = scales_at("a[1]", a[1], a[0], of_a, (1, block))
    b_scales = scales_at("b[1]", b[1], b[0], of_b, (block, block))
    try:
        tilewright.grouped_gemm(
            a[0], b[0], a_scales, b_scales, row_experts=row_experts, row_counts=row_counts, block=block, out=d
        )
    except REFUSALS as error:
        raise renamed(error, _NAMES) from None
