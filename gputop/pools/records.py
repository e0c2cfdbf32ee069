"""The annotations in which `apply` and `roll` keep their progress, so that any machine can resume or undo."""

import hashlib
from datetime import datetime
from typing import Any, Literal, TypeVar

import msgspec

from gputop.model.base import Record
from gputop.model.k8s.objects import KubeObject, Node
from gputop.pools.labels_and_taints import LabelsAndTaints
from gputop.pools.pool import Pool

T = TypeVar("T")

APPLY_ANNOTATION = "gputop.io/apply"
ROLL_ANNOTATION = "gputop.io/roll"


class ApplyRecord(Record, frozen=True, kw_only=True):
    """What the records on nodes and on other objects have in common."""

    version: Literal[1] = 1
    revision: int
    """Counts the applies of the cluster. One that is resumed keeps its number and its digest."""
    digest: str
    """Of the pools that were applied."""
    by: str
    at: datetime
    state: Literal["applying", "applied", "rolling_back", "rolled_back"]
    totals: dict[str, int]
    """How many nodes the revision changes, for each pool that this object was changed for."""

    @property
    def is_unfinished(self) -> bool:
        return self.state in ("applying", "rolling_back")

    @property
    def identity(self) -> tuple[int, str]:
        """Two applies that were previewed at the same time have the same number."""
        return self.revision, self.digest

    @property
    def is_undone(self) -> bool:
        return self.state in ("rolling_back", "rolled_back")


class NodeRecord(ApplyRecord, frozen=True, kw_only=True):
    """The last apply that changed a node."""

    pool: Pool
    previous: LabelsAndTaints
    written: LabelsAndTaints
    gpus: int | None = None
    """How many GPUs its plugin offered before the change. A node in mid-change does not tell."""
    labels_follow: bool = False
    """Whether GPU Feature Discovery's labels agreed with the plugin before the change."""
    is_last: bool = False
    """It was the last node of its pool to finish."""
    cordoned_by: str = ""
    """The id of the run that cordons the node for this work. Empty if someone else had cordoned it."""


class FieldChange(Record, frozen=True, kw_only=True):
    """One field of an object, before and after. None stands for a field that is not set."""

    path: tuple[str, ...]
    old: Any
    new: Any


class ObjectRecord(ApplyRecord, frozen=True, kw_only=True):
    """The last apply that changed a ConfigMap, a ClusterPolicy or a MachineSet."""

    fields: tuple[FieldChange, ...]
    created: bool = False


class RollRecord(Record, frozen=True, kw_only=True):
    """How far a roll has got with a node. It is removed when the whole roll has finished."""

    version: Literal[1] = 1
    selector: str
    nodes_digest: str
    """Of the names of the roll's nodes."""
    command_digest: str
    """The command itself may hold a secret."""
    total: int
    by: str
    at: datetime
    state: Literal["draining", "running", "waiting", "rolled", "last"]
    """`last` is on the node that finished the roll, and is removed after the others' records."""
    boot_id: str = ""
    """From before the command."""
    capacity: dict[str, int] = {}
    """The GPU resources that must come back."""
    gpus: int = 0
    """How many GPUs had readings before the command."""
    cordoned_by: str = ""
    """The id of the run that cordons the node for this work. Empty if someone else had cordoned it."""

    @property
    def is_unfinished(self) -> bool:
        return self.state in ("draining", "running", "waiting")


def node_record(node: Node | None) -> NodeRecord | None:
    return _decode(node, APPLY_ANNOTATION, NodeRecord)


def object_record(obj: KubeObject | None) -> ObjectRecord | None:
    return _decode(obj, APPLY_ANNOTATION, ObjectRecord)


def roll_record(node: Node | None) -> RollRecord | None:
    return _decode(node, ROLL_ANNOTATION, RollRecord)


def _decode(obj: KubeObject | None, annotation: str, type: type[T]) -> T | None:
    if obj is None or annotation not in obj.metadata.annotations:
        return None
    try:
        return msgspec.json.decode(obj.metadata.annotations[annotation], type=type)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None


def encode(record: Record) -> str:
    return msgspec.json.encode(record).decode()


def digest_of(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:16]
