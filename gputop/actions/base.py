"""What all actions share: plan, show, confirm, do and check, and stop cleanly when cancelled."""

import asyncio
import secrets
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable, Sequence
from contextlib import asynccontextmanager
from typing import Any, Generic, Literal, NamedTuple, TypeVar

import msgspec

from gputop.actions.flags import command_line
from gputop.actions.preview import CANCELLED, FAILED, ActionResult, Preview, Progress
from gputop.actions.rbac import AccessReviewer, Permission, event_permissions
from gputop.feeds.monitor import Monitor
from gputop.kube.errors import ApiError
from gputop.kube.lease import Lease
from gputop.kube.writes import create_event
from gputop.model.fleet import FleetEvent
from gputop.model.k8s.objects import Node, Pod
from gputop.model.severity import Severity
from gputop.util.errors import GputopError
from gputop.util.text import printable

T = TypeVar("T")
Options = TypeVar("Options", bound=msgspec.Struct)
DryRun = Literal["none", "client", "server"]


class Timeouts(NamedTuple):
    """In seconds."""

    poll: float = 0.25
    retry: float = 5
    """After a disruption budget has refused."""
    settle: float = 15
    """How long controllers and readings get to catch up with a move."""
    lease: float = 15


async def uninterrupted(work: Awaitable[T]) -> T:
    """Finish the work even if cancelled, and only then give way. A write cut short leaves a doubt."""
    task = asyncio.ensure_future(work)
    cancelled: asyncio.CancelledError | None = None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancelled = error
    if cancelled is not None:
        raise cancelled from (None if task.cancelled() else task.exception())
    return task.result()


async def run_all(works: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Unlike `gather`, this ends only when all have, so that what was done is known after a cancel."""
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(work) for work in works]
    return [task.result() for task in tasks]


class Action(ABC, Generic[Options]):
    """Call `plan`, again after any change to `options`; then `execute` does what the last preview showed."""

    def __init__(
        self,
        monitor: Monitor,
        options: Options,
        *,
        dry_run: DryRun = "none",
        timeouts: Timeouts | None = None,
    ) -> None:
        if monitor.api is None:
            raise GputopError("There is no cluster to act on. Give --kubeconfig or --context, or try --demo.")
        if monitor.api.readonly and dry_run == "none":
            raise GputopError(
                "Nothing can be changed: gputop is read-only, by --readonly or the settings. "
                "--dry-run still shows the plan."
            )
        self.monitor = monitor
        self.api = monitor.api
        self.clock = monitor.clock
        self.options = options
        self.dry_run = dry_run
        self.timeouts = timeouts or Timeouts()
        self.run_id = secrets.token_hex(4)
        self.user = ""
        self._access = AccessReviewer(self.api)
        self._report: Callable[[Progress], None] = lambda step: None
        self._said: dict[str, str] = {}
        self._preview: Preview | None = None

    @property
    def is_dry_run(self) -> bool:
        return self.dry_run != "none"

    @property
    def place(self) -> str:
        return "the simulated DEMO cluster" if self.monitor.demo else f"context {printable(self.api.context)}"

    async def plan(self) -> Preview:
        self._preview = None
        self.user = self.user or await self.api.whoami()
        self._preview = await self._plan()
        return self._preview

    async def execute(self, report: Callable[[Progress], None]) -> ActionResult:
        """Cancel the task to stop; the result then says what state is left."""
        if self._preview is None or self._preview.refusals or self.dry_run == "client":
            raise GputopError("Nothing was changed: there is no plan that may be carried out.")
        self._report = report
        lines: tuple[str, ...] = ()
        try:
            code = await self._run()
        except GputopError as error:
            code, lines = FAILED, (str(error),)
        except asyncio.CancelledError:
            code, lines = CANCELLED, ("Cancelled.",)
        return ActionResult(code, (*lines, *([] if self.is_dry_run else self._state(code))))

    @abstractmethod
    async def _plan(self) -> Preview: ...

    @abstractmethod
    async def _run(self) -> int: ...

    def _state(self, code: int) -> list[str]:
        """What a person must know of how things were left."""
        return []

    def say(self, subject: str, text: str, severity: Severity = Severity.NONE, line: str = "") -> None:
        if self._said.get(subject) != text:
            self._said[subject] = text
            suffix = " (server dry run)" if self.is_dry_run else ""
            self._report(Progress(subject, text + suffix, severity, line and line + suffix))

    async def record(self, about: Node | Pod, reason: str, what: str) -> None:
        """Leave an Event. The write that it tells of stands whether or not this succeeds."""
        if self.is_dry_run:
            return
        node = about.spec.node_name if isinstance(about, Pod) else about.name
        message = f"{what}, by {self.user}"
        self.monitor.record(
            FleetEvent(at=self.clock.time(), kind="action", subject=about.key, message=message, node=node)
        )
        try:
            await create_event(self.api, about, reason, message, clock=self.clock)
        except ApiError as error:
            self.say("Event", f"not left: {error}", Severity.WARNING)

    @asynccontextmanager
    async def leased(self) -> AsyncIterator[Lease]:
        lease = Lease(self.api, f"{self.user} (run {self.run_id})", self.timeouts.lease, clock=self.clock)
        try:
            await lease.acquire()
            yield lease
        finally:
            await uninterrupted(lease.release())

    def _command(self, *words: str) -> str:
        return command_line(words, self.options, self.monitor.ref)

    def command_for(self, *words: str) -> str:
        """Another gputop command, on the same cluster."""
        return self.monitor.ref.join("gputop", *words)

    async def _checked(
        self, preview: Preview, permissions: Iterable[Permission], about: Sequence[Node | Pod]
    ) -> Preview:
        """A missing right refuses the action. A client dry run writes nothing, so it needs none."""
        if not preview.writes or self.dry_run == "client":
            return preview
        refusals = [
            f"Context {self.api.context} lacks the right to {what}. Ask for it, or use a context that has it."
            for what in await self._access.missing(permissions)
        ]
        silent = await self._access.missing(event_permissions(about))
        warnings = (
            *preview.warnings,
            *(f"Some {what} cannot be read, and the plan does not count them." for what in self.api.skipped),
            *(f"No Event will be left without {what}." for what in silent),
        )
        return preview._replace(refusals=(*refusals, *preview.refusals), warnings=warnings)
