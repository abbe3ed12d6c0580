"""Replaces an engine's function with one that tries a drop-in first."""

import functools
import importlib.metadata
import inspect
import logging
import re
import sys
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

import torch

from tilewright import ArgumentError, UnsupportedError
from tilewright.plugins import FOUR_BIT_EXPERTS, VARIABLE
from tilewright.plugins._imports import exists, replace_copies, when_imported

Function = Callable[..., Any]

_logger = logging.getLogger("tilewright.plugins")
# Whoever opts in should see what that does.
if _logger.level == logging.NOTSET:
    _logger.setLevel(logging.INFO)


@dataclass(frozen=True)
class Route:
    kind: str  # one of KINDS, or FOUR_BIT_EXPERTS
    module: str
    name: str  # of a function, or "Class.method"
    # Has the engine's parameters, or only forwards them to the function that its `__wrapped__` names.
    drop_in: Function

    def __str__(self) -> str:
        return f"{self.module}.{self.name}"


@dataclass
class Engine:
    package: str
    release: str  # that the routes were written against
    routes: Sequence[Route]
    # The flags that make the engine call the routed functions.
    flags: str
    is_batch_invariant: Callable[[], bool]
    _kinds: set[str] = field(default_factory=set)
    _started: set[Route] = field(default_factory=set)
    _said: set[str] = field(default_factory=set)

    def route(self, kinds: Collection[str]) -> None:
        """Safe to repeat, as the engines require."""
        self._kinds.update(kinds)
        routes = [route for route in self.routes if route.kind in kinds and route not in self._started]
        if not routes:
            return
        self._started.update(routes)
        self._say(f"routing {', '.join(sorted(kinds))}; the engine makes those calls with {self.flags}")
        if (release := _installed_release(self.package)) != self.release:
            self._say(f"written against {self.package} {self.release}, but this is {release}", logging.WARNING)
        for route in routes:
            if exists(route.module):
                when_imported(route.module, functools.partial(self._replace, route))
            else:
                self._give_up(route, "there is no such module")

    def refuse_second_copy(self, w1: object) -> None:
        """Of 4-bit experts, which the drop-ins repack. The engine has planned its memory without one."""
        if getattr(w1, "dtype", None) is torch.uint8 and FOUR_BIT_EXPERTS not in self._kinds:
            raise UnsupportedError(f"4-bit experts take twice the memory; {FOUR_BIT_EXPERTS} in {VARIABLE} allows that")

    def _replace(self, route: Route, module: ModuleType) -> None:
        class_name, _, name = route.name.rpartition(".")
        owner = getattr(module, class_name, None) if class_name else module
        original = getattr(owner, name, None)
        if not callable(original):
            return self._give_up(route, "there is no such function")
        if not _takes_calls_of(route.drop_in, original):
            return self._give_up(route, "its parameters have changed")
        router = self._router(route, original)
        setattr(owner, name, router)
        replace_copies(original, router)
        self._say(f"replaced {route}")

    def _give_up(self, route: Route, reason: str) -> None:
        self._say(f"cannot replace {route}: {reason}; {self.package} {self.release} is known to work", logging.WARNING)

    def _router(self, route: Route, original: Function) -> Function:
        without_new_arguments = _new_argument_filter(route.drop_in, original)

        @torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
        def say_traced() -> None:
            self._say(f"leaving {route.name} to the engine: torch.compile is tracing it")

        @functools.wraps(original)
        def router(*args: Any, **kwargs: Any) -> Any:
            # The engine's fusion passes look for its own ops. Calls from within its custom ops are not traced.
            if torch.compiler.is_compiling():
                say_traced()
                return original(*args, **kwargs)
            try:
                if self.is_batch_invariant():
                    raise UnsupportedError("the engine's batch-invariant mode is on")
                return route.drop_in(*args, **without_new_arguments(args, kwargs))
            except (UnsupportedError, ArgumentError) as refusal:
                # These two come before anything is written.
                reason = str(refusal).partition("\n")[0]
            self._say(f"leaving {route.name} to the engine: {reason}")
            return original(*args, **kwargs)

        return router

    def _say(self, message: str, level: int = logging.INFO) -> None:
        """Once, even if the sizes in it differ."""
        gist = re.sub(r"\b\d+\b", "", message)
        if gist not in self._said:
            self._said.add(gist)
            _log(level, f"Tilewright: {message}")


def _log(level: int, line: str) -> None:
    # The engines load plug-ins before they set up logging, and vLLM then sets up only its own logger.
    if _logger.hasHandlers():
        _logger.log(level, "%s", line)
    elif _logger.isEnabledFor(level):
        print(line, file=sys.stderr, flush=True)


def _installed_release(package: str) -> str:
    try:
        return importlib.metadata.version(package).partition("+")[0]
    except importlib.metadata.PackageNotFoundError:
        return "an unknown release"


def _parameters(function: Function) -> list[inspect.Parameter]:
    return list(inspect.signature(function).parameters.values())


def _is_open(parameters: list[inspect.Parameter]) -> bool:
    return any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters)


def _takes_calls_of(drop_in: Function, original: Function) -> bool:
    """Whether the original's parameters are the drop-in's, but for optional ones that either has at the end."""
    ours, theirs = _parameters(drop_in), _parameters(original)
    if _is_open(theirs):
        return True
    extra = ours[len(theirs) :] + theirs[len(ours) :]
    return all(a.name == b.name for a, b in zip(ours, theirs, strict=False)) and all(
        parameter.default is not parameter.empty for parameter in extra
    )


def _new_argument_filter(
    drop_in: Function, original: Function
) -> Callable[[tuple[Any, ...], dict[str, Any]], dict[str, Any]]:
    """Drops the arguments that a later release has added while they have their defaults, and otherwise refuses."""
    known = {parameter.name for parameter in _parameters(drop_in)}
    defaults = {parameter.name: parameter.default for parameter in _parameters(original)}

    def known_keywords(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        if len(args) > len(known):
            raise UnsupportedError("the call has more arguments than the drop-in knows")
        if kwargs.keys() <= known:
            return kwargs
        for name in kwargs.keys() - known:
            if kwargs[name] is not defaults.get(name, inspect.Parameter.empty):
                raise UnsupportedError(f"{name} is not supported")
        return {name: value for name, value in kwargs.items() if name in known}

    return known_keywords
