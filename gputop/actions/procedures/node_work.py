"""What `apply` and `roll` both do to a node: keep their progress on it, drain it, wait, and open it again."""

from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable
from contextlib import asynccontextmanager
from functools import partial
from typing import NamedTuple

from gputop.actions.context import ActionContext
from gputop.actions.find_objects import pods_on
from gputop.actions.node_writes import cordon, uncordon
from gputop.actions.procedures.drain import NodeDrain
from gputop.actions.result_text import subject_of
from gputop.actions.results import Reason, StepResult
from gputop.actions.stopping import NoAnswerError
from gputop.actions.taints import SteeringTaints
from gputop.kube.errors import ApiError
from gputop.kube.lease import Lease
from gputop.kube.writes import NodeChangedError, Patch, dry_run_params, edit_object, refetch_node
from gputop.model.fleet import NodeView
from gputop.model.k8s.cordon import cordon_maker, cordon_record
from gputop.model.k8s.objects import Node, Pod
from gputop.model.severity import Severity
from gputop.plan.drain import DrainOptions
from gputop.plan.rebalance.steering import TAINT_MULTIPLIER
from gputop.plan.steps import Operation
from gputop.util.errors import GputopError
from gputop.util.units import format_duration

Obstacle = Callable[[], Awaitable[str]]
"""Returns what is being waited for, or nothing once the wait is over."""

FIELD_MANAGER = "gputop-pools"
STEERING_SECONDS = 24 * 3600
"""After this long, anyone may remove the steering taints of a run that was killed, even without the Lease."""


class NodeGoneError(GputopError):
    """The node has been deleted, as by an autoscaler that found it empty."""

    def __init__(self) -> None:
        super().__init__("its Node object is gone")


class NodeBusyError(GputopError):
    """Another controller has begun to change the node, and nothing has been written to it."""


class LeaseAndTaints(NamedTuple):
    """What a run holds from its first node to its last."""

    lease: Lease | None
    """None in a dry run."""
    taints: SteeringTaints

    async def check(self) -> None:
        if self.lease is not None:
            await self.lease.check()


class NodeWork:
    """One node's step in an apply or a roll."""

    def __init__(
        self, context: ActionContext, operation: Operation, node: Node, held: LeaseAndTaints
    ) -> None:
        self.context = context
        self.planned = node
        self._operation = operation
        self._held = held

    async def attempt(self, work: Awaitable[Reason]) -> bool:
        """Do the work, enter its result, and return whether the run may go on to other nodes."""
        context, node = self.context, self.planned
        store, is_visible = context.monitor.store, node.name in context.monitor.store.visible
        store.visible |= {node.name}  # On a large fleet, these nodes are read first.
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
        finally:
            store.visible -= set() if is_visible else {node.name}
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
        self.context.monitor.store.hurry(self.planned.name)
        return self.context.monitor.fleet().by_name.get(self.planned.name) or NodeView(name=self.planned.name)

    async def write(self, edit: Callable[[Node], Patch | None]) -> None:
        """Patch the node. From then on its step counts as unfinished, unless the patch was surely refused."""
        context, node = self.context, self.planned
        await self._held.check()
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
        await self._held.check()
        await NodeDrain(self.context, options, [node], select).run()
        if not (result := self.context.ledger.get("drain", node)).succeeded:
            raise GputopError(result.detail or "its pods are not all gone")

    async def wait_until(self, obstacle: Obstacle, seconds: float) -> None:
        """Poll until `obstacle` returns nothing, or raise what it returns after `seconds`. 0 is no limit."""
        if problem := await self.wait_at_most(obstacle, seconds):
            raise GputopError(f"after {format_duration(seconds)}, {problem}")

    async def wait_at_most(self, obstacle: Obstacle, seconds: float) -> str:
        return await poll(self.context, subject_of(self.planned), obstacle, seconds)

    async def claim_cordon(self, node: Node, earlier: str) -> str:
        """Return the id of the run whose cordon may be lifted when the node is done, or nothing for none.

        That is this run, or the interrupted one `earlier`, whose cordon this one takes over.
        """
        if not node.spec.unschedulable:
            return self.context.run_id
        if not earlier or cordon_maker(node) != earlier:
            return ""
        await self.context.finish(cordon(self.context, node, "", for_drain=True))
        return earlier

    async def reopen(self, cordoned_by: str) -> None:
        """Uncordon the node, unless someone else made its cordon or has begun a drain under it."""
        await self._held.taints.release(self.planned.name)
        node = await self.read()
        record = cordon_record(node)
        if record and cordon_maker(node) == cordoned_by and record.drain == self.context.run_id:
            await self._held.check()
            await self.context.finish(uncordon(self.context, node))
        elif not self.context.ledger.get("cordon", node).succeeded or self.context.is_dry_run:
            return
        elif node.spec.unschedulable:
            note = f"{node.name} stays cordoned, since the cordon is not this command's alone."
            self.context.ledger.notes.append(note)
        else:
            self.say(
                "was uncordoned by someone else meanwhile, so pods may have arrived early", Severity.WARNING
            )


async def poll(context: ActionContext, subject: str, obstacle: Obstacle, seconds: float) -> str:
    """Wait until `obstacle` returns nothing. After `seconds`, unless that is 0, return what it last did.

    A dry run does not wait.
    """
    clock = context.clock
    deadline = clock.monotonic() + (seconds or float("inf"))
    while not context.is_dry_run and (problem := await obstacle()):
        if clock.monotonic() >= deadline:
            return problem
        context.say(subject, f"waiting: {problem}")
        await clock.sleep(context.timeouts.poll * 4)
    return ""


def annotation_patch(node: Node, key: str, text: str | None) -> Patch | None:
    return None if node.metadata.annotations.get(key) == text else {"metadata": {"annotations": {key: text}}}


@asynccontextmanager
async def leased_and_steering(
    context: ActionContext, waiting: Iterable[Node]
) -> AsyncIterator[LeaseAndTaints]:
    """Hold the Lease, and steer new pods away from the nodes that have yet to be drained."""
    taints = SteeringTaints(context)
    if context.is_dry_run:
        yield LeaseAndTaints(None, taints)
        return
    counts = {node.name: _taints_to_outweigh(node) for node in waiting}
    async with context.leased() as lease:
        await taints.sweep(lease)
        async with taints.steering(counts, lease, STEERING_SECONDS):
            yield LeaseAndTaints(lease, taints)


def _taints_to_outweigh(node: Node) -> int:
    """The finished nodes of its pool are likely to have the same PreferNoSchedule taints."""
    own = sum(taint.effect == "PreferNoSchedule" and not taint.is_steering for taint in node.spec.taints)
    return max((TAINT_MULTIPLIER - 1) * own, 1)
