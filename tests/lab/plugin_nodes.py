"""Stand-ins for what runs on GPU nodes: NVIDIA's config manager, device plugin and feature discovery.

    with PluginNodes(cluster, ["a", "b"], replicas=4) as nodes:      # a GPU Operator install
        nodes.flags()                                                # for slice numbers from an exporter
        nodes.slices_of(pod), nodes.reboot("a"), nodes.faults

They keep the gaps of the real ones. A kubelet mounts a ConfigMap's change late, and a label that names a key
which is not mounted crashes the config manager. An edit in place reloads nothing. During a reload nothing is
allocatable, and a pod that arrives is rejected. The labels follow later, and a renamed resource's old name
keeps its capacity. `faults` lists what a careful client never causes.
"""

import random
import threading
import time
from collections import namedtuple
from contextlib import ExitStack
from dataclasses import dataclass, field
from uuid import uuid4

import msgspec
import yaml

from gputop.model.snapshot import Gpu, NodeSnapshot, PodUse
from tests.lab.controlplane import GPU, is_ready
from tests.lab.mock import serve
from tests.lab.processes import wait_for
from tests.lab.standins import MANUAL

NAMESPACE = "gpu-operator"
LABEL = "nvidia.com/device-plugin.config"
POLICY = "/apis/nvidia.com/v1/clusterpolicies/cluster-policy"
CONFIG_MAPS = f"/api/v1/namespaces/{NAMESPACE}/configmaps"
CONFIG_MAP = f"{CONFIG_MAPS}/gpu-sharing"
DAEMONSET = "nvidia-device-plugin-daemonset"
GPU_TOLERATION = {"key": GPU, "operator": "Exists", "effect": "NoSchedule"}

Delays = namedtuple("Delays", "mount reload labels backoff boot")
REAL = Delays(mount=63, reload=4, labels=2, backoff=10, boot=20)
"""As measured on NVIDIA's own programs, except `boot`."""
SHORT = Delays(mount=0.6, reload=0.15, labels=0.1, backoff=0.5, boot=0.2)
Offer = namedtuple("Offer", "resource replicas method")
UNSHARED = Offer(GPU, 1, "none")


def profile(replicas, method="timeSlicing", **options):
    block = options | {"resources": [{"name": GPU, "replicas": replicas}]}
    return yaml.safe_dump({"version": "v1"} | ({"sharing": {method: block}} if replicas > 1 else {}))


def offer_in(text):
    for method, block in (yaml.safe_load(text) or {}).get("sharing", {}).items():
        resource = GPU + (".shared" if block.get("renameByDefault") else "")
        return Offer(
            resource, block["resources"][0]["replicas"], "mps" if method == "mps" else "time-slicing"
        )
    return UNSHARED


@dataclass
class _Node:
    offer: Offer
    key: str
    plugin_pod: str = ""
    is_serving: bool = True
    retry_at: float = 0
    held: dict = field(default_factory=dict)
    """The GPU index and the slice number of each pod, by uid."""


class PluginNodes(ExitStack):
    def __init__(self, cluster, names, *, replicas=4, gpus=2, delays=SHORT, labels=None, discovery=True):
        """With 1 replica, the ClusterPolicy names no ConfigMap. `discovery=False` leaves out its labels."""
        super().__init__()
        self.cluster, self.delays, self.faults = cluster, delays, []
        self.deaf = set()
        """The nodes whose config manager ignores the label."""
        self.reloads = []
        self.most_cordoned = 0
        self._gpus, self._discovery, self._chance = gpus, discovery, random.Random(1)
        self._lock, self._due, self._mounts, self._pods, self._error = threading.RLock(), [], [], [], None
        self._first = offer_in(profile(replicas)), f"time-slicing-{replicas}" if replicas > 1 else ""
        self.nodes = {name: _Node(*self._first) for name in names}
        self._install({"pool": "vdi"} | (labels or {}))
        self.url = self.enter_context(serve(self._snapshot)).url
        stopping = threading.Event()
        thread = threading.Thread(target=self._run, args=(stopping,), daemon=True)
        thread.start()
        self.callback(self._stop, stopping, thread)
        wait_for(lambda: sum(map(is_ready, cluster.pods(namespace=NAMESPACE))) == len(names))
        self.settle()

    def flags(self):
        return [f"--exporter={self.url}/{name}/snapshot" for name in self.nodes]

    def slices_of(self, pod):
        with self._lock:
            return self.nodes[pod["spec"]["nodeName"]].held[pod["metadata"]["uid"]]

    def settle(self):
        """Wait until the stand-ins have seen the cluster as it is, and have nothing left to do."""
        with self._lock:
            self._tick()
        wait_for(lambda: not self._due, timeout=60)

    def reboot(self, name, *, loses_a_gpu=False):
        with self._lock:
            self._tick()
            node = self.nodes[name]
            if node.held:
                self.faults.append(f"{name} rebooted under its sessions")
            node.is_serving = False
            self._status(name, {"conditions": [{"type": "Ready", "status": "Unknown"}]})
            up = {"conditions": [{"type": "Ready", "status": "True"}], "nodeInfo": {"bootID": str(uuid4())}}
            self._later(
                self.delays.boot, self._status, name, up | {"allocatable": {node.offer.resource: "0"}}
            )
            self._later(self.delays.boot + self.delays.reload, self._serve, name, self._gpus - loses_a_gpu)

    def reset(self):
        """Put the nodes and the ConfigMap back as they were at the start, with no reload."""
        self.settle()
        with self._lock:
            self.cluster.request("DELETE", CONFIG_MAP, check=False)
            self._add_config_map()
            for name, node in self.nodes.items():
                self.cluster.request(
                    "PATCH", f"/api/v1/nodes/{name}", {"metadata": {"labels": {LABEL: None}}}
                )
                node.offer, node.key = self._first
                self._serve(name, self._gpus)
                self._label(name)

    def _install(self, labels):
        cluster, (offer, key) = self.cluster, self._first
        cluster.add_crd("nvidia.com", "ClusterPolicy", "clusterpolicies", scope="Cluster")
        cluster.request("DELETE", POLICY, check=False)
        self.callback(cluster.request, "DELETE", POLICY, check=False)
        cluster.add_namespace(NAMESPACE)
        if key:
            self._add_config_map()
        cluster.apply(
            {
                "apiVersion": "nvidia.com/v1",
                "kind": "ClusterPolicy",
                "metadata": {"name": "cluster-policy"},
                "spec": {"devicePlugin": {"config": {"name": "gpu-sharing", "default": key}} if key else {}},
                "status": {"state": "ready", "namespace": NAMESPACE},
            }
        )
        for name in self.nodes:
            cluster.add_node(name, self._gpus * offer.replicas, labels=labels | self._labels_of(offer))
            self._status(name, {"nodeInfo": {"bootID": str(uuid4())}})
        self._rendered = None

    def _add_config_map(self):
        offer, key = self._first
        data = {key: profile(offer.replicas)}
        meta = {"name": "gpu-sharing", "labels": {"team": "platform"}}
        self.cluster.request("POST", CONFIG_MAPS, {"metadata": meta, "data": data})
        self._mounts = [(float("-inf"), data)]

    def _labels_of(self, offer):
        product = "Tesla-T4" + ("-SHARED" if offer.replicas > 1 and offer.resource == GPU else "")
        values = {
            "count": self._gpus,
            "replicas": offer.replicas,
            "sharing-strategy": offer.method,
            "product": product,
        }
        return {f"{GPU}.{key}": str(value) for key, value in values.items() if self._discovery}

    def _run(self, stopping):
        try:
            while not stopping.wait(0.2):
                with self._lock:
                    self._tick()
        except Exception as error:
            self._error = error

    def _stop(self, stopping, thread):
        stopping.set()
        thread.join()
        if self._error:
            raise self._error

    def _later(self, seconds, *call):
        self._due.append((time.monotonic() + seconds, call))

    def _tick(self):
        cluster, now = self.cluster, time.monotonic()
        nodes = {node["metadata"]["name"]: node for node in cluster.request("GET", "/api/v1/nodes")["items"]}
        self._pods = cluster.pods()
        self.most_cordoned = max(
            self.most_cordoned, sum("unschedulable" in each["spec"] for each in nodes.values())
        )
        self._operate(cluster.request("GET", POLICY))
        data = cluster.request("GET", CONFIG_MAP, check=False).get("data", {})
        if not self._mounts or self._mounts[-1][1] != data:
            self._mounts.append((now, data))
        for name in self.nodes.keys() & nodes.keys():
            pods = [pod for pod in self._pods if pod["spec"].get("nodeName") == name]
            self._admit(name, pods)
            self._manage_config(name, nodes[name]["metadata"]["labels"].get(LABEL), pods, now)
        for entry in sorted((entry for entry in self._due if entry[0] <= now), key=lambda entry: entry[0]):
            entry[1][0](*entry[1][1:])
            self._due.remove(entry)

    def _operate(self, policy):
        """The GPU Operator's part: render the DaemonSet, which the real controller then rolls."""
        if policy["spec"] == self._rendered:
            return
        self._rendered = policy["spec"]
        config = policy["spec"]["devicePlugin"].get("config", {})
        pod = {
            "containers": [{"name": "nvidia-device-plugin", "image": "example/k8s-device-plugin:v0.17.0"}],
            "volumes": [{"name": "sockets", "hostPath": {"path": "/var/lib/kubelet/device-plugins"}}],
            "tolerations": policy["spec"].get("daemonsets", {}).get("tolerations") or [GPU_TOLERATION],
            "nodeSelector": {"nvidia.com/gpu.present": "true"},
        }
        if config.get("name"):
            default = {"name": "DEFAULT_CONFIG", "value": config.get("default", "")}
            manager = {
                "name": "config-manager",
                "image": "none",
                "command": ["config-manager"],
                "env": [default],
            }
            pod["containers"].append(manager)
            pod["volumes"].append({"name": "profiles", "configMap": {"name": config["name"]}})
        owner = {key: policy[key] for key in ("apiVersion", "kind")} | {"controller": True}
        owner |= {key: policy["metadata"][key] for key in ("name", "uid")}
        labels = {"app": DAEMONSET}
        self.cluster.apply(
            {
                "apiVersion": "apps/v1",
                "kind": "DaemonSet",
                "metadata": {"name": DAEMONSET, "namespace": NAMESPACE, "ownerReferences": [owner]},
                "spec": {
                    "selector": {"matchLabels": labels},
                    "template": {"metadata": {"labels": labels}, "spec": pod},
                },
            }
        )

    def _admit(self, name, pods):
        node = self.nodes[name]
        wanting = {
            pod["metadata"]["uid"]: pod
            for pod in pods
            if pod["spec"]["containers"][0]["resources"].get("limits") and pod["status"]["phase"] != "Failed"
        }
        node.held = {uid: held for uid, held in node.held.items() if uid in wanting}
        for uid, pod in wanting.items():
            if uid in node.held:
                continue
            taken = set(node.held.values())
            by_gpu = [
                [(gpu, n) for n in range(node.offer.replicas) if (gpu, n) not in taken]
                for gpu in range(self._gpus)
            ]
            if node.is_serving and (free := max(by_gpu, key=len)):
                wish = pod["metadata"].get("annotations", {}).get("lab/slice")
                node.held[uid] = next(
                    (each for each in free if str(each[1]) == wish), None
                ) or self._chance.choice(free)
            else:
                self._reject(name, pod)

    def _reject(self, name, pod):
        self.faults.append(f"{name} rejected {pod['metadata']['name']}")
        path = f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods/{pod['metadata']['name']}"
        self.cluster.request("PATCH", path, {"metadata": {"annotations": {MANUAL: "true"}}}, check=False)
        status = {"phase": "Failed", "reason": "UnexpectedAdmissionError"}
        self.cluster.request("PATCH", f"{path}/status", {"status": status}, check=False)

    def _manage_config(self, name, label, pods, now):
        node = self.nodes[name]
        plugin = next(
            (pod for pod in pods if pod["metadata"]["name"].startswith(DAEMONSET) and is_ready(pod)), None
        )
        if plugin is None or name in self.deaf or now < node.retry_at:
            return
        managers = plugin["spec"]["containers"][1:]
        key = (label or managers[0]["env"][0].get("value", "")) if managers else ""
        is_new_pod = node.plugin_pod not in ("", plugin["metadata"]["uid"])
        node.plugin_pod = plugin["metadata"]["uid"]
        if is_new_pod:
            self._mounts[-1] = (float("-inf"), self._mounts[-1][1])
        elif key == node.key:
            return
        mounted = next((data for at, data in reversed(self._mounts) if now - at >= self.delays.mount), {})
        if key and key not in mounted:
            self.faults.append(f"the config manager on {name} found no {key}")
            node.retry_at = now + self.delays.backoff
        else:
            self._reload(name, key, offer_in(mounted[key]) if key else UNSHARED)

    def _reload(self, name, key, offer):
        node, old = self.nodes[name], self.nodes[name].offer
        keeps_ids = old == offer or (
            1 not in (old.replicas, offer.replicas) and old.resource == offer.resource
        )
        for _, number in node.held.values():
            if number >= offer.replicas or not keeps_ids or "mps" in (old.method, offer.method):
                self.faults.append(f"a pod on slice {number} of {name} was stranded")
        if old != offer:
            self.reloads.append(name)
        node.key, node.offer, node.is_serving = key, offer, False
        self._status(name, {"allocatable": {old.resource: "0"}})
        self._later(self.delays.reload, self._serve, name, self._gpus)
        self._later(self.delays.reload + self.delays.labels, self._label, name)

    def _serve(self, name, gpus):
        node = self.nodes[name]
        count = {node.offer.resource: str(gpus * node.offer.replicas)}
        node.is_serving = True
        self._status(name, {"capacity": count, "allocatable": count})

    def _label(self, name):
        patch = {"metadata": {"labels": self._labels_of(self.nodes[name].offer)}}
        self.cluster.request("PATCH", f"/api/v1/nodes/{name}", patch, check=False)

    def _status(self, name, status):
        self.cluster.request("PATCH", f"/api/v1/nodes/{name}/status", {"status": status}, check=False)

    def _snapshot(self, request):
        name = request.path.split("/")[1]
        with self._lock:
            node, pods = self.nodes[name], {pod["metadata"]["uid"]: pod["metadata"] for pod in self._pods}
            gpus = tuple(self._gpu(name, node, index, pods) for index in range(self._gpus))
        return msgspec.json.encode(NodeSnapshot(node=name, gpus=gpus))

    def _gpu(self, name, node, index, pods):
        uses = tuple(
            PodUse(
                **{key: pods[uid][key] for key in ("namespace", "name", "uid")},
                slices=(number,) if node.offer.replicas > 1 else (),
                slice_count=1,
                memory_used_bytes=1 << 30,
                streaming="lab/idle" not in pods[uid].get("annotations", {}),
                quiet_seconds=900 if "lab/idle" in pods[uid].get("annotations", {}) else 0,
            )
            for uid, (gpu, number) in node.held.items()
            if gpu == index and uid in pods
        )
        return Gpu(
            uuid=f"GPU-{name}-{index}",
            index=index,
            driver="535.183.01",
            persistence_mode=True,
            sharing=node.offer.method,
            replicas=node.offer.replicas,
            sessions=len(uses),
            pods=uses,
            memory_total_bytes=16 << 30,
            memory_used_bytes=len(uses) << 30,
        )
