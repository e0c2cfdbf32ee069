"""A gateway before the test's own API server, which injects faults, and knows one token at a time.

    gateway.inject(answer_504, when=is_real_eviction)        # the first such request; `times=None` is all

A fault is a function of the request and of `forward`, which passes the request on and returns the reply.
It returns the reply to send (see `mock.py`), or None to drop the connection.
"""

import socket
import ssl
import threading
from contextlib import ExitStack, suppress

import httpx

from tests.lab.mock import serve
from tests.lab.servers import write_kubeconfig


def _status(code, reason, headers=()):
    body = {"kind": "Status", "code": code, "reason": reason, "message": f"injected {reason}"}
    return code, dict(headers), body


def refuse(request, forward):
    return _status(403, "Forbidden")


def throttle(request, forward):
    return _status(429, "TooManyRequests", {"Retry-After": "0"})


def unavailable(request, forward):
    return _status(503, "ServiceUnavailable")


def answer_504(request, forward):
    """The request is applied, and the client is told that it timed out."""
    forward()
    return _status(504, "Timeout")


def drop_answer(request, forward):
    """The request is applied, and the connection is closed with no answer."""
    forward()


def hang(request, forward):
    request.stopping.wait()


def is_real_eviction(request):
    return request.path.endswith("/eviction") and b"dryRun" not in request.body


def reads_pod(request):
    return request.method == "GET" and "/namespaces/default/pods/" in request.path


def patches(node):
    return lambda request: (request.method, request.path) == ("PATCH", f"/api/v1/nodes/{node}")


class Gateway(ExitStack):
    def __init__(self, plane, folder):
        super().__init__()
        self.throttling = False
        self.injected = []
        """The requests that have met a fault."""
        self._faults, self._lock = [], threading.Lock()
        self._watches = []
        self._token_file = folder / "token"
        self._client = self.enter_context(
            httpx.Client(
                base_url=plane.server,
                verify=ssl.create_default_context(cafile=plane.authority.cert),
                headers={"Authorization": f"Bearer {plane.token}"},
                limits=httpx.Limits(max_connections=None),
                timeout=None,
                trust_env=False,
            )
        )
        self.server = self.enter_context(serve(self._reply))
        self.callback(self.end_watches)
        self.accept("first-secret-token")
        self.issue()
        cluster, user = {"server": self.server.url}, {"tokenFile": str(self._token_file)}
        self.kubeconfig = write_kubeconfig(folder / "kubeconfig", cluster, user)

    def accept(self, token):
        self._token = token
        self.end_watches()

    def issue(self):
        """Put the accepted token where the kubeconfig looks for it."""
        draft = self._token_file.with_name("draft")
        draft.write_text(self._token)
        draft.replace(self._token_file)

    def throttle(self):
        self.throttling = True
        self.end_watches()

    def inject(self, fault, when=lambda request: True, times=1):
        self._faults.append([fault, when, times])

    def heal(self):
        self._faults = []

    def end_watches(self):
        while self._watches:
            with suppress(OSError):
                socket.socket.shutdown(self._watches.pop(), socket.SHUT_RDWR)

    def _refusal(self, request):
        if (shown := request.headers["Authorization"]) != f"Bearer {self._token}":
            return 401, {}, f"Not accepted: {shown}".encode()
        return (429, {"Retry-After": "1"}, b"Too many requests") if self.throttling else None

    def _reply(self, request):
        if refusal := self._refusal(request):
            return refusal
        fault = self._fault_for(request)
        return fault(request, lambda: self._forward(request)) if fault else self._forward(request)

    def _fault_for(self, request):
        with self._lock:
            for entry in self._faults:
                fault, when, times = entry
                if times != 0 and when(request):
                    entry[2] = times and times - 1
                    self.injected.append(request)
                    return fault
        return None

    def _forward(self, request):
        kept = {name: request.headers[name] for name in ("Content-Type",) if name in request.headers}
        passed = self._client.build_request(
            request.method, request.path, params=request.query, content=request.body, headers=kept
        )
        watching = "watch" in request.query
        response = self._client.send(passed, stream=watching)
        if watching and response.is_success:
            self._watches.append(response.extensions["network_stream"].get_extra_info("socket"))
        headers = {name: response.headers[name] for name in ("Retry-After",) if name in response.headers}
        # A fault may have begun while this one was on its way.
        return self._refusal(request) or (response.status_code, headers, _body(response))


def _body(response):
    with suppress(httpx.HTTPError):
        yield from response.iter_bytes()
