"""Watch one node and its pods on the API server."""

import asyncio
import contextlib
import time
from collections.abc import Sequence

from gputop.kube.client import ApiClient
from gputop.kube.watch import Watch
from gputop.model.k8s.objects import Node, Pod
from gputop.model.snapshot import SourceState
from gputop.node.sources.polling import SourceHealth
from gputop.util.errors import GputopError


class WatchedNode:
    """One Node and its pods, kept up to date by watches."""

    def __init__(self, api: ApiClient, name: str) -> None:
        self._node = Watch(api, "/api/v1/nodes", Node, params={"fieldSelector": f"metadata.name={name}"})
        self._pods = Watch(api, "/api/v1/pods", Pod, params={"fieldSelector": f"spec.nodeName={name}"})
        self._health = SourceHealth("kubernetes")
        self._list_seconds: float | None = None
        self.tried = asyncio.Event()
        """Set when the first lists have finished, whether or not they succeeded."""

    async def run(self) -> None:
        """List the node and its pods, then watch them until cancelled."""
        started = time.monotonic()
        for watch in (self._pods, self._node):
            with contextlib.suppress(GputopError):  # The watch keeps the error, and tries again.
                await watch.list_once()
        self._list_seconds = time.monotonic() - started
        self.tried.set()
        await asyncio.gather(self._pods.run(), self._node.run())

    def node(self) -> Node | None:
        return next(iter(self._node.items.values()), None)

    def pods(self) -> Sequence[Pod] | None:
        """The node's pods; None until they have been listed.

        They are kept through an outage, since a running pod's UID and name do not change.
        """
        return list(self._pods.items.values()) if self._pods.synced.is_set() else None

    def complete(self) -> bool:
        """Whether `pods` can be trusted to list every pod on the node."""
        return self._pods.error is None and (self.node() is not None or bool(self._pods.items))

    def state(self) -> SourceState:
        """The state of the pod watch.

        The Node is optional: without it the exporter only lacks labels and capacity.
        """
        return self._health.follow([self._pods], self._list_seconds)
