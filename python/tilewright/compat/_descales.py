"""vLLM's scales for an FP8 cache, as the one value for K and the one for V that the kernels take."""

from typing import Any

import torch

from tilewright import ArgumentError
from tilewright.compat._arguments import FP8, HALF, WIDE, check_device, check_shape, check_tensor
from tilewright.compat._cache import constant_scale

_SINGLE_SHAPES = ((), (1,))


def expanded_scale(descale: Any) -> torch.Tensor | None:
    """The layer's one scale, if the descale expands it as vLLM does. That saves making a view."""
    base = getattr(descale, "_base", None)
    is_one = base is not None and base.shape in _SINGLE_SHAPES and base.dtype is descale.dtype is torch.float32
    return base if is_one else None


def fold_descales(
    q: torch.Tensor,
    k: torch.Tensor,
    out: torch.Tensor,
    starts: torch.Tensor,
    q_descale: torch.Tensor | None,
    k_descale: torch.Tensor | None,
) -> tuple[torch.Tensor, torch.Tensor]:
    """The 16-bit queries and the one scale of the keys that together give the same scores."""
    if q.dtype in FP8:
        q = q.to(out.dtype if out.dtype in HALF else torch.bfloat16)
    scale, ratios = split_descale("k_descale", k_descale, q, k, starts)
    if q_descale is not None:
        q_scale, q_ratios = split_descale("q_descale", q_descale, q, k, starts)
        check_device("q_descale", q_scale, "k_descale", scale)
        scale = scale * q_scale
        if q_ratios is not None:
            ratios = q_ratios if ratios is None else ratios * q_ratios
    return q if ratios is None else (q * ratios).to(q.dtype), scale


def split_descale(
    name: str, descale: torch.Tensor | None, q: torch.Tensor, k: torch.Tensor, starts: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor | None]:
    """One scale and, unless the descale is a broadcast of that, the ratio to it of each row and head of q."""
    if descale is None:
        return constant_scale(1, q), None
    check_tensor(name, descale, (), WIDE)
    count = descale.numel()
    if count == 0:
        return constant_scale(1, q), None
    first = descale if descale.dim() == 0 else descale.as_strided((), ())
    if first.dtype is not torch.float32:
        first = first.float()
    if count == 1 or not any(descale.stride()) or _is_broadcast(descale):
        return first, None
    check_shape(name, descale, (starts.shape[0] - 1, k.shape[2]), "cu_seqlens_q and k")
    check_device(name, descale, "q", q)
    check_device("cu_seqlens_q", starts, "q", q)
    # The first sequence may be padding, whose descale is anything.
    first = torch.where(first.isfinite() & (first > 0), first, 1)
    rows = torch.arange(q.shape[0], dtype=torch.int32, device=q.device)
    # The last row of ratios is for padding, which must keep its values.
    ratios = torch.nn.functional.pad(descale / first, (0, 0, 0, 1), value=1)
    of_rows = ratios[torch.searchsorted(starts[1:], rows, right=True)]
    return first, of_rows.repeat_interleave(q.shape[1] // k.shape[2], 1)[..., None]


def _is_broadcast(tensor: torch.Tensor) -> bool:
    return all(size == 1 or stride == 0 for size, stride in zip(tensor.shape, tensor.stride(), strict=True))


def single_scale(name: str, scale: torch.Tensor | None, q: torch.Tensor) -> torch.Tensor:
    if scale is None:
        return constant_scale(1, q)
    check_tensor(name, scale, dtypes=WIDE)
    if scale.numel() != 1:
        raise ArgumentError(f"{name} has {scale.numel()} values; expected 1")
    return (scale if scale.dim() <= 1 else scale.view(1)).float()
