"""The cordon and uncordon actions: mark nodes as unschedulable or schedulable."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from gputop.actions.base import Action, Description
from gputop.actions.find_objects import find_nodes
from gputop.actions.registry import Request
from gputop.feeds.monitor import Monitor
from gputop.model.base import Record
from gputop.model.k8s.cordon import guard_fault
from gputop.model.k8s.objects import Node
from gputop.model.severity import Severity
from gputop.plan.cordon import cordon_step, cordon_warnings, uncordon_step, uncordon_warnings
from gputop.plan.steps import Plan, Step
from gputop.plan.why import Why
from gputop.render.table import Row, Table
from gputop.util.errors import GputopError
from gputop.util.text import name_list, plural

READINGS_WAIT_SECONDS = 10
"""How long an uncordon waits for the first readings, which tell whether a GPU is still lost."""
_TAKES_OVER = Why("stays unschedulable; the guard, which cordoned it, will leave it alone", "requested")


class CordonOptions(Record, frozen=True, kw_only=True):
    """The options of a cordon. Each field is the flag of that name."""

    reason: str = ""


class UncordonOptions(Record, frozen=True, kw_only=True):
    """The options of an uncordon. Each field is the flag of that name."""

    force: bool = False


class Cordon(Action[CordonOptions | UncordonOptions]):
    """The action that cordons or uncordons nodes, depending on the type of its options."""

    def __init__(
        self,
        monitor: Monitor,
        options: CordonOptions | UncordonOptions,
        nodes: Sequence[str] = (),
        selector: str = "",
        **how: Any,
    ) -> None:
        super().__init__(monitor, options, **how)
        self._names = nodes
        self._selector = selector
        self._nodes: list[Node] | None = None

    @property
    def name(self) -> str:
        return "cordon" if isinstance(self.options, CordonOptions) else "uncordon"

    async def _plan(self) -> Plan:
        if self._nodes is None:
            self._nodes = await find_nodes(self.api, self._names, self._selector)
        options, nodes = self.options, self._nodes
        if isinstance(options, CordonOptions):
            steps = tuple(
                Step("cordon", node, _TAKES_OVER) if guard_fault(node) else cordon_step(node)
                for node in nodes
            )
            return Plan("cordon", options, steps, tuple(cordon_warnings(nodes, self.monitor.ref)))
        warnings = await self._await_readings() if any(node.spec.unschedulable for node in nodes) else []
        fleet, is_wanted = self.monitor.fleet(), options.force or not self._selector
        steps = tuple(uncordon_step(node, fleet, is_wanted=is_wanted) for node in nodes)
        return Plan("cordon", options, steps, (*uncordon_warnings(steps), *warnings))

    async def _await_readings(self) -> list[Why]:
        """Wait for the first readings, and return a warning if they take too long."""
        try:
            async with asyncio.timeout(READINGS_WAIT_SECONDS):
                with suppress(GputopError):  # An uncordon needs no permission to read the fleet.
                    await self.monitor.settled()
        except TimeoutError:
            return [Why("The GPUs could not be read in time, so a lost one may go unnoticed.", "no_reading")]
        return []

    def _describe(self, plan: Plan) -> Description:
        names = [step.target.name for step in plan.steps]
        rows = [Row((f"node/{step.target.name}", step.why), _severity(step)) for step in plan.steps]
        return Description(
            f"{self.name.capitalize()} {name_list(names) or self._selector}",
            f"{plural(len(plan.todo), 'node')} to {self.name}." if names else "No node matches the selector.",
            ["-l", self._selector] if self._selector else names,
            [Table(("NODE", "CHANGE"), rows)],
        )


def _severity(step: Step) -> Severity:
    if step.why.code in ("already_cordoned", "already_uncordoned"):
        return Severity.MUTED
    return Severity.NONE if step.why.code == "requested" else Severity.WARNING


def build_cordon(monitor: Monitor, request: Request, **how: Any) -> Cordon:
    return Cordon(
        monitor, CordonOptions(**request.without("selector")), request.names, request.selector, **how
    )


def build_uncordon(monitor: Monitor, request: Request, **how: Any) -> Cordon:
    options = UncordonOptions(**request.without("selector"))
    return Cordon(monitor, options, request.names, request.selector, **how)
