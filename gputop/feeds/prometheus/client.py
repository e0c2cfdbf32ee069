"""A client for Prometheus or a compatible store, reached by URL or through the API server's service proxy."""

import asyncio
import contextlib
import copy
import re
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from os.path import expanduser
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar
from urllib.parse import urlsplit

import msgspec
import requests
from prometheus_api_client import PrometheusApiClientException, PrometheusConnect

from gputop.feeds.prometheus.http_session import PrometheusSession, ServiceProxyAdapter, bearer_auth
from gputop.feeds.prometheus.query_groups import record_warnings
from gputop.feeds.prometheus.retry import QueryRetry
from gputop.feeds.prometheus.running_query import RunningQuery, running_query
from gputop.kube.client import ApiClient
from gputop.model.settings import PrometheusSettings
from gputop.util.addresses import is_loopback
from gputop.util.clock import SYSTEM_CLOCK
from gputop.util.errors import GputopError, InputError
from gputop.util.exposition import Sample
from gputop.util.files import read_bytes, read_token
from gputop.util.http import parse_url, redact_url
from gputop.util.text import excerpt
from gputop.util.threads import DaemonThreadPool
from gputop.util.units import format_duration

T = TypeVar("T")


MAX_CERTIFICATE_BYTES = 16 << 20
_SERVICE = re.compile(r"([a-z0-9-]+)/((?:https?:)?[a-z0-9-]+:[a-z0-9-]+)(/[\w./-]*)?", re.ASCII)
_MATCHER = r'\s*[A-Za-z_]\w*\s*(?:=~|!~|!=|=)\s*"(?:[^"\\\n]|\\.)*"\s*'


class Series(NamedTuple):
    """One time series in the result of a range query."""

    labels: dict[str, str]
    points: list[tuple[float, float]]
    """Unix seconds and value."""


def quoted(text: str) -> str:
    """Quote and escape text as a PromQL string literal."""
    return msgspec.json.encode(text).decode()


def parse_matchers(text: str) -> str:
    """Validate label matchers such as `cluster="eu"`, and return them without braces.

    The shorter form `cluster=eu` is accepted too.
    """
    inner = text.strip().removeprefix("{").removesuffix("}").strip()
    if re.fullmatch(r"\w+=[\w.:/-]+(?:,\w+=[\w.:/-]+)*", inner, re.ASCII):
        inner = re.sub(r"=([^,]+)", r'="\1"', inner)
    if inner and not re.fullmatch(rf"{_MATCHER}(?:,{_MATCHER})*", inner, re.ASCII):
        raise InputError(f'{excerpt(text)} is not a selector. Write label matchers, such as cluster="eu".')
    return inner


class Prometheus:
    """An async client for one Prometheus-compatible server, built on prometheus-api-client."""

    def __init__(self, settings: PrometheusSettings, api: ApiClient | None) -> None:
        self.settings = settings
        self.warnings: set[str] = set()
        """Warnings from the server, such as for a partial response. The caller clears the set."""
        self._api = api
        self._clock_skew: float | None = None
        self._stopped_at: float | None = None
        self._instant_params: dict[str, float] = {}
        # The library's `timeout` only covers its socket. This one stops the server's work on the query too.
        self._timeout_param = {"timeout": settings.timeout + 1.0}
        self._matchers = parse_matchers(settings.selector)
        self._service = _SERVICE.fullmatch(settings.url)
        self._basic_auth = (settings.username, settings.password) if settings.username else None
        self._header_token = settings.bearer_token or settings.bearer_token_file or settings.use_kube_token
        if self._service:
            namespace, service, prefix = self._service.groups("")
            self._check_proxy()
            self.where = settings.url
            self._url = f"http://proxy.invalid/api/v1/namespaces/{namespace}/services/{service}/proxy{prefix}"
        else:
            url = parse_url(settings.url, "/")
            self._basic_auth = self._basic_auth or ((url.username, url.password) if url.username else None)
            self.where = self._url = redact_url(url).rstrip("/")
        for path in filter(None, (settings.ca_file, settings.cert_file, settings.key_file)):
            read_bytes(Path(path), path, MAX_CERTIFICATE_BYTES)
        if not all(
            text.isascii() and text.isprintable() for pair in settings.headers.items() for text in pair
        ):
            raise InputError("A header for Prometheus has a character that HTTP does not allow.")
        self._client, self._session = self._connect()
        self._threads = DaemonThreadPool()

    @property
    def is_in_cluster(self) -> bool:
        """True for a Service, which is known to be in the kubeconfig's cluster. A URL may be anywhere."""
        return self._service is not None

    def _check_proxy(self) -> None:
        if self._api is None:
            raise InputError(
                f"{self.settings.url} names a Service, which needs a cluster. Give a kubeconfig or a URL."
            )
        if self._basic_auth or self._header_token or self.settings.headers:
            raise InputError(
                "Credentials and headers do not pass the service proxy. Give Prometheus's URL instead."
            )

    @property
    def matchers(self) -> list[tuple[str, str]]:
        """The label and the text of each matcher in the configured selector."""
        texts = (text.strip() for text in re.findall(_MATCHER, self._matchers, re.ASCII))
        return [(re.split(r"\W", text)[0], text) for text in texts]

    def select(self, name: str = "", *matchers: str) -> str:
        """Return a PromQL selector for a metric, with the configured selector's matchers added."""
        return f"{name}{{{','.join(filter(None, (*matchers, self._matchers)))}}}"

    def stopped_at(self, at: float) -> Self:
        """Return a client on the same connections for which the Unix time `at` is the present."""
        stopped = copy.copy(self)
        stopped._stopped_at, stopped.warnings = at, set()
        return stopped

    async def read_clock(self) -> None:
        """Learn the server's time for `now`, and make sure that later queries see its newest samples.

        VictoriaMetrics evaluates an instant query 30 s in the past, `time()` too, but stamps the result with
        the present. `nocache=1` turns that off. Only a server that lags gets the parameter, because others
        may refuse one that they do not know.
        """
        rows = await self._call(lambda client: client.custom_query("vector(time())", self._timeout_param))
        with self._parsing_response():
            for row in rows:
                stamped, evaluated = map(float, row["value"])
                self._clock_skew = stamped - SYSTEM_CLOCK.time()
                self._instant_params = {"nocache": 1} if stamped - evaluated >= 1 else {}

    def now(self) -> float | None:
        """Return the Unix time by the server's clock, or None before `read_clock`."""
        if self._stopped_at is not None:
            return self._stopped_at
        return None if self._clock_skew is None else round(SYSTEM_CLOCK.time() + self._clock_skew, 3)

    async def query(self, promql: str, at: float | None = None) -> list[Sample]:
        """Run an instant query at the Unix time `at`, or else at the current time."""
        rows = await self._instant_rows(promql, at)
        with self._parsing_response():
            return [
                Sample(row["metric"].pop("__name__", ""), row["metric"], float(row["value"][1]))
                for row in rows
            ]

    async def query_samples(self, selector: str, seconds: int, at: float) -> list[Series]:
        """Return the stored samples of the `seconds` before the Unix time `at`, with their own times."""
        return self._as_series(await self._instant_rows(f"{selector}[{seconds}s]", at))

    async def _instant_rows(self, promql: str, at: float | None) -> Any:
        at = self._stopped_at if at is None else at
        params = self._timeout_param | self._instant_params | ({} if at is None else {"time": at})
        return await self._call(lambda client: client.custom_query(promql, params))

    async def query_range(self, promql: str, start: float, end: float, step: int) -> list[Series]:
        """Run a range query. `start` and `end` are Unix times, and `step` is in seconds."""
        first, last = datetime.fromtimestamp(start, UTC), datetime.fromtimestamp(end, UTC)
        rows = await self._call(
            lambda client: client.custom_query_range(promql, first, last, str(step), self._timeout_param)
        )
        return self._as_series(rows)

    def _as_series(self, rows: Any) -> list[Series]:
        with self._parsing_response():
            return [
                Series(row["metric"], [(float(at), float(value)) for at, value in row["values"]])
                for row in rows
            ]

    @contextlib.contextmanager
    def _parsing_response(self) -> Iterator[None]:
        """Turn the exceptions that a malformed response causes into a GputopError."""
        try:
            yield
        except (KeyError, TypeError, ValueError, IndexError, AttributeError, PrometheusApiClientException):
            raise GputopError(f"{self.where} sent an answer that is not a query's result.") from None

    async def _token(self) -> str | None:
        """Return the bearer token, if any. It is read for each query, because tokens rotate."""
        settings = self.settings
        if settings.use_kube_token:
            token = await self._api.bearer_token() if self._api else None
            if token is None:
                raise GputopError(
                    "use_kube_token is set, but the kubeconfig has no token. Give bearer_token_file."
                )
            return token
        token = settings.bearer_token
        if settings.bearer_token_file:
            token = read_token(settings.bearer_token_file, settings.bearer_token_file)
        if not (token.isascii() and token.isprintable()):
            raise InputError("The bearer token for Prometheus is not one line of ASCII.")
        return token or None

    def _connect(self) -> tuple[Any, PrometheusSession]:
        settings = self.settings
        session = PrometheusSession(self.where, [*settings.headers.values(), *(self._basic_auth or ())[1:]])
        session.verify = expanduser(settings.ca_file) or True
        session.trust_env = not (self._service or is_loopback(urlsplit(self._url).hostname or ""))
        if settings.cert_file:
            session.cert = (
                expanduser(settings.cert_file),
                expanduser(settings.key_file or settings.cert_file),
            )
        client = PrometheusConnect(
            self._url,
            headers=settings.headers,
            retry=QueryRetry.first(),
            # Without any `auth`, `requests` would put a ~/.netrc login in place of the configured header.
            auth=self._basic_auth or (bearer_auth if self._header_token or settings.headers else None),
            session=session,
            timeout=settings.timeout,
        )
        if self._service and self._api:
            session.mount(self._url, ServiceProxyAdapter(self._api, settings.timeout))
        return client, session

    async def _call(self, call: Callable[[Any], T]) -> T:
        """Run one call of the client library, which blocks, on a thread."""
        query = RunningQuery(asyncio.get_running_loop(), await self._token())

        def work() -> T:
            running_query.set(query)
            try:
                with self._parsing_response():
                    return call(self._client)
            except requests.RequestException as error:
                raise self._unreachable(error) from None

        # The API client times a Service's query itself. Let it finish, since its error names the cause.
        timeout = self.settings.timeout + (5 if self._service else 0)
        try:
            result = await query.result(query.loop.run_in_executor(self._threads, work), timeout)
        except TimeoutError:
            raise self._unreachable(requests.Timeout()) from None
        self.warnings.update(query.warnings)
        record_warnings(query.warnings)
        return result

    def close(self) -> None:
        """Close the connections and end the threads. A later query opens new ones."""
        self._threads.shutdown()
        self._session.close()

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
