"""The decisions of a roll: which nodes are left, which comes next, and when a node is back."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gputop.model.fleet import NodeView
from gputop.model.inventory import driver_changing, gpu_capacity
from gputop.model.k8s.objects import Node
from gputop.plan.drain import DrainPlan, uses_gpu
from gputop.pools.node_state import OPERATOR_AT_WORK, count_sessions
from gputop.pools.records import RollRecord, digest_of, roll_record
from gputop.util.text import plural


class Roll(NamedTuple):
    """The nodes of a roll, and the selector that found them, if one did."""

    nodes: Sequence[Node]
    selector: str = ""
    restart: bool = False

    @property
    def nodes_digest(self) -> str:
        return digest_of(sorted(node.name for node in self.nodes))

    def records(self, nodes: Iterable[Node] | None = None) -> dict[str, RollRecord]:
        """Return what an interrupted run of this roll has recorded on its nodes, or on these, by name."""
        if self.restart:
            return {}
        digest = self.nodes_digest
        return {
            node.name: record
            for node in (self.nodes if nodes is None else nodes)
            if (record := roll_record(node))
            and (record.nodes_digest == digest or (self.selector and record.selector == self.selector))
        }

    def last_node(self) -> Node:
        """Return the node whose record is removed last, once none remains."""
        records = self.records()
        return next(
            (node for node in self.nodes if node.name in records and records[node.name].state == "last"),
            self.nodes[0],
        )

    def remaining(self) -> list[Node]:
        records = self.records()
        if any(record.state == "last" for record in records.values()):
            return []
        return [node for node in self.nodes if node.name not in records or records[node.name].is_unfinished]


def is_begun(node: Node | None) -> bool:
    """Whether a roll, this one or another, has left the node unfinished."""
    record = roll_record(node)
    return record is not None and record.is_unfinished


def in_order(views: Iterable[NodeView]) -> list[NodeView]:
    """Return the nodes that are unfinished first, since they are out of service, and then the emptiest."""
    return sorted(views, key=lambda view: (not is_begun(view.node), count_sessions(view), view.name))


def lacks_room(plan: DrainPlan, view: NodeView) -> str:
    """Return why the node's sessions do not fit elsewhere, or nothing if they do."""
    misfits = [
        each for each in plan.outcomes if each.kind in ("pending", "harmed") and uses_gpu(each.pod, view)
    ]
    if not misfits:
        return ""
    example = f"{misfits[0].pod.key} {misfits[0].text}"
    sessions = plural(len(misfits), "session")
    return f"no room elsewhere for {sessions} (--allow-pending overrides that): {example}"


def has_rebooted(node: Node, record: RollRecord) -> bool:
    return node.status.node_info.boot_id not in ("", record.boot_id)


def not_back_because(node: Node, record: RollRecord, *, reboots: bool) -> str:
    """Return what the Node object lacks of what it had before the command, or nothing."""
    if reboots and not has_rebooted(node, record):
        return "it has not rebooted"
    if not node.ready:
        return "it is not Ready"
    for resource, count in record.capacity.items():
        if (allocatable := node.allocatable.get(resource, 0)) < count:
            return f"{allocatable} of its {count} {resource} are allocatable"
    return OPERATOR_AT_WORK if driver_changing(node) else ""


def gpus_not_back(view: NodeView, record: RollRecord) -> str:
    """Return what current readings show to be missing. Without readings, the slices have to tell."""
    working = sum(gpu.up and not gpu.silent for gpu in view.gpus)
    return (
        f"{working} of its {plural(record.gpus, 'GPU')} answer" if view.gpus and working < record.gpus else ""
    )


def slices_to_expect(node: Node) -> dict[str, int]:
    return {resource: count for resource, count in gpu_capacity(node).items() if count}
