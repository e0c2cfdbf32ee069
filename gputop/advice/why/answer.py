"""Finds the pod, node or workload that the user named, and explains its state."""

from collections.abc import Callable

from msgspec.structs import replace

from gputop.advice.why.bound_pod import explain_bound, view_of
from gputop.advice.why.evidence import BoundEvidence, read_node_evidence, read_pod_evidence
from gputop.advice.why.explanation import Explanation, GpuSummary
from gputop.advice.why.find_workload import Target, find_workload, read_workload
from gputop.advice.why.fix_checks import find_unsuspendable, read_planner_inputs
from gputop.advice.why.fixes import REBALANCE
from gputop.advice.why.next_step import next_step_of, proposed_commands
from gputop.advice.why.node import explain_node
from gputop.advice.why.past import as_past, explain_wait, raise_if_gone
from gputop.advice.why.waiting_pod import explain_pending, read_evidence
from gputop.advice.why.workloads import explain_workload, pods_of
from gputop.feeds.monitor import Monitor
from gputop.feeds.node_selection import find_node
from gputop.kube.client import ApiClient
from gputop.kube.pod_dependencies import read_pod_dependencies
from gputop.model.fleet import Fleet, NodeView
from gputop.model.k8s.crashes import crash_loop
from gputop.model.k8s.kind_prefixes import node_name_in, pod_name_in
from gputop.model.k8s.objects import Pod
from gputop.model.k8s.pod_dependencies import PodDependencies, owner_key
from gputop.util.errors import InputError
from gputop.util.text import closest, excerpt, name_list
from gputop.util.threads import in_background
from gputop.util.times import local_time

__all__ = ["Explanation", "GpuSummary", "ask_why", "explain_bound", "explain_pending", "find_pod"]


class _NoSuchPodError(InputError):
    """No pod has the name, though a workload may."""


async def ask_why(monitor: Monitor, fleet: Fleet, name: str, namespace: str | None) -> Explanation:
    """Find the pod, the node or the workload by name, in that order, and explain its state."""
    answer = await _ask_by_name(monitor, fleet, name, namespace)
    answer = replace(answer, demo=fleet.demo, next_step=next_step_of(answer))
    return as_past(answer, fleet) if fleet.past else answer


async def _ask_by_name(monitor: Monitor, fleet: Fleet, name: str, namespace: str | None) -> Explanation:
    api = monitor.api
    try:
        key = find_pod(fleet, name, namespace, api.namespace if api else None)
    except _NoSuchPodError as error:
        node = node_name_in(name)
        if node in fleet.by_name:
            return await _ask_about_node(monitor, fleet, fleet.by_name[node])
        target, unread = await find_workload(api, name, namespace) if api else (None, ())
        if api and target:
            return await _ask_about_workload(monitor, api, fleet, target)
        if node != name and not any(pod.namespace == name.partition("/")[0] for pod in fleet.all_pods()):
            return await _ask_about_node(monitor, fleet, find_node(fleet, name))
        await raise_if_gone(monitor, fleet, name, namespace)
        unseen = f" It may be a workload: {name_list(unread, 6)} cannot be read." if unread else ""
        raise InputError(f"{error}{unseen}") from None
    pod = next((pod for pod in fleet.all_pods() if pod.key == key), None)
    if pod is None and (waiting := next((each for each in fleet.pending if each.key == key), None)):
        return explain_wait(waiting)
    answer = await _ask_about_pod(monitor, fleet, key, pod)
    if api and pod and not pod.finished:
        answer = replace(answer, notes=(*answer.notes, *await _missing_siblings(api, fleet, pod)))
    return answer


async def _ask_about_node(monitor: Monitor, fleet: Fleet, view: NodeView) -> Explanation:
    def explain(evidence: BoundEvidence) -> Explanation:
        return explain_node(view, fleet, monitor.settings.thresholds, evidence)

    evidence = await read_node_evidence(monitor, fleet, view)
    return await _with_checked_fixes(monitor, fleet, view, evidence, explain)


async def _with_checked_fixes(
    monitor: Monitor,
    fleet: Fleet,
    view: NodeView,
    evidence: BoundEvidence,
    explain: Callable[[BoundEvidence], Explanation],
) -> Explanation:
    """Explain. If that proposes a rebalance or a suspend, read whether it would work, and explain again."""
    answer = await in_background(explain, evidence)
    if fleet.past:
        return answer
    if any(command.startswith(REBALANCE) for command in proposed_commands(answer)):
        evidence = evidence._replace(plan_inputs=await read_planner_inputs(monitor, fleet, view))
        answer = await in_background(explain, evidence)
    if refused := await find_unsuspendable(monitor, view.pods, proposed_commands(answer)):
        answer = await in_background(explain, evidence._replace(unsuspendable=refused))
    return answer


async def _ask_about_pod(monitor: Monitor, fleet: Fleet, key: str, pod: Pod | None) -> Explanation:
    def explain(evidence: BoundEvidence) -> Explanation:
        return explain_bound(key, pod, fleet, monitor.settings.thresholds, evidence)

    if pod is None or pod.spec.node_name or pod.finished:
        view = view_of(key, pod, fleet)
        evidence = await read_pod_evidence(monitor, fleet, view, key, pod)
        return await _with_checked_fixes(monitor, fleet, view, evidence, explain)
    if (api := monitor.api) is None:
        return explain_pending(pod, fleet, PodDependencies())
    related, seen = await read_pod_dependencies(api, [pod]), await read_evidence(api, pod)
    answer = explain_pending(pod, fleet, related, seen)
    if refused := await find_unsuspendable(monitor, fleet.all_pods(), proposed_commands(answer)):
        return explain_pending(pod, fleet, related, seen._replace(unsuspendable=refused))
    return answer


async def _ask_about_workload(monitor: Monitor, api: ApiClient, fleet: Fleet, target: Target) -> Explanation:
    """Explain why a workload lacks pods. If it lacks none, explain its only pod or one in trouble."""
    pods = sorted(pods_of(target, fleet), key=lambda pod: (bool(pod.spec.node_name), pod.key))
    if answer := await explain_workload(api, target, pods):
        return answer
    if target.by_pod_name:
        raise InputError(
            f"That pod does not exist. {target.title} may be waiting for one of its other pods to be Ready: "
            f"{name_list(pod.key for pod in pods)}."
        )
    for pod in pods:
        if len(pods) == 1 or not pod.spec.node_name or crash_loop(pod, fleet.now):
            return await _ask_about_pod(monitor, fleet, pod.key, pod)
    names = f": {name_list(pod.key for pod in pods)}" if pods else ""
    raise InputError(f"{excerpt(target.obj.name)} is a workload. Ask about one of its pods{names}.")


async def _missing_siblings(api: ApiClient, fleet: Fleet, pod: Pod) -> list[str]:
    """Return a note if a quota keeps the pod's workload from creating its other pods."""
    kind, name = pod.workload
    if not owner_key(pod)[0]:
        return []
    for workload in (await read_workload(api, kind, pod.namespace, name)).items:
        target = Target(kind, workload)
        answer = await explain_workload(api, target, pods_of(target, fleet))
        if answer and (quotas := [cause for cause in answer.causes if cause.kind == "quota"]):
            return [" ".join((answer.summary, *quotas[0].details))]
    return []


def find_pod(fleet: Fleet, name: str, namespace: str | None, usual: str | None = None) -> str:
    """Resolve a pod name to `namespace/name`.

    A bare name is looked up in every namespace, and the `usual` namespace wins a tie.
    """
    keys = {pod.key for pod in fleet.all_pods()} | {pod.key for pod in fleet.pending}
    # Without a cluster, a pod is known from the readings alone.
    for view in fleet.nodes:
        keys |= {use.key for gpu in (view.gpus if view.node else view.last_gpus) for use in gpu.pods}
    if name in keys:
        return name
    bare = pod_name_in(name)
    found = sorted(key for key in keys if key.partition("/")[2] == bare)
    if (preferred := f"{namespace or usual}/{bare}") in found:
        return preferred
    if len(found) == 1 and not namespace:
        return found[0]
    if found and not namespace:
        raise InputError(f"Several pods have that name: {name_list(found)}. Write NAMESPACE/NAME.")
    owned = (
        pod for pod in fleet.all_pods() if name in (pod.workload[1], f"{pod.namespace}/{pod.workload[1]}")
    )
    if members := sorted(pod.key for pod in owned if namespace in (None, pod.namespace)):
        raise _NoSuchPodError(
            f"{excerpt(name)} is a workload. Ask about one of its pods: {name_list(members)}."
        )
    where = f" in namespace {namespace}" if namespace and "/" not in bare else ""
    unseen = "" if fleet.pods_complete else " Not all of the cluster's pods are visible."
    if fleet.past:
        where, unseen = f"{where} at {local_time(fleet.now)}", " The past has only the GPU nodes' pods."
    nearest = found[0] if found else _nearest(bare, keys, fleet)
    hint = f"Did you mean '{nearest}'?" if nearest else "`gputop status` lists the GPU pods and nodes."
    raise _NoSuchPodError(f"There is no pod {excerpt(name)}{where}. {hint}{unseen}")


def _nearest(name: str, keys: set[str], fleet: Fleet) -> str | None:
    """Return the pod or the node whose name is most like `name`, as `why` would take it."""
    if "/" in name:
        return closest(name, keys)
    names = {node: f"node/{node}" for node in fleet.by_name}
    names |= {key.partition("/")[2]: key for key in sorted(keys, reverse=True)}
    return names.get(closest(name, names) or "")
