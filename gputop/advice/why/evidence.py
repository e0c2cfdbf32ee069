"""Reads what the fleet does not hold about a node and its pods: logs, Events, CPU and RAM, and the past."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from statistics import quantiles
from typing import NamedTuple

from gputop.advice.history import prometheus_of
from gputop.advice.why.fixes import Fixes, PlanInputs, Stopper
from gputop.advice.why.gpu_use import rate_of
from gputop.feeds.monitor import Monitor
from gputop.kube.client import ApiClient
from gputop.kube.errors import ApiError
from gputop.kube.logs import read_log_tail
from gputop.kube.lookup import OptionalList
from gputop.kube.pod_metrics import read_pod_load
from gputop.kube.waiting import read_events
from gputop.model.fleet import Fleet, NodeView
from gputop.model.graph_history import STEP_SECONDS, STEPS
from gputop.model.k8s.crashes import CUDA_OOM, ContainerExit, crash_loop, last_exit
from gputop.model.k8s.cuda_oom import LOG_TAIL_LINES
from gputop.model.k8s.events import Event
from gputop.model.k8s.objects import Pod
from gputop.model.k8s.pod_metrics import PodLoad
from gputop.util.errors import GputopError

RECENT_SECONDS = 3600
"""How long an exit or an Event counts as recent."""
_MAX_LOGS = 16
_MAX_FAILED_PODS = 3
_PAST_SECONDS = 6 * 3600
_LEAST_PAST_STEPS = 12


class LogTail(NamedTuple):
    """The end of a failed container's log, or the reason why it is unknown."""

    text: str = ""
    unread: str = ""
    reported_as_vram_kill: bool = False
    """The cluster exporter, which may read logs that the user may not, has counted this exit."""
    is_past: bool = False
    """The exit's termination message is gone too."""


class PastRate(NamedTuple):
    """The frame rate that a pod reached for at least a quarter of a past period."""

    fps: float
    seconds: float


class BoundEvidence(NamedTuple):
    """What was read for an answer about a node, or about a pod that has one."""

    logs: Mapping[str, LogTail] = {}
    """By `namespace/name`."""
    events: OptionalList[Event] = OptionalList([], "there is no cluster")
    load: PodLoad | None = None
    past_rate: PastRate | None = None
    plan_inputs: PlanInputs | None = None
    unsuspendable: frozenset[str] = frozenset()
    """The pods whose workload `suspend` would refuse."""
    is_past: bool = False

    def fixes_for(self, view: NodeView, fleet: Fleet) -> Fixes:
        return Fixes(view, fleet, self.plan_inputs, Stopper(fleet, self.unsuspendable))


NOTHING_READ = BoundEvidence()


def recent_failure(pod: Pod, now: float) -> ContainerExit | None:
    """Return the exit of a crash loop or of a Failed pod, or any other failed exit of the last hour."""
    if pod.terminating or pod.status.phase == "Succeeded":
        return None
    if looping := crash_loop(pod, now):
        return looping
    last = last_exit(pod)
    if last is None or not (last.ended.exit_code or last.ended.reason == "OOMKilled"):
        return None
    is_recent = last.at is not None and now - last.at < RECENT_SECONDS
    return last if is_recent or last.status.state.terminated else None


def failed_gpu_pods(view: NodeView, now: float) -> list[Pod]:
    """Return the node's GPU pods that crash, and after them the last few that have Failed within the hour."""
    ended = [
        (failure.at, pod)
        for pod in view.pods
        if pod.finished and pod.wants_gpu and (failure := recent_failure(pod, now))
        if failure.at is not None and now - failure.at < RECENT_SECONDS
    ]
    latest = [pod for _, pod in sorted(ended, key=lambda pair: -pair[0])[:_MAX_FAILED_PODS]]
    return [*(pod for pod in view.gpu_pods if recent_failure(pod, now)), *latest]


async def read_node_evidence(monitor: Monitor, fleet: Fleet, view: NodeView) -> BoundEvidence:
    logs, events = await asyncio.gather(
        _read_logs(monitor.api, view, None, fleet),
        # A Node has no namespace, and its Events are filed under `default`.
        read_events(monitor.api, "default", "involvedObject.name", view.name),
    )
    return BoundEvidence(logs, events, is_past=bool(fleet.past))


async def read_pod_evidence(
    monitor: Monitor, fleet: Fleet, view: NodeView, key: str, pod: Pod | None
) -> BoundEvidence:
    namespace, _, name = key.partition("/")
    api = monitor.api
    logs, events, past_rate = await asyncio.gather(
        _read_logs(api, view, pod, fleet),
        read_events(api, namespace, "involvedObject.name", name),
        _read_past_rate(monitor, fleet, view, key),
    )
    load = await read_pod_load(api, pod) if api and pod and pod.status.phase == "Running" else None
    return BoundEvidence(logs, events, load, past_rate, is_past=bool(fleet.past))


async def _read_past_rate(monitor: Monitor, fleet: Fleet, view: NodeView, key: str) -> PastRate | None:
    """Ask Prometheus for a streaming pod's past frame rate, or else the monitor's own history."""
    if rate_of(key, view) is None:
        return None
    if prometheus := prometheus_of(monitor):
        # Its client is slow to import, and most runs have no Prometheus.
        from gputop.feeds.prometheus.frame_rates import past_frame_rate

        namespace, _, name = key.partition("/")
        with suppress(GputopError):  # The peers can still be compared.
            if (fps := await past_frame_rate(prometheus, namespace, name, _PAST_SECONDS, 0.75)) is not None:
                return PastRate(fps, _PAST_SECONDS)
    if fleet.past:
        await monitor.backfill(view.name)
    series = monitor.history.pod_series(view.name, key, "fps", fleet.monotonic, STEPS)
    rates = [rate for rate in series if rate is not None]
    if len(rates) < _LEAST_PAST_STEPS:
        return None
    return PastRate(quantiles(rates, method="inclusive")[2], len(rates) * STEP_SECONDS)


async def _read_logs(
    api: ApiClient | None, view: NodeView, asked: Pod | None, fleet: Fleet
) -> dict[str, LogTail]:
    """Read the logs of the pod that was asked about and of the node's GPU pods, if they have failed."""
    if api is None and not fleet.past:
        return {}
    now = fleet.now
    pods = {pod.key: pod for pod in (*filter(None, [asked]), *failed_gpu_pods(view, now))}
    failed = [(pod, ended) for pod in pods.values() if (ended := recent_failure(pod, now))][:_MAX_LOGS]
    tails = await asyncio.gather(*(_read_log(api, pod, ended) for pod, ended in failed))
    kills = {(event.subject, event.at) for event in fleet.events if event.kind == "vram"}
    return {
        pod.key: tail._replace(reported_as_vram_kill=(pod.key, ended.at) in kills or ended.reason == CUDA_OOM)
        for (pod, ended), tail in zip(failed, tails, strict=True)
    }


async def _read_log(api: ApiClient | None, pod: Pod, ended: ContainerExit) -> LogTail:
    if api is None:
        return LogTail(unread="the past has no logs", is_past=True)
    try:
        name, previous = ended.status.name, ended.is_previous
        return LogTail(await read_log_tail(api, pod, name, previous=previous, lines=LOG_TAIL_LINES))
    except ApiError as error:
        return LogTail(unread="the file has no logs" if api.ref.objects else str(error))
