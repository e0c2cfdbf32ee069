"""An action on the command line: the preview, the confirmation, the run with its signals, and the result."""

import asyncio
import signal
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

from gputop.actions.base import Action
from gputop.actions.json_report import Outcome, action_report
from gputop.actions.preview import CANCELLED, FAILED, STUCK, Preview, Progress
from gputop.actions.results import RunResult
from gputop.cli.confirm import confirm
from gputop.cli.connect import build_monitor
from gputop.cli.options import Options
from gputop.cli.output import print_json, say, warn
from gputop.cli.progress import showing_progress
from gputop.cli.signals import on_stop_signals, outlast_the_terminal
from gputop.model.severity import Severity
from gputop.plan.steps import Plan
from gputop.util.errors import GputopError, RefusedError
from gputop.util.text import printable
from gputop.util.units import format_duration


def run_action(
    options: Options,
    build: Callable[..., Action[Any]],
    *arguments: object,
    dry_run: str,
    yes: bool,
    prepare: Callable[[Any], Awaitable[None]] | None = None,
    as_json: bool = False,
) -> int:
    """Build the action from a monitor and `arguments`; preview, confirm and run it. Return the exit code."""

    async def run() -> int:
        async with build_monitor(options) as monitor:
            action = build(monitor, *arguments, dry_run=dry_run)
            if options.objects and action.dry_run != "client":
                raise GputopError(
                    "--objects is a file, which cannot be changed. Add --dry-run to see the plan."
                )
            action.api.request_seconds = action.answer_seconds
            return await _Command(action, yes=yes, as_json=as_json).run(
                prepare, is_file=bool(options.objects)
            )

    return asyncio.run(run())


class _Command:
    """One run of an action's command. With -o json, standard output holds nothing but the JSON."""

    def __init__(self, action: Action[Any], *, yes: bool, as_json: bool) -> None:
        self._action = action
        self._yes = yes
        self._as_json = as_json
        self._say = warn if as_json else say
        self._is_executing = False

    async def run(self, prepare: Callable[[Any], Awaitable[None]] | None, *, is_file: bool) -> int:
        """A signal cancels the action, which cleans up. Only a second Ctrl+C cuts that short."""
        task = asyncio.create_task(self._run(prepare, is_file))

        def stop(number: int) -> None:
            if number == signal.SIGINT and task.cancelling():
                self._action.stopping.force()
            elif self._is_executing and not task.cancelling():
                warn("gputop is stopping, and cleaning up. Press Ctrl+C again to cut that short.")
            task.cancel()

        with on_stop_signals(stop):
            try:
                return await task
            except asyncio.CancelledError:
                with outlast_the_terminal():
                    warn("Cancelled." if self._is_executing else "Cancelled before anything was changed.")
                return CANCELLED

    async def _run(self, prepare: Callable[[Any], Awaitable[None]] | None, is_file: bool) -> int:
        action = self._action
        if prepare is not None:
            await prepare(action)
        elif not is_file:
            await action.prepare(warn)
        while (code := await self._plan_and_run()) == STUCK and await action.wait_to_go_on(warn):
            self._say("")
        return code

    async def _plan_and_run(self) -> int:
        action = self._action
        preview = await self._plan()
        plan = action.planned
        assert plan is not None
        will_run = preview.writes and not preview.refusals and action.dry_run != "client"
        will_ask = will_run and not (self._yes or action.is_dry_run)
        if will_ask or not self._as_json:
            self._print_preview(preview)
        if preview.refusals:
            self._print_json(plan, "refused", FAILED)
            raise RefusedError(preview.refusals)
        if not will_run:
            outcome: Outcome = "planned" if preview.writes else "nothing_to_do"
            by_code: dict[int, Outcome] = {STUCK: "stuck", FAILED: "drift"}
            self._print_json(plan, by_code.get(preview.code, outcome), preview.code)
            return preview.code
        if will_ask and not await confirm(action.place):
            self._print_json(plan, "declined", FAILED)
            warn("Nothing was changed.")
            return FAILED
        with outlast_the_terminal():
            return await self._execute(plan)

    async def _plan(self) -> Preview:
        """Make the plan. One line shows its progress, also while it waits for the monitor to load."""
        action, monitor = self._action, self._action.monitor
        started, is_loading = monitor.clock.monotonic(), False

        @asynccontextmanager
        async def while_loading() -> AsyncIterator[None]:
            nonlocal is_loading
            is_loading = True
            yield
            is_loading = False

        def describe() -> str:
            if is_loading:
                return f"Loading: {monitor.progress()}"
            return (
                f"Planning: {action.planning_stage or format_duration(monitor.clock.monotonic() - started)}"
            )

        usual, monitor.while_loading = monitor.while_loading, while_loading
        try:
            async with showing_progress(describe):
                return await action.plan()
        finally:
            monitor.while_loading = usual

    async def _execute(self, plan: Plan) -> int:
        action, self._is_executing = self._action, True
        action.on_round = lambda plan, result: self._print_result(plan, result, result.code)
        code, lines = await action.execute(self._print_step)
        print_line = warn if code else self._say
        for line in lines:
            print_line(line)
        if plan.procedure == "watch" and code == CANCELLED:
            code = 0  # A signal is how a watch is meant to end.
        assert action.result is not None
        self._print_result(plan, action.result, code)
        return code

    def _print_result(self, plan: Plan, result: RunResult, code: int) -> None:
        outcomes: dict[int, Outcome] = {0: "done", FAILED: "failed", CANCELLED: "cancelled"}
        self._print_json(plan, outcomes.get(result.code, "stuck"), code, result)

    def _print_json(self, plan: Plan, outcome: Outcome, code: int, result: RunResult | None = None) -> None:
        if self._as_json:
            print_json(action_report(self._action, plan, outcome, code, result))

    def _print_preview(self, preview: Preview) -> None:
        action, say = self._action, self._say
        dry = {"none": "", "client": " (dry run)", "server": " (server dry run)"}[action.dry_run]
        say(f"{preview.title} in {action.place}{dry}")
        if preview.diff:
            say("")
            say("\n".join(map(printable, preview.diff)))
        for table in preview.tables:
            if table.rows:
                say("")
                say("\n".join(table.aligned_lines()))
        say("")
        for warning in preview.warnings:
            warn(f"warning: {warning}")
        say(preview.summary)

    def _print_step(self, step: Progress) -> None:
        print_line = warn if step.severity in (Severity.WARNING, Severity.ERROR) else self._say
        print_line(step.line or f"{step.subject} {step.text}")
