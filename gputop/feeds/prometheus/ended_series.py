"""Leave out the series that an exporter no longer serves, but that the server still returns.

Prometheus marks such a series as stale at once. Google's managed service has no staleness markers, and they
are lost in federation, so a pod that has gone would keep its VRAM there for five minutes.
"""

from collections.abc import Sequence

from gputop.feeds.prometheus.batches import any_of
from gputop.feeds.prometheus.client import Prometheus
from gputop.feeds.prometheus.many_metrics import query_expressions, tagged
from gputop.model.metrics import PREFIX
from gputop.util.exposition import Sample

_WATCHED = (
    *("pod_info", "pod_gpu_slices", "pod_gpu_memory_used_bytes", "pod_gpu_memory_budget_bytes"),
    "gpu_utilization_ratio",
)
"""One of these ends when a pod leaves, a budget changes its kind or a GPU is lost."""
_EXPORTER = ("node", "exported_node", "instance")
_MISSED_SCRAPES = 2.5
"""Thanos merges replicas series by series, so a current series can be up to two scrapes behind another."""
_DELIVERY_SECONDS = 10
"""Remote write delivers the samples of one scrape at different times."""
_WINDOW_SECONDS = 300


def cutoff_expression(selector: str) -> str:
    """Return PromQL for the time before which an exporter's series count as ended, from one it always has."""
    margin = f"{_MISSED_SCRAPES * _WINDOW_SECONDS}/count_over_time({selector}[{_WINDOW_SECONDS}s])"
    return f"timestamp({selector})-{margin}-{_DELIVERY_SECONDS}"


def cutoffs_expression(prometheus: Prometheus, nodes: str) -> str:
    """Return PromQL for the time before which a series counts as ended, for each exporter that has one."""
    by, info = ",".join(_EXPORTER), prometheus.select(PREFIX + "node_exporter_info", nodes)
    stamps = " or ".join(
        tagged(f"timestamp({prometheus.select(PREFIX + name, nodes)})", number)
        for number, name in enumerate(_WATCHED)
    )
    return f"min by({by})({cutoff_expression(info)})>min by({by})({stamps})"


async def without_ended(
    prometheus: Prometheus, samples: Sequence[Sample], cutoffs: Sequence[Sample], at: float | None
) -> Sequence[Sample]:
    """Return the samples of the series that have not ended. `cutoffs` is the result of `cutoffs_expression`.

    Usually there are none, and nothing is queried.
    """
    by_exporter = {_exporter_of(cutoff): cutoff.value for cutoff in cutoffs}
    names = sorted({sample.name for sample in samples if _exporter_of(sample) in by_exporter})
    if not names:
        return samples
    nodes = any_of("node", (cutoff.labels.get("node", "") for cutoff in cutoffs))
    older = f"<{max(by_exporter.values())}"
    stamps = await query_expressions(
        prometheus, {name: f"timestamp({prometheus.select(name, nodes)}){older}" for name in names}, at=at
    )
    ended = {_identity(stamp) for stamp in stamps if stamp.value < by_exporter.get(_exporter_of(stamp), 0)}
    return [sample for sample in samples if _identity(sample) not in ended]


def _exporter_of(sample: Sample) -> tuple[str, ...]:
    return tuple(sample.labels.get(label, "") for label in _EXPORTER)


def _identity(sample: Sample) -> tuple[str, frozenset[tuple[str, str]]]:
    return sample.name, frozenset(sample.labels.items())
