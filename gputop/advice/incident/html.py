"""Renders an incident as one HTML page."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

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
from gputop.render.events import event_text, event_time
from gputop.render.html_page import escaped, html_list, html_table, whole_page
from gputop.render.table import Table
from gputop.util.times import local_time

_WIDTH, _HEIGHT, _LEFT, _TOP, _BOTTOM = 520, 200, 56, 14, 22
_BASELINE = _HEIGHT - _BOTTOM
_COLOURS = ("#d55e00", "#0072b2", "#009e73", "#e69f00", "#cc79a7", "#56b4e9", "#8c6bb1", "#b8a800")
_GREYS = {OTHER_PODS: "#7d8694", NO_POD: "#c3c9d2"}
_STYLE = """
th, td { text-align: left; white-space: normal; vertical-align: top }
td:first-child, td:nth-child(2) { white-space: nowrap }
td, li { color: var(--ink) }
h3 { font-size: .95rem; margin: 1rem 0 0 }
.key span { white-space: nowrap }
svg .asked { stroke: var(--ink); stroke-dasharray: 3 3 }
svg .event { fill: var(--dim) }
svg .serious { fill: #d0342c }
"""


def html_page(incident: Incident) -> str:
    first, last = sections_of(incident)
    charts = "".join(
        f"<section><h3>{escaped(chart.title)}</h3>{_chart(incident, chart)}</section>\n"
        for chart in incident.charts
    )
    if charts:
        about = (
            "The dashed line is the time asked about. A triangle is an event, and a grey band has no data."
        )
        charts = f'<h2>{CHARTS_TITLE}</h2><p>{about}</p><div class="pair">{charts}</div>'
    body = f"<p>{escaped(scope_of(incident))}</p>{_sections(first)}{charts}{_sections(last)}"
    return whole_page(title_of(incident), body, _STYLE, demo=incident.demo)


def _sections(sections: Iterable[Section]) -> str:
    return "".join(
        f"<h2>{title}</h2>{html_table(content) if isinstance(content, Table) else html_list(content)}\n"
        for title, content in sections
    )


def _x(incident: Incident, at: float) -> float:
    share = (at - incident.start) / max(incident.end - incident.start, 1)
    return round(_LEFT + (_WIDTH - _LEFT) * min(max(share, 0), 1), 1)


def _y(chart: Chart, value: float) -> float:
    return round(_BASELINE - (_BASELINE - _TOP) * min(value / chart.limit, 1), 1)


def _chart(incident: Incident, chart: Chart) -> str:
    order = pod_order(incident.charts, chart.uuid)
    names = layer_names(chart, order)
    colours = {key: _COLOURS[order.index(key)] for key in names} | _GREYS
    stacks = [stack_at(chart, names, point) for point in range(len(incident.times))]
    drawn = {
        name: colour
        for name, colour in colours.items()
        if any(stack and stack[name] > chart.limit / 500 for stack in stacks)
    }
    shapes = [*_axes(incident, chart), *_areas(incident, chart, stacks, drawn), *_marks(incident, chart)]
    legend = "".join(
        f'<span><i style="background:{colour}"></i>{escaped(name)}</span> ' for name, colour in drawn.items()
    )
    return (
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{escaped(chart.title)}">'
        f'{"".join(shapes)}</svg><p class="key">{legend}</p>'
    )


def _axes(incident: Incident, chart: Chart) -> Iterator[str]:
    for part in (0, 0.5, 1):
        y, label = _y(chart, part * chart.limit), format_value(chart, part * chart.limit) if part else "0"
        yield f'<line x1="{_LEFT}" x2="{_WIDTH}" y1="{y}" y2="{y}"/>'
        yield f'<text x="{_LEFT - 6}" y="{y + 4}" text-anchor="end">{label}</text>'
    for part, anchor in ((0, "start"), (0.5, "middle"), (1, "end")):
        at = incident.start + part * (incident.end - incident.start)
        x, label = _x(incident, at), local_time(at, "%H:%M:%S")
        yield f'<text x="{x}" y="{_HEIGHT - 6}" text-anchor="{anchor}">{label}</text>'


def _areas(
    incident: Incident, chart: Chart, stacks: Sequence[dict[str, float] | None], colours: dict[str, str]
) -> Iterator[str]:
    """Draw each run of readings as stacked steps, and each run without one as a band."""
    edges = [_x(incident, at) for at in (*incident.times, incident.end)]
    for has_data, group in groupby(range(len(stacks)), lambda point: stacks[point] is not None):
        points = list(group)
        if not has_data:
            left, width = edges[points[0]], edges[points[-1] + 1] - edges[points[0]]
            yield f'<rect class="gap" x="{left}" y="{_TOP}" width="{width:.1f}" height="{_BASELINE - _TOP}"/>'
            continue
        below = dict.fromkeys(points, 0.0)
        for name, colour in colours.items():
            above = {point: below[point] + (stacks[point] or {})[name] for point in points}
            top, bottom = (
                [f"{edges[point + side]},{_y(chart, heights[point])}" for point in points for side in (0, 1)]
                for heights in (above, below)
            )
            outline = " ".join((*top, *reversed(bottom)))
            yield f'<polygon fill="{colour}" points="{outline}"><title>{escaped(name)}</title></polygon>'
            below = above


def _marks(incident: Incident, chart: Chart) -> Iterator[str]:
    x = _x(incident, incident.at)
    yield f'<line class="asked" x1="{x}" x2="{x}" y1="{_TOP}" y2="{_BASELINE}"/>'
    for event in incident.events:
        if event.at is not None and event.card in ("", chart.uuid):
            text = escaped(f"{event_time(event.at)} {event.subject}: {event_text(event)}")
            style, x = "serious" if event.serious else "event", _x(incident, event.at)
            yield f'<path class="{style}" d="M{x} {_TOP - 2}l-4 -8h8z"><title>{text}</title></path>'
