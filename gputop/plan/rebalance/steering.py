"""The choice of nodes to taint so that the scheduler sends a replacement pod to its planned destination."""

from typing import NamedTuple

from gputop.plan.eviction_outcomes import SCORED_NODES
from gputop.plan.rebalance.state import Move, RebalanceState
from gputop.plan.topology import count_prefer_no_schedule

TAINT_MULTIPLIER = 5
"""Other nodes get at least this many times as many PreferNoSchedule taints as the destination has.

The scheduler divides a node's count by the highest count on any node, so a small lead is worth little.
"""


class Steering(NamedTuple):
    """The steering taints for one move."""

    taints: dict[str, int]
    """How many steering taints each node gets."""
    accepted: frozenset[str]
    """The nodes where the replacement may be scheduled without the move counting as a miss."""


def plan_steering(state: RebalanceState, move: Move) -> Steering:
    """Return the steering taints for a move. `state` must have none of the plan's moves applied."""
    pod, placement = move.pod, state.placement
    feasible = [name for name in placement.hosts if placement.fit(pod, name).schedulable is not False]
    accepted = {move.target}
    if len(feasible) > SCORED_NODES:
        # The scheduler then scores a sample, which may not include the destination.
        others = (name for name in feasible if name != move.source.node)
        accepted.update(
            name for name in others if not isinstance(state.check_destination(pod, name, move.source), str)
        )
    # The source may be full now, but have capacity by the time the replacement is created.
    existing = {
        name: count_prefer_no_schedule(pod, placement.hosts[name].node)
        for name in {*feasible, move.source.node}
    }
    # The guard may take its taints off the source after the eviction, so most of the source's must be ours.
    passing = sum(taint.is_guards for taint in placement.hosts[move.source.node].node.spec.taints)
    wanted = max(TAINT_MULTIPLIER * existing[move.target], *existing.values(), 3 * passing, 1)
    taints = {name: wanted - count for name, count in sorted(existing.items()) if name not in accepted}
    return Steering({name: count for name, count in taints.items() if count}, frozenset(accepted))
