"""Advises how many GPUs of a model in a pool to add or retire, from the busiest time that was seen."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from gputop.advice.capacity.replicas import ReplicaAdvice
from gputop.model.base import Record
from gputop.model.demand import Demand, NodeDemand, Wait
from gputop.model.fleet import NodeView
from gputop.model.pools import pool_of

_SIZE_LIMITS = ("VRAM", "encoder", "NVENC cap")


class GpuCountAdvice(Record, frozen=True, kw_only=True):
    """How many GPUs of one model a pool needed for every pod at its busiest time, at today's replicas."""

    pool: str
    """Empty for the nodes that are in none."""
    gpus: int
    change: int
    """GPUs to add or, if it is negative, to retire. Without history, none is ever retired."""
    change_without_idle: int
    """The same if idle pods gave up their slices."""
    slices_per_gpu: float
    """Today's replicas, or fewer if that many typical sessions do not fit."""
    peak_slices: int
    """The most that were held or waited for at one time."""
    pending_seconds: float
    """Summed over the pods that waited for longer than the scheduling target."""
    idle_slice_seconds: float
    seen_seconds: float
    """How much history this is based on; 0 for a single reading."""


class PodWait(NamedTuple):
    """A wait, with the slices that the pod asked for."""

    wait: Wait
    slices: int


def pools_of(views: Sequence[NodeView]) -> dict[str, list[NodeView]]:
    """Group the nodes whose GPUs and slices can be counted. A pod can seldom change its pool."""
    pools: dict[str, list[NodeView]] = defaultdict(list)
    for view in views:
        if _gpus_on(view) and view.slices and view.slices.capacity and view.slices.used is not None:
            pools[pool_of(view.labels)].append(view)
    return dict(sorted(pools.items()))


def _gpus_on(view: NodeView) -> int:
    return len(view.last_gpus) or view.inventory.cards or 0


def advise_gpu_count(
    views: Sequence[NodeView], replicas: ReplicaAdvice, demand: Demand, waits: Sequence[PodWait], now: float
) -> GpuCountAdvice:
    """`views` is one of the groups of `pools_of`."""
    slices = [view.slices for view in views if view.slices]
    gpus, capacity = sum(map(_gpus_on, views)), sum(each.capacity for each in slices)
    replicas_now = capacity / gpus
    per_gpu = min(
        [replicas_now, *(replicas.limits[name] for name in _SIZE_LIMITS if name in replicas.limits)]
    )
    past = _summed(views, demand)
    present = _present(views, sum(each.used or 0 for each in slices))
    loads = [
        *((load, _most_waiting(waits, end - demand.step_seconds, end)) for end, load in past.items()),
        (present, _most_waiting(waits, now, now)),
    ]

    def change(held: str) -> int:
        short = max(getattr(load, held) + waiting - capacity if waiting else 0 for load, waiting in loads)
        if short > 0:
            return math.ceil(short / per_gpu)
        if not past or (waits and held == "held_slices"):
            return 0
        needed = max(
            max((getattr(load, held) + waiting) / per_gpu, load.busy_gpus) for load, waiting in loads
        )
        return min(math.ceil(round(needed, 6)) - gpus, 0)

    return GpuCountAdvice(
        pool=pool_of(views[0].labels),
        gpus=gpus,
        change=change("held_slices"),
        change_without_idle=change("needed_slices"),
        slices_per_gpu=round(per_gpu, 2),
        peak_slices=round(max(load.held_slices + waiting for load, waiting in loads)),
        pending_seconds=round(sum(wait.end - wait.start for wait, _ in waits)),
        idle_slice_seconds=round(sum(load.idle_slices for load in past.values()) * demand.step_seconds),
        seen_seconds=len(past) * demand.step_seconds,
    )


def _summed(views: Sequence[NodeView], demand: Demand) -> Mapping[int, NodeDemand]:
    steps: dict[int, list[NodeDemand]] = defaultdict(list)
    for view in views:
        for end, load in demand.nodes.get(view.name, {}).items():
            steps[end].append(load)
    return {end: NodeDemand(*map(sum, zip(*loads, strict=True))) for end, loads in steps.items()}


def _present(views: Sequence[NodeView], held: int) -> NodeDemand:
    gpus = [gpu for view in views for gpu in view.gpus]
    idle = sum(gpu.slices.get("idle", 0) for gpu in gpus)
    return NodeDemand(held, held - idle, idle, sum(gpu.utilization_ratio or 0 for gpu in gpus))


def _most_waiting(waits: Sequence[PodWait], start: float, end: float) -> int:
    """Return the most slices that were waited for at one time within a step."""
    within = [each for each in waits if each.wait.start <= end and each.wait.end >= start]
    edges = [
        *((wait.start, 0, slices) for wait, slices in within),
        *((wait.end, 1, -slices) for wait, slices in within),
    ]
    return max(accumulate(change for _, _, change in sorted(edges)), default=0)
