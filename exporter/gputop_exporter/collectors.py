"""The interface of an exporter role, and the node exporter's implementation of it."""

import asyncio
import contextlib
from pathlib import Path
from typing import Protocol

from gputop.kube.client import ApiClient
from gputop.model.settings import Settings
from gputop.model.snapshot import NodeSnapshot, Snapshot
from gputop.node.sampler import Sampler
from gputop.node.sources.api_server import WatchedNode
from gputop.node.sources.kubelet import find_socket
from gputop.util.clock import SYSTEM_CLOCK, Clock
from gputop_exporter.metrics_writer import MetricsWriter
from gputop_exporter.node_metrics import write_node
from gputop_exporter.restart import LibraryWatch


class Collector(Protocol):
    """What an exporter collects and exports: the node, cluster or demo role."""

    async def watch(self) -> None:
        """Run background work, such as API watches, alongside the collection rounds."""

    async def round(self, timeout: float | None) -> Snapshot:
        """Read the sources, waiting no longer than `timeout` for any."""

    def write(self, page: MetricsWriter) -> None:
        """Write the metrics of the last round."""

    async def aclose(self) -> None: ...


async def wait_for(event: asyncio.Event, timeout: float | None) -> None:
    """Wait until the event is set or the timeout passes. A timeout is not an error."""
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), timeout)


class NodeCollector:
    """The `Collector` of the node exporter: this node's GPUs, and the pods that use them."""

    def __init__(
        self, name: str, settings: Settings, api: ApiClient | None, clock: Clock = SYSTEM_CLOCK
    ) -> None:
        self._clock = clock
        options = settings.exporter
        self._library = LibraryWatch(Path(options.proc_root)) if options.restart_without_driver else None
        self._watched_node = WatchedNode(api, name) if api else None
        self._sampler = Sampler(name, settings, self._watched_node, options.pod_resources, clock)
        self._snapshot: NodeSnapshot | None = None

    async def watch(self) -> None:
        if self._watched_node is not None:
            await self._watched_node.run()

    async def round(self, timeout: float | None) -> Snapshot:
        if self._watched_node is not None and self._snapshot is None:
            await wait_for(self._watched_node.tried, timeout)
        # The kubelet may create its socket after we have started.
        if not self._sampler.has_kubelet and (socket := find_socket()):
            self._sampler.use_kubelet(socket)
        self._snapshot = await self._sampler.sample(timeout)
        if self._library is not None:
            watched = self._watched_node
            node, pods = (watched.node(), watched.pods()) if watched else (None, None)
            self._library.check(self._snapshot, node, pods or (), self._clock.monotonic())
        return self._snapshot

    def write(self, page: MetricsWriter) -> None:
        if self._snapshot is not None:
            write_node(page, self._snapshot, self._sampler.tracker.counters)

    async def aclose(self) -> None:
        await self._sampler.aclose()
