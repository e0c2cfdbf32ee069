"""Query how many slices were wanted over a past period: those that were held, and the pods that waited."""

import asyncio
import math
from collections import defaultdict
from collections.abc import Sequence

from gputop.feeds.prometheus.client import Prometheus
from gputop.feeds.prometheus.exact_range import query_at_times
from gputop.feeds.prometheus.query_groups import gather_queries
from gputop.feeds.prometheus.session_usage import POD_GROUPING, exported_label, pod_key
from gputop.feeds.prometheus.usage_history import Period
from gputop.model.demand import Demand, NodeDemand, Wait
from gputop.model.metrics import PREFIX, UNSCHEDULED
from gputop.util.times import aligned_times

_STEPS = 168
_STEPS_PER_QUERY = 24
_PROBES_PER_STEP = 12
_WAIT_PROBES_PER_STEP = 240
"""Pending pods are few, and may be seen in only one scrape."""
MAX_CLOSE_LOOKS = 100
"""For how many waits the slices that were held at the time are read. Each takes a query."""
_HELD = 'state=~"active|unknown|idle"'


async def read_demand(prometheus: Prometheus, period: Period) -> Demand:
    step, slots = math.ceil(period.seconds / _STEPS), asyncio.Semaphore(4)
    times = aligned_times(period.start + 1, period.end + step - 1, step)
    grid, wait_grid = (
        f"[{step}s:{max(step // probes, 1)}s]" for probes in (_PROBES_PER_STEP, _WAIT_PROBES_PER_STEP)
    )

    async def query(promql: str) -> list[tuple[dict[str, str], int, float]]:
        found = await query_at_times(prometheus, promql, times, _STEPS_PER_QUERY, slots)
        return [(labels, int(at), value) for labels, points in found for at, value in points]

    def by_node(function: str, name: str, *matchers: str) -> str:
        return f"{function}(sum by (node, exported_node) ({_once(prometheus, name, *matchers)}){grid})"

    waiting = prometheus.select(PREFIX + "pod_waiting_seconds")
    requested = prometheus.select(PREFIX + "pod_requested_slices", f'phase="{UNSCHEDULED}"')
    *loads, waited, starts, requests = await gather_queries(
        query(by_node("max_over_time", "gpu_slices", _HELD)),
        query(by_node("max_over_time", "gpu_slices", 'state=~"active|unknown"')),
        query(by_node("avg_over_time", "gpu_slices", 'state="idle"')),
        query(by_node("max_over_time", "gpu_utilization_ratio")),
        query(f"max by ({POD_GROUPING}) (max_over_time({waiting}[{step}s]))"),
        query(f"min by ({POD_GROUPING}) (min_over_time((timestamp({waiting}) - {waiting}){wait_grid}))"),
        query(f"max by ({POD_GROUPING}) (max_over_time({requested}[{step}s]))"),
    )
    nodes: dict[str, dict[float, NodeDemand]] = defaultdict(dict)
    for name, points in zip(NodeDemand._fields, loads, strict=True):
        for labels, at, value in points:
            steps = nodes[exported_label(labels, "node")]
            steps[at] = steps.get(at, NodeDemand())._replace(**{name: value})
    began = {(pod_key(labels), at): value for labels, at, value in starts}
    slices = {pod_key(labels): int(value) for labels, _, value in requests}
    waits: dict[tuple[str, str], list[Wait]] = defaultdict(list)
    for labels, at, length in sorted(waited, key=lambda point: point[1]):
        key = pod_key(labels)
        start = began.get((key, at), at - step / 2 - length)  # A short wait can fall between two probes.
        own = waits[key]
        if own and start <= own[-1].end:
            start = own.pop().start
        own.append(Wait("/".join(key), start, start + length, slices.get(key, 1)))
    # A wait that began before the period counts from its start.
    within = [wait._replace(start=max(wait.start, period.start)) for own in waits.values() for wait in own]
    return Demand(step, dict(nodes), within, await _held_at_waits(prometheus, within, slots))


def _once(prometheus: Prometheus, name: str, *matchers: str) -> str:
    """Select a GPU's series once, although several Prometheus replicas may have it."""
    return f"max by (node, exported_node, uuid, state) ({prometheus.select(PREFIX + name, *matchers)})"


async def _held_at_waits(
    prometheus: Prometheus, waits: Sequence[Wait], slots: asyncio.Semaphore
) -> dict[str, dict[float, NodeDemand]]:
    """Read the slices that were held when each pod was last seen waiting, which is before it took any."""
    longest_first = sorted(waits, key=lambda wait: wait.start - wait.end)
    ends = list(dict.fromkeys(round(wait.end) for wait in longest_first))[:MAX_CLOSE_LOOKS]
    promql = f"sum by (node, exported_node, state) ({_once(prometheus, 'gpu_slices', _HELD)})"
    nodes: dict[str, dict[float, NodeDemand]] = defaultdict(dict)

    async def read(at: float) -> None:
        async with slots:
            samples = await prometheus.query(promql, at)
        for _, labels, count in samples:
            loads = nodes[exported_label(labels, "node")]
            held, needed, *_ = loads.get(at, NodeDemand())
            loads[at] = NodeDemand(held + count, needed + (0 if labels.get("state") == "idle" else count))

    await gather_queries(*map(read, ends))
    return dict(nodes)
