"""What a pod's status says about its containers' exits: restarts, the last exit and crash loops."""

from collections.abc import Iterator
from typing import NamedTuple

from gputop.model.k8s.cuda_oom import fatal_cuda_oom_line
from gputop.model.k8s.objects import ContainerStatus, ContainerTerminated, ContainerWaiting, Pod

CUDA_OOM = "CUDA OOM"
"""The reason that gputop gives for an exit for lack of VRAM."""
_BACKOFF_RESET_SECONDS = 600
"""The kubelet forgets a container's crashes once it has run for this long."""
_SIGKILL_EXIT_CODE = 137
_SIGTERM_EXIT_CODE = 143
_LAST_LINES = 3


class ContainerExit(NamedTuple):
    """One exit of a container."""

    status: ContainerStatus
    ended: ContainerTerminated

    def key(self, pod: Pod) -> str:
        """What identifies this exit for as long as the pod's status shows it."""
        return f"{pod.uid}/{self.status.name}/{self.ended.container_id or self.ended.finished_at}"

    @property
    def at(self) -> float | None:
        """When it exited, in Unix seconds."""
        return self.ended.finished_at.timestamp() if self.ended.finished_at else None

    @property
    def is_previous(self) -> bool:
        """True if its log is that of the previous container, as in `kubectl logs --previous`."""
        return self.ended is not self.status.state.terminated

    @property
    def failed_by_itself(self) -> bool:
        """True if it failed, and was neither OOM killed nor told to stop."""
        return self.ended.exit_code not in (0, _SIGTERM_EXIT_CODE) and self.ended.reason != "OOMKilled"

    def vram_error(self, output: str) -> str | None:
        """Return the line of its log or termination message which says that it died for lack of VRAM."""
        if not self.failed_by_itself:
            return None
        # A probe or a reboot may have ended it long after an error that it survived.
        if self.ended.exit_code == _SIGKILL_EXIT_CODE or self.ended.reason == "Unknown":
            output = "\n".join(output.rstrip().splitlines()[-_LAST_LINES:])
        return fatal_cuda_oom_line(output)

    @property
    def out_of_vram(self) -> bool:
        """True if it failed, and its termination message says that the GPU ran out of VRAM."""
        return self.vram_error(self.ended.message) is not None

    @property
    def reason(self) -> str:
        """A word or two for a table, such as `OOMKilled`, `CUDA OOM` or `Error 1`."""
        if self.out_of_vram:
            return CUDA_OOM
        reason = self.ended.reason or "Error"
        return f"{reason} {self.ended.exit_code}" if reason == "Error" else reason


def restarts(pod: Pod) -> int:
    """How many times the pod's containers have restarted, in all."""
    return sum(status.restart_count for status in pod.all_statuses())


def last_exit(pod: Pod) -> ContainerExit | None:
    """The pod's latest container exit. An init container that did its work and ended does not count."""
    exits = [
        ContainerExit(status, ended)
        for status in pod.all_statuses()
        if (ended := status.state.terminated or status.last_state.terminated)
        and (ended.exit_code or status in pod.status.container_statuses)
    ]
    return max(exits, key=lambda last: last.at or 0, default=None)


def container_exits(pod: Pod) -> Iterator[ContainerExit]:
    """Yield every exit that the pod's status shows: up to two for each container, the older first."""
    for status in pod.all_statuses():
        for ended in (status.last_state.terminated, status.state.terminated):
            if ended is not None:
                yield ContainerExit(status, ended)


def crash_loop(pod: Pod, now: float | None = None) -> ContainerExit | None:
    """The latest exit of a container that the kubelet keeps restarting, or None if there is none.

    Such a container is in CrashLoopBackOff only part of the time: it also runs briefly, and shows as
    terminated. Telling a brief run from a recovery takes `now`, in Unix seconds. Without it, a running
    container counts as recovered.
    """
    if pod.finished:
        return None
    for status in (*pod.status.init_container_statuses, *pod.status.container_statuses):
        is_backing_off = status.state.waiting and status.state.waiting.reason == "CrashLoopBackOff"
        if is_backing_off or (not pod.terminating and _is_between_backoffs(status, now)):
            ended = status.state.terminated or status.last_state.terminated
            return ContainerExit(status, ended or ContainerTerminated())
    return None


def last_failure_at(pod: Pod) -> float | None:
    """When the pod's latest exit was, in Unix seconds. None unless that exit was a failure."""
    last = last_exit(pod)
    return last.at if last and last.ended.exit_code else None


def is_crashing(pod: Pod, now: float) -> bool:
    """True if the pod is in a crash loop, or failed so lately that it may still be starting up again."""
    failed_at = last_failure_at(pod)
    return bool(crash_loop(pod, now) or (failed_at and now - failed_at < _BACKOFF_RESET_SECONDS))


def _is_between_backoffs(status: ContainerStatus, now: float | None) -> bool:
    """True if the container has exited twice in quick succession, and has not outlived that since."""
    state, before = status.state, status.last_state.terminated
    if before is None:
        return False
    if state.terminated:
        # With exit code 0 it may be done for good, as an init container or a Job's is.
        return state.terminated.exit_code != 0 and _run_seconds(state.terminated) < _BACKOFF_RESET_SECONDS
    if status.restart_count < 2 or _run_seconds(before) >= _BACKOFF_RESET_SECONDS:
        return False
    if state.waiting:
        return state.waiting.reason == "RunContainerError"
    if now is None or state.running is None or state.running.started_at is None:
        return False
    return now - state.running.started_at.timestamp() < min(
        2 * _run_seconds(before) + 30, _BACKOFF_RESET_SECONDS
    )


def _run_seconds(ended: ContainerTerminated) -> float:
    """How long the container ran. One that could not start has no start time, or that of 1970."""
    if ended.started_at is None or ended.finished_at is None or ended.started_at.timestamp() <= 0:
        return 0
    return (ended.finished_at - ended.started_at).total_seconds()


def start_failures(pod: Pod) -> list[tuple[str, ContainerWaiting]]:
    """The name and the state of each container that the kubelet cannot start, as when an image pull fails."""
    ordinary = ("", "ContainerCreating", "PodInitializing", "CrashLoopBackOff")
    return [
        (status.name, waiting)
        for status in pod.all_statuses()
        if (waiting := status.state.waiting) and waiting.reason not in ordinary
    ]
