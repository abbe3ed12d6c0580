"""Reads peers.json. A figure that wasn't measured is None."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

FORMAT = 1
SELECTED = "selected"
COPY = "copy"


@dataclass(frozen=True)
class Figure:
    """A median and its interval. Arithmetic takes the worst case, so a combined interval is on the wide side."""

    median: float
    low: float
    high: float

    def scaled(self, factor: float) -> "Figure":
        return Figure(self.median * factor, self.low * factor, self.high * factor)

    def over(self, other: "Figure") -> "Figure":
        return Figure(self.median / other.median, self.low / other.high, self.high / other.low)


def per_second(count: float, time_us: Figure | None) -> Figure | None:
    return Figure(count, count, count).over(time_us).scaled(1e6) if time_us and count else None


def geometric_mean(figures: Sequence[Figure]) -> Figure:
    ends = zip(*((each.median, each.low, each.high) for each in figures), strict=True)
    return Figure(*(math.exp(sum(map(math.log, values)) / len(figures)) for values in ends))


@dataclass(frozen=True)
class Problem:
    problem: str
    lists: list[str]
    flops: float
    bytes: float
    outcomes: dict[str, dict[str, Any]]
    not_run: str
    multiplied: str  # the type whose matrix rate applies

    def time_us(self, implementation: str) -> Figure | None:
        found = self.outcomes.get(implementation, {}).get("time_us")
        return Figure(**found) if found else None

    def speedup(self, ours: str, other: str) -> Figure | None:
        found = self.outcomes.get(ours, {}).get("speedup", {}).get(other)
        return Figure(**found) if found else None

    def teraflops(self, implementation: str) -> Figure | None:
        return per_second(self.flops / 1e12, self.time_us(implementation))

    def bandwidth(self, implementation: str) -> Figure | None:
        return per_second(self.bytes, self.time_us(implementation))

    def copy_bandwidth(self) -> Figure | None:
        return per_second(self.outcomes.get(COPY, {}).get("copied_bytes", 0), self.time_us(COPY))

    def fraction_of_copy(self, ours: str) -> Figure | None:
        speedup = self.speedup(ours, COPY)
        return speedup.scaled(self.bytes / self.outcomes[COPY]["copied_bytes"]) if speedup and self.bytes else None


@dataclass(frozen=True)
class Results:
    version: str
    dry_run: bool
    device: dict[str, Any]
    implementations: dict[str, dict[str, str]]
    problems: dict[str, Problem]

    @staticmethod
    def read(path: Path) -> "Results":
        data = json.loads(path.read_text(encoding="utf-8"))
        if data["format"] != FORMAT:
            raise ValueError(f"its format is {data['format']}, not {FORMAT}")
        problems = {
            each["problem"]: Problem(
                each["problem"],
                each["lists"],
                each["flops"],
                each["bytes"],
                each["outcomes"],
                each.get("not_run", ""),
                each["multiplied"],
            )
            for each in data["problems"]
        }
        return Results(data["version"], data["rehearsal"], data["device"], data["contenders"], problems)

    def title(self) -> str:
        if self.dry_run:
            return "Dry run on cpu: no figure here is a GPU's"
        return f"Tilewright {self.version} beside its peers on {self.device['label']}"

    def side(self, side: str) -> list[str]:
        return [name for name, implementation in self.implementations.items() if implementation["side"] == side]

    def lists(self) -> dict[str, list[Problem]]:
        """In the order in which they ran."""
        lists: dict[str, list[Problem]] = {problem.lists[0]: [] for problem in self.problems.values()}
        for problem in self.problems.values():
            for name in problem.lists:
                lists.setdefault(name, []).append(problem)
        return lists
