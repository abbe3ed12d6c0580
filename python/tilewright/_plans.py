"""The plans that this process has prepared. None is ever destroyed, since a captured graph may hold its kernels."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from tilewright import _core
from tilewright._description import Keys, spelled
from tilewright._devices import reopen, slow_calls
from tilewright._errors import ArgumentError, ArgumentTypeError
from tilewright._logs import logger

_LARGEST_SIZE = 1 << 30
# Lengths only steer the choice of configs, so they are rounded more coarsely than the sizes that set the workspace.
_SHORTEST_KV_BOUND = 256
_KV_GROWTH = 4


@dataclass(frozen=True)
class Plan:
    """A prepared plan.

    Attributes:
        device: the name of its device.
        problem: its problem line, as `tilewright tune` and `tilewright check` take it.
        workspace_bytes: what its kernels need.
        buckets: for each range of sizes, its limit, tier, rung and config.
    """

    device: str
    problem: str
    workspace_bytes: int
    buckets: tuple[tuple[int, str, str, str], ...]


class Bounds(NamedTuple):
    """The run-time sizes of a call, or the largest that a plan serves."""

    tokens: int = 0
    sequences: int = 0
    kv_len: int = 0


class Prepared(NamedTuple):
    bounds: Bounds
    native: _core.Plan
    public: Plan


class _Warmup(threading.local):
    bounds = Bounds()
    used: list[Plan] | None = None


_warmup = _Warmup()
_all: list[Plan] = []
# By device and fixed keys. Each plan in a list covers those before it.
_families: dict[tuple[str, str], list[Prepared]] = {}


def plans() -> list[Plan]:
    """Every plan that this process has prepared, oldest first."""
    return list(_all)


def plans_in_use() -> list[Plan]:
    """Those that `tune` has not replaced."""
    return [each.public for each in _in_use()]


def native_plan(device: str, problem: str) -> _core.Plan | None:
    return next(
        (each.native for each in _in_use() if (each.public.device, each.public.problem) == (device, problem)), None
    )


def prepare_again(device_name: str) -> None:
    """Replaces a device's plans by ones with today's tuned configs. The old ones stay valid."""
    with slow_calls:
        device = reopen(device_name)
        try:
            for family in list(_families.values()):
                for place, (bounds, _, old) in enumerate(family):
                    if old.device == device_name:
                        family[place] = _prepared(device, old.problem, bounds)
        finally:
            _core.forget_routes()


def warmup(run: Callable[[], object], *, tokens: int = 0, sequences: int = 0, kv_len: int = 0) -> list[Plan]:
    """Calls `run`, and prepares each call that it makes on this thread for at least these sizes.

    Later calls within those sizes prepare nothing, if they are alike in all else: device, dtypes, options, fixed
    extents and layout. The tensors that `run` uses may be as small as you like.

    Args:
        run: a function of no arguments, such as a small step of a model.
        tokens: the maximum tokens or rows of a call. `decode` goes by `sequences` instead.
        sequences: the maximum sequences of a call.
        kv_len: the maximum keys that `block_table` has room for in a row, or the length of `slots` or
            of unpaged keys.

    Returns:
        The plans that serve those calls.
    """
    if not callable(run):
        raise ArgumentTypeError(f"warmup: run is of type {type(run).__name__}; expected a function")
    bounds = Bounds(tokens, sequences, kv_len)
    for name, size in bounds._asdict().items():
        if not isinstance(size, int) or not 0 <= size <= _LARGEST_SIZE:
            raise ArgumentError(f"warmup: {name} is {size!r}; expected an integer from 0 to {_LARGEST_SIZE}")
    outer_bounds, outer_used = _warmup.bounds, _warmup.used
    used: list[Plan] = []
    _warmup.bounds, _warmup.used = _largest(bounds, outer_bounds), used
    _core.count_warmups(1)
    try:
        run()
    finally:
        _core.count_warmups(-1)
        _warmup.bounds, _warmup.used = outer_bounds, outer_used
    if outer_used is not None:
        outer_used.extend(used)
    return list(dict.fromkeys(used))


class Family(NamedTuple):
    """A call, as one of those that differ only in their run-time sizes."""

    device: _core.Device
    keys: Keys
    sizes: Keys
    rows: str  # the size that `Bounds.tokens` stands for
    rows_per_token: int = 1

    def find(self) -> Prepared | None:
        """The smallest plan that serves the call."""
        needed = self._needed()
        return next((_noted(each) for each in self._plans() if _largest(needed, each.bounds) == each.bounds), None)

    def plan(self, line_for: Callable[[Keys], str]) -> Prepared:
        """`line_for` gives the call's problem line with other sizes."""
        if found := self.find():
            return found
        with slow_calls:
            return self.find() or _noted(self._prepare(line_for))

    def limits(self, bounds: Bounds) -> Keys:
        """The largest sizes of the tensors that a plan with these bounds serves."""
        limits = self._named(bounds)
        if 0 < bounds.kv_len < _LARGEST_SIZE:
            limits["entries"] = bounds.kv_len // (
                self.keys["page"] if self.keys.get("index", "table") == "table" else 1
            )
        return limits

    def _prepare(self, line_for: Callable[[Keys], str]) -> Prepared:
        family = self._plans()
        tokens, sequences, kv_len = self._needed()
        kv_len = _round_up(kv_len, _SHORTEST_KV_BOUND, _KV_GROWTH) if "kv_len" in self.sizes else 0
        rounded = Bounds(_round_up(tokens), _round_up(sequences), kv_len)
        # Otherwise sizes that grow in turn would need a plan for each combination.
        bounds = _largest(rounded, family[-1].bounds) if family else rounded
        family.append(_prepared(self.device, line_for(self._named(bounds)), bounds))
        return family[-1]

    def _named(self, bounds: Bounds) -> Keys:
        return {name: bound for name, bound in zip(self._names(), bounds, strict=True) if name in self.sizes}

    def _names(self) -> tuple[str, str, str]:
        return self.rows, "sequences", "kv_len"

    def _needed(self) -> Bounds:
        # A bound that the op doesn't have must not cost a new plan.
        warm = self._named(
            _warmup.bounds._replace(tokens=min(_warmup.bounds.tokens * self.rows_per_token, _LARGEST_SIZE))
        )
        return Bounds(*(max(self.sizes.get(name, 0), warm.get(name, 0)) for name in self._names()))

    def _plans(self) -> list[Prepared]:
        return _families.setdefault((self.device.name, spelled(self.keys)), [])


def _prepared(device: _core.Device, line: str, bounds: Bounds) -> Prepared:
    native = device.prepare(line)
    public = Plan(device.name, native.problem, native.workspace_bytes, tuple(bucket[:4] for bucket in native.buckets))
    _all.append(public)
    logger.info("prepared %s on %s", public.problem, device.name)
    return Prepared(bounds, native, public)


def _in_use() -> list[Prepared]:
    return [each for family in list(_families.values()) for each in family]


def _noted(prepared: Prepared) -> Prepared:
    if _warmup.used is not None:
        _warmup.used.append(prepared.public)
    return prepared


def _largest(a: Bounds, b: Bounds) -> Bounds:
    return Bounds(*map(max, a, b))


def _round_up(size: int, bound: int = 1, growth: int = 2) -> int:
    while bound < size:
        bound *= growth
    return bound
