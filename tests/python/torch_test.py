"""The custom ops, under torch.compile and PyTorch's other tracers, and beside autograd."""

import importlib

import pytest

from tests.support.environment import require_module

torch = require_module("torch")
tw = require_module("tilewright")

from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402

from tests.python.references import (  # noqa: E402
    BF16,
    E4M3FN,
    INT32,
    block_fp8,
    integers,
    normal,
    paged_cache,
    starts_of,
)
from tilewright import _ops  # noqa: E402
from tilewright._indexer import indexer_logits  # noqa: E402
from tilewright.compat import sglang  # noqa: E402


@pytest.fixture(autouse=True)
def forget_compiled_code():
    yield
    torch.compiler.reset()


def inputs(tokens):
    k_cache, v_cache, kv_lens, table = paged_cache([tokens + 3, tokens])
    return {
        "qkv": normal(tokens, 8, 32),
        "cos_sin": torch.rand(64, 32),
        "slots": torch.arange(tokens, dtype=INT32),
        "cache": (k_cache, v_cache),
        "starts": starts_of([tokens - 1, 1]),
        "index": (kv_lens, table),
        "weights": block_fp8(2, 128, 128, weights=True),
    }


def every_function(qkv, cos_sin, slots, cache, starts, index, weights):
    q, k, v = qkv.split([4, 2, 2], 1)
    tw.write_kv(k, v, slots + 2, *cache)
    norm = cos_sin[0].to(BF16)
    tw.rope(q, k, v, slots, cos_sin, slots, *cache, q_norm=norm, k_norm=norm, epsilon=0.5)
    lse = torch.empty(q.shape[:2])
    attended = tw.attention(q, *cache, starts, *index, lse=lse, window=5, softmax_scale=0.2, softcap=30.0)
    decoded = tw.decode(q[:2], *cache, *index, out_dtype=torch.float32)
    in_fp8 = tw.decode(
        tw.rmsnorm(q[:2], norm, gate=q[1:3], zero_centered=True), *cache, *index, out_dtype="fp8", block=32
    )
    keys, scales, bias = torch.zeros_like(cache[0][:, :, 0], dtype=E4M3FN), torch.ones(cache[0].shape[:2]), cos_sin[1]
    queries = tw.indexer_inputs(q, k[:, 0], q[:, 0, :4], bias, bias, slots, cos_sin, slots, keys, k_scales=scales)
    indices = tw.indexer(*queries, keys, starts, *index, top=3, k_scales=scales)
    logits = torch.zeros(3, q.shape[0], 4)
    indexer_logits(*queries, keys, slots % 4, logits[0], k_scales=scales, q_starts=starts, block_table=index[1])
    indexer_logits(*queries, keys, slots % 4, logits[1], k_scales=scales, key_starts=slots % 2, compact=True)
    flat_keys = (keys.flatten(0, 1), slots % 4, logits[2])
    indexer_logits(*queries, *flat_keys, k_scales=scales.flatten(), key_starts=slots % 2, compact=True)
    by_slots, flat_cache = torch.zeros_like(q[:2]), [each.flatten(0, 1) for each in cache]
    sglang.decode_attention_fwd(q[:2], *flat_cache, by_slots, starts, slots, None, None, None, 1, 0.2, 1.0, 1.0)
    sparse = (
        tw.attention(q, *cache, starts, *index, indices=indices),
        tw.decode(q[:2], *cache, *index, indices=slots[:2, None]),
    )
    sequences = (starts, slots[:2] - 1, slots[1:3])
    pools = torch.ones(3, 3, 32, dtype=BF16), torch.ones(3, 4, 32, 32)
    convolved = tw.causal_conv(v[:, 0], q[0], pools[0], *sequences)
    recurred = tw.delta_rule(k, v, q, q[:, 0, :4], q[:, 1, :4], bias[:4], bias[4:8], pools[1], *sequences)
    x = tw.merge(attended, lse, q, lse)[0].flatten(1)
    a, a_scales = tw.quantize(x, scales="column")
    normalised = tw.rmsnorm(x, norm.repeat(4), out_dtype=torch.float8_e4m3fn, block=64, scales="column")
    b, b_scales = tw.convert_fp8(*tw.quantize(weights[0][0].to(BF16), weights=True), weights=True)
    product = tw.gemm(a, b, a_scales, b_scales)
    gate = {"act": "gelu", "up": b, "up_scales": b_scales, "bias": x[0], "up_bias": x[1]}
    gated = tw.gemm(a, b, a_scales, b_scales, **gate, out_dtype="fp8")
    a, a_scales = tw.convert_fp8(a, a_scales)
    grouped = tw.grouped_gemm(a, weights[0], a_scales, weights[1], row_experts=slots % 2)
    counts = torch.full((1,), x.shape[0], dtype=INT32)
    masked = tw.grouped_gemm(x[None], weights[0][:1].to(BF16), row_counts=counts)
    layer = (*[weights[0]] * 3, *[weights[1]] * 3)
    ids, shares = torch.empty(x.shape[0], 1, dtype=INT32), torch.empty(x.shape[0], 1)
    routed = tw.moe(x, *layer, logits=x[:, :2].float(), top_k=1, expert_ids=ids, expert_weights=shares)
    biases = dict.fromkeys(["gate_bias", "up_bias", "down_bias"], cos_sin[:2].repeat(1, 4))
    tw.moe(x, *layer, expert_ids=1 - ids, expert_weights=shares, out=x, act="swiglu_oai", **biases)
    exact = [each.float() for pair in (in_fp8, normalised, gated) for each in pair]
    places = slots.new_empty(len(slots), 2)
    exact += [logits, by_slots, tw.append_slots(slots, None, 99, places), places]
    q_row, k_row = x[:, :32].clone(), x[:, 32:64].clone()
    tw.qk_norm(q_row, k_row, norm, norm)
    tw.qk_norm(q_row, k_row, norm, norm, mean_squares=tw.qk_mean_squares(q_row, k_row)[None], epsilon=0.5)
    logits = tw.scale_add(tw.activation(q_row, k_row, act="gelu"), tw.embedding(slots, cos_sin.to(BF16)), scales=shares)
    logits = tw.scale_add(logits, scales=cos_sin[:, :1], scale_ids=slots)
    tw.softcap(logits, 0.5)
    drawn = tw.sample(logits, seeds=slots.long(), positions=slots, top_p=0.9)
    exact += [*drawn, *tw.route(logits, 2, bias=bias, scale=2.0), *tw.score_tokens(logits, slots, top=2)]
    return decoded, indices, sparse, convolved, recurred, pools, product, grouped, masked, routed, x, exact


def assert_same_as_eager(function, tokens):
    torch.manual_seed(tokens)
    ours = inputs(tokens)
    torch.manual_seed(tokens)
    theirs = inputs(tokens)
    torch.testing.assert_close(function(**ours), every_function(**theirs), rtol=0, atol=0)
    for mutated in ("qkv", "cache"):
        torch.testing.assert_close(ours[mutated], theirs[mutated], rtol=0, atol=0)


def test_one_dynamic_graph_serves_every_size():
    compiled = torch.compile(every_function, backend="aot_eager", fullgraph=True, dynamic=True)
    assert_same_as_eager(compiled, 17)
    with torch._dynamo.config.patch(error_on_recompile=True):
        assert_same_as_eager(compiled, 27)


@pytest.mark.long
def test_inductor_keeps_the_results_and_the_writes():
    compiled = torch.compile(every_function, fullgraph=True)
    for tokens in (11, 19):
        assert_same_as_eager(compiled, tokens)


def test_compiling_works_when_pytorch_is_imported_later(run_python):
    script = """
        import tilewright
        import torch

        x = torch.ones(3, 64, dtype=torch.bfloat16)
        print(torch.compile(lambda x: tilewright.gemm(x, x), backend="eager", fullgraph=True)(x).sum().item())
    """
    assert float(run_python(script)) == 3 * 3 * 64


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = {}

    def __torch_dispatch__(self, op, types, arguments=(), keywords=None):
        if op.namespace == "tilewright":
            self.calls[op] = arguments
        return op(*arguments, **(keywords or {}))


def test_every_op_passes_opcheck(monkeypatch):
    # opcheck looks for undeclared writes with allclose, which lacks FP8.
    allclose = torch.allclose
    monkeypatch.setattr(torch, "allclose", lambda a, b, **options: allclose(a.double(), b.double(), **options))
    with Recorder() as recorder:
        every_function(**inputs(5))
    assert {op.name() for op in recorder.calls} == {f"tilewright::{op.signature.name}" for op in _ops.ALL}
    for op, arguments in recorder.calls.items():
        torch.library.opcheck(op, arguments)


# A saved program calls by position, and leaves out what was added since.
FIRST_SCHEMAS = {
    "attention": "q k v q_starts kv_lens block_table kv_starts slots sinks alibi k_scale v_scale lse out causal prefix "
    "window chunk softcap v_dim deterministic out_dtype softmax_scale",
    "decode": "q k v kv_lens block_table kv_starts slots sinks alibi k_scale v_scale lse out causal prefix window "
    "chunk softcap v_dim deterministic out_dtype q_len softmax_scale",
    "rope": "k q v positions cos_sin slots k_cache v_cache k_scale v_scale pairs",
    "write_kv": "k v slots k_cache v_cache k_scale v_scale",
    "gemm": "a b a_scales b_scales out block deterministic out_dtype",
    "grouped_gemm": "a b a_scales b_scales row_experts out block deterministic out_dtype",
    "grouped_gemm_masked": "a b a_scales b_scales row_counts out block deterministic out_dtype",
    "moe": "x gate up down gate_scales up_scales down_scales logits expert_ids expert_weights out top_k experts "
    "first_expert block deterministic router renormalize",
    "moe_routed": "x gate up down gate_scales up_scales down_scales expert_ids expert_weights out top_k experts "
    "first_expert block deterministic",
}


def test_the_ops_take_the_calls_of_saved_programs():
    importlib.import_module("tilewright.torch_ops")
    for name, first in FIRST_SCHEMAS.items():
        arguments, names = getattr(torch.ops.tilewright, name).default._schema.arguments, first.split()
        assert [each.name for each in arguments[: len(names)]] == names
        assert all(each.has_default_value() for each in arguments[len(names) :])
    assert not any(each.is_write for each in torch.ops.tilewright.write_kv.default._schema.arguments[:2])
    assert not torch.ops.tilewright.rope.default._schema.arguments[2].is_write
    a, out = normal(3, 64), torch.empty(3, 3)
    torch.ops.tilewright.gemm(a, a, None, None, out, 128, False, None)
    torch.testing.assert_close(out, a.float() @ a.float().T)


def test_an_exported_program_holds_the_op():
    class Layer(torch.nn.Module):
        def forward(self, a, b):
            return tw.gemm(a, b)

    b = normal(8, 64)
    program = torch.export.export(Layer(), (normal(3, 64), b), dynamic_shapes=({0: torch.export.Dim("m")}, None))
    a = normal(7, 64)
    assert "tilewright.gemm" in program.graph_module.code
    assert torch.equal(program.module()(a, b), tw.gemm(a, b))


def test_a_tensor_that_requires_a_gradient_is_refused_unless_gradients_are_off():
    a, b = normal(2, 64), torch.nn.Parameter(normal(8, 64))
    with torch.no_grad():
        assert torch.equal(tw.gemm(a, b), tw.gemm(a, b.detach()))
    with torch.inference_mode():
        assert not tw.gemm(a, b, out=torch.empty(2, 8)).requires_grad
    for function in (tw.gemm, torch.compile(tw.gemm, backend="eager")):
        with pytest.raises(ValueError, match="b requires a gradient"):
            function(a, b)


def test_a_workspace_is_pytorchs_and_is_released():
    a, b = normal(3, 64), normal(8, 64)
    out = tw.gemm(a, b)
    (plan,) = tw.warmup(lambda: tw.gemm(a, b, out=out))
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profile:
        tw.gemm(a, b, out=out)
    changes = [event.cpu_memory_usage for event in profile.events() if event.cpu_memory_usage]
    assert changes == [plan.workspace_bytes, -plan.workspace_bytes]


def test_autograd_notices_that_a_saved_tensor_was_overwritten():
    saved, weight = torch.ones(2, 8), torch.ones(2, 8, requires_grad=True)
    loss = (saved * weight).sum()
    tw.gemm(normal(2, 64), normal(8, 64), out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU, and a PyTorch that is built for it")
def test_a_cuda_graph_replays_with_other_lengths_after_other_plans():
    q, k, v, kv_lens, table = (tensor.cuda() for tensor in (normal(2, 4, 32), *paged_cache([2000, 9])))
    tw.warmup(lambda: tw.decode(q, k, v, kv_lens, table))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = tw.decode(q, k, v, kv_lens, table)
    tw.warmup(lambda: tw.decode(q, k, v, kv_lens, table), sequences=64)
    kv_lens.copy_(integers([17, 1500]))
    graph.replay()
    expected = tw.decode(*(tensor.cpu() for tensor in (q, k, v, kv_lens, table)))
    torch.testing.assert_close(out.cpu(), expected, rtol=2e-2, atol=2e-2)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU, and a PyTorch that is built for it")
def test_a_cuda_graph_converts_its_inputs_at_each_replay():
    k, v, kv_lens, table = paged_cache([20, 9], dtype=E4M3FN)
    tensors = [each.cuda() for each in (normal(2, 1, 4, 32), k, v, kv_lens.long(), table, normal(4))]

    def decode(*tensors):
        return tw.decode(*tensors[:-1], sinks=tensors[-1], k_scale=0.5, v_scale=2.0)

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = decode(*tensors)
    tensors[3].copy_(integers([3, 17]))
    tensors[5].add_(2)
    graph.replay()
    torch.testing.assert_close(out.cpu(), decode(*(each.cpu() for each in tensors)), rtol=2e-2, atol=2e-2)
