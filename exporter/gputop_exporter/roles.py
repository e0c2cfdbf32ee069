"""What the server needs of a role, and the node role."""

import asyncio
import contextlib
from typing import Protocol

from gputop.kube.client import ApiClient
from gputop.model.settings import Settings
from gputop.model.snapshot import NodeSnapshot, Snapshot
from gputop.node.sampler import Sampler
from gputop.node.sources.api_server import WatchedNode
from gputop.node.sources.kubelet import find_socket
from gputop_exporter.metrics_writer import MetricsWriter
from gputop_exporter.node_metrics import write_node


class Role(Protocol):
    async def watch(self) -> None:
        """Whatever runs beside the rounds."""

    async def round(self, timeout: float | None) -> Snapshot:
        """Read the sources, waiting no longer than `timeout` for any."""

    def write(self, page: MetricsWriter) -> None:
        """The metrics of the last round."""

    async def aclose(self) -> None: ...


async def wait_for(event: asyncio.Event, timeout: float | None) -> None:
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), timeout)


class NodeRole:
    def __init__(self, name: str, settings: Settings, api: ApiClient | None) -> None:
        self._objects = WatchedNode(api, name) if api else None
        self._sampler = Sampler(name, settings, self._objects, settings.exporter.pod_resources)
        self._snapshot: NodeSnapshot | None = None

    async def watch(self) -> None:
        if self._objects is not None:
            await self._objects.run()

    async def round(self, timeout: float | None) -> Snapshot:
        if self._objects is not None and self._snapshot is None:
            await wait_for(self._objects.tried, timeout)
        # The kubelet may make its socket after we have started.
        if not self._sampler.has_kubelet and (socket := find_socket()):
            self._sampler.use_kubelet(socket)
        self._snapshot = await self._sampler.sample(timeout)
        return self._snapshot

    def write(self, page: MetricsWriter) -> None:
        if self._snapshot is not None:
            write_node(page, self._snapshot, self._sampler.tracker.counters)

    async def aclose(self) -> None:
        await self._sampler.aclose()
