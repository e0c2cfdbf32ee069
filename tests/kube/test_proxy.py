"""Reading pods through the real API server's proxies."""

import itertools

import pytest

from gputop.kube.auth.kubeconfig import load_config
from gputop.kube.client import ApiClient
from gputop.kube.errors import ApiError
from tests.lab.mock import serve

pytestmark = pytest.mark.usefixtures("netns")
POD = "/api/v1/namespaces/default/pods/exporter:9400/proxy"


def drip(request):
    while not request.stopping.wait(0.05):
        yield b"."


def respond(request):
    return {
        "/metrics": f"heat {request.query.get('q')}".encode(),
        "/slow": drip(request),
        "/endless": itertools.repeat(b"x" * 65536),
        "/endless-failure": (500, {}, itertools.repeat(b"x" * 65536)),
        "/private": (401, {}, b"who are you"),
    }[request.path]


@pytest.fixture
async def api(api_server):
    api_server.add_pod("exporter", "gpu-1", ip="192.0.2.10")
    api = ApiClient(load_config(api_server.kubeconfig))
    with serve(respond, "192.0.2.10", 9400):
        yield api
        await api.aclose()


async def test_the_pod_proxy_reaches_a_server_of_the_test(api):
    assert await api.fetch(f"{POD}/metrics", {"q": "a/b c"}, timeout=60, limit_bytes=100) == b"heat a/b c"


async def test_the_service_proxy_reaches_it_too(api, api_server):
    service = {"apiVersion": "v1", "metadata": {"name": "exporter"}}
    api_server.apply(service | {"kind": "Service", "spec": {"ports": [{"port": 9400}]}})
    address = {"ip": "192.0.2.10", "targetRef": {"kind": "Pod", "name": "exporter", "namespace": "default"}}
    api_server.apply(
        service | {"kind": "Endpoints", "subsets": [{"addresses": [address], "ports": [{"port": 9400}]}]}
    )
    path = "/api/v1/namespaces/default/services/exporter:9400/proxy/metrics?q=1"
    assert await api.fetch(path, timeout=60, limit_bytes=100) == b"heat 1"


@pytest.mark.parametrize(
    ("path", "timeout", "message"),
    [
        ("slow", 0.5, "no complete response within 0.5 s"),
        ("endless", 60, "is over 1 MiB"),
        ("endless-failure", 60, "HTTP 500"),
        ("private", 60, r"who are you \(HTTP 401\)"),
    ],
)
async def test_a_bad_response_fails_with_its_cause(api, path, timeout, message):
    with pytest.raises(ApiError, match=message):
        await api.fetch(f"{POD}/{path}", timeout=timeout, limit_bytes=1 << 20)


async def test_a_user_who_may_not_proxy_is_told_the_missing_permission(api, api_server):
    limited = ApiClient(load_config(api_server.kubeconfig_for("viewer")))
    message = (
        f"Forbidden: context {limited.context} is missing the RBAC permission to 'get' on 'pods/proxy' "
        "in namespace default. Ask for it, or use a context that has it."
    )
    with pytest.raises(ApiError, match=message):
        await limited.fetch(f"{POD}/metrics", timeout=60, limit_bytes=100)
    await limited.aclose()
