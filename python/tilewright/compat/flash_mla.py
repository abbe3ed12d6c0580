"""FlashMLA's dense decode, with the signatures of sgl-flash-mla 1.0.0. docs/guide/flash-attn.md is the manual."""

import math
from typing import Any

import torch

from tilewright import ArgumentError
from tilewright.compat._arguments import FP8, NARROW, check_tensor, refuse_given, refuse_if
from tilewright.compat._batched_attention import attend_batch
from tilewright.compat._descales import single_scale

__all__ = ["FlashMLASchedMeta", "flash_mla_with_kvcache", "get_mla_metadata"]

_NAMES = {"k": "k_cache", "kv_lens": "cache_seqlens", "v_dim": "head_dim_v", "k_scale": "descale_k"}


class FlashMLASchedMeta:
    """It holds nothing, since the kernel shares out the keys by itself."""


def get_mla_metadata(*args: object, **kwargs: object) -> tuple[FlashMLASchedMeta, None]:
    """What `flash_mla_with_kvcache` takes as `tile_scheduler_metadata` and `num_splits`, for any arguments."""
    return FlashMLASchedMeta(), None


def flash_mla_with_kvcache(
    q: torch.Tensor,
    k_cache: torch.Tensor,
    block_table: torch.Tensor | None,
    cache_seqlens: torch.Tensor | None,
    head_dim_v: int,
    tile_scheduler_metadata: object,
    num_splits: object = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    is_fp8_kvcache: bool | None = None,
    indices: torch.Tensor | None = None,
    attn_sink: torch.Tensor | None = None,
    extra_k_cache: torch.Tensor | None = None,
    extra_indices_in_kvcache: torch.Tensor | None = None,
    topk_length: torch.Tensor | None = None,
    extra_topk_length: torch.Tensor | None = None,
    enable_batch_invariant: bool = False,
    use_legacy: bool = False,
    kv_format: str | None = None,
    descale_q: torch.Tensor | None = None,
    descale_k: torch.Tensor | None = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Attention of q [batch, tokens, heads, dim] to a paged cache whose values are each key's first `head_dim_v`.

    Returns the output, and the log-sum-exp [batch, heads, tokens]. With `is_fp8_kvcache` the cache is E4M3 times
    `descale_k`, and so may q be, times `descale_q`; the output is then bf16.

    Hints and scratch, which change no result: tile_scheduler_metadata, num_splits, use_legacy.
    """
    # Sparse decode reads caches that have scales among each token's bytes.
    refuse_given(
        indices=indices,
        attn_sink=attn_sink,
        extra_k_cache=extra_k_cache,
        extra_indices_in_kvcache=extra_indices_in_kvcache,
        topk_length=topk_length,
        extra_topk_length=extra_topk_length,
        kv_format=kv_format,
    )
    check_tensor("q", q, (4,), NARROW)
    check_tensor("k_cache", k_cache, (4,), NARROW)
    options: dict[str, Any] = {
        "kv_lens": cache_seqlens,
        "block_table": block_table,
        "v_dim": head_dim_v,
        "softmax_scale": softmax_scale,
        "causal": bool(causal),
        "overhang": True,
        "deterministic": bool(enable_batch_invariant),
    }
    if bool(is_fp8_kvcache) != (k_cache.dtype in FP8):
        raise ArgumentError(f"k_cache is {k_cache.dtype}, but is_fp8_kvcache is {is_fp8_kvcache}")
    if is_fp8_kvcache:
        options["k_scale"] = single_scale("descale_k", descale_k, q)
        if q.dtype in FP8 or descale_q is not None:
            q = (q.float() * single_scale("descale_q", descale_q, q)).bfloat16()
    else:
        refuse_if(descale_q is not None or descale_k is not None, "a descale without is_fp8_kvcache")
    out, lse = attend_batch(q, k_cache, None, options, True, _NAMES)
    assert lse is not None
    # FlashMLA gives a row with no key +inf.
    return out, lse.nan_to_num_(math.nan, math.inf, math.inf).transpose(1, 2)
