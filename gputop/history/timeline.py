"""Turns successive moments of the fleet into events, and merges events from several sources."""

from collections.abc import Hashable, Iterable, Iterator

from msgspec.structs import replace

from gputop.model.fleet import EventKind, Fleet, FleetEvent, NodeView
from gputop.model.fleet_events import (
    REMOVING_KINDS,
    alert_event,
    cordon_event,
    pressure_events,
    schedulable_event,
    with_pods,
)
from gputop.model.k8s.cordon import cordon_record

REPEAT_SECONDS = 600
"""An event that recurs within this time, such as the kill of a pod in a crash loop, is listed once."""
_SAME_SECONDS = 15
"""Two sources may time one event this differently."""
_UNATTRIBUTED_SECONDS = 120
"""How long after a cordon's Event a node's state may first show it."""
_OPPOSITES = {
    "Cordoned": "Uncordoned",
    "Uncordoned": "Cordoned",
    "Suspended": "Resumed",
    "Resumed": "Suspended",
}
"""Two actions with their opposite between them are never one."""


class EventTracker:
    """A follower of the fleet that reports each event once, with the pods that were there at the time."""

    def __init__(self) -> None:
        self._nodes: tuple[NodeView, ...] = ()
        self._readings: dict[str, tuple[NodeView, float | None]] = {}
        """Each node's last view, and the Unix time of its reading."""
        self._listed: set[Hashable] = set()
        self._firing: set[Hashable] = set()
        self._spells: dict[str, dict[tuple[EventKind, str], float]] = {}
        """By node, kind and GPU, the start of each spell of pressure that is going on."""

    def observe(self, fleet: Fleet) -> list[FleetEvent]:
        """Return the events that this moment shows for the first time."""
        before, changes = self._readings, []
        if fleet.nodes is not self._nodes:
            self._nodes = fleet.nodes
            self._readings = readings = {}
            for view in fleet.nodes:
                earlier = before.get(view.name)
                if earlier and earlier[0] is view:
                    readings[view.name] = earlier
                else:
                    readings[view.name] = self._dated(view, fleet)
                    changes += [
                        *self._pressure(view),
                        *_cordons(earlier[0] if earlier else None, view, fleet.now),
                    ]
            for name in before.keys() - readings.keys():
                self._spells.pop(name, None)

        def placed(event: FleetEvent) -> FleetEvent:
            view, read_at = self._readings.get(event.node, (None, None))
            is_later = read_at is None or read_at > (event.at or 0)
            if is_later and event.kind in REMOVING_KINDS:
                view, read_at = before.get(event.node, (view, read_at))
            return with_pods(event, view, read_at)

        return [placed(event) for event in (*self._newly_listed(fleet), *changes, *self._new_alerts(fleet))]

    def _dated(self, view: NodeView, fleet: Fleet) -> tuple[NodeView, float | None]:
        age = fleet.age_of(view)
        return view, None if age is None else fleet.now - age

    def _newly_listed(self, fleet: Fleet) -> list[FleetEvent]:
        listed = {(event.kind, event.subject, event.name, event.at): event for event in fleet.events}
        new = [event for key, event in listed.items() if key not in self._listed]
        self._listed = set(listed)
        return new

    def _new_alerts(self, fleet: Fleet) -> list[FleetEvent]:
        if fleet.alerts is None:
            return []
        firing = {(alert.name, frozenset(alert.labels.items())): alert for alert in fleet.alerts}
        new = [alert_event(alert, fleet.now) for key, alert in firing.items() if key not in self._firing]
        self._firing = set(firing)
        return new

    def _pressure(self, view: NodeView) -> Iterator[FleetEvent]:
        read_at = self._readings[view.name][1]
        if read_at is None or not view.gpus:
            return
        earlier, spells = self._spells.get(view.name, {}), {}
        for event in (event for gpu in view.gpus for event in pressure_events(view.name, gpu, read_at)):
            key = event.kind, event.card
            spells[key] = event.at or 0
            if abs(spells[key] - earlier.get(key, 0)) > _SAME_SECONDS:
                yield event
        self._spells[view.name] = spells


def _cordons(earlier: NodeView | None, view: NodeView, now: float) -> Iterator[FleetEvent]:
    was = earlier.schedulable if earlier else None
    if view.node is None or was == view.schedulable:
        return
    if record := cordon_record(view.node):
        yield cordon_event(view.name, record)
    elif was is not None:
        yield schedulable_event(now, view.name, schedulable=not was)


def merge_events(events: Iterable[FleetEvent]) -> list[FleetEvent]:
    """Return the events oldest first, with each duplicate and each repeat folded into its first."""
    merged: list[FleetEvent] = []
    places: dict[Hashable, int] = {}
    for event in sorted(events, key=lambda event: (event.at or 0, event.subject)):
        key = event.kind, event.subject, event.name, event.message if event.kind == "alert" else ""
        if key in places and (both := _folded(merged[places[key]], event)):
            merged[places[key]] = both
        else:
            places[key] = len(merged)
            merged.append(event)
            if event.kind == "action" and event.name in _OPPOSITES:
                places.pop((event.kind, event.subject, _OPPOSITES[event.name], ""), None)
    return list(_with_pods_of_their_xids(sorted(merged, key=lambda event: event.at or 0)))


def _with_pods_of_their_xids(oldest_first: Iterable[FleetEvent]) -> Iterator[FleetEvent]:
    """Give an XID's alert the pods of that XID. By the time that it fires, there may be others."""
    last_xids: dict[str, FleetEvent] = {}
    for event in oldest_first:
        if event.kind == "xid":
            last_xids[event.card] = event
        xid = last_xids.get(event.card) if event.name.startswith("GputopXid") else None
        if xid and (event.at or 0) - (xid.repeated_until or xid.at or 0) <= REPEAT_SECONDS:
            yield replace(event, pods=xid.pods, pods_complete=xid.pods_complete)
        else:
            yield event


def _folded(first: FleetEvent, later: FleetEvent) -> FleetEvent | None:
    """Return the one event that two of a kind and a subject make, or None if both are to be listed."""
    apart = (later.at or 0) - (first.at or 0)
    until = max(first.repeated_until or 0, later.repeated_until or 0) or None
    is_action = first.kind == "action"
    if is_action and first.by and later.by:
        is_same = apart <= _SAME_SECONDS and first.by == later.by
    else:
        is_same = apart <= (_UNATTRIBUTED_SECONDS if is_action else _SAME_SECONDS)
    has_other_pods = (
        first.kind == "xid" and first.pods_complete and later.pods_complete and first.pods != later.pods
    )
    if is_same and not (has_other_pods and apart > 1):
        better = max(first, later, key=lambda event: (event.by is not None, event.pods_complete))
        return replace(better, repeated_until=until)
    if (
        is_action
        or has_other_pods
        or (later.at or 0) - (first.repeated_until or first.at or 0) > REPEAT_SECONDS
    ):
        return None
    return replace(first, repeated_until=max(until or 0, later.at or 0))


def select_events(events: Iterable[FleetEvent], start: float, end: float, node: str = "") -> list[FleetEvent]:
    """Merge the events of a period, on one node if it is named. One without a time is in every period."""
    return merge_events(
        event
        for event in events
        if node in ("", event.node)
        and (event.at is None or (event.at <= end and start <= (event.repeated_until or event.at)))
    )
