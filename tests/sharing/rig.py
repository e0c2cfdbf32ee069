"""Run the simulated nodes together: an exporter on each, the cluster role, and one real API server."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from gputop.cli.connect import build_monitor
from gputop.cli.options import Options
from gputop.kube.related import read_related
from tests.lab.exporter import Exporter
from tests.lab.processes import wait_for
from tests.sharing.modes import Machine

SETTINGS = {"GPUTOP_PODS_UTILIZATION_WINDOW": "2s", "GPUTOP_TARGETS_UTILIZATION_MIN": "0.1"}


class Rig(ExitStack):
    def start(self, tmp_path, cluster, modes):
        self.cluster = cluster
        self.nodes = {name: self.enter_context(Machine(tmp_path, name, cluster)) for name in modes}
        for name, build in modes.items():
            build(self.nodes[name])
            self.nodes[name].apply()
        read = [node for node in self.nodes.values() if node.flags is not None]
        role = Exporter(tmp_path, "--role", "cluster", "--kubeconfig", cluster.kubeconfig, "--interval", "1")
        with ThreadPoolExecutor(2) as pool:
            self.exporters = [self.enter_context(role), *pool.map(_start, read)]
        for node in read:
            wait_for(lambda node=node: _has_read_twice(node), what=f"the exporter of {node.name}")
        self.options = {
            "kubeconfig": str(cluster.kubeconfig),
            "exporter": tuple(exporter.url for exporter in self.exporters),
        }
        self.flags = [
            "--kubeconfig",
            cluster.kubeconfig,
            *(f"--exporter={one.url}" for one in self.exporters),
        ]
        self.fleet, self.related = asyncio.run(self._look())

    async def _look(self):
        async with build_monitor(Options(**self.options)) as monitor:
            fleet = await monitor.settled()
            return fleet, await read_related(monitor.api, list(fleet.all_pods()))


def _start(node):
    return node.start("--interval", "1", *node.flags, env=SETTINGS)


def _has_read_twice(node):
    """Activity is the difference between two readings."""
    snapshot = node.exporter.snapshot()
    assert [source for source in snapshot["sources"] if not source["up"]] == []
    assert len(snapshot["gpus"]) == len(node.cards)
    return all(
        gpu["targets"][0]["covered_seconds"] or (card.mig is not None and not card.activity)
        for gpu, card in zip(snapshot["gpus"], node.cards, strict=True)
    )
