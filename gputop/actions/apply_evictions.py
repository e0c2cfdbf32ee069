"""Plans the evictions of an apply."""

from gputop.actions.find_objects import with_listed
from gputop.model.fleet import Fleet
from gputop.model.k8s.pod_dependencies import PodDependencies
from gputop.plan.drain import DrainPlan, choose_pods, plan_drain, with_refusals
from gputop.plan.eviction_outcomes import simulate_evictions
from gputop.plan.fit import Placement
from gputop.plan.why import Why
from gputop.pools.node_update import NodeUpdate
from gputop.pools.options import ApplyOptions
from gputop.pools.pool_plan import PoolPlan

_CANNOT_LEAVE = ("reservation", "static_pod")


def turn_of(update: NodeUpdate) -> tuple[bool, int, str]:
    """An unfinished node is out of service, so it comes first. Then those that lose the fewest pods."""
    return not update.is_unfinished, len(update.leaving(update.view)), update.view.name


def plan_evictions(
    work: PoolPlan, fleet: Fleet, related: PodDependencies, options: ApplyOptions
) -> DrainPlan:
    """Predict where the evicted pods are once every node has changed, since that decides whether they fit."""
    updates = [update for update in work.nodes if not update.held]
    leaving = {each.pod.uid for update in updates for each in update.leaving(update.view)}
    views = [update.view for update in updates if update.may_evict]
    to_remove, kept = choose_pods(fleet, [view.name for view in views], options, related, leaving)
    pods = {update.view.name: update.view.pods for update in updates}
    after = with_listed(fleet, [update.node_after() for update in updates], pods)
    outcomes = simulate_evictions(to_remove, Placement(after, related), by_delete=options.disable_eviction)
    plan = with_refusals(outcomes, kept, views, options)
    refusals = [
        Why(
            f"{skip.pod.key} would be stranded, and cannot be evicted ({skip.text}). Drain its node first",
            skip.text.code,
        )
        for skip in kept
        if skip.text.code in _CANNOT_LEAVE
    ]
    if options.wait_ready and to_remove:
        # These replacements must be Ready while their own node is still cordoned.
        refusals += plan_drain(fleet, [to_remove[0].spec.node_name], options, related, leaving).refusals
    return plan._replace(refusals=tuple(dict.fromkeys((*plan.refusals, *refusals))))


def stranded_warnings(plan: DrainPlan) -> list[Why]:
    return [
        Why(f"{skip.pod.key} stays, and is stranded until it is deleted.", "daemonset")
        for skip in plan.kept
        if skip.text.code == "daemonset" and not skip.blocks
    ]
