"""The placement policy: taint a node while it has no room for one of its pool's sessions."""

from collections.abc import Iterable, Iterator

from gputop.guard.policies.nodes import why_hands_off
from gputop.guard.policies.observations import NodeObservation
from gputop.guard.policies.room import CLOSED, Room
from gputop.guard.policies.situation import GuardOptions, Situation
from gputop.model.fleet import NodeView
from gputop.model.k8s.objects import Node
from gputop.model.k8s.scheduling import Taint
from gputop.model.settings import PlacementSettings
from gputop.plan.steps import RENEWAL, Plan, Step
from gputop.plan.why import Why

_RENEWED_WITH_SHARE_LEFT = 1 / 3
_STEPS_PER_PLAN = 64


def guard_taints(node: Node) -> list[Taint]:
    return [taint for taint in node.spec.taints if taint.is_guards]


def plan_taints(situation: Situation) -> Iterator[Plan]:
    if situation.state.paused:
        nodes = (view.node for view in situation.fleet.by_name.values() if view.node)
        yield plan_untainting(nodes, Why("the guard is paused", "paused"))
        return
    steps = [step for view in situation.fleet.by_name.values() if (step := _step_for(view, situation))]
    steps.sort(key=lambda step: (step.skipped, step.why.code == RENEWAL, not step.taints))
    for start in range(0, len(steps), _STEPS_PER_PLAN):
        yield Plan("taint", GuardOptions(), tuple(steps[start : start + _STEPS_PER_PLAN]))


def plan_untainting(nodes: Iterable[Node], why: Why) -> Plan:
    """Plan to take every taint of the guard off."""
    return Plan(
        "taint", GuardOptions(), tuple(Step("untaint", node, why) for node in nodes if guard_taints(node))
    )


def _step_for(view: NodeView, situation: Situation) -> Step | None:
    settings, now = situation.settings.guard.placement, situation.fleet.now
    node, seen = view.node, situation.seen.nodes.get(view.name)
    room = seen.room if seen else None
    if node is None or not ((taints := guard_taints(node)) or (room and room.grade)):
        return None

    # A taint does not start a driver upgrade, as a cordon would.
    busy = why if (why := why_hands_off(view)) and why.code != "starts_upgrade" else None
    if busy or node.spec.unschedulable or seen is None or room is None:
        return _step_without_verdict(node, taints[0], busy, now) if taints else None

    present = CLOSED if any(taint.effect == "NoSchedule" for taint in taints) else len(taints)
    wanted = _wanted_grade(present, room, seen, settings)
    if not wanted:
        return Step("untaint", node, Why("it has room again", "room"))
    why = room.shortage or Why("it has room, but not by the margin, or not for long enough", "vram")
    expires_soon = any(
        taint.expired(now + settings.taint_expiry * _RENEWED_WITH_SHARE_LEFT) for taint in taints
    )
    if wanted == present and not expires_soon:
        return Step("taint", node, Why(why, "tainted"), skipped=True)
    is_news = not present or (wanted == CLOSED) != (present == CLOSED)
    new = _taints_for(wanted, why.code, now + settings.taint_expiry)
    return Step("taint", node, why if is_news else Why(why, RENEWAL), taints=new)


def _wanted_grade(present: int, room: Room, seen: NodeObservation, settings: PlacementSettings) -> int:
    """A grade rises at once. It falls only by the margin, and once that has lasted or a pod has left."""
    if room.grade >= present or (present == CLOSED and settings.effect != "NoSchedule"):
        return room.grade
    lower = range(room.grade_with_margin, min(present, CLOSED))
    earned = (
        each for each in lower if seen.has_lost_pod or seen.lasted(("grade", each)) >= settings.clear_after
    )
    return next(earned, present)


def _taints_for(grade: int, cause: str, expires: float) -> tuple[Taint, ...]:
    if grade == CLOSED:
        return (Taint.guarding(cause, expires, "NoSchedule"),)
    suffixes = ["", *(f"-{number}" for number in range(2, grade + 1))]
    return tuple(Taint.guarding(cause, expires, "PreferNoSchedule", suffix) for suffix in suffixes)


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
