"""The limits that every plan passes before it runs: the pause, the breaker, the cordon budget and the caps.

A plan is entered in the state before it is run, and taken out only if it is known not to have been applied.
So a crash in between can only make the guard do less.
"""

from collections import Counter
from collections.abc import Collection, Sequence

from msgspec.structs import replace

from gputop.guard.policies.nodes import has_opted_out, why_hands_off
from gputop.guard.policies.situation import LEAVING_SECONDS, Situation
from gputop.guard.policies.state import CordonEntry, GuardState, Removal
from gputop.model.guard import Policy
from gputop.model.k8s.cordon import guard_fault
from gputop.model.k8s.objects import Node
from gputop.model.settings import HourlyCaps
from gputop.plan.enforce import owner_of
from gputop.plan.steps import Plan
from gputop.plan.why import Why
from gputop.util.text import plural
from gputop.util.times import stamp
from gputop.util.units import HOUR

IDLE_WARNING = "idle_reclaim_pending"
_WATCH_LAG_SECONDS = 120
"""How long a cordon counts even if its node does not show it. A dead watch is noticed within this time."""
_REPEAT_SECONDS = 24 * HOUR


def cordon_budget(situation: Situation) -> int:
    return max(int(situation.settings.guard.faults.max_cordoned * len(situation.fleet.nodes) + 1e-9), 1)


def cordoned_nodes(situation: Situation) -> set[str]:
    """Return the nodes that count against the cordon budget."""
    fleet = situation.fleet
    return {name for name, view in fleet.by_name.items() if view.node and guard_fault(view.node)} | {
        name
        for name, entry in situation.state.cordons.items()
        if entry.stage in ("intended", "made") and fleet.now - entry.at < _WATCH_LAG_SECONDS
    }


def admit(plan: Plan, policy: Policy, situation: Situation) -> tuple[Why | None, GuardState]:
    """Return why the plan may not run, if so, and the state to store before it does."""
    state, now = situation.state, situation.fleet.now
    if state.paused and any(step.operation != "untaint" for step in plan.todo):
        return Why("the guard is paused", "paused"), state
    cordons = plan.nodes("cordon")
    if state.breaker and (cordons or plan.pods or plan.todo[0].why.code == IDLE_WARNING):
        return Why("the breaker is open", "breaker"), state
    if cordons:
        return _admit_cordon(cordons[0], plan.todo[0].why, situation)
    if not plan.pods:
        return None, state
    uids = {pod.uid for pod in plan.pods}
    if any(
        each.uid in uids and each.policy != policy and now - each.at < LEAVING_SECONDS
        for each in state.removals
    ):
        return Why("another policy is removing the pod", "leaving"), state
    earlier = [each for each in state.removals if now - each.at < HOUR and each.uid not in uids]
    new = [
        Removal(at=round(now), policy=policy, uid=pod.uid, node=pod.spec.node_name, owner=owner_of(pod))
        for pod in plan.pods
    ]
    if cap := _exceeded_cap(earlier, new, situation.settings.guard.evictions_per_hour):
        return Why(f"that would exceed {cap}", "cap"), state
    return None, replace(state, removals=(*earlier, *new))


def _admit_cordon(node: Node, why: Why, situation: Situation) -> tuple[Why | None, GuardState]:
    state, now, budget = situation.state, situation.fleet.now, cordon_budget(situation)
    if len(cordoned_nodes(situation) - {node.name}) >= budget:
        text = f"{node.name} failed at {stamp(now)} ({why}), with the cordon budget of {budget} used"
        return Why("the breaker is open", "breaker"), replace(state, breaker=text)
    last = state.cordons.get(node.name)
    entry = CordonEntry(
        at=round(now),
        stage="intended",
        faults=_fault_keys(node.name, situation),
        times=last.times if last else 0,
    )
    return None, replace(state, cordons=state.cordons | {node.name: entry})


def _fault_keys(node: str, situation: Situation) -> tuple[str, ...]:
    seen = situation.seen.nodes.get(node)
    return seen.fault_keys if seen else ()


def _exceeded_cap(earlier: Sequence[Removal], new: Sequence[Removal], caps: HourlyCaps) -> str:
    def places(removal: Removal) -> list[tuple[str, str]]:
        namespace = removal.owner.partition("/")[0]
        return [("cluster", ""), ("namespace", f" in {namespace}"), ("node", f" on {removal.node}")]

    counts = Counter(place for removal in (*earlier, *new) for place in places(removal))
    for scope, where in (place for removal in new for place in places(removal)):
        if counts[scope, where] > (cap := getattr(caps, scope)):
            return f"the cap of {plural(cap, 'eviction')} an hour{where} (guard.evictions_per_hour.{scope})"
    return ""


def settled(
    state: GuardState, plan: Plan, done: Collection[str], undone: Collection[str], now: float
) -> GuardState:
    """Return the state after a run.

    `done` has the uids of the targets that were changed, and `undone` those that surely were not.
    """
    cordons, warned = dict(state.cordons), dict(state.warned)
    for step in plan.todo:
        name, uid = step.target.name, step.target.uid
        entry = cordons.get(name) if step.operation in ("cordon", "uncordon") else None
        if entry and step.operation == "cordon" and uid in done:
            cordons[name] = _made(entry)
        elif entry and uid in (undone if step.operation == "cordon" else done):
            cordons[name] = replace(entry, stage="over", at=round(now))
        elif step.why.code == IDLE_WARNING and uid in done:
            warned[uid] = now
    removals = tuple(removal for removal in state.removals if removal.uid not in undone)
    return replace(state, cordons=cordons, warned=warned, removals=removals)


def _made(entry: CordonEntry) -> CordonEntry:
    return entry if entry.stage == "made" else replace(entry, stage="made", times=entry.times + 1)


def tidied(situation: Situation) -> GuardState:
    """Return the state without what has lapsed, and with what others have done to the faulty nodes."""
    state, now = situation.state, situation.fleet.now
    if state.is_unreadable:
        return state
    faulty = (name for name, seen in situation.seen.nodes.items() if seen.faults)
    entries = ((name, _entry_now(name, situation)) for name in sorted({*state.cordons, *faulty}))
    warning_lasts = situation.settings.guard.idle.warning + HOUR
    return replace(
        state,
        removals=tuple(removal for removal in state.removals if now - removal.at < HOUR),
        cordons={name: entry for name, entry in entries if entry},
        warned={uid: at for uid, at in state.warned.items() if now - at < warning_lasts},
    )


def _entry_now(name: str, situation: Situation) -> CordonEntry | None:
    now, view, seen = situation.fleet.now, situation.fleet.by_name.get(name), situation.seen.nodes.get(name)
    entry = situation.state.cordons.get(name)
    if view is None or view.node is None or has_opted_out(view.node):
        return None
    faults = _fault_keys(name, situation)
    if view.node.spec.unschedulable and faults and not why_hands_off(view):
        is_own = guard_fault(view.node) is not None
        if entry is None or entry.stage == "over":
            times = entry.times if entry else 0
            entry = CordonEntry(at=round(now), stage="intended" if is_own else "by_another", times=times)
        entry = replace(entry, faults=tuple(sorted({*entry.faults, *faults})))
        return _made(entry) if is_own else entry
    if entry is None or guard_fault(view.node):
        return entry
    if entry.stage == "over":
        return entry if entry.times and now - entry.at < _REPEAT_SECONDS else None
    has_recovered = seen and seen.lasted("healthy") >= situation.settings.guard.faults.recovered_after
    return replace(entry, stage="over", at=round(now)) if has_recovered else entry
