"""Whose turn it is to be read, among many nodes and within a budget of requests."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Collection, Iterable
from dataclasses import dataclass

from gputop.util.clock import SYSTEM_CLOCK, Clock

REQUESTS_PER_SECOND = 20
MAX_CONCURRENT_POLLS = 64
SLOW_SECONDS = 2.5


@dataclass
class _PollState:
    due: float = 0
    read_from: float = -1
    """When the last finished read began."""
    slow: bool = False


class PollScheduler:
    """Nodes on screen get every other turn. Slow ones get half the places at most, and so delay no other."""

    def __init__(self, clock: Clock = SYSTEM_CLOCK) -> None:
        self._clock = clock
        self._queue: dict[str, _PollState] = {}
        """The one that has waited longest comes first."""
        self._reading: dict[str, asyncio.Task[None]] = {}
        self._next_request = 0.0

    def add(self, name: str) -> None:
        self._queue.setdefault(name, _PollState())

    def remove(self, name: str) -> None:
        self._queue.pop(name, None)
        if name in self._reading:
            self._reading.pop(name).cancel()

    def round_seconds(self, name: str) -> float:
        """The longest that a node has to wait for its next reading."""
        slow = name in self._queue and self._queue[name].slow
        return 2 * len(self._queue) / REQUESTS_PER_SECOND + (2 * SLOW_SECONDS if slow else 0)

    async def request(self) -> None:
        """Wait until the budget allows one."""
        now = self._clock.monotonic()
        slot = max(self._next_request, now)
        self._next_request = slot + 1 / REQUESTS_PER_SECOND
        await self._clock.sleep(slot - now)

    async def poll_all(self) -> None:
        """Make every node due, and wait until each has had its turn."""
        began = self._clock.monotonic()
        for turn in self._queue.values():
            turn.due = min(turn.due, began)
        while any(turn.read_from < began for turn in self._queue.values()):
            await self._clock.sleep(0.02)

    async def run(
        self, read: Callable[[str], Awaitable[None]], visible: Callable[[], Collection[str]], interval: float
    ) -> None:
        try:
            for count in itertools.count():
                await self._clock.sleep(max(self._next_request - self._clock.monotonic(), 0))
                for name in [name for name, task in self._reading.items() if task.done()]:
                    self._reading.pop(name).result()
                on_screen = sorted(
                    (name for name in visible() if name in self._queue),
                    key=lambda name: self._queue[name].due,
                )
                chosen = self._first_due(itertools.chain(() if count % 2 else on_screen, self._queue))
                if chosen is None:
                    await self._clock.sleep(0.1)
                    continue
                turn = self._queue[chosen] = self._queue.pop(chosen)
                turn.due = self._clock.monotonic() + interval
                self._reading[chosen] = asyncio.create_task(self._take(chosen, turn, read))
                await asyncio.sleep(0)  # It books its request before the next turn is chosen.
        finally:
            for task in self._reading.values():
                task.cancel()
            await asyncio.gather(*self._reading.values(), return_exceptions=True)

    def _first_due(self, names: Iterable[str]) -> str | None:
        now, busy = self._clock.monotonic(), len(self._reading)
        for name in names:
            turn = self._queue[name]
            if (
                turn.due <= now
                and name not in self._reading
                and busy < MAX_CONCURRENT_POLLS / (2 if turn.slow else 1)
            ):
                return name
        return None

    async def _take(self, name: str, turn: _PollState, read: Callable[[str], Awaitable[None]]) -> None:
        started = self._clock.monotonic()
        await read(name)
        turn.read_from, turn.slow = started, self._clock.monotonic() - started > SLOW_SECONDS
