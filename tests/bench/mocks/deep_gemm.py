"""DeepGEMM 2's GEMMs, computing on the host."""

import torch

__version__ = "mock"


def get_mk_alignment_for_contiguous_layout():
    return 128


def activations(codes, scales):
    rows, columns = codes.shape
    assert (codes.dtype, scales.dtype) == (torch.float8_e4m3fn, torch.float32)
    assert scales.shape == (rows, -(-columns // 128))
    assert scales.stride() == (1, -(-rows // 4) * 4), "it would launch a kernel to transpose the scales"
    return codes.float() * scales.repeat_interleave(128, 1)[:, :columns]


def weights(codes, scales):
    assert codes.is_contiguous()
    assert scales.is_contiguous()
    rows, columns = codes.shape[-2:]
    return codes.float() * scales.repeat_interleave(128, -2).repeat_interleave(128, -1)[..., :rows, :columns]


def bf16_gemm_nt(a, b, d, c=None, compiled_dims=""):
    assert compiled_dims == "nk", "it would be slower than in DeepSeek's own use"
    assert d.dtype == torch.bfloat16
    d.copy_(a.float() @ b.float().t())


def fp8_gemm_nt(a, b, d, *, compiled_dims=""):
    bf16_gemm_nt(activations(*a), weights(*b), d, None, compiled_dims)


def m_grouped_bf16_gemm_nt_contiguous(a, b, d, grouped_layout, compiled_dims="nk"):
    assert (grouped_layout.dtype, len(grouped_layout)) == (torch.int32, len(a))
    # A tile takes its expert from its first row.
    for first in range(0, len(a), 128):
        bf16_gemm_nt(a[first : first + 128], b[grouped_layout[first]], d[first : first + 128], None, compiled_dims)


def m_grouped_fp8_gemm_nt_contiguous(a, b, d, grouped_layout, *, compiled_dims="nk"):
    m_grouped_bf16_gemm_nt_contiguous(activations(*a), weights(*b), d, grouped_layout, compiled_dims)
