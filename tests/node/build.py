"""Builders for the inputs of attribution."""

import msgspec

from gputop.model.k8s.objects import Node, Pod
from gputop.model.readings import (
    DeviceAssignment,
    GpuReading,
    KubeletAllocation,
    ProcessOwner,
    ProcessReading,
)
from gputop.node.attribution.inputs import NodeInputs
from gputop.util.units import MIB

GPU = "nvidia.com/gpu"


def card(*processes, uuid="GPU-a", used=None, **facts):
    used = sum(process.memory_used_bytes or 0 for process in processes) if used is None else used * MIB
    defaults = {
        "model": "NVIDIA A10",
        "utilization_ratio": 0.5,
        "encoder_utilization_ratio": 0,
        "memory_used_bytes": used,
        "memory_total_bytes": 16500 * MIB,
        "memory_reserved_bytes": 500 * MIB,
        "processes": processes,
        "sampled_seconds": 1000,
        "streams_known": True,
    }
    return GpuReading(uuid=uuid, **defaults | facts)


def process(pid, mib, busy=0.0, **more):
    defaults = {"kinds": ("compute",), "utilization_ratio": busy, "encoder_utilization_ratio": 0}
    return ProcessReading(pid=pid, memory_used_bytes=None if mib is None else mib * MIB, **defaults | more)


def pod(name, gpus=1, *, containers=("main",), meta=None, env=None, phase="Running", uid=None):
    limits = {GPU: str(gpus)} if gpus else {}
    variables = [{"name": key, "value": value} for key, value in (env or {}).items()]
    return msgspec.convert(
        {
            "metadata": {"name": name, "namespace": "ns", "uid": uid or f"uid-{name}"} | (meta or {}),
            "spec": {
                "nodeName": "n",
                "containers": [{"name": "main", "resources": {"limits": limits}, "env": variables}],
            },
            "status": {
                "phase": phase,
                "containerStatuses": [
                    {"name": container, "containerID": f"containerd://{name}-{container}"}
                    for container in containers
                ],
            },
        },
        Pod,
    )


def node(capacity, labels=None, annotations=None):
    size = capacity if isinstance(capacity, dict) else {GPU: capacity}
    meta = {"name": "n", "uid": "uid-n", "labels": labels or {}, "annotations": annotations or {}}
    return msgspec.convert({"metadata": meta, "status": {"capacity": size, "allocatable": size}}, Node)


def owner(name, container="main"):
    return ProcessOwner(name="python", pod_uid=f"uid-{name}", container_id=f"{name}-{container}")


def held(name, device_id, container="main"):
    return DeviceAssignment(namespace="ns", pod=name, container=container, resource=GPU, device_id=device_id)


def inputs(gpus, pods=(), holdings=(), owners=None, *, replicas=4, offered=None, **more):
    offered = offered or [f"{gpu.uuid}::{number}" for gpu in gpus for number in range(replicas)]
    allocation = KubeletAllocation(holdings=tuple(holdings), allocatable={GPU: tuple(offered)})
    return NodeInputs(**{"nvml": gpus, "pods": pods, "allocation": allocation, "owners": owners or {}} | more)
