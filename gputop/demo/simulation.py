"""Run the simulated fleet through the real attribution code."""

from collections.abc import Callable
from itertools import pairwise

from msgspec.structs import replace

from gputop.demo.api_server import DemoApiServer
from gputop.demo.scenario import MACHINES, XID_AGE_SECONDS
from gputop.demo.sources import read_machine
from gputop.model.settings import Settings
from gputop.model.snapshot import NodeSnapshot, SourceState
from gputop.node.attribution.counters import Counters
from gputop.node.attribution.usage_tracker import UsageTracker
from gputop.util.clock import SYSTEM_CLOCK, Clock

WARM_UP_SECONDS = (720, 540, 380, 250, 160, 95, 50, 20, 0)
"""How long before the start each past reading is taken, so that an idle pod and a leak show at once."""
LONGEST_GAP_SECONDS = 400


def as_served(snapshot: NodeSnapshot, wall: float) -> NodeSnapshot:
    """Mark a snapshot as simulated, and add the state of its sources."""
    sources = tuple(
        SourceState(name=name, up=True, last_success=wall, duration_seconds=0.002)
        for name in ("nvml", "kubelet", "kubernetes")
    )
    return replace(snapshot, demo=True, sources=sources)


class Simulation:
    """The simulated cluster, with a `UsageTracker` for each node that has an exporter."""

    def __init__(
        self,
        settings: Settings,
        on_past: Callable[[NodeSnapshot, float, float], None] | None = None,
        clock: Clock = SYSTEM_CLOCK,
    ) -> None:
        """Build the cluster and simulate its recent past.

        `on_past` is called with each snapshot from before the start, the time at which its period ends, and
        the period's length.
        """
        self._clock = clock
        self.started_at, self._start = self._clock.time(), self._clock.monotonic()
        self.cluster = DemoApiServer(self.started_at, clock)
        # A passthrough host has no driver, and so no exporter.
        self._trackers = {
            machine: UsageTracker(machine.name, settings)
            for machine in MACHINES
            if machine.mode != "passthrough"
        }
        for ago, until in pairwise(WARM_UP_SECONDS):
            for snapshot, _ in self._read_at(self._start - ago):
                if on_past is not None:
                    on_past(snapshot, self._start - until, ago - until)

    def read(self) -> list[tuple[NodeSnapshot, Counters]]:
        """Return each node's current snapshot and counters."""
        self.cluster.catch_up()
        return self._read_at(self._clock.monotonic())

    def _read_at(self, now: float) -> list[tuple[NodeSnapshot, Counters]]:
        wall, gap = self.started_at + now - self._start, LONGEST_GAP_SECONDS
        results = []
        for machine, tracker in self._trackers.items():
            node, pods = self.cluster.nodes[machine.name], self.cluster.on(machine.name)
            inputs = read_machine(
                self.cluster.machines[machine.name], node, pods, wall, gap, self.started_at - XID_AGE_SECONDS
            )
            snapshot = tracker.account(inputs, now, wall, gap)
            results.append((as_served(snapshot, wall), tracker.counters))
        return results
