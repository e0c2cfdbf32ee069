"""The two simple list pages: targets and Pending pods."""

import re
from collections.abc import Sequence
from functools import partial

from gputop.model.fleet import PendingPod
from gputop.model.snapshot import Offender, Verdict
from gputop.slo.gpu_targets import TITLES, goal_of
from gputop.tui.alert_marks import flagged_name
from gputop.tui.columns import REST, Column, number_column, plain_table, text_column
from gputop.tui.header import VERDICT_MARKS
from gputop.tui.keys import hints
from gputop.tui.lines import Line, Span, rule
from gputop.tui.list_table import ListTable
from gputop.tui.pages.base import TablePage, action_keys
from gputop.tui.pages.shared_columns import wrapped
from gputop.tui.pages.table_state import TableState
from gputop.tui.view_context import ViewContext
from gputop.util.units import DASH, format_count, format_duration

_NO_NODE = re.compile(r"^0/\d+ nodes are available[:.] ")
"""How the scheduler starts every reason, which would fill a narrow column."""


def _state_cell(verdict: Verdict, width: int) -> Line:
    mark = VERDICT_MARKS[verdict.state]
    return [Span(f"{mark.text} {verdict.state}", mark.role)]


def _coverage_text(verdict: Verdict) -> str:
    return (
        f"{format_duration(verdict.covered_seconds)} of {format_duration(verdict.window_seconds)}"
        if verdict.window_seconds
        else "now"
    )


_TARGET_COLUMNS: list[Column[Verdict]] = [
    text_column("TARGET", 11, lambda verdict: TITLES.get(verdict.name, verdict.name)),
    Column("STATE", 9, _state_cell, lambda verdict: verdict.state),
    text_column("VALUE", 13, lambda verdict: verdict.summary or DASH, most=20),
    text_column("GOAL", 7, goal_of),
    text_column("COVERS", 15, _coverage_text),
    number_column("OFFENDERS", 10, lambda verdict: len(verdict.offenders), format_count),
    text_column("DETAIL", 30, lambda verdict: verdict.detail, most=REST, drop=1),
]
_OFFENDER_COLUMNS: list[Column[Offender]] = [
    text_column("OFFENDER", 18, lambda offender: offender.subject, most=50),
    text_column("REASON", 20, lambda offender: offender.detail, most=REST),
]


class TargetsPage(TablePage[Verdict]):
    """The targets and their verdicts, with the offenders of the current target below."""

    KEYS = (*hints("doctor", "advise"), *action_keys("fleet"))

    def __init__(self) -> None:
        super().__init__("targets", ListTable(_TARGET_COLUMNS, lambda verdict: verdict.name))

    def rows(self, view_context: ViewContext) -> Sequence[Verdict]:
        return view_context.fleet.targets

    def details(self, row: Verdict, view_context: ViewContext, width: int) -> Sequence[Line]:
        offenders = [
            offender
            for offender in row.offenders
            if view_context.matches_filter(partial(str, f"{offender.subject} {offender.detail}"))
        ]
        table = (
            plain_table(_OFFENDER_COLUMNS, offenders, width)
            if offenders
            else wrapped("No offenders.", width, "dim")
        )
        return [
            rule([Span(TITLES.get(row.name, row.name), "strong")], width),
            *wrapped(row.detail, width),
            *table,
        ]


def _requests_text(pod: PendingPod) -> str:
    requests = ", ".join(f"{count} {name}" for name, count in pod.requests.items())
    return requests or pod.fraction or "a ResourceClaim"


def _pending_columns(state: TableState) -> list[Column[PendingPod]]:
    def name_cell(pod: PendingPod, width: int) -> Line:
        return flagged_name(pod.key, state.alerts.of_pod(pod.key), width)

    return [
        Column("POD", 18, name_cell, lambda pod: f"{pod.key}  ", 50, snug=True),
        number_column("PENDING", 8, lambda pod: pod.waiting_seconds, format_duration),
        text_column("REQUESTS", 16, _requests_text, most=36, drop=1),
        text_column("REASON", 20, lambda pod: _NO_NODE.sub("", pod.reason), most=REST),
    ]


class PendingPage(TablePage[PendingPod]):
    """The GPU pods that are Pending because they have no node yet, and the scheduler's reason for each."""

    KEYS = hints("why", "fix", "describe", "yaml", "advise")
    EMPTY = "No Pending GPU pod was found."

    def __init__(self) -> None:
        self._state = TableState()
        super().__init__("waiting", ListTable(_pending_columns(self._state), lambda pod: pod.uid))

    def rows(self, view_context: ViewContext) -> Sequence[PendingPod]:
        self._state.update(view_context)
        labels = {pod.uid: pod.metadata.labels for pod in view_context.fleet.unbound}
        return [
            pod
            for pod in view_context.fleet.pending
            if view_context.namespace in (None, pod.namespace)
            and view_context.matches_filter(partial(str, f"{pod.key} {pod.reason}"), labels.get(pod.uid, {}))
        ]

    def pod_of(self, row: PendingPod) -> tuple[str, str, str]:
        return row.namespace, row.name, row.uid

    def details(self, row: PendingPod, view_context: ViewContext, width: int) -> Sequence[Line]:
        title = [Span(row.key, "strong"), Span(f" · requests {_requests_text(row)}", "dim")]
        hint = wrapped(
            "Open the row for the reason on each node, and the smallest change that lets it run.",
            width,
            "dim",
        )
        return [rule(title, width), *wrapped(row.reason, width), *hint]
