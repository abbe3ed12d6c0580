"""One layer's attention, with the arguments of transformers' AttentionInterface."""

from typing import Any, NoReturn

import torch

from tilewright._attention import attention, decode
from tilewright.transformers._mask import Mask, mask_of_nothing, mask_of_tensor
from tilewright.transformers._sequences import refuse

# Models pass on all sorts of keywords. These are the ones that would change the result.
_UNSUPPORTED = ("position_bias", "head_mask", "indices", "block_indices", "cache")
_SIXTEEN_BITS = (torch.bfloat16, torch.float16)


def attention_forward(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: Mask | torch.Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    softcap: float | None = None,
    s_aux: torch.Tensor | None = None,
    **others: Any,
) -> tuple[torch.Tensor, None]:
    """Takes [batch, heads, tokens, dim], and returns [batch, tokens, heads, v_dim]. `s_aux` is the sinks."""
    if dropout:
        raise refuse(f"dropout, which is {dropout} here: call model.eval()")
    if others.get("output_attentions"):
        raise refuse("output_attentions=True")
    for name in _UNSUPPORTED:
        if others.get(name) is not None:
            raise refuse(f"this model's {name}")
    mask = _mask_for(module, query, key, attention_mask, others)
    with torch.no_grad():
        out = _attend(query, key, value, mask, scaling, softcap, s_aux)
    if torch.is_grad_enabled():
        out = _NoGradient.apply(out, query, key, value, s_aux)
    return out, None


def _mask_for(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    given: Mask | torch.Tensor | None,
    others: dict[str, Any],
) -> Mask:
    sizes = (query.shape[0], query.shape[2], key.shape[2])
    if isinstance(given, Mask):
        if given.sizes != sizes:
            raise refuse(f"a mask of {given.sizes} rows, queries and keys in a layer that has {sizes}")
        mask = given.to(query.device)
    elif given is not None:
        mask = mask_of_tensor(given, sizes, query.device)
    elif (others.get("sliding_window") or sizes[2]) < sizes[2]:
        raise refuse("a sliding_window with no attention_mask")
    else:
        causal = others.get("is_causal")
        mask = mask_of_nothing(getattr(module, "is_causal", True) if causal is None else causal, sizes, query.device)
    packing = others.get("cu_seq_lens_q")
    if packing is not None:
        _require_packing(mask, packing)
    return mask


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _require_packing(mask: Mask, starts: torch.Tensor) -> None:
    if not torch.isin(starts.to(mask.sequences.q_starts), mask.sequences.q_starts).all():
        raise refuse("cu_seq_lens_q alone: pack with position_ids that restart, use_cache=False and no attention_mask")


def _attend(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    mask: Mask,
    scaling: float | None,
    softcap: float | None,
    sinks: torch.Tensor | None,
) -> torch.Tensor:
    batch, heads, q_length, head_dim = query.shape
    # Under autocast, RoPE and the cache leave some of the three in float32, which PyTorch's own attention rounds too.
    device_type = query.device.type
    dtype = torch.get_autocast_dtype(device_type) if torch.is_autocast_enabled(device_type) else value.dtype
    if dtype not in _SIXTEEN_BITS:
        raise refuse(f"{dtype}: load the model in bfloat16 or float16, or run it under torch.autocast")
    q = _with_dense_heads(query.to(dtype)).transpose(1, 2).reshape(batch * q_length, heads, head_dim)
    k, v, row_stride = _as_pages(_with_dense_heads(key.to(dtype)), _with_dense_heads(value.to(dtype)))
    sequences = mask.sequences
    options: dict[str, Any] = {
        "kv_starts": sequences.kv_starts,
        "slots": mask.slots(row_stride),
        "softmax_scale": scaling,
        "softcap": softcap or 0.0,
        "sinks": None if sinks is None else sinks.float().flatten(),
    }
    if sequences.q_starts.shape[0] == batch * q_length + 1:
        out = decode(q, k, v, **options)
    else:
        out = attention(q, k, v, sequences.q_starts, causal=sequences.causal, window=sequences.window, **options)
    return out.view(batch, q_length, heads, value.shape[3])


def _with_dense_heads(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if tensor.stride(3) == 1 else tensor.contiguous()


def _as_pages(key: torch.Tensor, value: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, int]:
    """Views the whole batch's keys and values as pages of one token, in which rows begin a fixed number apart.

    A page of a whole row would be the plainer view, but a page's size is compiled in, and rows grow at every step.
    """
    row_stride = _row_stride(key)
    if row_stride is None or row_stride != _row_stride(value):
        key, value = (each.clone(memory_format=torch.contiguous_format) for each in (key, value))
        row_stride = key.shape[1] * key.shape[2]
    return _pages(key, row_stride), _pages(value, row_stride), row_stride


def _row_stride(cache: torch.Tensor) -> int | None:
    if cache.shape[0] == 1:
        return 0
    rows, tokens = cache.stride(0), cache.stride(2)
    return int(rows // tokens) if tokens > 0 and rows % tokens == 0 else None


def _pages(cache: torch.Tensor, row_stride: int) -> torch.Tensor:
    batch, heads, length, dim = cache.shape
    token_stride = cache.stride(2)
    shape = ((batch - 1) * row_stride + length, 1, heads, dim)
    return cache.as_strided(shape, (token_stride, token_stride, cache.stride(1), 1))


class _NoGradient(torch.autograd.Function):  # type: ignore[misc]
    """Lets a model run outside torch.no_grad(), and keeps a backward pass from silently skipping attention."""

    @staticmethod
    def forward(_: object, out: torch.Tensor, *inputs: torch.Tensor | None) -> torch.Tensor:
        return out.clone()

    @staticmethod
    def backward(_: object, gradient: torch.Tensor) -> NoReturn:
        raise refuse("training: it has no backward pass")
