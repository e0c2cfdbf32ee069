"""A simulation of what happens to pods that are evicted together, and to their replacements."""

from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from typing import Literal, NamedTuple

from gputop.model.k8s.objects import Pod
from gputop.model.k8s.pod_dependencies import PodDependencies, owner_key
from gputop.model.k8s.virtual_machines import hotplug_owner, vm_name
from gputop.plan.fit import CORDON_TAINT, Placement
from gputop.plan.fractions import taken_along
from gputop.plan.gpu_allocation import GpuDemand
from gputop.plan.job_failure import JobFailure, job_failures
from gputop.plan.node_search import SCORED_NODES as SCORED_NODES
from gputop.plan.node_search import NodeSearch
from gputop.plan.pdb import PdbTracker
from gputop.plan.pending_pods import TOO_MANY, PendingQueue
from gputop.plan.same_gpu import same_gpu_warning
from gputop.plan.siblings import Siblings
from gputop.plan.topology import tolerates
from gputop.plan.vm_eviction import launchers_by_vm, vm_fate
from gputop.util.units import format_bytes

OutcomeKind = Literal[
    "fits",
    "unsure",
    "harmed",
    "pending",
    "lost",
    "job_fails",
    "gone",
    "migrates",
    "shuts_down",
    "cannot_migrate",
]
Progress = Callable[[int, int], None]
"""Takes the number of pods that have been simulated, and the number of all."""


class EvictionOutcome(NamedTuple):
    """The predicted result of evicting one pod. `node` is where its replacement is expected."""

    pod: Pod
    kind: OutcomeKind
    """`harmed` is scheduled where it cannot run well; `gone` had finished, was Terminating or is unused."""
    text: str
    node: str = ""
    warnings: tuple[str, ...] = ()

    @property
    def replaced(self) -> bool:
        """Whether a controller is expected to create a replacement."""
        if self.kind == "shuts_down":
            return bool(self.node)
        return self.kind in ("fits", "unsure", "harmed", "pending", "migrates")


def simulate_evictions(
    pods: Sequence[Pod],
    placement: Placement,
    *,
    closed: Collection[str] = (),
    by_delete: bool = False,
    progress: Progress | None = None,
) -> list[EvictionOutcome]:
    """Return the outcome for each pod, in the order given.

    No replacement is placed on a `closed` node. Pods that are Pending now go before a replacement of the same
    or a lower priority. `placement` is modified.
    """
    for pod in pods:
        placement.remove(pod)
    simulator = _Simulator(pods, placement, closed, by_delete)
    # The order of the scheduler's queue is unknown. Placing the largest first wastes the least capacity.
    queue = sorted(pods, key=lambda pod: (-pod.spec.priority, -pod.slice_count, pod.key))
    outcomes = {}
    for done, pod in enumerate(queue, 1):
        outcomes[pod.key] = simulator.outcome(pod)
        if progress:
            progress(done, len(queue))
    return [outcomes[pod.key] for pod in pods]


def _job_failures(pods: Sequence[Pod], related: PodDependencies, by_delete: bool) -> dict[str, JobFailure]:
    """Return how each pod's removal may fail its Job, by the pod's key."""
    by_job: dict[tuple[str, str, str], list[Pod]] = {}
    for pod in pods:
        if owner_key(pod)[0] == "Job" and not (pod.finished or pod.terminating):
            by_job.setdefault(owner_key(pod), []).append(pod)
    failures: dict[str, JobFailure] = {}
    for key, members in by_job.items():
        if job := related.workloads.get(key):
            failures |= job_failures(job, members, by_delete=by_delete)
    return failures


def _or_preempt(pod: Pod) -> str:
    return ", unless it preempts another pod" if pod.spec.priority > 0 else ""


class _Simulator:
    """A simulator of evictions, one pod at a time. Each replacement counts against the next."""

    def __init__(
        self, pods: Sequence[Pod], placement: Placement, closed: Collection[str], by_delete: bool
    ) -> None:
        self._placement = placement
        self._related = placement.related
        self._closed = closed
        self._search = NodeSearch(placement, closed)
        self._by_delete = by_delete
        self._evicted = {pod.key for pod in pods}
        waiting = (pod for pod in placement.fleet.unbound if pod.key not in self._evicted)
        self._pending = PendingQueue(placement, waiting, closed)
        self._siblings = Siblings(placement.fleet, pods)
        self._pdbs = PdbTracker(self._related)
        self._job_failures = _job_failures(pods, self._related, by_delete)

    def outcome(self, pod: Pod) -> EvictionOutcome:
        if pod.finished or pod.terminating:
            return EvictionOutcome(pod, "gone", "has finished" if pod.finished else "is already Terminating")
        self._pending.schedule(pod.spec.priority)
        outcome = self._outcome_of_vm(pod) or self._outcome_from_owner(pod) or self._place_replacement(pod)
        return outcome._replace(
            warnings=tuple(filter(None, (*self._warnings(pod, outcome), *outcome.warnings)))
        )

    def _warnings(self, pod: Pod, outcome: EvictionOutcome) -> list[str]:
        if outcome.kind in ("migrates", "cannot_migrate"):
            return []  # KubeVirt answers before any PDB does, and the virtual machine keeps running.
        view = self._placement.fleet.by_name.get(pod.spec.node_name)
        streams = [use.streaming for _, use in view.uses_of(pod)] if view else []
        warnings = ["" if self._by_delete else self._pdbs.spend(pod)]
        if outcome.replaced and (failure := self._job_failures.get(pod.key)) and outcome.kind != "unsure":
            warnings.append(failure.text)
        if self._by_delete and (budgets := self._related.pdbs_of(pod)):
            warnings.append(f"bypasses PDB {budgets[0].name}")
        if sharers := taken_along(pod, view):
            warnings.append(f"takes along {sharers}: the scheduler deletes them, whatever their PDBs say")
        if True in streams or None in streams:
            warnings.append("streaming now" if True in streams else "may be streaming")
        if any(volume.empty_dir for volume in pod.spec.volumes):
            warnings.append("loses its emptyDir data")
        if outcome.replaced and self._closed and tolerates(pod, CORDON_TAINT):
            warnings.append("tolerates the cordon, so it may come back")
        return warnings

    @cached_property
    def _launchers(self) -> dict[str, list[Pod]]:
        return launchers_by_vm(self._placement.fleet.all_pods())

    def _outcome_of_vm(self, pod: Pod) -> EvictionOutcome | None:
        """Return the outcome if the pod belongs to a KubeVirt virtual machine; otherwise None."""
        if launcher := hotplug_owner(pod):
            text = f"attaches disks to the VM in {launcher}"
            if f"{pod.namespace}/{launcher}" in self._evicted:
                return EvictionOutcome(pod, "gone", f"{text}, and goes after it")
            return EvictionOutcome(pod, "unsure", f"{text}: KubeVirt refuses this, or the VM may lose them")
        if not (name := vm_name(pod)):
            return None
        key = f"{pod.namespace}/{name}"
        policy = self._related.virtual_machines.get(key)
        fate = vm_fate(pod, policy, self._launchers.get(key, ()), by_delete=self._by_delete)
        text = f"VM {name} {fate.text}"
        if not fate.needs_node:
            return EvictionOutcome(pod, fate.kind, text)
        migrates = fate.kind == "migrates"
        # KubeVirt keeps the target of a migration off the node that it comes from.
        new = self._place_replacement(pod, avoid=pod.spec.node_name if migrates else "")
        if new.kind == "pending":
            waits = "has nowhere to migrate to" if migrates else "shuts down"
            return new._replace(text=f"VM {name} {waits}: its new pod {new.text}")
        return new._replace(kind="harmed" if new.kind == "harmed" else fate.kind, text=f"{text}: {new.text}")

    def _outcome_from_owner(self, pod: Pod) -> EvictionOutcome | None:
        """Return the outcome if the pod's controller, or its lack of one, decides it; otherwise None."""
        controller, owner = pod.metadata.controller, self._related.owner_of(pod)
        if pod.reserves_gpu:
            if taken_along(pod, self._placement.fleet.by_name.get(pod.spec.node_name)):
                return EvictionOutcome(pod, "lost", "reserves a GPU for other pods")
            return EvictionOutcome(pod, "gone", "reserves a GPU that no pod uses")
        if controller is None:
            return EvictionOutcome(pod, "lost", "lost for good: it has no controller")
        if self._related.orphaned(pod):
            return EvictionOutcome(pod, "lost", f"lost for good: {controller.kind} {controller.name} is gone")
        if (failure := self._job_failures.get(pod.key)) and failure.expected:
            return EvictionOutcome(pod, "job_fails", failure.text)
        if owner_key(pod)[0] == "DaemonSet":
            node = pod.spec.node_name
            warnings = self._same_gpu(pod, node)
            if shortage := self._return_to(pod, node):
                return EvictionOutcome(
                    pod, "pending", f"will be Pending{_or_preempt(pod)} ({node}: {shortage})"
                )
            return EvictionOutcome(pod, "fits", f"comes back on {node}, by its DaemonSet", node, warnings)
        if owner is not None and (pinned := owner.spec.template.spec.node_name):
            if pinned in self._closed:
                return EvictionOutcome(pod, "harmed", f"comes back: its template names node {pinned}", pinned)
            warnings = self._same_gpu(pod, pinned)
            if shortage := self._return_to(pod, pinned):
                text = f"will be rejected by the node that its template names ({pinned}: {shortage})"
                return EvictionOutcome(pod, "harmed", text, pinned)
            return EvictionOutcome(
                pod, "fits", f"comes back on {pinned}, which its template names", pinned, warnings
            )
        return None

    def _same_gpu(self, pod: Pod, node: str) -> tuple[str, ...]:
        """Return the warning, if any, that a pod which can run only on `node` gets its GPU again."""
        if node != pod.spec.node_name:
            return ()
        return (same_gpu_warning(pod, self._placement, only_node=True, pinned=True),)

    def _return_to(self, pod: Pod, node: str) -> str:
        """Add the replacement to the one node that it can run on. If that has no room, return why."""
        if node not in self._placement.hosts:
            return ""
        for reason in self._placement.fit(pod, node).obstacles:
            if reason.kind == "resource":
                return reason.message
        self._placement.add(pod, node)
        return ""

    def _place_replacement(self, pod: Pod, avoid: str = "") -> EvictionOutcome:
        """Add the pod's replacement to the most likely node, and return the outcome."""
        demand = self._placement.demand(pod)
        if demand.memory_bytes is not None or (like := self._siblings.demand_like(pod, demand)) is None:
            return self._place(pod, demand, avoid)
        outcome = self._place(pod, like, avoid)
        note = f"has no VRAM reading, and counts as its largest sibling, {format_bytes(like.memory_bytes)}"
        return outcome if outcome.kind == "pending" else outcome._replace(warnings=(note, *outcome.warnings))

    def _place(self, pod: Pod, demand: GpuDemand, avoid: str) -> EvictionOutcome:
        placement = self._placement
        choice = self._search.find(pod, demand, avoid)
        if isinstance(choice, str):
            return EvictionOutcome(pod, "pending", f"will be Pending{_or_preempt(pod)} ({choice})")
        node, source, same_gpu, risk = choice.node, pod.spec.node_name, "", ""
        fit = placement.fit(pod, node, demand)
        may_return = source in placement.hosts and source not in self._closed and source != avoid
        if may_return and not any(placement.scheduler_obstacles(pod, source)):
            same_gpu = same_gpu_warning(pod, placement, only_node=choice.is_only and node == source)
        if risky := choice.risky_node:
            obstacle = placement.fit(pod, risky, demand).obstacles[0]
            risk = f"the scheduler may pick {risky} instead: {obstacle.message}"
        placement.add(pod, node, demand)
        if fit.obstacles:
            text = f"will not run well ({node}: {fit.obstacles[0].message})"
            return EvictionOutcome(pod, "harmed", text, node, (same_gpu,))
        doubts = [*self._owner_doubts(pod), *(doubt.message for doubt in fit.doubts)]
        if self._pending.cut_short:
            doubts.append(TOO_MANY)
        if doubts:
            text = f"has room on {node}, but cannot tell: {'; '.join(doubts)}"
            return EvictionOutcome(pod, "unsure", text, node, (risk, same_gpu))
        return EvictionOutcome(pod, "fits", f"fits on {node}", node, (risk, same_gpu))

    def _owner_doubts(self, pod: Pod) -> list[str]:
        """Return the reasons to doubt that the pod's controller will replace it."""
        kind, name = pod.workload
        if not owner_key(pod)[0] and not vm_name(pod):
            return [f"{kind} {name} may not replace it"]
        if kind == "Job" and self._related.owner_of(pod) is None:
            return [f"Job {name} cannot be read, and may fail"]
        if failure := self._job_failures.get(pod.key):
            return [failure.text]
        return []
