"""The rebalance action."""

from typing import Any

from gputop.actions.base import Action, Description
from gputop.actions.cleanup import Cleanup, untaint_step
from gputop.actions.plan_inputs import read_plan_inputs
from gputop.actions.rebalance_preview import rebalance_description, rebalance_warnings
from gputop.actions.registry import Request
from gputop.actions.taints import leftover_taints
from gputop.feeds.monitor import Monitor
from gputop.model.fleet import Fleet
from gputop.model.k8s.pod_dependencies import PodDependencies
from gputop.plan.drain import uses_gpu
from gputop.plan.preconditions import require_complete_view
from gputop.plan.rebalance.options import RebalanceOptions
from gputop.plan.rebalance.planner import plan_rebalance
from gputop.plan.steps import Plan, Step, move_step
from gputop.plan.why import Why
from gputop.util.errors import InputError
from gputop.util.text import name_list
from gputop.util.threads import in_background


class Rebalance(Action[RebalanceOptions]):
    """The action that moves pods between nodes."""

    NAME = "rebalance"

    def __init__(self, monitor: Monitor, options: RebalanceOptions, **how: Any) -> None:
        super().__init__(monitor, options, **how)
        self._cluster_view: tuple[Fleet, PodDependencies] | None = None
        self._description = Description("", "", [], [])

    async def _plan(self) -> Plan:
        options = self.options
        if not options.timeout:
            raise InputError("--timeout must be above 0, since the steering taints expire by it.")
        if self._cluster_view is None:
            fleet = await self.monitor.settled()
            require_complete_view(fleet, "rebalance", readings=False)
            pods = [pod for view in fleet.nodes for pod in view.pods if uses_gpu(pod, view)]
            self._cluster_view = fleet, await read_plan_inputs(self.api, fleet, pods)
        fleet, related = self._cluster_view
        plan = await in_background(plan_rebalance, fleet, related, self.monitor.settings, options)
        self._description = rebalance_description(plan, options)
        warnings = rebalance_warnings(plan, fleet, related)
        nodes = (view.node for view in fleet.by_name.values() if view.node)
        if tainted := [node for node in nodes if leftover_taints(node, fleet.now)]:
            text = (
                f"Another run's steering taints are on {name_list(node.name for node in tainted)}. "
                "They will be removed unless that run is still active."
            )
            warnings.append(Why(text, "leftover_taints"))
        steps = (
            *(untaint_step(node, fleet.now) for node in tainted),
            *map(move_step, plan.moves),
            *(Step("move", pod, why, skipped=True) for pod, why in plan.held),
        )
        scope = frozenset(before.node for before, _ in plan.cards if options.sources)
        return Plan("rebalance", options, steps, tuple(warnings), stuck=plan.stuck, scope=scope)

    def _describe(self, plan: Plan) -> Description:
        return self._description


def build_rebalance(monitor: Monitor, request: Request, **how: Any) -> Rebalance | Cleanup:
    if request.flags.get("cleanup"):
        return Cleanup(monitor, **how)
    flags: dict[str, Any] = {"sources": ",".join(request.names)} | request.without("cleanup")
    return Rebalance(monitor, RebalanceOptions(namespace=request.namespace, **flags), **how)
