"""Whether a Pending pod would get the slice that an idle pod gives up."""

from collections.abc import Iterable
from functools import cached_property

from gputop.guard.policies.situation import Situation
from gputop.model.k8s.objects import Pod
from gputop.plan.fit import Placement
from gputop.plan.pending_pods import queue_order

_MAX_PENDING = 50


class WaitingPods:
    """The GPU pods that the scheduler has found no node for. Each justifies giving up one idle pod."""

    def __init__(self, situation: Situation) -> None:
        self._situation = situation

    @cached_property
    def _placement(self) -> Placement:
        return Placement(self._situation.fleet)

    @cached_property
    def _pods(self) -> list[Pod]:
        """Those that will still wait once the pods that are leaving have gone."""
        fleet = self._situation.fleet
        pods = [
            pod
            for pod in sorted(fleet.unbound, key=queue_order)
            if pod.gpu_requests and not (pod.terminating or pod.finished)
            if (condition := pod.condition("PodScheduled")) and condition.reason == "Unschedulable"
        ][:_MAX_PENDING]
        if not pods:
            return []
        for view in fleet.nodes:
            for pod in filter(self._situation.is_leaving, view.gpu_pods):
                self._placement.remove(pod)
        return [pod for pod in pods if not self._place(pod, (view.name for view in fleet.nodes if view.node))]

    def would_use(self, idle: Pod) -> bool:
        node = idle.spec.node_name
        if not self._pods:
            return False
        undo = self._placement.checkpoint(node)
        self._placement.remove(idle)
        is_wanted = any(self._fits(pod, node) for pod in self._pods)
        undo()
        return is_wanted

    def give_up(self, idle: Iterable[Pod]) -> None:
        """Hand the slices of these pods to those that wait."""
        for pod in idle:
            if self._pods and pod.spec.node_name:
                self._placement.remove(pod)
                self._pods = [each for each in self._pods if not self._place(each, [pod.spec.node_name])]

    def _fits(self, pod: Pod, node: str) -> bool:
        """Its volumes are not read, so a doubt counts as a fit."""
        placement = self._placement
        return not (placement.hosts[node].fails_quick_check(pod) or placement.fit(pod, node).obstacles)

    def _place(self, pod: Pod, nodes: Iterable[str]) -> bool:
        if node := next((name for name in nodes if self._fits(pod, name)), None):
            self._placement.add_pending(pod, node)
        return node is not None
