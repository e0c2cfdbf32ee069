"""Follows the Kubernetes Events that gputop's actions leave, whoever ran them."""

from gputop.kube.client import ApiClient
from gputop.kube.errors import ApiError
from gputop.kube.watch import Watch
from gputop.model.fleet import FleetEvent
from gputop.model.fleet_events import ACTION_REPORTER, action_event, newest_first
from gputop.model.k8s.events import Event
from gputop.util.clock import Clock
from gputop.util.errors import GputopError

MAX_ACTIONS = 1000
_REFUSED_SECONDS = 300
"""The wait after a refusal. Each try adds a line to the cluster's audit log."""
_RETRY_SECONDS = 15


class ActionWatch:
    """The actions that still have an Event. The API server keeps one for an hour by default."""

    def __init__(self, api: ApiClient, clock: Clock) -> None:
        self._clock = clock
        self._actions: list[FleetEvent] | None = None
        selector = {"fieldSelector": f"source={ACTION_REPORTER}"}
        if not api.is_live:  # Only a real API server knows this field.
            selector = {}
        self._watch = Watch(api, "/api/v1/events", Event, params=selector, on_change=self._changed)

    def _changed(self, old: Event | None, new: Event | None) -> None:
        self._actions = None

    @property
    def actions(self) -> list[FleetEvent]:
        """The newest first."""
        if self._actions is None:
            own = (event for event in self._watch.items.values() if event.reporter == ACTION_REPORTER)
            self._actions = newest_first(map(_as_action, own))[:MAX_ACTIONS]
        return self._actions

    @property
    def error(self) -> GputopError | None:
        """Why the Events cannot be read. A file that has none is no error."""
        error = self._watch.error
        return None if isinstance(error, ApiError) and error.status == 404 else error

    async def list_once(self) -> bool:
        """List the Events, and return whether that succeeded."""
        try:
            await self._watch.list_once()
        except GputopError:
            return False
        return True

    async def run(self) -> None:
        """Keep `actions` current until cancelled."""
        while not await self.list_once():
            error = self._watch.error
            is_refused = isinstance(error, ApiError) and error.status in (403, 404)
            await self._clock.sleep(_REFUSED_SECONDS if is_refused else _RETRY_SECONDS)
        await self._watch.run()


def _as_action(event: Event) -> FleetEvent:
    kind, name = event.subject.kind, event.subject.name
    if kind == "Node":
        return action_event(event.last_seen, event.reason, name, name, event.text)
    subject = f"{event.namespace}/{name}" if kind == "Pod" else f"{event.namespace}/{kind.lower()}/{name}"
    return action_event(event.last_seen, event.reason, subject, event.source.host, event.text)
