"""Means over the time since the previous reading, from the driver's own history."""

from operator import mul, sub
from typing import NamedTuple

import pynvml

from gputop.node.sources.nvml.calls import NvmlCalls

# The driver keeps 72 ticks, which come five or six times a second on most GPUs, and at least once on all.
_HISTORY_SECONDS = 12.0
_SLOWEST_TICK_SECONDS = 1.0


class SampleWindow(NamedTuple):
    """The period of the driver's sample history that one reading covers."""

    since_us: int
    """The driver's cursor, in Unix microseconds."""
    until_us: int
    seconds: float
    """The time that the means count for. No moment is counted in two windows."""


def window(elapsed_seconds: float | None, unix_seconds: float) -> SampleWindow:
    """Return the window that ends now and reaches back to the previous reading.

    `elapsed_seconds` is from a monotonic clock, so that a jump of the system clock cannot leave the cursor
    behind.
    """
    seconds = _SLOWEST_TICK_SECONDS if elapsed_seconds is None else min(elapsed_seconds, _HISTORY_SECONDS)
    # A span without a tick would read as idle.
    span = max(seconds, _SLOWEST_TICK_SECONDS)
    return SampleWindow(max(int((unix_seconds - span) * 1e6), 0), int(unix_seconds * 1e6), seconds)


def mean_ratio(calls: NvmlCalls, sample_type: int, span: SampleWindow) -> float | None:
    """The time-weighted mean of one engine's samples; None where there are none."""
    found = calls.get("nvmlDeviceGetSamples", sample_type, since_us=span.since_us)
    value_type, samples = found or (None, ())
    if value_type != pynvml.NVML_VALUE_TYPE_UNSIGNED_INT:
        return None
    # After the clock is set back, the history holds samples from the future.
    earliest, latest = span.since_us, span.until_us + int(_SLOWEST_TICK_SECONDS * 1e6)
    points = {
        stamp: percent
        for sample in samples
        if earliest < (stamp := sample.timeStamp) <= latest and (percent := sample.sampleValue.uiVal) <= 100
    }
    if not points:
        return None
    stamps = sorted(points)
    # A sample covers the time since the one before it. The first is taken to be as long as the second.
    gaps = list(map(sub, stamps[1:], stamps))
    weights = [gaps[0], *gaps] if gaps else [1]
    busy = sum(map(mul, map(points.__getitem__, stamps), weights))
    return float(busy / (100 * sum(weights)))
