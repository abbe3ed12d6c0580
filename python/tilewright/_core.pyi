"""The extension, from python/extension."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

def version() -> str: ...
def device_names() -> list[str]: ...
def set_log_function(function: Callable[[int, str], None] | None, /) -> None: ...
def stop_thread_pool() -> None: ...
def count_warmups(change: int, /) -> None: ...

class Plan:
    @property
    def problem(self) -> str: ...
    @property
    def workspace_bytes(self) -> int: ...
    @property
    def buckets(self) -> list[tuple[int, str, str, str]]: ...

class Device:
    def __init__(self, name: bytes, /) -> None: ...
    @property
    def name(self) -> str: ...
    @property
    def fp8_format(self) -> str: ...
    def check_indices(self) -> None: ...
    def prepare(self, problem: str, /) -> Plan: ...

class Route:
    def __init__(
        self,
        plan: Plan,
        limits: Sequence[tuple[int, int, int]],
        allocated: Sequence[tuple[int, Callable[[int], object]]],
        unwanted: Sequence[tuple[int, str, int]],
        allocate_workspace: Callable[[int], object] | None,
    ) -> None: ...

class _Planner(Protocol):
    def route(self, place: str, is_torch: bool, views: list[Any], options: tuple[object, ...], /) -> Route: ...
    def reword(self, error: Exception, /) -> Exception: ...

class Op:
    def __init__(
        self,
        function: str,
        op: str,
        operands: Sequence[tuple[str, str, int, bool, bool, bool]],
        rows_dim: int,
        planner: _Planner,
        /,
    ) -> None: ...
    def run(
        self,
        tensors: tuple[object, ...],
        options: tuple[object, ...],
        workspace: object,
        stream: object,
        softmax_scale: object,
        /,
    ) -> Any: ...
