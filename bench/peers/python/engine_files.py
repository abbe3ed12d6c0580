"""Imports a file of vLLM or SGLang without the rest of its engine. ../fetch.py keeps those files."""

import importlib
import sys
from collections.abc import Mapping, Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType


class Unavailable:
    """A name that a file imports for the paths that aren't timed. It is a class, since annotations may use it."""

    def __init__(self, *_: object, **__: object) -> None:
        raise NotImplementedError(f"the engine's {type(self).__name__} was not fetched")


class EngineStubs(MetaPathFinder, Loader):
    """Every module of the engine exists, and has the `answers` as its attributes."""

    def __init__(self, engine: str, answers: Mapping[str, object]) -> None:
        self.engine = engine
        self.answers = answers

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name.partition(".")[0] == self.engine else None

    def exec_module(self, module: ModuleType) -> None:
        vars(module).update(self.answers, __getattr__=self.unavailable)

    @staticmethod
    def unavailable(name: str) -> type:
        if name.startswith("__"):
            raise AttributeError(name)
        return type(name, (Unavailable,), {})


def import_files(engine: str, answers: Mapping[str, object], *names: str) -> list[ModuleType]:
    # They stay, since some functions import only when they are called.
    sys.meta_path.insert(0, EngineStubs(engine, answers))
    return [importlib.import_module(f"{engine}_moe.{name}") for name in names]
