"""The base class of all feeds."""

import asyncio

from gputop.feeds.store import ReadingStore
from gputop.util.errors import GputopError


class Feed:
    """A source of readings. Unless it knows better, it reads everything once an interval."""

    name = ""
    """For the header."""

    def __init__(self) -> None:
        self.tried = asyncio.Event()
        """Set when the first round has ended, well or not."""
        self.error: GputopError | None = None
        """Why the last round gave nothing."""
        self._lock = asyncio.Lock()

    async def read(self, store: ReadingStore) -> None:
        """Put one round of readings on the board, or raise GputopError."""
        raise NotImplementedError

    async def refresh(self, store: ReadingStore) -> None:
        async with self._lock:
            try:
                await self.read(store)
            except GputopError as error:
                self.error = error
            else:
                self.error = None
            self.tried.set()

    def interval(self, store: ReadingStore) -> float:
        return store.settings.interval

    async def run(self, store: ReadingStore) -> None:
        while True:
            started = store.clock.monotonic()
            await self.refresh(store)
            interval = self.interval(store)
            await store.clock.sleep(max(interval - (store.clock.monotonic() - started), interval / 4))

    async def backfill(self, store: ReadingStore, node: str) -> None:
        """Fill a node's graphs with the past, once, where the feed has one."""

    async def aclose(self) -> None:
        """Close what the feed holds open."""
