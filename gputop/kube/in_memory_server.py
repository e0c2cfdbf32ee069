"""An in-memory API server over plain dicts, which replaces the cluster for `--objects` and `--demo`."""

import asyncio
import re
import uuid
from collections import deque
from collections.abc import AsyncIterator, Iterable
from itertools import islice
from typing import Any, NamedTuple

import httpx
import msgspec

from gputop.kube.auth.kubeconfig import ClusterConfig
from gputop.kube.client import ApiClient
from gputop.kube.paths import ResourcePath, parse_path, plural_of
from gputop.model.cluster_ref import ClusterRef
from gputop.model.k8s.selector import parse_selector
from gputop.util.errors import InputError
from gputop.util.text import excerpt

Json = dict[str, Any]

KEPT_EVENTS = 5000
"""The length of the change log. A watch that falls further behind gets 410, as from a real server."""
PAGE_BYTES = 4 << 20

_FIELD_TERM = re.compile(r"\s*([\w.]+)\s*(!=|==|=)\s*(.*?)\s*")
_NODE_NAME = ["spec", "nodeName"]


class _Stored(NamedTuple):
    """A stored object. Only its JSON is kept, since a dict takes ten times the memory."""

    encoded: bytes
    uid: str
    namespace: str
    node_name: str


class _Labels(msgspec.Struct):
    labels: dict[str, Any] | None = None


class _Labelled(msgspec.Struct):
    metadata: _Labels


class _Selection:
    """The objects that a request asks for, by namespace, label selector and field selector."""

    def __init__(self, namespace: str, params: httpx.QueryParams) -> None:
        self.node_name: str | None = None
        self._namespace = namespace
        self._labels = parse_selector(params.get("labelSelector", ""))
        self._fields: list[tuple[list[str], bool, str]] = []
        for term in filter(None, params.get("fieldSelector", "").split(",")):
            if (found := _FIELD_TERM.fullmatch(term)) is None:
                raise InputError(f"{excerpt(term)} is not a field selector")
            path, is_equal = found[1].split("."), found[2] != "!="
            if path == _NODE_NAME and is_equal and self.node_name is None:
                self.node_name = found[3]
            else:
                self._fields.append((path, is_equal, found[3]))

    def matches(self, stored: _Stored) -> bool:
        if self._namespace not in ("", stored.namespace) or self.node_name not in (None, stored.node_name):
            return False
        if self._labels.match_expressions and not self._labels.matches(
            msgspec.json.decode(stored.encoded, type=_Labelled).metadata.labels or {}
        ):
            return False
        obj = msgspec.json.decode(stored.encoded) if self._fields else None
        return all((_field(obj, path) == value) == is_equal for path, is_equal, value in self._fields)


class _Change(NamedTuple):
    """One entry in the change log that watches replay."""

    collection: tuple[str, str]
    old: _Stored | None
    new: _Stored
    deleted: bool


def status_response(code: int, reason: str, message: str, **details: object) -> httpx.Response:
    """Build an error response with a Status body, as the API server does."""
    return httpx.Response(code, json=_status(code, reason, message) | {"details": details})


class InMemoryApiServer(httpx.AsyncBaseTransport):
    """An httpx transport that serves get, list and watch requests from objects in memory.

    Change it only from the event loop's thread.

    A kind of which it has never held an object returns 404, so that callers can tell "none" from "not in the
    file". Nodes, pods and the kinds given to `serve` are always served.
    """

    def __init__(self, objects: Iterable[Json] = ()) -> None:
        self._collections: dict[tuple[str, str], dict[tuple[str, str], _Stored]] = {}
        self._changes: deque[_Change] = deque(maxlen=KEPT_EVENTS)
        self._listings: dict[tuple[str, str], dict[str | None, list[_Stored]]] = {}
        """Until a collection changes, its objects in order: under None all, and else those of a node."""
        self._version = 0
        self._watchers: set[asyncio.Event] = set()
        self.serve("v1", "Node")
        self.serve("v1", "Pod")
        for obj in objects:
            self.put(obj)

    def api(self, context_name: str, readonly: bool = False, *, path: str | None = None) -> ApiClient:
        """Return a client of this server. `path` is the file that the objects came from."""
        config = ClusterConfig(context_name, "http://memory.invalid", ref=ClusterRef(objects=path))
        client = ApiClient(config, readonly=readonly, transport=self)
        client.is_live = False
        return client

    def serve(self, api_version: str, kind: str) -> None:
        """Serve a kind even if there is no object of it, so that listing it does not return 404."""
        self._collections.setdefault(_collection(api_version, kind), {})

    def put(self, obj: Json) -> Json:
        """Add or replace an object. Returns it with its uid and new resourceVersion; a copy is kept."""
        collection, key = _storage_key(obj)
        by_key = self._collections.setdefault(collection, {})
        old = by_key.get(key)
        uid = obj["metadata"].get("uid")
        if old is not None and uid and uid != old.uid:
            self.remove(obj)
            old = None
        uid = uid or (old.uid if old else str(uuid.uuid4()))
        obj = self._stamp(obj, uid=uid)
        by_key[key] = _store(obj)
        self._publish(_Change(collection, old, by_key[key], False))
        return obj

    def remove(self, obj: Json) -> None:
        """Remove the object of this kind, namespace and name, if there is one."""
        collection, key = _storage_key(obj)
        if (old := self._collections.get(collection, {}).pop(key, None)) is not None:
            self._publish(
                _Change(collection, old, _store(self._stamp(msgspec.json.decode(old.encoded))), True)
            )

    def objects(self, kind: str) -> list[Json]:
        """Return copies of all objects of a kind. To change one, edit the copy and `put` it back."""
        resource = plural_of(kind)
        return [
            msgspec.json.decode(stored.encoded)
            for (_, name), by_key in self._collections.items()
            if name == resource
            for stored in by_key.values()
        ]

    def find(self, target: ResourcePath) -> Json | None:
        """Return a copy of the object that a path names (see `parse_path`), ignoring any subresource."""
        by_key = self._collections.get((target.group, target.resource), {})
        stored = by_key.get((target.namespace, target.name))
        return None if stored is None else msgspec.json.decode(stored.encoded)

    async def write(self, request: httpx.Request) -> httpx.Response:
        """Handle any request other than a GET or a self-subject review. By default it is refused.

        Access reviews allow writes if a subclass overrides this method.
        """
        message = "these objects come from a file, which cannot be changed. Use a live cluster"
        return status_response(405, "MethodNotAllowed", message)

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        await asyncio.sleep(0)  # A caller that loops on requests must not starve the others.
        target = parse_path(request.url.path)
        if request.method == "GET":
            return self._get(target, request.url.params)
        if target.resource == "selfsubjectaccessreviews":
            verb = msgspec.json.decode(request.content)["spec"]["resourceAttributes"]["verb"]
            allowed = verb in ("get", "list", "watch") or type(self).write is not InMemoryApiServer.write
            return httpx.Response(201, json={"status": {"allowed": allowed}})
        if target.resource == "selfsubjectreviews":
            return httpx.Response(201, json={"status": {}})
        return await self.write(request)

    def _get(self, target: ResourcePath, params: httpx.QueryParams) -> httpx.Response:
        by_key = self._collections.get((target.group, target.resource))
        if by_key is None or target.subresource not in ("", "status"):
            return status_response(404, "NotFound", "the server could not find the requested resource")
        if target.name:
            if (stored := by_key.get((target.namespace, target.name))) is None:
                return status_response(404, "NotFound", f'{target.resource} "{target.name}" not found')
            return httpx.Response(200, content=stored.encoded)
        try:
            selection = _Selection(target.namespace, params)
        except InputError as error:
            return status_response(400, "BadRequest", str(error))
        listing = self._listing((target.group, target.resource), selection.node_name)
        if params.get("watch") not in ("1", "true"):
            return self._page(listing, selection, params)
        requested_version = params.get("resourceVersion", "")
        if requested_version.isdecimal():
            version, start = int(requested_version), b""
        else:
            found = filter(selection.matches, listing)
            version, start = self._version, b"".join(_event(b"ADDED", stored.encoded) for stored in found)
        return httpx.Response(200, content=self._events(target, selection, version, start))

    def _listing(self, collection: tuple[str, str], node_name: str | None) -> list[_Stored]:
        if collection not in self._listings:
            ordered = [stored for _, stored in sorted(self._collections[collection].items())]
            listings = self._listings[collection] = {None: ordered}
            for stored in ordered:
                listings.setdefault(stored.node_name, []).append(stored)
        return self._listings[collection].get(node_name, [])

    def _page(
        self, listing: list[_Stored], selection: _Selection, params: httpx.QueryParams
    ) -> httpx.Response:
        """Answer a list request. A client that takes pages gets one of about `PAGE_BYTES`.

        Its continue token expires with any change.
        """
        version, _, start = (params.get("continue") or f"{self._version}:0").partition(":")
        if version != str(self._version) or not start.isdecimal():
            return status_response(410, "Expired", "the continue token has expired")
        items, size, token = [], 0, b""
        takes_pages = params.get("limit", "0") != "0"
        for position in range(int(start), len(listing)):
            if takes_pages and size >= PAGE_BYTES:
                token = b',"continue":"%d:%d"' % (self._version, position)
                break
            if selection.matches(stored := listing[position]):
                items.append(stored.encoded)
                size += len(stored.encoded)
        metadata = b'{"resourceVersion":"%d"%b}' % (self._version, token)
        return httpx.Response(200, content=b'{"metadata":%b,"items":[%b]}' % (metadata, b",".join(items)))

    async def _events(
        self, target: ResourcePath, selection: _Selection, version: int, start: bytes
    ) -> AsyncIterator[bytes]:
        changed = asyncio.Event()
        self._watchers.add(changed)
        try:
            yield start
            while 0 <= (behind := self._version - version) <= len(self._changes):
                changed.clear()
                version = self._version
                changes = list(islice(reversed(self._changes), behind))
                yield b"".join(
                    _watch_event(change, selection)
                    for change in reversed(changes)
                    if change.collection == (target.group, target.resource)
                )
                await changed.wait()
            yield _event(b"ERROR", msgspec.json.encode(_status(410, "Expired", "too old resource version")))
        finally:
            self._watchers.discard(changed)

    def _stamp(self, obj: Json, **more: str) -> Json:
        return obj | {"metadata": obj["metadata"] | more | {"resourceVersion": str(self._version + 1)}}

    def _publish(self, change: _Change) -> None:
        self._version += 1
        self._listings.pop(change.collection, None)
        self._changes.append(change)
        for watcher in self._watchers:
            watcher.set()


def _collection(api_version: str, kind: str) -> tuple[str, str]:
    """Return a kind's group and resource. The version is ignored, since a real server converts them."""
    return api_version.rpartition("/")[0], plural_of(kind)


def _storage_key(obj: Json) -> tuple[tuple[str, str], tuple[str, str]]:
    """Return where an object is stored: its (group, resource) and its (namespace, name)."""
    metadata = obj["metadata"]
    key = (metadata.get("namespace") or "", metadata["name"])
    return _collection(obj.get("apiVersion", "v1"), obj["kind"]), key


def _store(obj: Json) -> _Stored:
    meta = obj["metadata"]
    return _Stored(
        msgspec.json.encode(obj), meta["uid"], meta.get("namespace") or "", _field(obj, _NODE_NAME)
    )


def _status(code: int, reason: str, message: str) -> Json:
    return {"kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": message}


def _event(kind: bytes, encoded: bytes) -> bytes:
    return b'{"type":"%b","object":%b}\n' % (kind, encoded)


def _watch_event(change: _Change, selection: _Selection) -> bytes:
    """Encode a change as the event for one watch, or as nothing if the watch does not select it.

    An object that enters or leaves the watch's selection is ADDED or DELETED for that watch.
    """
    before = change.old is not None and selection.matches(change.old)
    if not change.deleted and selection.matches(change.new):
        return _event(b"MODIFIED" if before else b"ADDED", change.new.encoded)
    return _event(b"DELETED", change.new.encoded) if before else b""


def _field(value: Any, path: list[str]) -> str:
    """Return a field's value as the text that a field selector is compared with."""
    for step in path:
        value = value.get(step) if isinstance(value, dict) else None
    if value is None:
        return "false" if path[-1] in ("unschedulable", "hostNetwork") else ""
    return str(value).lower() if isinstance(value, bool) else str(value)
