"""The lightning indexer, which chooses the keys of sparse attention."""

from typing import Literal

from tilewright import _ops
from tilewright._call import call
from tilewright._errors import ArgumentError, ArgumentTypeError
from tilewright._types import T, Tensor, Workspace


def indexer(
    q: T,
    weights: Tensor,
    k: Tensor,
    q_starts: Tensor,
    kv_lens: Tensor,
    block_table: Tensor,
    *,
    top: int | None = None,
    k_scales: Tensor | None = None,
    out: T | None = None,
    workspace: Workspace | None = None,
    stream: int | None = None,
) -> T:
    """Lists the `top` keys of highest score among those up to each query's own, as `attention` takes its `indices`.

    A key's score is its scale times the sum over the heads of weight * relu(q @ k). Of equal scores the lower position
    wins. Sequences and pages are as in `attention`.

    Args:
        q: bf16, fp16 or FP8 [tokens, heads, head_dim].
        weights: fp32 [tokens, heads], times the scales of an FP8 q.
        k: [pages, page, head_dim], of q's type.
        top: needed unless `out` is given.
        k_scales: fp32 [pages, page], with FP8.
        out: int32 [tokens, top].

    Returns:
        out: ascending positions within each query's sequence, and then -1 if it has fewer than `top` keys.
    """
    if top is None and out is None:
        raise ArgumentTypeError("indexer: top is needed for the shape of out")
    arguments = (q, weights, k, k_scales, q_starts, kv_lens, block_table, out)
    result: T = call(_ops.INDEXER, arguments, (top,), workspace, stream)
    return result


def indexer_logits(
    q: Tensor,
    weights: Tensor,
    k: Tensor,
    key_ends: Tensor,
    out: T,
    *,
    k_scales: Tensor | None = None,
    q_starts: Tensor | None = None,
    block_table: Tensor | None = None,
    key_starts: Tensor | None = None,
    compact: bool = False,
    workspace: Workspace | None = None,
    stream: int | None = None,
) -> T:
    """Writes the scores by which `indexer` chooses, for a range of keys of each query. The rest of `out` is left alone.

    With `q_starts` and `block_table`, each range starts at its sequence's first key. With `key_starts` instead, all
    queries share the keys of k, in order, and k and `k_scales` may leave out their second dimension. The other
    arguments are those of `indexer`.

    Args:
        key_ends: int32 [tokens], one past each query's last key.
        out: fp32 [tokens, any width].
        key_starts: int32 [tokens], each query's first key.
        compact: whether columns count from the query's first key, instead of from key 0.
    """
    shared = (q, weights, k, k_scales, key_ends, out)
    if key_starts is None:
        call(_ops.PAGED_LOGITS, (*shared, q_starts, block_table), (), workspace, stream)
    elif q_starts is None and block_table is None:
        call(_ops.UNPAGED_LOGITS, (*shared, key_starts), (compact,), workspace, stream)
    else:
        raise ArgumentError("indexer_logits: key_starts excludes q_starts and block_table")
    return out


def indexer_inputs(
    q: T,
    k: Tensor,
    weights: Tensor,
    k_norm: Tensor,
    k_bias: Tensor,
    positions: Tensor | None,
    cos_sin: Tensor | None,
    slots: Tensor,
    k_cache: Tensor,
    *,
    k_scales: Tensor | None = None,
    pairs: Literal["halves", "adjacent"] = "halves",
    epsilon: float | None = None,
    scale: float | None = None,
    pow2: bool = False,
    q_out: T | None = None,
    weights_out: T | None = None,
    stream: int | None = None,
) -> tuple[T, T]:
    """Makes the operands of `indexer` from its three projections, and writes the keys into its paged cache.

    k goes through a LayerNorm, and q and k are rotated. With an FP8 cache, k and each head of q are then quantised,
    each by its own scale. `positions`, `cos_sin`, `pairs` and `slots` are as in `rope`.

    Args:
        q: bf16 or fp16 [tokens, heads, head_dim].
        k: [tokens, head_dim].
        weights: [tokens, heads], of q's type or fp32.
        k_norm: fp32 [head_dim], the norm's weights.
        k_bias: fp32 [head_dim], its bias.
        k_cache: [pages, page, head_dim], of q's type or FP8.
        k_scales: fp32 [pages, page], with an FP8 cache, which receives the keys' scales.
        epsilon: of the norm; 1e-6 by default.
        scale: of the weights; 1 / sqrt(heads * head_dim) by default.
        pow2: as in `quantize`.
        q_out: shaped as q, of the cache's type.
        weights_out: fp32 [tokens, heads].

    Returns:
        q_out and weights_out, which are the first two arguments of `indexer`.
    """
    arguments = (q, k, weights, k_norm, k_bias, positions, cos_sin, slots, k_cache, k_scales, q_out, weights_out,
                 epsilon, scale)  # fmt: skip
    result: tuple[T, T] = call(_ops.INDEXER_INPUTS, arguments, (pairs, pow2), None, stream)
    return result
