"""The `rebalance --cleanup` action."""

from collections.abc import Sequence
from typing import Any

from gputop.actions.base import Action, Description
from gputop.actions.registry import Need
from gputop.actions.taints import leftover_taints, tainted_nodes
from gputop.feeds.monitor import Monitor
from gputop.model.base import Record
from gputop.model.k8s.objects import Node
from gputop.plan.steps import Plan, Step
from gputop.plan.why import Why
from gputop.render.table import Row, Table
from gputop.util.text import plural


def untaint_step(node: Node, now: float) -> Step:
    """Return the step that removes the steering taints which an earlier run left on the node."""
    if all(taint.expired(now) for taint in leftover_taints(node, now)):
        return Step("untaint", node, Why("expired", "expired"))
    return Step("untaint", node, Why("removed unless its run is active", "leftover_taints"))


class Cleanup(Action[Record]):
    """The action that removes the steering taints left by a rebalance that was killed."""

    NAME = "rebalance"

    def __init__(self, monitor: Monitor, **how: Any) -> None:
        super().__init__(monitor, Record(), **how)

    async def _plan(self) -> Plan:
        nodes, now = await tainted_nodes(self), self.clock.time()
        return Plan("cleanup", self.options, tuple(untaint_step(node, now) for node in nodes))

    def _describe(self, plan: Plan) -> Description:
        rows = [
            Row((node.name, str(taint), step.why))
            for step, node in zip(plan.steps, plan.nodes("untaint"), strict=True)
            for taint in leftover_taints(node, self.clock.time())
        ]
        summary = f"{plural(len(rows), 'steering taint')} to remove."
        return Description(
            "Clean up after a rebalance", summary, ["--cleanup"], [Table(("NODE", "TAINT", "STATE"), rows)]
        )

    def _needs(self) -> Sequence[Need]:
        """Expired taints can be removed without the Lease."""
        return ("nodes",)
