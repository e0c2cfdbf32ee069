"""The exporter's HTTP server.

It limits connections, so that a flooding or stalled client cannot exhaust its memory.
"""

import asyncio
import contextlib
import logging
import os
import re
import socket
from collections import Counter
from collections.abc import AsyncIterator
from typing import cast

from aiohttp import web

from gputop import __version__
from gputop.util.errors import GputopError, InputError
from gputop.util.text import excerpt
from gputop_exporter.exporter import Exporter, gzip_of
from gputop_exporter.metrics_writer import CONTENT_TYPE

MAX_CONNECTIONS = 128
MAX_REQUEST_BYTES = 32 << 10
"""The most that one connection may send. aiohttp alone would buffer 1 MB of headers, and queue requests."""
_RENEW_BYTES = 8 << 10
"""A connection that has sent this much is closed after the response, so a scraper never hits the limit."""
_ACCEPTS_PER_ITERATION = 4
"""Connections accepted per event loop iteration. It is low so that a scrape is answered before a flood of
newer connections can push it out."""

log = logging.getLogger("gputop")
_disabled_log = logging.getLogger("gputop.http")
_disabled_log.disabled = True  # aiohttp logs each malformed request, with what the client sent.

_INDEX = """<!doctype html><title>gputop-exporter</title>
<h1>gputop-exporter {version}</h1><p>Role: {role}{demo}
<ul><li><a href="metrics">metrics</a><li><a href="snapshot">snapshot</a>
<li><a href="healthz">healthz</a><li><a href="readyz">readyz</a></ul>
"""


def parse_listen(text: str) -> tuple[str | None, int]:
    """Parse `HOST:PORT` into a host, or None for all interfaces, and a port."""
    found = re.fullmatch(r"(?:\[([0-9a-fA-F:.]+)\]|([\w.-]{0,253})):([0-9]{1,5})", text, re.ASCII)
    if found is None or int(found[3]) > 65535:
        raise InputError(
            f"Cannot listen on {excerpt(text)}. Write HOST:PORT, such as :9450 or 127.0.0.1:9450."
        )
    return found[1] or found[2] or None, int(found[3])


def _body_response(body: bytes, content_type: str, *, gzipped: bool) -> web.Response:
    encoding = {"Content-Encoding": "gzip"} if gzipped else {}
    return web.Response(body=body, headers={"Content-Type": content_type, **encoding})


def _route(exporter: Exporter, request: web.Request) -> web.Response:
    gzipped = "gzip" in request.headers.get("Accept-Encoding", "")
    match request.path:
        case "/metrics":
            return _body_response(exporter.metrics(gzipped=gzipped), CONTENT_TYPE, gzipped=gzipped)
        case "/snapshot" if (snapshot := exporter.snapshot()) is not None:
            body = gzip_of([snapshot]) if gzipped else snapshot
            return _body_response(body, "application/json", gzipped=gzipped)
        case "/snapshot" | "/readyz" if not exporter.ready:
            return web.Response(status=503, text="Not ready: the first reading is still in progress.\n")
        case "/":
            demo = ". DEMO: all data is simulated." if exporter.demo else ""
            return web.Response(
                text=_INDEX.format(version=__version__, role=exporter.name, demo=demo),
                content_type="text/html",
            )
    return web.Response(text="ok\n")


class _Connection(asyncio.Protocol):
    """A wrapper around aiohttp's protocol that enforces the connection and request size limits.

    Above `MAX_CONNECTIONS`, it closes the longest-idle connection of the client that has the most.
    """

    def __init__(
        self, inner: asyncio.Protocol, open_connections: dict["_Connection", asyncio.Transport]
    ) -> None:
        self._inner = inner
        self._open = open_connections
        self.client = ""
        self.received_bytes = 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._open[self] = cast(asyncio.Transport, transport)
        self.client = (transport.get_extra_info("peername") or ("",))[0]
        if len(self._open) > MAX_CONNECTIONS:
            [(busiest_client, _)] = Counter(connection.client for connection in self._open).most_common(1)
            # `data_received` moves a connection to the end, so the first one has been idle the longest.
            longest_idle = next(
                connection for connection in self._open if connection.client == busiest_client
            )
            self._open.pop(longest_idle).abort()
        self._inner.connection_made(transport)

    def data_received(self, data: bytes) -> None:
        if (transport := self._open.pop(self, None)) is None:
            return
        self.received_bytes += len(data)
        if self.received_bytes > MAX_REQUEST_BYTES:
            transport.abort()
            return
        self._open[self] = transport
        self._inner.data_received(data)

    def eof_received(self) -> bool | None:
        return self._inner.eof_received()

    def connection_lost(self, exc: Exception | None) -> None:
        self._open.pop(self, None)
        self._inner.connection_lost(exc)

    def pause_writing(self) -> None:
        self._inner.pause_writing()

    def resume_writing(self) -> None:
        self._inner.resume_writing()


class _Routes:
    """The request handler. It logs a route's failure once, when it begins, and not at every scrape."""

    def __init__(self, exporter: Exporter) -> None:
        self._exporter = exporter
        self._failing_paths: set[str] = set()

    async def answer(self, request: web.Request) -> web.Response:
        await asyncio.sleep(0)  # A client that pipelines its requests takes turns with the others.
        response = self._respond(request)
        connection = request.transport and request.transport.get_protocol()
        if isinstance(connection, _Connection) and connection.received_bytes > _RENEW_BYTES:
            response.force_close()
        return response

    def _respond(self, request: web.Request) -> web.Response:
        try:
            response = _route(self._exporter, request)
        except Exception:
            if request.path not in self._failing_paths:
                log.exception("%s failed, which is a bug in gputop", request.path)
            self._failing_paths.add(request.path)
            return web.Response(status=500, text="Internal error. See the exporter's log.\n")
        if request.path in self._failing_paths:
            log.info("%s is back", request.path)
            self._failing_paths.remove(request.path)
        return response


@contextlib.asynccontextmanager
async def serve(exporter: Exporter, listen: str) -> AsyncIterator[None]:
    """Serve the exporter's routes on the `listen` address for the duration of the context."""
    host, port = parse_listen(listen)
    answer = _Routes(exporter).answer
    app = web.Application(client_max_size=1024)
    app.add_routes(web.get(path, answer) for path in ("/", "/metrics", "/snapshot", "/healthz", "/readyz"))
    runner = web.AppRunner(app, access_log=None, logger=_disabled_log, shutdown_timeout=1, read_bufsize=4096)
    await runner.setup()
    handler, connections = runner.server, dict[_Connection, asyncio.Transport]()
    assert handler is not None
    try:
        server = await asyncio.get_running_loop().create_server(
            lambda: _Connection(handler(), connections), host, port, backlog=_ACCEPTS_PER_ITERATION
        )
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise GputopError(
            f"Cannot listen on {listen}: {cause}. Choose another address with --listen."
        ) from None
    for (
        listener
    ) in server.sockets:  # asyncio also uses `backlog` as the kernel's queue length, so raise that.
        with listener.dup() as duplicate:
            duplicate.listen(socket.SOMAXCONN)
    log.info("listening on %s:%s", *server.sockets[0].getsockname()[:2])
    try:
        yield
    finally:
        server.close()
        for transport in list(connections.values()):
            transport.abort()
        await runner.cleanup()
