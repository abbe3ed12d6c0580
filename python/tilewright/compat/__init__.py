"""Drop-ins for other projects' kernels, on PyTorch tensors. docs/guide has vllm-sglang.md and flash-attn.md.

The modules `vllm`, `sglang`, `deep_gemm`, `flash_attn` and `flash_mla` have each peer's exact signatures. Where the
peers give one name to different signatures, the function here takes any of them. An argument that is not supported
raises `tilewright.UnsupportedError`, before anything is written.
"""

from tilewright.compat import deep_gemm, sglang, vllm
from tilewright.compat._dispatch import decode_attention_fwd, fused_experts, per_token_group_quant_fp8
from tilewright.compat.deep_gemm import m_grouped_fp8_gemm_nt_contiguous, m_grouped_fp8_gemm_nt_masked
from tilewright.compat.sglang import extend_attention_fwd
from tilewright.compat.vllm import unified_attention
from tilewright.compat.vllm import w8a8_triton_block_scaled_mm as w8a8_block_fp8_matmul

__all__ = [
    "decode_attention_fwd",
    "deep_gemm",
    "extend_attention_fwd",
    "fp8_m_grouped_gemm_nt_masked",
    "fused_experts",
    "m_grouped_fp8_gemm_nt_contiguous",
    "m_grouped_fp8_gemm_nt_masked",
    "per_token_group_quant_fp8",
    "sglang",
    "unified_attention",
    "vllm",
    "w8a8_block_fp8_matmul",
]

# Both engines call it by this name.
fp8_m_grouped_gemm_nt_masked = m_grouped_fp8_gemm_nt_masked
