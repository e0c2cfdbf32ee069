"""The simulated fleet as Kubernetes objects, and the device ids of its GPUs."""

import hashlib
import uuid
from functools import lru_cache
from typing import Any

from gputop.demo import fractions, virtual_machines
from gputop.demo.scenario import MACHINES, RESERVATION, DemoWorkload, Machine
from gputop.node.attribution.vram_budget import BUDGET_ANNOTATION
from gputop.util import times

Json = dict[str, Any]

BY_NAME = {machine.name: machine for machine in MACHINES}
DRIVER = "580.105.08"
CUDA_ERROR = "RuntimeError: CUDA error: out of memory"
CRASH_AGE_SECONDS = 40
CRASH_EVERY_SECONDS = 300
_TEMPLATE_HASH = "6d5f7c9b8"
_API_VERSIONS = {"Job": "batch/v1", virtual_machines.KIND: virtual_machines.API_VERSION}
_OWNER_KINDS = {"Pod": (), "Deployment": ("Deployment", "ReplicaSet")}


@lru_cache(maxsize=1024)
def stable_id(*parts: object) -> str:
    """Return a UUID that is always the same for the same `parts`."""
    return str(uuid.UUID(bytes=hashlib.sha256(repr(parts).encode()).digest()[:16], version=4))


def stamp(wall: float) -> str:
    """Format a Unix time as a Kubernetes timestamp."""
    return times.stamp(wall)


def gpu_uuid(machine: Machine, card: int) -> str:
    return "GPU-" + stable_id(machine.name, card)


def mig_uuid(machine: Machine, card: int, instance: int) -> str:
    return "MIG-" + stable_id(machine.name, card, instance)


def devices(machine: Machine) -> dict[tuple[int, int | None], list[str]]:
    """The machine's device ids, by GPU index and MIG instance."""
    replicas = range(machine.replicas)
    ids: dict[tuple[int, int | None], list[str]] = {}
    for gpu in range(machine.cards):
        name = gpu_uuid(machine, gpu)
        match machine.mode:
            case "mig":
                for mig in range(1, len(machine.layout) + 1):
                    ids[gpu, mig] = _replica_ids(mig_uuid(machine, gpu, mig), machine)
            case "gke":
                ids[gpu, None] = [f"nvidia{gpu}/vgpu{n}" for n in replicas]
            case "hami" | "volcano":
                ids[gpu, None] = [f"{name}-{n}" for n in replicas]
            case "dra":
                ids[gpu, None] = [f"gpu-{gpu}"]
            case "vgpu_host" | "passthrough":
                ids[gpu, None] = [stable_id(name, n) for n in replicas]
            case _:
                ids[gpu, None] = _replica_ids(name, machine)
    return ids


def _replica_ids(device: str, machine: Machine) -> list[str]:
    return [f"{device}::{n}" for n in range(machine.replicas)] if machine.replicas > 1 else [device]


def resource_of(machine: Machine, mig: int | None) -> str:
    """The resource name under which a GPU or one of its MIG instances is advertised."""
    return machine.resource.format(machine.layout[mig - 1][0] if mig else "")


def offered(machine: Machine, *, healthy_only: bool = True) -> dict[str, tuple[str, ...]]:
    """The device plugin's ids, by resource. Those of a lost GPU are not healthy."""
    if machine.mode in ("dra", "gpushare"):
        return {}
    ids: dict[str, tuple[str, ...]] = {}
    for (index, mig), device_ids in devices(machine).items():
        if not (healthy_only and machine.has_lost(index)):
            name = resource_of(machine, mig)
            ids[name] = (*ids.get(name, ()), *device_ids)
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
    if machine.mode == "gpushare":
        return labels | {"aliyun.accelerator/nvidia_name": machine.model.name.replace(" ", "-")}
    if machine.mode in ("hami", "volcano", "dra"):
        return labels
    suffix = "-SHARED" if machine.replicas > 1 and not machine.resource.endswith(".shared") else ""
    if machine.mode == "mps":
        strategy = "mps"
    elif machine.replicas > 1:
        strategy = "time-slicing"
    else:
        strategy = "none"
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
    capacity = {"cpu": "64", "memory": "256Gi", "pods": "110"}
    capacity |= {name: str(len(ids)) for name, ids in offered(machine, healthy_only=False).items()}
    capacity |= fractions.memory_capacity(machine)
    allocatable = capacity | {name: str(len(ids)) for name, ids in offered(machine).items()}
    annotations = fractions.node_annotations(machine, [gpu_uuid(machine, n) for n in range(machine.cards)])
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
            "capacity": capacity,
            "allocatable": allocatable,
            "conditions": [{"type": "Ready", "status": "True"}],
            "nodeInfo": {"bootID": stable_id(machine.name, "boot")},
        },
    }


def _owner_reference(workload: DemoWorkload, kind: str) -> Json:
    name = f"{workload.name}-{_TEMPLATE_HASH}" if kind == "ReplicaSet" else workload.name
    return {
        "apiVersion": _API_VERSIONS.get(kind, "apps/v1"),
        "kind": kind,
        "name": name,
        "uid": stable_id(workload.name, kind),
        "controller": True,
    }


def owner_manifests(workload: DemoWorkload) -> list[Json]:
    """The workload's controllers, and its PodDisruptionBudget if it has one."""
    if workload.kind == virtual_machines.KIND:
        machine, instance = virtual_machines.vm_manifests(workload, stable_id(workload.name, workload.kind))
        uid = {"uid": stable_id(workload.name, machine["kind"])}
        instance["metadata"]["ownerReferences"][0] |= uid
        return [machine | {"metadata": machine["metadata"] | uid}, instance]
    count, selector = sum(count for _, count in workload.placed), {"matchLabels": {"app": workload.name}}
    objects = []
    for kind in _OWNER_KINDS.get(workload.kind, (workload.kind,)):
        reference = _owner_reference(workload, kind)
        owners = [_owner_reference(workload, "Deployment")] if kind == "ReplicaSet" else []
        objects.append(
            {
                "apiVersion": reference["apiVersion"],
                "kind": kind,
                "metadata": {
                    "name": reference["name"],
                    "namespace": workload.namespace,
                    "uid": reference["uid"],
                    "labels": selector["matchLabels"],
                    "ownerReferences": owners,
                },
                "spec": {"parallelism" if kind == "Job" else "replicas": count, "selector": selector},
                "status": {"replicas": count, "updatedReplicas": count, "readyReplicas": count},
            }
        )
    if min_available := workload.min_available:
        objects.append(
            {
                "apiVersion": "policy/v1",
                "kind": "PodDisruptionBudget",
                "metadata": {"name": workload.name, "namespace": workload.namespace},
                "spec": {"minAvailable": min_available, "selector": selector},
                "status": {
                    "disruptionsAllowed": count - min_available,
                    "currentHealthy": count,
                    "desiredHealthy": min_available,
                },
            }
        )
    return objects


def pod_name(workload: DemoWorkload, number: int) -> str:
    if workload.kind == "Pod":
        return workload.name
    suffix = str(number) if workload.kind == "StatefulSet" else stable_id(workload.name, number)[:5]
    prefix = "virt-launcher-" if workload.kind == virtual_machines.KIND else ""
    return f"{prefix}{workload.name}-{suffix}"


def pod_manifest(workload: DemoWorkload, name: str, uid: str, created: float) -> Json:
    """A pod as its controller creates it: without a node."""
    machines = [BY_NAME[node] for node, _ in workload.placed if node]
    uses_dra = bool(machines) and machines[0].mode == "dra"
    limits = {"cpu": "2", "memory": "8Gi"}
    if workload.slices and not (uses_dra or workload.fraction):
        limits[workload.resource or machines[0].resource] = str(workload.slices)
        limits |= fractions.memory_request(machines[0]) if machines else {}
    annotations = {BUDGET_ANNOTATION: workload.budget, "gpu-fraction": workload.fraction}
    scheme = machines[0].mode if machines and workload is not RESERVATION else ""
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
                **({"pod-template-hash": _TEMPLATE_HASH} if kind == "ReplicaSet" else {}),
                **(virtual_machines.LAUNCHER_LABELS if kind == virtual_machines.KIND else {}),
            },
            "annotations": {key: value for key, value in annotations.items() if value},
            "ownerReferences": [] if kind == "Pod" else [_owner_reference(workload, kind)],
        },
        "spec": {
            "containers": [container],
            "nodeSelector": {"pool": workload.pool or machines[0].pool},
            "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}],
            "resourceClaims": [{"name": "gpu"}] if uses_dra else [],
            "schedulerName": fractions.SCHEDULERS.get(scheme, "default-scheduler"),
        },
        "status": {"phase": "Pending"},
    }


def running_status(uid: str, bound: float, killed_at: float | None) -> Json:
    """The status of a pod that was scheduled at `bound`, and OOM-killed at `killed_at` if given."""
    container: Json = {
        "name": "main",
        "containerID": "containerd://" + container_id(uid),
        "state": {"running": {}},
    }
    if killed_at is not None:
        terminated = {
            "reason": "OOMKilled",
            "exitCode": 137,
            "containerID": uid,
            "finishedAt": stamp(killed_at),
        }
        container |= {"restartCount": 1, "lastState": {"terminated": terminated}}
    return {
        "phase": "Running",
        "startTime": stamp(bound),
        "conditions": [
            {"type": kind, "status": "True", "lastTransitionTime": stamp(bound)}
            for kind in ("PodScheduled", "Ready")
        ],
        "containerStatuses": [container],
    }


def crash_loop_status(uid: str, bound: float, now: float) -> Json:
    """The status of a pod that was scheduled at `bound`, and has run out of VRAM at every start since."""
    status = running_status(uid, bound, None)
    status["conditions"][-1]["status"] = "False"
    terminated = {
        "reason": "Error",
        "exitCode": 1,
        "containerID": uid,
        "startedAt": stamp(now - CRASH_AGE_SECONDS - 6),
        "finishedAt": stamp(now - CRASH_AGE_SECONDS),
        "message": CUDA_ERROR,
    }
    status["containerStatuses"][0] |= {
        "restartCount": 1 + int(now - bound) // CRASH_EVERY_SECONDS,
        "state": {"waiting": {"reason": "CrashLoopBackOff"}},
        "lastState": {"terminated": terminated},
    }
    return status


def container_id(uid: str) -> str:
    return uid.replace("-", "") * 2
