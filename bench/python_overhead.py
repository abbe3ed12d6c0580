#!/usr/bin/env python3
"""Times what a call of the Python package costs the host once its plan is cached, with PyTorch's tensors.

Each call has no rows, so it does everything but run a kernel: it reads and checks every tensor, finds the plan,
allocates the workspace, and enters the library. The last column has one row of tiny sizes, and includes the kernel.
"""

import argparse
import statistics
import time
import timeit
from collections.abc import Callable
from typing import Any

import torch

import tilewright
from tilewright import compat
from tilewright.compat import flash_attn, flash_mla

CALLS_IN_ROUND = 2000
# A function, its arguments, its keyword arguments, and the keywords of its outputs.
Case = tuple[Callable[..., Any], tuple[Any, ...], dict[str, object], tuple[str, ...]]


def cases(rows: int, device: str) -> dict[str, Case]:
    def zeros(*shape: int, dtype: object = torch.bfloat16) -> Any:
        return torch.zeros(shape, dtype=dtype, device=device)

    def floats(*shape: int) -> Any:
        return zeros(*shape, dtype=torch.float32)

    def integers(*shape: int) -> Any:
        return zeros(*shape, dtype=torch.int32)

    heads, cache, slots = zeros(rows, 1, 32), zeros(1, 16, 1, 32), integers(rows)
    index = (integers(rows) + 1, integers(rows, 1))
    starts = torch.arange(rows + 1, dtype=torch.int32, device=device)
    x = zeros(rows, 32)
    a, a_scales = tilewright.quantize(x)
    b, b_scales = zeros(1, 32, 32, dtype=a.dtype), floats(1, 1, 1)
    layer = (x, b, b, b, b_scales, b_scales, b_scales)
    rotation = (slots, floats(1, 32), slots, cache, cache.clone())
    factors, bias = (a, b[0], a_scales, b_scales[0]), floats(32)
    epilogue = {"act": "silu", "up": b[0], "up_scales": b_scales[0], "bias": bias, "up_bias": bias, "out_dtype": "fp8"}
    scalar, int4 = floats(), tilewright.repack(zeros(1, 32, 16, dtype=torch.uint8), zeros(1, 32, 1))
    routing = {"logits": floats(rows, 1), "top_k": 1}
    static = routing | {"x_scale": scalar + 1, "down_input_scale": scalar + 1}
    gates, keys, norm = zeros(rows, 1), zeros(1, 16, 32), floats(32)
    recurrence = (heads, heads, heads, gates, gates, floats(1), floats(1), floats(1, 1, 32, 32))
    sampling = dict.fromkeys(["temperatures", "top_p"], floats(rows) + 1) | dict.fromkeys(["top_k", "positions"], slots)
    sampling["seeds"] = slots.long()
    fp8_cache, wide_slots = cache.to(a.dtype), slots.long()
    return {
        "attention": (tilewright.attention, (heads, cache, cache, starts, *index), {}, ("out",)),
        "decode": (tilewright.decode, (heads, cache, cache, *index), {}, ("out",)),
        "decode, a batch, int64 indices and floats": (
            tilewright.decode,
            (heads[:, None], fp8_cache, fp8_cache, *(each.long() for each in index)),
            {"k_scale": 0.5, "v_scale": 0.5},
            ("out",),
        ),
        "decode, 16-bit sinks": (tilewright.decode, (heads, cache, cache, *index), {"sinks": zeros(1)}, ("out",)),
        "merge": (tilewright.merge, (heads, floats(rows, 1)) * 2, {}, ("out", "lse")),
        "rope": (tilewright.rope, (heads, heads.clone(), heads.clone(), *rotation), {}, ()),
        "rope, int64 indices and a 16-bit table": (
            tilewright.rope,
            (heads, heads.clone(), heads.clone(), wide_slots, zeros(1, 32), wide_slots, *rotation[3:]),
            {},
            (),
        ),
        "append_slots": (tilewright.append_slots, (*index, 16, integers(rows, 1)), {}, ("new_lens",)),
        "write_kv": (tilewright.write_kv, (heads, heads, *rotation[2:]), {}, ()),
        "indexer": (tilewright.indexer, (heads, floats(rows, 1), keys, starts, *index), {"top": 4}, ("out",)),
        "indexer_logits": (
            tilewright.indexer_logits,
            (heads, floats(rows, 1), keys, index[0], floats(rows, 16)),
            {"q_starts": starts, "block_table": index[1]},
            (),
        ),
        "indexer_inputs": (
            tilewright.indexer_inputs,
            (heads, x, gates, norm, norm, *rotation[:3], keys),
            {},
            ("q_out", "weights_out"),
        ),
        "delta_rule": (tilewright.delta_rule, (*recurrence, starts, slots, slots), {}, ("out",)),
        "causal_conv": (tilewright.causal_conv, (x, zeros(4, 32), zeros(1, 3, 32), starts, slots, slots), {}, ("out",)),
        "rmsnorm": (tilewright.rmsnorm, (x, zeros(32)), {}, ("out",)),
        "qk_norm": (tilewright.qk_norm, (x.clone(), x.clone(), zeros(32), zeros(32)), {}, ()),
        "qk_mean_squares": (tilewright.qk_mean_squares, (x, x), {}, ("out",)),
        "activation": (tilewright.activation, (x, x), {}, ("out",)),
        "scale_add": (tilewright.scale_add, (x, x), {"scales": floats(rows, 1)}, ("out",)),
        "softcap": (tilewright.softcap, (x.clone(), 30.0), {}, ()),
        "embedding": (tilewright.embedding, (slots, zeros(1, 32)), {}, ("out",)),
        "route": (tilewright.route, (x, 2), {}, ("expert_ids", "expert_weights")),
        "sample": (tilewright.sample, (x,), sampling, ("tokens", "logprobs")),
        "sample, numbers": (tilewright.sample, (x,), {"seeds": 0, "positions": 0}, ("tokens", "logprobs")),
        "score_tokens": (tilewright.score_tokens, (x, slots), {}, ("logprobs",)),
        "quantize": (tilewright.quantize, (x,), {}, ("out", "out_scales")),
        "quantize, by token": (tilewright.quantize, (x,), {"granularity": "token"}, ("out", "out_scales")),
        "quantize, static": (tilewright.quantize, (x,), {"given_scale": scalar + 1}, ("out",)),
        "convert_fp8": (tilewright.convert_fp8, (a, a_scales), {}, ("out", "out_scales")),
        # It takes no empty matrix, so each column has one row of weights.
        "repack": (tilewright.repack, (zeros(1, 16, dtype=torch.uint8), zeros(1, 1)), {}, ()),
        "gemm": (tilewright.gemm, factors, {}, ("out",)),
        "gemm, a batch": (tilewright.gemm, (a[None], b[0], a_scales[None], b_scales[0]), {}, ("out",)),
        "gemm, every epilogue": (tilewright.gemm, factors, epilogue, ("out", "out_scales")),
        "gemm, FP8 by channel": (tilewright.gemm, (a, b[0], scalar, floats(32)), {}, ("out",)),
        "gemm, 4 bits": (tilewright.gemm, (x, int4[0]), {}, ("out",)),
        "grouped_gemm": (tilewright.grouped_gemm, (a, b, a_scales, b_scales), {"row_experts": slots}, ("out",)),
        "grouped_gemm, 4 bits": (tilewright.grouped_gemm, (x, int4), {"row_experts": slots}, ("out",)),
        "moe": (tilewright.moe, layer, routing, ("out",)),
        "moe, static FP8": (tilewright.moe, (*layer[:4], *[floats(1)] * 3), static, ("out",)),
        "moe, 4 bits": (tilewright.moe, (x, int4, int4, int4), routing, ("out",)),
        "run": (tilewright.run, ("activation",), {"gate": x, "up": x}, ("out",)),
    }


def drop_in_cases(rows: int, device: str) -> dict[str, Case]:
    """As the engines call them, on the tensors of the other cases."""
    core = {name: arguments for name, (_, arguments, _, _) in cases(rows, device).items()}
    q, k, _, starts, lengths, table = core["attention"]
    v, out, lse, slots = k.clone(), q.clone(), core["merge"][1], core["write_kv"][2]
    flat, (x,) = (k.flatten(0, 1), v.flatten(0, 1)), core["quantize"]
    wide = x.repeat(1, 4)
    a, a_scales = tilewright.quantize(wide)
    b, b_scales = core["grouped_gemm"][1].repeat(1, 1, 4), core["grouped_gemm"][3]
    w2, one = x.new_zeros(1, 32, 32), torch.ones((), device=device).expand(rows, 1)

    def unified(k: object, v: object) -> tuple[object, ...]:
        return (q, k, v, out, starts, 1, lengths, 1, 0.1, True, (-1, -1), table, 0, None, one, one)

    sglang_decode = (q, *flat, out, starts, slots, None, None, lengths, 1, 0.1, 1.0, 1.0)
    vllm_decode = (q, k, v, out, lse, table, lengths, None, 1, 0.1, 16)
    extend = (q, q, out.clone(), out, *flat, starts, starts, slots, None, True, None, 1, 1.0, 1.0, 0.1)
    grouped = ((a, a_scales), (b, b_scales), x.clone(), slots)
    calls: dict[str, tuple[Callable[..., Any], tuple[object, ...]]] = {
        "`unified_attention`": (compat.unified_attention, unified(k, v)),
        "The same, with an FP8 cache": (compat.unified_attention, unified(k.to(a.dtype), v.to(a.dtype))),
        "`decode_attention_fwd`, SGLang's": (compat.decode_attention_fwd, sglang_decode),
        "`decode_attention_fwd`, vLLM's": (compat.decode_attention_fwd, vllm_decode),
        "`extend_attention_fwd`": (compat.extend_attention_fwd, extend),
        "`per_token_group_quant_fp8`": (compat.per_token_group_quant_fp8, (wide, 128)),
        "`w8a8_block_fp8_matmul`": (compat.w8a8_block_fp8_matmul, (a, b[0], a_scales, b_scales[0], [128, 128])),
        "`m_grouped_fp8_gemm_nt_contiguous`": (compat.m_grouped_fp8_gemm_nt_contiguous, grouped),
        "`fused_experts`": (compat.fused_experts, (x, w2.repeat(1, 2, 1), w2, lse, table)),
    }
    nibbles, scales = x.new_zeros(1, 64, 16, dtype=torch.uint8), x.new_zeros(1, 64, 1)
    int4 = {"use_int4_w4a16": True, "w1_scale": scales, "w2_scale": scales[:, :32].clone(), "block_shape": [0, 32]}
    packed: Case = (compat.fused_experts, (x, nibbles, nibbles[:, :32].clone(), lse, table), int4, ())
    fp8_q, weights, pages = q.to(a.dtype), lse.clone(), x.new_zeros(1, 16, 1, 36, dtype=torch.uint8)
    unpaged = (fp8_q, (flat[0][:, 0].to(a.dtype), lse.new_ones(16)), weights, slots, lengths, False)
    calls |= {
        "`fp8_gemm_nt`": (compat.deep_gemm.fp8_gemm_nt, ((a, a_scales), (b[0], b_scales[0]), x.clone())),
        "`bf16_gemm_nt`": (compat.deep_gemm.bf16_gemm_nt, (x, w2[0], x.clone())),
        "`fp8_mqa_logits`": (compat.deep_gemm.fp8_mqa_logits, unpaged),
        "`fp8_paged_mqa_logits`": (
            compat.deep_gemm.fp8_paged_mqa_logits,
            (fp8_q[:, None], pages, weights, lengths, table, None, 16),
        ),
    }
    plain: dict[str, Case] = {name: (function, arguments, {}, ()) for name, (function, arguments) in calls.items()}
    return plain | {"The same, with INT4": packed} | flash_cases(*core["attention"])


def flash_cases(q: Any, pages: Any, _: Any, starts: Any, lengths: Any, table: Any) -> dict[str, Case]:
    batch, keys = q[:, None], pages.repeat(len(q), 1, 1, 1)
    cached = flash_attn.flash_attn_with_kvcache
    causal: dict[str, object] = {"causal": True}
    paged = {"cache_seqlens": lengths, "block_table": table}
    return {
        "`flash_attn_func`": (flash_attn.flash_attn_func, (keys, keys, keys), causal, ()),
        "`flash_attn_varlen_func`": (flash_attn.flash_attn_varlen_func, (q, q, q, starts, starts, 1, 1), causal, ()),
        "`flash_attn_with_kvcache`": (cached, (batch, keys, keys), {"cache_seqlens": lengths}, ()),
        "The same, paged": (cached, (batch, pages, pages), paged, ()),
        "The same, appending": (cached, (batch, pages.clone(), pages.clone(), batch, batch), paged, ()),
        "`flash_mla_with_kvcache`": (
            flash_mla.flash_mla_with_kvcache,
            (batch, pages, table, lengths, 32, None),
            {},
            (),
        ),
    }


def microseconds(case: Case, rounds: int, gives_outputs: bool = False) -> float:
    """The median over the rounds, in this thread's processor time."""
    function, arguments, keywords, outputs = case
    results = function(*arguments, **keywords)
    if gives_outputs:
        keywords = keywords | dict(zip(outputs, results if isinstance(results, tuple) else [results], strict=False))
    timer = timeit.Timer(lambda: function(*arguments, **keywords), timer=time.thread_time)
    return statistics.median(timer.repeat(rounds, CALLS_IN_ROUND)) / CALLS_IN_ROUND * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", help="where the tensors are, in PyTorch's spelling (cpu)")
    parser.add_argument("--rounds", type=int, default=15, help=f"of {CALLS_IN_ROUND} calls each (15)")
    arguments = parser.parse_args()
    empty, tiny = cases(0, arguments.device), cases(1, arguments.device)
    print("| Microseconds a call | Outputs given | Outputs allocated | The same, with one row |")
    print("| --- | --- | --- | --- |")
    for name, case in empty.items():
        times = [
            microseconds(case, arguments.rounds, gives_outputs=True),
            microseconds(case, arguments.rounds),
            microseconds(tiny[name], arguments.rounds),
        ]
        function, comma, variant = name.partition(",")
        print(f"| `{function}`{comma}{variant} |", " | ".join(f"{each:.1f}" for each in times), "|")
    empty, tiny = drop_in_cases(0, arguments.device), drop_in_cases(1, arguments.device)
    print("\n| Microseconds a drop-in's call | No rows | One row |")
    print("| --- | --- | --- |")
    for name, case in empty.items():
        print(f"| {name} |", *(f"{microseconds(each, arguments.rounds):.1f} |" for each in (case, tiny[name])))


if __name__ == "__main__":
    main()
