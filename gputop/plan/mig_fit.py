"""Whether a pod's memory fits the MIG instance that the device plugin would give it."""

import math
from collections.abc import Collection
from typing import NamedTuple

from gputop.model.device_ids import instances_like
from gputop.model.fleet import NodeView, is_use_of
from gputop.model.k8s.objects import Pod
from gputop.model.k8s.resources import mig_profile
from gputop.model.sharing.modes import SharingMode
from gputop.plan.gpu_allocation import GpuDemand
from gputop.plan.reasons import Fit, Reason
from gputop.util.units import format_bytes


class _Room(NamedTuple):
    held: int
    free_bytes: float
    """At most, unless it is `measured`."""
    name: str
    measured: bool


def instance_fit(
    pod: Pod, demand: GpuDemand, view: NodeView, pods: Collection[Pod], coming_bytes: float
) -> Fit:
    """`pods` are the node's as the plan leaves it, and `coming_bytes` what the arrivals among them use."""
    profiles = [mig_profile(name) for name in pod.gpu_requests]
    sliced = SharingMode.MIG_TIME_SLICING in (view.inventory.sharing, *(gpu.sharing for gpu in view.gpus))
    if all(profiles) and not sliced:
        return Fit()  # A profile has the same memory on every card that offers it.
    rooms = _rooms(view, profiles, pods, sliced)
    if not rooms or demand.memory_bytes is None:
        doubt = "the pod's VRAM is not measured" if rooms else "its VRAM has no current reading"
        return Fit(doubts=(Reason("vram", "", doubt),))
    fewest, needed = min(rooms).held, int(demand.card_memory_bytes)
    worst = min(room for room in rooms if room.held == fewest)
    if needed > worst.free_bytes:
        free = int(worst.free_bytes)
        message = (
            f"has {format_bytes(free)} of VRAM free on {worst.name}, and the pod uses {format_bytes(needed)}"
        )
        return Fit((Reason("vram", worst.name, message, needed, free),))
    if not all(room.measured for room in rooms):
        return Fit(doubts=(Reason("vram", "", "its VRAM has no current reading"),))
    if sliced and coming_bytes and needed + coming_bytes > min(room.free_bytes for room in rooms):
        return Fit(doubts=(Reason("vram", "", "it may share a MIG instance with another arrival"),))
    return Fit()


def _rooms(view: NodeView, profiles: list[str], pods: Collection[Pod], sliced: bool) -> list[_Room]:
    rooms = []
    for gpu in view.gpus:
        named = {mig for profile in profiles for mig in instances_like(gpu, profile)}
        for one in gpu.instances:
            if all(profiles) and one.id not in named:
                continue
            uses = [use for use in gpu.pods if use.mig == one.id]
            staying = [use for use in uses if any(is_use_of(use, pod) for pod in pods)]
            freed = sum(use.memory_used_bytes or 0 for use in uses if use not in staying)
            used = max((one.memory_used_bytes or 0) - freed, 0) if sliced else 0
            held = sum(use.slice_count or 0 for use in staying)
            free = max((one.memory_total_bytes or math.inf) - used, 0)
            measured = bool(one.memory_total_bytes) and not (sliced and one.memory_used_bytes is None)
            rooms.append(_Room(held, free, f"GPU {gpu.index} MIG {one.id}", measured))
    return rooms
