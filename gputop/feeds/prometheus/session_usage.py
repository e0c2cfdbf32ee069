"""Query how much of its GPU each pod that held a slice used over a past period."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from gputop.feeds.prometheus.query_groups import gather_queries
from gputop.model.metrics import PREFIX
from gputop.util.exposition import Sample

if TYPE_CHECKING:
    from gputop.feeds.prometheus.client import Prometheus

POD_GROUPING = "namespace, pod, exported_namespace, exported_pod"
_SAMPLES = 500
_LEAKING_SHARE = 0.25
"""A pod leaks if its VRAM grows steadily for more than this share of its time."""


class SessionUsage(NamedTuple):
    """One pod's usage of one GPU: either the p95 over a past period, or its current reading."""

    uuid: str
    namespace: str
    pod: str
    workload: str
    memory_bytes: float
    encoder_ratio: float | None
    encoder_sessions: float | None
    seconds: float = 0
    """How long it was measured; 0 for a single reading."""
    is_runaway: bool = False
    """It leaks, or is over an explicit VRAM budget."""


def exported_label(labels: Mapping[str, str], name: str) -> str:
    """Return a label's value as the exporter set it.

    Without honor_labels, Prometheus renames it to `exported_NAME` if the scrape target has the same label.
    """
    return labels.get("exported_" + name) or labels.get(name, "")


def pod_key(labels: Mapping[str, str]) -> tuple[str, str]:
    """Return the namespace and name of the pod that a series is about."""
    return exported_label(labels, "namespace"), exported_label(labels, "pod")


async def past_sessions(prometheus: "Prometheus", seconds: float) -> list[SessionUsage]:
    """Return the usage of each pod that held a slice in the last `seconds`, for each GPU that it used."""
    step = math.ceil(seconds / _SAMPLES)
    window = f"[{max(math.ceil(seconds), step)}s:{step}s]"

    def per_pod(name: str, *matchers: str) -> str:
        return f"max by (uuid, {POD_GROUPING}) ({prometheus.select(PREFIX + name, *matchers)})"

    def while_holding_slice(name: str) -> str:
        return f"({per_pod('pod_gpu_' + name)} and {per_pod('pod_gpu_slices')} > 0){window}"

    def by_pod_and_gpu(samples: list[Sample]) -> dict[tuple[str, str, str], float]:
        return {(sample.labels.get("uuid", ""), *pod_key(sample.labels)): sample.value for sample in samples}

    info = f"group by (workload, {POD_GROUPING}) ({prometheus.select(PREFIX + 'pod_info')})"
    growing = f"{per_pod('pod_gpu_memory_growth_bytes_per_second')} > bool 0"
    leaking = f"avg_over_time(({growing}){window}) > {_LEAKING_SHARE}"
    budget = per_pod("pod_gpu_memory_budget_bytes", 'kind="explicit"')
    over_budget = f"{per_pod('pod_gpu_memory_used_bytes')} > {budget}"
    pod_infos, *results = await gather_queries(
        prometheus.query(f"max_over_time(({info}){window})"),
        prometheus.query(f"quantile_over_time(0.95, {while_holding_slice('memory_used_bytes')})"),
        prometheus.query(f"quantile_over_time(0.95, {while_holding_slice('encoder_utilization_ratio')})"),
        prometheus.query(f"max_over_time({while_holding_slice('encoder_sessions')})"),
        prometheus.query(f"count_over_time({while_holding_slice('memory_used_bytes')})"),
        prometheus.query(f"{leaking} or count_over_time(({over_budget}){window})"),
    )
    workloads = {pod_key(sample.labels): sample.labels.get("workload", "") for sample in pod_infos}
    memory, encoder, streams, counts, runaways = map(by_pod_and_gpu, results)
    return [
        SessionUsage(
            uuid=series_key[0],
            namespace=series_key[1],
            pod=series_key[2],
            workload=workloads.get(series_key[1:], ""),
            memory_bytes=used,
            encoder_ratio=encoder.get(series_key),
            encoder_sessions=streams.get(series_key),
            seconds=counts.get(series_key, 0) * step,
            is_runaway=series_key in runaways,
        )
        for series_key, used in memory.items()
        if math.isfinite(used)
    ]
