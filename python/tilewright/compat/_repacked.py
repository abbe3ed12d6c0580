"""Keeps what was made from an engine's weights for as long as they live, and makes it again once they are written.

A version counter misses writes through `.data`, which is how both engines load new weights, and a tensor from inference
mode has none. So a storage is also marked as copy-on-write. It has no other owner, so nothing is ever copied: PyTorch
just drops the mark when any view of the storage is about to be written.
"""

import weakref
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

R = TypeVar("R")

is_marked = torch._C._is_cow_tensor
# Of the times that storages were marked. While it stands, one that is still marked has not been written.
count = 0


@dataclass(eq=False)
class _Contents:
    """Stands for what a storage holds between two writes."""

    is_marked: bool = False


@dataclass
class _Entry:
    made: Any
    states: list[object]
    layouts: list[object]
    # They remove the entry when a tensor dies, which is before another can take its id.
    references: list[weakref.ref[torch.Tensor]]


_contents: weakref.WeakKeyDictionary[Any, _Contents] = weakref.WeakKeyDictionary()
_entries: dict[Hashable, _Entry] = {}


def cached(tensors: Sequence[torch.Tensor], settings: Hashable, make: Callable[[R | None], R]) -> R:
    """What `make` returns for these tensors. It gets any outdated result of the same shape, to reuse its memory."""
    global count
    key = (settings, *map(id, tensors))
    entry, states = _entries.get(key), [_state(tensor) for tensor in tensors]
    if entry is not None and entry.states == states:
        kept: R = entry.made
        return kept
    on_gpu = tensors[0].is_cuda
    # A capture runs nothing, so its result is of use to that graph alone.
    if on_gpu and torch.cuda.is_current_stream_capturing():
        return make(None)
    contents = [_contents[tensor.untyped_storage()] for tensor in tensors]
    layouts: list[object] = [(tensor.shape, tensor.device) for tensor in tensors]
    # Inference mode would forbid the later writes.
    with torch.inference_mode(False), torch.no_grad():
        made = make(entry.made if entry is not None and entry.layouts == layouts else None)
    count += 1
    # Taking their addresses has dropped the marks.
    for tensor, each in zip(tensors, contents, strict=True):
        each.is_marked = _mark(tensor)
    if any(tensor.is_inference() and not each.is_marked for tensor, each in zip(tensors, contents, strict=True)):
        _entries.pop(key, None)
        return made
    if on_gpu:
        # The next call may be on another stream.
        torch.cuda.current_stream(tensors[0].device).synchronize()
    forget = _forgetter(key)
    _entries[key] = _Entry(made, states, layouts, [weakref.ref(tensor, forget) for tensor in tensors])
    return made


def _forgetter(key: Hashable) -> Callable[[object], object]:
    """Apart, so that the callback holds no tensor."""
    entries = _entries
    return lambda _: entries.pop(key, None)


def _state(tensor: torch.Tensor) -> object:
    storage = tensor.untyped_storage()
    contents = _contents.get(storage)
    if contents is None or (contents.is_marked and not is_marked(tensor)):
        contents = _contents[storage] = _Contents()
    # Assigning to `.data` can change the view, and leaves the version as it was.
    version = None if tensor.is_inference() else tensor._version
    return contents, version, tensor.storage_offset(), tensor.shape, tensor.stride()


def _mark(tensor: torch.Tensor) -> bool:
    """Memory that PyTorch only borrows, such as a mapped file's, cannot be marked."""
    try:
        torch._lazy_clone(tensor)
    except RuntimeError:
        return False
    return bool(is_marked(tensor))
