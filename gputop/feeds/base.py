"""The base class of all feeds."""

import asyncio
from collections.abc import Collection

from gputop.feeds.store import ReadingStore
from gputop.model.alerts import Alert
from gputop.util.errors import GputopError


class Feed:
    """The base class for suppliers of GPU readings. By default it reads everything once per interval."""

    name = ""
    """The name shown in the header."""
    has_alerts = False
    """Whether the feed can tell which alerts are firing."""
    has_present = True
    """False for a recording."""

    def __init__(self) -> None:
        self.tried = asyncio.Event()
        """Set when the first round has ended, whether or not it succeeded."""
        self.error: GputopError | None = None
        """Why the last round failed, or None if it succeeded."""
        self._lock = asyncio.Lock()

    async def read(self, store: ReadingStore) -> None:
        """Put one round of readings in the store, or raise GputopError."""
        raise NotImplementedError

    async def refresh(self, store: ReadingStore) -> None:
        """Read one round, and record a failure in `error` instead of raising it."""
        async with self._lock:
            try:
                await self.read(store)
            except GputopError as error:
                self.error = error
            else:
                self.error = None
            self.tried.set()

    async def refresh_nodes(self, store: ReadingStore, nodes: Collection[str]) -> None:
        """Like `refresh`, for a caller that needs only these nodes."""
        await self.refresh(store)

    def interval(self, store: ReadingStore) -> float:
        """Return the seconds between rounds."""
        return store.settings.interval

    async def run(self, store: ReadingStore) -> None:
        """Refresh the readings until cancelled."""
        while True:
            started = store.clock.monotonic()
            await self.refresh(store)
            interval = self.interval(store)
            await store.clock.sleep(max(interval - (store.clock.monotonic() - started), interval / 4))

    async def backfill(self, store: ReadingStore, node: str) -> None:
        """Fill a node's graphs with past readings, once, if the feed has history."""

    async def alerts(self, store: ReadingStore) -> tuple[Alert, ...]:
        """Return the firing alerts, worst first, or raise GputopError. Only for a feed that `has_alerts`."""
        raise NotImplementedError

    def alerts_interval(self, store: ReadingStore) -> float:
        """Return the seconds between reads of the alerts."""
        return self.interval(store)

    async def aclose(self) -> None:
        """Close the feed's connections and other resources."""
