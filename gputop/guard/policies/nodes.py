"""Which nodes the guard may decide on: those with a reading that it can trust, and that nobody else has."""

from gputop.model.fleet import Fleet, NodeView
from gputop.model.k8s.controller_taints import taint_owner
from gputop.model.k8s.objects import Node
from gputop.model.settings import Settings
from gputop.plan.why import Why
from gputop.pools.node_state import OPERATOR_AT_WORK, why_busy
from gputop.pools.records import node_record, roll_record

OPT_OUT = "gputop.io/guard"


def is_fresh(view: NodeView, fleet: Fleet, settings: Settings) -> bool:
    """Whether the node has a whole, recent reading from this cluster."""
    if view.node is None or view.snapshot is None or view.stale or view.foreign:
        return False
    is_recent = (fleet.age_of(view) or 0) <= settings.guard.max_reading_age
    return is_recent and not view.capabilities.may_be_partial


def has_opted_out(node: Node) -> bool:
    values = (node.metadata.labels.get(OPT_OUT, ""), node.metadata.annotations.get(OPT_OUT, ""))
    return any(value.strip().lower() in ("off", "false", "no", "disabled") for value in values)


def why_hands_off(view: NodeView) -> Why | None:
    """Return why the guard must not touch the node now, or None if it may."""
    if (node := view.node) is None:
        return Why("its Node cannot be read", "node_busy")
    if has_opted_out(node):
        return Why(f"it has {OPT_OUT}=off", "opted_out")
    if not node.ready:
        return Why("it is not Ready", "node_busy")
    if view.snapshot and any(problem.kind == "released" for problem in view.snapshot.problems):
        return OPERATOR_AT_WORK
    for action, record in (("apply", node_record(node)), ("roll", roll_record(node))):
        if record and record.is_unfinished:
            return Why(f"gputop {action} has not finished with it", "node_busy")
    for taint in node.spec.taints:
        if (owner := taint_owner(taint)) and owner.phase == "starting":
            return Why(f"{owner.controller} is setting it up", "node_busy")
    return why_busy(node)
