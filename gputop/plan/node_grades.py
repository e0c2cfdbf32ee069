"""How good a node is for a pod. The answers are shared between similar pods until the node changes."""

import math
from collections.abc import Callable, Hashable
from typing import NamedTuple

from gputop.model.k8s.objects import Pod
from gputop.plan.fit import Placement, node_doubts, scheduler_rank
from gputop.plan.gpu_allocation import GpuDemand
from gputop.plan.vram_fit import exceeds_mps_limit

Rank = tuple[bool, int, float]


class Grade(NamedTuple):
    """What `Placement.fit` finds on a node besides the scheduler's obstacles."""

    obstacles: int
    has_doubts: bool


class NodeGrades:
    """The ranks and grades of the nodes of a `Placement`, which it takes by their positions."""

    def __init__(self, placement: Placement) -> None:
        self._placement = placement
        self._hosts = placement.residents.hosts
        self._changes_seen = len(placement.residents.changes)
        self._ranks: dict[Hashable, dict[int, Rank]] = {}
        self._sizes: dict[Hashable, dict[int, dict[Grade, tuple[float, float]]]] = {}
        """By kind of pod and by node, the least and the most VRAM that has had each grade."""

    def ranked(self, pod: Pod, positions: list[int]) -> list[int]:
        """Return the nodes in the order of `scheduler_rank`."""
        self._forget_changed_nodes()
        ranks = self._ranks.setdefault((pod.claims_gpu, pod.spec.tolerations), {})
        for position in set(positions).difference(ranks):
            ranks[position] = scheduler_rank(pod, self._hosts[position])
        return sorted(positions, key=ranks.__getitem__)

    def grader(self, pod: Pod, demand: GpuDemand) -> Callable[[int], Grade]:
        """Return a function that grades a node for the pod. It is valid until the next change.

        A grade only gets worse as a pod uses more VRAM, so it holds between any two sizes that have had it.
        """
        self._forget_changed_nodes()
        placement, hosts = self._placement, self._hosts
        new, is_in_doubt = placement.replacement(pod).pod, bool(placement.doubts_on_every_node(pod))

        def measure(position: int) -> Grade:
            host = hosts[position]
            fit = placement.load_fit(new, host, demand)
            return Grade(len(fit.obstacles), is_in_doubt or bool(fit.doubts) or any(node_doubts(new, host)))

        if demand.cards > 1:
            return measure
        sizes = self._sizes.setdefault((_kind_of(new, demand), is_in_doubt), {})
        size, process_bytes = demand.memory_bytes or 0, demand.largest_process_bytes

        def grade(position: int) -> Grade:
            host = hosts[position]
            if host.rivals or (process_bytes and exceeds_mps_limit(demand, host.view)):
                return measure(position)
            if (known := sizes.get(position)) is None:
                known = sizes[position] = {}
            for found, (least, most) in known.items():
                if least <= size <= most:
                    return found
            found = measure(position)
            least, most = known.get(found, (math.inf, 0))
            known[found] = min(least, size), max(most, size)
            return found

        return grade

    def _forget_changed_nodes(self) -> None:
        changes = self._placement.residents.changes
        for change in changes[self._changes_seen :]:
            for ranks in self._ranks.values():
                ranks.pop(change.position, None)
            for sizes in self._sizes.values():
                sizes.pop(change.position, None)
        self._changes_seen = len(changes)


def _kind_of(pod: Pod, demand: GpuDemand) -> Hashable:
    """Return all that a grade depends on, of a pod on one GPU, but for the amount of its VRAM."""
    return (
        tuple(pod.gpu_requests.items()),
        pod.slice_count,
        pod.claims_gpu,
        pod.spec.scheduler_name,
        bool(pod.spec.resource_claims),
        demand.slices,
        demand.memory_bytes is None,
        bool(demand.encoder_sessions or demand.encoder_ratio),
    )
