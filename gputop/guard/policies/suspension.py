"""The guard's plan to suspend a pod's workload. A suspend passes no eviction check, so they are made here."""

from collections.abc import Iterator

from gputop.guard.policies.situation import GuardOptions, Situation, no_change
from gputop.model.cluster_ref import ClusterRef
from gputop.model.k8s.objects import Pod
from gputop.model.k8s.pod_dependencies import PodDependencies
from gputop.plan.eviction_filters import idle_search_blocker
from gputop.plan.pdb import PdbTracker
from gputop.plan.steps import Plan, Step
from gputop.plan.suspend import SuspendOptions, plan_suspend
from gputop.plan.suspend_warnings import Surroundings, deleted_claims
from gputop.plan.why import Why


def plan_suspension(pod: Pod, why: Why, options: GuardOptions, situation: Situation) -> Plan:
    """Return the plan that suspends the pod's workload, or one that says why it cannot."""

    def blocked(text: str) -> Plan:
        return no_change("suspend", pod, f"{why}, but {text.rstrip('.')}", "blocked")

    if (workloads := situation.inputs.workloads) is None:
        if (
            text := "it has no controller"
            if pod.metadata.controller is None
            else _pod_blocker(pod, situation)
        ):
            return blocked(text)
        return Plan("suspend", options, (Step("suspend", pod, why),))
    found = workloads[pod.uid]
    if isinstance(found, Why):
        return blocked(f"it {found}")
    if all(other.uid != pod.uid for other in found.pods):
        return no_change("suspend", pod, f"{why}, but it has just left its workload", "leaving")
    if text := next(_blockers(found, situation), ""):
        return blocked(text)
    asked = SuspendOptions(idle_for=options.idle_for)
    plan = plan_suspend([found], [], situation.fleet, asked, ClusterRef(), are_named=True)
    first, *stops = plan.steps
    if first.skipped:
        code = "blocked" if first.why.code == "queued" else first.why.code
        return no_change("suspend", pod, f"{why}, but {found.workload.full_name} {first.why}", code)
    return Plan("suspend", options, (first._replace(why=why), *stops))


def _blockers(found: Surroundings, situation: Situation) -> Iterator[str]:
    name = found.workload.full_name
    if found.gitops_owner:
        yield f"{found.gitops_owner} would start {name} again"
    if found.scaled_objects is None:
        yield "KEDA's ScaledObjects cannot be read"
    if found.scaled_objects:
        yield f"KEDA would start {name} again"
    if deleted_claims(found.workload, found.pods):
        yield f"scaling {name} down would delete its PVCs"
    if found.pdbs is None:
        yield "the PodDisruptionBudgets cannot be read"
    pdbs = PdbTracker(PodDependencies(budgets=tuple(found.pdbs or ())))
    for pod in found.pods:
        if text := _pod_blocker(pod, situation):
            yield text
        if text := pdbs.spend(pod):
            yield f"{pod.name} is {text}"


def _pod_blocker(pod: Pod, situation: Situation) -> str:
    if not pod.spec.node_name:
        return ""
    view = situation.fleet.by_name.get(pod.spec.node_name)
    if view is None or not situation.may_touch(view):
        return f"{pod.name} is on {pod.spec.node_name}, which has no current reading or is being changed"
    if why := idle_search_blocker(pod, view, situation.fleet.now):
        return f"{pod.name} {why}"
    uses = [use for _, use in view.uses_of(pod)]
    if any(use.may_stream for use in uses) or (pod.ready and not uses):
        return f"{pod.name} may be streaming"
    has_data = any(volume.empty_dir and not volume.empty_dir.medium for volume in pod.spec.volumes)
    if has_data and not situation.settings.guard.delete_emptydir_data:
        return f"{pod.name} has an emptyDir on disk"
    return ""
