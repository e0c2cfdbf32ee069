"""Evict pods that a person picked."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any

from gputop.actions.base import Action, together
from gputop.actions.preview import FAILED, Preview, names
from gputop.actions.removal import Remover, fate_table
from gputop.actions.rights import removal_rights
from gputop.actions.targets import find_pods
from gputop.feeds.monitor import Monitor
from gputop.kube.related import read_related
from gputop.model.errors import GputopError
from gputop.model.objects import Pod
from gputop.model.readings import Value
from gputop.model.text import plural
from gputop.model.units import span
from gputop.plan.fates import foresee
from gputop.plan.fit import Placement


class EvictOptions(Value, frozen=True, kw_only=True):
    namespace: str = ""
    grace_period: int = -1
    timeout: float = 300


class Evict(Action[EvictOptions]):
    def __init__(
        self,
        monitor: Monitor,
        options: EvictOptions,
        pods: Sequence[str] = (),
        selector: str = "",
        uids: Mapping[str, str] | None = None,
        **how: Any,
    ) -> None:
        """`uids` are those of the pods that the person was looking at, by `namespace/name`."""
        super().__init__(monitor, options, **how)
        self._names = pods
        self._selector = selector
        self._uids = uids or {}
        self._pods: list[Pod] | None = None
        self._remover = Remover(self, "")

    async def _plan(self) -> Preview:
        if self._pods is None:
            self._pods = await find_pods(self.api, self._names, self._selector, self.options.namespace)
        pods, keys = self._pods, [pod.key for pod in self._pods]
        placement = Placement(await self.monitor.settled(), await read_related(self.api, pods))
        fates = await asyncio.to_thread(foresee, pods, placement)
        refusals = [
            f"{pod.key} is a static pod: remove its file from the node instead." for pod in pods if pod.mirror
        ]
        refusals += [
            f"{pod.key} has been replaced by a new pod of the same name. Pick it again."
            for pod in pods
            if (self._uids.get(pod.key) or pod.uid) != pod.uid
        ]
        preview = Preview(
            title=f"Evict {names(keys) or self._selector}",
            summary=f"{plural(len(pods), 'pod')} to evict." if pods else "No pod matches the selector.",
            command=self._command("evict", *(["-l", self._selector] if self._selector else keys)),
            tables=[fate_table(fates)],
            refusals=refusals,
            writes=bool(pods),
        )
        return await self._checked(preview, removal_rights(pods), pods)

    async def _run(self) -> int:
        self._remover = Remover(self, "on request", grace_period=self.options.grace_period)
        try:
            async with asyncio.timeout(self.options.timeout or None):
                return max(await together(map(self._evict, self._pods or ())), default=0)
        except TimeoutError:
            raise GputopError(f"Not every pod had gone after {span(self.options.timeout)}.") from None

    async def _evict(self, pod: Pod) -> int:
        try:
            await self._remover.send(pod)
            await self._remover.wait(pod)
        except GputopError as error:
            self._remover.fail(pod, error)
            return FAILED
        return 0

    def _state(self, code: int) -> list[str]:
        return self._remover.left(self._pods or ()) if code else []
