"""Read the gputop exporters' series from Prometheus, a few nodes at a time."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec

from gputop.feeds.prometheus.batches import MANY_TARGETS, ScrapeTarget, any_of
from gputop.feeds.prometheus.client import Prometheus
from gputop.feeds.prometheus.decode import (
    CLUSTER_SERIES,
    NODE_SERIES,
    NodeSnapshotBuilder,
    as_exported,
    build_cluster,
)
from gputop.feeds.prometheus.ended_series import cutoffs_expression, without_ended
from gputop.feeds.prometheus.gpu_summary import read_gpu_summary
from gputop.feeds.prometheus.many_metrics import (
    accepts_name_regex,
    query_by_name_regex,
    query_expressions,
    query_metrics,
)
from gputop.feeds.prometheus.query_groups import collect_warnings, gather_queries
from gputop.feeds.store import ReadingStore
from gputop.model.feed_capabilities import EXPORTER_IN_PROMETHEUS, PREVIEW, FeedCapabilities
from gputop.model.k8s.objects import Node
from gputop.model.metrics import METRICS, PREFIX
from gputop.model.snapshot import NodeSnapshot
from gputop.util.exposition import Sample

_EXPORTER_LABELS = frozenset(("node", "node_uid", "pod", "namespace", "container", "exported_node"))


class _Origin(NamedTuple):
    """One exporter as scraped by one Prometheus replica, identified by its scrape target's labels."""

    labels: Mapping[str, str]
    age_seconds: float

    def produced(self, sample: Sample) -> bool:
        """True if the sample came from this origin.

        With honor_labels, a metric's own label hides the scrape target's label of the same name.
        """
        return self.labels.items() <= sample.labels.items() or all(
            sample.labels.get(key) == value or key in METRICS[sample.name].labels
            for key, value in self.labels.items()
        )

    def snapshot(self, node: str, samples: Iterable[Sample], *, demo: bool = False) -> NodeSnapshot:
        """Build the node's snapshot from those of the samples that came from this origin."""
        builder = NodeSnapshotBuilder(node)
        for sample in samples:
            self.add_to(builder, sample)
        return builder.build(self.age_seconds, demo)

    def add_to(self, builder: NodeSnapshotBuilder, sample: Sample) -> None:
        """Add the sample if it came from this origin."""
        try:
            if self.produced(sample):
                builder.add(as_exported(sample))
        except (KeyError, ValueError):
            pass  # A label was dropped, or comes from a newer exporter.


def _node_of(sample: Sample) -> str:
    return sample.labels.get("exported_node") or sample.labels.get("node", "")


def choose_origins(ages: Sequence[Sample], nodes: Mapping[str, Node]) -> dict[str, _Origin]:
    """Choose one origin for each node: one with the cluster's node UID if possible, then the freshest.

    Replicas and rollouts duplicate a node's series, and mixing them would break attribution.
    """

    def preference(sample: Sample) -> tuple[bool, float]:
        node = nodes.get(_node_of(sample))
        return node is not None and node.uid == sample.labels.get("node_uid"), -sample.value

    return {
        _node_of(sample): _Origin(
            {key: value for key, value in sample.labels.items() if key not in _EXPORTER_LABELS},
            max(sample.value, 0),
        )
        for sample in sorted(ages, key=preference)
    }


class GputopSeries:
    """A reader that rebuilds snapshots from the gputop exporters' series in Prometheus."""

    def __init__(self, prometheus: Prometheus) -> None:
        self._prometheus = prometheus
        self._demo = False
        self._uses_name_regex: bool | None = None
        """It is tried once, and only for a large fleet."""
        self.has_cluster_exporter = False
        self.exporters: list[Mapping[str, str]] | None = None
        """The labels of each node exporter's info series, or None before the first discovery."""
        self.own_pods: set[tuple[str, str]] = set()
        """The namespace and name of the exporters' own pods, if Prometheus adds them to their series."""

    async def discover_targets(self, store: ReadingStore, expiry_seconds: float) -> list[ScrapeTarget]:
        """Return the node exporters' scrape targets, and store the cluster exporter's snapshot."""
        prometheus = self._prometheus
        names = [PREFIX + name for name in ("node_exporter_info", *CLUSTER_SERIES)]
        demo = prometheus.select(PREFIX + "build_info", 'demo="true"')
        found, demos = await gather_queries(
            query_metrics(prometheus, names, at=prometheus.now()), prometheus.query(f"count({demo})")
        )
        self._demo = bool(demos)
        cluster_samples = [
            as_exported(sample) for sample in found if sample.name.removeprefix(PREFIX) in CLUSTER_SERIES
        ]
        self.has_cluster_exporter = bool(cluster_samples)
        self.exporters = [sample.labels for sample in found if sample.name == PREFIX + "node_exporter_info"]
        if self._uses_name_regex is None and len(self.exporters) > MANY_TARGETS:
            self._uses_name_regex = await accepts_name_regex(prometheus)
        self.own_pods = {
            (sample.labels.get("namespace", ""), sample.labels["pod"])
            for sample in found
            if "pod" in sample.labels and "pod" not in METRICS[sample.name].labels
        }
        with contextlib.suppress(KeyError):
            single = len({sample.labels.get("cluster") for sample in cluster_samples}) == 1
            if single and (cluster := build_cluster(cluster_samples, store.clock.time())):
                store.put_cluster(msgspec.structs.replace(cluster, demo=self._demo), expiry_seconds)
        return [
            ScrapeTarget(_node_of(sample), sample.labels.get("node", ""), sample.labels.get("cluster", ""))
            for sample in found
            if sample.name == PREFIX + "node_exporter_info"
        ]

    async def read(
        self, targets: Sequence[ScrapeTarget], store: ReadingStore, expiry_seconds: float
    ) -> Iterator[None]:
        """Query some nodes, and return an iterator that stores one node's snapshot at each step."""
        prometheus, nodes = self._prometheus, any_of("node", (target.key for target in targets))
        at, asked = prometheus.now(), store.clock.monotonic()
        info = prometheus.select(PREFIX + "node_exporter_info", nodes)
        timing = {"age": f"time()-timestamp({info})", "cutoff": cutoffs_expression(prometheus, nodes)}
        query = query_by_name_regex if self._uses_name_regex else query_metrics
        with collect_warnings() as warnings:
            samples, times = await gather_queries(
                query(prometheus, [PREFIX + name for name in NODE_SERIES], nodes, at=at),
                query_expressions(prometheus, timing, at=at),
            )
            cutoffs = [sample for sample in times if sample.name == "cutoff"]
            current = await without_ended(prometheus, samples, cutoffs, at)
        capabilities = EXPORTER_IN_PROMETHEUS._replace(may_be_partial=bool(warnings))
        waited = store.clock.monotonic() - asked  # This can be long, if the server asked for a pause.
        ages = [sample._replace(value=sample.value + waited) for sample in times if sample.name == "age"]
        origins = choose_origins(ages, store.cluster.nodes if store.cluster else {})
        return self._store_snapshots(current, origins, store, expiry_seconds, capabilities)

    async def preview(self, store: ReadingStore, expiry_seconds: float) -> Iterator[None]:
        """Like `read`, for every node's GPUs without their pods. No other reading is replaced."""
        prometheus, at = self._prometheus, self._prometheus.now()
        info = prometheus.select(PREFIX + "node_exporter_info")
        ages = await prometheus.query(f"time()-timestamp({info})", at)
        asked, origins = (
            store.clock.monotonic(),
            choose_origins(ages, store.cluster.nodes if store.cluster else {}),
        )
        builders = {node: NodeSnapshotBuilder(node) for node in origins}

        async def add(samples: Sequence[Sample]) -> None:
            for count, sample in enumerate(samples):
                if (node := _node_of(sample)) in origins:
                    origins[node].add_to(builders[node], sample)
                if count % 1000 == 0:
                    await store.clock.sleep(0)

        thresholds = await read_gpu_summary(prometheus, at, add)

        def steps() -> Iterator[None]:
            for node, origin in origins.items():
                yield
                builder, age = builders.pop(node), origin.age_seconds + store.clock.monotonic() - asked
                builder.add_thresholds(thresholds)
                with contextlib.suppress(msgspec.ValidationError, ValueError):  # The full reading tells.
                    snapshot = builder.build(age, self._demo)
                    if snapshot.gpus and node not in store.readings:
                        store.put(snapshot, "prometheus", expiry_seconds, capabilities=PREVIEW)

        return steps()

    def _store_snapshots(
        self,
        samples: Sequence[Sample],
        origins: Mapping[str, _Origin],
        store: ReadingStore,
        expiry_seconds: float,
        capabilities: FeedCapabilities,
    ) -> Iterator[None]:
        by_node: dict[str, list[Sample]] = {}
        for sample in samples:
            by_node.setdefault(_node_of(sample), []).append(sample)
        for node, origin in origins.items():
            yield
            if node not in by_node:
                continue  # The answer was partial, or the exporter has just gone. That is not "no GPUs".
            if store.has_newer(node, "prometheus", origin.age_seconds):
                continue
            try:
                snapshot = origin.snapshot(node, by_node[node], demo=self._demo)
                store.put(snapshot, "prometheus", expiry_seconds, capabilities=capabilities)
            except (msgspec.ValidationError, ValueError) as error:
                store.fail(node, f"its series in Prometheus cannot be read: {error}")
