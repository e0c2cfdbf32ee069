"""Query how many slices were wanted over a past period: those that were held, and the pods that waited."""

import asyncio
import math
from collections import defaultdict

from gputop.feeds.prometheus.client import Prometheus
from gputop.feeds.prometheus.exact_range import query_at_times
from gputop.feeds.prometheus.query_groups import gather_queries
from gputop.feeds.prometheus.session_usage import POD_GROUPING, exported_label, pod_key
from gputop.feeds.prometheus.usage_history import Period, period_with_data
from gputop.model.demand import Demand, NodeDemand, Wait
from gputop.model.metrics import PREFIX
from gputop.util.times import aligned_times

_STEPS = 168
_STEPS_PER_QUERY = 24
_PROBES_PER_STEP = 12


async def read_demand(prometheus: Prometheus, end: float, seconds: float) -> Demand:
    period = await period_with_data(prometheus, Period.ending(end, seconds))
    step, slots = math.ceil(period.seconds / _STEPS), asyncio.Semaphore(4)
    times = aligned_times(period.start + 1, period.end + step - 1, step)
    grid = f"[{step}s:{max(step // _PROBES_PER_STEP, 1)}s]"

    async def query(promql: str) -> list[tuple[dict[str, str], int, float]]:
        found = await query_at_times(prometheus, promql, times, _STEPS_PER_QUERY, slots)
        return [(labels, int(at), value) for labels, points in found for at, value in points]

    def by_node(function: str, name: str, *matchers: str) -> str:
        once = f"max by (node, exported_node, uuid, state) ({prometheus.select(PREFIX + name, *matchers)})"
        return f"{function}(sum by (node, exported_node) ({once}){grid})"

    waiting = prometheus.select(PREFIX + "pod_waiting_seconds")
    *loads, waited, starts = await gather_queries(
        query(by_node("max_over_time", "gpu_slices", 'state=~"active|unknown|idle"')),
        query(by_node("max_over_time", "gpu_slices", 'state=~"active|unknown"')),
        query(by_node("avg_over_time", "gpu_slices", 'state="idle"')),
        query(by_node("max_over_time", "gpu_utilization_ratio")),
        query(f"max by ({POD_GROUPING}) (max_over_time({waiting}[{step}s]))"),
        query(f"min by ({POD_GROUPING}) (min_over_time((timestamp({waiting}) - {waiting}){grid}))"),
    )
    nodes: dict[str, dict[int, NodeDemand]] = defaultdict(dict)
    for name, points in zip(NodeDemand._fields, loads, strict=True):
        for labels, at, value in points:
            steps = nodes[exported_label(labels, "node")]
            steps[at] = steps.get(at, NodeDemand())._replace(**{name: value})
    began = {(pod_key(labels), at): value for labels, at, value in starts}
    waits: dict[tuple[str, str], list[Wait]] = defaultdict(list)
    for labels, at, length in sorted(waited, key=lambda point: point[1]):
        key = pod_key(labels)
        start = began.get((key, at), at - step / 2 - length)  # A short wait can fall between two probes.
        own = waits[key]
        if own and start <= own[-1].end:
            start = own.pop().start
        own.append(Wait("/".join(key), start, start + length))
    # A wait that began before the period counts from its start.
    within = (wait._replace(start=max(wait.start, period.start)) for own in waits.values() for wait in own)
    return Demand(step, dict(nodes), list(within))
