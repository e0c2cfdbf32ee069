"""The faults policy's evictions: the faulty GPU's pods, and the node's others as they go idle."""

from collections.abc import Iterator, Sequence

from gputop.guard.policies.fault_cordons import plan_cordons
from gputop.guard.policies.fault_signs import Fault
from gputop.guard.policies.limits import cordon_budget, cordoned_nodes
from gputop.guard.policies.situation import GuardOptions, Needs, Situation, no_change
from gputop.model.fleet import NodeView, is_use_of
from gputop.model.k8s.cordon import cordon_record, guard_fault
from gputop.model.k8s.crashes import crash_loop
from gputop.model.k8s.objects import Pod
from gputop.plan.drain import uses_gpu
from gputop.plan.eviction_filters import eviction_blockers
from gputop.plan.idle import not_idle_because
from gputop.plan.pdb import PdbTracker
from gputop.plan.steps import Plan, Step
from gputop.plan.why import Why

_UNREADY_SECONDS = 300
_EVICTED = ("faulty_gpu", "idle_on_faulty_node")


def needs(situation: Situation) -> Needs:
    return Needs(evictable=[pod for pod, _, _, why in _verdicts(situation) if why.code in _EVICTED])


def plan_evictions(situation: Situation) -> Iterator[Plan]:
    settings, related = situation.settings, situation.inputs.related
    pdbs = PdbTracker(related)
    for pod, view, fault, why in _verdicts(situation):
        if why.code not in _EVICTED:
            yield no_change("evict", pod, why, why.code)
            continue
        blockers = eviction_blockers(
            pod,
            view,
            related,
            situation.fleet.now,
            include_streaming=why.code == "faulty_gpu",
            delete_emptydir_data=settings.guard.delete_emptydir_data,
        )
        if blocked := "; ".join(blockers) or pdbs.spend(pod):
            code = "blocked" if why.code == "faulty_gpu" else "still_running"
            yield no_change("evict", pod, f"{why}, but the pod: {blocked}", code)
            continue
        options = GuardOptions(
            cause=f"from {view.name}, where {fault.text}",
            idle_for=None if why.code == "faulty_gpu" else settings.thresholds.idle_after,
        )
        yield Plan("evict", options, (Step("evict", pod, why),))


def _verdicts(situation: Situation) -> Iterator[tuple[Pod, NodeView, Fault, Why]]:
    """Judge each GPU pod on the faulty nodes that the guard has cordoned."""
    now, wait = situation.fleet.now, situation.settings.guard.faults.evict_after
    due = [
        (view, seen.faults)
        for view, seen in situation.observed()
        if seen.faults and view.node and guard_fault(view.node) and situation.may_touch(view)
        if (record := cordon_record(view.node)) and now - record.at.timestamp() >= wait
    ]
    if due and not situation.state.breaker and _is_breaker_about_to_open(situation):
        return
    for view, faults in due:
        for pod in view.pods:
            if uses_gpu(pod, view) and pod.workload[0] != "DaemonSet" and not situation.is_leaving(pod):
                yield pod, view, *_verdict(pod, view, faults, situation)


def _is_breaker_about_to_open(situation: Situation) -> bool:
    wanted = {node.name for plan in plan_cordons(situation) for node in plan.nodes("cordon")}
    return bool(wanted) and len(wanted | cordoned_nodes(situation)) > cordon_budget(situation)


def _verdict(pod: Pod, view: NodeView, faults: Sequence[Fault], situation: Situation) -> tuple[Fault, Why]:
    fleet = situation.fleet
    fault = max(_faults_under(pod, view, faults), key=lambda fault: fault.is_certain, default=None)
    if fault is None:
        fault = max(faults, key=lambda fault: fault.is_certain)
        if fault.is_certain and not not_idle_because(pod, fleet, situation.settings.thresholds.idle_after):
            return fault, Why(f"it is idle, and on its node {fault.text}", "idle_on_faulty_node")
        return fault, Why("its own GPU works, so it stays while it is in use", "still_running")
    uses = [use for gpu, use in view.uses_of(pod) if gpu.up]
    if any(use.streaming and (use.encoder_fps or use.encoder_utilization_ratio) for use in uses):
        return fault, Why(f"{fault.text}, but the pod's stream still has frames", "still_running")
    has_failed = _has_failed(pod, fleet.now) and not any(use.utilization_ratio for use in uses)
    if not (fault.is_certain or has_failed):
        return fault, Why(f"{fault.text}, but nothing confirms that the pod has failed", "still_running")
    return fault, Why(fault.text, "faulty_gpu")


def _has_failed(pod: Pod, now: float) -> bool:
    """Whether the pod crashes, or has been unready for longer than a start or a slow probe explains."""
    ready = pod.condition("Ready")
    since = ready.last_transition_time if ready and not pod.ready and pod.status.phase == "Running" else None
    return bool(crash_loop(pod, now)) or (since is not None and now - since.timestamp() >= _UNREADY_SECONDS)


def _faults_under(pod: Pod, view: NodeView, faults: Sequence[Fault]) -> list[Fault]:
    """Return the faults of the pod's GPUs. If no reading names those, it has them only if all are faulty."""
    own = {gpu.uuid for gpu in view.gpus if any(is_use_of(use, pod) for use in gpu.pods)}
    faulty = {fault.uuid for fault in faults}
    if (
        not own
        and len(view.gpus) >= (view.inventory.cards or 1)
        and all(gpu.uuid in faulty for gpu in view.gpus)
    ):
        return [min(faults, key=lambda fault: fault.is_certain)]
    return [fault for fault in faults if fault.uuid in (*own, "")]
