"""Rebuild snapshots from the Prometheus series that gputop's exporters publish."""

import math
from collections.abc import Iterable, Mapping
from sys import intern
from typing import Any

import msgspec

from gputop.feeds.validate_snapshot import convert_snapshot
from gputop.model import metrics
from gputop.model.readings import THROTTLE_BITS
from gputop.model.recovery import recovery_for
from gputop.model.snapshot import BLIND, ClusterSnapshot, NodeSnapshot, OomKill, TargetState, Verdict
from gputop.slo.gpu_targets import MIG_MEASURE
from gputop.slo.pod_targets import oom_offenders, oom_summary, scheduling_summary
from gputop.util.exposition import Sample

Tree = dict[str, Any]
Labels = Mapping[str, str]

_FIELDS = {
    metric.name.removeprefix(metrics.PREFIX): metric for metric in metrics.METRICS.values() if metric.field
}
_OTHER_NODE_SERIES = (
    *("node_exporter_info", "node_encoder_session_limit", "source_up", "pod_info"),
    *("gpu_info", "gpu_mode_info", "gpu_suspect", "gpu_other_memory_bytes", "gpu_slices", "gpu_throttled"),
    *("gpu_ecc_errors_total", "gpu_xid_info", "gpu_xid_errors_total", "gpu_xid_last_timestamp_seconds"),
    *("gpu_target_met", "gpu_target_value", "gpu_target_covered_seconds", "gpu_threshold", "mig_info"),
    *("gpu_recovery_action_info", "gpu_xid_pod_info", "slice_info"),
    *("pod_gpu_idle", "pod_gpu_allowed_without_slice", "pod_gpu_memory_budget_bytes"),
)
NODE_SERIES = (*_FIELDS, *_OTHER_NODE_SERIES)
CLUSTER_SERIES = (
    *("cluster_target_met", "cluster_target_value", "cluster_target_covered_seconds", "cluster_threshold"),
    *("pod_last_oom_kill_timestamp_seconds", "pod_last_vram_kill_timestamp_seconds"),
)
_VERDICT_FIELDS = {"met": "state", "value": "value", "covered_seconds": "covered_seconds"}
_GPU_TARGETS = ("utilization", "sessions")
_ORDER = ("nvml", "dcgm", "kubelet", "kubernetes", *_GPU_TARGETS)
_BOUNDS = {"min": "min", "max": "max", "window": "window_seconds"}


def as_exported(sample: Sample) -> Sample:
    """Return the sample with its labels as the exporter set them.

    Without honor_labels, Prometheus renames a label to `exported_NAME` if the scrape target has it too.
    """
    if "exported_" not in "".join(sample.labels):  # This is much faster than a look at each key.
        return sample
    renamed = {
        key.removeprefix("exported_"): value
        for key, value in sample.labels.items()
        if key.startswith("exported_")
    }
    return sample._replace(labels={**sample.labels, **renamed}) if renamed else sample


def _exporter_order(entry: Tree) -> int:
    """The sort key of a source or of a GPU's verdict. A store returns series in any order."""
    return _ORDER.index(entry["name"]) if entry["name"] in _ORDER else len(_ORDER)


def _entry(table: Tree, key: Any, **start: object) -> Tree:
    """Return `table[key]`, creating it from `start` if it is missing."""
    found: Tree = table[key] if key in table else table.setdefault(key, start)
    return found


def _add_to_verdict(verdicts: Tree, name: str, labels: Labels, value: float) -> None:
    """Add a sample of a `*_target_*` or `*_threshold` series to its verdict."""
    if name.endswith("_threshold"):
        _entry(verdicts, labels["name"], name=labels["name"])[_BOUNDS[labels["bound"]]] = value
        return
    field = _VERDICT_FIELDS[name.partition("_target_")[2]]
    state: TargetState = "met" if value else "missed"
    _entry(verdicts, labels["target"], name=labels["target"])[field] = state if field == "state" else value


class NodeSnapshotBuilder:
    """A builder that collects one node's samples and turns them into a `NodeSnapshot`."""

    def __init__(self, node: str) -> None:
        self._node: Tree = {"node": node, "thresholds": {}, "sources": []}
        self._gpus: Tree = {}
        self._pods: Tree = {}

    def add(self, sample: Sample) -> None:
        """Add one sample. Raises KeyError or ValueError if a label is missing or invalid."""
        name, labels = sample.name.removeprefix(metrics.PREFIX), sample.labels
        if not math.isfinite(sample.value):
            return
        value = int(sample.value) if sample.value.is_integer() else sample.value
        if "uuid" not in labels:
            self._add_to_node(name, labels, value)
            return
        gpu = self._gpus.get(labels["uuid"]) or self._new_gpu(labels)
        if name.startswith(("pod_", "slice_")):
            self._add_to_pod(gpu, name, labels, value)
        elif name.startswith("mig_"):
            instance = _entry(gpu["instances"], labels["mig"], id=labels["mig"])
            if name == "mig_info":
                instance["profile"] = labels.get("profile", "")
            else:
                instance[_FIELDS[name].field] = value
        elif name.startswith("vgpu_"):
            vgpu = _entry(
                gpu["vgpus"], labels["vgpu"], uuid=labels["vgpu"], profile=labels.get("profile", "")
            )
            vgpu[_FIELDS[name].field] = value
        elif name in _FIELDS:
            gpu[_FIELDS[name].field] = value
        elif name == "gpu_threshold" and labels["name"] not in _GPU_TARGETS:
            self._node["thresholds"][intern(labels["name"])] = value
        elif name.startswith(("gpu_target_", "gpu_threshold")):
            _add_to_verdict(gpu["targets"], name, labels, value)
        else:
            self._add_to_gpu(gpu, name, labels, value)

    def add_thresholds(self, thresholds: Iterable[Sample]) -> None:
        """Add thresholds that name no GPU, because they hold for all. Call this after the other samples."""
        for _, labels, value in thresholds:
            name = labels.get("name", "")
            if name not in _GPU_TARGETS:
                self._node["thresholds"][name] = value
            for gpu in self._gpus.values():
                if name in gpu["targets"] and labels.get("bound") in _BOUNDS:
                    _add_to_verdict(gpu["targets"], "gpu_threshold", labels, value)

    def _new_gpu(self, labels: Labels) -> Tree:
        parts: Tree = {part: {} for part in ("pods", "instances", "vgpus", "xids", "targets", "slices")}
        return _entry(
            self._gpus, labels["uuid"], uuid=labels["uuid"], index=int(labels.get("gpu", -1)), **parts
        )

    def _add_to_node(self, name: str, labels: Labels, value: float) -> None:
        match name:
            case "node_exporter_info":
                self._node["node_uid"] = labels.get("node_uid", "")
            case "node_encoder_session_limit":
                self._node["encoder_session_limit"] = value
            case "source_up":
                self._node["sources"].append({"name": labels["source"], "up": bool(value)})
            case "pod_info":
                self._pods[f"{labels['namespace']}/{labels['pod']}"] = {
                    "uid": labels.get("uid"),
                    "workload_kind": intern(labels.get("workload_kind", "")),
                    "workload": intern(labels.get("workload", "")),
                    "labels": {
                        intern(key.removeprefix("label_")): intern(text)
                        for key, text in labels.items()
                        if key.startswith("label_")
                    },
                }

    def _add_to_gpu(self, gpu: Tree, name: str, labels: Labels, value: float) -> None:
        match name:
            case "gpu_info":
                gpu |= {key: intern(labels[key]) for key in ("model", "sharing", "driver") if key in labels}
            case "gpu_mode_info":
                gpu |= {key: labels.get(key) for key in ("virtualization", "compute_mode", "geforce")}
                gpu["persistence_mode"] = labels.get("persistence")
                gpu["unified_memory"] = labels.get("unified_memory") == "true"
            case "gpu_suspect":
                gpu["suspect"] = "its exporter reports a fault" if value else ""
            case "gpu_other_memory_bytes":
                gpu[f"{labels['owner']}_memory_bytes"] = value
            case "gpu_slices":
                gpu["slices"][intern(labels["state"])] = value
            case "gpu_throttled":
                active = value and labels["reason"] in THROTTLE_BITS
                throttles = gpu.setdefault("throttles", [])
                if active:
                    throttles.append(labels["reason"])
            case "gpu_ecc_errors_total":
                gpu[f"ecc_{labels['kind']}_errors"] = value
            case "gpu_recovery_action_info":
                gpu["recovery_action"] = labels["action"]
            case (
                "gpu_xid_info"
                | "gpu_xid_errors_total"
                | "gpu_xid_last_timestamp_seconds"
                | "gpu_xid_pod_info"
            ):
                xid = _entry(gpu["xids"], labels["xid"], code=labels["xid"], kind=labels["class"], pods=[])
                if name == "gpu_xid_pod_info":
                    xid["pods"] = sorted([*xid["pods"], f"{labels['namespace']}/{labels['pod']}"])
                elif name != "gpu_xid_info":
                    xid["count" if name == "gpu_xid_errors_total" else "last_seen"] = value

    def _add_to_pod(self, gpu: Tree, name: str, labels: Labels, value: float) -> None:
        namespace, pod, mig = labels["namespace"], labels["pod"], labels.get("mig")
        if (use := gpu["pods"].get(key := (namespace, pod, mig))) is None:
            use = _entry(gpu["pods"], key, namespace=intern(namespace), name=pod, mig=mig, slice_use={})
        if name.startswith("slice_"):
            number = int(labels["slice"])
            use = _entry(
                use["slice_use"], number, number=number, container=intern(labels.get("container", ""))
            )
        if name in _FIELDS:
            use[_FIELDS[name].field] = value
        elif name == "pod_gpu_idle":
            use["state"] = "idle" if value else "active"
        elif name == "pod_gpu_allowed_without_slice":
            use["allowed"] = value
        elif name == "pod_gpu_memory_budget_bytes":
            use |= {"memory_budget_bytes": value, "budget_kind": labels["kind"]}

    def build(self, age_seconds: float, demo: bool) -> NodeSnapshot:
        """Return the validated snapshot of the samples added so far."""
        gpus = sorted(map(self._finish_gpu, self._gpus.values()), key=lambda gpu: (gpu["index"], gpu["uuid"]))
        problems = [msgspec.to_builtins(BLIND)] if any(gpu.get("blind") for gpu in gpus) else []
        self._node["sources"].sort(key=_exporter_order)
        tree = self._node | {"gpus": gpus, "problems": problems, "age_seconds": age_seconds, "demo": demo}
        return convert_snapshot(tree, NodeSnapshot, strict=False)

    def _finish_gpu(self, gpu: Tree) -> Tree:
        pods = [
            use
            | self._pods.get(f"{use['namespace']}/{use['name']}", {})
            | {
                "slices": sorted(use["slice_use"]),
                "slice_use": [slice_use for _, slice_use in sorted(use["slice_use"].items())],
            }
            for use in gpu["pods"].values()
        ]
        pods.sort(
            key=lambda use: (
                int(use["mig"] or 0),
                use.get("slice_count") == 0,
                use["slices"][:1] or [0],
                use["name"],
            )
        )
        if (recovery := recovery_for(gpu.get("recovery_action"))) and recovery.unfit and gpu.get("suspect"):
            gpu["suspect"] = recovery.message
        if gpu.get("up") == 0 and gpu.get("suspect"):
            gpu["suspect"] = "lost"
        if gpu["instances"] and "utilization" in gpu["targets"]:
            gpu["targets"]["utilization"]["detail"] = MIG_MEASURE
        return (
            gpu
            | {part: list(gpu[part].values()) for part in ("instances", "vgpus", "xids")}
            | {"targets": sorted(gpu["targets"].values(), key=_exporter_order)}
            | {"pods": pods, "silent": "up" not in gpu, "mig_enabled": bool(gpu["instances"])}
            | {"replicas": sum(gpu["slices"].values()) or None}
        )


def build_cluster(samples: Iterable[Sample], now: float) -> ClusterSnapshot | None:
    """Rebuild the cluster exporter's snapshot from its samples. Return None if they hold no verdict."""
    verdicts: Tree = {}
    oom_kills, vram_kills = set[OomKill](), set[OomKill]()
    for sample in samples:
        if sample.name.endswith("_timestamp_seconds"):
            (vram_kills if "_vram_kill_" in sample.name else oom_kills).add(kill_of(sample))
        else:
            _add_to_verdict(verdicts, *sample)
    newest_first = _newest_first(oom_kills)
    targets = []
    for tree in verdicts.values():
        verdict = Verdict(**tree, detail="as judged by the cluster exporter")
        if verdict.name == "oom" and verdict.value is not None:
            summary = oom_summary(verdict.value, verdict.state, verdict.covered_seconds)
            verdict = msgspec.structs.replace(
                verdict, summary=summary, offenders=oom_offenders(newest_first, now)
            )
        elif verdict.state != "unknown":
            verdict = msgspec.structs.replace(verdict, summary=scheduling_summary(verdict.value))
        targets.append(verdict)
    if not targets:
        return None
    return ClusterSnapshot(
        targets=tuple(targets), oom_kills=newest_first, vram_kills=_newest_first(vram_kills)
    )


def kill_of(sample: Sample) -> OomKill:
    """Return the kill whose time is the sample's value."""
    identity = {key: sample.labels.get(key, "") for key in ("namespace", "pod", "container", "node")}
    return OomKill(**identity, at=sample.value)


def _newest_first(kills: Iterable[OomKill]) -> tuple[OomKill, ...]:
    return tuple(sorted(kills, key=lambda kill: -kill.at))
