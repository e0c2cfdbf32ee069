"""Find the events of a past period in the exporters' series and in `ALERTS`."""

import asyncio
import contextlib
import math
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple, get_args

from gputop.feeds.prometheus.client import Prometheus, Series
from gputop.feeds.prometheus.decode import as_exported, kill_of
from gputop.feeds.prometheus.exact_range import query_at_times
from gputop.feeds.prometheus.firing_alerts import alert_of, alert_starts
from gputop.feeds.prometheus.gputop_series import GputopSeries
from gputop.feeds.prometheus.past_objects import cordon_of
from gputop.feeds.prometheus.query_groups import gather_queries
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
_COARSEST_STATE_SECONDS = 60
"""A cordon that is timed less closely than this could not be matched with its Event."""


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
        self._probe = min(step, max(15, step // 8))
        self._times = aligned_times(start, end + step + _SCRAPE_DELAY_SECONDS, step)

    def _select(self, name: str, *matchers: str) -> str:
        return self._prometheus.select(PREFIX + name, *matchers)

    def _in_steps(self, function: str, expression: str) -> str:
        return f"{function}(({expression})[{self._step}s:{self._probe}s])"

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
        for sample in await self._moments(f"max_over_time({self._select(name)}[{self._step}s])"):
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
            self._changes_of_state(schedulable=False),
            self._changes_of_state(schedulable=True),
        )
        return [event for events in found for event in events]

    async def _xids(self) -> list[FleetEvent]:
        last_seen = f"max by (uuid, xid) ({self._select('gpu_xid_last_timestamp_seconds')})"
        dated_pods = f"{self._select('gpu_xid_pod_info')} * on (uuid, xid) group_left () {last_seen}"
        pods: dict[tuple[str, str, float], set[str]] = {}
        for _, labels, at in await self._moments(self._in_steps("max_over_time", dated_pods)):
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

    async def _changes_of_state(self, *, schedulable: bool) -> list[FleetEvent]:
        if self._probe > _COARSEST_STATE_SECONDS:
            return []
        state, now = self._select("node_unschedulable"), int(not schedulable)
        changed = f"timestamp({state}) and {state} == {now} and {state} offset {self._probe}s != {now}"
        return [
            fleet_events.schedulable_event(at, labels.get("node", ""), schedulable=schedulable)
            for _, labels, at in await self._moments(self._in_steps("min_over_time", changed))
        ]

    async def pressure_sightings(self) -> set[tuple[str, int]]:
        """Return the node and the time of the first reading of each spell of a full or saturated GPU."""
        sharers = f"count by (uuid) ({self._select('pod_gpu_slices')})"
        unshared = self._select("gpu_info", 'sharing="none"')

        def spells(name: str, condition: str) -> str:
            timer = self._select(name)
            began = f"timestamp({timer}) - {timer} >= {self._start}"
            return self._in_steps("min_over_time", f"timestamp({timer}) and {began} and {timer} {condition}")

        found = await gather_queries(
            self._series(
                spells(
                    "gpu_nearly_full_seconds",
                    f"> 0 unless on (uuid) ({sharers} == 1 and on (uuid) {unshared})",
                )
            ),
            self._series(
                spells(
                    "gpu_saturated_seconds",
                    f">= {fleet_events.SATURATED_SECONDS} and on (uuid) {sharers} > 1",
                )
            ),
        )
        return {
            (as_exported(Sample("", labels, 0)).labels.get("node", ""), math.ceil(seen_at))
            for labels, points in (series for each in found for series in each)
            for _, seen_at in self._firsts(points)
        }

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
        starts, _ = await alert_starts(stopped, series.exporters or (), None)
        events = []
        for labels, points in await self._series(self._in_steps("max_over_time", starts)):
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
                f"group by (cluster, demo) (last_over_time({self._select(name)}[{self._step}s]))"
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
