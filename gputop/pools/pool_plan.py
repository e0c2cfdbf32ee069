"""The plan of an apply or of its rollback, as a value."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from gputop.deviceplugin.install import PluginInstall, install_on, other_manager
from gputop.model.fleet import Fleet, NodeView
from gputop.model.inventory import is_gpu_node
from gputop.plan.why import Why
from gputop.pools.cluster_config import ClusterConfig
from gputop.pools.node_update import NodeUpdate
from gputop.pools.object_change import ObjectChange
from gputop.pools.records import ApplyRecord, NodeRecord, node_record, object_record


class Revision(NamedTuple):
    """What the records of one apply share."""

    number: int = 0
    digest: str = ""
    totals: dict[str, int] = {}


class PoolPlan(NamedTuple):
    """The changes to objects and to nodes, each in the order in which they are made."""

    config: ClusterConfig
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

    @property
    def objects(self) -> list[ObjectChange]:
        return [*self.first, *self.last]

    @property
    def awaited(self) -> set[str]:
        """The objects that their owners must change, and the nodes that others must be done with."""
        nodes = (each for each in self.nodes if each.held and each.held.code != "awaits_owner")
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


def install_for(view: NodeView, installs: Sequence[PluginInstall]) -> PluginInstall | None:
    """Return the install of NVIDIA's device plugin that serves the node or should, if there is one."""
    if view.node is None or not is_gpu_node(view.node) or other_manager(view):
        return None
    return install_on(view, installs)


def served_by(install: PluginInstall, fleet: Fleet, config: ClusterConfig) -> list[NodeView]:
    return [view for view in fleet.nodes if install_for(view, config.installs) is install]


def all_records(fleet: Fleet, config: ClusterConfig) -> list[ApplyRecord]:
    on_nodes = (node_record(view.node) for view in fleet.by_name.values())
    return [record for record in (*on_nodes, *map(object_record, config.objects)) if record]


def last_revision(records: Iterable[ApplyRecord], pools: Collection[str] | None) -> list[ApplyRecord]:
    """Return the records of the last apply that changed one of these pools, or any pool for None."""
    own = [record for record in records if pools is None or not record.totals.keys().isdisjoint(pools)]
    number = max((record.revision for record in own), default=0)
    return [record for record in own if record.revision == number]


def next_revision(
    records: Sequence[ApplyRecord], pools: Collection[str], digest: str, updates: Sequence[NodeUpdate]
) -> Revision:
    """Return an apply's revision. It continues the last one if that is unfinished and had the same pools."""
    last = last_revision(records, pools)
    done = Counter(
        each.pool.name for each in last if isinstance(each, NodeRecord) and each.state == "applied"
    )
    is_unfinished = any(done[name] < total for record in last for name, total in record.totals.items())
    todo = Counter(update.pool.name for update in updates)
    if is_unfinished and all(record.digest == digest and not record.is_undone for record in last):
        return Revision(last[0].revision, digest, {name: done[name] + todo[name] for name in pools})
    number = max((record.revision for record in records), default=0) + 1
    return Revision(number, digest, {name: todo[name] for name in pools})
