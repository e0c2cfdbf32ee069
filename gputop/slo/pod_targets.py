"""The two targets that need only pods: OOM kills and scheduling latency. Times are Unix seconds."""

import math
from collections import deque
from collections.abc import Sequence

from gputop.model.fleet import PendingPod
from gputop.model.k8s.objects import Pod
from gputop.model.settings import OomTarget, SchedulingTarget
from gputop.model.snapshot import Offender, OomKill, TargetState, Verdict
from gputop.util.text import plural, printable
from gputop.util.units import format_duration

MAX_OFFENDERS = 200


class WatchCoverage:
    """How much of a trailing window was watched."""

    def __init__(self) -> None:
        self._spells: deque[list[float]] = deque(maxlen=1000)
        self._watching = False

    def mark(self, now: float, watching: bool) -> None:
        """`now` comes from a clock that does not jump."""
        if watching and self._watching:
            self._spells[-1][1] = now
        elif watching:
            self._spells.append([now, now])
        self._watching = watching

    def seconds(self, now: float, window: float) -> float:
        return round(sum(max(end - max(start, now - window), 0) for start, end in self._spells), 3)


class OomTracker:
    """OOM kills of GPU pods. A pod's status repeats a kill for long, so each container id counts once."""

    def __init__(self, target: OomTarget) -> None:
        self._target = target
        self._kills: dict[str, OomKill] = {}

    def observe(self, pod: Pod, now: float) -> list[OomKill]:
        """Return the kills inside the window that this pod shows for the first time."""
        new = []
        for status in pod.all_statuses():
            for ended in (status.last_state.terminated, status.state.terminated):
                if ended is None or ended.reason != "OOMKilled":
                    continue
                at = ended.finished_at.timestamp() if ended.finished_at else now
                key = ended.container_id or f"{pod.uid}/{status.name}/{ended.finished_at}"
                if key not in self._kills and at > now - self._target.window:
                    self._kills[key] = OomKill(
                        namespace=pod.namespace,
                        pod=pod.name,
                        container=status.name,
                        node=pod.spec.node_name,
                        at=at,
                    )
                    new.append(self._kills[key])
        return new

    def kills(self, now: float) -> list[OomKill]:
        self._kills = {key: kill for key, kill in self._kills.items() if kill.at > now - self._target.window}
        return sorted(self._kills.values(), key=lambda kill: -kill.at)

    def verdict(self, now: float, covered_seconds: float) -> Verdict:
        kills, target = self.kills(now), self._target
        # A watch's reconnections cost moments, which must not keep the target unknown for a day.
        whole = covered_seconds >= 0.99 * target.window
        state: TargetState = "missed" if len(kills) > target.max else "met" if whole else "unknown"
        return Verdict(
            name="oom",
            state=state,
            value=len(kills),
            max=target.max,
            window_seconds=target.window,
            covered_seconds=covered_seconds,
            summary=oom_summary(len(kills), state, covered_seconds),
            detail=f"{plural(len(kills), 'OOM kill')} of GPU pods; watched "
            f"{format_duration(covered_seconds)} "
            f"of the last {format_duration(target.window)}",
            offenders=oom_offenders(kills, now),
        )


def oom_summary(kills: float, state: TargetState, covered_seconds: float) -> str:
    return f"{kills:g} in {format_duration(covered_seconds)}" if state == "unknown" else f"{kills:g}"


def scheduling_summary(seconds: float | None) -> str:
    return "no waits" if seconds is None else format_duration(seconds)


def oom_offenders(kills: Sequence[OomKill], now: float) -> tuple[Offender, ...]:
    return tuple(
        Offender(
            subject=f"{kill.namespace}/{kill.pod}",
            detail=f"container {kill.container} killed {format_duration(max(now - kill.at, 0))} ago",
            node=kill.node,
        )
        for kill in kills[:MAX_OFFENDERS]
    )


class SchedulingTracker:
    """How long GPU pods wait for a node. The API's timestamps are whole seconds, and so are these."""

    def __init__(self, target: SchedulingTarget) -> None:
        self._target = target
        self._waiting: dict[str, Pod] = {}
        self._ungated: dict[str, int] = {}
        self._settled: set[str] = set()
        self._latencies: list[tuple[float, int, str, str]] = []  # bound at, seconds, pod, node

    def observe(self, pod: Pod, now: float) -> tuple[float, int] | None:
        """Return when the pod was bound and how long it waited, the first time that it is seen bound."""
        if pod.uid in self._settled or pod.mirror:
            return None
        before = self._waiting.pop(pod.uid, None)
        if before is not None and before.spec.scheduling_gates and not pod.spec.scheduling_gates:
            self._ungated[pod.uid] = int(now)
        if not pod.spec.node_name:
            if not pod.finished and not pod.terminating:
                self._waiting[pod.uid] = pod
            return None
        self._settled.add(pod.uid)
        start, bound = self._start(pod), pod.condition("PodScheduled")
        self._ungated.pop(pod.uid, None)
        # Binding sets the node and the condition together. A pod without it was created with its node.
        if start is None or bound is None or bound.status != "True" or bound.last_transition_time is None:
            return None
        at = bound.last_transition_time.timestamp()
        seconds = max(int(at - start), 0)
        if at > now - self._target.window:
            self._latencies.append((at, seconds, pod.key, pod.spec.node_name))
        return at, seconds

    def forget(self, pod: Pod) -> None:
        self._waiting.pop(pod.uid, None)
        self._ungated.pop(pod.uid, None)
        self._settled.discard(pod.uid)

    def _start(self, pod: Pod) -> float | None:
        created = pod.metadata.creation_timestamp
        return self._ungated.get(pod.uid) or (created.timestamp() if created else None)

    def waiting(self, now: float) -> list[PendingPod]:
        """Longest first."""
        pods = []
        for pod in self._waiting.values():
            start, condition = self._start(pod), pod.condition("PodScheduled")
            reason = (condition.message or condition.reason) if condition else ""
            pods.append(
                PendingPod(
                    namespace=pod.namespace,
                    name=pod.name,
                    uid=pod.uid,
                    waiting_seconds=None if start is None else max(int(now - start), 0),
                    reason=printable(reason) or "not yet tried by the scheduler",
                    requests=pod.gpu_requests,
                    gated=bool(pod.spec.scheduling_gates),
                )
            )
        return sorted(pods, key=lambda pod: (-(pod.waiting_seconds or 0), pod.key))

    def verdict(self, now: float, covered_seconds: float) -> Verdict:
        target = self._target
        self._latencies = [entry for entry in self._latencies if entry[0] > now - target.window]
        ranked = sorted(self._latencies, key=lambda entry: entry[1])
        p95 = ranked[math.ceil(0.95 * len(ranked)) - 1][1] if ranked else None
        waits = [(pod.waiting_seconds or 0, pod) for pod in self.waiting(now) if not pod.gated]
        longest = waits[0][0] if waits else None
        value = max((figure for figure in (p95, longest) if figure is not None), default=None)
        offenders = [
            Offender(subject=pod.key, detail=f"waiting {format_duration(seconds)}: {pod.reason}")
            for seconds, pod in waits[:MAX_OFFENDERS]
            if seconds > target.max
        ] + [
            Offender(subject=key, detail=f"waited {format_duration(seconds)}", node=node)
            for _, seconds, key, node in reversed(ranked[-MAX_OFFENDERS:])
            if seconds > target.max
        ]
        placed = (
            f"p95 {format_duration(p95)} over {plural(len(ranked), 'pod')}"
            if ranked
            else "no GPU pod was placed"
        )
        return Verdict(
            name="scheduling",
            state="missed" if (value or 0) > target.max else "met",
            value=value,
            max=target.max,
            window_seconds=target.window,
            covered_seconds=covered_seconds,
            summary=scheduling_summary(value),
            detail=f"{placed} in the last {format_duration(target.window)}; {len(waits)} waiting",
            offenders=tuple(offenders[:MAX_OFFENDERS]),
        )
