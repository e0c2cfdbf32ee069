"""Tells the applies of a cluster apart, and whether the last one has finished."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from gputop.model.fleet import Fleet
from gputop.model.k8s.objects import Node
from gputop.pools.gpu_setup import GpuSetup
from gputop.pools.node_update import NodeUpdate
from gputop.pools.records import ApplyRecord, NodeRecord, node_record, object_record


class Revision(NamedTuple):
    """What the records of one apply share."""

    number: int = 0
    digest: str = ""
    totals: dict[str, int] = {}
    """By pool, how many nodes it changes. A pool for which nothing changes is left out."""

    @property
    def identity(self) -> tuple[int, str]:
        return self.number, self.digest


def all_records(fleet: Fleet, config: GpuSetup) -> list[ApplyRecord]:
    on_nodes = (node_record(view.node) for view in fleet.by_name.values())
    return [record for record in (*on_nodes, *map(object_record, config.objects)) if record]


def last_apply(records: Iterable[ApplyRecord], pools: Collection[str] | None) -> list[ApplyRecord]:
    """Return what the last apply that changed one of these pools, or any for None, recorded about them."""
    own = [record for record in records if pools is None or not record.totals.keys().isdisjoint(pools)]
    last = max(own, key=lambda record: (record.revision, record.at.timestamp()), default=None)
    return [record for record in own if last and record.identity == last.identity]


def next_revision(
    records: Sequence[ApplyRecord], digest: str, updates: Sequence[NodeUpdate], pools: Collection[str]
) -> Revision:
    """Return the revision of an apply that changes something for `pools`.

    It continues the last one if that had the same digest, and has yet to finish one of the nodes.
    """
    same = {name for record in records if record.digest == digest for name in record.totals}
    last, todo = last_apply(records, {*pools, *same}), Counter(update.pool.name for update in updates)
    on_nodes = [record for record in last if isinstance(record, NodeRecord)]
    finished = {record.pool.name for record in on_nodes if record.is_last}
    is_resumable = bool(last) and all(record.digest == digest and not record.is_undone for record in last)
    began = min((record.at.timestamp() for record in last), default=0)
    if is_resumable and any(
        update.is_unfinished or (update.pool.name not in finished and _is_older(update.node, began))
        for update in updates
    ):
        totals = todo + Counter(record.pool.name for record in on_nodes if record.state == "applied")
        return Revision(last[0].revision, digest, {name: totals[name] for name in {*pools, *totals}})
    number = max((record.revision for record in records), default=0) + 1
    return Revision(number, digest, {name: todo[name] for name in pools})


def _is_older(node: Node, at: float) -> bool:
    created = node.metadata.creation_timestamp
    return created is None or created.timestamp() <= at
