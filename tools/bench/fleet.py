"""A generated fleet: nodes of two cards with ten pods each, as objects and as their exporters' pages."""

import time

from gputop.model.readings import EncoderSession
from gputop.model.settings import Settings
from gputop.node.attribution.usage_tracker import UsageTracker
from tests.lab.standins import MANUAL, now
from tests.node import build

PODS_A_NODE = 10


def node_name(number):
    return f"gpu-{number:04}"


def node(number):
    size = {"cpu": "64", "memory": "256Gi", "pods": "110", "nvidia.com/gpu": "16"}
    labels = {f"feature.node.kubernetes.io/cpu-cpuid.FLAG{n}": "true" for n in range(30)}
    labels |= {
        "nvidia.com/gpu.count": "2",
        "nvidia.com/gpu.replicas": "8",
        "nvidia.com/gpu.product": "NVIDIA-A10-SHARED",
    }
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": node_name(number), "labels": labels},
        "status": {
            "capacity": size,
            "allocatable": size,
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }


def pod(number, place):
    name, limits = f"desk-{number}-{place}", {"cpu": "1", "memory": "4Gi", "nvidia.com/gpu": "1"}
    container = {
        "name": "main",
        "image": "example/desktop:1.2.3",
        "env": [{"name": f"SETTING_{n}", "value": f"value-{n}"} for n in range(8)],
        "ports": [{"name": "web", "containerPort": 8080}],
        "resources": {"limits": limits},
        "volumeMounts": [{"name": "shm", "mountPath": "/dev/shm"}],
    }
    kinds = ("PodScheduled", "Initialized", "ContainersReady", "Ready")
    running = {"name": "main", "image": container["image"], "imageID": "", "ready": True, "restartCount": 0}
    owner = {
        "apiVersion": "apps/v1",
        "kind": "ReplicaSet",
        "name": f"desk-{place}",
        "uid": f"rs-{place}",
        "controller": True,
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "namespace": "ns",
            "labels": {"app": "desk", "team": f"team-{place}"},
            "annotations": {MANUAL: "true"},
            "ownerReferences": [owner],
        },
        "spec": {
            "nodeName": node_name(number),
            "containers": [container],
            "volumes": [{"name": "shm", "emptyDir": {"medium": "Memory"}}],
        },
        "status": {
            "phase": "Running",
            "conditions": [{"type": kind, "status": "True", "lastTransitionTime": now()} for kind in kinds],
            "containerStatuses": [
                running
                | {"containerID": "containerd://" + "0" * 64, "state": {"running": {"startedAt": now()}}}
            ],
        },
    }


def readings(names, cards, processes_a_pod=1):
    """One node's inputs, with these pods spread over its cards."""
    places = [
        (pid, name, at % cards)
        for at, name in enumerate(names)
        for pid in range(at * 100 + 1, at * 100 + 1 + processes_a_pod)
    ]
    use = {
        "encoder_utilization_ratio": 0.05,
        "decoder_utilization_ratio": 0,
        "streams": (EncoderSession(fps=60, latency_seconds=0.004),),
    }
    sensors = {
        "temperature_celsius": 60,
        "power_watts": 100,
        "throttles": (),
        "encoder_sessions": 5,
        "ecc_corrected_errors": 0,
    }
    return build.inputs(
        [
            build.card(
                *(build.process(pid, 20, 0.01, **use) for pid, _, on in places if on == index),
                uuid=f"GPU-NODE{index}",
                index=index,
                **sensors,
            )
            for index in range(cards)
        ],
        [build.pod(name) for name in names],
        [build.held(name, f"GPU-NODE{at % cards}::{at // cards}") for at, name in enumerate(names)],
        {pid: build.owner(name) for pid, name, _ in places},
        replicas=max(8, len(names) // cards),
    )


def sample_node():
    """A snapshot and its counters, with NODE and NUMBER where each node has its own name and number."""
    tracker = UsageTracker("NODE", Settings())
    inputs = readings([f"desk-NUMBER-{place}" for place in range(PODS_A_NODE)], 2)
    for step in range(30):
        snapshot = tracker.account(inputs, 2 * step, time.time())
    return snapshot, tracker.counters
