"""Running a roll: choose the next node, take it through its steps, and stop at the first failure."""

from collections.abc import Sequence
from functools import partial
from typing import cast

from gputop.actions.context import ActionContext
from gputop.actions.procedures.drain import read_drain_inputs
from gputop.actions.procedures.node_work import FIELD_MANAGER, annotation_patch, leased_and_steering
from gputop.actions.procedures.roll_node import NodeRoller
from gputop.actions.results import Reason, StepResult
from gputop.kube.errors import ApiError
from gputop.kube.writes import edit_object, refetch_node
from gputop.model.fleet import NodeView
from gputop.model.k8s.objects import Node
from gputop.plan.drain import plan_drain
from gputop.plan.steps import Plan
from gputop.pools.node_state import why_busy
from gputop.pools.options import RollOptions
from gputop.pools.records import ROLL_ANNOTATION
from gputop.pools.roll_plan import Roll, in_order, is_begun, lacks_room
from gputop.util.errors import GputopError
from gputop.util.threads import in_background
from gputop.util.units import format_duration

Obstacle = tuple[Reason, str]


async def run(context: ActionContext, plan: Plan) -> None:
    await _Roll(context, cast(Roll, plan.work), cast(RollOptions, plan.options)).run()


class _Roll:
    """One run of a roll."""

    def __init__(self, context: ActionContext, roll: Roll, options: RollOptions) -> None:
        self._context, self._roll, self._options = context, roll, options
        self._remaining = {node.name: node for node in roll.remaining()}

    async def run(self) -> None:
        context, roll, remaining = self._context, self._roll, self._remaining
        last = roll.last_node()
        async with leased_and_steering(context, remaining.values() if len(roll.nodes) > 1 else ()) as held:
            if roll.restart and not context.is_dry_run:
                await self._forget([node for node in roll.nodes if not is_begun(node)])
            while remaining and (node := await self._next_node()):
                roller = NodeRoller(context, roll, node, self._options, held)
                if not await roller.attempt(roller.roll(is_last=len(remaining) == 1)):
                    return
                last = remaining.pop(node.name)
            if not (remaining or context.is_dry_run):
                await self._finish(last)

    async def _next_node(self) -> Node | None:
        """Return the emptiest node that can start. If none can, wait for one, up to --node-timeout."""
        context, limit = self._context, self._options.node_timeout
        deadline, has_told = context.clock.monotonic() + (limit or float("inf")), False
        while True:
            fleet = await context.connected_fleet()
            if not fleet.connected:
                raise GputopError("The API server does not answer, so no other node is started.")
            obstacles: dict[str, Obstacle] = {}
            for view in in_order(fleet.by_name.get(name) or NodeView(name=name) for name in self._remaining):
                if not (obstacle := await self._obstacle(self._remaining[view.name])):
                    return self._remaining[view.name]
                obstacles[view.name] = obstacle
            if context.is_dry_run or context.monitor.demo or context.clock.monotonic() >= deadline:
                for name, (reason, text) in obstacles.items():
                    context.conclude(StepResult("roll", self._remaining[name], reason, text))
                return None
            if not has_told:
                (name, (_, text)), has_told = next(iter(obstacles.items())), True
                context.say(
                    f"node/{name}", f"waiting{f' up to {format_duration(limit)}' if limit else ''}: {text}"
                )
            await context.clock.sleep(context.timeouts.retry)

    async def _obstacle(self, planned: Node) -> Obstacle | None:
        """Return why the node cannot start now. One that is gone, or is cordoned by a roll already, can."""
        context, options = self._context, self._options
        node = await context.waiting.read(partial(refetch_node, context.api, planned))
        if node is None or (is_begun(node) and node.spec.unschedulable):
            return None
        if busy := why_busy(node):
            return "node_busy", busy
        if options.allow_pending:
            return None
        fleet, related = await context.waiting.read(partial(read_drain_inputs, context, [node], options))
        plan = await in_background(plan_drain, fleet, [node.name], options, related)
        return ("no_room", text) if (text := lacks_room(plan, fleet.by_name[node.name])) else None

    async def _finish(self, node: Node) -> None:
        """Remove the roll's records. While that of `node` is there, a repeat only does this again."""
        context = self._context
        result = context.ledger.get("roll", node)
        context.ledger.enter(
            StepResult("roll", node, "unfinished", "the roll's records are yet to be removed")
        )
        await self._forget([*(other for other in self._roll.nodes if other is not node), node])
        context.ledger.enter(result if result.succeeded else StepResult("roll", node, "rolled"))

    async def _forget(self, nodes: Sequence[Node]) -> None:
        context, edit = self._context, partial(annotation_patch, key=ROLL_ANNOTATION, text=None)
        for node in nodes:
            path, params = f"/api/v1/nodes/{node.name}", {"fieldManager": FIELD_MANAGER}
            try:
                await context.finish(edit_object(context.api, path, Node, edit, params, context.retry))
            except ApiError as error:
                if error.status != 404:
                    raise
