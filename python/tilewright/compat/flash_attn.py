"""The forward calls of flash-attn 2.8.3. docs/guide/flash-attn.md is the manual."""

import math
from typing import Any

import torch

import tilewright
from tilewright import ArgumentError, ArgumentTypeError
from tilewright.compat._arguments import HALF, UNLIMITED, check_tensor, refuse_if, with_names
from tilewright.compat._batched_attention import attend_batch
from tilewright.compat._flash_cache import Rotary, append, keys_of_cache

__all__ = ["flash_attn_func", "flash_attn_varlen_func", "flash_attn_with_kvcache"]

_NAMES = {"alibi": "alibi_slopes"}
_CACHE_NAMES = {**_NAMES, "k": "k_cache", "v": "v_cache", "kv_lens": "cache_seqlens"}
_attend_varlen = with_names(tilewright.attention, **_NAMES, q_starts="cu_seqlens_q", kv_starts="cu_seqlens_k")


def _options(
    softmax_scale: float | None, causal: bool, window_size: tuple[int, int], softcap: float, slopes: torch.Tensor | None
) -> dict[str, Any]:
    """The keywords of `attention`. A window's sides don't count the query's own key, and a negative one is endless."""
    try:
        left, right = window_size
        causal = bool(causal or right == 0)
        options: dict[str, Any] = {"softmax_scale": softmax_scale, "causal": causal, "overhang": True}
        if left >= 0:
            options["window"] = min(left + 1, UNLIMITED)
        if not causal and (left >= 0 or right > 0):
            options["window_right"] = min(right, UNLIMITED) if right > 0 else UNLIMITED
    except (TypeError, ValueError):
        raise ArgumentTypeError(f"window_size is {window_size!r}; expected two integers") from None
    if softcap:
        options["softcap"] = max(softcap, 0.0)
    if slopes is not None:
        options["alibi"] = slopes
    return options


def _rows(name: str, tensor: torch.Tensor, rank: int) -> torch.Tensor:
    """The tensor, with a dense last dimension."""
    if not isinstance(tensor, torch.Tensor) or len(strides := tensor.stride()) != rank or tensor.dtype not in HALF:
        check_tensor(name, tensor, (rank,), HALF)
    return tensor if strides[-1] == 1 else tensor.contiguous()


def _by_head(lse: torch.Tensor) -> torch.Tensor:
    """flash-attn has the tokens last, and gives a row with no key +inf."""
    return lse.masked_fill(lse == -math.inf, math.inf).transpose(-1, -2).contiguous()


def flash_attn_func(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: torch.Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """Attention of q [batch, tokens, heads, dim] to k and v [batch, keys, kv_heads, dim], whose last tokens align.

    With `return_attn_probs` it gives the output, the log-sum-exp [batch, heads, tokens], and an empty tensor in place
    of the dropout mask. `deterministic` concerns only gradients: the same call always gives the same bits.
    """
    refuse_if(dropout_p, "dropout_p")
    options = _options(softmax_scale, causal, window_size, softcap, alibi_slopes)
    q, k, v = _rows("q", q, 4), _rows("k", k, 4), _rows("v", v, 4)
    options["index"] = "dense"
    out, lse = attend_batch(q, k, v, options, return_attn_probs, _NAMES)
    return out if lse is None else (out, _by_head(lse), q.new_empty(0))


def flash_attn_varlen_func(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    cu_seqlens_q: torch.Tensor,
    cu_seqlens_k: torch.Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: torch.Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: torch.Tensor | None = None,
) -> Any:
    """As `flash_attn_func`, for sequences that lie end to end. With `block_table`, k and v are pages.

    The log-sum-exp is [heads, tokens].

    Hints and scratch, which change no result: max_seqlen_q, max_seqlen_k, deterministic.
    """
    refuse_if(dropout_p, "dropout_p")
    options = _options(softmax_scale, causal, window_size, softcap, alibi_slopes)
    rank = 3 if block_table is None else 4
    q, k, v = _rows("q", q, 3), _rows("k", k, rank), _rows("v", v, rank)
    if block_table is None:
        options["index"], options["kv_starts"] = "packed", cu_seqlens_k
    else:
        check_tensor("cu_seqlens_k", cu_seqlens_k, (1,))
        options["kv_lens"], options["block_table"] = cu_seqlens_k.diff(), block_table
    if not return_attn_probs:
        return _attend_varlen(q, k, v, cu_seqlens_q, **options)
    lse = q.new_zeros(q.shape[:2], dtype=torch.float32)
    return _attend_varlen(q, k, v, cu_seqlens_q, **options, lse=lse), _by_head(lse), q.new_empty(0)


def flash_attn_with_kvcache(
    q: torch.Tensor,
    k_cache: torch.Tensor,
    v_cache: torch.Tensor,
    k: torch.Tensor | None = None,
    v: torch.Tensor | None = None,
    rotary_cos: torch.Tensor | None = None,
    rotary_sin: torch.Tensor | None = None,
    cache_seqlens: int | torch.Tensor | None = None,
    cache_batch_idx: torch.Tensor | None = None,
    cache_leftpad: torch.Tensor | None = None,
    block_table: torch.Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    alibi_slopes: torch.Tensor | None = None,
    num_splits: int = 0,
    return_softmax_lse: bool = False,
) -> Any:
    """Writes k and v, if given, after each sequence's `cache_seqlens` keys, and then attends to the cache.

    The cache is [sequences, keys, kv_heads, dim], or with `block_table` pages of any size. `num_splits=1` asks for a
    deterministic plan, and any other count is a hint.
    """
    options = _options(softmax_scale, causal, window_size, softcap, alibi_slopes)
    q = _rows("q", q, 4)
    check_tensor("k_cache", k_cache, (4,), HALF)
    check_tensor("v_cache", v_cache, (4,))
    if block_table is not None:
        refuse_if(cache_batch_idx is not None, "cache_batch_idx with block_table")
        refuse_if(cache_leftpad is not None, "cache_leftpad with block_table")
    elif cache_batch_idx is not None:
        check_tensor("cache_batch_idx", cache_batch_idx, (1,))
        block_table = cache_batch_idx[:, None]
    if num_splits == 1:
        options["deterministic"] = True

    if k is not None or v is not None or rotary_cos is not None or rotary_sin is not None:
        if k is None or v is None or cache_seqlens is None:
            raise ArgumentError("k, v and cache_seqlens are all needed to append keys or to rotate them")
        k, v, rotary = _rows("k", k, 4), _rows("v", v, 4), None
        if rotary_cos is not None or rotary_sin is not None:
            # Unless a mask tells the queries apart, flash-attn gives them all the first one's position.
            moves_queries = options["causal"] or "window_right" in options
            rotary = Rotary(rotary_cos, rotary_sin, bool(rotary_interleaved), moves_queries)
        q, cache_seqlens = append(q, k, v, k_cache, v_cache, cache_seqlens, block_table, rotary)

    keys, values = keys_of_cache(q.shape[0], k_cache, v_cache, cache_seqlens, cache_leftpad, block_table, options)
    out, lse = attend_batch(q, keys, values, options, return_softmax_lse, _CACHE_NAMES)
    return out if lse is None else (out, _by_head(lse))
