"""The parts of a preview that every action which drains nodes has: `drain`, `apply` and `roll`."""

from collections import Counter
from collections.abc import Iterable, Sequence

from gputop.actions.step_table import removal_table
from gputop.model.fleet import Fleet
from gputop.model.k8s.objects import Pod
from gputop.model.k8s.pod_dependencies import PodDependencies
from gputop.model.severity import Severity
from gputop.plan.drain import DrainOptions, SkippedPod, uses_gpu
from gputop.plan.eviction_outcomes import OutcomeKind
from gputop.plan.steps import Plan, Step
from gputop.plan.why import Why
from gputop.render.table import Row, Table
from gputop.util.errors import InputError
from gputop.util.text import name_list, plural

_OUTCOME_LABELS: dict[OutcomeKind, str] = {
    "fits": "will fit",
    "unsure": "cannot be predicted",
    "harmed": "will not run well",
    "pending": "will be Pending",
    "lost": "lost for good",
    "job_fails": "will fail a Job",
    "migrates": "will migrate",
    "shuts_down": "will shut down",
    "cannot_migrate": "cannot migrate",
}


def check_drain_options(options: DrainOptions) -> None:
    if options.idle_for is not None and not options.wait_idle:
        raise InputError("--idle-for needs --wait-idle; without it, busy pods are evicted too.")


def drain_warnings(
    fleet: Fleet, related: PodDependencies, pods: Sequence[Pod], options: DrainOptions
) -> list[Why]:
    warnings = []
    if pods and related.budgets is None and not options.disable_eviction:
        text = "PodDisruptionBudgets cannot be read; the API server still enforces them."
        warnings.append(Why(text, "objects_unreadable"))
    views = {pod.uid: fleet.by_name[pod.spec.node_name] for pod in pods}
    unread = [pod.key for pod in pods if uses_gpu(pod, views[pod.uid]) and not views[pod.uid].uses_of(pod)]
    if unread:
        effect = (
            ". Unknown use does not count as idle, so the drain will wait."
            if options.wait_idle
            else ", so a stream would go unnoticed."
        )
        warnings.append(Why(f"No reading of {name_list(unread)}{effect}", "no_reading"))
    return warnings


def _removals(plan: Plan) -> list[Step]:
    return [step for step in plan.todo if isinstance(step.target, Pod)]


def drain_table(plan: Plan, kept: Iterable[SkippedPod]) -> Table:
    rows = (
        Row(
            (skipped.pod.key, f"{'blocks' if skipped.blocks else 'stays'}: {skipped.text}"),
            Severity.ERROR if skipped.blocks else Severity.MUTED,
        )
        for skipped in kept
    )
    return removal_table(_removals(plan), rows)


def removal_summary(plan: Plan) -> str:
    removals = _removals(plan)
    counts = Counter(step.why.code for step in removals)
    parts = ", ".join(f"{counts[kind]} {text}" for kind, text in _OUTCOME_LABELS.items() if counts[kind])
    unsafe = any(counts[kind] for kind in _OUTCOME_LABELS.keys() - {"fits", "unsure", "migrates"})
    warning = "Not safe. " if unsafe else ""
    details = f": {parts}" if parts else ""
    return f"{warning}{plural(len(removals), 'pod')} to remove{details}."
