"""The small kernels around an engine's two GEMMs of a MoE layer. The engines' own are CUDA, and too large to travel."""

import torch
import triton
import triton.language as tl
from torch import Tensor

BLOCK = 128
ROWS_PER_PROGRAM = 16
SUMMED_PER_PROGRAM = 1024


@triton.jit
def operand_kernel(
    x: tl.tensor,
    out: tl.tensor,
    scales: tl.tensor,
    rows: tl.tensor,
    COLUMNS: tl.constexpr,
    GATED: tl.constexpr,
    FP8_MAX: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    blocks: tl.constexpr = COLUMNS // BLOCK
    block = tl.program_id(0) % blocks
    row = (tl.program_id(0) // blocks).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    column = block * BLOCK + tl.arange(0, BLOCK)[None, :]
    if GATED:
        gate = tl.load(x + 2 * COLUMNS * row + column, mask=row < rows).to(tl.float32)
        up = tl.load(x + 2 * COLUMNS * row + COLUMNS + column, mask=row < rows).to(tl.float32)
        values = gate * tl.sigmoid(gate) * up
    else:
        values = tl.load(x + COLUMNS * row + column, mask=row < rows).to(tl.float32)
    if FP8_MAX > 0:
        scale = tl.maximum(tl.max(tl.abs(values), 1, keep_dims=True), 1e-10) / FP8_MAX
        tl.store(scales + blocks * row + block, scale, mask=row < rows)
        values = tl.minimum(tl.maximum(values / scale, -FP8_MAX), FP8_MAX)
    tl.store(out + COLUMNS * row + column, values.to(out.dtype.element_ty), mask=row < rows)


@triton.jit
def sum_kernel(x: tl.tensor, out: tl.tensor, COLUMNS: tl.constexpr, TOP_K: tl.constexpr, BLOCK: tl.constexpr) -> None:
    token = tl.program_id(0).to(tl.int64)
    column = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros((BLOCK,), tl.float32)
    for choice in tl.static_range(TOP_K):
        total += tl.load(x + (token * TOP_K + choice) * COLUMNS + column, mask=column < COLUMNS).to(tl.float32)
    tl.store(out + token * COLUMNS + column, total.to(out.dtype.element_ty), mask=column < COLUMNS)


def as_operand(x: Tensor, dtype: torch.dtype, gated: bool = False) -> tuple[Tensor, Tensor | None]:
    """The rows and the scales that a GEMM in `dtype` takes. If `gated`, x is [gate, up], and is activated first."""
    is_fp8 = dtype.itemsize == 1
    if not is_fp8 and not gated:
        return x, None
    rows, columns = len(x), x.shape[1] // (1 + gated)
    out = x.new_empty(rows, columns, dtype=dtype)
    scales = x.new_empty(rows, columns // BLOCK, dtype=torch.float32) if is_fp8 else None
    grid = (triton.cdiv(rows, ROWS_PER_PROGRAM) * (columns // BLOCK),)
    fp8_max = torch.finfo(dtype).max if is_fp8 else 0
    operand_kernel[grid](x, out, scales, rows, columns, gated, fp8_max, ROWS_PER_PROGRAM, BLOCK)
    return out, scales


def sum_choices(results: Tensor, out: Tensor) -> Tensor:
    tokens, top_k, columns = results.shape
    sum_kernel[tokens, triton.cdiv(columns, SUMMED_PER_PROGRAM)](results, out, columns, top_k, SUMMED_PER_PROGRAM)
    return out


def sorted_by_expert(expert_ids: Tensor, block_rows: int) -> tuple[Tensor, Tensor, Tensor]:
    """The (token, choice) pairs, with each expert's padded to whole blocks; each block's expert; and their length."""
    # The id -1 sorts first, and the engines' kernels write zeros for its blocks.
    experts = expert_ids.flatten().long() + 1
    counts = torch.bincount(experts)
    padding = -counts % block_rows
    in_order, order = experts.sort(stable=True)
    length = int((counts + padding).sum())
    # A pair that doesn't exist marks the padding.
    pairs = expert_ids.new_full((length,), len(experts))
    pairs[torch.arange(len(experts), device=experts.device) + (padding.cumsum(0) - padding)[in_order]] = order.int()
    block_experts = torch.repeat_interleave((counts + padding) // block_rows).int() - 1
    return pairs, block_experts, expert_ids.new_full((1,), length)
