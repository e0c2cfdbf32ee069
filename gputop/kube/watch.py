"""A live copy of one collection: one paged list, then watches."""

import asyncio
import random
import time
from collections.abc import AsyncIterator, Callable
from typing import Generic, TypeVar

import msgspec

from gputop.kube.client import ApiClient, Params
from gputop.kube.errors import ApiError, error_from_status, read_status
from gputop.kube.paths import parse_path
from gputop.model.k8s.objects import KubeObject
from gputop.util.errors import GputopError

T = TypeVar("T", bound=KubeObject)

WATCH_SECONDS = (60, 80)
"""The server ends each watch in this range, so a longer silence means a dead connection."""
IDLE_SECONDS = 90.0
FIRST_PAUSE_SECONDS = 0.5
LONGEST_PAUSE_SECONDS = 15.0
STEADY_SECONDS = 5.0
"""A watch that lasted this long was a good one, and the back-off starts afresh."""
MAX_EVENT_BYTES = 16 << 20


class _Event(msgspec.Struct, gc=False):
    type: str
    object: msgspec.Raw


_decode_event = msgspec.json.Decoder(_Event).decode


class Watch(Generic[T]):
    """`on_change(old, new)` is called after `items` has changed; None stands for absent."""

    def __init__(
        self,
        api: ApiClient,
        path: str,
        type: type[T],
        *,
        params: Params = None,
        on_change: Callable[[T | None, T | None], None] | None = None,
    ) -> None:
        self.items: dict[str, T] = {}
        """By uid. Kept through outages."""
        self.synced = asyncio.Event()
        """Set after the first complete list."""
        self.error: GputopError | None = None
        """The current trouble; None while healthy."""
        self._api = api
        self.path = path
        """May be changed while the watch does not run. `list_once` must follow."""
        self._type = type
        self._params = dict(params or {})
        self._on_change = on_change or (lambda old, new: None)
        self._version: str | None = None
        self._opened: float | None = None
        self._empty_watches = 0

    async def list_once(self) -> None:
        try:
            await self._list()
        except GputopError as error:
            self.error = error
            raise
        self.error = None
        self.synced.set()

    async def run(self) -> None:
        """Keep `items` current until cancelled."""
        pause = 0.0
        while True:
            asked = 0.0
            try:
                await self._list_and_follow()
            except ApiError as error:
                self.error, asked = error, min(error.retry_after or 0, 60)
            if self._opened is not None and time.monotonic() - self._opened >= STEADY_SECONDS:
                pause = 0.0
            await asyncio.sleep(max(asked, pause * random.uniform(0.5, 1)))
            pause = min(max(pause * 2, FIRST_PAUSE_SECONDS), LONGEST_PAUSE_SECONDS)

    async def _list_and_follow(self) -> None:
        self._opened = None
        if self._version is not None:
            trouble = self.error
            try:
                await self._follow()
                return
            except ApiError as error:
                if error.status != 410 and not error.has_cause("ResourceVersionTooLarge"):
                    raise
            # Routine, so it costs no pause. After an outage the items are stale until the list is in.
            self._version, self.error = None, trouble
        await self.list_once()
        await self._follow()

    async def _list(self) -> None:
        """The first list shows page by page. A later one takes effect at once, so nothing counts twice."""
        listed: dict[str, T] = {}
        version = ""
        async for page in self._api.pages(self.path, self._type, self._params):
            if page.first:
                listed.clear()
            version = page.version
            for item in page.items:
                key = _key(item)
                known = self.items.get(key)
                listed[key] = known if known is not None and known == item else item
                if not self.synced.is_set():
                    self._put(item)
        for key in [key for key in self.items if key not in listed]:
            self._on_change(self.items.pop(key), None)
        for item in listed.values():
            self._put(item)
        self._version = version

    async def _follow(self) -> None:
        version = self._version
        params: dict[str, str | int] = {
            **self._params,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": version or "",
            "timeoutSeconds": random.randint(*WATCH_SECONDS),
        }
        async with self._api.stream(self.path, params, idle_seconds=IDLE_SECONDS) as chunks:
            self.error, self._opened = None, time.monotonic()
            await self._read(chunks)
            empty = self._version == version and time.monotonic() - self._opened < STEADY_SECONDS
        self._empty_watches = self._empty_watches + 1 if empty else 0
        if self._empty_watches >= 3:
            raise self._broken("keeps ending at once")

    async def _read(self, chunks: AsyncIterator[bytes]) -> None:
        rest = b""
        async for chunk in chunks:
            *lines, rest = (rest + chunk).split(b"\n")
            for line in lines:
                if line.strip():
                    self._apply(line)
            if len(rest) > MAX_EVENT_BYTES:
                raise self._broken("sent something other than events")
        if rest.strip():
            self._apply(rest)

    def _apply(self, line: bytes) -> None:
        try:
            event = _decode_event(line)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            raise self._broken("sent something other than events") from None
        if event.type == "ERROR":
            status = read_status(event.object)
            raise error_from_status(
                status.code or 500, status, "watch", parse_path(self.path), self._api.context
            )
        item = None
        if event.type != "BOOKMARK":
            item = self._api.decode_item(self.path, event.object, self._type)
        # Of a bookmark or an unreadable object, the metadata still tells how far we are.
        known = item or self._api.decode_item(self.path, event.object, KubeObject)
        if known is None:
            return
        if item is not None and (event.type != "DELETED" or self._ends_differently(item)):
            self._put(item)
        if event.type == "DELETED" and _key(known) in self.items:
            self._on_change(self.items.pop(_key(known)), None)
        self._version = known.metadata.resource_version or self._version

    def _ends_differently(self, final: T) -> bool:
        """A deletion always has a new resourceVersion, which alone is no news."""
        old = self.items.get(_key(final))
        if old is None:
            return True
        metadata = msgspec.structs.replace(final.metadata, resource_version=old.metadata.resource_version)
        return msgspec.structs.replace(final, metadata=metadata) != old

    def _put(self, item: T) -> None:
        key = _key(item)
        old = self.items.get(key)
        if old is not item and old != item:
            self.items[key] = item
            self._on_change(old, item)

    def _broken(self, symptom: str) -> ApiError:
        return ApiError(
            f"The watch of {parse_path(self.path).rbac_resource} {symptom}. "
            "Check any proxy in front of the API server.",
            status=200,
            reason="Undecodable",
        )


def _key(item: KubeObject) -> str:
    return item.uid or item.key
