"""A clock that stands still until a test moves it, so that no result depends on the machine's speed."""

import asyncio
import heapq
import itertools

from gputop.util.clock import Clock

# Enough turns of the event loop for woken tasks to reach their next sleep, where they wait on no real I/O.
_TURNS = 50


class ManualClock(Clock):
    def __init__(self, start=1_800_000_000.0):
        self._start, self._elapsed = start, 0.0
        self._sleepers, self._order = [], itertools.count()

    def time(self):
        return self._start + self._elapsed

    def monotonic(self):
        return 1000 + self._elapsed

    async def sleep(self, seconds):
        if seconds < 1e-9:
            await asyncio.sleep(0)
            return
        woken = asyncio.get_running_loop().create_future()
        heapq.heappush(self._sleepers, (self._elapsed + seconds, next(self._order), woken))
        await woken

    async def advance(self, seconds):
        """Let time pass, waking each sleeper at its own time."""
        end = self._elapsed + seconds
        await _settle()
        while self._sleepers and self._sleepers[0][0] <= end:
            self._elapsed, _, woken = heapq.heappop(self._sleepers)
            if not woken.done():
                woken.set_result(None)
                await _settle()
        self._elapsed = end


async def _settle():
    for _ in range(_TURNS):
        await asyncio.sleep(0)
