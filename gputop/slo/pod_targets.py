"""Judge the two targets that need only Pod objects: OOM kills and scheduling latency.

Times are Unix seconds.
"""

import heapq
import math
from collections import Counter, deque
from collections.abc import Sequence

from gputop.model.fleet import PendingPod
from gputop.model.k8s.crashes import ContainerExit, container_exits
from gputop.model.k8s.fractions import SCALING_NAMESPACES
from gputop.model.k8s.objects import Pod
from gputop.model.settings import OomTarget, SchedulingTarget
from gputop.model.snapshot import Offender, OomKill, TargetState, Verdict
from gputop.util.text import plural, printable
from gputop.util.units import format_ago, format_duration

MAX_OFFENDERS = 200


class WatchCoverage:
    """A record of when the pod watch was connected, to tell how much of a window it covered."""

    def __init__(self) -> None:
        self._periods: deque[list[float]] = deque(maxlen=1000)
        self._watching = False

    def mark(self, now: float, watching: bool) -> None:
        """Record whether the watch is connected at `now`, which comes from a monotonic clock."""
        if watching and self._watching:
            self._periods[-1][1] = now
        elif watching:
            self._periods.append([now, now])
        self._watching = watching

    def seconds(self, now: float, window: float) -> float:
        """How many of the last `window` seconds were watched."""
        return round(sum(max(end - max(start, now - window), 0) for start, end in self._periods), 3)


class KillTracker:
    """A record of one kind of kill of GPU pods' containers, within the OOM target's window."""

    def __init__(self, target: OomTarget) -> None:
        self._target = target
        self._kills: dict[str, OomKill] = {}

    def _add(self, key: str, pod: Pod, ended: ContainerExit, now: float) -> list[OomKill]:
        """Store an exit under a key, unless it is outside the window. Return what was stored."""
        at = now if ended.at is None else ended.at
        if at <= now - self._target.window:
            return []
        self._kills[key] = OomKill(
            namespace=pod.namespace, pod=pod.name, container=ended.status.name, node=pod.spec.node_name, at=at
        )
        return [self._kills[key]]

    def kills(self, now: float) -> list[OomKill]:
        """Return the kills inside the window, newest first, and forget the older ones."""
        self._kills = {key: kill for key, kill in self._kills.items() if kill.at > now - self._target.window}
        return sorted(self._kills.values(), key=lambda kill: -kill.at)


class VramKillTracker(KillTracker):
    """A record of the exits for lack of VRAM. They do not count against the OOM target.

    It keeps only each container's latest, since a crash loop has hundreds in a day.
    """

    def observe(self, pod: Pod, now: float) -> list[OomKill]:
        """Return the kills that this pod's termination messages show for the first time."""
        exits = (ended for ended in container_exits(pod) if ended.out_of_vram)
        return [kill for ended in exits for kill in self.record(pod, ended, now)]

    def record(self, pod: Pod, ended: ContainerExit, now: float) -> list[OomKill]:
        """Take an exit as a VRAM kill, and return it if it is new."""
        key = f"{pod.uid}/{ended.status.name}"
        if key in self._kills and (ended.at or 0) <= self._kills[key].at:
            return []
        return self._add(key, pod, ended, now)


class OomTracker(KillTracker):
    """A record of the OOM kills of GPU pods within the target's window.

    A pod's status keeps showing a kill for a long time, so each container ID counts once.
    """

    def observe(self, pod: Pod, now: float) -> list[OomKill]:
        """Return the kills inside the window that this pod shows for the first time."""
        new_kills = []
        for ended in container_exits(pod):
            if ended.ended.reason == "OOMKilled" and ended.key(pod) not in self._kills:
                new_kills += self._add(ended.key(pod), pod, ended, now)
        return new_kills

    def verdict(self, now: float, covered_seconds: float) -> Verdict:
        """Judge the OOM target. It is met only once almost all of the window has been watched."""
        kills, target = self.kills(now), self._target
        state: TargetState = "unknown"
        if len(kills) > target.max:
            state = "missed"
        elif is_fully_watched(covered_seconds, target.window):
            state = "met"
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


def is_fully_watched(covered_seconds: float, window_seconds: float) -> bool:
    """True if almost all of a window was watched."""
    # A watch's reconnections cost moments, which must not keep the target unknown for a day.
    return covered_seconds >= 0.99 * window_seconds


def oom_summary(kills: float, state: TargetState, covered_seconds: float) -> str:
    """The kill count for the header. While the verdict is unknown, it also says how long was watched."""
    return f"{kills:g} in {format_duration(covered_seconds)}" if state == "unknown" else f"{kills:g}"


def scheduling_summary(seconds: float | None) -> str:
    return "no waits" if seconds is None else format_duration(seconds)


def oom_offenders(kills: Sequence[OomKill], now: float) -> tuple[Offender, ...]:
    return tuple(
        Offender(
            subject=f"{kill.namespace}/{kill.pod}",
            detail=f"container {kill.container} killed {format_ago(kill.at, now)}",
            node=kill.node,
        )
        for kill in kills[:MAX_OFFENDERS]
    )


class _Latencies:
    """The scheduling latencies within a window. Only the pods that missed the target are kept by name."""

    def __init__(self, target: SchedulingTarget) -> None:
        self._target = target
        self._by_second: dict[float, Counter[int]] = {}
        """By the time of binding, how many pods waited for each number of seconds."""
        self._times: list[float] = []
        """The keys of `_by_second`, as a heap."""
        self.counts: Counter[int] = Counter()
        self.slow: list[tuple[float, int, str, str]] = []  # bound at, seconds, pod, node

    def add(self, at: float, seconds: int, pod: Pod) -> None:
        if at not in self._by_second:
            self._by_second[at] = Counter()
            heapq.heappush(self._times, at)
        self._by_second[at][seconds] += 1
        self.counts[seconds] += 1
        if seconds > self._target.max:
            self.slow.append((at, seconds, pod.key, pod.spec.node_name))

    def expire(self, now: float) -> None:
        start, count = now - self._target.window, len(self._times)
        while self._times and self._times[0] <= start:
            self.counts -= self._by_second.pop(heapq.heappop(self._times))
        if len(self._times) < count:
            self.slow = [entry for entry in self.slow if entry[0] > start]

    def p95(self) -> int | None:
        left = math.ceil(0.95 * self.counts.total())
        for seconds in sorted(self.counts):
            if (left := left - self.counts[seconds]) <= 0:
                return seconds
        return None


class SchedulingTracker:
    """A record of how long GPU pods wait to be scheduled.

    Latencies are whole seconds, as the API's timestamps are.
    """

    def __init__(self, target: SchedulingTarget) -> None:
        self._target = target
        self._pending: dict[str, Pod] = {}
        self._ungated_at: dict[str, int] = {}
        self._bound_uids: set[str] = set()
        self._latencies = _Latencies(target)

    def observe(self, pod: Pod, now: float) -> tuple[float, int] | None:
        """Return when the pod was bound and how long it waited, the first time that it is seen bound."""
        stands_in = pod.reserves_gpu or pod.namespace in SCALING_NAMESPACES
        if pod.uid in self._bound_uids or pod.mirror or stands_in:
            return None
        previous = self._pending.pop(pod.uid, None)
        if previous is not None and previous.spec.scheduling_gates and not pod.spec.scheduling_gates:
            self._ungated_at[pod.uid] = int(now)
        if not pod.spec.node_name:
            if not pod.finished and not pod.terminating:
                self._pending[pod.uid] = pod
            return None
        self._bound_uids.add(pod.uid)
        start, bound = self._wait_start(pod), pod.condition("PodScheduled")
        self._ungated_at.pop(pod.uid, None)
        # Binding sets the node and the condition together. A pod without it was created with its node.
        if start is None or bound is None or bound.status != "True" or bound.last_transition_time is None:
            return None
        at = bound.last_transition_time.timestamp()
        seconds = max(int(at - start), 0)
        if at > now - self._target.window:
            self._latencies.add(at, seconds, pod)
        return at, seconds

    def forget(self, pod: Pod) -> None:
        """Drop a deleted pod. A latency that was already recorded for it stays."""
        self._pending.pop(pod.uid, None)
        self._ungated_at.pop(pod.uid, None)
        self._bound_uids.discard(pod.uid)

    def _wait_start(self, pod: Pod) -> float | None:
        """When the pod's wait began: when its last scheduling gate was removed, or else at its creation."""
        created = pod.metadata.creation_timestamp
        return self._ungated_at.get(pod.uid) or (created.timestamp() if created else None)

    def waiting(self, now: float) -> list[PendingPod]:
        """Return the Pending pods that have no node yet, longest wait first."""
        pods = []
        for pod in self._pending.values():
            start, condition = self._wait_start(pod), pod.condition("PodScheduled")
            reason = (condition.message or condition.reason) if condition else ""
            pods.append(
                PendingPod(
                    namespace=pod.namespace,
                    name=pod.name,
                    uid=pod.uid,
                    waiting_seconds=None if start is None else max(int(now - start), 0),
                    reason=printable(reason) or "not yet tried by the scheduler",
                    requests=pod.gpu_requests,
                    fraction=str(pod.gpu_fraction or ""),
                    gated=bool(pod.spec.scheduling_gates),
                )
            )
        return sorted(pods, key=lambda pod: (-(pod.waiting_seconds or 0), pod.key))

    def verdict(self, now: float, covered_seconds: float) -> Verdict:
        """Judge the scheduling target on the p95 latency or the longest current wait, whichever is higher."""
        target = self._target
        self._latencies.expire(now)
        p95, count = self._latencies.p95(), self._latencies.counts.total()
        slowest = heapq.nlargest(MAX_OFFENDERS, reversed(self._latencies.slow), key=lambda entry: entry[1])
        waits = [(pod.waiting_seconds or 0, pod) for pod in self.waiting(now) if not pod.gated]
        longest = waits[0][0] if waits else None
        value = max((seconds for seconds in (p95, longest) if seconds is not None), default=None)
        offenders = [
            Offender(subject=pod.key, detail=f"Pending for {format_duration(seconds)}: {pod.reason}")
            for seconds, pod in waits[:MAX_OFFENDERS]
            if seconds > target.max
        ] + [
            Offender(subject=key, detail=f"waited {format_duration(seconds)}", node=node)
            for _, seconds, key, node in slowest
        ]
        latency_text = (
            f"p95 {format_duration(p95)} over {plural(count, 'pod')}" if count else "no GPU pod was scheduled"
        )
        return Verdict(
            name="scheduling",
            state="missed" if (value or 0) > target.max else "met",
            value=value,
            max=target.max,
            window_seconds=target.window,
            covered_seconds=covered_seconds,
            summary=scheduling_summary(value),
            detail=f"{latency_text} in the last {format_duration(target.window)}; {len(waits)} Pending",
            offenders=tuple(offenders[:MAX_OFFENDERS]),
        )
