"""The page that lists the firing alerts."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from gputop.advice.runbooks import runbook_for
from gputop.model.alert_texts import ALERT_PREFIX
from gputop.model.alerts import Alert
from gputop.model.cluster_ref import ClusterRef
from gputop.model.severity import rank
from gputop.render.blocks import Block, Paragraph, lay_out, with_cluster_flags
from gputop.tui.columns import REST, Column, number_column, text_column
from gputop.tui.glyphs import SEVERITY_MARKS
from gputop.tui.keys import hints
from gputop.tui.lines import SEVERITY_ROLES, Line, Span, rule
from gputop.tui.list_table import ListTable
from gputop.tui.pages.base import TablePage
from gputop.tui.pages.shared_columns import wrapped
from gputop.tui.view_context import ViewContext
from gputop.util.units import format_duration

_BLOCK_ROLES: dict[str, str] = dict([*SEVERITY_ROLES.items(), ("heading", "heading"), ("command", "info")])


class AlertRow(NamedTuple):
    """A firing alert, and for how long it has fired."""

    alert: Alert
    seconds: float | None

    @property
    def key(self) -> str:
        return f"{self.alert.name}{sorted(self.alert.labels.items())}"


def _severity_cell(row: AlertRow, width: int) -> Line:
    severity = row.alert.severity
    return [
        Span(
            f"{SEVERITY_MARKS.get(severity, ' ')} {row.alert.labels.get('severity', '')}",
            SEVERITY_ROLES[severity],
        )
    ]


_COLUMNS: list[Column[AlertRow]] = [
    Column("  SEVERITY", 10, _severity_cell, lambda row: -rank(row.alert.severity)),
    text_column("ALERT", 12, lambda row: row.alert.name.removeprefix(ALERT_PREFIX), most=24),
    text_column("ABOUT", 14, lambda row: row.alert.subject, most=44),
    number_column("FOR", 7, lambda row: row.seconds, format_duration),
    text_column("SUMMARY", 24, lambda row: row.alert.summary, most=REST, drop=1),
]


def _block_lines(blocks: Sequence[Block], ref: ClusterRef, width: int) -> Iterator[Line]:
    for line in lay_out(with_cluster_flags(ref, blocks), width - 2, wrap_commands=True):
        yield [Span(" " + line.text, _BLOCK_ROLES[line.style])]


class AlertsPage(TablePage[AlertRow]):
    """gputop's firing alerts, with the runbook of the current one below."""

    KEYS = hints("fix", "why", "open", "logs", "describe")
    EMPTY = "No gputop alert is firing."

    def __init__(self) -> None:
        super().__init__("alerts", ListTable(_COLUMNS, lambda row: row.key))

    def rows(self, view_context: ViewContext) -> Sequence[AlertRow]:
        fleet = view_context.fleet
        return [
            AlertRow(alert, None if alert.since is None else max(fleet.now - alert.since, 0))
            for alert in fleet.alerts or ()
            if view_context.namespace in (None, alert.labels.get("namespace", view_context.namespace))
            and view_context.matches_filter(
                partial(" ".join, (alert.name, alert.summary, *alert.labels.values())), alert.labels
            )
        ]

    def empty_text(self, view_context: ViewContext) -> str:
        if view_context.fleet.alerts is None:
            return "The alerts are unknown." if view_context.fleet.alerts_error else "Loading…"
        return super().empty_text(view_context)

    def no_details(self, view_context: ViewContext, width: int) -> Sequence[Line]:
        return wrapped(view_context.fleet.alerts_error, width, "warn")

    def node_of(self, row: AlertRow) -> str:
        return row.alert.node

    def pod_of(self, row: AlertRow) -> tuple[str, str, str] | None:
        labels = row.alert.labels
        return (labels["namespace"], labels["pod"], "") if row.alert.pod else None

    def details(self, row: AlertRow, view_context: ViewContext, width: int) -> Sequence[Line]:
        alert = row.alert
        where = f" · on {alert.node}" if alert.node else ""
        return [
            rule([Span(alert.name, "strong"), Span(where, "dim")], width),
            *_block_lines([Paragraph(alert.summary, alert.severity)], view_context.ref, width),
            rule([Span("Runbook", "strong")], width),
            *_block_lines(runbook_for(alert), view_context.ref, width),
        ]
