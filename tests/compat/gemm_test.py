"""The drop-ins for quantising, products and experts against plain PyTorch."""

from enum import Enum
from types import SimpleNamespace

import pytest

from tests.support.environment import require_module

torch = require_module("torch")
compat = require_module("tilewright.compat")

from tests.compat.cases import FP8, Groups, Layer, assert_close, block_fp8, by_columns, quantized  # noqa: E402


def activations(*shape, dtype=torch.bfloat16):
    """A slice of wider rows, with a group of zeros and one that is far below the rest."""
    torch.manual_seed(4)
    x = torch.randn(*shape[:-1], 2 * shape[-1]).to(dtype)[..., : shape[-1]]
    x[..., 0, :128] = 0
    x[..., 1, :128] *= 1e-3
    return x


def assert_same_bits(actual, expected):
    assert actual[0].dtype == expected[0].dtype
    assert torch.equal(actual[0].view(torch.uint8), expected[0].view(torch.uint8))
    assert torch.equal(actual[1], expected[1])


@pytest.mark.parametrize("eps", [1e-10, 0.1])
@pytest.mark.parametrize("column_major", [False, True])
def test_quantising_gives_the_bits_of_pytorch(device, eps, column_major):
    x = activations(5, 256)
    result = compat.per_token_group_quant_fp8(x, 128, eps, FP8, column_major)
    assert_same_bits(result, quantized(x, 128, eps))
    assert result[1].stride() == ((1, 5) if column_major else (2, 1))


def test_quantising_defaults_to_the_devices_format(device):
    x = activations(5, 256, dtype=torch.float32)
    dtype = torch.float8_e4m3fnuz if device == "emu:gfx942" else FP8
    assert_same_bits(compat.per_token_group_quant_fp8(x, 64), quantized(x, 64, dtype=dtype))


@pytest.mark.parametrize(
    ("arguments", "keywords"),
    [
        ((), {"column_major_scales": True, "tma_aligned_scales": True}),
        ((), {"column_major_scales": True, "scale_tma_aligned": True}),
        ((1e-10, True, True), {}),
        ((1e-10, FP8, True, True), {}),
        ((1e-10, None, True, True, None, False), {}),
    ],
)
@pytest.mark.parametrize(("shape", "strides"), [((5, 256), (1, 8)), ((3, 5, 256), (16, 1, 8))])
def test_each_engines_spelling_aligns_the_columns_of_scales(on_cpu, arguments, keywords, shape, strides):
    x = activations(*shape)
    result = compat.per_token_group_quant_fp8(x, 128, *arguments, **keywords)
    assert_same_bits(result, quantized(x, 128))
    assert result[1].stride() == strides


@pytest.mark.parametrize("name", ["use_ue8m0", "scale_ue8m0"])
def test_scales_round_up_to_powers_of_two(on_cpu, name):
    x = activations(5, 256)
    x[2, 0] = 448
    assert_same_bits(compat.per_token_group_quant_fp8(x, 32, **{name: True}), quantized(x, 32, powers_of_two=True))


def test_quantising_writes_into_the_callers_tensors(on_cpu):
    x, codes, scales = activations(2, 5, 256), torch.empty(2, 5, 256, dtype=FP8), by_columns(torch.empty(2, 5, 2))
    result = compat.per_token_group_quant_fp8(x, 128, output_q=codes, output_s=scales)
    assert result[0] is codes
    assert result[1] is scales
    assert_same_bits(result, quantized(x, 128))


def test_an_empty_batch_gives_empty_results(on_cpu):
    codes, scales = compat.per_token_group_quant_fp8(torch.zeros(0, 256, dtype=torch.bfloat16), 128)
    b, b_scales, _ = block_fp8((136, 256), (128, 128))
    assert compat.w8a8_block_fp8_matmul(codes, b, scales, b_scales, [128, 128]).shape == (0, 136)
    layer = Layer(tokens=0)
    assert compat.fused_experts(layer.x, layer.w1, layer.w2, layer.weights, layer.ids).shape == (0, 256)


def test_matmul_takes_column_major_scales_and_partial_blocks(device):
    (a, a_scales, exact_a), (b, b_scales, exact_b) = block_fp8((7, 320), (1, 128)), block_fp8((136, 320), (128, 128))
    out = compat.w8a8_block_fp8_matmul(a, b, by_columns(a_scales), b_scales, [128, 128], torch.bfloat16)
    assert out.dtype == torch.bfloat16
    assert_close(out, exact_a @ exact_b.T)


@pytest.mark.parametrize("block", [[128, 128], [64, 128], [256, 32]])
def test_matmul_takes_a_batch_and_blocks_that_are_not_square(on_cpu, block):
    (a, a_scales, exact_a), (b, b_scales, exact_b) = block_fp8((2, 3, 320), (1, block[1])), block_fp8((300, 320), block)
    out = compat.w8a8_block_fp8_matmul(a, b, a_scales, by_columns(b_scales), block)
    assert out.dtype == torch.float16
    assert_close(out, exact_a @ exact_b.T, 1e-3)


def test_the_contiguous_grouped_gemm_skips_padding_rows(device):
    groups = Groups(masked=False)
    compat.m_grouped_fp8_gemm_nt_contiguous(groups.a, groups.b, groups.out, groups.index)
    groups.check()


def test_the_contiguous_grouped_gemm_takes_the_ends_of_aligned_groups(on_cpu):
    (a, a_scales, exact_a), (b, b_scales, exact_b) = block_fp8((384, 128), (1, 128)), block_fp8((3, 8, 128), (128, 128))
    a.view(torch.uint8)[5:128] = a.view(torch.uint8)[130:256] = 0
    out = torch.full((384, 8), 7, dtype=torch.bfloat16)
    ends = torch.tensor([5, 128, 130], dtype=torch.int32)
    compat.m_grouped_fp8_gemm_nt_contiguous((a, a_scales), (b, b_scales), out, ends, use_psum_layout=True)
    assert_close(out[:5], exact_a[:5] @ exact_b[0].T)
    assert_close(out[128:130], exact_a[128:130] @ exact_b[2].T)
    assert not torch.cat([out[5:128], out[130:256]]).any()
    assert (out[256:] == 7).all()


def test_the_masked_grouped_gemm_stops_at_each_count(device):
    groups = Groups(masked=True)
    compat.m_grouped_fp8_gemm_nt_masked(groups.a, groups.b, groups.out, groups.index, 4)
    groups.check()


@pytest.mark.parametrize("recipes", [{"recipe": (1, 32, 32)}, {"recipe_a": (1, 32), "recipe_b": (32, 32)}])
def test_a_recipe_gives_the_size_of_the_blocks(on_cpu, recipes):
    groups = Groups(masked=True, block=32)
    compat.fp8_m_grouped_gemm_nt_masked(groups.a, groups.b, groups.out, groups.index, 4, **recipes)
    groups.check()


def test_vllms_experts_take_a_quant_config_and_an_expert_map(device):
    layer = Layer(block=(128, 128))
    # This rank has two of the five experts, which is fewer than a token chooses.
    expert_map = torch.tensor([-1, 1, -1, 0, -1], dtype=torch.int32)
    config = SimpleNamespace(**{**layer.quantisation(), "w1_scale": layer.w1_scale[:2], "w2_scale": layer.w2_scale[:2]})
    layer.ids[0, 0] = -1
    silu = Enum("MoEActivation", {"SILU": "silu"}).SILU
    out = compat.fused_experts(
        layer.x, layer.w1[:2], layer.w2[:2], layer.weights, layer.ids, silu, False, 5, expert_map, config
    )
    assert_close(out, layer.expected(torch.where(layer.ids < 0, -1, expert_map[layer.ids])), layer.limit)


def test_sglangs_experts_scale_the_result_in_place(device):
    layer = Layer()
    expected = layer.expected() * 2.5
    config = SimpleNamespace(inplace=True, routed_scaling_factor=2.5)
    assert compat.fused_experts(layer.x, layer.w1, layer.w2, (layer.weights, layer.ids, None), config) is layer.x
    assert_close(layer.x, expected)


@pytest.mark.parametrize(
    ("block", "inter"), [((128, 128), 128), ((128, 128), 192), ((64, 128), 128), ((128, 64), 128), ((32, 64), 192)]
)
def test_experts_quantise_activations_in_groups_of_a_blocks_columns(on_cpu, block, inter):
    layer = Layer(block=block, inter=inter)
    expected = layer.expected()
    out = compat.fused_experts(layer.x, layer.w1, layer.w2, layer.weights, layer.ids, **layer.quantisation())
    assert_close(out, expected, layer.limit)
    routing = (layer.weights, layer.ids, None)
    assert compat.fused_experts(layer.x, layer.w1, layer.w2, routing, None, **layer.quantisation()) is layer.x
    assert torch.equal(layer.x, out)


@pytest.mark.parametrize("expert_map", [None, torch.arange(5)])
def test_an_expert_that_does_not_exist_is_refused(on_cpu, expert_map):
    layer = Layer()
    layer.ids[1, 2] = 5
    with pytest.raises(ValueError, match=r"topk_ids\[1\]\[2\] is"):
        compat.fused_experts(layer.x, layer.w1, layer.w2, layer.weights, layer.ids, expert_map=expert_map)


def test_experts_refuse_groups_that_cannot_be_quantised(on_cpu):
    layer = Layer(block=(128, 256), inter=256)
    with pytest.raises(NotImplementedError, match="block_shape of 256 columns"):
        compat.fused_experts(layer.x, layer.w1, layer.w2, layer.weights, layer.ids, **layer.quantisation())


@pytest.mark.parametrize("top_k", [1, 3])
def test_the_routers_weight_may_scale_the_input(on_cpu, top_k):
    layer = Layer(top_k=top_k)
    expected = layer.expected(weigh_input=True)
    config = SimpleNamespace(apply_router_weight_on_input=True)
    compat.fused_experts(layer.x, layer.w1, layer.w2, (layer.weights, layer.ids, None), config)
    assert_close(layer.x, expected)
