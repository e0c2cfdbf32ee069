"""The API server client. It decodes responses straight into the caller's structs."""

import asyncio
import builtins
import logging
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager, nullcontext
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
from gputop.kube.errors import (
    ApiError,
    describe,
    error_from_status,
    read_status,
    unreachable,
    with_undefined_user,
)
from gputop.kube.paths import ResourcePath, parse_path
from gputop.kube.pod_access.failures import proxy_failed
from gputop.kube.pod_access.forwarder import Forwarder
from gputop.kube.pod_access.messages import Destination, parse_proxy_path
from gputop.kube.pod_access.routes import Answer, Route, RouteChooser
from gputop.model.cluster_ref import ClusterRef
from gputop.util.http import read_body
from gputop.util.text import printable, without_secrets
from gputop.util.units import format_bytes

T = TypeVar("T")
Params = Mapping[str, str | int] | None

CONNECT_SECONDS = 10.0
READ_SECONDS = 65.0
"""Just over the API server's own request timeout of one minute."""
MAX_THROTTLED_RETRIES = 10
MAX_RETRY_AFTER_SECONDS = 60.0
"""The longest that one request waits in all, between its repeats."""
_REPEAT_CHECK_SECONDS = 0.25
MAX_LIST_RESTARTS = 2
MAX_LIST_ITEMS = 1_000_000
MAX_LIST_PAGES = 10_000
MAX_BODY_BYTES = 512 << 20

_VERBS = {"GET": "get", "POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}
_UNDECODABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_log = logging.getLogger(__name__)


class _ListMeta(msgspec.Struct, rename="camel"):
    """The metadata of a list response."""

    resource_version: str = ""
    next_page: str | None = field(default=None, name="continue")


class _List(msgspec.Struct):
    """A list response whose items are not decoded yet, so that one bad item does not fail the rest."""

    items: list[Raw] | None
    metadata: _ListMeta = field(default_factory=_ListMeta)


class ListPage(NamedTuple, Generic[T]):
    """One page of a paginated list, with the list's resourceVersion."""

    items: list[T]
    version: str
    first: bool
    """True for the first page. It is true again if the list restarts: discard the earlier pages then."""


class _Call(NamedTuple):
    """The description of one API request, from which each attempt is built."""

    method: str
    path: str
    params: Params = None
    verb: str = "get"
    content: bytes | None = None
    content_type: str = ""
    accept: str = "application/json"
    read_seconds: float | None = None
    writes: bool = False
    """False for a read, a review or a dry run."""
    may_repeat: Callable[[], bool] | None = None
    headers: Mapping[str, str] = {}

    @property
    def target(self) -> ResourcePath:
        return parse_path(self.path)


class ApiClient:
    """A client for one cluster, authenticated as one user. Every failure raises an `ApiError`."""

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
        """A context manager entered around an interactive login. The TUI sets it to its `suspend`."""
        self.skipped: dict[str, str] = {}
        """By resource, the latest reason why one of its objects could not be decoded and was skipped."""
        self.request_seconds: float | None = None
        """A shorter limit on the wait for each answer, like kubectl's --request-timeout."""
        self._config = config
        self._credentials = Credentials(config)
        self._custom_transport = transport
        self._transports = Transports(config)
        self._routes = RouteChooser()
        self._forwarder = Forwarder(self, self._upgrade, gzip=not config.cluster.disable_compression)

    async def get(self, path: str, type: type[T], params: Params = None) -> T:
        return await self._read_decoded(_Call("GET", path, params), type)

    async def list(
        self, path: str, type: type[T], params: Params = None, *, chunk_size: int = 500
    ) -> builtins.list[T]:
        """Return all the items of a collection, reading it in pages of `chunk_size`."""
        items: list[T] = []
        async for page in self.pages(path, type, params, chunk_size=chunk_size):
            if page.first:
                items.clear()
            items += page.items
        return items

    async def pages(
        self, path: str, type: type[T], params: Params = None, *, chunk_size: int = 500
    ) -> AsyncIterator[ListPage[T]]:
        """Yield a collection page by page. The list restarts if its continue token expires."""
        token, restarts, pages, count = "", 0, 0, 0
        while True:
            query = {**(params or {}), "limit": chunk_size, **({"continue": token} if token else {})}
            try:
                page = await self._read_decoded(_Call("GET", path, query, "list"), _List)
            except ApiError as error:
                if error.status != 410 or not token or restarts >= MAX_LIST_RESTARTS:
                    raise
                token, restarts = "", restarts + 1
                # The link may be too slow to finish before the token expires, so the last try is unpaged.
                chunk_size = 0 if restarts == MAX_LIST_RESTARTS else chunk_size
                continue
            pages, count = (pages + 1, count + len(page.items or ())) if token else (1, len(page.items or ()))
            if pages > MAX_LIST_PAGES or count > MAX_LIST_ITEMS:
                limit = f"{MAX_LIST_ITEMS:,} objects or {MAX_LIST_PAGES:,} pages"
                message = f"Cannot {describe('list', parse_path(path))}: the list is over {limit}."
                raise ApiError(message, status=200, reason="TooLarge")
            items = (self.decode_item(path, raw, type) for raw in page.items or ())
            yield ListPage(
                [item for item in items if item is not None], page.metadata.resource_version, not token
            )
            if not (token := page.metadata.next_page or ""):
                return

    def decode_item(self, path: str, raw: Raw, type: type[T]) -> T | None:
        """Decode one object of a list or watch. On failure, record the cause in `skipped` and return None."""
        try:
            return _decode(raw, type)
        except _UNDECODABLE as error:
            resource = parse_path(path).rbac_resource
            if resource not in self.skipped:
                _log.warning(
                    "Skipped one of the %s because it cannot be decoded: %s", resource, printable(str(error))
                )
            self.skipped[resource] = printable(str(error))
            return None

    @overload
    async def send(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        params: Params = None,
        content_type: str = "",
        may_repeat: Callable[[], bool] | None = None,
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
        may_repeat: Callable[[], bool] | None = None,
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
        may_repeat: Callable[[], bool] | None = None,
    ) -> Any:
        """Send a write request. It is repeated only if the server asks for that; see `Retry` for the rest.

        A PATCH is a merge patch unless `content_type` says otherwise. If `may_repeat` turns false while the
        request waits to be repeated, the last error is raised.
        """
        method = method.upper()
        call = _Call(method, path, params, _VERBS.get(method, method.lower()), may_repeat=may_repeat)
        body = with_dry_run(method, params, msgspec.to_builtins(body))
        call = call._replace(writes=not changes_nothing(method, call.target, params, body))
        if self.readonly and call.writes:
            raise ApiError(
                f"Cannot {describe(call.verb, call.target)}: gputop is read-only. "
                "Start it without --readonly, and check the settings.",
                status=403,
                reason="ReadOnly",
            )
        if body is not None:
            default_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
            call = call._replace(content=msgspec.json.encode(body), content_type=content_type or default_type)
        return await self._read_decoded(call, type)

    async def fetch(
        self, path: str, params: Params = None, *, timeout: float, limit_bytes: int, repeat: bool = True
    ) -> bytes:
        """GET a body through the pod or service proxy, or through a port-forward where the proxy fails.

        Fail unless all of it arrives within `timeout` seconds. A caller that waits out a 429 by itself turns
        `repeat` off.
        """
        call = _Call("GET", path, params, accept="*/*", read_seconds=timeout + 1, may_repeat=lambda: repeat)
        await self._identity()  # Time spent logging in does not count against the timeout.
        message = f"Cannot {describe('get', call.target)}: no complete response within {timeout:g} s."
        timed_out = ApiError(message, reason="Timeout")
        if self.is_live and (parsed := parse_proxy_path(path)):
            attempts = {
                Route.PROXY: lambda: self._fetch_by_proxy(call, limit_bytes),
                Route.FORWARD: lambda: self._fetch_by_port_forward(call, *parsed, limit_bytes),
            }
            return await self._routes.read(parsed[0], attempts, timeout, timed_out)
        try:
            async with asyncio.timeout(timeout):
                return await self._read_bytes(call, limit_bytes)
        except TimeoutError:
            raise timed_out from None

    @asynccontextmanager
    async def stream(
        self, path: str, params: Params, *, idle_seconds: float, verb: str = "watch"
    ) -> AsyncIterator[AsyncIterator[bytes]]:
        """Open a watch or a log, and yield an iterator over the chunks of its body."""
        async with self._open(_Call("GET", path, params, verb, read_seconds=idle_seconds)) as response:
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
        """Ask the server whether the user has an RBAC permission. An empty namespace means all of them."""
        attributes = {"verb": verb, "resource": resource, "group": group, "subresource": subresource}
        spec = {"resourceAttributes": attributes | {"namespace": namespace, "name": name}}
        review = {"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectAccessReview", "spec": spec}
        answer = await self.send("POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", review)
        return bool(answer.get("status", {}).get("allowed"))

    async def whoami(self) -> str:
        """Return the user name as the server sees it, or before Kubernetes 1.28 as the kubeconfig has it."""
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
        """Return the current token, for a service that accepts the cluster's tokens.

        Returns None if the user authenticates another way, such as with a client certificate.
        """
        scheme, _, token = (await self._identity()).authorization.partition(" ")
        return token if scheme == "Bearer" else None

    async def aclose(self) -> None:
        await self._routes.aclose()
        await self._credentials.aclose()
        await self._transports.aclose()

    async def _identity(self) -> Identity:
        return await self._credentials.current(self.terminal)

    async def _fetch_by_proxy(self, call: _Call, limit_bytes: int) -> Answer:
        try:
            return Answer(await self._read_bytes(call, limit_bytes))
        except ApiError as error:
            if proxy_failed(error):
                raise
            return Answer(error)

    async def _fetch_by_port_forward(
        self, call: _Call, destination: Destination, path: str, limit_bytes: int
    ) -> Answer:
        query = self._url(call).query.decode()
        response = await self._forwarder.get(destination, f"{path}?{query}" if query else path, limit_bytes)
        if not httpx.codes.is_success(response.status):
            status = read_status(response.body)
            return Answer(
                error_from_status(
                    response.status, status, "get", call.target, self.context, response.retry_after
                )
            )
        too_large = len(response.body) > limit_bytes
        return Answer(_too_large(call, response.status, limit_bytes) if too_large else response.body)

    def _upgrade(self, path: str, headers: dict[str, str]) -> AbstractAsyncContextManager[httpx.Response]:
        return self._open(_Call("GET", path, accept="*/*", headers=headers))

    async def _read_decoded(self, call: _Call, type: type[T]) -> T:
        body = await self._read_bytes(call, MAX_BODY_BYTES)
        try:
            return _decode(body if body or call.method == "GET" else b"{}", type)
        except _UNDECODABLE as error:
            raise ApiError(
                f"Cannot {describe(call.verb, call.target)}: the answer is not what Kubernetes sends "
                f"({printable(str(error))}). Check that {self.server} is the API server.",
                status=200,
                reason="Undecodable",
            ) from None

    async def _read_bytes(self, call: _Call, limit_bytes: int) -> bytes:
        async with self._open(call) as response:
            body = await read_body(response, limit_bytes)
        if len(body) > limit_bytes:
            raise _too_large(call, response.status_code, limit_bytes)
        return body

    @asynccontextmanager
    async def _open(self, call: _Call) -> AsyncIterator[httpx.Response]:
        with self._connection_errors(call):
            response = await self._send_with_retry(call)
            try:
                yield response
            finally:
                await response.aclose()

    @contextmanager
    def _connection_errors(self, call: _Call) -> Iterator[None]:
        try:
            yield
        except (httpx.HTTPError, httpx.InvalidURL, OSError, SOCKSError) as error:
            raise unreachable(error, self.server, wrote=call.writes) from None

    async def _send_with_retry(self, call: _Call) -> httpx.Response:
        """Return a successful response, or raise an `ApiError`.

        As in client-go, any request is repeated after a 429, or a 5xx with Retry-After. It is also repeated
        after a 401, with new credentials.
        """
        repeated: list[ApiError] = []
        waited, renewed = 0.0, False
        while True:
            identity = await self._identity()
            try:
                return await self._send_once(call, identity)
            except ApiError as failure:
                error = failure
            # An earlier try that got a 5xx may be the reason why this one finds a conflict, or no object.
            error.may_have_applied |= any(earlier.may_have_applied for earlier in repeated)
            # Through the proxy, a 401 may come from the pod and not from the API server.
            if error.status == 401 and not renewed and (error.reason or call.target.subresource != "proxy"):
                renewed = True
                self._credentials.reject(identity)
                if await self._identity() != identity:
                    continue
            wait = 1.0 if error.retry_after is None else error.retry_after
            waited += wait
            has_tries = len(repeated) < MAX_THROTTLED_RETRIES and waited <= MAX_RETRY_AFTER_SECONDS
            if not (has_tries and _asks_for_repeat(error, call) and await _wait_to_repeat(wait, call)):
                raise error
            repeated.append(error)

    async def _send_once(self, call: _Call, identity: Identity) -> httpx.Response:
        with self._connection_errors(call):
            # httpx times each read, but not a SOCKS handshake or headers that trickle in.
            async with asyncio.timeout(sum(self._time_limits(call))):
                response = await self._exchange(call, identity)
            if response.is_success or response.status_code == httpx.codes.SWITCHING_PROTOCOLS:
                return response
            try:
                error_body = await read_body(response, 1 << 20)
            finally:
                await response.aclose()
        status = read_status(without_secrets(error_body, [identity.authorization]))
        retry_after = response.headers.get("Retry-After", "")
        error = error_from_status(
            response.status_code, status, call.verb, call.target, self.context, retry_after
        )
        raise with_undefined_user(error, self.context, self._config.undefined_user)

    async def _exchange(self, call: _Call, identity: Identity) -> httpx.Response:
        transport = self._custom_transport or await self._transports.for_key_pair(identity.key_pair)
        try:
            return await transport.handle_async_request(self._build_request(call, identity))
        except (httpx.RemoteProtocolError, httpx.ReadError, httpx.WriteError):
            if call.writes:
                raise
            # The server may have closed a keep-alive connection just as it was reused.
            return await transport.handle_async_request(self._build_request(call, identity))

    def _time_limits(self, call: _Call) -> tuple[float, float]:
        """Return how long a request may take to connect, and then for each part of its answer."""
        limit = self.request_seconds or READ_SECONDS
        return min(CONNECT_SECONDS, limit), call.read_seconds or min(READ_SECONDS, limit)

    def _url(self, call: _Call) -> httpx.URL:
        return httpx.URL(f"{self.server}/{call.path.lstrip('/')}").copy_merge_params(call.params or {})

    def _build_request(self, call: _Call, identity: Identity) -> httpx.Request:
        headers = {
            "User-Agent": f"gputop/{__version__}",
            "Accept": call.accept,
            "Accept-Encoding": "identity" if self._config.cluster.disable_compression else "gzip",
            "Content-Type": call.content_type,
            "Authorization": identity.authorization,
            **call.headers,
        }
        pairs = [(name.encode(), value.encode()) for name, value in headers.items() if value]
        connect_seconds, read_seconds = self._time_limits(call)
        timeout = httpx.Timeout(read_seconds, connect=connect_seconds)
        return httpx.Request(
            call.method,
            self._url(call),
            headers=pairs + impersonation_headers(self._config.user),
            content=call.content,
            extensions={"timeout": timeout.as_dict()},
        )


def _too_large(call: _Call, status: int, limit_bytes: int) -> ApiError:
    message = f"Cannot {describe(call.verb, call.target)}: the answer is over {format_bytes(limit_bytes)}."
    return ApiError(message, status=status, reason="TooLarge")


def _asks_for_repeat(error: ApiError, call: _Call) -> bool:
    """Whether the answer asks the client to send the request again.

    A watch has its own back-off. A 429 that names a PodDisruptionBudget is a refusal, which the caller must
    see, since the pod may no longer be the one to evict by the time that the budget allows it. So is
    a 429 from an admission webhook, such as KubeVirt's.
    """
    is_refusal = error.has_cause("DisruptionBudget") or "denied the request" in error.server_message
    if call.verb == "watch" or is_refusal:
        return False
    return error.status == 429 or (error.status >= 500 and error.retry_after is not None)


async def _wait_to_repeat(seconds: float, call: _Call) -> bool:
    """Wait, and return whether the request is still wanted."""
    if call.may_repeat is None:
        await asyncio.sleep(seconds)
        return True
    while seconds > 0 and call.may_repeat():
        await asyncio.sleep(min(seconds, _REPEAT_CHECK_SECONDS))
        seconds -= _REPEAT_CHECK_SECONDS
    return call.may_repeat()


def _decode(data: bytes | Raw, type: type[T]) -> T:
    """Decode JSON. If it does not fit the type, try again with its nulls removed."""
    try:
        return msgspec.json.decode(data, type=type)
    except msgspec.ValidationError:
        if type is _List:
            raise
        return msgspec.convert(without_nulls(msgspec.json.decode(data)), type)
