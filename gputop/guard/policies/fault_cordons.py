"""The faults policy's cordons: close a faulty node at once, and open it when it is seen to have recovered."""

from collections.abc import Iterator

from msgspec.structs import replace

from gputop.guard.policies.fault_signs import Fault
from gputop.guard.policies.nodes import why_hands_off
from gputop.guard.policies.observations import NodeObservation
from gputop.guard.policies.situation import GuardOptions, Situation, no_change
from gputop.model.fleet import NodeView
from gputop.model.k8s.cordon import FaultRecord, guard_fault
from gputop.model.k8s.objects import Node
from gputop.plan.cordon import why_unfit_for_pods
from gputop.plan.steps import Plan, Step
from gputop.plan.why import Why
from gputop.util.units import format_duration


def plan_cordons(situation: Situation) -> Iterator[Plan]:
    """Yield one plan for each node that is faulty, or that the guard has cordoned."""
    for view in situation.fleet.by_name.values():
        node, seen = view.node, situation.seen.nodes.get(view.name)
        if node and (record := guard_fault(node)):
            yield _plan_uncordon(view, node, record, situation)
        elif node and seen and seen.faults:
            yield _plan_cordon(view, node, seen, situation)


def _plan_cordon(view: NodeView, node: Node, seen: NodeObservation, situation: Situation) -> Plan:
    first, entry = seen.faults[0], situation.state.cordons.get(view.name)
    if why := why_hands_off(view):
        return no_change("cordon", node, f"{first.text}, but {why}", why.code)
    if node.spec.unschedulable:
        text = f"{first.text}, but someone else has cordoned the node, and its pods are left to them"
        return no_change("cordon", node, text, "already_cordoned")
    was_cordoned = entry is not None and entry.stage in ("made", "by_another")
    if entry and was_cordoned and set(seen.fault_keys) <= set(entry.faults):
        return no_change("cordon", node, f"{first.text}, but someone has uncordoned the node", "overruled")

    with_xid = {fault.uuid for fault in seen.faults if fault.kind == "xid"}
    record = FaultRecord(
        kind=first.kind,
        gpus=max(len(view.gpus), view.inventory.cards or 0),
        boot_id=node.status.node_info.boot_id,
        xid_gpus={gpu.uuid: gpu.energy_joules for gpu in view.gpus if gpu.uuid in with_xid},
    )
    step = Step("cordon", node, Why(first.text, first.kind))
    return Plan("cordon", GuardOptions(reason=first.text, fault=record), (step,))


def _plan_uncordon(view: NodeView, node: Node, record: FaultRecord, situation: Situation) -> Plan:
    if why := _why_still_cordoned(view, node, record, situation):
        return no_change("cordon" if why.code == "cordoned" else "uncordon", node, why, why.code)
    text = f"its GPUs have worked for {format_duration(situation.settings.guard.faults.recovered_after)}"
    return Plan("cordon", GuardOptions(reason=text), (Step("uncordon", node, Why(text, "recovered")),))


def _why_still_cordoned(view: NodeView, node: Node, record: FaultRecord, situation: Situation) -> Why | None:
    seen, entry = situation.seen.nodes.get(view.name), situation.state.cordons.get(view.name)
    if seen is None:
        return Why("it has no current reading", "cordoned")
    if seen.faults:
        return Why(seen.faults[0].text, "cordoned")
    if why := why_hands_off(view) or why_unfit_for_pods(node, situation.fleet):
        return Why(why, "cordoned")
    if len(view.gpus) < record.gpus:
        return Why(f"only {len(view.gpus)} of its {record.gpus} GPUs are back", "cordoned")
    if seen.lasted("healthy") < situation.settings.guard.faults.recovered_after:
        return Why("its GPUs have not worked for long enough yet", "cordoned")
    # The faults that came after the cordon count too.
    faults = [(record.kind, ""), *(Fault.kind_and_uuid(key) for key in (entry.faults if entry else ()))]
    if not all(_would_show(kind, view) for kind, _ in faults):
        return Why("its present feed would not show the fault", "cordoned")
    later_xids = {uuid: None for kind, uuid in faults if kind == "xid" and uuid}
    if not _was_reset(view, node, replace(record, xid_gpus=later_xids | record.xid_gpus)):
        text = "its XID is no longer reported, but no reset was seen. Reset the GPU, and uncordon the node"
        return Why(text, "needs_reset")
    if entry and entry.times > 1:
        return Why("it has failed again within a day, so only a person may uncordon it", "repeated_fault")
    return None


def _would_show(kind: str, view: NodeView) -> bool:
    """A node whose exporter has died is read from dcgm-exporter, which shows less."""
    if kind == "recovery":
        return all(gpu.recovery_action is not None for gpu in view.gpus)
    return kind == "xid" or view.capabilities.measures_pods


def _was_reset(view: NodeView, node: Node, record: FaultRecord) -> bool:
    """An XID also fades with time, and with a restart of the exporter. Neither mends the GPU."""
    if node.status.node_info.boot_id != record.boot_id:
        return True
    for gpu in view.gpus:
        if gpu.uuid in record.xid_gpus and gpu.recovery_action != "none":
            before, now = record.xid_gpus[gpu.uuid], gpu.energy_joules
            if before is None or now is None or now >= before:
                return False
    return True
