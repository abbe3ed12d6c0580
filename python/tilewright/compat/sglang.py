"""Drop-ins with the signatures of SGLang 1.0.1."""

from collections.abc import Sequence
from typing import Any

import torch

from tilewright import ArgumentTypeError
from tilewright.compat import _block_fp8, deep_gemm
from tilewright.compat._arguments import refuse_given, refuse_if, unsupported, with_names
from tilewright.compat._deep_gemm_layouts import Quantized
from tilewright.compat._expert_formats import Quantization, scheme_of
from tilewright.compat._experts import PLAIN_GATINGS, Experts, Gating, is_gpt_oss_gate, run_experts
from tilewright.compat._sglang_attention import decode_attention_fwd, extend_attention_fwd
from tilewright.compat.vllm import w8a8_triton_block_scaled_mm as w8a8_block_fp8_matmul_triton

__all__ = [
    "decode_attention_fwd",
    "extend_attention_fwd",
    "fused_experts",
    "grouped_gemm_nt_f8f8bf16_contig",
    "grouped_gemm_nt_f8f8bf16_masked",
    "per_token_group_quant_fp8",
    "sglang_per_token_group_quant_fp8",
    "w8a8_block_fp8_matmul_triton",
]

_quantize = with_names(_block_fp8.quantize, out="output_q", out_scales="output_s")
_quantize_to_exponents = with_names(_block_fp8.quantize_to_exponents, out="output_q", out_scales="output_s")
_contiguous = with_names(
    deep_gemm.m_grouped_fp8_gemm_nt_contiguous, a="lhs", b="rhs", d="out", grouped_layout="m_indices"
)
_masked = with_names(deep_gemm.m_grouped_fp8_gemm_nt_masked, a="lhs", b="rhs", d="out")


def per_token_group_quant_fp8(
    x: torch.Tensor,
    group_size: int,
    eps: float = 1e-10,
    dtype: torch.dtype | None = None,
    column_major_scales: bool = False,
    scale_tma_aligned: bool = False,
    scale_ue8m0: bool = False,
    *,
    output_q: torch.Tensor | None = None,
    output_s: torch.Tensor | None = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    """The FP8 codes of x, and an FP32 scale for each group of a row.

    `scale_ue8m0` rounds the scales up to powers of two. Column-major ones are then packed, four to an int32.

    This is what SGLang binds to the name on ROCm. On CUDA it binds `sglang_per_token_group_quant_fp8`.
    """
    layout = _block_fp8.scale_layout(column_major_scales, scale_tma_aligned)
    if scale_ue8m0 and column_major_scales:
        refuse_if(not scale_tma_aligned, "scale_ue8m0 with column_major_scales that are not scale_tma_aligned")
        return _quantize_to_exponents(x, group_size, eps, dtype, output_q, output_s)
    return _quantize(x, group_size, eps, dtype, layout, pow2=scale_ue8m0, codes=output_q, scales=output_s)


def sglang_per_token_group_quant_fp8(
    x: torch.Tensor,
    group_size: int,
    eps: float = 1e-10,
    column_major_scales: bool = False,
    scale_tma_aligned: bool = False,
    scale_ue8m0: bool = False,
    fuse_silu_and_mul: bool = False,
    masked_m: torch.Tensor | None = None,
    *,
    output_q: torch.Tensor | None = None,
    output_s: torch.Tensor | None = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    """As `per_token_group_quant_fp8`, in the device's FP8 format."""
    refuse_given(fuse_silu_and_mul=fuse_silu_and_mul, masked_m=masked_m)
    flags = (column_major_scales, scale_tma_aligned, scale_ue8m0)
    return per_token_group_quant_fp8(x, group_size, eps, None, *flags, output_q=output_q, output_s=output_s)


def fused_experts(
    hidden_states: torch.Tensor,
    w1: torch.Tensor,
    w2: torch.Tensor,
    topk_output: Sequence[Any],
    moe_runner_config: Any,
    b1: torch.Tensor | None = None,
    b2: torch.Tensor | None = None,
    use_fp8_w8a8: bool = False,
    use_int8_w8a8: bool = False,
    use_int8_w8a16: bool = False,
    use_int4_w4a16: bool = False,
    per_channel_quant: bool = False,
    w1_scale: torch.Tensor | None = None,
    w2_scale: torch.Tensor | None = None,
    w1_zp: torch.Tensor | None = None,
    w2_zp: torch.Tensor | None = None,
    a1_scale: torch.Tensor | None = None,
    a2_scale: torch.Tensor | None = None,
    block_shape: Sequence[int] | None = None,
    a1_q: torch.Tensor | None = None,
    fuse_swiglu_interleaved: bool = False,
    w2_block_shape: Sequence[int] | None = None,
) -> torch.Tensor:
    """A layer of gated experts, in 16 bits, FP8 or INT4. `topk_output` begins with the weights and the ids.

    INT4 weights are repacked at the first call, and that copy is kept for as long as they live.

    `moe_runner_config` is SGLang's MoeRunnerConfig, or any object with some of its fields. As there, the result
    replaces `hidden_states` unless its `inplace` is false. Its activation is silu, gelu or gelu_tanh, and silu with a
    `gemm1_alpha` of 1.702 and a `gemm1_clamp_limit` of 7 is gpt-oss's.
    """

    def setting(name: str, default: Any = None) -> Any:
        return getattr(moe_runner_config, name, default)

    if isinstance(moe_runner_config, bool):
        raise ArgumentTypeError("moe_runner_config is a bool; expected an object with fields such as inplace")
    refuse_given(use_int8_w8a8=use_int8_w8a8, use_int8_w8a16=use_int8_w8a16, a1_q=a1_q)
    refuse_if(w2_block_shape not in (None, block_shape), "a w2_block_shape that is not block_shape")
    for name in ("no_combine", "gemm1_beta", "swiglu_limit"):
        if (value := setting(name)) is not None and value is not False:
            raise unsupported(f"moe_runner_config.{name}")
    refuse_if(not setting("is_gated", True), "moe_runner_config.is_gated=False")
    gating = _gating_of(moe_runner_config, fuse_swiglu_interleaved)
    return run_experts(
        hidden_states,
        _experts,
        (w1, w2, b1, b2, w1_scale, w2_scale, w1_zp, w2_zp, a1_scale, a2_scale),
        (gating, scheme_of(use_fp8_w8a8, use_int4_w4a16), block_shape, per_channel_quant),
        topk_output[0],
        topk_output[1],
        weigh_input=setting("apply_router_weight_on_input", False),
        output_scale=setting("routed_scaling_factor"),
        out=hidden_states if setting("inplace", True) else None,
    )


def _experts(
    w1: torch.Tensor, w2: torch.Tensor, b1: torch.Tensor | None, b2: torch.Tensor | None, *rest: Any
) -> Experts:
    w1_scale, w2_scale, w1_zp, w2_zp, a1_scale, a2_scale, gating, scheme, block_shape, by_channel = rest
    quantization = Quantization(scheme, w1_scale, w2_scale, w1_zp, w2_zp, a1_scale, a2_scale, block_shape, by_channel)
    return Experts(w1, w2, gating, quantization, b1, b2, ("b1", "b2"))


def _gating_of(config: Any, fuse_swiglu_interleaved: bool) -> Gating:
    name = getattr(config, "activation", "silu")
    name = getattr(name, "value", name)
    if not isinstance(name, str) or name not in PLAIN_GATINGS:
        raise unsupported(f"activation={name!r}")
    alpha, limit = getattr(config, "gemm1_alpha", None), getattr(config, "gemm1_clamp_limit", None)
    if alpha is None and limit is None:
        refuse_if(fuse_swiglu_interleaved and name != "silu", "fuse_swiglu_interleaved with GELU")
        return Gating("silu", interleaved=True) if fuse_swiglu_interleaved else PLAIN_GATINGS[name]
    if name != "silu" or not is_gpt_oss_gate(alpha, limit):
        raise unsupported(f"{name} with gemm1_alpha={alpha} and gemm1_clamp_limit={limit}")
    return Gating("swiglu_oai", bool(fuse_swiglu_interleaved or getattr(config, "gate_up_interleaved", True)))


def grouped_gemm_nt_f8f8bf16_contig(
    lhs: Quantized,
    rhs: Quantized,
    out: torch.Tensor,
    m_indices: torch.Tensor,
    recipe_a: tuple[int, int] | None = None,
    recipe_b: tuple[int, int] | None = None,
) -> None:
    """SGLang's wrapper of DeepGEMM's contiguous call."""
    _contiguous(lhs, rhs, out, m_indices, recipe_a=recipe_a, recipe_b=recipe_b)


def grouped_gemm_nt_f8f8bf16_masked(
    lhs: Quantized,
    rhs: Quantized,
    out: torch.Tensor,
    masked_m: torch.Tensor,
    expected_m: int,
    overlap_args: object = None,
    max_block_n: int = 256,
    recipe_a: tuple[int, int] | None = None,
    recipe_b: tuple[int, int] | None = None,
) -> None:
    """SGLang's wrapper of DeepGEMM's masked call.

    Hints and scratch, which change no result: expected_m.
    Only for an argument that is refused: max_block_n.
    """
    refuse_given(overlap_args=overlap_args)
    _masked(lhs, rhs, out, masked_m, expected_m, recipe_a=recipe_a, recipe_b=recipe_b)
