"""The cluster exporter, whose metrics need only the API server."""

import asyncio
from collections import Counter
from functools import partial
from itertools import islice

from gputop.feeds.action_events import ActionWatch
from gputop.feeds.informer import ClusterInformer
from gputop.model.inventory import EXPECTED_ANNOTATION as EXPECTED_ANNOTATION
from gputop.model.metrics import LATENCY_BUCKETS
from gputop.model.snapshot import ClusterSnapshot, OomKill, Snapshot
from gputop.node.sources.polling import SourceHealth
from gputop.slo.pod_targets import MAX_OFFENDERS
from gputop_exporter.collectors import wait_for
from gputop_exporter.exit_logs import ExitLogReader
from gputop_exporter.kill_counters import KillCounters
from gputop_exporter.metrics_writer import MetricsWriter, labels
from gputop_exporter.node_pages import NodePages
from gputop_exporter.object_metrics import write_actions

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
        self._changed = cluster.changes()
        self._changed |= cluster.nodes.keys() | cluster.pods_on.keys()
        self._kills = KillCounters()
        self._node_pages = NodePages(cluster)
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
            self._kills.count(kind, kill.namespace, kill.pod, self._cluster.clock.monotonic())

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
        self._take_in_changes()
        self._snapshot = ClusterSnapshot(
            interval_seconds=self._interval,
            sources=(self._health.state,),
            targets=cluster.verdicts(),
            oom_kills=tuple(cluster.oom.kills(cluster.clock.time())[:MAX_OFFENDERS]),
            vram_kills=tuple(cluster.vram.kills(cluster.clock.time())[:MAX_OFFENDERS]),
            earlier_gpu_counts=dict(self._node_pages.earlier_gpu_counts),
            node_uids=tuple(node.uid for node in islice(cluster.nodes.values(), 10)),
        )
        return self._snapshot

    def _take_in_changes(self) -> None:
        cluster = self._cluster
        self._kills.update({name: cluster.pods_of(name) for name in self._changed}, cluster.clock.monotonic())
        self._node_pages.update(self._changed)
        self._changed.clear()

    def write(self, page: MetricsWriter) -> None:
        if self._snapshot is None:
            return
        self._take_in_changes()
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
            self._node_pages.write(page, self._cluster.clock.time())

    def _write_counters(self, writer: MetricsWriter) -> None:
        name, latencies = "scheduling_latency_seconds", self._latencies
        for bound in LATENCY_BUCKETS:
            within = sum(count for seconds, count in latencies.items() if seconds <= bound)
            writer.add(name, labels(le=float(bound)), within, "_bucket")
        writer.add(name, labels(le="+Inf"), latencies.total(), "_bucket")
        writer.add(name, "", sum(seconds * count for seconds, count in latencies.items()), "_sum")
        writer.add(name, "", latencies.total(), "_count")
        self._kills.write(writer)
        for kind in self._trackers:
            self._write_last_kills(writer, kind)

    def _write_last_kills(self, writer: MetricsWriter, kind: str) -> None:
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

    async def aclose(self) -> None:
        """Do nothing: the caller closes the API client that it passed in."""
