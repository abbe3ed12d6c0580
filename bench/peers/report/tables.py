"""The results as Markdown."""

import re
import statistics
from collections.abc import Iterable, Sequence

from bench.peers.report.results import COPY, SELECTED, Figure, Problem, Results, geometric_mean
from bench.peers.report.targets import TARGETS, Measure

MISSING = "-"
LEGEND = """Times are medians, in µs. `selected` is what lookup selects, and a tier's column is its untuned default. The
rate and the ratios are `selected`'s: above 1, it is faster than that peer. Brackets hold a 95% interval."""


def plain(text: str) -> str:
    """A peer's message stays text, on one line."""
    words = "".join(character if character.isprintable() else " " for character in text).split()
    return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", " ".join(words))


def number(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")


def median(figure: Figure | None) -> str:
    return number(figure.median) if figure else MISSING


def with_interval(figure: Figure | None) -> str:
    return f"{number(figure.median)} [{number(figure.low)}, {number(figure.high)}]" if figure else MISSING


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *rows))


def best_rate(problems: Iterable[Problem], measure: Measure) -> tuple[float, str, str] | None:
    """The rate, the implementation that reached it, and the problem."""
    rates = (
        (rate.median, name, problem.problem)
        for problem in problems
        for name in problem.outcomes
        if (rate := measure(problem, name))
    )
    return max(rates, default=None)


def ceilings(results: Results) -> str:
    """Each is the best that the run saw, on whichever problem."""

    def bandwidth(problem: Problem, name: str) -> Figure | None:
        return problem.copy_bandwidth() if name == COPY else problem.bandwidth(name)

    def teraflops(problem: Problem, name: str) -> Figure | None:
        return None if name == COPY else problem.teraflops(name)

    problems = results.problems.values()
    rows = []
    if copies := [figure.median for each in problems if (figure := each.copy_bandwidth())]:
        rows.append(["Copy, the median", f"{number(statistics.median(copies) / 1e9)} GB/s", COPY, ""])
    if best := best_rate(problems, bandwidth):
        rows.append(["Memory ceiling", f"{number(best[0] / 1e9)} GB/s", best[1], f"`{best[2]}`"])
    for dtype in sorted({each.multiplied for each in problems}):
        if best := best_rate((each for each in problems if each.multiplied == dtype), teraflops):
            rows.append([f"Matrix ceiling, {plain(dtype)}", f"{number(best[0])} TFLOP/s", best[1], f"`{best[2]}`"])
    return table(["Rate", "Measured", "By", "On or beside"], rows)


def targets(results: Results) -> str:
    if results.dry_run:
        return "The targets are for a GPU, so a dry run has no figure for them."
    tiers = [name for name in results.side("ours") if name in ("hopper", "matrix")]
    rows = (
        [
            target.name,
            f"{target.goal:g} {target.unit}",
            with_interval(target.figure(results)),
            target.verdict(results),
            *(median(target.figure(results, tier)) for tier in tiers),
        ]
        for target in TARGETS
    )
    return table(["Kernel", "Target", SELECTED, "Verdict", *(f"{tier} default" for tier in tiers)], rows)


def cell(problem: Problem, implementation: str, text: str) -> str:
    status: str = problem.outcomes.get(implementation, {}).get("status", "ok")
    return text if status == "ok" else status


def origin(problem: Problem) -> str:
    """The kernel and the rung that lookup took, so that a fallback can't pass for a slow kernel."""
    detail = problem.outcomes.get(SELECTED, {}).get("detail", MISSING)
    return plain(re.sub(r":\S*,", ",", detail))


def ratios(results: Results, problems: list[Problem]) -> str:
    ours, peers = (
        [name for name in results.side(side) if any(name in each.outcomes for each in problems)]
        for side in ("ours", "peer")
    )

    def against(problem: Problem, peer: str) -> str:
        speedup, alone = problem.speedup(SELECTED, peer), problem.time_us(peer)
        return f"{median(alone)} µs" if alone and not speedup else with_interval(speedup)

    def row(problem: Problem) -> list[str]:
        return [
            f"`{problem.problem}`",
            origin(problem),
            *(cell(problem, name, median(problem.time_us(name))) for name in ours),
            median(problem.teraflops(SELECTED)),
            median(problem.fraction_of_copy(SELECTED)),
            *(cell(problem, peer, against(problem, peer)) for peer in peers),
        ]

    def mean(peer: str) -> str:
        speedups = [figure for each in problems if (figure := each.speedup(SELECTED, peer))]
        return f"{with_interval(geometric_mean(speedups))} of {len(speedups)}" if speedups else MISSING

    means = ["**Geometric mean**", *[""] * (len(ours) + 3), *map(mean, peers)]
    header = ["Problem", "Lookup took", *ours, "TFLOP/s", "of copy", *peers]
    return table(header, [*map(row, problems), *([means] if peers else [])])


def not_timed(results: Results) -> str:
    """One row for each reason, however many problems it holds for."""
    causes: dict[tuple[str, str, str], list[str]] = {}
    for problem in results.problems.values():
        if problem.not_run:
            causes.setdefault(("all", "not run", problem.not_run), []).append(problem.problem)
        for name, outcome in problem.outcomes.items():
            if outcome["status"] != "ok":
                causes.setdefault((name, outcome["status"], outcome["reason"]), []).append(problem.problem)
    rows = [
        [name, "absent", "", plain(each["absent"])]
        for name, each in results.implementations.items()
        if "absent" in each
    ]
    for (name, status, reason), lines in causes.items():
        more = f" and {len(lines) - 1} more" if len(lines) > 1 else ""
        rows.append([name, status, f"`{lines[0]}`{more}", plain(reason)])
    return table(["Implementation", "Outcome", "On", "Reason"], rows) if rows else "Everything was timed."


def markdown(results: Results, chart_file: str) -> str:
    device = results.device
    versions = [f"{name} {results.implementations[name]['version']}" for name in results.side("peer")]
    versions = [each for each in versions if not each.endswith(" ")]
    sections = [
        f"# {plain(results.title())}",
        plain(f"{device['name']} is {device['key']}. Peers: {', '.join(versions) or 'none'}."),
        ceilings(results),
        "## Targets",
        targets(results),
        "## Not timed",
        not_timed(results),
        "## Ratios",
        LEGEND,
        f"![The ratios as a chart](<{chart_file}>)",
    ]
    for name, problems in results.lists().items():
        sections += [f"### {plain(name)}", ratios(results, problems)]
    return "\n\n".join(sections) + "\n"
