"""Running a plan of evictions."""

import asyncio

from gputop.actions.context import ActionContext
from gputop.actions.evictor import PodEvictor
from gputop.actions.results import StepResult
from gputop.actions.stopping import run_all
from gputop.model.k8s.objects import Pod
from gputop.plan.idle import not_idle_because, removal_cause
from gputop.plan.steps import Plan
from gputop.util.errors import GputopError
from gputop.util.units import format_duration


async def run(context: ActionContext, plan: Plan) -> None:
    """Evict all the pods at once, and wait until they are gone."""
    idle_for: float | None = getattr(plan.options, "idle_for", None)
    why = getattr(plan.options, "cause", "") or removal_cause(idle_for)
    waits: bool = getattr(plan.options, "waits", True)
    evictor = PodEvictor(context, why, grace_period=getattr(plan.options, "grace_period", -1), waits=waits)

    def busy(pod: Pod) -> str:
        return "" if idle_for is None else not_idle_because(pod, context.monitor.fleet(), idle_for)

    async def evict(pod: Pod) -> None:
        if reason := busy(pod):
            context.conclude(StepResult("evict", pod, "no_longer_needed", reason))
            return
        try:
            await evictor.send(pod, may_go=lambda: not busy(pod))
            if waits:
                await evictor.wait(pod)
        except GputopError as error:
            evictor.fail(pod, error)

    if idle_for is not None:
        await context.monitor.refresh({pod.spec.node_name for pod in plan.pods})
    try:
        async with asyncio.timeout(context.timeout or None):
            await run_all(map(evict, plan.pods))
    except TimeoutError:
        context.stopping.hurry()
        raise GputopError(f"Not every pod had gone after {format_duration(context.timeout)}.") from None
