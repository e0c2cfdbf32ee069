"""Port-forwards where the proxies fail, through a real API server to a stand-in kubelet."""

import asyncio
import gzip
import itertools
import ssl
import sys
import threading

import pytest

from gputop.kube.errors import ApiError
from gputop.kube.pod_access import forwarder, routes
from tests.kube.test_real_server import tunnel
from tests.lab.mock import serve
from tests.lab.port_forward import PortForwardKubelet, dropping
from tests.lab.processes import eventually

pytestmark = [
    pytest.mark.usefixtures("netns"),
    pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning"),
]
POD = "/api/v1/namespaces/default/pods/exporter:9400/proxy"
SERVICE = "/api/v1/namespaces/default/services/store:{}/proxy/metrics"
LARGE = bytes(range(256)) * 12_000


def respond(request):
    if request.path == "/hang":
        return request.stopping.wait() and None
    return {
        "/metrics": f"heat {request.query.get('q', 1)}".encode(),
        "/large": (200, {"Content-Length": len(LARGE)}, LARGE),
        "/gzip": (200, {"Content-Encoding": "gzip"}, gzip.compress(LARGE)),
        "/chunked": (200, {"Transfer-Encoding": "chunked"}, b"2\r\nab\r\n1\r\nc\r\n0\r\n\r\n"),
        "/short": (200, {"Content-Length": 9}, b"half"),
        "/endless": itertools.repeat(b"x" * 65536),
        "/private": (401, {}, b"who are you"),
        "/busy": (429, {"Retry-After": "7"}, b"slow down"),
    }[request.path]


@pytest.fixture
def server():
    with serve(respond) as server:
        yield server


@pytest.fixture
def kubelet(api_server, server):
    """Nothing listens on the pod's address, so the proxy's connection is refused."""
    api_server.add_node("gpu-1")
    api_server.add_pod("exporter", "gpu-1", ip="192.0.2.10")
    with PortForwardKubelet(api_server) as kubelet:
        kubelet.pods["default/exporter", 9400] = server.port
        yield kubelet


@pytest.fixture
def api(api_server, kubelet, connect):
    return connect(api_server.kubeconfig)


def fetch(api, path=f"{POD}/metrics", params=None):
    return api.fetch(path, params, timeout=120, limit_bytes=4 << 20)


def forward_threads():
    return [thread for thread in threading.enumerate() if "port forward" in thread.name]


async def test_without_its_modules_as_in_the_image_a_port_forward_fails_like_any_read(api, monkeypatch):
    monkeypatch.delitem(sys.modules, "gputop.kube.pod_access.forward_thread", raising=False)
    monkeypatch.setitem(sys.modules, "kubernetes.stream.ws_client", None)
    with pytest.raises(ApiError, match="image leaves out"):
        await fetch(api)


async def test_a_refused_proxy_gives_way_and_the_pod_sees_no_credentials(api, server):
    assert await fetch(api, params={"q": 'a{b="c d"}/é&'}) == 'heat a{b="c d"}/é&'.encode()
    assert "Authorization" not in server.requests[0].headers
    for path, body in {"large": LARGE, "gzip": LARGE, "chunked": b"abc"}.items():
        assert await fetch(api, f"{POD}/{path}") == body


async def test_only_the_first_read_waits_for_a_proxy_that_hangs(
    api, api_server, kubelet, server, monkeypatch
):
    api_server.add_pod("next", "gpu-1", ip="192.0.2.10")
    kubelet.pods["default/next", 9400] = server.port
    with dropping("192.0.2.10", 9400):
        monkeypatch.setattr(routes, "HEAD_START_SECONDS", 0.1)
        assert await fetch(api) == b"heat 1"
    monkeypatch.setattr(routes, "HEAD_START_SECONDS", 60)
    with serve(respond, "192.0.2.10", 9400) as by_proxy:
        for path in (POD, POD.replace("exporter", "next")):
            assert await fetch(api, f"{path}/metrics") == b"heat 1"
    assert by_proxy.requests == []


async def test_a_working_proxy_needs_no_port_forward(api, kubelet, monkeypatch):
    monkeypatch.setattr(routes, "HEAD_START_SECONDS", 60)
    with serve(respond, "192.0.2.10", 9400):
        assert await fetch(api) == b"heat 1"
        with pytest.raises(ApiError, match="HTTP 401"):
            await fetch(api, f"{POD}/private")
    assert kubelet.requests == []


async def test_a_bad_response_fails_with_its_cause(api, kubelet):
    for path, message in {
        f"{POD}/short": "ended without a complete HTTP response",
        f"{POD}/endless": "is over 4 MiB",
        f"{POD}/private": r"who are you \(HTTP 401\)",
        POD.replace("9400", "9401") + "/": "port 9401 of pod default/exporter: connection refused",
        POD.replace("exporter", "gone") + "/": "not found",
    }.items():
        with pytest.raises(ApiError, match=message):
            await fetch(api, path)
    with pytest.raises(ApiError) as caught:
        await fetch(api, f"{POD}/busy")
    assert (caught.value.status, caught.value.retry_after) == (429, 7)
    await eventually(lambda: not (kubelet.open or forward_threads()))


@pytest.mark.parametrize("ending", [b"", b"\x82\x02\x09?"], ids=["cut", "unknown channel"])
async def test_a_body_with_no_length_is_not_trusted_after_a_broken_connection(api, kubelet, ending):
    kubelet.ending = ending
    with pytest.raises(ApiError, match="ended without a complete HTTP response"):
        await fetch(api)


async def test_a_user_who_may_only_port_forward_gets_through_also_when_impersonated(
    api_server, kubelet, connect
):
    api_server.grant("ann", "get create", "pods/portforward", namespace="default")
    assert await fetch(connect(api_server.kubeconfig_for("ann"))) == b"heat 1"
    assert await fetch(connect(api_server.kubeconfig, impersonate="ann")) == b"heat 1"
    with pytest.raises(ApiError, match=r"'pods/proxy'.*'pods/portforward'") as caught:
        await fetch(connect(api_server.kubeconfig, impersonate="bob"))
    assert (caught.value.status, len(kubelet.requests)) == (403, 2)


async def test_a_user_who_may_only_proxy_is_told_what_a_port_forward_takes(api_server, kubelet, connect):
    api_server.grant("bob", "get", "pods/proxy", namespace="default")
    with pytest.raises(ApiError) as caught:
        await fetch(connect(api_server.kubeconfig_for("bob")))
    assert "no answer from port 9400 in namespace default (connection refused)" in str(caught.value)
    assert "'get' and 'create' on 'pods/portforward' there" in str(caught.value)
    assert caught.value.status == 503  # A 403 would stop the reads of the namespace's other pods.


@pytest.mark.parametrize("way", ["http", "socks5"])
async def test_a_port_forward_takes_the_kubeconfigs_proxy_and_server_name(api_server, kubelet, connect, way):
    async with tunnel(api_server.port) as address:
        cluster = {"server": "https://api.invalid", "tls-server-name": "kubernetes"}
        cluster["proxy-url"] = f"{way}://{address}"
        api = connect(api_server.write_kubeconfig({"token": api_server.token}, cluster))
        assert await fetch(api) == b"heat 1"
        await api.aclose()


async def test_a_pod_that_serves_https(api, api_server, kubelet):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*api_server.authority.issue("pod", hosts=["elsewhere"]))
    with serve(respond, tls=tls) as secure:
        kubelet.pods["default/exporter", 9400] = secure.port
        assert await fetch(api, POD.replace("exporter", "https:exporter") + "/large") == LARGE


async def test_port_forwards_are_bounded_and_end_with_the_client(
    api_server, kubelet, server, connect, monkeypatch
):
    monkeypatch.setattr(forwarder, "MAX_PORT_FORWARDS", 3)
    api = connect(api_server.kubeconfig)
    await fetch(api)
    reads = [asyncio.create_task(fetch(api, f"{POD}/hang")) for _ in range(10)]
    await eventually(lambda: len(server.requests) == 1 + 3)
    reads[0].cancel()
    await eventually(lambda: len(server.requests) == 1 + 4 and len(forward_threads()) == 3)
    assert len(kubelet.requests) == 1 + 4
    await api.aclose()
    await asyncio.wait(reads)
    await eventually(lambda: not (kubelet.open or forward_threads()))


def add_service(api_server, subsets=(), **spec):
    common = {"apiVersion": "v1", "metadata": {"name": "store"}}
    api_server.apply(common | {"kind": "Service", "spec": spec})
    api_server.apply(common | {"kind": "Endpoints", "subsets": subsets})


def add_replica(api_server, name, port, **options):
    container = {"name": "main", "image": "none", "ports": [{"name": "http", "containerPort": port}]}
    api_server.add_pod(name, "gpu-1", labels={"app": "store"}, spec={"containers": [container]}, **options)


async def test_a_service_leads_to_a_ready_pod_and_then_to_its_replacement(api, api_server, kubelet, server):
    add_service(
        api_server, selector={"app": "store"}, ports=[{"name": "web", "port": 80, "targetPort": "http"}]
    )
    add_replica(api_server, "a-starting", 9090, ready=False)
    add_replica(api_server, "b-leaving", 9090, hold=True)
    api_server.request("DELETE", "/api/v1/namespaces/default/pods/b-leaving")
    add_replica(api_server, "old", 9090)
    kubelet.pods |= {("default/old", 9090): server.port, ("default/new", 9091): server.port}
    assert [await fetch(api, SERVICE.format(port)) for port in ("web", 80)] == [b"heat 1"] * 2

    api_server.request("DELETE", "/api/v1/namespaces/default/pods/old?gracePeriodSeconds=0")
    with pytest.raises(ApiError, match="default/store has no ready pod behind port web"):
        await fetch(api, SERVICE.format("web"))
    add_replica(api_server, "new", 9091)
    assert [await fetch(api, SERVICE.format(port)) for port in ("web", 80)] == [b"heat 1"] * 2
    assert kubelet.requests == [("default/old", 9090)] * 2 + [("default/new", 9091)] * 2


async def test_a_service_without_a_selector_and_its_permissions(api_server, kubelet, connect):
    address = {"ip": "192.0.2.10", "targetRef": {"kind": "Pod", "name": "exporter", "namespace": "default"}}
    subsets = [{"addresses": [address], "ports": [{"port": 9400}]}]
    add_service(api_server, subsets, ports=[{"port": 80}])
    assert await fetch(connect(api_server.kubeconfig), SERVICE.format(80)) == b"heat 1"
    api_server.grant("bob", "get", "services/proxy", namespace="default")
    with pytest.raises(ApiError, match=r"'pods/portforward'.*'get' on 'services' in namespace default"):
        await fetch(connect(api_server.kubeconfig_for("bob")), SERVICE.format(80))
