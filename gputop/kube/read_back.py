"""Requests that outlast a short outage, and writes whose lost answer is resolved by reading back."""

import itertools
from collections.abc import Awaitable, Callable
from typing import NamedTuple, TypeVar

from gputop.kube.errors import MAY_HAVE_APPLIED, ApiError
from gputop.util.clock import SYSTEM_CLOCK, Clock

T = TypeVar("T")

TRIES_AFTER_500 = 3
"""A 500 usually has a lasting cause, such as a broken webhook or a pod with two PodDisruptionBudgets."""
TRIES_AFTER_403 = 3
"""An API server that has just restarted refuses reads until it has loaded the RBAC rules."""
_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 2.0
_NOT_FINAL = (0, 502, 504)
"""After these, the API server may still be working on the request."""


class UnknownOutcomeError(ApiError):
    """A write that may or may not have been applied: its answer was lost, and reading it back failed."""

    def __init__(self, lost: ApiError) -> None:
        message = f"{str(lost).removesuffix(MAY_HAVE_APPLIED)} Reading it back failed too.{MAY_HAVE_APPLIED}"
        super().__init__(message, status=lost.status, reason=lost.reason, may_have_applied=True)


class Retry(NamedTuple):
    """For how many seconds a request is repeated while the API server is unavailable."""

    seconds: float = 15
    clock: Clock = SYSTEM_CLOCK

    async def read(
        self, read: Callable[[], Awaitable[T]], on_failure: Callable[[ApiError], None] = lambda error: None
    ) -> T:
        """Return the result of `read`. `on_failure` is called with each error that is followed by a retry."""
        deadline, attempt = self.clock.monotonic() + self.seconds, 0
        while True:
            attempt += 1
            try:
                return await read()
            except ApiError as error:
                may_pass = error.is_transient or (error.status == 403 and attempt < TRIES_AFTER_403)
                if not may_pass or self.clock.monotonic() >= deadline:
                    raise
                on_failure(error)
            await self._pause(attempt - 1)

    async def write(
        self, send: Callable[[], Awaitable[object]], is_applied: Callable[[], Awaitable[bool]]
    ) -> None:
        """Make a write, and return once it is known to be applied.

        After a 5xx, a timeout or a dropped connection, `is_applied` reads the object, and the write is sent
        again if it is not there. So the write must be safe to repeat, by a UID or resourceVersion
        precondition. Raises `UnknownOutcomeError` if the object cannot be read. Any other `ApiError` means
        that the write was not applied; its `may_have_applied` says whether it could still be.
        """
        deadline = self.clock.monotonic() + self.seconds
        lost: list[ApiError] = []
        for attempt in itertools.count(1):
            try:
                await send()
                return
            except ApiError as error:
                if error.may_have_applied:
                    lost.append(error)
                if lost and await self._read_back(is_applied, lost[0]):
                    return
                # The client has already repeated a 429 for as long as it should.
                gives_up = error.status == 429 or (error.status == 500 and attempt >= TRIES_AFTER_500)
                if gives_up or not error.is_transient or self.clock.monotonic() >= deadline:
                    error.args = (str(error).removesuffix(MAY_HAVE_APPLIED),)
                    error.may_have_applied = any(each.status in _NOT_FINAL for each in lost)
                    raise
            await self._pause(attempt - 1)

    async def _read_back(self, is_applied: Callable[[], Awaitable[bool]], lost: ApiError) -> bool:
        try:
            return await self.read(is_applied)
        except ApiError as error:
            if error.status == 404:
                raise
            raise UnknownOutcomeError(lost) from error

    async def _pause(self, attempt: int) -> None:
        await self.clock.sleep(min(_FIRST_PAUSE_SECONDS * 2 ** min(attempt, 10), _LONGEST_PAUSE_SECONDS))


DEFAULT_RETRY = Retry()
