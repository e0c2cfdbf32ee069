"""The node role's metrics, made afresh from each snapshot, so that what has gone is absent."""

import re

from gputop.model import metrics
from gputop.model.readings import THROTTLE_BITS
from gputop.model.snapshot import Gpu, NodeSnapshot, PodUse
from gputop.node.attribution.counters import Counters
from gputop_exporter.metrics_writer import MetricsWriter, labels

_CARD = metrics.fields_with(metrics.GPU_LABELS)
_SILENT_CARD = [metric for metric in _CARD if metric.field != "up"]
_MIG = metrics.fields_with(metrics.MIG_LABELS)
_POD = metrics.fields_with(metrics.POD_LABELS)
_SLICE = metrics.fields_with(metrics.SLICE_LABELS)


def write_node(page: MetricsWriter, snapshot: NodeSnapshot, counters: Counters) -> None:
    node = labels(node=snapshot.node)
    page.add("node_exporter_info", labels(node, node_uid=snapshot.node_uid), 1)
    page.add("node_encoder_session_limit", node, snapshot.encoder_session_limit)
    page.add("node_driver_released", node, any(problem.kind == "released" for problem in snapshot.problems))
    page.add_sources(labels(node, role="node"), snapshot.sources)
    cards = {
        gpu.uuid: labels(node, gpu=gpu.index if gpu.index >= 0 else None, uuid=gpu.uuid)
        for gpu in snapshot.gpus
    }
    for gpu in snapshot.gpus:
        card = cards[gpu.uuid]
        _card(page, card, gpu)
        _health(page, card, gpu)
        _limits(page, card, gpu, snapshot.thresholds)
        few = (gpu.replicas or 0) <= metrics.MAX_REPLICAS_WITH_SLICE_SERIES
        for use in gpu.pods:
            _pod(page, _pod_labels(card, use), use, with_slices=few)
    _counters(page, node, cards, counters)


def _card(page: MetricsWriter, card: str, gpu: Gpu) -> None:
    page.add("gpu_info", labels(card, model=gpu.model, sharing=gpu.sharing, driver=gpu.driver), 1)
    modes = labels(
        card,
        virtualization=gpu.virtualization,
        compute_mode=gpu.compute_mode,
        persistence=_word(gpu.persistence_mode),
        geforce=_word(gpu.geforce),
        unified_memory=_word(gpu.unified_memory),
    )
    page.add("gpu_mode_info", modes, 1)
    page.add_fields(_SILENT_CARD if gpu.silent else _CARD, card, gpu)
    page.add("gpu_other_memory_bytes", card + ',owner="host"', gpu.host_memory_bytes)
    page.add("gpu_other_memory_bytes", card + ',owner="unattributed"', gpu.unattributed_memory_bytes)
    for state, count in gpu.slices.items():
        page.add("gpu_slices", labels(card, state=state), count)
    for instance in gpu.instances:
        mig = labels(card, mig=instance.id)
        page.add("mig_info", labels(mig, profile=instance.profile), 1)
        page.add_fields(_MIG, mig, instance)
    for vgpu in gpu.vgpus:
        guest = labels(card, vgpu=vgpu.uuid, profile=vgpu.profile)
        page.add("vgpu_memory_used_bytes", guest, vgpu.memory_used_bytes)
        page.add("vgpu_memory_total_bytes", guest, vgpu.memory_total_bytes)


def _word(truth: bool | None) -> str:
    return "" if truth is None else str(truth).lower()


def _health(page: MetricsWriter, card: str, gpu: Gpu) -> None:
    page.add("gpu_suspect", card, bool(gpu.suspect))
    if gpu.throttles is not None:
        for reason in THROTTLE_BITS:
            page.add("gpu_throttled", labels(card, reason=reason), reason in gpu.throttles)
    page.add("gpu_ecc_errors_total", card + ',kind="corrected"', gpu.ecc_corrected_errors)
    page.add("gpu_ecc_errors_total", card + ',kind="uncorrected"', gpu.ecc_uncorrected_errors)
    for xid in gpu.xids:
        series = labels(card, **{"xid": xid.code, "class": xid.kind})
        page.add("gpu_xid_info", series, 1)
        page.add("gpu_xid_errors_total", series, xid.count)
        page.add("gpu_xid_last_timestamp_seconds", series, xid.last_seen)


def _limits(page: MetricsWriter, card: str, gpu: Gpu, thresholds: dict[str, float]) -> None:
    for verdict in gpu.targets:
        target = labels(card, target=verdict.name)
        page.add("gpu_target_met", target, None if verdict.state == "unknown" else verdict.state == "met")
        page.add("gpu_target_value", target, verdict.value)
        page.add(
            "gpu_target_covered_seconds", target, verdict.covered_seconds if verdict.window_seconds else None
        )
        for bound, value in (
            ("min", verdict.min),
            ("max", verdict.max),
            ("window", verdict.window_seconds or None),
        ):
            page.add("gpu_threshold", labels(card, name=verdict.name, bound=bound), value)
    for name, value in thresholds.items():
        page.add("gpu_threshold", f'{card},name="{name}",bound="max"', value)


def _pod_labels(card: str, use: PodUse) -> str:
    return labels(card, mig=use.mig, namespace=use.namespace, pod=use.name)


def _pod(page: MetricsWriter, pod: str, use: PodUse, *, with_slices: bool) -> None:
    page.add_fields(_POD, pod, use)
    page.add("pod_gpu_idle", pod, None if use.state == "unknown" else use.state == "idle")
    page.add("pod_gpu_allowed_without_slice", pod, None if use.holds_slice else use.allowed)
    page.add("pod_gpu_memory_budget_bytes", f'{pod},kind="{use.budget_kind}"', use.memory_budget_bytes)
    for held in use.slice_use if with_slices else ():
        series = labels(pod, slice=held.number, container=held.container)
        page.add("slice_info", series, 1)
        page.add_fields(_SLICE, series, held)


def _counters(page: MetricsWriter, node: str, cards: dict[str, str], counters: Counters) -> None:
    for uuid, card in cards.items():
        totals = counters.cards[uuid]
        page.add("gpu_busy_seconds_total", card, totals.busy_seconds)
        page.add("gpu_observed_seconds_total", card, totals.observed_seconds)
        page.add("gpu_energy_joules_total", card, totals.energy_joules)
    # A pod's info stays for as long as its counters do, so that reports can join the two.
    newest: dict[str, PodUse] = {}
    for (uuid, *_), kept in sorted(counters.pods.items(), key=lambda item: item[1].seen_at):
        if uuid not in cards:
            continue
        newest[kept.use.key] = kept.use
        pod = _pod_labels(cards[uuid], kept.use)
        page.add("pod_gpu_busy_seconds_total", pod, kept.busy_seconds)
        for state, seconds in kept.slice_seconds.items():
            page.add("pod_gpu_slice_seconds_total", f'{pod},state="{state}"', seconds)
    for use in newest.values():
        chosen = {
            "label_" + re.sub(r"\W", "_", key, flags=re.ASCII): value for key, value in use.labels.items()
        }
        named = labels(node, namespace=use.namespace, pod=use.name, uid=use.uid)
        page.add(
            "pod_info", labels(named, workload_kind=use.workload_kind, workload=use.workload, **chosen), 1
        )
