"""A `Monitor` of one past moment, and the way from a live `Monitor` to its past."""

from typing import TYPE_CHECKING, Protocol, runtime_checkable

from gputop.feeds.monitor import Monitor
from gputop.history.past import Past
from gputop.model.cluster_ref import ClusterRef
from gputop.model.fleet import Fleet
from gputop.model.graph_history import STEP_SECONDS, STEPS
from gputop.model.settings import Settings
from gputop.util.clock import StoppedClock
from gputop.util.errors import GputopError
from gputop.util.times import aligned_times, stamp

if TYPE_CHECKING:
    from gputop.feeds.prometheus.client import Prometheus

NO_PAST = (
    "The past comes from Prometheus or from a recording. Give --prometheus URL, "
    "--prometheus NAMESPACE/SERVICE:PORT or --replay FILE."
)
_GRAPH_STEP_SECONDS = 3 * STEP_SECONDS


@runtime_checkable
class _FeedWithPast(Protocol):
    """A feed that keeps a past of its own, as the demo's does."""

    def past(self) -> Past: ...


def prometheus_of(monitor: Monitor) -> "Prometheus | None":
    """Return the client of the monitor's Prometheus feed, or None if it has no such feed."""
    return next((client for feed in monitor.feeds if (client := getattr(feed, "prometheus", None))), None)


def past_may_be_elsewhere(monitor: Monitor) -> bool:
    """Return whether the past is from a URL, and so perhaps about another cluster than the kubeconfig's."""
    prometheus = prometheus_of(monitor)
    return prometheus is not None and not prometheus.is_in_cluster


def past_of(monitor: Monitor) -> Past | None:
    """Return the past of the monitor's fleet, or None if none of its feeds has one."""
    if isinstance(monitor, PastMonitor):
        return monitor.past
    if prometheus := prometheus_of(monitor):
        from gputop.history.prometheus import PrometheusPast  # Its client is slow to import.

        return PrometheusPast(prometheus, monitor.settings, monitor.api.context if monitor.api else "")
    return next((feed.past() for feed in monitor.feeds if isinstance(feed, _FeedWithPast)), None)


class PastMonitor(Monitor):
    """A monitor that stands at one past moment. It has no API client, so nothing can write through it."""

    def __init__(self, past: Past, fleet: Fleet, settings: Settings, ref: ClusterRef) -> None:
        super().__init__(settings, None, (), demo=fleet.demo, clock=StoppedClock(fleet.now))
        self.past = past
        self._fleet = fleet
        self._ref = ref._replace(at=stamp(fleet.now))
        self._with_graphs: set[str] = set()

    @property
    def ref(self) -> ClusterRef:
        return self._ref

    def fleet(self) -> Fleet:
        return self._fleet

    async def backfill(self, node: str) -> None:
        """Draw a node's graphs from the readings before this moment. If those fail, they stay empty."""
        if node in self._with_graphs:
            return
        self._with_graphs.add(node)
        now = self._fleet.now
        times = aligned_times(now - STEPS * STEP_SECONDS, now, _GRAPH_STEP_SECONDS)
        try:
            readings = await self.past.readings(node, times)
        except GputopError:
            return
        for at, snapshot in zip(times, readings, strict=True):
            if snapshot:
                self.history.record(node, snapshot.gpus, at, _GRAPH_STEP_SECONDS)
        if (view := self._fleet.by_name.get(node)) and view.gpus:
            self.history.record(node, view.gpus, now, _GRAPH_STEP_SECONDS)
