"""Poll sources in the background. Each fails independently, and its last value expires."""

import asyncio
import logging
import time
from collections.abc import Iterable
from typing import Any, Generic, Protocol, TypeVar

from gputop.kube.watch import Watch
from gputop.model.snapshot import NO_ANSWER_YET, SourceState
from gputop.util.errors import GputopError, cause_of
from gputop.util.text import printable

log = logging.getLogger("gputop")

_MAX_LOGGED_CAUSES = 5
"""The most causes that are logged in one outage, since the message may differ at each attempt."""

T_co = TypeVar("T_co", covariant=True)
T = TypeVar("T")


class Source(Protocol[T_co]):
    """Anything that a `PolledSource` can read."""

    async def read(self) -> T_co: ...

    async def aclose(self) -> None: ...


class SourceHealth:
    """Tracks whether a source is up. It logs a change of state or of cause, not each attempt."""

    def __init__(self, name: str) -> None:
        self.state = SourceState(name=name, up=False, error=NO_ANSWER_YET)
        self._causes: set[str] = set()

    def succeeded(self, seconds: float | None = None) -> None:
        if not self.state.up:
            log.info("%s is %s", self.state.name, "back" if self._causes else "up")
        self._causes.clear()
        self.state = SourceState(
            name=self.state.name, up=True, last_success=time.time(), duration_seconds=seconds
        )

    def failed(self, error: str) -> None:
        if error not in self._causes and len(self._causes) < _MAX_LOGGED_CAUSES:
            log.warning(
                "%s is %s: %s", self.state.name, "still down" if self._causes else "down", printable(error)
            )
            self._causes.add(error)
        previous = self.state
        self.state = SourceState(
            name=previous.name,
            up=False,
            error=printable(error),
            last_success=previous.last_success,
            duration_seconds=previous.duration_seconds,
        )

    def follow(self, watches: Iterable[Watch[Any]], list_seconds: float | None) -> SourceState:
        """Update and return the state of a source that is watched rather than polled."""
        watches = list(watches)
        if error := next((watch.error for watch in watches if watch.error), None):
            self.failed(str(error))
        elif all(watch.synced.is_set() for watch in watches):
            self.succeeded(list_seconds)
        return self.state


class PolledSource(Generic[T]):
    """A source that is read in a background task, with its latest value and its health."""

    def __init__(self, name: str, source: Source[T], expiry_seconds: float) -> None:
        self.health = SourceHealth(name)
        self._source = source
        self._expiry_seconds = expiry_seconds
        self._value: T | None = None
        self._expires_at = 0.0
        self._task: asyncio.Task[None] | None = None

    @property
    def value(self) -> T | None:
        """The latest value, or None once it has expired."""
        return self._value if time.monotonic() <= self._expires_at else None

    def poll(self) -> "asyncio.Task[None] | None":
        """Start a read, unless the last one is still under way."""
        if self._task is not None and not self._task.done():
            return None
        self._task = asyncio.create_task(self._read())
        return self._task

    async def _read(self) -> None:
        started = time.monotonic()
        try:
            self._value = await self._source.read()
        except GputopError as error:
            self.health.failed(str(error))
        except Exception as error:  # A bug in one source must not stop the others.
            self.health.failed(f"unexpected {type(error).__name__}: {cause_of(error)}")
        else:
            # A slow source's next answer takes as long again, and its value must not expire meanwhile.
            seconds = time.monotonic() - started
            self._expires_at = time.monotonic() + self._expiry_seconds + seconds
            self.health.succeeded(seconds)

    async def aclose(self) -> None:
        """Close the source. A later poll opens it again."""
        if self._task is not None:
            self._task.cancel()
            await asyncio.wait([self._task])
        self._task = self._value = None
        await self._source.aclose()
