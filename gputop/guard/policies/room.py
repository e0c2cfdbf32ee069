"""How short of room the GPU is that the device plugin would hand out next.

The next session's size is unknown, but the scheduler counts a node's PreferNoSchedule taints. So a node is
graded by how small a session it can no longer take, and a fleet with little room still fills its roomiest
GPUs first.
"""

from collections.abc import Sequence
from typing import NamedTuple

from gputop.guard.policies.session_sizes import SessionSizes, Sizes
from gputop.model.fleet import NodeView
from gputop.model.k8s.objects import Pod
from gputop.model.settings import Settings
from gputop.model.snapshot import Gpu
from gputop.plan.gpu_allocation import GpuDemand, ProjectedGpu, ProjectedGpus, project_gpus, shares_memory
from gputop.plan.simulated_node import STARTING_SECONDS
from gputop.plan.why import Why
from gputop.render.notes import threshold_for
from gputop.util.units import format_bytes, percent

CLOSED = 5
"""The grade of a node that gets a NoSchedule taint. Those below it count PreferNoSchedule taints."""
_SHARES_OF_LARGE_SESSION = (1, 0.75, 0.5, 0.25)
_ALIKE = 0.9
"""Two sizes this close count as one."""
_USUAL_REPLICAS = 8
_NEARLY_EMPTY = 0.1
"""A GPU with less than this in use has room, however large the sessions are."""


class Room(NamedTuple):
    """What a node has left for one more session. A grade of 0 is room for any."""

    grade: int = 0
    shortage: Why | None = None
    grade_with_margin: int = 0
    """Its grade if it had `guard.placement.margin` less."""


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
    pool = sizes.of_pool(view) or _fair_shares(gpus[0])
    projected, encoder_sessions = _with_starting_pods(view, sizes, pool.typical, now, packed=packed)
    candidates = projected.adding(GpuDemand(uid="next")).worst_reached()
    grades = _grades(pool, closes=settings.guard.placement.effect == "NoSchedule")
    limits_vram = any(each.has_memory_limit for each in traits)

    def grade(margin: float) -> tuple[int, Why | None]:
        most_fill = threshold_for(view, "memory_full", settings.thresholds) - margin
        most_load = threshold_for(view, "encoder_saturated", settings.thresholds) - margin
        encoder = _encoder_shortage(candidates, pool.typical, most_load)
        if why := encoder or _nvenc_shortage(view, encoder_sessions, pool.typical):
            return max(grades), why
        for number in sorted(grades, reverse=True):
            if not limits_vram and (why := _vram_shortage(candidates, grades[number], most_fill)):
                return number, why
        return 0, None

    number, why = grade(0)
    if why is None and any(gpu.fill_ratio is None for gpu in candidates):
        return None
    return Room(number, why, grade(settings.guard.placement.margin)[0])


def _fair_shares(gpu: Gpu) -> Sizes:
    """The sessions that are assumed until one has been measured."""
    return Sizes.alike(
        GpuDemand(memory_bytes=(gpu.memory_usable_bytes or 0) / (gpu.replicas or _USUAL_REPLICAS))
    )


def _grades(pool: Sizes, *, closes: bool) -> dict[int, float]:
    """Return, for each grade, the VRAM that a node with that grade cannot take."""
    typical = pool.typical.memory_bytes or 0
    sizes = {number: share * pool.large_bytes for number, share in enumerate(_SHARES_OF_LARGE_SESSION, 1)}
    if closes:
        return {number: size for number, size in sizes.items() if size * _ALIKE > typical} | {CLOSED: typical}
    return {number: size for number, size in sizes.items() if size >= _ALIKE * pool.small_bytes}


def _vram_shortage(gpus: Sequence[ProjectedGpu], size: float, most_fill: float) -> Why | None:
    for gpu in gpus:
        if (fill := gpu.fill_ratio or 0) > _NEARLY_EMPTY and fill + size / (
            gpu.usable_bytes or 1
        ) > most_fill:
            text = f"GPU {gpu.number} is {percent(fill)} full, too full for a session of {format_bytes(size)}"
            return Why(text, "vram")
    return None


def _encoder_shortage(gpus: Sequence[ProjectedGpu], typical: GpuDemand, most_load: float) -> Why | None:
    for gpu in gpus:
        if typical.encoder_ratio and gpu.encoder_ratio > max(
            most_load - typical.encoder_ratio, _NEARLY_EMPTY
        ):
            busy, takes = percent(gpu.encoder_ratio), percent(typical.encoder_ratio)
            return Why(
                f"the encoder of GPU {gpu.number} is {busy} busy, and a session takes {takes}", "encoder"
            )
    return None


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
