"""The check that a pod's VRAM fits the MIG instance that the device plugin would give it."""

import math
from collections.abc import Collection
from typing import NamedTuple

from gputop.model.device_ids import instances_like
from gputop.model.fleet import NodeView, is_use_of
from gputop.model.k8s.objects import Pod
from gputop.model.k8s.resources import mig_profile
from gputop.model.sharing.mode_table import SharingMode
from gputop.plan.gpu_allocation import GpuDemand
from gputop.plan.reasons import Fit, Reason
from gputop.util.units import format_bytes


class _InstanceCapacity(NamedTuple):
    """The free VRAM of one MIG instance. Instances sort by slices held, then by free VRAM."""

    held: int
    free_bytes: float
    """Only an upper bound, unless `measured` is set."""
    name: str
    measured: bool


def instance_fit(
    pod: Pod,
    demand: GpuDemand,
    view: NodeView,
    pods: Collection[Pod],
    coming_bytes: float,
    *,
    packed: bool = False,
) -> Fit:
    """Check the pod's VRAM against the worst MIG instance that it may get on the node.

    `pods` are the node's pods as the plan leaves them. `coming_bytes` is the VRAM of those that the plan
    adds. `packed` says that the device plugin has the allocation policy of that name.
    """
    profiles = [mig_profile(name) for name in pod.gpu_requests]
    time_sliced = SharingMode.MIG_TIME_SLICING in (
        view.inventory.sharing,
        *(gpu.sharing for gpu in view.gpus),
    )
    if all(profiles) and not time_sliced:
        return Fit()  # A profile has the same memory on every GPU that offers it.
    instances = _instance_capacities(view, profiles, pods, time_sliced)
    if not instances or demand.memory_bytes is None:
        doubt = "the pod's VRAM is not measured" if instances else "its VRAM has no current reading"
        return Fit(doubts=(Reason("vram", "", doubt),))
    worst, needed = min(instances), int(demand.card_memory_bytes)
    if packed and time_sliced:
        worst = _fullest(instances, view.inventory.replicas)
    if needed > worst.free_bytes:
        free = int(worst.free_bytes)
        message = (
            f"has {format_bytes(free)} of VRAM free on {worst.name}, and the pod uses {format_bytes(needed)}"
        )
        return Fit((Reason("vram", worst.name, message, needed, free),))
    if not all(instance.measured for instance in instances):
        return Fit(doubts=(Reason("vram", "", "its VRAM has no current reading"),))
    if (
        time_sliced
        and coming_bytes
        and needed + coming_bytes > min(instance.free_bytes for instance in instances)
    ):
        return Fit(doubts=(Reason("vram", "", "it may share a MIG instance with another incoming pod"),))
    return Fit()


def _fullest(instances: list[_InstanceCapacity], replicas: int | None) -> _InstanceCapacity:
    """Return the worst instance that the `packed` policy may choose. Without `replicas`, it may be any."""
    if not replicas:
        return min(instances, key=lambda instance: instance.free_bytes)
    return min(instances, key=lambda each: (each.held >= replicas, -each.held, each.free_bytes))


def _instance_capacities(
    view: NodeView, profiles: list[str], pods: Collection[Pod], time_sliced: bool
) -> list[_InstanceCapacity]:
    instances = []
    for gpu in view.gpus:
        matching_ids = {mig for profile in profiles for mig in instances_like(gpu, profile)}
        for instance in gpu.instances:
            if all(profiles) and instance.id not in matching_ids:
                continue
            uses = [use for use in gpu.pods if use.mig == instance.id]
            staying = [use for use in uses if any(is_use_of(use, pod) for pod in pods)]
            freed = sum(use.memory_used_bytes or 0 for use in uses if use not in staying)
            used = max((instance.memory_used_bytes or 0) - freed, 0) if time_sliced else 0
            held = sum(use.slice_count or 0 for use in staying)
            free = max((instance.memory_total_bytes or math.inf) - used, 0)
            measured = bool(instance.memory_total_bytes) and not (
                time_sliced and instance.memory_used_bytes is None
            )
            instances.append(_InstanceCapacity(held, free, f"GPU {gpu.index} MIG {instance.id}", measured))
    return instances
