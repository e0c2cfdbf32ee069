"""Requests that outlast a short outage, and writes whose lost answer is resolved by reading back."""

from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple, TypeVar

from gputop.kube.errors import MAY_HAVE_APPLIED, ApiError
from gputop.util.clock import SYSTEM_CLOCK, Clock

T = TypeVar("T")

TRIES_AFTER_500 = 3
"""A 500 usually has a lasting cause, such as a broken webhook or a pod with two PodDisruptionBudgets."""
TRIES_AFTER_403 = 3
TRIES_AFTER_OUTAGE_403 = 8
"""An API server that has just restarted refuses requests until it has loaded the RBAC rules."""
_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 2.0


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
        deadline = self.clock.monotonic() + self.seconds
        errors: list[ApiError] = []
        while True:
            try:
                return await read()
            except ApiError as error:
                errors.append(error)
                if not _may_pass(errors, TRIES_AFTER_403) or self.clock.monotonic() >= deadline:
                    raise
                on_failure(error)
            await self._pause(len(errors))

    async def write(
        self,
        send: Callable[[], Awaitable[object]],
        is_applied: Callable[[], Awaitable[bool]],
        may_repeat: Callable[[], bool] = lambda: True,
    ) -> None:
        """Make a write, and return once it is known to be applied.

        After a 5xx, a timeout or a dropped connection, `is_applied` reads the object. If the write is not
        there, it is sent again while `may_repeat` allows. So it must be safe to repeat, by a UID or
        resourceVersion precondition. Raises `UnknownOutcomeError` if the object cannot be read. Any other
        `ApiError` means that the write is not there; its `may_have_applied` says whether it could yet arrive.
        """
        deadline = self.clock.monotonic() + self.seconds
        errors: list[ApiError] = []
        while True:
            try:
                await send()
                return
            except ApiError as failure:
                errors.append(error := failure)
            lost = [each for each in errors if each.may_have_applied]
            if lost and await self._read_back(is_applied, lost[0]):
                return
            was_repeated_by_client = error.status == 429 or error.retry_after is not None
            is_lasting = was_repeated_by_client or (error.status == 500 and len(errors) >= TRIES_AFTER_500)
            if not is_lasting and _may_pass(errors, 1) and self.clock.monotonic() < deadline and may_repeat():
                await self._pause(len(errors))
                if may_repeat():
                    continue
            error.args = (str(error).removesuffix(MAY_HAVE_APPLIED),)
            # Only a 500 shows that the API server has finished with a request.
            error.may_have_applied = any(each.status != 500 for each in lost)
            raise error

    async def _read_back(self, is_applied: Callable[[], Awaitable[bool]], lost: ApiError) -> bool:
        try:
            return await self.read(is_applied)
        except ApiError as error:
            if error.status == 404:
                raise
            raise UnknownOutcomeError(lost) from error

    async def _pause(self, failures: int) -> None:
        await self.clock.sleep(min(_FIRST_PAUSE_SECONDS * 2 ** min(failures - 1, 10), _LONGEST_PAUSE_SECONDS))


def _may_pass(errors: Sequence[ApiError], tries_after_403: int) -> bool:
    """Whether a request that has failed with these errors may succeed if it is sent again."""
    if errors[-1].status != 403:
        return errors[-1].is_transient
    follows_outage = any(error.is_transient for error in errors)
    refusals = sum(error.status == 403 for error in errors)
    return refusals < (TRIES_AFTER_OUTAGE_403 if follows_outage else tries_after_403)


DEFAULT_RETRY = Retry()
