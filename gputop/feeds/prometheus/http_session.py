"""The HTTP session under prometheus-api-client. It adds a size limit, clear errors and the service proxy."""

import asyncio
import contextlib
import io
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import msgspec
import requests
from urllib3.exceptions import ProtocolError

from gputop.kube.client import ApiClient
from gputop.util.errors import GputopError
from gputop.util.text import printable, without_secrets
from gputop.util.units import format_bytes

MAX_ANSWER_BYTES = 256 << 20


@dataclass
class RunningQuery:
    """The state of one query, shared by the coroutine that waits for it and the thread that runs it."""

    loop: asyncio.AbstractEventLoop
    token: str | None
    response: requests.Response | None = None

    def abandon(self) -> None:
        """Interrupt the thread's read. The timeout of `requests` never ends a response that trickles in."""
        if self.response is not None:
            with contextlib.suppress(AttributeError, ValueError, RuntimeError, OSError):
                self.response.raw.shutdown()


running_query: ContextVar[RunningQuery] = ContextVar("running_query")
"""Set in the thread that runs a query, because the client library passes no context on to the session."""


def bearer_auth(request: requests.PreparedRequest) -> requests.PreparedRequest:
    """An `auth` hook for `requests` that sends the running query's token, if it has one."""
    if token := running_query.get().token:
        request.headers["Authorization"] = f"Bearer {token}"
    return request


class ServiceProxyAdapter(requests.adapters.BaseAdapter):
    """A `requests` adapter that sends queries through gputop's own connection to the API server."""

    def __init__(self, api: ApiClient, timeout: float) -> None:
        self._api = api
        self._timeout = timeout

    def send(self, request: requests.PreparedRequest, *_: Any, **__: Any) -> requests.Response:
        url = urlsplit(str(request.url))
        fetch = self._api.fetch(
            url.path, dict(parse_qsl(url.query)), timeout=self._timeout, limit_bytes=MAX_ANSWER_BYTES
        )
        # The extra time is for a login, which does not count against the query's timeout.
        body = asyncio.run_coroutine_threadsafe(fetch, running_query.get().loop).result(self._timeout + 120)
        response = requests.Response()
        response.status_code, response.request, response.raw = 200, request, io.BytesIO(body)
        return response

    def close(self) -> None:
        """The connection belongs to the API client."""


class PrometheusSession(requests.Session):
    """The `requests` session for all queries to one server. `warn` gets each response's warnings."""

    def __init__(self, where: str, warn: Callable[[list[str]], None]) -> None:
        super().__init__()
        self._where = where
        self._warn = warn

    def get_redirect_target(self, resp: requests.Response) -> None:
        """Follow no redirect, because it leads to a login page.

        `allow_redirects=False` would still read the redirect's whole body.
        """

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        query = running_query.get()
        response = query.response = self._start(request, options | {"stream": True})
        with response:
            body = self._read_body(response)
            query.response = None  # The connection is free now, and may carry another query.
        secrets = () if response.ok else [str(request.headers.get("Authorization", ""))]
        answer = self._decode(response.status_code, without_secrets(body, secrets))
        self._warn([printable(str(warning)) for warning in answer.get("warnings") or ()])
        response.json = lambda **_: answer  # type: ignore[method-assign]
        return response

    def _start(self, request: requests.PreparedRequest, options: dict[str, Any]) -> requests.Response:
        try:
            return super().send(request, **options)
        except requests.ConnectionError as error:
            if not (error.args and isinstance(error.args[0], ProtocolError)):
                raise
            # The server may have closed a keep-alive connection just as it was reused.
            return super().send(request, **options)

    def _read_body(self, response: requests.Response) -> bytes:
        body = bytearray()
        for chunk in response.iter_content(1 << 20):
            body += chunk
            if len(body) > MAX_ANSWER_BYTES:
                limit = format_bytes(MAX_ANSWER_BYTES)
                raise GputopError(
                    f"{self._where} answered with more than {limit}. Narrow it with a selector."
                )
        return bytes(body)

    def _decode(self, status: int, body: bytes) -> dict[str, Any]:
        answer: dict[str, Any] = {}
        with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            answer = msgspec.json.decode(body, type=dict[str, Any])
        if status == 200 and answer.get("status") == "success":
            return answer
        if status in (401, 403):
            detail = "Check the token, the password or the tenant's header."
        else:
            error = answer.get("error", "That is not a query result; check the address.")
            detail = printable(str(error))[:300]
        raise GputopError(f"{self._where} answered {status}. {detail}")
