"""A line on standard error that says what a command is waiting for, once that has taken a second."""

import asyncio
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

QUIET_SECONDS = 1
_REFRESH_SECONDS = 0.2


@asynccontextmanager
async def showing_progress(describe: Callable[[], str]) -> AsyncIterator[None]:
    """Show `describe()` while the block runs, and then erase it. Only a terminal gets it."""
    task = asyncio.create_task(_show(describe))
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])


async def _show(describe: Callable[[], str]) -> None:
    if not sys.stderr.isatty():
        return
    await asyncio.sleep(QUIET_SECONDS)
    from rich.console import Console  # Imported here to keep a quick command quick.
    from rich.live import Live
    from rich.text import Text

    with Live(
        console=Console(stderr=True), transient=True, auto_refresh=False, redirect_stdout=False
    ) as line:
        while True:
            line.update(Text(describe(), "dim"), refresh=True)
            await asyncio.sleep(_REFRESH_SECONDS)
