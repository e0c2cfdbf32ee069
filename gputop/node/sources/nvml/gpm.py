"""Read engine activity from GPU Performance Monitoring (GPM), on Hopper and later GPUs."""

import math
import time
from typing import Any, NamedTuple

import pynvml

from gputop.node.sources.nvml.calls import NvmlCalls

_METRICS = (
    pynvml.NVML_GPM_METRIC_GRAPHICS_UTIL,
    pynvml.NVML_GPM_METRIC_SM_UTIL,
    pynvml.NVML_GPM_METRIC_ANY_TENSOR_UTIL,
    pynvml.NVML_GPM_METRIC_DRAM_BW_UTIL,
)
# nvml.h requires two samples more than 100 ms apart.
_MIN_INTERVAL_SECONDS = 0.11


class GpmActivity(NamedTuple):
    """How busy the graphics engine, SMs, tensor cores and DRAM are, each from 0 to 1."""

    engine: float | None = None
    sm: float | None = None
    tensor: float | None = None
    dram: float | None = None


class GpmReader:
    """Reads the activity of a GPU or a GPU instance, by comparing each GPM sample with the one before."""

    def __init__(self, card: NvmlCalls, instance: int | None = None) -> None:
        self._gpu = card
        self._instance = instance
        self._library = NvmlCalls()
        self._samples = [self._library.get("nvmlGpmSampleAlloc") for _ in range(2)]
        self._query = pynvml.c_nvmlGpmMetricsGet_t(
            version=pynvml.NVML_GPM_METRICS_GET_VERSION, numMetrics=len(_METRICS)
        )
        for index, metric in enumerate(_METRICS):
            self._query.metrics[index].metricId = metric
        self._sampled_at: float | None = None
        self._activity = GpmActivity()

    def read(self) -> GpmActivity:
        """Return the activity since the previous reading. It is unknown at the first."""
        if self._sampled_at is not None and time.monotonic() - self._sampled_at < _MIN_INTERVAL_SECONDS:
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
            return bool(self._gpu.get("nvmlGpmSampleGet", self._samples[1]))
        return bool(self._gpu.get("nvmlGpmMigSampleGet", self._instance, self._samples[1]))

    def _compare(self) -> GpmActivity:
        self._query.sample1, self._query.sample2 = self._samples
        if not self._library.get("nvmlGpmMetricsGet", self._query):
            return GpmActivity()
        return GpmActivity(*map(_metric_ratio, self._query.metrics[: len(_METRICS)]))


def _metric_ratio(metric: Any) -> float | None:
    if metric.nvmlReturn != pynvml.NVML_SUCCESS or not 0 <= metric.value < math.inf:
        return None
    percent: float = metric.value
    # Activity has been seen above 100 % under MIG.
    return min(percent / 100, 1.0)
