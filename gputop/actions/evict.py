"""The evict action."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any

from gputop.actions.base import Action, run_all
from gputop.actions.evictor import PodEvictor, outcome_table
from gputop.actions.find_objects import find_pods
from gputop.actions.plan_inputs import read_plan_inputs
from gputop.actions.preview import FAILED, Preview
from gputop.actions.rbac import eviction_permissions
from gputop.feeds.monitor import Monitor
from gputop.model.base import Record
from gputop.model.k8s.objects import Pod
from gputop.plan.eviction_outcomes import simulate_evictions
from gputop.plan.fit import Placement
from gputop.util.errors import GputopError
from gputop.util.text import name_list, plural
from gputop.util.units import format_duration


class EvictOptions(Record, frozen=True, kw_only=True):
    """The options of an eviction. Each field is the flag of that name; times are in seconds."""

    namespace: str = ""
    grace_period: int = -1
    timeout: float = 300


class Evict(Action[EvictOptions]):
    """The action that evicts the pods that the user picked, by name or by label."""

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
        self._evictor = PodEvictor(self, "")

    async def _plan(self) -> Preview:
        if self._pods is None:
            self._pods = await find_pods(self.api, self._names, self._selector, self.options.namespace)
        pods, keys = self._pods, [pod.key for pod in self._pods]
        fleet = await self.monitor.settled()
        placement = Placement(fleet, await read_plan_inputs(self.api, fleet, pods))
        outcomes = await asyncio.to_thread(simulate_evictions, pods, placement)
        refusals = [
            f"{pod.key} is a static pod: remove its file from the node instead." for pod in pods if pod.mirror
        ]
        refusals += [
            f"{pod.key} has been replaced by a new pod of the same name. Pick it again."
            for pod in pods
            if (self._uids.get(pod.key) or pod.uid) != pod.uid
        ]
        preview = Preview(
            title=f"Evict {name_list(keys) or self._selector}",
            summary=f"{plural(len(pods), 'pod')} to evict." if pods else "No pod matches the selector.",
            command=self._command("evict", *(["-l", self._selector] if self._selector else keys)),
            tables=[outcome_table(outcomes)],
            refusals=refusals,
            writes=bool(pods),
        )
        return await self._checked(preview, eviction_permissions(pods), pods)

    async def _run(self) -> int:
        self._evictor = PodEvictor(self, "on request", grace_period=self.options.grace_period)
        try:
            async with asyncio.timeout(self.options.timeout or None):
                return max(await run_all(map(self._evict, self._pods or ())), default=0)
        except TimeoutError:
            raise GputopError(
                f"Not every pod had gone after {format_duration(self.options.timeout)}."
            ) from None

    async def _evict(self, pod: Pod) -> int:
        try:
            await self._evictor.send(pod)
            await self._evictor.wait(pod)
        except GputopError as error:
            self._evictor.fail(pod, error)
            return FAILED
        return 0

    def _state(self, code: int) -> list[str]:
        return self._evictor.left(self._pods or ()) if code else []
