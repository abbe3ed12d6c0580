"""Says which config serves each bucket of a plan, and why no better rung did."""

from dataclasses import dataclass
from typing import NamedTuple

from tilewright._devices import open_device, slow_calls
from tilewright._plans import native_plan
from tilewright._problems import Problems, lines_by_device


class SkippedRung(NamedTuple):
    """A rung of the fallback ladder that was not taken. `config` is None if it had none to offer."""

    rung: str
    config: str | None
    reason: str


@dataclass(frozen=True)
class Explanation:
    """How one bucket is served. `str` lays it out as `tilewright explain` does.

    Attributes:
        device: the name of its device.
        problem: the bucket's problem line.
        tier: that of the kernel.
        rung: the one that was taken, such as "exact" for a tuned config, or "default".
        config: the kernel and its parameters.
        skipped: the rungs above it, in order.
    """

    device: str
    problem: str
    tier: str
    rung: str
    config: str
    skipped: tuple[SkippedRung, ...]

    def __str__(self) -> str:
        lines = [f"{self.problem} on {self.device}"]
        for rung, config, reason in (*self.skipped, (self.rung, self.config, f"taken ({self.tier} tier)")):
            first, *rest = [*filter(None, [config]), *reason.split("\n")]
            lines += [f"  {rung:<15}{first}", *(f"  {'':<15}{line}" for line in rest)]
        return "\n".join(lines)


def explain(problems: Problems = None, *, device: str | None = None, all_buckets: bool = False) -> list[Explanation]:
    """The rungs that were tried for some problems. One that has no plan in this process is prepared first.

    Args:
        problems: as in `tune`. By default, the plans that serve this process.
        device: as in `tune`.
        all_buckets: whether to explain the buckets of smaller sizes too, and not just that of each problem's own.
    """
    explanations = []
    for name, lines in lines_by_device("explain", problems, device).items():
        for line in lines:
            with slow_calls:
                buckets = (native_plan(name, line) or open_device(name).prepare(line)).buckets
            for _, tier, rung, config, problem, passed in buckets if all_buckets else buckets[-1:]:
                skipped = tuple(SkippedRung(rung, config or None, reason) for rung, config, reason in passed)
                explanations.append(Explanation(name, problem, tier, rung, config, skipped))
    return explanations
