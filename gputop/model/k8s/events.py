"""Kubernetes Events, in the shape of either API group that serves them."""

from datetime import datetime

from gputop.model.base import Wire
from gputop.model.k8s.objects import KubeObject


class ObjectReference(Wire, frozen=True):
    """The object that an Event is about."""

    kind: str = ""
    name: str = ""
    uid: str = ""


class EventSource(Wire, frozen=True):
    """An Event's `source`."""

    component: str = ""
    host: str = ""


class EventSeries(Wire, frozen=True):
    """An Event's `series`, which is set once it repeats."""

    count: int = 0
    last_observed_time: datetime | None = None


class Event(KubeObject, frozen=True):
    """An Event of `v1` or of `events.k8s.io/v1`, which has other names for the same fields."""

    type: str = ""
    """`Normal` or `Warning`."""
    reason: str = ""
    count: int | None = None
    involved_object: ObjectReference | None = None
    regarding: ObjectReference = ObjectReference()
    message: str = ""
    note: str = ""
    source: EventSource = EventSource()
    deprecated_source: EventSource = EventSource()
    reporting_component: str = ""
    reporting_controller: str = ""
    last_timestamp: datetime | None = None
    deprecated_last_timestamp: datetime | None = None
    event_time: datetime | None = None
    series: EventSeries | None = None

    @property
    def subject(self) -> ObjectReference:
        return self.involved_object or self.regarding

    @property
    def text(self) -> str:
        return self.message or self.note

    @property
    def reporter(self) -> str:
        return (
            self.source.component
            or self.deprecated_source.component
            or self.reporting_component
            or self.reporting_controller
        )

    @property
    def last_seen(self) -> float | None:
        """Unix seconds."""
        at = (
            (self.series.last_observed_time if self.series else None)
            or self.last_timestamp
            or self.deprecated_last_timestamp
            or self.event_time
            or self.metadata.creation_timestamp
        )
        return at.timestamp() if at else None

    @property
    def times_seen(self) -> int:
        return (self.series.count if self.series else self.count) or 1

    def is_about(self, kind: str, obj: KubeObject) -> bool:
        """False for an Event about an earlier object of the same name, which outlives that object."""
        subject = self.subject
        # The kubelet gives its node's name as the UID.
        return (subject.kind, subject.name) == (kind, obj.name) and subject.uid in ("", obj.uid, obj.name)
