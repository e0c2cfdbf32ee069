"""The events page: the timeline that `gputop events` prints, newest first."""

from collections.abc import Sequence
from functools import partial

from gputop.model.fleet import FleetEvent
from gputop.model.fleet_events import concerns_namespace, pods_phrase
from gputop.render.events import event_text, event_time, kind_name
from gputop.tui.columns import REST, Column, number_column, text_column
from gputop.tui.keys import hints
from gputop.tui.lines import Line, Span, rule
from gputop.tui.list_table import ListTable
from gputop.tui.pages.base import TablePage, action_keys
from gputop.tui.pages.shared_columns import wrapped
from gputop.tui.view_context import ObjectRef, ViewContext
from gputop.util.units import format_ago, format_duration


def _kind_cell(event: FleetEvent, width: int) -> Line:
    return [Span(f"✗ {kind_name(event)}", "bad") if event.serious else Span(f"  {kind_name(event)}")]


_COLUMNS: list[Column[FleetEvent]] = [
    number_column("TIME", 15, lambda event: event.at, event_time),
    Column("  KIND", 12, _kind_cell, lambda event: event.kind),
    text_column("SUBJECT", 16, lambda event: event.subject, most=40),
    text_column("MESSAGE", 20, event_text, most=REST),
]


class EventsPage(TablePage[FleetEvent]):
    """XIDs, kills, full and saturated GPUs, alerts and actions, with the pods that were there."""

    KEYS = (*hints("time.go", "open", "why", "fix", "describe"), *action_keys("nodes"))
    EMPTY = "No XID, kill, full or saturated GPU, alert or action has been seen."

    def __init__(self) -> None:
        super().__init__(
            "events",
            ListTable(_COLUMNS, lambda event: f"{event.at}/{event.kind}/{event.subject}/{event.name}"),
        )

    def rows(self, view_context: ViewContext) -> Sequence[FleetEvent]:
        timeline = view_context.timeline
        return [
            event
            for event in (view_context.fleet.events if timeline is None else reversed(timeline))
            if concerns_namespace(event, view_context.namespace)
            and view_context.matches_filter(
                partial(" ".join, (event.kind, event.subject, event.node, event.message, *event.pods))
            )
        ]

    def node_of(self, row: FleetEvent) -> str:
        return row.node

    def cursor_object(self) -> ObjectRef | None:
        if (event := self.table.current) and event.pod:
            namespace, _, name = event.pod.partition("/")
            return ObjectRef("pod", name, namespace)
        return super().cursor_object()

    def details(self, row: FleetEvent, view_context: ViewContext, width: int) -> Sequence[Line]:
        where = f" · on {row.node}" if row.node and row.node not in row.subject else ""
        return [
            rule([Span(row.subject, "strong"), Span(f"{where} · {_when(row, view_context)}", "dim")], width),
            *wrapped(event_text(row), width),
            *(wrapped(f"Pods there at the time: {pods_phrase(row)}", width) if row.node else ()),
            *self.no_details(view_context, width),
        ]

    def no_details(self, view_context: ViewContext, width: int) -> Sequence[Line]:
        return wrapped(view_context.timeline_note, width, "dim") if view_context.timeline_note else ()


def _when(event: FleetEvent, view_context: ViewContext) -> str:
    fleet = view_context.fleet
    if event.at is None:
        return "at an unknown time"
    if not fleet.past:
        return format_ago(event.at, fleet.now)
    side = "after" if event.at > fleet.now else "before"
    return f"{format_duration(abs(event.at - fleet.now))} {side} the time shown"
