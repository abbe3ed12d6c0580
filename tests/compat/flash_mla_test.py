"""FlashMLA's dense decode, over the options of its own tests."""

import pytest

from tests.support.environment import require_module

torch = require_module("torch")
tilewright = require_module("tilewright")

from tests.compat.plain_attention import assert_within_tolerance, attention  # noqa: E402
from tilewright.compat.flash_mla import flash_mla_with_kvcache, get_mla_metadata  # noqa: E402

PAGE, DIM, V_DIM = 64, 576, 512
LONG = pytest.mark.long


def paged_batch(lengths, tokens, heads, kv_heads=1, dtype=torch.bfloat16):
    """Unused slots hold NaN."""
    torch.manual_seed(0)
    table = torch.randperm(len(lengths) * (max(lengths) // PAGE + 1), dtype=torch.int32).view(len(lengths), -1)
    cache = torch.full((table.numel(), PAGE, kv_heads, DIM), torch.nan, dtype=dtype)
    for row, length in zip(table, lengths, strict=True):
        keys = torch.arange(length)
        cache[row[keys // PAGE], keys % PAGE] = torch.randn(length, kv_heads, DIM, dtype=dtype)
    return torch.randn(len(lengths), tokens, heads, DIM, dtype=dtype), cache, table, torch.tensor(lengths).int()


def sequences_of(q, cache, table, lengths):
    keys = [cache[row].flatten(0, 1)[:length] for row, length in zip(table, lengths, strict=True)]
    return [(own, k, k[..., :V_DIM]) for own, k in zip(q, keys, strict=True)]


@pytest.mark.parametrize(
    "where", ["cpu", pytest.param("emu:sm_90a", marks=LONG), pytest.param("emu:gfx942", marks=LONG)]
)
@pytest.mark.parametrize(
    ("tokens", "heads", "kv_heads", "causal", "dtype"),
    [
        (1, 16, 1, False, torch.bfloat16),
        (2, 128, 1, True, torch.bfloat16),
        (4, 9, 3, True, torch.float16),
        (2, 63, 1, False, torch.bfloat16),
    ],
)
def test_dense_decode_matches(monkeypatch, where, tokens, heads, kv_heads, causal, dtype):
    monkeypatch.setenv("TILEWRIGHT_DEVICE", where)
    batch = paged_batch(
        [140, 0, 20, 3, 4096 if where == "cpu" and heads <= 16 else 600], tokens, heads, kv_heads, dtype
    )
    metadata = get_mla_metadata(batch[3], tokens * heads // kv_heads, kv_heads)
    out, lse = flash_mla_with_kvcache(*batch, V_DIM, *metadata, causal=causal)
    assert_within_tolerance(out, lse, sequences_of(*batch), causal=causal)


def test_an_fp8_cache_and_queries_are_descaled(on_cpu):
    q, cache, *index = paged_batch([140, 20], 2, 16)
    q, cache = (each.to(torch.float8_e4m3fn) for each in (q, cache))
    scales = {"descale_q": torch.tensor([0.7]), "descale_k": torch.tensor([1.3])}
    out, _ = flash_mla_with_kvcache(q, cache, *index, V_DIM, *get_mla_metadata(), is_fp8_kvcache=True, **scales)
    exact = [
        attention(*each, torch.float64)[0] for each in sequences_of(0.7 * q.double(), 1.3 * cache.double(), *index)
    ]
    assert out.dtype == torch.bfloat16
    assert (out - torch.stack(exact)).norm() < 6e-3 * torch.stack(exact).norm()


@pytest.mark.parametrize(
    "name", ["indices", "attn_sink", "extra_k_cache", "topk_length", "kv_format", "is_fp8_kvcache"]
)
def test_refuses_by_name(on_cpu, name):
    with pytest.raises(tilewright.Error, match=name):
        flash_mla_with_kvcache(*paged_batch([9], 1, 16), V_DIM, *get_mla_metadata(), **{name: torch.ones(1)})
