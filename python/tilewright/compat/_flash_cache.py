"""flash-attn's KV cache: which of its keys a sequence has, and appending to it.

Nothing here reads a tensor's values on the host. An index that is out of range stays so, for a kernel to report.
"""

from typing import Any, NamedTuple

import torch

import tilewright
from tilewright import ArgumentError
from tilewright.compat._arguments import INDICES, WIDE, check_device, check_shape, check_tensor, with_names

_PADDING = -1
_OUT_OF_RANGE = -2
_NAMES = {"slots": "cache_seqlens' slots", "positions": "cache_seqlens' rows of rotary_cos"}
_rope = with_names(tilewright.rope, **_NAMES)
_write_kv = with_names(tilewright.write_kv, **_NAMES)


class Rotary(NamedTuple):
    cos: torch.Tensor
    sin: torch.Tensor
    is_interleaved: bool
    moves_queries: bool  # whether each has a position of its own

    def rotate(
        self, k: torch.Tensor, v: torch.Tensor | None, positions: torch.Tensor, *destination: Any
    ) -> torch.Tensor:
        """Gives a rotated copy of k, which it also writes with v to `destination`: the slots and the two caches."""
        positions = positions.flatten()
        rows = positions.clamp(0, self.cos.shape[0] - 1)
        # Joining the whole tables would copy them at each call.
        table = torch.cat([self.cos[rows], self.sin[rows]], 1)
        own = torch.arange(rows.shape[0], device=rows.device).masked_fill(rows != positions, _OUT_OF_RANGE)
        rotated = k.clone(memory_format=torch.contiguous_format)
        pairs: Any = "adjacent" if self.is_interleaved else "halves"
        _rope(None, rotated.flatten(0, 1), v, own, table, *destination, pairs=pairs)
        return rotated

    def check(self, q: torch.Tensor) -> None:
        check_tensor("rotary_cos", self.cos, (2,), WIDE)
        check_shape("rotary_sin", self.sin, self.cos.shape, "rotary_cos")
        check_device("rotary_cos", self.cos, "q", q)
        check_device("rotary_sin", self.sin, "q", q)
        if self.cos.numel() == 0 or 2 * self.cos.shape[1] > q.shape[3]:
            raise ArgumentError(f"rotary_cos has the shape {list(self.cos.shape)}, for heads of {q.shape[3]} values")


def _for_each_sequence(name: str, values: int | torch.Tensor, batch: int, cache: torch.Tensor) -> torch.Tensor:
    if isinstance(values, int):
        return cache.new_full((batch,), values, dtype=torch.int64)
    check_tensor(name, values, (1,), INDICES)
    check_shape(name, values, (batch,), "q")
    check_device(name, values, "k_cache", cache)
    return values.long()


def _slots(
    cache: torch.Tensor, table: torch.Tensor | None, sequences: torch.Tensor, keys: torch.Tensor
) -> torch.Tensor:
    """Where these keys of these sequences lie. With no table, a sequence's page has its own number."""
    page = max(cache.shape[1], 1)
    width = 1 if table is None else table.shape[1]
    pages = sequences if table is None or width == 0 else table[sequences, (keys // page).clamp(0, width - 1)].long()
    is_outside = (keys < 0) | (keys >= width * cache.shape[1]) | (pages < 0)
    return (pages * page + keys % page).masked_fill(is_outside, _OUT_OF_RANGE)


def _check_table(table: torch.Tensor | None, batch: int, cache: torch.Tensor) -> None:
    if table is not None:
        name = "block_table or cache_batch_idx"
        check_tensor(name, table, (2,), INDICES)
        check_shape(name, table, (batch, table.shape[1]), "q")
        check_device(name, table, "k_cache", cache)


def append(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    k_cache: torch.Tensor,
    v_cache: torch.Tensor,
    lengths: int | torch.Tensor,
    table: torch.Tensor | None,
    rotary: Rotary | None,
) -> torch.Tensor:
    """Writes k and v after each sequence's keys. Returns the queries, rotated if the keys are."""
    batch, tokens, heads, dim = q.shape
    check_shape("k", k, (batch, k.shape[1], k_cache.shape[2], dim), "q and k_cache")
    check_shape("v", v, (*k.shape[:3], v_cache.shape[3]), "k and v_cache")
    _check_table(table, batch, k_cache)
    first = _for_each_sequence("cache_seqlens", lengths, batch, k_cache)[:, None]
    positions = first + torch.arange(k.shape[1], device=first.device)
    slots = _slots(k_cache, table, torch.arange(batch, device=first.device)[:, None], positions).flatten()
    if rotary is None:
        _write_kv(k.flatten(0, 1), v.flatten(0, 1), slots, k_cache, v_cache)
        return q
    rotary.check(q)
    of_queries = first + torch.arange(tokens, device=first.device) * rotary.moves_queries
    nowhere = q.new_full((batch * tokens,), _PADDING, dtype=torch.int32), q.new_empty((1, 1, heads, dim)), None
    q = rotary.rotate(q, None, of_queries, *nowhere)
    rotary.rotate(k, v.flatten(0, 1), positions, slots, k_cache, v_cache)
    return q


def keys_of_cache(
    batch: int,
    k_cache: torch.Tensor,
    v_cache: torch.Tensor,
    lengths: int | torch.Tensor | None,
    left_pads: torch.Tensor | None,
    table: torch.Tensor | None,
    options: dict[str, Any],
) -> tuple[torch.Tensor, torch.Tensor]:
    """The k and v for `attention`. It adds their index to `options`."""
    if table is None and k_cache.shape[0] > batch:
        k_cache, v_cache = k_cache[:batch], v_cache[:batch]
    if lengths is None or isinstance(lengths, int):
        _check_table(table, batch, k_cache)
        room = k_cache.shape[1] * (1 if table is None else table.shape[1])
        lengths = room if lengths is None else lengths
        if not 0 <= lengths <= room:
            raise ArgumentError(f"cache_seqlens comes to {lengths} keys, but the cache has room for {room}")
        if table is None and left_pads is None:
            options["index"] = "dense"
            return k_cache[:, :lengths], v_cache[:, :lengths]
        lengths = k_cache.new_full((batch,), lengths, dtype=torch.int32)
    if left_pads is not None:
        options["kv_starts"], options["slots"] = _unpadded(batch, k_cache, lengths, left_pads, table)
    elif table is None:
        options["index"], options["kv_lens"] = "batched", lengths
    else:
        options["block_table"], options["kv_lens"] = table, lengths
    return k_cache, v_cache


def _unpadded(
    batch: int, cache: torch.Tensor, lengths: torch.Tensor, left_pads: torch.Tensor, table: torch.Tensor | None
) -> tuple[torch.Tensor, torch.Tensor]:
    """The starts and the list of the slots that follow each sequence's padding."""
    _check_table(table, batch, cache)
    pads = _for_each_sequence("cache_leftpad", left_pads, batch, cache)
    counts = _for_each_sequence("cache_seqlens", lengths, batch, cache) - pads
    starts = torch.nn.functional.pad(counts.cumsum(0), (1, 0))
    entries = torch.arange(batch * cache.shape[1], device=cache.device)
    sequences = torch.searchsorted(starts[1:], entries, right=True).clamp(max=batch - 1)
    return starts, _slots(cache, table, sequences, entries - starts[sequences] + pads[sequences])
