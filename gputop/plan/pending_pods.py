"""A simulation of the scheduler's queue: pods that are Pending now take room before a replacement does."""

import heapq
from collections import deque
from collections.abc import Collection, Hashable, Iterable, Mapping
from functools import cached_property

from gputop.model.inventory import gpu_capacity
from gputop.model.k8s.objects import Pod
from gputop.model.k8s.resources import is_share_size, raise_to
from gputop.plan.fit import Placement, scheduler_rank, shape_of
from gputop.plan.simulated_node import SimulatedNode
from gputop.plan.topology import label_obstacles, untolerated_taints
from gputop.plan.volumes import Volumes, pvc_keys

MAX_EFFORT = 500_000
"""The limit on the simulation, counted in quick checks of a node. A full check costs `_FULL_CHECK_COST`."""
_FULL_CHECK_COST = 10
TOO_MANY = "there are too many Pending pods to check which of them take the room first"

_Ranked = list[tuple[tuple[bool, int, float], str]]


def queue_order(pod: Pod) -> tuple[int, float, str]:
    """Return a sort key for the scheduler's queue: the highest priority first, then the longest wait."""
    created = pod.metadata.creation_timestamp
    return -pod.spec.priority, created.timestamp() if created else 0, pod.key


class PendingQueue:
    """The Pending pods that the scheduler is trying to place, applied to a simulated cluster."""

    def __init__(self, placement: Placement, pods: Iterable[Pod], closed: Collection[str] = ()) -> None:
        """`pods` have no node. None of them is placed on a `closed` node."""
        self.cut_short = False
        """Whether the effort limit has left a pod unchecked."""
        self._placement = placement
        self._hosts = {name: host for name, host in placement.hosts.items() if name not in closed}
        trying = (pod for pod in pods if not (pod.finished or pod.terminating or pod.spec.scheduling_gates))
        self._queue = deque(sorted(trying, key=queue_order))
        self._effort = 0
        self._ranked: dict[Hashable, _Ranked] = {}
        self._stuck: set[Hashable] = set()
        self._unplaced: dict[Hashable, dict[Hashable, Pod]] = {}
        """The GPU pods that are still Pending, by shape, with one for each group of alike pods."""
        self._suitors: dict[str, list[Collection[Pod]]] = {}

    def schedule(self, min_priority: int | None = None) -> None:
        """Place the pods that fit, down to this priority. No pod may be removed between two calls."""
        while self._queue and (min_priority is None or self._queue[0].spec.priority >= min_priority):
            if not self._can_spend(1):
                return
            self._schedule(self._queue.popleft())

    def taker_of(self, leaving: Pod) -> tuple[Pod, bool] | None:
        """Return the GPU pod, of those that `schedule` left Pending, that gets the room of `leaving`.

        It comes with whether that is certain.
        """
        placement, node = self._placement, leaving.spec.node_name
        if not (suitors := self._suitors_of(node)):
            return None
        host, undo = placement.hosts[node], placement.checkpoint(node)
        placement.remove(leaving)
        try:
            for same_shape in suitors:
                for pod in same_shape:
                    if not self._can_spend(1):
                        return None
                    if not host.has_room(pod):
                        break
                    schedulable = self._schedulable(pod, node)
                    if schedulable or (schedulable is None and not host.had_room(pod)):
                        return pod, bool(schedulable)
            return None
        finally:
            undo()

    def _can_spend(self, effort: int) -> bool:
        """Count the effort of a check that is about to be made, and return whether it is within the limit."""
        self._effort += effort
        self.cut_short = self._effort > MAX_EFFORT
        return not self.cut_short

    def _schedule(self, pod: Pod) -> None:
        if self._fits_no_node(pod):
            return
        shape = shape_of(pod)
        # The pods of one controller share their ports and scheduler, but may have their own PVCs.
        alike = shape, pod.namespace, pod.metadata.controller or pod.key, *pvc_keys(pod)
        if alike not in self._stuck and shape not in self._stuck and not _exceeds(pod, self._most_free):
            schedulable = self._place(pod, shape)
            if schedulable:
                return
            if schedulable is False:
                self._stuck.add(alike)
        if (nominated := pod.status.nominated_node_name) in self._hosts:
            # It has preempted pods there, and the scheduler holds the room for it until they are gone.
            self._placement.add_pending(pod, nominated)
        elif pod.wants_gpu:
            self._unplaced.setdefault(shape, {}).setdefault(alike, pod)

    def _place(self, pod: Pod, shape: Hashable) -> bool | None:
        """Give the pod the best node that it fits. Return whether it gets one, or None if that is unknown."""
        ranked, any_room = self._ranked_nodes(pod), False
        tried: _Ranked = []
        schedulable: bool | None = False
        while ranked and schedulable is False:
            self._effort += 1
            rank, name = heapq.heappop(ranked)
            host = self._hosts[name]
            if host.has_room(pod):
                any_room, schedulable = True, self._schedulable(pod, name)
            if schedulable:
                self._placement.add_pending(pod, name)
                rank = scheduler_rank(pod, host)
            if _has_slices(host, pod):
                tried.append((rank, name))
        for entry in tried:
            heapq.heappush(ranked, entry)
        if not any_room:
            self._stuck.add(shape)
        if schedulable is None:
            self._note_rival(pod)
        return schedulable

    def _note_rival(self, pod: Pod) -> None:
        """Note a pod that may be waiting for something else, on the nodes where the plan makes it room.

        Where it had room already, that is not what it lacks.
        """
        self._effort += len(self._freed)
        for host in self._freed:
            if (
                host.has_room(pod, after_rivals=True)
                and not host.had_room(pod)
                and self._schedulable(pod, host.node.name) is not False
            ):
                self._placement.add_rival(pod, host.node.name)

    def _fits_no_node(self, pod: Pod) -> bool:
        """Whether the pod would stay Pending even if every node were empty, by the cheap checks."""
        return (
            not self._nodes_selected_by(pod)
            or _exceeds(pod, self._largest)
            or (bool(pvc_keys(pod)) and Volumes(pod, self._placement.related, ()).rule_out_every_node)
        )

    def _ranked_nodes(self, pod: Pod) -> _Ranked:
        """Return a heap of the nodes that allow the pod and have its slices. Similar pods share the heap."""
        key = shape_of(pod, gpus_only=True)
        if key not in self._ranked:
            hosts = self._nodes_selected_by(pod)
            if pod.gpu_requests and len(self._with_free_slices) < len(hosts):
                hosts = self._with_free_slices
            self._effort += 2 * len(hosts)
            self._ranked[key] = sorted(
                (scheduler_rank(pod, host), host.node.name)
                for host in hosts
                if _has_slices(host, pod) and _admits(host, pod)
            )
        return self._ranked[key]

    def _suitors_of(self, node: str) -> list[Collection[Pod]]:
        """Return the GPU pods that are still Pending and that the node's labels and taints allow."""
        if node not in self._suitors and self._unplaced and self._can_spend(len(self._unplaced)):
            host = self._placement.hosts[node]
            groups = (pods.values() for pods in self._unplaced.values())
            self._suitors[node] = [pods for pods in groups if _admits(host, next(iter(pods)))]
        return self._suitors.get(node, [])

    def _schedulable(self, pod: Pod, node: str) -> bool | None:
        self._effort += _FULL_CHECK_COST + self._placement.setup_cost(pod)
        fit = self._placement.fit(pod, node)
        # Whether another Pending pod comes first changes who gets the room, but not that it is taken.
        return fit._replace(
            doubts=tuple(doubt for doubt in fit.doubts if doubt.kind != "pending")
        ).schedulable

    def _nodes_selected_by(self, pod: Pod) -> Collection[SimulatedNode]:
        """Return the nodes that have the rarest label of the pod's node selector."""
        if not pod.spec.node_selector:
            return self._hosts.values()
        return min((self._by_label.get(label, []) for label in pod.spec.node_selector.items()), key=len)

    @cached_property
    def _by_label(self) -> dict[tuple[str, str], list[SimulatedNode]]:
        index: dict[tuple[str, str], list[SimulatedNode]] = {}
        for host in self._hosts.values():
            for label in host.node.metadata.labels.items():
                index.setdefault(label, []).append(host)
        return index

    @cached_property
    def _largest(self) -> dict[str, int]:
        """The most of each resource that any node has."""
        return _peak(host.node.allocatable for host in self._hosts.values())

    @cached_property
    def _most_free(self) -> dict[str, int]:
        """The most of each resource that any node has free. Placing pods can only lower it."""
        return _peak(
            {name: host.free(name) for name in host.node.allocatable} for host in self._hosts.values()
        )

    @cached_property
    def _with_free_slices(self) -> list[SimulatedNode]:
        return [host for host in self._hosts.values() if any(map(host.free, gpu_capacity(host.node)))]

    @cached_property
    def _freed(self) -> list[SimulatedNode]:
        """The nodes from which the plan has removed a pod."""
        return [host for host in self._hosts.values() if host.has_lost_pods]


def _peak(amounts: Iterable[Mapping[str, int]]) -> dict[str, int]:
    peak: dict[str, int] = {}
    for each in amounts:
        raise_to(peak, each)
    return peak


def _exceeds(pod: Pod, limits: Mapping[str, int]) -> bool:
    """Whether a request is above its limit. The size of a share has none, since no node need list it."""
    return any(
        amount > limits.get(name, 0) for name, amount in pod.requests.items() if not is_share_size(name)
    )


def _admits(host: SimulatedNode, pod: Pod) -> bool:
    return not any(label_obstacles(pod, host.node)) and not untolerated_taints(pod, host.node)


def _has_slices(host: SimulatedNode, pod: Pod) -> bool:
    return all(count <= host.free(name) for name, count in pod.gpu_requests.items())
