"""The drain action."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from typing import Any

from gputop.actions.base import Action, run_all, uninterrupted
from gputop.actions.cordon import cordon, uncordon
from gputop.actions.evictor import PodEvictor, ReplacementTracker, describe_replacement, outcome_table
from gputop.actions.find_objects import find_nodes, pods_on, with_listed
from gputop.actions.plan_inputs import read_plan_inputs
from gputop.actions.preview import FAILED, Preview
from gputop.actions.rbac import eviction_permissions, node_permissions
from gputop.feeds.monitor import Monitor
from gputop.kube.writes import refetch_pod
from gputop.model.fleet import Fleet
from gputop.model.k8s.objects import Node, Pod
from gputop.model.k8s.pod_dependencies import PodDependencies
from gputop.model.severity import Severity
from gputop.plan.drain import (
    DrainOptions,
    DrainPlan,
    idle_seconds,
    is_overdue_terminating,
    plan_drain,
    uses_gpu,
)
from gputop.plan.eviction_outcomes import EvictionOutcome, OutcomeKind
from gputop.render.table import Row
from gputop.util.errors import GputopError, InputError
from gputop.util.text import name_list, plural
from gputop.util.units import format_duration

_OUTCOME_LABELS: dict[OutcomeKind, str] = {
    "fits": "will fit",
    "unsure": "cannot tell",
    "harmed": "will not run well",
    "pending": "will be Pending",
    "lost": "lost for good",
    "job_fails": "will fail a Job",
}


class Drain(Action[DrainOptions]):
    """The action that cordons nodes, lists their pods again, removes them, and reports what is left."""

    def __init__(
        self,
        monitor: Monitor,
        options: DrainOptions,
        nodes: Sequence[str] = (),
        selector: str = "",
        **how: Any,
    ) -> None:
        super().__init__(monitor, options, **how)
        self._names = nodes
        self._selector = selector
        self._nodes: list[Node] = []
        self._cluster_view: tuple[Fleet, PodDependencies] | None = None
        self._cordoned: list[str] = []
        """The nodes that are cordoned now, by this drain or earlier."""
        self._cordoned_by_us: list[Node] = []
        self._outcomes: Sequence[EvictionOutcome] = ()
        self._evictor = PodEvictor(self, "")

    async def _plan(self) -> Preview:
        if self.options.idle_for is not None and not self.options.wait_idle:
            raise InputError("--idle-for needs --wait-idle; without it, busy pods are evicted too.")
        if self._cluster_view is None:
            self._nodes = await find_nodes(self.api, self._names, self._selector)
            await self.monitor.settled()
            self._cluster_view = await self._read_cluster()
        options, (fleet, related) = self.options, self._cluster_view
        names = [node.name for node in self._nodes]
        plan = await asyncio.to_thread(plan_drain, fleet, names, options, related)
        pods = [outcome.pod for outcome in plan.outcomes]
        kept = [
            Row(
                (skipped.pod.key, f"{'blocks' if skipped.blocks else 'stays'}: {skipped.text}"),
                Severity.ERROR if skipped.blocks else Severity.MUTED,
            )
            for skipped in plan.kept
        ]
        preview = Preview(
            title=f"Drain {name_list(names) or self._selector}",
            summary=_summary(plan) if names else "No node matches the selector.",
            command=self._command("drain", *(["-l", self._selector] if self._selector else names)),
            tables=[outcome_table(plan.outcomes, kept)],
            warnings=self._warnings(fleet, related, pods),
            refusals=plan.refusals,
            writes=bool(names),
        )
        permissions = node_permissions(node.name for node in self._nodes if not node.spec.unschedulable)
        permissions += eviction_permissions(pods, by_delete=options.disable_eviction)
        return await self._checked(preview, permissions, [*self._nodes, *pods])

    async def _read_cluster(self) -> tuple[Fleet, PodDependencies]:
        pods = await pods_on(self.api, self._nodes, self.options.chunk_size)
        fleet = with_listed(self.monitor.fleet(), self._nodes, pods)
        return fleet, await read_plan_inputs(self.api, fleet, [pod for each in pods.values() for pod in each])

    def _warnings(self, fleet: Fleet, related: PodDependencies, pods: Sequence[Pod]) -> list[str]:
        warnings = []
        if pods and related.budgets is None and not self.options.disable_eviction:
            warnings.append("PodDisruptionBudgets cannot be read; the API server still enforces them.")
        views = {pod.uid: fleet.by_name[pod.spec.node_name] for pod in pods}
        unread = [
            pod.key for pod in pods if uses_gpu(pod, views[pod.uid]) and not views[pod.uid].uses_of(pod)
        ]
        if unread and self.options.wait_idle:
            warnings.append(
                f"No reading of {name_list(unread)}. "
                "Unknown use does not count as idle, so the drain will wait."
            )
        elif unread:
            warnings.append(f"No reading of {name_list(unread)}, so a stream would go unnoticed.")
        return warnings

    async def _run(self) -> int:
        options = self.options
        self._evictor = PodEvictor(
            self, "in a drain", grace_period=options.grace_period, by_delete=options.disable_eviction
        )
        try:
            for node in self._nodes:
                await uninterrupted(self._cordon(node))
            fleet, related = await self._read_cluster()
            plan = await asyncio.to_thread(plan_drain, fleet, self._cordoned, options, related)
            if plan.refusals:
                raise GputopError(f"The pods have changed since the preview. {'. '.join(plan.refusals)}.")
        except GputopError:
            await uninterrupted(self._undo_cordons())
            raise
        self._outcomes = plan.outcomes
        replacements = ReplacementTracker(fleet, [outcome.pod for outcome in plan.outcomes])
        if options.wait_idle:
            done = await run_all(self._drain_node(node, replacements) for node in self._nodes)
        else:
            done = [await self._drain_node(node, replacements) for node in self._nodes]
        return 0 if all(done) else FAILED

    async def _cordon(self, node: Node) -> None:
        if cordoned := await cordon(self, node, self.options.reason):
            self._cordoned_by_us.append(cordoned)
        self._cordoned.append(node.name)

    async def _undo_cordons(self) -> None:
        """Uncordon the nodes that this drain cordoned, so that a refused drain changes nothing."""
        if self.is_dry_run:
            return
        for node in self._cordoned_by_us:
            try:
                await uncordon(self, node)
                self._cordoned.remove(node.name)
            except GputopError as error:
                self.say(f"node/{node.name}", f"is still cordoned: {error}", Severity.ERROR)

    async def _drain_node(self, node: Node, replacements: ReplacementTracker) -> bool:
        outcomes = [outcome for outcome in self._outcomes if outcome.pod.spec.node_name == node.name]
        view, subject = self.monitor.fleet().by_name.get(node.name), f"node/{node.name}"
        # With --wait-idle, pods without a GPU are removed last, since the sessions may depend on them.
        when_idle = [
            outcome for outcome in outcomes if self.options.wait_idle and uses_gpu(outcome.pod, view)
        ]
        rest = [outcome for outcome in outcomes if not any(outcome is other for other in when_idle)]
        try:
            async with asyncio.timeout(self.options.timeout or None):
                done = all(
                    await run_all(
                        self._remove(outcome, replacements, when_idle=True) for outcome in when_idle
                    )
                )
                done = done and await self._remove_all(rest, replacements)
        except TimeoutError:
            self.say(
                subject,
                f"not drained: timed out after {format_duration(self.options.timeout)}",
                Severity.ERROR,
            )
            return False
        if done:
            self.say(subject, "drained", Severity.OK)
            await self.record(node, "Drained", f"Drained of {plural(len(outcomes), 'pod')}")
        else:
            self.say(subject, "not drained", Severity.ERROR)
        return done

    async def _remove_all(
        self, outcomes: Sequence[EvictionOutcome], replacements: ReplacementTracker
    ) -> bool:
        if self.options.disable_eviction:
            # As in kubectl, deletes are sent one by one and stop at the first failure.
            for outcome in outcomes:
                try:
                    await self._evictor.send(outcome.pod)
                except GputopError as error:
                    self._evictor.fail(outcome.pod, error)
                    return False
        return all(await run_all(self._remove(outcome, replacements) for outcome in outcomes))

    async def _remove(
        self, outcome: EvictionOutcome, replacements: ReplacementTracker, *, when_idle: bool = False
    ) -> bool:
        """Remove one pod and wait until it is gone. Return False on failure.

        With --disable-eviction, `_remove_all` has already sent the delete, unless `when_idle` is set.
        """
        pod, evictor = outcome.pod, self._evictor
        try:
            if when_idle and not self.is_dry_run:
                await self._remove_when_idle(pod)
            elif when_idle or not self.options.disable_eviction:
                await evictor.evict_with_retry(pod)
            await evictor.wait(
                pod, lambda current: is_overdue_terminating(current, self.options, self.clock.time())
            )
            if (
                self.options.wait_ready
                and outcome.replaced
                and pod.uid in evictor.sent
                and not self.is_dry_run
            ):
                await self._await_replacement(pod, replacements)
        except GputopError as error:
            evictor.fail(pod, error)
            return False
        return True

    async def _remove_when_idle(self, pod: Pod) -> None:
        """Remove the pod once it is idle. If it gets busy while a PDB blocks it, the wait starts again."""
        while not (
            self._is_idle(pod) and await self._evictor.evict_with_retry(pod, lambda: self._is_idle(pod))
        ):
            view = self.monitor.fleet().by_name.get(pod.spec.node_name)
            if not (view and any(other.uid == pod.uid and uses_gpu(other, view) for other in view.pods)):
                # The watch may just be lagging, so confirm with the API server.
                current = await refetch_pod(self.api, pod)
                if current is None or current.terminating:
                    return
                if current.finished and await self._evictor.evict_with_retry(pod):
                    return
            await self.clock.sleep(self.timeouts.poll)

    def _is_idle(self, pod: Pod) -> bool:
        """Whether the pod has been quiet for long enough. If not, report what the drain is waiting for."""
        idle_for = self.options.idle_for
        idle_for = self.monitor.settings.thresholds.idle_after if idle_for is None else idle_for
        quiet = idle_seconds(pod, self.monitor.fleet().by_name.get(pod.spec.node_name))
        if quiet and quiet >= idle_for:
            return True
        if quiet is None:
            state = "its use is unknown"
        elif quiet:
            state = "it is quiet"
        else:
            state = "it is in use"
        self.say(pod.key, f"waiting for {format_duration(idle_for)} of idleness: {state}")
        return False

    async def _await_replacement(self, pod: Pod, replacements: ReplacementTracker) -> None:
        while True:
            new = replacements.of(pod, self.monitor.fleet())
            if new is not None and new.spec.node_name in self._cordoned:
                raise GputopError(f"its replacement {new.name} came back to {new.spec.node_name}")
            if new is not None and (new.ready or new.finished):
                self.say(pod.key, f"replaced by {new.name}, Ready on {new.spec.node_name}", Severity.OK)
                return
            self.say(pod.key, f"is gone; {describe_replacement(new)}")
            await self.clock.sleep(self.timeouts.poll)

    def _state(self, code: int) -> list[str]:
        if not code:
            return []
        lines = self._evictor.left(outcome.pod for outcome in self._outcomes) or ["No pod was removed."]
        if self._cordoned:
            undo = self.command_for("uncordon", *self._cordoned)
            lines.append(f"Still cordoned: {name_list(self._cordoned)}. To undo that: {undo}")
        return lines


def _summary(plan: DrainPlan) -> str:
    counts = Counter(outcome.kind for outcome in plan.outcomes)
    parts = ", ".join(f"{counts[kind]} {text}" for kind, text in _OUTCOME_LABELS.items() if counts[kind])
    unsafe = any(counts[kind] for kind in ("harmed", "pending", "lost", "job_fails"))
    warning = "Not safe. " if unsafe else ""
    details = f": {parts}" if parts else ""
    return f"{warning}{plural(len(plan.outcomes), 'pod')} to remove{details}."
