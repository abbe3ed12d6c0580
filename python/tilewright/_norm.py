"""RMS norms: the one before a GEMM, and that of q and k across their heads."""

from typing import Literal

from tilewright import _ops
from tilewright._call import call
from tilewright._types import DType, Output, Scale, ScaleOrder, T, Tensor


def rmsnorm(
    x: T,
    weight: Tensor,
    *,
    residual: Tensor | None = None,
    gate: Tensor | None = None,
    epsilon: float | None = None,
    zero_centered: bool = False,
    heads: int | None = None,
    out_dtype: DType | None = None,
    granularity: Literal["block", "token", "static"] | None = None,
    given_scale: Scale | None = None,
    block: int = 128,
    pow2: bool = False,
    scales: ScaleOrder | None = None,
    out: T | None = None,
    out_scales: T | None = None,
    stream: int | None = None,
) -> Output[T]:
    """x / sqrt(mean(x ** 2) + epsilon) * weight, over the last dimension.

    Args:
        x: bf16 or fp16 [tokens, hidden], or [tokens, heads, hidden].
        weight: [hidden], of x's type.
        residual: as x. x is added to it in place, and that sum is normalised.
        gate: as x. Its SiLU multiplies the result, as after the delta rule.
        epsilon: 1e-6 by default.
        zero_centered: whether 1 is added to the weight, as in Gemma and Qwen3.5.
        heads: 0 says that x has none, so that an FP8 output of [batch, tokens, hidden] has scales by batch and token.
        out_dtype: "fp8", e4m3fn or e4m3fnuz gives what `quantize` would make of the result. With heads, that is
            block FP8 of out.flatten(1), and `block` must divide hidden.
        granularity: as in `quantize`.
        given_scale: likewise.
        block: 32, 64 or 128.
        pow2: as in `quantize`.
        scales: likewise.
        out: shaped as x. It may be x, unless it is FP8.
        out_scales: with an FP8 output, fp32 [tokens, ceil(hidden / block)], or by token [tokens, 1].

    Returns:
        out; or out, and out_scales or given_scale, if out is FP8.
    """
    if given_scale is not None:
        granularity = granularity or "static"
    arguments = (x, weight, residual, out, out_scales, given_scale, gate, epsilon)
    options = (out_dtype, block, scales, pow2, granularity, zero_centered, heads)
    result = call(_ops.RMSNORM, arguments, options, None, stream)
    return result if given_scale is None else (result, given_scale)


def qk_norm(
    q: Tensor,
    k: Tensor,
    q_weight: Tensor,
    k_weight: Tensor,
    *,
    mean_squares: Tensor | None = None,
    epsilon: float | None = None,
    stream: int | None = None,
) -> None:
    """Normalises each token's whole rows of q and k in place, as `rmsnorm` does. For a norm of each head, see `rope`.

    Args:
        q: bf16 or fp16 [tokens, q_width].
        k: [tokens, k_width].
        q_weight: [q_width].
        k_weight: [k_width].
        mean_squares: if q and k are one of several equal shards, fp32 [shards, tokens, 2]: what `qk_mean_squares` gave
            for each. It has one dimension of tokens even if q has more.
        epsilon: 1e-6 by default.
    """
    if mean_squares is None:
        call(_ops.QK_NORM, (q, k, q_weight, k_weight, epsilon), (), None, stream)
    else:
        call(_ops.QK_NORM_SHARD, (q, k, q_weight, k_weight, mean_squares, epsilon), (), None, stream)


def qk_mean_squares(q: T, k: Tensor, *, out: T | None = None, stream: int | None = None) -> T:
    """Measures one rank's shard for `qk_norm`, which takes the results of all ranks, stacked.

    Args:
        out: fp32 [tokens, 2], the mean square of each row of q, and that of k.
    """
    result: T = call(_ops.QK_MEAN_SQUARES, (q, k, out), (), None, stream)
    return result
