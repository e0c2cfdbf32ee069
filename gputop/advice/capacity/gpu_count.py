"""Advises how many GPUs of a model in a pool to add or retire, from the busiest time that was seen."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from gputop.advice.capacity.replicas import ReplicaAdvice
from gputop.model.base import Record
from gputop.model.demand import Demand, NodeDemand, Wait
from gputop.model.fleet import NodeView
from gputop.model.pools import pool_of

_SIZE_LIMITS = ("VRAM", "encoder", "NVENC cap")
_END_ERROR_SECONDS = 2
"""Waits that were last seen in the same scrape may end this far apart."""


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
    views: Sequence[NodeView], replicas: ReplicaAdvice, demand: Demand, waits: Sequence[Wait], now: float
) -> GpuCountAdvice:
    """`views` is one of the groups of `pools_of`."""
    slices = [view.slices for view in views if view.slices]
    gpus, capacity = sum(map(_gpus_on, views)), sum(each.capacity for each in slices)
    replicas_now = capacity / gpus
    per_gpu = min(
        [replicas_now, *(replicas.limits[name] for name in _SIZE_LIMITS if name in replicas.limits)]
    )
    past = _summed(views, demand.nodes)
    moments = {
        **_summed(views, demand.at_waits),
        now: _present(views, sum(each.used or 0 for each in slices)),
    }
    # A pod that waited and then ran is in a step's peak, so waits are added only at exact moments.
    loads = [
        *((load, 0) for load in past.values()),
        *((load, _waiting_at(waits, at)) for at, load in moments.items()),
    ]

    def change(wanted: Callable[[NodeDemand], float], *, may_retire: bool) -> int:
        short = max(wanted(load) + waiting - capacity if waiting else 0 for load, waiting in loads)
        if short > 0:
            return math.ceil(short / per_gpu)
        if not (past and may_retire):
            return 0
        needed = max(max((wanted(load) + waiting) / per_gpu, load.busy_gpus) for load, waiting in loads)
        return min(math.ceil(round(needed, 6)) - gpus, 0)

    return GpuCountAdvice(
        pool=pool_of(views[0].labels),
        gpus=gpus,
        change=change(lambda load: load.held_slices, may_retire=not waits),
        change_without_idle=change(lambda load: load.needed_slices, may_retire=True),
        slices_per_gpu=round(per_gpu, 2),
        peak_slices=round(max(load.held_slices + waiting for load, waiting in loads)),
        pending_seconds=round(sum(wait.end - wait.start for wait in waits)),
        idle_slice_seconds=round(sum(load.idle_slices for load in past.values()) * demand.step_seconds),
        seen_seconds=len(past) * demand.step_seconds,
    )


def _summed(
    views: Sequence[NodeView], by_node: Mapping[str, Mapping[float, NodeDemand]]
) -> Mapping[float, NodeDemand]:
    steps: dict[float, list[NodeDemand]] = defaultdict(list)
    for view in views:
        for end, load in by_node.get(view.name, {}).items():
            steps[end].append(load)
    return {end: NodeDemand(*map(sum, zip(*loads, strict=True))) for end, loads in steps.items()}


def _present(views: Sequence[NodeView], held: int) -> NodeDemand:
    gpus = [gpu for view in views for gpu in view.gpus]
    idle = sum(gpu.slices.get("idle", 0) for gpu in gpus)
    return NodeDemand(held, held - idle, idle, sum(gpu.utilization_ratio or 0 for gpu in gpus))


def _waiting_at(waits: Sequence[Wait], at: float) -> int:
    return sum(wait.slices for wait in waits if wait.start <= at <= wait.end + _END_ERROR_SECONDS)
