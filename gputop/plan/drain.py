"""The drain plan: which pods are removed, by kubectl's rules, and what happens to each."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from gputop.model.base import Record
from gputop.model.fleet import Fleet, NodeView
from gputop.model.k8s.objects import Node, Pod
from gputop.model.k8s.pod_dependencies import PodDependencies, owner_key
from gputop.model.k8s.selector import parse_selector
from gputop.plan.cordon import cordon_step
from gputop.plan.eviction_outcomes import EvictionOutcome, Progress, simulate_evictions
from gputop.plan.fit import Placement
from gputop.plan.fractions import awaits_first_pod, taken_along
from gputop.plan.steps import Step, removal_step
from gputop.plan.why import Why


class DrainOptions(Record, frozen=True, kw_only=True):
    """The options of a drain. Each field is the flag of that name; times are in seconds."""

    ignore_daemonsets: bool = False
    delete_emptydir_data: bool = False
    force: bool = False
    disable_eviction: bool = False
    wait_idle: bool = False
    wait_ready: bool = False
    idle_for: float | None = None
    """Defaults to the setting `thresholds.idle_after`."""
    grace_period: int = -1
    timeout: float = 0
    pod_selector: str = ""
    skip_wait_for_delete_timeout: int = 0
    chunk_size: int = 500
    reason: str = ""


class SkippedPod(NamedTuple):
    """A pod that a drain does not remove. If `blocks` is set, the whole drain is refused."""

    pod: Pod
    text: Why
    blocks: bool = False


class DrainPlan(NamedTuple):
    """The predicted outcome of each removal, the skipped pods, and any reasons to refuse the drain."""

    outcomes: tuple[EvictionOutcome, ...]
    kept: tuple[SkippedPod, ...]
    refusals: tuple[Why, ...]


def is_overdue_terminating(pod: Pod, options: DrainOptions, now: float) -> bool:
    """Whether the pod is past its deletionTimestamp by more than --skip-wait-for-delete-timeout."""
    since, limit = pod.metadata.deletion_timestamp, options.skip_wait_for_delete_timeout
    return limit > 0 and since is not None and int(now - since.timestamp()) > limit


def skip_reason(pod: Pod, options: DrainOptions, related: PodDependencies, now: float) -> SkippedPod | None:
    """Return why the drain skips the pod, or None to remove it. These are kubectl's filters, in order."""

    def stays(code: str, text: str) -> SkippedPod:
        return SkippedPod(pod, Why(text, code))

    def blocks(code: str, text: str) -> SkippedPod:
        return SkippedPod(pod, Why(text, code), blocks=True)

    if is_overdue_terminating(pod, options, now):
        return stays("overdue", "has been Terminating for longer than --skip-wait-for-delete-timeout")
    owner = owner_key(pod)
    owner_kind, owner_namespace, _ = owner
    if owner_kind == "DaemonSet" and not pod.finished:
        if owner in related.forbidden:
            text = f"its DaemonSet cannot be read: ask for 'get' on daemonsets in {owner_namespace}"
            return blocks("forbidden", text)
        if owner not in related.workloads or related.owner_of(pod) is not None:
            if options.ignore_daemonsets:
                return stays("daemonset", "DaemonSet pod")
            return blocks("daemonset", "DaemonSet pod: use --ignore-daemonsets to leave it")
        if not options.force:
            return blocks("no_controller", "its DaemonSet is gone, so it would be lost for good: use --force")
    if pod.mirror:
        return stays("static_pod", "static pod")
    if pod.finished or pod.reserves_gpu:
        return None
    problems = {}
    if not options.delete_emptydir_data and any(volume.empty_dir for volume in pod.spec.volumes):
        problems["emptydir"] = "would lose its emptyDir data: use --delete-emptydir-data"
    if not options.force and pod.metadata.controller is None:
        problems["no_controller"] = "has no controller, so it would be lost for good: use --force"
    return blocks(next(iter(problems)), "; ".join(problems.values())) if problems else None


def choose_pods(
    fleet: Fleet,
    nodes: Sequence[str],
    options: DrainOptions,
    related: PodDependencies,
    only: Collection[str] | None = None,
) -> tuple[list[Pod], list[SkippedPod]]:
    """Return the pods that a drain removes, and those that it skips. `only` limits it to these uids."""
    selector = parse_selector(options.pod_selector)
    to_remove, kept = [], []
    for name in nodes:
        for pod in sorted(fleet.by_name[name].pods, key=lambda pod: pod.key):
            if not selector.matches(pod.metadata.labels) or (only is not None and pod.uid not in only):
                continue
            sharers = taken_along(pod, fleet.by_name[name])
            # It would be evicted after the wait, when that pod has long been at work.
            if not sharers and options.wait_idle and awaits_first_pod(pod, fleet.now):
                sharers = "the pod that is being bound to its GPU"
            if sharers:
                text = f"evicting it would take along {sharers}; its scheduler removes it after them"
                kept.append(SkippedPod(pod, Why(f"reservation pod: {text}", "reservation")))
            elif skip := skip_reason(pod, options, related, fleet.now):
                kept.append(skip)
            else:
                to_remove.append(pod)
    return to_remove, kept


def plan_drain(
    fleet: Fleet,
    nodes: Sequence[str],
    options: DrainOptions,
    related: PodDependencies,
    only: Collection[str] | None = None,
    progress: Progress | None = None,
) -> DrainPlan:
    """Plan a drain of `nodes`, or of the pods there with the uids in `only`. None is replaced on them."""
    to_remove, kept = choose_pods(fleet, nodes, options, related, only)
    outcomes = simulate_evictions(
        to_remove,
        Placement(fleet, related),
        closed=set(nodes),
        by_delete=options.disable_eviction,
        progress=progress,
    )
    return with_refusals(outcomes, kept, [fleet.by_name[name] for name in nodes], options)


def with_refusals(
    outcomes: Sequence[EvictionOutcome],
    kept: Sequence[SkippedPod],
    views: Sequence[NodeView],
    options: DrainOptions,
) -> DrainPlan:
    """Return the plan of these removals, with every reason to refuse it."""
    refusals = [Why(f"{skip.pod.key}: {skip.text}", skip.text.code) for skip in kept if skip.blocks]
    if options.wait_ready:
        refusals += [
            Why(f"--wait-ready cannot be met: {outcome.pod.key} {outcome.text}", "cannot_wait")
            for outcome in outcomes
            if outcome.kind in ("pending", "harmed")
        ]
    if options.wait_idle:
        refusals += [
            Why(
                f"--wait-idle cannot be met: the readings for {view.name} belong to another cluster",
                "cannot_wait",
            )
            for view in views
            if view.foreign
        ]
    return DrainPlan(tuple(outcomes), tuple(kept), tuple(refusals))


def drain_steps(nodes: Sequence[Node], plan: DrainPlan, options: DrainOptions) -> tuple[Step, ...]:
    """Return the steps of a drain. A node that is cordoned already is still checked, so none is skipped."""
    return (
        *(cordon_step(node)._replace(skipped=False) for node in nodes),
        *pod_steps(plan, options),
        *(
            Step("drain", node, Why("will be checked for its cordon and its pods", "requested"))
            for node in nodes
        ),
    )


def pod_steps(plan: DrainPlan, options: DrainOptions) -> tuple[Step, ...]:
    by_delete = options.disable_eviction
    return (
        *(Step("delete" if by_delete else "evict", kept.pod, kept.text, skipped=True) for kept in plan.kept),
        *(removal_step(outcome, by_delete=by_delete) for outcome in plan.outcomes),
    )


def pods_left(pods: Iterable[Pod], options: DrainOptions, kept: Collection[str], now: float) -> list[Pod]:
    """Return those of a node's pods that keep it from being drained.

    `kept` has the uids of the pods that the drain has skipped. A new DaemonSet pod or static pod does not
    count either, since it comes whatever the cordon says, and nor does a pod that has finished.
    """
    selector = parse_selector(options.pod_selector)
    return [
        pod
        for pod in pods
        if selector.matches(pod.metadata.labels)
        and not (pod.uid in kept or pod.mirror or pod.finished or owner_key(pod)[0] == "DaemonSet")
        and not is_overdue_terminating(pod, options, now)
    ]


def uses_gpu(pod: Pod, view: NodeView | None) -> bool:
    """Whether the pod is live and either asks for a GPU for itself or appears in a GPU's readings."""
    if pod.finished or pod.terminating or pod.reserves_gpu:
        return False
    return pod.wants_gpu or bool(view and view.uses_of(pod))


def idle_seconds(pod: Pod, view: NodeView | None) -> float | None:
    """Return how long the pod has been quiet on all of its GPUs, or None if that is unknown."""
    uses = [use for _, use in view.uses_of(pod)] if view else []
    if any(use.streaming for use in uses):
        return 0
    quiet = [use.quiet_seconds for use in uses if use.quiet_seconds is not None and not use.may_stream]
    return min(quiet) if uses and len(quiet) == len(uses) else None
