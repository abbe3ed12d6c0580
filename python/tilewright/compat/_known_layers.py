"""Remembers the arguments of `moe` that a layer's weights and settings came to, so that a later call only checks them.

Working them out takes as long as the call itself. A layer is forgotten when any of its tensors dies.
"""

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

import tilewright
from tilewright import PackedWeights, _ops
from tilewright._gemm import _packed_layer
from tilewright.compat import _repacked

_OP = _ops.ROUTED_MOE
_OPERANDS = [each.name for each in _OP.signature.operands]
_IDS_AT = _OPERANDS.index("expert_ids")
_MATRICES = ("gate", "up", "down")
_PACKING_KEYS = ("weights", "group", "zeros", "dtype", "inter", "hidden")

_is_compiling, _is_tracing = torch.compiler.is_dynamo_compiling, torch._C._is_tracing
_dispatch_modes = torch._C._len_torch_dispatch_stack


@dataclass(slots=True)
class KnownLayer:
    """It holds only aliases, which don't keep the caller's tensors alive."""

    settings: tuple[object, ...]
    ids: list[int]
    # For each tensor: its place among the layer's, an alias, its dtype, requires_grad, and whether it was repacked.
    watched: list[tuple[int, torch.Tensor, torch.dtype, bool, bool]]
    repacks: int | None  # the count at which its packed weights were current
    before_routing: tuple[object, ...]
    after_out: tuple[object, ...]
    options: tuple[object, ...]
    references: list[weakref.ref[torch.Tensor]]

    def run(self, x: torch.Tensor, ids: torch.Tensor, weights: torch.Tensor, out: torch.Tensor | None) -> torch.Tensor:
        return _OP.run((x, *self.before_routing, ids, weights, out, *self.after_out), self.options, None, None)


_layers: dict[int, KnownLayer] = {}


def find(tensors: Sequence[Any], settings: tuple[object, ...]) -> KnownLayer | None:
    """`tensors` are all the layer's, from w1 on, and may be None."""
    if _is_compiling() or _dispatch_modes() or _is_tracing():
        return None
    layer = _layers.get(id(tensors[0]))
    if layer is None or layer.ids != [*map(id, tensors)] or layer.settings != settings:
        return None
    if layer.repacks is not None and layer.repacks != _repacked.count:
        return None
    for place, alias, dtype, requires_grad, was_repacked in layer.watched:
        # Assigning to `.data` changes a tensor under its id.
        tensor = tensors[place]
        if not tensor.is_set_to(alias) or tensor.dtype is not dtype or tensor.requires_grad is not requires_grad:
            return None
        if was_repacked and not _repacked.is_marked(tensor):
            return None
    return layer


def remember(tensors: Sequence[Any], settings: tuple[object, ...], arguments: dict[str, Any]) -> None:
    """`arguments` are those of a call of `moe` that succeeded, without x, the routing and out."""
    if _is_compiling() or _dispatch_modes() or _is_tracing():
        return
    _layers.pop(id(tensors[0]), None)
    given = {place: tensor for place, tensor in enumerate(tensors) if tensor is not None}
    if not all(isinstance(tensor, torch.Tensor) for tensor in given.values()):
        return
    read = {_storage(value) for value in arguments.values() if isinstance(value, torch.Tensor)}
    # A copy would miss a write to what it was made from.
    storages = [*map(_storage, given.values())]
    if not read <= set(storages):
        return
    # Nor would a write show in a storage that is both repacked and read as it is.
    is_packed = isinstance(arguments["gate"], PackedWeights)
    if is_packed and any(storages.count(each) > 1 for each in read):
        return
    repacked = {place for place, tensor in given.items() if _storage(tensor) not in read}
    if not all(_repacked.is_marked(given[place]) for place in repacked):
        return

    values: dict[str, Any] = {**(tilewright.moe.__kwdefaults__ or {}), **arguments}
    if is_packed:
        *data, keys = _packed_layer(values["gate"], values["up"], values["down"], None)
        values |= dict(zip((*_MATRICES, *_PACKING_KEYS), (*data, *keys), strict=True))
    operands = tuple(_alias(values.get(name)) for name in _OPERANDS)
    forget = _forgetter(id(tensors[0]))
    _layers[id(tensors[0])] = KnownLayer(
        # The caller may change a list.
        tuple(list(each) if isinstance(each, list) else each for each in settings),
        [*map(id, tensors)],
        [(place, each.detach(), each.dtype, each.requires_grad, place in repacked) for place, each in given.items()],
        _repacked.count if is_packed else None,
        operands[1:_IDS_AT],
        operands[_OPERANDS.index("out") + 1 :],
        tuple(values.get(each.name) for each in _OP.signature.options),
        [weakref.ref(tensor, forget) for tensor in given.values()],
    )


def _storage(tensor: torch.Tensor) -> int:
    """Unlike its address, this leaves a storage marked."""
    return int(tensor.untyped_storage()._cdata)


def _alias(tensor: torch.Tensor | None) -> torch.Tensor | None:
    if tensor is None:
        return None
    return tensor.detach().requires_grad_() if tensor.requires_grad else tensor.detach()


def _forgetter(key: int) -> Callable[[object], object]:
    """Apart, so that the callback holds no tensor."""
    layers = _layers
    return lambda _: layers.pop(key, None)
