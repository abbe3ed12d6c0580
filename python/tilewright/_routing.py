"""The router of a layer of experts."""

from typing import Literal

from tilewright import _ops
from tilewright._call import call
from tilewright._types import T, Tensor


def route(
    logits: T,
    top_k: int | None = None,
    *,
    router: Literal["softmax", "sigmoid"] = "softmax",
    renormalize: bool = True,
    bias: Tensor | None = None,
    groups: int = 1,
    top_groups: int | None = None,
    group_key: Literal["max", "top2"] = "max",
    scale: float | None = None,
    expert_scales: Tensor | None = None,
    expert_ids: T | None = None,
    expert_weights: T | None = None,
    stream: int | None = None,
) -> tuple[T, T]:
    """Chooses each token's experts and their weights, as `moe` takes them.

    Args:
        logits: bf16, fp16 or fp32 [tokens, experts].
        top_k: how many experts a token gets. It is needed unless an output is given.
        router: what turns logits into scores.
        renormalize: whether the chosen scores are scaled to sum to 1.
        bias: fp32 [experts]. It is added to the scores to choose the experts, but is no part of their weights.
        groups: the equal runs that the experts form.
        top_groups: how many of the best groups the experts are chosen from; all by default.
        group_key: whether a group counts as its best expert, or as the sum of its best two.
        scale: of every weight; 1 by default.
        expert_scales: fp32 [experts], each of which multiplies its expert's weights.
        expert_ids: int32 [tokens, top_k].
        expert_weights: fp32 [tokens, top_k].

    Returns:
        expert_ids and expert_weights, best first. The lowest id wins a tie.
    """
    arguments = (logits, bias, expert_scales, expert_ids, expert_weights, scale)
    options = (top_k, router, renormalize, groups, top_groups, group_key)
    result: tuple[T, T] = call(_ops.ROUTE, arguments, options, None, stream)
    return result
