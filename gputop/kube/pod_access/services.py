"""Find a ready pod behind a Service's port, since a port-forward leads only to pods."""

from typing import TYPE_CHECKING, NamedTuple

from gputop.kube.errors import ApiError
from gputop.kube.pod_access.messages import Destination
from gputop.model.base import Wire
from gputop.model.k8s.objects import KubeObject, Pod

if TYPE_CHECKING:
    from gputop.kube.client import ApiClient


class Backend(NamedTuple):
    """A pod in the Service's namespace, and its port."""

    pod: str
    port: int


class _Port(Wire, frozen=True):
    """A port of a Service, or of its Endpoints."""

    port: int
    name: str = ""
    protocol: str = "TCP"
    target_port: int | str = 0


class _ServiceSpec(Wire, frozen=True):
    """A Service's `spec`."""

    ports: tuple[_Port, ...] = ()
    selector: dict[str, str] = {}


class Service(KubeObject, frozen=True):
    """A Kubernetes Service."""

    spec: _ServiceSpec = _ServiceSpec()


class _Reference(Wire, frozen=True):
    """The object behind an address."""

    kind: str = ""
    name: str = ""
    namespace: str = ""


class _Address(Wire, frozen=True):
    """A ready address of an Endpoints object."""

    target_ref: _Reference = _Reference()


class _Subset(Wire, frozen=True):
    """The addresses of an Endpoints object that have the same ports."""

    addresses: tuple[_Address, ...] = ()
    ports: tuple[_Port, ...] = ()


class _Endpoints(Wire, frozen=True):
    """The Endpoints object of a Service."""

    subsets: tuple[_Subset, ...] = ()


async def find_backend(api: "ApiClient", service: Destination) -> Backend:
    """Return the first ready pod by name, so that successive queries go to the same replica.

    For a Service with a selector this takes the same RBAC permissions as `kubectl port-forward`.
    """
    base = f"/api/v1/namespaces/{service.namespace}"
    spec = (await api.get(f"{base}/services/{service.name}", Service)).spec
    tcp_ports = (port for port in spec.ports if port.protocol == "TCP")
    port = next((port for port in tcp_ports if service.port in (port.name, str(port.port))), None)
    if port is None:
        raise _no_backend(f"has no TCP port {service.port}", service)
    if spec.selector:
        selector = ",".join(f"{name}={value}" for name, value in spec.selector.items())
        backends = _selected(await api.list(f"{base}/pods", Pod, {"labelSelector": selector}), port)
    else:
        backends = _listed(await api.get(f"{base}/endpoints/{service.name}", _Endpoints), port, service)
    if not backends:
        raise _no_backend(f"has no ready pod behind port {service.port}", service)
    return min(backends)


def _selected(pods: list[Pod], port: _Port) -> list[Backend]:
    ready = (pod for pod in pods if pod.ready and not pod.terminating and not pod.finished)
    if isinstance(port.target_port, int):
        return [Backend(pod.name, port.target_port or port.port) for pod in ready]
    return [
        Backend(pod.name, declared.container_port)
        for pod in ready
        for container in pod.all_containers()
        for declared in container.ports
        if declared.name == port.target_port
    ]


def _listed(endpoints: _Endpoints, port: _Port, service: Destination) -> list[Backend]:
    return [
        Backend(address.target_ref.name, listed.port)
        for subset in endpoints.subsets
        for listed in subset.ports
        for address in subset.addresses
        if listed.name == port.name
        and address.target_ref.kind == "Pod"
        and address.target_ref.namespace in ("", service.namespace)
    ]


def _no_backend(cause: str, service: Destination) -> ApiError:
    return ApiError(f"Service {service.namespace}/{service.name} {cause}.", reason="NoBackend")
