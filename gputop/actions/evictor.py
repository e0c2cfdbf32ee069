"""Pod eviction as kubectl does it, and the tracking of replacement pods."""

from collections.abc import Callable, Iterable
from typing import Any

from gputop.actions.base import Action, uninterrupted
from gputop.kube import writes
from gputop.kube.errors import ApiError
from gputop.model.fleet import Fleet
from gputop.model.k8s.objects import Pod
from gputop.model.severity import Severity, rank
from gputop.plan.eviction_outcomes import EvictionOutcome, OutcomeKind
from gputop.render.table import Row, Table
from gputop.util.errors import GputopError
from gputop.util.text import name_list

LONGEST_POLL = 4
"""The longest pause between polls, as a multiple of `Timeouts.poll`."""

_SEVERITIES: dict[OutcomeKind, Severity] = {
    "fits": Severity.OK,
    "gone": Severity.MUTED,
    "unsure": Severity.NONE,
}


def outcome_table(outcomes: Iterable[EvictionOutcome], more: Iterable[Row] = ()) -> Table:
    """Return a table of the outcomes and the `more` rows, worst first."""
    rows = list(more)
    for outcome in outcomes:
        severity = _SEVERITIES.get(outcome.kind, Severity.ERROR)
        text = "; ".join((outcome.text, *outcome.warnings))
        if outcome.warnings and severity != Severity.ERROR:
            severity = Severity.WARNING
        rows.append(Row((outcome.pod.key, text), severity))
    return Table(("POD", "VERDICT"), sorted(rows, key=lambda row: rank(row.severity)))


def describe_refusal(error: ApiError) -> str:
    """Return why the API server refused an eviction, quoting the PodDisruptionBudget if one blocked it."""
    pdb_message = next((cause.message for cause in error.causes if cause.reason == "DisruptionBudget"), "")
    return f"blocked by a PDB: {pdb_message}" if pdb_message else str(error)


class PodEvictor:
    """A helper that evicts or deletes pods for an action, reports progress and tracks which are gone."""

    def __init__(
        self, action: Action[Any], why: str, *, grace_period: int = -1, by_delete: bool = False
    ) -> None:
        self.sent: dict[str, Pod] = {}
        """The pods whose removal the server accepted, by uid."""
        self.gone: set[str] = set()
        self._action = action
        self._why = why
        self._grace_period = grace_period
        self._by_delete = by_delete
        self._doing, self._done = ("deleting", "deleted") if by_delete else ("evicting", "evicted")

    async def send(self, pod: Pod, why: str = "") -> None:
        """Send one eviction or delete. A pod that is gone, or replaced under its name, is not an error."""
        self._action.say(pod.key, self._doing, line=f"{self._doing} pod {pod.key}")
        await uninterrupted(self._send(pod, why or self._why))

    async def evict_with_retry(self, pod: Pod, may_go: Callable[[], bool] = lambda: True) -> bool:
        """Evict the pod, retrying while a PDB blocks it. Return False if `may_go` turns false first."""
        action = self._action
        action.say(pod.key, self._doing, line=f"{self._doing} pod {pod.key}")
        while may_go():
            try:
                await uninterrupted(self._send(pod, self._why))
            except ApiError as error:
                namespace_terminating = error.status == 403 and error.has_cause("NamespaceTerminating")
                if namespace_terminating and pod.terminating:
                    return True
                if action.is_dry_run or not (error.status == 429 or namespace_terminating):
                    raise
                action.say(
                    pod.key,
                    f"{describe_refusal(error)}; retrying every {action.timeouts.retry:g} s",
                    Severity.WARNING,
                )
                await action.clock.sleep(action.timeouts.retry)
                current = await writes.refetch_pod(action.api, pod)
                if current is not None and not (namespace_terminating and current.terminating):
                    continue
            return True
        return False

    async def wait(self, pod: Pod, enough: Callable[[Pod], bool] = lambda pod: False) -> None:
        """Wait until the pod is gone, or until `enough` returns True for it."""
        action = self._action
        pause = action.timeouts.poll / 4
        while not action.is_dry_run and (current := await writes.refetch_pod(action.api, pod)):
            if enough(current):
                action.say(pod.key, "still Terminating; not waited for", Severity.MUTED)
                self.gone.add(pod.uid)
                return
            await action.clock.sleep(pause)
            pause = min(pause * 2, action.timeouts.poll * LONGEST_POLL)
        self.gone.add(pod.uid)
        if pod.uid in self.sent:
            action.say(pod.key, self._done, Severity.OK, f"pod/{pod.name} {self._done}")
        else:
            action.say(pod.key, "has gone by itself", Severity.MUTED)

    def fail(self, pod: Pod, error: GputopError) -> None:
        """Report that the pod could not be removed."""
        why = describe_refusal(error) if isinstance(error, ApiError) else str(error)
        self._action.say(pod.key, f"failed: {why}", Severity.ERROR)

    def left(self, pods: Iterable[Pod]) -> list[str]:
        """Return lines that say which of the pods are gone, Terminating or not removed."""
        groups: dict[str, list[str]] = {"Gone": [], "Terminating": [], "Not removed": []}
        for pod in pods:
            if pod.uid in self.gone:
                state = "Gone"
            elif pod.uid in self.sent:
                state = "Terminating"
            else:
                state = "Not removed"
            groups[state].append(pod.key)
        return [f"{state}: {name_list(keys, 20)}." for state, keys in groups.items() if keys]

    async def _send(self, pod: Pod, why: str) -> None:
        action = self._action
        write = writes.delete if self._by_delete else writes.evict
        try:
            await write(action.api, pod, grace_period=self._grace_period, dry_run=action.is_dry_run)
        except ApiError as error:
            if error.status not in (404, 409) or await writes.refetch_pod(action.api, pod):
                raise
        else:
            self.sent[pod.uid] = pod
            await action.record(pod, self._done.capitalize(), f"{self._done.capitalize()} {why}")


class ReplacementTracker:
    """A matcher of new pods to the evicted pods they replace. Create it before the first eviction."""

    def __init__(self, fleet: Fleet, leaving: Iterable[Pod]) -> None:
        self._existing_uids = {pod.uid for pod in (*fleet.all_pods(), *leaving)}
        self._replacement_uids: dict[str, str] = {}

    def of(self, pod: Pod, fleet: Fleet) -> Pod | None:
        """Return the pod's replacement, or None if there is none yet.

        If a replacement fails or is removed, the controller's next attempt takes its place.
        """
        taken = {new for old, new in self._replacement_uids.items() if old != pod.uid}
        found = [
            other
            for other in fleet.all_pods()
            if other.uid not in self._existing_uids and other.uid not in taken and _can_replace(other, pod)
        ]
        best = min(
            found,
            key=lambda other: (other.uid != self._replacement_uids.get(pod.uid), other.key),
            default=None,
        )
        self._replacement_uids[pod.uid] = best.uid if best else ""
        return best


def _can_replace(new: Pod, old: Pod) -> bool:
    if (new.namespace, new.workload) != (old.namespace, old.workload) or new.terminating:
        return False
    return new.status.phase != "Failed" and (old.workload[0] != "StatefulSet" or new.name == old.name)


def describe_replacement(replacement: Pod | None) -> str:
    if replacement is None:
        return "no replacement yet"
    if replacement.spec.node_name:
        return f"{replacement.name} is starting on {replacement.spec.node_name}"
    condition = replacement.condition("PodScheduled")
    if condition and condition.message:
        return f"{replacement.name} is Pending: {condition.message}"
    return f"{replacement.name} is Pending"
