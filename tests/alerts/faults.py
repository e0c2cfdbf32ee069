"""For each alert, a small simulated fleet with the fault that fires it, and what its command must print.

The fault is on the node `gpu-1`. The node `spare` has room, so that there is somewhere to move pods to.
"""

import time
from typing import NamedTuple

import msgspec

from gputop.demo.manifests import stamp
from gputop.model.chart import CHART_LABEL
from gputop.model.k8s.objects import Node, Pod
from gputop.model.k8s.scheduling import STEERING_TAINT
from gputop.model.readings import (
    DeviceAssignment,
    EncoderSession,
    KubeletAllocation,
    ProcessOwner,
    Xid,
)
from gputop.model.settings import Settings
from gputop.model.snapshot import ClusterSnapshot, SourceState
from gputop.node.attribution.inputs import NodeInputs
from gputop.node.attribution.usage_tracker import UsageTracker
from gputop.util.patches import merge_patch
from tests.advice.objects import GPU, node, owned_by, pod, thing
from tests.model.exits import exited, waiting
from tests.node.build import card, process

REPLICAS = 10


class Use(NamedTuple):
    """A pod of a ReplicaSet in the namespace `vdi`, and its process on a GPU with 16000 MiB."""

    name: str
    mib: int = 1000
    busy: float = 0.2
    slices: int = 1
    encoder: float = 0
    leak_mib_per_second: float = 0
    budget: str = ""
    exit: dict | None = None
    """The arguments of `exited`, if it is in a crash loop."""


class Fault(NamedTuple):
    """What differs from a healthy fleet.

    `says` has the patterns that the command's output must match. The last is the next step.
    """

    says: tuple[str, ...]
    uses: tuple[Use, ...] = (Use("desk"), Use("other"))
    gpu: dict = {}
    node: dict = {}
    """A merge patch for the Node object."""
    objects: tuple[dict, ...] = ()
    down: str = ""
    """A source of the node's exporter that does not answer, or `exporter` if there is none."""
    sees_processes: bool = True
    cluster: ClusterSnapshot | None = None
    series: tuple[str, ...] = ()
    """If there are any, the command also reads a Prometheus that has these."""
    labels: str | None = None
    """The alert's labels, if they are not those of its first rule test."""


def _pod(use, on, now):
    status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    if use.exit is not None:
        states = {"state": waiting("CrashLoopBackOff"), "lastState": exited(30, now=now, **use.exit)}
        status = {"phase": "Running", "containerStatuses": [{"name": "main", "restartCount": 4} | states]}
    meta = owned_by("ReplicaSet", use.name) | {"uid": f"uid-{use.name}"}
    meta["annotations"] = {"gputop.io/memory-budget": use.budget} if use.budget else {}
    return pod(use.name, on, namespace="vdi", slices=use.slices, meta=meta, status=status)


def _process(pid, use, ago):
    streams = (EncoderSession(fps=60, latency_seconds=0.004),) if use.encoder else ()
    mib = round(use.mib - use.leak_mib_per_second * ago)
    return process(pid, mib, use.busy, encoder_utilization_ratio=use.encoder, streams=streams)


def _snapshot(manifest, pods, fault, now):
    """Run the last 80 minutes through the real attribution."""
    name = manifest["metadata"]["name"]
    uuid, tracker = f"GPU-{name}", UsageTracker(name, Settings())
    ids = tuple(f"{uuid}::{number}" for number in range(REPLICAS))
    holdings = tuple(
        DeviceAssignment(namespace="vdi", pod=use.name, container="main", resource=GPU, device_id=ids[number])
        for number, use in enumerate(use for use in fault.uses for _ in range(use.slices))
    )
    healthy = int(manifest["status"]["allocatable"][GPU])
    running = {pid: use for pid, use in enumerate(fault.uses, 1) if use.exit is None}
    owners = {pid: ProcessOwner(name="python", pod_uid=f"uid-{use.name}") for pid, use in running.items()}
    for ago in (4800, 240, 180, 120, 60, 0):
        facts = {"utilization_ratio": min(sum(use.busy for use in running.values()), 1)} | fault.gpu
        reading = card(
            *(_process(pid, use, min(ago, 240)) for pid, use in running.items()), uuid=uuid, **facts
        )
        inputs = NodeInputs(
            nvml=None if fault.down == "nvml" and not ago else [reading],
            allocation=KubeletAllocation(holdings=holdings, allocatable={GPU: ids[:healthy]}),
            owners=owners if fault.sees_processes else {},
            pods=msgspec.convert(pods, list[Pod]),
            node=msgspec.convert(manifest, Node),
        )
        snapshot = tracker.account(inputs, now - ago, now - ago, 4800)
    sources = tuple(
        SourceState(name=source, up=source != fault.down, error="No answer." if source == fault.down else "")
        for source in ("nvml", "kubelet", "kubernetes")
    )
    return msgspec.structs.replace(snapshot, sources=sources)


def build(fault):
    """Return the fleet's Kubernetes objects, and the snapshot of each exporter."""
    now, objects, snapshots = time.time(), list(fault.objects), [fault.cluster] if fault.cluster else []
    for name, state in (("gpu-1", fault), ("spare", Fault((), uses=(Use("lone", busy=0.1),)))):
        manifest = merge_patch(node(name, REPLICAS, taints=()), state.node)
        pods = [_pod(use, name, now) for use in state.uses]
        owners = [thing("apps/v1", "ReplicaSet", use.name, "vdi", {"uid": use.name}) for use in state.uses]
        objects += [manifest, *pods, *owners]
        if state.down != "exporter":
            snapshots.append(_snapshot(manifest, pods, state, now))
    return objects, snapshots


def _xid(code):
    at = time.time() - 60
    return {"xids": (Xid(code=code, count=1, first_seen=at, last_seen=at),)}


def _pending(name):
    """A pod that has waited for 20 minutes, for more slices than a node has free."""
    meta = {"creationTimestamp": stamp(time.time() - 1200)}
    return pod(name, namespace="vdi", slices=REPLICAS + 1, meta=meta)


def _guard_lease(renewed_at, **notes):
    annotations = {f"gputop.io/guard-{name}": text for name, text in notes.items()}
    meta = {"name": "gputop-guard", "namespace": "kube-system", "annotations": annotations}
    spec = {"holderIdentity": "guard-0", "leaseDurationSeconds": 15, "renewTime": stamp(renewed_at)}
    return ({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": meta, "spec": spec},)


_DRAIN = r"\$ gputop drain gpu-1 --ignore-daemonsets"
_HOG = (Use("desk", 12000, budget="4Gi"), Use("other", 3600, budget="4Gi"))
_STREAMS = (Use("desk", encoder=0.6), Use("other", encoder=0.38))
_OOM_KILLED = (Use("desk", exit={"code": 137, "reason": "OOMKilled", "message": ""}),)
_REJECTED = {"phase": "Failed", "reason": "UnexpectedAdmissionError"}
_EXPORTER = pod(
    "gputop-node-x", "gpu-1", slices=0, meta={"labels": dict([CHART_LABEL])}, spec={"hostPID": True}
)
_MONITORING = "monitoring.coreos.com/v1"
_OVERRIDING_PROMETHEUS = (
    thing(
        _MONITORING,
        "Prometheus",
        "main",
        "gputop",
        spec={"podMonitorSelector": {}, "overrideHonorLabels": True},
    ),
    thing(_MONITORING, "PodMonitor", "gputop-node", "gputop"),
    thing(_MONITORING, "ServiceMonitor", "other", "gputop"),
    thing(_MONITORING, "PrometheusRule", "other", "gputop"),
)

FAULTS = {
    "GpuLost": Fault(("GPU 0.*lost", "vdi/desk", _DRAIN), gpu={"up": False, "error": "GPU is lost"}),
    "DriverDown": Fault(("gpu-1", "cannot read the driver", _DRAIN), down="nvml"),
    "NodeNotReady": Fault(
        ("not Ready", _DRAIN), node={"status": {"conditions": [{"type": "Ready", "status": "False"}]}}
    ),
    "GpusMissing": Fault(
        ("1 of its 2 GPUs", r"\$ nvidia-smi"), node={"metadata": {"labels": {f"{GPU}.count": "2"}}}
    ),
    "GpusMissing/by the annotation": Fault(
        ("1 of its 2 GPUs", r"\$ nvidia-smi"),
        node={"metadata": {"annotations": {"gputop.io/expected-gpus": "2"}}},
    ),
    "GpusMissing/by the cluster exporter": Fault(
        ("1 of the 2 GPUs", r"\$ nvidia-smi"), cluster=ClusterSnapshot(earlier_gpu_counts={"gpu-1": 2})
    ),
    "GpusMissing/by Prometheus": Fault(
        ("1 of the 2 GPUs", r"\$ nvidia-smi"), series=('gputop_node_gpus_expected{node="gpu-1"} 2',)
    ),
    "XidHardware": Fault(("GPU 0.*XID 79", _DRAIN), gpu=_xid(79)),
    "RecoveryNeeded": Fault(("GPU 0.*reboot", _DRAIN), gpu={"recovery_action": "reboot_node"}),
    "XidWarning": Fault(("XID 94", "vdi/desk", r"\$ dmesg"), gpu=_xid(94)),
    "XidApplication": Fault(("XID 31", "vdi/desk", r"\$ dmesg"), gpu=_xid(31)),
    "EccUncorrected": Fault(("GPU 0.*uncorrected ECC", _DRAIN), gpu={"ecc_uncorrected_errors": 1}),
    "RowRemapFailed": Fault(("GPU 0.*remapping failed", _DRAIN), gpu={"remap_failed": True}),
    "RowRemapPending": Fault(("GPU 0.*will remap", _DRAIN), gpu={"remap_pending": True}),
    "SlicesUnhealthy": Fault(
        ("1 of its 10 .* unhealthy", _DRAIN), node={"status": {"allocatable": {GPU: "9"}}}
    ),
    "GpuHot": Fault(("GPU 0.*91 °C", r"\$ gputop cordon gpu-1"), gpu={"temperature_celsius": 91}),
    "GpuThrottled": Fault(("GPU 0.*thermal", r"\$ nvidia-smi"), gpu={"throttles": ("hw_thermal",)}),
    "VramNearlyFull": Fault(("VRAM.*9[78] ?%", r"\$ gputop suspend vdi/desk"), _HOG),
    "VramFilling": Fault(
        ("will run out", "vdi/other", r"\$ gputop suspend vdi/desk"),
        (Use("desk", 9000, leak_mib_per_second=10), Use("other")),
    ),
    "VramFilling/with no pod to name": Fault(
        ("GPU 0.*will run out", r"\$ gputop suspend vdi/desk"),
        (Use("desk", 9000, leak_mib_per_second=10), Use("other")),
        labels="CARD",
    ),
    "PodOverBudget": Fault(
        ("vdi/desk", "budget", r"\$ gputop suspend vdi/desk"),
        (Use("desk", 6000, budget="4Gi"), Use("other")),
    ),
    "StarvationSuspected": Fault(
        ("99% busy; vdi/desk", r"\$ gputop rebalance"), (Use("desk", busy=0.95), Use("other", busy=0.04))
    ),
    "UseWithoutSlice": Fault(
        ("vdi/desk", "without a slice", r"\$ gputop doctor gpu-1"), (Use("desk", slices=0),)
    ),
    "Oversubscribed": Fault(
        ("gpu-1", "hold 2", _DRAIN), node={"status": {"capacity": {GPU: "1"}, "allocatable": {GPU: "1"}}}
    ),
    "IdleHolder": Fault(("idle for", r"\$ gputop suspend vdi/desk"), (Use("desk", busy=0), Use("other"))),
    "SteeringTaintLeft": Fault(
        ("gpu-1 .*expired", "1 steering taint to remove"),
        node={
            "spec": {"taints": [{"key": STEERING_TAINT, "value": "run.1000", "effect": "PreferNoSchedule"}]}
        },
    ),
    "EncoderSaturated": Fault(
        ("GPU 0.*[Ee]ncoder.*98", "vdi/desk", r"\$ gputop rebalance.*gpu-1"),
        _STREAMS,
        {"encoder_utilization_ratio": 0.98, "encoder_sessions": 2},
    ),
    "EncoderLatencyHigh": Fault(
        ("GPU 0.*80 ms; vdi/other", r"\$ gputop advise"),
        (Use("desk", encoder=0.1), Use("other", busy=0.6)),
        {"encoder_utilization_ratio": 0.1, "encoder_sessions": 1, "encoder_latency_seconds": 0.08},
    ),
    "EncoderSessionCap": Fault(
        ("gpu-1.*8 .*sessions", r"\$ gputop advise"),
        (Use("desk", encoder=0.1), Use("other", encoder=0.1)),
        {"geforce": True, "driver": "550.90.07", "encoder_utilization_ratio": 0.2, "encoder_sessions": 8},
    ),
    "UtilizationLow": Fault(
        ("Utilisation is under", "spare GPU 0: 10%", r"\$ gputop rebalance --strategy pack")
    ),
    "SessionsOverTarget": Fault(
        ("a GPU has 9 sessions", r"\$ gputop rebalance --sources gpu-1"),
        tuple(Use(f"pod-{n}", busy=0.05) for n in range(9)),
    ),
    "OomTargetMissed": Fault(("OOM +missed", "vdi/desk.*killed", r"\$ gputop why vdi/desk"), _OOM_KILLED),
    "SchedulingSlow": Fault(("Scheduling +missed", r"\$ gputop why vdi/late"), objects=(_pending("late"),)),
    "PodOomKilled": Fault(("vdi/desk", "OOM", "memory limit"), _OOM_KILLED),
    "PodVramKilled": Fault(
        ("vdi/desk", "CUDA out of memory", r"\$ gputop suspend vdi/hog"),
        (Use("desk", exit={}), Use("hog", 15500, budget="4Gi")),
    ),
    "PodWaiting": Fault(
        ("vdi/desk", "Pending", f"Request 9 of {GPU} instead of 11"),
        (Use("other"),),
        objects=(_pending("desk"),),
    ),
    "AdmissionFailed": Fault(
        ("rejected.*vdi/late", r"\$ kubectl .*delete pods"),
        objects=(pod("late", "gpu-1", namespace="vdi", status=_REJECTED),),
    ),
    "ExporterMissing": Fault(("gpu-1", "no readings", r"\$ gputop install"), down="exporter"),
    "ClusterRoleMissing": Fault(
        ("the cluster exporter\n.*no pod", r"\$ gputop install .*cluster.enabled"), objects=(_EXPORTER,)
    ),
    "SourceDown": Fault(("gpu-1", "pod-resources socket", r"\$ .*kubeletRoot"), down="kubelet"),
    "GuardBreakerOpen": Fault(
        ("breaker is open.*gpu-1 failed", "gputop guard --reset"),
        objects=_guard_lease(time.time() + 3600, breaker="gpu-1 failed"),
    ),
    "GuardAbsent": Fault(("No guard is running",), objects=_guard_lease(0)),
    "GuardPolicyStuck": Fault(
        ("faults +act +2 +stuck for",),
        objects=_guard_lease(
            time.time() + 3600,
            status='{"policies": [{"name": "faults", "mode": "act", "nodes": 2, "stuck_since": 1}]}',
        ),
    ),
    "ProcessListBlind": Fault(("gpu-1", "none of its processes", "hostPID"), sees_processes=False),
    "WorkloadLabelsLost": Fault(
        ("job pods", "honor_labels", r"\$ gputop install"),
        series=('gputop_pod_info{job="pods",namespace="gputop",pod="gputop-x",exported_pod="desk"} 1',),
    ),
    "WorkloadLabelsLost/by the operator": Fault(
        ("overrideHonorLabels", r"\$ kubectl -n gputop edit prometheus main"), objects=_OVERRIDING_PROMETHEUS
    ),
    "DriverChangeStuck": Fault(
        ("gpu-1", "driver upgrade.*drain-required", r"\$ kubectl "),
        node={"metadata": {"labels": {"nvidia.com/gpu-driver-upgrade-state": "drain-required"}}},
    ),
}
