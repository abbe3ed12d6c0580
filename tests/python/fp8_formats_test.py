"""FP8 by tensor, channel and token, with the scales in the shapes that users have."""

import pytest

from tests.support.environment import require_module

torch = require_module("torch")
tw = require_module("tilewright")

from tests.python.references import E4M3FN, assert_near, integers, normal, paged_cache  # noqa: E402


def fp8(*shape):
    return normal(*shape, dtype=E4M3FN)


def scales(*shape):
    return 0.5 + torch.rand(shape)


def saturated(x, scale):
    return (x.float() / scale).clamp(-448, 448).to(E4M3FN)


@pytest.mark.parametrize("device", ["cpu", "emu:sm_89"])
def test_gemm_takes_scalars_vectors_and_matrices_of_scales(monkeypatch, device):
    monkeypatch.setenv("TILEWRIGHT_DEVICE", device)
    a, b = fp8(2, 256), fp8(40, 256)
    for b_shape in [(), (1, 1), (40,), (40, 1), (1, 40)]:
        for a_shape in [(), (2,), (1,), (2, 1), (1, 1)]:
            a_scales, b_scales = scales(*a_shape), scales(*b_shape)
            expected = (a.double() * a_scales.reshape(-1, 1)) @ (b.double() * b_scales.reshape(-1, 1)).T
            assert_near(tw.gemm(a, b, a_scales, b_scales), expected)


def test_one_plan_serves_scales_by_token_and_by_tensor():
    b, b_scales = fp8(24, 272), scales(48)[::2]
    (plan,) = tw.warmup(lambda: tw.gemm(fp8(1, 272), b, scales(1, 1), b_scales), tokens=8)
    assert "weights=fp8_channel" in plan.problem
    for a_scales in (scales(5, 1), scales(1, 1)):
        a = fp8(5, 272)
        assert_near(tw.gemm(a, b, a_scales, b_scales), a.double() * a_scales @ b.double().T * b_scales)
    assert tw.plans()[-1] == plan


def test_shapes_that_suit_blocks_too_stay_blocks():
    a, b, a_scales, b_scales = fp8(3, 48), fp8(24, 48), scales(3, 1), scales(1, 1)
    (plan,) = tw.warmup(lambda: tw.gemm(a, b, a_scales, b_scales))
    assert "weights" not in plan.problem
    for given in (a_scales, a_scales[:1]):
        for weights in (None, "fp8_tensor", "fp8_channel"):
            assert_near(tw.gemm(a, b, given, b_scales, weights=weights), a.double() * given @ b.double().T * b_scales)


@pytest.mark.parametrize("b_shape", [(3,), (3, 1, 1), (3, 24), (3, 24, 1), ()])
@pytest.mark.parametrize("a_shape", [(), (3, 4), (3, 4, 1)])
def test_grouped_gemm_takes_them_by_expert(a_shape, b_shape):
    a, b, a_scales, b_scales = fp8(3, 4, 256), fp8(3, 24, 256), scales(*a_shape), scales(*b_shape)
    by_row = [each.reshape(3, -1, 1) if each.dim() else each for each in (a_scales, b_scales)]
    expected = (a.double() * by_row[0]) @ (b.double() * by_row[1]).mT
    assert_near(tw.grouped_gemm(a, b, a_scales, b_scales, row_counts=integers([4, 4, 4])), expected)
    flat = (a.flatten(0, 1), b, a_scales.flatten(), b_scales)
    assert_near(tw.grouped_gemm(*flat, row_experts=torch.arange(12).int() // 4), expected.flatten(0, 1))


@pytest.mark.parametrize(
    ("a_shape", "b_shape", "weights", "message"),
    [
        ((3,), (39,), None, r"a_scales has the shape \[3\]; expected \[m, k/block\]"),
        ((3,), (39,), "fp8_channel", r"b_scales has the shape \[39\]; expected \[n, 1\]"),
        ((3,), (40,), "fp8_tensor", r"b_scales has the shape \[40\]; expected \[1, 1\]"),
        ((3, 2), (40, 1), None, r"b_scales has the shape \[40, 1\], but its n/block must be 1"),
        ((2, 1), (40, 1), "fp8_channel", r"a_scales has the shape \[2, 1\], but its m must be 3"),
    ],
)
def test_scales_that_suit_no_format_are_refused(a_shape, b_shape, weights, message):
    with pytest.raises(tw.ArgumentError, match=message):
        tw.gemm(fp8(3, 256), fp8(40, 256), scales(*a_shape), scales(*b_shape), weights=weights)


def test_a_known_route_still_refuses_too_few_scales():
    a, b = fp8(3, 256), fp8(40, 256)
    tw.gemm(a, b, scales(3), scales(40))
    with pytest.raises(tw.ArgumentError, match="a_scales has 2 rows but needs 3"):
        tw.gemm(a, b, scales(2), scales(40))


@pytest.mark.parametrize("granularity", ["token", "tensor"])
def test_quantize_by_token_or_tensor(granularity):
    x = normal(5, 200)
    largest = x.float().abs().amax(1 if granularity == "token" else (0, 1), keepdim=True)
    codes, made = tw.quantize(x, granularity=granularity)
    assert torch.equal(made, largest / 448)
    assert torch.equal(codes.float(), saturated(x, made).float())


def test_a_given_scale_saturates_and_is_returned():
    x, weight, scale = normal(5, 200), normal(200), torch.tensor(0.004)
    codes, returned = tw.quantize(x, given_scale=scale)
    assert returned is scale
    assert torch.equal(codes.float(), saturated(x, scale).float())
    codes, returned = tw.rmsnorm(x, weight, out_dtype="fp8", given_scale=scale)
    assert returned is scale
    assert torch.equal(codes.float(), saturated(tw.rmsnorm(x, weight), scale).float())
    with pytest.raises(tw.ArgumentError, match="given_scale was given, but applies only with granularity=static"):
        tw.quantize(x, granularity="token", given_scale=scale)


def test_rmsnorm_and_attention_round_scales_up_to_powers_of_two():
    x, weight, q = normal(5, 200), normal(200), normal(2, 4, 32)
    codes, made = tw.rmsnorm(x, weight, out_dtype="fp8", granularity="token", pow2=True)
    assert torch.equal(made, (tw.rmsnorm(x, weight).float().abs().amax(1, keepdim=True) / 448).log2().ceil().exp2())
    k, v, lengths, table = paged_cache([5, 9])
    for function, arguments in ((tw.decode, ()), (tw.attention, (integers([0, 1, 2]),))):
        codes, made = function(q, k, v, *arguments, lengths, table, out_dtype="fp8", pow2=True)
        assert (made.frexp().mantissa == 0.5).all()
        assert_near(codes.double() * made[..., None], function(q, k, v, *arguments, lengths, table).double(), 0.04)


def test_torch_compile_traces_them():
    weight, scale, b, b_scales = normal(256), torch.tensor(0.01), fp8(256, 256), scales(256) / 16
    experts = (*[b[None]] * 3, *[b_scales[None]] * 3)

    def layer(x):
        for a, a_scales in (tw.quantize(x, granularity="tensor"), tw.quantize(x, given_scale=scale)):
            x = x + tw.gemm(a, b, a_scales, b_scales)
        for keywords in ({"granularity": "token"}, {"given_scale": scale}):
            a, a_scales = tw.rmsnorm(x, weight, out_dtype="fp8", **keywords)
            x = tw.gemm(a, b, a_scales, scale * 4)
        return tw.moe(x, *experts, logits=x[:, :1].float(), top_k=1, x_scale=scale, down_input_scale=scale)

    x = normal(3, 256)
    assert torch.equal(torch.compile(layer, backend="aot_eager", fullgraph=True, dynamic=True)(x), layer(x))
