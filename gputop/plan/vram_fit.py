"""The check that a pod's VRAM fits the GPU that the device plugin would give it."""

from collections.abc import Collection, Iterator

from gputop.model.fleet import NodeView
from gputop.model.k8s.objects import Pod
from gputop.model.k8s.resources import is_mig_resource
from gputop.model.sharing.mode_table import SharingMode
from gputop.plan.gpu_allocation import GpuDemand, ProjectedGpus
from gputop.plan.reasons import Fit, Reason
from gputop.util.units import format_bytes


def mps_obstacles(demand: GpuDemand, view: NodeView) -> Iterator[Reason]:
    """Yield a reason for each GPU whose MPS limit is below the pod's largest process.

    The MPS daemon limits each client to an equal part of the GPU's VRAM, however much is free.
    """
    if view.inventory.sharing is not SharingMode.MPS:
        return
    for gpu in view.gpus:
        needed, limit = demand.largest_process_bytes, gpu.mps_part_bytes
        if limit and needed > limit:
            message = (
                f"limits an MPS client to {format_bytes(limit)} of VRAM, and "
                f"the pod uses {format_bytes(needed)}"
            )
            yield Reason("vram", f"GPU {gpu.index}", message, needed, limit)


def vram_fit(demand: GpuDemand, view: NodeView, gpus: ProjectedGpus, unmeasured: Collection[Pod]) -> Fit:
    """Check the pod's VRAM against every GPU that the device plugin may give it on the node.

    `unmeasured` are the pods on the node whose VRAM may be missing from `gpus`.
    """
    if mps_obstacle := next(mps_obstacles(demand, view), None):
        return Fit((mps_obstacle,))
    candidates = gpus.adding(demand).worst_reached()
    for gpu in candidates:
        if gpu.used_bytes and gpu.usable_bytes and gpu.used_bytes > gpu.usable_bytes:
            needed = int(demand.memory_bytes or 0)
            free = max(int(gpu.usable_bytes - gpu.used_bytes) + needed, 0)
            message = (
                f"has {format_bytes(free)} of VRAM free on GPU {gpu.number}, "
                f"and the pod uses {format_bytes(needed)}"
            )
            return Fit((Reason("vram", f"GPU {gpu.number}", message, needed, free),))
    if view.inventory.sharing.traits.reserves_memory:
        doubt = f"{view.inventory.sharing.traits.managed_by} reserves its VRAM"
    elif any(gpu.unified_memory for gpu in view.gpus):
        doubt = "its GPU shares the host's memory, which is not measured"
    elif not candidates or any(gpu.fill_ratio is None for gpu in candidates):
        doubt = "its VRAM has no current reading"
    elif demand.memory_bytes is None:
        doubt = "the pod's VRAM is not measured"
    elif sum(count.capacity > 0 and not is_mig_resource(name) for name, count in view.resources.items()) > 1:
        doubt = "it offers GPUs under several resource names"
    elif unmeasured:
        doubt = f"the VRAM of {next(iter(unmeasured)).key} on it is not measured yet"
    else:
        return Fit()
    return Fit(doubts=(Reason("vram", "", doubt),))
