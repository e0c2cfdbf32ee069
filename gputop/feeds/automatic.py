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


SEARCH_SECONDS = 120
"""How often a Prometheus is looked for again, until one is found."""
_CONCURRENT_READS = 8


class AutomaticFeed(DiscoveryFeed):
    """A `DiscoveryFeed` that leaves a large fleet to the cluster's Prometheus, if it finds one.

    It still polls the nodes that Prometheus lacks, and all of them while Prometheus fails. An exporter's own
    reading is newer than its last scrape, so it also polls the nodes in view, and those that an action is
    about to change.
    """

    def __init__(self, cluster: ClusterInformer, settings: PrometheusSettings) -> None:
        super().__init__(cluster)
        self._settings = settings
        self._prometheus: PrometheusFeed | None = None
        self._covered: frozenset[str] = frozenset()
        """The nodes that Prometheus reads."""
        self._scraped: frozenset[str] = frozenset()
        """Those whose gputop exporter it scrapes."""
        self._first: frozenset[str] = frozenset()
        """The nodes that are in view, or that an action is waiting for."""

    async def run(self, store: ReadingStore) -> None:
        await self._cluster.nodes_tried.wait()
        await self._look_for_prometheus(store)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._run_prometheus(store))
            tasks.create_task(super().run(store))

    async def _look_for_prometheus(self, store: ReadingStore) -> None:
        is_large = sum(map(is_gpu_node, self._cluster.nodes.values())) > LARGE_FLEET
        if not (is_large and find_spec("prometheus_api_client")):  # The exporter's image leaves it out.
            return
        from gputop.feeds.prometheus.find import find_prometheus

        if prometheus := await find_prometheus(self._cluster, self._settings, store):
            self._prometheus, self.name, self.has_alerts = prometheus, prometheus.name, True
            # Nobody chose this server, so the nodes that it has too many must not block an action.
            store.keeps_unknown_nodes = False

    async def _run_prometheus(self, store: ReadingStore) -> None:
        while self._prometheus is None:
            await store.clock.sleep(SEARCH_SECONDS)
            await self._look_for_prometheus(store)
        await self._prometheus.run(store)

    async def read(self, store: ReadingStore) -> None:
        if (prometheus := self._prometheus) is not None:
            await (prometheus.refresh(store) if self.tried.is_set() else prometheus.tried.wait())
        await super().read(store)

    async def refresh_nodes(self, store: ReadingStore, nodes: Collection[str]) -> None:
        covered = self._covered.intersection(nodes)
        if self._prometheus and covered:
            await self._prometheus.refresh_nodes(store, covered)
            left = sorted(covered)

            async def read_exporters() -> None:
                while left:
                    await self._read_exporter(left.pop(), store)

            await asyncio.gather(*(read_exporters() for _ in range(_CONCURRENT_READS)))
        await super().refresh_nodes(store, set(nodes) - covered)

    def _discover(self, store: ReadingStore) -> None:
        if (prometheus := self._prometheus) is not None:
            covered = frozenset() if prometheus.error else prometheus.nodes
            first, scraped = store.first_to_read(), prometheus.exporter_nodes
            self._changed |= (covered ^ self._covered) | (first ^ self._first) | (scraped ^ self._scraped)
            self._covered, self._first, self._scraped = covered, first, scraped
            failure = f"The exporters are read one by one, since Prometheus has failed. {prometheus.error}"
            store.note("found prometheus", failure if prometheus.error else None)
        super()._discover(store)

    def _schedule(self, name: str, store: ReadingStore) -> None:
        has_exporter = "exporter" in self._sources[name]
        if not self._is_left_to_prometheus(name):
            super()._schedule(name, store)
        elif has_exporter and name in self._first:
            self._scheduler.add(name)
        else:
            self._scheduler.remove(name)

    def _is_left_to_prometheus(self, name: str) -> bool:
        """A gputop exporter that Prometheus does not scrape tells more than a dcgm-exporter that it does."""
        has_exporter = "exporter" in self._sources.get(name, ())
        return name in self._covered and (name in self._scraped or not has_exporter)

    async def _read_node(self, name: str, store: ReadingStore) -> None:
        if self._is_left_to_prometheus(name):
            await self._read_exporter(name, store)
        else:
            await super()._read_node(name, store)

    async def _read_exporter(self, name: str, store: ReadingStore) -> None:
        """Try for a newer reading than Prometheus has. If that fails, Prometheus's stands."""
        if self._prometheus is None or (pod := self._sources.get(name, {}).get("exporter")) is None:
            return
        with contextlib.suppress(GputopError):
            snapshot = await self._fetch_snapshot(pod, store)
            if isinstance(snapshot, NodeSnapshot) and tells_of_gpus(snapshot):
                store_snapshot(replace(snapshot, node=name), store, self._prometheus.expiry_seconds)

    def _note_forbidden(self, pod: Pod, error: ApiError, store: ReadingStore) -> None:
        if not self._is_left_to_prometheus(pod.spec.node_name):
            super()._note_forbidden(pod, error, store)

    async def backfill(self, store: ReadingStore, node: str) -> None:
        if self._prometheus and node in self._covered:
            await self._prometheus.backfill(store, node)

    async def alerts(self, store: ReadingStore) -> tuple[Alert, ...]:
        return await self._prometheus.alerts(store) if self._prometheus else ()

    def alerts_interval(self, store: ReadingStore) -> float:
        return self._settings.interval

    async def aclose(self) -> None:
        await super().aclose()
        if self._prometheus:
            await self._prometheus.aclose()
