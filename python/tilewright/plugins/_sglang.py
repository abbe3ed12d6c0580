"""What the plug-in replaces in SGLang."""

import functools
import sys
from typing import Any

import torch

from tilewright.compat import sglang
from tilewright.compat._arguments import refuse_if
from tilewright.plugins._routing import Engine, Route

_OPS = "sglang.kernels.ops"
_QUANTIZE = f"{_OPS}.quantization.fp8_kernel"
_FUSED_MOE = "sglang.srt.layers.moe.moe_runner.triton_utils.fused_moe"
_DEEP_GEMM = "sglang.srt.layers.deep_gemm_wrapper.entrypoint"


@functools.wraps(sglang.decode_attention_fwd)
def _decode(*args: Any, **kwargs: Any) -> None:
    # Decode context parallelism asks for FP32, and then reads the splits' log-sum-exps out of the scratch buffer.
    out = args[3] if len(args) > 3 else kwargs["o"]
    refuse_if(out.dtype == torch.float32, "an FP32 o, whose caller reads attn_lse,")
    sglang.decode_attention_fwd(*args, **kwargs)


@functools.wraps(sglang.fused_experts)
def _fused_experts(*args: Any, **kwargs: Any) -> torch.Tensor:
    # With it, SGLang applies routed_scaling_factor elsewhere.
    refuse_if(getattr(sys.modules[_FUSED_MOE], "_use_aiter", False), "SGLANG_USE_AITER")
    ENGINE.refuse_second_copy(args[1] if len(args) > 1 else kwargs.get("w1"))
    return sglang.fused_experts(*args, **kwargs)


def _is_batch_invariant() -> bool:
    # The mode can't be on before its module has been imported.
    is_on = getattr(sys.modules.get("sglang.srt.batch_invariant_ops"), "is_batch_invariant_mode_enabled", None)
    return bool(is_on and is_on())


ENGINE = Engine(
    package="sglang",
    release="1.0.1",
    flags="--attention-backend triton --moe-runner-backend triton --fp8-gemm-backend triton",
    is_batch_invariant=_is_batch_invariant,
    routes=[
        Route("attention", f"{_OPS}.attention.decode_attention", "decode_attention_fwd", _decode),
        Route("attention", f"{_OPS}.attention.extend_attention", "extend_attention_fwd", sglang.extend_attention_fwd),
        Route("moe", _FUSED_MOE, "fused_experts", _fused_experts),
        Route("moe", _DEEP_GEMM, "grouped_gemm_nt_f8f8bf16_contig", sglang.grouped_gemm_nt_f8f8bf16_contig),
        Route("moe", _DEEP_GEMM, "grouped_gemm_nt_f8f8bf16_masked", sglang.grouped_gemm_nt_f8f8bf16_masked),
        Route("gemm", f"{_OPS}.gemm.fp8_kernel", "w8a8_block_fp8_matmul_triton", sglang.w8a8_block_fp8_matmul_triton),
        # `per_token_group_quant_fp8` is a second name for the first of these on CUDA, and for the other on ROCm.
        Route("quantize", _QUANTIZE, "sglang_per_token_group_quant_fp8", sglang.sglang_per_token_group_quant_fp8),
        Route("quantize", _QUANTIZE, "_per_token_group_quant_8bit_raw", sglang.per_token_group_quant_fp8),
    ],
)
