"""Keep a local copy of a collection up to date, with a paginated list followed by watches."""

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
"""The range of a watch's `timeoutSeconds`. A longer silence means that the connection is dead."""
IDLE_SECONDS = 90.0
FIRST_PAUSE_SECONDS = 0.5
LONGEST_PAUSE_SECONDS = 15.0
STEADY_SECONDS = 5.0
"""A watch that lasts this long counts as healthy, and resets the back-off."""
MAX_EVENT_BYTES = 16 << 20


class _Event(msgspec.Struct, gc=False):
    """A watch event whose object is not decoded yet."""

    type: str
    object: msgspec.Raw


_decode_event = msgspec.json.Decoder(_Event).decode


class Watch(Generic[T]):
    """A local copy of one collection, kept up to date by list and watch.

    `on_change(old, new)` is called after `items` has changed. `old` is None for an added object, and `new` is
    None for a deleted one. As in client-go, `transform` is applied to each object before it is stored. If it
    returns None, the object counts as absent.
    """

    def __init__(
        self,
        api: ApiClient,
        path: str,
        type: type[T],
        *,
        params: Params = None,
        on_change: Callable[[T | None, T | None], None] | None = None,
        transform: Callable[[T], T | None] = lambda item: item,
    ) -> None:
        self.items: dict[str, T] = {}
        """The objects by UID. They are kept during an outage."""
        self.listed_count = 0
        """How many objects the latest list has brought so far."""
        self.synced = asyncio.Event()
        """Set after the first complete list."""
        self.error: GputopError | None = None
        """The current error, or None while the watch is healthy."""
        self._api = api
        self.path = path
        """The collection's path. Change it only while the watch is stopped, then call `list_once`."""
        self._type = type
        self._params = dict(params or {})
        self._on_change = on_change or (lambda old, new: None)
        self._transform = transform
        self._version: str | None = None
        self._opened_at: float | None = None
        self._empty_watches = 0

    async def list_once(self) -> None:
        """List the collection into `items` without watching it. A failure is raised and kept in `error`."""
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
            retry_after = 0.0
            try:
                await self._list_and_follow()
            except ApiError as error:
                self.error, retry_after = error, min(error.retry_after or 0, 60)
            if self._opened_at is not None and time.monotonic() - self._opened_at >= STEADY_SECONDS:
                pause = 0.0
            await asyncio.sleep(max(retry_after, pause * random.uniform(0.5, 1)))
            pause = min(max(pause * 2, FIRST_PAUSE_SECONDS), LONGEST_PAUSE_SECONDS)

    async def _list_and_follow(self) -> None:
        self._opened_at = None
        if self._version is not None:
            earlier_error = self.error
            try:
                await self._follow()
                return
            except ApiError as error:
                if error.status != 410 and not error.has_cause("ResourceVersionTooLarge"):
                    raise
            # An expired resourceVersion is routine, so list again without a back-off. Keep any earlier
            # error, because after an outage the items are stale until the list has finished.
            self._version, self.error = None, earlier_error
        await self.list_once()
        await self._follow()

    async def _list(self) -> None:
        """List the collection into `items`.

        The first list is applied page by page. A later one is applied all at once, so that a deleted object
        and its replacement are never both counted.
        """
        listed: dict[str, T] = {}
        version = ""
        async for page in self._api.pages(self.path, self._type, self._params):
            if page.first:
                listed.clear()
                self.listed_count = 0
            version = page.version
            self.listed_count += len(page.items)
            for item in filter(None, map(self._transform, page.items)):
                key = _key(item)
                cached = self.items.get(key)
                listed[key] = cached if cached is not None and cached == item else item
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
            self.error, self._opened_at = None, time.monotonic()
            await self._read(chunks)
            empty = self._version == version and time.monotonic() - self._opened_at < STEADY_SECONDS
        self._empty_watches = self._empty_watches + 1 if empty else 0
        if self._empty_watches >= 3:
            raise self._stream_error("keeps closing immediately")

    async def _read(self, chunks: AsyncIterator[bytes]) -> None:
        rest = b""
        async for chunk in chunks:
            *lines, rest = (rest + chunk).split(b"\n")
            for line in lines:
                if line.strip():
                    self._apply(line)
            if len(rest) > MAX_EVENT_BYTES:
                raise self._stream_error("sent something other than events")
        if rest.strip():
            self._apply(rest)

    def _apply(self, line: bytes) -> None:
        try:
            event = _decode_event(line)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            raise self._stream_error("sent something other than events") from None
        if event.type == "ERROR":
            status = read_status(event.object)
            raise error_from_status(
                status.code or 500, status, "watch", parse_path(self.path), self._api.context
            )
        item = None
        if event.type != "BOOKMARK":
            item = self._api.decode_item(self.path, event.object, self._type)
        # A bookmark or an undecodable object still has metadata with the resourceVersion to resume from.
        decoded = item or self._api.decode_item(self.path, event.object, KubeObject)
        if decoded is None:
            return
        kept = None if item is None else self._transform(item)
        if kept is not None and (event.type != "DELETED" or self._final_state_differs(kept)):
            self._put(kept)
        is_absent = event.type == "DELETED" or (item is not None and kept is None)
        if is_absent and _key(decoded) in self.items:
            self._on_change(self.items.pop(_key(decoded)), None)
        self._version = decoded.metadata.resource_version or self._version

    def _final_state_differs(self, final: T) -> bool:
        """True if a deleted object's final state differs from the cached one.

        The resourceVersion is ignored, because a deletion always changes it.
        """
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

    def _stream_error(self, symptom: str) -> ApiError:
        return ApiError(
            f"The watch of {parse_path(self.path).rbac_resource} {symptom}. "
            "Check any proxy in front of the API server.",
            status=200,
            reason="Undecodable",
        )


def _key(item: KubeObject) -> str:
    return item.uid or item.key
