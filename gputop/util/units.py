"""Quantities and durations: parsing them as Kubernetes does, and printing them for people."""

import math
import re
from fractions import Fraction
from functools import lru_cache

from gputop.util.errors import InputError
from gputop.util.text import excerpt

MIB = 1 << 20
GIB = 1 << 30
HOUR = 3600
DAY = 24 * HOUR
DASH = "–"
"""Shown in place of an unknown value."""

_QUANTITY = re.compile(
    r"([+-]?(?:\d{1,30}(?:\.\d{0,30})?|\.\d{1,30}))(?:[eE]([+-]?\d{1,2})|([KMGTPE]i|[numkMGTPE]))?", re.ASCII
)
_SUFFIXES = {
    **{letter + "i": Fraction(1024) ** power for power, letter in enumerate("KMGTPE", 1)},
    **{letter: Fraction(1000) ** power for power, letter in enumerate("num kMGTPE", -3)},
}
_DURATION_PART = re.compile(r"(\d{1,15}(?:\.\d{0,15})?|\.\d{1,15})(ns|us|µs|ms|s|m|h|d|w)", re.ASCII)
_SECONDS = {
    "ns": 1e-9,
    "us": 1e-6,
    "µs": 1e-6,
    "ms": 1e-3,
    "s": 1,
    "m": 60,
    "h": HOUR,
    "d": DAY,
    "w": 7 * DAY,
}


def _parse_exact(value: str | float) -> Fraction:
    found = _QUANTITY.fullmatch(str(value).strip())
    if found is None:
        raise InputError(f"{excerpt(str(value))} is not a quantity. Write it like 4Gi, 512Mi, 500m or 2.")
    number, exponent, suffix = found.groups()
    return Fraction(number) * (_SUFFIXES[suffix] if suffix else Fraction(10) ** int(exponent or 0))


@lru_cache(maxsize=4096)
def parse_quantity(value: str | float) -> int:
    """Read `4Gi`, `15k` or `1e3` as whole units, rounding up as the scheduler does."""
    return math.ceil(_parse_exact(value))


@lru_cache(maxsize=4096)
def parse_milli(value: str | float) -> int:
    """Read a quantity in thousandths, the scheduler's unit for CPU."""
    return math.ceil(_parse_exact(value) * 1000)


def parse_memory(text: str) -> int:
    """Read an amount of VRAM in bytes.

    `4096` and `4m` are valid quantities, but are rejected: as a VRAM budget they are a mistake.
    """
    amount = parse_quantity(text)
    if not MIB <= amount < 2**60:
        raise InputError(f"{excerpt(text)} is {amount} bytes. Give a unit, as in 4Gi or 512Mi.")
    return amount


def parse_count(value: object) -> int | None:
    """Read a whole number from a label or an annotation. None if it is not one, or is absurdly large."""
    digits = str(value)
    return int(digits) if digits.isdecimal() and len(digits) < 10 else None


def parse_duration(value: str | float) -> float:
    """Read `90s`, `1h30m`, `7d` or a bare number of seconds."""
    text = str(value).strip()
    if re.fullmatch(r"\d{1,15}(\.\d{0,15})?", text, re.ASCII):
        return float(text)
    parts = _DURATION_PART.findall(text[:200])
    if not parts or "".join(number + unit for number, unit in parts) != text:
        raise InputError(f"{excerpt(text)} is not a duration. Write it like 30s, 10m, 1h30m or 7d.")
    return float(sum(float(number) * _SECONDS[unit] for number, unit in parts))


def percent(ratio: float | None) -> str:
    """Format a ratio as a whole percentage, or as a dash if it is unknown."""
    return DASH if ratio is None else f"{ratio:.0%}"


def format_count(number: float | None, unit: str = "") -> str:
    return DASH if number is None else f"{number:.0f}{unit}"


def gib(size_bytes: float | None) -> str:
    """A size in GiB without the unit: one decimal, none from 100."""
    if size_bytes is None:
        return DASH
    return f"{size_bytes / GIB:.{0 if size_bytes >= 99.95 * GIB else 1}f}"


def format_bytes(size_bytes: float | None) -> str:
    """Format a size in MiB, or in GiB from 1 GiB up."""
    if size_bytes is None:
        return DASH
    return f"{size_bytes / MIB:.0f} MiB" if abs(size_bytes) < GIB else f"{gib(size_bytes)} GiB"


def format_duration(seconds: float | None) -> str:
    """A length of time in its largest fitting unit: `45 s`, `6 min`, `24 h`, `3 d`."""
    if seconds is None:
        return DASH
    if seconds < 60:
        return f"{seconds:.0f} s"
    if seconds < 3570:
        return f"{seconds / 60:.0f} min"
    if seconds < 2 * DAY:
        return f"{round(seconds / HOUR, 1):g} h"
    return f"{round(seconds / DAY, 1):g} d"


def format_ago(at: float, now: float) -> str:
    """How long ago a time was: `6 min ago`. A time from a clock that is ahead gives `0 s ago`."""
    return f"{format_duration(max(now - at, 0))} ago"
