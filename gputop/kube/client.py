"""Requests to the API server, decoded straight into the caller's structs."""

import asyncio
import builtins
import logging
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, nullcontext
from typing import Any, Generic, NamedTuple, TypeVar, overload

import httpx
import msgspec
from msgspec import Raw, field
from socksio import SOCKSError

from gputop import __version__
from gputop.kube.auth.credentials import Credentials, Identity, impersonation_headers
from gputop.kube.auth.exec_plugin import Terminal
from gputop.kube.auth.kubeconfig import ClusterConfig, without_nulls
from gputop.kube.auth.transport import Transports
from gputop.kube.dryrun import changes_nothing, with_dry_run
from gputop.kube.errors import ApiError, describe, error_from_status, read_status, unreachable
from gputop.kube.paths import ResourcePath, parse_path
from gputop.model.cluster_ref import ClusterRef
from gputop.util.http import read_body
from gputop.util.text import printable, without_secrets
from gputop.util.units import format_bytes

T = TypeVar("T")
Params = Mapping[str, str | int] | None

CONNECT_SECONDS = 10.0
READ_SECONDS = 65.0
"""Just over the minute after which the server itself gives up on a request."""
MAX_THROTTLED_RETRIES = 4
MAX_RETRY_AFTER_SECONDS = 10.0
MAX_LIST_RESTARTS = 2
MAX_BODY_BYTES = 512 << 20

_VERBS = {"GET": "get", "POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}
_UNDECODABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_log = logging.getLogger(__name__)


class _ListMeta(msgspec.Struct, rename="camel"):
    resource_version: str = ""
    next_page: str | None = field(default=None, name="continue")


class _List(msgspec.Struct):
    items: list[Raw] | None
    metadata: _ListMeta = field(default_factory=_ListMeta)


class ListPage(NamedTuple, Generic[T]):
    items: list[T]
    version: str
    first: bool
    """Also true when the list starts over, which voids the pages before it."""


class _Call(NamedTuple):
    method: str
    path: str
    params: Params = None
    verb: str = "get"
    content: bytes | None = None
    content_type: str = ""
    accept: str = "application/json"
    read_seconds: float | None = None

    @property
    def target(self) -> ResourcePath:
        return parse_path(self.path)


class ApiClient:
    """One cluster, as one user. Every failure is an `ApiError`."""

    def __init__(
        self,
        config: ClusterConfig,
        *,
        readonly: bool = False,
        transport: httpx.AsyncBaseTransport | None = None,
    ) -> None:
        self.context = config.context
        self.server = config.server
        self.namespace = config.namespace
        self.readonly = readonly
        self.ref = config.ref or ClusterRef(context=config.context)
        self.is_live = True
        """False for the in-memory server behind `--objects` and `--demo`."""
        self.terminal: Terminal = nullcontext
        """Entered around a login that needs a person; the screen sets it to its `suspend`."""
        self.skipped: dict[str, str] = {}
        """For each resource with an object that could not be decoded and was left out, the last cause."""
        self._config = config
        self._credentials = Credentials(config)
        self._given = transport
        self._transports = Transports(config)

    async def get(self, path: str, type: type[T], params: Params = None) -> T:
        return await self._decoded(_Call("GET", path, params), type)

    async def list(
        self, path: str, type: type[T], params: Params = None, *, chunk_size: int = 500
    ) -> builtins.list[T]:
        items: list[T] = []
        async for page in self.pages(path, type, params, chunk_size=chunk_size):
            if page.first:
                items.clear()
            items += page.items
        return items

    async def pages(
        self, path: str, type: type[T], params: Params = None, *, chunk_size: int = 500
    ) -> AsyncIterator[ListPage[T]]:
        token, restarts = "", 0
        while True:
            query = {**(params or {}), "limit": chunk_size, **({"continue": token} if token else {})}
            try:
                page = await self._decoded(_Call("GET", path, query, "list"), _List)
            except ApiError as error:
                if error.status != 410 or not token or restarts >= MAX_LIST_RESTARTS:
                    raise
                token, restarts = "", restarts + 1
                # A link too slow to page before the token expires gets the last try in one piece.
                chunk_size = 0 if restarts == MAX_LIST_RESTARTS else chunk_size
                continue
            items = (self.decode_item(path, raw, type) for raw in page.items or ())
            yield ListPage(
                [item for item in items if item is not None], page.metadata.resource_version, not token
            )
            if not (token := page.metadata.next_page or ""):
                return

    def decode_item(self, path: str, raw: Raw, type: type[T]) -> T | None:
        """Decode one of many objects; note it in `skipped` if that cannot be done."""
        try:
            return _decode(raw, type)
        except _UNDECODABLE as error:
            resource = parse_path(path).rbac_resource
            if resource not in self.skipped:
                _log.warning(
                    "Left out one of the %s, which cannot be read: %s", resource, printable(str(error))
                )
            self.skipped[resource] = printable(str(error))
            return None

    @overload
    async def send(
        self, method: str, path: str, body: object = None, *, params: Params = None, content_type: str = ""
    ) -> dict[str, Any]: ...
    @overload
    async def send(
        self,
        method: str,
        path: str,
        body: object = None,
        type: type[T] = ...,
        *,
        params: Params = None,
        content_type: str = "",
    ) -> T: ...
    async def send(
        self,
        method: str,
        path: str,
        body: object = None,
        type: Any = dict,
        *,
        params: Params = None,
        content_type: str = "",
    ) -> Any:
        """Write, once. A PATCH is a merge patch unless `content_type` says otherwise."""
        method = method.upper()
        call = _Call(method, path, params, _VERBS.get(method, method.lower()))
        body = with_dry_run(method, params, msgspec.to_builtins(body))
        if self.readonly and not changes_nothing(method, call.target, params, body):
            raise ApiError(
                f"Cannot {describe(call.verb, call.target)}: gputop is read-only. "
                "Start it without --readonly, and check the settings.",
                status=403,
                reason="ReadOnly",
            )
        if body is not None:
            usual = "application/merge-patch+json" if method == "PATCH" else "application/json"
            call = call._replace(content=msgspec.json.encode(body), content_type=content_type or usual)
        return await self._decoded(call, type)

    async def fetch(self, path: str, params: Params = None, *, timeout: float, limit_bytes: int) -> bytes:
        """Read a page through the pod or service proxy, whole within `timeout` seconds or not at all."""
        call = _Call("GET", path, params, accept="*/*", read_seconds=timeout + 1)
        await self._identity()  # A login does not count against the page's time.
        try:
            async with asyncio.timeout(timeout):
                return await self._body(call, limit_bytes)
        except TimeoutError:
            message = f"Cannot {describe('get', call.target)}: no whole answer within {timeout:g} s."
            raise ApiError(message, reason="Timeout") from None

    @asynccontextmanager
    async def stream(
        self, path: str, params: Params, *, idle_seconds: float
    ) -> AsyncIterator[AsyncIterator[bytes]]:
        """Open a watch, and give its body as it arrives."""
        async with self._open(_Call("GET", path, params, "watch", read_seconds=idle_seconds)) as response:
            yield response.aiter_bytes()

    async def can(
        self,
        verb: str,
        resource: str,
        *,
        group: str = "",
        subresource: str = "",
        namespace: str = "",
        name: str = "",
    ) -> bool:
        """Ask the server whether we have a right; with no namespace, in all of them."""
        attributes = {"verb": verb, "resource": resource, "group": group, "subresource": subresource}
        spec = {"resourceAttributes": attributes | {"namespace": namespace, "name": name}}
        review = {"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectAccessReview", "spec": spec}
        answer = await self.send("POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", review)
        return bool(answer.get("status", {}).get("allowed"))

    async def whoami(self) -> str:
        """Our name as the server sees it; before Kubernetes 1.28, as the kubeconfig has it."""
        review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
        try:
            answer = await self.send("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", review)
        except ApiError as error:
            if error.status not in (403, 404):
                raise
            answer = {}
        entry = self._config.user_entry
        name = answer.get("status", {}).get("userInfo", {}).get("username")
        return printable(name or self._config.user.as_user or (entry.name if entry else self.context))

    async def bearer_token(self) -> str | None:
        """The current token, for a service that trusts the cluster's logins; None with a certificate."""
        scheme, _, token = (await self._identity()).authorization.partition(" ")
        return token if scheme == "Bearer" else None

    async def aclose(self) -> None:
        await self._credentials.aclose()
        await self._transports.aclose()

    async def _identity(self) -> Identity:
        return await self._credentials.current(self.terminal)

    async def _decoded(self, call: _Call, type: type[T]) -> T:
        body = await self._body(call, MAX_BODY_BYTES)
        try:
            return _decode(body if body or call.method == "GET" else b"{}", type)
        except _UNDECODABLE as error:
            raise ApiError(
                f"Cannot {describe(call.verb, call.target)}: the answer is not what Kubernetes sends "
                f"({printable(str(error))}). Check that {self.server} is the API server.",
                status=200,
                reason="Undecodable",
            ) from None

    async def _body(self, call: _Call, limit_bytes: int) -> bytes:
        async with self._open(call) as response:
            body = await read_body(response, limit_bytes)
        if len(body) > limit_bytes:
            message = (
                f"Cannot {describe(call.verb, call.target)}: the answer is over {format_bytes(limit_bytes)}."
            )
            raise ApiError(message, status=response.status_code, reason="TooLarge")
        return body

    @asynccontextmanager
    async def _open(self, call: _Call) -> AsyncIterator[httpx.Response]:
        try:
            response = await self._succeed(call)
            try:
                yield response
            finally:
                await response.aclose()
        except (httpx.HTTPError, httpx.InvalidURL, OSError, SOCKSError) as error:
            raise unreachable(error, self.server, wrote=call.method != "GET") from None

    async def _succeed(self, call: _Call) -> httpx.Response:
        """Only a read is sent again, and a write that the server turned away before it looked at it."""
        throttled, renewed = 0, False
        while True:
            identity = await self._identity()
            # httpx times each read, but not a SOCKS handshake or headers that trickle in.
            async with asyncio.timeout(CONNECT_SECONDS + (call.read_seconds or READ_SECONDS)):
                response = await self._exchange(call, identity)
            if response.is_success:
                return response
            try:
                said = await read_body(response, 1 << 20)
            finally:
                await response.aclose()
            status = read_status(without_secrets(said, [identity.authorization]))
            retry_after = response.headers.get("Retry-After", "")
            error = error_from_status(
                response.status_code, status, call.verb, call.target, self.context, retry_after
            )
            # Through the proxy, a 401 may be the pod's own.
            if error.status == 401 and not renewed and (status.kind or call.target.subresource != "proxy"):
                renewed = True
                self._credentials.reject(identity)
                if await self._identity() != identity:
                    continue
            wait = 1.0 if error.retry_after is None else error.retry_after
            patient = throttled < MAX_THROTTLED_RETRIES and wait <= MAX_RETRY_AFTER_SECONDS
            # A watch has its own back-off.
            if error.status != 429 or call.method != "GET" or call.verb == "watch" or not patient:
                raise error
            throttled += 1
            await asyncio.sleep(wait)

    async def _exchange(self, call: _Call, identity: Identity) -> httpx.Response:
        transport = self._given or await self._transports.showing(identity.key_pair)
        try:
            return await transport.handle_async_request(self._request(call, identity))
        except (httpx.RemoteProtocolError, httpx.ReadError, httpx.WriteError):
            if call.method != "GET":
                raise
            # A kept connection may have been closed just as it was used again.
            return await transport.handle_async_request(self._request(call, identity))

    def _request(self, call: _Call, identity: Identity) -> httpx.Request:
        headers = {
            "User-Agent": f"gputop/{__version__}",
            "Accept": call.accept,
            "Accept-Encoding": "identity" if self._config.cluster.disable_compression else "gzip",
            "Content-Type": call.content_type,
            "Authorization": identity.authorization,
        }
        pairs = [(name.encode(), value.encode()) for name, value in headers.items() if value]
        timeout = httpx.Timeout(call.read_seconds or READ_SECONDS, connect=CONNECT_SECONDS)
        return httpx.Request(
            call.method,
            httpx.URL(f"{self.server}/{call.path.lstrip('/')}").copy_merge_params(call.params or {}),
            headers=pairs + impersonation_headers(self._config.user),
            content=call.content,
            extensions={"timeout": timeout.as_dict()},
        )


def _decode(data: bytes | Raw, type: type[T]) -> T:
    try:
        return msgspec.json.decode(data, type=type)
    except msgspec.ValidationError:
        if type is _List:
            raise
        return msgspec.convert(without_nulls(msgspec.json.decode(data)), type)
