"""What each pod that held a slice took of its card, over some days."""

import asyncio
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from gputop.model.metrics import PREFIX
from gputop.util.exposition import Sample

if TYPE_CHECKING:
    from gputop.feeds.prometheus.client import Prometheus

POD_GROUPING = "namespace, pod, exported_namespace, exported_pod"
_SAMPLES = 500


class SessionUsage(NamedTuple):
    """One pod on one card: the p95 of its past, or its present reading."""

    uuid: str
    namespace: str
    pod: str
    workload: str
    memory_bytes: float
    encoder_ratio: float | None
    encoder_sessions: float | None
    seconds: float = 0
    """How long it was measured; 0 for a single reading."""


def exported_label(labels: Mapping[str, str], name: str) -> str:
    """A job without honor_labels renames our label where its target has the same."""
    return labels.get("exported_" + name) or labels.get(name, "")


def pod_key(labels: Mapping[str, str]) -> tuple[str, str]:
    return exported_label(labels, "namespace"), exported_label(labels, "pod")


async def past_sessions(prometheus: "Prometheus", seconds: float) -> list[SessionUsage]:
    step = math.ceil(seconds / _SAMPLES)
    window = f"[{max(math.ceil(seconds), step)}s:{step}s]"

    def each(name: str) -> str:
        return f"max by (uuid, {POD_GROUPING}) ({prometheus.select(PREFIX + name)})"

    def held(name: str) -> str:
        return f"({each('pod_gpu_' + name)} and {each('pod_gpu_slices')} > 0){window}"

    def by_pod_and_gpu(samples: list[Sample]) -> dict[tuple[str, str, str], float]:
        return {(one.labels.get("uuid", ""), *pod_key(one.labels)): one.value for one in samples}

    info = f"group by (workload, {POD_GROUPING}) ({prometheus.select(PREFIX + 'pod_info')})"
    named, *figures = await asyncio.gather(
        prometheus.query(f"max_over_time(({info}){window})"),
        prometheus.query(f"quantile_over_time(0.95, {held('memory_used_bytes')})"),
        prometheus.query(f"quantile_over_time(0.95, {held('encoder_utilization_ratio')})"),
        prometheus.query(f"max_over_time({held('encoder_sessions')})"),
        prometheus.query(f"count_over_time({held('memory_used_bytes')})"),
    )
    workloads = {pod_key(one.labels): one.labels.get("workload", "") for one in named}
    memory, encoder, streams, counts = map(by_pod_and_gpu, figures)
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
        )
        for series_key, used in memory.items()
        if math.isfinite(used)
    ]
