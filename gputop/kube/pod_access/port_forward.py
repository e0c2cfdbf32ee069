"""Send an HTTP GET through a port-forward, with the `kubernetes` package's port-forward client.

The function `stream.portforward` would open a connection of its own, which drops the impersonation headers,
cannot use a SOCKS or HTTPS proxy, and has no timeout. So the API client opens the WebSocket like any other
request, and the `PortForward` class behind that function takes over from there:

    API server ⇄ event loop ⇄ socket pair ⇄ PortForward's thread ⇄ its socket ⇄ urllib3, on a second thread

Neither thread touches the network, and both end once the event loop closes its end of the socket pair.
"""

import asyncio
import base64
import os
import socket
from contextlib import suppress
from typing import Any

import httpx

from gputop.kube.pod_access.messages import ForwardError, PodRequest, PodResponse
from gputop.util.errors import cause_of, missing_module_message
from gputop.util.threads import in_background

_CHUNK_BYTES = 1 << 16


def upgrade_headers() -> dict[str, str]:
    """Return the headers that turn a GET of `pods/portforward` into a WebSocket."""
    return {
        "Connection": "Upgrade",
        "Upgrade": "websocket",
        "Sec-WebSocket-Version": "13",
        "Sec-WebSocket-Key": base64.b64encode(os.urandom(16)).decode(),
        "Sec-WebSocket-Protocol": "v4.channel.k8s.io",
    }


async def get_through(upgraded: httpx.Response, request: PodRequest) -> PodResponse:
    """Send the request over the connection of an upgraded response, which the caller closes afterwards."""
    if upgraded.status_code != httpx.codes.SWITCHING_PROTOCOLS:
        raise ForwardError("something in front of the API server does not pass WebSockets")
    stream = upgraded.extensions["network_stream"]
    loop_end, thread_end = socket.socketpair()
    loop_end.setblocking(False)
    relays = [asyncio.create_task(relay(stream, loop_end)) for relay in (_relay_in, _relay_out)]
    try:
        return await in_background(_get, thread_end, request)
    finally:
        for task in relays:
            task.cancel()
        # The loop must have stopped watching the socket before its number can be reused.
        ended = asyncio.gather(*relays, return_exceptions=True)
        ended.add_done_callback(lambda _: loop_end.close())
        await asyncio.shield(ended)


def _get(thread_end: socket.socket, request: PodRequest) -> PodResponse:
    try:
        from gputop.kube.pod_access.forward_thread import get
    except ModuleNotFoundError as error:
        thread_end.close()
        raise ForwardError(missing_module_message(error)) from None

    try:
        return get(thread_end, request)
    except OSError as error:  # Out of file descriptors, for example.
        raise ForwardError(cause_of(error)) from None


async def _relay_in(stream: Any, loop_end: socket.socket) -> None:
    """Copy from the API server to the threads. Whatever ends that, they see the end of their input."""
    try:
        while data := await stream.read(_CHUNK_BYTES):
            await asyncio.get_running_loop().sock_sendall(loop_end, data)
    finally:
        with suppress(OSError):
            loop_end.shutdown(socket.SHUT_WR)


async def _relay_out(stream: Any, loop_end: socket.socket) -> None:
    while data := await asyncio.get_running_loop().sock_recv(loop_end, _CHUNK_BYTES):
        await stream.write(data)
