"""DeepGEMM's dense GEMMs, layout helpers and logits, over the options of its own tests, against plain PyTorch."""

import itertools
import math

import pytest

from tests.support.environment import require_module

torch = require_module("torch")
tilewright = require_module("tilewright")

from tests.compat.cases import FP8, assert_close, block_fp8, quantized  # noqa: E402
from tests.compat.logits_cases import Paged, Unpaged  # noqa: E402
from tilewright.compat import deep_gemm  # noqa: E402

BF16, FP32 = torch.bfloat16, torch.float32
LAYOUTS = ["nt", "nn", "tn", "tt"]
# DeepGEMM's limits on `difference`, from the product of the operands before they were quantised.
FP8_LIMIT, BF16_LIMIT = 1e-3, 1e-5
long = pytest.mark.long


@pytest.fixture(params=["cpu", pytest.param("emu:sm_90a", marks=long), pytest.param("emu:gfx942", marks=long)])
def device(request, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_DEVICE", request.param)
    torch.manual_seed(0)
    return request.param


def difference(x, y):
    x, y = x.double(), y.double()
    return ((x - y).square().sum() / (x.square() + y.square()).sum()).item()


def laid_out(layout, a, b):
    """From a [M, K] and b [N, K], or their scales."""
    return a if layout[0] == "n" else a.T.contiguous(), b if layout[1] == "t" else b.T.contiguous()


def fp8_gemm(layout, a, b, d, **options):
    values, scales = laid_out(layout, a[0], b[0]), laid_out(layout, a[1], b[1])
    getattr(deep_gemm, f"fp8_gemm_{layout}")(*zip(values, scales, strict=True), d, **options)


def dequantized(values, scales, rows):
    spread = scales.double().repeat_interleave(rows, 0).repeat_interleave(128, 1)
    return values.double() * spread[: values.shape[0], : values.shape[1]]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("dtype", "accumulates"), [(BF16, False), (BF16, True), (FP32, False), (FP32, True)])
@pytest.mark.parametrize("m", [1, 130])
def test_an_fp8_gemm_of_its_own_casts_is_within_deep_gemms_limit(device, layout, dtype, accumulates, m):
    x, w, d = torch.randn(m, 384).to(BF16), torch.randn(576, 384).to(BF16), (32 * torch.randn(m, 576)).to(dtype)
    a, b = deep_gemm.per_token_cast_to_fp8(x, False), deep_gemm.per_block_cast_to_fp8(w, False)
    start = d.double() * accumulates
    fp8_gemm(layout, a, b, d, c=d if accumulates else None)
    assert difference(d, start + x.double() @ w.double().T) < FP8_LIMIT
    assert_close(d, start + dequantized(*a, 1) @ dequantized(*b, 128).T, 4e-3)


@pytest.mark.parametrize("layout", ["nt", "tn"])
def test_a_weight_gradient_has_a_scale_for_each_row_of_both_operands(device, layout):
    x, w, d = torch.randn(130, 384).to(BF16), torch.randn(72, 384).to(BF16), torch.randn(130, 72)
    a, b = (deep_gemm.per_token_cast_to_fp8(each, False) for each in (x, w))
    start = d.double()
    fp8_gemm(layout, a, b, d, c=d, recipe=(1, 1, 128))
    assert difference(d, start + x.double() @ w.double().T) < FP8_LIMIT
    assert_close(d, start + dequantized(*a, 1) @ dequantized(*b, 1).T, 4e-3)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("dtype", "accumulates"), [(BF16, False), (BF16, True), (FP32, False), (FP32, True)])
def test_a_bf16_gemm_is_within_deep_gemms_limit(device, layout, dtype, accumulates):
    a, b, d = torch.randn(130, 192).to(BF16), torch.randn(72, 192).to(BF16), (8 * torch.randn(130, 72)).to(dtype)
    expected = d.double() * accumulates + a.double() @ b.double().T
    getattr(deep_gemm, f"bf16_gemm_{layout}")(*laid_out(layout, a, b), d, d if accumulates else None)
    assert difference(d, expected) < BF16_LIMIT


@pytest.mark.parametrize("has_c", [False, True])
def test_alpha_scales_the_product_and_not_c(on_cpu, has_c):
    (*a, exact_a), (*b, exact_b) = block_fp8((5, 256), (1, 128)), block_fp8((136, 256), (128, 128))
    c, d = torch.randn(5, 136), torch.empty(5, 136)
    kept = c.clone()
    deep_gemm.fp8_gemm_nt(a, b, d, c if has_c else None, alpha=-0.5)
    assert_close(d, kept.double() * has_c - 0.5 * exact_a @ exact_b.T, 1e-5)
    assert torch.equal(c, kept)


def test_operands_may_have_blocks_of_different_sizes(on_cpu):
    (*a, exact_a), (*b, exact_b) = block_fp8((5, 256), (1, 32)), block_fp8((136, 256), (128, 128))
    d = torch.empty(5, 136)
    deep_gemm.fp8_gemm_nt(a, b, d, recipe_a=(1, 32), recipe_b=(128, 128))
    assert_close(d, exact_a @ exact_b.T, 1e-5)


@pytest.mark.parametrize("gran_k", [32, 128])
def test_packed_scales_multiply_as_their_fp32_values_do(on_cpu, gran_k):
    x, w, d = torch.randn(5, 640) * torch.rand(640).cumsum(0), torch.randn(24, 640), torch.empty(5, 24)
    a, b = (deep_gemm.per_token_cast_to_fp8(each, True, gran_k, use_packed_ue8m0=True) for each in (x, w))
    deep_gemm.fp8_gemm_nt(a, b, d, recipe=None if gran_k == 128 else (1, 1, gran_k))
    exact_x, exact_w = (
        values.double() * scales.repeat_interleave(gran_k, 1)
        for values, scales in (quantized(each, gran_k, 1e-4, powers_of_two=True) for each in (x, w))
    )
    assert_close(d, exact_x @ exact_w.T, 1e-5)


def test_an_empty_gemm_writes_nothing_and_fp4_is_refused(on_cpu):
    b = block_fp8((8, 128), (128, 128))[:2]
    assert deep_gemm.fp8_gemm_nt(block_fp8((0, 128), (1, 128))[:2], b, torch.empty(0, 8)) is None
    with pytest.raises(tilewright.UnsupportedError, match=r"a\[0\] is torch.int8"):
        deep_gemm.fp8_fp4_gemm_nt((torch.zeros(2, 64, dtype=torch.int8), torch.ones(2, 1)), b, torch.empty(2, 8))


@pytest.mark.parametrize("use_ue8m0", [False, True])
def test_the_casts_scale_each_block_by_its_largest_magnitude(on_cpu, use_ue8m0):
    x = torch.randn(130, 256)
    x[0] = 0
    assert_close(
        deep_gemm.per_token_cast_to_fp8(x, use_ue8m0)[1].log(), quantized(x, 128, 1e-4, FP8, use_ue8m0)[1].log(), 1e-6
    )
    largest = torch.stack([part.abs().unflatten(1, (2, 128)).amax((0, 2)) for part in x.split(128)]) / 448
    expected = largest.log2().ceil().exp2() if use_ue8m0 else largest
    assert_close(deep_gemm.per_block_cast_to_fp8(x, use_ue8m0)[1], expected, 1e-6)


@pytest.mark.parametrize(("groups", "mn", "k"), list(itertools.product([(), (1,), (3,)], [1, 32, 33], [1, 8, 57])))
@pytest.mark.parametrize("by_columns", [False, True])
def test_scales_are_laid_out_and_packed_as_deep_gemm_does(groups, mn, k, by_columns):
    exponents = torch.randint(1, 255, (*groups, mn, k))
    sf = torch.exp2(exponents.double() - 127).float()
    sf = sf.mT.contiguous().mT if by_columns else sf
    room = math.ceil(mn / 4) * 4
    assert deep_gemm.get_tma_aligned_size(mn, 4) == room

    aligned = deep_gemm.get_mn_major_tma_aligned_tensor(sf)
    assert torch.equal(aligned, sf)
    assert aligned.stride() == (*[room * k] * len(groups), 1, room)
    assert deep_gemm.get_mn_major_tma_aligned_tensor(aligned) is aligned

    packed = deep_gemm.get_mn_major_tma_aligned_packed_ue8m0_tensor(sf)
    words = torch.nn.functional.pad(exponents, (0, -k % 4)).unflatten(-1, (-1, 4)) @ (256 ** torch.arange(4))
    assert torch.equal(packed, words.int())
    assert packed.stride() == (*[room * math.ceil(k / 4)] * len(groups), 1, room)


def test_transformed_scales_serve_a_gemm_and_a_wrong_shape_is_named(on_cpu):
    (a, a_scales, exact_a), (b, b_scales, exact_b) = block_fp8((5, 256), (1, 128)), block_fp8((136, 256), (128, 128))
    transform, d = deep_gemm.transform_sf_into_required_layout, torch.empty(5, 136)
    a_scales = transform(a_scales, 5, 256, (1, 128, 128), is_sfa=True)
    b_scales = transform(b_scales.T.contiguous().T, 136, 256, (1, 128, 128), is_sfa=False)
    assert (a_scales.stride(), b_scales.stride()) == ((1, 8), (2, 1))
    deep_gemm.fp8_gemm_nt((a, a_scales), (b, b_scales), d)
    assert_close(d, exact_a @ exact_b.T, 1e-5)
    with pytest.raises(tilewright.ArgumentError, match=r"sf has the shape \[5, 2\]; expected \[3, 5, 2\]"):
        transform(a_scales, 5, 256, (1, 128), num_groups=3)


def test_the_group_alignment_says_where_a_psum_layouts_padding_ends(on_cpu):
    (*a, _), (*b, _) = block_fp8((64, 128), (1, 128)), block_fp8((1, 8, 128), (128, 128))
    d, usual = torch.full((64, 8), math.nan), deep_gemm.get_mk_alignment_for_contiguous_layout()
    assert usual == deep_gemm.get_theoretical_mk_alignment_for_contiguous_layout() == 128
    deep_gemm.set_mk_alignment_for_contiguous_layout(16)
    try:
        deep_gemm.m_grouped_fp8_gemm_nt_contiguous(a, b, d, torch.tensor([20]), use_psum_layout=True)
    finally:
        deep_gemm.set_mk_alignment_for_contiguous_layout(usual)
    assert d[:, 0].isnan().tolist() == [False] * 32 + [True] * 32


def assert_logits(logits, expected, is_clean=False):
    """`expected` is -inf outside each row's range."""
    assert logits.shape == expected.shape
    inside = expected.isfinite()
    if is_clean:
        assert torch.equal(logits == -math.inf, ~inside)
    for row, exact, kept in zip(logits, expected, inside, strict=True):
        if kept.sum() > 8:
            assert_close(row[kept], exact[kept], 6e-3 if logits.dtype == BF16 else 2e-3)
    assert difference(logits[inside], expected[inside]) < 1e-5


@pytest.mark.parametrize("ranges", ["causal", "context parallel", "several sequences"])
@pytest.mark.parametrize(("heads", "head_dim"), [(64, 128), (32, 64), pytest.param(80, 32, id="two passes")])
def test_unpaged_logits(device, ranges, heads, head_dim):
    case = Unpaged(ranges, heads, head_dim)
    operands = (case.kv, case.weights, case.starts, case.ends)
    assert_logits(deep_gemm.fp8_mqa_logits(case.q, *operands), case.expected(), is_clean=True)
    for dtype in (FP32, BF16):
        schedule = deep_gemm.get_mqa_logits_metadata(case.starts, case.ends, len(case.kv[0]), heads)
        logits = deep_gemm.fp8_fp4_mqa_logits((case.q, None), *operands, case.longest, dtype, schedule)
        assert logits.dtype == dtype
        assert_logits(logits, case.expected(compact=True))


@pytest.mark.parametrize("next_n", [1, 2, 4])
@pytest.mark.parametrize("page", [32, 64])
def test_paged_logits(device, next_n, page):
    case = Paged(next_n, page)
    schedule = deep_gemm.get_paged_mqa_logits_metadata(case.row_lengths, page, deep_gemm.get_num_sms())
    assert schedule.shape == (deep_gemm.get_num_sms() + 1, 2)
    rest = (case.table, schedule, case.columns)
    for dtype in (FP32, BF16):
        logits = deep_gemm.fp8_fp4_paged_mqa_logits(
            (case.q, None), case.cache, case.weights, case.row_lengths, *rest, dtype
        )
        assert logits.dtype == dtype
        assert_logits(logits, case.expected(case.row_lengths))
    logits = deep_gemm.fp8_paged_mqa_logits(case.q, case.cache, case.weights, case.lengths, *rest, clean_logits=True)
    assert_logits(logits, case.expected(case.lengths[:, None] - torch.arange(next_n).flip(0)), is_clean=True)


def test_any_count_of_keys_is_served_by_few_plans(on_cpu):
    before = len(tilewright.plans())
    for keys in range(300, 310):
        case = Unpaged("causal", 8, 16, keys)
        assert_logits(deep_gemm.fp8_mqa_logits(case.q, case.kv, case.weights, case.starts, case.ends), case.expected())
    assert len(tilewright.plans()) == before + 1


def test_a_range_past_the_keys_or_the_columns_is_named(on_cpu):
    case = Unpaged("causal", 8, 16)
    with pytest.raises(tilewright.ArgumentError, match="cu_seq_len_k_end"):
        deep_gemm.fp8_mqa_logits(case.q, case.kv, case.weights, case.starts, case.ends + 1)
    with pytest.raises(tilewright.ArgumentError, match="cu_seq_len_k_end"):
        deep_gemm.fp8_fp4_mqa_logits((case.q, None), case.kv, case.weights, case.starts, case.ends, case.longest - 1)
    with pytest.raises(tilewright.UnsupportedError, match="MXFP4"):
        deep_gemm.fp8_fp4_mqa_logits((case.q, case.starts), case.kv, case.weights, case.starts, case.ends, 1)
