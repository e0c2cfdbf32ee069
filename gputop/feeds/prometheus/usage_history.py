"""A period of gputop's series, as the figures that a report is made of."""

import asyncio
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from gputop.feeds.prometheus.client import Prometheus, Series
from gputop.feeds.prometheus.increase import CounterRange, increase_by_step
from gputop.feeds.prometheus.sessions import POD_GROUPING, exported_label, pod_key
from gputop.model.metrics import PREFIX

MAX_STEPS = 42
STEPS_PER_QUERY = 7
"""Small queries stay within a server's limits on samples and time."""
MAX_PROBES = 2100

ByStep = dict[int, float]
PodKey = tuple[str, str]


@dataclass(frozen=True)
class Period:
    """`count` stretches of `step` seconds. Stretch 0 is the oldest."""

    end: int
    step: int
    count: int

    @classmethod
    def ending(cls, end: float, seconds: float) -> "Period":
        """The length is rounded up to whole minutes."""
        whole = 60 * math.ceil(seconds / 60)
        most = max(min(MAX_STEPS, whole // 600), 1)
        count = next(n for n in range(most, 0, -1) if whole % n == 0)
        return cls(int(end), whole // count, count)

    @property
    def seconds(self) -> int:
        return self.step * self.count

    @property
    def start(self) -> int:
        return self.end - self.seconds

    @property
    def probe(self) -> int:
        """How often it is looked whether there is data."""
        return 60 * math.ceil(self.seconds / MAX_PROBES / 60)


class SeriesKey(NamedTuple):
    """What a counter is of. A card's own counters are read by `uuid` alone."""

    uuid: str = ""
    namespace: str = ""
    pod: str = ""
    mig: str = ""
    state: str = ""


@dataclass
class UsageHistory:
    period: Period
    slice_seconds: dict[SeriesKey, ByStep]
    pod_busy_seconds: dict[SeriesKey, ByStep]
    card_busy_seconds: dict[SeriesKey, ByStep]
    card_observed_seconds: dict[SeriesKey, ByStep]
    card_joules: dict[SeriesKey, ByStep]
    card_present_seconds: dict[str, ByStep]
    replicas: dict[str, ByStep]
    slices_held: ByStep
    """The mean over the part of a stretch that has data."""
    slices_active: ByStep
    pods: dict[PodKey, dict[str, str]]
    """The labels of `pod_info`."""
    peak_memory_bytes: dict[PodKey, float]
    longest_quiet_seconds: dict[PodKey, float]
    oom_kills: dict[PodKey, float] | None
    """None without the cluster role."""
    verdicts: dict[str, list[float]]
    """By target: 1 or 0 at each probe at which it was judged."""
    probes_with_data: set[int]
    node_probes: dict[str, int]
    """At how many probes each node had readings: 0 for one that only the cluster role knows."""
    clusters: list[str]
    demo: bool


def label_name(key: str) -> str:
    """As the exporter spells a pod label."""
    return "label_" + re.sub(r"\W", "_", key, flags=re.ASCII)


class UsageHistoryReader:
    def __init__(self, prometheus: Prometheus, period: Period) -> None:
        self._prometheus = prometheus
        self._period = period
        self._turns = asyncio.Semaphore(4)

    async def read(self) -> UsageHistory:
        period, pick = self._period, self._pick
        span, grid = f"[{period.step}s]", f"[{period.step}s:{min(period.probe, period.step)}s]"
        cards = await self._by_card(f"group by (uuid) (last_over_time({pick('gpu_info')}{span}))")
        counters = await asyncio.gather(
            self._counter("pod_gpu_slice_seconds_total", cards),
            self._counter("pod_gpu_busy_seconds_total", cards),
            self._counter("gpu_busy_seconds_total", {}),
            self._counter("gpu_observed_seconds_total", {}),
            self._counter("gpu_energy_joules_total", {}),
        )
        slices = f"sum by (uuid) (max by (uuid, state) ({pick('gpu_slices')}))"
        seen = f"group by (uuid) ({pick('gpu_info')})"
        builds = await self._stretches(
            f"group by (cluster, demo) (max_over_time({pick('build_info')}{span}))"
        )
        present = await self._by_card(
            f"count_over_time(({seen}){grid}) / scalar(count_over_time(vector(1){grid}))"
        )
        info = await self._stretches(f"max_over_time({pick('pod_info')}{span})")
        return UsageHistory(
            period,
            *counters,
            card_present_seconds={
                uuid: {number: share * period.step for number, share in shares.items()}
                for uuid, shares in present.items()
            },
            replicas=await self._by_card(f"avg_over_time(({slices} > 0){grid})"),
            slices_held=await self._mean_slices("active|idle|unknown", grid),
            slices_active=await self._mean_slices("active", grid),
            pods={pod_key(one.labels): one.labels for one in sorted(info, key=lambda one: one.points[-1][0])},
            peak_memory_bytes=await self._peak("pod_gpu_memory_used_bytes"),
            longest_quiet_seconds=await self._peak("pod_gpu_quiet_seconds"),
            oom_kills=await self._oom_kills(),
            verdicts=await self._verdicts(),
            probes_with_data={
                int(at) for one in await self._probes(f"group({pick('gpu_info')})") for at, _ in one.points
            },
            node_probes=await self._node_probes(),
            clusters=sorted({one.labels.get("cluster", "") for one in builds} - {""}),
            demo=any(one.labels.get("demo") == "true" for one in builds),
        )

    def _pick(self, name: str, *matchers: str) -> str:
        return self._prometheus.select(PREFIX + name, *matchers)

    async def _stretches(self, promql: str) -> list[Series]:
        """The value at the end of each stretch. A series may come in several pieces."""
        period = self._period

        async def piece(first: int) -> list[Series]:
            last = min(first + STEPS_PER_QUERY, period.count)
            async with self._turns:
                return await self._prometheus.query_range(
                    promql,
                    period.start + (first + 1) * period.step,
                    period.start + last * period.step,
                    period.step,
                )

        pieces = await asyncio.gather(*map(piece, range(0, period.count, STEPS_PER_QUERY)))
        return [series for found in pieces for series in found]

    def _numbered(self, series: Series) -> Iterator[tuple[int, float]]:
        for at, value in series.points:
            if math.isfinite(value):
                yield round((at - self._period.start) / self._period.step) - 1, value

    async def _probes(self, promql: str) -> list[Series]:
        period = self._period
        return await self._prometheus.query_range(
            promql, period.start + period.probe, period.end, period.probe
        )

    async def _counter(self, name: str, cards: dict[str, ByStep]) -> dict[SeriesKey, ByStep]:
        """`cards` tells when each was read. A pod that comes after that has counted from 0."""
        span = f"{self._pick(name)}[{self._period.step}s]"
        results = await asyncio.gather(
            self._stretches(f"min_over_time({span})"),
            self._stretches(f"last_over_time({span})"),
            self._stretches(f"increase({span}) and resets({span}) > 0"),
        )
        lowest, last, over_resets = (
            {
                (labels, number): value
                for series in found
                for labels in [frozenset(pair for pair in series.labels.items() if pair[0] != "__name__")]
                for number, value in self._numbered(series)
            }
            for found in results
        )
        series_keys = {labels: _series_key(dict(labels)) for labels in {labels for labels, _ in last}}
        runs: dict[SeriesKey, dict[int, list[CounterRange]]] = defaultdict(lambda: defaultdict(list))
        for key, value in last.items():
            runs[series_keys[key[0]]][key[1]].append(
                CounterRange(lowest.get(key, value), value, over_resets.get(key))
            )

        def absent_in(series_key: SeriesKey) -> int | None:
            first = min(runs[series_key])
            return max((number for number in cards.get(series_key.uuid, ()) if number < first), default=None)

        return {
            series_key: increase_by_step(stretches, absent_in(series_key))
            for series_key, stretches in runs.items()
        }

    async def _mean_slices(self, states: str, grid: str) -> ByStep:
        slices = self._pick("gpu_slices", f'state=~"{states}"')
        found = await self._stretches(f"avg_over_time(sum(max by (uuid, state) ({slices})){grid})")
        return {number: value for series in found for number, value in self._numbered(series)}

    async def _by_card(self, promql: str) -> dict[str, ByStep]:
        found: dict[str, ByStep] = defaultdict(dict)
        for series in await self._stretches(promql):
            found[series.labels.get("uuid", "")].update(self._numbered(series))
        return dict(found)

    async def _peak(self, name: str) -> dict[PodKey, float]:
        promql = f"max by ({POD_GROUPING}) (max_over_time({self._pick(name)}[{self._period.step}s]))"
        peaks: dict[PodKey, float] = {}
        for series in await self._stretches(promql):
            key = pod_key(series.labels)
            for _, value in self._numbered(series):
                peaks[key] = max(peaks.get(key, 0), value)
        return peaks

    async def _oom_kills(self) -> dict[PodKey, float] | None:
        """The counter misses a kill before its first scrape, and the timestamps one between two probes."""
        counted = await self._counter("pod_oom_kills_total", {})
        stamps = self._pick("pod_last_oom_kill_timestamp_seconds")
        times: dict[PodKey, set[float]] = defaultdict(set)
        for series in await self._probes(f"max_over_time({stamps}[{self._period.probe}s])"):
            times[pod_key(series.labels)].update(at for _, at in series.points if at > self._period.start)
        kills = {
            (series_key.namespace, series_key.pod): float(round(sum(gains.values())))
            for series_key, gains in counted.items()
        }
        kills |= {key: max(len(moments), kills.get(key, 0)) for key, moments in times.items() if moments}
        return kills or None

    async def _verdicts(self) -> dict[str, list[float]]:
        def cards(name: str, *matchers: str) -> str:
            return f"max by (uuid) ({self._pick(name, *matchers)})"

        value = cards("gpu_target_value", 'target="utilization"')
        least = cards("gpu_threshold", 'name="utilization"', 'bound="min"')
        sessions = cards("gpu_target_met", 'target="sessions"')
        queries = {
            "utilization": f"avg({value}) > bool avg({least} and {value})",
            "sessions": f"min({sessions})",
            "oom": "min({})".format(self._pick("cluster_target_met", 'target="oom"')),
            "scheduling": "min({})".format(self._pick("cluster_target_met", 'target="scheduling"')),
        }
        return {
            name: [met for series in await self._probes(promql) for _, met in series.points]
            for name, promql in queries.items()
        }

    async def _node_probes(self) -> dict[str, int]:
        period = self._period
        grid = f"[{period.step}s:{min(period.probe, period.step)}s]"

        def nodes(name: str) -> str:
            return f"group by (node, exported_node) ({self._pick(name)})"

        async def count(promql: str) -> dict[str, int]:
            counts: dict[str, int] = defaultdict(int)
            for series in await self._stretches(f"count_over_time(({promql}){grid})"):
                counts[exported_label(series.labels, "node")] += int(sum(value for _, value in series.points))
            return counts

        return dict.fromkeys(await count(nodes("node_info")), 0) | await count(nodes("gpu_info"))


def _series_key(labels: dict[str, str]) -> SeriesKey:
    return SeriesKey(labels.get("uuid", ""), *pod_key(labels), labels.get("mig", ""), labels.get("state", ""))
