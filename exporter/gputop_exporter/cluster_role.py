"""The cluster role: what needs only the API server. It counts from its start, so nothing counts twice."""

from collections import Counter

from gputop.feeds.informer import ClusterInformer
from gputop.model.inventory import count_slices, driver_changing, is_gpu_node, read_inventory
from gputop.model.k8s.objects import Node
from gputop.model.metrics import LATENCY_BUCKETS
from gputop.model.snapshot import ClusterSnapshot, OomKill, Snapshot
from gputop.node.attribution.counters import LINGER_SECONDS
from gputop.node.sources.polling import SourceHealth
from gputop.slo.pod_targets import MAX_OFFENDERS
from gputop_exporter.metrics_writer import MetricsWriter, labels
from gputop_exporter.roles import wait_for

EXPECTED_ANNOTATION = "gputop.io/expected-gpus"
_OUTAGE_SECONDS = 30
"""How long nodes and pods stand as last seen when the API server is gone."""


class ClusterRole:
    def __init__(self, cluster: ClusterInformer, interval: float) -> None:
        self._cluster = cluster
        self._interval = interval
        self._started_at, self._started_wall = self._cluster.clock.monotonic(), cluster.clock.time()
        self._health = SourceHealth("kubernetes")
        self._snapshot: ClusterSnapshot | None = None
        self._current_at = -float(_OUTAGE_SECONDS)
        self._latencies: Counter[int] = Counter()
        self._kills: Counter[tuple[str, str]] = Counter()
        self._seen: dict[tuple[str, str], float] = {}
        self._most_cards: dict[str, int] = {}
        cluster.on_kill, cluster.on_bound = self._killed, self._bound

    @property
    def _started(self) -> int:
        """The earlier of two reckonings: a clock that ran ahead, then or now, must not hide what follows."""
        return int(
            min(
                self._started_wall,
                self._cluster.clock.time() - (self._cluster.clock.monotonic() - self._started_at),
            )
        )

    def _killed(self, kill: OomKill) -> None:
        # A timestamp is a whole second, and the one in which we started may have been counted before.
        if kill.at > self._started:
            self._kills[kill.namespace, kill.pod] += 1
            self._seen[kill.namespace, kill.pod] = self._cluster.clock.monotonic()

    def _bound(self, at: float, seconds: int) -> None:
        if at > self._started:
            self._latencies[seconds] += 1

    async def watch(self) -> None:
        await self._cluster.run()

    async def round(self, timeout: float | None) -> Snapshot:
        cluster, now = self._cluster, self._cluster.clock.monotonic()
        if self._snapshot is None:
            await wait_for(cluster.tried, timeout)
        if cluster.refusals:
            self._health.failed(" ".join(cluster.refusals.values()))
        else:
            self._health.follow(cluster.watches, cluster.list_seconds)
        if cluster.pods_complete and cluster.error is None:
            self._current_at = now
        for pods in cluster.pods_on.values():
            self._seen |= {(pod.namespace, pod.name): now for pod in pods.values() if pod.wants_gpu}
        for key in [key for key, at in self._seen.items() if now - at > LINGER_SECONDS]:
            del self._seen[key], self._kills[key]
        for uid in self._most_cards.keys() - {node.uid for node in cluster.nodes.values()}:
            del self._most_cards[uid]
        for node in cluster.nodes.values():
            self._most_cards[node.uid] = max(
                self._most_cards.get(node.uid, 0), read_inventory(node).cards or 0
            )
        self._snapshot = ClusterSnapshot(
            interval_seconds=self._interval,
            sources=(self._health.state,),
            targets=cluster.verdicts(),
            oom_kills=tuple(cluster.oom.kills(cluster.clock.time())[:MAX_OFFENDERS]),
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
        self._write_counts(page)
        if self._cluster.clock.monotonic() - self._current_at <= _OUTAGE_SECONDS + self._interval:
            self._write_waiting(page)
            for node in filter(is_gpu_node, self._cluster.nodes.values()):
                self._write_node(page, node)

    def _write_counts(self, page: MetricsWriter) -> None:
        name, latencies = "scheduling_latency_seconds", self._latencies
        for bound in LATENCY_BUCKETS:
            within = sum(count for seconds, count in latencies.items() if seconds <= bound)
            page.add(name, labels(le=float(bound)), within, "_bucket")
        page.add(name, labels(le="+Inf"), latencies.total(), "_bucket")
        page.add(name, "", sum(seconds * count for seconds, count in latencies.items()), "_sum")
        page.add(name, "", latencies.total(), "_count")
        for namespace, pod in self._seen:
            page.add("pod_oom_kills_total", labels(namespace=namespace, pod=pod), self._kills[namespace, pod])
        latest = {
            labels(node=kill.node, namespace=kill.namespace, pod=kill.pod, container=kill.container): kill.at
            for kill in reversed(self._cluster.oom.kills(self._cluster.clock.time()))
        }
        for series, at in latest.items():
            page.add("pod_last_oom_kill_timestamp_seconds", series, at)

    def _write_waiting(self, page: MetricsWriter) -> None:
        waiting = [
            pod for pod in self._cluster.scheduling.waiting(self._cluster.clock.time()) if not pod.gated
        ]
        page.add("pods_waiting", "", len(waiting))
        for pod in waiting:
            page.add(
                "pod_waiting_seconds", labels(namespace=pod.namespace, pod=pod.name), pod.waiting_seconds
            )

    def _write_node(self, page: MetricsWriter, node: Node) -> None:
        series, inventory, pods = (
            labels(node=node.name),
            read_inventory(node),
            self._cluster.pods_of(node.name),
        )
        page.add("node_info", labels(series, model=inventory.model, sharing=inventory.sharing), 1)
        page.add("node_ready", series, node.ready)
        page.add("node_unschedulable", series, node.spec.unschedulable)
        page.add("node_driver_changing", series, driver_changing(node))
        text = node.metadata.annotations.get(EXPECTED_ANNOTATION, "")
        stated = int(text) if text.isdecimal() and len(text) < 5 else None
        page.add("node_gpus_stated", series, stated)
        seen = self._most_cards.get(node.uid) or None
        page.add("node_gpus_expected", series, seen if stated is None else stated)
        counts = count_slices(node, pods)
        for resource, count in counts.items():
            named = labels(series, resource=resource)
            page.add("node_slices_capacity", named, count.capacity)
            page.add("node_slices_allocatable", named, count.allocatable)
            page.add("node_slices_requested", named, count.used)
            page.add("node_slices_oversubscribed", named, max((count.used or 0) - count.allocatable, 0))
        requested = sum(count.used or 0 for count in counts.values())
        page.add(
            "node_oversubscription_ratio", series, requested / inventory.cards if inventory.cards else None
        )
        page.add("node_admission_failed_pods", series, sum(pod.wants_gpu and pod.rejected for pod in pods))
        expired = [taint.expired(self._cluster.clock.time()) for taint in node.spec.taints if taint.ours]
        page.add("node_steering_taints", labels(series, state="active"), expired.count(False))
        page.add("node_steering_taints", labels(series, state="expired"), expired.count(True))

    async def aclose(self) -> None:
        """The caller closes the API client that it gave."""
