"""vLLM's two attention calls."""

import torch

import tilewright
from tilewright import ArgumentError
from tilewright.compat._arguments import (
    FP8,
    HALF,
    NARROW,
    REFUSALS,
    WIDE,
    as_float32,
    as_indices,
    check_device,
    check_tensor,
    refuse_given,
    refuse_if,
    renamed,
    unsupported,
)
from tilewright.compat._cache import is_start_of, paged
from tilewright.compat._descales import expanded_scale, fold_descales, single_scale, split_descale

# vLLM's KVQuantMode.NONE and FP8_PER_TENSOR.
_PLAIN_CACHE_MODES = (0, 1)

_UNIFIED_NAMES = {
    "q_starts": "cu_seqlens_q",
    "kv_lens": "seqused_k",
    "window": "window_size",
    "chunk": "window_size",
    "alibi": "alibi_slopes",
    "k_scale": "k_descale",
    "v_scale": "v_descale",
}
_DECODE_NAMES = {
    "k": "k_buffer",
    "v": "v_buffer",
    "out": "o",
    "kv_lens": "b_seq_len",
    "block_table": "req_to_token",
    "softmax_scale": "sm_scale",
    "window": "sliding_window",
    "softcap": "logit_cap",
}


def unified_attention(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    out: torch.Tensor,
    cu_seqlens_q: torch.Tensor,
    max_seqlen_q: int,
    seqused_k: torch.Tensor,
    max_seqlen_k: int,
    softmax_scale: float,
    causal: bool,
    window_size: tuple[int, int],
    block_table: torch.Tensor,
    softcap: float,
    q_descale: torch.Tensor | None,
    k_descale: torch.Tensor | None,
    v_descale: torch.Tensor | None,
    seq_threshold_3D: int | None = None,
    num_par_softmax_segments: int | None = None,
    softmax_segm_output: torch.Tensor | None = None,
    softmax_segm_max: torch.Tensor | None = None,
    softmax_segm_expsum: torch.Tensor | None = None,
    alibi_slopes: torch.Tensor | None = None,
    output_scale: torch.Tensor | None = None,
    qq_bias: torch.Tensor | None = None,
    sinks: torch.Tensor | None = None,
    mm_prefix_range: torch.Tensor | None = None,
    rswa_prefix_lens: torch.Tensor | None = None,
    rswa_window: int | None = None,
    use_alibi_sqrt: bool = False,
    kv_quant_mode: int = 0,
    k_scale_cache: torch.Tensor | None = None,
    v_scale_cache: torch.Tensor | None = None,
    chunk_lookback: int = -1,
    use_td: bool = False,
    mm_prefix_clamp_sliding_window: bool = False,
    window_aware_segments: bool = True,
) -> None:
    """Attention for a mixed batch over a paged cache, into `out`. `window_size` is (W - 1, 0), or (-1, -1) for none.

    The descales of K and V apply to an FP8 cache only, as in vLLM, which passes them for any cache. With
    `output_scale`, `out` is FP8 and receives the result divided by it, and zeros in the rows of padding.

    Hints and scratch, which change no result: max_seqlen_q, max_seqlen_k, seq_threshold_3D, num_par_softmax_segments,
    softmax_segm_output, softmax_segm_max, softmax_segm_expsum, use_td, window_aware_segments.
    Only for an argument that is refused: mm_prefix_clamp_sliding_window.
    """
    # Naming them costs more than looking at them.
    if not (qq_bias is mm_prefix_range is rswa_prefix_lens is rswa_window is k_scale_cache is v_scale_cache is None):
        refuse_given(qq_bias=qq_bias, mm_prefix_range=mm_prefix_range, rswa_prefix_lens=rswa_prefix_lens)
        refuse_given(rswa_window=rswa_window, k_scale_cache=k_scale_cache, v_scale_cache=v_scale_cache)
    if use_alibi_sqrt:
        raise unsupported("use_alibi_sqrt")
    _refuse_misplaced(seq_threshold_3D, num_par_softmax_segments, softmax_segm_output, softmax_segm_max)
    if kv_quant_mode not in _PLAIN_CACHE_MODES:
        raise unsupported(f"kv_quant_mode={kv_quant_mode!r}")
    if causal is not True and isinstance(causal, torch.Tensor):
        raise unsupported("causal as a tensor")
    if softmax_scale == 0:
        raise unsupported("softmax_scale=0")
    if alibi_slopes is not None:
        # vLLM's bias is signed, and counts from a sequence's first query. That cancels only in a plain causal softmax.
        refuse_if(not causal, "alibi_slopes with causal=False")
        refuse_if(sinks is not None, "alibi_slopes with sinks")
    window, chunk = _window_and_chunk(window_size, chunk_lookback, causal)
    check_tensor("q", q, (3,), NARROW)
    check_tensor("k", k, (4,), NARROW)
    check_tensor("v", v)
    if output_scale is None:
        check_tensor("out", out, (3,), WIDE)
    else:
        output_scale = _checked_output_scale(output_scale, out, q)
    starts = as_indices("cu_seqlens_q", cu_seqlens_q)
    lengths = as_indices("seqused_k", seqused_k)
    if sinks is not None or alibi_slopes is not None:
        sinks, alibi_slopes = as_float32("sinks", sinks), as_float32("alibi_slopes", alibi_slopes)
    if q.dtype in FP8:
        refuse_if(k.dtype not in FP8, "an FP8 q with a k that is not FP8")
    elif q_descale is not None:
        raise unsupported("q_descale for a q that is not FP8")

    k_scale = v_scale = v_ratios = None
    if k.dtype in FP8:
        if not torch.compiler.is_dynamo_compiling():
            k_scale, v_scale = expanded_scale(k_descale), expanded_scale(v_descale)
        if k_scale is None or q.dtype in FP8:
            q, k_scale = fold_descales(q, k, out, starts, q_descale, k_descale)
        if v_scale is None:
            v_scale, v_ratios = split_descale("v_descale", v_descale, q, k, starts)
    # A result that is yet to be scaled stays in FP32, so that it is rounded once. The copy keeps the padding's values.
    if output_scale is not None:
        attended = out.new_zeros(out.shape, dtype=torch.float32)
    else:
        attended = out if v_ratios is None else out.to(torch.float32, copy=True)
    try:
        tilewright.attention(
            q,
            k,
            v,
            starts,
            lengths,
            block_table,
            softmax_scale=softmax_scale,
            causal=bool(causal),
            window=window,
            chunk=chunk,
            softcap=max(softcap, 0.0) if softcap else 0.0,
            sinks=sinks,
            alibi=alibi_slopes,
            k_scale=k_scale,
            v_scale=v_scale,
            out=attended,
        )
    except REFUSALS as error:
        raise renamed(error, _UNIFIED_NAMES) from None
    if v_ratios is not None:
        attended.mul_(v_ratios)
    if output_scale is not None:
        _quantize_into(out, attended, output_scale)
    elif v_ratios is not None:
        out.copy_(attended)


def _checked_output_scale(scale: torch.Tensor, out: torch.Tensor, q: torch.Tensor) -> torch.Tensor:
    check_tensor("out", out, (3,))
    refuse_if(out.dtype not in FP8, "output_scale with an out that is not FP8")
    scale = single_scale("output_scale", scale, q)
    check_device("output_scale", scale, "q", q)
    return scale


def _quantize_into(out: torch.Tensor, attended: torch.Tensor, scale: torch.Tensor) -> None:
    if out.is_contiguous():
        tilewright.quantize(attended.flatten(1), given_scale=scale, out=out.flatten(1))
    else:
        values, _ = tilewright.quantize(attended.flatten(1), given_scale=scale, out_dtype=out.dtype)
        out.copy_(values.view(out.shape))


def _refuse_misplaced(*hints: object) -> None:
    """The hints are never read, so a tensor for each head in their place would be lost. Scratch has more dimensions."""
    for hint in hints:
        if hint is not None and getattr(hint, "ndim", 3) < 3:
            raise ArgumentError("a tensor is in the place of a hint; give alibi_slopes, qq_bias and sinks as keywords")


def _window_and_chunk(window_size: tuple[int, int] | None, chunk_lookback: int, causal: bool) -> tuple[int, int]:
    try:
        before, after = (-1, -1) if window_size is None else window_size
    except (TypeError, ValueError):
        raise ArgumentError(f"window_size is {window_size!r}; expected (W - 1, 0), or (-1, -1)") from None
    if not causal and max(before, after) >= 0:
        raise unsupported("window_size with causal=False")
    keys = before + 1 if before >= 0 else 0
    if chunk_lookback < 0:
        return keys, 0
    refuse_if(chunk_lookback > 0, f"chunk_lookback={chunk_lookback}")
    refuse_if(before < 0, "chunk_lookback without window_size")
    return 0, keys


def decode_attention_fwd(
    q: torch.Tensor,
    k_buffer: torch.Tensor,
    v_buffer: torch.Tensor,
    o: torch.Tensor,
    lse: torch.Tensor,
    req_to_token: torch.Tensor,
    b_seq_len: torch.Tensor,
    attn_logits: torch.Tensor,
    num_kv_splits: int,
    sm_scale: float,
    page_size: int = 1,
    logit_cap: float = 0.0,
    k_scale: torch.Tensor | None = None,
    v_scale: torch.Tensor | None = None,
    is_mla: bool = False,
    sliding_window: int | None = None,
) -> None:
    """One query for each row of the page table `req_to_token`, into `o` and `lse`.

    The scales apply to an FP8 cache only. With `is_mla` the values are the start of each key, and share its scale.

    Hints and scratch, which change no result: attn_logits, num_kv_splits.
    """
    refuse_if(sm_scale == 0, "sm_scale=0")
    check_tensor("q", q, (3,), HALF)
    check_tensor("o", o)
    exact_lse = lse
    if getattr(lse, "dtype", None) is not torch.float32:
        check_tensor("lse", lse, (2,), WIDE)
        check_device("lse", lse, "q", q)
        exact_lse = torch.empty_like(lse, dtype=torch.float32)
    check_tensor("req_to_token", req_to_token, (2, 3))
    lengths = as_indices("b_seq_len", b_seq_len)
    k, v = paged("k_buffer", k_buffer, page_size), paged("v_buffer", v_buffer, page_size)
    if k.dtype in FP8:
        k_scale, v_scale = single_scale("k_scale", k_scale, q), None if is_mla else single_scale("v_scale", v_scale, q)
    else:
        k_scale, v_scale, is_mla = None, None, is_mla or is_start_of(v, k)
    try:
        tilewright.decode(
            q,
            k,
            None if is_mla else v,
            lengths,
            req_to_token.squeeze(2) if req_to_token.dim() == 3 else req_to_token,
            softmax_scale=sm_scale,
            window=max(sliding_window, 0) if sliding_window else 0,
            softcap=max(logit_cap, 0.0) if logit_cap else 0.0,
            k_scale=k_scale,
            v_scale=v_scale,
            v_dim=v.shape[-1] if is_mla else None,
            out=o,
            lse=exact_lse,
        )
    except REFUSALS as error:
        raise renamed(error, _DECODE_NAMES) from None
    if exact_lse is not lse:
        lse.copy_(exact_lse)
