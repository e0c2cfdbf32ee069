"""Read the series of all a fleet's GPUs, and none of their pods'. That is about a seventh of the series."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence

from gputop.feeds.prometheus.batches import any_of
from gputop.feeds.prometheus.client import Prometheus
from gputop.feeds.prometheus.decode import NODE_SERIES
from gputop.feeds.prometheus.query_groups import gather_queries
from gputop.model.metrics import PREFIX
from gputop.util.exposition import Sample

_CONCURRENT_QUERIES = 2
_THRESHOLD = PREFIX + "gpu_threshold"
_LEFT_OUT = ("pod_", "slice_", "gpu_sessions", "gpu_slices", "gpu_other_memory_bytes", "gpu_threshold")
"""The prefixes of the series that are about pods, or add up with theirs. Thresholds are read apart."""
_USUALLY_ZERO = (
    *("gpu_throttled", "gpu_suspect", "gpu_ecc_errors_total", "gpu_process_list_blind"),
    *("gpu_nearly_full_seconds", "gpu_saturated_seconds"),
)


async def read_gpu_summary(
    prometheus: Prometheus, at: float | None, add: Callable[[Sequence[Sample]], Awaitable[None]]
) -> list[Sample]:
    """Pass the samples to `add`, a metric at a time.

    Return the thresholds that are the same for all GPUs, each once. `add` gets only the others.
    """
    counted = f'count_values by (name, bound) ("value", {prometheus.select(_THRESHOLD)})'
    values: defaultdict[tuple[str, str], list[Sample]] = defaultdict(list)
    for sample in await prometheus.query(counted, at):
        labels = sample.labels
        threshold = Sample(_THRESHOLD, labels, float(labels["value"]))
        values[labels.get("name", ""), labels.get("bound", "")].append(threshold)
    queries = [
        prometheus.select(PREFIX + name) + (" > 0" if name in _USUALLY_ZERO else "")
        for name in NODE_SERIES
        if not name.startswith(_LEFT_OUT)
    ]
    varying = {name for (name, _), found in values.items() if len(found) > 1}
    if varying:
        queries.append(prometheus.select(_THRESHOLD, any_of("name", sorted(varying))))

    async def read_queries() -> None:
        while queries:
            await add(await prometheus.query(queries.pop(), at))

    await gather_queries(*(read_queries() for _ in range(_CONCURRENT_QUERIES)))
    return [found[0] for (name, _), found in values.items() if name not in varying]
