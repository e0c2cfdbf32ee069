"""Opens the present, or the past that `--at` and `--replay` select."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager

from gputop.cli.connect import build_monitor
from gputop.cli.options import Options
from gputop.feeds.monitor import Monitor
from gputop.history.monitor import NO_PAST, PastMonitor, past_of
from gputop.history.past import Past
from gputop.util.errors import GputopError
from gputop.util.times import local_time, parse_time


def require_past(monitor: Monitor) -> Past:
    if (past := past_of(monitor)) is None:
        raise GputopError(NO_PAST)
    return past


async def time_in(past: Past, text: str | None) -> float:
    """Read the value of `--at` or `--until`. Without one, return the latest time that the past has."""
    end = (await past.span()).end
    return end if text is None else min(parse_time(text, end), end)


@asynccontextmanager
async def open_monitor(options: Options) -> AsyncIterator[Monitor]:
    """Yield a started monitor of the present, or one that stands at the past time that the flags select."""
    monitor = build_monitor(options)
    if not options.is_past:
        monitor.store.keeps_history = False
        async with monitor:
            yield monitor
        return
    async with aclosing(monitor):  # It is never started, so nothing of the present is read.
        past = require_past(monitor)
        fleet = await past.fleet_at(await time_in(past, options.at))
        if not (fleet.nodes or fleet.pending):
            raise GputopError(" ".join(fleet.notices) or f"There was no GPU node at {local_time(fleet.now)}.")
        yield PastMonitor(past, fleet, monitor.settings, monitor.ref)
