"""The steps between a layer's GEMMs that treat each value alone, and the lookup that comes before the first."""

from typing import Literal

from tilewright import _ops
from tilewright._call import call
from tilewright._errors import ArgumentError
from tilewright._types import Activation, DType, Scale, T, Tensor


def activation(
    gate: T,
    up: Tensor,
    *,
    act: Activation | Literal["sigmoid"] = "silu",
    out: T | None = None,
    stream: int | None = None,
) -> T:
    """act(gate) * up.

    Args:
        gate: bf16 or fp16 [tokens, inter], or [tokens, heads, inter].
        up: as gate. The two may be slices of one tensor.
        act: the gate's activation.
        out: as gate. It may be either input.
    """
    result: T = call(_ops.ACTIVATION, (gate, up, out), (act,), None, stream)
    return result


def scale_add(
    x: T,
    y: Tensor | None = None,
    *,
    scales: Scale | None = None,
    scale_ids: Tensor | None = None,
    sigmoid: bool = False,
    out: T | None = None,
    stream: int | None = None,
) -> T:
    """x * the token's scale + y.

    Args:
        x: bf16 or fp16 [tokens, hidden], or [tokens, heads, hidden].
        y: as x, or None to add nothing. For a bias, give `bias.expand_as(x)`.
        scales: fp32 [tokens, 1], or one number for all. With `scale_ids` it is a table, [any length, 1].
        scale_ids: int32 [tokens], rows of scales.
        sigmoid: whether `scales` holds logits, whose sigmoids are the scales.
        out: as x. It may be x or y.
    """
    if sigmoid and (scales is None or scale_ids is not None):
        raise ArgumentError("scale_add: sigmoid needs scales, and no scale_ids")
    result: T
    if scale_ids is None:
        scale = "none" if scales is None else "sigmoid" if sigmoid else "token"
        result = call(_ops.SCALE_ADD, (x, y, scales, out), (scale,), None, stream)
    else:
        result = call(_ops.SCALE_ADD_TABLE, (x, y, scales, scale_ids, out), (), None, stream)
    return result


def softcap(logits: Tensor, cap: float | None, *, stream: int | None = None) -> None:
    """Replaces the logits by cap * tanh(logits / cap), in place.

    Args:
        logits: bf16, fp16 or fp32 [rows, vocab].
        cap: with None or 0 they stay as they are.
    """
    call(_ops.SOFTCAP, (logits, cap), (), None, stream)


def embedding(
    ids: Tensor,
    table: T,
    *,
    table_scale: Scale | None = None,
    dtype: DType | None = None,
    out: T | None = None,
    stream: int | None = None,
) -> T:
    """table[ids].

    Args:
        ids: int32 [tokens].
        table: bf16, fp16 or FP8 [any length, hidden].
        table_scale: with an FP8 table, fp32 [1], which multiplies its values.
        dtype: of the result, with an FP8 table: bf16 by default, or fp16.
        out: [tokens, hidden].
    """
    result: T = call(_ops.EMBEDDING, (ids, table, table_scale, out), (dtype,), None, stream)
    return result
