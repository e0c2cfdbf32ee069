"""The text of a run's results: one line of progress for a step, and the closing lines."""

from collections.abc import Iterable, Sequence

from gputop.actions.preview import CANCELLED, FAILED, Progress
from gputop.actions.results import NODE_WORK, REMOVALS, Reason, RunResult, StepResult
from gputop.model.cluster_ref import ClusterRef
from gputop.model.k8s.config_objects import ConfigObject
from gputop.model.k8s.controllers import Controller
from gputop.model.k8s.objects import Pod
from gputop.model.severity import Severity
from gputop.plan.resume import resume_command
from gputop.plan.steps import Operation, Plan, Target
from gputop.util.text import name_list, plural

_DONE: dict[Operation, str] = {
    "cordon": "cordoned",
    "uncordon": "uncordoned",
    "drain": "drained",
    "evict": "evicted",
    "delete": "deleted",
    "move": "moved",
    "untaint": "cleared of its steering taints",
    "suspend": "suspended",
    "stop": "stopped",
    "resume": "resumed",
    "configure": "configured",
    "apply": "changed",
    "roll": "rolled",
    "taint": "tainted",
    "warn": "warned",
}
_TEXTS: dict[Reason, str] = {
    "already_cordoned": "already cordoned",
    "already_uncordoned": "already uncordoned",
    "already_suspended": "already suspended",
    "already_running": "already running; left as it is",
    "stopping": "has yet to stop",
    "already_gone": "has gone by itself",
    "not_waited_for": "still Terminating; not waited for",
    "terminating": "is Terminating",
    "migrating": "is being migrated by KubeVirt",
    "migrated": "has ended after KubeVirt began to migrate its VM",
    "not_replaced": "evicted and left to its controller",
    "not_started": "not started",
    "undone": "was uncordoned again",
    "rolled_back": "rolled back",
}
_SEVERITIES = {"done": Severity.OK, "not_needed": Severity.MUTED}


def subject_of(target: Target) -> str:
    if isinstance(target, Controller):
        return target.full_name
    if isinstance(target, ConfigObject):
        return f"{target.kind.lower()}/{target.name}"
    return target.key if isinstance(target, Pod) else f"node/{target.name}"


def describe(result: StepResult) -> str:
    """Return what happened, as a phrase whose subject is the node, pod or workload."""
    done, new = _DONE[result.operation], result.replacement
    detail = f": {result.detail}" if result.detail else ""
    if result.reason in _TEXTS:
        return _TEXTS[result.reason] + (detail if result.reason == "already_gone" else "")
    if result.reason == "moved" and new is not None:
        return f"moved to {new.spec.node_name} as {new.name}"
    if result.state == "done":
        return f"{done} {result.detail}".strip()
    if result.state == "unknown":
        return f"unknown whether {done}{detail}"
    if result.reason == "missed":
        return f"missed{detail}"
    if result.reason == "unfinished":
        return f"not finished{detail}"
    is_left = result.succeeded or result.operation == "drain" or result.reason in ("node_busy", "no_room")
    return f"not {done}{detail}" if is_left else f"failed{detail}"


def progress_of(result: StepResult) -> Progress:
    text = describe(result)
    as_kubectl = f"pod/{result.target.name} {text}" if result.reason in ("evicted", "deleted") else ""
    return Progress(
        subject_of(result.target), text, _SEVERITIES.get(result.state, Severity.ERROR), as_kubectl
    )


def closing_lines(plan: Plan, result: RunResult, ref: ClusterRef, *, is_dry_run: bool) -> list[str]:
    """Return the lines that say what went wrong, and what state the cluster is left in."""
    lines = ["Cancelled."] if result.cancelled else [result.error] if result.error else []
    if is_dry_run:
        return lines
    removals = result.of(*REMOVALS)
    if plan.procedure == "rebalance":
        lines += _move_lines(result)
    elif plan.procedure in ("suspend", "resume"):
        lines += _workload_lines(result, ref)
    elif plan.procedure in NODE_WORK:
        lines += _node_work_lines(result)
    elif plan.procedure == "drain" and result.code:
        is_untouched = all(removal.reason == "not_started" for removal in removals)
        lines += ["No pod was removed."] if is_untouched else removal_lines(removals)
    elif plan.procedure in ("evict", "enforce") and result.code:
        # enforce does not wait for its pods, so they may still be Terminating.
        lines += removal_lines(removals, "Evicted" if plan.procedure == "enforce" else "Gone")
    else:
        lines += removal_lines(removal for removal in removals if removal.state == "unknown")
    if leftovers := taint_lines(result.of("untaint"), ref):
        lines += leftovers
    elif plan.procedure == "rebalance" and result.code in (FAILED, CANCELLED):
        lines.append("No taint of this run is left.")
    if plan.procedure == "cleanup":
        lines += result.notes
    return lines + (_cordon_lines(plan, result, ref) if result.code else [])


def removal_lines(removals: Iterable[StepResult], done: str = "Gone") -> list[str]:
    """Return lines that say which pods are gone, Terminating, not removed or unknown."""
    groups: dict[str, list[str]] = {
        done: [],
        "Terminating": [],
        "Being migrated by KubeVirt": [],
        "Not removed": [],
        "Unknown whether removed": [],
    }
    for removal in removals:
        if removal.reason in ("terminating", "not_waited_for"):
            group = "Terminating"
        elif removal.reason == "migrating":
            group = "Being migrated by KubeVirt"
        elif removal.state == "unknown":
            group = "Unknown whether removed"
        elif removal.state == "done" or removal.reason == "already_gone":
            group = done
        else:
            group = "Not removed"
        groups[group].append(removal.target.key)
    return [f"{group}: {name_list(keys, 20)}." for group, keys in groups.items() if keys]


def taint_lines(results: Iterable[StepResult], ref: ClusterRef) -> list[str]:
    """Return lines that say which steering taints may be left and how to remove them; empty if none are."""
    left = sorted((result for result in results if result.taints), key=lambda result: result.target.name)
    if not left:
        return []
    cause = next((result.detail for result in left if result.detail), "the clean-up was cut short.")
    return [
        f"Steering taints may be left on {', '.join(result.target.name for result in left)}: {cause}",
        f"Remove them with `{ref.join('gputop', 'rebalance', '--cleanup')}`, or:",
        *(
            ref.join("kubectl", "taint", "node", result.target.name, *(f"{t.key}-" for t in result.taints))
            for result in left
        ),
    ]


def _move_lines(result: RunResult) -> list[str]:
    moves = result.of("move")
    made = sum(move.state == "done" for move in moves)
    lines = [f"Made {made} of {plural(len(moves), 'move')}.", *result.notes]
    if evicted_only := [move.target.key for move in moves if move.state == "incomplete"]:
        lines.append(f"Evicted and left to its controller: {name_list(evicted_only)}.")
    return lines + removal_lines(removal for removal in result.of("evict") if removal.state == "unknown")


def _node_work_lines(result: RunResult) -> list[str]:
    nodes = result.of(*NODE_WORK)
    done = sum(node.succeeded for node in nodes)
    lines = [f"Finished {done} of {plural(len(nodes), 'node')}."] if nodes else []
    if result.code in (FAILED, CANCELLED):
        lines += removal_lines(removal for removal in result.of(*REMOVALS) if removal.reason != "not_started")
    return lines


def _workload_lines(result: RunResult, ref: ClusterRef) -> list[str]:
    stopping = [step.target.key for step in result.of("stop") if step.state == "incomplete"]
    lines = [f"Yet to stop: {name_list(stopping, 20)}."] if stopping else []
    for step in result.steps:
        if not isinstance(workload := step.target, Controller):
            continue
        if step.reason == "suspended":
            lines.append(f"To undo that: {resume_command(workload, ref)}")
        elif step.state == "unknown":
            check = ref.join("gputop", "resume", "-n", workload.namespace)
            lines.append(f"Unknown whether {_DONE[step.operation]}: {workload.full_name}. To check: {check}")
    return lines


def _cordon_lines(plan: Plan, result: RunResult, ref: ClusterRef) -> list[str]:
    unknown = _names(step for step in result.of("cordon", "uncordon") if step.state == "unknown")
    cordoned = [
        name for name in _names(step for step in result.of("cordon") if step.succeeded) if name not in unknown
    ]
    lines = []
    if cordoned and plan.procedure == "drain":
        undo = ref.join("gputop", "uncordon", *cordoned)
        lines.append(f"Still cordoned: {name_list(cordoned)}. To undo that: {undo}")
    reopened = _names(step for step in result.of("uncordon", *NODE_WORK) if step.succeeded)
    if plan.procedure in NODE_WORK and (left := [name for name in cordoned if name not in reopened]):
        lines.append(f"Still cordoned: {name_list(left)}.")
    if unknown:
        check = ref.join("kubectl", "get", "node", *unknown)
        lines.append(f"Unknown whether cordoned: {name_list(unknown)}. To check: {check}")
    return lines


def _names(results: Iterable[StepResult]) -> Sequence[str]:
    return list(dict.fromkeys(result.target.name for result in results))
