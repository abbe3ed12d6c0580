"""DeepGEMM's MQA logits: each key's scale times the sum over the heads of weight * relu(q @ k)."""

import math

import torch

from tilewright import ArgumentError
from tilewright._indexer import indexer_logits
from tilewright.compat._arguments import (
    FP8,
    REFUSALS,
    as_float32,
    as_indices,
    check_shape,
    check_tensor,
    renamed,
    unsupported,
)
from tilewright.compat._deep_gemm_layouts import Quantized, pair_of

_SCALE_BYTES = 4
_LOGITS_DTYPES = (torch.float32, torch.bfloat16)
_UNPAGED_NAMES = {"k": "kv[0]", "k_scales": "kv[1]", "key_starts": "cu_seq_len_k_start", "key_ends": "cu_seq_len_k_end"}
_PAGED_NAMES = {"k": "kv_cache", "k_scales": "kv_cache", "key_ends": "context_lens"}


def fp8_fp4_mqa_logits(
    q: tuple[torch.Tensor, None],
    kv: Quantized,
    weights: torch.Tensor,
    cu_seq_len_k_start: torch.Tensor,
    cu_seq_len_k_end: torch.Tensor,
    max_seqlen_k: int,
    logits_dtype: torch.dtype = torch.float32,
    schedule_meta: torch.Tensor | None = None,
) -> torch.Tensor:
    """For q [M, H, D] and kv [N, D], gives [M, max_seqlen_k]. A row has its range of keys, and then any values.

    Hints and scratch, which change no result: schedule_meta.
    """
    values = _fp8_queries(q, logits_dtype)
    if max_seqlen_k < 1:
        raise ArgumentError(f"max_seqlen_k is {max_seqlen_k}; expected a positive integer")
    logits = fp8_mqa_logits(values, kv, weights, cu_seq_len_k_start, cu_seq_len_k_end, False, max_seqlen_k)
    return logits if logits_dtype is torch.float32 else logits.to(logits_dtype)


def fp8_mqa_logits(
    q: torch.Tensor,
    kv: Quantized,
    weights: torch.Tensor,
    cu_seq_len_k_start: torch.Tensor,
    cu_seq_len_k_end: torch.Tensor,
    clean_logits: bool = True,
    max_seqlen_k: int = 0,
) -> torch.Tensor:
    """Gives [M, N], or with `max_seqlen_k` that many columns from each row's first key.

    Outside its range of keys a row is -inf with `clean_logits`, and otherwise has any values.
    """
    keys, scales = pair_of("kv", kv)
    check_tensor("q", q, (3,), FP8)
    check_tensor("kv[0]", keys, (2,), FP8)
    check_tensor("kv[1]", scales, (1,), (torch.float32,))
    starts, ends = (
        as_indices("cu_seq_len_k_start", cu_seq_len_k_start),
        as_indices("cu_seq_len_k_end", cu_seq_len_k_end),
    )
    logits = _new_logits(q, "max_seqlen_k", max_seqlen_k or keys.shape[0], clean_logits)
    weights = as_float32("weights", weights, 2)
    try:
        return indexer_logits(
            q, weights, keys, ends, logits, k_scales=scales, key_starts=starts, compact=bool(max_seqlen_k)
        )
    except REFUSALS as error:
        raise renamed(error, _UNPAGED_NAMES) from None


def fp8_fp4_paged_mqa_logits(
    q: tuple[torch.Tensor, None],
    kv_cache: torch.Tensor,
    weights: torch.Tensor,
    context_lens: torch.Tensor,
    block_table: torch.Tensor,
    schedule_meta: torch.Tensor,
    max_context_len: int,
    logits_dtype: torch.dtype = torch.float32,
    indices: torch.Tensor | None = None,
) -> torch.Tensor:
    """For q [B, next_n, H, D], gives [B * next_n, max_context_len]. Past its `context_lens` a row has any values.

    `kv_cache` is uint8 [pages, page, 1, D + 4], but a page has all its FP8 keys first, and then their FP32 scales.

    Hints and scratch, which change no result: schedule_meta, indices.
    """
    values = _fp8_queries(q, logits_dtype)
    check_tensor("context_lens", context_lens, (2,))
    logits = fp8_paged_mqa_logits(values, kv_cache, weights, context_lens, block_table, schedule_meta, max_context_len)
    return logits if logits_dtype is torch.float32 else logits.to(logits_dtype)


def fp8_paged_mqa_logits(
    q: torch.Tensor,
    kv_cache: torch.Tensor,
    weights: torch.Tensor,
    context_lens: torch.Tensor,
    block_table: torch.Tensor,
    schedule_meta: torch.Tensor,
    max_context_len: int,
    clean_logits: bool = False,
) -> torch.Tensor:
    """`context_lens` is [B, next_n]; or [B], where a sequence's queries are its last keys.

    Past its keys a row is -inf with `clean_logits`, and otherwise has any values.

    Hints and scratch, which change no result: schedule_meta.
    """
    check_tensor("q", q, (4,), FP8)
    sequences, next_n, _, head_dim = q.shape
    if next_n == 0:
        raise ArgumentError(f"q has the shape {list(q.shape)}; expected at least one query for each sequence")
    keys, scales = _keys_and_scales(kv_cache, head_dim, q.dtype)
    ends = _key_ends(context_lens, sequences, next_n)
    rows, weights = q.flatten(0, 1), as_float32("weights", weights, 2)
    starts = torch.arange(0, (sequences + 1) * next_n, next_n, dtype=torch.int32, device=q.device)
    logits = _new_logits(rows, "max_context_len", max_context_len, clean_logits)
    try:
        return indexer_logits(
            rows, weights, keys, ends, logits, k_scales=scales, q_starts=starts, block_table=block_table
        )
    except REFUSALS as error:
        raise renamed(error, _PAGED_NAMES) from None


def get_num_sms() -> int:
    """Of the current GPU, or with none the CPU's threads."""
    if torch.cuda.is_available():
        return int(torch.cuda.get_device_properties(torch.cuda.current_device()).multi_processor_count)
    return int(torch.get_num_threads())


def get_paged_mqa_logits_metadata(
    context_lens: torch.Tensor, block_kv: int, num_sms: int, indices: torch.Tensor | None = None
) -> torch.Tensor:
    """Zeros, in the shape for which engines keep a buffer. Our kernels divide their work themselves, and never read it.

    Hints and scratch, which change no result: block_kv, indices.
    """
    check_tensor("context_lens", context_lens, (1, 2))
    return context_lens.new_zeros((num_sms + 1, 2), dtype=torch.int32)


def get_mqa_logits_metadata(
    cu_seq_len_k_start: torch.Tensor, cu_seq_len_k_end: torch.Tensor, num_kv_tokens: int, num_heads: int
) -> torch.Tensor:
    """An empty tensor, for the same reason.

    Hints and scratch, which change no result: cu_seq_len_k_end, num_kv_tokens, num_heads.
    """
    check_tensor("cu_seq_len_k_start", cu_seq_len_k_start, (1,))
    return cu_seq_len_k_start.new_empty(0, dtype=torch.int32)


def _fp8_queries(q: tuple[torch.Tensor, None], logits_dtype: torch.dtype) -> torch.Tensor:
    if logits_dtype not in _LOGITS_DTYPES:
        raise unsupported(f"logits_dtype={logits_dtype}")
    values, scales = pair_of("q", q)
    if scales is not None:
        raise unsupported("a q with scales, as MXFP8 and MXFP4 have,")
    return values


def _new_logits(rows: torch.Tensor, name: str, columns: int, clean: bool) -> torch.Tensor:
    if columns < 0:
        raise ArgumentError(f"{name} is {columns}; expected a positive integer")
    if clean:
        return torch.full((rows.shape[0], columns), -math.inf, dtype=torch.float32, device=rows.device)
    return torch.empty(rows.shape[0], columns, dtype=torch.float32, device=rows.device)


def _keys_and_scales(cache: torch.Tensor, head_dim: int, dtype: torch.dtype) -> Quantized:
    """Views of [pages, page, head_dim] and [pages, page]."""
    check_tensor("kv_cache", cache, (4,), (torch.uint8,))
    pages, page, _, _ = cache.shape
    key_bytes = head_dim + _SCALE_BYTES
    check_shape("kv_cache", cache, (pages, page, 1, key_bytes), "q")
    try:
        keys, scales = cache.view(pages, page * key_bytes).split_with_sizes((page * head_dim, page * _SCALE_BYTES), 1)
        return keys.view(dtype).view(pages, page, head_dim), scales.view(torch.float32)
    except RuntimeError:
        fault = "expected contiguous pages, whose scales lie at multiples of 4 bytes"
        raise ArgumentError(f"kv_cache has the strides {list(cache.stride())}; {fault}") from None


def _key_ends(context_lens: torch.Tensor, sequences: int, next_n: int) -> torch.Tensor:
    if getattr(context_lens, "ndim", 1) == 2:
        check_shape("context_lens", context_lens, (sequences, next_n), "q")
        return as_indices("context_lens", context_lens, 2).view(-1)
    lengths = as_indices("context_lens", context_lens)
    check_shape("context_lens", lengths, (sequences,), "q")
    if next_n == 1:
        return lengths
    return (lengths[:, None] + torch.arange(1 - next_n, 1, dtype=torch.int32, device=lengths.device)).view(-1)
