"""The placement policy: taint a node while it has no room for a typical session."""

from collections.abc import Iterable, Iterator

from gputop.guard.policies.nodes import why_hands_off
from gputop.guard.policies.situation import GuardOptions, Situation
from gputop.model.fleet import NodeView
from gputop.model.k8s.objects import Node
from gputop.model.k8s.scheduling import Taint
from gputop.plan.steps import RENEWAL, Plan, Step
from gputop.plan.why import Why

_RENEWED_WITH_SHARE_LEFT = 1 / 3
_STEPS_PER_PLAN = 64


def guard_taint(node: Node) -> Taint | None:
    return next((taint for taint in node.spec.taints if taint.is_guards), None)


def plan_taints(situation: Situation) -> Iterator[Plan]:
    if situation.state.paused:
        nodes = (view.node for view in situation.fleet.by_name.values() if view.node)
        yield plan_untainting(nodes, Why("the guard is paused", "paused"))
        return
    steps = [step for view in situation.fleet.by_name.values() if (step := _step_for(view, situation))]
    steps.sort(key=lambda step: (step.skipped, step.why.code == RENEWAL, step.taint is None))
    for start in range(0, len(steps), _STEPS_PER_PLAN):
        yield Plan("taint", GuardOptions(), tuple(steps[start : start + _STEPS_PER_PLAN]))


def plan_untainting(nodes: Iterable[Node], why: Why) -> Plan:
    """Plan to take every taint of the guard off."""
    return Plan(
        "taint", GuardOptions(), tuple(Step("untaint", node, why) for node in nodes if guard_taint(node))
    )


def _step_for(view: NodeView, situation: Situation) -> Step | None:
    settings, now = situation.settings.guard.placement, situation.fleet.now
    node, seen = view.node, situation.seen.nodes.get(view.name)
    room = seen.room if seen else None
    if node is None or not ((taint := guard_taint(node)) or (room and room.shortage)):
        return None

    # A taint does not start a driver upgrade, as a cordon would.
    busy = why if (why := why_hands_off(view)) and why.code != "starts_upgrade" else None
    if busy or node.spec.unschedulable or seen is None or room is None:
        return _step_without_verdict(node, taint, busy, now) if taint else None

    def tainting(cause: str, why: Why) -> Step:
        return Step(
            "taint", node, why, taint=Taint.guarding(cause, now + settings.taint_expiry, settings.effect)
        )

    if taint is None:
        return tainting(room.shortage.code, room.shortage) if room.shortage else None
    if room.has_margin and (seen.has_lost_pod or seen.lasted("margin") >= settings.clear_after):
        return Step("untaint", node, Why("it has room again", "room"))
    if taint.effect != settings.effect or taint.expired(
        now + settings.taint_expiry * _RENEWED_WITH_SHARE_LEFT
    ):
        cause = room.shortage.code if room.shortage else taint.value.partition(".")[0]
        return tainting(cause, Why("it still has no room", RENEWAL))
    text = room.shortage or "it has room, but not by the margin, or not for long enough"
    return Step("taint", node, Why(text, "tainted"), skipped=True)


def _step_without_verdict(node: Node, taint: Taint, busy: Why | None, now: float) -> Step:
    """A taint that cannot be judged is left to expire, unless it is in someone's way.

    NoSchedule would keep out the very pods that change a node, such as the new driver's.
    """
    if busy and (busy.code == "opted_out" or taint.effect == "NoSchedule"):
        return Step("untaint", node, busy)
    if taint.expired(now) and not busy:
        return Step("untaint", node, Why("the taint has expired", "expired"))
    text = busy or ("it is cordoned" if node.spec.unschedulable else "it has no current reading")
    return Step("taint", node, Why(f"{text}, so the taint is left to expire", "tainted"), skipped=True)
