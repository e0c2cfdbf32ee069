"""Running a plan of evictions."""

import asyncio

from gputop.actions.context import ActionContext
from gputop.actions.evictor import PodEvictor
from gputop.actions.stopping import run_all
from gputop.model.k8s.objects import Pod
from gputop.plan.steps import Plan
from gputop.util.errors import GputopError
from gputop.util.units import format_duration


async def run(context: ActionContext, plan: Plan) -> None:
    """Evict all the pods at once, and wait until they are gone."""
    evictor = PodEvictor(context, "on request", grace_period=getattr(plan.options, "grace_period", -1))

    async def evict(pod: Pod) -> None:
        try:
            await evictor.send(pod)
            await evictor.wait(pod)
        except GputopError as error:
            evictor.fail(pod, error)

    try:
        async with asyncio.timeout(context.timeout or None):
            await run_all(map(evict, plan.pods))
    except TimeoutError:
        context.stopping.hurry()
        raise GputopError(f"Not every pod had gone after {format_duration(context.timeout)}.") from None
