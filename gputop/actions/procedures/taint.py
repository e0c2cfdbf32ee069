"""Running a plan that sets and removes the guard's taints. Unlike steering taints, they outlast the run."""

from gputop.actions.context import ActionContext
from gputop.actions.results import StepResult
from gputop.actions.settle import for_each
from gputop.actions.stopping import NoAnswerError
from gputop.kube.writes import edit_taints
from gputop.model.k8s.objects import Node
from gputop.plan.steps import RENEWAL, Plan, Step
from gputop.util.errors import GputopError


async def run(context: ActionContext, plan: Plan) -> None:
    """Change several nodes at a time. The Events follow, so that they delay no taint."""
    changed: list[Step] = []

    async def write(step: Step) -> None:
        if await _write(context, step) and step.why.code != RENEWAL:
            changed.append(step)

    async def record(step: Step) -> None:
        assert isinstance(step.target, Node)
        if step.taints:
            await context.record(step.target, "Tainted", f"Tainted {step.taints[0].effect} ({step.why})")
        else:
            await context.record(step.target, "Untainted", f"Untainted ({step.why})")

    await context.finish(for_each(plan.todo, write))
    await for_each(changed, record)


async def _write(context: ActionContext, step: Step) -> bool:
    """Make one step, and return whether it changed the node."""
    node, wanted = step.target, step.taints
    assert isinstance(node, Node)
    at_stake = wanted or tuple(taint for taint in node.spec.taints if taint.is_guards)
    context.ledger.enter(StepResult(step.operation, node, "no_answer", taints=at_stake))
    try:
        changed = await edit_taints(
            context.api,
            node.name,
            lambda taint: taint.is_guards,
            wanted,
            dry_run=context.is_dry_run,
            retry=context.retry,
        )
    except NoAnswerError:
        raise
    except GputopError as error:
        context.conclude(StepResult.of_error(step.operation, node, error)._replace(taints=at_stake))
        return False
    done = StepResult(step.operation, node, "tainted" if wanted else "untainted")
    context.conclude(done if changed else done._replace(reason="no_longer_needed"))
    return changed
