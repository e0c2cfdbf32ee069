"""Which nodes to taint so that the scheduler sends a replacement where the plan wants it."""

from typing import NamedTuple

from gputop.plan.eviction_outcomes import SCORED_NODES
from gputop.plan.rebalance.state import Move, RebalanceState
from gputop.plan.topology import count_prefer_no_schedule

LEAD = 5
"""A taint's worth is divided by the most that any node has, so rivals need several times the target's."""


class Steering(NamedTuple):
    taints: dict[str, int]
    """How many of ours each node gets."""
    accepted: frozenset[str]
    """The nodes where a landing is no miss."""


def plan_steering(state: RebalanceState, move: Move) -> Steering:
    """`board` has none of the plan's moves on it."""
    pod, placement = move.pod, state.placement
    feasible = [name for name in placement.hosts if placement.fit(pod, name).schedulable is not False]
    accepted = {move.target}
    if len(feasible) > SCORED_NODES:
        # The scheduler then scores a sample, which need not hold the target.
        others = (name for name in feasible if name != move.source.node)
        accepted.update(
            name for name in others if not isinstance(state.check_destination(pod, name, move.source), str)
        )
    # The source may be full now, and have room by the time that the replacement is made.
    foreign = {
        name: count_prefer_no_schedule(pod, placement.hosts[name].node)
        for name in {*feasible, move.source.node}
    }
    wanted = max(LEAD * foreign[move.target], *foreign.values(), 1)
    taints = {name: wanted - count for name, count in sorted(foreign.items()) if name not in accepted}
    return Steering({name: count for name, count in taints.items() if count}, frozenset(accepted))
