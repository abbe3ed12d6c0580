"""The extension, from python/extension."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

def version() -> str: ...
def device_names() -> list[str]: ...
def set_log_function(function: Callable[[int, str], None] | None, /) -> None: ...
def stop_thread_pool() -> None: ...
def describe_ops() -> dict[str, list[tuple[Any, ...]]]: ...
def count_warmups(change: int, /) -> None: ...
def forget_routes() -> None: ...

class Plan:
    @property
    def problem(self) -> str: ...
    @property
    def workspace_bytes(self) -> int: ...
    @property
    def buckets(self) -> list[tuple[int, str, str, str, str, list[tuple[str, str, str]]]]: ...

class Device:
    def __init__(self, name: bytes, /) -> None: ...
    @property
    def name(self) -> str: ...
    @property
    def fp8_format(self) -> str: ...
    def check_indices(self) -> None: ...
    def derive(
        self, op: str, settings: str, tensors: dict[int, Any], /
    ) -> tuple[str, str, str, dict[int, tuple[tuple[Any, ...], str, list[int]]]]: ...
    def prepare(self, problem: str, /) -> Plan: ...

class Adaptation:
    def __init__(
        self,
        batch_rank: int,
        casts: Sequence[int],
        batched: Sequence[tuple[int, bool, bool]],
        numbers: Sequence[tuple[int, str, int, bool]],
        flat_caches: Sequence[int],
        /,
    ) -> None: ...

class Route:
    def __init__(
        self,
        plan: Plan,
        varying_dims: Sequence[int],
        rows: tuple[int, int],
        written: Sequence[int],
        returned: Sequence[int],
        limits: Sequence[tuple[int, int, int]],
        allocated: Sequence[tuple[int, Callable[[Any], object], bool]],
        unwanted: Sequence[tuple[int, str, int]],
        broadcast: Sequence[tuple[int, Sequence[int]]],
        allocate_workspace: Callable[[int], object] | None,
    ) -> None: ...

class _Planner(Protocol):
    def adapt(self, place: str, is_torch: bool, views: list[Any], options: tuple[object, ...], /) -> Adaptation: ...
    def route(
        self, place: str, is_torch: bool, views: list[Any], options: tuple[object, ...], batch: tuple[int, ...], /
    ) -> Route: ...
    def reword(self, error: Exception, /) -> Exception: ...

class Op:
    def __init__(
        self,
        function: str,
        operands: Sequence[tuple[str, int]],
        scalars: Sequence[tuple[str, int, bool]],
        planner: _Planner,
        /,
    ) -> None: ...
    def run(
        self, arguments: tuple[object, ...], options: tuple[object, ...], workspace: object, stream: object, /
    ) -> Any: ...
