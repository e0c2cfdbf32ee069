"""Running a plan that leaves Warning Events. A step's code, in CamelCase, is its Event's reason."""

from gputop.actions.context import ActionContext
from gputop.actions.results import StepResult
from gputop.actions.settle import for_each
from gputop.kube.writes import create_event
from gputop.model.fleet_events import GUARD_REPORTER
from gputop.model.k8s.objects import Node, Pod
from gputop.plan.steps import Plan, Step
from gputop.util.errors import GputopError


async def run(context: ActionContext, plan: Plan) -> None:
    async def warn(step: Step) -> None:
        assert isinstance(step.target, Node | Pod)
        reason = step.why.code.title().replace("_", "")
        context.ledger.enter(StepResult("warn", step.target, "no_answer"))
        try:
            await create_event(
                context.api,
                step.target,
                reason,
                step.why,
                clock=context.clock,
                is_warning=True,
                reporter=GUARD_REPORTER,
            )
        except GputopError as error:
            context.conclude(StepResult.of_error("warn", step.target, error))
        else:
            context.conclude(StepResult("warn", step.target, "warned"))

    await context.finish(for_each(plan.todo, warn))
