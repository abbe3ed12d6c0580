"""The peers of `gemm` and `grouped_gemm`."""

from types import ModuleType

import torch
from torch import Tensor

from bench.peers.python.job import Call, Dropped, Job, require

BLOCK = 128
# Of the activations' scales, in rows.
SCALE_ALIGNMENT = 4
# Rounding both operands to FP8 a second time costs about 0.04.
REQUANTISED_TOLERANCE = 0.08
PLAIN_KEYS = ("m", "rows", "n", "k", "dtype", "scales")


def is_scaled(job: Job) -> bool:
    return "a_scales" in job.operands


def padded(matrix: Tensor) -> Tensor:
    rows, columns = matrix.shape
    result = torch.zeros(rows + -rows % SCALE_ALIGNMENT, columns, device=matrix.device).to(matrix.dtype)
    result[:rows] = matrix
    return result


def column_major(scales: Tensor) -> Tensor:
    """With the rows padded."""
    return padded(scales).t().contiguous().t()


def torch_matmul(_: ModuleType, job: Job) -> list[Call]:
    job.require_op("gemm")
    if is_scaled(job):
        raise Dropped("unsuited")
    job.require_only(*PLAIN_KEYS)
    return [Call("torch.mm", lambda a, b, out: torch.mm(a, b.t(), out=out), (job["a"], job["b"], job["out"]))]


def scaled_mm(a: Tensor, b: Tensor, a_scales: Tensor, b_scales: Tensor) -> Tensor:
    return torch._scaled_mm(a, b.t(), scale_a=a_scales, scale_b=b_scales.t(), out_dtype=torch.bfloat16)


def scaled_by_row(quantised: Tensor, scales: Tensor, rows_per_scale: int) -> tuple[Tensor, Tensor]:
    rows, columns = quantised.shape
    values = (
        quantised.float() * scales.repeat_interleave(rows_per_scale, 0).repeat_interleave(BLOCK, 1)[:rows, :columns]
    )
    row_scales = values.abs().amax(1, keepdim=True) / torch.finfo(quantised.dtype).max
    return (values / row_scales).to(quantised.dtype), row_scales


def torch_scaled_mm(_: ModuleType, job: Job) -> list[Call]:
    job.require_op("gemm")
    if not is_scaled(job):
        raise Dropped("unsuited")
    job.require_only(*PLAIN_KEYS, "weights")
    if "weights" in job.keys:
        require(job.keys["weights"] == "fp8_channel", "with scales by token, it takes weights by channel")
        return [Call("scales by row", scaled_mm, (job["a"], job["b"], job["a_scales"], job["b_scales"]))]
    if not torch.version.cuda:
        # Only cuBLASLt takes block scales. One scale to a row is less work, which favours the peer.
        a, a_scales = scaled_by_row(job["a"], job["a_scales"], 1)
        b, b_scales = scaled_by_row(job["b"], job["b_scales"], BLOCK)
        return [Call("scales by row", scaled_mm, (a, b, a_scales, b_scales), tolerance=REQUANTISED_TOLERANCE)]
    # It passes the weights' scales on unpadded, and cuBLASLt would read past their end.
    require(job["b_scales"].shape[1] % SCALE_ALIGNMENT == 0, f"k must be a multiple of {SCALE_ALIGNMENT * BLOCK}")
    rows = len(job["a"])
    arguments = (padded(job["a"]), job["b"], column_major(job["a_scales"]), job["b_scales"])
    return [Call("block scales", scaled_mm, arguments, lambda out: out[:rows])]


def deepgemm(deep_gemm: ModuleType, job: Job) -> list[Call]:
    job.require_op("gemm", "grouped_gemm")
    job.require_only(*PLAIN_KEYS)
    require(job["out"].dtype == torch.bfloat16, "it takes FP8 and bf16")
    if job.op == "gemm":
        name = "fp8_gemm_nt" if is_scaled(job) else "bf16_gemm_nt"
        indices: tuple[Tensor, ...] = ()
    else:
        name = f"m_grouped_{'fp8' if is_scaled(job) else 'bf16'}_gemm_nt_contiguous"
        indices = (job["row_experts"],)
        alignment = deep_gemm.get_mk_alignment_for_contiguous_layout()
        counts = torch.bincount(job["row_experts"])
        require(not (counts % alignment).any(), f"each expert's rows must be a multiple of {alignment}")
    multiply = getattr(deep_gemm, name)

    def run(out: Tensor, a: Tensor, b: Tensor, *scales: Tensor) -> Tensor:
        # DeepSeek's own default. Without it, the dense kernels take N and K at run time, and are slower.
        multiply(*(((a, scales[0]), (b, scales[1])) if scales else (a, b)), out, *indices, compiled_dims="nk")
        return out

    # In any other layout, each call would first transpose the activations' scales.
    scales = (column_major(job["a_scales"])[: len(job["a"])], job["b_scales"]) if is_scaled(job) else ()
    return [Call(name, run, (job["out"], job["a"], job["b"], *scales))]
