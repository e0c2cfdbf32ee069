"""Find the events of a past period in the exporters' series and in `ALERTS`."""

import asyncio
import contextlib
import math
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise, starmap
from typing import NamedTuple, get_args

from gputop.feeds.prometheus.batches import ScrapeTarget, any_of, batches
from gputop.feeds.prometheus.client import Prometheus, Series
from gputop.feeds.prometheus.decode import as_exported, kill_of
from gputop.feeds.prometheus.exact_range import query_at_times
from gputop.feeds.prometheus.firing_alerts import alert_of, alert_starts
from gputop.feeds.prometheus.gputop_series import GputopSeries
from gputop.feeds.prometheus.past_objects import cordon_of
from gputop.feeds.prometheus.query_groups import gather_queries
from gputop.feeds.prometheus.session_usage import exported_label
from gputop.feeds.store import ReadingStore
from gputop.model import fleet_events
from gputop.model.fleet import FleetEvent
from gputop.model.metrics import PREFIX
from gputop.model.readings import Xid
from gputop.model.snapshot import Gpu
from gputop.model.xids import XidClass, xid_class
from gputop.util.exposition import Sample
from gputop.util.times import aligned_times

_STEPS = 720
"""A period is searched in this many steps. Of one series' events within a step, only the last is found."""
_STEPS_PER_QUERY = 180
_LEAST_STEP_SECONDS = 5
_SCRAPE_DELAY_SECONDS = 90
"""An event near the end of the period is scraped after it."""
MAX_CLOSE_LOOKS = 200
"""How many steps' own samples are read, to time a cordon or a full GPU. Each takes a query."""


class Coverage(NamedTuple):
    """When, and in which clusters, gputop's exporters were scraped during a period."""

    times: set[float]
    """The end of each step that has a scrape."""
    step: int
    clusters: list[str]
    demo: bool


class EventSearch:
    """The queries for one period. Each has the time of an event as its value."""

    def __init__(self, prometheus: Prometheus, start: float, end: float, slots: asyncio.Semaphore) -> None:
        self._prometheus, self._start, self._end, self._slots = prometheus, start, end, slots
        self._step = step = max(math.ceil((end - start) / _STEPS), _LEAST_STEP_SECONDS)
        self.is_cut_short = False
        """Whether older events were left out, since there are too many."""
        self._times = aligned_times(start, end + step + _SCRAPE_DELAY_SECONDS, step)

    def _select(self, name: str, *matchers: str) -> str:
        return self._prometheus.select(PREFIX + name, *matchers)

    def _in_step(self, function: str, name: str, *matchers: str) -> str:
        return f"{function}({self._select(name, *matchers)}[{self._step}s])"

    async def _series(self, promql: str) -> list[Series]:
        return await query_at_times(self._prometheus, promql, self._times, _STEPS_PER_QUERY, self._slots)

    async def _moments(self, promql: str) -> list[Sample]:
        """Return a sample for each distinct value in the period."""
        return [
            as_exported(Sample("", labels, value))
            for labels, points in await self._series(f"{promql} >= {self._start} <= {self._end}")
            for value in {value for _, value in points}
        ]

    async def _timestamps(self, name: str, build: Callable[[Sample], FleetEvent]) -> list[FleetEvent]:
        events = []
        for sample in await self._moments(self._in_step("max_over_time", name)):
            with contextlib.suppress(KeyError, ValueError):  # A label was dropped.
                events.append(build(sample))
        return events

    async def dated_events(self) -> list[FleetEvent]:
        """Return the XIDs, the kills and the actions. Only an XID may have its pods yet."""
        found = await gather_queries(
            self._xids(),
            self._timestamps("pod_last_oom_kill_timestamp_seconds", lambda each: _kill(each, for_vram=False)),
            self._timestamps("pod_last_vram_kill_timestamp_seconds", lambda each: _kill(each, for_vram=True)),
            self._timestamps("action_timestamp_seconds", _action),
            self._timestamps(
                "node_cordon_timestamp_seconds",
                lambda each: fleet_events.cordon_event(each.labels["node"], cordon_of(each)),
            ),
            self._changes_of_state(),
        )
        return [event for events in found for event in events]

    async def _xids(self) -> list[FleetEvent]:
        last_seen = f"max by (uuid, xid) ({self._select('gpu_xid_last_timestamp_seconds')})"
        dated_pods = f"{self._select('gpu_xid_pod_info')} * on (uuid, xid) group_left () {last_seen}"
        pods: dict[tuple[str, str, float], set[str]] = {}
        probes = f"[{self._step}s:{max(self._step // 8, _LEAST_STEP_SECONDS)}s]"
        for _, labels, at in await self._moments(f"max_over_time(({dated_pods}){probes})"):
            key = labels.get("uuid", ""), labels.get("xid", ""), at
            pods.setdefault(key, set()).add(f"{labels.get('namespace')}/{labels.get('pod')}")

        def build(sample: Sample) -> FleetEvent:
            _, labels, at = sample
            code, concerned = int(labels["xid"]), sorted(pods.get((labels["uuid"], labels["xid"], at), ()))
            kind = next(
                (each for each in get_args(XidClass) if each == labels.get("class")), xid_class(code, {})
            )
            xid = Xid(code=code, kind=kind, last_seen=at, pods=tuple(concerned))
            return fleet_events.xid_event(
                labels["node"], Gpu(uuid=labels["uuid"], index=int(labels.get("gpu", -1))), xid
            )

        return await self._timestamps("gpu_xid_last_timestamp_seconds", build)

    async def _samples_around(self, name: str, hits: Iterable[tuple[float, str]]) -> list[Series]:
        """Return a metric's stored samples in some steps. A hit is the end of a step and a `node` label."""
        nodes_by_step: dict[float, set[str]] = {}
        for at, node in hits:
            nodes_by_step.setdefault(at, set()).add(node)
        looks = [
            (at, any_of("node", (target.key for target in batch)))
            for at in sorted(nodes_by_step, reverse=True)
            for batch in batches(ScrapeTarget(node, node) for node in nodes_by_step[at])
        ]
        self.is_cut_short |= len(looks) > MAX_CLOSE_LOOKS

        async def look(at: float, nodes: str) -> list[Series]:
            async with self._slots:
                seconds = self._step + _SCRAPE_DELAY_SECONDS
                return await self._prometheus.query_samples(self._select(name, nodes), seconds, at)

        found = await gather_queries(*starmap(look, looks[:MAX_CLOSE_LOOKS]))
        return [series for each in found for series in each]

    async def _changes_of_state(self) -> list[FleetEvent]:
        """Return each cordon and uncordon, at the first scrape that showed it."""
        window = f"{self._select('node_unschedulable')}[{self._step + _SCRAPE_DELAY_SECONDS}s]"
        changed = await self._series(f"max_over_time({window}) > min_over_time({window})")
        # A change stays in the window for a while, so a look now and then finds them all.
        stride = max(_SCRAPE_DELAY_SECONDS // 3 // self._step, 1)
        hits = ((at, labels.get("node", "")) for labels, points in changed for at, _ in points[::stride])
        changes = {
            (at, exported_label(labels, "node"), state)
            for labels, points in await self._samples_around("node_unschedulable", hits)
            for (_, before), (at, state) in pairwise(points)
            if state != before
        }
        return [
            fleet_events.schedulable_event(at, node, schedulable=not state) for at, node, state in changes
        ]

    async def pressure_sightings(self, node: str) -> set[tuple[str, int]]:
        """Return the node and the time of the first reading of each spell of a full or saturated GPU."""
        sharers = f"count by (uuid) ({self._in_step('last_over_time', 'pod_gpu_slices')})"
        unshared = self._in_step("last_over_time", "gpu_info", 'sharing="none"')

        async def spells(name: str, least: float, condition: str) -> set[tuple[str, int]]:
            timers = (
                f"({self._in_step('max_over_time', name)} > {least} <= time() - {self._start}) {condition}"
            )
            hits = (
                (at, labels.get("node", ""))
                for labels, points in await self._series(timers)
                if node in ("", exported_label(labels, "node"))
                for at, _ in self._firsts(points)
            )
            return {
                (exported_label(labels, "node"), math.ceil(at))
                for labels, points in await self._samples_around(name, hits)
                for (_, before), (at, seconds) in pairwise([(0.0, 0.0), *points])
                if before <= least < seconds
            }

        full, saturated = await gather_queries(
            spells(
                "gpu_nearly_full_seconds", 0, f"unless on (uuid) ({sharers} == 1 and on (uuid) {unshared})"
            ),
            spells("gpu_saturated_seconds", fleet_events.SATURATED_SECONDS, f"and on (uuid) {sharers} > 1"),
        )
        return full | saturated

    def _firsts(self, points: list[tuple[float, float]]) -> Iterator[tuple[float, float]]:
        """Yield the first point of each unbroken run."""
        for before, point in pairwise([(0.0, 0.0), *points]):
            if point[0] - before[0] > self._step:
                yield point

    async def alerts(self, store: ReadingStore) -> list[FleetEvent]:
        """Return the alerts that began in the period. `store` is a scratch one, with its clock at the end."""
        stopped = self._prometheus.stopped_at(self._end)
        series = GputopSeries(stopped)
        await series.discover_targets(store, 0)
        starts, _ = await alert_starts(stopped, series.exporters or (), None, self._step)
        events = []
        for labels, points in await self._series(starts):
            # The value is 0 where the evaluator does not record when an alert began.
            began = {since for _, since in points if since} or {at for at, _ in self._firsts(points)}
            events += [
                fleet_events.alert_event(alert_of(Sample("", labels, at), series.own_pods), at)
                for at in began
                if self._start <= at <= self._end
            ]
        return events

    async def coverage(self) -> Coverage:
        found = await self._series(
            " or ".join(
                f"group by (cluster, demo) ({self._in_step('last_over_time', name)})"
                for name in ("build_info", "node_exporter_info")
            )
        )
        return Coverage(
            times={at for series in found for at, _ in series.points},
            step=self._step,
            clusters=sorted({series.labels.get("cluster", "") for series in found} - {""}),
            demo=any(series.labels.get("demo") == "true" for series in found),
        )


def _kill(sample: Sample, *, for_vram: bool) -> FleetEvent:
    return fleet_events.kill_event(kill_of(sample), for_vram=for_vram)


def _action(sample: Sample) -> FleetEvent:
    labels = sample.labels
    message = labels.get("message", "") + (fleet_events.BY + labels["user"] if "user" in labels else "")
    return fleet_events.action_event(
        sample.value, labels["action"], labels["subject"], labels.get("node", ""), message
    )
