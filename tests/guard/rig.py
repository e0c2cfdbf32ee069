"""A guard on the real control plane, with simulated GPUs."""

import asyncio
from contextlib import asynccontextmanager, suppress

from msgspec.structs import replace

from gputop.guard.guard import Guard
from gputop.guard.modes import policy_modes
from gputop.settings import settings_from
from tests.actions.rig import QUICK, Cards, connected, node_names
from tests.lab.processes import eventually

GUARD_LEASE = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/gputop-guard"
LOST = {"up": False, "error": "GPU is lost"}
SHORT_WAITS = {
    "faults": {"evict_after": "1ms", "recovered_after": "1ms"},
    "placement": {"clear_after": "1ms"},
    "idle": {"warning": "1ms"},
}


class NodeCards(Cards):
    """`by_node` has facts of one node's GPU."""

    def __init__(self, cluster):
        super().__init__(cluster)
        self.by_node = {}

    def snapshot(self, node, pods):
        snapshot = super().snapshot(node, pods)
        return replace(snapshot, gpus=(replace(snapshot.gpus[0], **self.by_node.get(node, {})),))


class Running:
    """A guard's decisions and what it has said."""

    def __init__(self):
        self.decisions, self.said = [], []

    def has(self, **fields):
        return [each for each in self.decisions if all(getattr(each, k) == v for k, v in fields.items())]

    async def decides(self, count=1, **fields):
        def is_there():
            assert not self.task.done(), self.task.result()
            assert len(self.has(**fields)) >= count, (self.decisions, self.said)
            return True

        await eventually(is_there)
        return self.has(**fields)


@asynccontextmanager
async def guarding(cluster, cards, act, settings=None, *, publish=False, **connection):
    """Run a guard in this process, and stop it cleanly at the end of the block."""
    running = Running()
    async with connected(cluster, **cards.exporters, **connection) as monitor:
        own = settings_from({"guard": SHORT_WAITS | (settings or {})}, "test").guard
        monitor.settings = replace(monitor.settings, guard=own)
        running.guard = Guard(
            monitor,
            policy_modes(monitor.settings, [act] if act else []),
            publish=publish,
            on_decision=running.decisions.append,
            tell=running.said.append,
            timeouts=QUICK,
        )
        running.task = asyncio.create_task(running.guard.run())
        try:
            yield running
        finally:
            running.task.cancel()
            with suppress(asyncio.CancelledError):
                await running.task


def cordoned_nodes(cluster):
    return {name for name in node_names(cluster) if cluster.node(name)["spec"].get("unschedulable")}


def warnings(cluster):
    items = cluster.request("GET", "/api/v1/events?fieldSelector=source=gputop-guard")["items"]
    return {(item["reason"], item["involvedObject"]["name"]): item for item in items}
