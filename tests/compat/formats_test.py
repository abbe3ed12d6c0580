"""`fused_experts` in the formats other than block FP8, and the quantiser's groups and UE8M0 scales."""

import contextlib
import weakref
from types import SimpleNamespace

import pytest

from tests.support.environment import require_module

torch = require_module("torch")
tilewright = require_module("tilewright")

from tests.compat.cases import assert_close, quantized  # noqa: E402
from tests.compat.quantized_layers import Fp8Layer, PackedLayer  # noqa: E402
from tilewright import compat  # noqa: E402

pytestmark = pytest.mark.usefixtures("on_cpu")


def flat(layer, **changes):
    return compat.fused_experts(layer.x, layer.w1, layer.w2, layer.weights, layer.ids, **layer.quantisation() | changes)


def configured(layer, activation="silu", **changes):
    config = SimpleNamespace(**layer.config() | changes, w1_bias=layer.w1_bias, w2_bias=layer.w2_bias)
    return compat.fused_experts(layer.x, layer.w1, layer.w2, layer.weights, layer.ids, activation, quant_config=config)


def sglang(layer):
    routing = (layer.weights, layer.ids)
    interleaved = {"fuse_swiglu_interleaved": layer.interleaved}
    return compat.fused_experts(
        layer.x.clone(), layer.w1, layer.w2, routing, None, **layer.quantisation(), **interleaved
    )


@pytest.mark.parametrize("call", [flat, configured, sglang])
@pytest.mark.parametrize(
    ("by_channel", "activations"), [(False, "tensor"), (False, "static"), (True, "token"), (True, "static")]
)
def test_fp8_by_tensor_or_channel(call, by_channel, activations):
    layer = Fp8Layer(by_channel=by_channel, activations=activations, interleaved=call is sglang)
    assert_close(call(layer), layer.expected(), layer.limit)


@pytest.mark.parametrize(("by_channel", "activations"), [(True, "tensor"), (False, "token")])
def test_vllm_sets_the_weights_scales_apart_from_the_activations(by_channel, activations):
    layer = Fp8Layer(by_channel=by_channel, activations=activations)
    assert_close(flat(layer, per_out_ch_quant=by_channel), layer.expected(), layer.limit)
    assert_close(configured(layer), layer.expected(), layer.limit)


@pytest.mark.parametrize("call", [flat, configured, sglang])
@pytest.mark.parametrize(("group", "zeros"), [(128, False), (32, True), (0, True)])
def test_int4(call, group, zeros):
    layer = PackedLayer("int4", group, zeros, interleaved=call is sglang)
    assert_close(call(layer), layer.expected(), layer.limit)


def test_gpt_oss_in_mxfp4():
    layer = PackedLayer("mxfp4", act="swiglu_oai", interleaved=True, biased=True)
    assert_close(configured(layer, "swigluoai"), layer.expected(), layer.limit)


def test_nvfp4_with_a_global_scale_for_w1_or_for_each_half():
    layer = PackedLayer("nvfp4", dtype=torch.float16)
    assert_close(configured(layer), layer.expected(), layer.limit)
    layer.exact_w1[:, : layer.inter] *= 3
    alphas = layer.config()["g1_alphas"][:, None] * torch.tensor([3, 1])
    assert_close(configured(layer, g1_alphas=alphas), layer.expected(), layer.limit)


@pytest.mark.long
@pytest.mark.parametrize(
    "make", [lambda: PackedLayer("int4", 32, True, tokens=1), lambda: Fp8Layer(tokens=1, activations="static")]
)
def test_a_gpus_kernels(monkeypatch, make):
    monkeypatch.setenv("TILEWRIGHT_DEVICE", "emu:sm_89")
    layer = make()
    assert_close(flat(layer), layer.expected(), layer.limit)


@pytest.mark.long
@pytest.mark.parametrize("is_packed", [False, True])
def test_torch_compile_gives_the_same_bits(is_packed):
    layer = PackedLayer("int4", zeros=True) if is_packed else Fp8Layer(by_channel=True, activations="static")
    keywords = layer.quantisation()

    def experts(x):
        return compat.fused_experts(x, layer.w1, layer.w2, layer.weights, layer.ids, **keywords)

    compiled = torch.compile(experts, backend="aot_eager", fullgraph=not is_packed)
    for _ in range(2):
        assert torch.equal(compiled(layer.x), experts(layer.x))
        layer.w2_scale.data.neg_()


def test_an_empty_batch():
    for layer in (PackedLayer("mxfp4", tokens=0), Fp8Layer(tokens=0)):
        assert flat(layer).shape == (0, layer.hidden)


@pytest.fixture
def repacked(monkeypatch):
    """Weak references to the tensors that each call of `repack` has returned."""
    references, repack = [], tilewright.repack

    def recording(*arguments, **keywords):
        packed = repack(*arguments, **keywords)
        references.append(weakref.ref(packed.data))
        return packed

    monkeypatch.setattr(tilewright, "repack", recording)
    return references


def replace_data(tensor, new):
    tensor.data = new


WRITES = {
    "in_place": torch.Tensor.copy_,
    "through_data": lambda tensor, new: tensor.data.copy_(new),
    "to_one_expert": lambda tensor, new: tensor.data[:3].copy_(new[:3]),
    "new_storage": replace_data,
}


@pytest.mark.parametrize("mode", [contextlib.nullcontext, torch.inference_mode])
@pytest.mark.parametrize("write", WRITES)
def test_weights_are_repacked_once_and_again_after_each_write(repacked, mode, write):
    with mode():
        layer = PackedLayer("int4", zeros=True)
        before = flat(layer)
        for name in ("w1", "w2", "w1_scale", "w2_zp"):
            count = len(repacked)
            assert torch.equal(flat(layer), before)
            assert len(repacked) == count
            WRITES[write](getattr(layer, name), getattr(layer, name).roll(1, 0))
            after = flat(layer)
            # A graph that was captured before the write reads this memory.
            assert [each() is first() for each, first in zip(repacked[count:], repacked, strict=False)] == [True] * 3
            assert not torch.equal(after, before)
            copies = {key: value.clone() for key, value in vars(layer).items() if isinstance(value, torch.Tensor)}
            fresh = PackedLayer("int4")
            vars(fresh).update(copies)
            assert torch.equal(after, before := flat(fresh))


def test_a_write_is_seen_by_every_layer_that_shares_the_storage():
    layers = [PackedLayer("int4"), PackedLayer("int4")]
    both = torch.stack([layer.w2_scale for layer in layers])
    layers[0].w2_scale, layers[1].w2_scale = both
    before = [flat(layer) for layer in layers]
    both.data.neg_()
    assert [torch.equal(flat(layer), -old) for layer, old in zip(layers, before, strict=True)] == [True, True]


@pytest.mark.parametrize("mode", [contextlib.nullcontext, torch.inference_mode])
def test_borrowed_memory_is_watched_too(mode):
    layer = PackedLayer("int4", dtype=torch.float16)
    with mode():
        layer.w2_scale = torch.from_numpy(layer.w2_scale.numpy().copy())
        before = flat(layer)
        layer.w2_scale.neg_()
        assert torch.equal(flat(layer), -before)


@pytest.mark.parametrize("name", ["w1", "w2_scale"])
def test_the_copy_goes_when_the_weights_do(repacked, name):
    layer = PackedLayer("mxfp4")
    layer.matrices.clear()
    flat(layer)
    assert [each() is None for each in repacked] == [False] * 3
    source = weakref.ref(vars(layer).pop(name))
    assert [each() is None for each in (source, *repacked)] == [True] * 4


@pytest.mark.parametrize(
    ("make", "changes", "error", "message"),
    [
        (Fp8Layer, {"a1_scale": torch.ones(1)}, NotImplementedError, "one of a1_scale and a2_scale without the other"),
        (Fp8Layer, dict.fromkeys(["a1_scale", "a2_scale"], torch.ones(5)), NotImplementedError, "a1_scale of several"),
        (Fp8Layer, {"per_channel_quant": True}, ValueError, r"w1_scale has the shape \[5\]; expected \[5, 256\]"),
        (
            Fp8Layer,
            {"w2_scale": torch.ones(5, 2, 1)},
            ValueError,
            r"w2_scale has the shape \[5, 2, 1\]; expected \[5\]",
        ),
        (Fp8Layer, {"w1_zp": torch.ones(1)}, NotImplementedError, "w1_zp with fp8 weights"),
        (PackedLayer, {"w1_scale": None}, TypeError, "w1_scale is NoneType"),
        (PackedLayer, {"w2_scale": torch.ones(5, 256, 4)}, ValueError, r"w2_scale has the shape \[5, 256, 4\]"),
        (PackedLayer, {"w1_zp": torch.zeros(5, 128, 4).byte()}, NotImplementedError, "one of w1_zp and w2_zp"),
        (
            PackedLayer,
            dict.fromkeys(["w1_zp", "w2_zp"], torch.zeros(5, 256, 4).byte()),
            ValueError,
            "w1_zp has the shape",
        ),
        (PackedLayer, {"block_shape": [64, 64]}, ValueError, r"expected \[0, group\]"),
        (PackedLayer, {"a1_scale": torch.ones(1)}, NotImplementedError, "a1_scale with int4 weights"),
        (PackedLayer, {"ocp_mx_scheme": "w_mxfp4_a_mxfp4"}, NotImplementedError, "ocp_mx_scheme=w_mxfp4_a_mxfp4"),
    ],
)
def test_a_wrong_argument_is_named(make, changes, error, message):
    with pytest.raises(error, match=message):
        flat(make("int4") if make is PackedLayer else make(), **changes)


@pytest.mark.parametrize("group", [1, 16, 48, 256, 768])
@pytest.mark.parametrize("column_major", [False, True])
def test_the_quantiser_takes_any_group(group, column_major):
    x = torch.randn(5, 768, dtype=torch.bfloat16)
    codes, scales = compat.per_token_group_quant_fp8(x, group, column_major_scales=column_major)
    expected = quantized(x, group)
    assert torch.equal(codes.float(), expected[0].float())
    assert torch.equal(scales, expected[1])


@pytest.mark.parametrize("function", [compat.sglang.per_token_group_quant_fp8, compat.per_token_group_quant_fp8])
@pytest.mark.parametrize(("shape", "strides"), [((5, 768), (1, 8)), ((2, 5, 768), (16, 1, 8))])
def test_sglangs_column_major_ue8m0_scales_are_four_to_a_word(function, shape, strides):
    x = torch.randn(shape, dtype=torch.bfloat16) * torch.logspace(-3, 3, 768).bfloat16()
    codes, words = function(x, 128, column_major_scales=True, scale_tma_aligned=True, scale_ue8m0=True)
    expected = quantized(x, 128, powers_of_two=True)
    assert torch.equal(codes.float(), expected[0].float())
    assert (words.dtype, words.shape[-1], words.stride()) == (torch.int32, 2, strides)
    exponents = torch.stack([words[..., group // 4] >> group % 4 * 8 & 0xFF for group in range(6)], -1)
    assert torch.equal(2.0 ** (exponents - 127), expected[1])
