"""Tells apart the calls that vLLM 0.36.0 and SGLang 1.0.1 make under one name."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch

from tilewright.compat import sglang, vllm

F = TypeVar("F", bound=Callable[..., Any])

# How many parameters vLLM's fused_experts and fused_experts_impl begin with alike.
_SHARED_BY_VLLMS_EXPERTS = 7


def _shows_signature_of(usual: Callable[..., Any]) -> Callable[[F], F]:
    def mark(function: F) -> F:
        vars(function)["__wrapped__"] = usual
        return function

    return mark


@_shows_signature_of(sglang.decode_attention_fwd)
def decode_attention_fwd(*args: Any, **kwargs: Any) -> None:
    """SGLang's call; or vLLM's, whose fifth argument is the log-sum-exp instead of `kv_indptr`."""
    is_vllms = "lse" in kwargs or (len(args) > 4 and isinstance(args[4], torch.Tensor) and args[4].is_floating_point())
    (vllm if is_vllms else sglang).decode_attention_fwd(*args, **kwargs)


@_shows_signature_of(vllm.fused_experts)
def fused_experts(*args: Any, **kwargs: Any) -> torch.Tensor:
    """vLLM's call, also with the keywords of its `fused_experts_impl`; or SGLang's, whose routing is one tuple."""
    if "topk_output" in kwargs or (len(args) > 3 and isinstance(args[3], (tuple, list))):
        return sglang.fused_experts(*args, **kwargs)
    if "quant_config" in kwargs or len(args) > _SHARED_BY_VLLMS_EXPERTS:
        return vllm.fused_experts(*args, **kwargs)
    return vllm.fused_experts_impl(*args, **kwargs)


@_shows_signature_of(vllm.per_token_group_quant_fp8)
def per_token_group_quant_fp8(*args: Any, **kwargs: Any) -> tuple[torch.Tensor, torch.Tensor]:
    """vLLM's call; or SGLang's for ROCm, which has other keywords; or its call for CUDA, which has no dtype."""
    if "tma_aligned_scales" in kwargs or "out_q" in kwargs or "use_ue8m0" in kwargs:
        return vllm.per_token_group_quant_fp8(*args, **kwargs)
    if "dtype" not in kwargs and (len(args) <= 3 or isinstance(args[3], bool)):
        return sglang.sglang_per_token_group_quant_fp8(*args, **kwargs)
    if len(args) > 6 and not isinstance(args[6], bool):
        return vllm.per_token_group_quant_fp8(*args, **kwargs)
    return sglang.per_token_group_quant_fp8(*args, **kwargs)
