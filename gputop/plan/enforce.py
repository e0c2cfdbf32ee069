"""The enforce plan: which pod to evict from a GPU that has stayed nearly full.

Time-slicing does not limit a pod's VRAM, so eviction is the only way to enforce a VRAM budget.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from gputop.model.base import Record
from gputop.model.fleet import Fleet, NodeView
from gputop.model.k8s.objects import Pod
from gputop.model.k8s.pod_dependencies import PodDependencies
from gputop.model.k8s.selector import parse_selector
from gputop.model.settings import Settings
from gputop.model.snapshot import Gpu, PodUse
from gputop.plan.caps import CapTracker
from gputop.plan.eviction_filters import eviction_blockers
from gputop.plan.gpu_allocation import SUSTAINED_SECONDS, pod_of
from gputop.plan.preconditions import require_complete_view
from gputop.plan.steps import Step
from gputop.plan.why import Why
from gputop.util.units import format_bytes, format_duration

OWNER_PAUSE_SECONDS = 3600


class EnforceOptions(Record, frozen=True, kw_only=True):
    """The options of enforce. Each field is the flag of that name."""

    fair_share: bool = False
    include_streaming: bool = False
    delete_emptydir_data: bool = False
    selector: str = ""
    namespace: str = ""


class EnforceDecision(NamedTuple):
    """The decision for one GPU that is nearly full."""

    node: str
    gpu: Gpu
    text: Why
    """Why `pod` is evicted, or why no pod is."""
    pod: Pod | None = None
    early: bool = False
    """A pod will be evicted once the GPU has been nearly full for `SUSTAINED_SECONDS`."""
    held: bool = False
    """A pod should be evicted, but something blocks that."""

    @property
    def gpu_name(self) -> str:
        """The GPU's display name, such as `gpu-1 GPU 0`."""
        return f"{self.node} GPU {self.gpu.index}"


def owner_of(pod: Pod) -> str:
    """Return the key under which evictions of the pod's workload are recorded.

    It names the Deployment rather than its ReplicaSet, so that a rollout does not reset the limit of one
    eviction an hour.
    """
    return "/".join((pod.namespace, *pod.workload))


def full_gpus(fleet: Fleet, settings: Settings, selector: str) -> list[tuple[NodeView, Gpu]]:
    """Return the unpartitioned GPUs that are nearly full, on the nodes that match `selector`."""
    node_selector = parse_selector(selector)
    return [
        (view, gpu)
        for view in fleet.nodes
        if view.node is not None and node_selector.matches(view.labels)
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
    """Decide, for each GPU that is nearly full, which pod to evict, if any.

    `history` holds the time of the last eviction, by owner and by GPU UUID.
    """
    require_complete_view(fleet, "enforce")
    enforcer = _Enforcer(related, options, dict(history), fleet.now)
    gpus = full_gpus(fleet, settings, options.selector)
    return [enforcer.decide(view, gpu, _threshold(view, settings)) for view, gpu in gpus]


def hold_at_caps(decisions: Iterable[EnforceDecision], caps: CapTracker) -> list[EnforceDecision]:
    """Return the decisions, with each eviction that would exceed a cap held back."""
    return [
        decision._replace(text=Why(f"{decision.text}, but evicting it {cap}", "cap"), pod=None, held=True)
        if decision.pod and (cap := caps.spend(decision.pod))
        else decision
        for decision in decisions
    ]


def enforce_steps(decisions: Iterable[EnforceDecision], fleet: Fleet) -> tuple[Step, ...]:
    """Return a step for each decision. Where no pod is evicted, the step is skipped and names the node."""
    return tuple(
        Step(
            "evict",
            target,
            Why(f"GPU {decision.gpu.index}: {decision.text}", decision.text.code),
            not decision.pod,
        )
        for decision in decisions
        if (target := decision.pod or fleet.by_name[decision.node].node)
    )


def _threshold(view: NodeView, settings: Settings) -> float:
    """Return the fill ratio above which a GPU is nearly full.

    The exporter's threshold is preferred, because the exporter computes `nearly_full_seconds` with it.
    """
    reported = view.snapshot.thresholds if view.snapshot else {}
    return reported.get("memory_full", settings.thresholds.memory_full)


class _Enforcer(NamedTuple):
    """The state of one enforce plan. Its decisions go into `history`, so no owner loses two pods."""

    related: PodDependencies
    options: EnforceOptions
    history: dict[str, float]
    now: float

    def decide(self, view: NodeView, gpu: Gpu, threshold: float) -> EnforceDecision:
        pods = [(use, pod_of(use, view)) for use in gpu.pods]
        leaving = any(use.memory_used_bytes and (pod is None or pod.terminating) for use, pod in pods)
        if leaving or self.now - self.history.get(gpu.uuid, -SUSTAINED_SECONDS) < SUSTAINED_SECONDS:
            why = Why("a pod has just left the GPU, so it is measured again first", "measuring")
            return EnforceDecision(view.name, gpu, why)
        over_budget = [
            (use, pod) for use, pod in pods if pod is not None and self._is_over_enforced_budget(use)
        ]
        over_budget.sort(key=lambda pair: (-pair[0].over_budget_bytes, pair[1].key))
        if not over_budget:
            which = "its" if self.options.fair_share else "an explicit"
            text = f"no pod is over {which} VRAM budget"
            if any(use.over_budget_bytes for use in gpu.pods):
                text += " (--fair-share enforces fair shares too)"
            return EnforceDecision(view.name, gpu, Why(text, "within_budget"))
        excess = (gpu.memory_used_bytes or 0) - threshold * (gpu.memory_usable_bytes or 0)
        non_pod_bytes = (gpu.host_memory_bytes or 0) + (gpu.unattributed_memory_bytes or 0)
        not_evicted: list[str] = []
        for use, pod in over_budget:
            if non_pod_bytes >= excess and non_pod_bytes > use.over_budget_bytes:
                if not not_evicted:
                    not_evicted.append(
                        f"{format_bytes(non_pod_bytes)} of host or unattributed memory fills it"
                    )
                held = use is not over_budget[0][0]
                why = Why("; ".join(not_evicted), "blocked" if held else "host_memory")
                return EnforceDecision(view.name, gpu, why, held=held)
            # A pod that is less over budget is evicted in place of a blocked one only if its own excess
            # is what fills the GPU.
            if not_evicted and use.over_budget_bytes < excess:
                break
            if not (reasons := self._blockers(pod, view)):
                return self._decide_eviction(view, gpu, use, pod)
            not_evicted.append(
                f"{pod.key} is {format_bytes(use.over_budget_bytes)} over, but {'; '.join(reasons)}"
            )
        return EnforceDecision(view.name, gpu, Why("; ".join(not_evicted), "blocked"), held=True)

    def _is_over_enforced_budget(self, use: PodUse) -> bool:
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
            reasons.append(f"{' '.join(pod.workload)} has already had a pod evicted in the last hour")
        return reasons

    def _decide_eviction(self, view: NodeView, gpu: Gpu, use: PodUse, pod: Pod) -> EnforceDecision:
        kind = "VRAM budget" if use.budget_kind == "explicit" else "fair share"
        used, budget = format_bytes(use.memory_used_bytes), format_bytes(use.memory_budget_bytes)
        text = f"{pod.key} uses {used} against a {kind} of {budget}"
        if (gpu.nearly_full_seconds or 0) < SUSTAINED_SECONDS:
            seen = format_duration(gpu.nearly_full_seconds or 0)
            why = Why(f"{text}, but the GPU has been seen full for only {seen}", "measuring")
            return EnforceDecision(view.name, gpu, why, early=True)
        self.history[owner_of(pod)] = self.now
        return EnforceDecision(view.name, gpu, Why(text, "over_budget"), pod)
