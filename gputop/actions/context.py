"""What every step of a run shares: the cluster, the clock, the time limits, the ledger and the reporting."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Literal, NamedTuple, TypeVar

from gputop.actions.preview import Progress
from gputop.actions.result_text import progress_of
from gputop.actions.results import Ledger, RunResult, StepResult
from gputop.actions.stopping import NoAnswerError, Stopping
from gputop.feeds.monitor import Monitor
from gputop.kube.errors import ApiError
from gputop.kube.lease import Lease
from gputop.kube.read_back import Retry
from gputop.kube.writes import create_event
from gputop.model.fleet import Fleet
from gputop.model.fleet_events import BY, action_event, node_of
from gputop.model.k8s.controllers import Controller
from gputop.model.k8s.objects import Node, Pod
from gputop.model.severity import Severity
from gputop.plan.caps import NO_CAPS, Caps
from gputop.plan.steps import Plan
from gputop.util.errors import GputopError

T = TypeVar("T")
DryRun = Literal["none", "client", "server"]

MIN_ANSWER_SECONDS = 5
"""However short --timeout is, a request gets this long."""
EVENT_SECONDS = 3
"""How long an Event may hold up the run."""


class Timeouts(NamedTuple):
    """The intervals and time limits of an action, in seconds."""

    poll: float = 0.25
    retry: float = 5
    """The wait before retrying an eviction that a PodDisruptionBudget has blocked."""
    settle: float = 15
    """How long controllers and readings get to catch up with a move."""
    lease: float = 15
    read_back: float = 15
    """How long a write is repeated or read back while the API server is unavailable."""
    outage: float = 90
    """The longest outage of the API server that a wait outlasts."""
    stop: float = 4
    """How long a run that is cancelled or has timed out waits for an answer."""
    report: float = 12
    """How long a change on a node takes to show in its status. A kubelet reports every 10 s by default."""
    notice: float = 60
    """How long a node that is going down may still show as Ready."""


class ActionContext:
    """The surroundings in which the executor runs a plan."""

    def __init__(
        self,
        monitor: Monitor,
        *,
        dry_run: DryRun = "none",
        timeouts: Timeouts | None = None,
        caps: Caps = NO_CAPS,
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
        self.dry_run = dry_run
        self.timeouts = timeouts or Timeouts()
        self.caps = caps
        self.timeout = 0.0
        """The value of --timeout, or 0 for none."""
        self.run_id = secrets.token_hex(4)
        self.user = ""
        self.on_round: Callable[[Plan, RunResult], None] = lambda plan, result: None
        """Called by a plan that keeps watching, after each round in which it tried to evict."""
        self.begin(lambda step: None)

    def begin(self, report: Callable[[Progress], None]) -> None:
        """Start a run with an empty ledger. `report` is called with its progress."""
        self.ledger = ledger = Ledger()
        self.stopping = Stopping(self.clock, self.timeouts.stop, lambda: ledger.changes)
        self._report = report
        self._last_reported: dict[str, str] = {}

    @property
    def is_dry_run(self) -> bool:
        return self.dry_run != "none"

    @property
    def place(self) -> str:
        """The cluster that the action changes, as a phrase for messages."""
        return self.monitor.place

    @property
    def answer_seconds(self) -> float | None:
        """How long --timeout lets the API server take to answer, or None if it sets no limit."""
        return max(self.timeout, MIN_ANSWER_SECONDS) if self.timeout else None

    @property
    def retry(self) -> Retry:
        """How a write, or a read that it depends on, is repeated."""
        return Retry(min(self.timeouts.read_back, self.answer_seconds or self.timeouts.read_back), self.clock)

    @property
    def waiting(self) -> Retry:
        """How the requests of a wait are repeated."""
        return Retry(min(self.timeouts.outage, self.answer_seconds or self.timeouts.outage), self.clock)

    async def finish(self, write: Awaitable[T]) -> T:
        """Make a write to its end, even if the run is cancelled meanwhile."""
        return await self.stopping.finish(write, self.answer_seconds)

    async def clean_up(self, work: Awaitable[T]) -> T:
        """Do work that is due even after a cancellation. Raise `NoAnswerError` if the API server hangs."""
        return await self.stopping.clean_up(work, self.retry.seconds + self.timeouts.stop)

    async def connected_fleet(self) -> Fleet:
        """Return the fleet. If its watches are broken, first wait for the end of the outage."""
        deadline = self.clock.monotonic() + self.waiting.seconds
        while not (fleet := self.monitor.fleet()).connected and self.clock.monotonic() < deadline:
            await self.clock.sleep(self.timeouts.poll)
        return fleet

    def conclude(self, result: StepResult) -> None:
        """Enter the result of a step in the ledger, and report it."""
        self.say(*progress_of(self.ledger.enter(result)))

    def say(self, subject: str, text: str, severity: Severity = Severity.NONE, line: str = "") -> None:
        """Report progress on a node or pod, unless `text` repeats the last report on it."""
        if self._last_reported.get(subject) != text:
            self._last_reported[subject] = text
            suffix = " (server dry run)" if self.is_dry_run else ""
            self._report(Progress(subject, text + suffix, severity, line + suffix if line else ""))

    async def record(self, about: Node | Pod | Controller, reason: str, what: str) -> None:
        """Create a Kubernetes Event about a write. If that fails, it is only a warning."""
        if self.is_dry_run:
            return
        subject = about.full_name if isinstance(about, Controller) else about.key
        message = f"{what}{BY}{self.user}"
        self.monitor.record(action_event(self.clock.time(), reason, subject, node_of(about), message))
        try:
            async with asyncio.timeout(EVENT_SECONDS):
                await create_event(self.api, about, reason, message, clock=self.clock)
        except TimeoutError:
            self.say(
                "Event", "may not have been created: the API server is slow to take it", Severity.WARNING
            )
        except ApiError as error:
            text = "may not have been created" if error.may_have_applied else "not created"
            self.say("Event", f"{text}: {error}", Severity.WARNING)

    @asynccontextmanager
    async def leased(self) -> AsyncIterator[Lease]:
        """Hold gputop's Lease for the duration of the block."""
        holder = f"{self.user} (run {self.run_id})"
        lease = Lease(self.api, holder, self.timeouts.lease, clock=self.clock, retry=self.retry)
        try:
            await lease.acquire()
            yield lease
        except ApiError as error:
            if error.reason == "Timeout":
                self.stopping.hurry()
            raise
        finally:
            with suppress(NoAnswerError):  # It expires by itself.
                await self.clean_up(lease.release())

    def command_for(self, *words: str) -> str:
        """Return another gputop command line, with the flags that select this cluster."""
        return self.monitor.ref.join("gputop", *words)
