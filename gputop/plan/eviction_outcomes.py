"""What will become of pods that are evicted together."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

from gputop.model.k8s.objects import Pod
from gputop.model.k8s.pod_dependencies import Workload, owner_key
from gputop.plan.fit import CORDON_TAINT, Placement, SimulatedNode
from gputop.plan.pdb import PdbTracker
from gputop.plan.reasons import Fit
from gputop.plan.topology import count_prefer_no_schedule, tolerates
from gputop.util.text import plural

OutcomeKind = Literal["fits", "unsure", "harmed", "pending", "lost", "job_fails", "gone"]

SCORED_NODES = 100
"""The scheduler, too, stops looking once it has this many."""
_REASONS_SHOWN = 3


class EvictionOutcome(NamedTuple):
    pod: Pod
    kind: OutcomeKind
    """`harmed` is scheduled where it cannot run well; `gone` had finished, or was leaving anyway."""
    text: str
    node: str = ""
    warnings: tuple[str, ...] = ()

    @property
    def replaced(self) -> bool:
        return self.kind in ("fits", "unsure", "harmed", "pending")


def simulate_evictions(
    pods: Sequence[Pod], placement: Placement, *, closed: Collection[str] = (), by_delete: bool = False
) -> list[EvictionOutcome]:
    """A fate for each pod, in order. No replacement goes to a `closed` node. Changes the placement."""
    for pod in pods:
        placement.remove(pod)
    simulator = _Simulator(placement, closed, by_delete)
    # The order of the real queue is not known; the largest first wastes the least room.
    queue = sorted(pods, key=lambda pod: (-pod.spec.priority, -sum(pod.gpu_requests.values()), pod.key))
    outcomes = {pod.key: simulator.outcome(pod) for pod in queue}
    return [outcomes[pod.key] for pod in pods]


def _job_fails(job: Workload, failures: int, by_delete: bool) -> bool:
    """An eviction marks the pod as a DisruptionTarget, which a failure policy may match."""
    for rule in () if by_delete else job.spec.pod_failure_policy.rules:
        if any(each.type == "DisruptionTarget" and each.status == "True" for each in rule.on_pod_conditions):
            if rule.action != "Count":
                return rule.action != "Ignore"
            break
    return job.spec.backoff_limit_per_index == 0 or job.status.failed + failures > job.spec.backoff_limit


def _score(pod: Pod, host: SimulatedNode) -> tuple[bool, int, float]:
    """Lower is likelier: a claim needs DRA; the scheduler avoids soft taints, then likes free room."""
    allocatable = host.node.allocatable
    free = sum(host.free(name) / allocatable[name] for name in ("cpu", "memory") if allocatable.get(name))
    return pod.claims_gpu and not host.view.has_dra, count_prefer_no_schedule(pod, host.node), -free


def _distance(fit: Fit) -> tuple[bool, int]:
    """A node that the pod was never meant for says the least about why it waits."""
    return any(each.kind in ("selector", "affinity") for each in fit.obstacles), len(fit.obstacles)


def _why_nowhere(fits: dict[str, Fit]) -> str:
    if not fits:
        return "there is no other node"
    nodes: dict[str, list[str]] = {}
    for name, fit in sorted(fits.items(), key=lambda item: _distance(item[1])):
        nodes.setdefault(next(each.message for each in fit.obstacles if each.by_scheduler), []).append(name)
    parts = [
        f"{names[0]}{f' and {len(names) - 1} more' if names[1:] else ''}: {message}"
        for message, names in nodes.items()
    ]
    rest = len(parts) - _REASONS_SHOWN
    return "; ".join(parts[:_REASONS_SHOWN] + ([plural(rest, "other reason")] if rest > 0 else []))


class _Simulator:
    def __init__(self, placement: Placement, closed: Collection[str], by_delete: bool) -> None:
        self._placement = placement
        self._related = placement.related
        self._closed = closed
        self._open = [name for name in placement.hosts if name not in closed]
        self._by_delete = by_delete
        self._allowance = PdbTracker(self._related)
        self._failures: Counter[tuple[str, str, str]] = Counter()

    def outcome(self, pod: Pod) -> EvictionOutcome:
        if pod.finished or pod.terminating:
            return EvictionOutcome(
                pod, "gone", "has finished" if pod.finished else "is already shutting down"
            )
        outcome = self._loss(pod) or self._landing(pod)
        return outcome._replace(warnings=(*self._warnings(pod, outcome), *outcome.warnings))

    def _warnings(self, pod: Pod, outcome: EvictionOutcome) -> list[str]:
        view = self._placement.fleet.by_name.get(pod.spec.node_name)
        streams = [use.streaming for _, use in view.uses_of(pod)] if view else []
        warnings = ["" if self._by_delete else self._allowance.spend(pod)]
        if self._by_delete and (budgets := self._related.budgets_of(pod)):
            warnings.append(f"bypasses disruption budget {budgets[0].name}")
        if True in streams or None in streams:
            warnings.append("streaming now" if True in streams else "may be streaming")
        if any(volume.empty_dir for volume in pod.spec.volumes):
            warnings.append("loses its emptyDir data")
        if outcome.replaced and self._closed and tolerates(pod, CORDON_TAINT):
            warnings.append("tolerates the cordon, so it may come back")
        return [warning for warning in warnings if warning]

    def _loss(self, pod: Pod) -> EvictionOutcome | None:
        controller, owner = pod.metadata.controller, self._related.owner_of(pod)
        if controller is None:
            return EvictionOutcome(pod, "lost", "lost for good: it has no controller")
        if self._related.orphaned(pod):
            return EvictionOutcome(pod, "lost", f"lost for good: {controller.kind} {controller.name} is gone")
        if owner is not None and controller.kind == "Job":
            self._failures[owner_key(pod)] += 1
            if _job_fails(owner, self._failures[owner_key(pod)], self._by_delete):
                return EvictionOutcome(
                    pod, "job_fails", f"Job {owner.name} will fail: it has no retry left for this"
                )
        if owner_key(pod)[0] == "DaemonSet":
            return EvictionOutcome(
                pod, "fits", f"comes back on {pod.spec.node_name}, by its DaemonSet", pod.spec.node_name
            )
        if owner is not None and (pinned := owner.spec.template.spec.node_name):
            if pinned in self._closed:
                return EvictionOutcome(pod, "harmed", f"comes back: its template names node {pinned}", pinned)
            return EvictionOutcome(pod, "fits", f"comes back on {pinned}, which its template names", pinned)
        return None

    def _landing(self, pod: Pod) -> EvictionOutcome:
        placement = self._placement
        demand = placement.demand(pod)
        fits: dict[str, Fit] = {}
        possible: list[str] = []
        for name in self._open:
            fits[name] = placement.fit(pod, name, demand)
            if fits[name].schedulable is not False:
                possible.append(name)
                if len(possible) == SCORED_NODES and any(not fits[each].obstacles for each in possible):
                    break
        if not possible:
            hope = ", unless it preempts another pod" if pod.spec.priority > 0 else ""
            return EvictionOutcome(pod, "pending", f"will be Pending{hope} ({_why_nowhere(fits)})")
        possible.sort(key=lambda name: _score(pod, placement.hosts[name]))
        node = min(possible, key=lambda name: (bool(fits[name].obstacles), bool(fits[name].doubts)))
        placement.add(pod, node, demand)
        if fits[node].obstacles:
            return EvictionOutcome(
                pod, "harmed", f"lands badly ({node}: {fits[node].obstacles[0].message})", node
            )
        risks = [
            f"the scheduler may pick {name} instead: {fits[name].obstacles[0].message}"
            for name in possible
            if fits[name].obstacles
        ]
        doubts = [*self._owner_doubts(pod), *(doubt.message for doubt in fits[node].doubts)]
        if doubts:
            text = f"has room on {node}, but cannot tell: {'; '.join(doubts)}"
            return EvictionOutcome(pod, "unsure", text, node, tuple(risks[:1]))
        return EvictionOutcome(pod, "fits", f"fits on {node}", node, tuple(risks[:1]))

    def _owner_doubts(self, pod: Pod) -> list[str]:
        kind, name = pod.workload
        if not owner_key(pod)[0]:
            return [f"{kind} {name} may not replace it"]
        if kind == "Job" and self._related.owner_of(pod) is None:
            return [f"Job {name} cannot be read, and may fail"]
        return []
