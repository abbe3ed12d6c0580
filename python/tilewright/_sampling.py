"""From logits to tokens and their log-probabilities."""

from tilewright import _ops
from tilewright._call import call
from tilewright._types import Output, T, Tensor, Workspace


def sample(
    logits: T,
    *,
    seeds: Tensor | int,
    positions: Tensor | int,
    temperatures: Tensor | float = 1.0,
    top_k: Tensor | int = 0,
    top_p: Tensor | float = 1.0,
    min_p: Tensor | float | None = None,
    penalties: Tensor | None = None,
    slots: Tensor | None = None,
    biases: Tensor | None = None,
    counts: Tensor | None = None,
    masks: Tensor | None = None,
    top: int = 0,
    top_counts: Tensor | int | None = None,
    spread: bool = True,
    tokens: T | None = None,
    logprobs: T | None = None,
    top_tokens: T | None = None,
    top_logprobs: T | None = None,
    workspace: Workspace | None = None,
    stream: int | None = None,
) -> tuple[T, ...]:
    """Draws a token from each row, after the biases, the penalties, temperature, top-k, top-p and min-p, in that order.

    A number stands for the same value in every row. A CUDA graph holds it fixed, so there give a tensor.

    Args:
        logits: bf16, fp16 or fp32 [rows, vocab].
        seeds: int64 [rows]. A draw's randomness depends on its seed and position alone, so give each request its own
            seed, and each of its steps another position.
        positions: int32 [rows].
        temperatures: fp32 [rows]; 0 is greedy.
        top_k: int32 [rows]; 0 keeps all.
        top_p: fp32 [rows]; 1 keeps all.
        min_p: fp32 [rows]; 0 keeps all.
        penalties: fp32 [rows, 3]: repetition, presence and frequency. It needs the next three.
        slots: int32 [rows], each row's own row of the next two, or -1 for none.
        biases: fp32 [any length, vocab], which are added to the logits.
        counts: int32, shaped as biases: how often a token was drawn, or -1 if it is only in the prompt. It is updated.
        masks: int32 [rows, ceil(vocab / 32)]. Token 32 j + i can be drawn only if bit i of word j is set.
        top: how many of the likeliest tokens to list, up to 32.
        top_counts: int32 [rows], for rows that want fewer than `top`. Their lists end in -1 and -inf.
        spread: whether a GPU gives each row many blocks, as a real vocabulary wants. That needs a workspace.
        tokens: int32 [rows].
        logprobs: fp32 [rows], each token's log-softmax of the logits as they were given.
        top_tokens: int32 [rows, top], the likeliest first.
        top_logprobs: fp32 [rows, top].

    Returns:
        tokens and logprobs; and with `top`, also top_tokens and top_logprobs.
    """
    if top and top_counts is None:
        top_counts = top
    arguments = (logits, temperatures, top_k, top_p, seeds, positions, min_p, penalties, slots, biases, counts,
                 top_counts, masks, tokens, logprobs, top_tokens, top_logprobs)  # fmt: skip
    result: tuple[T, ...] = call(_ops.SAMPLE, arguments, (top, spread), workspace, stream)
    return result


def score_tokens(
    logits: T,
    tokens: Tensor,
    *,
    top: int = 0,
    top_counts: Tensor | int | None = None,
    spread: bool = True,
    logprobs: T | None = None,
    top_tokens: T | None = None,
    top_logprobs: T | None = None,
    workspace: Workspace | None = None,
    stream: int | None = None,
) -> Output[T]:
    """The log-probability of a given token in each row, as for a prompt. The arguments are those of `sample`.

    Returns:
        logprobs; or with `top`, logprobs, top_tokens and top_logprobs.
    """
    if top and top_counts is None:
        top_counts = top
    arguments = (logits, tokens, top_counts, logprobs, top_tokens, top_logprobs)
    return call(_ops.SCORE_TOKENS, arguments, (top, spread), workspace, stream)
