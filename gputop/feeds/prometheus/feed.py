"""The feed that reads from Prometheus."""

import contextlib
import time
from collections import deque
from collections.abc import Awaitable, Collection, Iterator, Sequence

from gputop.feeds.base import Feed
from gputop.feeds.prometheus.batches import MANY_TARGETS, NODES_PER_QUERY, ScrapeTarget, batches
from gputop.feeds.prometheus.client import Prometheus
from gputop.feeds.prometheus.dcgm_series import DcgmSeries
from gputop.feeds.prometheus.firing_alerts import read_alerts
from gputop.feeds.prometheus.gputop_series import GputopSeries
from gputop.feeds.prometheus.graphs import GPUS_PER_QUERY, graph_queries, read_graph, read_pod_graphs
from gputop.feeds.prometheus.query_groups import collect_warnings, gather_queries
from gputop.feeds.store import MAX_SCRAPE_AGE_SECONDS, ReadingStore
from gputop.model.alerts import Alert
from gputop.model.feed_capabilities import PREVIEW
from gputop.util.errors import GputopError
from gputop.util.text import name_list

EXPIRY_SECONDS = MAX_SCRAPE_AGE_SECONDS
FORGET_SECONDS = 600
"""How long a node that has left Prometheus is still shown as stale. Autoscaled nodes never come back."""
REST_FACTOR = 7
"""In a throttled round, each batch is followed by a pause of this many times its CPU time."""
LONGEST_REST_SECONDS = 2
"""Also the pause while keys are being pressed."""
CONCURRENT_BATCHES = 2
"""While somebody waits for a round, the server works on one batch as gputop decodes another."""
BACKGROUND_NODES_PER_QUERY = 10
"""No key is handled while an answer is decoded, so a large fleet's later rounds have smaller batches."""
EXPIRY_SECONDS_PER_TARGET = 0.25
"""A large fleet's first readings must last until its second round has replaced them."""

_SeriesReader = GputopSeries | DcgmSeries


class PrometheusFeed(Feed):
    """A feed that reads gputop's series from Prometheus, or dcgm-exporter's for GPUs that have none."""

    name = "prometheus"
    has_alerts = True

    def __init__(self, prometheus: Prometheus) -> None:
        super().__init__()
        self.prometheus = prometheus
        self._gputop_series, self._dcgm_series = GputopSeries(prometheus), DcgmSeries(prometheus)
        self._targets: dict[_SeriesReader, list[ScrapeTarget]] = {}
        self.expiry_seconds: float = EXPIRY_SECONDS
        self.nodes: frozenset[str] = frozenset()
        """The nodes that had a scrape target in the last round."""
        self.exporter_nodes: frozenset[str] = frozenset()
        """Those whose target is a gputop exporter."""
        self._read_at: dict[str, float] = {}
        self._backfilled: set[str] = set()

    @property
    def clusters(self) -> list[str]:
        """The values of the `cluster` label on the exporters of the last round."""
        return sorted({target.cluster for targets in self._targets.values() for target in targets} - {""})

    def interval(self, store: ReadingStore) -> float:
        return self.prometheus.settings.interval

    async def read(self, store: ReadingStore) -> None:
        await self._read_round(store, throttled=False)

    async def refresh_nodes(self, store: ReadingStore, nodes: Collection[str]) -> None:
        if len(self.nodes) <= NODES_PER_QUERY or not self.nodes.issuperset(nodes):
            await self.refresh(store)
            return
        try:
            await self._read_nodes(nodes, store, throttled=False)
        except GputopError as error:
            self.error = error

    async def run(self, store: ReadingStore) -> None:
        """Read rounds until cancelled.

        The first round runs at full speed. Later ones are throttled, and run alongside any refresh that an
        action asks for.
        """
        await self.refresh(store)
        while True:
            await store.clock.sleep(self.interval(store))
            started = store.clock.monotonic()
            try:
                await self._read_round(store, throttled=True)
            except GputopError as error:
                self.error = error
                for node, reading in list(store.readings.items()):
                    if reading.feed == self.name:
                        store.fail(node, "Prometheus does not answer")
            else:
                self.error = None
                self.expiry_seconds = max(EXPIRY_SECONDS, 3 * (store.clock.monotonic() - started))

    async def _read_round(self, store: ReadingStore, *, throttled: bool) -> None:
        self.prometheus.warnings.clear()
        with collect_warnings() as warnings:
            await self.prometheus.read_clock()
            await self._read_targets(store, throttled)
        self._update_notices(store, sorted(warnings))
        self._forget_departed(store)

    async def find_targets(self, store: ReadingStore) -> None:
        """Find the exporters' scrape targets, and with them `nodes`, `exporter_nodes` and `clusters`."""
        await self.prometheus.read_clock()
        ours = await self._gputop_series.discover_targets(store, self.expiry_seconds)
        await self._keep_targets(store, ours)

    async def _keep_targets(self, store: ReadingStore, ours: list[ScrapeTarget]) -> None:
        theirs = await self._dcgm_series.discover_targets(store)
        self._targets = {self._gputop_series: ours, self._dcgm_series: theirs}
        self.exporter_nodes = frozenset(target.node for target in ours)
        self.nodes = self.exporter_nodes | {target.node for target in theirs}
        self._read_at = {node: self._read_at.get(node, 0) for node in self.nodes}

    async def _read_targets(self, store: ReadingStore, throttled: bool) -> None:
        ours = await self._gputop_series.discover_targets(store, self.expiry_seconds)
        is_large = len(ours) > MANY_TARGETS
        if not self.tried.is_set():
            self.expiry_seconds = max(EXPIRY_SECONDS, EXPIRY_SECONDS_PER_TARGET * len(ours))
        if is_large and store.wants_preview and not self.tried.is_set():
            with contextlib.suppress(GputopError):  # A store may refuse answers this large.
                await _process_result(self._gputop_series.preview(store, self.expiry_seconds), False, store)
        await store.objects_ready()
        await self._keep_targets(store, ours)
        size = BACKGROUND_NODES_PER_QUERY if is_large and throttled else None
        left = deque(
            (reader, batch) for reader, targets in self._targets.items() for batch in batches(targets, size)
        )
        is_long = len(left) > 1

        async def read_batches() -> None:
            while left:
                reader, batch = left.popleft()
                if is_long:
                    await self._read_visible(store, throttled)
                await self._read(reader, batch, store, throttled)

        await gather_queries(*(read_batches() for _ in range(1 if throttled else CONCURRENT_BATCHES)))

    def _forget_departed(self, store: ReadingStore) -> None:
        cutoff = store.clock.monotonic() - FORGET_SECONDS
        for node, reading in list(store.readings.items()):
            if reading.feed == self.name and reading.expires_at < cutoff and node not in self._read_at:
                store.forget(node)
                self._dcgm_series.forget(node)
                self._backfilled.discard(node)

    async def _read_visible(self, store: ReadingStore, throttled: bool) -> None:
        """Read the nodes that are in view or have an alert, so that they need not wait for a long round."""
        cutoff = store.clock.monotonic() - self.interval(store)
        due = {
            node
            for node in store.first_to_read() | store.alerted
            if self._read_at.get(node, cutoff) < cutoff
            and not store.has_newer(node, self.name, self.interval(store))
        }
        self._read_at |= dict.fromkeys(due, store.clock.monotonic())  # No concurrent batch reads them too.
        await self._read_nodes(due, store, throttled)

    async def _read_nodes(self, nodes: Collection[str], store: ReadingStore, throttled: bool) -> None:
        for reader, targets in self._targets.items() if nodes else ():
            for batch in batches(target for target in targets if target.node in nodes):
                await self._read(reader, batch, store, throttled)

    async def _read(
        self, reader: _SeriesReader, batch: Sequence[ScrapeTarget], store: ReadingStore, throttled: bool
    ) -> None:
        await _process_result(reader.read(batch, store, self.expiry_seconds), throttled, store)
        self._read_at |= {target.node: store.clock.monotonic() for target in batch}

    def _update_notices(self, store: ReadingStore, warnings: Sequence[str]) -> None:
        where = self.prometheus.where
        found = [target for targets in self._targets.values() for target in targets]
        clusters = self.clusters
        choose = f"Choose one: --prometheus-selector cluster={''.join(clusters[:1])}"
        store.note(
            "clusters", f"{where} holds {len(clusters)} clusters. {choose}" if len(clusters) > 1 else None
        )
        store.note("warnings", f"{where} may have answered in part: {warnings[0]}" if warnings else None)
        # A node's error is shown with the node, which takes a Node object or an earlier reading.
        listed = store.readings.keys() | (store.cluster.nodes.keys() if store.cluster else set())
        unlisted = sorted((store.errors.keys() & self._read_at.keys()) - listed)
        store.note(
            "unlisted",
            f"{name_list(unlisted)}: no readings: {store.errors[unlisted[0]]}" if unlisted else None,
        )
        empty = not (found or warnings or self._gputop_series.has_cluster_exporter)
        store.note("nothing", f"{where} has no gputop_ or DCGM_ series that match." if empty else None)

    async def alerts(self, store: ReadingStore) -> tuple[Alert, ...]:
        """Return this cluster's firing alerts, worst first, or raise GputopError."""
        series = self._gputop_series
        if series.exporters is None:
            await self.prometheus.read_clock()
            await series.discover_targets(store, self.expiry_seconds)
        await store.objects_ready()
        return await read_alerts(self.prometheus, store, series.exporters or (), series.own_pods)

    async def aclose(self) -> None:
        self.prometheus.close()

    async def backfill(self, store: ReadingStore, node: str) -> None:
        reading = store.readings.get(node)
        if node in self._backfilled or reading is None or reading.capabilities == PREVIEW:
            return
        self._backfilled.add(node)
        store.history.start_pods(node, reading.snapshot.gpus, store.clock.monotonic())
        uuids = [gpu.uuid for gpu in reading.snapshot.gpus]
        try:
            with collect_warnings() as warnings:
                for start in range(0, len(uuids), GPUS_PER_QUERY):
                    batch = uuids[start : start + GPUS_PER_QUERY]
                    for metric, promql in graph_queries(self.prometheus, batch).items():
                        await read_graph(self.prometheus, metric, promql, node, store)
                    await read_pod_graphs(self.prometheus, batch, node, store)
        except GputopError as error:
            self._backfilled.discard(node)
            store.note("history", f"The graphs start empty. {error}")
        else:
            partial = f"The graphs may have gaps. {self.prometheus.where} may have answered in part: "
            store.note("history", partial + min(warnings) if warnings else None)


async def _process_result(query: Awaitable[Iterator[None]], throttled: bool, store: ReadingStore) -> None:
    """Await a query and process its result node by node, yielding in between to keep the TUI responsive."""
    cpu_start = time.process_time()
    steps = await query
    for _ in steps:
        await store.next_turn(0.004 if throttled else 0)
    if throttled:
        rest = REST_FACTOR * (time.process_time() - cpu_start)
        await store.next_turn(
            LONGEST_REST_SECONDS if store.gave_way_lately else min(rest, LONGEST_REST_SECONDS)
        )
