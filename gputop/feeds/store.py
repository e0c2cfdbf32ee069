"""Where feeds leave their readings, and what a feed is."""

from typing import NamedTuple

from gputop.feeds.informer import ClusterInformer
from gputop.model.feed_capabilities import FeedCapabilities
from gputop.model.graph_history import GraphHistory
from gputop.model.k8s.objects import Node, Pod
from gputop.model.settings import Settings
from gputop.model.snapshot import ClusterSnapshot, NodeSnapshot
from gputop.util.clock import SYSTEM_CLOCK, Clock

EMPTY_PAGE = "empty_page "
"""The start of the key of a notice that a dcgm-exporter page has no samples."""


class StoredReading(NamedTuple):
    snapshot: NodeSnapshot
    feed: str
    read_at: float
    expires_at: float
    capabilities: FeedCapabilities | None = None


class ReadingStore:
    def __init__(
        self, settings: Settings, cluster: ClusterInformer | None, clock: Clock = SYSTEM_CLOCK
    ) -> None:
        self.clock = clock
        self.settings = settings
        self.cluster = cluster
        self.history = GraphHistory()
        self.readings: dict[str, StoredReading] = {}
        self.errors: dict[str, str] = {}
        """By node."""
        self.notices: dict[str, str] = {}
        """By any key of the feed's own choosing."""
        self.changed: set[str] = set()
        self.visible: frozenset[str] = frozenset()
        """The nodes on screen, which a feed that cannot read all at once reads first."""
        self._cluster_snapshot: tuple[ClusterSnapshot, float] | None = None

    def put(
        self,
        snapshot: NodeSnapshot,
        feed: str,
        expiry_seconds: float = 0,
        *,
        capabilities: FeedCapabilities | None = None,
    ) -> None:
        """A reading lasts a few of our and its exporter's intervals, or `expiry_seconds` if longer."""
        name, now = snapshot.node, self.clock.monotonic()
        read_at = now - max(snapshot.age_seconds, 0)
        lasts = max(expiry_seconds, self.settings.expiry_seconds + 2 * snapshot.interval_seconds)
        before = self.readings.get(name)
        self.readings[name] = StoredReading(snapshot, feed, read_at, read_at + lasts, capabilities)
        unbroken = before is not None and now <= before.expires_at
        if now <= read_at + lasts:
            self.history.record(name, snapshot.gpus, now, now - before.read_at if before and unbroken else 0)
        self.errors.pop(name, None)
        self.changed.add(name)

    def fail(self, node: str, error: str) -> None:
        """A reading that was to last through a long round does not last through a failure."""
        if (held := self.readings.get(node)) is not None and error:
            expires_at = min(held.expires_at, self.clock.monotonic() + self.settings.expiry_seconds)
            self.readings[node] = held._replace(expires_at=expires_at)
        if self.errors.get(node) != error:
            self.errors[node] = error
            self.changed.add(node)

    def forget(self, node: str) -> None:
        self.readings.pop(node, None)
        self.errors.pop(node, None)
        self.history.forget(node)
        self.changed.add(node)

    def note(self, key: str, notice: str | None) -> None:
        if notice:
            self.notices[key] = notice
        else:
            self.notices.pop(key, None)

    def put_cluster(self, snapshot: ClusterSnapshot, expiry_seconds: float) -> None:
        self._cluster_snapshot = (
            snapshot,
            self.clock.monotonic() - max(snapshot.age_seconds, 0) + expiry_seconds,
        )

    @property
    def cluster_snapshot(self) -> ClusterSnapshot | None:
        held = self._cluster_snapshot
        return held[0] if held and self.clock.monotonic() <= held[1] else None

    async def objects_ready(self) -> None:
        """Readings that are joined with pods here must not be read before the pods."""
        if self.cluster is not None:
            await self.cluster.tried.wait()

    def objects_of(self, name: str) -> tuple[Node | None, list[Pod] | None, bool]:
        """The node, its pods, and whether those are all."""
        cluster = self.cluster
        if cluster is None or not cluster.loaded or not (name in cluster.nodes or name in cluster.pods_on):
            return None, None, False
        return cluster.nodes.get(name), cluster.pods_of(name), cluster.pods_complete
