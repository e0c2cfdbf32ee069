"""Small fleets for the planners' tests. Sizes are in MiB, and a GPU has 10,000 unless told."""

from collections import namedtuple
from pathlib import Path

import msgspec

from gputop.model.fleet import Fleet, NodeView
from gputop.model.k8s.objects import Node, Pod
from gputop.model.k8s.pod_dependencies import PodDependencies, PodDisruptionBudget, Workload
from gputop.model.settings import Settings
from gputop.model.snapshot import Gpu, NodeSnapshot, PodUse
from gputop.plan.rebalance.options import RebalanceOptions
from gputop.plan.rebalance.planner import plan_rebalance
from gputop.util.units import MIB

GPU = "nvidia.com/gpu"
NOW = 1_800_000_000
CASES = Path(__file__).parents[1] / "fixtures/cases/nodes"
READY = [{"type": "Ready", "status": "True"}]

Tenant = namedtuple("Tenant", "raw use card")


def pod(
    name, mib=1000, *, card=0, slices=1, cpu="100m", owner="ReplicaSet", meta=(), spec=(), status=(), **use
):
    """`use` has the fields of its reading. With `mib=None` and `card=None` no reading names it."""
    version = {"Job": "batch/v1", "Notebook": "kubeflow.org/v1"}.get(owner, "apps/v1")
    owners = [{"apiVersion": version, "kind": owner, "name": name, "uid": f"o-{name}", "controller": True}]
    requests = {"cpu": cpu} | ({GPU: slices} if slices else {})
    raw = {
        "metadata": {"name": name, "namespace": "ns", "uid": name, "labels": {"app": name}}
        | {"ownerReferences": owners if owner else []}
        | dict(meta),
        "spec": {"containers": [{"name": "main", "resources": {"requests": requests}}]} | dict(spec),
        "status": {"phase": "Running", "conditions": READY, "startTime": "2027-01-15T07:00:00Z"}
        | dict(status),
    }
    reading = {"slice_count": slices, "streaming": False, "uid": name} | use
    memory = None if mib is None else mib * MIB
    namespace = raw["metadata"]["namespace"]
    return Tenant(raw, PodUse(namespace=namespace, name=name, memory_used_bytes=memory, **reading), card)


def pods(prefix, *sizes, **options):
    return [pod(f"{prefix}{number}", size, **options) for number, size in enumerate(sizes)]


def as_pod(tenant, node_name=""):
    return msgspec.convert(tenant.raw | {"spec": tenant.raw["spec"] | {"nodeName": node_name}}, Pod)


def node(
    name,
    tenants=(),
    *,
    cards=1,
    replicas=8,
    mib=10_000,
    cpu=16,
    labels=(),
    spec=(),
    allocatable=(),
    gone=(),
    host=0,
    gpu=(),
    **view,
):
    """`gone` are pods that the reading still shows; `gpu` has more fields of each GPU."""
    size = {"cpu": cpu, "memory": "64Gi", "pods": 110, GPU: cards * replicas}
    marks = {"kubernetes.io/hostname": name, f"{GPU}.count": str(cards), f"{GPU}.replicas": str(replicas)}
    raw = {
        "metadata": {"name": name, "uid": name, "labels": marks | dict(labels)},
        "spec": dict(spec),
        "status": {"capacity": size, "allocatable": size | dict(allocatable), "conditions": READY},
    }
    gpus = []
    for index in range(cards):
        uses = tuple(tenant.use for tenant in (*tenants, *gone) if tenant.card == index)
        facts = {
            "sharing": "time-slicing" if replicas > 1 else "none",
            "memory_total_bytes": mib * MIB,
            "memory_used_bytes": sum(use.memory_used_bytes or 0 for use in uses) + host * MIB,
            "host_memory_bytes": host * MIB,
            "utilization_ratio": sum(use.utilization_ratio or 0 for use in uses),
            "encoder_utilization_ratio": sum(use.encoder_utilization_ratio or 0 for use in uses),
            "encoder_sessions": sum(use.encoder_sessions or 0 for use in uses),
            "sessions": len(uses),
        }
        gpus.append(
            Gpu(uuid=f"{name}-{index}", index=index, replicas=replicas, pods=uses, **facts | dict(gpu))
        )
    view.setdefault("snapshot", NodeSnapshot(node=name, gpus=tuple(gpus)))
    held = tuple(as_pod(tenant, name) for tenant in tenants)
    return NodeView(name=name, node=msgspec.convert(raw, Node), pods=held, **view)


def fleet(*views, **more):
    return Fleet(now=NOW, context="test", nodes=views, **more)


def case(name):
    items = msgspec.json.decode((CASES / name).read_bytes())["items"]
    nodes = [msgspec.convert(item, Node) for item in items if item["kind"] == "Node"]
    every = [msgspec.convert(item, Pod) for item in items if item["kind"] == "Pod"]
    on = {each.name: tuple(one for one in every if one.spec.node_name == each.name) for each in nodes}
    return fleet(*(NodeView(name=each.name, node=each, pods=on[each.name]) for each in nodes))


def budget(name, allowed, selector=None, **spec):
    raw = {
        "metadata": {"name": name, "namespace": "ns"},
        "spec": {"selector": {"matchLabels": selector or {}}} | spec,
        "status": {"disruptionsAllowed": allowed},
    }
    return msgspec.convert(raw, PodDisruptionBudget)


def owned_by(kind, name, raw):
    """`raw` is the owner, or None for one that is gone."""
    owner = raw and msgspec.convert({"metadata": {"name": name, "namespace": "ns"}} | raw, Workload)
    return PodDependencies(workloads={(kind, "ns", name): owner})


def rebalance(the_fleet, related=None, settings=None, **options):
    return plan_rebalance(
        the_fleet, related or PodDependencies(), settings or Settings(), RebalanceOptions(**options)
    )


def moved(plan):
    return [(move.pod.name, move.target) for move in plan.moves]


def peak_mib(plan):
    return max(after.used for _, after in plan.cards) / MIB
