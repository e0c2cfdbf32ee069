"""Statistics over a trailing time window. The caller passes the time, from a monotonic clock."""

from collections import deque
from collections.abc import Iterable
from itertools import pairwise

from gputop.util.units import MIB


def known_sum(values: Iterable[float | None]) -> float | None:
    """The sum of the values that are not None, or None if there are none."""
    known = [value for value in values if value is not None]
    return sum(known) if known else None


def known_mean(values: Iterable[float | None]) -> float | None:
    """The mean of the values that are not None, or None if there are none."""
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known else None


class TrailingMean:
    """A time-weighted mean over the part of a trailing window that has data. Its memory use is bounded."""

    __slots__ = ("_buckets", "_covered", "_sum", "_window")

    def __init__(self, window_seconds: float) -> None:
        self._window = window_seconds
        self._buckets: deque[list[float]] = deque()  # start, end, covered seconds, value × seconds
        self._covered = 0.0
        self._sum = 0.0

    def add(self, now: float, value: float | None, seconds: float) -> float | None:
        """Add a value that held for the last `seconds`, and return the mean, or None if the value is None."""
        buckets = self._buckets
        if value is not None and seconds > 0:
            if buckets and now - buckets[-1][0] <= self._window / 120:
                last = buckets[-1]
                last[1:] = now, last[2] + seconds, last[3] + value * seconds
            else:
                buckets.append([now - seconds, now, seconds, value * seconds])
            self._covered += seconds
            self._sum += value * seconds
        while buckets and buckets[0][1] <= now - self._window:
            _, _, covered, weighted = buckets.popleft()
            self._covered -= covered
            self._sum -= weighted
        if value is None or not buckets:
            return value
        # Rounding removes the drift of the running sums, so that a mean of zeros is exactly 0.
        return abs(round(self._sum / self._covered, 6))

    @property
    def covered_seconds(self) -> float:
        return round(min(self._covered, self._window), 3) if self._buckets else 0.0


class DurationTracker:
    """A timer for how long a condition has been continuously true."""

    __slots__ = ("_since",)

    def __init__(self) -> None:
        self._since: float | None = None

    def add(self, now: float, holds: bool | None, *, after_gap: bool) -> float | None:
        """Record the condition, and return how long it has been true: 0 if it is false, None if unknown.

        `after_gap` restarts the timer, because the condition was not observed during the gap.
        """
        if not holds:
            self._since = None
            return None if holds is None else 0.0
        if self._since is None or after_gap:
            self._since = now
        return round(now - self._since, 3)


class GrowthDetector:
    """A detector of steady memory growth, such as a leak, that ignores noise and a single jump."""

    WINDOW_SECONDS = 300
    STEP_SECONDS = 5
    LEAST_SECONDS = 30
    LEAST_BYTES = 64 * MIB

    __slots__ = ("_points", "_rate")

    def __init__(self) -> None:
        self._points: deque[tuple[float, int]] = deque()
        self._rate: float | None = None

    def add(self, now: float, used_bytes: int | None) -> float | None:
        """Add a reading and return the growth in bytes per second: 0 if not steady, None if too early."""
        points = self._points
        if used_bytes is None:
            points.clear()
            return None
        if points and used_bytes < points[-1][1] - 4 * self.LEAST_BYTES:
            points.clear()  # Something was freed or restarted, so the earlier points no longer apply.
        if not points or now - points[-1][0] >= self.STEP_SECONDS:
            points.append((now, used_bytes))
            while points[0][0] < now - self.WINDOW_SECONDS:
                points.popleft()
            long_enough = len(points) > 3 and now - points[0][0] >= self.LEAST_SECONDS
            recent = max(len(points) - 13, 0)
            self._rate = (self._steady_rate(0) or self._steady_rate(recent)) if long_enough else None
        return self._rate

    def _steady_rate(self, first: int) -> float:
        """The growth rate since the point at index `first`, or 0 unless each third of the points grew."""
        last = len(self._points) - 1
        boundaries = [self._points[first + (last - first) * third // 3] for third in range(4)]
        grown = boundaries[-1][1] - boundaries[0][1]
        rate = grown / (boundaries[-1][0] - boundaries[0][0])
        # The thirds differ in length if the polling rate changes, as when the TUI opens a node.
        steady = all(b[1] - a[1] >= 3 / 8 * rate * (b[0] - a[0]) for a, b in pairwise(boundaries))
        return rate if steady and grown >= self.LEAST_BYTES else 0.0
