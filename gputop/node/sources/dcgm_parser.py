"""Parse dcgm-exporter's metrics into GPU readings.

A GPU's value counts once, however many pods it is copied to.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from gputop.model.readings import (
    DcgmPodUsage,
    DcgmReading,
    GpuFacts,
    GpuReading,
    MigInstance,
    Xid,
    throttles_in,
)
from gputop.node.sources.dcgm_fields import BLANKS, FIELDS
from gputop.util.errors import InputError
from gputop.util.exposition import Sample, parse_samples
from gputop.util.files import decode_text
from gputop.util.text import excerpt

MAX_METRICS_BYTES = 32 << 20

_PER_POD = ("utilization_ratio", "used")
_PER_INSTANCE = (*_PER_POD, "free", "reserved", "total")
_DCGM_LINE = re.compile(r"^[ \t]*+(?:#[ \t]*+(?:HELP|TYPE)[ \t]++)?(?:DCGM|dcgm)_", re.MULTILINE)

Figures = dict[str, float]
"""Values in base units, by the name that `FIELDS` gives them."""


@dataclass
class _PodRows:
    """What the rows that name one pod say about it."""

    uid: str = ""
    container: str = ""
    slices: set[int] = field(default_factory=set)
    metrics: Figures = field(default_factory=dict)


@dataclass
class _DeviceRows:
    """The rows of a whole GPU or of one MIG instance."""

    labels: Mapping[str, str]
    direct: Figures = field(default_factory=dict)
    """Values from rows that name no pod."""
    copied: Figures = field(default_factory=dict)
    """The device's values, as repeated on rows that name a pod."""
    pods: dict[tuple[str, str], _PodRows] = field(default_factory=dict)
    xids: set[int] = field(default_factory=set)

    @property
    def metrics(self) -> Figures:
        return self.copied | self.direct


def parse_metrics(data: bytes, what: str) -> list[DcgmReading]:
    """Parse /metrics output into one reading per host. `what` names its origin in errors.

    Output with no samples gives one reading without GPUs.
    """
    text = decode_text(data, what, strict=False)
    if text.strip() and not _DCGM_LINE.search(text):
        raise InputError(f"{what} is not dcgm-exporter's /metrics output: {_describe_wrong_input(text)}")
    samples, skipped = parse_samples(text)
    readings = read_samples(samples, skipped)
    if not readings and (skipped or any(sample.name in FIELDS for sample in samples)):
        raise InputError(f"{what} has no readable line with a GPU UUID. Save dcgm-exporter's /metrics again.")
    return readings or [DcgmReading()]


def _describe_wrong_input(text: str) -> str:
    """Say what the text is instead of dcgm-exporter's metrics, and what to do about it."""
    start = text.lstrip()
    if "gputop_" in text:
        return "it is from a gputop exporter. Read it with --exporter."
    if start.startswith("<"):
        return "it is HTML. The metrics are at /metrics, on port 9400."
    if start.startswith(("{", "[", "apiVersion")):
        return "it is JSON or YAML. Kubernetes objects are read with --objects."
    first_line = start.partition("\n")[0]
    if not first_line.replace("\t", " ").isprintable():
        return "it is not text. If it is compressed with gzip, unpack it first."
    return f"it has no DCGM_ line, and starts with {excerpt(first_line)}."


def read_samples(samples: Iterable[Sample], skipped_lines: int = 0) -> list[DcgmReading]:
    """Group DCGM samples into one reading per host."""
    rows = [row for row in samples if row.name.startswith(("DCGM_", "dcgm_")) and _uuid(row.labels)]
    relabelled = {row.labels.get("instance") for row in rows if "exported_pod" in row.labels}
    hosts: dict[str, dict[str, dict[int | None, _DeviceRows]]] = {}
    host_by_uuid: dict[str, str] = {}
    blanks: dict[str, int] = {}
    for name, labels, value in rows:
        uuid = _uuid(labels)
        # Two exporters can report one GPU, during a roll-out for instance.
        host = host_by_uuid.get(uuid) or host_by_uuid.setdefault(uuid, host_of(labels))
        devices = hosts.setdefault(host, {}).setdefault(uuid, {})
        mig = _number(labels.get("GPU_I_ID"))
        device = devices.get(mig) or devices.setdefault(mig, _DeviceRows(labels))
        pod_rows = _record_pod(device, labels, labels.get("instance") in relabelled)
        if value in BLANKS:
            blanks[host] = blanks.get(host, 0) + 1
        elif (dcgm_field := FIELDS.get(name)) and (reading := dcgm_field.reading(value)) is not None:
            _record_value(device, pod_rows, labels, dcgm_field.figure, reading)
    return [
        DcgmReading(
            host=host,
            cards=tuple(sorted(map(_gpu_reading, gpus.values()), key=lambda gpu: gpu.index)),
            skipped_lines=skipped_lines,
            blank_values=blanks.get(host, 0),
        )
        for host, gpus in hosts.items()
    ]


def is_exporter_pod(name: str) -> bool:
    """Whether `name` is that of a dcgm-exporter pod.

    Without NODE_NAME, dcgm-exporter reports its pod's name as the hostname.
    """
    return "dcgm-exporter" in name


def _uuid(labels: Mapping[str, str]) -> str:
    return labels.get("UUID") or labels.get("uuid", "")


def _number(text: str | None) -> int | None:
    return int(text) if text and text.isdecimal() and len(text) < 7 else None


def host_of(labels: Mapping[str, str]) -> str:
    """Return the name of the node that a sample is from."""
    host = labels.get("Hostname") or labels.get("hostname", "")
    if host and not is_exporter_pod(host):
        return host
    return labels.get("node") or labels.get("kubernetes_node") or host or labels.get("instance", "")


def _record_pod(device: _DeviceRows, labels: Mapping[str, str], relabelled: bool) -> _PodRows | None:
    """Record the pod that a row names, and return its entry.

    In Prometheus, the plain `pod` label is usually the exporter's own pod.
    """
    prefix = "exported_" if relabelled else ""
    pod_name = labels.get(prefix + "pod") or labels.get("pod_name")
    if not pod_name or ("instance" in labels and is_exporter_pod(pod_name)):
        return None
    namespace = labels.get("pod_namespace") or labels.get(prefix + "namespace", "")
    pod_rows = device.pods.setdefault((namespace, pod_name), _PodRows())
    pod_rows.uid = pod_rows.uid or labels.get("pod_uid", "")
    pod_rows.container = (
        pod_rows.container or labels.get("container_name") or labels.get(prefix + "container", "")
    )
    if (replica := _number(labels.get("vgpu"))) is not None:
        pod_rows.slices.add(replica)
    return pod_rows


def _record_value(
    device: _DeviceRows, pod_rows: _PodRows | None, labels: Mapping[str, str], metric: str, value: float
) -> None:
    if metric == "xid":
        device.xids.add(int(value))
    elif pod_rows is None:
        device.direct.setdefault(metric, value)
    elif metric in _PER_POD and labels.get("pod_uid") and not labels.keys() & {"dra_claim_name", "hpc_job"}:
        pod_rows.metrics.setdefault(metric, value)
    else:
        device.copied.setdefault(metric, value)


def _device_metrics(device: _DeviceRows) -> Figures:
    """The values of the device as a whole.

    Rows with a pod's UID are per pod if the device has a row of its own. If it has none, they are copies of
    the device's value.
    """
    metrics = device.metrics
    for metric in _PER_POD:
        pod_values = {
            pod_rows.metrics[metric] for pod_rows in device.pods.values() if metric in pod_rows.metrics
        }
        if metric not in metrics and len(pod_values) == 1:
            metrics[metric] = pod_values.pop()
    return metrics


def _memory(metrics: Figures) -> tuple[int | None, int | None, int | None]:
    """Return used, total and reserved VRAM in bytes."""
    used, free, reserved, total = (
        None if name not in metrics else round(metrics[name])
        for name in ("used", "free", "reserved", "total")
    )
    if not total:
        total = None
        if used is not None and free is not None:
            total = (used + free + (reserved or 0)) or None
    if used is not None and total is not None and used > total:
        used = None
    if total is not None and (reserved or 0) >= total:
        reserved = None
    return used, total, reserved


def _pod_usages(mig: int | None, device: _DeviceRows) -> Iterable[DcgmPodUsage]:
    busy = device.direct.get("utilization_ratio", 0) > 0.05
    any_pod_busy = any(pod_rows.metrics.get("utilization_ratio") for pod_rows in device.pods.values())
    for (namespace, name), pod_rows in device.pods.items():
        measured = {metric: value for metric, value in pod_rows.metrics.items() if metric in device.direct}
        # dcgm-exporter gives 0 to a pod whose processes it cannot find, such as a graphics-only desktop.
        used = round(measured.get("used", 0)) or None
        ratio = measured.get("utilization_ratio")
        trusted = mig is None and (ratio or (used and (any_pod_busy or not busy)))
        yield DcgmPodUsage(
            namespace=namespace,
            name=name,
            uid=pod_rows.uid,
            container=pod_rows.container,
            mig=mig,
            slices=tuple(sorted(pod_rows.slices)),
            memory_used_bytes=used,
            utilization_ratio=ratio if trusted else None,
        )


def _instance(mig: int, device: _DeviceRows) -> MigInstance:
    metrics = _device_metrics(device)
    used, total, _ = _memory(metrics)
    return MigInstance(
        id=mig,
        profile=device.labels.get("GPU_I_PROFILE", ""),
        memory_used_bytes=used,
        memory_total_bytes=total,
        activity_ratio=metrics.get("engine_activity_ratio"),
    )


def _sum_if_known(parts: list[int | None]) -> int | None:
    """The sum, or None if any part is unknown."""
    return None if None in parts else sum(part or 0 for part in parts)


def _gpu_reading(devices: dict[int | None, _DeviceRows]) -> GpuReading:
    labels = next(iter(devices.values())).labels
    instances = tuple(
        _instance(mig, devices[mig]) for mig in sorted(key for key in devices if key is not None)
    )
    metrics: Figures = {}
    for instance in instances:  # Each instance repeats the GPU's sensors.
        for name, value in devices[instance.id].metrics.items():
            if name not in _PER_INSTANCE and not name.endswith("_ratio"):
                metrics.setdefault(name, value)
    if None in devices:
        metrics |= _device_metrics(devices[None])
    used, total, reserved = _memory(metrics)
    if instances and used is None:
        used = _sum_if_known([instance.memory_used_bytes for instance in instances])
        total = total or _sum_if_known([instance.memory_total_bytes for instance in instances])
    facts: dict[str, Any] = {
        name: value for name, value in metrics.items() if name in GpuFacts.__struct_fields__
    }
    facts |= {name: bool(metrics[name]) for name in ("remap_failed", "remap_pending") if name in metrics}
    facts |= {
        f"{name}_errors": int(metrics[name])
        for name in ("ecc_corrected", "ecc_uncorrected")
        if name in metrics
    }
    if "throttles" in metrics:
        facts["throttles"] = throttles_in(int(metrics["throttles"]))
    xid_codes = {code for device in devices.values() for code in device.xids}
    return GpuReading(
        uuid=_uuid(labels),
        index=_number(labels.get("gpu")) or 0,
        minor=_number(labels.get("device", "").removeprefix("nvidia")),
        model=labels.get("modelName", ""),
        driver=labels.get("DCGM_FI_DRIVER_VERSION") or labels.get("DCGM_FI_SYSTEM_DRIVER_VERSION", ""),
        mig_enabled=bool(instances),
        memory_used_bytes=used,
        memory_total_bytes=total,
        memory_reserved_bytes=reserved,
        instances=instances,
        xids=tuple(Xid(code=code) for code in sorted(xid_codes)),
        claims=tuple(pod_rows for mig, device in devices.items() for pod_rows in _pod_usages(mig, device)),
        **facts,
    )
