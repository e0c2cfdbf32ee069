"""Running a plan that suspends workloads, or one that resumes them."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from gputop.actions.context import ActionContext
from gputop.actions.evictor import LONGEST_POLL
from gputop.actions.result_text import describe
from gputop.actions.results import CapError, NotIdleError, Reason, StepResult
from gputop.actions.settle import for_each, settle_dependent_steps
from gputop.actions.stopping import NoAnswerError
from gputop.actions.suspend_inputs import read_live_pods
from gputop.kube.controllers import refetch_controller
from gputop.kube.workload_writes import WorkloadChangedError, resume_workload, suspend_workload
from gputop.kube.writes import refetch_pod
from gputop.model.k8s.controllers import Controller
from gputop.model.k8s.objects import Pod
from gputop.model.k8s.suspension import setting_of
from gputop.plan.caps import CapTracker
from gputop.plan.idle import removal_cause
from gputop.plan.steps import Operation, Plan
from gputop.plan.suspend import busy_pod
from gputop.util.errors import GputopError
from gputop.util.text import plural
from gputop.util.units import format_duration


async def suspend(context: ActionContext, plan: Plan) -> None:
    """Suspend each workload in turn, then wait until their pods are gone. One that fails stops no other."""
    idle_for: float | None = getattr(plan.options, "idle_for", None)
    shown: dict[str, list[Pod]] = {workload.uid: [] for workload in plan.workloads}
    for step in plan.todo:
        if step.workload is not None and isinstance(step.target, Pod):
            shown[step.workload.uid].append(step.target)
            context.ledger.enter(StepResult("stop", step.target, "not_started", workload=step.workload))
    if idle_for is not None:
        await context.monitor.refresh({pod.spec.node_name for pods in shown.values() for pod in pods})
    why = getattr(plan.options, "cause", "") or removal_cause(idle_for)
    for workload in plan.workloads:
        change = partial(_suspend, shown=shown[workload.uid], idle_for=idle_for, why=why)
        await _attempt(context, "suspend", workload, change)
        settle_dependent_steps(context.ledger)
    if not getattr(plan.options, "waits", True):
        return
    try:
        async with asyncio.timeout(context.timeout or None):
            await _await_pods(context)
    except TimeoutError:
        context.stopping.hurry()
        raise GputopError(f"Not every pod had gone after {format_duration(context.timeout)}.") from None


async def resume(context: ActionContext, plan: Plan) -> None:
    """Resume each workload in turn. One that fails stops no other."""
    for workload in plan.workloads:
        await _attempt(context, "resume", workload, _resume)


async def _attempt(
    context: ActionContext,
    operation: Operation,
    workload: Controller,
    change: Callable[[ActionContext, Controller], Awaitable[None]],
) -> None:
    try:
        await change(context, workload)
    except NoAnswerError:
        raise
    except GputopError as error:
        known = context.ledger.get(operation, workload)
        if known.reason == "not_started":  # Only a read has failed, so nothing can have been applied.
            known = StepResult.of_error(operation, workload, error)
            known = known._replace(reason="failed") if known.counts_as_made else known
        context.conclude(known)


async def _write(
    context: ActionContext,
    operation: Operation,
    workload: Controller,
    write: Callable[[], Awaitable[bool]],
    reasons: tuple[Reason, Reason],
    event: str,
) -> None:
    """Make a write to its end. `reasons` are the results of one that was not needed, and of one that was."""

    async def write_and_record() -> None:
        context.ledger.enter(StepResult(operation, workload, "no_answer"))
        try:
            changed = await write()
        except GputopError as error:
            context.ledger.enter(StepResult.of_error(operation, workload, error))
            raise
        context.conclude(StepResult(operation, workload, reasons[changed]))
        if changed:
            await context.record(workload, reasons[changed].capitalize(), event)

    await context.finish(write_and_record())


async def _resume(context: ActionContext, workload: Controller) -> None:
    write = partial(resume_workload, context.api, workload, dry_run=context.is_dry_run, retry=context.retry)
    await _write(context, "resume", workload, write, ("already_running", "resumed"), "Resumed")


async def _suspend(
    context: ActionContext, workload: Controller, shown: Sequence[Pod], idle_for: float | None, why: str
) -> None:
    pods = await context.retry.read(partial(read_live_pods, context.api, workload))
    # A pod that has taken the place of one in the preview stops too, but the loss may not grow.
    if len(pods) > len(shown):
        raise WorkloadChangedError(workload, f"has grown to {plural(len(pods), 'pod')}")
    caps = CapTracker(context.caps, context.ledger.removed_pods())
    if cap := next(filter(None, map(caps.spend, pods)), ""):
        raise CapError(f"it {cap}")

    def check_idle() -> None:
        if busy := busy_pod(pods, context.monitor.fleet(), idle_for):
            raise NotIdleError(busy)

    for pod in pods:
        context.ledger.enter(StepResult("stop", pod, "not_started", workload=workload))
    write = partial(
        suspend_workload,
        context.api,
        workload,
        context.user,
        context.clock.utc_now().replace(microsecond=0),
        check=check_idle,
        dry_run=context.is_dry_run,
        retry=context.retry,
    )
    await _write(context, "suspend", workload, write, ("already_suspended", "suspended"), f"Suspended {why}")


async def _await_pods(context: ActionContext) -> None:
    """Wait until the pods of the suspended workloads are gone, and notice a workload that starts again."""
    ledger, pause = context.ledger, context.timeouts.poll / 4

    async def check_pod(result: StepResult) -> None:
        assert isinstance(result.target, Pod)
        read = partial(refetch_pod, context.api, result.target)
        current = None if context.is_dry_run else await context.waiting.read(read)
        if current is None or current.finished:
            context.conclude(result._replace(reason="stopped"))
        elif current.terminating and result.reason != "terminating":
            context.say(current.key, describe(ledger.enter(result._replace(reason="terminating"))))

    async def check_workload(workload: Controller) -> None:
        current = await context.waiting.read(partial(refetch_controller, context.api, workload))
        if current is not None and not setting_of(current).is_stopped:
            detail = "someone, or another controller, has started it again"
            context.conclude(StepResult("suspend", workload, "reverted", detail))

    while stopping := [result for result in ledger if result.state == "incomplete"]:
        await for_each(stopping, check_pod)
        if not context.is_dry_run:
            workloads = {each.workload.uid: each.workload for each in stopping if each.workload}
            await for_each(list(workloads.values()), check_workload)
        settle_dependent_steps(ledger)
        if any(result.state == "incomplete" for result in ledger):
            await context.clock.sleep(pause)
            pause = min(pause * 2, context.timeouts.poll * LONGEST_POLL)
