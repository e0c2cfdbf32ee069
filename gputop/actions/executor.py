"""The executor, which runs every plan, whether it came from a command or from a key."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from gputop.actions.context import ActionContext
from gputop.actions.preview import Progress
from gputop.actions.procedures import (
    apply,
    cleanup,
    cordon,
    drain,
    enforce,
    evict,
    rebalance,
    roll,
    suspend,
    taint,
    warn,
)
from gputop.actions.results import RunResult
from gputop.actions.settle import read_back_open_steps, settle_dependent_steps
from gputop.plan.steps import Plan, Procedure, timeout_of
from gputop.util.errors import GputopError

_PROCEDURES: dict[Procedure, Callable[[ActionContext, Plan], Awaitable[None]]] = {
    "cordon": cordon.run,
    "drain": drain.run,
    "evict": evict.run,
    "rebalance": rebalance.run,
    "cleanup": cleanup.run,
    "enforce": enforce.run,
    "watch": enforce.watch,
    "suspend": suspend.suspend,
    "resume": suspend.resume,
    "apply": apply.run,
    "roll": roll.run,
    "taint": taint.run,
    "warn": warn.run,
}


async def execute_plan(context: ActionContext, plan: Plan, report: Callable[[Progress], None]) -> RunResult:
    """Run the plan, calling `report` with its progress, and return what was done.

    Cancel the task to stop the run. It cleans up, and still returns its result.
    """
    if plan.refusals or context.dry_run == "client":
        raise GputopError("Nothing was changed: there is no plan that may be carried out.")
    context.caps, context.timeout = plan.caps, timeout_of(plan.options)
    context.begin(report)
    ledger, error, cancelled = context.ledger, "", False
    for step in plan.todo:
        ledger.expect(step.operation, [step.target])
    try:
        await _PROCEDURES[plan.procedure](context, plan)
    except GputopError as failure:
        error = str(failure)
    except asyncio.CancelledError:
        context.stopping.hurry()
        cancelled = True
    if not context.is_dry_run:
        with suppress(GputopError, asyncio.CancelledError):
            await context.clean_up(read_back_open_steps(context))
    settle_dependent_steps(ledger)
    steps = tuple(ledger)
    # The read-back may have shown that the write which ended the run was applied after all.
    if steps and all(step.succeeded for step in steps):
        error = ""
    return RunResult(steps, error, cancelled, plan.stuck, tuple(ledger.notes))
