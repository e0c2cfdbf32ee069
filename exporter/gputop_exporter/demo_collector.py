"""The exporter of a simulated fleet, for trying out rules and dashboards."""

from collections.abc import Callable

from gputop.model.snapshot import NodeSnapshot, Snapshot
from gputop.node.attribution.counters import Counters
from gputop_exporter.cluster_collector import ClusterCollector
from gputop_exporter.metrics_writer import MetricsWriter
from gputop_exporter.node_metrics import write_node


class DemoCollector:
    """A `Collector` that exports the cluster metrics and every node's metrics of a simulated fleet at once.

    `/snapshot` serves the named node, or else the first one.
    """

    def __init__(
        self, read: Callable[[], list[tuple[NodeSnapshot, Counters]]], cluster: ClusterCollector, node: str
    ) -> None:
        self._read = read
        self._cluster = cluster
        self._node = node
        self._nodes: list[tuple[NodeSnapshot, Counters]] = []

    async def watch(self) -> None:
        await self._cluster.watch()

    async def round(self, timeout: float | None) -> Snapshot:
        await self._cluster.round(timeout)
        self._nodes = self._read()
        return next(
            (snapshot for snapshot, _ in self._nodes if snapshot.node == self._node), self._nodes[0][0]
        )

    def write(self, page: MetricsWriter) -> None:
        self._cluster.write(page)
        for snapshot, counters in self._nodes:
            write_node(page, snapshot, counters)

    async def aclose(self) -> None:
        """Do nothing, since nothing is open."""
