"""The activations and biases of `fused_experts`, as each engine spells them."""

import weakref
from types import SimpleNamespace

import pytest

from tests.support.environment import require_module

torch = require_module("torch")
compat = require_module("tilewright.compat")

from tests.compat.cases import Layer, assert_close  # noqa: E402

pytestmark = pytest.mark.usefixtures("on_cpu")

GPT_OSS = {"gemm1_alpha": 1.702, "gemm1_clamp_limit": 7.0}


def vllm(layer, activation, **others):
    routing = (layer.weights, layer.ids)
    biases = {"w1_bias": layer.w1_bias, "w2_bias": layer.w2_bias}
    return compat.fused_experts(
        layer.x, layer.w1, layer.w2, *routing, activation, **layer.quantisation(), **biases | others
    )


def sglang(layer, fuse_swiglu_interleaved=False, **config):
    arguments = ((layer.weights, layer.ids), SimpleNamespace(inplace=False, **config), layer.w1_bias, layer.w2_bias)
    return compat.fused_experts(
        layer.x, layer.w1, layer.w2, *arguments, **layer.quantisation(), fuse_swiglu_interleaved=fuse_swiglu_interleaved
    )


@pytest.mark.parametrize("block", [None, (128, 128), (64, 128)])
@pytest.mark.parametrize("act", ["silu", "gelu", "gelu_tanh"])
def test_both_engines_name_an_activation_alike(act, block):
    layer = Layer(block=block, act=act, biased=True)
    out = vllm(layer, act)
    assert_close(out, layer.expected(), layer.limit)
    assert torch.equal(sglang(layer, activation=act), out)


@pytest.mark.parametrize("block", [None, (128, 128), (128, 64)])
def test_gpt_oss_interleaves_its_gate_and_up(block):
    layer = Layer(block=block, act="swiglu_oai", interleaved=True, biased=True)
    out = vllm(layer, "swigluoai")
    assert_close(out, layer.expected(), layer.limit)
    assert torch.equal(sglang(layer, **GPT_OSS), out)


def test_sglang_says_apart_whether_rows_are_interleaved():
    layer = Layer(act="swiglu_oai")
    assert_close(sglang(layer, **GPT_OSS, gate_up_interleaved=False), layer.expected())
    layer = Layer(interleaved=True)
    assert_close(sglang(layer, fuse_swiglu_interleaved=True), layer.expected())


@pytest.mark.parametrize(("name", "dtype"), [("w1_bias", None), ("w2_bias", None), ("w1_bias", torch.float16)])
def test_a_bias_may_be_absent_or_of_another_type(name, dtype):
    layer = Layer(biased=True)
    setattr(layer, name, dtype and getattr(layer, name).to(dtype))
    assert_close(vllm(layer, "silu"), layer.expected())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda layer: vllm(layer, "relu2_no_mul"), "activation='relu2_no_mul'"),
        (lambda layer: vllm(layer, "silu", apply_router_weight_on_input=True), "w1_bias with apply_router_weight"),
        (lambda layer: sglang(layer, gemm1_alpha=1.0, gemm1_clamp_limit=7), "gemm1_alpha=1.0"),
        (lambda layer: sglang(layer, gemm1_clamp_limit=7), "gemm1_clamp_limit=7"),
        (lambda layer: sglang(layer, activation="gelu", **GPT_OSS), "gelu with gemm1_alpha"),
    ],
)
def test_another_gate_is_left_to_the_engine(call, message):
    with pytest.raises(NotImplementedError, match=message):
        call(Layer(biased=True))


def test_a_wrong_bias_is_blamed_under_the_engines_name():
    layer = Layer(biased=True)
    layer.w2_bias = layer.w2_bias[:, :8]
    with pytest.raises(ValueError, match=r"^w2_bias has the shape \[5, 8\]; expected \[5, 256\]"):
        vllm(layer, "silu")
    with pytest.raises(ValueError, match=r"^b2 has the shape"):
        sglang(layer)


def usual_call(layer, activation="silu"):
    return vllm(layer, activation).double()


@pytest.mark.parametrize("block", [None, (128, 128), (64, 128)])
@pytest.mark.parametrize("name", ["w1", "w2", "w1_bias", "w1_scale"])
@pytest.mark.parametrize("replaces_data", [False, True])
def test_a_layer_that_has_run_sees_a_change_to_any_of_its_tensors(block, name, replaces_data):
    layer, fresh = Layer(block=block, biased=True), Layer(block=block, biased=True)
    name = name if block or name != "w1_scale" else "w2_bias"
    before = usual_call(layer)
    assert torch.equal(usual_call(layer), before)
    tensor = getattr(layer, name)
    new = tensor.float().roll(1, 0).to(tensor.dtype)
    if replaces_data:
        tensor.data = new
    else:
        tensor.data.copy_(new)
    setattr(fresh, name, new.clone())
    assert torch.equal(usual_call(layer), usual_call(fresh))
    assert not torch.equal(usual_call(layer), before)


def test_a_layer_that_has_run_follows_its_settings_and_names_a_wrong_input():
    layer = Layer(act="gelu")
    for activation in ("silu", "silu", "gelu"):
        out = usual_call(layer, activation)
    assert_close(out, layer.expected())
    layer.x = layer.x[:, :128]
    with pytest.raises(ValueError, match="hidden_states"):
        usual_call(layer, "gelu")


def test_a_layer_that_has_run_keeps_no_weights_alive():
    layer = Layer(block=(128, 128))
    usual_call(layer)
    storages = [weakref.ref(each.untyped_storage()) for each in (layer.w1, layer.w2, layer.w1_scale)]
    del layer
    assert [each() for each in storages] == [None] * 3
