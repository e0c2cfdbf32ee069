"""Finds who grew and who suffered in an incident."""

from collections.abc import Iterator, Sequence
from operator import attrgetter
from statistics import quantiles
from typing import Literal

from msgspec.structs import replace

from gputop.advice.incident.charts import Chart, gpus_over_time, pods_over_time
from gputop.model.base import Record
from gputop.model.fleet import FleetEvent
from gputop.model.fleet_events import pressure_events
from gputop.model.snapshot import NodeSnapshot
from gputop.render.events import event_text
from gputop.render.notes import FAR_BELOW
from gputop.util.units import MIB

MAX_GROWERS = 5
_LEAST_GROWTH_RATIO = 0.05
_LEAST_GROWTH_BYTES = 256 * MIB
_LEAST_SLOW_READINGS = 3
_REMOVALS = ("Evicted", "Deleted")

HarmKind = Literal["oom", "vram", "xid", "full", "saturation", "frame_rate", "evicted"]


class Grower(Record, frozen=True, kw_only=True):
    """A pod's largest rise in VRAM on one GPU. The times are Unix seconds."""

    pod: str
    gpu: str
    from_bytes: int
    from_at: float
    to_bytes: int
    to_at: float
    arrived: bool
    """It was not on the GPU before `from_at`, so all that it came with counts as growth."""
    budget_bytes: int | None

    @property
    def grown_bytes(self) -> int:
        return self.to_bytes - (0 if self.arrived else self.from_bytes)


class Harm(Record, frozen=True, kw_only=True):
    """The first time that one kind of harm came to a pod."""

    pod: str
    kind: HarmKind
    at: float | None
    message: str


def find_growers(
    charts: Sequence[Chart], times: Sequence[int], readings: Sequence[NodeSnapshot | None]
) -> list[Grower]:
    """Return the pods whose VRAM rose by at least a twentieth of their GPU, the largest rise first."""
    budgets = {
        (gpu.uuid, use.key): use.memory_budget_bytes
        for snapshot in readings
        if snapshot
        for gpu in snapshot.gpus
        for use in gpu.pods
    }
    growers = []
    for chart in (chart for chart in charts if chart.metric == "memory_used_bytes"):
        first_read = next(point for point, total in enumerate(chart.total) if total is not None)
        for key, values in chart.pods.items():
            # At 0 it has no process, and a restart to its usual size is no growth.
            if not (points := [(int(value), point) for point, value in enumerate(values) if value]):
                continue
            has_arrived = points[0][1] > first_read
            low, high = (points[0], _first_peak(points)) if has_arrived else _largest_rise(points)
            grower = Grower(
                pod=key,
                gpu=chart.gpu,
                from_bytes=low[0],
                from_at=times[low[1]],
                to_bytes=high[0],
                to_at=times[high[1]],
                arrived=has_arrived,
                budget_bytes=budgets[chart.uuid, key],
            )
            if grower.grown_bytes >= max(_LEAST_GROWTH_RATIO * chart.limit, _LEAST_GROWTH_BYTES):
                growers.append(grower)
    return sorted(growers, key=lambda grower: -grower.grown_bytes)[:MAX_GROWERS]


_Point = tuple[int, int]
"""A size, and the number of its reading."""


def _first_peak(points: Sequence[_Point]) -> _Point:
    return max(points, key=lambda point: point[0])


def _largest_rise(points: Sequence[_Point]) -> tuple[_Point, _Point]:
    lowest, best = points[0], (points[0], points[0])
    for point in points:
        lowest = point if point[0] <= lowest[0] else lowest
        if point[0] - lowest[0] > best[1][0] - best[0][0]:
            best = lowest, point
    return best


def find_harms(
    events: Sequence[FleetEvent],
    growers: Sequence[Grower],
    times: Sequence[int],
    readings: Sequence[NodeSnapshot | None],
) -> list[Harm]:
    """Return each pod's first harm of each kind. A pod that lost its work comes before its neighbours."""
    harms = [
        *(
            harm
            for event in (*events, *_later_pressure(times, readings))
            for harm in _harms_of(event, growers)
        ),
        *_slow_streams(times, readings),
    ]
    firsts = {(harm.pod, harm.kind): harm for harm in reversed(harms)}
    return sorted(
        firsts.values(),
        key=lambda harm: (harm.kind not in ("oom", "vram", "evicted"), harm.at or 0, harm.pod),
    )


def _later_pressure(times: Sequence[int], readings: Sequence[NodeSnapshot | None]) -> Iterator[FleetEvent]:
    """Yield each reading of a full or saturated GPU as an event, for the pods that came after the start."""
    for at, snapshot in zip(times, readings, strict=True):
        for gpu in snapshot.gpus if snapshot else ():
            pods = tuple(use.key for use in gpu.pods)
            yield from (replace(event, at=at, pods=pods) for event in pressure_events("", gpu, at))


def _harms_of(event: FleetEvent, growers: Sequence[Grower]) -> Iterator[Harm]:
    if event.kind == "oom" or event.kind == "vram":
        yield Harm(pod=event.pod, kind=event.kind, at=event.at, message=f"Its {event_text(event)}")
    elif event.kind == "action" and event.name in _REMOVALS and event.pod:
        yield Harm(pod=event.pod, kind="evicted", at=event.at, message=event.message)
    elif event.kind == "xid":
        message = f"It was on the GPU at {event.message}"
        yield from (Harm(pod=pod, kind="xid", at=event.at, message=message) for pod in event.pods)
    elif event.kind == "full" or event.kind == "saturation":
        on_gpu = (grower.pod for grower in growers if event.subject.endswith(f" {grower.gpu}"))
        cause = next(on_gpu, None) if event.kind == "full" else None
        message = "Its GPU's VRAM was full" if event.kind == "full" else "Its GPU's compute was saturated"
        yield from (
            Harm(pod=pod, kind=event.kind, at=event.at, message=message) for pod in event.pods if pod != cause
        )


def _slow_streams(times: Sequence[int], readings: Sequence[NodeSnapshot | None]) -> Iterator[Harm]:
    """Yield the streams that fell far below their own usual frame rate. A still screen, at 0, is not slow."""
    for gpus in gpus_over_time(readings):
        for key, values in pods_over_time(gpus, attrgetter("encoder_fps")).items():
            rates = [(rate, at) for rate, at in zip(values, times, strict=True) if rate]
            if len(rates) <= _LEAST_SLOW_READINGS:
                continue
            usual = quantiles((rate for rate, _ in rates), method="inclusive")[2]
            if len(slow := [each for each in rates if each[0] < FAR_BELOW * usual]) >= _LEAST_SLOW_READINGS:
                message = f"Its frame rate fell from {usual:.0f} to as low as {min(slow)[0]:.0f} a second"
                yield Harm(pod=key, kind="frame_rate", at=slow[0][1], message=message)
