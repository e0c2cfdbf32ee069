"""Turn dcgm-exporter's samples into cards. A card's value counts once, whichever pods it is copied to."""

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

MAX_PAGE_BYTES = 32 << 20

_PER_POD = ("utilization_ratio", "used")
_PER_INSTANCE = (*_PER_POD, "free", "reserved", "total")
_DCGM_LINE = re.compile(r"^[ \t]*+(?:#[ \t]*+(?:HELP|TYPE)[ \t]++)?(?:DCGM|dcgm)_", re.MULTILINE)

Figures = dict[str, float]


@dataclass
class _Claim:
    uid: str = ""
    container: str = ""
    slices: set[int] = field(default_factory=set)
    figures: Figures = field(default_factory=dict)


@dataclass
class _Device:
    """The rows of a whole card or of one MIG instance."""

    labels: Mapping[str, str]
    own: Figures = field(default_factory=dict)
    """From rows that name no pod."""
    copied: Figures = field(default_factory=dict)
    claims: dict[tuple[str, str], _Claim] = field(default_factory=dict)
    xids: set[int] = field(default_factory=set)

    @property
    def figures(self) -> Figures:
        return self.copied | self.own


def parse_page(data: bytes, what: str) -> list[DcgmReading]:
    """One reading for each host on the page. A page with no samples gives one without cards."""
    text = decode_text(data, what, strict=False)
    if text.strip() and not _DCGM_LINE.search(text):
        raise InputError(f"{what} is not a dcgm-exporter page: {_what_it_is(text)}")
    samples, skipped = parse_samples(text)
    readings = read_samples(samples, skipped)
    if not readings and (skipped or any(sample.name in FIELDS for sample in samples)):
        raise InputError(
            f"{what} has no readable line with a card's UUID. Save dcgm-exporter's /metrics again."
        )
    return readings or [DcgmReading()]


def _what_it_is(text: str) -> str:
    start = text.lstrip()
    if "gputop_" in text:
        return "it is a gputop exporter's. Read that with --exporter."
    if start.startswith("<"):
        return "it is HTML. The page is at /metrics, on port 9400."
    if start.startswith(("{", "[", "apiVersion")):
        return "it is JSON or YAML. Kubernetes objects are read with --objects."
    first_line = start.partition("\n")[0]
    if not first_line.replace("\t", " ").isprintable():
        return "it is not text. If it is compressed with gzip, unpack it first."
    return f"it has no DCGM_ line, and starts with {excerpt(first_line)}."


def read_samples(samples: Iterable[Sample], skipped_lines: int = 0) -> list[DcgmReading]:
    rows = [row for row in samples if row.name.startswith(("DCGM_", "dcgm_")) and _uuid(row.labels)]
    relabelled = {row.labels.get("instance") for row in rows if "exported_pod" in row.labels}
    hosts: dict[str, dict[str, dict[int | None, _Device]]] = {}
    hosts_by_card: dict[str, str] = {}
    blanks: dict[str, int] = {}
    for name, labels, value in rows:
        uuid = _uuid(labels)
        # Two exporters can report one card, during a roll-out for instance.
        host = hosts_by_card.get(uuid) or hosts_by_card.setdefault(uuid, host_of(labels))
        devices = hosts.setdefault(host, {}).setdefault(uuid, {})
        mig = _number(labels.get("GPU_I_ID"))
        device = devices.get(mig) or devices.setdefault(mig, _Device(labels))
        claim = _claim(device, labels, labels.get("instance") in relabelled)
        if value in BLANKS:
            blanks[host] = blanks.get(host, 0) + 1
        elif (known := FIELDS.get(name)) and (reading := known.reading(value)) is not None:
            _record(device, claim, labels, known.figure, reading)
    return [
        DcgmReading(
            host=host,
            cards=tuple(sorted(map(_card, cards.values()), key=lambda card: card.index)),
            skipped_lines=skipped_lines,
            blank_values=blanks.get(host, 0),
        )
        for host, cards in hosts.items()
    ]


def is_exporter_pod(name: str) -> bool:
    """Without NODE_NAME, dcgm-exporter gives its pod's name as the host's."""
    return "dcgm-exporter" in name


def _uuid(labels: Mapping[str, str]) -> str:
    return labels.get("UUID") or labels.get("uuid", "")


def _number(text: str | None) -> int | None:
    return int(text) if text and text.isdecimal() and len(text) < 7 else None


def host_of(labels: Mapping[str, str]) -> str:
    host = labels.get("Hostname") or labels.get("hostname", "")
    if host and not is_exporter_pod(host):
        return host
    return labels.get("node") or labels.get("kubernetes_node") or host or labels.get("instance", "")


def _claim(device: _Device, labels: Mapping[str, str], relabelled: bool) -> _Claim | None:
    """Note the workload that a row names. In Prometheus, plain `pod` is usually the exporter's own."""
    prefix = "exported_" if relabelled else ""
    pod = labels.get(prefix + "pod") or labels.get("pod_name")
    if not pod or ("instance" in labels and is_exporter_pod(pod)):
        return None
    namespace = labels.get("pod_namespace") or labels.get(prefix + "namespace", "")
    claim = device.claims.setdefault((namespace, pod), _Claim())
    claim.uid = claim.uid or labels.get("pod_uid", "")
    claim.container = claim.container or labels.get("container_name") or labels.get(prefix + "container", "")
    if (replica := _number(labels.get("vgpu"))) is not None:
        claim.slices.add(replica)
    return claim


def _record(
    device: _Device, claim: _Claim | None, labels: Mapping[str, str], figure: str, value: float
) -> None:
    if figure == "xid":
        device.xids.add(int(value))
    elif claim is None:
        device.own.setdefault(figure, value)
    elif figure in _PER_POD and labels.get("pod_uid") and not labels.keys() & {"dra_claim_name", "hpc_job"}:
        claim.figures.setdefault(figure, value)
    else:
        device.copied.setdefault(figure, value)


def _device_figures(device: _Device) -> Figures:
    """Rows with a pod's UID are per pod beside a row for the device, and copies of its value without one."""
    figures = device.figures
    for figure in _PER_POD:
        values = {claim.figures[figure] for claim in device.claims.values() if figure in claim.figures}
        if figure not in figures and len(values) == 1:
            figures[figure] = values.pop()
    return figures


def _memory(figures: Figures) -> tuple[int | None, int | None, int | None]:
    """Used, total and reserved."""
    used, free, reserved, total = (
        None if name not in figures else round(figures[name])
        for name in ("used", "free", "reserved", "total")
    )
    if not total:
        total = None if used is None or free is None else (used + free + (reserved or 0)) or None
    if used is not None and total is not None and used > total:
        used = None
    return used, total, reserved if total is None or (reserved or 0) < total else None


def _pod_claims(mig: int | None, device: _Device) -> Iterable[DcgmPodUsage]:
    busy = device.own.get("utilization_ratio", 0) > 0.05
    someone_works = any(claim.figures.get("utilization_ratio") for claim in device.claims.values())
    for (namespace, name), claim in device.claims.items():
        measured = {figure: value for figure, value in claim.figures.items() if figure in device.own}
        # dcgm-exporter gives 0 to a pod whose processes it cannot find, such as a graphics-only desktop.
        used = round(measured.get("used", 0)) or None
        ratio = measured.get("utilization_ratio")
        trusted = mig is None and (ratio or (used and (someone_works or not busy)))
        yield DcgmPodUsage(
            namespace=namespace,
            name=name,
            uid=claim.uid,
            container=claim.container,
            mig=mig,
            slices=tuple(sorted(claim.slices)),
            memory_used_bytes=used,
            utilization_ratio=ratio if trusted else None,
        )


def _instance(mig: int, device: _Device) -> MigInstance:
    figures = _device_figures(device)
    used, total, _ = _memory(figures)
    return MigInstance(
        id=mig,
        profile=device.labels.get("GPU_I_PROFILE", ""),
        memory_used_bytes=used,
        memory_total_bytes=total,
        activity_ratio=figures.get("engine_activity_ratio"),
    )


def _whole(parts: list[int | None]) -> int | None:
    return None if None in parts else sum(part or 0 for part in parts)


def _card(devices: dict[int | None, _Device]) -> GpuReading:
    labels = next(iter(devices.values())).labels
    instances = tuple(
        _instance(mig, devices[mig]) for mig in sorted(key for key in devices if key is not None)
    )
    figures: Figures = {}
    for instance in instances:  # Each instance repeats the card's sensors.
        for name, value in devices[instance.id].figures.items():
            if name not in _PER_INSTANCE and not name.endswith("_ratio"):
                figures.setdefault(name, value)
    if None in devices:
        figures |= _device_figures(devices[None])
    used, total, reserved = _memory(figures)
    if instances and used is None:
        used = _whole([instance.memory_used_bytes for instance in instances])
        total = total or _whole([instance.memory_total_bytes for instance in instances])
    facts: dict[str, Any] = {
        name: value for name, value in figures.items() if name in GpuFacts.__struct_fields__
    }
    facts |= {name: bool(figures[name]) for name in ("remap_failed", "remap_pending") if name in figures}
    facts |= {
        f"{name}_errors": int(figures[name])
        for name in ("ecc_corrected", "ecc_uncorrected")
        if name in figures
    }
    if "throttles" in figures:
        facts["throttles"] = throttles_in(int(figures["throttles"]))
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
        xids=tuple(Xid(code=code) for code in sorted(set().union(*(one.xids for one in devices.values())))),
        claims=tuple(claim for mig, device in devices.items() for claim in _pod_claims(mig, device)),
        **facts,
    )
