"""What the plug-in replaces in vLLM."""

import functools
import sys
from typing import Any

import torch

from tilewright import UnsupportedError
from tilewright.compat import deep_gemm, vllm
from tilewright.compat._arguments import FP8, refuse_if
from tilewright.compat._experts import Gating, is_gpt_oss_gate
from tilewright.plugins import FOUR_BIT_EXPERTS
from tilewright.plugins._routing import Engine, Route

_FP8_UTILS = "vllm.model_executor.layers.quantization.utils.fp8_utils"
_MOE = "vllm.model_executor.layers.fused_moe"
_DEEP_GEMM = "vllm.utils.deep_gemm"
_USE_UE8M0_POSITION = 7


@functools.wraps(vllm.per_token_group_quant_fp8)
def _quantize(*args: Any, **kwargs: Any) -> tuple[torch.Tensor, torch.Tensor]:
    """vLLM fills in `use_ue8m0` by what its DeepGEMM needs."""
    given = args[_USE_UE8M0_POSITION] if len(args) > _USE_UE8M0_POSITION else kwargs.pop("use_ue8m0", None)
    if given is None:
        needs_powers = getattr(sys.modules[_FP8_UTILS], "is_deep_gemm_e8m0_used", None)
        refuse_if(needs_powers is None, "use_ue8m0=None in this release")
        given = needs_powers and needs_powers()
    return vllm.per_token_group_quant_fp8(*args[:_USE_UE8M0_POSITION], **{**kwargs, "use_ue8m0": given})


@functools.wraps(vllm.fused_experts_impl)
def _fused_experts(*args: Any, **kwargs: Any) -> torch.Tensor:
    ENGINE.refuse_second_copy(args[1] if len(args) > 1 else kwargs.get("w1"))
    return vllm.fused_experts_impl(*args, **kwargs)


def _apply_experts(
    self: Any,
    output: torch.Tensor,
    hidden_states: torch.Tensor,
    w1: torch.Tensor,
    w2: torch.Tensor,
    topk_weights: torch.Tensor,
    topk_ids: torch.Tensor,
    activation: object,
    global_num_experts: int,
    expert_map: torch.Tensor | None,
    a1q_scale: torch.Tensor | None,
    a2_scale: torch.Tensor | None,
    workspace13: torch.Tensor,
    workspace2: torch.Tensor,
    expert_tokens_meta: object,
    apply_router_weight_on_input: bool,
) -> None:
    """`TritonExperts.apply`, which vLLM's MoE layers call in place of `fused_experts`."""
    _refuse_other_experts(self)
    activation = _with_config(activation, getattr(self, "activation_config", None))
    ENGINE.refuse_second_copy(w1)
    config = self.quant_config
    refuse_if(a2_scale is not getattr(config, "a2_scale", None), "an a2_scale that is not the config's")
    if hidden_states.dtype in FP8:
        scales = getattr(config, "a1_scale", None) if a1q_scale is None else a1q_scale
        hidden_states = _dequantized(hidden_states, scales, getattr(config, "block_shape", None), output.dtype)
    # The step before this one has then weighed the input already.
    weights = torch.ones_like(topk_weights) if apply_router_weight_on_input else topk_weights
    result = vllm.fused_experts(
        hidden_states, w1, w2, weights, topk_ids, activation, expert_map=expert_map, quant_config=config
    )
    # The output may share a workspace with the input.
    output.copy_(result)


def _refuse_other_experts(experts: Any) -> None:
    # Subclasses change the arithmetic, or what happens to the result.
    refuse_if(type(experts).__name__ not in ("TritonExperts", "TritonWNA16Experts"), type(experts).__name__)
    missing = object()
    refuse_if(getattr(experts, "_lora_context", missing) is not None, "LoRA")
    refuse_if(getattr(experts, "post_gemm2_hook", None) is not None, "post_gemm2_hook")
    # The layer then expects each expert's rows, not yet weighed or summed.
    refuse_if(getattr(experts, "defer_finalize", False), "defer_finalize")
    refuse_if(getattr(experts, "quantization_emulation", False), "quantization_emulation")


def _with_config(activation: object, config: Any) -> object:
    """What the layer's ApplyMoEActivationConfig makes of its activation."""
    refuse_if(not hasattr(config, "clamp_limit"), "an activation_config without clamp_limit")
    name, limit = getattr(activation, "value", activation), config.clamp_limit
    if name == "swigluoai_uninterleave" and is_gpt_oss_gate(getattr(config, "alpha", None), limit):
        refuse_if(getattr(config, "beta", None) != 1, "a beta that is not 1")
        return Gating("swiglu_oai")
    # vLLM's kernel for swigluoai has its own limit.
    refuse_if(limit is not None and name != "swigluoai", "clamp_limit")
    return activation


def _dequantized(
    codes: torch.Tensor, scales: torch.Tensor | None, block_shape: list[int] | None, dtype: torch.dtype
) -> torch.Tensor:
    """vLLM has quantised the input, and `moe` does that itself. It arrives at the same codes, or at finer ones."""
    if scales is None:
        raise UnsupportedError("an FP8 input without a1q_scale is not supported")
    tokens, hidden = codes.shape
    if block_shape is None:
        refuse_if(scales.numel() not in (1, tokens), "an a1q_scale that is not one, or one for each token,")
        return (codes.float() * scales.reshape(-1, 1)).to(dtype)
    in_groups = hidden % block_shape[1] == 0 and scales.shape == (tokens, hidden // block_shape[1])
    refuse_if(not in_groups or scales.dtype != torch.float32, "an a1q_scale that is not FP32, one for each group,")
    return (codes.float().unflatten(1, (-1, block_shape[1])) * scales[..., None]).flatten(1).to(dtype)


def _is_batch_invariant() -> bool:
    return bool(getattr(sys.modules.get("vllm.envs"), "VLLM_BATCH_INVARIANT", False))


ENGINE = Engine(
    package="vllm",
    release="0.36.0",
    flags="--attention-backend TRITON_ATTN (or TRITON_MLA) --moe-backend triton --linear-backend triton",
    is_batch_invariant=_is_batch_invariant,
    routes=[
        Route(
            "attention", "vllm.v1.attention.ops.triton_unified_attention", "unified_attention", vllm.unified_attention
        ),
        Route(
            "attention",
            "vllm.v1.attention.ops.triton_decode_attention",
            "decode_attention_fwd",
            vllm.decode_attention_fwd,
        ),
        # `fused_experts` calls this from within a custom op.
        Route("moe", f"{_MOE}.fused_moe", "fused_experts_impl", _fused_experts),
        Route("moe", f"{_MOE}.experts.triton_moe", "TritonExperts.apply", _apply_experts),
        Route(FOUR_BIT_EXPERTS, f"{_MOE}.experts.triton_moe", "TritonWNA16Experts.apply", _apply_experts),
        Route("moe", _DEEP_GEMM, "m_grouped_fp8_gemm_nt_contiguous", deep_gemm.m_grouped_fp8_gemm_nt_contiguous),
        Route("moe", _DEEP_GEMM, "fp8_m_grouped_gemm_nt_masked", deep_gemm.m_grouped_fp8_gemm_nt_masked),
        Route("gemm", _FP8_UTILS, "w8a8_triton_block_scaled_mm", vllm.w8a8_triton_block_scaled_mm),
        Route("quantize", _FP8_UTILS, "per_token_group_quant_fp8", _quantize),
    ],
)
