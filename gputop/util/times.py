"""Points in time: reading them as people type them, and printing them."""

import math
import re
from datetime import UTC, datetime, time, timedelta

from gputop.util.errors import InputError
from gputop.util.text import excerpt
from gputop.util.units import DASH, parse_duration

_EARLIEST = datetime(2000, 1, 1, tzinfo=UTC).timestamp()
_CLOCK_SKEW_SECONDS = 60
_TIME_OF_DAY = re.compile(r"\d{1,2}:\d\d.*", re.ASCII)
DAY_AND_TIME = "%b %d %H:%M:%S"
"""How a timeline prints a time, on this machine's clock."""
_DAY_AND_TIME = re.compile(r"[A-Za-z]{3} \d{1,2} \d\d:\d\d:\d\d", re.ASCII)
_UNIX_TIME = re.compile(r"\d{10}(\.\d*)?", re.ASCII)


def parse_time(text: str, now: float) -> float:
    """Read a past time as Unix seconds.

    It may be RFC 3339, which is UTC without a zone; the last `03:12` on this machine's clock; a duration
    before `now`; or Unix seconds.
    """
    try:
        at = _read(text.strip(), now)
    except (ValueError, OverflowError):
        raise InputError(
            f"{excerpt(text)} is not a time. Write it like 2026-03-01T03:12:00Z, 03:12 or 20m (ago)."
        ) from None
    if at < _EARLIEST:
        raise InputError(f"{excerpt(text)} is not in the recent past.")
    if at > now + _CLOCK_SKEW_SECONDS:
        raise InputError(
            f"{excerpt(text)} is read as {local_time(at)}. That is after {local_time(now)}, the latest time "
            "that can be shown."
        )
    return at


def _read(text: str, now: float) -> float:
    if text == "now":
        return now
    if _UNIX_TIME.fullmatch(text):
        return float(text)
    if _TIME_OF_DAY.fullmatch(text):
        of_day = time.fromisoformat(text.upper() if text[2] == ":" else "0" + text.upper())
        today = datetime.fromtimestamp(now, UTC).astimezone(of_day.tzinfo).date()
        at = datetime.combine(today, of_day).timestamp()
        return at if at <= now else datetime.combine(today - timedelta(1), of_day).timestamp()
    if re.fullmatch(r"-?\d[\w. ]*[smhdw]( ago)?", text):
        return now - parse_duration(text.removeprefix("-").removesuffix(" ago").replace(" ", ""))
    if _DAY_AND_TIME.fullmatch(text):
        year = datetime.fromtimestamp(now, UTC).astimezone().year
        when = datetime.strptime(f"{year} {text}", f"%Y {DAY_AND_TIME}")  # noqa: DTZ007 (it is local)
        return (when if when.timestamp() <= now else when.replace(year=year - 1)).timestamp()
    rest, _, zone = text.upper().rpartition(" ")
    if zone.isalpha() and zone != "Z":  # As `local_time` prints it.
        when = datetime.fromisoformat(rest)
        # When summer time ends, an hour comes twice, and the zone tells which.
        readings = when.replace(tzinfo=UTC), when.astimezone(), when.replace(fold=1).astimezone()
        if (in_zone := next((each for each in readings if each.tzname() == zone), None)) is None:
            raise ValueError(zone)
        return in_zone.timestamp()
    when = datetime.fromisoformat(text.upper())
    return (when if when.tzinfo else when.replace(tzinfo=UTC)).timestamp()


def aligned_times(start: float, end: float, step: int) -> range:
    """Return the multiples of `step` from `start` to `end`. No cache of range queries moves such times."""
    return range(math.ceil(start / step) * step, int(end) + 1, step)


def stamp(at: float) -> str:
    """Format Unix seconds as an RFC 3339 timestamp in UTC."""
    return datetime.fromtimestamp(at, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def local_time(at: float | None, pattern: str = "%Y-%m-%d %H:%M:%S %Z") -> str:
    """Format Unix seconds on this machine's clock. An unknown or impossible time gives a dash."""
    try:
        return DASH if at is None else datetime.fromtimestamp(at, UTC).astimezone().strftime(pattern)
    except (OverflowError, ValueError, OSError):
        return DASH
