"""`gputop events`: the timeline of a period, from every source that has a part of it."""

from collections.abc import Iterator
from shlex import quote

from msgspec.structs import replace

from gputop.feeds.monitor import Monitor
from gputop.feeds.node_selection import find_node
from gputop.history.monitor import past_of
from gputop.history.past import Timeline
from gputop.history.timeline import EventTracker, select_events
from gputop.model.base import Record
from gputop.model.fleet import Fleet, FleetEvent
from gputop.model.fleet_events import concerns_namespace
from gputop.model.severity import Severity
from gputop.render.blocks import Block, Paragraph, demo_mark, heading
from gputop.render.events import event_table
from gputop.util.times import local_time, stamp

NO_HISTORY = (
    "Without Prometheus, this has only what the present still shows: the last XIDs and kills, the GPUs that "
    "are full or saturated now, and the last hour's actions. Add --prometheus for the rest."
)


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


async def read_timeline(monitor: Monitor, start: float, end: float, node: str = "") -> Timeline:
    """Return the events of the monitor's past, and the actions that the cluster still has Events about."""
    past, watch = past_of(monitor), monitor.action_watch
    timeline = await past.events(start, end, node) if past else Timeline(caveats=[NO_HISTORY])
    if watch is None:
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
    timeline = await read_timeline(monitor, start, end, node)
    events, gaps, past = list(timeline.events), [*timeline.gaps, *timeline.caveats], past_of(monitor)
    if present is not None:
        # The watch has now listed the actions, which get their pods here.
        current = EventTracker().observe(replace(present, events=monitor.fleet().events))
        events = select_events([*events, *current], start, end, node)
        gaps += present.notices
    if node and not events and (fleet := present or (await past.fleet_at(end) if past else None)):
        find_node(fleet, node)
    return EventList(
        demo=timeline.demo or bool(present and present.demo),
        start=start,
        end=end,
        events=tuple(event for event in events if concerns_namespace(event, namespace)),
        gaps=tuple(gaps),
        has_past=past is not None,
    )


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
        yield Paragraph(
            f"gputop incident {quote(serious[-1].node)} --at {stamp(serious[-1].at or 0)}", "command", 4
        )
