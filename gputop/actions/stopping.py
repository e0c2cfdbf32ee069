"""How a run ends: it finishes the write in flight and cleans up, but does not wait for a hung API server."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from typing import Any, TypeVar

from gputop.util.clock import Clock
from gputop.util.errors import GputopError

T = TypeVar("T")

FORCED_SECONDS = 1.0
"""How long the whole clean-up may still take after a second Ctrl+C."""
_CHECK_SECONDS = 0.1


class NoAnswerError(GputopError):
    """A request was abandoned, because the API server did not answer it."""

    def __init__(self) -> None:
        super().__init__("The API server did not answer in time.")


async def uninterrupted(work: Awaitable[T]) -> T:
    """Await `work` to its end, and only then raise any cancellation.

    If a write were cancelled halfway, it would be unknown whether it had been applied.
    """
    task = asyncio.ensure_future(work)
    return await _outlast_cancellation(task, lambda: None)


async def _outlast_cancellation(task: asyncio.Future[T], on_cancel: Callable[[], None]) -> T:
    cancelled: asyncio.CancelledError | None = None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancelled = error
            on_cancel()
    if cancelled is not None:
        raise cancelled from (None if task.cancelled() else task.exception())
    if task.cancelled():
        raise NoAnswerError
    return task.result()


async def run_all(works: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Run the coroutines concurrently and return their results.

    Unlike `asyncio.gather`, this ends only when all of them have, so that what was done is known after a
    cancellation.
    """
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(work) for work in works]
    return [task.result() for task in tasks]


class Stopping:
    """Runs the work that a cancellation must not cut short, and abandons it if it makes no progress."""

    def __init__(self, clock: Clock, stop_seconds: float, progress: Callable[[], object]) -> None:
        """`progress` returns a value that changes whenever the run learns something about a write."""
        self.abandoned = 0
        """How often work was abandoned. Each time halves the wait for the next, which bounds the sum."""
        self._clock = clock
        self._stop_seconds = stop_seconds
        self._progress = progress
        self.is_hurried = False
        self._forced_at: float | None = None

    def hurry(self) -> None:
        """Note that the run was cancelled or has timed out, so that its clean-up waits less."""
        self.is_hurried = True

    def relax(self) -> None:
        """Forget earlier time-outs. A run that goes on for days does this before each round."""
        self.is_hurried, self.abandoned = False, 0

    def force(self) -> None:
        """Abandon all work that does not end at once."""
        if self._forced_at is None:
            self._forced_at = self._clock.monotonic()

    async def finish(self, write: Awaitable[T], silence: float | None) -> T:
        """Like `uninterrupted`, but raise `NoAnswerError` after `silence` seconds without progress.

        Once the caller is cancelled, the wait is shorter.
        """
        return await self._watch(write, silence, hurried=False)

    async def clean_up(self, work: Awaitable[T], silence: float) -> T:
        """Like `finish`, for work that must be done even though the run may already have been cancelled."""
        caller = asyncio.current_task()
        return await self._watch(
            work, silence, hurried=self.is_hurried or bool(caller and caller.cancelling())
        )

    async def _watch(self, work: Awaitable[T], silence: float | None, *, hurried: bool) -> T:
        task, abandoned_before = asyncio.ensure_future(work), self.abandoned
        short_wait = self._stop_seconds / 2**abandoned_before
        limit = short_wait if hurried or abandoned_before else silence

        def on_cancel() -> None:
            nonlocal limit
            self.hurry()
            limit = short_wait

        async def abandon_when_silent() -> None:
            seen, since = self._progress(), self._clock.monotonic()
            while not (self._is_forced() or (limit and self._clock.monotonic() - since >= limit)):
                await asyncio.sleep(_CHECK_SECONDS)
                if self._progress() != seen:
                    seen, since = self._progress(), self._clock.monotonic()
            # Concurrent writes that are abandoned together count as one.
            self.abandoned = max(self.abandoned, abandoned_before + 1)
            self.hurry()
            task.cancel()

        watchdog = asyncio.create_task(abandon_when_silent())
        try:
            return await _outlast_cancellation(task, on_cancel)
        finally:
            watchdog.cancel()

    def _is_forced(self) -> bool:
        return self._forced_at is not None and self._clock.monotonic() - self._forced_at >= FORCED_SECONDS
