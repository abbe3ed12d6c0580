"""Attention for queries of [batch, tokens, heads, dim], as flash-attn and FlashMLA have them."""

from collections.abc import Mapping
from typing import Any

import torch

import tilewright
from tilewright.compat._arguments import REFUSALS, renamed

# `decode` has a plan for each count of tokens, so it gets only the few that speculation uses.
_MAX_DECODED_TOKENS = 8


def attend_batch(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor | None,
    options: dict[str, Any],
    wants_lse: bool,
    names: Mapping[str, str],
) -> tuple[torch.Tensor, torch.Tensor | None]:
    """The output, and the log-sum-exp [batch, tokens, heads] if it is wanted. `options` are `attention`'s keywords."""
    batch, tokens, heads, _ = q.shape
    lse = q.new_empty((batch, tokens, heads), dtype=torch.float32) if wants_lse else None
    try:
        if 0 < tokens <= _MAX_DECODED_TOKENS:
            return tilewright.decode(q, k, v, q_len=tokens, lse=lse, **options), lse
        is_dense = options.get("index") == "dense"
        starts = None if is_dense else tokens * torch.arange(batch + 1, dtype=torch.int32, device=q.device)
        # Every row is written, so the output needs no zeros.
        out = q.new_empty((batch, tokens, heads, options["v_dim"] if v is None else v.shape[3]))
        return tilewright.attention(q, k, v, starts, out=out, lse=lse, **options), lse
    except REFUSALS as error:
        raise renamed(error, names) from None
