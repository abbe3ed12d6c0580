"""Turns a mask into the batch of sequences that the kernels take.

The kernels have no mask. A sequence is a run of queries and a list of keys, and a query sees either all those keys, or
those up to its own within a window. Padding, chunks, packing and a static cache's empty end all come down to choosing
the runs and the lists, so one algorithm serves them all. It goes by what the mask says, not by how it was made.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import torch

from tilewright._errors import UnsupportedError

# Only a mask that makes a sequence of nearly every query, over a long context, comes near this.
_MAX_LISTED_KEYS = 1 << 28


def refuse(what: str) -> UnsupportedError:
    return UnsupportedError(f'attn_implementation="tilewright" does not support {what}; use "sdpa" or "eager"')


@dataclass(frozen=True)
class Spans:
    """What each query sees: `keys[first:end]`. The queries are those of all rows of the batch, end to end."""

    keys: torch.Tensor  # row * kv_length + position, of the keys that any query sees
    first: torch.Tensor
    end: torch.Tensor


@dataclass(frozen=True)
class Sequences:
    q_starts: torch.Tensor
    kv_starts: torch.Tensor
    keys: torch.Tensor  # row * kv_length + position, for each sequence's keys in turn
    causal: bool
    window: int


def spans_of_mask(slabs: Iterable[torch.Tensor]) -> Spans:
    """Reads a boolean mask [batch, queries, keys], which comes a few queries at a time. The result is on the host."""
    summaries, seen = [], None
    for slab in slabs:
        cells = slab.view(torch.uint8)
        last = cells.shape[2] - 1 - cells.flip(2).argmax(2)
        summaries.append(torch.stack([cells.argmax(2), last, cells.sum(2)]))
        seen = cells.amax(1) if seen is None else seen | cells.amax(1)
    assert seen is not None
    first, last, count = torch.cat(summaries, 2).cpu()
    seen = seen.cpu()
    # Keys that nobody sees are left out of the lists, so they don't break a span.
    seen_so_far = seen.flatten().cumsum(0).view(seen.shape)
    first = (seen_so_far.gather(1, first) - 1).where(count > 0, 0)
    end = seen_so_far.gather(1, last).where(count > 0, 0)
    if not torch.equal(end - first, count):
        raise refuse("an attention_mask in which a query skips keys that other queries see")
    return Spans(seen.flatten().nonzero().flatten(), first.flatten(), end.flatten())


def spans_without_mask(batch: int, q_length: int, kv_length: int, causal: bool) -> Spans:
    first = _range(batch).repeat_interleave(q_length) * kv_length
    count = _range(kv_length - q_length + 1, kv_length + 1).repeat(batch) if causal else kv_length
    return Spans(_range(batch * kv_length), first, first + count)


def sequences_of(spans: Spans, min_keys: int, device: torch.device) -> Sequences:
    """The fewest sequences that show each query its span. Their list of keys is padded to `min_keys`."""
    causal_starts, window = _causal_starts(spans)
    full_starts = _full_starts(spans)
    causal = len(causal_starts) <= len(full_starts)
    q_starts = _with_total(causal_starts if causal else full_starts, len(spans.first))

    first = spans.first[q_starts[:-1]]
    lengths = spans.end[q_starts[1:] - 1] - first
    total = int(lengths.sum())
    if total > max(_MAX_LISTED_KEYS, min_keys):
        raise refuse(f"an attention_mask this irregular: it makes {len(lengths)} sequences with {total} keys")
    kv_starts = _with_total(lengths.cumsum(0) - lengths, total)
    keys = spans.keys.new_zeros(max(total, min_keys))
    keys[:total] = spans.keys[_range(total) + (first - kv_starts[:-1]).repeat_interleave(lengths)]
    return Sequences(
        q_starts.to(device, torch.int32),
        kv_starts.to(device, torch.int32),
        keys.to(device),
        causal,
        window if causal else 0,
    )


def _causal_starts(spans: Spans) -> tuple[torch.Tensor, int]:
    """Where sequences must start if each query sees one new key, and the window that they need."""
    count = spans.end - spans.first
    widest = int(count.max())
    advances = (spans.end.diff() == 1) & (count[:-1] > 0)
    grows = advances & (spans.first.diff() == 0)
    # With spans of one key, as in the rows of a batch of first tokens, a window would only cost another binary.
    slides = advances & (count[:-1] == widest) & (count[1:] == widest) & (widest > 1)
    stays_empty = (count[:-1] == 0) & (count[1:] == 0)
    return _starts(grows | slides | stays_empty), widest if slides.any() else 0


def _full_starts(spans: Spans) -> torch.Tensor:
    """Where sequences must start if each query sees all the keys."""
    starts = _starts((spans.first.diff() == 0) & (spans.end.diff() == 0))
    queries = len(spans.first)
    place_in_run = _range(queries) - starts.repeat_interleave(_with_total(starts, queries).diff())
    # A sequence that has keys may not have more queries than keys.
    count = spans.end - spans.first
    return (place_in_run % count.where(count > 0, queries) == 0).nonzero().flatten()


def _starts(continues: torch.Tensor) -> torch.Tensor:
    return torch.cat([continues.new_ones(1), ~continues]).nonzero().flatten()


def _with_total(starts: torch.Tensor, total: int) -> torch.Tensor:
    return torch.cat([starts, starts.new_tensor([total])])


def _range(*bounds: int) -> torch.Tensor:
    # The caller may have made a GPU the default device.
    return torch.arange(*bounds, device="cpu")
