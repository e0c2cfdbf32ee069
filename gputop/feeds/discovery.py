"""The feed that finds each node's exporters and reads them through the API server's pod proxy."""

import asyncio
import contextlib
from collections.abc import Collection, Iterable
from functools import partial

from msgspec.structs import replace

from gputop.feeds.base import Feed
from gputop.feeds.dcgm import DcgmAttributor
from gputop.feeds.exporter import MAX_SNAPSHOT_BYTES, parse_snapshot, store_snapshot
from gputop.feeds.informer import ClusterInformer
from gputop.feeds.local import LocalFeed, this_node
from gputop.feeds.poll_scheduler import PollScheduler
from gputop.feeds.store import ReadingStore
from gputop.kube.errors import ApiError
from gputop.model.chart import is_from_chart
from gputop.model.inventory import is_gpu_node
from gputop.model.k8s.objects import Pod
from gputop.model.snapshot import ClusterSnapshot, NodeSnapshot
from gputop.node.sources.dcgm import dcgm_port
from gputop.node.sources.dcgm_parser import MAX_METRICS_BYTES, parse_metrics
from gputop.node.sources.nvml.protocol import ACCESS_ERRORS
from gputop.util.errors import GputopError

TIMEOUT_SECONDS = 10
LARGE_FLEET = 100
"""More nodes than this are slow to poll through the API server."""
DIRECT_REQUESTS_PER_SECOND = 100
DIRECT_ROUND_SECONDS = 40
"""A larger fleet is read faster, so that one failed read leaves no gap of `guard.max_reading_age`."""
_RETRY_SECONDS = 15
_CLUSTER_EXPORTER = ""
"""The name under which the cluster exporter is polled among the nodes."""


def exporter_port(pod: Pod) -> int | None:
    """Return the port of the gputop exporter in a pod, standalone or sidecar, or None if it has none."""
    named = (port for container in pod.all_containers() for port in container.ports if port.name == "gputop")
    return next((port.container_port for port in named), 9450 if is_from_chart(pod) else None)


def is_cluster_exporter(pod: Pod) -> bool:
    """True if the pod is the cluster exporter."""
    return (
        pod.metadata.labels.get("app.kubernetes.io/component") == "cluster" and exporter_port(pod) is not None
    )


def _sources(pods: Iterable[Pod]) -> dict[str, Pod]:
    """Return a node's exporter pods by kind, in order of preference.

    During a rollout, a pod that is not Terminating is preferred.
    """
    serving = sorted((pod for pod in pods if pod.status.phase == "Running"), key=lambda pod: pod.terminating)
    found = {
        "exporter": next(
            (pod for pod in serving if exporter_port(pod) and not is_cluster_exporter(pod)), None
        ),
        "dcgm": next((pod for pod in serving if dcgm_port(pod)), None),
        "cluster": next(filter(is_cluster_exporter, serving), None),
    }
    return {kind: pod for kind, pod in found.items() if pod}


def tells_of_gpus(snapshot: NodeSnapshot) -> bool:
    """Whether a snapshot has a reading of a GPU, or shows one to be lost, which dcgm-exporter would hide."""
    has_driver = any(source.name == "nvml" and source.up for source in snapshot.sources)
    return any(
        not gpu.silent if gpu.up else has_driver and gpu.error not in ACCESS_ERRORS for gpu in snapshot.gpus
    )


class DiscoveryFeed(Feed):
    """A feed that discovers exporter pods, and reads each node from the first source that responds.

    The order is the node exporter, dcgm-exporter, and then the local GPUs if this machine is the node.
    """

    def __init__(
        self, cluster: ClusterInformer, *, direct: bool = False, namespaces: Collection[str] = ()
    ) -> None:
        """`direct` reads each pod at its own address. With `namespaces`, pods in any other are ignored."""
        super().__init__()
        self._namespaces = namespaces
        self._direct = None
        if direct:
            from gputop.feeds.direct import DirectReader  # aiohttp is slow to import.

            self._direct = DirectReader(TIMEOUT_SECONDS)
        self._cluster = cluster
        self._changed = cluster.changes()
        self._scheduler = PollScheduler(cluster.clock, DIRECT_REQUESTS_PER_SECOND if direct else None)
        self._sources: dict[str, dict[str, Pod]] = {}
        self._cluster_exporters: dict[str, Pod] = {}
        self._failed_at: dict[str, dict[str, float]] = {}
        """When each source last failed, by node and kind. It is kept while a fallback source works."""
        self._attributor = DcgmAttributor()
        self._local = LocalFeed()
        self._local_node: str | None = None
        self._forbidden_at: dict[str, float] = {}
        """When the pod proxy last returned 403, by namespace."""
        self.passed_over: dict[str, NodeSnapshot] = {}
        """By node, the snapshot of an exporter that reads no GPU, so that the next source was tried."""

    async def run(self, store: ReadingStore) -> None:
        await store.objects_ready()
        self._discover(store)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.refresh(store))
            tasks.create_task(
                self._scheduler.run(partial(self._read, store), store.first_to_read, self.interval(store))
            )
            while True:
                await store.clock.sleep(min(self.interval(store), 1))
                self._discover(store)

    async def read(self, store: ReadingStore) -> None:
        await store.objects_ready()
        self._discover(store)
        await self._scheduler.poll_all()

    async def refresh_nodes(self, store: ReadingStore, nodes: Collection[str]) -> None:
        await store.objects_ready()
        self._discover(store)
        await self._scheduler.poll(nodes)

    def _discover(self, store: ReadingStore) -> None:
        """Find the exporters on the nodes that have changed."""
        cluster, changed = self._cluster, sorted(self._changed - {""})
        self._changed.clear()
        if self._local_node is None and any(
            name in cluster.nodes and name not in self._sources for name in changed
        ):
            self._local_node = this_node(store)
        for name in changed:
            found, node = _sources(self._trusted_pods(name, store)), cluster.nodes.get(name)
            self._cluster_exporters.pop(name, None)
            if "cluster" in found:
                self._cluster_exporters[name] = found.pop("cluster")
            if node is None and (cluster.nodes_complete or not found):
                self._drop(name, store)
                continue
            self._sources[name] = found
            if "exporter" not in found:
                self.passed_over.pop(name, None)
            self._schedule(name, store)
        if self._cluster_exporters:
            self._scheduler.add(_CLUSTER_EXPORTER)
        else:
            self._scheduler.remove(_CLUSTER_EXPORTER)
        count = len(self._scheduler) - bool(self._cluster_exporters)
        if self._direct:
            self._scheduler.rate = max(DIRECT_REQUESTS_PER_SECOND, count / DIRECT_ROUND_SECONDS)
        large = f"{count} nodes are slow to read one by one. Try --prometheus."
        store.note("large", large if count > LARGE_FLEET and not self._direct else None)

    def _schedule(self, name: str, store: ReadingStore) -> None:
        """Start or stop polling a node, by the sources that it has now."""
        node = self._cluster.nodes.get(name)
        may_have_gpus = node is None or is_gpu_node(node)
        if may_have_gpus and (self._sources[name] or name == self._local_node):
            self._scheduler.add(name)
        else:
            self._scheduler.remove(name)
            store.fail(name, "no gputop exporter or dcgm-exporter runs here" if may_have_gpus else "")

    def _trusted_pods(self, node: str, store: ReadingStore) -> list[Pod]:
        pods = self._cluster.pods_of(node)
        if not self._namespaces:
            return pods
        for pod in _sources(pod for pod in pods if pod.namespace not in self._namespaces).values():
            text = f"Exporters in the namespace {pod.namespace} are ignored. If they are yours, list it in"
            store.note("untrusted", f"{text} the setting guard.exporter_namespaces.")
        return [pod for pod in pods if pod.namespace in self._namespaces]

    def _drop(self, name: str, store: ReadingStore) -> None:
        self._scheduler.remove(name)
        self._sources.pop(name, None)
        self._failed_at.pop(name, None)
        self.passed_over.pop(name, None)
        self._attributor.forget(name)
        store.forget(name)

    async def _read(self, store: ReadingStore, name: str) -> None:
        if name != _CLUSTER_EXPORTER:
            await self._read_node(name, store)
            return
        pod = min(self._cluster_exporters.values(), key=lambda pod: pod.terminating)
        with contextlib.suppress(GputopError):  # On failure, the informer's own trackers are used.
            store_snapshot(await self._fetch_snapshot(pod, store), store)

    async def _read_node(self, name: str, store: ReadingStore) -> None:
        """Read a node from its first working source. A recently failed one is skipped, unless it is last."""
        found, failed_at = self._sources[name], self._failed_at.setdefault(name, {})
        errors = []
        for kind, pod in found.items():
            last = kind == list(found)[-1] and name != self._local_node
            if not last and kind in failed_at and store.clock.monotonic() - failed_at[kind] < _RETRY_SECONDS:
                continue
            try:
                await self._read_pod(name, kind, pod, store, last=last)
            except GputopError as error:
                failed_at[kind] = store.clock.monotonic()
                errors.append(f"{kind}: {error}")
            else:
                reading = store.readings.get(name)
                if not (reading and tells_of_gpus(reading.snapshot)):
                    self._report_dead_driver(name, store)
                return
        if self._report_dead_driver(name, store):
            return
        if name == self._local_node:
            await self._local.refresh(store)
            if self._local.error is None:
                return
            errors.append(str(self._local.error))
        failed_at.clear()
        store.fail(name, errors[0])

    def _report_dead_driver(self, name: str, store: ReadingStore) -> bool:
        """No other source reads a GPU either, so use the exporter's snapshot if its driver once worked."""
        snapshot = self.passed_over.get(name)
        if snapshot is None or not any(
            each.name == "nvml" and each.last_success for each in snapshot.sources
        ):
            return False
        store_snapshot(
            replace(self.passed_over.pop(name), node=name), store, 2.5 * self._scheduler.round_seconds(name)
        )
        self._failed_at[name].clear()
        return True

    async def _read_pod(self, name: str, kind: str, pod: Pod, store: ReadingStore, *, last: bool) -> None:
        expiry = 2.5 * self._scheduler.round_seconds(name)
        if kind == "dcgm":
            data = await self._fetch(pod, dcgm_port(pod), "metrics", MAX_METRICS_BYTES, store)
            self._attributor.post(name, parse_metrics(data, "the response")[0], store, "dcgm", expiry)
            return
        snapshot = await self._fetch_snapshot(pod, store)
        if isinstance(snapshot, NodeSnapshot):
            if not (last or tells_of_gpus(snapshot)):
                self.passed_over[name] = snapshot
                raise GputopError("it cannot read any GPU.")
            self.passed_over.pop(name, None)
            snapshot = replace(snapshot, node=name)
        store_snapshot(snapshot, store, expiry)

    async def _fetch_snapshot(self, pod: Pod, store: ReadingStore) -> NodeSnapshot | ClusterSnapshot:
        data = await self._fetch(pod, exporter_port(pod), "snapshot", MAX_SNAPSHOT_BYTES, store)
        return parse_snapshot(data, "the response")

    async def _fetch(
        self, pod: Pod, port: int | None, path: str, limit_bytes: int, store: ReadingStore
    ) -> bytes:
        if self._direct:
            if not pod.status.pod_ip:
                raise GputopError("its pod has no address yet.")
            await self._scheduler.request()
            return await self._direct.read(pod.status.pod_ip, port, path, limit_bytes)
        if store.clock.monotonic() - self._forbidden_at.get(pod.namespace, -_RETRY_SECONDS) < _RETRY_SECONDS:
            raise GputopError("the pod proxy is forbidden.")
        await self._scheduler.request()
        url = f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}:{port}/proxy/{path}"
        try:
            data = await self._cluster.api.fetch(url, timeout=TIMEOUT_SECONDS, limit_bytes=limit_bytes)
        except ApiError as error:
            if error.status == 403:
                self._forbidden_at[pod.namespace] = store.clock.monotonic()
                self._note_forbidden(pod, error, store)
            raise
        store.note(f"proxy {pod.namespace}", None)
        return data

    def _note_forbidden(self, pod: Pod, error: ApiError, store: ReadingStore) -> None:
        store.note(f"proxy {pod.namespace}", f"Readings are missing. {error}")

    async def aclose(self) -> None:
        await self._local.aclose()
        if self._direct:
            await self._direct.aclose()
