"""The source of time. Code that decides by the time is given a `Clock`, so that a test can supply its own."""

import asyncio
import time
from collections.abc import Callable
from datetime import UTC, datetime


class Clock:
    """The system's clock. Subclass it to make time pass in another way."""

    def time(self) -> float:
        """Unix seconds. This can jump, so use it for timestamps and never for durations."""
        return time.time()

    def __call__(self) -> float:
        """The same as `time`. The release's `Cluster.clock` was a function, and programs may call it."""
        return self.time()

    def monotonic(self) -> float:
        """Seconds from an arbitrary start. This never jumps."""
        return time.monotonic()

    def utc_now(self) -> datetime:
        return datetime.fromtimestamp(self.time(), UTC)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)


class OverriddenClock(Clock):
    """A clock whose time of day comes from a function, such as the time at which a file was saved."""

    def __init__(self, time_of_day: Callable[[], float]) -> None:
        self._time_of_day = time_of_day

    def time(self) -> float:
        return self._time_of_day()


class StoppedClock(Clock):
    """A clock that stands at one Unix time, on both of its scales."""

    def __init__(self, at: float) -> None:
        self._at = at

    def time(self) -> float:
        return self._at

    def monotonic(self) -> float:
        return self._at


SYSTEM_CLOCK = Clock()
