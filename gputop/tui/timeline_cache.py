"""Keeps the TUI's timeline: the events that it has seen, and those that it has read from the past."""

import math

from gputop.feeds.monitor import MAX_EVENTS
from gputop.history.past import Past
from gputop.history.timeline import EventTracker, merge_events
from gputop.model.fleet import Fleet, FleetEvent
from gputop.util.clock import Clock
from gputop.util.errors import GputopError

_REFRESH_SECONDS = 60
"""How often newer events are read from the past."""
_OTHER_PERIOD_SECONDS = 12 * 3600
"""A period whose end has moved by this much is another day, and is read anew."""


class TimelineCache:
    """The events of one period, oldest first, and a note on what they may lack."""

    def __init__(self, clock: Clock) -> None:
        self.events: list[FleetEvent] = []
        self.note = ""
        self._clock = clock
        self._tracker = EventTracker()
        self._seen: list[FleetEvent] = []
        self._stored: list[FleetEvent] = []
        self._read_until: float | None = None
        self._due = -math.inf

    def observe(self, present: Fleet) -> None:
        """Add the events of the present."""
        if not present.loading and (new := self._tracker.observe(present)):
            self._seen = merge_events([*self._seen, *new])[-MAX_EVENTS:]
            self.events = merge_events([*self._stored, *self._seen])

    def is_due(self, end: float) -> bool:
        """Return whether the period that ends at `end` should be read now."""
        return self._has_moved_to(end) or self._clock.monotonic() >= self._due

    def _has_moved_to(self, end: float) -> bool:
        return self._read_until is not None and abs(self._read_until - end) >= _OTHER_PERIOD_SECONDS

    def fail(self, error: GputopError) -> None:
        self._read_until, self.note = None, f"Earlier events cannot be read. {error}"
        self._due = self._clock.monotonic() + _REFRESH_SECONDS

    async def read(self, past: Past, start: float, end: float) -> None:
        """Read a period's events. If it has been read before, add only the newer ones."""
        if self._read_until is None or self._has_moved_to(end):
            timeline = await past.events(start, end)
            self._stored, self.note = list(timeline.events), " ".join(timeline.caveats)
        elif end > self._read_until:
            newer = await past.events(self._read_until - _REFRESH_SECONDS, end)
            self._stored = merge_events([*self._stored, *newer.events])
        self._read_until, self._due = end, self._clock.monotonic() + _REFRESH_SECONDS
        self.events = merge_events([*self._stored, *self._seen])
