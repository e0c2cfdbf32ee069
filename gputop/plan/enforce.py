"""Which pod to evict from a card that has stayed nearly full, since time-slicing limits nobody's VRAM."""

from collections.abc import Mapping
from typing import NamedTuple

from gputop.model.base import Record
from gputop.model.fleet import Fleet, NodeView
from gputop.model.k8s.objects import Pod
from gputop.model.k8s.pod_dependencies import PodDependencies
from gputop.model.k8s.selector import parse_selector
from gputop.model.settings import Settings
from gputop.model.snapshot import Gpu, PodUse
from gputop.plan.eviction_filters import eviction_blockers
from gputop.plan.gpu_allocation import SUSTAINED_SECONDS, pod_of
from gputop.plan.preconditions import require_complete_view
from gputop.util.units import format_bytes, format_duration

OWNER_PAUSE_SECONDS = 3600


class EnforceOptions(Record, frozen=True, kw_only=True):
    """Each field is the flag of that name."""

    fair_share: bool = False
    include_streaming: bool = False
    delete_emptydir_data: bool = False
    selector: str = ""
    namespace: str = ""


class EnforceDecision(NamedTuple):
    """On one card that is nearly full."""

    node: str
    gpu: Gpu
    text: str
    """Why the pod goes, or why none does."""
    pod: Pod | None = None
    early: bool = False
    """A pod goes if the card stays as it is for the rest of the minute."""
    held: bool = False
    """A pod should go, and may not."""

    @property
    def card(self) -> str:
        return f"{self.node} GPU {self.gpu.index}"


def owner_of(pod: Pod) -> str:
    """A Deployment rather than its ReplicaSet, so that a rollout does not start the hour afresh."""
    return "/".join((pod.namespace, *pod.workload))


def full_gpus(fleet: Fleet, settings: Settings, selector: str) -> list[tuple[NodeView, Gpu]]:
    nodes = parse_selector(selector)
    return [
        (view, gpu)
        for view in fleet.nodes
        if view.node is not None and nodes.matches(view.labels)
        for gpu in view.gpus
        if not gpu.partitioned and (gpu.fill_ratio or 0) > _threshold(view, settings)
    ]


def plan_enforce(
    fleet: Fleet,
    related: PodDependencies,
    settings: Settings,
    options: EnforceOptions,
    history: Mapping[str, float],
) -> list[EnforceDecision]:
    """`history` has the time of the last eviction, by owner and by card UUID."""
    require_complete_view(fleet, "enforce")
    enforcer = _Enforcer(related, options, dict(history), fleet.now)
    cards = full_gpus(fleet, settings, options.selector)
    return [enforcer.decide(view, gpu, _threshold(view, settings)) for view, gpu in cards]


def _threshold(view: NodeView, settings: Settings) -> float:
    """The exporter's own, since that is the one that its clock of a full card runs by."""
    known = view.snapshot.thresholds if view.snapshot else {}
    return known.get("memory_full", settings.thresholds.memory_full)


class _Enforcer(NamedTuple):
    related: PodDependencies
    options: EnforceOptions
    history: dict[str, float]
    now: float

    def decide(self, view: NodeView, gpu: Gpu, threshold: float) -> EnforceDecision:
        pods = [(use, pod_of(use, view)) for use in gpu.pods]
        leaving = any(use.memory_used_bytes and (pod is None or pod.terminating) for use, pod in pods)
        if leaving or self.now - self.history.get(gpu.uuid, -SUSTAINED_SECONDS) < SUSTAINED_SECONDS:
            return EnforceDecision(view.name, gpu, "a pod has just left it, so it is measured again first")
        over = [(use, pod) for use, pod in pods if pod is not None and self._counts(use)]
        over.sort(key=lambda pair: (-pair[0].over_budget_bytes, pair[1].key))
        if not over:
            which = "its" if self.options.fair_share else "an explicit"
            hint = (
                " (--fair-share counts shares too)" if any(use.over_budget_bytes for use in gpu.pods) else ""
            )
            return EnforceDecision(
                view.name,
                gpu,
                f"no pod is over {which} budget{hint}",
            )
        excess = (gpu.memory_used_bytes or 0) - threshold * (gpu.memory_usable_bytes or 0)
        others = (gpu.host_memory_bytes or 0) + (gpu.unattributed_memory_bytes or 0)
        spared: list[str] = []
        for use, pod in over:
            if others >= excess and others > use.over_budget_bytes:
                spared += (
                    [] if spared else [f"{format_bytes(others)} of host or unattributed memory fills it"]
                )
                return EnforceDecision(view.name, gpu, "; ".join(spared), held=use is not over[0][0])
            # A lesser offender goes in place of one that is held only if its own excess fills the card.
            if spared and use.over_budget_bytes < excess:
                break
            if not (reasons := self._blockers(pod, view)):
                return self._decide_eviction(view, gpu, use, pod)
            spared.append(
                f"{pod.key} is {format_bytes(use.over_budget_bytes)} over, but {'; '.join(reasons)}"
            )
        return EnforceDecision(view.name, gpu, "; ".join(spared), held=True)

    def _counts(self, use: PodUse) -> bool:
        return use.over_budget_bytes > 0 and (use.budget_kind == "explicit" or self.options.fair_share)

    def _blockers(self, pod: Pod, view: NodeView) -> list[str]:
        options = self.options
        reasons = eviction_blockers(
            pod,
            view,
            self.related,
            self.now,
            include_streaming=options.include_streaming,
            delete_emptydir_data=options.delete_emptydir_data,
        )
        if options.namespace and pod.namespace != options.namespace:
            reasons.append(f"is outside namespace {options.namespace}")
        last = self.history.get(owner_of(pod))
        if last is not None and self.now - last < OWNER_PAUSE_SECONDS:
            reasons.append(f"{' '.join(pod.workload)} has had its one eviction of the hour")
        return reasons

    def _decide_eviction(self, view: NodeView, gpu: Gpu, use: PodUse, pod: Pod) -> EnforceDecision:
        kind = "budget" if use.budget_kind == "explicit" else "fair share"
        used, budget = format_bytes(use.memory_used_bytes), format_bytes(use.memory_budget_bytes)
        text = f"{pod.key} uses {used} against a {kind} of {budget}"
        if (gpu.nearly_full_seconds or 0) < SUSTAINED_SECONDS:
            seen = format_duration(gpu.nearly_full_seconds or 0)
            return EnforceDecision(
                view.name, gpu, f"{text}, but the card has been seen full for only {seen}", early=True
            )
        self.history[owner_of(pod)] = self.now
        return EnforceDecision(view.name, gpu, text, pod)
