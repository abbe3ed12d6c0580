"""GEMMs, alone and as a layer of experts."""

from typing import Any, Literal

from tilewright import _ops
from tilewright._call import call
from tilewright._errors import ArgumentError, ArgumentTypeError
from tilewright._packed import PackedWeights, common_keys
from tilewright._types import Activation, DType, Fp8Weights, Output, Scale, ScaleOrder, T, Tensor, Workspace

# `weights`, and the keys after it, which only packed weights set.
_NOT_PACKED = (None,) * 6


def gemm(
    a: T,
    b: Tensor | PackedWeights,
    a_scales: Scale | None = None,
    b_scales: Scale | None = None,
    *,
    bias: Tensor | None = None,
    act: Activation | None = None,
    up: Tensor | PackedWeights | None = None,
    up_scales: Scale | None = None,
    up_bias: Tensor | None = None,
    activations: Literal["fp4"] | None = None,
    weights: Fp8Weights | None = None,
    block: int = 128,
    pow2: bool = False,
    deterministic: bool = False,
    out_dtype: DType | None = None,
    scales: ScaleOrder | None = None,
    out: T | None = None,
    out_scales: T | None = None,
    workspace: Workspace | None = None,
    stream: int | None = None,
) -> Output[T]:
    """a @ b.T + bias. With `act`, that is a gate, and the result is act(gate) * (a @ up.T + up_bias).

    Args:
        a: FP8, bf16 or fp16 [m, k].
        b: [n, k], of a's type; or with a 16-bit a, what `repack` returned.
        a_scales: with FP8, fp32 [m, ceil(k / block)], row-major or column-major. If b's scales are not by block, then
            a scalar, [m] or [m, 1]. With NVFP4 activations, their global scale, a scalar.
        b_scales: with FP8, fp32 [ceil(n / block), ceil(k / block)]; or a scalar, [n], [n, 1] or [1, n].
        bias: bf16, fp16 or fp32 [n].
        act: the gate's activation. It needs `up`.
        up: as b. The two may be slices of one tensor.
        up_scales: with FP8 and `act`, as b_scales.
        up_bias: with `bias` and `act`, as bias.
        activations: with MXFP4 or NVFP4 weights, "fp4" quantises a to their format too.
        weights: the format of FP8 weights that are not by block. By default it follows from the scales' shapes.
        block: 32, 64 or 128.
        pow2: whether an FP8 output's scales are rounded up to powers of two.
        deterministic: whether a row's bits must not depend on the rest of the batch.
        out_dtype: bf16, fp16 or fp32. The default is bf16 for FP8, and otherwise a's type. "fp8", e4m3fn or e4m3fnuz
            gives block FP8, which the next `gemm` can take as its a.
        scales: the order of a_scales and out_scales, which must agree. By default it is theirs, or row-major.
        out: [m, n].
        out_scales: with an FP8 output, fp32 [m, ceil(n / block)].

    Returns:
        out; or out and out_scales, if out is FP8.
    """
    stored: tuple[object, ...] = _NOT_PACKED if weights is None else (weights, *_NOT_PACKED[1:])
    if isinstance(b, PackedWeights) or isinstance(up, PackedWeights):
        b, up, stored = _packed_factors("gemm", b, up, weights)
    tensors = (a, b, a_scales, b_scales, out, up, up_scales, bias, up_bias, out_scales)
    options = (block, deterministic, out_dtype, act, scales, pow2, *stored, activations)
    return call(_ops.GEMM, tensors, options, workspace, stream)


def _packed_factors(function: str, b: Any, up: Any, weights: str | None) -> tuple[Any, Any, tuple[object, ...]]:
    """Their tensors, and the keys that describe them."""
    keys = common_keys(function, weights, "b", b, () if up is None else (("up", up, False),))
    return b.data, None if up is None else up.data, keys


def grouped_gemm(
    a: T,
    b: Tensor | PackedWeights,
    a_scales: Scale | None = None,
    b_scales: Scale | None = None,
    *,
    row_experts: Tensor | None = None,
    row_counts: Tensor | None = None,
    bias: Tensor | None = None,
    act: Activation | None = None,
    up: Tensor | PackedWeights | None = None,
    up_scales: Scale | None = None,
    up_bias: Tensor | None = None,
    activations: Literal["fp4"] | None = None,
    weights: Fp8Weights | None = None,
    block: int = 128,
    pow2: bool = False,
    deterministic: bool = False,
    out_dtype: DType | None = None,
    scales: ScaleOrder | None = None,
    out: T | None = None,
    out_scales: T | None = None,
    workspace: Workspace | None = None,
    stream: int | None = None,
) -> Output[T]:
    """`gemm` of each row with the b of its own expert.

    Give either `row_experts` or `row_counts`. The other arguments, and the results, are those of `gemm`. Rows that are
    not in use keep their values in an `out` that you pass, and are zeros in one that is allocated.

    Args:
        a: [rows, k]. With `row_counts`, a, out and their scales have a leading [experts].
        b: [experts, n, k]. up, the scales of both, and the biases have a leading [experts] too.
        row_experts: int32 [rows], -1 for a row that is not in use.
        row_counts: int32 [experts], how many of each expert's rows are in use.
    """
    if (row_experts is None) == (row_counts is None):
        raise ArgumentTypeError("grouped_gemm: give exactly one of row_experts and row_counts")
    op, groups = (_ops.GROUPED_GEMM, row_experts) if row_counts is None else (_ops.MASKED_GEMM, row_counts)
    stored: tuple[object, ...] = _NOT_PACKED if weights is None else (weights, *_NOT_PACKED[1:])
    if isinstance(b, PackedWeights) or isinstance(up, PackedWeights):
        b, up, stored = _packed_factors("grouped_gemm", b, up, weights)
    tensors = (a, b, a_scales, b_scales, groups, out, up, up_scales, bias, up_bias, out_scales)
    options = (block, deterministic, out_dtype, act, scales, pow2, *stored, activations)
    return call(op, tensors, options, workspace, stream)


def moe(
    x: T,
    gate: Tensor | PackedWeights,
    up: Tensor | PackedWeights,
    down: Tensor | PackedWeights,
    gate_scales: Scale | None = None,
    up_scales: Scale | None = None,
    down_scales: Scale | None = None,
    *,
    logits: Tensor | None = None,
    top_k: int | None = None,
    router: Literal["softmax", "sigmoid", "given"] | None = None,
    renormalize: bool | None = None,
    expert_ids: Tensor | None = None,
    expert_weights: Tensor | None = None,
    experts: int | None = None,
    first_expert: int = 0,
    act: Activation = "silu",
    gate_bias: Tensor | None = None,
    up_bias: Tensor | None = None,
    down_bias: Tensor | None = None,
    activations: Literal["token", "tensor", "static", "fp4"] | None = None,
    x_scale: Scale | None = None,
    down_input_scale: Scale | None = None,
    weights: Fp8Weights | None = None,
    block: int = 128,
    pow2: bool = False,
    deterministic: bool = False,
    out: T | None = None,
    workspace: Workspace | None = None,
    stream: int | None = None,
) -> T:
    """A layer of experts: the sum over a token's experts of weight * down(act(gate(x)) * up(x)).

    Give either `logits` and `top_k`, or your own routing as `expert_ids` and `expert_weights`.

    Args:
        x: bf16 or fp16 [tokens, hidden].
        gate: [local_experts, inter, hidden], of x's type or FP8; or what `repack` returned.
        up: as gate.
        down: [local_experts, hidden, inter].
        gate_scales: with FP8, fp32 [local_experts, ceil(inter / block), ceil(hidden / block)]; or [local_experts]
            for a scale by tensor, or [local_experts, inter] by channel. Those two may have trailing extents of 1.
        up_scales: as gate_scales.
        down_scales: with FP8, fp32 [local_experts, ceil(hidden / block), ceil(inter / block)], or likewise.
        logits: bf16, fp16 or fp32 [tokens, experts].
        top_k: how many experts a token gets.
        router: what turns logits into weights; softmax by default. Without logits it is "given".
        renormalize: whether the weights from the logits are scaled to sum to 1, as they are by default.
        expert_ids: int32 [tokens, top_k], -1 for none. With `logits` it is optional, and receives the routing.
        expert_weights: fp32 [tokens, top_k]; likewise.
        experts: how many there are on all ranks. The default is the width of `logits`, or first_expert + local_experts.
        first_expert: the id of gate[0]. Experts that are not local add nothing. An id from `experts` up is an error.
        act: the gate's activation.
        gate_bias: bf16, fp16 or fp32 [local_experts, inter]. Give all three biases, of one type, or none.
        up_bias: as gate_bias.
        down_bias: [local_experts, hidden].
        activations: with FP8 weights by tensor or channel, what shares a scale in x and in the down projection's
            input: a token by default, or the whole tensor. With the next two it is "static". With MXFP4 or NVFP4
            weights, "fp4" quantises both to their format, and NVFP4 needs the next two as global scales.
        x_scale: an fp32 scalar, by which x is divided. Values past the format's range saturate.
        down_input_scale: likewise.
        weights: the format of FP8 weights that are not by block. By default it follows from the scales' shapes.
        block: 32, 64 or 128.
        pow2: whether the activations' scales are rounded up to powers of two.
        deterministic: whether a row's bits must not depend on the rest of the batch.
        out: [tokens, hidden]; it may be x.

    Returns:
        out.
    """
    stored: tuple[object, ...] = _NOT_PACKED if weights is None else (weights, *_NOT_PACKED[1:])
    if isinstance(gate, PackedWeights) or isinstance(up, PackedWeights) or isinstance(down, PackedWeights):
        gate, up, down, stored = _packed_layer(gate, up, down, weights)
    options = (top_k, experts, first_expert, block, deterministic, act, pow2, activations, *stored)
    # The tensors are spelled out twice, since joining tuples would cost each call more.
    tensors: tuple[object, ...]
    result: T
    if logits is not None:
        tensors = (x, gate, up, down, gate_scales, up_scales, down_scales, gate_bias, up_bias, down_bias, logits,
                   expert_ids, expert_weights, out, x_scale, down_input_scale)  # fmt: skip
        result = call(_ops.MOE, tensors, (*options, router, renormalize), workspace, stream)
    elif renormalize or router not in (None, "given"):
        raise ArgumentError("moe: router and renormalize need logits")
    else:
        tensors = (x, gate, up, down, gate_scales, up_scales, down_scales, gate_bias, up_bias, down_bias,
                   expert_ids, expert_weights, out, x_scale, down_input_scale)  # fmt: skip
        result = call(_ops.ROUTED_MOE, tensors, options, workspace, stream)
    return result


def _packed_layer(gate: Any, up: Any, down: Any, weights: str | None) -> tuple[Any, Any, Any, tuple[object, ...]]:
    keys = common_keys("moe", weights, "gate", gate, (("up", up, False), ("down", down, True)))
    return gate.data, up.data, down.data, keys
