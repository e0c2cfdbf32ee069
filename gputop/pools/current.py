"""Today's pools: the groups that the nodes form, their drift, and the progress of an apply or a roll."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from gputop.deviceplugin.install import other_manager
from gputop.model.base import Record
from gputop.model.fleet import Fleet, NodeView
from gputop.model.inventory import PRODUCT_LABEL
from gputop.model.k8s.selector import is_label_value
from gputop.model.k8s.sibling_taints import POOL_LABELS
from gputop.pools.labels_and_taints import LabelsAndTaints
from gputop.pools.pool import Pool, describe_offer
from gputop.pools.records import NodeRecord, node_record, roll_record
from gputop.pools.reload import offer_now
from gputop.util.time_windows import known_sum
from gputop.util.units import DASH, format_count

UNGROUPED = "gpu"


class Group(NamedTuple):
    """The GPU nodes that count as one pool."""

    name: str
    selector: str
    """One that matches these nodes and no other. Empty if none is known."""
    views: list[NodeView]
    applied: Pool | None
    """As the last apply defined it."""


class PoolNode(Record, frozen=True, kw_only=True):
    """One node of a pool."""

    name: str
    sharing: str
    drift: tuple[str, ...]
    """How it differs from what was last applied to its pool."""
    compared: bool
    """False if nothing was applied, or its replicas are unknown. An empty `drift` then proves nothing."""
    state: str | None
    """Its state in an apply, a rollback or a roll that has not finished."""


class PoolProgress(Record, frozen=True, kw_only=True):
    """An apply, a rollback or a roll that has not finished. It may be running, or have been interrupted."""

    action: str
    """`apply`, `rollback` or `roll`."""
    done: int
    total: int

    def __str__(self) -> str:
        return f"{self.action} {self.done}/{self.total}"


class PoolStatus(Record, frozen=True, kw_only=True):
    """One pool as it is now."""

    name: str
    selector: str | None
    """None if no known selector matches exactly its nodes."""
    sharing: tuple[str, ...]
    """Each way in which its nodes share their GPUs."""
    slices: int | None
    used_slices: int | None
    applied: bool
    """Whether an apply has changed it. If not, there is nothing that it could drift from."""
    progress: PoolProgress | None
    nodes: tuple[PoolNode, ...]

    @property
    def sharing_text(self) -> str:
        return ("mixed: " if self.sharing[1:] else "") + "; ".join(self.sharing)

    @property
    def slices_text(self) -> str:
        return DASH if self.slices is None else f"{format_count(self.used_slices)}/{self.slices}"

    @property
    def drifted(self) -> int | None:
        """How many nodes have drifted. None if none is seen to, but not all could be compared."""
        count = sum(bool(node.drift) for node in self.nodes)
        return count if count or all(node.compared for node in self.nodes) else None


class PoolList(Record, frozen=True, kw_only=True):
    """The result of `gputop pools`."""

    version: int = 1
    demo: bool
    pools: tuple[PoolStatus, ...]


def group_nodes(fleet: Fleet) -> list[Group]:
    """Group the GPU nodes: as they were last applied, else by a well-known pool label, else by GPU model."""
    views = [view for view in fleet.nodes if view.node]
    records = {
        view.name: record for view in views if (record := node_record(view.node)) and not record.is_undone
    }
    applied: dict[str, Pool] = {}
    for record in sorted(records.values(), key=lambda record: -record.revision):
        applied.setdefault(record.pool.name, record.pool)
    selecting = [pool for pool in applied.values() if pool.selector]
    members: dict[str, list[NodeView]] = {}
    selectors: dict[str, str] = {}
    for view in views:
        own = records.get(view.name)
        pool = next((pool for pool in selecting if pool.selects(view.labels)), None)
        if pool is None and own and (own.is_unfinished or not own.pool.selector):
            pool = own.pool
        name, selector = (pool.name, pool.selector) if pool else _usual_group(view)
        members.setdefault(name, []).append(view)
        selectors[name] = selectors.get(name) or selector
    return [
        Group(name, selectors[name] if _is_exact(selectors[name], own, fleet) else "", own, applied.get(name))
        for name, own in sorted(members.items())
    ]


def _usual_group(view: NodeView) -> tuple[str, str]:
    if key := next((key for key in POOL_LABELS if view.labels.get(key)), None):
        return view.labels[key], f"{key}={view.labels[key]}"
    product = view.labels.get(PRODUCT_LABEL, "").removesuffix("-SHARED")
    if product and is_label_value(f"{product}-SHARED"):
        return re.sub("^nvidia-", "", product.lower()), f"{PRODUCT_LABEL} in ({product},{product}-SHARED)"
    return UNGROUPED, ""


def _is_exact(selector: str, members: Sequence[NodeView], fleet: Fleet) -> bool:
    pool = Pool(name="", selector=selector)
    matched = (name for name, view in fleet.by_name.items() if pool.selects(view.labels))
    return bool(selector) and set(matched) == {view.name for view in members}


def describe_sharing(view: NodeView) -> str:
    if manager := other_manager(view):
        return f"by {manager}"
    if view.inventory.sharing.traits.uses_mig or view.has_fractions:
        return str(view.sharing)
    return describe_offer(offer_now(view, None))


def pool_statuses(fleet: Fleet) -> list[PoolStatus]:
    return [_status(group) for group in group_nodes(fleet)]


def _status(group: Group) -> PoolStatus:
    progress, states = _progress(group.views)
    nodes = tuple(_node_status(view, group.applied, states.get(view.name)) for view in group.views)
    counts = [view.slices for view in group.views if view.slices]
    used = known_sum(count.used for count in counts)
    return PoolStatus(
        name=group.name,
        selector=group.selector or None,
        sharing=tuple(dict.fromkeys(node.sharing for node in nodes)),
        slices=sum(count.allocatable for count in counts) if counts else None,
        used_slices=None if used is None else int(used),
        applied=group.applied is not None,
        progress=progress,
        nodes=nodes,
    )


def _node_status(view: NodeView, pool: Pool | None, state: str | None) -> PoolNode:
    if pool and not pool.selector:
        # The nodes of an inventory's group each have their own wanted state.
        record = node_record(view.node)
        pool = record.pool if record and not record.is_undone else None
    drift, compared = [], False
    if pool and view.node:
        offer, now = offer_now(view, None), LabelsAndTaints.of_node(view.node)
        compared = not pool.sharing or bool(offer.replicas)
        if pool.sharing and compared and not pool.sharing.is_offered(offer):
            drift.append(f"wants {pool.sharing}")
        for line in pool.wanted.unlike(now).diff_from(now):
            drift.append(f"{'wants' if line.startswith('+') else 'has'} {line[2:]}")
    return PoolNode(
        name=view.name, sharing=describe_sharing(view), drift=tuple(drift), compared=compared, state=state
    )


def _progress(views: Sequence[NodeView]) -> tuple[PoolProgress | None, dict[str, str]]:
    """Return the pool's unfinished action, and the state of each node that it has reached."""
    rolls = {view.name: roll for view in views if (roll := roll_record(view.node))}
    if rolls:
        done = sum(not roll.is_unfinished for roll in rolls.values())
        total = min(max(roll.total for roll in rolls.values()), len(views))
        states: dict[str, str] = {
            name: roll.state if roll.is_unfinished else "rolled" for name, roll in rolls.items()
        }
        return PoolProgress(action="roll", done=done, total=total), states
    records: dict[str, NodeRecord] = {view.name: each for view in views if (each := node_record(view.node))}
    revision = max((record.revision for record in records.values()), default=0)
    records = {name: record for name, record in records.items() if record.revision == revision}
    is_rollback = any(record.is_undone for record in records.values())
    done = sum(record.state == ("rolled_back" if is_rollback else "applied") for record in records.values())
    planned = max((sum(record.totals.values()) for record in records.values()), default=0)
    total = len(records) if is_rollback else min(planned, len(views))
    is_over = not is_rollback and any(record.is_last for record in records.values())
    if done >= total or (is_over and done == len(records)):
        return None, {}
    states = {name: record.state.replace("_", " ") for name, record in records.items()}
    return PoolProgress(action="rollback" if is_rollback else "apply", done=done, total=total), states
