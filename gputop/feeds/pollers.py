"""Polls what only the TUI shows: the firing alerts, and pods' CPU and RAM use."""

from collections.abc import Sequence

from gputop.feeds.base import Feed
from gputop.feeds.store import ReadingStore
from gputop.kube.errors import ApiError
from gputop.kube.pod_metrics import read_namespace_loads
from gputop.model.alerts import Alert
from gputop.model.k8s.pod_metrics import PodLoad
from gputop.util.errors import GputopError

NO_PROMETHEUS = (
    "Alerts come from Prometheus. Start gputop with --prometheus URL or --prometheus NAMESPACE/SERVICE:PORT, "
    "or set feed.prometheus.url."
)
_MAX_ALERTED_NODES = 25
_METRICS_SECONDS = 15
"""metrics-server's usual resolution."""
_ABSENT_METRICS_SECONDS = 300


class AlertPoller:
    """The firing alerts, from the first feed that has any to give."""

    def __init__(self, feeds: Sequence[Feed], store: ReadingStore) -> None:
        self._feeds = feeds
        self._store = store
        self.alerts: tuple[Alert, ...] | None = None
        self.error = "" if self._feed() else NO_PROMETHEUS

    def _feed(self) -> Feed | None:
        return next((feed for feed in self._feeds if feed.has_alerts), None)

    async def run(self) -> None:
        # The default feed may yet find a Prometheus, and a large fleet's first round is too long to wait for.
        while (feed := self._feed()) is None or not (feed.tried.is_set() or self._store.readings):
            self.error = "" if feed else NO_PROMETHEUS
            await self._store.clock.sleep(0.05 if feed else 1)
        while True:
            try:
                self.alerts, self.error = await feed.alerts(self._store), ""
            except GputopError as error:
                self.alerts, self.error = None, f"The alerts cannot be read. {error}"
            nodes = dict.fromkeys(alert.node for alert in self.alerts or () if alert.node)
            self._store.alerted = frozenset(list(nodes)[:_MAX_ALERTED_NODES])
            await self._store.clock.sleep(feed.alerts_interval(self._store))


class PodLoadPoller:
    """The CPU and RAM use of the pods in each namespace that has a GPU pod on a visible node."""

    def __init__(self, store: ReadingStore) -> None:
        self.loads: dict[str, PodLoad] = {}
        self._store = store
        self._by_namespace: dict[str, dict[str, PodLoad]] = {}
        self._due_at: dict[str, float] = {}

    async def run(self) -> None:
        await self._store.objects_ready()
        while True:
            has_api = await self.refresh()
            await self._store.clock.sleep(0.5 if has_api else _ABSENT_METRICS_SECONDS)

    async def refresh(self) -> bool:
        """Read the namespaces that are due. Return False if the cluster has no metrics API."""
        store, cluster = self._store, self._store.cluster
        if cluster is None:
            return False
        now = store.clock.monotonic()
        wanted = {pod.namespace for node in store.visible for pod in cluster.pods_of(node) if pod.wants_gpu}
        for namespace in [name for name, due_at in self._due_at.items() if due_at <= now]:
            del self._due_at[namespace]
            if namespace not in wanted:
                self._put(namespace, {})
        for namespace in sorted(wanted - self._due_at.keys()):
            self._due_at[namespace] = now + _METRICS_SECONDS
            try:
                self._put(namespace, await read_namespace_loads(cluster.api, namespace))
            except ApiError as error:
                self._put(namespace, {})
                if error.status == 404:
                    self._by_namespace, self.loads = {}, {}
                    return False
        return True

    def _put(self, namespace: str, loads: dict[str, PodLoad]) -> None:
        """Replace a namespace's loads in a new dict, since earlier Fleets hold the old one."""
        self._by_namespace[namespace] = loads
        self.loads = {key: load for each in self._by_namespace.values() for key, load in each.items()}
