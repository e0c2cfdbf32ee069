"""What `apply` and `roll` both do to a node: keep their progress on it, drain it, wait, and open it again."""

from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable
from contextlib import asynccontextmanager
from functools import partial
from typing import NamedTuple

from gputop.actions.context import ActionContext
from gputop.actions.find_objects import pods_on
from gputop.actions.node_writes import uncordon
from gputop.actions.procedures.drain import NodeDrain
from gputop.actions.result_text import describe, subject_of
from gputop.actions.results import Reason, StepResult
from gputop.actions.stopping import NoAnswerError
from gputop.actions.taints import SteeringTaints
from gputop.kube.errors import ApiError
from gputop.kube.lease import Lease
from gputop.kube.writes import NodeChangedError, Patch, dry_run_params, edit_object, refetch_node
from gputop.model.fleet import NodeView
from gputop.model.k8s.objects import Node, Pod
from gputop.model.severity import Severity
from gputop.plan.drain import DrainOptions
from gputop.plan.rebalance.steering import TAINT_MULTIPLIER
from gputop.plan.steps import Operation
from gputop.pools.records import is_own_cordon
from gputop.util.errors import GputopError
from gputop.util.units import format_duration

FIELD_MANAGER = "gputop-pools"
STEERING_SECONDS = 24 * 3600
"""After this long, anyone may remove the steering taints of a run that was killed, even without the Lease."""


class NodeGoneError(GputopError):
    """The node has been deleted, as by an autoscaler that found it empty."""


class NodeBusyError(GputopError):
    """Another controller has begun to change the node, and nothing has been written to it."""


class Custody(NamedTuple):
    """What a run holds from its first node to its last."""

    lease: Lease | None
    """None in a dry run."""
    taints: SteeringTaints

    async def check(self) -> None:
        if self.lease is not None:
            await self.lease.check()


class NodeWork:
    """One node's step in an apply or a roll."""

    def __init__(self, context: ActionContext, operation: Operation, node: Node, custody: Custody) -> None:
        self.context = context
        self.planned = node
        self._operation = operation
        self._custody = custody

    async def attempt(self, work: Awaitable[Reason]) -> bool:
        """Do the work, enter its result, and return whether the run may go on to other nodes."""
        context, node = self.context, self.planned
        try:
            result = StepResult(self._operation, node, await work)
        except NodeGoneError:
            result = StepResult(self._operation, node, "already_gone")
        except NodeBusyError as error:
            result = StepResult(self._operation, node, "node_busy", str(error))
        except GputopError as error:
            result = context.ledger.get(self._operation, node)._replace(detail=str(error))
            if result.reason == "not_started":
                result = result._replace(
                    reason="node_changed" if isinstance(error, NodeChangedError) else "failed"
                )
        context.conclude(result)
        return result.succeeded or result.reason == "node_busy"

    def say(self, text: str, severity: Severity = Severity.NONE) -> None:
        self.context.say(subject_of(self.planned), text, severity)

    async def read(self) -> Node:
        node = await self.context.waiting.read(partial(refetch_node, self.context.api, self.planned))
        if node is None:
            raise NodeGoneError
        return node

    async def pods(self) -> list[Pod]:
        listed = await self.context.waiting.read(partial(pods_on, self.context.api, [self.planned], 500))
        return listed[self.planned.name]

    def view(self) -> NodeView:
        return self.context.monitor.fleet().by_name.get(self.planned.name) or NodeView(name=self.planned.name)

    async def write(self, edit: Callable[[Node], Patch | None]) -> None:
        """Patch the node. From then on its step counts as unfinished, unless the patch was surely refused."""
        context, node = self.context, self.planned
        await self._custody.check()
        before = context.ledger.get(self._operation, node)
        context.ledger.enter(StepResult(self._operation, node, "unfinished"))
        params = {"fieldManager": FIELD_MANAGER} | dry_run_params(context.is_dry_run)
        try:
            await context.finish(
                edit_object(context.api, f"/api/v1/nodes/{node.name}", Node, edit, params, context.retry)
            )
        except GputopError as error:
            if not (
                isinstance(error, NoAnswerError) or (isinstance(error, ApiError) and error.may_have_applied)
            ):
                context.ledger.enter(before)
            if isinstance(error, ApiError) and error.status == 404:
                raise NodeGoneError from None
            raise

    async def annotate(self, key: str, text: str | None) -> None:
        await self.write(partial(annotation_patch, key=key, text=text))

    async def drain(
        self, node: Node, options: DrainOptions, select: Callable[[NodeView], Collection[str]] | None = None
    ) -> None:
        await self._custody.check()
        await NodeDrain(self.context, options, [node], select).run()
        if not (result := self.context.ledger.get("drain", node)).succeeded:
            raise GputopError(f"it was {describe(result)}")

    async def wait_until(self, obstacle: Callable[[], Awaitable[str]], seconds: float) -> None:
        """Poll until `obstacle` returns nothing, or raise what it returns after `seconds`. 0 is no limit."""
        if problem := await self.wait_at_most(obstacle, seconds or float("inf")):
            raise GputopError(f"after {format_duration(seconds)}, {problem}")

    async def wait_at_most(self, obstacle: Callable[[], Awaitable[str]], seconds: float) -> str:
        """Like `wait_until`, but return the last obstacle. A dry run does not wait."""
        context, clock = self.context, self.context.clock
        deadline = clock.monotonic() + seconds
        while not context.is_dry_run and (problem := await obstacle()):
            if clock.monotonic() >= deadline:
                return problem
            self.say(f"waiting: {problem}")
            await clock.sleep(context.timeouts.poll * 4)
        return ""

    async def reopen(self, runs: Collection[str]) -> None:
        """Uncordon the node, unless its cordon is not that of one of these runs."""
        await self._custody.taints.release(self.planned.name)
        node = await self.read()
        if is_own_cordon(node, runs):
            await self._custody.check()
            await self.context.finish(uncordon(self.context, node))
        elif node.spec.unschedulable:
            self.context.ledger.notes.append(f"{node.name} stays cordoned, since someone else cordoned it.")


def annotation_patch(node: Node, key: str, text: str | None) -> Patch | None:
    return None if node.metadata.annotations.get(key) == text else {"metadata": {"annotations": {key: text}}}


@asynccontextmanager
async def in_custody(context: ActionContext, waiting: Iterable[Node]) -> AsyncIterator[Custody]:
    """Hold the Lease, and steer new pods away from the nodes that have yet to be drained."""
    taints = SteeringTaints(context)
    if context.is_dry_run:
        yield Custody(None, taints)
        return
    counts = {node.name: _taints_to_outweigh(node) for node in waiting}
    async with context.leased() as lease:
        await taints.sweep(lease)
        async with taints.steering(counts, lease, STEERING_SECONDS):
            yield Custody(lease, taints)


def _taints_to_outweigh(node: Node) -> int:
    """The finished nodes of its pool are likely to have the same PreferNoSchedule taints."""
    own = sum(taint.effect == "PreferNoSchedule" and not taint.is_steering for taint in node.spec.taints)
    return max((TAINT_MULTIPLIER - 1) * own, 1)
