"""What the server needs of a role, and the node role."""

import asyncio
import contextlib
from typing import Protocol

from gputop.kube.client import Api
from gputop.model.settings import Settings
from gputop.model.snapshot import NodeSnapshot, Snapshot
from gputop.node.kubelet import find_socket
from gputop.node.objects import WatchedNode
from gputop.node.sampler import Sampler
from gputop_exporter.node_metrics import write_node
from gputop_exporter.page import Page


class Role(Protocol):
    async def watch(self) -> None:
        """Whatever runs beside the rounds."""

    async def round(self, patience: float | None) -> Snapshot:
        """Read the sources, waiting no longer than `patience` for any."""

    def write(self, page: Page) -> None:
        """The metrics of the last round."""

    async def aclose(self) -> None: ...


async def wait_for(event: asyncio.Event, patience: float | None) -> None:
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), patience)


class NodeRole:
    def __init__(self, name: str, settings: Settings, api: Api | None) -> None:
        self._objects = WatchedNode(api, name) if api else None
        self._sampler = Sampler(name, settings, self._objects, settings.exporter.pod_resources)
        self._snapshot: NodeSnapshot | None = None

    async def watch(self) -> None:
        if self._objects is not None:
            await self._objects.run()

    async def round(self, patience: float | None) -> Snapshot:
        if self._objects is not None and self._snapshot is None:
            await wait_for(self._objects.tried, patience)
        # The kubelet may make its socket after we have started.
        if not self._sampler.has_kubelet and (socket := find_socket()):
            self._sampler.use_kubelet(socket)
        self._snapshot = await self._sampler.sample(patience)
        return self._snapshot

    def write(self, page: Page) -> None:
        if self._snapshot is not None:
            write_node(page, self._snapshot, self._sampler.accountant.counters)

    async def aclose(self) -> None:
        await self._sampler.aclose()
