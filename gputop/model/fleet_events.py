"""Builds each kind of `FleetEvent`, so that an event reads the same from any source."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from gputop.model.alerts import Alert
from gputop.model.fleet import FleetEvent, NodeView, is_use_of
from gputop.model.k8s.controllers import Controller
from gputop.model.k8s.cordon import CordonRecord
from gputop.model.k8s.objects import Node, Pod
from gputop.model.readings import Xid
from gputop.model.severity import Severity
from gputop.model.snapshot import Gpu, OomKill, PodUse
from gputop.model.xids import xid_meaning
from gputop.util.text import name_list
from gputop.util.units import format_bytes

ACTION_REPORTER = "gputop"
"""The `source.component` of the Kubernetes Events that actions leave."""
GUARD_REPORTER = "gputop-guard"
"""That of the guard's Warning Events, which tell of no change."""
BY = ", by "
"""What stands before the user at the end of an action's message."""
SATURATED_SECONDS = 60
"""How long a GPU must stay saturated for that to be an event."""
NEAR_SECONDS = 90
"""A reading within this time of an event tells who was there. Prometheus may scrape only once a minute."""
REMOVING_KINDS = ("xid", "oom", "vram", "action")
"""The events that may remove pods by the reading that follows them."""
_LEAVING_SECONDS = 5

_MOST_NAMED = 8
_XID_KINDS = {
    "application": "application fault",
    "hardware": "hardware fault",
    "warning": "look into it",
    "info": "no action",
}


def node_of(about: Node | Pod | Controller) -> str:
    """Return the node that an action on this object concerns, or an empty string."""
    if isinstance(about, Controller):
        return ""
    return about.spec.node_name if isinstance(about, Pod) else about.name


def action_event(at: float | None, action: str, subject: str, node: str, message: str) -> FleetEvent:
    """`subject` is a node's name, a pod's `namespace/name`, or a workload's `namespace/kind/name`."""
    _, has_user, user = message.rpartition(BY)
    return FleetEvent(
        at=at,
        kind="action",
        subject=subject,
        message=message,
        node=node if subject.count("/") < 2 else "",
        name=action,
        pod=subject if subject.count("/") == 1 else "",
        by=user if has_user else None,
    )


def cordon_event(node: str, record: CordonRecord) -> FleetEvent:
    what = f"Cordoned ({record.reason})" if record.reason else "Cordoned"
    return action_event(record.at.timestamp(), "Cordoned", node, node, f"{what}{BY}{record.by}")


def schedulable_event(at: float, node: str, *, schedulable: bool) -> FleetEvent:
    """A cordon or an uncordon that only the node's state shows, such as one by kubectl."""
    action = "Uncordoned" if schedulable else "Cordoned"
    return action_event(at, action, node, node, f"{action}. No Event of gputop says who did it")


def kill_event(kill: OomKill, *, for_vram: bool) -> FleetEvent:
    what = "ran out of VRAM and exited" if for_vram else "was OOM killed (host memory, not VRAM)"
    pod = f"{kill.namespace}/{kill.pod}"
    return FleetEvent(
        at=kill.at,
        kind="vram" if for_vram else "oom",
        subject=pod,
        message=f"container {kill.container} {what}",
        node=kill.node,
        serious=True,
        name=kill.container,
        pod=pod,
    )


def alert_event(alert: Alert, at: float) -> FleetEvent:
    """`at` is when it was first seen firing, which is used if the time at which it began is unknown."""
    return FleetEvent(
        at=alert.since or at,
        kind="alert",
        subject=alert.subject,
        message=f"{alert.name}: {alert.summary}",
        node=alert.node,
        card=alert.labels.get("uuid", ""),
        serious=alert.severity == Severity.ERROR,
        name=alert.name,
        pod=alert.pod,
    )


def xid_event(node: str, gpu: Gpu, xid: Xid) -> FleetEvent:
    times = f", {xid.count} times" if (xid.count or 0) > 1 else ""
    return FleetEvent(
        at=xid.last_seen,
        kind="xid",
        subject=f"{node} {gpu.title}",
        message=f"XID {xid.code}{times}: {xid_meaning(xid.code)} ({_XID_KINDS[xid.kind]})",
        node=node,
        card=gpu.uuid,
        serious=xid.kind == "hardware",
        name=str(xid.code),
        pods=xid.pods,
        pods_complete=bool(xid.pods),
    )


def xid_events(view: NodeView, now: float) -> Iterator[FleetEvent]:
    """Yield the last occurrence of each XID in a node's reading, with the pods that were there then."""
    for gpu in view.last_gpus:
        yield from (with_pods(xid_event(view.name, gpu, xid), view, now) for xid in gpu.xids)


def pressure_events(node: str, gpu: Gpu, read_at: float) -> Iterator[FleetEvent]:
    """Yield the start of a GPU's being full or saturated at `read_at`. A pod on its own may do either."""
    about = FleetEvent(
        at=None, kind="full", subject=f"{node} {gpu.title}", message="", node=node, card=gpu.uuid
    )
    if gpu.nearly_full_seconds and not gpu.may_fill:
        message = "VRAM is full"
        if largest := max(gpu.pods, key=lambda use: use.memory_used_bytes or 0, default=None):
            message += (
                f"; {largest.key} uses {format_bytes(size)}" if (size := largest.memory_used_bytes) else ""
            )
        yield replace(about, at=read_at - gpu.nearly_full_seconds, message=message, serious=True)
    if (seconds := gpu.saturated_seconds or 0) >= SATURATED_SECONDS and len(gpu.pods) > 1:
        yield replace(about, at=read_at - seconds, kind="saturation", message="Compute is saturated")


def ongoing_pressure(view: NodeView, read_at: float) -> list[FleetEvent]:
    """Return the start of each GPU's being full or saturated in one reading, with its pods."""
    events = (event for gpu in view.gpus for event in pressure_events(view.name, gpu, read_at))
    return [with_pods(event, view, read_at) for event in events]


def with_pods(event: FleetEvent, view: NodeView | None, read_at: float | None) -> FleetEvent:
    """Add the pods that were there at the event's time, from a reading of the Unix time `read_at`.

    A reading from another time can only name the pods that are known to have started before the event.
    """
    if event.pods_complete or event.at is None:
        return event
    pods = {event.pod} - {""}
    if view is None or read_at is None or not view.last_gpus:
        return replace(event, pods=tuple(pods))
    is_near, at = abs(read_at - event.at) <= NEAR_SECONDS, event.at
    own = [gpu for gpu in view.last_gpus if gpu.uuid == event.card or _has(gpu.pods, event.pod)]
    for gpu in own or (() if event.card else view.last_gpus):
        xid = next((xid for xid in gpu.xids if event.kind == "xid" and str(xid.code) == event.name), None)
        for use in gpu.pods:
            started = _started_at(use, view)
            if (is_near if started is None else started <= at) and (xid is None or xid.concerns(use.mig)):
                pods.add(use.key)
    card = event.card or (own[0].uuid if len(own) == 1 else "")
    may_have_left = event.kind in REMOVING_KINDS and read_at > at + _LEAVING_SECONDS
    return replace(event, card=card, pods=tuple(sorted(pods)), pods_complete=is_near and not may_have_left)


def _has(uses: Iterable[PodUse], key: str) -> bool:
    return any(use.key == key for use in uses)


def _started_at(use: PodUse, view: NodeView) -> float | None:
    pod = next((pod for pod in view.pods if is_use_of(use, pod)), None)
    started = pod and (pod.status.start_time or pod.metadata.creation_timestamp)
    return started.timestamp() if started else None


def pods_phrase(event: FleetEvent) -> str:
    """Name the pods that were there at the time, and say so if there may have been others."""
    names = name_list(event.pods, _MOST_NAMED)
    if event.pods_complete:
        return names or "none"
    return f"{names}, and perhaps others" if names else "unknown"


def newest_first(events: Iterable[FleetEvent]) -> list[FleetEvent]:
    return sorted(events, key=lambda event: (-(event.at or 0), event.subject))


def concerns_namespace(event: FleetEvent, namespace: str | None) -> bool:
    """Return whether an event is about a pod of the namespace, or a node or GPU that may have had one."""
    if namespace is None or not (event.pod or event.pods_complete):
        return True
    return any(pod.startswith(f"{namespace}/") for pod in ([event.pod] if event.pod else event.pods))
