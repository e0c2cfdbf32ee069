"""Run actions against the real control plane, with simulated GPUs that follow its pods."""

import subprocess
import sys
from collections import namedtuple
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import msgspec

from gputop.actions.base import Timeouts
from gputop.cli.connect import build_monitor
from gputop.cli.options import Options
from gputop.model.snapshot import Gpu, NodeSnapshot, PodUse
from gputop.util.units import MIB
from tests.lab.mock import serve
from tests.lab.processes import wait_for

QUICK = Timeouts(poll=0.05, retry=0.1, settle=20, lease=15)
GPU_MIB = 15360
LEASE = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/gputop"
GPUTOP = str(Path(sys.executable).with_name("gputop"))
SHARED = {"nvidia.com/gpu.count": "1", "nvidia.com/gpu.replicas": "8"}
THEIR_TAINT = {"key": "high-performance", "value": "true", "effect": "PreferNoSchedule"}

Outcome = namedtuple("Outcome", "preview result steps")


class Cards:
    """One GPU per node. A pod uses the MiB of its annotation, and what `uses` has for its app."""

    def __init__(self, cluster):
        self.uses, self.facts, self.url = {}, {}, ""
        self._cluster = cluster
        self._nodes = [node["metadata"]["name"] for node in cluster.request("GET", "/api/v1/nodes")["items"]]

    @property
    def exporters(self):
        return {"exporter": tuple(f"{self.url}/{node}/snapshot" for node in self._nodes)}

    @property
    def dcgm(self):
        return {"dcgm": (f"{self.url}/metrics",)}

    def flags(self, feed="exporters"):
        return [f"--{flag}={url}" for flag, urls in getattr(self, feed).items() for url in urls]

    def used(self):
        pods = self._cluster.pods()
        return {node: sum(mib for _, mib in self._on(node, pods)) for node in self._nodes}

    def reply(self, request):
        pods = self._cluster.pods()
        if request.path == "/metrics":
            return "".join(row for node in self._nodes for row in self._rows(node, pods)).encode()
        return msgspec.json.encode(self.snapshot(request.path.split("/")[1], pods))

    def _on(self, node, pods):
        here = (pod["metadata"] for pod in pods if pod["spec"].get("nodeName") == node)
        return [
            (meta, int(meta["annotations"]["lab/mib"]))
            for meta in here
            if "lab/mib" in meta.get("annotations", {})
        ]

    def snapshot(self, node, pods):
        uses = tuple(
            PodUse(
                **{name: meta[name] for name in ("namespace", "name", "uid")},
                **{"slice_count": 1, "streaming": False, "memory_used_bytes": mib * MIB}
                | self.uses.get(meta["labels"]["app"], {}),
            )
            for meta, mib in self._on(node, pods)
        )
        used = sum(use.memory_used_bytes for use in uses)
        size = {"memory_total_bytes": GPU_MIB * MIB, "memory_used_bytes": used, "replicas": 8}
        gpu = Gpu(
            uuid=f"GPU-{node}", sharing="time-slicing", sessions=len(uses), pods=uses, **size, **self.facts
        )
        return NodeSnapshot(node=node, node_uid=self._cluster.node(node)["metadata"]["uid"], gpus=(gpu,))

    def _rows(self, node, pods):
        card = f'gpu="0",UUID="GPU-{node}",device="nvidia0",modelName="Tesla T4",Hostname="{node}"'
        used = sum(mib for _, mib in self._on(node, pods))
        figures = {"FB_USED": used, "FB_FREE": GPU_MIB - used, "GPU_UTIL": 30, "ENC_UTIL": 0}
        yield from (f"DCGM_FI_DEV_{field}{{{card}}} {value}\n" for field, value in figures.items())
        for number, (meta, mib) in enumerate(self._on(node, pods)):
            who = f'container="main",namespace="{meta["namespace"]}",pod="{meta["name"]}",vgpu="{number}"'
            who += f',pod_uid="{meta["uid"]}"'
            yield f"DCGM_FI_DEV_FB_USED{{{card},{who}}} {mib}\n"


@contextmanager
def cards_of(cluster, kind=Cards):
    cards = kind(cluster)
    with serve(cards.reply) as server:
        cards.url, cards.server = server.url, server
        yield cards


def add_nodes(cluster, *names, **options):
    """Returns once the scheduler may use them."""
    for name in names:
        cluster.add_node(name, labels=SHARED | {"pool": "gpu"}, **options)
    wait_for(lambda: not any("not-ready" in str(cluster.node(name)["spec"]) for name in names))


def fill(cluster, layout, *, kind="deployment", together=False, **options):
    """`layout` has each node's pods by MiB. Each is a workload of its own, unless `together`."""
    add, total = getattr(cluster, f"add_{kind}"), 0
    for node, sizes in layout.items():
        only = {
            name: {"key": "closed", "effect": "NoSchedule"} for name in node_names(cluster) if name != node
        }
        before = {name: cluster.node(name)["spec"].get("taints") for name in only}
        for name, taint in only.items():
            set_taints(cluster, name, [*(before[name] or ()), taint])
        total += len(sizes)
        if together:
            add("app", total, annotations={"lab/mib": str(sizes[0])}, wait=False, **options)
        for number, mib in enumerate(() if together else sizes):
            add(f"{node}-{number}", annotations={"lab/mib": str(mib)}, wait=False, **options)
        wait_for(lambda: len(ready_on(cluster, node)) == len(sizes), what=f"pods on {node}")  # noqa: B023
        for name in only:
            set_taints(cluster, name, before[name])


def node_names(cluster):
    return [node["metadata"]["name"] for node in cluster.request("GET", "/api/v1/nodes")["items"]]


def set_taints(cluster, node, taints):
    cluster.request("PATCH", f"/api/v1/nodes/{node}", {"spec": {"taints": taints}})


def ready_on(cluster, node):
    pods = (pod for pod in cluster.pods() if "deletionTimestamp" not in pod["metadata"])
    return [
        pod for pod in pods if pod["spec"].get("nodeName") == node and pod["status"]["phase"] == "Running"
    ]


def uids(cluster):
    return {pod["metadata"]["uid"] for pod in cluster.pods() if "deletionTimestamp" not in pod["metadata"]}


def cordoned(cluster, node):
    return cluster.node(node)["spec"].get("unschedulable", False)


def our_taints(cluster):
    nodes = cluster.request("GET", "/api/v1/nodes")["items"]
    return [taint for node in nodes for taint in node["spec"].get("taints", []) if "gputop" in taint["key"]]


def events(cluster):
    items = cluster.request("GET", "/api/v1/events?fieldSelector=source=gputop")["items"]
    return sorted((item["reason"], item["involvedObject"]["name"]) for item in items)


def add_budget(cluster, name, selector, *, allowed, **spec):
    spec |= {"selector": {"matchLabels": selector}}
    budget = {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": name},
        "spec": spec,
    }
    path = cluster.path_of(cluster.apply(budget))

    def counted():
        held = cluster.request("GET", path)
        status = held["status"]
        return (
            status.get("observedGeneration") == held["metadata"]["generation"]
            and status["disruptionsAllowed"] == allowed
        )

    wait_for(counted)


@asynccontextmanager
async def connected(cluster, *, user=None, before_write=None, **flags):
    """`before_write(method, path, body)` is awaited before each request that is no GET or review."""
    kubeconfig = cluster.kubeconfig_for(user) if user else cluster.kubeconfig
    async with build_monitor(Options(kubeconfig=str(kubeconfig), **flags)) as monitor:
        if before_write:
            intercept(monitor.api, before_write)
        yield monitor


def intercept(api, before_write):
    send = api.send

    async def intercepted(method, path, body=None, *args, **more):
        if "selfsubject" not in path:
            await before_write(method, path, msgspec.to_builtins(body))
        return await send(method, path, body, *args, **more)

    api.send = intercepted


def is_eviction(path, body):
    return path.endswith("/eviction") and "dryRun" not in body["deleteOptions"]


async def act(cluster, kind, *arguments, meanwhile=None, how=(), **connection):
    """Plan, call `meanwhile` as if a person were reading the preview, and carry it out if it may be."""
    async with connected(cluster, **connection) as monitor:
        action, steps = kind(monitor, *arguments, **{"timeouts": QUICK} | dict(how)), []
        preview = await action.plan()
        if meanwhile:
            meanwhile()
        go = preview.writes and not preview.refusals
        return Outcome(preview, await action.execute(steps.append) if go else None, steps)


def command(cluster, *words):
    return [GPUTOP, f"--kubeconfig={cluster.kubeconfig}", *words]


def gputop(cluster, *words):
    return subprocess.run(
        command(cluster, *words), stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=200
    )
