"""Graphs with a scale and a time axis, whose bars can be stacked in several colours."""

from collections import Counter
from collections.abc import Sequence
from itertools import accumulate, groupby
from typing import NamedTuple

from gputop.tui.glyphs import EIGHTHS
from gputop.tui.lines import Line, Span, fit, joined

SCALE_WIDTH = 5
"""The cells that a graph's scale takes, with its axis."""
_TICK_SECONDS = (60, 120, 300, 600, 900, 1800)
_TICK_CELLS = 7

Bar = Sequence[tuple[float, str]] | None
"""The amount and colour role of each layer, from the bottom. None if the value is unknown."""


class Graph(NamedTuple):
    """The content of one graph."""

    title: Line
    bars: Sequence[Bar]
    """Oldest first."""
    top: float
    """The amount at the top of the scale."""
    unit: str = ""
    limit: float | None = None
    """An amount at which to draw a dashed line."""


def _eighths(bar: Bar, top: float, height: int) -> list[str]:
    """Return the colour role of each eighth of a cell in a bar. A measured 0 is a thin line."""
    if not bar:
        return []
    roles: list[str] = []
    for total, (_, role) in zip(accumulate(amount for amount, _ in bar), bar, strict=True):
        roles += [role] * (round(min(total / top, 1) * height * 8) - len(roles))
    return roles or [max(bar, key=lambda layer: layer[0])[1]]


def _cell(roles: list[str]) -> Span:
    """Render the eighths in one cell, which can have two colours, or one if it is not full."""
    commonest = [role for role, _ in Counter(roles).most_common(2)]
    if len(roles) < 8:
        return Span(EIGHTHS[len(roles)], commonest[0])
    # A full block has a background too, since many fonts leave a seam between lines.
    lower, upper = min(commonest, key=roles.index), max(commonest, key=roles.index)
    return Span(EIGHTHS[roles.index(upper) or 8], f"{lower} on-{upper}")


def _scale_label(amount: float, unit: str) -> str:
    if amount < 0.995:
        return f"{amount:.2f}{unit}".removeprefix("0")
    return f"{amount:.0f}{unit}" if amount >= 10 else f"{amount:.2g}{unit}"


def _time_axis(points: int, point_seconds: float, end: str) -> Line:
    """Render the axis below the bars, with the word `end` and round numbers of minutes before that."""
    axis = end.rjust(points, "─")
    every = next((each for each in _TICK_SECONDS if each / point_seconds >= _TICK_CELLS + 1), 3600)
    for age in range(every, int(points * point_seconds) + 1, every):
        label, start = f"-{age // 60}m", points - round(age / point_seconds)
        axis = axis[:start] + label + axis[start + len(label) :]
    return [Span("".join(run), "track" if is_line else "dim") for is_line, run in groupby(axis, "─".__eq__)]


def graph_lines(graph: Graph, height: int, point_seconds: float, end: str = "now") -> list[Line]:
    """Render a graph's title, `height` rows of bars, and its time axis.

    The scale gives the amounts at the top, in the middle and at the dashed line.
    """
    columns = [_eighths(bar, graph.top, height) for bar in graph.bars]
    labels = {height - 1: graph.top}
    if height >= 4:
        labels[(height - 1) // 2] = graph.top / 2
    limit_row = None if graph.limit is None else min(int(graph.limit / graph.top * height), height - 1)
    lines: list[Line] = [[Span(" " * (SCALE_WIDTH - 1)), *graph.title]]
    for row in reversed(range(height)):
        label = _scale_label(labels[row], graph.unit) if row in labels else ""
        if graph.limit is not None and row == limit_row and row < height - 1:
            label = _scale_label(graph.limit, graph.unit)
        empty = Span("╌", "dim") if row == limit_row else Span(" ")
        cells = [_cell(part) if (part := column[row * 8 : row * 8 + 8]) else empty for column in columns]
        lines.append(
            [Span(label.rjust(SCALE_WIDTH - 1), "dim"), Span("┤" if label else "│", "track"), *cells]
        )
    origin = [Span("0".rjust(SCALE_WIDTH - 1), "dim"), Span("└", "track")]
    return [*lines, [*origin, *_time_axis(len(columns), point_seconds, end)]]


def points_for(graph_count: int, width: int) -> int:
    """Return how many bars each graph has room for, if this many stand side by side."""
    return max((width - 1) // graph_count - SCALE_WIDTH - 1, 4)


def side_by_side(graphs: Sequence[Graph], height: int, point_seconds: float, end: str = "now") -> list[Line]:
    """Render graphs next to each other."""
    panels = [
        [fit(line, SCALE_WIDTH + len(graph.bars)) for line in graph_lines(graph, height, point_seconds, end)]
        for graph in graphs
    ]
    return [[Span(" "), *joined(row, " ")] for row in zip(*panels, strict=True)]
