import pytest

from gputop.render.events import event_time
from gputop.util.errors import InputError
from gputop.util.times import local_time, parse_time, stamp

BERLIN = "CET-1CEST,M3.5.0,M10.5.0/3"
NOW = 1774771200
"""2026-03-29T08:00:00Z, the morning on which Berlin's clocks went forward."""


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2026-03-01T03:12:00Z", "2026-03-01T03:12:00Z"),
        ("2026-03-01t03:12:00.5z", "2026-03-01T03:12:00Z"),
        ("2026-03-01T03:12:00.123456789+05:30", "2026-02-28T21:42:00Z"),
        (" 2026-03-01 03:12\r", "2026-03-01T03:12:00Z"),
        ("2026-03-01", "2026-03-01T00:00:00Z"),
        ("2026-03-01 03:12:00 UTC", "2026-03-01T03:12:00Z"),
        ("2026-03-01 03:12:00 CET", "2026-03-01T02:12:00Z"),
        ("03:12", "2026-03-29T01:12:00Z"),
        ("1:12:30", "2026-03-29T00:12:30Z"),
        ("23:50", "2026-03-28T22:50:00Z"),
        ("03:12Z", "2026-03-29T03:12:00Z"),
        ("20m", "2026-03-29T07:40:00Z"),
        ("1h30m ago", "2026-03-29T06:30:00Z"),
        ("-2d", "2026-03-27T08:00:00Z"),
        ("1774771100.5", "2026-03-29T07:58:20Z"),
        ("now", "2026-03-29T08:00:00Z"),
    ],
)
def test_a_time_is_read_as_people_type_it(zone, text, expected):
    zone(BERLIN)
    assert stamp(parse_time(text, NOW)) == expected


@pytest.mark.parametrize("name", [BERLIN, "UTC0", "<+0545>-5:45", "<-03>3"])
@pytest.mark.parametrize("at", [NOW - 86400, NOW - 60])
def test_a_time_that_gputop_prints_can_be_typed_back(zone, name, at):
    zone(name)
    assert parse_time(local_time(at), NOW) == parse_time(event_time(at), NOW) == at


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *(
            (text, "is not a time")
            for text in ("", "yesterday", "20", "25:00", "3:1", "9" * 5000, "2026-03-01 03:12 PST")
        ),
        ("1999-12-31", "not in the recent past"),
        ("99999w", "not in the recent past"),
        ("2026-03-30", "the latest time that can be shown"),
    ],
)
def test_a_bad_time_names_the_cause(zone, text, expected):
    zone(BERLIN)
    with pytest.raises(InputError, match=expected):
        parse_time(text, NOW)


@pytest.mark.parametrize("at", [1_761_438_600, 1_761_442_200])
def test_the_hour_that_comes_twice_can_be_typed_back(zone, at):
    zone(BERLIN)
    assert "2025-10-26 02:30:00" in local_time(at)
    assert parse_time(local_time(at), NOW) == at
