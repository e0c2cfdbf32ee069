"""A gateway before the test's own API server, which can throttle, and knows one token at a time."""

import socket
import ssl
from contextlib import ExitStack, suppress

import httpx

from tests.lab.mock import serve
from tests.lab.servers import write_kubeconfig


class Gateway(ExitStack):
    def __init__(self, plane, folder):
        super().__init__()
        self.throttling = False
        self._watches = []
        self._token_file = folder / "token"
        self._client = self.enter_context(
            httpx.Client(
                base_url=plane.server,
                verify=ssl.create_default_context(cafile=plane.authority.cert),
                headers={"Authorization": f"Bearer {plane.token}"},
                limits=httpx.Limits(max_keepalive_connections=0),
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
        passed = self._client.build_request("GET", request.path, params=request.query)
        response = self._client.send(passed, stream=True)
        if "watch" in request.query:
            self._watches.append(response.extensions["network_stream"].get_extra_info("socket"))
        # A fault may have begun while this one was on its way.
        return self._refusal(request) or (response.status_code, {}, _body(response))


def _body(response):
    with suppress(httpx.HTTPError):
        yield from response.iter_bytes()
