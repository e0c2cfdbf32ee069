"""A cache of the cluster's nodes and pods, kept current by watches, with OOM and scheduling trackers."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import Any

from gputop.kube.client import ApiClient
from gputop.kube.errors import ApiError
from gputop.kube.watch import Watch
from gputop.model.k8s.compact import Compactor, may_want_gpu
from gputop.model.k8s.crashes import ContainerExit
from gputop.model.k8s.free_names import freely_named_gpus, with_gpu_names
from gputop.model.k8s.objects import KubeObject, Node, Pod
from gputop.model.settings import Targets
from gputop.model.snapshot import OomKill, Verdict
from gputop.slo.pod_targets import OomTracker, SchedulingTracker, VramKillTracker, WatchCoverage
from gputop.util.clock import SYSTEM_CLOCK, Clock
from gputop.util.errors import GputopError
from gputop.util.text import plural

_RETRY_SECONDS = 3
_LONGEST_RECHECK_SECONDS = 60
"""The longest wait between retries of a forbidden list. Each one adds a line to the cluster's audit log."""
_NODES, _PODS = "/api/v1/nodes", "/api/v1/pods"


class ClusterInformer:
    """A cache of the cluster's nodes and pods that watches keep current, like a client-go informer.

    It also passes pod changes to the trackers of the OOM kill and scheduling targets.

    If RBAC forbids listing nodes, it runs without them. If it forbids listing all pods, it watches only those
    in `namespace`. `refusals` says so, until the permission is granted.

    With `gpu_pods_only` it keeps no other pods, which is too few to plan an eviction with.
    """

    def __init__(
        self,
        api: ApiClient,
        targets: Targets,
        *,
        namespace: str = "",
        clock: Clock = SYSTEM_CLOCK,
        gpu_pods_only: bool = False,
    ) -> None:
        self.api = api
        self.clock = clock
        self.nodes: dict[str, Node] = {}
        self.pods_on: dict[str, dict[str, Pod]] = {}
        """By node name, then by uid. Pods without a node are under the empty name."""
        self.oom = OomTracker(targets.oom)
        self.vram = VramKillTracker(targets.oom)
        self.scheduling = SchedulingTracker(targets.scheduling)
        self.on_kill: Callable[[OomKill], None] = lambda kill: None
        self.on_vram_kill: Callable[[OomKill], None] = lambda kill: None
        self.on_gpu_pod: Callable[[Pod], None] = lambda pod: None
        self.on_bound: Callable[[float, int], None] = lambda at, seconds: None
        self.tried = asyncio.Event()
        """Set when the first attempt to list has ended, whether or not it succeeded."""
        self.nodes_tried = asyncio.Event()
        """The same for the nodes alone, whose list is much shorter."""
        self.list_seconds: float | None = None
        self.refusals: dict[str, str] = {}
        """For each resource that may not be listed, a notice that names the missing RBAC permission."""
        self._change_sets: list[set[str]] = []
        self._gpu_names: set[str] = set()
        """The resources that a node's labels have shown to be GPUs."""
        self._targets = targets
        self._namespace = namespace
        self._coverage = WatchCoverage()
        self._gpu_pods_only = gpu_pods_only
        self._compactor = Compactor()
        self._nodes = Watch(api, _NODES, Node, on_change=self._node_changed, transform=self._compactor.node)
        self._pods = Watch(api, _PODS, Pod, on_change=self._pod_changed, transform=self._pod_to_keep)

    def _pod_to_keep(self, pod: Pod) -> Pod | None:
        self._compactor.share_requests(pod)
        return None if self._gpu_pods_only and not may_want_gpu(pod) else self._compactor.pod(pod)

    @property
    def progress(self) -> str:
        """Say how far the first lists have come."""
        return f"{plural(self._nodes.listed_count, 'node')}, {plural(self._pods.listed_count, 'pod')}"

    @property
    def watches(self) -> list[Watch[Any]]:
        """The watches in use. The node watch is left out while listing nodes is forbidden."""
        return [self._pods] if "nodes" in self.refusals else [self._nodes, self._pods]

    @property
    def error(self) -> GputopError | None:
        return next((watch.error for watch in self.watches if watch.error), None)

    @property
    def loaded(self) -> bool:
        """True once every watch in use has finished its first list."""
        return all(watch.synced.is_set() for watch in self.watches)

    @property
    def nodes_complete(self) -> bool:
        """True once all nodes have been listed."""
        return self._nodes.synced.is_set()

    @property
    def pods_complete(self) -> bool:
        """True once the pods of all namespaces have been listed."""
        return self._pods.synced.is_set() and "pods" not in self.refusals

    def changes(self) -> set[str]:
        """Return a new set, to which the name of a node is added whenever it or its pods change.

        The caller clears the set after reading it.
        """
        self._change_sets.append(set())
        return self._change_sets[-1]

    def _mark_changed(self, node: str) -> None:
        for changed in self._change_sets:
            changed.add(node)

    def _mark_all_changed(self) -> None:
        """Mark every node as changed. What is known of each depends on whether the lists are complete."""
        for name in self.nodes.keys() | self.pods_on.keys():
            self._mark_changed(name)

    def pods_of(self, node: str) -> list[Pod]:
        return list(self.pods_on.get(node, {}).values())

    async def run(self) -> None:
        """List the nodes and pods, then watch them until cancelled."""
        started = self.clock.monotonic()
        while not self.loaded:
            await asyncio.gather(self._list_nodes(), self._list_pods())
            self.list_seconds = self.clock.monotonic() - started
            self._mark_all_changed()
            self.tried.set()
            if not self.loaded:
                await self.clock.sleep(_RETRY_SECONDS)
        await asyncio.gather(self._track_coverage(), self._follow_nodes(), self._follow_pods())

    async def _follow_nodes(self) -> None:
        if "nodes" in self.refusals:
            await self._wait_until_allowed(_NODES)
            await self._lift_refusal("nodes", self._nodes)
        await self._nodes.run()

    async def _follow_pods(self) -> None:
        if "pods" in self.refusals:
            async with asyncio.TaskGroup() as tasks:
                in_namespace = tasks.create_task(self._pods.run())
                await self._wait_until_allowed(_PODS)
                in_namespace.cancel()
            self._pods.path = _PODS
            await self._lift_refusal("pods", self._pods)
        await self._pods.run()

    async def _wait_until_allowed(self, path: str) -> None:
        """Wait until listing `path` succeeds.

        A permission may be granted after gputop starts, and an API server that is starting refuses everybody.
        """
        pause = 1
        while True:
            await self.clock.sleep(pause)
            with contextlib.suppress(GputopError):
                await self.api.get(path, KubeObject, {"limit": 1})
                return
            pause = min(2 * pause, _LONGEST_RECHECK_SECONDS)

    async def _lift_refusal(self, kind: str, watch: Watch[Any]) -> None:
        while True:
            with contextlib.suppress(GputopError):
                await watch.list_once()
                break
            await self.clock.sleep(_RETRY_SECONDS)
        del self.refusals[kind]
        self._mark_all_changed()

    async def _list_nodes(self) -> None:
        if self._nodes.synced.is_set() or "nodes" in self.refusals:
            return
        if refusal := await _try_list(self._nodes):
            self.refusals["nodes"] = f"Node state and slice counts are missing. {refusal}"
        self.nodes_tried.set()

    async def _list_pods(self) -> None:
        if self._pods.synced.is_set():
            return
        refusal = await _try_list(self._pods)
        if refusal and self._namespace and "pods" not in self.refusals:
            self.refusals["pods"] = f"Only pods of the namespace {self._namespace} are visible. {refusal}"
            self._pods.path = f"/api/v1/namespaces/{self._namespace}/pods"
            await _try_list(self._pods)

    async def _track_coverage(self) -> None:
        while True:
            self._coverage.mark(self.clock.monotonic(), self._pods.error is None and self.pods_complete)
            await self.clock.sleep(1)

    def verdicts(self) -> tuple[Verdict, Verdict]:
        """Return the verdicts for the OOM kill and scheduling targets.

        Neither counts as met if only some pods are visible, or if the pod cache is out of date.
        """
        now, monotonic, targets = self.clock.time(), self.clock.monotonic(), self._targets
        oom = self.oom.verdict(now, self._coverage.seconds(monotonic, targets.oom.window))
        scheduling = self.scheduling.verdict(
            now, self._coverage.seconds(monotonic, targets.scheduling.window)
        )
        current = self._pods.synced.is_set() and self._pods.error is None
        if current and self.pods_complete:
            return oom, scheduling
        why = "not every pod can be seen" if current else "the cluster's pods are not being watched"
        return (
            oom if oom.state == "missed" else unknown_verdict(oom, why),
            scheduling if scheduling.state == "missed" and current else unknown_verdict(scheduling, why),
        )

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if new is not None:
            self.nodes[new.name] = new
            self._mark_changed(new.name)
            if names := set(freely_named_gpus(new)) - self._gpu_names:
                self._gpu_names |= names
                for pod in [pod for pods in self.pods_on.values() for pod in pods.values()]:
                    if with_gpu_names(pod, names) is not pod:
                        self._pod_changed(pod, pod)
        elif old is not None and self.nodes.get(old.name) is old:
            del self.nodes[old.name]
            self._mark_changed(old.name)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old is not None:
            node_name = old.spec.node_name
            del self.pods_on[node_name][old.uid]
            if not self.pods_on[node_name]:
                del self.pods_on[node_name]
            self._mark_changed(node_name)
            if new is None:
                self.scheduling.forget(old)
        if new is None:
            return
        new = with_gpu_names(new, self._gpu_names)
        self.pods_on.setdefault(new.spec.node_name, {})[new.uid] = new
        self._mark_changed(new.spec.node_name)
        if new.wants_gpu:
            now = self.clock.time()
            for kill in self.oom.observe(new, now):
                self.on_kill(kill)
            for kill in self.vram.observe(new, now):
                self.on_vram_kill(kill)
            if bound := self.scheduling.observe(new, now):
                self.on_bound(*bound)
            self.on_gpu_pod(new)

    def record_vram_kill(self, pod: Pod, ended: ContainerExit) -> None:
        """Record an exit that the container's log, and not the pod's status, shows to be a VRAM kill."""
        for kill in self.vram.record(pod, ended, self.clock.time()):
            self.on_vram_kill(kill)


def unknown_verdict(like: Verdict, why: str) -> Verdict:
    """Return an unknown verdict with the name, bounds and window of `like`, and `why` as its detail."""
    return Verdict(name=like.name, min=like.min, max=like.max, window_seconds=like.window_seconds, detail=why)


async def _try_list(watch: Watch[Any]) -> str:
    """List once, and return the error message if that is forbidden. The watch keeps any other error."""
    try:
        await watch.list_once()
    except GputopError as error:
        return str(error) if isinstance(error, ApiError) and error.status == 403 else ""
    return ""
