"""A stand-in for the kubelet's pod-resources API, on a Unix socket of its own.

    with Kubelet() as kubelet:
        kubelet.set([holding("vdi/desk-0", "GPU-a::0")], allocatable={"nvidia.com/gpu": replicas("GPU-a", 4)})
        kubelet.replay("nvidia-plugin")       # or the bytes that a real kubelet sent
        KubeletSource(kubelet.socket_path)

Replies are encoded here by field number, so that they do not depend on the .proto under test.
"""

import shutil
import tempfile
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

from gputop.model.readings import DeviceAssignment

CAPTURES = Path(__file__).parents[1] / "fixtures" / "captures"
METHODS = ("List", "GetAllocatableResources")


def holding(pod, device_id, *, container="main", resource="nvidia.com/gpu"):
    """`pod` is `namespace/name`. A resource without a slash is the driver of a DRA claim."""
    namespace, name = pod.split("/")
    return DeviceAssignment(
        namespace=namespace, pod=name, container=container, resource=resource, device_id=device_id
    )


def replicas(uuid, count):
    return [f"{uuid}::{number}" for number in range(count)]


def field(number, *parts):
    """One length-delimited protobuf field."""
    body = b"".join(part.encode() if isinstance(part, str) else part for part in parts)
    length, size = bytearray(), len(body)
    while size > 127:
        length.append(size & 127 | 128)
        size >>= 7
    return bytes([number << 3 | 2, *length, size]) + body


def encode_list(holdings):
    pods = {}
    for held in holdings:
        if "/" in held.resource:
            entry = field(2, field(1, held.resource), field(2, held.device_id))
        else:
            device = field(4, field(2, held.resource), field(3, "pool"), field(4, held.device_id))
            entry = field(5, field(2, "claim"), field(3, held.namespace), device)
        pods.setdefault((held.namespace, held.pod), {}).setdefault(held.container, []).append(entry)
    return b"".join(
        field(
            1,
            field(1, pod),
            field(2, namespace),
            *(field(3, field(1, name), *entries) for name, entries in containers.items()),
        )
        for (namespace, pod), containers in pods.items()
    )


def encode_allocatable(allocatable):
    return b"".join(
        field(1, field(1, resource), field(2, device_id))
        for resource, ids in allocatable.items()
        for device_id in ids
    )


class Kubelet:
    """Runs while it is entered. `stop` and `start` remove the socket and make it anew."""

    def __init__(self):
        # Not under pytest's tmp_path: a socket's path may have 107 bytes.
        self._folder = Path(tempfile.mkdtemp(prefix="kubelet-", dir="/tmp"))
        self.socket_path = str(self._folder / "kubelet.sock")
        self.requests = Counter()
        self._server = None
        self._refusals = 0
        self._answering = threading.Event()
        self._answering.set()
        self.set([])

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder)

    def set(self, holdings, allocatable=None):
        """With no `allocatable`, that call is not implemented."""
        self.answer(encode_list(holdings), None if allocatable is None else encode_allocatable(allocatable))

    def replay(self, capture, listed="podresources-list.bin"):
        """Answer as the real kubelet did in `kubelet` or `nvidia-plugin`."""
        folder = CAPTURES / capture
        self.answer((folder / listed).read_bytes(), (folder / "podresources-allocatable.bin").read_bytes())

    def answer(self, listed, allocatable=None):
        """Answer with these bytes, or with this `grpc.StatusCode`."""
        self._replies = dict(zip(METHODS, (listed, allocatable), strict=True))

    def rate_limit(self, requests=float("inf")):
        """Refuse the next so many requests; 0 ends it."""
        self._refusals = requests

    def freeze(self, frozen=True):
        """Accept requests, and answer none."""
        (self._answering.clear if frozen else self._answering.set)()

    def start(self):
        self._pool = ThreadPoolExecutor(4)
        self._server = grpc.server(self._pool)
        handlers = {method: grpc.unary_unary_rpc_method_handler(self._handler(method)) for method in METHODS}
        service = grpc.method_handlers_generic_handler("v1.PodResourcesLister", handlers)
        self._server.add_generic_rpc_handlers([service])
        self._server.add_insecure_port(f"unix://{self.socket_path}")
        self._server.start()

    def stop(self):
        self.freeze(False)
        if self._server:
            self._server.stop(None).wait()
            self._pool.shutdown()
            self._server = None
        Path(self.socket_path).unlink(missing_ok=True)

    def restart(self):
        self.stop()
        self.start()

    def _handler(self, method):
        def handle(_request, context):
            self.requests[method] += 1
            self._answering.wait()
            if self._refusals > 0:
                self._refusals -= 1
                context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "rejected by rate limit")
            reply = self._replies[method]
            if not isinstance(reply, bytes):
                context.abort(reply or grpc.StatusCode.UNIMPLEMENTED, "simulated failure")
            return reply

        return handle
