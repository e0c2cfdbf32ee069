"""Running a plan of cordons and uncordons."""

from gputop.actions.context import ActionContext
from gputop.actions.node_writes import cordon, uncordon
from gputop.actions.stopping import NoAnswerError
from gputop.plan.steps import Plan
from gputop.util.errors import GputopError


async def run(context: ActionContext, plan: Plan) -> None:
    """Change each node in turn. A node that fails does not stop the others."""
    reason, fault = getattr(plan.options, "reason", ""), getattr(plan.options, "fault", None)
    for operation in ("cordon", "uncordon"):
        for node in plan.nodes(operation):
            try:
                await context.finish(
                    cordon(context, node, reason, fault=fault)
                    if operation == "cordon"
                    else uncordon(context, node, reason)
                )
            except NoAnswerError:
                raise
            except GputopError:
                context.conclude(context.ledger.get(operation, node))
