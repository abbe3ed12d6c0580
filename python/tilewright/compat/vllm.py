"""Drop-ins with the signatures of vLLM 0.36.0."""

from collections.abc import Sequence
from typing import Any

import torch

from tilewright.compat import _block_fp8
from tilewright.compat._arguments import refuse_given, unsupported, with_names
from tilewright.compat._expert_formats import Quantization, scheme_of
from tilewright.compat._experts import GPT_OSS_LIMIT, PLAIN_GATINGS, Experts, Gating, run_experts
from tilewright.compat._vllm_attention import decode_attention_fwd, unified_attention

__all__ = [
    "decode_attention_fwd",
    "fused_experts",
    "fused_experts_impl",
    "per_token_group_quant_fp8",
    "unified_attention",
    "w8a8_triton_block_scaled_mm",
]

# The parameters of fused_experts_impl that a FusedMoEQuantConfig holds under the same name.
_TENSOR_FIELDS = ("w1_scale", "w2_scale", "w1_zp", "w2_zp", "a1_scale", "a2_scale", "w1_bias", "w2_bias")
_FLAG_FIELDS = ("use_fp8_w8a8", "use_int8_w8a8", "use_int8_w8a16", "use_int4_w4a16")
_WEIGHT_ONLY_MXFP4 = "w_mxfp4"
_quantize = with_names(_block_fp8.quantize, out="out_q")
_GATINGS = PLAIN_GATINGS | {"swigluoai": Gating("swiglu_oai", interleaved=True)}


def _gating_of(activation: object) -> Gating:
    """From a MoEActivation or its value. The plug-in, which sees the layer's config, may pass a Gating."""
    if isinstance(activation, Gating):
        return activation
    name = getattr(activation, "value", activation)
    if not isinstance(name, str) or name not in _GATINGS:
        raise unsupported(f"activation={name!r}")
    return _GATINGS[name]


def w8a8_triton_block_scaled_mm(
    A: torch.Tensor,
    B: torch.Tensor,
    As: torch.Tensor,
    Bs: torch.Tensor,
    block_size: Sequence[int],
    output_dtype: torch.dtype = torch.float16,
) -> torch.Tensor:
    """A [..., K] times the transpose of B [N, K]. `block_size` is [rows, columns] of B under one scale."""
    return _block_fp8.matmul(A, B, As, Bs, block_size, output_dtype)


def per_token_group_quant_fp8(
    x: torch.Tensor,
    group_size: int,
    eps: float = 1e-10,
    dtype: torch.dtype | None = None,
    column_major_scales: bool = False,
    tma_aligned_scales: bool = False,
    out_q: torch.Tensor | None = None,
    use_ue8m0: bool | None = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    """The FP8 codes of x, and an FP32 scale for each group of a row. `use_ue8m0` rounds scales up to powers of two."""
    layout = _block_fp8.scale_layout(column_major_scales, tma_aligned_scales)
    return _quantize(x, group_size, eps, dtype, layout, pow2=bool(use_ue8m0), codes=out_q)


def fused_experts(
    hidden_states: torch.Tensor,
    w1: torch.Tensor,
    w2: torch.Tensor,
    topk_weights: torch.Tensor,
    topk_ids: torch.Tensor,
    activation: object = "silu",
    apply_router_weight_on_input: bool = False,
    global_num_experts: int = -1,
    expert_map: torch.Tensor | None = None,
    quant_config: Any = None,
) -> torch.Tensor:
    """As `fused_experts_impl`. `quant_config` is vLLM's FusedMoEQuantConfig, or any object with some of its fields.

    With its `use_nvfp4_w4a16`, `g1_alphas` and `g2_alphas` are the global scales, which multiply.

    Hints and scratch, which change no result: global_num_experts.
    """
    limit = getattr(quant_config, "gemm1_clamp_limit", None)
    if limit is not None and (limit != GPT_OSS_LIMIT or _gating_of(activation).act != "swiglu_oai"):
        raise unsupported(f"gemm1_clamp_limit={limit}")
    quant_dtype = getattr(quant_config, "quant_dtype", None)
    refuse_given(quant_dtype=None if getattr(quant_config, "use_fp8_w8a8", False) else quant_dtype)
    # vLLM's AITER experts quantise the activations themselves, by this key.
    refuse_given(deferred_activation_key=getattr(quant_config, "deferred_activation_key", None))
    # FP8 configs have alphas too, as products of their other scales.
    is_nvfp4 = getattr(quant_config, "use_nvfp4_w4a16", False)
    alphas = [getattr(quant_config, name, None) if is_nvfp4 else None for name in ("g1_alphas", "g2_alphas")]
    tensors = (w1, w2, *[getattr(quant_config, name, None) for name in _TENSOR_FIELDS], *alphas)
    settings = (
        activation,
        *[getattr(quant_config, name, False) for name in _FLAG_FIELDS],
        getattr(quant_config, "ocp_mx_scheme", None),
        getattr(quant_config, "block_shape", None),
        getattr(quant_config, "per_act_token_quant", False),
        getattr(quant_config, "per_out_ch_quant", None),
        is_nvfp4,
    )
    return run_experts(
        hidden_states, _experts, tensors, settings, topk_weights, topk_ids, apply_router_weight_on_input, expert_map
    )


def fused_experts_impl(
    hidden_states: torch.Tensor,
    w1: torch.Tensor,
    w2: torch.Tensor,
    topk_weights: torch.Tensor,
    topk_ids: torch.Tensor,
    activation: object = "silu",
    apply_router_weight_on_input: bool = False,
    use_fp8_w8a8: bool = False,
    use_int8_w8a8: bool = False,
    use_int8_w8a16: bool = False,
    use_int4_w4a16: bool = False,
    ocp_mx_scheme: str | None = None,
    per_channel_quant: bool = False,
    global_num_experts: int = -1,
    expert_map: torch.Tensor | None = None,
    w1_scale: torch.Tensor | None = None,
    w2_scale: torch.Tensor | None = None,
    w1_zp: torch.Tensor | None = None,
    w2_zp: torch.Tensor | None = None,
    a1_scale: torch.Tensor | None = None,
    a2_scale: torch.Tensor | None = None,
    block_shape: Sequence[int] | None = None,
    w1_bias: torch.Tensor | None = None,
    w2_bias: torch.Tensor | None = None,
    per_out_ch_quant: bool | None = None,
) -> torch.Tensor:
    """A layer of gated experts, in 16 bits, FP8 or 4 bits. `expert_map` gives each id's place in w1, or -1 for none.

    4-bit weights are repacked at the first call, and that copy is kept for as long as they live.

    `activation` is silu, gelu, gelu_tanh, or gpt-oss's swigluoai, whose w1 and w1_bias interleave the gate and up.

    Hints and scratch, which change no result: global_num_experts.
    """
    tensors = (w1, w2, w1_scale, w2_scale, w1_zp, w2_zp, a1_scale, a2_scale, w1_bias, w2_bias, None, None)
    settings = (activation, use_fp8_w8a8, use_int8_w8a8, use_int8_w8a16, use_int4_w4a16, ocp_mx_scheme, block_shape,
                per_channel_quant, per_out_ch_quant, False)  # fmt: skip
    return run_experts(
        hidden_states, _experts, tensors, settings, topk_weights, topk_ids, apply_router_weight_on_input, expert_map
    )


def _experts(
    w1: torch.Tensor,
    w2: torch.Tensor,
    w1_scale: torch.Tensor | None,
    w2_scale: torch.Tensor | None,
    w1_zp: torch.Tensor | None,
    w2_zp: torch.Tensor | None,
    a1_scale: torch.Tensor | None,
    a2_scale: torch.Tensor | None,
    w1_bias: torch.Tensor | None,
    w2_bias: torch.Tensor | None,
    g1_alphas: torch.Tensor | None,
    g2_alphas: torch.Tensor | None,
    activation: object,
    use_fp8_w8a8: bool,
    use_int8_w8a8: bool,
    use_int8_w8a16: bool,
    use_int4_w4a16: bool,
    ocp_mx_scheme: str | None,
    block_shape: Sequence[int] | None,
    per_channel_quant: bool,
    per_out_ch_quant: bool | None,
    is_nvfp4: bool,
) -> Experts:
    """Only a config can give NVFP4 and its alphas."""
    refuse_given(use_int8_w8a8=use_int8_w8a8 or None, use_int8_w8a16=use_int8_w8a16 or None)
    if ocp_mx_scheme is not None and (not isinstance(ocp_mx_scheme, str) or ocp_mx_scheme != _WEIGHT_ONLY_MXFP4):
        raise unsupported(f"ocp_mx_scheme={ocp_mx_scheme}")
    scheme = scheme_of(use_fp8_w8a8, use_int4_w4a16, "nvfp4" if is_nvfp4 else "mxfp4" if ocp_mx_scheme else None)
    tensors = (w1_scale, w2_scale, w1_zp, w2_zp, a1_scale, a2_scale)
    quantization = Quantization(
        scheme, *tensors, block_shape, per_channel_quant, per_out_ch_quant, g1_alphas, g2_alphas
    )
    return Experts(w1, w2, _gating_of(activation), quantization, w1_bias, w2_bias)
