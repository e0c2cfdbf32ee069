"""Read which container holds which device from the kubelet's pod-resources API."""

import asyncio
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from gputop.model.k8s.resources import GPUSHARE_MEMORY, is_gpu_resource, is_unknown_resource
from gputop.model.readings import DeviceAssignment, KubeletAllocation
from gputop.model.sharing.dra import DRA_DRIVER
from gputop.util.errors import GputopError
from gputop.util.text import printable

_KUBELET_ROOTS = (
    "var/lib/kubelet",
    "var/lib/k0s/kubelet",
    "var/snap/microk8s/common/var/lib/kubelet",
    "var/lib/rancher/k3s/agent/kubelet",
)
_LIST, _ALLOCATABLE = "List", "GetAllocatableResources"
_CDI_NAME = re.compile(r"k8s\.gpu\.nvidia\.com/claim=[0-9a-f-]{36}-(gpu-.+)")
_CHANNEL_OPTIONS = (
    ("grpc.max_receive_message_length", 16 * 2**20),
    # The default is the percent-encoded path, which strict servers reject.
    ("grpc.default_authority", "localhost"),
    # A new channel must not inherit the previous one's reconnect backoff.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_http_proxy", 0),
    # Bandwidth probes, gRPC's own retries and its statistics cost CPU at each call, and are of no use here.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.enable_retries", 0),
    ("grpc.enable_channelz", 0),
)
# The kubelet admits 100 requests a second from all its clients together.
_RATE_LIMIT_PAUSES = (0.03, 0.1, 0.3)


def find_socket(root: Path = Path("/")) -> str | None:
    """Return the kubelet's pod-resources socket, looking in the usual path of each distribution."""
    paths = (str(root / base / "pod-resources/kubelet.sock") for base in _KUBELET_ROOTS)
    return next(filter(os.path.exists, paths), None)


class _Failure(NamedTuple):
    """A call that gRPC or the kubelet refused."""

    code: str
    details: str
    on_new_channel: bool


class KubeletSource:
    """A gRPC client for the kubelet's pod-resources API."""

    def __init__(self, socket_path: str, deadline_seconds: float = 10.0) -> None:
        self._path = os.path.abspath(socket_path.removeprefix("unix://"))
        self._deadline_seconds = deadline_seconds
        self._channel: Any = None
        self._methods: dict[str, Any] = {}
        self._allocation = KubeletAllocation()
        self._decoded_from: tuple[frozenset[bytes], frozenset[bytes] | None] | None = None

    async def read(self) -> KubeletAllocation:
        """Return the GPU devices that containers hold, and those that are allocatable."""
        # Two calls that are under way together cost less CPU than one after the other.
        first_tries = await self._send(_LIST, _ALLOCATABLE)
        listed = await self._reply(_LIST, first_tries[0]) or b""
        allocatable = await self._reply(_ALLOCATABLE, first_tries[1], optional=True)
        return self._decode(listed, allocatable)

    async def aclose(self) -> None:
        channel, self._channel = self._channel, None
        if channel is not None:
            await channel.close()

    async def _send(self, *methods: str) -> list[bytes | _Failure]:
        """Call the methods at once, on a channel that is opened if need be."""
        if is_new := self._channel is None:
            self._open()
        import grpc

        calls = [self._methods[method](b"", timeout=self._deadline_seconds) for method in methods]
        results: list[bytes | _Failure] = []
        for call in calls:
            try:
                results.append(await call)
            except grpc.aio.AioRpcError as error:
                results.append(_Failure(error.code().name, error.details() or "", is_new))
        return results

    def _open(self) -> None:
        self._check_socket()
        # Imported here, so that a machine without a kubelet never spends time loading it.
        import grpc

        self._channel = grpc.aio.insecure_channel(f"unix://{quote(self._path)}", _CHANNEL_OPTIONS)
        self._methods = {
            method: self._channel.unary_unary(f"/v1.PodResourcesLister/{method}")
            for method in (_LIST, _ALLOCATABLE)
        }

    async def _reply(self, method: str, result: bytes | _Failure, *, optional: bool = False) -> bytes | None:
        """Return a method's reply, given the result of a first try. It tries again where that may help."""
        pauses = iter(_RATE_LIMIT_PAUSES)
        while isinstance(result, _Failure):
            # Before 1.28, a feature gate could turn the call off, which the kubelet reports as unknown.
            if optional and result.code in ("UNIMPLEMENTED", "UNKNOWN"):
                return None
            if result.code == "RESOURCE_EXHAUSTED" and (pause := next(pauses, None)):
                await asyncio.sleep(pause)
            else:
                await self.aclose()
                # A kubelet that has restarted listens on a new socket.
                if result.code != "UNAVAILABLE" or result.on_new_channel:
                    raise GputopError(self._describe_error(result.code, result.details))
            [result] = await self._send(method)
        return result

    def _decode(self, listed: bytes, allocatable: bytes | None) -> KubeletAllocation:
        """Decode the replies, unless they have the same entries as the last ones."""
        from google.protobuf.message import DecodeError

        from gputop.node.sources.podresources import entries, message_class

        try:
            found = entries(listed), None if allocatable is None else entries(allocatable)
            if found == self._decoded_from:
                return self._allocation
            pods = message_class("ListPodResourcesResponse").FromString(listed)
            devices = message_class("AllocatableResourcesResponse").FromString(allocatable or b"")
        except (DecodeError, UnicodeDecodeError):
            raise GputopError(
                f"The answer from {self._path} cannot be read. Is it the kubelet's pod-resources socket?"
            ) from None
        self._allocation = KubeletAllocation(
            holdings=_holdings(pods), allocatable=None if allocatable is None else _allocatable_ids(devices)
        )
        self._decoded_from = found
        return self._allocation

    def _check_socket(self) -> None:
        try:
            os.stat(self._path)
            allowed = os.access(self._path, os.W_OK) or os.geteuid() == 0
        except PermissionError:
            allowed = False
        except (OSError, ValueError):
            raise GputopError(
                f"There is no kubelet socket at {self._path}. Mount the kubelet's pod-resources directory, "
                "or give the socket's path with --pod-resources."
            ) from None
        if not allowed:
            raise GputopError(f"No permission to open the kubelet's socket {self._path}. Run as root.")

    def _describe_error(self, code: str, details: str) -> str:
        if code == "RESOURCE_EXHAUSTED" and "larger than max" in details:
            return "The kubelet's list of pod resources is larger than 16 MiB. Configure fewer replicas."
        messages = {
            "UNAVAILABLE": f"Nothing answers at {self._path}. Check that the kubelet runs, and mount the "
            "socket's directory rather than the file, which is recreated when the kubelet restarts.",
            "RESOURCE_EXHAUSTED": "The kubelet is rate-limiting its pod-resources API. "
            "Look for another client that polls it too often.",
            "DEADLINE_EXCEEDED": f"The kubelet did not answer within {self._deadline_seconds:g} s. "
            "Check its log.",
            "UNIMPLEMENTED": f"{self._path} does not serve the pod-resources API v1. "
            "Use the kubelet's pod-resources/kubelet.sock, on Kubernetes 1.20 or later.",
        }
        return (
            messages.get(code) or f"The kubelet failed ({code}: {printable(details[:200])}). Check its log."
        )


def _has_gpu_ids(devices: Any) -> bool:
    """Whether a resource's ids name GPUs. gpushare has an id for each unit of VRAM, and ignores them."""
    resource = devices.resource_name
    if is_unknown_resource(resource):
        return any(device_id.startswith(("GPU-", "MIG-")) for device_id in devices.device_ids)
    return is_gpu_resource(resource) and resource != GPUSHARE_MEMORY


def _holdings(response: Any) -> tuple[DeviceAssignment, ...]:
    # A device is listed once for each of its NUMA nodes, and in no fixed order.
    return tuple(
        DeviceAssignment(
            namespace=printable(namespace),
            pod=printable(pod),
            container=printable(container),
            resource=printable(resource),
            device_id=printable(device_id),
        )
        for namespace, pod, container, resource, device_id in sorted(set(_held_devices(response)))
    )


def _held_devices(response: Any) -> Iterator[tuple[str, str, str, str, str]]:
    """Yield the namespace, pod, container, resource and device id of each allocated GPU device."""
    for pod in response.pod_resources:
        for container in pod.containers:
            holder = (pod.namespace, pod.name, container.name)
            for devices in container.devices:
                if _has_gpu_ids(devices):
                    yield from ((*holder, devices.resource_name, each) for each in devices.device_ids)
            for claim in container.dynamic_resources:
                for device in claim.claim_resources:
                    yield from ((*holder, DRA_DRIVER, name) for name in _dra_device_names(device))


def _dra_device_names(device: Any) -> list[str]:
    if device.driver_name:
        return [device.device_name] if device.driver_name == DRA_DRIVER and device.device_name else []
    # Older kubelets give the CDI names alone.
    return [found[1] for cdi in device.cdi_devices if (found := _CDI_NAME.fullmatch(cdi.name))]


def _allocatable_ids(response: Any) -> dict[str, tuple[str, ...]]:
    ids: dict[str, set[str]] = {}
    for devices in response.devices:
        if _has_gpu_ids(devices):
            ids.setdefault(printable(devices.resource_name), set()).update(map(printable, devices.device_ids))
    return {resource: tuple(sorted(ids[resource])) for resource in sorted(ids)}
