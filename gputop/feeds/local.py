"""This machine's cards, read as the exporter reads them, and without root."""

import contextlib
import os
import socket
from collections.abc import Sequence
from pathlib import Path

from gputop.feeds.base import Feed
from gputop.feeds.store import ReadingStore
from gputop.model.feed_capabilities import LOCAL
from gputop.model.k8s.objects import Node, Pod
from gputop.node.sampler import Sampler
from gputop.node.sources.kubelet import find_socket
from gputop.util.errors import GputopError


def this_node(store: ReadingStore) -> str | None:
    """The node that this machine is. Clones share a machine id, so it counts only where it is unique."""
    nodes = store.cluster.nodes if store.cluster else {}
    machine = ""
    with contextlib.suppress(OSError):
        machine = Path("/etc/machine-id").read_text().strip()
    for name in (store.settings.exporter.node_name, socket.gethostname().lower()):
        if name in nodes:
            theirs = nodes[name].status.node_info.machine_id
            if name == store.settings.exporter.node_name or not (machine and theirs) or theirs == machine:
                return name
    same = [name for name, node in nodes.items() if machine and node.status.node_info.machine_id == machine]
    return same[0] if len(same) == 1 else None


class _Objects:
    """This node's part of the cluster that the screen watches anyway."""

    def __init__(self, store: ReadingStore, name: str) -> None:
        self._store = store
        self._name = name

    def node(self) -> Node | None:
        return self._store.objects_of(self._name)[0]

    def pods(self) -> Sequence[Pod] | None:
        return self._store.objects_of(self._name)[1]

    def complete(self) -> bool:
        return self._store.objects_of(self._name)[2]

    def state(self) -> None:
        return None


class LocalFeed(Feed):
    name = "local"

    def __init__(self, advice: str = "") -> None:
        """`advice` goes before the error when there is no driver."""
        super().__init__()
        self._advice = advice
        self._sampler: Sampler | None = None

    async def read(self, store: ReadingStore) -> None:
        await store.objects_ready()
        first = self._sampler is None
        if self._sampler is None:
            options = store.settings.exporter
            name = this_node(store) or options.node_name or socket.gethostname()
            path = options.pod_resources or find_socket()
            usable = path and (options.pod_resources or os.access(path, os.W_OK))
            self._sampler = Sampler(
                name, store.settings, _Objects(store, name), path if usable else None, store.clock
            )
        snapshot = await self._sampler.sample(None if first else store.settings.interval)
        if not snapshot.gpus:
            cause = next(
                (source.error for source in snapshot.sources if source.error), "The driver lists no card."
            )
            raise GputopError(self._advice + cause)
        store.put(snapshot, self.name, capabilities=LOCAL)

    async def aclose(self) -> None:
        if self._sampler is not None:
            await self._sampler.aclose()
