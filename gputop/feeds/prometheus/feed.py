"""Readings from Prometheus: gputop's own series where a node has them, else dcgm-exporter's."""

import time
from collections.abc import Awaitable, Iterator, Sequence

from gputop.feeds.base import Feed
from gputop.feeds.prometheus.batches import ScrapeTarget, batches
from gputop.feeds.prometheus.client import Prometheus
from gputop.feeds.prometheus.dcgm_series import DcgmSeries
from gputop.feeds.prometheus.gputop_series import GputopSeries
from gputop.feeds.prometheus.graphs import GPUS_PER_QUERY, graph_queries, read_graph
from gputop.feeds.store import ReadingStore
from gputop.util.clock import Clock
from gputop.util.errors import GputopError

EXPIRY_SECONDS = 150
"""Two and a half of Prometheus's default scrape intervals."""
FORGET_SECONDS = 600
"""How long a node that Prometheus no longer has stays as stale. An autoscaler's nodes never come back."""
REST_FACTOR = 7
"""For a screen, each piece of work is followed by a rest of this many times its CPU time."""

_Kind = GputopSeries | DcgmSeries


class PrometheusFeed(Feed):
    name = "prometheus"

    def __init__(self, prometheus: Prometheus) -> None:
        super().__init__()
        self.prometheus = prometheus
        self._gputop_series, self._dcgm_series = GputopSeries(prometheus), DcgmSeries(prometheus)
        self._targets: dict[_Kind, list[ScrapeTarget]] = {}
        self._expiry_seconds: float = EXPIRY_SECONDS
        self._read_at: dict[str, float] = {}
        self._graphed: set[str] = set()

    def interval(self, store: ReadingStore) -> float:
        return self.prometheus.settings.interval

    async def read(self, store: ReadingStore) -> None:
        await self._round(store, gently=False)

    async def run(self, store: ReadingStore) -> None:
        """The first round is as quick as can be. Later ones go gently, beside any that an action asks for."""
        await self.refresh(store)
        while True:
            await store.clock.sleep(self.interval(store))
            started = store.clock.monotonic()
            try:
                await self._round(store, gently=True)
            except GputopError as error:
                self.error = error
                for node in list(store.readings):
                    store.fail(node, "Prometheus does not answer")
            else:
                self.error = None
                self._expiry_seconds = max(EXPIRY_SECONDS, 3 * (store.clock.monotonic() - started))

    async def _round(self, store: ReadingStore, *, gently: bool) -> None:
        self.prometheus.warnings.clear()
        ours = await self._gputop_series.survey(store, self._expiry_seconds)
        await store.objects_ready()
        self._targets = {self._gputop_series: ours, self._dcgm_series: await self._dcgm_series.survey(store)}
        every = [(kind, batch) for kind, targets in self._targets.items() for batch in batches(targets)]
        self._read_at = {
            target.node: self._read_at.get(target.node, 0)
            for targets in self._targets.values()
            for target in targets
        }
        for kind, batch in every:
            if len(every) > 1:
                await self._read_visible(store, gently)
            await self._read(kind, batch, store, gently)
        self._note(store)
        self._forget_departed(store)

    def _forget_departed(self, store: ReadingStore) -> None:
        before = store.clock.monotonic() - FORGET_SECONDS
        for node, reading in list(store.readings.items()):
            if reading.feed == self.name and reading.expires_at < before and node not in self._read_at:
                store.forget(node)
                self._dcgm_series.forget(node)
                self._graphed.discard(node)

    async def _read_visible(self, store: ReadingStore, gently: bool) -> None:
        """A round of a large fleet takes long, and what is on screen does not wait for it."""
        before = store.clock.monotonic() - self.interval(store)
        if due := {node for node in store.visible if self._read_at.get(node, before) < before}:
            for kind, targets in self._targets.items():
                for batch in batches(target for target in targets if target.node in due):
                    await self._read(kind, batch, store, gently)

    async def _read(
        self, kind: _Kind, batch: Sequence[ScrapeTarget], store: ReadingStore, gently: bool
    ) -> None:
        await _work_through(kind.read(batch, store, self._expiry_seconds), gently, store.clock)
        self._read_at |= {target.node: store.clock.monotonic() for target in batch}

    def _note(self, store: ReadingStore) -> None:
        where, warnings = self.prometheus.where, sorted(self.prometheus.warnings)
        found = [target for targets in self._targets.values() for target in targets]
        clusters = sorted({target.cluster for target in found} - {""})
        choose = f"Choose one: --prometheus-selector cluster={''.join(clusters[:1])}"
        store.note(
            "clusters", f"{where} holds {len(clusters)} clusters. {choose}" if len(clusters) > 1 else None
        )
        store.note(
            "warnings", f"{where} may have answered in part: {warnings[0][:200]}" if warnings else None
        )
        empty = not found and not self._gputop_series.has_cluster_role
        store.note("nothing", f"{where} has no gputop_ or DCGM_ series that match." if empty else None)

    async def aclose(self) -> None:
        self.prometheus.close()

    async def backfill(self, store: ReadingStore, node: str) -> None:
        if node in self._graphed or node not in store.readings:
            return
        self._graphed.add(node)
        uuids = [gpu.uuid for gpu in store.readings[node].snapshot.gpus]
        try:
            for start in range(0, len(uuids), GPUS_PER_QUERY):
                for figure, promql in graph_queries(
                    self.prometheus, uuids[start : start + GPUS_PER_QUERY]
                ).items():
                    await read_graph(self.prometheus, figure, promql, node, store)
        except GputopError as error:
            self._graphed.discard(node)
            store.note("history", f"The graphs start empty. {error}")
        else:
            store.note("history", None)


async def _work_through(asking: Awaitable[Iterator[None]], gently: bool, clock: Clock) -> None:
    """Between any two steps the screen gets its turn, so that keys stay quick."""
    mark = time.process_time()
    steps = await asking
    for _ in steps:
        await clock.sleep(0.004 if gently else 0)
    if gently:
        await clock.sleep(min(REST_FACTOR * (time.process_time() - mark), 2))
