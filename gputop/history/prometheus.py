"""The past as Prometheus, or a compatible store, has it."""

import asyncio
import math
from statistics import median

from msgspec.structs import replace

from gputop.feeds.informer import unknown_verdict
from gputop.feeds.node_views import NodeViews
from gputop.feeds.prometheus.client import Prometheus
from gputop.feeds.prometheus.feed import EXPIRY_SECONDS, PrometheusFeed
from gputop.feeds.prometheus.past_events import EventSearch
from gputop.feeds.prometheus.past_objects import PastObjects, read_past_objects
from gputop.feeds.prometheus.past_readings import read_last_seen, read_node_readings, read_scrape_intervals
from gputop.feeds.prometheus.query_groups import collect_warnings, gather_queries
from gputop.feeds.prometheus.usage_history import Period, UsageHistory, read_usage
from gputop.feeds.store import ReadingStore
from gputop.feeds.summary import cluster_verdicts, fleet_events, node_notices
from gputop.history.past import Past, Sighting, Span, Timeline, describe_gaps, past_fleet
from gputop.history.timeline import select_events
from gputop.model.fleet import Fleet, FleetEvent, NodeView
from gputop.model.fleet_events import newest_first, ongoing_pressure, with_pods
from gputop.model.settings import Settings
from gputop.model.snapshot import NodeSnapshot
from gputop.util.clock import StoppedClock
from gputop.util.errors import GputopError
from gputop.util.times import local_time

MAX_LOOKUPS = 200
"""How many events get their pods. Each takes a query."""
_LEAST_MAX_AGE_SECONDS = 10


def _max_age(interval: float | None) -> float:
    """Return the age beyond which a reading no longer stands for a time: two scrapes were missed."""
    return min(max(2.5 * interval, _LEAST_MAX_AGE_SECONDS), EXPIRY_SECONDS) if interval else EXPIRY_SECONDS


class PrometheusPast(Past):
    """The past in the series of gputop's exporters, or of dcgm-exporter. Nothing is read from the cluster."""

    source = "prometheus"

    def __init__(self, prometheus: Prometheus, settings: Settings, context: str) -> None:
        self._prometheus, self._settings, self._context = prometheus, settings, context
        self.where = prometheus.where
        self._slots = asyncio.Semaphore(4)

    async def span(self) -> Span:
        if self._prometheus.now() is None:
            await self._prometheus.read_clock()
        if (now := self._prometheus.now()) is None:
            raise GputopError(f"{self.where} does not tell its time. Check the address.")
        return Span(None, now)

    async def reading_interval(self, at: float) -> float:
        intervals = await read_scrape_intervals(self._prometheus, at)
        return median(intervals.values()) if intervals else await super().reading_interval(at)

    async def _max_age_in(self, start: float, end: float) -> float:
        """Return `_max_age` for the node that is scraped least often."""
        intervals = await read_scrape_intervals(self._prometheus, end) or await read_scrape_intervals(
            self._prometheus, start
        )
        return _max_age(max(intervals.values(), default=None))

    async def usage(self, period: Period) -> UsageHistory:
        return await read_usage(self._prometheus, period)

    def _store_at(self, at: float) -> ReadingStore:
        return ReadingStore(self._settings, None, StoppedClock(at))

    async def fleet_at(self, at: float) -> Fleet:
        store, feed = self._store_at(at), PrometheusFeed(self._prometheus.stopped_at(at))
        await feed.read(store)
        self._check_one_cluster(feed.clusters)
        intervals = await read_scrape_intervals(self._prometheus, at)
        readings = [
            _judged_stale(view, at, intervals.get(view.name)) for view in NodeViews(store).current(at)[0]
        ]
        # If no node was scraped, Prometheus was probably down, and the cluster exporter's series are as old.
        was_down = all(view.stale for view in readings)
        objects = await read_past_objects(
            feed.prometheus, at, _max_age(max(intervals.values(), default=None) if was_down else None)
        )
        try:
            alerts, alerts_error = await feed.alerts(store), ""
        except GputopError as error:
            alerts, alerts_error = None, f"The alerts of that time cannot be read. {error}"
        views = objects.nodes | {
            view.name: _with_objects(view, objects.nodes.get(view.name)) for view in readings
        }
        nodes, verdicts = list(views.values()), cluster_verdicts(store)
        if not objects.nodes:  # The cluster exporter's last verdicts are too old, if it has any.
            verdicts = [
                unknown_verdict(each, "the cluster exporter was not scraped then") for each in verdicts
            ]
        store.note("nothing", self._what_is_missing(at, objects, has_nodes=bool(nodes)))
        snapshots = (store.cluster_snapshot, *(view.snapshot for view in nodes))
        moment = Fleet(
            now=at,
            past=self.source,
            context=self._context,
            demo=any(snapshot and snapshot.demo for snapshot in snapshots),
            pods_complete=False,
            pending=objects.pending,
            targets=tuple(verdicts),
            events=tuple(newest_first(fleet_events(store, nodes, at))),
            notices=(*store.notices.values(), *node_notices(nodes)),
            alerts=alerts,
            alerts_error=alerts_error,
        )
        return past_fleet(moment, nodes, self._settings.targets)

    def _check_one_cluster(self, clusters: list[str]) -> None:
        """The present tells clusters apart by their nodes' UIDs. The past has no nodes to compare with."""
        if len(clusters) > 1:
            raise GputopError(
                f"{self.where} holds {len(clusters)} clusters. "
                f"Choose one: --prometheus-selector cluster={clusters[0]}"
            )

    def _what_is_missing(self, at: float, objects: PastObjects, *, has_nodes: bool) -> str:
        if not has_nodes:
            return f"{self.where} has no gputop_ or DCGM_ series for {local_time(at)}."
        if not objects.nodes:
            return "Node state and Pending pods are unknown: the cluster exporter was not scraped then."
        return "" if objects.has_pods else "Restarts are unknown: the cluster exporter was an older one."

    async def readings(self, node: str, times: range) -> list[NodeSnapshot | None]:
        if not times:
            return []
        max_age = await self._max_age_in(times[0], times[-1])
        readings = await read_node_readings(self._prometheus, node, times, self._slots)
        return [each if each and each.age_seconds <= max_age else None for each in readings]

    async def last_seen(self, name: str, before: float) -> list[Sighting]:
        found = await read_last_seen(self._prometheus, name, before)
        return [Sighting(pod, math.ceil(at)) for pod, at in found.items()]

    async def events(self, start: float, end: float, node: str = "") -> Timeline:
        search = EventSearch(self._prometheus, start, end, self._slots)
        with collect_warnings() as warnings:
            coverage = await search.coverage()
            self._check_one_cluster(coverage.clusters)
            found = [*await search.dated_events(), *await search.alerts(self._store_at(end))]
            events = newest_first(select_events(found, start, end, node))
            sightings = sorted(await search.pressure_sightings(node), key=lambda sighting: -sighting[1])
            events[:MAX_LOOKUPS] = await gather_queries(*map(self._with_pods, events[:MAX_LOOKUPS]))
            spells = await gather_queries(*(self._pressure(*each) for each in sightings[:MAX_LOOKUPS]))
        covered = (edge for step_end in coverage.times for edge in (step_end - coverage.step, step_end))
        gaps = describe_gaps(covered, start, end, max(coverage.step, await self._max_age_in(start, end)))
        caveats = [f"{self.where} may have answered in part: {min(warnings)}"] if warnings else []
        if len(events) > MAX_LOOKUPS:
            caveats.append(
                f"Only the newest {MAX_LOOKUPS} events have their pods. Ask about a shorter period."
            )
        if search.is_cut_short or len(sightings) > MAX_LOOKUPS:
            caveats.append(
                "Older cordons and full or saturated GPUs are left out. Ask about a shorter period."
            )
        events += (event for each in spells for event in each)
        return Timeline(select_events(events, start, end, node), gaps, coverage.demo, caveats)

    async def _view_at(self, node: str, at: int) -> tuple[NodeView, float | None]:
        """Return the node's last reading before `at`, and the time of that reading."""
        [snapshot] = await read_node_readings(self._prometheus, node, range(at, at + 1), self._slots)
        return NodeView(name=node, snapshot=snapshot), at - snapshot.age_seconds if snapshot else None

    async def _with_pods(self, event: FleetEvent) -> FleetEvent:
        if event.pods_complete or not event.node or event.at is None:
            return with_pods(event, None, None)
        return with_pods(event, *await self._view_at(event.node, int(event.at)))

    async def _pressure(self, node: str, at: int) -> list[FleetEvent]:
        view, read_at = await self._view_at(node, at)
        return ongoing_pressure(view, read_at) if read_at is not None else []


def _judged_stale(view: NodeView, at: float, interval: float | None) -> NodeView:
    """A live view must allow for any scrape interval. A past one knows it, and can be stricter."""
    is_old = view.read_at is not None and at - view.read_at > _max_age(interval)
    return replace(view, stale=True) if is_old else view


def _with_objects(reading: NodeView, objects: NodeView | None) -> NodeView:
    if objects is None:
        return reading
    return replace(
        reading,
        node=objects.node,
        pods=objects.pods,
        pods_complete=objects.pods_complete,
        rebuilt=objects.rebuilt,
    )
