"""An `NvmlSource` on a simulated driver, for the tests of the source itself."""

import asyncio
import contextlib
import os
import time
from unittest import mock

from gputop.node.sources.nvml.source import NvmlSource
from gputop.util.errors import GputopError
from tests.lab.nvml import Driver

MIB = 2**20


class Bench:
    def __init__(self, driver, source):
        self.driver, self.source = driver, source

    async def read(self, *cards, **scenario):
        self.driver.set(cards, **scenario)
        return await self.source.read()

    async def card(self, card, **scenario):
        (reading,) = await self.read(card, **scenario)
        return reading

    async def recovered(self):
        limit = time.monotonic() + 90
        while True:
            try:
                return await self.source.read()
            except GputopError:
                if time.monotonic() > limit:
                    raise
                await asyncio.sleep(0.05)


@contextlib.asynccontextmanager
async def bench(tmp_path, deadline_seconds=30):
    driver = Driver(tmp_path, trace=True)
    source = NvmlSource(deadline_seconds)
    with mock.patch.dict(os.environ, driver.env):
        async with contextlib.aclosing(source):
            yield Bench(driver, source)
