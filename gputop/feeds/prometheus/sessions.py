"""What each pod that held a slice took of its card, over some days."""

import asyncio
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from gputop.model.exposition import Sample
from gputop.model.metrics import PREFIX

if TYPE_CHECKING:
    from gputop.feeds.prometheus.client import Prometheus

POD_LABELS = "namespace, pod, exported_namespace, exported_pod"
_SAMPLES = 500


class Session(NamedTuple):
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


def own(labels: Mapping[str, str], name: str) -> str:
    """A job without honor_labels renames our label where its target has the same."""
    return labels.get("exported_" + name) or labels.get(name, "")


def pod_key(labels: Mapping[str, str]) -> tuple[str, str]:
    return own(labels, "namespace"), own(labels, "pod")


async def past_sessions(prometheus: "Prometheus", seconds: float) -> list[Session]:
    step = math.ceil(seconds / _SAMPLES)
    window = f"[{max(math.ceil(seconds), step)}s:{step}s]"

    def each(name: str) -> str:
        return f"max by (uuid, {POD_LABELS}) ({prometheus.select(PREFIX + name)})"

    def held(name: str) -> str:
        return f"({each('pod_gpu_' + name)} and {each('pod_gpu_slices')} > 0){window}"

    def by_seat(samples: list[Sample]) -> dict[tuple[str, str, str], float]:
        return {(one.labels.get("uuid", ""), *pod_key(one.labels)): one.value for one in samples}

    info = f"group by (workload, {POD_LABELS}) ({prometheus.select(PREFIX + 'pod_info')})"
    named, *figures = await asyncio.gather(
        prometheus.query(f"max_over_time(({info}){window})"),
        prometheus.query(f"quantile_over_time(0.95, {held('memory_used_bytes')})"),
        prometheus.query(f"quantile_over_time(0.95, {held('encoder_utilization_ratio')})"),
        prometheus.query(f"max_over_time({held('encoder_sessions')})"),
        prometheus.query(f"count_over_time({held('memory_used_bytes')})"),
    )
    workloads = {pod_key(one.labels): one.labels.get("workload", "") for one in named}
    memory, encoder, streams, counts = map(by_seat, figures)
    return [
        Session(
            uuid=seat[0],
            namespace=seat[1],
            pod=seat[2],
            workload=workloads.get(seat[1:], ""),
            memory_bytes=used,
            encoder_ratio=encoder.get(seat),
            encoder_sessions=streams.get(seat),
            seconds=counts.get(seat, 0) * step,
        )
        for seat, used in memory.items()
        if math.isfinite(used)
    ]
