"""What PyTorch code naturally has gives the bits of the call that is spelled in the library's own terms."""

import numpy as np
import pytest

from tests.python.producers import CUDA, Producer
from tests.support.environment import require_module

torch = require_module("torch")
tw = require_module("tilewright")

from tests.python import references  # noqa: E402
from tests.python.references import BF16, E4M3FN, FP16, assert_near, integers, normal, paged_cache  # noqa: E402
from tilewright import _torch  # noqa: E402


def assert_same(actual, expected):
    pairs = zip(actual, expected, strict=True) if isinstance(actual, tuple | list) else [(actual, expected)]
    for ours, theirs in pairs:
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        assert torch.equal(ours.double(), theirs.double())


def batched(results, *batch):
    return [each.unflatten(0, batch) for each in results]


def test_attention_takes_a_batch_int64_floats_and_none(each_device):
    k, v, kv_lens, table = paged_cache([9, 5], dtype=E4M3FN)
    q, sinks, lse = normal(2, 3, 4, 32), normal(4), torch.empty(2, 3, 4)
    options = {"sinks": sinks, "k_scale": 0.5, "v_scale": 2}
    expected = batched(references.attention(q.flatten(0, 1), k, v, [3, 3], kv_lens, table, **options), 2, 3)
    options |= {"window": None, "chunk": None, "softcap": None}
    index = (kv_lens.long(), table.long())
    assert_near(tw.attention(q, k, v, torch.tensor([0, 3, 6]), *index, lse=lse, **options), expected[0])
    assert_near(lse, expected[1], 1e-3)
    out = torch.empty_like(q)
    assert tw.decode(q, k, v, *index, out=out, **options) is out
    assert_near(out, expected[0])
    # The plan is cached, and the numbers are no part of it.
    assert_near(tw.decode(q, k, v, *index, **options | {"v_scale": 4}), 2 * expected[0])


@pytest.mark.parametrize("dtype", [BF16, FP16])
@pytest.mark.parametrize(("pairs", "rotary_dim"), [("halves", 32), ("adjacent", 12), ("halves", 6)])
def test_a_16_bit_rope_table_is_read_as_it_is(each_device, dtype, pairs, rotary_dim):
    qkv, table, positions, weights = (
        normal(2, 3, 8, 32),
        normal(9, rotary_dim, dtype=dtype),
        torch.tensor([8, 0, 5]),
        normal(32),
    )

    def rotated(table, positions, slots, weights, qkv):
        q, k, v = qkv.split([4, 2, 2], -2)
        caches, keys = torch.zeros(2, 2, 4, 2, 32, dtype=BF16), torch.zeros(2, 4, 32, dtype=BF16)
        inputs = (q, k[..., 0, :], v[..., 0, :4], weights, weights, positions, table, slots, keys)
        queries, _ = tw.indexer_inputs(*inputs, pairs=pairs)
        tw.rope(q, k, v, positions, table, slots, *caches, pairs=pairs)
        return qkv.flatten(), caches, queries.flatten(), keys

    slots = torch.tensor([7, 1, -1, 0, 3, 2])
    expected = rotated(
        table.float(), positions.repeat(2).int(), slots.int(), weights.float(), qkv.flatten(0, 1).clone()
    )
    arguments = (table, positions.expand(2, 3), slots.view(2, 3), weights, qkv)
    assert_same(rotated(*arguments), expected)
    assert all("table_dtype" in plan.problem for plan in tw.warmup(lambda: rotated(*arguments)))


@pytest.mark.parametrize("dtype", [BF16, FP16])
def test_moe_reads_16_bit_logits_as_they_are(each_device, dtype):
    x, layer, logits = normal(2, 3, 64), normal(3, 4, 64, 64) / 8, normal(2, 3, 4, dtype=dtype)
    expected = tw.moe(x.flatten(0, 1), *layer, logits=logits.flatten(0, 1).float(), top_k=2).view_as(x)
    assert_same(tw.moe(x, *layer, logits=logits, top_k=2), expected)
    assert "logits_dtype" in tw.warmup(lambda: tw.moe(x, *layer, logits=logits, top_k=2))[0].problem
    weights, ids = logits.topk(2)
    flat = {"expert_ids": ids.flatten(0, 1).int(), "expert_weights": weights.flatten(0, 1).float()}
    expected = tw.moe(x.flatten(0, 1), *layer, **flat).view_as(x)
    assert_same(tw.moe(x, *layer, expert_ids=ids, expert_weights=weights), expected)


@pytest.mark.parametrize("batch", [(2, 3), (1, 1), (3, 1, 2), (0, 2), (2, 0)])
@pytest.mark.parametrize("options", [{}, {"scales": "column"}, {"granularity": "token"}], ids=str)
def test_a_batch_is_its_rows(batch, options):
    x, by_token = normal(*batch, 256), "granularity" in options
    b, b_scales = tw.quantize(normal(256, 256), **options if by_token else {"weights": True})
    flat = tw.quantize(x.flatten(0, -2), **options)
    a, a_scales = tw.quantize(x, **options)
    assert_same((a, a_scales), batched(flat, *batch))
    assert_same([tw.gemm(a, b, a_scales, b_scales)], batched([tw.gemm(flat[0], b, flat[1], b_scales)], *batch))
    if by_token:
        assert_same(tw.gemm(a, b, a_scales[..., 0], b_scales), tw.gemm(a, b, a_scales, b_scales))
    else:
        expected = tw.gemm(flat[0], b, flat[1], b_scales, out_dtype="fp8")
        assert_same(tw.gemm(a, b, a_scales, b_scales, out_dtype="fp8"), batched(expected, *batch))


def test_one_scale_serves_a_whole_batch():
    x, b = normal(2, 3, 256), normal(8, 256, dtype=E4M3FN)
    codes, scale = tw.quantize(x, granularity="tensor")
    assert_same(tw.quantize(x, granularity="tensor", out_scales=torch.empty(1, 1)), (codes, scale))
    expected = codes.double() @ b.double().T * scale * 0.25
    for a_scale in (scale, scale[0], scale.item(), np.float32(scale.item())):
        assert_near(tw.gemm(codes, b, a_scale, 0.25), expected)
    assert_same(tw.quantize(x, given_scale=0.02)[0], tw.quantize(x, given_scale=torch.tensor(0.02))[0])


def test_sequences_of_any_length_share_the_plan_of_a_norm():
    weight = normal(72)
    tw.warmup(lambda: tw.rmsnorm(normal(1, 1, 72), weight), tokens=64)
    plans = tw.plans()
    for shape in ((2, 5), (3, 7), (1, 64)):
        x = normal(*shape, 72)
        assert_near(tw.rmsnorm(x, weight), torch.rms_norm(x.double(), [72], weight.double(), 1e-6))
    assert tw.plans() == plans


def test_an_fp8_norm_has_heads_unless_it_is_told_otherwise():
    x, weight = normal(2, 3, 256), normal(256)
    expected = tw.quantize(tw.rmsnorm(x, weight))
    assert_same(tw.rmsnorm(x, weight, out_dtype="fp8"), (expected[0], expected[1].flatten(1)))
    for rmsnorm in (tw.rmsnorm, torch.compile(tw.rmsnorm, backend="eager", fullgraph=True)):
        assert_same(rmsnorm(x, weight, out_dtype="fp8", heads=0), expected)
    torch.compiler.reset()


def test_a_warm_up_counts_tokens_and_not_their_heads():
    weight = normal(88)
    tw.warmup(lambda: tw.rmsnorm(normal(1, 8, 88), weight), tokens=100)
    plans = tw.plans()
    tw.rmsnorm(normal(100, 8, 88), weight)
    assert tw.plans() == plans


def test_a_batch_with_two_strides_is_copied_if_it_is_read_and_refused_if_it_is_written():
    a, b = normal(3, 2, 64).transpose(0, 1), normal(8, 64)
    assert_same(tw.gemm(a, b), tw.gemm(a.contiguous(), b))
    with pytest.raises(tw.ArgumentError, match=r"out has the strides \[8, 16, 1\], but one stride must step"):
        tw.gemm(a, b, out=normal(3, 2, 8).transpose(0, 1))
    with pytest.raises(tw.ArgumentError, match="a has the strides"):
        tw.gemm(a.half().numpy(), b.half().numpy(), out=np.empty((2, 3, 8), np.float16))


def test_the_tensors_of_a_call_must_have_the_same_batch():
    a, b = normal(2, 3, 64), normal(8, 64)
    tw.gemm(a, b, out=normal(2, 3, 8))
    with pytest.raises(tw.ArgumentError, match=r"out has the shape \[3, 2, 8\], but must begin with \[2, 3\], as a"):
        tw.gemm(a, b, out=normal(3, 2, 8))
    with pytest.raises(tw.ArgumentError, match=r"out has the shape \[6, 8\]; expected 3 dimensions, since a has"):
        tw.gemm(a, b, out=normal(6, 8))


PAST_INT32 = [2**32, 2**32 + 1, 2**32 - 1, -(2**32), 2**31, 2**63 - 1, -(2**63)]


@pytest.mark.parametrize("index", PAST_INT32)
def test_an_index_past_int32_never_wraps(index):
    k, cache, slots = normal(2, 1, 32), torch.zeros(1, 4, 1, 32, dtype=BF16), torch.tensor([2, index])
    with pytest.raises(tw.ArgumentError, match=f"slots holds {index}, which is past int32"):
        tw.write_kv(k, None, slots, cache, None)
    # What a GPU's tensor becomes.
    with pytest.raises(tw.ArgumentError, match=r"slots\[1\] is -?214748364[78]"):
        tw.write_kv(k, None, _torch.cast(slots), cache, None)
    assert not cache.any()


@pytest.mark.parametrize("dtype", [BF16, FP16])
def test_a_16_bit_value_is_cast_exactly(dtype):
    # A router with one expert gives it all the weight, times its scale.
    values = torch.arange(-(2**15), 2**15, 61, dtype=torch.int16).view(dtype)
    values = torch.cat([values, torch.tensor([torch.inf, -torch.inf, 2.0**-24], dtype=dtype)])[:, None]
    weights = [tw.route(torch.zeros(1, 1), 1, expert_scales=each)[1] for each in values]
    for cast in (torch.cat(weights), _torch.cast(values)):
        torch.testing.assert_close(cast, values.float(), rtol=0, atol=0, equal_nan=True)


def test_other_libraries_have_int64_and_numbers_on_the_host():
    table, out = np.arange(64, dtype=np.float16).reshape(4, 16), np.empty((3, 16), np.float16)
    ids = np.array([3, 9, 0, 9, 2])[::-2]
    assert np.array_equal(tw.embedding(ids, table, out=out), table[ids])
    assert np.array_equal(tw.scale_add(table[:3], scales=2, out=out), 2 * table[:3])
    with pytest.raises(TypeError, match="scales is a number, which on a GPU needs PyTorch's tensors"):
        tw.scale_add(Producer(out, device=(CUDA, 0)), scales=2)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"k_scale": 0}, "k_scale is 0; expected a positive scale"),
        ({"k_scale": 1e-60}, "expected a positive scale"),
        ({"k_scale": float("nan")}, "k_scale is nan; expected a finite float"),
        ({"k_scale": 1e60}, "expected a finite float"),
        ({"k_scale": True}, "k_scale is of type bool"),
        ({"slots": 0}, "slots is a number; expected a tensor"),
        ({"k": 1.0}, "k is of type float; expected a tensor"),
    ],
)
def test_a_number_that_is_no_scale_is_refused(changes, message):
    arguments = {"k": normal(1, 1, 32), "v": None, "slots": integers([0]), "v_cache": None, "k_scale": 1.0}
    arguments["k_cache"] = normal(1, 4, 1, 32, dtype=E4M3FN)
    tw.write_kv(**arguments)
    with pytest.raises(tw.ArgumentError, match=message):
        tw.write_kv(**arguments | changes)


def test_a_number_must_fit_its_operand_and_an_output_is_never_converted():
    logits = normal(2, 8)
    for changes, message in (
        ({"top_k": 2.5}, "top_k must be an integer"),
        ({"top_k": 2**32}, "top_k is 4294967296; expected an int32"),
        ({"seeds": 2**64}, "expected an int64"),
        ({"tokens": torch.zeros(2, dtype=torch.int64)}, "tokens is int64; expected int32"),
        ({"logprobs": normal(2)}, "logprobs is bf16; expected fp32"),
    ):
        with pytest.raises(tw.ArgumentError, match=message):
            tw.sample(logits, **{"seeds": 0, "positions": 0} | changes)


class Model(torch.nn.Module):
    """Its parameters are 16-bit, its indices int64, and its tensors have a batch."""

    def __init__(self):
        super().__init__()
        shapes = [(20, 128), (128,), (4,), (16, 32), (128, 128), (20, 128)]
        self.weights = torch.nn.ParameterList(normal(*shape, dtype=FP16) for shape in shapes)

    def forward(self, ids, slots, table, k_cache, v_cache):
        embeddings, norm, sinks, cos_sin, projection, head = self.weights
        q = tw.gemm(tw.rmsnorm(tw.embedding(ids, embeddings), norm), projection).unflatten(-1, (4, 32)) / 16
        scales = {"k_scale": 0.5, "v_scale": 0.25}
        tw.rope(q, q[:, :, :2].clone(), q[:, :, 2:].clone(), slots % 8, cos_sin, slots, k_cache, v_cache, **scales)
        lengths = torch.full_like(ids[:, 0], ids.shape[1])
        x = tw.decode(q, k_cache, v_cache, lengths, table, sinks=sinks, window=None, **scales).flatten(2)
        logits = tw.gemm(tw.scale_add(x, scales=0.5), head)
        codes, by_column = tw.quantize(x, block=32, scales="column")
        drawn = tw.sample(logits, seeds=ids, positions=3, temperatures=0.7, top=2)
        return codes.float(), by_column, *tw.route(logits, 2), *drawn


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.long)])
def test_a_module_runs_the_same_when_it_is_compiled(backend):
    def inputs(batch):
        torch.manual_seed(batch)
        table, caches = torch.arange(batch)[:, None], (torch.zeros(batch, 8, 2, 32, dtype=E4M3FN) for _ in "kv")
        return torch.randint(20, (batch, 3)), table * 8 + torch.arange(3), table, *caches

    model = Model()
    compiled = torch.compile(model, backend=backend, fullgraph=True, dynamic=True)
    with torch.no_grad():
        assert_same(compiled(*inputs(5)), model(*inputs(5)))
        with torch._dynamo.config.patch(error_on_recompile=True):
            assert_same(compiled(*inputs(7)), model(*inputs(7)))
    torch.compiler.reset()
    with torch.inference_mode():
        expected = model(*inputs(5))
    with pytest.raises(ValueError, match="table requires a gradient"):
        model(*inputs(5))
    assert_same(model.requires_grad_(False)(*inputs(5)), expected)
