"""Query what the node exporters reported in the past: one node over time, and when a pod was last seen."""

import asyncio
import contextlib
from itertools import pairwise
from statistics import median_low

import msgspec

from gputop.feeds.prometheus.client import Prometheus, quoted
from gputop.feeds.prometheus.feed import EXPIRY_SECONDS
from gputop.feeds.prometheus.gputop_series import choose_origins
from gputop.feeds.prometheus.many_metrics import query_expression_ranges
from gputop.feeds.prometheus.session_usage import exported_label, pod_key
from gputop.model.metrics import PREFIX
from gputop.model.snapshot import NodeSnapshot

_SERIES = (
    *("gpu_info", "gpu_up", "gpu_utilization_ratio", "gpu_encoder_utilization_ratio", "mig_info"),
    *("gpu_memory_used_bytes", "gpu_memory_total_bytes", "gpu_memory_reserved_bytes", "gpu_sessions"),
    *("gpu_nearly_full_seconds", "gpu_saturated_seconds"),
    *(
        "pod_gpu_slices",
        "pod_gpu_utilization_ratio",
        "pod_gpu_memory_used_bytes",
        "pod_gpu_memory_budget_bytes",
    ),
    *("pod_gpu_encoder_utilization_ratio", "pod_gpu_encoder_frames_per_second"),
)
_SEARCHES = ("[2h:5s]", "[7d:1m]")
"""Where to look for a pod: closely in the recent past, and then coarsely."""


async def read_node_readings(
    prometheus: Prometheus, node: str, times: range, slots: asyncio.Semaphore
) -> list[NodeSnapshot | None]:
    """Return the node's GPUs and their pods' use at each of `times`, or None where nothing was scraped."""
    for label in ("node", "exported_node"):
        matcher = f"{label}={quoted(node)}"
        expressions = {PREFIX + name: prometheus.select(PREFIX + name, matcher) for name in _SERIES}
        expressions["scraped"] = f"timestamp({prometheus.select(PREFIX + 'node_exporter_info', matcher)})"
        readings: list[NodeSnapshot | None] = []
        for at, samples in (await query_expression_ranges(prometheus, expressions, times, slots)).items():
            ages = [each._replace(value=at - each.value) for each in samples if each.name == "scraped"]
            origin = choose_origins(ages, {}).get(node)
            readings.append(None)
            if origin and origin.age_seconds <= EXPIRY_SECONDS:
                with contextlib.suppress(msgspec.ValidationError, ValueError):
                    readings[-1] = origin.snapshot(node, (each for each in samples if each.name != "scraped"))
        if any(readings):
            break
    return readings


async def read_last_seen(prometheus: Prometheus, name: str, before: float) -> dict[str, float]:
    """Return when each pod with this name was last scraped, by `namespace/name`."""
    for window in _SEARCHES:
        for metric in ("pod_gpu_slices", "pod_waiting_seconds"):
            named = (
                prometheus.select(PREFIX + metric, f"{label}={quoted(name)}")
                for label in ("pod", "exported_pod")
            )
            terms = (f"max_over_time(timestamp({series}){window})" for series in named)
            samples = sorted(await prometheus.query(" or ".join(terms), before), key=lambda each: each.value)
            if found := {"/".join(pod_key(each.labels)): each.value for each in samples}:
                return found
    return {}


async def read_scrape_intervals(prometheus: Prometheus, at: float) -> dict[str, float]:
    """Return the usual time between two scrapes of each node exporter that had two shortly before `at`."""
    found = await prometheus.query_samples(prometheus.select(PREFIX + "node_exporter_info"), 300, at)
    return {
        exported_label(labels, "node"): median_low(
            later - earlier for (earlier, _), (later, _) in pairwise(points)
        )
        for labels, points in found
        if len(points) > 1
    }
