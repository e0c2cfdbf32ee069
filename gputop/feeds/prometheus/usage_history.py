"""Query gputop's series in Prometheus over a past period, for the usage report."""

import asyncio
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from gputop.feeds.prometheus.client import Prometheus, Series
from gputop.feeds.prometheus.exact_range import OFFSET, query_at_times
from gputop.feeds.prometheus.increase import CounterRange, increase_by_step
from gputop.feeds.prometheus.query_groups import gather_queries
from gputop.feeds.prometheus.session_usage import POD_GROUPING, exported_label, pod_key
from gputop.model.metrics import PREFIX
from gputop.util.times import aligned_times

MAX_STEPS = 42
STEPS_PER_QUERY = 7
"""Small queries stay within a server's limits on samples and time."""
MAX_PROBES = 2100

ByStep = dict[int, float]
PodKey = tuple[str, str]
_LabelSet = frozenset[tuple[str, str]]


@dataclass(frozen=True)
class Period:
    """A time range that ends at `end`, divided into `count` steps of `step` seconds. Step 0 is the oldest."""

    end: int
    step: int
    count: int

    @classmethod
    def ending(cls, end: float, seconds: float) -> "Period":
        """Return the period of `seconds` that ends at `end`, with its length rounded up to whole minutes."""
        whole = 60 * math.ceil(seconds / 60)
        most = max(min(MAX_STEPS, whole // 600), 1)
        count = next(n for n in range(most, 0, -1) if whole % n == 0)
        return cls(int(end), whole // count, count)

    def around(self, first: float, last: float) -> "Period":
        """Return the part of this period from `first` to `last`, widened to whole minutes."""
        if first <= self.start:
            minutes = math.ceil((min(last, self.end) - self.start) / 60)
            return Period.ending(self.start + 60 * max(minutes, 1), 60 * max(minutes, 1))
        end = min(last, self.end)
        return Period.ending(end, max(end - first, 60))

    @property
    def step_ends(self) -> range:
        return range(self.start + self.step, self.end + 1, self.step)

    @property
    def seconds(self) -> int:
        return self.step * self.count

    @property
    def start(self) -> int:
        return self.end - self.seconds

    @property
    def probe(self) -> int:
        """The probe interval: the seconds between the points at which data and verdicts are sampled."""
        return 60 * math.ceil(self.seconds / MAX_PROBES / 60)


class SeriesKey(NamedTuple):
    """The labels that identify a counter's series. A GPU's own counters have only `uuid`."""

    uuid: str = ""
    namespace: str = ""
    pod: str = ""
    mig: str = ""
    state: str = ""


class GpuPlace(NamedTuple):
    """What a GPU is and where it is. Each is empty if it is unknown."""

    node: str = ""
    model: str = ""


@dataclass
class UsageHistory:
    """The usage of GPUs and pods over a period, from which a report is built."""

    period: Period
    slice_seconds: dict[SeriesKey, ByStep]
    pod_busy_seconds: dict[SeriesKey, ByStep]
    card_busy_seconds: dict[SeriesKey, ByStep]
    card_observed_seconds: dict[SeriesKey, ByStep]
    card_joules: dict[SeriesKey, ByStep]
    card_present_seconds: dict[str, ByStep]
    replicas: dict[str, ByStep]
    slices_held: ByStep
    """The mean number of slices held, over the part of each step that has data."""
    slices_active: ByStep
    pods: dict[PodKey, dict[str, str]]
    """The labels of `pod_info`."""
    peak_memory_bytes: dict[PodKey, float]
    longest_quiet_seconds: dict[PodKey, float]
    oom_kills: dict[PodKey, float] | None
    """OOM kills by pod. None without the cluster exporter."""
    verdicts: dict[str, list[float]]
    """By target: 1 (met) or 0 (missed) for each probe at which it had a verdict."""
    probes_with_data: set[int]
    node_probes: dict[str, int]
    """By node, the number of probes with readings. It is 0 if only the cluster exporter knows the node."""
    clusters: list[str]
    demo: bool
    gpus: dict[str, GpuPlace] = field(default_factory=dict)
    """By UUID."""
    pools: dict[str, str] = field(default_factory=dict)
    """By node, for the nodes whose pool is known. It is empty for one that is in none."""
    peak_memory_by_gpu: dict[SeriesKey, float] = field(default_factory=dict)
    asked: Period | None = None
    """The period that was asked for, if `period` is only the part of it that has data."""


def label_name(key: str) -> str:
    """Return the Prometheus label name under which the exporter publishes a pod label."""
    return "label_" + re.sub(r"\W", "_", key, flags=re.ASCII)


async def period_with_data(prometheus: Prometheus, period: Period) -> Period:
    """Cut a period down to the minutes from its first sample to its last.

    Totals depend a little on where the steps fall. Cut like this, every period that holds the same data has
    the same steps.
    """
    slots = asyncio.Semaphore(4)

    async def times_with_data(times: range) -> list[float]:
        window = f"[{times.step * 1000 - 1}ms]"  # Stores differ on whether a window has its first instant.
        terms = (
            f"group(last_over_time({prometheus.select(PREFIX + name)}{window}{OFFSET}))"
            for name in ("gpu_info", "node_info")
        )
        found = (
            await query_at_times(prometheus, " or ".join(terms), times, MAX_PROBES, slots) if times else []
        )
        return [at for series in found for at, _ in series.points]

    async def minutes_before(step_end: float) -> list[float]:
        return await times_with_data(aligned_times(step_end - period.step, step_end + 59, 60))

    if not (steps := await times_with_data(period.step_ends)):
        return period
    early, late = await gather_queries(minutes_before(min(steps)), minutes_before(max(steps)))
    return period.around(min(early, default=period.start) - 60, max(late, default=period.end))


async def read_usage(prometheus: Prometheus, asked: Period) -> UsageHistory:
    """Read the usage in the part of a period that has data."""
    await prometheus.read_clock()
    usage = await UsageHistoryReader(prometheus, await period_with_data(prometheus, asked)).read()
    usage.asked = asked
    return usage


class UsageHistoryReader:
    """A reader that runs the range queries for one period and builds its `UsageHistory`."""

    def __init__(self, prometheus: Prometheus, period: Period) -> None:
        self._prometheus = prometheus
        self._period = period
        self._query_slots = asyncio.Semaphore(4)
        self._span = f"[{period.step}s]{OFFSET}"
        """Follows a selector, to give its samples in one step."""
        self._grid = f"[{period.step}s:{min(period.probe, period.step)}s]{OFFSET}"
        """Follows an expression, to give its value at each probe in one step."""

    async def read(self) -> UsageHistory:
        period, select, span, grid = self._period, self._select, self._span, self._grid
        await self._prometheus.read_clock()
        places, gpus = await self._gpus()
        held, pod_busy, busy, observed, joules = await gather_queries(
            self._counter("pod_gpu_slice_seconds_total", gpus),
            self._counter("pod_gpu_busy_seconds_total", gpus),
            self._counter("gpu_busy_seconds_total", {}),
            self._counter("gpu_observed_seconds_total", {}),
            self._counter("gpu_energy_joules_total", {}),
        )
        # From every sample, since a GPU that is there for minutes may fall between two probes.
        replicas = f"avg by (uuid) (sum without (state) (avg_over_time({select('gpu_slices')}{span})) > 0)"
        seen = f"group by (uuid) ({select('gpu_info')})"
        builds = await self._query_steps(
            f"group by (cluster, demo) (max_over_time({select('build_info')}{span}))"
        )
        present = await self._by_gpu(
            f"count_over_time(({seen}){grid}) / scalar(count_over_time(vector(1){grid}))"
        )
        info = await self._query_steps(f"max_over_time({select('pod_info')}{span})")
        peak_memory = await self._peak("pod_gpu_memory_used_bytes")
        return UsageHistory(
            period,
            slice_seconds=held,
            pod_busy_seconds=pod_busy,
            card_busy_seconds=busy,
            card_observed_seconds=observed,
            card_joules=joules,
            card_present_seconds={
                uuid: {number: share * period.step for number, share in shares.items()}
                for uuid, shares in present.items()
            },
            replicas=await self._by_gpu(replicas),
            slices_held=await self._mean_slices("active|idle|unknown"),
            slices_active=await self._mean_slices("active"),
            pods={
                pod_key(series.labels): series.labels
                for series in sorted(info, key=lambda series: series.points[-1][0])
            },
            peak_memory_bytes=highest_by_pod(peak_memory),
            longest_quiet_seconds=highest_by_pod(await self._peak("pod_gpu_quiet_seconds")),
            oom_kills=await self._oom_kills(),
            verdicts=await self._verdicts(),
            probes_with_data={
                int(at)
                for series in await self._query_probes(f"group({select('gpu_info')}{OFFSET})")
                for at, _ in series.points
            },
            node_probes=await self._node_probes(),
            clusters=sorted({series.labels.get("cluster", "") for series in builds} - {""}),
            demo=any(series.labels.get("demo") == "true" for series in builds),
            gpus=places,
            pools=await self._pools(),
            peak_memory_by_gpu=peak_memory,
        )

    async def _latest_last(self, name: str, labels: str) -> list[Series]:
        """Return the values of some labels of an info metric. The ones that it had last come last."""
        promql = (
            f"group by (node, exported_node, {labels}) (last_over_time({self._select(name)}{self._span}))"
        )
        return sorted(await self._query_steps(promql), key=lambda series: series.points[-1][0])

    async def _gpus(self) -> tuple[dict[str, GpuPlace], dict[str, ByStep]]:
        """Return each GPU's node and model, and the steps in which it was scraped."""
        places: dict[str, GpuPlace] = {}
        steps: dict[str, ByStep] = defaultdict(dict)
        for series in await self._latest_last("gpu_info", "uuid, model"):
            uuid = series.labels.get("uuid", "")
            model = series.labels.get("model") or places.get(uuid, GpuPlace()).model  # A lost GPU has none.
            places[uuid] = GpuPlace(exported_label(series.labels, "node"), model)
            steps[uuid].update(self._numbered(series))
        return places, dict(steps)

    async def _pools(self) -> dict[str, str]:
        return {
            exported_label(series.labels, "node"): exported_label(series.labels, "pool")
            for series in await self._latest_last("node_inventory_info", "pool, exported_pool")
        }

    def _select(self, name: str, *matchers: str) -> str:
        return self._prometheus.select(PREFIX + name, *matchers)

    async def _query_steps(self, promql: str) -> list[Series]:
        """Evaluate a query at the end of each step. A series may be returned in several pieces."""
        times = self._period.step_ends
        return await query_at_times(self._prometheus, promql, times, STEPS_PER_QUERY, self._query_slots)

    def _numbered(self, series: Series) -> Iterator[tuple[int, float]]:
        """Yield the step number and value of each finite point."""
        for at, value in series.points:
            if math.isfinite(value):
                yield round((at - self._period.start) / self._period.step) - 1, value

    async def _query_probes(self, promql: str) -> list[Series]:
        """Evaluate a query at each probe."""
        period = self._period
        times = range(period.start + period.probe, period.end + 1, period.probe)
        return await query_at_times(self._prometheus, promql, times, MAX_PROBES, self._query_slots)

    async def _counter(self, name: str, gpus: dict[str, ByStep]) -> dict[SeriesKey, ByStep]:
        """Return a counter's increase in each step, by series.

        `gpus` has the steps in which each GPU was scraped. A pod's counter that first appears after one of
        those started at 0.
        """
        span = self._select(name) + self._span
        results = await gather_queries(
            self._query_steps(f"min_over_time({span})"),
            self._query_steps(f"last_over_time({span})"),
            self._query_steps(f"increase({span}) and resets({span}) > 0"),
        )
        lowest, last, over_resets = map(self._by_labels_and_step, results)
        series_keys = {labels: _series_key(dict(labels)) for labels in {labels for labels, _ in last}}
        ranges: dict[SeriesKey, dict[int, list[CounterRange]]] = defaultdict(lambda: defaultdict(list))
        for key, value in last.items():
            labels, number = key
            ranges[series_keys[labels]][number].append(
                CounterRange(lowest.get(key, value), value, over_resets.get(key))
            )

        def absent_in(series_key: SeriesKey) -> int | None:
            first = min(ranges[series_key])
            return max((number for number in gpus.get(series_key.uuid, ()) if number < first), default=None)

        return {
            series_key: increase_by_step(steps, absent_in(series_key)) for series_key, steps in ranges.items()
        }

    def _by_labels_and_step(self, results: list[Series]) -> dict[tuple[_LabelSet, int], float]:
        """Index the points by their series' labels, without the metric name, and by step number."""
        values = {}
        for series in results:
            labels = frozenset(pair for pair in series.labels.items() if pair[0] != "__name__")
            for number, value in self._numbered(series):
                values[labels, number] = value
        return values

    async def _mean_slices(self, states: str) -> ByStep:
        slices = self._select("gpu_slices", f'state=~"{states}"')
        found = await self._query_steps(f"avg_over_time(sum(max by (uuid, state) ({slices})){self._grid})")
        return {number: value for series in found for number, value in self._numbered(series)}

    async def _by_gpu(self, promql: str) -> dict[str, ByStep]:
        found: dict[str, ByStep] = defaultdict(dict)
        for series in await self._query_steps(promql):
            found[series.labels.get("uuid", "")].update(self._numbered(series))
        return dict(found)

    async def _peak(self, name: str) -> dict[SeriesKey, float]:
        promql = f"max by (uuid, {POD_GROUPING}) (max_over_time({self._select(name)}{self._span}))"
        peaks: dict[SeriesKey, float] = {}
        for series in await self._query_steps(promql):
            key = _series_key(series.labels)
            for _, value in self._numbered(series):
                peaks[key] = max(peaks.get(key, 0), value)
        return peaks

    async def _oom_kills(self) -> dict[PodKey, float] | None:
        """Return the OOM kills of each pod: the larger of the counts from the counter and the timestamps.

        The counter misses a kill before its first scrape, and the timestamps miss one between two probes.
        """
        counted = await self._counter("pod_oom_kills_total", {})
        stamps = self._select("pod_last_oom_kill_timestamp_seconds")
        times: dict[PodKey, set[float]] = defaultdict(set)
        for series in await self._query_probes(f"max_over_time({stamps}[{self._period.probe}s]{OFFSET})"):
            times[pod_key(series.labels)].update(at for _, at in series.points if at > self._period.start)
        kills = {
            (series_key.namespace, series_key.pod): float(round(sum(gains.values())))
            for series_key, gains in counted.items()
        }
        kills |= {key: max(len(moments), kills.get(key, 0)) for key, moments in times.items() if moments}
        return kills or None

    async def _verdicts(self) -> dict[str, list[float]]:
        def per_gpu(name: str, *matchers: str) -> str:
            return f"max by (uuid) ({self._select(name, *matchers)}{OFFSET})"

        def of_cluster(target: str) -> str:
            met = self._select("cluster_target_met", f'target="{target}"')
            return f"min({met}{OFFSET})"

        value = per_gpu("gpu_target_value", 'target="utilization"')
        minimum = per_gpu("gpu_threshold", 'name="utilization"', 'bound="min"')
        sessions = per_gpu("gpu_target_met", 'target="sessions"')
        queries = {
            "utilization": f"avg({value}) > bool avg({minimum} and {value})",
            "sessions": f"min({sessions})",
            "oom": of_cluster("oom"),
            "scheduling": of_cluster("scheduling"),
        }
        return {
            name: [met for series in await self._query_probes(promql) for _, met in series.points]
            for name, promql in queries.items()
        }

    async def _node_probes(self) -> dict[str, int]:
        def nodes(name: str) -> str:
            return f"group by (node, exported_node) ({self._select(name)})"

        async def count(promql: str) -> dict[str, int]:
            counts: dict[str, int] = defaultdict(int)
            for series in await self._query_steps(f"count_over_time(({promql}){self._grid})"):
                counts[exported_label(series.labels, "node")] += int(sum(value for _, value in series.points))
            return counts

        return dict.fromkeys(await count(nodes("node_info")), 0) | await count(nodes("gpu_info"))


def _series_key(labels: dict[str, str]) -> SeriesKey:
    return SeriesKey(labels.get("uuid", ""), *pod_key(labels), labels.get("mig", ""), labels.get("state", ""))


def highest_by_pod(values: dict[SeriesKey, float]) -> dict[PodKey, float]:
    return {
        (key.namespace, key.pod): value for key, value in sorted(values.items(), key=lambda item: item[1])
    }
