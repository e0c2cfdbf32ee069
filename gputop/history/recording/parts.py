"""The parts into which a moment is divided, so that only those that changed are stored again.

These types are the file's format. A new field needs a default, and anything more a new format version.
"""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from msgspec.structs import replace

from gputop.history.recording.redact import redact_error, redact_node, redact_pod
from gputop.model.alerts import Alert
from gputop.model.base import Record
from gputop.model.feed_capabilities import FeedCapabilities
from gputop.model.fleet import Fleet, FleetEvent, NodeView, PendingPod, RebuiltNode
from gputop.model.k8s.objects import Node, Pod
from gputop.model.snapshot import NodeSnapshot, Verdict

PartKind = Literal["cluster", "alerts", "events", "objects", "reading"]


class Subject(NamedTuple):
    """What a part is about. `node` is empty for the whole cluster, and for the pods that have no node."""

    kind: PartKind
    node: str = ""


class ClusterPart(Record, frozen=True, kw_only=True):
    """The fields of `Fleet` that belong to no node. `targets` has only the OOM and scheduling verdicts."""

    context: str = ""
    demo: bool = False
    feed: str = ""
    connected: bool = True
    pods_complete: bool = True
    pending: tuple[PendingPod, ...] = ()
    targets: tuple[Verdict, ...] = ()
    notices: tuple[str, ...] = ()


class AlertsPart(Record, frozen=True, kw_only=True):
    """The firing alerts, or why they were unknown."""

    alerts: tuple[Alert, ...] | None = None
    alerts_error: str = ""


class EventsPart(Record, frozen=True, kw_only=True):
    """The events that `status` listed."""

    events: tuple[FleetEvent, ...] = ()


class ObjectsPart(Record, frozen=True, kw_only=True):
    """The fields of `NodeView` that come from the API server."""

    node: Node | None = None
    pods: tuple[Pod, ...] = ()
    pods_complete: bool = True
    rebuilt: RebuiltNode | None = None

    def redacted(self) -> "ObjectsPart":
        return replace(
            self, node=self.node and redact_node(self.node), pods=tuple(map(redact_pod, self.pods))
        )


class ReadingPart(Record, frozen=True, kw_only=True):
    """The fields of `NodeView` that come from a feed. In the file, `read_at` is a Unix time."""

    snapshot: NodeSnapshot | None = None
    feed: str = ""
    declared_capabilities: FeedCapabilities | None = None
    read_at: float | None = None
    stale: bool = False
    foreign: bool = False
    error: str = ""


Part = ClusterPart | AlertsPart | EventsPart | ObjectsPart | ReadingPart
PART_TYPES: dict[PartKind, type[Part]] = {
    "cluster": ClusterPart,
    "alerts": AlertsPart,
    "events": EventsPart,
    "objects": ObjectsPart,
    "reading": ReadingPart,
}


def _part(kind: PartKind, source: Fleet | NodeView, **changed: Any) -> Part:
    fields = {name: getattr(source, name) for name in PART_TYPES[kind].__struct_fields__}
    return PART_TYPES[kind](**fields | changed)


def parts_of(fleet: Fleet) -> Iterator[tuple[Subject, Part]]:
    """Divide a moment. Nodes without a GPU are left out, and so are unscheduled pods that want none."""
    yield (
        Subject("cluster"),
        _part("cluster", fleet, targets=(fleet.target("oom"), fleet.target("scheduling"))),
    )
    yield Subject("alerts"), _part("alerts", fleet)
    yield Subject("events"), _part("events", fleet)
    yield Subject("objects"), ObjectsPart(pods=tuple(pod for pod in fleet.unbound if pod.wants_gpu))
    for view in fleet.nodes:
        yield Subject("objects", view.name), _part("objects", view)
        yield Subject("reading", view.name), _part("reading", view)


def as_stored(part: Part, fleet: Fleet) -> Part:
    """Return a part as it goes into the file: without secrets, and with no time of this process's own."""
    if isinstance(part, ObjectsPart):
        return part.redacted()
    if isinstance(part, ClusterPart):
        return replace(part, notices=tuple(map(redact_error, part.notices)))
    if isinstance(part, AlertsPart):
        return replace(part, alerts_error=redact_error(part.alerts_error))
    if isinstance(part, ReadingPart):
        read_at = None if part.read_at is None else part.read_at - fleet.monotonic + fleet.now
        return replace(part, read_at=read_at, error=redact_error(part.error))
    return part
