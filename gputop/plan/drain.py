"""Which pods a drain removes, by kubectl's rules, and what then becomes of each."""

from collections.abc import Sequence
from typing import NamedTuple

from gputop.model.base import Record
from gputop.model.fleet import Fleet, NodeView
from gputop.model.k8s.objects import Pod
from gputop.model.k8s.pod_dependencies import PodDependencies, owner_key
from gputop.model.k8s.selector import parse_selector
from gputop.plan.eviction_outcomes import EvictionOutcome, simulate_evictions
from gputop.plan.fit import Placement


class DrainOptions(Record, frozen=True, kw_only=True):
    """Each field is the flag of that name. Times are in seconds."""

    ignore_daemonsets: bool = False
    delete_emptydir_data: bool = False
    force: bool = False
    disable_eviction: bool = False
    wait_idle: bool = False
    wait_ready: bool = False
    idle_for: float | None = None
    """Unset, it is the settings' `thresholds.idle_after`."""
    grace_period: int = -1
    timeout: float = 0
    pod_selector: str = ""
    skip_wait_for_delete_timeout: int = 0
    chunk_size: int = 500
    reason: str = ""


class SkippedPod(NamedTuple):
    """A pod that stays. One that `blocks` refuses the whole drain."""

    pod: Pod
    text: str
    blocks: bool = False


class DrainPlan(NamedTuple):
    outcomes: tuple[EvictionOutcome, ...]
    kept: tuple[SkippedPod, ...]
    refusals: tuple[str, ...]


def is_overdue_terminating(pod: Pod, options: DrainOptions, now: float) -> bool:
    since, limit = pod.metadata.deletion_timestamp, options.skip_wait_for_delete_timeout
    return limit > 0 and since is not None and int(now - since.timestamp()) > limit


def skip_reason(pod: Pod, options: DrainOptions, related: PodDependencies, now: float) -> SkippedPod | None:
    """kubectl's filters, in its order. None means that the pod goes."""
    if is_overdue_terminating(pod, options, now):
        return SkippedPod(pod, "has been shutting down for longer than --skip-wait-for-delete-timeout")
    owner = owner_key(pod)
    if owner[0] == "DaemonSet" and not pod.finished:
        if owner in related.forbidden:
            return SkippedPod(
                pod, f"its DaemonSet cannot be read: ask for 'get' on daemonsets in {owner[1]}", True
            )
        if owner not in related.workloads or related.owner_of(pod) is not None:
            if options.ignore_daemonsets:
                return SkippedPod(pod, "DaemonSet pod")
            return SkippedPod(pod, "DaemonSet pod: use --ignore-daemonsets to leave it", True)
        if not options.force:
            return SkippedPod(pod, "its DaemonSet is gone, so it would be lost for good: use --force", True)
    if pod.mirror:
        return SkippedPod(pod, "static pod")
    if pod.finished:
        return None
    needs = []
    if not options.delete_emptydir_data and any(volume.empty_dir for volume in pod.spec.volumes):
        needs.append("would lose its emptyDir data: use --delete-emptydir-data")
    if not options.force and pod.metadata.controller is None:
        needs.append("has no controller, so it would be lost for good: use --force")
    return SkippedPod(pod, "; ".join(needs), True) if needs else None


def plan_drain(
    fleet: Fleet, nodes: Sequence[str], options: DrainOptions, related: PodDependencies
) -> DrainPlan:
    selector = parse_selector(options.pod_selector)
    going, kept = [], []
    for name in nodes:
        for pod in sorted(fleet.by_name[name].pods, key=lambda pod: pod.key):
            if not selector.matches(pod.metadata.labels):
                continue
            if stays := skip_reason(pod, options, related, fleet.now):
                kept.append(stays)
            else:
                going.append(pod)
    outcomes = simulate_evictions(
        going, Placement(fleet, related), closed=set(nodes), by_delete=options.disable_eviction
    )
    refusals = [f"{each.pod.key}: {each.text}" for each in kept if each.blocks]
    if options.wait_ready:
        stuck = [outcome for outcome in outcomes if outcome.kind in ("pending", "harmed")]
        refusals += [f"--wait-ready cannot be met: {outcome.pod.key} {outcome.text}" for outcome in stuck]
    if options.wait_idle:
        foreign = (name for name in nodes if fleet.by_name[name].foreign)
        refusals += [
            f"--wait-idle cannot be met: the readings for {name} are another cluster's" for name in foreign
        ]
    return DrainPlan(tuple(outcomes), tuple(kept), tuple(refusals))


def uses_gpu(pod: Pod, view: NodeView | None) -> bool:
    return not (pod.finished or pod.terminating) and (pod.wants_gpu or bool(view and view.uses_of(pod)))


def idle_seconds(pod: Pod, view: NodeView | None) -> float | None:
    """How long the pod has been quiet on all of its cards; None where that is not known."""
    uses = [use for _, use in view.uses_of(pod)] if view else []
    if any(use.streaming for use in uses):
        return 0
    quiet = [use.quiet_seconds for use in uses if use.quiet_seconds is not None and not use.may_stream]
    return min(quiet) if uses and len(quiet) == len(uses) else None
