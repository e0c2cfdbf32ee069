"""The rebalance action. For each move it plans again, steers, evicts, and checks the destination."""

import asyncio
from collections.abc import Sequence
from typing import Any

from gputop.actions.base import Action
from gputop.actions.evictor import PodEvictor, ReplacementTracker, describe_refusal, describe_replacement
from gputop.actions.plan_inputs import read_plan_inputs
from gputop.actions.preview import CANCELLED, FAILED, STUCK, Preview
from gputop.actions.rbac import LEASE_PERMISSIONS, eviction_permissions, node_permissions
from gputop.actions.rebalance_preview import describe_rebalance, peak
from gputop.actions.taints import SteeringTaints
from gputop.feeds.monitor import Monitor
from gputop.kube import writes
from gputop.kube.errors import ApiError
from gputop.kube.lease import Lease
from gputop.model.fleet import Fleet
from gputop.model.k8s.objects import Pod
from gputop.model.k8s.pod_dependencies import PodDependencies
from gputop.model.severity import Severity
from gputop.plan.drain import uses_gpu
from gputop.plan.preconditions import require_complete_view
from gputop.plan.rebalance.options import RebalanceOptions
from gputop.plan.rebalance.planner import expected_demands, next_move, plan_rebalance
from gputop.plan.rebalance.spread import overloaded
from gputop.plan.rebalance.state import Move, RebalanceState
from gputop.plan.rebalance.steering import Steering, plan_steering
from gputop.util.errors import GputopError, InputError
from gputop.util.text import name_list, plural
from gputop.util.units import format_duration

TAINT_MARGIN_SECONDS = 60


class Rebalance(Action[RebalanceOptions]):
    """The action that moves pods between nodes. It moves only pods in the preview, each at most once."""

    def __init__(self, monitor: Monitor, options: RebalanceOptions, **how: Any) -> None:
        super().__init__(monitor, options, **how)
        self._cluster_view: tuple[Fleet, PodDependencies] | None = None
        self._moves: Sequence[Move] = ()
        self._done: list[tuple[Move, Pod]] = []
        self._taints = SteeringTaints(self)
        self._evictor = PodEvictor(self, "")
        self._conclusion: list[str] = []

    async def _plan(self) -> Preview:
        if not self.options.timeout:
            raise InputError("--timeout must be above 0, since the steering taints expire by it.")
        if self._cluster_view is None:
            fleet = await self.monitor.settled()
            require_complete_view(fleet, "rebalance", readings=False)
            pods = [pod for view in fleet.nodes for pod in view.pods if uses_gpu(pod, view)]
            self._cluster_view = fleet, await read_plan_inputs(self.api, fleet, pods)
        (fleet, related), options = self._cluster_view, self.options
        plan = await asyncio.to_thread(plan_rebalance, fleet, related, self.monitor.settings, options)
        self._moves = plan.moves
        preview = describe_rebalance(plan, options, fleet, related, self._command("rebalance"))
        views = fleet.by_name.values()
        if tainted := [
            view.name
            for view in views
            if view.node and any(taint.is_steering for taint in view.node.spec.taints)
        ]:
            warning = (
                f"Another run's steering taints are on {name_list(tainted)}. "
                "They will be removed unless that run is still active."
            )
            preview = preview._replace(warnings=(*preview.warnings, warning), writes=True)
        pods = [move.pod for move in plan.moves]
        return await self._checked(
            preview, [*node_permissions([""]), *LEASE_PERMISSIONS, *eviction_permissions(pods)], pods
        )

    async def _run(self) -> int:
        if self.is_dry_run:
            for move in self._moves:
                await self._dry_run_evict(move.pod)
                self.say(move.pod.key, f"moved to {move.target}", Severity.OK)
            return 0
        async with self.leased() as lease:
            await self._taints.sweep(lease)
            remaining = list(self._moves)
            while remaining and (found := await self._wait_for_next_move(remaining)):
                move, steering, expected_gpus = found
                remaining = [other for other in remaining if other.pod.uid != move.pod.uid]
                await self._move(move, steering, expected_gpus, lease)
        return await self._conclude(remaining)

    def _rebalance_state(
        self, fleet: Fleet, related: PodDependencies, remaining: Sequence[Move]
    ) -> RebalanceState:
        require_complete_view(fleet, "continue", readings=False)
        only = {move.pod.uid for move in remaining}
        expected = expected_demands(self._done)
        return RebalanceState(
            fleet, related, self.monitor.settings, self.options, expected=expected, only=only
        )

    async def _wait_for_next_move(
        self, remaining: Sequence[Move]
    ) -> tuple[Move, Steering, frozenset[int]] | None:
        """Return the next move, its steering taints and the GPUs it may get; None if there is no move.

        After a move, a PDB or an owner's status takes a moment to recover. So if the preview's next move is
        not possible, this retries for up to `Timeouts.settle`.
        """
        deadline = self.clock.monotonic() + (self.timeouts.settle if self._done else 0)
        while True:
            related = await read_plan_inputs(self.api, self.monitor.fleet(), [move.pod for move in remaining])
            fleet = await self.monitor.refresh()
            time_left = self.clock.monotonic() < deadline
            found, worth_waiting = await asyncio.to_thread(self._choose, fleet, related, remaining)
            if not (worth_waiting and time_left):
                return found
            await self.clock.sleep(self.timeouts.poll * 2)

    def _choose(
        self, fleet: Fleet, related: PodDependencies, remaining: Sequence[Move]
    ) -> tuple[tuple[Move, Steering, frozenset[int]] | None, bool]:
        """Return the next move, if any, and whether waiting may make the preview's move possible again."""
        state = self._rebalance_state(fleet, related, remaining)
        needed = self.options.strategy == "pack" or bool(overloaded(state))
        # `next_move` leaves moves applied to the state that it is given, so it gets a second one. The
        # expected GPUs and the steering taints must be computed from a state with no moves applied.
        move = next_move(self._rebalance_state(fleet, related, remaining), remaining)
        if move is None:
            return None, needed
        expected_gpus = state.placement.hosts[move.target].cards.adding(move.demand).reached
        as_shown = (move.pod.uid, move.target) == (remaining[0].pod.uid, remaining[0].target)
        return (move, plan_steering(state, move), expected_gpus), not as_shown

    async def _dry_run_evict(self, pod: Pod) -> None:
        try:
            await writes.evict(self.api, pod, dry_run=True)
        except ApiError as error:
            raise GputopError(
                f"Stopped before {pod.key}, which is left alone: {describe_refusal(error)}"
            ) from None

    async def _move(
        self, move: Move, steering: Steering, expected_gpus: frozenset[int], lease: Lease
    ) -> None:
        pod, timeout = move.pod, self.options.timeout
        await self._dry_run_evict(pod)
        replacements = ReplacementTracker(self.monitor.fleet(), [pod])
        self.say(pod.key, f"steering to {move.target}, with taints on {plural(len(steering.taints), 'node')}")
        try:
            async with self._taints.steering(steering.taints, lease, timeout + TAINT_MARGIN_SECONDS):
                tainted = name_list(list(steering.taints))
                await self.record(pod, "Steering", f"Steered to {move.target} with soft taints on {tainted}")
                # The scheduler learns of taints and of pods by separate watches.
                await self.clock.sleep(self.timeouts.poll)
                await lease.check()
                await self._evict(move)
                deadline = self.clock.monotonic() + timeout
                async with asyncio.timeout(timeout):
                    await self._await_replacement(pod, replacements, ready=False)
            async with asyncio.timeout(deadline - self.clock.monotonic()):
                new = await self._await_replacement(pod, replacements, ready=True)
        except TimeoutError:
            state = describe_replacement(replacements.of(pod, self.monitor.fleet()))
            raise GputopError(
                f"Stopped: {format_duration(timeout)} after the eviction of {pod.key}, {state}."
            ) from None
        await self._check_destination(move, new, steering, expected_gpus)
        self._done.append((move, new))
        self.say(pod.key, f"moved to {new.spec.node_name} as {new.name}", Severity.OK)
        await self._await_departure(pod, deadline)

    async def _evict(self, move: Move) -> None:
        why = f"to move it from {move.source.name} to {move.target}"
        try:
            await self._evictor.send(move.pod, why)
        except ApiError as error:
            raise GputopError(f"Stopped at {move.pod.key}: {describe_refusal(error)}") from None
        if move.pod.uid not in self._evictor.sent:
            raise GputopError(f"Stopped: {move.pod.key} went away by itself. Plan again.")

    async def _await_replacement(self, pod: Pod, replacements: ReplacementTracker, *, ready: bool) -> Pod:
        while True:
            new = replacements.of(pod, self.monitor.fleet())
            if new is not None and (new.ready if ready else new.spec.node_name):
                return new
            self.say(pod.key, f"evicted; {describe_replacement(new)}")
            await self.clock.sleep(self.timeouts.poll)

    async def _await_departure(self, pod: Pod, deadline: float) -> None:
        """Wait until the evicted pod is gone, or until `deadline`.

        While it exists it holds its slice and its VRAM, and its node is excluded as a destination.
        """
        while self.clock.monotonic() < deadline:
            view = self.monitor.fleet().by_name.get(pod.spec.node_name)
            if view is None or all(other.uid != pod.uid for other in view.pods):
                return
            await self.clock.sleep(self.timeouts.poll)

    async def _check_destination(
        self, move: Move, new: Pod, steering: Steering, expected_gpus: frozenset[int]
    ) -> None:
        """Raise GputopError if the replacement is on a node or GPU that the plan did not accept."""
        node = location = new.spec.node_name
        missed = node not in steering.accepted
        if node == move.target and self.options.by == "load":
            view = (await self.monitor.refresh()).by_name.get(node)
            if view:
                for gpu, _ in view.uses_of(new):
                    if gpu.index not in expected_gpus:
                        missed, location = True, f"{node} GPU {gpu.index}, a GPU that the plan did not expect"
        if missed:
            self.say(move.pod.key, f"missed: {new.name} was scheduled on {location}", Severity.ERROR)
            raise GputopError(
                f"Stopped at a miss: {move.pod.key} was meant for {move.target}, but its replacement was "
                f"scheduled on {location}. It is not evicted again."
            )

    async def _conclude(self, remaining: Sequence[Move]) -> int:
        state = await asyncio.to_thread(self._rebalance_state, self.monitor.fleet(), PodDependencies(), ())
        over = [] if self.options.strategy == "pack" else [level.name for level in overloaded(state)]
        levels = [level for node_levels in state.levels.values() for level in node_levels]
        self._conclusion = [f"The peak is now {peak(levels)}."]
        if over:
            self._conclusion.append(f"Still over a limit: {name_list(over)}.")
        if remaining and (over or self.options.strategy == "pack"):
            stayed = name_list([move.pod.key for move in remaining])
            raise GputopError(f"Stopped: the fleet has changed, and {stayed} can no longer move. Plan again.")
        return STUCK if over and not self._done else 0

    def _state(self, code: int) -> list[str]:
        moved = {move.pod.uid for move, _ in self._done}
        evicted_only = [pod.key for uid, pod in self._evictor.sent.items() if uid not in moved]
        lines = [f"Made {len(self._done)} of {plural(len(self._moves), 'move')}.", *self._conclusion]
        if evicted_only:
            lines.append(f"Evicted and left to its controller: {name_list(evicted_only)}.")
        if leftover_taints := self._taints.state():
            lines += leftover_taints
        elif code in (FAILED, CANCELLED):
            lines.append("No taint of this run is left.")
        return lines
