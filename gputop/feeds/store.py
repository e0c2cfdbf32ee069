"""The store that feeds write their readings to, and that the Monitor builds the Fleet from."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

from gputop.feeds.informer import ClusterInformer
from gputop.model.feed_capabilities import FeedCapabilities
from gputop.model.graph_history import GraphHistory
from gputop.model.k8s.objects import Node, Pod
from gputop.model.settings import Settings
from gputop.model.snapshot import ClusterSnapshot, NodeSnapshot
from gputop.util.clock import SYSTEM_CLOCK, Clock

MAX_SCRAPE_AGE_SECONDS = 150
"""How long a scrape stays fresh: 2.5 times Prometheus's default scrape interval."""
_HURRY_SECONDS = 10
EMPTY_METRICS = "empty_page "
"""The key prefix of the notice that dcgm-exporter's /metrics output has no samples."""


class StoredReading(NamedTuple):
    """A node's latest snapshot, the feed that gave it, and its monotonic read and expiry times."""

    snapshot: NodeSnapshot
    feed: str
    read_at: float
    expires_at: float
    capabilities: FeedCapabilities | None = None


class ReadingStore:
    """The latest reading and error of each node, with the feeds' notices and the graph history."""

    def __init__(
        self, settings: Settings, cluster: ClusterInformer | None, clock: Clock = SYSTEM_CLOCK
    ) -> None:
        self.clock = clock
        self.settings = settings
        self.cluster = cluster
        self.history = GraphHistory()
        self.readings: dict[str, StoredReading] = {}
        self.errors: dict[str, str] = {}
        """The latest error, by node name."""
        self.notices: dict[str, str] = {}
        """Notices for the user, under keys that the feeds choose."""
        self.changed: set[str] = set()
        self.visible: frozenset[str] = frozenset()
        """The nodes visible in the TUI. A feed that cannot read all nodes at once reads these first."""
        self.alerted: frozenset[str] = frozenset()
        """The nodes of the worst firing alerts. Prometheus's feed reads these first too."""
        self._hurried_until: dict[str, float] = {}
        self.keeps_unknown_nodes = True
        """Whether to store the reading of a node that the cluster does not have. It is shown as foreign."""
        self.keeps_history = True
        """A command that draws no graphs turns it off."""
        self.transform: Callable[[NodeSnapshot], NodeSnapshot] = lambda snapshot: snapshot
        """Applied to each snapshot before it is stored, by a reader that needs only a part of it."""
        self.wants_preview = False
        """Whether a large fleet's GPUs should be stored before their pods, while the first round lasts."""
        self._busy_until = -math.inf
        self._next_expiry = math.inf
        """No reading expires between the last call of `newly_expired` and this time."""
        self._expired: set[str] = set()
        self._cluster_snapshot: tuple[ClusterSnapshot, float] | None = None

    def put(
        self,
        snapshot: NodeSnapshot,
        feed: str,
        expiry_seconds: float = 0,
        *,
        capabilities: FeedCapabilities | None = None,
    ) -> None:
        """Store a node's snapshot, add it to the graphs and clear the node's error.

        The reading goes stale after a few of gputop's and its exporter's intervals, or after `expiry_seconds`
        if that is longer.
        """
        cluster = self.cluster
        if not self.keeps_unknown_nodes and cluster and snapshot.node not in cluster.nodes:
            return
        snapshot = self.transform(snapshot)
        name, now = snapshot.node, self.clock.monotonic()
        read_at = now - max(snapshot.age_seconds, 0)
        lifetime = max(expiry_seconds, self._usual_lifetime(snapshot))
        previous = self.readings.get(name)
        self.readings[name] = StoredReading(snapshot, feed, read_at, read_at + lifetime, capabilities)
        self._next_expiry = min(self._next_expiry, read_at + lifetime)
        self._expired.discard(name)
        continuous = previous is not None and now <= previous.expires_at
        if self.keeps_history and now <= read_at + lifetime:
            seconds = now - previous.read_at if previous and continuous else 0
            self.history.record(name, snapshot.gpus, now, seconds, is_visible=name in self.visible)
        self.errors.pop(name, None)
        self.changed.add(name)

    def give_way(self, seconds: float) -> None:
        """Ask the work that takes turns to wait that long before its next one."""
        self._busy_until = self.clock.monotonic() + seconds

    @property
    def gave_way_lately(self) -> bool:
        return self.clock.monotonic() - self._busy_until < 1

    async def next_turn(self, pause: float) -> None:
        """Pause between two parts of a long piece of work. That takes longer if it should `give_way`."""
        await self.clock.sleep(pause)
        if (left := self._busy_until - self.clock.monotonic()) > 0:
            await self.clock.sleep(left)

    def hurry(self, node: str) -> None:
        """Have a node read ahead of the others for a while, because an action is waiting for its readings."""
        self._hurried_until[node] = self.clock.monotonic() + _HURRY_SECONDS

    def first_to_read(self) -> frozenset[str]:
        """Return the nodes that are visible or hurried."""
        now = self.clock.monotonic()
        self._hurried_until = {node: until for node, until in self._hurried_until.items() if until > now}
        return self.visible.union(self._hurried_until)

    def expire_unless_read(self, before: Mapping[str, StoredReading | None]) -> None:
        """Make each node's reading stale if it is old, now that the node should have been read again.

        `before` has the readings from before that. A large fleet's last for minutes, which is too long for
        an eviction to rest on.
        """
        now = self.clock.monotonic()
        for node, earlier in before.items():
            if (reading := self.readings.get(node)) is None:
                continue
            is_new = earlier is None or reading.snapshot is not earlier.snapshot
            longest = max(MAX_SCRAPE_AGE_SECONDS if is_new else 0, self._usual_lifetime(reading.snapshot))
            if reading.read_at + longest < now <= reading.expires_at:
                self.readings[node] = reading._replace(expires_at=reading.read_at + longest)
                self.errors.setdefault(node, "no newer reading could be had")
                self.changed.add(node)

    def _usual_lifetime(self, snapshot: NodeSnapshot) -> float:
        return self.settings.expiry_seconds + 2 * snapshot.interval_seconds

    def newly_expired(self, monotonic: float) -> set[str]:
        """Return the nodes whose readings have expired since the last call."""
        if monotonic <= self._next_expiry:
            return set()
        expiries = {name: reading.expires_at for name, reading in self.readings.items()}
        before, self._expired = self._expired, {name for name, at in expiries.items() if monotonic > at}
        self._next_expiry = min((at for at in expiries.values() if monotonic <= at), default=math.inf)
        return self._expired - before

    def has_newer(self, node: str, feed: str, age_seconds: float) -> bool:
        """True if another feed has a current reading from the node's gputop exporter, newer than this age."""
        reading, now = self.readings.get(node), self.clock.monotonic()
        if reading is None or reading.feed == feed or now > reading.expires_at:
            return False
        is_as_rich = reading.capabilities is not None and reading.capabilities.from_exporter
        return is_as_rich and now - reading.read_at < age_seconds

    def fail(self, node: str, error: str) -> None:
        """Record why a node could not be read.

        If its reading was given a longer expiry to last through a slow round, this cuts it to the normal one.
        """
        if (reading := self.readings.get(node)) is not None and error:
            expires_at = min(reading.expires_at, self.clock.monotonic() + self.settings.expiry_seconds)
            self.readings[node] = reading._replace(expires_at=expires_at)
            self._next_expiry = min(self._next_expiry, expires_at)
        if self.errors.get(node) != error:
            self.errors[node] = error
            self.changed.add(node)

    def forget(self, node: str) -> None:
        """Remove a node's reading, error and graphs."""
        self.readings.pop(node, None)
        self.errors.pop(node, None)
        self.history.forget(node)
        self.changed.add(node)

    def note(self, key: str, notice: str | None) -> None:
        """Set the notice under `key`, or clear it if `notice` is None or empty."""
        if notice:
            self.notices[key] = notice
        else:
            self.notices.pop(key, None)

    def put_cluster(self, snapshot: ClusterSnapshot, expiry_seconds: float) -> None:
        """Store the cluster exporter's snapshot."""
        self._cluster_snapshot = (
            snapshot,
            self.clock.monotonic() - max(snapshot.age_seconds, 0) + expiry_seconds,
        )

    @property
    def cluster_snapshot(self) -> ClusterSnapshot | None:
        """The cluster exporter's snapshot, or None if there is none or it has expired."""
        if self._cluster_snapshot is None:
            return None
        snapshot, expires_at = self._cluster_snapshot
        return snapshot if self.clock.monotonic() <= expires_at else None

    async def objects_ready(self) -> None:
        """Wait for the first attempt to list nodes and pods.

        A feed that joins its readings with pods must call this before it reads.
        """
        if self.cluster is not None:
            await self.cluster.tried.wait()

    def objects_of(self, name: str) -> tuple[Node | None, list[Pod] | None, bool]:
        """Return the node, its pods, and whether that list of pods is complete."""
        cluster = self.cluster
        if cluster is None or not cluster.loaded or not (name in cluster.nodes or name in cluster.pods_on):
            return None, None, False
        return cluster.nodes.get(name), cluster.pods_of(name), cluster.pods_complete
