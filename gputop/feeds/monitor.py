"""The Monitor, which runs the cluster's watches and the feeds, and combines them into a Fleet."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any, NamedTuple, Self

from gputop.feeds.action_events import ActionWatch
from gputop.feeds.base import Feed
from gputop.feeds.informer import ClusterInformer
from gputop.feeds.node_views import NodeViews
from gputop.feeds.pollers import AlertPoller, PodLoadPoller
from gputop.feeds.store import ReadingStore
from gputop.feeds.summary import cluster_verdicts, describe_feed, fleet_events, node_notices
from gputop.kube.errors import ApiError
from gputop.model.cluster_ref import ClusterRef
from gputop.model.feed_capabilities import PREVIEW
from gputop.model.fleet import Fleet, FleetEvent, NodeView
from gputop.model.fleet_events import newest_first
from gputop.model.graph_history import GraphHistory
from gputop.model.settings import Settings
from gputop.model.snapshot import Verdict
from gputop.slo.gpu_targets import judge_sessions, judge_utilization
from gputop.util.clock import SYSTEM_CLOCK, Clock
from gputop.util.text import plural, printable

MAX_EVENTS = 1000
LARGE_FLEET_NODES = 200
"""Above this, building a Fleet takes long enough to delay a key press."""
_WORK_SECONDS, _PAUSE_SECONDS = 0.003, 0.005
"""How `prepare` takes turns with other work. Textual needs many turns of the event loop for one key."""


class _Summary(NamedTuple):
    """What takes a pass over all the GPU nodes, and the monotonic time of that pass."""

    nodes: tuple[NodeView, ...]
    at: float
    feed: str
    demo: bool
    utilization: Verdict
    sessions: Verdict


class Monitor:
    """The live view of the fleet that the TUI and the commands read.

    It runs the cluster informer and the feeds in the background, and `fleet()` combines their latest data.
    Each of them can fail without stopping the others, and the Fleet's notices say which did. Use it as an
    async context manager.
    """

    def __init__(
        self,
        settings: Settings,
        cluster: ClusterInformer | None,
        feeds: Sequence[Feed],
        *,
        demo: bool = False,
        clock: Clock = SYSTEM_CLOCK,
    ) -> None:
        self.settings = settings
        self.api = cluster.api if cluster else None
        self.feeds = tuple(feeds)
        self.demo = demo
        self.clock = clock
        self.past_flags: tuple[tuple[str, str], ...] = ()
        """As in `ClusterRef`."""
        self.judges_gpus = True
        """False for the guard, which never reads the utilisation and sessions verdicts. They are unknown."""
        self.while_loading: Callable[[], AbstractAsyncContextManager[object]] = nullcontext
        """Entered while `settled` waits. A command sets it to show `progress`."""
        self.store = ReadingStore(settings, cluster, clock)
        self._cluster = cluster
        self._views = NodeViews(self.store)
        self._alerts = AlertPoller(self.feeds, self.store)
        self._pod_loads = PodLoadPoller(self.store)
        self.action_watch = ActionWatch(cluster.api, clock) if cluster else None
        """The actions of every gputop on this cluster. It is run by `start_pollers`."""
        self._action_events: deque[FleetEvent] = deque(maxlen=MAX_EVENTS)
        self._tasks: list[asyncio.Future[Any]] = []
        self._summary: _Summary | None = None

    @property
    def history(self) -> GraphHistory:
        return self.store.history

    @property
    def ref(self) -> ClusterRef:
        """The flags that point a printed command at this monitor's cluster."""
        if self.demo:
            return ClusterRef(demo=True)
        return (self.api.ref if self.api else ClusterRef())._replace(past_flags=self.past_flags)

    @property
    def place(self) -> str:
        """The cluster, as a phrase for messages."""
        if self.demo:
            return "the simulated DEMO cluster"
        return f"context {printable(self.api.context)}" if self.api else "no cluster"

    def start(self) -> Self:
        """Start the informer and the feeds as background tasks. `aclose` stops them."""
        runs = [feed.run(self.store) for feed in self.feeds]
        if self._cluster:
            runs.append(self._cluster.run())
        self._tasks = [asyncio.create_task(run) for run in runs]
        return self

    def start_pollers(self) -> None:
        """Also follow the alerts, the pods' loads and others' actions. A short command has no need to."""
        pollers = (self._alerts, self._pod_loads, self.action_watch)
        self._tasks += [asyncio.create_task(poller.run()) for poller in pollers if poller]

    async def __aenter__(self) -> Self:
        return self.start()

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await asyncio.gather(*(feed.aclose() for feed in self.feeds))
        if self.api is not None:
            await self.api.aclose()

    async def settled(self) -> Fleet:
        """Wait for the first lists and readings, and return the Fleet. Raise if all of them failed."""
        async with self.while_loading():
            await self._wait_or_raise(
                asyncio.gather(self.store.objects_ready(), *(feed.tried.wait() for feed in self.feeds))
            )
        cluster, store = self._cluster, self.store
        if not (store.readings or store.cluster_snapshot or (cluster and cluster.loaded)):
            errors = [*(feed.error for feed in self.feeds), cluster.error if cluster else None]
            if error := next((error for error in errors if error), None):
                raise error
        return self.fleet()

    async def refresh(self, nodes: Collection[str] | None = None) -> Fleet:
        """Read the feeds again immediately, and return the Fleet.

        With `nodes`, others may be left unread, and one of them that cannot be read again becomes stale.
        """
        store = self.store
        if nodes is None:
            await self._wait_or_raise(asyncio.gather(*(feed.refresh(store) for feed in self.feeds)))
        else:
            before = {node: store.readings.get(node) for node in nodes}
            await self._wait_or_raise(
                asyncio.gather(*(feed.refresh_nodes(store, nodes) for feed in self.feeds))
            )
            store.expire_unless_read(before)
        return self.fleet()

    def progress(self) -> str:
        """Say how far the first lists and readings have come."""
        cluster, readings = self._cluster, self.store.readings.values()
        if cluster and not cluster.tried.is_set():
            return f"listed {cluster.progress}"
        previews = sum(reading.capabilities == PREVIEW for reading in readings)
        text = f"read {plural(len(readings), 'node')}"
        return f"{text}, {len(readings) - previews} with their pods" if previews else text

    async def backfill(self, node: str) -> None:
        """Fill a node's graphs with past readings from the feeds that have history."""
        for feed in self.feeds:
            await feed.backfill(self.store, node)

    def record(self, event: FleetEvent) -> None:
        """Add an event about an action to the Fleet's events."""
        self._action_events.append(event)

    def set_visible_nodes(self, nodes: Iterable[str]) -> None:
        """Set the nodes that are visible in the TUI, so that they are read first."""
        self.store.visible = frozenset(nodes)

    async def prepare(self) -> None:
        """Do most of the work of the next `fleet()` in short turns, so that no key press waits for it."""
        turn_began = time.thread_time()
        for view in self._views.rebuilding(self.clock.monotonic()):
            view.warm_up()
            if time.thread_time() - turn_began > _WORK_SECONDS:
                await self.store.next_turn(_PAUSE_SECONDS)
                turn_began = time.thread_time()
        nodes, _ = self._views.current(self.clock.monotonic())
        if self._is_summary_due(nodes):
            verdicts = []
            for judge in (judge_utilization, judge_sessions):
                await self.store.next_turn(_PAUSE_SECONDS)
                verdicts.append(judge(nodes, self.settings.targets))
            await self.store.next_turn(_PAUSE_SECONDS)
            self._summary = self._summarize(nodes, *verdicts)
        await self.store.next_turn(_PAUSE_SECONDS)

    def fleet(self) -> Fleet:
        """Return the current Fleet, built from the data already read."""
        self._check_tasks()
        store, cluster = self.store, self._cluster
        monotonic, now = self.clock.monotonic(), (cluster.clock if cluster else self.clock).time()
        nodes, others = self._views.current(monotonic)
        noteworthy = self._views.noteworthy
        error = cluster.error if cluster else None
        events = newest_first([*self._actions(), *fleet_events(store, noteworthy, now)])
        notices = [str(error)] if error else []
        if cluster:
            notices += cluster.refusals.values()
        if self.api:
            notices += [f"Some {resource} cannot be read, and are left out." for resource in self.api.skipped]
        notices += [str(feed.error) for feed in self.feeds if feed.error]
        notices += store.notices.values()
        notices += node_notices(noteworthy)
        summary = self._summary_of(nodes)
        tried = [*(feed.tried for feed in self.feeds), *([cluster.tried] if cluster else ())]
        loading = not all(event.is_set() for event in tried)
        return Fleet(
            now=now,
            monotonic=monotonic,
            context=self.api.context if self.api else "",
            demo=self.demo or summary.demo or bool(store.cluster_snapshot and store.cluster_snapshot.demo),
            feed=summary.feed,
            loading=loading,
            progress=self.progress() if loading else "",
            connected=error is None or (isinstance(error, ApiError) and error.status == 403),
            pods_complete=cluster is not None and cluster.pods_complete,
            nodes=nodes,
            other_nodes=others,
            unbound=tuple(cluster.pods_of("")) if cluster else (),
            pending=tuple(cluster.scheduling.waiting(now)) if cluster else (),
            targets=(summary.utilization, summary.sessions, *cluster_verdicts(store)),
            events=tuple(events[:MAX_EVENTS]),
            notices=tuple(dict.fromkeys(notices)),
            alerts=self._alerts.alerts,
            alerts_error=self._alerts.error,
            pod_loads=self._pod_loads.loads,
        )

    def _actions(self) -> list[FleetEvent]:
        """Return this process's actions, and those that only their Kubernetes Events tell of."""
        own = {(event.subject, event.message, int(event.at or 0)) for event in self._action_events}
        return [
            *self._action_events,
            *(
                event
                for event in (self.action_watch.actions if self.action_watch else ())
                if not any(
                    (event.subject, event.message, int(event.at or 0) - late) in own for late in (0, 1)
                )
            ),
        ]

    def _summary_of(self, nodes: tuple[NodeView, ...]) -> _Summary:
        if self._summary is None or self._is_summary_due(nodes):
            judged, targets = nodes if self.judges_gpus else (), self.settings.targets
            self._summary = self._summarize(
                nodes, judge_utilization(judged, targets), judge_sessions(judged, targets)
            )
        return self._summary

    def _is_summary_due(self, nodes: tuple[NodeView, ...]) -> bool:
        """A large fleet changes all the time, so its summary is reused for a second per 1,000 nodes."""
        if (summary := self._summary) is None or len(summary.nodes) != len(nodes):
            return True
        is_reused = len(nodes) > LARGE_FLEET_NODES and self.clock.monotonic() - summary.at < len(nodes) / 1000
        return summary.nodes is not nodes and not is_reused

    def _summarize(self, nodes: tuple[NodeView, ...], utilization: Verdict, sessions: Verdict) -> _Summary:
        feed = describe_feed(nodes, [feed.name for feed in self.feeds])
        demo = any(view.snapshot and view.snapshot.demo for view in nodes)
        return _Summary(nodes, self.clock.monotonic(), feed, demo, utilization, sessions)

    def _check_tasks(self) -> None:
        """Re-raise the exception of any background task that has crashed.

        The tasks run for ever. If a bug has ended one, its last data must not pass for current.
        """
        for task in self._tasks:
            if task.done() and not task.cancelled():
                task.result()

    async def _wait_or_raise(self, work: Awaitable[object]) -> None:
        """Wait for `work`, but raise as soon as a background task crashes."""
        waiting = asyncio.ensure_future(work)
        try:
            await asyncio.wait([waiting, *self._tasks], return_when=asyncio.FIRST_COMPLETED)
            self._check_tasks()
            await waiting
            self._summary = None
        finally:
            waiting.cancel()
