"""The performer that acts: its state is on the guard's Lease, and the actions' executor runs its plans."""

import asyncio
from collections.abc import Callable, Mapping

from gputop.actions.context import ActionContext, Timeouts
from gputop.actions.executor import execute_plan
from gputop.actions.preview import Progress
from gputop.actions.results import RunResult
from gputop.feeds.monitor import Monitor
from gputop.guard.policies.state import GuardState, read_state, state_annotations
from gputop.kube.lease import Lease
from gputop.model.fleet import Fleet
from gputop.model.k8s.objects import Node
from gputop.plan.steps import Plan

_WATCH_SECONDS = 2
"""How long the watch of nodes gets to show a write, before the next plan is made."""


class Acting:
    """The `Performer` of the guard that leads."""

    is_real = True

    def __init__(
        self, monitor: Monitor, lease: Lease, user: str, timeouts: Timeouts, tell: Callable[[str], None]
    ) -> None:
        self._monitor, self._lease, self._timeouts = monitor, lease, timeouts
        self._user, self._tell = user, tell
        self._decoded: tuple[Mapping[str, str], GuardState] = ({}, GuardState())

    @property
    def state(self) -> GuardState:
        if self._decoded[0] is not (annotations := self._lease.annotations):
            self._decoded = annotations, read_state(annotations)
        return self._decoded[1]

    def see(self, fleet: Fleet) -> Fleet:
        return fleet

    async def update(self, change: Callable[[GuardState], GuardState]) -> None:
        """The write succeeds only while this guard leads, and only if nobody has come in between."""
        await self._lease.edit(lambda annotations: state_annotations(change(read_state(annotations))))

    async def run(self, plan: Plan) -> RunResult:
        if not self._lease.is_fresh:
            return RunResult((), "This guard may no longer be the leader.")
        context = ActionContext(self._monitor, timeouts=self._timeouts)
        context.user = self._user
        result = await execute_plan(context, plan, self._report)
        # The executor does not report a cancellation that comes during its last read.
        if result.cancelled or ((task := asyncio.current_task()) and task.cancelling()):
            return result._replace(cancelled=True)
        await self._await_watch(result)
        return result

    def _report(self, progress: Progress) -> None:
        if progress.subject == "Event":
            self._tell(f"An Event {progress.text}")

    async def _await_watch(self, result: RunResult) -> None:
        changed = [
            step.target
            for step in result.of("taint", "untaint", "cordon", "uncordon")
            if step.state == "done" and isinstance(step.target, Node) and step.target.uid
        ]

        def is_behind() -> bool:
            views = self._monitor.fleet().by_name
            now = (views[node.name].node if node.name in views else None for node in changed)
            return any(new and new.spec == old.spec for old, new in zip(changed, now, strict=True))

        clock = self._monitor.clock
        deadline = clock.monotonic() + _WATCH_SECONDS
        while changed and is_behind() and clock.monotonic() < deadline:
            await clock.sleep(0.02)
