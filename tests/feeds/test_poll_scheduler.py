import asyncio

import pytest

from gputop.feeds.base import Feed
from gputop.feeds.monitor import Monitor
from gputop.feeds.poll_scheduler import REQUESTS_PER_SECOND, PollScheduler
from gputop.model.settings import Settings
from gputop.model.snapshot import NodeSnapshot
from gputop.util.errors import GputopError
from tests.lab.clock import ManualClock


async def test_requests_keep_to_the_rate_and_visible_nodes_go_first():
    clock, asked = ManualClock(), []
    scheduler, began = PollScheduler(clock), clock.monotonic()
    for number in range(30):
        scheduler.add(f"n{number:02}")

    async def read(name):
        await scheduler.request()
        asked.append((name, clock.monotonic() - began))

    running = asyncio.create_task(scheduler.run(read, lambda: ["n29"], interval=60))
    await clock.advance(5)
    running.cancel()
    names, times = zip(*asked, strict=True)
    assert list(names) == ["n29", *(f"n{number:02}" for number in range(29))]
    assert times == pytest.approx([number / REQUESTS_PER_SECOND for number in range(30)])


async def test_a_monitor_polls_and_ages_its_readings_by_the_clock_that_it_is_given():
    class AnswersOnce(Feed):
        rounds = 0

        async def read(self, store):
            self.rounds += 1
            if self.rounds > 1:
                raise GputopError("gone")
            store.put(NodeSnapshot(node="a"), "once")

    clock, feed = ManualClock(start=1234), AnswersOnce()
    async with Monitor(Settings(interval=2), None, [feed], clock=clock) as monitor:
        await clock.advance(9)
        assert (feed.rounds, monitor.fleet().age_seconds, monitor.fleet().nodes[0].stale) == (5, 9, False)
        await clock.advance(2)
        assert (monitor.fleet().now, monitor.fleet().nodes[0].stale) == (1245, True)
