"""The steps of an apply, and its preview: a diff, and what becomes of each node's sessions."""

from collections.abc import Iterator, Sequence
from typing import cast

from gputop.actions.drain_preview import drain_table, removal_summary
from gputop.deviceplugin.node_change import NodeChange, effects_on_nodes
from gputop.model.k8s.objects import Node
from gputop.model.severity import Severity
from gputop.plan.drain import SkippedPod
from gputop.plan.steps import Plan, Step
from gputop.plan.why import Why
from gputop.pools.install_changes import upgrades_drivers
from gputop.pools.node_state import count_sessions
from gputop.pools.node_update import NodeUpdate
from gputop.pools.object_change import ObjectChange
from gputop.pools.pool_plan import PoolPlan
from gputop.render.table import Row, Table
from gputop.util.text import name_list, plural

_SEVERITIES = {"sessions_survive": Severity.OK, "ends_sessions": Severity.ERROR}


def apply_steps(work: PoolPlan) -> list[Step]:
    may_upgrade = any(map(upgrades_drivers, work.objects))
    nodes = (
        Step(
            "apply",
            update.node,
            Why(f"left alone: {update.held}", update.held.code)
            if update.held
            else _fate(update, may_upgrade),
            skipped=bool(update.held),
            diff=tuple(update.diff),
        )
        for update in work.nodes
    )
    return [*map(_object_step, work.first), *nodes, *map(_object_step, work.last)]


def _object_step(change: ObjectChange) -> Step:
    if change.owner:
        place = (
            f"the values of {change.owner}"
            if change.source_fields and "values" not in change.owner
            else change.owner
        )
        why = Why(f"not written; make this change in {place}", "gitops")
    elif change.waits:
        why = Why("not written yet; another change must come first", "awaits_owner")
    elif change.deletes:
        why = Why("will be deleted", "requested")
    else:
        why = Why("will be patched" if change.target.uid else "will be created", "requested")
    return Step("configure", change.target, why, skipped=not change.is_written, diff=tuple(change.diff))


def _fate(update: NodeUpdate, may_upgrade: bool) -> Why:
    """Say whether the node's sessions survive."""
    view, leaving = update.view, update.leaving(update.view)
    sessions = count_sessions(view)
    if leaving:
        streams = sum(any(use.streaming for _, use in view.uses_of(each.pod)) for each in leaving)
        staying = sessions - sum(each.pod.wants_gpu and not each.pod.terminating for each in leaving)
        text = f"{plural(len(leaving), 'pod')} must leave" + (f", {streams} streaming now" if streams else "")
        causes = "; ".join(dict.fromkeys(each.cause for each in leaving))
        return Why(f"{text} ({causes}); {_survive(max(staying, 0))}", "ends_sessions")
    if update.may_evict and not view.pods_complete:
        return Why("unknown, since its pods cannot all be listed", "unsure")
    if may_upgrade and sessions:
        return Why(f"{_survive(sessions)}, unless the operator reinstalls the driver", "unsure")
    return Why(_survive(sessions) if sessions else "it has no session", "sessions_survive")


def _survive(count: int) -> str:
    return f"{count or 'no'} {'session survives' if count < 2 else 'sessions survive'}"


def node_warnings(work: PoolPlan) -> list[Why]:
    reloaded = [
        NodeChange(update.view, update.reload.before, update.reload.after, update.reload.profile)
        for update in work.nodes
        if update.reload and not update.held
    ]
    return [Why(text, "side_effect") for text in effects_on_nodes(reloaded)]


def describe_apply(
    plan: Plan, kept: Sequence[SkippedPod], *, is_check: bool
) -> tuple[str, list[Table], list[str]]:
    """Return the summary, the tables and the diff."""
    work = cast(PoolPlan, plan.work)
    pools = {update.view.name: update.pool.name for update in work.nodes}
    rows = [
        Row(
            (step.target.name, pools[step.target.name], step.why),
            _SEVERITIES.get(step.why.code, Severity.WARNING),
        )
        for step in plan.steps
        if step.operation == "apply"
    ]
    tables = [Table(("NODE", "POOL", "SESSIONS"), rows), drain_table(plan, kept)]
    return _check_summary(work) if is_check else _summary(plan, work), tables, list(_diff(plan))


def _diff(plan: Plan) -> Iterator[str]:
    """Yield each object's diff, and one for each group of nodes that change alike."""
    groups: dict[tuple[str, tuple[str, ...]], list[str]] = {}
    for step in plan.steps:
        if step.operation == "apply":
            groups.setdefault(("", step.diff), []).append(step.target.name)
        elif step.operation == "configure" and not isinstance(step.target, Node):
            groups[f"{getattr(step.target, 'title', '')}: {step.why}", step.diff] = []
    for number, ((heading, lines), names) in enumerate(groups.items()):
        yield from [""] if number else []
        yield heading or f"{'Nodes' if names[1:] else 'Node'} {name_list(names, 10)}"
        yield from lines or ["  Only the record of the apply changes."]


def _check_summary(work: PoolPlan) -> str:
    if not work.has_drift:
        return f"No drift: {plural(work.unchanged, 'node')} checked."
    counts = (
        plural(len(each), noun) for each, noun in ((work.nodes, "node"), (work.objects, "object")) if each
    )
    return f"Drift in {found}." if (found := " and ".join(counts)) else "Drift: see the warnings."


def _summary(plan: Plan, work: PoolPlan) -> str:
    nodes = len(plan.nodes("apply"))
    objects = sum(change.is_written for change in work.objects)
    waiting = len(work.nodes) + len(work.objects) - nodes - objects
    parts = []
    if nodes:
        parts.append(
            f"{plural(nodes, 'node')} to change" + (f", {work.at_a_time} at a time." if nodes > 1 else ".")
        )
    if objects:
        parts.append(f"{plural(objects, 'object')} to write.")
    if waiting:
        parts.append(f"{plural(waiting, 'change')} must wait, for a later run or for --wait.")
    if plan.pods:
        parts.append(removal_summary(plan))
    elif nodes and all(
        step.why.code == "sessions_survive" for step in plan.todo if step.operation == "apply"
    ):
        parts.append("No session ends.")
    if parts or plan.refusals:
        return " ".join(parts)
    if work.is_rollback:
        return "There is nothing to roll back."
    return (
        "Nothing can be changed."
        if work.is_incomplete
        else f"Nothing to change: {plural(work.unchanged, 'node')} checked."
    )
