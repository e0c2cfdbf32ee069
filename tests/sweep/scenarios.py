"""The situations that the fault sweep runs each action in. A new action adds a class here.

Every scenario has a pod, `bystander`, that no plan names.
"""

import json
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from gputop.model.k8s.cordon import CORDON_ANNOTATION
from gputop.model.k8s.scheduling import STEERING_TAINT
from gputop.model.k8s.suspension import SUSPEND_MANAGER, SUSPENDED
from gputop.pools.records import APPLY_ANNOTATION, ROLL_ANNOTATION
from gputop.util.units import MIB
from tests.actions.rig import (
    LEASE,
    add_budget,
    add_nodes,
    cards_of,
    cordoned,
    fill,
    node_names,
    our_taints,
    ready_on,
    set_taints,
)
from tests.lab.controlplane import GPU, is_ready
from tests.lab.plugin_nodes import CONFIG_MAP, Delays, PluginNodes
from tests.lab.processes import wait_for
from tests.pools.rig import reboot_command

OWNED = {"owner": ("ReplicaSet", "web")}
INSTANT = Delays(mount=0, reload=0, labels=0, backoff=0.1, boot=0)
DEPLOYMENT = "/apis/apps/v1/namespaces/default/deployments/app"


class Scenario(ExitStack):
    words = ()
    """The command. The sweep adds `consent` and `-o json`."""
    consent = ("--yes",)
    parse = staticmethod(json.loads)
    most_removed = 0
    """How many of the pods that were there at the start one run may remove."""
    min_available = 0
    """What the PodDisruptionBudget of the Deployment `app` demands, if there is one."""
    replicas = 0

    def __init__(self, cluster):
        super().__init__()
        self.cluster = cluster
        self.build()
        cluster.add_node("other", gpus=0, taints=[{"key": "other", "effect": "NoSchedule"}])
        cluster.add_pod("bystander", "other", gpus=0, **OWNED)
        self.nodes = [name for name in node_names(cluster) if name != "other"]

    def build(self):
        add_nodes(self.cluster, "a", "b")

    def restore(self):
        """Put the cluster into the state in which a run begins."""
        cluster = self.cluster
        cluster.request("DELETE", LEASE, check=False)
        opened = {
            "metadata": {"annotations": {CORDON_ANNOTATION: None}},
            "spec": {"unschedulable": None, "taints": None},
        }
        for name in self.nodes:
            cluster.request("PATCH", f"/api/v1/nodes/{name}", opened)
        wait_for(lambda: not any(cluster.node(name)["spec"].get("taints") for name in self.nodes))

    def is_achieved(self):
        """Whether the cluster is as the command is meant to leave it."""
        raise NotImplementedError

    def stop_when_done(self, process, folder, is_unreachable):
        """For a command that does not end by itself."""

    def may_remove(self, pod):
        return self.most_removed > 0 and pod["metadata"]["name"] != "bystander"

    def available(self):
        return sum(map(is_ready, self.cluster.pods("app=app")))

    def settle(self):
        """Wait until the controllers have dealt with what a run did."""
        wait_for(lambda: not any("deletionTimestamp" in pod["metadata"] for pod in self.cluster.pods()))
        wait_for(lambda: self.available() == self.replicas)
        if self.min_available:
            allowed = self.replicas - self.min_available
            add_budget(self.cluster, "app", {"app": "app"}, allowed=allowed, minAvailable=self.min_available)

    def gather_on(self, node):
        """Bring every replica of `app` back to one node."""
        cluster, others = self.cluster, [name for name in self.nodes if name != node]
        if strays := [
            pod
            for name in others
            for pod in ready_on(cluster, name)
            if "app" in pod["metadata"].get("labels", {})
        ]:
            for name in others:
                set_taints(cluster, name, [{"key": "closed", "effect": "NoSchedule"}])
            for pod in strays:
                cluster.request("DELETE", f"/api/v1/namespaces/default/pods/{pod['metadata']['name']}")
            self.settle()
            for name in others:
                set_taints(cluster, name, None)
            self.gather_on(node)  # The scheduler may have seen the pod before the taint.

    def ensure_pod(self, name, node, **options):
        if self.cluster.pod(name) is None:
            self.cluster.add_pod(name, node, **OWNED, **options)


class Cordon(Scenario):
    words = ("cordon", "a", "b", "--reason=fan")

    def is_achieved(self):
        return all(cordoned(self.cluster, name) for name in "ab")


class Uncordon(Scenario):
    words = ("uncordon", "-l", "pool=gpu")

    def restore(self):
        for name in "ab":
            self.cluster.request("PATCH", f"/api/v1/nodes/{name}", {"spec": {"unschedulable": True}})

    def is_achieved(self):
        return not any(cordoned(self.cluster, name) for name in "ab")


class Evict(Scenario):
    words = ("evict", "-l", "team=x", "--max-evictions=2")
    most_removed = 2

    def restore(self):
        for name in "ab":
            self.ensure_pod(f"on-{name}", name, labels={"team": "x"})

    def is_achieved(self):
        return not self.cluster.pods("team=x")


class Drain(Scenario):
    """Two nodes. The second replica on `a` must wait until the first has been replaced."""

    words = ("drain", "a", "b", "--max-evictions=3")
    most_removed, replicas, min_available = 3, 2, 1

    def build(self):
        add_nodes(self.cluster, "a", "b", "c")
        fill(self.cluster, {"a": [1, 1]}, together=True)

    def restore(self):
        super().restore()
        self.settle()
        self.gather_on("a")
        self.ensure_pod("on-b", "b")

    def is_achieved(self):
        cluster = self.cluster
        is_empty = not any(pod["spec"].get("nodeName") in ("a", "b") for pod in cluster.pods())
        return is_empty and cordoned(cluster, "a") and cordoned(cluster, "b")


class DrainWaiting(Scenario):
    """The pod goes because it is idle, and the drain waits for its replacement."""

    most_removed, replicas = 1, 1

    def build(self):
        add_nodes(self.cluster, "a", "b")
        fill(self.cluster, {"a": [1]}, together=True)
        cards = self.enter_context(cards_of(self.cluster))
        cards.uses = {"app": {"quiet_seconds": 900}}
        self.words = ("drain", "a", "--wait-idle", "--wait-ready", *cards.flags())

    def restore(self):
        super().restore()
        self.settle()
        self.gather_on("a")

    def is_achieved(self):
        return cordoned(self.cluster, "a") and len(ready_on(self.cluster, "b")) == 1


class DrainByDelete(Scenario):
    words = ("drain", "a", "--disable-eviction", "--max-evictions-per-node=1")
    most_removed = 1

    def restore(self):
        super().restore()
        self.ensure_pod("on-a", "a")

    def is_achieved(self):
        return cordoned(self.cluster, "a") and self.cluster.pod("on-a") is None


class Rebalance(Scenario):
    """Two moves. The second must wait until the PodDisruptionBudget allows it."""

    words = ("rebalance", "--by=slices", "--max-pressure=0.3", "--max-evictions-per-namespace=2")
    most_removed, replicas, min_available = 2, 4, 3

    def build(self):
        add_nodes(self.cluster, "hot", "a", "b")
        fill(self.cluster, {"hot": [1] * 4}, together=True)

    def restore(self):
        super().restore()
        self.settle()
        self.gather_on("hot")

    def is_achieved(self):
        return (
            len(ready_on(self.cluster, "hot")) == 2 and self.available() == 4 and not our_taints(self.cluster)
        )


class Cleanup(Scenario):
    words = ("rebalance", "--cleanup")

    def restore(self):
        super().restore()
        for name in "ab":
            taint = {"key": STEERING_TAINT, "value": "killed.99999999999", "effect": "PreferNoSchedule"}
            set_taints(self.cluster, name, [taint])

    def is_achieved(self):
        return not our_taints(self.cluster)


class Enforce(Scenario):
    """Both replicas of one Deployment are over their budgets, each on a full GPU. Only one may go."""

    most_removed, replicas = 1, 2

    def build(self):
        add_nodes(self.cluster, "a", "b", gpus=1)
        fill(self.cluster, {"a": [15000], "b": [15000]}, together=True)
        cards = self.enter_context(cards_of(self.cluster))
        cards.facts = {"nearly_full_seconds": 61}
        cards.uses = {"app": {"memory_budget_bytes": 1000 * MIB, "budget_kind": "explicit"}}
        self.words = ("enforce", *cards.flags())

    def restore(self):
        super().restore()
        self.settle()
        self._hogs = {pod["metadata"]["uid"] for pod in self.cluster.pods("app=app")}

    def is_achieved(self):
        live = {pod["metadata"]["uid"] for pod in self.cluster.pods("app=app") if is_ready(pod)}
        return len(self._hogs - live) == 1


class Suspend(Scenario):
    """A Deployment with two pods."""

    words = ("suspend", "-l", "app=app", "--max-evictions=2")
    most_removed = 2

    def build(self):
        add_nodes(self.cluster, "a")
        self.cluster.add_deployment("app", 2)

    def wanted(self):
        return self.cluster.request("GET", DEPLOYMENT)["spec"]["replicas"]

    def settle(self):
        wait_for(lambda: self.available() == len(self.cluster.pods("app=app")) == self.wanted())

    def restore(self):
        self.put(2, None)

    def put(self, replicas, previous):
        record = previous and '{"by": "ann", "at": "2026-01-01T00:00:00Z"}'
        marks = {"annotations": {SUSPENDED: record}, "labels": {SUSPENDED: previous}}
        patch = {"metadata": marks, "spec": {"replicas": replicas}}
        self.cluster.request("PATCH", f"{DEPLOYMENT}?fieldManager={SUSPEND_MANAGER}", patch)

    def record(self):
        return self.cluster.request("GET", DEPLOYMENT)["metadata"].get("labels", {}).get(SUSPENDED, "")

    def is_achieved(self):
        return self.wanted() == 0 and self.record() == "2" and not self.cluster.pods("app=app")


class Resume(Suspend):
    words = ("resume", "deploy/app")
    most_removed = 0

    def restore(self):
        self.put(0, "2")

    def is_achieved(self):
        return self.wanted() == 2 and not self.record()


class Apply(Scenario):
    """From 4 replicas to 2, with a new profile. The pod on `a` is stranded, and the one on `b` is not."""

    most_removed = 1

    def build(self):
        self.plugins = self.enter_context(PluginNodes(self.cluster, "ab", gpus=1, delays=INSTANT))
        self.folder = Path(self.enter_context(TemporaryDirectory()))
        pool = "{name: vdi, selector: pool=vdi, sharing: {method: time-slicing, replicas: 2}}"
        (self.folder / "pools.yaml").write_text(f"version: 1\npools: [{pool}]")
        self.words = (
            "apply",
            f"--filename={self.folder}/pools.yaml",
            "--mount-delay=0.2s",
            *self.plugins.flags(),
        )

    def restore(self):
        super().restore()
        for name in "ab":
            records = {"annotations": dict.fromkeys((APPLY_ANNOTATION, ROLL_ANNOTATION))}
            self.cluster.request("PATCH", f"/api/v1/nodes/{name}", {"metadata": records})
        self.plugins.reset()
        self.ensure_pod("on-a", "a", annotations={"lab/slice": "3"})
        self.ensure_pod("on-b", "b", annotations={"lab/slice": "0"})

    def settle(self):
        super().settle()
        self.plugins.settle()

    def may_remove(self, pod):
        return pod["metadata"]["name"] == "on-a"

    def is_finished(self, name):
        return self.cluster.node(name)["status"]["allocatable"][GPU] == "2" and not cordoned(
            self.cluster, name
        )

    def is_configured(self):
        return "time-slicing-2" in self.cluster.request("GET", CONFIG_MAP)["data"]

    def is_achieved(self):
        records = str([self.cluster.node(name)["metadata"].get("annotations") for name in "ab"])
        is_closed = '"applying"' not in records and ROLL_ANNOTATION not in records
        return all(map(self.is_finished, "ab")) and is_closed and not self.plugins.faults


class Roll(Apply):
    """Both nodes reboot. `b` is empty, so it goes first."""

    def build(self):
        super().build()
        command, self._rebooted = self.enter_context(reboot_command(self.plugins, self.folder))
        self.words = ("roll", "a", "b", "--reboot", f"--run={command}", *self.plugins.flags())

    def restore(self):
        super().restore()
        self.cluster.request("DELETE", "/api/v1/namespaces/default/pods/on-b")
        self._rebooted_before = len(self._rebooted)

    def is_finished(self, name):
        return name in self._rebooted[self._rebooted_before :] and not cordoned(self.cluster, name)


SCENARIOS = {
    "cordon": Cordon,
    "uncordon": Uncordon,
    "evict": Evict,
    "suspend": Suspend,
    "resume": Resume,
    "drain": Drain,
    "drain-waiting": DrainWaiting,
    "drain-by-delete": DrainByDelete,
    "rebalance": Rebalance,
    "rebalance-cleanup": Cleanup,
    "enforce": Enforce,
    "apply": Apply,
    "roll": Roll,
}
