"""Wait for a release's pods to be Ready, and say what holds them up."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from gputop.advice.doctor.components import STARTING_REASONS, logs_of, unhealthy_pods
from gputop.feeds.monitor import Monitor
from gputop.install.plan import InstallPlan
from gputop.kube.client import ApiClient
from gputop.kube.errors import ApiError
from gputop.kube.lookup import list_optional
from gputop.kube.paths import collection_path, plural_of
from gputop.model.base import Wire
from gputop.model.chart import release_selector
from gputop.model.k8s.events import Event
from gputop.model.k8s.objects import KubeObject, Pod
from gputop.util.errors import GputopError
from gputop.util.units import format_duration

POLL_SECONDS = 1
_NO_IMAGE = ("ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName")


class _Status(Wire, frozen=True):
    """The `status` of a DaemonSet or of a Deployment."""

    observed_generation: int = 0
    desired_number_scheduled: int = 0
    updated_number_scheduled: int = 0
    updated_replicas: int = 0


class _Spec(Wire, frozen=True):
    """A Deployment's `spec`."""

    replicas: int = 0


class _Workload(KubeObject, frozen=True):
    """A DaemonSet or a Deployment. Each has only its own of the counts, and the other's are 0."""

    spec: _Spec = _Spec()
    status: _Status = _Status()


class Rollout(NamedTuple):
    """How far one DaemonSet or Deployment has come."""

    kind: str
    workload: KubeObject
    wanted: int
    """Without the pods of nodes that are NotReady, which cannot start or stop."""
    ready: int
    done: bool
    unhealthy: Sequence[tuple[Pod, str]]

    def __str__(self) -> str:
        return f"{self.kind} {self.workload.name}: {self.ready} of {self.wanted} Ready"

    @property
    def progress(self) -> str:
        """The counts, with the reason why a pod is not Ready unless it is just starting."""
        troubles = (f" ({reason})" for _, reason in self.unhealthy if reason not in STARTING_REASONS)
        return f"{self}{next(troubles, '')}"


class RolloutWatch:
    """Follows one release. Make it before Helm runs, so that it can tell the new pods from the old."""

    def __init__(self, monitor: Monitor, api: ApiClient, plan: InstallPlan) -> None:
        self._monitor = monitor
        self._api = api
        self._plan = plan
        self._selector = {"labelSelector": release_selector(plan.release)}
        self._old_pods = {pod.uid for pod in monitor.fleet().all_pods() if pod.namespace == plan.namespace}

    async def wait(self, timeout: float, report: Callable[[str], None]) -> None:
        """Return once every pod is Ready, and report each change. A timeout of 0 is no limit."""
        clock, reported = self._monitor.clock, dict[str, str]()
        started = clock.monotonic()
        while True:
            timed_out = 0 < timeout <= clock.monotonic() - started
            try:
                rollouts = await self._read()
            except ApiError as error:
                if timed_out or 400 <= error.status < 429:
                    raise GputopError(
                        f"The release is installed, but its pods' state is unknown. {error}"
                    ) from None
            else:
                for rollout in rollouts:
                    line = rollout.progress
                    if reported.get(rollout.workload.name) != line and (rollout.done or rollout.wanted):
                        reported[rollout.workload.name] = line
                        report(line)
                if not (waiting := [rollout for rollout in rollouts if not rollout.done]):
                    return
                await self._fail_without_image(waiting)
                if timed_out:
                    raise GputopError(await self._timeout_message(waiting, timeout))
            await clock.sleep(POLL_SECONDS)

    async def _read(self) -> list[Rollout]:
        namespace = self._plan.namespace
        workloads = [
            (kind, workload)
            for kind in ("DaemonSet", "Deployment")
            for workload in await self._api.list(
                collection_path("apps/v1", plural_of(kind), namespace), _Workload, self._selector
            )
        ]
        # Listed after the statuses, so that the pods are not older than the counts.
        pods = await self._api.list(collection_path("v1", "pods", namespace), Pod, self._selector)
        views = self._monitor.fleet().by_name.values()
        down = {view.name for view in views if view.node and not view.node.ready}
        return [_rollout(kind, workload, pods, down) for kind, workload in workloads]

    async def _fail_without_image(self, waiting: Sequence[Rollout]) -> None:
        for pod, reason in (pair for rollout in waiting for pair in rollout.unhealthy):
            if reason in _NO_IMAGE and pod.uid not in self._old_pods:
                said = _said_about(await self._warnings(), pod, 'image "')
                raise GputopError(
                    f"The release is installed, but node {pod.spec.node_name} cannot get the image "
                    f"{self._plan.image} ({reason}).{said}\nPush it to a registry that the nodes can reach, "
                    "or import it on each node, and run this again. For a private registry, create a pull "
                    f"Secret in {self._plan.namespace} and add --set 'image.pullSecrets[0].name=NAME'."
                )

    async def _timeout_message(self, waiting: Sequence[Rollout], timeout: float) -> str:
        events = await self._warnings()
        lines = [f"The release is installed, but its pods are not Ready after {format_duration(timeout)}."]
        lines += (line for rollout in waiting for line in _explain(rollout, events))
        return "\n".join([*lines, "Run this again to go on waiting, or with other values."])

    async def _warnings(self) -> list[Event]:
        path = collection_path("v1", "events", self._plan.namespace)
        found = await list_optional(self._api, path, Event, {"fieldSelector": "type=Warning"})
        return sorted(found.items, key=lambda event: event.last_seen or 0, reverse=True)


def _rollout(kind: str, workload: _Workload, all_pods: Sequence[Pod], down: Collection[str]) -> Rollout:
    status = workload.status
    pods = [pod for pod in all_pods if pod.workload == (kind, workload.name) and not pod.finished]
    stuck = sum(_node_of(pod) in down for pod in pods) if kind == "DaemonSet" else 0
    reachable = [pod for pod in pods if _node_of(pod) not in down]
    wanted = max(status.desired_number_scheduled + workload.spec.replicas - stuck, 0)
    updated = status.updated_number_scheduled + status.updated_replicas
    if status.observed_generation < workload.metadata.generation:
        return Rollout(kind, workload, wanted, 0, False, ())
    ready = sum(pod.ready and not pod.terminating for pod in reachable)
    done = updated >= wanted and ready >= wanted and ready == len(reachable)
    return Rollout(kind, workload, wanted, min(ready, updated), done, list(unhealthy_pods(reachable)))


def _node_of(pod: Pod) -> str:
    """Return the pod's node, or the one that its DaemonSet has made it for."""
    affinity = pod.spec.affinity.node_affinity if pod.spec.affinity else None
    terms = affinity.required.node_selector_terms if affinity and affinity.required else ()
    names = (name for term in terms for need in term.match_fields for name in need.values)
    return pod.spec.node_name or next(names, "")


def _explain(rollout: Rollout, events: Sequence[Event]) -> Iterator[str]:
    workload = rollout.workload
    if rollout.unhealthy:
        pod, reason = rollout.unhealthy[0]
        yield f"  {rollout}. Pod {pod.name}: {reason}.{_said_about(events, pod)} See `{logs_of(pod)}`."
    else:
        describe = f"kubectl -n {workload.namespace} describe {rollout.kind.lower()} {workload.name}"
        yield f"  {rollout}.{_said_about(events, workload)} See `{describe}`."


def _said_about(events: Sequence[Event], obj: KubeObject, containing: str = "") -> str:
    texts = (event.text for event in events if event.subject.uid == obj.uid and containing in event.text)
    return next((f" {text.rstrip('.')[:500]}." for text in texts), "")
