import pytest

from gputop.feeds.dcgm import DcgmAttributor
from gputop.feeds.store import ReadingStore
from gputop.model.readings import DcgmReading, GpuReading
from gputop.model.settings import Settings
from tests.lab.clock import ManualClock

FULL = DcgmReading(
    cards=(GpuReading(uuid="GPU-a", memory_used_bytes=99 << 20, memory_total_bytes=100 << 20),)
)


async def test_one_scrape_that_is_read_for_minutes_does_not_count_as_a_sustained_full_gpu():
    clock, attributor = ManualClock(), DcgmAttributor()
    store = ReadingStore(Settings(), None, clock)

    def nearly_full_seconds(age):
        attributor.post("n", FULL, store, "prometheus", 150, age)
        return store.readings["n"].snapshot.gpus[0].nearly_full_seconds

    for age in range(0, 120, 10):
        assert nearly_full_seconds(age) < 1
        await clock.advance(10)
    assert nearly_full_seconds(0) == pytest.approx(120)
