"""What runs on a simulated node when it is changed: the device plugin's reload, and a reboot."""

from collections.abc import Iterator

from gputop.demo import manifests
from gputop.demo.operator import CONFIG_MAP, DEFAULT_PROFILE, NAMESPACE
from gputop.demo.scenario import Machine
from gputop.deviceplugin.install import CONFIG_LABEL
from gputop.deviceplugin.profile import load_profile
from gputop.deviceplugin.stranded import offer_of
from gputop.kube.in_memory_server import InMemoryApiServer, Json
from gputop.kube.paths import ResourcePath
from gputop.model.k8s.objects import Node
from gputop.pools.records import roll_record

RELOAD_SECONDS = 0.5
REBOOT_SECONDS = 2

Event = tuple[float, Machine, Json]
"""After so many seconds, the machine is like this, and its Node gets this patch."""


def reactions(cluster: InMemoryApiServer, machine: Machine, before: Node, after: Node) -> Iterator[Event]:
    """Yield what follows from a write to a node. In the demo, a roll's record stands for its command."""
    profile = after.metadata.labels.get(CONFIG_LABEL)
    if profile != before.metadata.labels.get(CONFIG_LABEL):
        yield from _reload(cluster, machine, profile or DEFAULT_PROFILE)
    record = roll_record(after)
    if record and record.state == "running" and record != roll_record(before):
        yield 0, machine, {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}
        boot = {"nodeInfo": {"bootID": manifests.stable_id(record.boot_id)}}
        repaired = machine._replace(xid=0)
        yield REBOOT_SECONDS, repaired, {"status": manifests.node_manifest(repaired)["status"] | boot}


def _reload(cluster: InMemoryApiServer, machine: Machine, profile: str) -> Iterator[Event]:
    config_map = cluster.find(ResourcePath(namespace=NAMESPACE, resource="configmaps", name=CONFIG_MAP)) or {}
    if (text := config_map.get("data", {}).get(profile)) is None:
        return
    resource, replicas, mps = offer_of(load_profile(text, profile))
    mode = "mps" if mps else "" if machine.mode == "mps" else machine.mode
    reloaded = machine._replace(replicas=replicas or 1, resource=resource, mode=mode)
    node = manifests.node_manifest(reloaded)
    labels = {
        key: value for key, value in node["metadata"]["labels"].items() if key.startswith("nvidia.com/")
    }
    counts = {part: {machine.resource: None} | node["status"][part] for part in ("capacity", "allocatable")}
    yield 0, machine, {"status": {"allocatable": {machine.resource: "0"}}}
    yield RELOAD_SECONDS, reloaded, {"metadata": {"labels": labels}, "status": counts}
