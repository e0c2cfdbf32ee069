"""The `-o json` output of every action: its plan and its result."""

from typing import Any, Literal, cast

from gputop.actions.base import Action, DryRun
from gputop.actions.result_text import describe
from gputop.actions.results import Reason, RunResult, State, StepResult
from gputop.model.base import Record
from gputop.model.k8s.config_objects import ConfigObject
from gputop.model.k8s.controllers import Controller
from gputop.model.k8s.objects import Pod
from gputop.plan.caps import Caps
from gputop.plan.steps import Operation, Plan, Step, Target
from gputop.plan.why import Why

Outcome = Literal[
    "done", "nothing_to_do", "planned", "refused", "declined", "stuck", "drift", "failed", "cancelled"
]
TargetKind = Literal[
    "Node",
    "Pod",
    "Deployment",
    "StatefulSet",
    "ReplicaSet",
    "ReplicationController",
    "Job",
    "Notebook",
    "VirtualMachine",
    "ConfigMap",
    "ClusterPolicy",
    "DaemonSet",
    "MachineSet",
]


class StepTarget(Record, frozen=True, kw_only=True):
    """The node, pod, workload or other object that a step is about."""

    kind: TargetKind
    namespace: str | None
    name: str
    uid: str | None
    node: str | None
    """The node itself, or the one that the pod is on."""


class PlannedStep(Record, frozen=True, kw_only=True):
    """One change to a node, pod or workload, or the decision to leave it alone."""

    operation: Operation
    target: StepTarget
    skipped: bool
    """The plan leaves the target alone."""
    reason: str
    """A [code](actions.md#reason-codes) for what is expected to follow, or for why the step is skipped."""
    message: str
    warnings: tuple[str, ...]
    destination: str | None
    """The node where the pod's replacement is expected."""
    diff: tuple[str, ...] = ()
    """For `configure` and `apply`, the lines that go and come, each after `-` or `+`."""


class PlanNotice(Record, frozen=True, kw_only=True):
    """A warning about a plan, or a reason to refuse it."""

    reason: str
    """A [code](actions.md#reason-codes)."""
    message: str


class ActionPlan(Record, frozen=True, kw_only=True):
    """What an action will do."""

    steps: tuple[PlannedStep, ...]
    warnings: tuple[PlanNotice, ...]
    refusals: tuple[PlanNotice, ...]
    """If there is any, nothing is changed."""
    caps: Caps


class StepOutcome(Record, frozen=True, kw_only=True):
    """What was read back of one operation on one node, pod or workload."""

    operation: Operation
    target: StepTarget
    state: State
    """See [results](actions.md#results)."""
    reason: Reason
    message: str
    replacement: StepTarget | None
    """For a move, the new pod."""


class ActionOutcome(Record, frozen=True, kw_only=True):
    """What a run did."""

    steps: tuple[StepOutcome, ...]
    """Each step of the plan that was not skipped, and those that the run added."""
    error: str | None
    """Why the run stopped early."""


class ActionReport(Record, frozen=True, kw_only=True):
    """The plan and the result of an action."""

    version: int = 1
    demo: bool
    action: str
    """The name of the command."""
    context: str
    dry_run: DryRun
    outcome: Outcome
    """`planned` is a client dry run with something to do. `drift` is from `apply --check`."""
    exit_code: int
    plan: ActionPlan
    result: ActionOutcome | None
    """None if the plan was not run."""


def action_report(
    action: Action[Any], plan: Plan, outcome: Outcome, exit_code: int, result: RunResult | None
) -> ActionReport:
    return ActionReport(
        demo=action.monitor.demo,
        action=action.name,
        context=action.api.context,
        dry_run=action.dry_run,
        outcome=outcome,
        exit_code=exit_code,
        plan=ActionPlan(
            steps=tuple(map(_planned, plan.steps)),
            warnings=tuple(map(_notice, plan.warnings)),
            refusals=tuple(map(_notice, plan.refusals)),
            caps=plan.caps,
        ),
        result=None
        if result is None
        else ActionOutcome(steps=tuple(map(_outcome, result.steps)), error=result.error or None),
    )


def _target(target: Target) -> StepTarget:
    if isinstance(target, Controller | ConfigObject):
        kind, namespace = cast(TargetKind, target.kind), target.namespace or None
        return StepTarget(kind=kind, namespace=namespace, name=target.name, uid=target.uid or None, node=None)
    is_pod = isinstance(target, Pod)
    return StepTarget(
        kind="Pod" if is_pod else "Node",
        namespace=target.namespace or None,
        name=target.name,
        uid=target.uid or None,
        node=(target.spec.node_name or None) if isinstance(target, Pod) else target.name,
    )


def _notice(why: Why) -> PlanNotice:
    return PlanNotice(reason=why.code, message=str(why))


def _planned(step: Step) -> PlannedStep:
    return PlannedStep(
        operation=step.operation,
        target=_target(step.target),
        skipped=step.skipped,
        reason=step.why.code,
        message=str(step.why),
        warnings=tuple(map(str, step.warnings)),
        destination=step.destination or None,
        diff=step.diff,
    )


def _outcome(result: StepResult) -> StepOutcome:
    return StepOutcome(
        operation=result.operation,
        target=_target(result.target),
        state=result.state,
        reason=result.reason,
        message=describe(result),
        replacement=None if result.replacement is None else _target(result.replacement),
    )
