"""Rebuild the nodes and the GPU pods of a past time from the cluster exporter's series.

They have only the fields that the series tell. An older exporter has no series about running pods.
"""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import NamedTuple

from gputop.feeds.prometheus.client import Prometheus
from gputop.feeds.prometheus.decode import as_exported
from gputop.feeds.prometheus.ended_series import cutoff_expression
from gputop.feeds.prometheus.feed import EXPIRY_SECONDS
from gputop.feeds.prometheus.many_metrics import query_expressions
from gputop.model.fleet import NodeView, PendingPod, RebuiltNode
from gputop.model.inventory import Inventory, SliceCount
from gputop.model.k8s.cordon import CORDON_ANNOTATION, CordonRecord
from gputop.model.k8s.objects import (
    Condition,
    ContainerState,
    ContainerStatus,
    ContainerTerminated,
    ContainerWaiting,
    Node,
    NodeSpec,
    NodeStatus,
    ObjectMeta,
    Pod,
    PodStatus,
)
from gputop.model.k8s.pod_spec import Container, PodSpec, Resources
from gputop.model.metrics import PREFIX, UNSCHEDULED
from gputop.model.sharing.mode_table import SharingMode
from gputop.util.exposition import Sample
from gputop.util.units import parse_count

_NODE_SERIES = (
    *(
        "node_info",
        "node_inventory_info",
        "node_ready",
        "node_unschedulable",
        "node_cordon_timestamp_seconds",
    ),
    *("node_slices_capacity", "node_slices_allocatable", "node_slices_requested"),
)
_POD_SERIES = (
    *("pod_requested_slices", "pod_restarts", "pod_crash_loop", "pod_last_exit_timestamp_seconds"),
    "pod_waiting_seconds",
)
_UNREADABLE = (KeyError, IndexError, ValueError, OverflowError)
"""What a dropped label or an impossible value raises. That object is then left out."""

_ByName = Mapping[str, list[Sample]]


class PastObjects(NamedTuple):
    """The GPU nodes with their pods but without readings, and the Pending pods."""

    nodes: dict[str, NodeView]
    pending: tuple[PendingPod, ...]
    has_pods: bool


async def read_past_objects(
    prometheus: Prometheus, at: float, max_age: float = EXPIRY_SECONDS
) -> PastObjects:
    cutoffs = await prometheus.query(
        f"max({cutoff_expression(prometheus.select(PREFIX + 'node_ready'))})", at
    )
    cutoff = max([at - max_age, *(sample.value for sample in cutoffs)])
    selectors = {name: prometheus.select(PREFIX + name) for name in (*_NODE_SERIES, *_POD_SERIES)}
    fresh = {name: f"({each} and timestamp({each})>{cutoff})" for name, each in selectors.items()}
    samples = list(map(as_exported, await query_expressions(prometheus, fresh, at=at)))
    has_pods = any(sample.name == "node_inventory_info" for sample in samples)
    pods, pending = defaultdict[str, list[Pod]](list), []
    for series in _grouped((each for each in samples if each.name in _POD_SERIES), "namespace", "pod"):
        with contextlib.suppress(*_UNREADABLE):
            pod = _pod(series) if "pod_requested_slices" in series else None
            if pod and pod.spec.node_name:
                pods[pod.spec.node_name].append(pod)
            else:
                pending.append(_pending(series["pod_waiting_seconds"][0], pod))
    nodes = {}
    for series in _grouped((each for each in samples if each.name in _NODE_SERIES), "node"):
        with contextlib.suppress(*_UNREADABLE):
            name = series["node_info"][0].labels["node"]
            nodes[name] = _view(name, series, pods[name], has_pods)
    return PastObjects(
        nodes, tuple(sorted(pending, key=lambda pod: (-(pod.waiting_seconds or 0), pod.key))), has_pods
    )


def _grouped(samples: Iterable[Sample], *labels: str) -> Iterable[_ByName]:
    """Return the samples of each object, by metric."""
    objects: dict[tuple[str, ...], dict[str, list[Sample]]] = defaultdict(dict)
    for sample in samples:
        key = tuple(sample.labels.get(label, "") for label in labels)
        objects[key].setdefault(sample.name, []).append(sample)
    return objects.values()


def _by_resource(series: _ByName, name: str) -> dict[str, int]:
    return {sample.labels["resource"]: int(sample.value) for sample in series.get(name, ())}


def cordon_of(sample: Sample) -> CordonRecord:
    at = datetime.fromtimestamp(sample.value, UTC)
    return CordonRecord(by=sample.labels.get("user", ""), at=at, reason=sample.labels.get("reason", ""))


def _view(name: str, series: _ByName, pods: list[Pod], has_pods: bool) -> NodeView:
    info = series["node_info"][0].labels
    more = series["node_inventory_info"][0].labels if "node_inventory_info" in series else {}
    capacity, allocatable, used = (
        _by_resource(series, f"node_slices_{part}") for part in ("capacity", "allocatable", "requested")
    )
    cordons = series.get("node_cordon_timestamp_seconds", ())
    node = Node(
        metadata=ObjectMeta(
            name=name,
            uid=more.get("node_uid", ""),
            labels={"pool": more["pool"]} if "pool" in more else {},
            annotations={CORDON_ANNOTATION: cordon_of(cordons[0]).encode()} if cordons else {},
        ),
        spec=NodeSpec(unschedulable=bool(series["node_unschedulable"][0].value)),
        status=NodeStatus(
            capacity=dict(capacity),
            allocatable=dict(allocatable),
            conditions=(Condition(type="Ready", status=str(bool(series["node_ready"][0].value))),),
        ),
    )
    inventory = Inventory(
        cards=parse_count(more.get("gpus")),
        model=info.get("model", ""),
        replicas=parse_count(more.get("replicas")),
        memory_total_bytes=int(more.get("memory_total_bytes", 0)) or None,
        sharing=SharingMode(info.get("sharing", SharingMode.UNKNOWN)),
    )
    resources = {
        resource: SliceCount(
            capacity=capacity[resource],
            allocatable=allocatable[resource],
            used=used[resource],
            free=max(allocatable[resource] - used[resource], 0),
        )
        for resource in sorted(capacity)
    }
    return NodeView(
        name=name,
        node=node,
        pods=tuple(sorted(pods, key=lambda pod: pod.key)),
        # The pods that share a reservation request no resource, so they have no series.
        pods_complete=has_pods and not any(pod.reserves_gpu for pod in pods),
        rebuilt=RebuiltNode(inventory, resources),
    )


def _pod(series: _ByName) -> Pod:
    # A store without staleness markers still has the series from before the pod was scheduled.
    phases = {sample.labels.get("phase", ""): sample.labels for sample in series["pod_requested_slices"]}
    labels = phases.get("Running") or phases.get("Pending") or next(iter(phases.values()))
    node = "" if labels.get("phase") == UNSCHEDULED else labels["node"]
    requests = _by_resource(series, "pod_requested_slices")
    statuses = (_container_status(series),) if "pod_last_exit_timestamp_seconds" in series else ()
    container = Container(
        name=statuses[0].name if statuses else "", resources=Resources(limits=dict(requests))
    )
    return Pod(
        metadata=ObjectMeta(name=labels["pod"], namespace=labels["namespace"], uid=labels["uid"]),
        spec=PodSpec(node_name=node, containers=(container,)),
        status=PodStatus(phase=labels.get("phase", ""), container_statuses=statuses),
        gpu_names=tuple(requests),
    )


def _container_status(series: _ByName) -> ContainerStatus:
    _, labels, at = max(series["pod_last_exit_timestamp_seconds"], key=lambda sample: sample.value)
    ended = ContainerTerminated(
        reason=labels["reason"].removesuffix(f" {labels['exit_code']}"),
        exit_code=int(labels["exit_code"]),
        finished_at=datetime.fromtimestamp(at, UTC),
    )
    waiting = ContainerWaiting(reason="CrashLoopBackOff") if series["pod_crash_loop"][0].value else None
    return ContainerStatus(
        name=labels["container"],
        restart_count=int(series["pod_restarts"][0].value),
        state=ContainerState(waiting=waiting),
        last_state=ContainerState(terminated=ended),
    )


def _pending(waited: Sample, pod: Pod | None) -> PendingPod:
    return PendingPod(
        namespace=waited.labels["namespace"],
        name=waited.labels["pod"],
        uid=pod.uid if pod else "",
        waiting_seconds=int(waited.value),
        reason="unknown: Prometheus does not keep the scheduler's message",
        requests=pod.gpu_requests if pod else {},
    )
