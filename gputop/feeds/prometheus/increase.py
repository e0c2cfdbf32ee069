"""Compute how much a counter increased in each step of a period.

PromQL's increase() extrapolates at both ends of a series, which overcharges every short-lived pod, and it
drops what was counted while Prometheus was down. So increases are computed from the counter's own values, and
increase() is used only for a step that contains a reset.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple


class CounterRange(NamedTuple):
    """The lowest and last values of one series in one step, and its increase() if it was reset there."""

    lowest: float
    last: float
    gain_over_resets: float | None = None


def increase_by_step(
    stretches: Mapping[int, Sequence[CounterRange]], absent_in: int | None = None
) -> dict[int, float]:
    """Return one counter's increase in each step, by step number.

    `stretches` holds the counter's ranges by step number. A step has several if Prometheus replicas or
    changed labels duplicate the series.

    `absent_in` is an earlier step in which the exporter was scraped and did not have the counter, which shows
    that it started at 0.
    """
    increases: dict[int, float] = {}
    earlier_values: list[float] = [] if absent_in is None else [0]
    previous = absent_in or 0
    for number in sorted(stretches):
        ranges = stretches[number]
        steady = [counter for counter in ranges if counter.gain_over_resets is None]
        within = _union_length((counter.lowest, counter.last) for counter in steady)
        since_previous = _union_length(
            (_start_value(counter, earlier_values), counter.last) for counter in steady
        )
        reset = max(counter.gain_over_resets or 0 for counter in ranges)
        increases[number] = max(within, reset)
        # An increase that no sample saw is spread evenly over the steps without data, or else added here.
        gap = range(previous + 1, number) or range(number, number + 1)
        if since_previous > increases[number]:
            share = (since_previous - increases[number]) / len(gap)
            for missed in gap:
                increases[missed] = increases.get(missed, 0) + share
        earlier_values, previous = [counter.last for counter in ranges], number
    return increases


def _start_value(counter: CounterRange, earlier_values: Sequence[float]) -> float:
    """Return the value that a range continues from: the highest earlier value at or below its lowest.

    If all earlier values are higher, the counter restarted at 0. If there are none, it starts at its lowest.
    """
    return max(
        (value for value in earlier_values if value <= counter.lowest),
        default=0 if earlier_values else counter.lowest,
    )


def _union_length(spans: Iterable[tuple[float, float]]) -> float:
    """Return the length of the union of the spans, so that what several replicas saw counts once."""
    total, reached = 0.0, float("-inf")
    for start, end in sorted(spans):
        total += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return total
