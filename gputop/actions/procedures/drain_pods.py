"""The removal of a node's pods in a drain: at once or each when idle, and the wait for their replacements."""

from collections.abc import Sequence

from gputop.actions.context import ActionContext
from gputop.actions.evictor import PodEvictor
from gputop.actions.replacements import ReplacementTracker, describe_replacement
from gputop.actions.stopping import run_all
from gputop.model.fleet import Fleet
from gputop.model.k8s.objects import Node, Pod
from gputop.model.k8s.virtual_machines import hotplug_owner
from gputop.model.severity import Severity
from gputop.plan.drain import DrainOptions, is_overdue_terminating, uses_gpu
from gputop.plan.eviction_outcomes import EvictionOutcome
from gputop.plan.idle import is_between_crashes, not_idle_because
from gputop.util.errors import GputopError
from gputop.util.units import format_duration


class PodRemover:
    """Removes the pods of a drain, one node at a time."""

    def __init__(
        self,
        context: ActionContext,
        options: DrainOptions,
        fleet: Fleet,
        outcomes: Sequence[EvictionOutcome],
        nodes: Sequence[Node],
    ) -> None:
        self.evictor = PodEvictor(
            context, "in a drain", grace_period=options.grace_period, by_delete=options.disable_eviction
        )
        self._context = context
        self._options = options
        self._replacements = ReplacementTracker(fleet, [outcome.pod for outcome in outcomes])
        self._outcomes: dict[str, list[EvictionOutcome]] = {node.name: [] for node in nodes}
        for outcome in outcomes:
            self._outcomes[outcome.pod.spec.node_name].append(outcome)

    def count_on(self, node: Node) -> int:
        return len(self._outcomes[node.name])

    def has_lost_track(self, node: Node) -> bool:
        """Whether a failed removal may have emptied the node all the same: no pod is known to stay."""
        ledger, operation = self._context.ledger, self.evictor.operation
        states = {ledger.get(operation, outcome.pod).state for outcome in self._outcomes[node.name]}
        return "not_done" not in states and bool(states & {"incomplete", "unknown"})

    async def remove_from(self, node: Node) -> bool:
        """Remove the node's pods, and return whether all of them are gone."""
        outcomes, view = self._outcomes[node.name], self._context.monitor.fleet().by_name.get(node.name)
        # With --wait-idle, pods without a GPU are removed last, since the sessions may depend on them.
        when_idle = [
            outcome for outcome in outcomes if self._options.wait_idle and uses_gpu(outcome.pod, view)
        ]
        rest = [outcome for outcome in outcomes if not any(outcome is other for other in when_idle)]
        # A virtual machine needs its hotplug pods, which attach its disks, for as long as it runs here.
        leaving = {(outcome.pod.namespace, outcome.pod.name) for outcome in outcomes}
        hotplugs = [
            outcome for outcome in rest if (outcome.pod.namespace, hotplug_owner(outcome.pod)) in leaving
        ]
        done = await run_all(self._remove(outcome, when_idle=True) for outcome in when_idle)
        if not (all(done) and await self._remove_all([each for each in rest if each not in hotplugs])):
            return False
        if self._context.is_dry_run:  # The machines still run, so KubeVirt would refuse.
            await run_all(self.evictor.wait(outcome.pod) for outcome in hotplugs)
            return True
        return await self._remove_all(hotplugs)

    async def _remove_all(self, outcomes: Sequence[EvictionOutcome]) -> bool:
        if self._options.disable_eviction:
            # As in kubectl, deletes are sent one by one and stop at the first failure.
            for outcome in outcomes:
                try:
                    await self.evictor.send(outcome.pod)
                except GputopError as error:
                    self.evictor.fail(outcome.pod, error)
                    return False
        return all(await run_all(self._remove(outcome) for outcome in outcomes))

    async def _remove(self, outcome: EvictionOutcome, *, when_idle: bool = False) -> bool:
        """Remove one pod and wait until it is gone. Return False on failure.

        With --disable-eviction, `_remove_all` has already sent the delete, unless `when_idle` is set.
        """
        pod, evictor, context, options = outcome.pod, self.evictor, self._context, self._options
        try:
            if when_idle and not context.is_dry_run:
                await self._remove_when_idle(pod)
            elif when_idle or not options.disable_eviction:
                await evictor.evict_with_retry(pod)
            await evictor.wait(
                pod,
                lambda current: is_overdue_terminating(current, options, context.clock.time()),
                lambda: not when_idle or not self._not_idle_because(pod),
            )
            if options.wait_ready and outcome.replaced and pod.uid in evictor.sent and not context.is_dry_run:
                await self._await_replacement(pod)
        except GputopError as error:
            evictor.fail(pod, error)
            return False
        return True

    async def _remove_when_idle(self, pod: Pod) -> None:
        """Remove the pod once it is idle. If it gets busy while a PDB blocks it, the wait starts again."""
        context, evictor = self._context, self.evictor
        while not (
            await self._is_still_idle(pod) and await evictor.evict_with_retry(pod, lambda: self._is_idle(pod))
        ):
            view = context.monitor.fleet().by_name.get(pod.spec.node_name)
            if not (view and any(other.uid == pod.uid and uses_gpu(other, view) for other in view.pods)):
                # The watch may just be lagging, so confirm with the API server.
                current = await evictor.refetch(pod)
                if current is None or current.terminating:
                    return
                if current.finished and await evictor.evict_with_retry(pod):
                    return
            await context.clock.sleep(context.timeouts.poll)

    async def _is_still_idle(self, pod: Pod) -> bool:
        """Like `_is_idle`, but a yes is confirmed by a new reading. A large fleet's can be minutes old."""
        if not self._is_idle(pod):
            return False
        await self._context.monitor.refresh([pod.spec.node_name])
        return self._is_idle(pod)

    def _is_idle(self, pod: Pod) -> bool:
        """Whether the pod has been quiet for long enough. If not, report what the drain is waiting for."""
        if state := self._not_idle_because(pod):
            self._context.say(pod.key, f"waiting for {format_duration(self._idle_for)} of idleness: {state}")
        return not state

    def _not_idle_because(self, pod: Pod) -> str:
        self._context.monitor.store.hurry(pod.spec.node_name)
        fleet = self._context.monitor.fleet()
        return "" if is_between_crashes(pod, fleet) else not_idle_because(pod, fleet, self._idle_for)

    @property
    def _idle_for(self) -> float:
        idle_for = self._options.idle_for
        return self._context.monitor.settings.thresholds.idle_after if idle_for is None else idle_for

    async def _await_replacement(self, pod: Pod) -> None:
        context = self._context
        while True:
            new = self._replacements.of(pod, context.monitor.fleet())
            if new is not None and new.spec.node_name in self._outcomes:
                raise GputopError(f"its replacement {new.name} came back to {new.spec.node_name}")
            if new is not None and (new.ready or new.finished):
                context.say(pod.key, f"replaced by {new.name}, Ready on {new.spec.node_name}", Severity.OK)
                return
            context.say(pod.key, f"is gone; {describe_replacement(new)}")
            await context.clock.sleep(context.timeouts.poll)
