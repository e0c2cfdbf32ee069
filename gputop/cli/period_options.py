"""`--since` and `--until`, with which a command is given a period."""

import click

from gputop.util.clock import SYSTEM_CLOCK
from gputop.util.errors import InputError
from gputop.util.times import local_time, parse_time
from gputop.util.units import DAY, parse_duration

MAX_PERIOD_SECONDS = 731 * DAY

until_option = click.option(
    "--until",
    metavar="TIME",
    help="The end of the period, such as 2026-03-01 or 2026-03-01T12:00Z. Default: now.",
)


def period_start(since: str, end: float) -> float:
    """Read the value of `--since`: the length of a period that ends at `end`, or the time of its start."""
    start = parse_time(since, end)
    if not 1 <= end - start <= MAX_PERIOD_SECONDS:
        raise InputError(f"--since must be from a second to two years before {local_time(end)}.")
    return start


def read_period(text: str, end: float | None = None) -> float:
    """Return the seconds from `--since` to `end`, or to now, for a command that counts in whole minutes."""
    end = SYSTEM_CLOCK.time() if end is None else end
    try:
        seconds = parse_duration(text)
    except InputError:
        seconds = end - parse_time(text, end)
    if not 60 <= seconds <= MAX_PERIOD_SECONDS:
        raise InputError(
            "--since takes from a minute to two years: a length with a unit, such as 90m or 7d, or a start, "
            "such as 2026-03-01."
        )
    return seconds
