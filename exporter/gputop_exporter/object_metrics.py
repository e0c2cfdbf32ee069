"""The cluster exporter's metrics about nodes, pods and actions. Views of the past are rebuilt from them."""

from collections.abc import Iterable, Sequence

from gputop.model.fleet import FleetEvent
from gputop.model.fleet_events import BY
from gputop.model.inventory import Inventory, count_slices, driver_changing, read_inventory, stated_gpus
from gputop.model.k8s.cordon import cordon_record, guard_fault
from gputop.model.k8s.crashes import crash_loop, last_exit, restarts
from gputop.model.k8s.objects import Node, Pod
from gputop.model.k8s.scheduling import Taint
from gputop.model.metrics import UNSCHEDULED
from gputop.model.pools import pool_of
from gputop_exporter.metrics_writer import MetricsWriter, labels

_MAX_LABEL_CHARS = 320
"""Some stores refuse a whole scrape for one long label. The longest `namespace/name` fits."""


def write_node_state(page: MetricsWriter, node: Node, pods: Sequence[Pod], most_gpus_seen: int) -> None:
    """Write a GPU node's state and slice counts. None of that depends on the time."""
    node_labels, inventory = labels(node=node.name), read_inventory(node)
    page.add("node_info", labels(node_labels, model=inventory.model, sharing=inventory.sharing), 1)
    write_node_identity(page, node, inventory)
    page.add("node_ready", node_labels, node.ready)
    page.add("node_unschedulable", node_labels, node.spec.unschedulable)
    page.add("node_driver_changing", node_labels, driver_changing(node))
    stated = stated_gpus(node)
    page.add("node_gpus_stated", node_labels, stated)
    page.add("node_gpus_expected", node_labels, (most_gpus_seen or None) if stated is None else stated)
    for resource, count in count_slices(node, pods).items():
        series = labels(node_labels, resource=resource)
        page.add("node_slices_capacity", series, count.capacity)
        page.add("node_slices_allocatable", series, count.allocatable)
        page.add("node_slices_requested", series, count.used)
        page.add("node_slices_oversubscribed", series, max((count.used or 0) - count.allocatable, 0))
    requested = sum(
        pod.slice_count for pod in pods if not (pod.finished or pod.claims_gpu or pod.reserves_gpu)
    )
    page.add(
        "node_oversubscription_ratio", node_labels, requested / inventory.cards if inventory.cards else None
    )
    page.add("node_admission_failed_pods", node_labels, sum(pod.wants_gpu and pod.rejected for pod in pods))


def own_taints(node: Node) -> list[Taint]:
    return [taint for taint in node.spec.taints if taint.is_steering or taint.is_guards]


def write_taints(page: MetricsWriter, node: Node, now: float) -> None:
    expired = [taint.expired(now) for taint in own_taints(node)]
    page.add("node_steering_taints", labels(node=node.name, state="active"), expired.count(False))
    page.add("node_steering_taints", labels(node=node.name, state="expired"), expired.count(True))


def write_node_identity(page: MetricsWriter, node: Node, inventory: Inventory) -> None:
    """Write a node's pool, its GPUs by its labels, and the record of its cordon."""
    series = labels(
        node=node.name,
        node_uid=node.uid,
        pool=pool_of(node.metadata.labels),
        gpus=inventory.cards,
        replicas=inventory.replicas,
        memory_total_bytes=inventory.memory_total_bytes,
    )
    page.add("node_inventory_info", series, 1)
    if cordon := cordon_record(node):
        series = labels(node=node.name, user=_cut(cordon.by), reason=_cut(cordon.reason))
        page.add("node_cordon_timestamp_seconds", series, cordon.at.timestamp())
    if guard_fault(node):
        page.add("node_cordoned_by_guard", labels(node=node.name), 1)


def write_pods(page: MetricsWriter, pods: Iterable[Pod]) -> list[Pod]:
    """Write the requests and the exits of the unfinished pods that request a GPU resource.

    Return those that have had an exit, for `write_crash_loops`.
    """
    exited = []
    for pod in pods:
        if pod.finished or not pod.gpu_requests:
            continue
        named = labels(namespace=pod.namespace, pod=pod.name)
        # Without honor_labels, a series that has no node gets that of the exporter, so its phase must tell.
        phase = pod.status.phase if pod.spec.node_name else UNSCHEDULED
        placed = labels(named, node=pod.spec.node_name, uid=pod.uid, phase=phase)
        for resource, count in pod.gpu_requests.items():
            page.add("pod_requested_slices", labels(placed, resource=resource), count)
        if last := last_exit(pod):
            page.add("pod_restarts", named, restarts(pod))
            exited.append(pod)
            ended = labels(
                named, container=last.status.name, reason=_cut(last.reason), exit_code=last.ended.exit_code
            )
            page.add("pod_last_exit_timestamp_seconds", ended, last.at)
    return exited


def write_crash_loops(page: MetricsWriter, pods: Iterable[Pod], now: float) -> None:
    for pod in pods:
        page.add(
            "pod_crash_loop", labels(namespace=pod.namespace, pod=pod.name), crash_loop(pod, now) is not None
        )


def write_actions(page: MetricsWriter, newest_first: list[FleetEvent]) -> None:
    """Write the time of each action. One that was repeated word for word has the latest."""
    latest = {
        labels(
            node=_cut(action.node),
            subject=_cut(action.subject),
            action=_cut(action.name),
            message=_cut(action.message.removesuffix(f"{BY}{action.by}")),
            user=_cut(action.by or ""),
        ): action.at
        for action in reversed(newest_first)
    }
    for series, at in latest.items():
        page.add("action_timestamp_seconds", series, at)


def _cut(text: str) -> str:
    return text[:_MAX_LABEL_CHARS]
