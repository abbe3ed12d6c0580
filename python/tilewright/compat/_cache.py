"""The engines' KV caches, as the package's attention takes them."""

import torch

from tilewright import ArgumentError
from tilewright.compat._arguments import NARROW, check_tensor


def paged(name: str, cache: torch.Tensor, page_size: int = 1) -> torch.Tensor:
    """A cache of [slots, heads, values] as pages. One that has pages already must have them of that size."""
    if not isinstance(cache, torch.Tensor) or cache.dtype not in NARROW:
        check_tensor(name, cache, (), NARROW)
    if page_size == 1 and cache.ndim == 3:
        return cache.unsqueeze(1)
    shape = cache.shape
    if len(shape) != 4:
        check_tensor(name, cache, (3, 4))
    if page_size < 1 or (shape[1] != page_size if len(shape) == 4 else shape[0] % page_size != 0):
        raise ArgumentError(f"{name} has the shape {list(shape)}, which doesn't fit page_size={page_size}")
    return cache if len(shape) == 4 else cache.view(shape[0] // page_size, page_size, shape[1], shape[2])


def is_start_of(v: torch.Tensor, k: torch.Tensor) -> bool:
    """Whether V is a view of each key's first values, as in MLA, so that one read of the cache serves both."""
    # A traced tensor has no address. Reading V apart gives the same result.
    if torch.compiler.is_compiling() or v.data_ptr() != k.data_ptr():
        return False
    *v_rows, v_dim = v.shape
    *k_rows, k_dim = k.shape
    return bool(v_rows == k_rows and v_dim <= k_dim and v.stride() == k.stride() and v.dtype == k.dtype)


def constant_scale(value: float, like: torch.Tensor) -> torch.Tensor:
    # A fill, which a graph can capture; torch.tensor would copy from the host.
    return like.new_full((1,), value, dtype=torch.float32)
