"""The base class of all actions: plan, preview, execute, and stop cleanly when cancelled."""

import asyncio
import secrets
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable, Sequence
from contextlib import asynccontextmanager
from typing import Any, Generic, Literal, NamedTuple, TypeVar

import msgspec

from gputop.actions.option_flags import equivalent_command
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
    """The intervals and time limits of an action, in seconds."""

    poll: float = 0.25
    retry: float = 5
    """The wait before retrying an eviction that a PodDisruptionBudget has blocked."""
    settle: float = 15
    """How long controllers and readings get to catch up with a move."""
    lease: float = 15


async def uninterrupted(work: Awaitable[T]) -> T:
    """Await `work` to its end, and only then raise any cancellation.

    If a write were cancelled halfway, it would be unknown whether it had been applied.
    """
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
    """Run the coroutines concurrently and return their results.

    Unlike `asyncio.gather`, this ends only when all of them have, so that what was done is known after a
    cancellation.
    """
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(work) for work in works]
    return [task.result() for task in tasks]


class Action(ABC, Generic[Options]):
    """A command that changes the cluster, in two steps: `plan`, then `execute`.

    Call `plan` again after any change to `options`. `execute` does what the last preview showed.
    """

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
        self._last_reported: dict[str, str] = {}
        self._preview: Preview | None = None

    @property
    def is_dry_run(self) -> bool:
        return self.dry_run != "none"

    @property
    def place(self) -> str:
        """The cluster that the action changes, as a phrase for messages."""
        return "the simulated DEMO cluster" if self.monitor.demo else f"context {printable(self.api.context)}"

    async def plan(self) -> Preview:
        """Compute the preview. Nothing is changed."""
        self._preview = None
        self.user = self.user or await self.api.whoami()
        self._preview = await self._plan()
        return self._preview

    async def execute(self, report: Callable[[Progress], None]) -> ActionResult:
        """Carry out the last preview, calling `report` with each step.

        Cancel the task to stop it; the result then describes the state that is left.
        """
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
        if not self.is_dry_run:
            lines = (*lines, *self._state(code))
        return ActionResult(code, lines)

    @abstractmethod
    async def _plan(self) -> Preview: ...

    @abstractmethod
    async def _run(self) -> int: ...

    def _state(self, code: int) -> list[str]:
        """Return the lines that tell the user what state the cluster was left in."""
        return []

    def say(self, subject: str, text: str, severity: Severity = Severity.NONE, line: str = "") -> None:
        """Report progress on a node or pod, unless `text` repeats the last report on it."""
        if self._last_reported.get(subject) != text:
            self._last_reported[subject] = text
            suffix = " (server dry run)" if self.is_dry_run else ""
            self._report(Progress(subject, text + suffix, severity, line + suffix if line else ""))

    async def record(self, about: Node | Pod, reason: str, what: str) -> None:
        """Create a Kubernetes Event about a write. If that fails, it is only a warning."""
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
            self.say("Event", f"not created: {error}", Severity.WARNING)

    @asynccontextmanager
    async def leased(self) -> AsyncIterator[Lease]:
        """Hold gputop's Lease for the duration of the block."""
        lease = Lease(self.api, f"{self.user} (run {self.run_id})", self.timeouts.lease, clock=self.clock)
        try:
            await lease.acquire()
            yield lease
        finally:
            await uninterrupted(lease.release())

    def _command(self, *words: str) -> str:
        return equivalent_command(words, self.options, self.monitor.ref)

    def command_for(self, *words: str) -> str:
        """Return another gputop command line, with the flags that select this cluster."""
        return self.monitor.ref.join("gputop", *words)

    async def _checked(
        self, preview: Preview, permissions: Iterable[Permission], about: Sequence[Node | Pod]
    ) -> Preview:
        """Return the preview with a refusal for each missing RBAC permission, and related warnings.

        A client dry run writes nothing, so it needs no permissions.
        """
        if not preview.writes or self.dry_run == "client":
            return preview
        refusals = [
            f"Forbidden: context {self.api.context} is missing the RBAC permission to {what}. "
            "Ask for it, or use a context that has it."
            for what in await self._access.missing(permissions)
        ]
        missing_for_events = await self._access.missing(event_permissions(about))
        warnings = (
            *preview.warnings,
            *(f"Some {what} cannot be read, and the plan does not count them." for what in self.api.skipped),
            *(
                f"No Event will be created without the RBAC permission to {what}."
                for what in missing_for_events
            ),
        )
        return preview._replace(refusals=(*refusals, *preview.refusals), warnings=warnings)
