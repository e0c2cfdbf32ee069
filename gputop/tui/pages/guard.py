"""The guard page: its policies, what it has done and why, and the key that pauses it."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from textual.app import ComposeResult

from gputop.model.guard import GuardDecision, GuardStatus
from gputop.render.events import event_time
from gputop.render.guard import SEVERITIES, headlines, policy_state
from gputop.tui.columns import REST, Column, number_column, text_column
from gputop.tui.dialogs import notify_error
from gputop.tui.keys import hints, key
from gputop.tui.lines import SEVERITY_ROLES, Line, Lines, Span, rule
from gputop.tui.list_table import ListTable
from gputop.tui.pages.base import TablePage
from gputop.tui.pages.shared_columns import wrapped
from gputop.tui.picker import Picker
from gputop.tui.view_context import PRESENT_ONLY, ObjectRef, ViewContext
from gputop.util.errors import GputopError

if TYPE_CHECKING:
    from gputop.guard.control import Switch
    from gputop.tui.guard_link import GuardLink

_SWITCHES: dict["Switch", str] = {
    "pause": "Take its taints off, and change nothing more. Its cordons stay",
    "resume": "Let it act again",
    "reset": "Close the breaker, so that it may cordon and evict again",
}


def _verdict_cell(decision: GuardDecision, width: int) -> Line:
    return [Span(decision.verdict, SEVERITY_ROLES[SEVERITIES[decision.outcome]])]


_COLUMNS: list[Column[GuardDecision]] = [
    number_column("TIME", 15, lambda decision: decision.at, event_time),
    text_column("POLICY", 9, lambda decision: decision.policy, drop=1),
    Column("DECISION", 17, _verdict_cell, lambda decision: decision.verdict),
    text_column("SUBJECT", 16, lambda decision: decision.subject, most=40),
    text_column("WHY", 20, lambda decision: decision.message, most=REST),
]


def _summary(status: GuardStatus, now: float, width: int) -> list[Line]:
    lines = [
        line
        for text, severity in headlines(status)
        for line in wrapped(text, width, SEVERITY_ROLES[severity])
    ]
    for policy in status.policies:
        is_stuck = policy.mode == "act" and policy.stuck_since is not None
        lines.append(
            [
                Span(f" {policy.name:<10}", "strong"),
                Span(f"{policy.mode:<7}", "good" if policy.mode == "act" else "dim"),
                Span(policy_state(policy, now), "warn" if is_stuck else "dim"),
            ]
        )
    return lines


class GuardPage(TablePage[GuardDecision]):
    """The guard's state, above the decisions that stand and its latest actions."""

    KEYS = hints("open", "why", "describe")
    BINDINGS = [
        key(
            "Z",
            "guard.switch",
            "switch",
            "Pause or resume the guard, or reset its breaker",
            label="pause, reset",
            show=True,
        )
    ]

    def __init__(self) -> None:
        super().__init__("guard", ListTable(_COLUMNS, lambda row: f"{row.at}/{row.subject}/{row.verdict}"))
        self._summary = Lines(id="guard-summary")
        self._link: GuardLink | None = None

    def compose(self) -> ComposeResult:
        yield self._summary
        yield from super().compose()

    @property
    def _status(self) -> GuardStatus | None:
        return self._link.reading.status if self._link else None

    def show(self, view_context: ViewContext) -> None:
        self._link = None if view_context.fleet.past else view_context.guard
        if self._link:
            self._link.want()
        status = self._status
        self._summary.show(partial(_summary, status, view_context.fleet.now) if status else lambda width: [])
        super().show(view_context)

    def rows(self, view_context: ViewContext) -> Sequence[GuardDecision]:
        status = self._status or GuardStatus()
        standing = {(row.subject, row.verdict) for row in status.standing}
        decisions = (
            *status.standing,
            *(row for row in status.recent if (row.subject, row.verdict) not in standing),
        )
        return [
            row
            for row in decisions
            if view_context.namespace is None
            or row.subject.startswith(("node/", f"{view_context.namespace}/"))
            if view_context.matches_filter(
                partial(" ".join, (row.policy, row.verdict, row.subject, row.message))
            )
        ]

    def empty_text(self, view_context: ViewContext) -> str:
        return view_context.empty_text("The guard has had nothing to do.") if self._status else ""

    def no_details(self, view_context: ViewContext, width: int) -> Sequence[Line]:
        if self._link is None:
            return wrapped("The past has only the guard's actions, in the events view.", width)
        return () if self._status else wrapped(self._link.reading.missing, width)

    def node_of(self, row: GuardDecision) -> str:
        return row.node or ""

    def cursor_object(self) -> ObjectRef | None:
        row = self.table.current
        if row and row.node and row.subject != f"node/{row.node}":
            namespace, _, name = row.subject.partition("/")
            return ObjectRef("pod", name, namespace)
        return super().cursor_object()

    def details(self, row: GuardDecision, view_context: ViewContext, width: int) -> Sequence[Line]:
        title = [Span(row.subject, "strong"), Span(f" · {row.policy} · {row.reason}", "dim")]
        return [rule(title, width), *wrapped(f"{row.verdict.capitalize()}: {row.message}", width)]

    def action_switch(self) -> None:
        """Offer what can be changed now. Choosing it is the confirmation."""
        link, status = self._link, self._status
        if link is None or status is None:
            notify_error(self.app, GputopError(link.reading.missing if link else PRESENT_ONLY))
            return
        offered: list[Switch] = ["resume" if status.paused else "pause"]
        offered += ["reset"] if status.breaker else []

        def run(choice: str | None) -> None:
            for switch in (each for each in offered if each == choice):
                self.run_worker(self._switch(link, switch), group="guard-switch")

        details: dict[str, str] = {switch: _SWITCHES[switch] for switch in offered}
        self.app.push_screen(Picker(offered, offered[0], "Guard", details), run)

    async def _switch(self, link: "GuardLink", switch: "Switch") -> None:
        from gputop.guard.control import switch_guard

        assert link.monitor.api is not None
        try:
            self.app.notify(await switch_guard(link.monitor.api, switch, link.monitor.clock))
        except GputopError as error:
            notify_error(self.app, error)
