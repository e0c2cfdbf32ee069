"""The feed that is used when none is given: the exporters' pods, and on a large fleet its Prometheus."""

import asyncio
import contextlib
from collections.abc import Collection
from importlib.util import find_spec
from typing import TYPE_CHECKING

from msgspec.structs import replace

from gputop.feeds.discovery import LARGE_FLEET, DiscoveryFeed, tells_of_gpus
from gputop.feeds.exporter import store_snapshot
from gputop.feeds.informer import ClusterInformer
from gputop.feeds.store import ReadingStore
from gputop.kube.errors import ApiError
from gputop.model.alerts import Alert
from gputop.model.inventory import is_gpu_node
from gputop.model.k8s.objects import Pod
from gputop.model.settings import PrometheusSettings
from gputop.model.snapshot import NodeSnapshot
from gputop.util.errors import GputopError

if TYPE_CHECKING:
    from gputop.feeds.prometheus.feed import PrometheusFeed


class AutomaticFeed(DiscoveryFeed):
    """A `DiscoveryFeed` that leaves a large fleet to the cluster's Prometheus, if it finds one.

    It still polls the nodes that Prometheus lacks, and all of them while Prometheus fails. An exporter's own
    reading is newer than its last scrape, so it also polls the nodes in view, and those that an action is
    about to change.
    """

    def __init__(self, cluster: ClusterInformer, settings: PrometheusSettings) -> None:
        super().__init__(cluster)
        self._settings = settings
        self._found: PrometheusFeed | None = None
        self._covered: frozenset[str] = frozenset()
        """The nodes that Prometheus reads."""
        self._visible: frozenset[str] = frozenset()

    async def run(self, store: ReadingStore) -> None:
        cluster = self._cluster
        await cluster.nodes_tried.wait()
        is_large = sum(map(is_gpu_node, cluster.nodes.values())) > LARGE_FLEET
        if is_large and find_spec("prometheus_api_client"):  # The exporter's image leaves it out.
            from gputop.feeds.prometheus.find import find_prometheus

            self._found = await find_prometheus(cluster, self._settings, store)
        if self._found is None:
            await super().run(store)
            return
        self.name, self.has_alerts = self._found.name, True
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._found.run(store))
            tasks.create_task(super().run(store))

    async def read(self, store: ReadingStore) -> None:
        if (found := self._found) is not None:
            await (found.refresh(store) if self.tried.is_set() else found.tried.wait())
        await super().read(store)

    async def refresh_nodes(self, store: ReadingStore, nodes: Collection[str]) -> None:
        covered = self._covered.intersection(nodes)
        if self._found and covered:
            await self._found.refresh_nodes(store, covered)
            await asyncio.gather(*(self._read_exporter(name, store) for name in covered))
        await super().refresh_nodes(store, set(nodes) - covered)

    def _discover(self, store: ReadingStore) -> None:
        if (found := self._found) is not None:
            covered = frozenset() if found.error else found.nodes
            self._changed |= (covered ^ self._covered) | (store.visible ^ self._visible)
            self._covered, self._visible = covered, store.visible
            failure = f"The exporters are read one by one, since Prometheus has failed. {found.error}"
            store.note("found prometheus", failure if found.error else None)
        super()._discover(store)

    def _schedule(self, name: str, store: ReadingStore) -> None:
        has_exporter = "exporter" in self._sources[name]
        if not self._is_left_to_prometheus(name):
            super()._schedule(name, store)
        elif has_exporter and name in self._visible:
            self._scheduler.add(name)
        else:
            self._scheduler.remove(name)

    def _is_left_to_prometheus(self, name: str) -> bool:
        """A gputop exporter that Prometheus does not scrape tells more than a dcgm-exporter that it does."""
        if self._found is None or name not in self._covered:
            return False
        return name in self._found.exporter_nodes or "exporter" not in self._sources.get(name, ())

    async def _read_node(self, name: str, store: ReadingStore) -> None:
        if self._is_left_to_prometheus(name):
            await self._read_exporter(name, store)
        else:
            await super()._read_node(name, store)

    async def _read_exporter(self, name: str, store: ReadingStore) -> None:
        """Try for a newer reading than Prometheus has. If that fails, nothing is missing."""
        if self._found is None or (pod := self._sources.get(name, {}).get("exporter")) is None:
            return
        with contextlib.suppress(GputopError):
            snapshot = await self._fetch_snapshot(pod, store)
            if isinstance(snapshot, NodeSnapshot) and tells_of_gpus(snapshot):
                store_snapshot(replace(snapshot, node=name), store, self._found.expiry_seconds)

    def _note_forbidden(self, pod: Pod, error: ApiError, store: ReadingStore) -> None:
        if not self._is_left_to_prometheus(pod.spec.node_name):
            super()._note_forbidden(pod, error, store)

    async def backfill(self, store: ReadingStore, node: str) -> None:
        if self._found and node in self._covered:
            await self._found.backfill(store, node)

    async def alerts(self, store: ReadingStore) -> tuple[Alert, ...]:
        return await self._found.alerts(store) if self._found else ()

    def alerts_interval(self, store: ReadingStore) -> float:
        return self._settings.interval

    async def aclose(self) -> None:
        await super().aclose()
        if self._found:
            await self._found.aclose()
