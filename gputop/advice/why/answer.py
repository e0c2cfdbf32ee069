"""Finds the pod that the user named, and explains its state."""

from collections.abc import Iterator
from typing import Literal

from msgspec.structs import replace

from gputop.advice.why.pending import NodeFit, evaluate_nodes, overtaken_by
from gputop.advice.why.remedies import Remedy
from gputop.advice.why.running import Bottleneck, GpuDiagnosis
from gputop.feeds.monitor import Monitor
from gputop.kube.pod_dependencies import read_pod_dependencies
from gputop.model.base import Record
from gputop.model.fleet import Fleet, NodeView
from gputop.model.k8s.objects import Pod
from gputop.model.k8s.pod_dependencies import PodDependencies
from gputop.model.settings import Thresholds
from gputop.model.sharing.mode_table import SharingMode
from gputop.model.snapshot import Gpu, PodUse
from gputop.model.xids import xid_meaning
from gputop.render.notes import other_memory
from gputop.util.errors import InputError
from gputop.util.text import excerpt, name_list, suggestion
from gputop.util.units import format_duration

_BOTTLENECK_TITLES = {"fault": "a faulty GPU", "vram": "VRAM", "encoder": "the encoder"}


class GpuSummary(Record, frozen=True, kw_only=True):
    """The load on one GPU or MIG instance that the pod uses, and the pods that share it."""

    title: str
    uuid: str
    model: str
    utilization_ratio: float | None
    fill_ratio: float | None
    encoder_utilization_ratio: float | None
    other_memory: str
    pods: tuple[PodUse, ...]
    """Most VRAM first."""


class Explanation(Record, frozen=True, kw_only=True):
    """The result of `gputop why` for one pod."""

    version: int = 1
    demo: bool = False
    pod: str
    state: Literal["waiting", "starting", "running", "rejected", "finished"]
    summary: str
    node: str | None = None
    """The pod's node. For a Pending pod, the node on which `changes` would let it run."""
    changes: tuple[Remedy, ...] = ()
    nodes: tuple[NodeFit, ...] = ()
    limits: tuple[Bottleneck, ...] = ()
    cards: tuple[GpuSummary, ...] = ()
    notes: tuple[str, ...] = ()


async def ask_why(monitor: Monitor, fleet: Fleet, name: str, namespace: str | None) -> Explanation:
    """Find the pod by name and explain its state."""
    key = find_pod(fleet, name, namespace, monitor.api.namespace if monitor.api else None)
    pod = next((pod for pod in fleet.all_pods() if pod.key == key), None)
    if pod is not None and not pod.spec.node_name and not pod.finished:
        answer = explain_pending(
            pod, fleet, await read_pod_dependencies(monitor.api, [pod]) if monitor.api else PodDependencies()
        )
    else:
        answer = explain_bound(key, pod, fleet, monitor.settings.thresholds)
    return replace(answer, demo=fleet.demo)


def find_pod(fleet: Fleet, name: str, namespace: str | None, usual: str | None = None) -> str:
    """Resolve a pod name to `namespace/name`.

    A bare name is looked up in every namespace, and the `usual` namespace wins a tie.
    """
    keys = {pod.key for pod in fleet.all_pods()}
    # Without a cluster, a pod is known from the readings alone.
    keys |= {use.key for view in fleet.nodes for gpu in view.gpus for use in gpu.pods}
    if name in keys:
        return name
    bare = name.removeprefix("pod/").removeprefix("pods/")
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
        raise InputError(f"{excerpt(name)} is a workload. Ask about one of its pods: {name_list(members)}.")
    where = f" in namespace {namespace}" if namespace and "/" not in bare else ""
    unseen = "" if fleet.pods_complete else " Not all of the cluster's pods are visible."
    hint = suggestion(found[0] if found else bare, keys) or " `gputop status` lists the GPU pods."
    raise InputError(f"There is no pod {excerpt(name)}{where}.{hint}{unseen}")


def explain_pending(pod: Pod, fleet: Fleet, related: PodDependencies) -> Explanation:
    """Explain why the pod is not scheduled, and find the smallest change that would let it run."""
    nodes = evaluate_nodes(pod, fleet, related)
    scheduled = pod.condition("PodScheduled")
    notes = [f"The scheduler says: {scheduled.message}"] if scheduled and scheduled.message else []
    fitting = [node.name for node in nodes if node.schedulable]
    best = nodes[0] if nodes else None
    if best is None:
        summary = (
            "is Pending, and no node is visible. Finding the cause needs the RBAC permission to list nodes."
        )
    elif fitting:
        summary = (
            f"is Pending, although it fits {name_list(fitting)}: the scheduler has not tried it yet, or is "
            "not running."
        )
    elif best.schedulable is None:
        summary = f"is Pending. No known constraint rules out {best.name}, but {best.doubts[0]}."
    else:
        summary = "is Pending: it fits no node."
    changes = best.changes if best and best.schedulable is False else ()
    if impossible := [change for change in changes if change.kind == "impossible"]:
        changes, best = tuple(impossible), None
    eviction = next((change for change in changes if change.kind == "evict_idle"), None)
    if best and eviction and (first := overtaken_by(pod, best.name, eviction, fleet, related)):
        notes.append(
            f"The Pending pod {first.key} is ahead in the scheduler's queue, and would get that slice."
        )
    return Explanation(
        pod=pod.key,
        state="waiting",
        summary=f"{pod.key} {summary}",
        node=best.name if best else None,
        changes=changes,
        nodes=tuple(nodes),
        notes=tuple(notes),
    )


def explain_bound(key: str, pod: Pod | None, fleet: Fleet, thresholds: Thresholds) -> Explanation:
    """Explain a pod that has a node or has finished. For a running pod, say what limits it.

    `pod` is None if the pod is known only from the readings.
    """
    if pod is None:
        view = next(
            view for view in fleet.nodes if any(use.key == key for gpu in view.gpus for use in gpu.pods)
        )
    elif pod.finished or pod.status.phase == "Pending":
        return _explain_not_running(pod)
    else:
        view = fleet.by_name.get(pod.spec.node_name) or NodeView(name=pod.spec.node_name)
    diagnoses = [GpuDiagnosis(view, gpu, key, thresholds) for gpu in _gpus_of(key, pod, view)]
    limits = [limit for diagnosis in diagnoses for limit in diagnosis.limits()]
    unknown = list(dict.fromkeys(name for diagnosis in diagnoses for name in diagnosis.unknown()))
    notes = _container_notes(pod) if pod else []
    if limits:
        kinds = dict.fromkeys(_BOTTLENECK_TITLES.get(limit.kind, limit.kind) for limit in limits)
        verdict = f"is limited by {' and '.join(kinds)}."
    elif diagnoses and unknown:
        verdict = "is not limited by its GPU, according to the available metrics."
    elif diagnoses:
        verdict = "is not limited by its GPU."
    elif pod is not None and not pod.wants_gpu:
        verdict = "neither requests a GPU nor is seen using one."
    elif not view.inventory.sharing.traits.has_host_driver:
        verdict = "its GPU is passed through to a virtual machine. Only the guest can read it."
    else:
        cause = (
            "no reading shows which GPU it uses"
            if view.gpus
            else view.error or "the node has no current readings"
        )
        verdict = f"what limits it is unknown: {cause.rstrip('.')}. See `gputop doctor`."
    if near := list(dict.fromkeys(metric for diagnosis in diagnoses for metric in diagnosis.near())):
        notes.append(f"Close to a limit: {name_list(near)}.")
    if unknown:
        notes.append(f"This feed has no reading of {', '.join(unknown)}.")
    if diagnoses and all(diagnosis.idle for diagnosis in diagnoses):
        notes.append("The pod is idle, so the utilisation of its GPU does not affect it.")
    if any(limit.caused_by is None and limit.kind != "fault" for limit in limits):
        notes.append(_why_cause_unknown(view, diagnoses))
    notes += [note for diagnosis in diagnoses for note in _xid_notes(diagnosis.gpu, fleet.now)]
    return Explanation(
        pod=key,
        state="running",
        summary=f"{key} runs on {view.name}, and {verdict}",
        node=view.name,
        limits=tuple(limits),
        cards=tuple(map(_summarise_gpu, diagnoses)),
        notes=tuple(notes),
    )


def _why_cause_unknown(view: NodeView, diagnoses: list[GpuDiagnosis]) -> str:
    """Explain why a bottleneck cannot be attributed to a pod."""
    for diagnosis in diagnoses:
        if diagnosis.gpu.sharing is SharingMode.MPS or diagnosis.gpu.mig_enabled:
            mode = "MIG" if diagnosis.gpu.mig_enabled else "MPS"
            return (
                f"The responsible pod is unknown: under {mode} the driver does not report "
                "utilisation per pod."
            )
    if not view.capabilities.measures_pods:
        return "The responsible pod is unknown: per-pod usage needs gputop's node exporter."
    return "The responsible pod is unknown: no pod's measured usage explains it."


def _xid_notes(gpu: Gpu, now: float) -> Iterator[str]:
    for xid in gpu.xids:
        when = (
            "at an unknown time"
            if xid.first_seen is None
            else f"first {format_duration(max(now - xid.first_seen, 0))} ago"
        )
        yield f"{gpu.title} had XID {xid.code} ({xid_meaning(xid.code)}; class {xid.kind}), {when}."


def _gpus_of(key: str, pod: Pod | None, view: NodeView) -> list[Gpu]:
    """Return the GPUs that the pod uses. A GPU pod on a single-GPU node is assumed to use that GPU."""
    if pod is None:
        return [gpu for gpu in view.gpus if any(use.key == key for use in gpu.pods)]
    placed = list({gpu.uuid: gpu for gpu, _ in view.uses_of(pod)}.values())
    return placed or (list(view.gpus) if pod.wants_gpu and len(view.gpus) == 1 else [])


def _summarise_gpu(diagnosis: GpuDiagnosis) -> GpuSummary:
    pods = sorted(diagnosis.sharers, key=lambda use: (-(use.memory_used_bytes or 0), use.key))
    return GpuSummary(
        title=diagnosis.title,
        uuid=diagnosis.gpu.uuid,
        model=diagnosis.gpu.model,
        utilization_ratio=diagnosis.busy,
        fill_ratio=diagnosis.fill,
        encoder_utilization_ratio=diagnosis.gpu.encoder_utilization_ratio,
        other_memory=other_memory(diagnosis.gpu),
        pods=tuple(replace(use, processes=(), slice_use=()) for use in pods),
    )


def _explain_not_running(pod: Pod) -> Explanation:
    node, status = pod.spec.node_name, pod.status
    notes = [status.message] if status.message else []
    notes += _container_notes(pod)
    state: Literal["starting", "rejected", "finished"]
    if pod.rejected:
        state, summary = "rejected", f"was rejected by the kubelet of {node} ({status.reason})."
        replacement = (
            "Its controller will create a replacement"
            if pod.metadata.controller
            else "No controller will replace it"
        )
        notes.append(f"{replacement}. `gputop doctor` looks for the cause.")
    elif pod.finished:
        state, summary = "finished", f"has ended ({status.reason or status.phase}), and holds no slice."
    else:
        state, summary = "starting", f"is scheduled on {node}, but has not started yet."
    return Explanation(
        pod=pod.key, state=state, summary=f"{pod.key} {summary}", node=node or None, notes=tuple(notes)
    )


def _container_notes(pod: Pod) -> list[str]:
    notes = []
    for status in pod.all_statuses():
        if status.state.waiting and status.state.waiting.reason:
            notes.append(f"Container {status.name} is waiting: {status.state.waiting.reason}.")
        ended = status.state.terminated or status.last_state.terminated
        if ended and ended.reason == "OOMKilled":
            notes.append(f"Container {status.name} was OOM killed: raise its memory limit (RAM, not VRAM).")
    return notes
