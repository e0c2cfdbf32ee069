"""The node exporter's metrics.

They are rebuilt from each snapshot, so the series of a GPU or pod that has gone disappear.
"""

import re
from functools import lru_cache

from gputop.model import metrics
from gputop.model.readings import THROTTLE_BITS
from gputop.model.snapshot import Gpu, NodeSnapshot, PodUse
from gputop.node.attribution.counters import Counters
from gputop_exporter.metrics_writer import MetricsWriter, labels

_GPU_FIELDS = metrics.fields_with(metrics.GPU_LABELS)
_SILENT_GPU_FIELDS = [metric for metric in _GPU_FIELDS if metric.field != "up"]
_MIG_FIELDS = metrics.fields_with(metrics.MIG_LABELS)
_VGPU_FIELDS = metrics.fields_with(metrics.VGPU_LABELS)
_POD_FIELDS = metrics.fields_with(metrics.POD_LABELS)
_SLICE_FIELDS = metrics.fields_with(metrics.SLICE_LABELS)
_CACHED_PODS = 512
_THROTTLE_LABELS = {reason: labels(reason=reason) for reason in THROTTLE_BITS}


def write_node(page: MetricsWriter, snapshot: NodeSnapshot, counters: Counters) -> None:
    """Write all the metrics of one node."""
    node = labels(node=snapshot.node)
    page.add("node_exporter_info", labels(node, node_uid=snapshot.node_uid), 1)
    page.add("node_encoder_session_limit", node, snapshot.encoder_session_limit)
    page.add("node_driver_released", node, any(problem.kind == "released" for problem in snapshot.problems))
    page.add_sources(labels(node, role="node"), snapshot.sources)
    labels_by_uuid = {
        gpu.uuid: labels(node, gpu=gpu.index if gpu.index >= 0 else None, uuid=gpu.uuid)
        for gpu in snapshot.gpus
    }
    for gpu in snapshot.gpus:
        gpu_labels = labels_by_uuid[gpu.uuid]
        _write_gpu(page, gpu_labels, gpu)
        _write_health(page, gpu_labels, gpu)
        _write_targets(page, gpu_labels, gpu, snapshot.thresholds)
        with_slices = (gpu.replicas or 0) <= metrics.MAX_REPLICAS_WITH_SLICE_SERIES
        for use in gpu.pods:
            _write_pod(page, _pod_labels(gpu_labels, use), use, with_slices=with_slices)
    _write_counters(page, node, labels_by_uuid, counters)


def _write_gpu(writer: MetricsWriter, gpu_labels: str, gpu: Gpu) -> None:
    writer.add("gpu_info", labels(gpu_labels, model=gpu.model, sharing=gpu.sharing, driver=gpu.driver), 1)
    modes = labels(
        gpu_labels,
        virtualization=gpu.virtualization,
        compute_mode=gpu.compute_mode,
        persistence=_bool_label(gpu.persistence_mode),
        geforce=_bool_label(gpu.geforce),
        unified_memory=_bool_label(gpu.unified_memory),
    )
    writer.add("gpu_mode_info", modes, 1)
    writer.add_fields(_SILENT_GPU_FIELDS if gpu.silent else _GPU_FIELDS, gpu_labels, gpu)
    writer.add("gpu_other_memory_bytes", gpu_labels + ',owner="host"', gpu.host_memory_bytes)
    writer.add("gpu_other_memory_bytes", gpu_labels + ',owner="unattributed"', gpu.unattributed_memory_bytes)
    for state, count in gpu.slices.items():
        writer.add("gpu_slices", f'{gpu_labels},state="{state}"', count)
    for instance in gpu.instances:
        mig = labels(gpu_labels, mig=instance.id)
        writer.add("mig_info", labels(mig, profile=instance.profile), 1)
        writer.add_fields(_MIG_FIELDS, mig, instance)
    for vgpu in gpu.vgpus:
        writer.add_fields(_VGPU_FIELDS, labels(gpu_labels, vgpu=vgpu.uuid, profile=vgpu.profile), vgpu)


def _bool_label(value: bool | None) -> str:
    return "" if value is None else str(value).lower()


def _write_health(writer: MetricsWriter, gpu_labels: str, gpu: Gpu) -> None:
    writer.add("gpu_suspect", gpu_labels, bool(gpu.suspect))
    if gpu.recovery_action:
        writer.add("gpu_recovery_action_info", labels(gpu_labels, action=gpu.recovery_action), 1)
    if gpu.throttles is not None:
        for reason, label in _THROTTLE_LABELS.items():
            writer.add("gpu_throttled", f"{gpu_labels},{label}", reason in gpu.throttles)
    writer.add("gpu_ecc_errors_total", gpu_labels + ',kind="corrected"', gpu.ecc_corrected_errors)
    writer.add("gpu_ecc_errors_total", gpu_labels + ',kind="uncorrected"', gpu.ecc_uncorrected_errors)
    for xid in gpu.xids:
        series = labels(gpu_labels, **{"xid": xid.code, "class": xid.kind})
        writer.add("gpu_xid_info", series, 1)
        writer.add("gpu_xid_errors_total", series, xid.count)
        writer.add("gpu_xid_last_timestamp_seconds", series, xid.last_seen)
        for namespace, _, pod in (key.partition("/") for key in xid.pods):
            writer.add("gpu_xid_pod_info", labels(series, namespace=namespace, pod=pod), 1)


def _write_targets(writer: MetricsWriter, gpu_labels: str, gpu: Gpu, thresholds: dict[str, float]) -> None:
    for verdict in gpu.targets:
        target = labels(gpu_labels, target=verdict.name)
        writer.add("gpu_target_met", target, None if verdict.state == "unknown" else verdict.state == "met")
        writer.add("gpu_target_value", target, verdict.value)
        writer.add(
            "gpu_target_covered_seconds", target, verdict.covered_seconds if verdict.window_seconds else None
        )
        for bound, value in (
            ("min", verdict.min),
            ("max", verdict.max),
            ("window", verdict.window_seconds or None),
        ):
            writer.add("gpu_threshold", f'{gpu_labels},name="{verdict.name}",bound="{bound}"', value)
    for name, value in thresholds.items():
        writer.add("gpu_threshold", f'{gpu_labels},name="{name}",bound="max"', value)


def _pod_labels(gpu_labels: str, use: PodUse) -> str:
    return _format_pod_labels(gpu_labels, use.mig, use.namespace, use.name)


@lru_cache(maxsize=_CACHED_PODS)
def _format_pod_labels(gpu_labels: str, mig: int | None, namespace: str, name: str) -> str:
    return labels(gpu_labels, mig=mig, namespace=namespace, pod=name)


@lru_cache(maxsize=_CACHED_PODS)
def _slice_labels(number: int, container: str) -> str:
    return labels(slice=number, container=container)


def _write_pod(writer: MetricsWriter, pod: str, use: PodUse, *, with_slices: bool) -> None:
    writer.add_fields(_POD_FIELDS, pod, use)
    writer.add("pod_gpu_idle", pod, None if use.state == "unknown" else use.state == "idle")
    writer.add("pod_gpu_allowed_without_slice", pod, None if use.holds_slice else use.allowed)
    writer.add("pod_gpu_memory_budget_bytes", f'{pod},kind="{use.budget_kind}"', use.memory_budget_bytes)
    if not with_slices:
        return
    for slice_use in use.slice_use:
        series = f"{pod},{_slice_labels(slice_use.number, slice_use.container)}"
        writer.add("slice_info", series, 1)
        writer.add_fields(_SLICE_FIELDS, series, slice_use)


def _write_counters(
    writer: MetricsWriter, node: str, labels_by_uuid: dict[str, str], counters: Counters
) -> None:
    for uuid, gpu_labels in labels_by_uuid.items():
        totals = counters.cards[uuid]
        writer.add("gpu_busy_seconds_total", gpu_labels, totals.busy_seconds)
        writer.add("gpu_observed_seconds_total", gpu_labels, totals.observed_seconds)
        writer.add("gpu_energy_joules_total", gpu_labels, totals.energy_joules)
    # A pod's info stays for as long as its counters do, so that reports can join the two.
    newest: dict[str, PodUse] = {}
    for (uuid, *_), pod_counters in sorted(counters.pods.items(), key=lambda item: item[1].seen_at):
        if uuid not in labels_by_uuid:
            continue
        newest[pod_counters.use.key] = pod_counters.use
        pod = _pod_labels(labels_by_uuid[uuid], pod_counters.use)
        writer.add("pod_gpu_busy_seconds_total", pod, pod_counters.busy_seconds)
        for state, seconds in pod_counters.slice_seconds.items():
            writer.add("pod_gpu_slice_seconds_total", f'{pod},state="{state}"', seconds)
    for use in newest.values():
        identity = use.namespace, use.name, use.uid, use.workload_kind, use.workload
        writer.add("pod_info", _pod_info_labels(node, *identity, tuple(use.labels.items())), 1)


@lru_cache(maxsize=_CACHED_PODS)
def _pod_info_labels(
    node: str,
    namespace: str,
    name: str,
    uid: str | None,
    workload_kind: str,
    workload: str,
    pod_labels: tuple[tuple[str, str], ...],
) -> str:
    custom = {"label_" + re.sub(r"\W", "_", key, flags=re.ASCII): value for key, value in pod_labels}
    identity = labels(node, namespace=namespace, pod=name, uid=uid)
    return labels(identity, workload_kind=workload_kind, workload=workload, **custom)
