"""A valid call of every drop-in, for the tests that change one argument at a time."""

from dataclasses import dataclass, field
from functools import partial
from types import SimpleNamespace

import torch

from tests.compat.cases import FP8, Batch, Groups, Layer, block_fp8, decode_batch, extend_batch
from tests.compat.logits_cases import Paged
from tilewright.compat import deep_gemm, sglang, vllm

PER_HEAD = torch.tensor([2.0, 4.0, 3.0, 5.0])
TWO = torch.tensor(2.0)


@dataclass
class Call:
    """A valid call, and other values for those parameters that `other_value` can't think of."""

    arguments: dict
    others: dict = field(default_factory=dict)


def unified():
    batch = Batch(kv_dtype=FP8)
    others = {"window_size": (3, 0), "softcap": 1.0, "sinks": PER_HEAD, "alibi_slopes": PER_HEAD, "chunk_lookback": 1}
    others |= {"k_descale": TWO, "v_descale": TWO, "kv_quant_mode": 3, "cu_seqlens_q": torch.tensor([0, 2, 20, 25])}
    return Call(batch.unified(), others)


def vllm_decode():
    others = {"k_scale": TWO, "v_scale": TWO, "sliding_window": 3}
    return Call(decode_batch(kv_dtype=FP8).vllm_decode(), others)


def sglang_decode():
    others = {"sinks": PER_HEAD, "lse_out": torch.zeros(3, 4), "kv_indptr": torch.tensor([0, 1, 2, 3])}
    return Call(decode_batch(kv_dtype=FP8).sglang_decode(), others)


def extend():
    others = {"sinks": PER_HEAD, "lse_extend": torch.zeros(28, 4), "qo_indptr": torch.tensor([0, 4, 22, 28])}
    others["custom_mask"] = torch.ones(999)
    return Call(extend_batch(kv_dtype=FP8).extend(), {**others, "kv_indptr": torch.tensor([0, 1, 2, 3])})


def matmul():
    torch.manual_seed(0)
    (a, a_scales, _), (b, b_scales, _) = block_fp8((3, 256), (1, 128)), block_fp8((256, 256), (128, 128))
    arguments = {"A": a, "B": b, "As": a_scales, "Bs": b_scales, "block_size": [128, 128]}
    return Call(arguments, {"block_size": [1, 128], "output_dtype": torch.float32})


def quantize(column_major_scales=True):
    torch.manual_seed(0)
    codes = torch.zeros(3, 256, dtype=FP8)
    others = {"group_size": 64, "eps": 9.0, "dtype": torch.float8_e4m3fnuz, "use_ue8m0": True}
    others |= {"out_q": codes, "output_q": codes, "output_s": torch.zeros(3, 2)}
    x = torch.randn(3, 256, dtype=torch.bfloat16)
    return Call({"x": x, "group_size": 128, "column_major_scales": column_major_scales}, others)


def experts(form):
    layer = Layer(block=(128, 128))
    weights = {"hidden_states": layer.x, "w1": layer.w1, "w2": layer.w2}
    routing = {"topk_weights": layer.weights, "topk_ids": layer.ids}
    others = {"activation": "gelu", "expert_map": torch.arange(5).flip(0), "block_shape": [1, 1]}
    others |= {"w2_block_shape": [64, 64], "moe_runner_config": SimpleNamespace(routed_scaling_factor=2)}
    others |= dict.fromkeys(["w1_bias", "w2_bias", "b1", "b2"], torch.ones(5, 256))
    others["quant_config"] = SimpleNamespace(**{**layer.quantisation(), "w1_scale": layer.w1_scale * 2})
    forms = {
        "config": {**routing, "quant_config": SimpleNamespace(**layer.quantisation())},
        "flat": {**routing, **layer.quantisation()},
        "sglang": {"topk_output": (*routing.values(),), "moe_runner_config": None, **layer.quantisation()},
    }
    return Call({**weights, **forms[form]}, others)


def grouped(*names):
    masked = "masked_m" in names
    groups = Groups(masked)
    arguments = dict(zip(names, (groups.a, groups.b, groups.out, groups.index, 4), strict=False))
    return Call(arguments, {"recipe": (1, 1, 128), "recipe_a": (128, 128), "recipe_b": (1, 128)})


def dense(kind, layout):
    torch.manual_seed(0)
    (*a, exact_a), (*b, exact_b) = block_fp8((16, 256), (1, 128)), block_fp8((256, 256), (128, 128))
    a, b = (a, b) if kind == "fp8" else ([exact_a.bfloat16()], [exact_b.bfloat16()])
    a, b = [each if layout[0] == "n" else each.T for each in a], [each if layout[1] == "t" else each.T for each in b]
    a, b = (tuple(a), tuple(b)) if kind == "fp8" else (*a, *b)
    others = {"recipe": (2, 128, 128), "recipe_a": (128, 128), "recipe_b": (8, 128), "c": torch.ones(16, 256)}
    return Call({"a": a, "b": b, "d": torch.zeros(16, 256)}, others | {"alpha": 2.0})


# The logits outside a range are arbitrary, so in these every range fills its row.
def unpaged_logits(is_pair):
    case = Paged(1, 8, 4, 32, (16, 16), 16)
    q, starts = case.q.flatten(0, 1), torch.tensor([0, 2], dtype=torch.int32)
    arguments = {"q": (q, None) if is_pair else q, "kv": (case.keys[0], case.scales[0]), "weights": case.weights}
    arguments |= {"cu_seq_len_k_start": starts, "cu_seq_len_k_end": starts + 8, "max_seqlen_k": 8}
    others = {"q": (q.flip(0), None) if is_pair else q.flip(0), "logits_dtype": torch.bfloat16, "max_seqlen_k": 9}
    others |= {"cu_seq_len_k_start": starts + 1, "cu_seq_len_k_end": starts}
    return Call(arguments if is_pair else arguments | {"max_seqlen_k": 0}, others)


def paged_logits(is_pair):
    case = Paged(1, 8, 4, 32, (16, 16), 16)
    arguments = {"q": (case.q, None) if is_pair else case.q, "kv_cache": case.cache, "weights": case.weights}
    arguments |= {"context_lens": case.row_lengths, "block_table": case.table, "schedule_meta": None}
    others = {"q": (case.q.flip(0), None) if is_pair else case.q.flip(0), "logits_dtype": torch.bfloat16}
    others["context_lens"] = case.row_lengths * 0
    wider = {} if is_pair else {"max_context_len": 17, "clean_logits": True}
    return Call(arguments | {"max_context_len": 16} | wider, others)


# They run no kernel of a GEMM or of the logits. deep_gemm_test.py has their tests.
DEEP_GEMM_HELPERS = {
    getattr(deep_gemm, name) for name in deep_gemm.__all__ if "gemm" not in name and not name.endswith("logits")
}
CALLS = {
    vllm.unified_attention: unified,
    vllm.decode_attention_fwd: vllm_decode,
    vllm.w8a8_triton_block_scaled_mm: matmul,
    vllm.per_token_group_quant_fp8: quantize,
    vllm.fused_experts: lambda: experts("config"),
    vllm.fused_experts_impl: lambda: experts("flat"),
    sglang.decode_attention_fwd: sglang_decode,
    sglang.extend_attention_fwd: extend,
    sglang.per_token_group_quant_fp8: quantize,
    sglang.sglang_per_token_group_quant_fp8: quantize,
    sglang.fused_experts: lambda: experts("sglang"),
    sglang.grouped_gemm_nt_f8f8bf16_contig: lambda: grouped("lhs", "rhs", "out", "m_indices"),
    sglang.grouped_gemm_nt_f8f8bf16_masked: lambda: grouped("lhs", "rhs", "out", "masked_m", "expected_m"),
    deep_gemm.m_grouped_fp8_gemm_nt_contiguous: lambda: grouped("a", "b", "d", "grouped_layout"),
    deep_gemm.m_grouped_fp8_gemm_nt_masked: lambda: grouped("a", "b", "d", "masked_m", "expected_m"),
    **{
        getattr(deep_gemm, f"{kind}_gemm_{layout}"): partial(dense, kind, layout)
        for kind in ("fp8", "bf16")
        for layout in ("nt", "nn", "tn", "tt")
    },
    deep_gemm.fp8_mqa_logits: lambda: unpaged_logits(False),
    deep_gemm.fp8_fp4_mqa_logits: lambda: unpaged_logits(True),
    deep_gemm.fp8_paged_mqa_logits: lambda: paged_logits(False),
    deep_gemm.fp8_fp4_paged_mqa_logits: lambda: paged_logits(True),
}
