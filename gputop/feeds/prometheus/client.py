"""Prometheus, Thanos or Mimir, by URL or through the API server's service proxy."""

import asyncio
import concurrent.futures
import contextlib
import io
import re
import threading
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from urllib.parse import parse_qsl, urlsplit

import msgspec
import requests
from prometheus_api_client import PrometheusApiClientException, PrometheusConnect
from urllib3.util import Retry

from gputop.kube.client import ApiClient
from gputop.model.settings import PrometheusSettings
from gputop.util.addresses import is_loopback
from gputop.util.errors import GputopError, InputError
from gputop.util.exposition import Sample
from gputop.util.http import parse_url, redact_url
from gputop.util.text import excerpt, printable, without_secrets
from gputop.util.units import format_bytes, format_duration

T = TypeVar("T")

MAX_ANSWER_BYTES = 256 << 20

_SERVICE = re.compile(r"([a-z0-9-]+)/((?:https?:)?[a-z0-9-]+:[a-z0-9-]+)(/[\w./-]*)?", re.ASCII)
_MATCHER = r'\s*[A-Za-z_]\w*\s*(?:=~|!~|!=|=)\s*"(?:[^"\\\n]|\\.)*"\s*'


class Series(NamedTuple):
    labels: dict[str, str]
    points: list[tuple[float, float]]
    """Unix seconds and value."""


def quoted(text: str) -> str:
    """A PromQL string that holds this text and nothing else."""
    return msgspec.json.encode(text).decode()


def parse_matchers(text: str) -> str:
    """Check `cluster="eu"`, and take the shorter `cluster=eu` too."""
    inner = text.strip().removeprefix("{").removesuffix("}").strip()
    if re.fullmatch(r"\w+=[\w.:/-]+(?:,\w+=[\w.:/-]+)*", inner, re.ASCII):
        inner = re.sub(r"=([^,]+)", r'="\1"', inner)
    if inner and not re.fullmatch(rf"{_MATCHER}(?:,{_MATCHER})*", inner, re.ASCII):
        raise InputError(f'{excerpt(text)} is not a selector. Write label matchers, such as cluster="eu".')
    return inner


class _ServiceProxy(requests.adapters.BaseAdapter):
    """Carries the client's requests, from its thread, over our own connection to the API server."""

    def __init__(self, api: ApiClient, loop: asyncio.AbstractEventLoop, timeout: float) -> None:
        self._api, self._loop, self._timeout = api, loop, timeout

    def send(self, request: requests.PreparedRequest, *_: Any, **__: Any) -> requests.Response:
        url = urlsplit(str(request.url))
        fetch = self._api.fetch(
            url.path, dict(parse_qsl(url.query)), timeout=self._timeout, limit_bytes=MAX_ANSWER_BYTES
        )
        response = requests.Response()
        response.status_code, response.request = 200, request
        response.raw = io.BytesIO(
            asyncio.run_coroutine_threadsafe(fetch, self._loop).result(self._timeout + 120)
        )
        return response

    def close(self) -> None:
        """The connection is not ours."""


class _Session(requests.Session):
    """Adds what the client lacks: a limit on size, clear errors, and the server's warnings."""

    def __init__(self, where: str, warn: Callable[[list[str]], None]) -> None:
        super().__init__()
        self._where, self._warn = where, warn
        self._response: requests.Response | None = None

    def abandon(self) -> None:
        """End a read in another thread. The timeout of `requests` never ends an answer that trickles."""
        if self._response is not None:
            with contextlib.suppress(AttributeError, ValueError, RuntimeError, OSError):
                self._response.raw.shutdown()

    def get_redirect_target(self, resp: requests.Response) -> None:
        """A redirect is a login page. `allow_redirects=False` would still read its body, however long."""

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        response = super().send(request, **{**options, "stream": True})
        self._response = response
        body = bytearray()
        with response:
            for chunk in response.iter_content(1 << 20):
                body += chunk
                if len(body) > MAX_ANSWER_BYTES:
                    raise GputopError(
                        f"{self._where} answered with more than {format_bytes(MAX_ANSWER_BYTES)}. Narrow it "
                        "with a selector."
                    )
        secrets = () if response.ok else [str(request.headers.get("Authorization", ""))]
        answer = self._checked(response, without_secrets(bytes(body), secrets))
        self._warn([printable(str(warning)) for warning in answer.get("warnings") or ()])
        response.json = lambda **_: answer  # type: ignore[method-assign]
        return response

    def _checked(self, response: requests.Response, body: bytes) -> dict[str, Any]:
        answer: dict[str, Any] = {}
        with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            answer = msgspec.json.decode(body, type=dict[str, Any])
        status = response.status_code
        if status == 200 and answer.get("status") == "success":
            return answer
        if status in (401, 403):
            remedy = "Check the token, the password or the tenant's header."
        else:
            remedy = printable(str(answer.get("error", "That is no answer to a query; check the address.")))[
                :300
            ]
        raise GputopError(f"{self._where} answered {status}. {remedy}")


class Prometheus:
    def __init__(self, settings: PrometheusSettings, api: ApiClient | None) -> None:
        self.settings = settings
        self.warnings: set[str] = set()
        """The server's, such as of a partial answer. The reader empties it."""
        self._api = api
        # The client's `timeout` is its socket's. Without this one, the server works on at what we gave up.
        self._deadline = {"timeout": settings.timeout + 1.0}
        self._matchers = parse_matchers(settings.selector)
        self._service = _SERVICE.fullmatch(settings.url)
        self._login = (settings.username, settings.password) if settings.username else None
        self._header_token = settings.bearer_token or settings.bearer_token_file or settings.use_kube_token
        if self._service:
            namespace, service, prefix = self._service.groups("")
            self._check_proxy()
            self.where = settings.url
            self._url = f"http://proxy.invalid/api/v1/namespaces/{namespace}/services/{service}/proxy{prefix}"
        else:
            url = parse_url(settings.url, "/")
            self._login = self._login or ((url.username, url.password) if url.username else None)
            self.where = self._url = redact_url(url).rstrip("/")
        for path in filter(None, (settings.ca_file, settings.cert_file, settings.key_file)):
            _read(path)
        if not all(
            text.isascii() and text.isprintable() for pair in settings.headers.items() for text in pair
        ):
            raise InputError("A header for Prometheus has a character that HTTP does not allow.")

    def _check_proxy(self) -> None:
        if self._api is None:
            raise InputError(
                f"{self.settings.url} names a Service, which needs a cluster. Give a kubeconfig or a URL."
            )
        if self._login or self._header_token or self.settings.headers:
            raise InputError(
                "Credentials and headers do not pass the service proxy. Give Prometheus's URL instead."
            )

    def select(self, name: str = "", *matchers: str) -> str:
        """A selector for a metric, narrowed to the chosen cluster."""
        return f"{name}{{{','.join(filter(None, (*matchers, self._matchers)))}}}"

    async def query(self, promql: str, at: float | None = None) -> list[Sample]:
        params = self._deadline | ({} if at is None else {"time": at})
        rows = await self._call(lambda client: client.custom_query(promql, params))
        with self._readable():
            return [
                Sample(row["metric"].pop("__name__", ""), row["metric"], float(row["value"][1]))
                for row in rows
            ]

    async def query_range(self, promql: str, start: float, end: float, step: int) -> list[Series]:
        first, last = datetime.fromtimestamp(start, UTC), datetime.fromtimestamp(end, UTC)
        rows = await self._call(
            lambda client: client.custom_query_range(promql, first, last, str(step), self._deadline)
        )
        with self._readable():
            return [
                Series(row["metric"], [(float(at), float(value)) for at, value in row["values"]])
                for row in rows
            ]

    @contextlib.contextmanager
    def _readable(self) -> Iterator[None]:
        try:
            yield
        except (KeyError, TypeError, ValueError, IndexError, AttributeError, PrometheusApiClientException):
            raise GputopError(f"{self.where} sent an answer that is not a query's result.") from None

    async def _token(self) -> str | None:
        """Asked for at each query, since tokens rotate."""
        settings = self.settings
        if settings.use_kube_token:
            token = await self._api.bearer_token() if self._api else None
            if token is None:
                raise GputopError(
                    "use_kube_token is set, but the kubeconfig has no token. Give bearer_token_file."
                )
            return token
        token = (
            _read(settings.bearer_token_file).strip() if settings.bearer_token_file else settings.bearer_token
        )
        if not (token.isascii() and token.isprintable()):
            raise InputError("The bearer token for Prometheus is not one line of ASCII.")
        return token or None

    def _client(self, token: str | None, loop: asyncio.AbstractEventLoop) -> tuple[Any, _Session]:
        settings = self.settings
        session = _Session(self.where, self.warnings.update)
        session.verify = settings.ca_file or True
        session.trust_env = not (self._service or is_loopback(urlsplit(self._url).hostname or ""))
        if settings.cert_file:
            session.cert = (settings.cert_file, settings.key_file or settings.cert_file)
        client = PrometheusConnect(
            self._url,
            headers=settings.headers | ({"Authorization": f"Bearer {token}"} if token else {}),
            retry=Retry(0),
            # With none, `requests` would put a login from ~/.netrc in place of our header.
            auth=self._login or ((lambda request: request) if token or settings.headers else None),
            session=session,
            timeout=settings.timeout,
        )
        if self._service and self._api:
            session.mount(self._url, _ServiceProxy(self._api, loop, settings.timeout))
        return client, session

    async def _call(self, ask: Callable[[Any], T]) -> T:
        client, session = self._client(await self._token(), asyncio.get_running_loop())
        future: concurrent.futures.Future[T] = concurrent.futures.Future()

        def work() -> None:
            if not future.set_running_or_notify_cancel():
                return
            try:
                with session, self._readable():
                    result = ask(client)
            except requests.RequestException as error:
                future.set_exception(self._unreachable(error))
            except Exception as error:
                future.set_exception(error)
            else:
                future.set_result(result)

        # A pool's thread would hold up our exit for as long as a slow server likes.
        threading.Thread(target=work, daemon=True).start()
        try:
            return await asyncio.wait_for(asyncio.wrap_future(future), self.settings.timeout)
        except TimeoutError:
            raise self._unreachable(requests.Timeout()) from None
        finally:
            if not future.done():
                session.abandon()

    def _unreachable(self, error: requests.RequestException) -> GputopError:
        if isinstance(error, requests.exceptions.SSLError):
            return GputopError(
                f"The certificate of {self.where} is not trusted. Give its CA with --prometheus-ca-file."
            )
        if isinstance(error, requests.Timeout) or "timed out" in str(error):
            return GputopError(
                f"{self.where} did not answer within {format_duration(self.settings.timeout)}."
            )
        return GputopError(
            f"Cannot reach Prometheus at {self.where} ({type(error).__name__}). Check the address."
        )


def _read(path: str) -> str:
    try:
        return Path(path).read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
