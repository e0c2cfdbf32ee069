"""Running a rebalance. For each move it plans again, steers, evicts, and checks the destination."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, cast

from gputop.actions.context import ActionContext
from gputop.actions.evictor import PodEvictor, describe_refusal
from gputop.actions.plan_inputs import read_plan_inputs
from gputop.actions.rebalance_preview import peak
from gputop.actions.replacements import ReplacementTracker, describe_replacement
from gputop.actions.results import StepResult
from gputop.actions.taints import SteeringTaints
from gputop.kube.lease import Lease
from gputop.model.fleet import Fleet
from gputop.model.k8s.objects import Pod
from gputop.model.k8s.pod_dependencies import PodDependencies
from gputop.plan.preconditions import require_complete_view
from gputop.plan.rebalance.options import RebalanceOptions
from gputop.plan.rebalance.planner import expected_demands, next_move
from gputop.plan.rebalance.spread import overloaded
from gputop.plan.rebalance.state import Move, RebalanceState
from gputop.plan.rebalance.steering import Steering, plan_steering
from gputop.plan.steps import Plan
from gputop.util.errors import GputopError
from gputop.util.text import name_list, plural
from gputop.util.threads import in_background
from gputop.util.units import format_duration

TAINT_MARGIN_SECONDS = 60


class _NextMove(NamedTuple):
    """A move as fresh readings have it."""

    move: Move
    steering: Steering
    expected_gpus: frozenset[int]
    """The GPUs of the destination that the replacement may get."""


async def run(context: ActionContext, plan: Plan) -> None:
    """Move only pods of the plan, each at most once, and stop at the first move that fails."""
    await _Rebalance(context, plan).run()


class _Rebalance:
    """One run of a rebalance."""

    def __init__(self, context: ActionContext, plan: Plan) -> None:
        self._context = context
        self._plan = plan
        self._options = cast(RebalanceOptions, plan.options)
        self._done: list[tuple[Move, Pod]] = []
        self._taints = SteeringTaints(context)
        self._evictor = PodEvictor(context, "", waits=False)

    async def run(self) -> None:
        context = self._context
        remaining = [step.move for step in self._plan.todo if step.move]
        if context.is_dry_run:
            if self._plan.nodes("untaint"):
                await self._taints.sweep(None)
            for move in remaining:
                await self._rehearse(move.pod)
                context.conclude(StepResult("move", move.pod, "moved", f"to {move.target}"))
            return
        async with context.leased() as lease:
            await self._taints.sweep(lease)
            while remaining and (found := await self._wait_for_next_move(remaining)):
                remaining = [other for other in remaining if other.pod.uid != found.move.pod.uid]
                await self._move(found, lease)
        await self._conclude(remaining)

    def _state(self, fleet: Fleet, related: PodDependencies, remaining: Sequence[Move]) -> RebalanceState:
        require_complete_view(fleet, "continue", readings=False)
        return RebalanceState(
            fleet,
            related,
            self._context.monitor.settings,
            self._options,
            expected=expected_demands(self._done),
            only={move.pod.uid for move in remaining},
            closed=self._plan.closed,
        )

    async def _wait_for_next_move(self, remaining: Sequence[Move]) -> _NextMove | None:
        """Return the next move, or None if there is none.

        After a move, a PDB or an owner's status takes a moment to recover. So if the preview's next move is
        not possible, this retries for up to `Timeouts.settle`.
        """
        context, pods = self._context, [move.pod for move in remaining]
        nodes = {name for move in remaining for name in (move.source.node, move.target)}
        deadline = context.clock.monotonic() + (context.timeouts.settle if self._done else 0)
        while True:
            fleet = await context.connected_fleet()
            related = await context.waiting.read(partial(read_plan_inputs, context.api, fleet, pods))
            fleet = await context.monitor.refresh(nodes)
            time_left = context.clock.monotonic() < deadline
            found, worth_waiting = await in_background(self._choose, fleet, related, remaining)
            if found and not nodes >= (changed := {found.move.source.node, found.move.target}):
                nodes |= changed  # Choose again, once those have been read too.
                continue
            if not (worth_waiting and time_left):
                return found
            await context.clock.sleep(context.timeouts.poll * 2)

    def _choose(
        self, fleet: Fleet, related: PodDependencies, remaining: Sequence[Move]
    ) -> tuple[_NextMove | None, bool]:
        """Return the next move, if any, and whether waiting may make the preview's move possible again."""
        state = self._state(fleet, related, remaining)
        needed = self._options.strategy == "pack" or bool(overloaded(state))
        # `next_move` leaves moves applied to the state that it is given, so it gets a second one. The
        # expected GPUs and the steering taints must be computed from a state with no moves applied.
        move = next_move(self._state(fleet, related, remaining), remaining)
        if move is None:
            return None, needed
        expected_gpus = state.placement.hosts[move.target].cards.adding(move.demand).reached
        as_shown = (move.pod.uid, move.target) == (remaining[0].pod.uid, remaining[0].target)
        return _NextMove(move, plan_steering(state, move), expected_gpus), not as_shown

    async def _rehearse(self, pod: Pod) -> None:
        try:
            await self._evictor.rehearse(pod)
        except GputopError as error:
            failure = StepResult.of_error("move", pod, error)
            self._context.ledger.enter(
                failure._replace(reason="failed") if failure.counts_as_made else failure
            )
            raise GputopError(f"Stopped before {pod.key}, which is left alone: {failure.detail}") from None

    async def _move(self, found: _NextMove, lease: Lease) -> None:
        context, timeout = self._context, self._options.timeout
        move, taints, pod = found.move, found.steering.taints, found.move.pod
        await self._rehearse(pod)
        replacements = ReplacementTracker(context.monitor.fleet(), [pod])
        context.say(pod.key, f"steering to {move.target}, with taints on {plural(len(taints), 'node')}")
        try:
            async with self._taints.steering(taints, lease, timeout + TAINT_MARGIN_SECONDS):
                what = f"Steered to {move.target} with soft taints on {name_list(taints)}"
                await context.record(pod, "Steering", what)
                # The scheduler learns of taints and of pods by separate watches.
                await context.clock.sleep(context.timeouts.poll)
                await lease.check()
                await self._evict(move)
                deadline = context.clock.monotonic() + timeout
                await self._await_replacement(pod, replacements, deadline, ready=False)
            new = await self._await_replacement(pod, replacements, deadline, ready=True)
        except TimeoutError:
            state = describe_replacement(replacements.of(pod, context.monitor.fleet()))
            raise GputopError(
                f"Stopped: {format_duration(timeout)} after the eviction of {pod.key}, {state}."
            ) from None
        await self._check_destination(found, new)
        self._done.append((move, new))
        context.conclude(StepResult("move", pod, "moved", replacement=new))
        await self._await_departure(pod, deadline)

    async def _evict(self, move: Move) -> None:
        try:
            await self._evictor.send(move.pod, f"to move it from {move.source.name} to {move.target}")
        except GputopError as error:
            raise GputopError(f"Stopped at {move.pod.key}: {describe_refusal(error)}") from None
        if move.pod.uid not in self._evictor.sent:
            raise GputopError(f"Stopped: {move.pod.key} went away by itself. Plan again.")

    async def _await_replacement(
        self, pod: Pod, replacements: ReplacementTracker, deadline: float, *, ready: bool
    ) -> Pod:
        """Return the replacement once it is scheduled, or Ready. Raise TimeoutError at `deadline`."""
        context = self._context
        while True:
            new = replacements.of(pod, context.monitor.fleet())
            if new is not None and (new.ready if ready else new.spec.node_name):
                return new
            if context.clock.monotonic() >= deadline:
                context.stopping.hurry()
                raise TimeoutError
            context.say(pod.key, f"evicted; {describe_replacement(new)}")
            await context.clock.sleep(context.timeouts.poll)

    async def _await_departure(self, pod: Pod, deadline: float) -> None:
        """Wait until the evicted pod is gone, or until `deadline`.

        While it exists it holds its slice and its VRAM, and its node is excluded as a destination.
        """
        context = self._context
        while context.clock.monotonic() < deadline:
            view = context.monitor.fleet().by_name.get(pod.spec.node_name)
            if view is None or all(other.uid != pod.uid for other in view.pods):
                return
            await context.clock.sleep(context.timeouts.poll)

    async def _check_destination(self, found: _NextMove, new: Pod) -> None:
        """Raise GputopError if the replacement is on a node or GPU that the plan did not accept."""
        move, node = found.move, new.spec.node_name
        location, missed = node, node not in found.steering.accepted
        if node == move.target and self._options.by == "load":
            view = (await self._context.monitor.refresh([node])).by_name.get(node)
            for gpu, _ in view.uses_of(new) if view else ():
                if gpu.index not in found.expected_gpus:
                    missed, location = True, f"{node} GPU {gpu.index}, a GPU that the plan did not expect"
        if missed:
            detail = f"{new.name} was scheduled on {location}"
            self._context.conclude(StepResult("move", move.pod, "missed", detail, new))
            raise GputopError(
                f"Stopped at a miss: {move.pod.key} was meant for {move.target}, but its replacement was "
                f"scheduled on {location}. It is not evicted again."
            )

    async def _conclude(self, remaining: Sequence[Move]) -> None:
        ledger, packing = self._context.ledger, self._options.strategy == "pack"
        state = await in_background(self._state, await self._context.connected_fleet(), PodDependencies(), ())
        over = [] if packing else [level.name for level in overloaded(state)]
        levels = [level for node in self._plan.scope or state.levels for level in state.levels.get(node, ())]
        ledger.notes.append(f"The peak is now {peak(levels)}.")
        if over:
            ledger.notes.append(f"Still over a limit: {name_list(over)}.")
        if remaining and (over or packing):
            stayed = name_list([move.pod.key for move in remaining])
            raise GputopError(f"Stopped: the fleet has changed, and {stayed} can no longer move. Plan again.")
        for move in remaining:
            ledger.enter(StepResult("move", move.pod, "no_longer_needed", "no GPU is over a limit any more"))
