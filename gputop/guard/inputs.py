"""Reads what a rule needs beyond the fleet. A need that lasts is read again only now and then."""

import math
from collections.abc import Mapping, Sequence

from gputop.actions.context import ActionContext
from gputop.actions.plan_inputs import read_plan_inputs
from gputop.actions.procedures.enforce import read_history
from gputop.actions.rbac import AccessReviewer, workload_permissions
from gputop.actions.suspend_inputs import SurroundingsReader
from gputop.guard.policies.situation import Inputs, Needs
from gputop.kube.controllers import OwnerChains
from gputop.kube.errors import ApiError
from gputop.model.fleet import Fleet
from gputop.model.k8s.objects import KubeObject, Pod
from gputop.model.k8s.pod_dependencies import PodDependencies
from gputop.plan.suspend import obstacle
from gputop.plan.suspend_warnings import Surroundings
from gputop.plan.why import Why

_VALID_SECONDS = 10
_NAMESPACES_VALID_SECONDS = 30


class InputReader:
    """The inputs of one rule."""

    def __init__(self, context: ActionContext, *, acts: bool) -> None:
        self._acts = acts
        self.inputs = Inputs(workloads={})
        self._context = context
        self._read = Needs()
        self._read_at = self._namespaces_at = -math.inf

    def covers(self, needs: Needs) -> bool:
        """Whether `inputs` has what these needs ask about pods."""
        pairs = ((needs.evictable, self._read.evictable), (needs.suspendable, self._read.suspendable))
        return all({pod.uid for pod in wanted} <= {pod.uid for pod in read} for wanted, read in pairs)

    def forget(self) -> None:
        """Drop what a write may have outdated, such as the disruptions that a budget has left."""
        self._read_at = -math.inf

    async def read(self, needs: Needs, fleet: Fleet) -> None:
        context, now = self._context, self._context.clock.monotonic()
        if needs.namespaces and now - self._namespaces_at >= _NAMESPACES_VALID_SECONDS:
            self.inputs = self.inputs._replace(namespaces=await self._namespaces())
            self._namespaces_at = now
        if self.covers(needs) and now - self._read_at < _VALID_SECONDS:
            return
        related = PodDependencies()
        if needs.evictable:
            related = await read_plan_inputs(context.api, fleet, needs.evictable)
        self.inputs = self.inputs._replace(
            related=related,
            workloads=await self._workloads(needs.suspendable),
            enforced=await self._enforced() if needs.enforced else {},
        )
        self._read, self._read_at = needs, now

    async def _namespaces(self) -> dict[str, Mapping[str, str]]:
        found = await self._context.api.list("/api/v1/namespaces", KubeObject)
        return {each.name: each.metadata.labels | each.metadata.annotations for each in found}

    async def _enforced(self) -> Mapping[str, float]:
        """A guard that only reports may not be allowed to read it. One that acts reads it again."""
        try:
            return await read_history(self._context)
        except ApiError as error:
            if error.status != 403:
                raise
            return {}

    async def _workloads(self, pods: Sequence[Pod]) -> dict[str, Surroundings | Why]:
        api = self._context.api
        chains, reader, access = OwnerChains(api), SurroundingsReader(api), AccessReviewer(api)
        by_workload: dict[str, Surroundings] = {}
        found: dict[str, Surroundings | Why] = {}
        for pod in pods:
            try:
                chain = await chains.above(pod)
                if why := obstacle(pod, chain, self._context.monitor.ref):
                    found[pod.uid] = why
                    continue
                if self._acts and (missing := await access.missing(workload_permissions(chain[-1:]))):
                    found[pod.uid] = Why(f"needs the RBAC permission to {missing[0]}", "forbidden")
                    continue
                if chain[-1].uid not in by_workload:
                    by_workload[chain[-1].uid] = await reader.read(chain[-1])
                found[pod.uid] = by_workload[chain[-1].uid]
            except ApiError as error:
                if error.status != 403:
                    raise
                found[pod.uid] = Why(f"has a workload that cannot be read. {error}", "forbidden")
        return found
