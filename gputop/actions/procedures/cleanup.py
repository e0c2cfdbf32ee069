"""Running a plan that removes leftover steering taints."""

from functools import partial

from gputop.actions.context import ActionContext
from gputop.actions.rbac import LEASE_PERMISSIONS, AccessReviewer
from gputop.actions.results import Reason, StepResult
from gputop.actions.taints import SteeringTaints, tainted_nodes
from gputop.kube.lease import LeaseBusyError
from gputop.plan.steps import Plan
from gputop.util.text import name_list


async def run(context: ActionContext, plan: Plan) -> None:
    """Remove all steering taints under the Lease. Without it, remove only those that have expired."""
    taints = SteeringTaints(context)
    reason: Reason
    if context.is_dry_run:
        await taints.sweep(None)
        return
    if missing := await context.retry.read(partial(AccessReviewer(context.api).missing, LEASE_PERMISSIONS)):
        why, reason = f"taking the Lease needs {missing[0]}", "failed"
    else:
        try:
            async with context.leased() as lease:
                await taints.sweep(lease)
            return
        except LeaseBusyError as error:
            why, reason = str(error).rstrip("."), "in_use"
    await taints.sweep(None)
    if still_tainted := await tainted_nodes(context):
        for node in still_tainted:
            context.ledger.enter(StepResult("untaint", node, reason, why))
        names = name_list(node.name for node in still_tainted)
        context.ledger.notes.append(f"The taints on {names} have not expired, and stay: {why}.")
