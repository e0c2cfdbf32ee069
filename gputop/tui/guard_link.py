"""The TUI's link to the cluster's guard. It reads the guard's Lease only while the guard view is shown."""

import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack
from typing import NamedTuple

from gputop.feeds.monitor import Monitor
from gputop.model.guard import GuardStatus
from gputop.util.errors import GputopError

_AFTER_ERROR_SECONDS = 10


class GuardReading(NamedTuple):
    """The guard's status, or why there is none."""

    status: GuardStatus | None = None
    missing: str = "Loading…"


class GuardLink:
    """Keeps `reading` current. `redraw` is called when it changes."""

    def __init__(self, monitor: Monitor, redraw: Callable[[], None]) -> None:
        self.monitor = monitor
        self.reading = GuardReading()
        self._redraw = redraw
        self._wanted = asyncio.Event()

    def want(self) -> None:
        """Ask for one more reading."""
        self._wanted.set()

    async def run(self) -> None:
        await self._wanted.wait()
        # The guard's code is slow to import, and most sessions never open its view.
        from gputop.guard.control import NO_GUARD, read_guard_status
        from gputop.guard.simulated import demo_guard

        monitor, clock = self.monitor, self.monitor.clock
        if (api := monitor.api) is None:
            self.reading = GuardReading(missing="The guard needs a cluster.")
            return
        async with AsyncExitStack() as stack:
            if monitor.demo and not api.readonly:
                await stack.enter_async_context(demo_guard(monitor))
            while await self._wanted.wait():
                pause = 1
                try:
                    self.reading = GuardReading(await read_guard_status(api, clock.time()), NO_GUARD)
                except GputopError as error:
                    self.reading, pause = GuardReading(missing=str(error)), _AFTER_ERROR_SECONDS
                self._redraw()
                self._wanted.clear()
                await clock.sleep(pause)
