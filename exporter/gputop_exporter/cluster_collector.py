"""The cluster exporter, whose metrics need only the API server."""

import asyncio
from collections import Counter
from functools import partial

from gputop.feeds.action_events import ActionWatch
from gputop.feeds.informer import ClusterInformer
from gputop.model.inventory import EXPECTED_ANNOTATION as EXPECTED_ANNOTATION
from gputop.model.inventory import count_slices, driver_changing, is_gpu_node, read_inventory, stated_gpus
from gputop.model.k8s.objects import Node
from gputop.model.metrics import LATENCY_BUCKETS
from gputop.model.snapshot import ClusterSnapshot, OomKill, Snapshot
from gputop.node.attribution.counters import LINGER_SECONDS
from gputop.node.sources.polling import SourceHealth
from gputop.slo.pod_targets import MAX_OFFENDERS
from gputop_exporter.collectors import wait_for
from gputop_exporter.exit_logs import ExitLogReader
from gputop_exporter.metrics_writer import MetricsWriter, labels
from gputop_exporter.object_metrics import write_actions, write_node_identity, write_pods

_OUTAGE_SECONDS = 30
"""How long the last known nodes and pods are still exported while the API server is unreachable."""


class ClusterCollector:
    """The `Collector` of the cluster exporter: node state, slice counts, kills and scheduling latency.

    Its counters include only events since it started, so a restart counts nothing twice. With `read_logs`, it
    also looks for VRAM kills in the logs of failed containers.
    """

    def __init__(self, cluster: ClusterInformer, interval: float, *, read_logs: bool = False) -> None:
        self._cluster = cluster
        self._interval = interval
        self._started_monotonic, self._started_wall = self._cluster.clock.monotonic(), cluster.clock.time()
        self._health = SourceHealth("kubernetes")
        self._snapshot: ClusterSnapshot | None = None
        self._last_synced_at = -float(_OUTAGE_SECONDS)
        self._latencies: Counter[int] = Counter()
        self._trackers = {"oom": cluster.oom, "vram": cluster.vram}
        self._kills = {kind: Counter[tuple[str, str]]() for kind in self._trackers}
        self._pod_seen_at: dict[tuple[str, str], float] = {}
        self._max_gpus_seen: dict[str, int] = {}
        self._actions = ActionWatch(cluster.api, cluster.clock)
        self._log_reader = ExitLogReader(cluster) if read_logs else None
        cluster.on_kill, cluster.on_vram_kill = partial(self._on_kill, "oom"), partial(self._on_kill, "vram")
        cluster.on_bound = self._on_bound

    @property
    def _started(self) -> int:
        """When the exporter started, in Unix seconds.

        This is the earlier of the time recorded at the start and the time computed back from now, so that a
        clock that ran ahead, then or now, does not hide later events.
        """
        clock = self._cluster.clock
        computed_start = clock.time() - (clock.monotonic() - self._started_monotonic)
        return int(min(self._started_wall, computed_start))

    def _on_kill(self, kind: str, kill: OomKill) -> None:
        # Timestamps are whole seconds, and the previous process may have counted the second we started in.
        if kill.at > self._started:
            self._kills[kind][kill.namespace, kill.pod] += 1
            self._pod_seen_at[kill.namespace, kill.pod] = self._cluster.clock.monotonic()

    def _on_bound(self, at: float, seconds: int) -> None:
        if at > self._started:
            self._latencies[seconds] += 1

    async def watch(self) -> None:
        log_reading = [self._log_reader.run()] if self._log_reader else []
        await asyncio.gather(self._cluster.run(), self._actions.run(), *log_reading)

    async def round(self, timeout: float | None) -> Snapshot:
        cluster, now = self._cluster, self._cluster.clock.monotonic()
        if self._snapshot is None:
            await wait_for(cluster.tried, timeout)
        if cluster.refusals:
            self._health.failed(" ".join(cluster.refusals.values()))
        else:
            self._health.follow(cluster.watches, cluster.list_seconds)
        if cluster.pods_complete and cluster.error is None:
            self._last_synced_at = now
        for pods in cluster.pods_on.values():
            self._pod_seen_at |= {(pod.namespace, pod.name): now for pod in pods.values() if pod.wants_gpu}
        for key in [key for key, at in self._pod_seen_at.items() if now - at > LINGER_SECONDS]:
            del self._pod_seen_at[key], self._kills["oom"][key], self._kills["vram"][key]
        for uid in self._max_gpus_seen.keys() - {node.uid for node in cluster.nodes.values()}:
            del self._max_gpus_seen[uid]
        earlier_gpu_counts = {}
        for node in cluster.nodes.values():
            count, most = read_inventory(node).cards or 0, self._max_gpus_seen.get(node.uid, 0)
            self._max_gpus_seen[node.uid] = max(count, most)
            if count < most:
                earlier_gpu_counts[node.name] = most
        self._snapshot = ClusterSnapshot(
            interval_seconds=self._interval,
            sources=(self._health.state,),
            targets=cluster.verdicts(),
            oom_kills=tuple(cluster.oom.kills(cluster.clock.time())[:MAX_OFFENDERS]),
            vram_kills=tuple(cluster.vram.kills(cluster.clock.time())[:MAX_OFFENDERS]),
            earlier_gpu_counts=earlier_gpu_counts,
            node_uids=tuple(node.uid for node in cluster.nodes.values())[:10],
        )
        return self._snapshot

    def write(self, page: MetricsWriter) -> None:
        if self._snapshot is None:
            return
        page.add_sources(labels(role="cluster"), self._snapshot.sources)
        for verdict in self._snapshot.targets:
            target = labels(target=verdict.name)
            page.add(
                "cluster_target_met", target, None if verdict.state == "unknown" else verdict.state == "met"
            )
            page.add("cluster_target_value", target, verdict.value)
            page.add("cluster_target_covered_seconds", target, verdict.covered_seconds)
            page.add("cluster_threshold", labels(name=verdict.name, bound="max"), verdict.max)
            page.add("cluster_threshold", labels(name=verdict.name, bound="window"), verdict.window_seconds)
        self._write_counters(page)
        write_actions(page, self._actions.actions)
        if self._cluster.clock.monotonic() - self._last_synced_at <= _OUTAGE_SECONDS + self._interval:
            self._write_pending(page)
            for node in filter(is_gpu_node, self._cluster.nodes.values()):
                self._write_node(page, node)
            now = self._cluster.clock.time()
            for pods in self._cluster.pods_on.values():
                write_pods(page, pods.values(), now)

    def _write_counters(self, writer: MetricsWriter) -> None:
        name, latencies = "scheduling_latency_seconds", self._latencies
        for bound in LATENCY_BUCKETS:
            within = sum(count for seconds, count in latencies.items() if seconds <= bound)
            writer.add(name, labels(le=float(bound)), within, "_bucket")
        writer.add(name, labels(le="+Inf"), latencies.total(), "_bucket")
        writer.add(name, "", sum(seconds * count for seconds, count in latencies.items()), "_sum")
        writer.add(name, "", latencies.total(), "_count")
        for kind in self._trackers:
            self._write_kills(writer, kind)

    def _write_kills(self, writer: MetricsWriter, kind: str) -> None:
        for namespace, pod in self._pod_seen_at:
            count = self._kills[kind][namespace, pod]
            writer.add(f"pod_{kind}_kills_total", labels(namespace=namespace, pod=pod), count)
        latest = {
            labels(node=kill.node, namespace=kill.namespace, pod=kill.pod, container=kill.container): kill.at
            for kill in reversed(self._trackers[kind].kills(self._cluster.clock.time()))
        }
        for series, at in latest.items():
            writer.add(f"pod_last_{kind}_kill_timestamp_seconds", series, at)

    def _write_pending(self, writer: MetricsWriter) -> None:
        pending = [
            pod for pod in self._cluster.scheduling.waiting(self._cluster.clock.time()) if not pod.gated
        ]
        writer.add("pods_waiting", "", len(pending))
        for pod in pending:
            writer.add(
                "pod_waiting_seconds", labels(namespace=pod.namespace, pod=pod.name), pod.waiting_seconds
            )

    def _write_node(self, writer: MetricsWriter, node: Node) -> None:
        node_labels = labels(node=node.name)
        inventory = read_inventory(node)
        pods = self._cluster.pods_of(node.name)
        writer.add("node_info", labels(node_labels, model=inventory.model, sharing=inventory.sharing), 1)
        write_node_identity(writer, node, inventory)
        writer.add("node_ready", node_labels, node.ready)
        writer.add("node_unschedulable", node_labels, node.spec.unschedulable)
        writer.add("node_driver_changing", node_labels, driver_changing(node))
        annotated = stated_gpus(node)
        writer.add("node_gpus_stated", node_labels, annotated)
        max_seen = self._max_gpus_seen.get(node.uid) or None
        writer.add("node_gpus_expected", node_labels, max_seen if annotated is None else annotated)
        counts = count_slices(node, pods)
        for resource, count in counts.items():
            resource_labels = labels(node_labels, resource=resource)
            writer.add("node_slices_capacity", resource_labels, count.capacity)
            writer.add("node_slices_allocatable", resource_labels, count.allocatable)
            writer.add("node_slices_requested", resource_labels, count.used)
            writer.add(
                "node_slices_oversubscribed", resource_labels, max((count.used or 0) - count.allocatable, 0)
            )
        requested = sum(
            pod.slice_count for pod in pods if not (pod.finished or pod.claims_gpu or pod.reserves_gpu)
        )
        writer.add(
            "node_oversubscription_ratio",
            node_labels,
            requested / inventory.cards if inventory.cards else None,
        )
        writer.add(
            "node_admission_failed_pods", node_labels, sum(pod.wants_gpu and pod.rejected for pod in pods)
        )
        expired = [
            taint.expired(self._cluster.clock.time())
            for taint in node.spec.taints
            if taint.is_steering or taint.is_guards
        ]
        writer.add("node_steering_taints", labels(node_labels, state="active"), expired.count(False))
        writer.add("node_steering_taints", labels(node_labels, state="expired"), expired.count(True))

    async def aclose(self) -> None:
        """Do nothing: the caller closes the API client that it passed in."""
