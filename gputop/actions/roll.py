"""The roll action."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

from gputop.actions.base import Action, Description
from gputop.actions.drain_preview import check_drain_options, drain_table, drain_warnings, removal_summary
from gputop.actions.find_objects import find_nodes
from gputop.actions.preview import ActionResult, Progress
from gputop.actions.procedures.drain import read_drain_inputs
from gputop.actions.registry import Request
from gputop.feeds.monitor import Monitor
from gputop.model.fleet import Fleet, NodeView
from gputop.model.k8s.pod_dependencies import PodDependencies
from gputop.model.severity import Severity
from gputop.plan.drain import (
    DrainPlan,
    SkippedPod,
    choose_pods,
    plan_drain,
    pod_steps,
    uses_gpu,
    with_refusals,
)
from gputop.plan.eviction_outcomes import EvictionOutcome
from gputop.plan.preconditions import require_complete_view
from gputop.plan.steps import Plan, Step
from gputop.plan.why import Why
from gputop.pools.node_state import count_sessions, why_busy
from gputop.pools.options import RollOptions
from gputop.pools.records import RollRecord, digest_of
from gputop.pools.roll_plan import Roll, in_order, is_begun, lacks_room
from gputop.render.table import Row, Table
from gputop.util.errors import InputError
from gputop.util.text import name_list, plural
from gputop.util.threads import in_background

PREDICTED_NODES = 20
"""For how many nodes the preview predicts where the pods go. Each node is checked again at its turn."""
_SEVERITIES = {"requested": Severity.NONE, "already_rolled": Severity.MUTED}


class RollAction(Action[RollOptions]):
    """The action that drains nodes one at a time, and runs a command for each."""

    NAME = "roll"

    def __init__(
        self,
        monitor: Monitor,
        options: RollOptions,
        nodes: Sequence[str] = (),
        selector: str = "",
        **how: Any,
    ) -> None:
        super().__init__(monitor, options, **how)
        self._names, self._selector = nodes, selector
        self._kept: list[SkippedPod] = []

    async def execute(self, report: Callable[[Progress], None]) -> ActionResult:
        code, lines = await super().execute(report)
        if self.is_dry_run or self.result is None:
            return ActionResult(code, lines)
        if code:
            lines += (f"To go on, repeat the command{' without --restart' if self.options.restart else ''}.",)
        return ActionResult(code, (*lines, *self.result.notes))

    async def _plan(self) -> Plan:
        options = self.options
        check_drain_options(options)
        roll = Roll(await find_nodes(self.api, self._names, self._selector), self._selector, options.restart)
        if not roll.nodes:
            raise InputError(f"No node matches {self._selector} in {self.api.context}.")
        fleet = await self.monitor.settled()
        if not options.allow_pending:
            require_complete_view(fleet, "roll", readings=False)
        remaining = roll.remaining()
        fleet, related = await self.retry.read(partial(read_drain_inputs, self, remaining, options))
        views = in_order(fleet.by_name[node.name] for node in remaining)
        drains = await in_background(_plan_drains, fleet, views, options, related)
        self._kept = [kept for drain in drains for kept in drain.kept if kept.blocks]
        steps = [_node_step(view, drain, options) for view, drain in zip(views, drains, strict=True)]
        refusals = [refusal for drain in drains for refusal in drain.refusals]
        if not options.run.strip():
            text = """Give the command to run for each node, as in --run 'ssh "$NODE" sudo reboot'"""
            refusals.insert(0, Why(text, "no_command"))
        if steps and all(step.why.code == "no_room" for step in steps):
            text = f"No node can start. On {views[0].name}, there is {steps[0].why}"
            refusals.append(Why(text, "no_room"))
        if options.reboot and (
            unknown := [node.name for node in remaining if not node.status.node_info.boot_id]
        ):
            refusals.append(
                Why(f"--reboot cannot be met: {name_list(unknown)} reports no boot id", "cannot_wait")
            )
        drains = [
            _once_there_is_room(drain) if step.why.code == "no_room" else drain
            for step, drain in zip(steps, drains, strict=True)
        ]
        pods = [outcome.pod for drain in drains for outcome in drain.outcomes]
        return Plan(
            "roll",
            options,
            (
                *steps,
                *_finished_steps(roll),
                *(step for drain in drains for step in pod_steps(drain, options)),
            ),
            (
                *_resume_warnings(list(roll.records().values()), options),
                *drain_warnings(fleet, related, pods, options),
            ),
            tuple(refusals),
            work=roll,
        )

    def _describe(self, plan: Plan) -> Description:
        roll = cast(Roll, plan.work)
        names, count = [node.name for node in roll.nodes], len(roll.remaining())
        rows = [
            Row((step.target.name, step.why), _SEVERITIES.get(step.why.code, Severity.WARNING))
            for step in plan.steps
            if step.operation == "roll"
        ]
        if count:
            summary = f"{plural(count, 'node')} to roll, one at a time. {removal_summary(plan)}"
        else:
            summary = "Every node has been rolled. Only the records are left to remove."
        return Description(
            f"Roll {name_list(names)}",
            summary,
            ["-l", self._selector] if self._selector else names,
            [Table(("NODE", "PLAN"), rows), drain_table(plan, self._kept)],
        )


def _plan_drains(
    fleet: Fleet, views: Sequence[NodeView], options: RollOptions, related: PodDependencies
) -> list[DrainPlan]:
    """Plan each node's drain by itself, since the others are in service meanwhile."""
    drains = [plan_drain(fleet, [view.name], options, related) for view in views[:PREDICTED_NODES]]
    for view in views[PREDICTED_NODES:]:
        pods, kept = choose_pods(fleet, [view.name], options, related)
        outcomes = [EvictionOutcome(pod, "unsure", "is checked when its node's turn comes") for pod in pods]
        drains.append(with_refusals(outcomes, kept, [view], options))
    return drains


def _once_there_is_room(drain: DrainPlan) -> DrainPlan:
    """Such a node is not started, so its pods will not be Pending."""
    waiting = (
        each._replace(kind="unsure", text="is moved once there is room for its node's sessions")
        for each in drain.outcomes
    )
    return drain._replace(outcomes=tuple(waiting))


def _node_step(view: NodeView, drain: DrainPlan, options: RollOptions) -> Step:
    node, sessions = view.node, sum(uses_gpu(each.pod, view) for each in drain.outcomes)
    assert node is not None
    if is_begun(node) and node.spec.unschedulable:
        why = Why("goes on where it was interrupted", "requested")
    elif busy := why_busy(node):
        why = Why(f"must wait: {busy}", busy.code)
    elif not options.allow_pending and (problem := lacks_room(drain, view)):
        why = Why(problem, "no_room")
    else:
        stays = "; it is cordoned, and stays so" if node.spec.unschedulable else ""
        if (kept := count_sessions(view) - sessions) > 0:
            stays += f"; the command runs under {plural(kept, 'other session')}"
        why = Why(f"{plural(sessions, 'session')} to move{stays}", "requested")
    return Step("roll", node, why)


def _finished_steps(roll: Roll) -> list[Step]:
    """If no node remains, one step is still made: it removes the records."""
    remaining = {node.name for node in roll.remaining()}
    made = None if remaining else roll.last_node()
    why = Why("was rolled before the interruption", "already_rolled")
    return [
        Step("roll", node, why, skipped=node is not made) for node in roll.nodes if node.name not in remaining
    ]


def _resume_warnings(records: Sequence[RollRecord], options: RollOptions) -> list[Why]:
    if not records:
        return []
    first = min(records, key=lambda record: record.at)
    other = ", with another command" if first.command_digest != digest_of(options.run) else ""
    text = f"This resumes the roll that {first.by} began on {first.at:%Y-%m-%d at %H:%M} UTC{other}."
    warnings = [Why(f"{text} To roll every node again, add --restart.", "resumes")]
    if any(record.state == "running" for record in records):
        text = (
            "It was interrupted during its command. After a kill -9, that may still be running: check first."
        )
        warnings.append(Why(text, "resumes"))
    return warnings


def build_roll(monitor: Monitor, request: Request, **how: Any) -> RollAction:
    options = RollOptions(**request.without("selector", "ignore_daemonsets"))
    return RollAction(monitor, options, request.names, request.selector, **how)
