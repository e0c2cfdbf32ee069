"""An estimate for a pod without a reading, as on a lost GPU: what the other pods of its controller use."""

from collections.abc import Iterable
from functools import cached_property

from gputop.model.fleet import Fleet
from gputop.model.k8s.objects import Pod
from gputop.model.k8s.pod_dependencies import owner_key
from gputop.plan.gpu_allocation import GpuDemand, demand_of


class Siblings:
    """The measured pods that have the same built-in controller, and so the same template, as some pods."""

    def __init__(self, fleet: Fleet, pods: Iterable[Pod]) -> None:
        self._fleet = fleet
        self._owners = {key for key in map(owner_key, pods) if key[0]}

    def demand_like(self, pod: Pod, own: GpuDemand) -> GpuDemand | None:
        """Return `own` with the load of the pod's sibling that uses the most VRAM. None if there is none."""
        largest = self._largest.get(owner_key(pod))
        return largest._replace(uid=own.uid, slices=own.slices) if largest else None

    @cached_property
    def _largest(self) -> dict[tuple[str, str, str], GpuDemand]:
        largest: dict[tuple[str, str, str], GpuDemand] = {}
        for view in self._fleet.nodes:
            for pod in view.gpu_pods if view.gpus else ():
                if (key := owner_key(pod)) in self._owners:
                    demand = demand_of(pod, view)
                    if (demand.memory_bytes or 0) > (largest.get(key, GpuDemand()).memory_bytes or 0):
                        largest[key] = demand
        return largest
