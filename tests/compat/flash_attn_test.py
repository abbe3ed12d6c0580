"""Seeded draws from the options and shapes of flash-attn's own tests."""

import itertools
import math
import random

import pytest

from tests.support.environment import require_module

torch = require_module("torch")
tilewright = require_module("tilewright")

from tests.compat.plain_attention import assert_within_tolerance  # noqa: E402
from tilewright.compat.flash_attn import flash_attn_func, flash_attn_varlen_func, flash_attn_with_kvcache  # noqa: E402

HEAD_DIMS = [32, 40, 59, 64, 80, 96, 111, 128, 160, 192, 224, 256]
LENGTHS = [(1, 147), (3, 799), (113, 203), (128, 217), (108, 256), (127, 513), (256, 512), (1023, 1024)]
CACHE_LENGTHS = [(1, 128), (1, 339), (3, 1024), (64, 800), (64, 256), (128, 128), (16, 20000), (1, 128 * 1024)]
# The emulator compiles for each draw, and takes the shorter lengths.
DRAWS = [
    pytest.param(device, seed, marks=[pytest.mark.long] * (seed >= quick))
    for device, quick, long in (("cpu", 16, 80), ("emu:sm_90a", 1, 8), ("emu:gfx942", 1, 8))
    for seed in range(long)
]
every_draw = pytest.mark.parametrize(("where", "seed"), DRAWS)


class Draw(random.Random):
    def __init__(self, monkeypatch, where, name, lengths, may_swap=True):
        super().__init__(f"{where} {name}")
        monkeypatch.setenv("TILEWRIGHT_DEVICE", where)
        torch.manual_seed(self.getrandbits(32))
        self.dtype, self.dim = self.choice([torch.float16, torch.bfloat16]), self.choice(HEAD_DIMS)
        self.batch, self.heads, self.kv_heads = 2, 6, self.choice([6, 2, 1])
        self.q_len, self.kv_len = self.choice(lengths if where == "cpu" else lengths[:5])
        if may_swap and self.maybe():
            self.q_len, self.kv_len = self.kv_len, self.q_len
        if self.kv_len > 2048:
            self.dim, self.kv_heads = min(self.dim, 64), 1
        self.options = {"causal": self.maybe(), "softcap": self.choice([0.0, 0.0, 50.0])}
        if self.maybe():
            self.options["window_size"] = tuple(self.choice([-1, 0, *self.sample(range(200), 4)]) for _ in range(2))
        if self.maybe():
            self.options["alibi_slopes"] = 0.3 * torch.rand(self.choice([(self.heads,), (self.batch, self.heads)]))

    def maybe(self):
        return self.random() < 0.5

    def queries(self, *rows):
        # Or the cap would do nothing.
        return (torch.randn(*rows, self.heads, self.dim) * (self.options["softcap"] or 1)).to(self.dtype)

    def keys_and_values(self, *rows):
        return torch.randn(*rows, 2, self.kv_heads, self.dim, dtype=self.dtype).unbind(-3)

    def pages(self, length):
        """Keys, values and a shuffled table."""
        page = self.choice([16, 256, 512])
        table = torch.randperm(self.batch * math.ceil(length / page), dtype=torch.int32).view(self.batch, -1)
        return *self.keys_and_values(table.numel(), page), table


@every_draw
def test_flash_attn_func(monkeypatch, where, seed):
    draw = Draw(monkeypatch, where, f"dense {seed}", LENGTHS)
    inputs = [draw.queries(draw.batch, draw.q_len), *draw.keys_and_values(draw.batch, draw.kv_len)]
    if draw.maybe():
        inputs = [each.transpose(1, 2).contiguous().transpose(1, 2) for each in inputs]
    out, lse, _ = flash_attn_func(*inputs, **draw.options, return_attn_probs=True)
    assert_within_tolerance(out, lse, zip(*inputs, strict=True), **draw.options)
    assert torch.equal(flash_attn_func(*inputs, **draw.options), out)


@every_draw
def test_flash_attn_varlen_func(monkeypatch, where, seed):
    draw = Draw(monkeypatch, where, f"varlen {seed}", LENGTHS)
    q_lens, kv_lens = ([draw.choice([0, 1, *[draw.randint(1, n)] * 4]), n] for n in (draw.q_len, draw.kv_len))
    starts = [torch.tensor([0, *itertools.accumulate(each)], dtype=torch.int32) for each in (q_lens, kv_lens)]
    q, table = draw.queries(sum(q_lens)), None
    if draw.maybe():
        k, v, table = draw.pages(draw.kv_len)
        own = [[each[row].flatten(0, 1)[:n] for row, n in zip(table, kv_lens, strict=True)] for each in (k, v)]
    else:
        k, v = draw.keys_and_values(sum(kv_lens))
        own = [k.split(kv_lens), v.split(kv_lens)]
    out, lse, _ = flash_attn_varlen_func(
        q, k, v, *starts, draw.q_len, draw.kv_len, **draw.options, return_attn_probs=True, block_table=table
    )
    sequences = zip(q.split(q_lens), *own, strict=True)
    assert_within_tolerance(out.split(q_lens), lse.split(q_lens, 1), sequences, **draw.options)


def rotated(x, cos, sin, positions, is_interleaved):
    half, result = cos.shape[1], x.double()
    first, second = (
        (slice(0, 2 * half, 2), slice(1, 2 * half, 2)) if is_interleaved else (slice(half), slice(half, 2 * half))
    )
    turn = torch.complex(cos.double(), sin.double())[positions, None]
    turned = torch.complex(result[..., first], result[..., second]) * turn
    result[..., first], result[..., second] = turned.real, turned.imag
    return result.to(x.dtype)


@every_draw
def test_flash_attn_with_kvcache(monkeypatch, where, seed):
    draw = Draw(monkeypatch, where, f"cache {seed}", CACHE_LENGTHS, may_swap=False)
    q, given = draw.queries(draw.batch, draw.q_len), {"num_splits": draw.choice([0, 1])}
    added = draw.choice([0, draw.q_len, draw.randint(1, draw.q_len)])
    lengths = [draw.randint(0, draw.kv_len - max(added, draw.q_len if added else 0)) for _ in range(draw.batch)]
    if draw.random() < 0.3:
        lengths, given["cache_seqlens"] = lengths[:1] * draw.batch, lengths[0]
    else:
        given["cache_seqlens"] = torch.tensor(lengths, dtype=torch.int32)
    pads = [0] * draw.batch
    if draw.random() < 0.35:
        *caches, table = draw.pages(draw.kv_len)
        given["block_table"] = table
    else:
        caches, table = draw.keys_and_values(draw.batch + 1, draw.kv_len), torch.arange(draw.batch)[:, None]
        if draw.maybe():
            given["cache_batch_idx"] = torch.randperm(draw.batch + 1, dtype=torch.int32)[: draw.batch]
            table = given["cache_batch_idx"][:, None]
        if draw.maybe():
            pads = [draw.randint(0, length) for length in lengths]
            given["cache_leftpad"] = torch.tensor(pads, dtype=torch.int32)

    queries, expected = q.clone(), [cache.clone() for cache in caches]
    if added:
        given["k"], given["v"] = draw.keys_and_values(draw.batch, added)
        k, first = given["k"], torch.tensor(lengths)[:, None]
        positions = first + torch.arange(added)
        if half := draw.choice([0, draw.dim // 32 * 8, draw.dim // 16 * 8]):
            angles = 2 * math.pi * torch.rand(draw.kv_len, half)
            tables, interleaved = (angles.cos().to(draw.dtype), angles.sin().to(draw.dtype)), draw.maybe()
            given |= {"rotary_cos": tables[0], "rotary_sin": tables[1], "rotary_interleaved": interleaved}
            is_masked = draw.options["causal"] or draw.options.get("window_size", (-1, -1)) != (-1, -1)
            queries = rotated(q, *tables, first + is_masked * torch.arange(draw.q_len), interleaved)
            k = rotated(k, *tables, positions, interleaved)
        page = caches[0].shape[1]
        for cache, new in zip(expected, (k, given["v"]), strict=True):
            cache[table.gather(1, positions // page), positions % page] = new

    inputs = [each.clone() for each in (q, given.get("k", q))]
    out, lse = flash_attn_with_kvcache(q, *caches, **given, **draw.options, return_softmax_lse=True)
    assert torch.equal(q, inputs[0])
    assert torch.equal(given.get("k", q), inputs[1])
    torch.testing.assert_close(list(caches), expected)
    sequences = [
        (queries[i], *(cache[table[i]].flatten(0, 1)[pads[i] : lengths[i] + added] for cache in caches))
        for i in range(draw.batch)
    ]
    assert_within_tolerance(out, lse, sequences, **draw.options)


@pytest.fixture
def tensors(on_cpu):
    torch.manual_seed(0)
    return [torch.randn(2, rows, 2, 32, dtype=torch.bfloat16) for rows in (3, 20, 20)]


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"dropout_p": 0.1}, "UnsupportedError", "dropout_p is not supported"),
        ({"window_size": 7}, "ArgumentTypeError", "window_size is 7; expected two integers"),
        ({"q": torch.ones(2, 3, 2, 32)}, "UnsupportedError", "q is torch.float32"),
        ({"q": torch.ones(3, 2, 2, 32, dtype=torch.bfloat16)}, "ArgumentError", "q has the shape"),
        ({"q": torch.ones(2, 3, 2, 32, dtype=torch.bfloat16, requires_grad=True)}, "Error", "requires a gradient"),
        ({"alibi_slopes": torch.ones(3, 2)}, "ArgumentError", "alibi_slopes has the shape"),
    ],
)
def test_flash_attn_func_refuses_by_name(tensors, changes, error, message):
    with pytest.raises(getattr(tilewright, error), match=message):
        flash_attn_func(**dict(zip("qkv", tensors, strict=True)) | changes)


@pytest.mark.parametrize("lengths", [18, torch.tensor([18, 2]), torch.tensor([-1, 2])], ids=str)
def test_keys_past_a_sequences_room_are_refused_and_reach_no_other_sequence(tensors, lengths):
    q, *caches = tensors
    before = [cache.clone() for cache in caches]
    with pytest.raises(tilewright.ArgumentError, match="cache_seqlens"):
        flash_attn_with_kvcache(q, *caches, q, q, cache_seqlens=lengths)
    assert all(map(torch.equal, caches, before))


def test_a_growing_cache_needs_few_plans(tensors):
    q, *caches = tensors
    before = len(tilewright.plans())
    for length in range(1, 21):
        flash_attn_func(q[:, :1], *(cache[:, :length] for cache in caches), softmax_scale=1 / length)
    assert len(tilewright.plans()) <= before + 1


def test_the_calls_compile_whole(tensors):
    def run(q, k, v, lengths):
        starts = torch.arange(3, dtype=torch.int32)
        packed = (each.flatten(0, 1) for each in (k, v, v))
        return (
            flash_attn_func(k, v, v, causal=True, window_size=(4, 0)),
            flash_attn_varlen_func(*packed, 20 * starts, 20 * starts, 20, 20),
            flash_attn_with_kvcache(q, k, v, cache_seqlens=lengths),
        )

    arguments = (*tensors, torch.tensor([5, 17], dtype=torch.int32))
    torch.testing.assert_close(torch.compile(run, fullgraph=True, backend="aot_eager")(*arguments), run(*arguments))
