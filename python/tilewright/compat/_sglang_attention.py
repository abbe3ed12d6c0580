"""SGLang's two attention calls."""

import math
from typing import Any

import torch

import tilewright
from tilewright import ArgumentError, ArgumentTypeError, _ops
from tilewright._call import call
from tilewright.compat._arguments import (
    FP8,
    HALF,
    NARROW,
    REFUSALS,
    UNLIMITED,
    WIDE,
    check_device,
    check_shape,
    check_tensor,
    refuse_given,
    refuse_if,
    renamed,
    unsupported,
    with_names,
)
from tilewright.compat._cache import constant_scale, is_start_of, paged

_CACHE_KEYWORDS = ("k", "v", "v_dim", "k_scale", "v_scale", "softmax_scale")
_OPTION_NAMES = {"softmax_scale": "sm_scale", "softcap": "logit_cap", "window": "sliding_window_size"}
_CACHE_NAMES = {"k": "k_buffer", "v": "v_buffer", "kv_starts": "kv_indptr", "slots": "kv_indices"}
_DECODE_NAMES = {**_OPTION_NAMES, **_CACHE_NAMES, "out": "o", "lse": "lse_out"}
_EXTEND_NAMES = {**_OPTION_NAMES, "q": "q_extend", "out": "o_extend", "lse": "lse_extend", "q_starts": "qo_indptr"}
_MASK_NAMES = {"mask": "custom_mask", "mask_starts": "mask_indptr"}
_NEW_NAMES = {**_EXTEND_NAMES, **_MASK_NAMES, "k": "k_extend", "v": "v_extend", "kv_starts": "qo_indptr"}
_WHOLE_NAMES = {**_EXTEND_NAMES, **_MASK_NAMES, **_CACHE_NAMES, "k_new": "k_extend", "v_new": "v_extend"}
_attend_to_prefix = with_names(tilewright.attention, **_CACHE_NAMES, **_EXTEND_NAMES)
_attend_to_new = with_names(tilewright.attention, **_NEW_NAMES)
_merge = with_names(tilewright.merge, out="o_extend", lse="lse_extend")


def _check_scale(name: str, scale: float) -> None:
    if not isinstance(scale, (float, int)):
        raise ArgumentTypeError(f"{name} is {type(scale).__name__}; expected a number")
    if not 0 < scale < math.inf:
        raise unsupported(f"{name}={scale}")


def _is_scaled(k_scale: float, v_scale: float) -> bool:
    return not (isinstance(k_scale, (int, float)) and isinstance(v_scale, (int, float)) and k_scale == v_scale == 1)


def _check_cache_scales(k_buffer: torch.Tensor, k_scale: float, v_scale: float) -> None:
    _check_scale("k_scale", k_scale)
    _check_scale("v_scale", v_scale)
    if v_scale != 1 and isinstance(k_buffer, torch.Tensor) and k_buffer.dtype not in FP8:
        raise unsupported("v_scale for a cache that is not FP8")


def _starts(name: str, indptr: torch.Tensor, count: int) -> torch.Tensor:
    """The first `count`, since SGLang's buffer may be sized for a larger batch."""
    check_tensor(name, indptr)
    return indptr[:count] if indptr.numel() > count else indptr


def _as_pages(k: torch.Tensor, v: torch.Tensor, page_size: int) -> tuple[torch.Tensor, torch.Tensor]:
    # A slot's place in a flat cache doesn't depend on the size of a page.
    page_size = page_size if page_size != 1 and getattr(k, "ndim", 3) == 4 else 1
    return paged("k_buffer", k, page_size), paged("v_buffer", v, page_size)


def _is_flat(cache: torch.Tensor) -> bool:
    return isinstance(cache, torch.Tensor) and cache.ndim == 3 and cache.dtype in NARROW


def _cache_arguments(
    k: torch.Tensor, v: torch.Tensor, sm_scale: float, k_scale: float, v_scale: float, v_in_k: bool = False
) -> tuple[torch.Tensor, torch.Tensor | None, int | None, torch.Tensor | None, torch.Tensor | None, float]:
    """The values of `_CACHE_KEYWORDS`."""
    _check_scale("sm_scale", sm_scale)
    shared = None
    if k.dtype in FP8:
        # The keys borrow the values' scale, as they must where the two are one tensor. The softmax makes up for it.
        shared = constant_scale(v_scale, k)
    softmax_scale = sm_scale * k_scale / v_scale
    if v_in_k or is_start_of(v, k):
        return k, None, v.shape[-1], shared, None, softmax_scale
    return k, v, None, shared, shared, softmax_scale


def decode_attention_fwd(
    q: torch.Tensor,
    k_buffer: torch.Tensor,
    v_buffer: torch.Tensor,
    o: torch.Tensor,
    kv_indptr: torch.Tensor,
    kv_indices: torch.Tensor,
    attn_logits: torch.Tensor,
    attn_lse: torch.Tensor,
    num_kv_splits: torch.Tensor,
    max_kv_splits: int,
    sm_scale: float,
    k_scale: float,
    v_scale: float,
    logit_cap: float = 0.0,
    sinks: torch.Tensor | None = None,
    xai_temperature_len: int = -1,
    has_mla: bool = False,
    use_pdl: bool = False,
    page_size: int = 1,
    score_mod: object = None,
    aux_tensors: object = None,
    enable_lean: bool | None = None,
    lean_Mp: torch.Tensor | None = None,
    lean_Lp: torch.Tensor | None = None,
    lean_Op: torch.Tensor | None = None,
    lean_locks: torch.Tensor | None = None,
    uneven_batch: object = None,
    stop_at_request_splits: bool = False,
    lse_out: torch.Tensor | None = None,
    gate_sink: object = None,
) -> None:
    """One query for each run of the slots in `kv_indices`, into `o`.

    With `has_mla` the values are the start of each key. SGLang sets `stop_at_request_splits` in its deterministic
    mode, so that asks for a deterministic plan.

    Hints and scratch, which change no result: attn_logits, attn_lse, num_kv_splits, max_kv_splits, use_pdl,
    enable_lean, lean_Mp, lean_Lp, lean_Op, lean_locks, uneven_batch.
    """
    if score_mod is not None or aux_tensors is not None or gate_sink is not None or xai_temperature_len > 0:
        refuse_given(score_mod=score_mod, aux_tensors=aux_tensors, gate_sink=gate_sink)
        refuse_if(xai_temperature_len > 0, "xai_temperature_len")
    check_tensor("q", q, (3,), HALF)
    check_tensor("o", o)
    if _is_scaled(k_scale, v_scale):
        _check_cache_scales(k_buffer, k_scale, v_scale)
    if not (_is_flat(k_buffer) and _is_flat(v_buffer)):
        k_buffer, v_buffer = _as_pages(k_buffer, v_buffer, page_size)
    k, v, v_dim, k_descale, v_descale, softmax_scale = _cache_arguments(
        k_buffer, v_buffer, sm_scale, k_scale, v_scale, has_mla
    )
    starts = _starts("kv_indptr", kv_indptr, q.shape[0] + 1)
    arguments = (q, k, v, starts, kv_indices, sinks, k_descale, v_descale, lse_out, o, softmax_scale)
    options = (max(logit_cap, 0.0) if logit_cap else 0.0, v_dim, bool(stop_at_request_splits))
    try:
        call(_ops.SLOT_DECODE, arguments, options, None, None)
    except REFUSALS as error:
        raise renamed(error, _DECODE_NAMES) from None


def extend_attention_fwd(
    q_extend: torch.Tensor,
    k_extend: torch.Tensor,
    v_extend: torch.Tensor,
    o_extend: torch.Tensor,
    k_buffer: torch.Tensor,
    v_buffer: torch.Tensor,
    qo_indptr: torch.Tensor,
    kv_indptr: torch.Tensor,
    kv_indices: torch.Tensor,
    custom_mask: torch.Tensor | None,
    is_causal: bool,
    mask_indptr: torch.Tensor | None,
    max_len_extend: int,
    k_scale: float,
    v_scale: float,
    sm_scale: float | None = None,
    logit_cap: float = 0.0,
    skip_prefix_custom_mask: bool = True,
    sliding_window_size: int = -1,
    sinks: torch.Tensor | None = None,
    window_kv_offsets: torch.Tensor | None = None,
    xai_temperature_len: int = -1,
    lse_extend: torch.Tensor | None = None,
    skip_prefix: bool = False,
    skip_extend: bool = False,
    page_size: int = 1,
    score_mod: object = None,
    aux_tensors: object = None,
    extend_seq_lens_cpu: object = None,
    identity_kv_indices: bool = False,
    bf16_dot: bool = False,
    block_boundaries: torch.Tensor | None = None,
) -> None:
    """Attention of new tokens to their cached prefix, which `kv_indices` lists, and to each other, into `o_extend`.

    The scales apply to the prefix only. A query sees its own key and `sliding_window_size` earlier ones, and as many
    later ones unless `is_causal`. `custom_mask` replaces the causal mask; a sequence's part of it is whole rows, which
    end with the new tokens.

    Hints and scratch, which change no result: max_len_extend, extend_seq_lens_cpu, bf16_dot, window_kv_offsets.
    Only for an argument that is absent: mask_indptr, skip_prefix_custom_mask.
    """
    if score_mod is not None or aux_tensors is not None or block_boundaries is not None or xai_temperature_len > 0:
        refuse_given(score_mod=score_mod, aux_tensors=aux_tensors, block_boundaries=block_boundaries)
        refuse_if(xai_temperature_len > 0, "xai_temperature_len")
    if skip_prefix and skip_extend:
        raise ArgumentError("skip_prefix and skip_extend together leave nothing to attend to")
    check_tensor("q_extend", q_extend, (), HALF)
    check_tensor("o_extend", o_extend, (3,), WIDE)
    check_tensor("qo_indptr", qo_indptr)
    is_scaled = _is_scaled(k_scale, v_scale)
    if is_scaled:
        _check_cache_scales(k_buffer, k_scale, v_scale)
    # Of all the keys, and then of the new ones.
    options: dict[str, Any] = {"softmax_scale": sm_scale or None}
    masks: dict[str, Any] = {"causal": bool(is_causal) and custom_mask is None, "sinks": sinks}
    if logit_cap:
        options["softcap"] = max(logit_cap, 0.0)
    if sliding_window_size > 0:
        options["window"] = sliding_window_size + 1
        if not masks["causal"]:
            masks["window_right"] = UNLIMITED if is_causal else sliding_window_size
    if custom_mask is not None:
        refuse_if(not skip_prefix_custom_mask, "custom_mask with skip_prefix_custom_mask=False")
        check_tensor("custom_mask", custom_mask, (1,), (torch.bool, torch.int8, torch.uint8))
        masks["mask"] = custom_mask.view(torch.uint8)
        masks["mask_starts"] = _starts("mask_indptr", mask_indptr, qo_indptr.numel())

    prefix = None
    if not skip_prefix:
        slots = _every_slot("k_buffer", k_buffer) if identity_kv_indices else kv_indices
        check_tensor("kv_indices", slots)
        if skip_extend or slots.numel() > 0:
            starts = _starts("kv_indptr", kv_indptr, qo_indptr.numel())
            if not (skip_extend or is_scaled) and _are_alike(k_buffer, v_buffer, k_extend, v_extend):
                if is_start_of(v_buffer, k_buffer):
                    options["v_dim"], v_buffer, v_extend = v_buffer.shape[2], None, None
                try:
                    tilewright.attention(
                        q_extend, k_buffer, v_buffer, qo_indptr, kv_starts=starts, slots=slots, k_new=k_extend,
                        v_new=v_extend, out=o_extend, lse=lse_extend, **options, **masks,
                    )  # fmt: skip
                except REFUSALS as error:
                    raise renamed(error, _WHOLE_NAMES) from None
                return
            sm_scale = sm_scale or 1 / math.sqrt(q_extend.shape[-1] or 1)
            values = _cache_arguments(*_as_pages(k_buffer, v_buffer, page_size), sm_scale, k_scale, v_scale)
            prefix = options | dict(zip(_CACHE_KEYWORDS, values, strict=True))
            prefix |= {"q": q_extend, "q_starts": qo_indptr, "kv_starts": starts, "slots": slots, "prefix": True}
            if skip_extend:
                _attend_to_prefix(**prefix, sinks=sinks, out=o_extend, lse=lse_extend)
                return

    if prefix is not None:
        _check_new_tokens(q_extend, k_extend, v_extend)
        new = {"q": q_extend, "k": k_extend, "v": v_extend, "q_starts": qo_indptr, "kv_starts": qo_indptr}
        _attend_to_both(prefix, {**new, "index": "packed", **options, **masks}, o_extend, lse_extend)
        return
    check_tensor("k_extend", k_extend, (), HALF)
    try:
        tilewright.attention(
            q_extend, k_extend, v_extend, qo_indptr, kv_starts=qo_indptr, index="packed", out=o_extend, lse=lse_extend,
            **options, **masks,
        )  # fmt: skip
    except REFUSALS as error:
        raise renamed(error, _NEW_NAMES) from None


def _are_alike(k: torch.Tensor, v: torch.Tensor, k_new: torch.Tensor, v_new: torch.Tensor) -> bool:
    """Whether one launch can read both a cache and the new keys."""
    try:
        if k.dim() != 3 or k.dtype is not k_new.dtype or k.dtype not in HALF:
            return False
        return not is_start_of(v, k) or is_start_of(v_new, k_new)
    except (AttributeError, RuntimeError):
        # The other path names what is no plain tensor.
        return False


def _every_slot(name: str, keys: torch.Tensor) -> torch.Tensor:
    check_tensor(name, keys, (3, 4))
    return torch.arange(math.prod(keys.shape[:-2]), dtype=torch.int32, device=keys.device)


def _check_new_tokens(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> None:
    for name, tensor in (("k_extend", k), ("v_extend", v)):
        check_tensor(name, tensor, (3,))
        if tensor.dtype != q.dtype:
            raise unsupported(f"{name} in {tensor.dtype} with q_extend in {q.dtype}")
    rows, heads, _ = k.shape
    check_shape("v_extend", v, (rows, heads, v.shape[2]), "k_extend")


def _attend_to_both(prefix: dict[str, Any], new: dict[str, Any], out: torch.Tensor, lse: torch.Tensor | None) -> None:
    check_device("o_extend", out, "q_extend", new["q"])
    rows_and_heads = new["q"].shape[:2]
    if lse is not None:
        check_tensor("lse_extend", lse, dtypes=(torch.float32,))
        check_shape("lse_extend", lse, rows_and_heads, "q_extend")
        check_device("lse_extend", lse, "o_extend", out)
    # The parts stay in FP32, so that the result is rounded once. Neither launch writes the rows past the last
    # sequence, and these starting values make the merge keep them.
    own_out = out.to(torch.float32, memory_format=torch.contiguous_format, copy=True)
    own_lse = out.new_zeros(rows_and_heads, dtype=torch.float32)
    prefix_out, prefix_lse = torch.empty_like(own_out), torch.full_like(own_lse, -math.inf)
    _attend_to_prefix(**prefix, out=prefix_out, lse=prefix_lse)
    _attend_to_new(**new, out=own_out, lse=own_lse)
    _merge(own_out, own_lse, prefix_out, prefix_lse, out=out, lse=own_lse if lse is None else lse)
