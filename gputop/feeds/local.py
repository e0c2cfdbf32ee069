"""The feed for this machine's GPUs. It reads them as the node exporter does, and does not need root."""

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
    """Return the name of the cluster node that this machine is, or None.

    Cloned machines share a machine ID, so a match on that alone counts only if it is unique.
    """
    nodes = store.cluster.nodes if store.cluster else {}
    machine_id = ""
    with contextlib.suppress(OSError):
        machine_id = Path("/etc/machine-id").read_text().strip()
    for name in (store.settings.exporter.node_name, socket.gethostname().lower()):
        if name in nodes:
            node_machine_id = nodes[name].status.node_info.machine_id
            if (
                name == store.settings.exporter.node_name
                or not (machine_id and node_machine_id)
                or node_machine_id == machine_id
            ):
                return name
    matching = [
        name for name, node in nodes.items() if machine_id and node.status.node_info.machine_id == machine_id
    ]
    return matching[0] if len(matching) == 1 else None


class _NodeObjects:
    """This node and its pods for the `Sampler`, taken from the informer that is already running."""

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
    """A feed that samples the GPUs of this machine."""

    name = "local"

    def __init__(self, advice: str = "") -> None:
        """Create the feed. `advice` is put before the error message when there is no driver."""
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
                name, store.settings, _NodeObjects(store, name), path if usable else None, store.clock
            )
        snapshot = await self._sampler.sample(None if first else store.settings.interval)
        if not snapshot.gpus:
            cause = next(
                (source.error for source in snapshot.sources if source.error), "The driver lists no GPU."
            )
            raise GputopError(self._advice + cause)
        store.put(snapshot, self.name, capabilities=LOCAL)

    async def aclose(self) -> None:
        if self._sampler is not None:
            await self._sampler.aclose()
