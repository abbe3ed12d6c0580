"""A layer of experts, from the packed weights and the routing that both engines hold."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

import tilewright
from tilewright import ArgumentError, ArgumentTypeError, UnsupportedError
from tilewright.compat._arguments import (
    FP8,
    HALF,
    REFUSALS,
    WIDE,
    as_int32,
    check_device,
    check_shape,
    check_tensor,
    renamed,
    unsupported,
    with_names,
)
from tilewright.compat._block_fp8 import BLOCKS, common_block, scales_at
from tilewright.compat.deep_gemm import Quantized

_MOE_NAMES = {
    "x": "hidden_states",
    "out": "hidden_states",
    "gate": "w1",
    "up": "w1",
    "down": "w2",
    "gate_scales": "w1_scale",
    "up_scales": "w1_scale",
    "down_scales": "w2_scale",
    "expert_ids": "topk_ids",
    "expert_weights": "topk_weights",
}
_moe = with_names(tilewright.moe, **_MOE_NAMES)
# The library refuses it, as it would have refused an id beyond `expert_map`.
_NO_SUCH_EXPERT = -2


@dataclass
class Experts:
    """Each expert's w1 holds the rows of its gate, and then those of its up projection."""

    w1: torch.Tensor
    w2: torch.Tensor
    use_fp8_w8a8: bool
    w1_scale: torch.Tensor | None
    w2_scale: torch.Tensor | None
    block_shape: Sequence[int] | None

    def apply(
        self, x: torch.Tensor, ids: torch.Tensor, weights: torch.Tensor, out: torch.Tensor | None
    ) -> torch.Tensor:
        dtypes = FP8 if self.use_fp8_w8a8 else (x.dtype,)
        check_tensor("w1", self.w1, (3,), dtypes)
        check_tensor("w2", self.w2, (3,), dtypes)
        count, hidden, inter = self.w2.shape
        check_shape("w1", self.w1, (count, 2 * inter, hidden), "w2")
        matrices = (*self.w1.split_with_sizes((inter, inter), 1), self.w2)
        if not self.use_fp8_w8a8:
            for name in ("w1_scale", "w2_scale", "block_shape"):
                if getattr(self, name) is not None:
                    raise unsupported(f"{name} without use_fp8_w8a8")
            return _moe(x, *matrices, expert_ids=ids, expert_weights=weights, out=out)

        if self.block_shape is None:
            raise UnsupportedError("use_fp8_w8a8 without block_shape is not supported")
        if self.w1_scale is None or self.w2_scale is None:
            raise ArgumentTypeError("use_fp8_w8a8 needs w1_scale and w2_scale")
        # A shard's gate may end inside one of the caller's blocks, but must not inside one of ours.
        block = common_block("block_shape", self.block_shape, inter)
        w1_scale = scales_at("w1_scale", self.w1_scale, self.w1, self.block_shape, (block, block))
        w2_scale = scales_at("w2_scale", self.w2_scale, self.w2, self.block_shape, (block, block))
        # Halving a wrong shape would hide it from the error.
        check_shape("w1_scale", w1_scale, (count, 2 * inter // block, -(-hidden // block)), "w1 and block_shape")
        # The engines quantise activations in groups of a block's columns, and need rows of whole groups for that.
        group = self.block_shape[1] if inter % self.block_shape[1] == 0 else block
        if group == block:
            scales = (*w1_scale.chunk(2, 1), w2_scale)
            return _moe(x, *matrices, *scales, expert_ids=ids, expert_weights=weights, block=block, out=out)
        result = _unfused_experts(x, (self.w1, w1_scale), (self.w2, w2_scale), ids, weights, group, block)
        return result.to(x.dtype) if out is None else out.copy_(result)


def _unfused_experts(
    x: torch.Tensor, w1: Quantized, w2: Quantized, ids: torch.Tensor, weights: torch.Tensor, group: int, block: int
) -> torch.Tensor:
    """The layer in FP32, for activations whose groups are longer than the weights' blocks. `moe` has one size."""
    if group not in BLOCKS:
        raise unsupported(f"a block_shape of {group} columns")
    tokens, top_k = ids.shape
    check_shape("hidden_states", x, (tokens, w1[0].shape[2]), "topk_ids and w1")
    check_shape("topk_weights", weights, ids.shape, "topk_ids")
    check_device("topk_weights", weights, "hidden_states", x)

    def multiply(rows: torch.Tensor, matrices: Quantized, name: str) -> torch.Tensor:
        try:
            codes, scales = tilewright.quantize(rows, block=group, out_dtype=matrices[0].dtype)
            scales = scales_at("scales", scales, codes, (1, group), (1, block))
            return tilewright.grouped_gemm(
                codes, matrices[0], scales, matrices[1], row_experts=ids.view(-1), block=block, out_dtype=torch.float32
            )
        except REFUSALS as error:
            names = {"a": "hidden_states", "b": name, "b_scales": f"{name}_scale", "row_experts": "topk_ids"}
            raise renamed(error, names) from None

    gate, up = multiply(x.repeat_interleave(top_k, 0), w1, "w1").chunk(2, 1)
    pairs = multiply(torch.nn.functional.silu(gate) * up, w2, "w2").unflatten(0, (tokens, top_k))
    # Padding has zeros, but its weight may be NaN.
    return (pairs * weights.where(ids >= 0, 0)[..., None]).sum(1)


def _local_ids(ids: torch.Tensor, expert_map: torch.Tensor) -> torch.Tensor:
    expert_map = as_int32("expert_map", expert_map)
    check_device("expert_map", expert_map, "topk_ids", ids)
    if expert_map.numel() == 0:
        raise ArgumentError("expert_map is empty")
    inside = ids.clamp(0, expert_map.numel() - 1)
    return torch.where(inside == ids, expert_map[inside], ids.where(ids < 0, _NO_SUCH_EXPERT))


def run_experts(
    x: torch.Tensor,
    experts: Experts,
    weights: torch.Tensor,
    ids: torch.Tensor,
    *,
    activation: object,
    weigh_input: bool,
    expert_map: torch.Tensor | None = None,
    output_scale: float | None = None,
    out: torch.Tensor | None = None,
) -> torch.Tensor:
    activation = getattr(activation, "value", activation)
    if activation != "silu":
        raise unsupported(f"activation={activation!r}")
    check_tensor("hidden_states", x, (2,), HALF)
    ids = as_int32("topk_ids", ids, rank=2)
    check_tensor("topk_weights", weights, (2,), WIDE)
    weights = (weights if weights.dtype is torch.float32 else weights.float()).contiguous()
    tokens, top_k = ids.shape
    if expert_map is not None:
        ids = _local_ids(ids, expert_map)

    if weigh_input:
        check_shape("topk_ids", ids, (x.shape[0], top_k), "hidden_states")
        check_shape("topk_weights", weights, ids.shape, "topk_ids")
        check_device("topk_weights", weights, "hidden_states", x)
        # Each of a token's experts sees another input, so each pair becomes a token.
        x = (x[:, None] * weights[..., None]).to(x.dtype).flatten(0, 1)
        ids, weights = ids.view(-1, 1), torch.ones_like(weights).view(-1, 1)
    if output_scale not in (None, 1):
        weights = weights * output_scale
    needs_sum = weigh_input and top_k > 1
    result = experts.apply(x, ids, weights, None if needs_sum else out)
    return torch.sum(result.unflatten(0, (tokens, top_k)), 1, out=out) if needs_sum else result
