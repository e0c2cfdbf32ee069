"""Collects the evidence about a node around a past time."""

import math
from collections.abc import Sequence
from itertools import pairwise
from statistics import median

from gputop.advice.events import read_timeline
from gputop.advice.incident.charts import Chart, charts_of
from gputop.advice.incident.roles import Grower, Harm, find_growers, find_harms
from gputop.advice.why.answer import ask_why
from gputop.feeds.monitor import Monitor
from gputop.feeds.node_selection import find_node
from gputop.feeds.summary import node_notices
from gputop.history.monitor import PastMonitor, past_may_be_elsewhere
from gputop.history.past import Past, Span, describe_gaps
from gputop.history.timeline import merge_events
from gputop.model.base import Record
from gputop.model.fleet import Fleet, FleetEvent, NodeView, PastSource
from gputop.model.fleet_events import ongoing_pressure
from gputop.model.snapshot import NodeSnapshot
from gputop.util.errors import GputopError
from gputop.util.text import name_list
from gputop.util.times import aligned_times, local_time

MAX_POINTS = 240
_LEAST_GAP_SECONDS = 10


class Incident(Record, frozen=True, kw_only=True):
    """The result of `gputop incident`. All times are Unix seconds."""

    version: int = 1
    demo: bool
    context: str
    """Empty for a Prometheus URL, which may be about any cluster."""
    past: PastSource
    node: str
    at: float
    start: float
    end: float
    findings: tuple[str, ...]
    """What `why` says of the node at `at`."""
    events: tuple[FleetEvent, ...]
    """Oldest first."""
    grew: tuple[Grower, ...]
    suffered: tuple[Harm, ...]
    actions: tuple[FleetEvent, ...]
    """The events that say what was done."""
    gaps: tuple[str, ...]
    times: tuple[int, ...]
    charts: tuple[Chart, ...]


async def ask_incident(
    monitor: Monitor, past: Past, node: str, at: float, before: float, after: float
) -> Incident:
    """Collect the evidence from `before` seconds before `at` to `after` seconds after it."""
    span = await past.span()
    start, end = max(at - before, min(span.start or 0, at)), min(at + after, span.end)
    times = aligned_times(start, end, max(math.ceil((end - start) / MAX_POINTS), 1))
    fleet, readings = await past.fleet_at(at), await past.readings(node, times)
    with_cluster = not past_may_be_elsewhere(monitor)
    timeline = await read_timeline(monitor, start, end, node, with_cluster=with_cluster)
    if not (any(readings) or timeline.events or node in fleet.by_name):
        if not fleet.nodes:
            raise GputopError(" ".join(fleet.notices))
        find_node(fleet, node)
    events = merge_events([*timeline.events, *_pressure_at_start(node, times, readings)])
    charts = tuple(charts_of(readings))
    growers = find_growers(charts, times, readings)
    gaps = [*_cut_short(span, at - before, at + after), *_reading_gaps(times, readings, start, end)]
    return Incident(
        demo=fleet.demo or timeline.demo,
        context=fleet.context if with_cluster else "",
        past=past.source,
        node=node,
        at=at,
        start=start,
        end=end,
        findings=tuple(await _findings(PastMonitor(past, fleet, monitor.settings, monitor.ref), node)),
        events=tuple(events),
        grew=tuple(growers),
        suffered=tuple(find_harms(events, growers, times, readings)),
        actions=tuple(event for event in events if event.kind == "action"),
        gaps=(*gaps, *timeline.caveats, *_unmeasured(readings), *_unknown_then(fleet, node)),
        times=tuple(times),
        charts=charts,
    )


async def _findings(monitor: PastMonitor, node: str) -> list[str]:
    fleet = monitor.fleet()
    if node not in fleet.by_name:
        return ["Nothing is known of the node at that moment."]
    answer = await ask_why(monitor, fleet, f"node/{node}", None)
    firing = [alert.name for alert in fleet.alerts or () if alert.node == node]
    alerts = [f"Firing: {', '.join(dict.fromkeys(firing))}."] if firing else []
    return [answer.summary, *(issue.message for issue in answer.issues), *alerts]


def _pressure_at_start(node: str, times: range, readings: Sequence[NodeSnapshot | None]) -> list[FleetEvent]:
    """Return the start of each GPU's being full or saturated, if it already was when the period began."""
    if not (readings and (first := readings[0])):
        return []
    return ongoing_pressure(NodeView(name=node, snapshot=first), times[0] - first.age_seconds)


def _cut_short(span: Span, start: float, end: float) -> list[str]:
    return [
        *([f"The data starts at {local_time(span.start)}."] if (span.start or 0) > start else []),
        *([f"The data ends at {local_time(span.end)}."] if span.end < end else []),
    ]


def _reading_gaps(
    times: range, readings: Sequence[NodeSnapshot | None], start: float, end: float
) -> list[str]:
    taken = sorted({round(at - each.age_seconds) for at, each in zip(times, readings, strict=True) if each})
    if not taken:
        return ["gputop's node exporter has no reading of the node in this period, so there are no charts."]
    usual = median(later - earlier for earlier, later in pairwise(taken)) if len(taken) > 1 else 0
    return describe_gaps(taken, start, end, max(3 * usual, 3 * times.step, _LEAST_GAP_SECONDS))


def _unmeasured(readings: Sequence[NodeSnapshot | None]) -> list[str]:
    uses = [use for snapshot in readings if snapshot for gpu in snapshot.gpus for use in gpu.pods]
    gaps = []
    for what, field in (("VRAM", "memory_used_bytes"), ("utilisation", "utilization_ratio")):
        measured = {use.key for use in uses if getattr(use, field) is not None}
        if unmeasured := sorted({use.key for use in uses} - measured):
            gaps.append(f"The {what} of {name_list(unmeasured)} was not measured.")
    return gaps


def _unknown_then(fleet: Fleet, node: str) -> list[str]:
    """Return the notices of that moment, except those about other nodes."""
    about_nodes = set(node_notices(fleet.nodes))
    own = node_notices([view for view in fleet.nodes if view.name == node])
    alerts = [fleet.alerts_error] if fleet.alerts is None and fleet.alerts_error else []
    return list(dict.fromkeys([*(each for each in fleet.notices if each not in about_nodes), *own, *alerts]))
