"""The cordon and the uncordon of one node, as steps of a run."""

from typing import Literal

from msgspec.structs import replace

from gputop.actions.context import ActionContext
from gputop.actions.results import Reason, StepResult
from gputop.kube.writes import set_cordon
from gputop.model.k8s.cordon import CORDON_ANNOTATION, GUARD_RUN, CordonRecord, FaultRecord
from gputop.model.k8s.objects import Node
from gputop.util.errors import GputopError
from gputop.util.text import printable

_REASONS: dict[str, tuple[Reason, Reason]] = {
    "cordon": ("already_cordoned", "cordoned"),
    "uncordon": ("already_uncordoned", "uncordoned"),
}


async def cordon(
    action: ActionContext,
    node: Node,
    reason: str,
    *,
    for_drain: bool = False,
    fault: FaultRecord | None = None,
) -> Node | None:
    """Mark the node as unschedulable, and record who did it and why.

    Return the node with that record, as `uncordon` needs it, or None if it was already cordoned.
    """
    now, drain = action.clock.utc_now().replace(microsecond=0), action.run_id if for_drain else ""
    record = CordonRecord(
        action.user, now, printable(reason).strip(), GUARD_RUN if fault else drain, fault=fault
    )
    if not await _write(action, "cordon", node, record):
        return None
    await action.record(node, "Cordoned", f"Cordoned ({record.reason})" if record.reason else "Cordoned")
    return replace(node, metadata=replace(node.metadata, annotations={CORDON_ANNOTATION: record.encode()}))


async def uncordon(action: ActionContext, node: Node, reason: str = "") -> None:
    """Mark the node as schedulable."""
    if await _write(action, "uncordon", node, None):
        await action.record(node, "Uncordoned", f"Uncordoned ({reason})" if reason else "Uncordoned")


async def _write(
    context: ActionContext, operation: Literal["cordon", "uncordon"], node: Node, record: CordonRecord | None
) -> bool:
    context.ledger.enter(StepResult(operation, node, "no_answer"))
    try:
        changed = await set_cordon(context.api, node, record, dry_run=context.is_dry_run, retry=context.retry)
    except GputopError as error:
        context.ledger.enter(StepResult.of_error(operation, node, error))
        raise
    context.conclude(StepResult(operation, node, _REASONS[operation][changed]))
    return changed
