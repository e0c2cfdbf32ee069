"""Renders an incident as Markdown, with charts of plain text that a ticket shows as they are."""

import math
import re
import string
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence

from gputop.advice.incident.build import Incident
from gputop.advice.incident.charts import NO_POD, OTHER_PODS, Chart, layer_names, pod_order, stack_at
from gputop.advice.incident.sections import (
    CHARTS_TITLE,
    Section,
    format_value,
    scope_of,
    sections_of,
    title_of,
)
from gputop.render.blocks import DEMO_MARK
from gputop.render.table import Table
from gputop.util.text import printable
from gputop.util.times import local_time

_COLUMNS, _ROWS = 80, 10
_NO_DATA = "?"
_MARKUP = re.compile(r"[\\`*_\[\]<>|&~$@#!]|(?<=:)/(?=/)|(?<=www)\.")
"""What could start markup, HTML, a mention or a link."""


def _escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(text))


def markdown_page(incident: Incident) -> str:
    first, last = sections_of(incident)
    lines = [f"# {_escaped(title_of(incident))}", ""]
    if incident.demo:
        lines += [f"**{DEMO_MARK}**", ""]
    lines += [_escaped(scope_of(incident)), *_sections(first)]
    if incident.charts:
        lines += ["", f"## {CHARTS_TITLE}"]
    for chart in incident.charts:
        lines += [
            "",
            f"### {_escaped(chart.title)}",
            "",
            *(f"    {line}".rstrip() for line in _chart_lines(incident, chart)),
        ]
    return "\n".join([*lines, *_sections(last), ""])


def _sections(sections: Iterable[Section]) -> Iterator[str]:
    for title, content in sections:
        yield from ("", f"## {title}", "")
        if isinstance(content, Table):
            rows = [
                [name.capitalize().replace("Gpu", "GPU") for name in content.columns],
                ["---"] * len(content.columns),
            ]
            rows += (list(map(_escaped, row.cells)) for row in content.as_rows())
            yield from (f"| {' | '.join(row)} |" for row in rows)
        else:
            yield from (f"- {_escaped(sentence)}" for sentence in content)


def _column(stack: dict[str, float] | None, marks: dict[str, str], limit: float) -> str:
    """Draw one stack from the bottom up."""
    if stack is None:
        return _NO_DATA.ljust(_ROWS)
    cells, height = "", 0.0
    for name, value in stack.items():
        height += value
        cells += marks[name] * (min(round(height / limit * _ROWS), _ROWS) - len(cells))
    return cells.ljust(_ROWS)


def _chart_lines(incident: Incident, chart: Chart) -> Iterator[str]:
    order = pod_order(incident.charts, chart.uuid)
    names = layer_names(chart, order)
    marks = {key: string.ascii_uppercase[order.index(key)] for key in names} | {OTHER_PODS: "+", NO_POD: "."}
    stride = math.ceil(len(incident.times) / _COLUMNS)
    spans = [
        range(first, min(first + stride, len(incident.times)))
        for first in range(0, len(incident.times), stride)
    ]
    peaks = (
        max(span, key=lambda point: -1 if chart.total[point] is None else chart.total[point] or 0)
        for span in spans
    )
    columns = [_column(stack_at(chart, names, point), marks, chart.limit) for point in peaks]
    top = format_value(chart, chart.limit)
    for row in reversed(range(_ROWS)):
        yield f"{top if row == _ROWS - 1 else '':>9} |{''.join(column[row] for column in columns)}"
    yield from _axis(incident, [incident.times[span[-1]] for span in spans])
    drawn = set("".join(columns))
    yield from (
        f"{'':>10}{mark} {printable(name)}"
        for name, mark in (marks | {"no data": _NO_DATA}).items()
        if mark in drawn
    )


def _axis(incident: Incident, ends: Sequence[int]) -> Iterator[str]:
    """Draw the time axis, with a caret at the time that was asked about."""
    caret = min(bisect_left(ends, incident.at), len(ends) - 1)
    yield f"{'0':>9} +{'-' * caret}^{'-' * (len(ends) - caret - 1)}"
    first, last = (local_time(at, "%H:%M:%S") for at in (incident.times[0], incident.times[-1]))
    yield f"{'':>11}{first}{last:>{max(len(ends) - len(first), len(last) + 1)}}"
