"""A layer of experts, from the packed weights and the routing that both engines hold."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

import tilewright
from tilewright import ArgumentError, ArgumentTypeError
from tilewright._types import Activation
from tilewright.compat import _known_layers
from tilewright.compat._arguments import (
    FP8,
    HALF,
    REFUSALS,
    WIDE,
    as_indices,
    check_device,
    check_shape,
    check_tensor,
    refuse_if,
    renamed,
    unsupported,
    with_names,
)
from tilewright.compat._block_fp8 import BLOCKS, common_block, scales_at
from tilewright.compat._expert_formats import Quantization, halves, packed_layer, whole_row_arguments

_MOE_NAMES = {
    "x": "hidden_states",
    "out": "hidden_states",
    "gate": "w1",
    "up": "w1",
    "down": "w2",
    "gate_scales": "w1_scale",
    "up_scales": "w1_scale",
    "down_scales": "w2_scale",
    "x_scale": "a1_scale",
    "down_input_scale": "a2_scale",
    "expert_ids": "topk_ids",
    "expert_weights": "topk_weights",
}
_W1_NAMES = {"a": "hidden_states", "b": "w1", "up": "w1", "b_scales": "w1_scale", "row_experts": "topk_ids"}
_gate_and_up = with_names(tilewright.grouped_gemm, **_W1_NAMES)
_down = with_names(tilewright.grouped_gemm, b="w2", b_scales="w2_scale")
# The library refuses it, as it would have refused an id beyond `expert_map`.
_NO_SUCH_EXPERT = -2

# Of the gate, the up projection and the down projection.
_Three = tuple[torch.Tensor, torch.Tensor, torch.Tensor]
_Absent = tuple[None, None, None]
_ABSENT = (None, None, None)


class Gating(NamedTuple):
    """Each expert's w1 has the rows of its gate and then those of its up projection, or else the two take turns."""

    act: Activation
    interleaved: bool = False


# Under the names that both engines use.
PLAIN_GATINGS = {"silu": Gating("silu"), "gelu": Gating("gelu"), "gelu_tanh": Gating("gelu_tanh")}
GPT_OSS_LIMIT = 7


def is_gpt_oss_gate(alpha: float | None, limit: float | None) -> bool:
    """Whether these are the constants of `swiglu_oai`. A config may hold the first as an FP32 value."""
    return alpha is not None and math.isclose(alpha, 1.702, rel_tol=1e-7) and limit == GPT_OSS_LIMIT


@dataclass
class Experts:
    w1: torch.Tensor
    w2: torch.Tensor
    gating: Gating
    quantization: Quantization
    w1_bias: torch.Tensor | None
    w2_bias: torch.Tensor | None
    bias_names: tuple[str, str] = ("w1_bias", "w2_bias")

    def apply(
        self, x: torch.Tensor, ids: torch.Tensor, weights: torch.Tensor, out: torch.Tensor | None
    ) -> tuple[torch.Tensor, dict[str, Any] | None]:
        """The result and, if it is one call of `moe`, the arguments that the next call would have too."""
        w1, w2, (act, interleaved), given = self.w1, self.w2, self.gating, self.quantization
        given.refuse_other_fields()
        is_packed = given.scheme not in (None, "fp8")
        dtypes = () if is_packed else FP8 if given.scheme else (x.dtype,)
        check_tensor("w1", w1, (3,), dtypes)
        check_tensor("w2", w2, (3,), dtypes)
        count, hidden, inter = w2.shape
        if is_packed:
            inter *= 2
        check_shape("w1", w1, (count, 2 * inter, hidden // 2 if is_packed else hidden), "w2")
        biases = _ABSENT if self.w1_bias is None and self.w2_bias is None else self._biases(inter)
        matrices: tuple[Any, ...]
        matrices = packed_layer(given, w1, w2, interleaved, x.dtype) if is_packed else (*halves(w1, interleaved), w2)
        keywords: dict[str, Any] = {}
        if given.scheme == "fp8" and given.block_shape is None:
            keywords = whole_row_arguments(given, w2, interleaved)
        elif given.scheme == "fp8" and given.block_shape is not None:
            scales, block, group = self._block_scales(matrices[0], given.block_shape)
            if group != block:
                result = self._unfused(x, matrices, scales, biases, ids, weights, group, block)
                return result.to(x.dtype) if out is None else out.copy_(result), None
            keywords = {"gate_scales": scales[0], "up_scales": scales[1], "down_scales": scales[2], "block": block}
        keywords.update(gate=matrices[0], up=matrices[1], down=matrices[2], act=act)
        keywords.update(gate_bias=biases[0], up_bias=biases[1], down_bias=biases[2])
        try:
            return tilewright.moe(x, expert_ids=ids, expert_weights=weights, out=out, **keywords), keywords
        except REFUSALS as error:
            raise renamed(error, _MOE_NAMES) from None

    def _biases(self, inter: int) -> _Three:
        """The kernels take all three or none, of one type, and with dense rows."""
        count, hidden, _ = self.w2.shape
        pair, shapes = (self.w1_bias, self.w2_bias), ((count, 2 * inter), (count, hidden))
        for name, bias, shape in zip(self.bias_names, pair, shapes, strict=True):
            if bias is not None:
                check_tensor(name, bias, dtypes=WIDE)
                check_shape(name, bias, shape, "w2")
                check_device(name, bias, "w2", self.w2)
        dtypes = [bias.dtype for bias in pair if bias is not None]
        dtype = torch.promote_types(dtypes[0], dtypes[-1])
        first, second = (
            self.w2.new_zeros(shape, dtype=dtype) if bias is None else bias.to(dtype)
            for bias, shape in zip(pair, shapes, strict=True)
        )
        both = first.unflatten(1, (inter, 2)).mT if self.gating.interleaved else first.unflatten(1, (2, inter))
        gate, up = both.contiguous().unbind(1)
        return gate, up, second.contiguous()

    def _block_scales(self, gate: torch.Tensor, shape: Sequence[int]) -> tuple[_Three, int, int]:
        """The scales, the side of the square that each covers, and the values of an activation under one scale."""
        w1_scale, w2_scale = self.quantization.w1_scale, self.quantization.w2_scale
        if w1_scale is None or w2_scale is None:
            raise ArgumentTypeError("use_fp8_w8a8 needs w1_scale and w2_scale")
        count, inter, hidden = gate.shape
        # A shard's gate may end inside one of the caller's blocks, but must not inside one of ours.
        block = common_block("block_shape", shape, inter)
        if self.gating.interleaved:
            # Half of the rows under a scale are the gate's, and the others are the same rows of the up projection.
            refuse_if(shape[0] % (2 * BLOCKS[-1]) != 0, f"block_shape={list(shape)} with an interleaved w1")
            block = math.gcd(block, shape[0] // 2)
            gate_scales = up_scales = scales_at("w1_scale", w1_scale, gate, (shape[0] // 2, shape[1]), (block, block))
        else:
            w1_scale = scales_at("w1_scale", w1_scale, self.w1, shape, (block, block))
            # Halving a wrong shape would hide it from the error.
            check_shape("w1_scale", w1_scale, (count, 2 * inter // block, -(-hidden // block)), "w1 and block_shape")
            gate_scales, up_scales = w1_scale.chunk(2, 1)
        down_scales = scales_at("w2_scale", w2_scale, self.w2, shape, (block, block))
        # The engines quantise activations in groups of a block's columns, and need rows of whole groups for that.
        return (gate_scales, up_scales, down_scales), block, shape[1] if inter % shape[1] == 0 else block

    def _unfused(
        self,
        x: torch.Tensor,
        matrices: _Three,
        scales: _Three,
        biases: _Three | _Absent,
        ids: torch.Tensor,
        weights: torch.Tensor,
        group: int,
        block: int,
    ) -> torch.Tensor:
        """The layer in FP32, for activations whose groups are longer than the weights' blocks. `moe` has one size."""
        if group not in BLOCKS:
            raise unsupported(f"a block_shape of {group} columns")
        (gate, up, down), (tokens, top_k) = matrices, ids.shape
        check_shape("hidden_states", x, (tokens, gate.shape[2]), "topk_ids and w1")
        check_shape("topk_weights", weights, ids.shape, "topk_ids")
        check_device("topk_weights", weights, "hidden_states", x)

        def quantized(rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
            codes, of_groups = tilewright.quantize(rows, block=group, out_dtype=gate.dtype)
            return codes, scales_at("scales", of_groups, codes, (1, group), (1, block))

        common: dict[str, Any] = {"row_experts": ids.view(-1), "block": block, "out_dtype": torch.float32}
        a, a_scales = quantized(x.repeat_interleave(top_k, 0))
        gated: dict[str, Any] = {"act": self.gating.act, "up": up, "up_scales": scales[1], "up_bias": biases[1]}
        a, a_scales = quantized(_gate_and_up(a, gate, a_scales, scales[0], bias=biases[0], **gated, **common))
        pairs = _down(a, down, a_scales, scales[2], bias=biases[2], **common).unflatten(0, (tokens, top_k))
        # Padding has zeros, but its weight may be NaN.
        return (pairs * weights.where(ids >= 0, 0)[..., None]).sum(1)


def _local_ids(ids: torch.Tensor, expert_map: torch.Tensor) -> torch.Tensor:
    expert_map = as_indices("expert_map", expert_map)
    check_device("expert_map", expert_map, "topk_ids", ids)
    if expert_map.numel() == 0:
        raise ArgumentError("expert_map is empty")
    inside = ids.clamp(0, expert_map.numel() - 1)
    return torch.where(inside == ids, expert_map[inside], ids.where(ids < 0, _NO_SUCH_EXPERT))


def run_experts(
    x: torch.Tensor,
    make_experts: Callable[..., Experts],
    tensors: tuple[Any, ...],
    settings: tuple[Any, ...],
    weights: torch.Tensor,
    ids: torch.Tensor,
    weigh_input: bool,
    expert_map: torch.Tensor | None = None,
    output_scale: float | None = None,
    out: torch.Tensor | None = None,
) -> torch.Tensor:
    """The layer is `make_experts(*tensors, *settings)`, which is called only if these are new. w1 comes first."""
    # Most calls have nothing to convert, and the three checks that say so would take a tenth of one.
    if not _is_as_moe_takes_it(x, ids, weights):
        check_tensor("hidden_states", x, (2,), HALF)
        ids = as_indices("topk_ids", ids, rank=2)
        check_tensor("topk_weights", weights, (2,), WIDE)
        weights = weights.float().contiguous()
    if expert_map is not None:
        ids = _local_ids(ids, expert_map)
    if weigh_input:
        return _weighing_input(x, make_experts(*tensors, *settings), weights, ids, output_scale, out)
    if output_scale is not None and output_scale != 1:
        weights = weights * output_scale

    identity = (make_experts, x.dtype, *settings)
    if known := _known_layers.find(tensors, identity):
        try:
            return known.run(x, ids, weights, out)
        except REFUSALS as error:
            raise renamed(error, _MOE_NAMES) from None
    result, arguments = make_experts(*tensors, *settings).apply(x, ids, weights, out)
    if arguments is not None:
        _known_layers.remember(tensors, identity, arguments)
    return result


def _is_as_moe_takes_it(x: torch.Tensor, ids: torch.Tensor, weights: torch.Tensor) -> bool:
    try:
        has_types = x.dtype in HALF and ids.dtype is torch.int32 and weights.dtype is torch.float32
        return bool(
            has_types and x.ndim == ids.ndim == weights.ndim == 2 and ids.is_contiguous() and weights.is_contiguous()
        )
    except AttributeError:
        return False


def _weighing_input(
    x: torch.Tensor,
    experts: Experts,
    weights: torch.Tensor,
    ids: torch.Tensor,
    output_scale: float | None,
    out: torch.Tensor | None,
) -> torch.Tensor:
    # The engines' kernels then weigh the bias too, and their modular layers do not.
    refuse_if(experts.w1_bias is not None, f"{experts.bias_names[0]} with apply_router_weight_on_input")
    tokens, top_k = ids.shape
    check_shape("topk_ids", ids, (x.shape[0], top_k), "hidden_states")
    check_shape("topk_weights", weights, ids.shape, "topk_ids")
    check_device("topk_weights", weights, "hidden_states", x)
    # Each of a token's experts sees another input, so each pair becomes a token.
    pairs = (x[:, None] * weights[..., None]).to(x.dtype).flatten(0, 1)
    shares = torch.full_like(weights, 1 if output_scale is None else output_scale).view(-1, 1)
    result, _ = experts.apply(pairs, ids.view(-1, 1), shares, None if top_k > 1 else out)
    return torch.sum(result.unflatten(0, (tokens, top_k)), 1, out=out) if top_k > 1 else result
