"""Earlier releases put their parameters in other places. Their calls fail, and none is given another meaning."""

import pytest

from tests.support.environment import require_module

torch = require_module("torch")
tilewright = require_module("tilewright")
compat = require_module("tilewright.compat")

from tests.compat.cases import FP8, SCALE, Batch, Layer, assert_close, decode_batch, extend_batch  # noqa: E402

pytestmark = pytest.mark.usefixtures("on_cpu")

SINKS = torch.tensor([2.0, 4.0, 3.0, 5.0])
REFUSALS = (TypeError, tilewright.ArgumentError, tilewright.UnsupportedError)


def without(arguments, *names):
    return [value for name, value in arguments.items() if name not in names]


@pytest.mark.parametrize("kv_dtype", [None, FP8])
@pytest.mark.parametrize("tail", [(), (0.0,), (3.0,), (3, None), (3.0, SINKS, -1)])
def test_a_soft_cap_after_sglangs_sm_scale_is_not_read_as_a_scale(kv_dtype, tail):
    batch = decode_batch(kv_dtype=kv_dtype)
    with pytest.raises(TypeError, match="v_scale"):
        compat.decode_attention_fwd(*without(batch.sglang_decode(), "k_scale", "v_scale"), *tail)
    assert (batch.out == 7).all()


def test_a_decode_that_lacks_a_tensor_fails():
    batch = decode_batch()
    for arguments in (without(batch.vllm_decode(), "lse"), without(batch.sglang_decode(), "attn_lse", "max_kv_splits")):
        with pytest.raises(TypeError, match="missing"):
            compat.decode_attention_fwd(*arguments, 3.0)


@pytest.mark.parametrize("has_prefix", [False, True])
@pytest.mark.parametrize("tail", [(), (SCALE,), (SCALE, 0.0), (SCALE, 50.0), (SCALE, 3.0, True, 9), (None, 3.0)])
def test_sm_scale_and_a_cap_after_max_len_extend_are_not_passed_over(tail, has_prefix):
    batch = extend_batch()
    batch.slots = batch.slots if has_prefix else [slots[:0] for slots in batch.slots]
    with pytest.raises(REFUSALS, match="[kv]_scale"):
        compat.extend_attention_fwd(*without(batch.extend(), "k_scale", "v_scale", "sm_scale"), *tail)
    assert (batch.out == 7).all()


@pytest.mark.parametrize("tail", [(), (None,), (SCALE, 0.0, True)])
def test_the_numbers_after_max_len_extend_are_always_the_scales_of_an_fp8_cache(tail):
    batch = extend_batch(kv_dtype=FP8)
    compat.extend_attention_fwd(*without(batch.extend(), "k_scale", "v_scale", "sm_scale"), 1.5, 0.25, *tail)
    assert_close(batch.out, batch.expected(1.5, 0.25, with_new=True, scale=SCALE if any(tail) else 32**-0.5)[0])


@pytest.mark.parametrize("tail", [(SINKS,), (None, torch.ones(3, 3)), (None, None, SINKS), (None, None, None, SINKS)])
def test_alibi_or_sinks_in_the_place_of_scratch_are_refused(tail):
    with pytest.raises(tilewright.ArgumentError, match="alibi_slopes, .* sinks as keywords"):
        compat.unified_attention(*Batch().unified().values(), *tail)


def test_out_q_straight_after_column_major_scales_is_refused():
    with pytest.raises(TypeError, match="out_q as a keyword"):
        compat.per_token_group_quant_fp8(torch.randn(5, 256), 128, 1e-10, None, False, torch.zeros(5, 256, dtype=FP8))


@pytest.mark.parametrize("inplace", [False, True])
def test_experts_refuse_inplace_outside_a_config(inplace):
    layer = Layer()
    head, routing, before = (layer.x, layer.w1, layer.w2), (layer.weights, layer.ids), layer.x.clone()
    with pytest.raises(tilewright.UnsupportedError, match="activation"):
        compat.fused_experts(*head, *routing, inplace)
    with pytest.raises(TypeError, match="inplace"):
        compat.fused_experts(*head, *routing, inplace=inplace)
    with pytest.raises(TypeError, match="moe_runner_config"):
        compat.fused_experts(*head, (*routing, None), inplace)
    assert torch.equal(layer.x, before)
