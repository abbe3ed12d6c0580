"""The results as one SVG file: each target's figure beside its goal, and each problem's ratio to each peer."""

import math
from html import escape

from bench.peers.report.results import SELECTED, Figure, Problem, Results
from bench.peers.report.tables import number
from bench.peers.report.targets import TARGETS

WIDTH, MARGIN, ROW = 1240, 20, 20
PLOT_LEFT, PLOT_RIGHT = 640, 1040
LEGEND_STEP, LEGEND_COLUMNS = 125, 8
LONGEST_LABEL = 92
INK, GRID, STRIPE = "#1f2328", "#c8ccd0", "#f3f4f6"
MET, MISSED, NO_VERDICT = "#007a5a", "#c24e00", "#6e7781"
# Okabe and Ito's, which stay apart for colour-blind readers, and two for `moe`, whose rows have no others.
PEER_COLOURS = [
    "#0072b2",
    "#56b4e9",
    "#cc79a7",
    "#e69f00",
    "#009e73",
    "#d55e00",
    "#000000",
    "#b8a800",
    "#6f42c1",
    "#8c564b",
]
# Each way from 1, in powers of two. A ratio beyond that sits on the edge, and its label has its value.
OCTAVES = 2


def x_of(ratio: float) -> float:
    octaves = min(max(math.log2(ratio), -OCTAVES), OCTAVES)
    return PLOT_LEFT + (PLOT_RIGHT - PLOT_LEFT) * (octaves + OCTAVES) / (2 * OCTAVES)


class Canvas:
    """Draws row by row, from the top."""

    def __init__(self) -> None:
        self.shapes: list[str] = []
        self.y = MARGIN
        self.rows = 0

    def text(self, x: float, words: str, colour: str = INK, style: str = "") -> None:
        printable = escape("".join(filter(str.isprintable, words)))
        self.shapes.append(f'<text x="{x:.1f}" y="{self.y + 4}" fill="{colour}" {style}>{printable}</text>')

    def line(self, x1: float, y1: float, x2: float, y2: float, colour: str) -> None:
        self.shapes.append(f'<line x1="{x1:.1f}" y1="{y1:.1f}" x2="{x2:.1f}" y2="{y2:.1f}" stroke="{colour}"/>')

    def dot(self, x: float, y: float, colour: str) -> None:
        self.shapes.append(f'<circle cx="{x:.1f}" cy="{y:.1f}" r="4" fill="{colour}"/>')

    def mark(self, ratio: Figure, colour: str, shift: float = 0) -> None:
        self.line(x_of(ratio.low), self.y + shift, x_of(ratio.high), self.y + shift, colour)
        self.dot(x_of(ratio.median), self.y + shift, colour)

    def heading(self, words: str) -> None:
        self.y += 2 * ROW
        self.text(MARGIN, words, style='font-size="14" font-weight="bold"')
        for octave in range(-OCTAVES, OCTAVES + 1):
            self.text(x_of(2.0**octave), f"{2.0**octave:g}×", NO_VERDICT, 'text-anchor="middle"')
        self.rows = 0

    def row(self, label: str) -> None:
        self.y += ROW
        top = self.y - ROW / 2
        if self.rows % 2 == 0:
            self.shapes.append(f'<rect x="10" y="{top}" width="{WIDTH - 20}" height="{ROW}" fill="{STRIPE}"/>')
        self.rows += 1
        for octave in range(-OCTAVES, OCTAVES + 1):
            self.line(x_of(2.0**octave), top, x_of(2.0**octave), top + ROW, GRID if octave else INK)
        self.text(MARGIN, label if len(label) <= LONGEST_LABEL else label[: LONGEST_LABEL - 1] + "…")

    def svg(self) -> str:
        height = self.y + 2 * MARGIN
        size = f'width="{WIDTH}" height="{height}"'
        font = 'font-family="DejaVu Sans, Helvetica, Arial, sans-serif" font-size="12"'
        start = f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {WIDTH} {height}" {font}>'
        return "\n".join([start, f'<rect {size} fill="white"/>', *self.shapes, "</svg>\n"])


def draw_targets(canvas: Canvas, results: Results) -> None:
    canvas.heading("Targets: the figure over its goal")
    for target in TARGETS:
        canvas.row(f"{target.name}: {target.goal:g} {target.unit}")
        figure, verdict = target.figure(results), target.verdict(results)
        colour = {"met": MET, "missed": MISSED}.get(verdict.split(",")[0], NO_VERDICT)
        if figure:
            canvas.mark(figure.scaled(1 / target.goal), colour)
        canvas.text(PLOT_RIGHT + 16, f"{number(figure.median)}, {verdict}" if figure else verdict, colour)


def draw_legend(canvas: Canvas, colours: dict[str, str]) -> None:
    canvas.y += 2 * ROW
    caption = "Selected's speed over that of:" if colours else "No peer was timed beside what lookup selects."
    canvas.text(MARGIN, caption)
    for index, (peer, colour) in enumerate(colours.items()):
        column = index % LEGEND_COLUMNS
        canvas.y += ROW if index and not column else 0
        canvas.dot(230 + LEGEND_STEP * column, canvas.y, colour)
        canvas.text(240 + LEGEND_STEP * column, peer)


def draw_problem(canvas: Canvas, problem: Problem, colours: dict[str, str]) -> None:
    canvas.row(problem.problem)
    speedups = [(figure, colour) for peer, colour in colours.items() if (figure := problem.speedup(SELECTED, peer))]
    for index, (figure, colour) in enumerate(speedups):
        canvas.mark(figure, colour, shift=4 * (index - (len(speedups) - 1) / 2))
        canvas.text(PLOT_RIGHT + 16 + 48 * index, number(figure.median), colour)


def chart(results: Results) -> str:
    canvas = Canvas()
    canvas.y += ROW // 2
    canvas.text(MARGIN, results.title(), MISSED if results.dry_run else INK, 'font-size="18" font-weight="bold"')
    if not results.dry_run:
        draw_targets(canvas, results)
    colours = {
        peer: colour
        for peer, colour in zip(results.side("peer"), PEER_COLOURS, strict=False)
        if any(each.speedup(SELECTED, peer) for each in results.problems.values())
    }
    draw_legend(canvas, colours)
    for name, problems in results.lists().items():
        compared = [each for each in problems if any(each.speedup(SELECTED, peer) for peer in colours)]
        if compared:
            canvas.heading(name)
        for problem in compared:
            draw_problem(canvas, problem, colours)
    return canvas.svg()
