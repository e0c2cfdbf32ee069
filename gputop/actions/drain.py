"""The drain action."""

from collections.abc import Sequence
from typing import Any

from gputop.actions.base import Action, Description
from gputop.actions.drain_preview import check_drain_options, drain_table, drain_warnings, removal_summary
from gputop.actions.find_objects import find_nodes
from gputop.actions.procedures.drain import read_drain_inputs
from gputop.actions.registry import Request
from gputop.feeds.monitor import Monitor
from gputop.model.fleet import Fleet
from gputop.model.k8s.objects import Node
from gputop.model.k8s.pod_dependencies import PodDependencies
from gputop.plan.cordon import cordon_warnings
from gputop.plan.drain import DrainOptions, SkippedPod, drain_steps, plan_drain
from gputop.plan.steps import Plan
from gputop.util.text import name_list, plural
from gputop.util.threads import in_background


class Drain(Action[DrainOptions]):
    """The action that cordons nodes and removes their pods."""

    NAME = "drain"

    def __init__(
        self,
        monitor: Monitor,
        options: DrainOptions,
        nodes: Sequence[str] = (),
        selector: str = "",
        **how: Any,
    ) -> None:
        super().__init__(monitor, options, **how)
        self._names = nodes
        self._selector = selector
        self._nodes: list[Node] = []
        self._cluster_view: tuple[Fleet, PodDependencies] | None = None
        self._kept: Sequence[SkippedPod] = ()

    async def _plan(self) -> Plan:
        options = self.options
        check_drain_options(options)
        if self._cluster_view is None:
            self._nodes = await find_nodes(self.api, self._names, self._selector)
            await self.monitor.settled()
            self.planning_stage = f"reading the pods of {plural(len(self._nodes), 'node')}"
            self._cluster_view = await read_drain_inputs(self, self._nodes, options)
        fleet, related = self._cluster_view
        names = [node.name for node in self._nodes]
        plan = await in_background(plan_drain, fleet, names, options, related, None, self._note_progress)
        self._kept = plan.kept
        warnings = cordon_warnings(self._nodes, self.monitor.ref)
        warnings += drain_warnings(fleet, related, [outcome.pod for outcome in plan.outcomes], options)
        return Plan("drain", options, drain_steps(self._nodes, plan, options), tuple(warnings), plan.refusals)

    def _note_progress(self, done: int, total: int) -> None:
        self.planning_stage = f"simulated {done:,} of {total:,} evictions" if done < total else ""

    def _describe(self, plan: Plan) -> Description:
        names = [node.name for node in plan.nodes("drain")]
        return Description(
            f"Drain {name_list(names) or self._selector}",
            removal_summary(plan) if names else "No node matches the selector.",
            ["-l", self._selector] if self._selector else names,
            [drain_table(plan, self._kept)],
        )


def build_drain(monitor: Monitor, request: Request, **how: Any) -> Drain:
    return Drain(monitor, DrainOptions(**request.without("selector")), request.names, request.selector, **how)
