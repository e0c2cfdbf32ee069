"""The simulated fleet as a cluster and a feed."""

from collections.abc import Callable

from gputop.demo.alerts import simulated_alerts
from gputop.demo.simulation import Simulation
from gputop.feeds.base import Feed
from gputop.feeds.informer import ClusterInformer
from gputop.feeds.monitor import Monitor
from gputop.feeds.store import ReadingStore
from gputop.history.past import Past
from gputop.model.alerts import Alert
from gputop.model.feed_capabilities import EXPORTER
from gputop.model.fleet import Fleet
from gputop.model.settings import Settings
from gputop.model.snapshot import NodeSnapshot
from gputop.util.clock import SYSTEM_CLOCK, Clock


class DemoFeed(Feed):
    """A feed of snapshots from the simulated fleet."""

    name = "simulated"
    has_alerts = True

    def __init__(self, settings: Settings, clock: Clock = SYSTEM_CLOCK) -> None:
        super().__init__()
        self._settings = settings
        self._simulated_past: Past | None = None
        self.present: Callable[[], Fleet] = Fleet
        """Returns the fleet that the alerts are judged on."""
        self._past: list[tuple[NodeSnapshot, float, float]] = []
        self._alerts: tuple[Alert, ...] = ()
        self.simulation = Simulation(settings, lambda *past: self._past.append(past), clock)

    async def read(self, store: ReadingStore) -> None:
        past, self._past = self._past, []
        for snapshot, at, seconds in past:
            store.history.record(snapshot.node, snapshot.gpus, at, seconds)
        for snapshot, _ in self.simulation.read():
            store.put(snapshot, self.name, capabilities=EXPORTER)

    async def alerts(self, store: ReadingStore) -> tuple[Alert, ...]:
        """Return the simulated alerts, worst first."""
        if not self.tried.is_set():
            await self.refresh(store)
        await store.objects_ready()
        self._alerts = simulated_alerts(self.present(), self._alerts)
        return self._alerts

    def past(self) -> Past:
        """Return the day before the start, which no action in the demo changes."""
        if self._simulated_past is None:
            from gputop.demo.past import SimulatedPast  # Most runs do not look back.

            self._simulated_past = SimulatedPast(self._settings, self.simulation.started_at)
        return self._simulated_past


def demo_monitor(settings: Settings, clock: Clock = SYSTEM_CLOCK) -> Monitor:
    """Create a `Monitor` of the simulated fleet."""
    feed = DemoFeed(settings, clock)
    api = feed.simulation.cluster.api("demo", settings.readonly)
    monitor = Monitor(
        settings, ClusterInformer(api, settings.targets, clock=clock), [feed], demo=True, clock=clock
    )
    feed.present = monitor.fleet
    return monitor
