"""Put snapshots together again from the series that gputop's exporters made of them."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from gputop.feeds.validate import convert_snapshot
from gputop.model import metrics
from gputop.model.readings import THROTTLE_BITS
from gputop.model.snapshot import BLIND, ClusterSnapshot, NodeSnapshot, OomKill, TargetState, Verdict
from gputop.slo.gpu_targets import MIG_MEASURE
from gputop.slo.pod_targets import oom_offenders, oom_summary, scheduling_summary
from gputop.util.exposition import Sample

Tree = dict[str, Any]
Labels = Mapping[str, str]

_FIELDS = {
    metric.name.removeprefix(metrics.PREFIX): metric for metric in metrics.METRICS.values() if metric.field
}
_JOINED = (
    *("node_exporter_info", "node_encoder_session_limit", "source_up", "pod_info"),
    *("gpu_info", "gpu_mode_info", "gpu_suspect", "gpu_other_memory_bytes", "gpu_slices", "gpu_throttled"),
    *("gpu_ecc_errors_total", "gpu_xid_info", "gpu_xid_errors_total", "gpu_xid_last_timestamp_seconds"),
    *("gpu_target_met", "gpu_target_value", "gpu_target_covered_seconds", "gpu_threshold", "mig_info"),
    *("vgpu_memory_used_bytes", "vgpu_memory_total_bytes", "slice_info"),
    *("pod_gpu_idle", "pod_gpu_allowed_without_slice", "pod_gpu_memory_budget_bytes"),
)
NODE_SERIES = (*_FIELDS, *_JOINED)
CLUSTER_SERIES = (
    *("cluster_target_met", "cluster_target_value", "cluster_target_covered_seconds", "cluster_threshold"),
    "pod_last_oom_kill_timestamp_seconds",
)
_VERDICT = {"met": "state", "value": "value", "covered_seconds": "covered_seconds"}
_BOUNDS = {"min": "min", "max": "max", "window": "window_seconds"}


def as_exported(sample: Sample) -> Sample:
    """Without honor_labels, Prometheus renames our labels where its target has the same."""
    renamed = {key[9:]: value for key, value in sample.labels.items() if key.startswith("exported_")}
    return sample._replace(labels={**sample.labels, **renamed}) if renamed else sample


def _entry(table: Tree, key: Any, **start: object) -> Tree:
    found: Tree = table[key] if key in table else table.setdefault(key, start)
    return found


def _verdict(verdicts: Tree, name: str, labels: Labels, value: float) -> None:
    """Take in a `*_target_*` or `*_threshold` series."""
    if name.endswith("_threshold"):
        _entry(verdicts, labels["name"], name=labels["name"])[_BOUNDS[labels["bound"]]] = value
        return
    field = _VERDICT[name.partition("_target_")[2]]
    state: TargetState = "met" if value else "missed"
    _entry(verdicts, labels["target"], name=labels["target"])[field] = state if field == "state" else value


class NodeSnapshotBuilder:
    def __init__(self, node: str) -> None:
        self._node: Tree = {"node": node, "thresholds": {}, "sources": []}
        self._cards: Tree = {}
        self._pods: Tree = {}

    def add(self, sample: Sample) -> None:
        name, labels = sample.name.removeprefix(metrics.PREFIX), sample.labels
        if not math.isfinite(sample.value):
            return
        value = int(sample.value) if sample.value.is_integer() else sample.value
        if "uuid" not in labels:
            self._add_to_node(name, labels, value)
            return
        card = self._cards.get(labels["uuid"]) or self._new_card(labels)
        if name.startswith(("pod_", "slice_")):
            self._add_to_pod(card, name, labels, value)
        elif name.startswith("mig_"):
            instance = _entry(card["instances"], labels["mig"], id=labels["mig"])
            instance |= (
                {"profile": labels.get("profile", "")} if name == "mig_info" else {_FIELDS[name].field: value}
            )
        elif name in _FIELDS:
            card[_FIELDS[name].field] = value
        elif name == "gpu_threshold" and labels["name"] not in ("utilization", "sessions"):
            self._node["thresholds"][labels["name"]] = value
        elif name.startswith(("gpu_target_", "gpu_threshold")):
            _verdict(card["targets"], name, labels, value)
        else:
            self._add_to_card(card, name, labels, value)

    def _new_card(self, labels: Labels) -> Tree:
        parts: Tree = {part: {} for part in ("pods", "instances", "vgpus", "xids", "targets", "slices")}
        return _entry(
            self._cards, labels["uuid"], uuid=labels["uuid"], index=int(labels.get("gpu", -1)), **parts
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
                    "workload_kind": labels.get("workload_kind", ""),
                    "workload": labels.get("workload", ""),
                    "labels": {key[6:]: text for key, text in labels.items() if key.startswith("label_")},
                }

    def _add_to_card(self, card: Tree, name: str, labels: Labels, value: float) -> None:
        match name:
            case "gpu_info":
                card |= {key: labels[key] for key in ("model", "sharing", "driver") if key in labels}
            case "gpu_mode_info":
                card |= {key: labels.get(key) for key in ("virtualization", "compute_mode", "geforce")}
                card["persistence_mode"] = labels.get("persistence")
                card["unified_memory"] = labels.get("unified_memory") == "true"
            case "gpu_suspect":
                card["suspect"] = "its exporter reports a fault" if value else ""
            case "gpu_other_memory_bytes":
                card[f"{labels['owner']}_memory_bytes"] = value
            case "gpu_slices":
                card["slices"][labels["state"]] = value
            case "gpu_throttled":
                known = value and labels["reason"] in THROTTLE_BITS
                card["throttles"] = card.get("throttles", []) + ([labels["reason"]] if known else [])
            case "gpu_ecc_errors_total":
                card[f"ecc_{labels['kind']}_errors"] = value
            case "vgpu_memory_used_bytes" | "vgpu_memory_total_bytes":
                vgpu = _entry(
                    card["vgpus"], labels["vgpu"], uuid=labels["vgpu"], profile=labels.get("profile", "")
                )
                vgpu[name.removeprefix("vgpu_")] = value
            case "gpu_xid_info" | "gpu_xid_errors_total" | "gpu_xid_last_timestamp_seconds":
                xid = _entry(card["xids"], labels["xid"], code=labels["xid"], kind=labels["class"])
                if name != "gpu_xid_info":
                    xid["count" if name == "gpu_xid_errors_total" else "last_seen"] = value

    def _add_to_pod(self, card: Tree, name: str, labels: Labels, value: float) -> None:
        namespace, pod, mig = labels["namespace"], labels["pod"], labels.get("mig")
        use = _entry(
            card["pods"], (namespace, pod, mig), namespace=namespace, name=pod, mig=mig, slice_use={}
        )
        if name.startswith("slice_"):
            number = int(labels["slice"])
            use = _entry(use["slice_use"], number, number=number, container=labels.get("container", ""))
        if name in _FIELDS:
            use[_FIELDS[name].field] = value
        elif name == "pod_gpu_idle":
            use["state"] = "idle" if value else "active"
        elif name == "pod_gpu_allowed_without_slice":
            use["allowed"] = value
        elif name == "pod_gpu_memory_budget_bytes":
            use |= {"memory_budget_bytes": value, "budget_kind": labels["kind"]}

    def build(self, age_seconds: float, demo: bool) -> NodeSnapshot:
        gpus = sorted(
            map(self._finish_card, self._cards.values()), key=lambda card: (card["index"], card["uuid"])
        )
        problems = [msgspec.to_builtins(BLIND)] if any(card.get("blind") for card in gpus) else []
        tree = self._node | {"gpus": gpus, "problems": problems, "age_seconds": age_seconds, "demo": demo}
        return convert_snapshot(tree, NodeSnapshot, strict=False)

    def _finish_card(self, card: Tree) -> Tree:
        pods = [
            use
            | self._pods.get(f"{use['namespace']}/{use['name']}", {})
            | {
                "slices": sorted(use["slice_use"]),
                "slice_use": [one for _, one in sorted(use["slice_use"].items())],
            }
            for use in card["pods"].values()
        ]
        pods.sort(
            key=lambda use: (
                int(use["mig"] or 0),
                use.get("slice_count") == 0,
                use["slices"][:1] or [0],
                use["name"],
            )
        )
        if card["instances"] and "utilization" in card["targets"]:
            card["targets"]["utilization"]["detail"] = MIG_MEASURE
        return (
            card
            | {part: list(card[part].values()) for part in ("instances", "vgpus", "xids", "targets")}
            | {"pods": pods, "silent": "up" not in card, "mig_enabled": bool(card["instances"])}
            | {"replicas": sum(card["slices"].values()) or None}
        )


def build_cluster(samples: Iterable[Sample], now: float) -> ClusterSnapshot | None:
    verdicts: Tree = {}
    kills = set()
    for name, labels, value in samples:
        if name.endswith("_timestamp_seconds"):
            who = {key: labels.get(key, "") for key in ("namespace", "pod", "container", "node")}
            kills.add(OomKill(**who, at=value))
        else:
            _verdict(verdicts, name, labels, value)
    newest_first = tuple(sorted(kills, key=lambda kill: -kill.at))
    targets = []
    for tree in verdicts.values():
        verdict = Verdict(**tree, detail="as the cluster role judges it")
        if verdict.name == "oom" and verdict.value is not None:
            summary = oom_summary(verdict.value, verdict.state, verdict.covered_seconds)
            verdict = msgspec.structs.replace(
                verdict, summary=summary, offenders=oom_offenders(newest_first, now)
            )
        elif verdict.state != "unknown":
            verdict = msgspec.structs.replace(verdict, summary=scheduling_summary(verdict.value))
        targets.append(verdict)
    return ClusterSnapshot(targets=tuple(targets), oom_kills=newest_first) if targets else None
