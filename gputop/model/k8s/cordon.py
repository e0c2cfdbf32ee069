"""The annotation that records who cordoned a node, when and why. Kubernetes itself records none of this."""

from datetime import UTC, datetime

import msgspec

from gputop.model.base import Wire
from gputop.model.k8s.objects import Node
from gputop.util.text import printable

CORDON_ANNOTATION = "gputop.io/cordon"
CORDON_MANAGER = "gputop-cordon"
"""The field manager of our cordons. It loses `spec.unschedulable` when anyone else changes that field."""
GUARD_RUN = "guard"
"""The guard's id in `CordonRecord.drain`. A drain replaces it, and so takes the cordon over."""


class FaultRecord(Wire, frozen=True):
    """The node as it was when the guard cordoned it, by which the guard later tells a recovery."""

    kind: str = ""
    gpus: int = 0
    """How many GPUs must work again."""
    boot_id: str = ""
    xid_gpus: dict[str, float | None] = {}
    """The GPUs that had a hardware XID, by UUID, with the driver's energy counter in joules."""


class CordonRecord(Wire, frozen=True):
    """The content of the cordon annotation."""

    by: str
    at: datetime
    reason: str = ""
    drain: str = ""
    """The id of the last drain that relied on this cordon. Only that drain may undo it."""
    first_drain: str = ""
    """The id of the drain that made the cordon, once another has taken its place in `drain`."""
    fault: FaultRecord | None = None

    def encode(self) -> str:
        return msgspec.json.encode(self).decode()


def cordon_record(node: Node) -> CordonRecord | None:
    """Return the record of the node's current cordon, or None if gputop did not make it.

    `kubectl uncordon` leaves the annotation behind, so the field manager is checked too.
    """
    text = node.metadata.annotations.get(CORDON_ANNOTATION)
    if not text or not node.spec.unschedulable:
        return None
    managers = [entry.manager for entry in node.metadata.managed_fields]
    if managers and CORDON_MANAGER not in managers:
        return None
    try:
        return msgspec.json.decode(text, type=CordonRecord)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None


def guard_fault(node: Node) -> FaultRecord | None:
    """Return the fault for which the guard has cordoned the node, or None if the cordon is not its own."""
    record = cordon_record(node)
    return record.fault if record and record.drain == GUARD_RUN else None


def cordon_maker(node: Node) -> str:
    """Return the id of the drain, apply or roll that made the node's cordon, or nothing if none did."""
    record = cordon_record(node)
    return (record.first_drain or record.drain) if record else ""


def cordon_note(node: Node) -> str:
    """Describe the cordon, as in `by admin at 2026-03-01 09:30 UTC: new driver`. Empty without a record."""
    record = cordon_record(node)
    if record is None:
        return ""
    at = record.at.astimezone(UTC) if record.at.tzinfo and 1 < record.at.year < 9999 else record.at
    note = f"by {record.by} at {at:%Y-%m-%d %H:%M} UTC"
    return printable(f"{note}: {record.reason}" if record.reason else note)
