"""A small HTTP server in a thread, for answers that no real server gives on demand.

    with serve(lambda request: (429, {"Retry-After": "1"}, b"slow down")) as server:
        ...  # server.url, server.address, server.port, server.requests

The handler returns a body, or `(status, headers, body)`, or None to hang up. A body is bytes, a dict
(sent as JSON) or an iterator of chunks, which may wait on `request.stopping` to stall until the end.
"""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit


class _Handler(BaseHTTPRequestHandler):
    def handle(self):
        with suppress(OSError):
            super().handle()

    def answer(self):
        url = urlsplit(self.path)
        request = SimpleNamespace(
            method=self.command,
            path=url.path,
            query=dict(parse_qsl(url.query)),
            headers=self.headers,
            body=self.rfile.read(int(self.headers.get("Content-Length", 0))),
            stopping=self.server.stopping,
        )
        self.server.requests.append(request)
        if (reply := self.server.reply(request)) is None:
            return
        status, headers, body = reply if isinstance(reply, tuple) else (200, {}, reply)
        kind = "application/json" if isinstance(body, dict) else "text/plain; version=0.0.4"
        body = json.dumps(body).encode() if isinstance(body, dict) else body
        self.send_response_only(status)
        for name, value in ({"Content-Type": kind} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        for chunk in [body] if isinstance(body, bytes) else body:
            self.wfile.write(chunk)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = answer


class _Server(ThreadingTCPServer):
    daemon_threads = allow_reuse_address = True
    request_queue_size = 128


@contextmanager
def serve(reply, host="127.0.0.1", port=0, tls=None):
    """`tls` is a server's SSLContext."""
    with _Server((host, port), _Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.reply, server.requests, server.stopping = reply, [], threading.Event()
        server.port = server.server_address[1]
        server.address = f"{host}:{server.port}"
        server.url = f"{'https' if tls else 'http'}://{server.address}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.stopping.set()
            server.shutdown()
