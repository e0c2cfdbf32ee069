"""How much a counter gained in each stretch of a period.

PromQL's increase() guesses at both ends of a series, which overcharges every short-lived pod, and it drops
what was counted while Prometheus was away. So gains are taken from the counter's own values, and increase()
is used only for a stretch with a reset inside it.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple


class CounterRange(NamedTuple):
    """One series in one stretch."""

    lowest: float
    last: float
    gain_over_resets: float | None = None


def increase_by_step(
    stretches: Mapping[int, Sequence[CounterRange]], absent_in: int | None = None
) -> dict[int, float]:
    """`stretches` has one counter's runs, by number: several where replicas or labels double the series.

    `absent_in` is an earlier stretch in which the exporter was read and lacked it, so that it began at 0.
    """
    gains: dict[int, float] = {}
    before: list[float] = [] if absent_in is None else [0]
    previous = absent_in or 0
    for number in sorted(stretches):
        runs = stretches[number]
        steady = [run for run in runs if run.gain_over_resets is None]
        within = _covered((run.lowest, run.last) for run in steady)
        whole = _covered((_start(run, before), run.last) for run in steady)
        reset = max(run.gain_over_resets or 0 for run in runs)
        gains[number] = max(within, reset)
        # What a counter gained out of sight belongs to the whole gap.
        unseen = range(previous + 1, number) or range(number, number + 1)
        for missed in unseen if whole > gains[number] else ():
            gains[missed] = gains.get(missed, 0) + (whole - max(within, reset)) / len(unseen)
        before, previous = [run.last for run in runs], number
    return gains


def _start(run: CounterRange, before: Sequence[float]) -> float:
    """Where the run took over. Below all earlier values it is a fresh count; with none, it starts here."""
    return max((value for value in before if value <= run.lowest), default=0 if before else run.lowest)


def _covered(spans: Iterable[tuple[float, float]]) -> float:
    """Replicas see the same stretch of a counter, which counts once."""
    total, reached = 0.0, float("-inf")
    for start, end in sorted(spans):
        total += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return total
