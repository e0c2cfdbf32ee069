"""Whether the GPU that the device plugin would hand out next can take a typical session."""

from collections.abc import Iterator
from typing import NamedTuple

from gputop.guard.policies.session_sizes import SessionSizes
from gputop.model.fleet import NodeView
from gputop.model.k8s.objects import Pod
from gputop.model.settings import Settings
from gputop.model.snapshot import Gpu
from gputop.plan.gpu_allocation import GpuDemand, ProjectedGpus, project_gpus, shares_memory
from gputop.plan.simulated_node import STARTING_SECONDS
from gputop.plan.why import Why
from gputop.render.notes import threshold_for
from gputop.util.units import format_bytes, percent

_USUAL_REPLICAS = 8
_NEARLY_EMPTY = 0.1
"""A GPU with less than this in use has room, however large a typical session is."""


class Room(NamedTuple):
    """What a node has left for one more session."""

    shortage: Why | None = None
    has_margin: bool = True
    """It has room by `guard.placement.margin`, too."""


def room_on(
    view: NodeView, sizes: SessionSizes, settings: Settings, now: float, *, packed: bool
) -> Room | None:
    """Judge a node that has a fresh reading. Return None if that does not tell."""
    gpus = [gpu for gpu in view.gpus if gpu.up and not gpu.silent]
    if not gpus:
        return None
    # A scheduler that reserves VRAM, such as HAMi's, picks the GPU itself.
    traits = [gpu.sharing.traits for gpu in gpus if not gpu.partitioned]
    if not any(each.is_shared and not each.reserves_memory for each in traits):
        return Room()
    typical = sizes.typical(view) or _fair_share(gpus[0])
    projected, encoder_sessions = _with_starting_pods(view, sizes, typical, now, packed=packed)
    after = projected.adding(typical._replace(uid="next"))

    def shortage(margin: float) -> Why | None:
        return next(_shortages(view, after, typical, settings, margin), None)

    if why := shortage(0) or _nvenc_shortage(view, encoder_sessions, typical):
        return Room(why, False)
    if any(gpu.fill_ratio is None for gpu in after.worst_reached()):
        return None
    return Room(None, shortage(settings.guard.placement.margin) is None)


def _fair_share(gpu: Gpu) -> GpuDemand:
    """The session that is assumed until one has been measured."""
    return GpuDemand(memory_bytes=(gpu.memory_usable_bytes or 0) / (gpu.replicas or _USUAL_REPLICAS))


def _shortages(
    view: NodeView, after: ProjectedGpus, typical: GpuDemand, settings: Settings, margin: float
) -> Iterator[Why]:
    """`after` has the typical session on each GPU that it may get."""
    most_fill = threshold_for(view, "memory_full", settings.thresholds) - margin
    most_encoder = threshold_for(view, "encoder_saturated", settings.thresholds) - margin
    limits_vram = any(gpu.sharing.traits.has_memory_limit for gpu in view.gpus)
    for gpu in after.worst_reached():
        added = (typical.memory_bytes or 0) / (gpu.usable_bytes or 1)
        if not limits_vram and (gpu.fill_ratio or 0) > max(most_fill, added + _NEARLY_EMPTY):
            size = format_bytes(typical.memory_bytes)
            text = f"a typical session of {size} would fill GPU {gpu.number} to {percent(gpu.fill_ratio)}"
            yield Why(text, "vram")
        if typical.encoder_ratio and gpu.encoder_ratio > max(
            most_encoder, typical.encoder_ratio + _NEARLY_EMPTY
        ):
            load = percent(gpu.encoder_ratio)
            yield Why(f"a typical session would load the encoder of GPU {gpu.number} to {load}", "encoder")


def _nvenc_shortage(view: NodeView, starting: int, typical: GpuDemand) -> Why | None:
    cap = view.snapshot.encoder_session_limit if view.snapshot else None
    used = starting + sum(gpu.encoder_sessions or 0 for gpu in view.gpus if gpu.geforce is not False)
    if cap and typical.encoder_sessions and used + typical.encoder_sessions > cap:
        return Why(f"{used} of its {cap} NVENC sessions are taken", "nvenc")
    return None


def _with_starting_pods(
    view: NodeView, sizes: SessionSizes, typical: GpuDemand, now: float, *, packed: bool
) -> tuple[ProjectedGpus, int]:
    """Return the GPUs with each new pod at its usual size, and the NVENC sessions that those will open."""
    projected, encoder_sessions = project_gpus(view, packed=packed), 0
    for pod in view.gpu_pods:
        if pod.terminating or not (shares_memory(pod) and _is_new(pod, now)):
            continue
        uses = view.uses_of(pod)
        is_measured = any(use.memory_used_bytes for _, use in uses)
        if (demand := sizes.usual(pod) or (None if is_measured else typical)) is None:
            continue
        demand = demand._replace(uid=pod.uid, slices=pod.slice_count)
        for gpu, use in uses:
            projected = projected.with_expected(gpu, use, demand)
        if not uses:
            projected = projected.adding(demand)
        encoder_sessions += max(
            demand.encoder_sessions - sum(use.encoder_sessions or 0 for _, use in uses), 0
        )
    return projected, encoder_sessions


def _is_new(pod: Pod, now: float) -> bool:
    """Whether the pod may not have allocated its VRAM yet. A large image can take minutes to pull."""
    if pod.status.phase != "Running":
        return True
    states = (status.state.running for status in pod.status.container_statuses)
    starts = [state.started_at for state in states if state and state.started_at]
    since = max(starts, default=pod.status.start_time or pod.metadata.creation_timestamp)
    return since is not None and now - since.timestamp() < STARTING_SECONDS
