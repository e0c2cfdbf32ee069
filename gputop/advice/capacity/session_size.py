"""Estimates the VRAM and encoder usage of a typical session."""

import math
from collections.abc import Iterable, Iterator, Sequence

from gputop.feeds.prometheus.session_usage import SessionUsage
from gputop.model.base import Record
from gputop.model.fleet import NodeView
from gputop.render.pod_rows import pod_rows
from gputop.util.text import plural
from gputop.util.units import format_duration

THIN_PODS = 5
THIN_SECONDS = 86400
_OUTLIER_FACTOR = 2
_LEAST_PEERS = 2
_P95_SKIPS_ONE = 20
"""Among fewer pods than this, the largest is the p95."""


class SessionSize(Record, frozen=True, kw_only=True):
    """The p95 usage of a set of sessions, and how much data it is based on."""

    memory_bytes: float | None = None
    encoder_ratio: float | None = None
    encoder_sessions: int | None = None
    pods: int = 0
    pod_seconds: float = 0
    longest_seconds: float = 0
    outliers: tuple[str, ...] = ()
    """The pods that are left out, since they leak or are far larger than all others."""

    @property
    def basis(self) -> str:
        """A description of the amount of data, such as `20 pods, 480 pod-hours`."""
        if not self.pods:
            return "no pod measured"
        if self.pod_seconds >= 3600:
            data = f"{self.pod_seconds / 3600:.0f} pod-hours"
        elif self.pod_seconds:
            data = format_duration(self.pod_seconds)
        else:
            data = "one reading"
        return f"{plural(self.pods, 'pod')}, {data}"

    @property
    def has_little_data(self) -> bool:
        """True if there are too few pods, or too short a history, to rely on."""
        return self.pods < THIN_PODS or self.longest_seconds < THIN_SECONDS


def p95(values: Iterable[float | None]) -> float | None:
    """Return the 95th percentile (nearest rank) of the known values, or None if there are none."""
    ranked = sorted(value for value in values if value is not None)
    return ranked[math.ceil(0.95 * len(ranked)) - 1] if ranked else None


def _outliers(sessions: Sequence[SessionUsage]) -> set[str]:
    """Return the pods that would set the size by themselves."""
    sizes: dict[str, float] = {}
    for session in sessions:
        sizes[_key(session)] = max(sizes.get(_key(session), 0), session.memory_bytes)
    runaways = {_key(session) for session in sessions if session.is_runaway}
    others = sorted((size, key) for key, size in sizes.items() if key not in runaways and size)
    if not others:
        return set()
    lone = set()
    if _LEAST_PEERS < len(others) < _P95_SKIPS_ONE and others[-1][0] > _OUTLIER_FACTOR * others[-2][0]:
        lone = {others.pop()[1]}
    return lone | {key for key in runaways if sizes[key] > others[-1][0]}


def _key(session: SessionUsage) -> str:
    return f"{session.namespace}/{session.pod}"


def size_of(sessions: Sequence[SessionUsage]) -> SessionSize:
    outliers = _outliers(sessions)
    sessions = [session for session in sessions if _key(session) not in outliers]
    streams = p95(session.encoder_sessions for session in sessions)
    return SessionSize(
        # Zero counts as unknown: pods that have not used the GPU yet do not show how much they will need.
        memory_bytes=p95(session.memory_bytes for session in sessions) or None,
        encoder_ratio=p95(session.encoder_ratio for session in sessions),
        encoder_sessions=None if streams is None else math.ceil(streams),
        pods=len({(session.namespace, session.pod) for session in sessions}),
        pod_seconds=sum(session.seconds for session in sessions),
        longest_seconds=max((session.seconds for session in sessions), default=0),
        outliers=tuple(sorted(outliers)),
    )


def present_sessions(views: Iterable[NodeView]) -> Iterator[SessionUsage]:
    """Yield the current usage of each pod that holds a slice and has a VRAM reading."""
    for view in views:
        if not view.gpus:
            continue
        for _, gpu, use, pod, _ in pod_rows(view):
            if gpu is not None and use.holds_slice and use.memory_used_bytes is not None:
                workload = pod.workload[1] if pod else use.workload
                usage = use.memory_used_bytes, use.encoder_utilization_ratio, use.encoder_sessions
                is_over = use.over_budget_bytes > 0 and use.budget_kind == "explicit"
                is_runaway = is_over or bool(use.memory_growth_bytes_per_second)
                yield SessionUsage(gpu.uuid, use.namespace, use.name, workload, *usage, is_runaway=is_runaway)
