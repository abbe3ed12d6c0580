"""Attention, and the functions around it."""

import sys
from typing import Any, Literal, cast

from tilewright import _ops
from tilewright._call import call
from tilewright._errors import ArgumentError
from tilewright._types import DType, Output, Scale, ScaleOrder, T, Tensor, Workspace

UnpagedLayout = Literal["packed", "batched", "dense"]


def _as_bytes(mask: Any) -> Any:
    torch = sys.modules.get("torch")
    return mask.view(torch.uint8) if torch is not None and getattr(mask, "dtype", None) is torch.bool else mask


def _check_batches(q: Any, k: Any) -> None:
    """The library sees only the count of q's rows."""
    if getattr(k, "ndim", 0) == 4 and q.shape[0] != k.shape[0]:
        raise ArgumentError(f"attention: k has {k.shape[0]} sequences but q has {q.shape[0]}")


def attention(
    q: T,
    k: Tensor,
    v: Tensor | None,
    q_starts: Tensor | None = None,
    kv_lens: Tensor | None = None,
    block_table: Tensor | None = None,
    *,
    kv_starts: Tensor | None = None,
    slots: Tensor | None = None,
    k_new: Tensor | None = None,
    v_new: Tensor | None = None,
    index: UnpagedLayout | None = None,
    indices: Tensor | None = None,
    mask: Tensor | None = None,
    mask_starts: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = True,
    prefix: bool = False,
    overhang: bool = False,
    window: int | None = None,
    window_right: int | None = None,
    chunk: int | None = None,
    softcap: float | None = None,
    sinks: Tensor | None = None,
    alibi: Tensor | None = None,
    k_scale: Scale | None = None,
    v_scale: Scale | None = None,
    v_dim: int | None = None,
    deterministic: bool = False,
    out_dtype: DType | None = None,
    block: int = 128,
    pow2: bool = False,
    scales: ScaleOrder | None = None,
    out: T | None = None,
    out_scales: T | None = None,
    lse: Tensor | None = None,
    workspace: Workspace | None = None,
    stream: int | None = None,
) -> Output[T]:
    """Attention for a batch of any mix of prefills and decodes. A sequence's queries are its last keys.

    For a paged cache, give either `kv_lens` and `block_table`, or `kv_starts` and `slots`. For unpaged keys, give
    `index`. A sequence with no keys gives zeros.

    Args:
        q: bf16 or fp16 [tokens, heads, head_dim].
        k: [pages, page, kv_heads, head_dim], of q's type or FP8.
        v: [pages, page, kv_heads, v_dim]. With None, the values are the first `v_dim` of each key, as in MLA.
        q_starts: int32 [sequences + 1], each sequence's first row of q.
        kv_lens: int32 [sequences], new tokens included.
        block_table: int32 or int64 [sequences, any width], page ids.
        kv_starts: int32 [sequences + 1], each sequence's first entry of `slots`.
        slots: int32 or int64 [any length], page id * page + position in the page.
        k_new: [tokens, kv_heads, head_dim], the queries' own keys, if `slots` lists only those before them. The cache
            is then 16-bit, and [slots, kv_heads, dim].
        v_new: likewise, unless v is None.
        index: how unpaged k and v lie. "packed" is [rows, kv_heads, dim] with `kv_starts`, and "batched" is
            [sequences, rows, kv_heads, dim] with `kv_lens`. "dense" is that with every row in use, and with no
            `q_starts`, since the sequences have equal queries.
        indices: int32 [tokens, top], for sparse attention. A query sees only the keys at these positions of its
            sequence, which are in any order, with -1 for none. The masks still apply.
        mask: bool or uint8 [tokens, any width]. A false in column j hides a sequence's new token j from that query.
        mask_starts: int32 [sequences + 1]. With it `mask` is flat, and each sequence's part is a matrix with a row for
            each query, whose last columns are the new tokens.
        softmax_scale: 1 / sqrt(head_dim) by default.
        causal: whether a query sees only the keys up to its own.
        prefix: whether the queries follow all the keys instead. Attend to their own keys apart, and `merge`.
        overhang: whether the queries may outnumber the keys. The last query still stands at the last key.
        window: unless None or 0, a query sees only so many keys, its own included. It needs `causal`, `prefix` or
            `window_right`.
        window_right: unless None or 0, a query sees only so many later keys. It needs `causal=False`.
        chunk: unless None or 0, a query sees only the keys in its own chunk of this length.
        softcap: unless None or 0, a score becomes softcap * tanh(score / softcap).
        sinks: fp32 [heads], a score that joins each softmax and has no value.
        alibi: fp32 [heads] or [sequences, heads], the slopes.
        k_scale: fp32 [1], with an FP8 cache, which holds k / k_scale.
        v_scale: likewise.
        v_dim: needed only when v is None.
        deterministic: whether a row's bits must not depend on the rest of the batch.
        out_dtype: q's type by default; or bf16, fp16 or fp32. With "fp8", e4m3fn or e4m3fnuz, out.flatten(1) is block
            FP8, as `gemm` takes it.
        block: with an FP8 output, as in `quantize`.
        pow2: likewise.
        scales: likewise.
        out: [tokens, heads, v_dim].
        out_scales: with an FP8 output, fp32 [tokens, ceil(heads * v_dim / block)].
        lse: fp32 [tokens, heads], which receives the natural log-sum-exp of each row.

    Returns:
        out; or out and out_scales, if out is FP8.
    """
    if mask is not None:
        mask = _as_bytes(mask)
    if index == "dense" and getattr(q, "ndim", 0) == 4:
        _check_batches(q, k)
    arguments = (q, k, v, q_starts, kv_lens, block_table, kv_starts, slots, sinks, alibi, k_scale, v_scale, lse, out,
                 out_scales, indices, mask, mask_starts, k_new, v_new, softmax_scale)  # fmt: skip
    options = (causal, prefix, window, chunk, softcap, v_dim, deterministic, out_dtype, block, scales, pow2,
               index, window_right, overhang)  # fmt: skip
    return call(_ops.ATTENTION, arguments, options, workspace, stream)


def decode(
    q: T,
    k: Tensor,
    v: Tensor | None,
    kv_lens: Tensor | None = None,
    block_table: Tensor | None = None,
    *,
    kv_starts: Tensor | None = None,
    slots: Tensor | None = None,
    index: UnpagedLayout | None = None,
    indices: Tensor | None = None,
    mask: Tensor | None = None,
    mask_starts: Tensor | None = None,
    q_len: int | None = None,
    softmax_scale: float | None = None,
    causal: bool = True,
    prefix: bool = False,
    overhang: bool = False,
    window: int | None = None,
    window_right: int | None = None,
    chunk: int | None = None,
    softcap: float | None = None,
    sinks: Tensor | None = None,
    alibi: Tensor | None = None,
    k_scale: Scale | None = None,
    v_scale: Scale | None = None,
    v_dim: int | None = None,
    deterministic: bool = False,
    out_dtype: DType | None = None,
    block: int = 128,
    pow2: bool = False,
    scales: ScaleOrder | None = None,
    out: T | None = None,
    out_scales: T | None = None,
    lse: Tensor | None = None,
    workspace: Workspace | None = None,
    stream: int | None = None,
) -> Output[T]:
    """Attention for sequences that have `q_len` queries each, so q is [sequences * q_len, heads, head_dim].

    `q_len` is 1 by default, or that of a q of [sequences, q_len, heads, head_dim]. The other arguments are those of
    `attention`, but for `k_new` and `v_new`.
    """
    if q_len is None:
        q_len = cast(Any, q).shape[1] if getattr(q, "ndim", 0) == 4 else 1
    if mask is not None:
        mask = _as_bytes(mask)
    arguments = (q, k, v, kv_lens, block_table, kv_starts, slots, sinks, alibi, k_scale, v_scale, lse, out,
                 out_scales, indices, mask, mask_starts, softmax_scale)  # fmt: skip
    options = (causal, prefix, window, chunk, softcap, v_dim, deterministic, out_dtype, block, scales, pow2, q_len,
               index, window_right, overhang)  # fmt: skip
    return call(_ops.DECODE, arguments, options, workspace, stream)


def merge(
    a: T,
    a_lse: Tensor,
    b: Tensor,
    b_lse: Tensor,
    *,
    out_dtype: DType | None = None,
    out: T | None = None,
    lse: T | None = None,
    stream: int | None = None,
) -> tuple[T, T]:
    """Joins two attention results over disjoint keys. The outputs may be either input.

    Args:
        a: bf16, fp16 or fp32 [tokens, heads, v_dim].
        a_lse: fp32 [tokens, heads].
        b: as a.
        b_lse: as a_lse.

    Returns:
        out and lse, shaped as a and a_lse.
    """
    result: tuple[T, T] = call(_ops.MERGE, (a, a_lse, b, b_lse, out, lse), (out_dtype,), None, stream)
    return result


def rope(
    q: Tensor | None,
    k: Tensor,
    v: Tensor | None,
    positions: Tensor | None,
    cos_sin: Tensor | None,
    slots: Tensor,
    k_cache: Tensor,
    v_cache: Tensor | None,
    *,
    pairs: Literal["halves", "adjacent"] = "halves",
    q_norm: Tensor | None = None,
    k_norm: Tensor | None = None,
    epsilon: float | None = None,
    zero_centered: bool = False,
    k_scale: Scale | None = None,
    v_scale: Scale | None = None,
    stream: int | None = None,
) -> None:
    """Rotates q and k in place, and then does what `write_kv` does.

    Args:
        q: [tokens, heads, head_dim], or None.
        positions: int32 [tokens], rows of cos_sin. With None for both, nothing is rotated.
        cos_sin: bf16, fp16 or fp32 [any length, rotary_dim], the cosines and then the sines. The rest of a head is not
            rotated.
        pairs: whether value i turns with value i + rotary_dim / 2, or with its neighbour.
        q_norm: [head_dim]. With these weights, each head of q is first normalised as by `rmsnorm`.
        k_norm: likewise for k. Give both or neither, unless q is None.
        epsilon: of those norms; 1e-6 by default.
        zero_centered: as in `rmsnorm`.
    """
    arguments = (k, q, v, positions, cos_sin, slots, k_cache, v_cache, k_scale, v_scale, q_norm, k_norm, epsilon)
    call(_ops.ROPE, arguments, (pairs, zero_centered), None, stream)


def append_slots(
    kv_lens: T,
    block_table: Tensor | None,
    page: int,
    slots: Tensor,
    *,
    positions: Tensor | None = None,
    new_lens: T | None = None,
    stream: int | None = None,
) -> T:
    """Finds where each sequence's new tokens go, for `rope` or `write_kv`. Returns the lengths that include them.

    Args:
        kv_lens: int32 [sequences], without the new tokens.
        block_table: int32 [sequences, any width]. With None, each sequence has one page, of its own number.
        page: the tokens in a page.
        slots: int32 [sequences, new tokens], written. A token with no room gets a slot that is out of range.
        positions: likewise, for each token's place in its sequence.
    """
    result: T = call(_ops.APPEND_SLOTS, (kv_lens, block_table, slots, positions, new_lens), (page,), None, stream)
    return result


def write_kv(
    k: Tensor,
    v: Tensor | None,
    slots: Tensor,
    k_cache: Tensor,
    v_cache: Tensor | None,
    *,
    k_scale: Scale | None = None,
    v_scale: Scale | None = None,
    stream: int | None = None,
) -> None:
    """Writes each token's key and value into a paged cache.

    Args:
        k: bf16 or fp16 [tokens, kv_heads, head_dim].
        v: [tokens, kv_heads, v_dim], or None.
        slots: int32 [tokens], page id * page + position. A token with a slot of -1 is not written.
        k_cache: [pages, page, kv_heads, head_dim], of k's type or FP8.
        v_cache: [pages, page, kv_heads, v_dim], or None.
        k_scale: fp32 [1], with an FP8 cache, which receives k / k_scale.
        v_scale: likewise.
    """
    call(_ops.WRITE_KV, (k, v, slots, k_cache, v_cache, k_scale, v_scale), (), None, stream)
