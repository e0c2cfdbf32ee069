"""The simulated fleet as Kubernetes objects, and the ids under which its cards are handed out."""

import hashlib
import uuid
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from gputop.demo.scenario import MACHINES, DemoWorkload, Machine
from gputop.model.sharing.hami import HAMI_NODE_ANNOTATION
from gputop.node.attribution.vram_budget import BUDGET_ANNOTATION

Json = dict[str, Any]

BY_NAME = {machine.name: machine for machine in MACHINES}
DRIVER = "580.105.08"
_HASH = "6d5f7c9b8"


@lru_cache(maxsize=1024)
def stable_id(*parts: object) -> str:
    return str(uuid.UUID(bytes=hashlib.sha256(repr(parts).encode()).digest()[:16], version=4))


def stamp(wall: float) -> str:
    return datetime.fromtimestamp(wall, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def gpu_uuid(machine: Machine, card: int) -> str:
    return "GPU-" + stable_id(machine.name, card)


def mig_uuid(machine: Machine, card: int, instance: int) -> str:
    return "MIG-" + stable_id(machine.name, card, instance)


def devices(machine: Machine) -> dict[tuple[int, int | None], list[str]]:
    """The ids on offer, by card and MIG instance."""
    replicas = range(machine.replicas)
    found: dict[tuple[int, int | None], list[str]] = {}
    for card in range(machine.cards):
        name = gpu_uuid(machine, card)
        match machine.mode:
            case "mig":
                for mig in range(1, len(machine.layout) + 1):
                    found[card, mig] = _replicas(mig_uuid(machine, card, mig), machine)
            case "gke":
                found[card, None] = [f"nvidia{card}/vgpu{n}" for n in replicas]
            case "hami":
                found[card, None] = [f"{name}-{n}" for n in replicas]
            case "dra":
                found[card, None] = [f"gpu-{card}"]
            case "vgpu_host" | "passthrough":
                found[card, None] = [stable_id(name, n) for n in replicas]
            case _:
                found[card, None] = _replicas(name, machine)
    return found


def _replicas(device: str, machine: Machine) -> list[str]:
    return [f"{device}::{n}" for n in range(machine.replicas)] if machine.replicas > 1 else [device]


def resource_of(machine: Machine, mig: int | None) -> str:
    return machine.resource.format(machine.layout[mig - 1][0] if mig else "")


def offered(machine: Machine) -> dict[str, tuple[str, ...]]:
    """The device plugin's ids, by resource."""
    ids: dict[str, tuple[str, ...]] = {}
    for (_, mig), some in devices(machine).items() if machine.mode != "dra" else ():
        name = resource_of(machine, mig)
        ids[name] = (*ids.get(name, ()), *some)
    return ids


def _node_labels(machine: Machine) -> dict[str, str]:
    labels = {"kubernetes.io/hostname": machine.name, "pool": machine.pool}
    if machine.mode == "gke":
        return labels | {
            "cloud.google.com/gke-accelerator": "nvidia-tesla-t4",
            "cloud.google.com/gke-gpu-sharing-strategy": "time-sharing",
            "cloud.google.com/gke-max-shared-clients-per-gpu": str(machine.replicas),
        }
    labels["nvidia.com/gpu.present"] = "true"
    if machine.mode in ("vgpu_host", "passthrough"):
        config = "vm-vgpu" if machine.mode == "vgpu_host" else "vm-passthrough"
        return labels | {"nvidia.com/gpu.workload.config": config}
    if machine.mode in ("hami", "dra"):
        return labels
    suffix = "-SHARED" if machine.replicas > 1 and not machine.resource.endswith(".shared") else ""
    strategy = "mps" if machine.mode == "mps" else "time-slicing" if machine.replicas > 1 else "none"
    mixed = "{}" in machine.resource
    single = bool(machine.layout) and not mixed
    suffix = f"-MIG-{machine.layout[0][0]}{suffix}" if single else suffix
    return labels | {
        "nvidia.com/gpu.product": machine.model.name.replace(" ", "-") + suffix,
        "nvidia.com/gpu.count": str(len(devices(machine)) if single else machine.cards),
        "nvidia.com/gpu.replicas": "0" if mixed else str(machine.replicas),
        "nvidia.com/gpu.sharing-strategy": strategy,
        "nvidia.com/cuda.driver-version.full": DRIVER,
        **({"nvidia.com/gpu.memory": str(machine.model.memory_mib)} if machine.model.memory_mib else {}),
    }


def node_manifest(machine: Machine) -> Json:
    size = {"cpu": "64", "memory": "256Gi", "pods": "110"}
    size |= {name: str(len(ids)) for name, ids in offered(machine).items()}
    annotations = {}
    if machine.mode == "hami":
        entry = f",{machine.replicas},{machine.model.memory_mib},100,NVIDIA-{machine.model.name},0,true:"
        annotations[HAMI_NODE_ANNOTATION] = "".join(
            gpu_uuid(machine, n) + entry for n in range(machine.cards)
        )
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": machine.name,
            "uid": stable_id(machine.name),
            "labels": _node_labels(machine),
            "annotations": annotations,
        },
        "spec": {
            "unschedulable": machine.cordoned,
            "taints": [{"key": "nvidia.com/gpu", "value": "true", "effect": "NoSchedule"}],
        },
        "status": {
            "capacity": size,
            "allocatable": size,
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }


def _reference(workload: DemoWorkload, kind: str) -> Json:
    name = f"{workload.name}-{_HASH}" if kind == "ReplicaSet" else workload.name
    version = "batch/v1" if kind == "Job" else "apps/v1"
    return {
        "apiVersion": version,
        "kind": kind,
        "name": name,
        "uid": stable_id(workload.name, kind),
        "controller": True,
    }


def owner_manifests(workload: DemoWorkload) -> list[Json]:
    count, selector = sum(count for _, count in workload.placed), {"matchLabels": {"app": workload.name}}
    found = []
    for kind in {"Pod": (), "Deployment": ("Deployment", "ReplicaSet")}.get(workload.kind, (workload.kind,)):
        me = _reference(workload, kind)
        owners = [_reference(workload, "Deployment")] if kind == "ReplicaSet" else []
        found.append(
            {
                "apiVersion": me["apiVersion"],
                "kind": kind,
                "metadata": {
                    "name": me["name"],
                    "namespace": workload.namespace,
                    "uid": me["uid"],
                    "ownerReferences": owners,
                },
                "spec": {"replicas": count, "selector": selector},
                "status": {"replicas": count, "updatedReplicas": count, "readyReplicas": count},
            }
        )
    if least := workload.min_available:
        found.append(
            {
                "apiVersion": "policy/v1",
                "kind": "PodDisruptionBudget",
                "metadata": {"name": workload.name, "namespace": workload.namespace},
                "spec": {"minAvailable": least, "selector": selector},
                "status": {
                    "disruptionsAllowed": count - least,
                    "currentHealthy": count,
                    "desiredHealthy": least,
                },
            }
        )
    return found


def pod_name(workload: DemoWorkload, number: int) -> str:
    if workload.kind == "Pod":
        return workload.name
    suffix = str(number) if workload.kind == "StatefulSet" else stable_id(workload.name, number)[:5]
    return f"{workload.name}-{suffix}"


def pod_manifest(workload: DemoWorkload, name: str, uid: str, created: float) -> Json:
    """A pod as its controller creates it: without a node."""
    homes = [BY_NAME[node] for node, _ in workload.placed if node]
    claims = bool(homes) and homes[0].mode == "dra"
    limits = {"cpu": "2", "memory": "8Gi"}
    if workload.slices and not claims:
        limits[workload.resource or homes[0].resource] = str(workload.slices)
    container: Json = {
        "name": "main",
        "image": f"example/{workload.name}",
        "resources": {"limits": limits, "requests": limits},
    }
    if not workload.slices:
        container["env"] = [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}]
    kind = "ReplicaSet" if workload.kind == "Deployment" else workload.kind
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "namespace": workload.namespace,
            "uid": uid,
            "creationTimestamp": stamp(created),
            "labels": {
                "app": workload.name,
                **({"pod-template-hash": _HASH} if kind == "ReplicaSet" else {}),
            },
            "annotations": {BUDGET_ANNOTATION: workload.budget} if workload.budget else {},
            "ownerReferences": [] if kind == "Pod" else [_reference(workload, kind)],
        },
        "spec": {
            "containers": [container],
            "nodeSelector": {"pool": workload.pool or homes[0].pool},
            "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}],
            "resourceClaims": [{"name": "gpu"}] if claims else [],
            "schedulerName": "hami-scheduler" if homes and homes[0].mode == "hami" else "default-scheduler",
        },
        "status": {"phase": "Pending"},
    }


def running_status(uid: str, bound: float, killed_at: float | None) -> Json:
    container: Json = {
        "name": "main",
        "containerID": "containerd://" + container_id(uid),
        "state": {"running": {}},
    }
    if killed_at is not None:
        ended = {"reason": "OOMKilled", "exitCode": 137, "containerID": uid, "finishedAt": stamp(killed_at)}
        container |= {"restartCount": 1, "lastState": {"terminated": ended}}
    return {
        "phase": "Running",
        "startTime": stamp(bound),
        "conditions": [
            {"type": kind, "status": "True", "lastTransitionTime": stamp(bound)}
            for kind in ("PodScheduled", "Ready")
        ],
        "containerStatuses": [container],
    }


def container_id(uid: str) -> str:
    return uid.replace("-", "") * 2
