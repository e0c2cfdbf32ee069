import pytest

from gputop.util.time_windows import GrowthDetector
from gputop.util.units import MIB

UNEVEN = [*range(0, 400, 40), *range(400, 500, 5)]


def test_a_leak_stays_a_leak_when_readings_come_more_often():
    growth = GrowthDetector()
    rates = [growth.add(at, at * 10 * MIB) for at in UNEVEN]
    assert rates[3:] == pytest.approx([10 * MIB] * (len(UNEVEN) - 3))


@pytest.mark.parametrize("step_at", [100, 390, 430])
def test_one_jump_is_not_a_leak_even_with_uneven_readings(step_at):
    growth = GrowthDetector()
    assert not any([growth.add(at, 2000 * MIB * (at > step_at)) for at in UNEVEN])  # noqa: C419
