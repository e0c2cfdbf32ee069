"""The pressure policy: move a neighbour off a GPU that has long been saturated. Streams stay."""

from collections.abc import Iterator
from typing import NamedTuple

from gputop.guard.policies.situation import Needs, Situation, no_change
from gputop.model.fleet import NodeView
from gputop.model.k8s.objects import Pod
from gputop.plan.drain import uses_gpu
from gputop.plan.enforce import owner_of
from gputop.plan.gpu_allocation import pod_of
from gputop.plan.rebalance.options import RebalanceOptions
from gputop.plan.rebalance.planner import plan_rebalance
from gputop.plan.steps import Plan, move_step
from gputop.plan.why import Why
from gputop.util.units import format_duration

MOVE_SECONDS = 120
"""How long a replacement may take to be Ready. The actions' Lease is held for that time."""
_MOVED_LATELY = "its workload has had a pod moved in the last hour"


class _Saturated(NamedTuple):
    """A shared GPU that has been saturated for long enough."""

    view: NodeView
    why: Why
    pods: list[Pod]


def needs(situation: Situation) -> Needs:
    return Needs(evictable=[pod for gpu in _saturated_gpus(situation) for pod in gpu.pods])


def plan_moves(situation: Situation) -> Iterator[Plan]:
    """Plan one move at a time, since each changes what the next may do."""
    if not (saturated := list(_saturated_gpus(situation))):
        return
    guard, fleet = situation.settings.guard, situation.fleet
    options = RebalanceOptions(
        max_pressure=guard.pressure.max_pressure,
        max_moves=1,
        sources=",".join({gpu.view.name: None for gpu in saturated}),
        delete_emptydir_data=guard.delete_emptydir_data,
        timeout=MOVE_SECONDS,
    )
    moved = {removal.owner for removal in situation.state.removals if removal.policy == "pressure"}
    movable = {pod.uid for gpu in saturated for pod in gpu.pods if owner_of(pod) not in moved}
    closed = {view.name for view in fleet.nodes if not situation.may_touch(view)}
    plan = plan_rebalance(fleet, situation.inputs.related, situation.settings, options, movable, closed)
    for move in plan.moves:
        cause = next(gpu.why for gpu in saturated if any(pod.uid == move.pod.uid for pod in gpu.pods))
        step = move_step(move)._replace(
            why=Why(f"{cause} on {move.source.node}; {move.target} has room", cause.code)
        )
        yield Plan(
            "rebalance", options, (step,), scope=frozenset([move.source.node]), closed=frozenset(closed)
        )
        return
    reasons = {pod.uid: why for pod, why in plan.held}
    for view, why, pods in saturated:
        stays = (
            f"{pod.key}: {reasons.get(pod.uid, 'no move helps') if pod.uid in movable else _MOVED_LATELY}"
            for pod in pods
        )
        assert view.node is not None
        yield no_change("move", view.node, f"{why}, but no pod can move ({'. '.join(stays)})", "blocked")


def _saturated_gpus(situation: Situation) -> Iterator[_Saturated]:
    after, now = situation.settings.guard.pressure.after, situation.fleet.now
    # After a move, a node must be saturated for that long again.
    resting = {each.node for each in situation.state.removals if now - each.at < after}
    for view, seen in situation.observed():
        for gpu in view.gpus:
            if seen.lasted(("encoder", gpu.uuid)) >= after:
                what, code = f"the encoder of {gpu.title}", "encoder"
            elif (gpu.saturated_seconds or 0) >= after:
                what, code = gpu.title, "compute"
            else:
                continue
            if not gpu.shared or gpu.partitioned or seen.faults or view.name in resting:
                continue
            pods = [pod for use in gpu.pods if (pod := pod_of(use, view)) and uses_gpu(pod, view)]
            is_contended = sum(use.state != "idle" for use in gpu.pods) > 1
            if is_contended and situation.may_touch(view):
                yield _Saturated(
                    view, Why(f"{what} has been saturated for {format_duration(after)}", code), pods
                )
