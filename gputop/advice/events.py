"""`gputop events`: the timeline of a period, from every source that has a part of it."""

import math
from collections.abc import Iterator
from shlex import quote

from msgspec.structs import replace

from gputop.feeds.monitor import Monitor
from gputop.feeds.node_selection import find_node
from gputop.history.monitor import past_may_be_elsewhere, past_of
from gputop.history.past import Past, Timeline
from gputop.history.timeline import EventTracker, select_events
from gputop.model.base import Record
from gputop.model.fleet import Fleet, FleetEvent
from gputop.model.fleet_events import concerns_namespace
from gputop.model.severity import Severity
from gputop.render.blocks import Block, Paragraph, demo_mark, heading
from gputop.render.events import event_table
from gputop.util.times import aligned_times, local_time, stamp

NO_HISTORY = (
    "Without Prometheus, this has only what the present still shows: the last XIDs and kills, the GPUs that "
    "are full or saturated now, and the last hour's actions. Add --prometheus for the rest."
)
_NODE_PROBES = 720


class EventList(Record, frozen=True, kw_only=True):
    """The result of `gputop events`."""

    version: int = 1
    demo: bool
    start: float
    """Unix seconds, like `end`."""
    end: float
    events: tuple[FleetEvent, ...]
    """Oldest first."""
    gaps: tuple[str, ...]
    """What may be missing, a sentence each."""
    has_past: bool
    """Whether `--at` can show the times of these events."""
    reading_seconds: float | None = None
    """The usual time between two readings of the past. An event shows in the one that follows it."""


async def read_timeline(
    monitor: Monitor, start: float, end: float, node: str, *, with_cluster: bool
) -> Timeline:
    """Return the events of the monitor's past, and the actions that the cluster still has Events about."""
    past, watch = past_of(monitor), monitor.action_watch
    timeline = await past.events(start, end, node) if past else Timeline(caveats=[NO_HISTORY])
    if watch is None or not with_cluster:
        return timeline
    if await watch.list_once():
        return timeline._replace(events=select_events([*timeline.events, *watch.actions], start, end, node))
    unread = [f"The latest actions may be missing. {watch.error}"] if watch.error else []
    return timeline._replace(caveats=[*timeline.caveats, *unread])


async def ask_events(
    monitor: Monitor,
    present: Fleet | None,
    start: float,
    end: float,
    node: str,
    namespace: str | None,
) -> EventList:
    """List a period's events. `present` is the monitor's fleet, if the period ends now."""
    with_cluster = present is not None or not past_may_be_elsewhere(monitor)
    timeline = await read_timeline(monitor, start, end, node, with_cluster=with_cluster)
    events, gaps, past = list(timeline.events), [*timeline.gaps, *timeline.caveats], past_of(monitor)
    if present is not None:
        # The watch has now listed the actions, which get their pods here.
        current = EventTracker().observe(replace(present, events=monitor.fleet().events))
        events = select_events([*events, *current], start, end, node)
        gaps += present.notices
    if node and not events:
        await _check_node_existed(node, present, past, start, end)
    return EventList(
        demo=timeline.demo or bool(present and present.demo),
        start=start,
        end=end,
        events=tuple(event for event in events if concerns_namespace(event, namespace)),
        gaps=tuple(gaps),
        has_past=past is not None,
        reading_seconds=await past.reading_interval(end) if past else None,
    )


async def _check_node_existed(
    node: str, present: Fleet | None, past: Past | None, start: float, end: float
) -> None:
    """Refuse a mistyped name, but not a node that was deleted during the period."""
    fleet = present or (await past.fleet_at(end) if past else None)
    if fleet is None or node in fleet.by_name:
        return
    times = aligned_times(start, end, math.ceil((end - start) / _NODE_PROBES))
    if not (past and any(await past.readings(node, times))):
        find_node(fleet, node)


def show_events(listed: EventList) -> Iterator[Block]:
    yield from demo_mark(listed.demo)
    yield Paragraph(f"{local_time(listed.start)} to {local_time(listed.end)}", "heading")
    yield event_table(listed.events) if listed.events else Paragraph("No event was found.")
    if listed.gaps:
        yield from heading("Data gaps")
        yield from (Paragraph(gap, Severity.WARNING, 2) for gap in listed.gaps)
    serious = [event for event in listed.events if event.serious and event.node and event.at]
    if serious and listed.has_past:
        yield from heading("Next step")
        yield Paragraph("Collect the evidence about the last serious event.", Severity.OK, 2)
        shown_at = min((serious[-1].at or 0) + 2 * (listed.reading_seconds or 0) + 1, listed.end)
        yield Paragraph(f"gputop incident {quote(serious[-1].node)} --at {stamp(shown_at)}", "command", 4)
