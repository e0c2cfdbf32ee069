"""A guard for the simulated fleet, so that the demo has one to look at and to pause."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from gputop.feeds.monitor import Monitor
from gputop.guard.control import read_guard_status
from gputop.guard.guard import Guard
from gputop.guard.modes import policy_modes

_FIRST_STATUS_SECONDS = 3


@asynccontextmanager
async def demo_guard(monitor: Monitor) -> AsyncIterator[None]:
    """Run a guard during the block. It only reports, and so leaves the demo's problems to the user."""
    task = asyncio.create_task(Guard(monitor, policy_modes(monitor.settings), publish=True).run())
    try:
        clock, deadline = monitor.clock, monitor.clock.monotonic() + _FIRST_STATUS_SECONDS
        while monitor.api and clock.monotonic() < deadline:
            if (status := await read_guard_status(monitor.api, clock.time())) and status.recent:
                break
            await clock.sleep(0.1)
        yield
    finally:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task
