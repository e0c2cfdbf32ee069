"""Events as text, for `events`, `incident` and the TUI."""

from collections.abc import Callable, Iterable

from gputop.model.fleet import FleetEvent
from gputop.model.fleet_events import pods_phrase
from gputop.render.table import Table
from gputop.util.times import DAY_AND_TIME, local_time
from gputop.util.units import DASH

_ACRONYMS = ("xid", "oom", "vram")


def kind_name(event: FleetEvent) -> str:
    return event.kind.upper() if event.kind in _ACRONYMS else event.kind


def event_time(at: float | None) -> str:
    return local_time(at, DAY_AND_TIME)


def event_text(event: FleetEvent) -> str:
    """The message, and how long the event went on recurring."""
    until = event.repeated_until
    return event.message + (f" (again until {local_time(until, '%H:%M:%S')})" if until else "")


def event_table(events: Iterable[FleetEvent], *, with_node: bool = True) -> Table:
    columns: dict[str, Callable[[FleetEvent], str]] = {
        "TIME": lambda event: event_time(event.at),
        "KIND": kind_name,
        "NODE": lambda event: event.node or DASH,
        "SUBJECT": lambda event: event.subject,
        "MESSAGE": event_text,
        "PODS THERE": lambda event: pods_phrase(event) if event.node else DASH,
    }
    if not with_node:
        del columns["NODE"]
    return Table(list(columns), [[cell(event) for cell in columns.values()] for event in events])
