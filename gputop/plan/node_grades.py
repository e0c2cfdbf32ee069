"""How good a node is for a pod. The answers are shared between similar pods until the node changes."""

import math
from collections.abc import Callable, Hashable, Iterable
from functools import cached_property
from typing import NamedTuple, TypeVar

from gputop.model.k8s.objects import Pod
from gputop.model.sharing.mode_table import SharingMode
from gputop.plan.fit import Placement, node_doubts, scheduler_rank
from gputop.plan.gpu_allocation import GpuDemand
from gputop.plan.vram_fit import mps_obstacles

T = TypeVar("T")
Rank = tuple[bool, int, float]


class Grade(NamedTuple):
    """What `Placement.fit` finds on a node besides the scheduler's obstacles."""

    obstacles: int
    has_doubts: bool


_FLAWLESS = Grade(0, False)
_SizesByGrade = dict[Grade, tuple[float, float]]
"""The least and the most VRAM of the pods that have had each grade on a node."""


class _ByNode(dict[int, T]):
    """A value for each node's position, worked out when it is first asked for."""

    def __init__(self, work_out: Callable[[int], T]) -> None:
        self.work_out = work_out

    def __missing__(self, position: int) -> T:
        value = self[position] = self.work_out(position)
        return value


class NodeGrades:
    """The ranks and grades of the nodes of a `Placement`, which it takes by their positions."""

    def __init__(self, placement: Placement) -> None:
        self._placement = placement
        self._hosts = placement.residents.hosts
        self._changes_seen = len(placement.residents.changes)
        self._ranks: dict[Hashable, _ByNode[Rank]] = {}
        self._unmeasured: dict[Hashable, _ByNode[Grade]] = {}
        self._sizes: dict[Hashable, _ByNode[_SizesByGrade]] = {}

    def ranked(self, pod: Pod, positions: Iterable[int]) -> list[int]:
        """Return the nodes in the order of `scheduler_rank`."""
        self._forget_changed_nodes()
        ranks = self._ranks.setdefault(
            (pod.claims_gpu, pod.spec.tolerations),
            _ByNode(lambda position: scheduler_rank(pod, self._hosts[position])),
        )
        return sorted(positions, key=ranks.__getitem__)

    def grader(self, pod: Pod, demand: GpuDemand) -> Callable[[int], Grade]:
        """Return a function that grades a node for the pod. It is valid until the next change."""
        self._forget_changed_nodes()
        placement = self._placement
        new, is_in_doubt = placement.replacement(pod).pod, bool(placement.doubts_on_every_node(pod))

        def measure(position: int) -> Grade:
            host = self._hosts[position]
            fit = placement.load_fit(new, host, demand)
            return Grade(len(fit.obstacles), is_in_doubt or bool(fit.doubts) or any(node_doubts(new, host)))

        kind = _kind_of(new, demand), is_in_doubt
        if demand.cards > 1:
            grades = _ByNode(measure)
        elif demand.memory_bytes is None and not (demand.largest_process_bytes or placement.contested):
            grades = self._unmeasured.setdefault(kind, _ByNode(measure))
            grades.work_out = measure  # The first pod's is out of date on the node that it was given.
        else:
            grades = _ByNode(self._by_size(kind, demand, measure))
        return grades.__getitem__

    def _by_size(
        self, kind: Hashable, demand: GpuDemand, measure: Callable[[int], Grade]
    ) -> Callable[[int], Grade]:
        """A grade only gets worse as a pod uses more VRAM, so it holds between two sizes that have had it."""
        sizes, size = self._sizes.setdefault(kind, _ByNode(lambda _: {})), demand.memory_bytes or 0
        contested, with_mps = self._placement.contested, self._with_mps

        def grade(position: int) -> Grade:
            if position in contested or (
                position in with_mps and any(mps_obstacles(demand, self._hosts[position].view))
            ):
                return measure(position)
            known = sizes[position]
            for found, (least, most) in known.items():
                if least <= size <= most:
                    return found
            found = measure(position)
            least, most = known.get(found, (math.inf, 0))
            known[found] = 0 if found == _FLAWLESS else min(least, size), max(most, size)
            return found

        return grade

    @cached_property
    def _with_mps(self) -> set[int]:
        return {at for at, host in enumerate(self._hosts) if host.view.inventory.sharing is SharingMode.MPS}

    def _forget_changed_nodes(self) -> None:
        changes = self._placement.residents.changes
        for known in (self._ranks, self._unmeasured, self._sizes):
            for position, _, _ in changes[self._changes_seen :]:
                for by_node in known.values():
                    by_node.pop(position, None)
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
