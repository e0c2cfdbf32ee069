"""Keeps which time the TUI shows, and moves it: by steps, by playing, and from event to event."""

import asyncio
import math
from collections import deque
from collections.abc import Awaitable, Callable
from functools import cached_property

from gputop.feeds.monitor import Monitor
from gputop.history.monitor import NO_PAST, PastMonitor, past_of
from gputop.history.past import Past, Span
from gputop.model.fleet import Fleet, FleetEvent
from gputop.tui.timeline_cache import TimelineCache
from gputop.util.errors import GputopError
from gputop.util.times import parse_time

_DAY = 86400
_SCRUB_SECONDS = 300
_SCRUBS_PER_SPAN = 20
"""A short recording is scrubbed in this many jumps."""
_PLAY_SECONDS = 0.5
"""How long each step is shown."""

_Move = Callable[[float], Awaitable[float]]
"""Returns the time to go to, from the time that is shown."""


class TimeTravel:
    """The time that is shown, and the timeline. `run` must be running for it to move.

    `show` is called when the moment or the timeline has changed, and `fail` when a move cannot be made.
    """

    def __init__(self, live: Monitor, show: Callable[[], None], fail: Callable[[GputopError], None]) -> None:
        self._live, self._show, self._fail = live, show, fail
        self.has_present = all(feed.has_present for feed in live.feeds)
        self.moment: PastMonitor | None = None
        """The past moment that is shown, or None for the present."""
        self.playing = False
        self.window = Span(None, 0)
        """The period of the timeline and of the bar."""
        self.timeline = TimelineCache(live.clock)
        self._span = Span(None, 0)
        self._step = 0
        self._moves: deque[_Move] = deque()
        self._is_moving = False
        self._trips = 0
        """Counts the returns to the present, so that a moment that was on its way is dropped."""
        self._woken = asyncio.Event()
        self._timeline_lock = asyncio.Lock()

    @cached_property
    def _past(self) -> Past | None:
        return past_of(self._live)

    @property
    def is_past(self) -> bool:
        """True also on the way to the past, so that a key that follows at once cannot write."""
        return bool(self.moment or self._moves or self._is_moving or not self.has_present)

    def go_to(self, at: float) -> None:
        self._queue(lambda _: _returning(at))

    def go_to_text(self, text: str) -> None:
        self._queue(lambda _: _returning(parse_time(text, self.now)))

    def go_to_event(self, event: FleetEvent) -> None:
        self._queue(lambda _: _returning(self._first_showing(event)))

    def step(self, direction: int) -> None:
        self._queue(lambda at: _returning(at + direction * self._step))

    def scrub(self, direction: int) -> None:
        async def move(at: float) -> float:
            start, end = self._span
            return at + direction * max(
                min(_SCRUB_SECONDS, (end - (start or 0)) / _SCRUBS_PER_SPAN), self._step
            )

        self._queue(move)

    def jump_to_event(self, direction: int, node: str = "") -> None:
        """Go to the next or the previous event, on one node if it is named."""

        async def move(at: float) -> float:
            await self.read_timeline()
            times = (
                self._first_showing(event)
                for event in self.timeline.events
                if event.at and node in ("", event.node)
            )
            if beyond := [each for each in times if (each - at) * direction > 0]:
                return min(beyond, key=lambda each: abs(each - at))
            where = f" on {node}" if node else ""
            raise GputopError(f"The timeline has no {'later' if direction > 0 else 'earlier'} event{where}.")

        self._queue(move)

    def play_or_stop(self) -> None:
        """Play from the time that is shown. From now, play the last minutes, or all of a recording."""
        was_playing = self.playing
        if (
            not was_playing
            and not self._moves
            and (self.moment is None or self.moment.clock.time() >= self._span.end)
        ):
            self._queue(lambda at: _returning(at - _SCRUB_SECONDS if self.has_present else 0))
        self.playing = not was_playing and self._past is not None
        self._woken.set()

    def return_to_now(self) -> None:
        """Show the present at once, or else go to the end of the recording."""
        if self.has_present:
            self._moves.clear()
            self.moment, self.playing, self._is_moving, self._trips = None, False, False, self._trips + 1
            self._show()
        else:
            self.go_to(math.inf)

    @property
    def now(self) -> float:
        return self._live.clock.time() if self.has_present else self._span.end

    def _first_showing(self, event: FleetEvent) -> float:
        """Return a time by which a reading has shown the event."""
        if event.at is None:
            raise GputopError("The time of that event is unknown.")
        last_past_time = self._span.end - 1 if self.has_present else self._span.end
        return min(max(math.ceil(event.at) + self._step, self._span.start or 0), last_past_time)

    def _queue(self, move: _Move) -> None:
        if self._past is None:
            self._fail(GputopError(NO_PAST))
            return
        self.playing = False
        self._moves.append(move)
        self._woken.set()

    async def run(self) -> None:
        """Make the queued moves until cancelled. Of a burst of keys, only the last moment is read."""
        while True:
            await self._woken.wait()
            self._woken.clear()
            if self.playing and not self._moves:
                self._moves.append(lambda at: _returning(at + self._step))
            if not (self._moves and self._past):
                continue
            self._is_moving, trip = True, self._trips
            try:
                await self._move(self._past, trip)
            except GputopError as error:
                self._moves.clear()
                self.playing = False
                self._fail(error)
            self._is_moving = False
            self._show()
            if self.playing:
                await self._live.clock.sleep(_PLAY_SECONDS)
                self._woken.set()

    async def _move(self, past: Past, trip: int) -> None:
        self._span = span = await past.span()
        self._step = self._step or max(round(await past.reading_interval(span.end)), 1)
        at = self.moment.clock.time() if self.moment else span.end
        while self._moves and trip == self._trips:
            at = min(max(await self._moves.popleft()(at), span.start or 0), span.end)
        if at >= span.end:
            self.playing = False
        fleet = None if at >= span.end and self.has_present else await _fleet_or_error(past, at)
        if trip == self._trips:
            self.moment = PastMonitor(past, fleet, self._live.settings, self._live.ref) if fleet else None
            self.window = self._window_around(at)

    def _window_around(self, at: float) -> Span:
        start, end = self._span
        if start is not None:
            return self._span
        days_back = (end - at) // _DAY if at < end - _DAY else 0
        return Span(end - (days_back + 1) * _DAY, end - days_back * _DAY)

    async def read_timeline(self) -> None:
        """Bring the timeline up to date for the window around the time that is shown."""
        if self._past is None:
            self.timeline.note = "Earlier events need --prometheus."
            return
        async with self._timeline_lock:
            if not self.timeline.is_due(self.window.end):
                return
            try:
                self._span = await self._past.span()
                self.window = self._window_around(self.moment.clock.time() if self.moment else self._span.end)
                # A recording also tells of kills and XIDs from before its start.
                start = (self.window.start or 0) - (0 if self.has_present else _DAY)
                await self.timeline.read(self._past, start, self.window.end)
            except GputopError as error:
                self.timeline.fail(error)
        self._show()


async def _returning(at: float) -> float:
    return at


async def _fleet_or_error(past: Past, at: float) -> Fleet:
    """A moment that cannot be read is shown empty. The one before it must not pass for it."""
    try:
        return await past.fleet_at(at)
    except GputopError as error:
        return Fleet(now=at, monotonic=at, past=past.source, notices=(str(error),), alerts_error=str(error))
