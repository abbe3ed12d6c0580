"""The attention drop-ins against plain PyTorch."""

import pytest

from tests.support.environment import require_module

torch = require_module("torch")
compat = require_module("tilewright.compat")

from tests.compat.cases import (  # noqa: E402
    FP8,
    HEADS,
    MLA,
    Batch,
    assert_close,
    decode_batch,
    extend_batch,
    sees_ancestors,
    starts_of,
)

SINKS = torch.tensor([2.0, 4.0, 3.0, 5.0], dtype=torch.bfloat16)
SLOPES = torch.tensor([0.5, 0.25, 0.1, 0.05])


@pytest.mark.parametrize(
    ("arguments", "features"),
    [
        ({}, {}),
        ({"causal": False}, {"causal": False}),
        ({"window_size": (0, 0)}, {"window": 1}),
        ({"window_size": (11, 0)}, {"window": 12}),
        ({"window_size": (15, 0), "chunk_lookback": 0}, {"chunk": 16}),
    ],
)
def test_unified_attention_masks_as_vllm_does(device, arguments, features):
    batch = Batch(padding=2)
    compat.unified_attention(**{**batch.unified(), **arguments})
    assert_close(batch.out, batch.expected(**features)[0])


def test_unified_attention_caps_scores_and_adds_sinks(device):
    batch = Batch(dtype=torch.float16)
    compat.unified_attention(**{**batch.unified(), "softcap": 2.0}, sinks=SINKS)
    assert_close(batch.out, batch.expected(cap=2, sinks=SINKS)[0])


def test_unified_attention_adds_alibi(device):
    batch = Batch()
    assert compat.unified_attention(*batch.unified().values(), alibi_slopes=SLOPES) is None
    assert_close(batch.out, batch.expected(slopes=SLOPES)[0])


@pytest.mark.parametrize("is_strided", [False, True])
def test_unified_attention_divides_an_fp8_output_by_its_scale_and_saturates(device, is_strided):
    batch, scale = Batch(padding=2), torch.tensor(0.004)
    expected = (batch.expected()[0][:-2] / scale).clamp(-448, 448)
    assert 0 < (expected.abs() == 448).float().mean() < 0.2
    out = torch.ones(*batch.q.shape[:2], 64 if is_strided else 32).to(FP8)[..., :32]
    compat.unified_attention(**{**batch.unified(), "out": out}, output_scale=scale)
    # Rounding to FP8 is the least that any result is off by.
    rounding = (expected.to(FP8).double() - expected).norm() / expected.norm()
    assert_close(out[:-2], expected, 1.05 * rounding)
    assert not out[-2:].float().any()


def test_unified_attention_takes_vllms_fp8_cache_and_queries(device):
    batch = Batch(kv_dtype=FP8)
    q, k, v = torch.tensor(0.5), torch.tensor(1.5).expand(3, 2), torch.tensor(0.25).expand(3, 2)
    codes = (batch.q / q).to(FP8)
    compat.unified_attention(**{**batch.unified(), "q": codes, "q_descale": q, "k_descale": k, "v_descale": v})
    assert_close(batch.out, batch.expected(1.5, 0.25, q=codes.double() * q)[0])


def test_unified_attention_takes_a_descale_for_each_sequence_and_head(on_cpu):
    batch = Batch(kv_dtype=FP8, padding=1)
    k, v = torch.rand(2, 3, 2) + 0.5
    compat.unified_attention(**{**batch.unified(), "k_descale": k, "v_descale": v})
    assert_close(batch.out[:-1], batch.expected(k, v)[0][:-1])
    assert (batch.out[-1] == 7).all()


def test_descales_leave_a_16_bit_cache_alone_as_in_vllm(on_cpu):
    batch = Batch()
    compat.unified_attention(**{**batch.unified(), "k_descale": torch.tensor(2.0), "v_descale": torch.tensor(2.0)})
    assert_close(batch.out, batch.expected()[0])


def test_sglangs_decode_takes_its_thirteen_positional_arguments(device):
    batch = decode_batch()
    assert compat.decode_attention_fwd(*batch.sglang_decode().values()) is None
    assert_close(batch.out, batch.expected()[0])


def test_sglangs_decode_scales_an_fp8_cache_with_a_cap_and_sinks(device):
    batch, lse = decode_batch(kv_dtype=FP8), torch.zeros(3, HEADS)
    compat.decode_attention_fwd(*batch.sglang_decode(1.5, 0.25).values(), 3.0, SINKS, page_size=8, lse_out=lse)
    expected, expected_lse = batch.expected(1.5, 0.25, cap=3, sinks=SINKS)
    assert_close(batch.out, expected)
    assert_close(lse, expected_lse, 1e-3)


@pytest.mark.parametrize("has_mla", [False, True])
@pytest.mark.parametrize(("kv_dtype", "scales"), [(None, (1.0, 1.0)), (FP8, (1.5, 0.25))])
def test_sglangs_decode_takes_v_as_a_view_of_k(on_cpu, has_mla, kv_dtype, scales):
    batch = decode_batch(**MLA, kv_dtype=kv_dtype)
    compat.decode_attention_fwd(*batch.sglang_decode(*scales).values(), has_mla=has_mla)
    assert_close(batch.out, batch.expected(*scales)[0])


def test_vllms_decode_takes_an_mla_cache_in_fp8(device):
    batch, scale = decode_batch(**MLA, kv_dtype=FP8), torch.tensor(0.75)
    arguments = batch.vllm_decode()
    compat.decode_attention_fwd(*arguments.values(), k_scale=scale, v_scale=scale, is_mla=True, sliding_window=20)
    expected, expected_lse = batch.expected(0.75, 0.75, window=20)
    assert_close(batch.out, expected)
    assert_close(arguments["lse"], expected_lse, 1e-3)


def test_vllms_decode_takes_a_flat_cache_and_a_16_bit_lse(on_cpu):
    batch = decode_batch()
    flat = {"k_buffer": batch.k.flatten(0, 1), "v_buffer": batch.v.flatten(0, 1)}
    lse = torch.zeros(3, HEADS, dtype=torch.bfloat16)
    arguments = {**batch.vllm_decode(), **flat, "lse": lse, "req_to_token": batch.table[..., None]}
    compat.decode_attention_fwd(**arguments, logit_cap=3.0)
    for actual, expected in zip((batch.out, lse), batch.expected(cap=3), strict=True):
        assert_close(actual, expected)


@pytest.mark.parametrize(
    ("arguments", "features"),
    [
        ({}, {}),
        ({"is_causal": False}, {"causal": False}),
        ({"sliding_window_size": 9}, {"window": 10}),
        (
            {"sliding_window_size": 4, "is_causal": False},
            {"window": 5, "causal": False, "sees": lambda a, b: b <= a + 4},
        ),
        (extend_batch().tree(), {"sees": sees_ancestors}),
        ({**extend_batch().tree(), "sliding_window_size": 9}, {"sees": sees_ancestors, "window": 10}),
        ({"sm_scale": None}, {"scale": 32**-0.5}),
    ],
)
def test_extend_attends_to_the_prefix_and_the_new_tokens(device, arguments, features):
    batch = extend_batch(padding=2)
    compat.extend_attention_fwd(**{**batch.extend(), **arguments})
    assert_close(batch.out[:-2], batch.expected(with_new=True, **features)[0][:-2])
    assert (batch.out[-2:] == 7).all()


def test_extend_scales_only_the_prefix_and_counts_sinks_once(device):
    batch, lse = extend_batch(kv_dtype=FP8), torch.zeros(28, HEADS)
    arguments = {**batch.extend(), "k_scale": 1.5, "v_scale": 0.25}
    compat.extend_attention_fwd(**arguments, logit_cap=3.0, sinks=SINKS, sliding_window_size=5, lse_extend=lse)
    expected, expected_lse = batch.expected(1.5, 0.25, with_new=True, cap=3, sinks=SINKS, window=6)
    assert_close(batch.out, expected)
    assert_close(lse, expected_lse, 1e-3)


def test_a_length_past_int32_does_not_wrap_round(on_cpu):
    call = Batch().unified()
    with pytest.raises(ValueError, match="seqused_k holds 4294967333"):
        compat.unified_attention(**call | {"seqused_k": call["seqused_k"].long() + 2**32})


def test_extend_takes_an_mla_prefix(on_cpu):
    batch = extend_batch(**MLA)
    compat.extend_attention_fwd(*batch.extend().values())
    assert_close(batch.out, batch.expected(with_new=True)[0])


def test_extend_needs_no_cache_without_a_prefix(on_cpu):
    batch = extend_batch()
    batch.slots = [slots[:0] for slots in batch.slots]
    compat.extend_attention_fwd(**{**batch.extend(), "k_buffer": None, "v_buffer": None, "kv_indptr": None})
    assert_close(batch.out, batch.expected(with_new=True)[0])


def test_the_two_halves_of_extend_merge_into_the_whole(on_cpu):
    batch = extend_batch()
    outs, lses = torch.zeros(2, *batch.out.shape), torch.zeros(2, 28, HEADS)
    packed = {name: batch.extend()[name][torch.cat(batch.slots)] for name in ("k_buffer", "v_buffer")}
    prefix = {**batch.extend(), **packed, "kv_indices": None, "o_extend": outs[0]}
    compat.extend_attention_fwd(**prefix, lse_extend=lses[0], skip_extend=True, identity_kv_indices=True)
    compat.extend_attention_fwd(**{**batch.extend(), "o_extend": outs[1]}, lse_extend=lses[1], skip_prefix=True)
    assert_close((outs * lses.softmax(0)[..., None]).sum(0), batch.expected(with_new=True)[0])


def test_extend_meets_sglangs_tolerance_wherever_the_exact_result_rounded_once_does(on_cpu):
    """SGLang's test draws these values, and asks for rtol = atol = 1e-3."""
    torch.manual_seed(0)
    prefix, new = 3, 40
    q, k, v = (torch.empty(prefix + new, 16, 128, dtype=torch.bfloat16).normal_(0.1, 0.2) for _ in range(3))
    out = torch.empty_like(q[prefix:])
    index = (starts_of([new]), starts_of([prefix]), torch.arange(prefix))
    compat.extend_attention_fwd(q[prefix:], k[prefix:], v[prefix:], out, k, v, *index, None, True, None, new, 1.0, 1.0)
    wide = (each.double().transpose(0, 1) for each in (q, k, v))
    exact = torch.nn.functional.scaled_dot_product_attention(*wide, is_causal=True).transpose(0, 1)[prefix:]
    assert (out != exact.bfloat16()).float().mean() < 1e-3
    assert torch.allclose(out.double(), exact, 1e-3, 1e-3) == torch.allclose(
        exact.bfloat16().double(), exact, 1e-3, 1e-3
    )


def test_a_descale_for_each_head_is_applied_before_the_result_is_rounded(on_cpu):
    batch = Batch(kv_dtype=FP8)
    v = torch.rand(3, 2) + 0.5
    compat.unified_attention(**{**batch.unified(), "v_descale": v})
    assert (batch.out != batch.expected(1.0, v)[0].bfloat16()).float().mean() < 1e-2


@pytest.mark.parametrize("kv_len", [0, 1])
def test_vllms_padding_is_no_bad_index(device, kv_len):
    """It pads a batch with lengths of 0, and captures a graph with lengths of 1 whatever the queries are."""
    batch = Batch()
    batch.table[1, kv_len:] = -1
    lengths = torch.tensor([37, kv_len, 50], dtype=torch.int32)
    compat.unified_attention(**{**batch.unified(), "seqused_k": lengths})
    real = [0, *range(20, 25)]
    assert_close(batch.out[real], batch.expected()[0][real])
    assert batch.out.isfinite().all()
