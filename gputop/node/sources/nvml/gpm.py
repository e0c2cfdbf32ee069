"""How much of the chip works, from the performance monitor of Hopper and later cards."""

import math
import time
from typing import NamedTuple

import pynvml

from gputop.node.sources.nvml.calls import NvmlCalls

_METRICS = (
    pynvml.NVML_GPM_METRIC_GRAPHICS_UTIL,
    pynvml.NVML_GPM_METRIC_SM_UTIL,
    pynvml.NVML_GPM_METRIC_ANY_TENSOR_UTIL,
    pynvml.NVML_GPM_METRIC_DRAM_BW_UTIL,
)
# nvml.h wants two samples more than 100 ms apart.
_SHORTEST_SECONDS = 0.11


class GpmActivity(NamedTuple):
    engine: float | None = None
    sm: float | None = None
    tensor: float | None = None
    dram: float | None = None


class GpmReader:
    """Compares each sample of a card, or of one of its GPU instances, with the one before."""

    def __init__(self, card: NvmlCalls, instance: int | None = None) -> None:
        self._card = card
        self._instance = instance
        self._library = NvmlCalls()
        self._samples = [self._library.get("nvmlGpmSampleAlloc") for _ in range(2)]
        self._query = pynvml.c_nvmlGpmMetricsGet_t(
            version=pynvml.NVML_GPM_METRICS_GET_VERSION, numMetrics=len(_METRICS)
        )
        for place, metric in enumerate(_METRICS):
            self._query.metrics[place].metricId = metric
        self._sampled_at: float | None = None
        self._activity = GpmActivity()

    def read(self) -> GpmActivity:
        """Unknown at the first reading."""
        if self._sampled_at is not None and time.monotonic() - self._sampled_at < _SHORTEST_SECONDS:
            return self._activity
        sampled = all(self._samples) and self._sample()
        self._activity = self._compare() if sampled and self._sampled_at is not None else GpmActivity()
        self._sampled_at = time.monotonic() if sampled else None
        self._samples.reverse()
        return self._activity

    def close(self) -> None:
        for sample in filter(None, self._samples):
            self._library.get("nvmlGpmSampleFree", sample)

    def _sample(self) -> bool:
        if self._instance is None:
            return bool(self._card.get("nvmlGpmSampleGet", self._samples[1]))
        return bool(self._card.get("nvmlGpmMigSampleGet", self._instance, self._samples[1]))

    def _compare(self) -> GpmActivity:
        self._query.sample1, self._query.sample2 = self._samples
        if not self._library.get("nvmlGpmMetricsGet", self._query):
            return GpmActivity()
        # Activity has been seen above 100 % under MIG.
        return GpmActivity(
            *(
                min(metric.value / 100, 1.0)
                if metric.nvmlReturn == pynvml.NVML_SUCCESS and 0 <= metric.value < math.inf
                else None
                for metric in self._query.metrics[: len(_METRICS)]
            )
        )
