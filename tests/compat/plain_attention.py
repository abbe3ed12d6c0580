"""Attention from its definition, and flash-attn's own measure of a result."""

import math

import torch


def attention(q, k, v, dtype, causal=False, window_size=(-1, -1), softcap=0.0, slopes=None, softmax_scale=None):
    """One sequence's output and log-sum-exp, with every step in `dtype`. The last query stands at the last key."""
    group = q.shape[1] // k.shape[1]
    q, k, v = q.to(dtype), k.to(dtype).repeat_interleave(group, 1), v.to(dtype).repeat_interleave(group, 1)

    def product(formula, a, b):
        # A CPU is slow in 16 bits, and a GPU too sums in FP32.
        wide = torch.promote_types(dtype, torch.float32)
        return torch.einsum(formula, a.to(wide), b.to(wide)).to(dtype)

    scores = product("qhd,khd->hqk", q, k * (softmax_scale or q.shape[2] ** -0.5))
    if softcap:
        scores = softcap * torch.tanh(scores / softcap)
    ahead = torch.arange(len(k)) - torch.arange(len(k) - len(q), len(k))[:, None]
    if slopes is not None:
        scores = (scores - slopes[:, None, None] * ahead.abs()).to(dtype)
    left, right = window_size[0], 0 if causal else window_size[1]
    scores = scores.masked_fill(((ahead < -left) & (left >= 0)) | ((ahead > right) & (right >= 0)), -math.inf)
    lse = scores.logsumexp(2)
    return product("hqk,khd->qhd", scores.softmax(2).nan_to_num(0), v), lse.masked_fill(lse == -math.inf, math.inf)


def assert_within_tolerance(outs, lses, sequences, alibi_slopes=None, **options):
    """The largest error is at most twice that of PyTorch in the inputs' type. A sequence is its q, k and v."""
    error = own_error = 0
    for i, (out, lse, inputs) in enumerate(zip(outs, lses, sequences, strict=True)):
        slopes = alibi_slopes if alibi_slopes is None or alibi_slopes.dim() == 1 else alibi_slopes[i]
        exact, exact_lse = attention(*inputs, torch.float64, slopes=slopes, **options)
        rough, _ = attention(*inputs, out.dtype, slopes=slopes, **options)
        assert out.shape == exact.shape
        assert out.isfinite().all()
        torch.testing.assert_close(lse.double(), exact_lse, atol=1e-3, rtol=1e-5)
        if out.numel():
            error = max(error, (out - exact).abs().max().item())
            own_error = max(own_error, (rough - exact).abs().max().item())
    assert error <= 2 * own_error + 1e-5
