"""How large a session is, and how much data says so."""

import math
from collections.abc import Iterable, Iterator, Sequence

from gputop.feeds.prometheus.sessions import SessionUsage
from gputop.model.base import Record
from gputop.model.fleet import NodeView
from gputop.render.pod_rows import pod_rows
from gputop.util.text import plural
from gputop.util.units import format_duration

THIN_PODS = 5
THIN_SECONDS = 86400


class SessionSize(Record, frozen=True, kw_only=True):
    """The p95 over the sessions."""

    memory_bytes: float | None = None
    encoder_ratio: float | None = None
    encoder_sessions: int | None = None
    pods: int = 0
    pod_seconds: float = 0
    longest_seconds: float = 0

    @property
    def basis(self) -> str:
        if not self.pods:
            return "no pod measured"
        data = (
            f"{self.pod_seconds / 3600:.0f} pod-hours"
            if self.pod_seconds >= 3600
            else format_duration(self.pod_seconds)
        )
        return f"{plural(self.pods, 'pod')}, {data if self.pod_seconds else 'one reading'}"

    @property
    def thin(self) -> bool:
        return self.pods < THIN_PODS or self.longest_seconds < THIN_SECONDS


def p95(values: Iterable[float | None]) -> float | None:
    ranked = sorted(value for value in values if value is not None)
    return ranked[math.ceil(0.95 * len(ranked)) - 1] if ranked else None


def size_of(sessions: Sequence[SessionUsage]) -> SessionSize:
    streams = p95(one.encoder_sessions for one in sessions)
    return SessionSize(
        # Pods that have yet to touch the card say nothing of how much they will take.
        memory_bytes=p95(one.memory_bytes for one in sessions) or None,
        encoder_ratio=p95(one.encoder_ratio for one in sessions),
        encoder_sessions=None if streams is None else math.ceil(streams),
        pods=len({(one.namespace, one.pod) for one in sessions}),
        pod_seconds=sum(one.seconds for one in sessions),
        longest_seconds=max((one.seconds for one in sessions), default=0),
    )


def present_sessions(views: Iterable[NodeView]) -> Iterator[SessionUsage]:
    for view in views:
        for _, gpu, use, pod in pod_rows(view) if view.gpus else ():
            if gpu is not None and use.holds_slice and use.memory_used_bytes is not None:
                workload = pod.workload[1] if pod else use.workload
                figures = use.memory_used_bytes, use.encoder_utilization_ratio, use.encoder_sessions
                yield SessionUsage(gpu.uuid, use.namespace, use.name, workload, *figures)
