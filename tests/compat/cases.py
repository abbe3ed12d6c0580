"""Calls as the engines make them, with strided views, and their results in plain float64 PyTorch."""

import math
from dataclasses import dataclass
from itertools import accumulate

import torch

from tests.python.references import ACTIVATIONS

FP8 = torch.float8_e4m3fn
HEADS, KV_HEADS, HEAD_DIM = 4, 2, 32
SCALE = 0.3
# As in both engines.
LARGEST_CODES = {FP8: 448, torch.float8_e4m3fnuz: 224}


def assert_close(actual, expected, limit=8e-3):
    assert actual.shape == expected.shape
    error = (actual.double() - expected).norm() / expected.norm()
    assert error < limit, f"the relative error is {error:.2e}"


def starts_of(lengths, dtype=torch.int32):
    return torch.tensor([0, *accumulate(lengths)], dtype=dtype)


def attend(q, k, v, *, scale=SCALE, causal=True, window=0, chunk=0, cap=0, sinks=None, slopes=None, sees=None):
    """One sequence, whose queries are its last keys. Gives the output and the log-sum-exp.

    `sees` says, for the numbers of two new tokens, whether the first may see the second.
    """
    q, k, v = (x.double().repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (q, k, v))
    scores = torch.einsum("qhd,khd->hqk", q, k) * scale
    if cap:
        scores = cap * torch.tanh(scores / cap)
    query, key = torch.arange(len(k) - len(q), len(k))[:, None], torch.arange(len(k))
    if slopes is not None:
        scores = scores + slopes.double()[:, None, None] * (key - query)
    hidden = (key > query) & causal
    if sees:
        first_new = len(k) - len(q)
        hidden |= (key >= first_new) & ~sees(query - first_new, key - first_new)
    if window:
        hidden |= query - key >= window
    if chunk:
        hidden |= query // chunk != key // chunk
    scores = scores.masked_fill(hidden, -math.inf)
    lse = scores.logsumexp(2)
    if sinks is not None:
        lse = torch.logaddexp(lse, sinks.double()[:, None])
    return torch.einsum("hqk,khd->qhd", (scores - lse[..., None]).exp(), v), lse.T


@dataclass
class Batch:
    """Q is a slice of packed QKV. K and V share one buffer: side by side, or with `v_dim` as the start of K."""

    q_lens: tuple[int, ...] = (1, 19, 5)
    kv_lens: tuple[int, ...] = (37, 19, 50)
    page: int = 8
    dtype: torch.dtype = torch.bfloat16
    kv_dtype: torch.dtype | None = None
    kv_heads: int = KV_HEADS
    head_dim: int = HEAD_DIM
    v_dim: int | None = None
    padding: int = 0

    def __post_init__(self):
        torch.manual_seed(1)
        tokens = sum(self.q_lens) + self.padding
        qkv = torch.randn(tokens, HEADS + 2 * self.kv_heads, self.head_dim).to(self.dtype)
        self.q, self.new_k, new_v = qkv.split([HEADS, self.kv_heads, self.kv_heads], 1)
        self.new_v = new_v[..., : self.v_dim]
        width = math.ceil(max(self.kv_lens) / self.page)
        self.table = torch.randperm(len(self.kv_lens) * width).view(-1, width).int()
        cache = torch.randn(self.table.numel(), self.page, self.kv_heads, 2 * self.head_dim).to(
            self.kv_dtype or self.dtype
        )
        self.k, self.v = cache.split(self.head_dim, 3)
        if self.v_dim:
            self.v = self.k[..., : self.v_dim]
        every_slot = (self.table[..., None].long() * self.page + torch.arange(self.page)).flatten(1)
        self.slots = [row[:length] for row, length in zip(every_slot, self.kv_lens, strict=True)]
        self.out = torch.full((tokens, HEADS + 1, self.v.shape[3]), 7, dtype=self.dtype)[:, :HEADS]

    def expected(self, k_scales=1.0, v_scales=1.0, *, with_new=False, q=None, **features):
        """A scale is a number, or has one for each sequence and KV head. Padding keeps its sevens."""
        outs, lses = [], []
        starts = starts_of(self.q_lens)
        for i, slots in enumerate(self.slots):
            rows = slice(starts[i], starts[i + 1])
            k, v = (
                cache.double().flatten(0, 1)[slots] * (scales[i, :, None] if torch.is_tensor(scales) else scales)
                for cache, scales in ((self.k, k_scales), (self.v, v_scales))
            )
            if with_new:
                k, v = torch.cat([k, self.new_k[rows]]), torch.cat([v, self.new_v[rows]])
            out, lse = attend((self.q if q is None else q)[rows], k, v, **features)
            outs.append(out)
            lses.append(lse)
        return torch.cat([*outs, torch.full((self.padding, *outs[0].shape[1:]), 7)]), torch.cat(lses)

    def unified(self):
        return {
            "q": self.q,
            "k": self.k,
            "v": self.v,
            "out": self.out,
            "cu_seqlens_q": starts_of(self.q_lens),
            "max_seqlen_q": max(self.q_lens),
            "seqused_k": torch.tensor(self.kv_lens, dtype=torch.int32),
            "max_seqlen_k": max(self.kv_lens),
            "softmax_scale": SCALE,
            "causal": True,
            "window_size": (-1, -1),
            "block_table": self.table,
            "softcap": 0,
            "q_descale": None,
            "k_descale": None,
            "v_descale": None,
        }

    def vllm_decode(self):
        return {
            "q": self.q,
            "k_buffer": self.k,
            "v_buffer": self.v,
            "o": self.out,
            "lse": torch.zeros(self.q.shape[:2]),
            "req_to_token": self.table,
            "b_seq_len": torch.tensor(self.kv_lens),
            "attn_logits": torch.zeros(*self.q.shape[:2], 2, self.v.shape[3] + 1),
            "num_kv_splits": 2,
            "sm_scale": SCALE,
            "page_size": self.page,
        }

    def sglang_decode(self, k_scale=1.0, v_scale=1.0):
        return {
            "q": self.q,
            "k_buffer": self.k.flatten(0, 1),
            "v_buffer": self.v.flatten(0, 1),
            "o": self.out,
            "kv_indptr": starts_of([*self.kv_lens, 0]),
            "kv_indices": torch.cat(self.slots),
            "attn_logits": torch.zeros(*self.q.shape[:2], 2, self.v.shape[3]),
            "attn_lse": torch.zeros(*self.q.shape[:2], 2),
            "num_kv_splits": torch.full((len(self.q),), 2, dtype=torch.int32),
            "max_kv_splits": 2,
            "sm_scale": SCALE,
            "k_scale": k_scale,
            "v_scale": v_scale,
        }

    def extend(self):
        """Here `kv_lens` are those of the prefixes."""
        return {
            "q_extend": self.q,
            "k_extend": self.new_k,
            "v_extend": self.new_v,
            "o_extend": self.out,
            "k_buffer": self.k.flatten(0, 1),
            "v_buffer": self.v.flatten(0, 1),
            "qo_indptr": starts_of(self.q_lens, torch.int64),
            "kv_indptr": starts_of(self.kv_lens),
            "kv_indices": torch.cat(self.slots),
            "custom_mask": None,
            "is_causal": True,
            "mask_indptr": None,
            "max_len_extend": max(self.q_lens),
            "k_scale": 1.0,
            "v_scale": 1.0,
            "sm_scale": SCALE,
        }

    def tree(self):
        """SGLang's mask for drafts that form a binary tree. Its columns for the prefix are not to be read."""
        parts = [
            sees_ancestors(torch.arange(new)[:, None], torch.arange(-cached, new)).flatten()
            for new, cached in zip(self.q_lens, self.kv_lens, strict=True)
        ]
        return {"custom_mask": torch.cat(parts), "mask_indptr": starts_of(map(len, parts), torch.int64)}


def sees_ancestors(token, other):
    return torch.stack([(token + 1) >> levels == other + 1 for levels in range(6)]).any(0) & (other >= 0)


MLA = {"kv_heads": 1, "head_dim": 576, "v_dim": 512}


def decode_batch(**options):
    return Batch(q_lens=(1, 1, 1), **options)


def extend_batch(**options):
    """Prefixes that are longer than the new tokens, shorter, and empty."""
    return Batch(q_lens=(3, 19, 6), kv_lens=(37, 4, 0), **options)


def block_fp8(shape, block, dtype=FP8):
    """Random codes, scales that differ from block to block, and the values that they stand for."""
    codes = torch.randn(shape).to(dtype)
    grid = (*shape[:-2], math.ceil(shape[-2] / block[0]), math.ceil(shape[-1] / block[1]))
    scales = (torch.rand(grid) + 0.25) / 8
    spread = scales.repeat_interleave(block[0], -2).repeat_interleave(block[1], -1)
    return codes, scales, codes.double() * spread[..., : shape[-2], : shape[-1]]


def by_columns(scales):
    """Column-major, with room between the columns, as for TMA."""
    room = scales.new_zeros(*scales.shape[:-2], scales.shape[-1], scales.shape[-2] + 3)
    return room.mT[..., : scales.shape[-2], :].copy_(scales)


def quantized(x, group, eps=1e-10, dtype=FP8, powers_of_two=False):
    groups = x.float().unflatten(-1, (-1, group))
    scales = groups.abs().amax(-1, keepdim=True).clamp(min=eps) / LARGEST_CODES[dtype]
    if powers_of_two:
        scales = scales.double().log2().ceil().exp2().float()
    return (groups / scales).flatten(-2).to(dtype), scales.squeeze(-1)


@dataclass
class Layer:
    """A layer of experts, in block FP8 if there is a `block`."""

    block: tuple[int, int] | None = None
    inter: int = 128
    hidden: int = 256
    experts: int = 5
    top_k: int = 3
    tokens: int = 7
    dtype: torch.dtype = torch.bfloat16
    act: str = "silu"
    interleaved: bool = False
    biased: bool = False

    def __post_init__(self):
        torch.manual_seed(2)
        self.x = torch.randn(self.tokens, 2 * self.hidden).to(self.dtype)[:, : self.hidden]
        self.weights, self.ids = torch.rand(self.tokens, self.experts).topk(self.top_k)
        shapes = (self.experts, 2 * self.inter, self.hidden), (self.experts, self.hidden, self.inter)
        if self.block:
            self.w1, self.w1_scale, self.exact_w1 = block_fp8(shapes[0], self.block)
            self.w2, self.w2_scale, self.exact_w2 = block_fp8(shapes[1], self.block)
        else:
            self.w1, self.w2 = ((torch.randn(shape) / 8).to(self.dtype) for shape in shapes)
            self.exact_w1, self.exact_w2 = self.w1.double(), self.w2.double()
        self.w1_bias, self.w2_bias = (3 * torch.randn(shape[:2]) if self.biased else None for shape in shapes)
        # A value near a tie may round to the other FP8 code.
        self.limit = 2e-2 if self.block else 8e-3

    def rounded(self, row):
        """An input of a product, as the product sees it."""
        if not self.block:
            return row
        group = math.gcd(self.block[1], self.inter)
        codes, scales = quantized(row, group)
        return codes.double() * scales.repeat_interleave(group)

    def quantisation(self):
        if not self.block:
            return {}
        scales = {"w1_scale": self.w1_scale, "w2_scale": self.w2_scale}
        return {"use_fp8_w8a8": True, **scales, "block_shape": list(self.block)}

    def expected(self, ids=None, weigh_input=False):
        out = torch.zeros(self.x.shape, dtype=torch.float64)
        for token, chosen in enumerate(self.ids if ids is None else ids):
            for expert, weight in zip(chosen.tolist(), self.weights[token].tolist(), strict=True):
                if expert >= 0:
                    before, after = (weight, 1) if weigh_input else (1, weight)
                    b1, b2 = (0 if bias is None else bias[expert] for bias in (self.w1_bias, self.w2_bias))
                    both = self.exact_w1[expert] @ self.rounded(self.x[token].double() * before) + b1
                    gate, up = (both[0::2], both[1::2]) if self.interleaved else both.chunk(2)
                    out[token] += after * (self.exact_w2[expert] @ self.rounded(ACTIVATIONS[self.act](gate, up)) + b2)
        return out


class Groups:
    """A grouped product. Rows of `out` that are not in use keep their sevens."""

    def __init__(self, masked, block=128):
        torch.manual_seed(3)
        b_codes, b_scales, b = block_fp8((3, 136, 256), (block, block))
        a_codes, a_scales, a = block_fp8((3, 6, 256) if masked else (9, 256), (1, block))
        self.a, self.b = (a_codes, by_columns(a_scales)), (b_codes, b_scales)
        self.out = torch.full((*a.shape[:-1], 136), 7, dtype=torch.bfloat16)
        if masked:
            self.index = torch.tensor([4, 0, 6], dtype=torch.int32)
            used, product = torch.arange(6) < self.index[:, None], a @ b.mT
        else:
            self.index = torch.tensor([0, 0, -1, -1, 2, 2, 2, -1, 1], dtype=torch.int32)
            used, product = self.index >= 0, torch.einsum("mk,mnk->mn", a, b[self.index])
        self.used, self.product = used, product

    def check(self):
        assert_close(self.out[self.used], self.product[self.used])
        assert (self.out[~self.used] == 7).all()
