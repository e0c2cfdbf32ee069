"""The Warning Events that tell a tenant what limits their pod. None names another pod or namespace."""

from collections.abc import Iterator

from gputop.guard.policies.observations import NodeObservation
from gputop.guard.policies.situation import Situation, warning
from gputop.model.k8s.objects import Pod
from gputop.model.snapshot import Gpu, PodUse
from gputop.plan.gpu_allocation import SUSTAINED_SECONDS, pod_of
from gputop.plan.steps import Plan
from gputop.util.text import plural
from gputop.util.units import format_bytes, percent

_NEIGHBOURS_SHARE = 0.25
"""How much of an engine or of the VRAM the neighbours must take, to be named as the cause."""


def plan_neighbour_notices(situation: Situation) -> Iterator[Plan]:
    for pod, use, gpu, seen in _sessions(situation):
        others = [other for other in gpu.pods if other is not use]
        if not others or gpu.partitioned:
            continue
        shares = f"It shares its GPU with {plural(len(others), 'other pod')}"
        compute = sum(other.utilization_ratio or 0 for other in others)
        encoder = sum(other.encoder_utilization_ratio or 0 for other in others)
        vram = sum(other.memory_used_bytes or 0 for other in others)
        is_saturated = (gpu.saturated_seconds or 0) >= SUSTAINED_SECONDS
        is_encoder_saturated = seen.lasted(("encoder", gpu.uuid)) >= SUSTAINED_SECONDS
        if is_saturated and use.state != "idle" and compute >= _NEIGHBOURS_SHARE:
            text = (
                f"The GPU is saturated. {shares}. Others take {percent(min(compute, 1))} of its time, "
                f"and this pod gets {percent(use.utilization_ratio)}."
            )
            yield warning(pod, text, "slowed_by_neighbour")
        elif is_encoder_saturated and use.streaming and encoder >= _NEIGHBOURS_SHARE:
            text = f"The encoder is saturated. {shares}. Others take {percent(min(encoder, 1))} of it."
            yield warning(pod, text, "slowed_by_neighbour")
        is_full = (gpu.nearly_full_seconds or 0) >= SUSTAINED_SECONDS
        if is_full and vram >= _NEIGHBOURS_SHARE * (gpu.memory_usable_bytes or 1):
            text = (
                f"The GPU's VRAM is {percent(gpu.fill_ratio)} full, so an allocation may fail. {shares}. "
                f"Others hold {format_bytes(vram)}, and this pod {format_bytes(use.memory_used_bytes)}."
            )
            yield warning(pod, text, "gpu_memory_full")


def plan_budget_notices(situation: Situation) -> Iterator[Plan]:
    fair_share = situation.settings.guard.budgets.fair_share
    for pod, use, gpu, _ in _sessions(situation):
        is_fair_share_due = fair_share and gpu.nearly_full_seconds
        if use.over_budget_bytes and (use.budget_kind == "explicit" or is_fair_share_due):
            kind = "VRAM budget" if use.budget_kind == "explicit" else "fair share"
            text = (
                f"It uses {format_bytes(use.memory_used_bytes)} of VRAM against a {kind} of "
                f"{format_bytes(use.memory_budget_bytes)}. It may be evicted if its GPU fills up."
            )
            yield warning(pod, text, "over_vram_budget")


def _sessions(situation: Situation) -> Iterator[tuple[Pod, PodUse, Gpu, NodeObservation]]:
    """Yield the pods on each GPU that shows any sign of trouble."""
    for view, seen in situation.observed():
        for gpu in view.gpus:
            is_loaded = (
                gpu.saturated_seconds or gpu.nearly_full_seconds or seen.lasted(("encoder", gpu.uuid)) > 0
            )
            for use in gpu.pods:
                if (
                    (is_loaded or use.over_budget_bytes)
                    and (pod := pod_of(use, view))
                    and not pod.terminating
                ):
                    yield pod, use, gpu, seen
