"""The float64 references of attention and of the products, against PyTorch."""

import functools

import pytest

from tests.support.dump import assert_reference_is, run_case
from tests.support.environment import require_module

torch = require_module("torch")


@pytest.fixture
def run(built_program):
    return functools.partial(run_case, built_program("dump"))


def inputs_of(case):
    return {name: torch.from_numpy(values) for name, values in case.before.items()}


def gathered(t, cache, scale, sequence):
    """A sequence's keys or values, as [kv_heads, length, values]. Slots that no query sees hold NaN."""
    if "slots" in t:
        rows = t[cache].flatten(0, 1)[t["slots"][t["kv_starts"][sequence] : t["kv_starts"][sequence + 1]]]
    else:
        rows = t[cache][t["block_table"][sequence]].flatten(0, 1)[: t["kv_lens"][sequence]]
    return rows.nan_to_num().transpose(0, 1) * t.get(scale, 1)


def attend(t, sequence, q, causal=1, window=0, chunk=0, softcap=0):
    q, k = q.transpose(0, 1), gathered(t, "k", "k_scale", sequence)
    v = gathered(t, "v", "v_scale", sequence) if "v" in t else k[..., : t["out"].shape[-1]]
    k, v = (each.repeat_interleave(len(q) // len(k), 0) for each in (k, v))
    keys = torch.arange(k.shape[1])
    positions = keys[-q.shape[1] :, None]
    visible = torch.ones(len(positions), len(keys), dtype=torch.bool)
    if causal:
        visible = visible.tril(len(keys) - len(positions))
    if window:
        visible = visible.triu(len(keys) - len(positions) - window + 1)
    if chunk:
        visible &= positions // chunk == keys // chunk

    scores = q @ k.mT / q.shape[-1] ** 0.5
    bias = softcap * torch.tanh(scores / softcap) - scores if softcap else torch.zeros_like(scores)
    if "alibi" in t:
        bias -= t["alibi"][:, None, None] * (positions - keys).abs()
    bias = bias.masked_fill(~visible, -torch.inf)
    if "sinks" in t:
        # A sink is one more key, all zeros, whose score is its bias.
        k, v = (torch.nn.functional.pad(each, (0, 0, 0, 1)) for each in (k, v))
        bias = torch.cat([bias, t["sinks"][:, None, None].expand(-1, len(positions), 1)], -1)
    out = torch.nn.functional.scaled_dot_product_attention(q, k, v, bias)
    return out.transpose(0, 1), torch.logsumexp(q @ k.mT / q.shape[-1] ** 0.5 + bias, -1).T


@pytest.mark.parametrize(
    ("layout", "features"),
    [
        ("attention:q_lens=9/1/20", {}),
        ("attention:q_lens=9/1/20,page=3,dtype=fp16", {"causal": 0}),
        ("attention:q_lens=9/1/20,sinks=1,alibi=1", {"window": 7, "softcap": 5}),
        ("attention:q_lens=9/1/20,kv_dtype=fp8,v_dim=24", {"chunk": 12}),
        ("attention:q_lens=9/1/20,alibi=1", {"causal": 0, "chunk": 12}),
        ("decode:q_len=2,v_dim=16,v_in_k=1,index=slots,kv_dtype=e4m3fnuz", {}),
    ],
)
def test_attention_reference_is_torchs(run, layout, features):
    keys = "".join(f",{key}={value}" for key, value in features.items())
    case = run(f"{layout},heads=6,kv_heads=2,head_dim=40,lse=1,kv_lens=30/50/20{keys}")
    t = inputs_of(case)
    queries = t["q"].split(t["q_starts"].diff().tolist() if "q_starts" in t else 2)
    outs, lses = zip(*(attend(t, sequence, q, **features) for sequence, q in enumerate(queries)), strict=True)
    assert_reference_is(case, "out", torch.cat(outs).numpy())
    torch.testing.assert_close(torch.from_numpy(case.after["lse"]), torch.cat(lses), atol=1e-4, rtol=0)


def test_merge_reference_is_torchs(run):
    case = run("merge:tokens=5,heads=4,v_dim=24")
    t = inputs_of(case)
    weights = torch.stack([t["a_lse"], t["b_lse"]]).softmax(0).nan_to_num()
    expected = (weights[..., None] * torch.stack([t["a"], t["b"]]).nan_to_num()).sum(0)
    assert_reference_is(case, "out", expected.numpy())
    # Both parts of the first row are empty.
    assert (case.after["lse"][0, 0], case.after["out"][0, 0].any()) == (-torch.inf, False)


def dequantised(t, name, block, rows_per_scale):
    if name + "_scales" not in t:
        return t[name]
    scales = t[name + "_scales"].repeat_interleave(rows_per_scale, -2).repeat_interleave(block, -1)
    return t[name] * scales[..., : t[name].shape[-2], : t[name].shape[-1]]


@pytest.mark.parametrize("keys", ["dtype=e4m3fn", "dtype=e4m3fnuz,scales=column", "dtype=bf16", "dtype=fp16"])
def test_gemm_reference_is_torchs(run, keys):
    case = run(f"gemm:m=5,n=70,k=100,block=32,{keys}")
    t = inputs_of(case)
    assert_reference_is(case, "out", (dequantised(t, "a", 32, 1) @ dequantised(t, "b", 32, 32).T).numpy())


def test_grouped_gemm_reference_is_torchs(run):
    case = run("grouped_gemm:rows=2/0/5,n=70,k=100,block=32")
    t = inputs_of(case)
    expected = torch.einsum("rk,rnk->rn", dequantised(t, "a", 32, 1), dequantised(t, "b", 32, 32)[t["row_experts"]])
    assert_reference_is(case, "out", expected.numpy())

    case = run("grouped_gemm:rows=3x4,n=70,k=100,block=32,layout=masked")
    t = inputs_of(case)
    assert_reference_is(case, "out", (dequantised(t, "a", 32, 1) @ dequantised(t, "b", 32, 32).mT).numpy())


def requantised(rows):
    blocks = rows.float().unflatten(-1, (-1, 32))
    scales = blocks.abs().amax(-1, keepdim=True) / 448
    return ((blocks / scales).to(torch.float8_e4m3fn).double() * scales).flatten(-2)


@pytest.mark.parametrize(("dtype", "router"), [("bf16", "softmax"), ("e4m3fn", "sigmoid")])
def test_moe_reference_is_torchs(run, dtype, router):
    sizes = "tokens=9,experts=6,top_k=3,hidden=64,inter=96,local_experts=4,first_expert=1,block=32"
    case = run(f"moe:{sizes},dtype={dtype},router={router}")
    t = inputs_of(case)
    weights, ids = (t["logits"].softmax(-1) if router == "softmax" else t["logits"].sigmoid()).topk(3)
    assert ids.tolist() == case.after["expert_ids"].tolist()
    kernel_weights = torch.from_numpy(case.after["expert_weights"])
    torch.testing.assert_close(kernel_weights, weights / weights.sum(-1, keepdim=True), atol=0, rtol=1e-5)

    operand = requantised if dtype == "e4m3fn" else torch.clone
    gate, up, down = (dequantised(t, name, 32, 32) for name in ("gate", "up", "down"))
    x = operand(t["x"])
    results = operand(torch.nn.functional.silu(x @ gate.mT) * (x @ up.mT)) @ down.mT
    shares = torch.zeros_like(t["logits"]).scatter(1, ids, kernel_weights)[:, 1:5]
    assert_reference_is(case, "out", torch.einsum("te,eth->th", shares, results).numpy())
