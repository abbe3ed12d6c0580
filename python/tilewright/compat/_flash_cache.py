"""flash-attn's KV cache: which of its keys a sequence has, and appending to it.

Nothing here reads a tensor's values on the host. An index that is out of range stays so, for a kernel to report.
"""

from typing import Any, NamedTuple

import torch

import tilewright
from tilewright import ArgumentError
from tilewright.compat._arguments import (
    INDICES,
    REFUSALS,
    UNLIMITED,
    WIDE,
    check_device,
    check_shape,
    check_tensor,
    renamed,
)

_PADDING = -1
_OUT_OF_RANGE = -2
_WRITE_NAMES = {"slots": "cache_seqlens' slots", "positions": "cache_seqlens' rows of rotary_cos"}
_SLOT_NAMES = {"kv_lens": "cache_seqlens", "slots": "k", "block_table": "block_table or cache_batch_idx"}


class Rotary(NamedTuple):
    cos: torch.Tensor
    sin: torch.Tensor
    is_interleaved: bool
    moves_queries: bool  # whether each has a position of its own

    def table(self, q: torch.Tensor) -> torch.Tensor:
        check_tensor("rotary_cos", self.cos, (2,), WIDE)
        check_shape("rotary_sin", self.sin, self.cos.shape, "rotary_cos")
        check_device("rotary_sin", self.sin, "rotary_cos", self.cos)
        if 2 * self.cos.shape[1] > q.shape[3]:
            raise ArgumentError(f"rotary_cos has the shape {list(self.cos.shape)}, for heads of {q.shape[3]} values")
        return torch.cat([self.cos, self.sin], 1)


def _for_each_sequence(name: str, values: int | torch.Tensor, batch: int, cache: torch.Tensor) -> torch.Tensor:
    if isinstance(values, int):
        return cache.new_full((batch,), values, dtype=torch.int64)
    check_tensor(name, values, (1,), INDICES)
    check_shape(name, values, (batch,), "q")
    check_device(name, values, "k_cache", cache)
    return values.long()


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
) -> tuple[torch.Tensor, torch.Tensor]:
    """Writes k and v after each sequence's keys. Returns the queries, rotated if the keys are, and the new lengths."""
    batch, tokens, _, _ = k.shape
    if isinstance(lengths, int):
        if not 0 <= lengths < UNLIMITED:
            raise ArgumentError(f"cache_seqlens is {lengths}; expected a count of keys")
        lengths = k.new_full((batch,), lengths, dtype=torch.int32)
    slots = k.new_empty((batch, tokens), dtype=torch.int32)
    positions = None if rotary is None else torch.empty_like(slots)
    try:
        new_lengths = tilewright.append_slots(lengths, table, k_cache.shape[1], slots, positions=positions)
    except REFUSALS as error:
        raise renamed(error, _SLOT_NAMES) from None
    try:
        if rotary is None:
            tilewright.write_kv(k, v, slots, k_cache, v_cache)
            return q, new_lengths
        cos_sin = rotary.table(q)
        pairs: Any = "adjacent" if rotary.is_interleaved else "halves"
        q, k = (each.clone(memory_format=torch.contiguous_format) for each in (q, k))
        shares_positions = q.shape[1] == tokens and (rotary.moves_queries or tokens == 1)
        if not shares_positions:
            _rotate_apart(q, lengths, cos_sin, pairs, rotary.moves_queries)
        tilewright.rope(q if shares_positions else None, k, v, positions, cos_sin, slots, k_cache, v_cache, pairs=pairs)
        return q, new_lengths
    except REFUSALS as error:
        raise renamed(error, _WRITE_NAMES) from None


def _rotate_apart(q: torch.Tensor, first: torch.Tensor, cos_sin: torch.Tensor, pairs: Any, moves: bool) -> None:
    """In place, as keys that go to no slot."""
    batch, tokens, heads, dim = q.shape
    check_shape("cache_seqlens", first, (batch,), "q")
    positions = first[:, None] + torch.arange(tokens, device=q.device) * moves
    nowhere = q.new_full((batch, tokens), _PADDING, dtype=torch.int32)
    tilewright.rope(None, q, None, positions, cos_sin, nowhere, q.new_empty((1, 1, heads, dim)), None, pairs=pairs)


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
    keys = entries - starts[sequences] + pads[sequences]
    pages = sequences if table is None else table[sequences, 0].long()
    is_outside = (keys < 0) | (keys >= cache.shape[1])
    return starts, (pages * cache.shape[1] + keys).masked_fill(is_outside, _OUT_OF_RANGE)
