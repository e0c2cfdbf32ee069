"""Schedule the polling of many nodes within a request rate limit."""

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
    """The polling state of one node."""

    due: float = 0
    read_from: float = -1
    """When the last finished read began."""
    slow: bool = False


class PollScheduler:
    """A round-robin scheduler that decides which node to poll next, within a request rate limit.

    Nodes that are visible in the TUI have priority for every second poll. Slow nodes get at most half of the
    concurrent polls, so that they do not delay the others.
    """

    def __init__(self, clock: Clock = SYSTEM_CLOCK, requests_per_second: float | None = None) -> None:
        self.rate = requests_per_second or REQUESTS_PER_SECOND
        self._clock = clock
        self._queue: dict[str, _PollState] = {}
        """The nodes by name. The one that has waited longest comes first."""
        self._in_flight: dict[str, asyncio.Task[None]] = {}
        self._next_request = 0.0
        self._urgent: list[str] = []
        """The nodes that a caller of `poll` is waiting for."""

    @property
    def _burst_seconds(self) -> float:
        """At a high rate, the requests of this long go out together, since waking up for each is costly."""
        return 0.1 if self.rate > REQUESTS_PER_SECOND else 0

    def __len__(self) -> int:
        return len(self._queue)

    def add(self, name: str) -> None:
        self._queue.setdefault(name, _PollState())

    def remove(self, name: str) -> None:
        self._queue.pop(name, None)
        if name in self._in_flight:
            self._in_flight.pop(name).cancel()

    def round_seconds(self, name: str) -> float:
        """Return the longest time that a node has to wait for its next reading."""
        slow = name in self._queue and self._queue[name].slow
        return 2 * len(self._queue) / self.rate + (2 * SLOW_SECONDS if slow else 0)

    async def request(self) -> None:
        """Wait until the rate limit allows one more request."""
        now = self._clock.monotonic()
        slot = max(self._next_request, now - self._burst_seconds)
        self._next_request = slot + 1 / self.rate
        await self._clock.sleep(max(slot - now, 0))

    async def poll_all(self) -> None:
        """Make every node due, and wait until `run` has polled each of them."""
        began = self._clock.monotonic()
        for state in self._queue.values():
            state.due = min(state.due, began)
        while any(state.read_from < began for state in self._queue.values()):
            await self._clock.sleep(0.02)

    async def poll(self, names: Collection[str]) -> None:
        """Poll these nodes ahead of all others, and wait until that is done."""
        began = self._clock.monotonic()
        self._urgent += names
        try:
            for name in self._queue.keys() & names:
                self._queue[name].due = min(self._queue[name].due, began)
            while any(self._queue[name].read_from < began for name in names if name in self._queue):
                await self._clock.sleep(0.02)
        finally:
            for name in names:
                self._urgent.remove(name)

    async def run(
        self, read: Callable[[str], Awaitable[None]], visible: Callable[[], Collection[str]], interval: float
    ) -> None:
        """Call `read` for each node, at most once per `interval`, until cancelled."""
        try:
            for count in itertools.count():
                if (wait := self._next_request - self._clock.monotonic()) > 0:
                    await self._clock.sleep(wait + self._burst_seconds)
                for name in [name for name, task in self._in_flight.items() if task.done()]:
                    self._in_flight.pop(name).result()
                preferred = self._longest_due_first(visible()) if count % 2 == 0 else []
                urgent = self._longest_due_first(self._urgent)
                chosen = self._first_due(itertools.chain(urgent, preferred, self._queue))
                if chosen is None:
                    await self._clock.sleep(0.1)
                    continue
                state = self._queue[chosen] = self._queue.pop(chosen)
                state.due = self._clock.monotonic() + interval
                self._in_flight[chosen] = asyncio.create_task(self._poll(chosen, state, read))
                await asyncio.sleep(0)  # Let the task reserve its request before the next node is chosen.
        finally:
            for task in self._in_flight.values():
                task.cancel()
            await asyncio.gather(*self._in_flight.values(), return_exceptions=True)

    def _longest_due_first(self, names: Iterable[str]) -> list[str]:
        queue = self._queue
        return sorted((name for name in names if name in queue), key=lambda name: queue[name].due)

    def _first_due(self, names: Iterable[str]) -> str | None:
        now, busy = self._clock.monotonic(), len(self._in_flight)
        for name in names:
            state = self._queue[name]
            limit = MAX_CONCURRENT_POLLS / 2 if state.slow else MAX_CONCURRENT_POLLS
            if state.due <= now and name not in self._in_flight and busy < limit:
                return name
        return None

    async def _poll(self, name: str, state: _PollState, read: Callable[[str], Awaitable[None]]) -> None:
        started = self._clock.monotonic()
        await read(name)
        state.read_from, state.slow = started, self._clock.monotonic() - started > SLOW_SECONDS
