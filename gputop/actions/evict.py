"""The evict action."""

from collections.abc import Mapping, Sequence
from typing import Any

from gputop.actions.base import Action, Description
from gputop.actions.find_objects import find_pods
from gputop.actions.plan_inputs import read_plan_inputs
from gputop.actions.registry import Request
from gputop.actions.step_table import removal_table
from gputop.feeds.monitor import Monitor
from gputop.model.base import Record
from gputop.model.k8s.objects import Pod
from gputop.plan.eviction_outcomes import simulate_evictions
from gputop.plan.fit import Placement
from gputop.plan.steps import Plan, removal_step
from gputop.plan.why import Why
from gputop.util.text import name_list, plural
from gputop.util.threads import in_background


class EvictOptions(Record, frozen=True, kw_only=True):
    """The options of an eviction. Each field is the flag of that name; times are in seconds."""

    namespace: str = ""
    grace_period: int = -1
    timeout: float = 300


class Evict(Action[EvictOptions]):
    """The action that evicts the pods that the user picked, by name or by label."""

    NAME = "evict"

    def __init__(
        self,
        monitor: Monitor,
        options: EvictOptions,
        pods: Sequence[str] = (),
        selector: str = "",
        uids: Mapping[str, str] | None = None,
        **how: Any,
    ) -> None:
        """`uids` maps `namespace/name` to the uid that the user saw, to detect a pod that was replaced."""
        super().__init__(monitor, options, **how)
        self._names = pods
        self._selector = selector
        self._uids = uids or {}
        self._pods: list[Pod] | None = None

    async def _plan(self) -> Plan:
        if self._pods is None:
            self._pods = await find_pods(self.api, self._names, self._selector, self.options.namespace)
        pods, fleet = self._pods, await self.monitor.settled()
        placement = Placement(fleet, await read_plan_inputs(self.api, fleet, pods))
        outcomes = await in_background(simulate_evictions, pods, placement)
        refusals = [
            Why(f"{pod.key} is a static pod: remove its file from the node instead.", "static_pod")
            for pod in pods
            if pod.mirror
        ]
        refusals += [
            Why(f"{pod.key} has been replaced by a new pod of the same name. Pick it again.", "pod_replaced")
            for pod in pods
            if (self._uids.get(pod.key) or pod.uid) != pod.uid
        ]
        return Plan("evict", self.options, tuple(map(removal_step, outcomes)), refusals=tuple(refusals))

    def _describe(self, plan: Plan) -> Description:
        keys = [pod.key for pod in plan.pods]
        return Description(
            f"Evict {name_list(keys) or self._selector}",
            f"{plural(len(keys), 'pod')} to evict." if keys else "No pod matches the selector.",
            ["-l", self._selector] if self._selector else keys,
            [removal_table(plan.steps)],
        )


def build_evict(monitor: Monitor, request: Request, **how: Any) -> Evict:
    options = EvictOptions(namespace=request.namespace, **request.without("selector"))
    return Evict(monitor, options, request.names, request.selector, request.uids, **how)
