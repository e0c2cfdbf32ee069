"""Fills a recording, from a live fleet or from a period of its past."""

import math
from collections.abc import Callable
from typing import NoReturn

from gputop.feeds.monitor import Monitor
from gputop.history.past import Past
from gputop.history.recording.writer import RecordingWriter
from gputop.history.timeline import EventTracker
from gputop.model.fleet import Fleet

_LONGEST_FRAME_SECONDS = 4
"""With the time to write a frame, a crash then loses under 5 s."""
_NODES_PER_SECOND = 25
"""A large fleet's frames are spaced to this rate, to save space."""
_LEAST_VALID_SECONDS = 10


def frame_seconds(fleet: Fleet, interval: float) -> float:
    """Return the time between two frames of a fleet that is read every `interval` seconds."""
    return min(max(interval, len(fleet.nodes) / _NODES_PER_SECOND), _LONGEST_FRAME_SECONDS)


class LiveRecorder:
    """A recorder of a started monitor's fleet."""

    def __init__(self, monitor: Monitor, writer: RecordingWriter) -> None:
        self._monitor, self._writer = monitor, writer
        self._tracker = EventTracker()

    def add_frame(self) -> float:
        """Record the present, and return the time until the next frame is due."""
        fleet = self._monitor.fleet()
        seconds = frame_seconds(fleet, self._monitor.settings.interval)
        self._writer.add(fleet, max(3 * seconds, _LEAST_VALID_SECONDS), self._tracker.observe(fleet))
        return seconds

    async def run(self) -> NoReturn:
        clock = self._monitor.clock
        while True:
            started = clock.monotonic()
            seconds = self.add_frame()
            await clock.sleep(max(seconds - (clock.monotonic() - started), seconds / 4))


async def copy_period(
    past: Past, writer: RecordingWriter, start: float, end: float, progress: Callable[[float], None]
) -> None:
    """Copy a period, one frame for each of the store's readings. `progress` gets the share that is done."""
    step = max(round(await past.reading_interval(end)), 1)
    events = list((await past.events(start, end)).events)
    count = math.ceil((end - start) / step)
    for number in range(count + 1):
        fleet = await past.fleet_at(end - (count - number) * step)
        if any(not view.stale for view in fleet.nodes):
            # An event goes in with the frame before it, so that none is left over at a gap or a stop.
            due = [event for event in events if (event.at or 0) <= fleet.now + 2 * step]
            writer.add(fleet, 2 * step, due)
            del events[: len(due)]
        progress(number / max(count, 1))
