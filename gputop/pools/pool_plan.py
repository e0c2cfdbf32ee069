"""The plan of an apply or of its rollback, as a value."""

from collections.abc import Sequence
from typing import NamedTuple

from gputop.plan.why import Why
from gputop.pools.gpu_setup import GpuSetup
from gputop.pools.node_update import NodeUpdate
from gputop.pools.object_change import ObjectChange
from gputop.pools.revision import Revision
from gputop.util.text import name_list

_FOLLOWING = ("awaits_owner", "max_unavailable")
"""The reasons to hold a node that end by themselves with another one."""


class PoolPlan(NamedTuple):
    """The changes to objects and to nodes, each in the order in which they are made."""

    config: GpuSetup
    revision: Revision = Revision()
    first: Sequence[ObjectChange] = ()
    nodes: Sequence[NodeUpdate] = ()
    last: Sequence[ObjectChange] = ()
    """Made only once every node is done."""
    unchanged: int = 0
    """How many nodes are as they should be."""
    warnings: Sequence[Why] = ()
    refusals: Sequence[Why] = ()
    is_rollback: bool = False
    at_a_time: int = 1

    def limited_to(self, most: int) -> "PoolPlan":
        """Return the plan with at most so many nodes out of service, counting those that it cannot finish."""
        down = [
            each.view.name
            for each in self.nodes
            if each.held and each.is_unfinished and each.node.spec.unschedulable
        ]
        if len(down) < most:
            return self._replace(at_a_time=min(most - len(down), sum(not each.held for each in self.nodes)))
        full = Why(
            f"an earlier apply has left {name_list(down)} cordoned, which uses up --max-unavailable",
            "max_unavailable",
        )
        return self._replace(
            nodes=[each if each.held else each._replace(held=full) for each in self.nodes], at_a_time=0
        )

    @property
    def objects(self) -> list[ObjectChange]:
        return [*self.first, *self.last]

    @property
    def awaited(self) -> set[str]:
        """The objects that their owners must change, and the nodes that others must be done with."""
        nodes = (each for each in self.nodes if each.held and each.held.code not in _FOLLOWING)
        owned = (change.target.title for change in self.objects if change.owner)
        return {*owned, *(f"node {update.view.name}" for update in nodes)}

    @property
    def is_incomplete(self) -> bool:
        """Whether some differences remain even after the plan has been carried out."""
        return bool(self.awaited) or any(why.code == "one_config" for why in self.warnings)

    @property
    def has_drift(self) -> bool:
        codes = ("unexpected", "missing_node", "one_config")
        return bool(self.nodes or self.objects or self.refusals) or any(
            why.code in codes for why in self.warnings
        )
