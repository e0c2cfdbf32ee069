"""The demo's past, which is simulated on demand."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec.structs import replace

from gputop.demo import manifests, night
from gputop.demo.alerts import simulated_alerts
from gputop.demo.rewind import Rewind, troubled_machines
from gputop.demo.scenario import AGE_SECONDS, MACHINES, Machine
from gputop.feeds.summary import node_notices
from gputop.history.past import Past, Sighting, Span, Timeline, past_fleet
from gputop.history.timeline import EventTracker, select_events
from gputop.model.alerts import Alert
from gputop.model.feed_capabilities import EXPORTER
from gputop.model.fleet import Fleet, FleetEvent, NodeView
from gputop.model.fleet_events import kill_event, newest_first, xid_events
from gputop.model.settings import Settings
from gputop.model.snapshot import NodeSnapshot
from gputop.slo.pod_targets import OomTracker, SchedulingTracker, VramKillTracker
from gputop.util.threads import in_background
from gputop.util.times import aligned_times, local_time

if TYPE_CHECKING:
    from gputop.feeds.prometheus.usage_history import Period, UsageHistory

_SEARCH_STEP_SECONDS = 30


class SimulatedPast(Past):
    """The day before the demo's start, with the night's incident in it."""

    source = "demo"
    where = "The demo"

    def __init__(self, settings: Settings, end: float) -> None:
        self._targets = settings.targets
        self._rewind = Rewind(settings, end)

    async def span(self) -> Span:
        return Span(self._rewind.start, self._rewind.end)

    async def fleet_at(self, at: float) -> Fleet:
        if at < self._rewind.start:
            notice = f"The demo's past starts at {local_time(self._rewind.start)}."
            return Fleet(
                now=at, monotonic=at, past=self.source, demo=True, notices=(notice,), alerts_error=notice
            )
        return await in_background(next, self._fleets(MACHINES, [min(at, self._rewind.end)]))

    async def readings(self, node: str, times: range) -> list[NodeSnapshot | None]:
        if node not in manifests.BY_NAME:
            return [None] * len(times)
        return await in_background(list, self._rewind.snapshots(manifests.BY_NAME[node], times))

    async def events(self, start: float, end: float, node: str = "") -> Timeline:
        events = await in_background(lambda: self._events)
        gaps = (
            [f"The demo's past starts at {local_time(self._rewind.start)}."]
            if start < self._rewind.start
            else []
        )
        return Timeline(select_events(events, start, end, node), gaps, demo=True)

    async def last_seen(self, name: str, before: float) -> list[Sighting]:
        seen = {
            simulated.pod.key: at
            for each in self._rewind.nights()
            for at in aligned_times(each.period[0], min(each.period[1], before), _SEARCH_STEP_SECONDS)
            for simulated in each.pods_at(at)
            if simulated.pod.name == name
        }
        return [Sighting(*pair) for pair in seen.items()]

    async def usage(self, period: "Period") -> "UsageHistory":
        from gputop.demo.usage import simulated_usage  # Its types come with the Prometheus client.

        return await in_background(simulated_usage, self._rewind, period)

    @cached_property
    def _events(self) -> list[FleetEvent]:
        """Follow the machines on which something happens, through the times at which it does."""
        rewind, events = self._rewind, []
        searches = [
            *(([manifests.BY_NAME[night.NODE]], *each.period) for each in rewind.nights()),
            (troubled_machines(), rewind.end - AGE_SECONDS - _SEARCH_STEP_SECONDS, rewind.end),
        ]
        for machines, start, end in searches:
            tracker, end = EventTracker(), min(end, rewind.end)
            times = [*aligned_times(max(start, rewind.start), end - 1, _SEARCH_STEP_SECONDS), end]
            found = (event for fleet in self._fleets(machines, times) for event in tracker.observe(fleet))
            events += [event for event in found if (event.at or 0) > times[0]]
        return events

    def _fleets(self, machines: Sequence[Machine], times: Sequence[float]) -> Iterator[Fleet]:
        rewind, targets = self._rewind, self._targets
        alerts: tuple[Alert, ...] = ()
        oom, vram = OomTracker(targets.oom), VramKillTracker(targets.oom)
        exporters = (rewind.snapshots(machine, times) for machine in machines)
        for at, *snapshots in zip(times, *exporters, strict=True):
            views = [
                self._view(machine, snapshot, at)
                for machine, snapshot in zip(machines, snapshots, strict=True)
            ]
            unbound = tuple(simulated.pod for simulated in rewind.pods("", at))
            scheduling = SchedulingTracker(targets.scheduling)
            for pod in (*unbound, *(pod for view in views for pod in view.gpu_pods)):
                for tracker in (oom, vram, scheduling):
                    tracker.observe(pod, at)
            events = [
                *(kill_event(kill, for_vram=False) for kill in oom.kills(at)),
                *(kill_event(kill, for_vram=True) for kill in vram.kills(at)),
                *(event for view in views for event in xid_events(view, at)),
                *(
                    action
                    for action in night.Night.nearest(at).actions()
                    if at - 3600 < (action.at or 0) <= at
                ),
            ]
            moment = Fleet(
                now=at,
                past=self.source,
                context="demo",
                demo=True,
                unbound=unbound,
                pending=tuple(scheduling.waiting(at)),
                targets=(
                    oom.verdict(at, targets.oom.window),
                    scheduling.verdict(at, targets.scheduling.window),
                ),
                events=tuple(newest_first(events)),
                notices=tuple(node_notices(views)),
            )
            fleet = past_fleet(moment, views, targets)
            alerts = simulated_alerts(fleet, alerts)
            yield replace(fleet, alerts=alerts)

    def _view(self, machine: Machine, snapshot: NodeSnapshot | None, at: float) -> NodeView:
        pods = sorted(
            (simulated.pod for simulated in self._rewind.pods(machine.name, at)), key=lambda pod: pod.key
        )
        view = NodeView(name=machine.name, node=self._rewind.node(machine, at), pods=tuple(pods))
        if snapshot is None:
            return replace(view, error="its exporter does not answer" if machine.name == night.NODE else "")
        return replace(view, snapshot=snapshot, feed="simulated", declared_capabilities=EXPORTER, read_at=at)
