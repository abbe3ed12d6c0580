"""To FP8, and from one FP8 format to the other."""

from typing import Any, Literal

from tilewright import _ops
from tilewright._call import call
from tilewright._types import DType, Scale, ScaleOrder, T, Tensor, Workspace


def quantize(
    x: T,
    *,
    granularity: Literal["block", "token", "tensor", "static"] | None = None,
    given_scale: Scale | None = None,
    block: int = 128,
    weights: bool = False,
    eps: float = 0.0,
    pow2: bool = False,
    scales: ScaleOrder | None = None,
    out_dtype: DType | None = None,
    out: T | None = None,
    out_scales: T | None = None,
    workspace: Workspace | None = None,
    stream: int | None = None,
) -> tuple[T, T | Any]:
    """Converts to FP8, as `gemm` takes it: x is close to the FP8 values times their scale.

    Args:
        x: bf16, fp16 or fp32 [m, k].
        granularity: what shares a scale: a block by default, a row ("token", or a channel of weights), or all of x.
            With `given_scale` it is "static".
        given_scale: an fp32 scalar, by which x is divided. Values past FP8's range saturate.
        block: any size. The GEMMs take 32, 64 or 128.
        weights: whether a scale covers `block` rows, instead of one.
        eps: a lower limit on a block's largest magnitude.
        pow2: whether each scale is rounded up to a power of two.
        scales: whether the scales are row-major or column-major. By default they are as `out_scales` is, or row-major.
        out_dtype: e4m3fn or e4m3fnuz; by default "fp8", the device's own format.
        out: FP8 [m, k].
        out_scales: fp32 [m, ceil(k / block)], or with `weights` [ceil(m / block), ceil(k / block)]. By token it is
            [m, 1], and by tensor [1, 1].

    Returns:
        out, and out_scales or given_scale.
    """
    op = _ops.QUANTIZE_WEIGHTS if weights else _ops.QUANTIZE
    if given_scale is not None:
        granularity = granularity or "static"
    options = (block, eps, pow2, scales, out_dtype, granularity)
    made = call(op, (x, out, out_scales, given_scale), options, workspace, stream)
    result: tuple[T, T | Any] = made if given_scale is None else (made, given_scale)
    return result


def convert_fp8(
    codes: T,
    scales: Tensor,
    *,
    block: int = 128,
    weights: bool = False,
    out_dtype: DType | None = None,
    out: T | None = None,
    out_scales: T | None = None,
    stream: int | None = None,
) -> tuple[T, T]:
    """Converts block FP8 to another FP8 format. The outputs may be the inputs' memory.

    The other arguments, and the results, are those of `quantize`.
    """
    op = _ops.CONVERT_FP8_WEIGHTS if weights else _ops.CONVERT_FP8
    result: tuple[T, T] = call(op, (codes, scales, out, out_scales), (block, out_dtype), None, stream)
    return result
