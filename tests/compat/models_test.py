"""The drop-ins at real models' shapes, with what an engine leaves in its buffers: padding, NaN and odd addresses."""

import math
from itertools import accumulate

import pytest

from tests.support.environment import require_module

torch = require_module("torch")
compat = require_module("tilewright.compat")

from tests.compat.cases import Layer, assert_close, attend, block_fp8, by_columns, quantized, starts_of  # noqa: E402

FORMATS = [torch.float8_e4m3fn, torch.float8_e4m3fnuz]
PAGE = 16
# Heads, KV heads, and the lengths of a key and a value.
LLAMA_4, MLA = (40, 8, 128, 128), (16, 1, 576, 512)


@pytest.fixture(
    autouse=True, params=["cpu", *(pytest.param(name, marks=pytest.mark.long) for name in ("emu:sm_90a", "emu:gfx942"))]
)
def on_device(request, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_DEVICE", request.param)
    torch.manual_seed(5)


def misaligned(tensor):
    """The same values, one element past an aligned address."""
    return tensor.new_empty(tensor.numel() + 1)[1:].view(tensor.shape).copy_(tensor)


class Cache:
    """Every slot that no sequence uses holds NaN, and unused entries of the int64 table name such a page."""

    def __init__(self, model, lengths, dtype=torch.bfloat16, place=torch.clone):
        self.heads, kv_heads, head_dim, v_dim = model
        width = math.ceil(max(lengths) / PAGE) + 1
        self.table = torch.randperm(len(lengths) * width).view(-1, width)
        every_slot = (self.table[..., None] * PAGE + torch.arange(PAGE)).flatten(1)
        self.slots = [row[:length] for row, length in zip(every_slot, lengths, strict=True)]
        values = torch.full((2, every_slot.numel(), kv_heads, head_dim), math.nan)
        values[:, torch.cat(self.slots)] = torch.randn(2, sum(lengths), kv_heads, head_dim)
        self.k, self.v = place(values.to(dtype))
        if v_dim != head_dim:
            self.v = self.k[..., :v_dim]
        self.scale, self.place = head_dim**-0.5, place

    def pages(self):
        return self.k.unflatten(0, (-1, PAGE)), self.v.unflatten(0, (-1, PAGE))

    def queries_and_out(self, rows):
        q = torch.randn(rows, self.heads, self.k.shape[2]).bfloat16()
        return self.place(q), self.place(torch.full((rows, self.heads, self.v.shape[2]), math.nan).bfloat16())

    def of_sequence(self, index):
        return self.k.double()[self.slots[index]], self.v.double()[self.slots[index]]


def rows_of(q_lens):
    """For each sequence that has queries, its index and its rows."""
    ends = accumulate(q_lens)
    return [
        (index, slice(end - count, end)) for index, (count, end) in enumerate(zip(q_lens, ends, strict=True)) if count
    ]


@pytest.mark.parametrize(
    ("dtype", "place"), [(torch.bfloat16, misaligned), *((dtype, torch.clone) for dtype in FORMATS)]
)
def test_unified_attention_serves_llama_4_among_padding(dtype, place):
    q_lens, kv_lens = [0, 1, 9, 1, 0], [0, 37, 21, 16, 0]
    cache = Cache(LLAMA_4, kv_lens, dtype, place)
    q, out = cache.queries_and_out(sum(q_lens))
    descales = torch.rand(2, 5, 8) + 0.5 if dtype in FORMATS else torch.ones(2, 1, 1).expand(2, 5, 8)
    if dtype in FORMATS:
        descales[0, 0], descales[1, 0], descales[:, 4] = 0, math.nan, math.nan
    lengths = (starts_of(q_lens, torch.int64), 9, torch.tensor(kv_lens), 37)
    compat.unified_attention(
        q, *cache.pages(), out, *lengths, cache.scale, True, (-1, -1), cache.table, 0, None, *descales
    )
    for index, rows in rows_of(q_lens):
        k, v = (
            each * descale[index, :, None] for each, descale in zip(cache.of_sequence(index), descales, strict=True)
        )
        assert_close(out[rows], attend(q[rows], k, v, scale=cache.scale)[0])


@pytest.mark.parametrize(("model", "dtype"), [(LLAMA_4, FORMATS[1]), (MLA, torch.bfloat16)])
@pytest.mark.parametrize("engine", ["sglang", "vllm"])
def test_decode_gives_zeros_for_padding(engine, model, dtype):
    lengths = [33, 0, 1, 0]
    cache = Cache(model, lengths, dtype)
    q, out = cache.queries_and_out(4)
    if engine == "sglang":
        slots = torch.cat([*cache.slots, cache.table[1] * PAGE])
        index = (starts_of(lengths, torch.int64), slots, None, None, None, 8)
        compat.decode_attention_fwd(q, cache.k, cache.v, out, *index, cache.scale, 1.0, 1.0)
    else:
        index = (torch.empty(q.shape[:2]), cache.table, torch.tensor(lengths), None, 4)
        compat.decode_attention_fwd(q, *cache.pages(), out, *index, cache.scale, PAGE)
    for row in (0, 2):
        assert_close(out[[row]], attend(q[[row]], *cache.of_sequence(row), scale=cache.scale)[0])
    assert not out[[1, 3]].any()


@pytest.mark.parametrize("model", [LLAMA_4, MLA])
def test_extend_passes_over_padding(model):
    q_lens, prefixes = [5, 0, 2], [0, 0, 19]
    cache = Cache(model, prefixes)
    q, out = cache.queries_and_out(9)
    out[7:] = 7
    k = torch.randn(9, *cache.k.shape[1:]).bfloat16()
    v = k[..., : model[3]] if model is MLA else torch.randn_like(k)
    q[7:] = k[7:] = math.nan
    lse = torch.full(q.shape[:2], math.nan)
    index = (starts_of(q_lens), starts_of(prefixes), torch.cat(cache.slots))
    compat.extend_attention_fwd(q, k, v, out, cache.k, cache.v, *index, None, True, None, 5, 1.0, 1.0, lse_extend=lse)
    for index, rows in rows_of(q_lens):
        keys, values = (torch.cat([old, new[rows]]) for old, new in zip(cache.of_sequence(index), (k, v), strict=True))
        assert_close(out[rows], attend(q[rows], keys, values, scale=cache.scale)[0])
    assert (out[7:] == 7).all()


def test_attention_takes_a_batch_of_no_sequences():
    cache = Cache(LLAMA_4, [1])
    (q, out), start, none = cache.queries_and_out(0), starts_of([]), torch.zeros(0, dtype=torch.int32)
    k, descale, before = cache.k[:0], torch.ones(()).expand(0, 8), cache.k.clone()
    rest = (0.1, True, (-1, -1), cache.table[:0], 0, None, descale, descale)
    compat.unified_attention(q, *cache.pages(), out, start, 0, none, 0, *rest)
    compat.decode_attention_fwd(q, cache.k, cache.v, out, start, none, None, None, none, 8, 0.1, 1.0, 1.0)
    compat.extend_attention_fwd(q, k, k, out, cache.k, cache.v, start, start, none, None, True, None, 0, 1.0, 1.0)
    torch.testing.assert_close(cache.k, before, equal_nan=True)


@pytest.mark.parametrize(("dtype", "place"), [(FORMATS[0], torch.clone), (FORMATS[1], misaligned)])
def test_r1s_projection_of_2112_rows_ends_in_half_a_block(dtype, place):
    x = place(torch.randn(3, 512).bfloat16())
    b, b_scales, exact_b = block_fp8((2112, 512), (128, 128), dtype)
    a, a_scales = compat.per_token_group_quant_fp8(x, 128, dtype=dtype, column_major_scales=True)
    codes, scales = quantized(x, 128, dtype=dtype)
    out = compat.w8a8_block_fp8_matmul(place(a), place(b), a_scales, place(b_scales), [128, 128], torch.bfloat16)
    assert_close(out, (codes.double() * scales.repeat_interleave(128, 1)) @ exact_b.T)


@pytest.mark.parametrize("dtype", FORMATS)
def test_the_masked_gemm_ignores_nan_past_its_counts(dtype):
    (a, a_scales, exact_a), (b, b_scales, exact_b) = (
        block_fp8((2, 4, 256), (1, 128), dtype),
        block_fp8((2, 192, 256), (128, 128), dtype),
    )
    unused = torch.arange(4) >= torch.tensor([[0], [3]])
    a, a_scales[unused] = a.float().masked_fill(unused[..., None], math.nan).to(dtype), math.nan
    out = torch.zeros(2, 4, 192, dtype=torch.bfloat16)
    compat.m_grouped_fp8_gemm_nt_masked((a, by_columns(a_scales)), (b, b_scales), out, torch.tensor([0, 3]), 2)
    assert_close(out[1, :3], exact_a[1, :3] @ exact_b[1].T)
    assert not out[unused].any()


@pytest.mark.parametrize(("block", "inter"), [((128, 128), 192), ((64, 128), 128)])
def test_experts_ignore_the_weight_of_an_id_of_minus_one(block, inter):
    layer = Layer(block=block, inter=inter, experts=9, top_k=8, tokens=3)
    layer.ids[0, 2:], layer.ids[2] = -1, -1
    expected = layer.expected()
    layer.weights[layer.ids < 0], layer.x[2] = math.nan, math.nan
    out = compat.fused_experts(
        misaligned(layer.x), layer.w1, layer.w2, layer.weights, layer.ids, **layer.quantisation()
    )
    assert_close(out, expected, layer.limit)
