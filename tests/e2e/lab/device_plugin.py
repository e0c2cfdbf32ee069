"""A stand-in for NVIDIA's device plugin with time-slicing. It runs in the test's process."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc

from tests.lab.controlplane import GPU
from tests.lab.kubelet import field

_ENDPOINT = "nvidia-gpu.sock"


@contextmanager
def device_plugin(socket_folder, device_ids):
    """Serves these healthy devices, and registers with the kubelet whose socket is in that folder."""

    def list_and_watch(_request, context):
        ended = threading.Event()
        if context.add_callback(ended.set):
            yield b"".join(field(1, field(1, device), field(2, "Healthy")) for device in device_ids)
            ended.wait()

    methods = {
        "GetDevicePluginOptions": grpc.unary_unary_rpc_method_handler(lambda _request, _context: b""),
        "ListAndWatch": grpc.unary_stream_rpc_method_handler(list_and_watch),
        "Allocate": grpc.unary_unary_rpc_method_handler(_allocate),
    }
    with ThreadPoolExecutor(4) as pool:
        server = grpc.server(pool, [grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", methods)])
        server.add_insecure_port(f"unix://{socket_folder}/{_ENDPOINT}")
        server.start()
        try:
            with grpc.insecure_channel(f"unix://{socket_folder}/kubelet.sock") as kubelet:
                request = field(1, "v1beta1") + field(2, _ENDPOINT) + field(3, GPU)
                register = kubelet.unary_unary("/v1beta1.Registration/Register")
                register(request, timeout=120, wait_for_ready=True)
            yield
        finally:
            server.stop(None).wait()


def _allocate(request, _context):
    response = b""
    for container in _values(request):
        uuids = sorted({device.decode().partition("::")[0] for device in _values(container)})
        variable = field(1, "NVIDIA_VISIBLE_DEVICES") + field(2, ",".join(uuids))
        response += field(1, field(1, variable))
    return response


def _values(message):
    """The values in a protobuf message whose only field is repeated and length-delimited."""
    position = 0
    while position < len(message):
        size = shift = 0
        more = True
        while more:
            position += 1
            size |= (message[position] & 127) << shift
            more, shift = message[position] > 127, shift + 7
        position += 1 + size
        yield message[position - size : position]
