"""Compares a view of the past with the live one, and looks inside a recording."""

import sqlite3
import zlib
from contextlib import closing

TICKING = {
    *("at", "past", "age_seconds", "last_success", "duration_seconds", "covered_seconds", "waiting_seconds"),
    *("quiet_seconds", "nearly_full_seconds", "energy_joules", "encoder_mean_ratio", "detail", "summary"),
    *("memory_growth_bytes_per_second", "seconds_to_full"),
}
"""The fields that change from one reading to the next even while nothing happens."""

NOT_IN_PROMETHEUS = {
    *("context", "feed", "processes", "host_processes", "device_ids", "minor", "has_encoder", "offenders"),
    *("first_seen", "error"),
}
"""docs/history.md lists these. The scheduler's `reason` for a Pending pod is one more."""


def differences(past, live, *, from_prometheus=False):
    """Return what differs between two outputs of `status -o json`, by path."""
    left_out = TICKING | (NOT_IN_PROMETHEUS if from_prometheus else set())

    def leaves(value, path):
        if isinstance(value, list):
            yield f"{path}/length", len(value)
            for number, each in enumerate(value):
                yield from leaves(each, f"{path}/{number}")
        elif isinstance(value, dict):
            ticks = {"value", "offenders"} if value.get("name") in ("utilization", "scheduling") else set()
            unknown = {"reason"} if from_prometheus and "waiting_seconds" in value else set()
            for key in value.keys() - left_out - ticks - unknown:
                yield from leaves(value[key], f"{path}/{key}")
        else:
            yield path, value

    then, now = dict(leaves(past, "")), dict(leaves(live, ""))
    return {
        path: (then.get(path), now.get(path))
        for path in sorted(then.keys() | now.keys())
        if not _same(then.get(path), now.get(path))
    }


def _same(first, second):
    are_numbers = {type(first), type(second)} <= {int, float}
    return abs(first - second) < 0.001 if are_numbers else first == second


def unpacked(recording):
    """Return all that a recording holds as text, whether it is compressed or not."""
    with closing(sqlite3.connect(recording)) as database:
        parts = [zlib.decompress(data) for [data] in database.execute("SELECT data FROM parts") if data]
    return b"".join([recording.read_bytes(), *parts]).decode("latin-1")
