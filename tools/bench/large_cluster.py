"""A stand-in API server for a simulated cluster: `python -m tools.bench.large_cluster NODES DIR`.

It writes DIR/kubeconfig once it is ready. Nodes and pods are listed in gzipped pages and watched, as from a
real server. The pod proxy leads to simulated exporters, which also answer at their pods' loopback addresses.
`POST /bench?events=200` sets the pod events a second, and `?prometheus=URL` adds a Service that leads there.
With `?exporters=0` the pod proxy is forbidden.
"""

import asyncio
import gzip
import json
import socket
import sys
import time
from collections import Counter
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp
import httpx
from aiohttp import web

from gputop.kube.in_memory_server import InMemoryApiServer
from tools.bench import large_objects as objects
from tools.bench import simulated_exporters

PAGE = 500
_LISTED_VERSION = 1
_HEARTBEAT_SECONDS = 300
"""How often a kubelet updates its Node while nothing changes."""
_LIFE = (
    ("MODIFIED", "terminating"),
    ("DELETED", "terminating"),
    ("ADDED", "pending"),
    ("MODIFIED", "running"),
)


class _OtherObjects(InMemoryApiServer):
    """Everything but nodes and pods. It stores Leases, and accepts any other write without effect."""

    async def write(self, request):
        body = json.loads(request.content or "{}")
        is_lease = "/leases" in request.url.path and request.method in ("POST", "PUT")
        if is_lease:
            body["metadata"]["namespace"] = request.url.path.split("/")[5]
            body = self.put(body | {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease"})
        return httpx.Response(201, json=body)


def _page(items, token=""):
    meta = json.dumps({"resourceVersion": str(_LISTED_VERSION), "continue": token}).encode()
    return gzip.compress(b'{"metadata":%b,"items":[%b]}' % (meta, b",".join(items)), 1)


def _pages(count, item):
    return [
        _page(map(item, range(at, min(at + PAGE, count))), str(at // PAGE + 1) if at + PAGE < count else "")
        for at in range(0, count, PAGE)
    ]


def _gzipped(body):
    return web.Response(body=body, content_type="application/json", headers={"Content-Encoding": "gzip"})


def _place_of(pod_name):
    return map(int, pod_name.split(":")[0].split("-")[-2:])


class LargeCluster:
    def __init__(self, nodes):
        self.nodes, self.events_a_second, self.prometheus = nodes, 0, ""
        self.has_exporters, self.exporter_reads = True, Counter()
        self.others = _OtherObjects(objects.workloads(nodes))
        for api_version, kind in (
            *(("v1", kind) for kind in ("Service", "Event", "Namespace", "PersistentVolumeClaim")),
            ("policy/v1", "PodDisruptionBudget"),
            ("coordination.k8s.io/v1", "Lease"),
        ):
            self.others.serve(api_version, kind)
        self.node_pages = _pages(nodes, objects.node)
        # A real list is in the order of namespace and name, so a node's pods are far apart.
        self.pod_pages = _pages(nodes * objects.PODS_A_NODE, lambda at: objects.pod(at % nodes, at // nodes))

    def routes(self):
        pod = "/api/v1/namespaces/{namespace}/pods/{pod}"
        return [
            web.post("/bench", self.configure),
            web.get("/api/v1/nodes", self.list_nodes),
            web.get("/api/v1/nodes/{node}", self.node),
            web.patch("/api/v1/nodes/{node}", self.node),
            web.get("/api/v1/pods", self.list_pods),
            web.get(pod, self.pod),
            web.get(pod + "/proxy/snapshot", self.snapshot),
            web.get("/snapshot", self.snapshot),
            web.get("/metrics", simulated_exporters.metrics),
            web.get("/api/v1/namespaces/{namespace}/services/{service}/proxy/{path:.*}", self.service_proxy),
            web.route("*", "/{path:.*}", self.other),
        ]

    async def configure(self, request):
        self.events_a_second = int(request.query.get("events", self.events_a_second))
        self.has_exporters = request.query.get("exporters", str(int(self.has_exporters))) == "1"
        if url := request.query.get("prometheus"):
            self.add_prometheus(url)
        return web.Response()

    def add_prometheus(self, url):
        self.prometheus = url
        meta = {"name": "prometheus-operated", "namespace": "monitoring"}
        meta["labels"] = {"operated-prometheus": "true"}
        spec = {"ports": [{"name": "http-web", "port": 9090}]}
        self.others.put({"apiVersion": "v1", "kind": "Service", "metadata": meta, "spec": spec})

    async def list_nodes(self, request):
        if "watch" in request.query:
            return await self._watch(request, self._node_event, lambda: self.nodes / _HEARTBEAT_SECONDS)
        if (selector := request.query.get("labelSelector", "")).startswith("pool=p"):
            numbers = range(int(selector.removeprefix("pool=p")), self.nodes, objects.POOLS)
            return _gzipped(_page(map(objects.node, numbers)))
        return _gzipped(self.node_pages[int(request.query.get("continue", 0))])

    async def list_pods(self, request):
        if "watch" in request.query:
            return await self._watch(request, self._pod_event, lambda: self.events_a_second)
        if (selector := request.query.get("fieldSelector", "")).startswith("spec.nodeName="):
            number = int(selector.rpartition("-")[2])
            return _gzipped(_page(objects.pod(number, place) for place in range(objects.PODS_A_NODE)))
        return _gzipped(self.pod_pages[int(request.query.get("continue", 0))])

    def _node_event(self, version):
        return "MODIFIED", objects.node(version % self.nodes, version)

    def _pod_event(self, version):
        """Replace the Deployments' pods in turn, with four events for each."""
        turn, step = divmod(version - _LISTED_VERSION - 1, len(_LIFE))
        places = objects.GPU_PODS_A_NODE + objects.WEB_PODS_A_NODE
        generation, pod = divmod(turn, self.nodes * places)
        kind, stage = _LIFE[step]
        generation += stage != "terminating"
        number, place = pod // places, pod % places
        # A large prime spreads consecutive events over the nodes.
        number = (number + place * 7919) % self.nodes
        return kind, objects.pod(number, place, stage, generation=generation, version=version)

    async def _watch(self, request, event, rate):
        """Send the events after the request's version. Each watcher gets the same ones, at its own time."""
        response = web.StreamResponse()
        await response.prepare(request)
        version, owed, last = int(request.query["resourceVersion"]), 0, time.monotonic()
        end = last + int(request.query["timeoutSeconds"])
        while last < end:
            await asyncio.sleep(0.005 if rate() > 50 else 0.1)
            owed, last = owed + rate() * (time.monotonic() - last), time.monotonic()
            while owed >= 1:
                version, owed = version + 1, owed - 1
                kind, obj = event(version)
                await response.write(b'{"type":"%b","object":%b}\n' % (kind.encode(), obj))
        return response

    async def node(self, request):
        return web.Response(body=objects.node(int(request.match_info["node"].rpartition("-")[2])))

    async def pod(self, request):
        return web.Response(body=objects.pod(*_place_of(request.match_info["pod"])))

    async def snapshot(self, request):
        if not self.has_exporters:
            raise web.HTTPForbidden
        if pod := request.match_info.get("pod"):
            number = next(_place_of(pod))
        else:
            number = objects.number_at(request.transport.get_extra_info("sockname")[0])
        self.exporter_reads[number] += 1
        return simulated_exporters.of_node(simulated_exporters.SNAPSHOT, number)

    async def service_proxy(self, request):
        url = f"{self.prometheus}/{request.match_info['path']}"
        async with self.session.get(url, params=request.query, headers={"Accept-Encoding": "gzip"}) as answer:
            passed = {key: answer.headers[key] for key in ("Content-Encoding",) if key in answer.headers}
            return web.Response(body=await answer.read(), status=answer.status, headers=passed)

    async def other(self, request):
        asked = httpx.Request(request.method, str(request.url), content=await request.read())
        answer = await self.others.handle_async_request(asked)
        response = web.StreamResponse(status=answer.status_code)
        await response.prepare(request)
        async for chunk in answer.aiter_bytes():
            await response.write(chunk)
        return response


def _on_loopback():
    """A socket that accepts connections to any 127.x.x.x address, and none from outside."""
    listener = socket.socket()
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
    listener.bind(("", 0))
    return listener


@asynccontextmanager
async def serving(nodes, folder, listener):
    """Serve a cluster on a bound socket, and write `folder`/kubeconfig."""
    objects.EXPORTER_PORT = port = listener.getsockname()[1]
    cluster, app = LargeCluster(nodes), web.Application()
    app.add_routes(cluster.routes())
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
    await runner.setup()
    config = {
        "current-context": "large",
        "contexts": [{"name": "large", "context": {"cluster": "large"}}],
        "clusters": [{"name": "large", "cluster": {"server": f"http://127.0.0.1:{port}"}}],
    }
    async with aiohttp.ClientSession(auto_decompress=False) as cluster.session:
        await web.SockSite(runner, listener, backlog=1024).start()
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "kubeconfig").write_text(json.dumps(config))
        try:
            yield cluster
        finally:
            await runner.cleanup()


async def _main(nodes, folder):
    async with serving(nodes, folder, _on_loopback()):
        await asyncio.Future()


if __name__ == "__main__":
    asyncio.run(_main(int(sys.argv[1]), Path(sys.argv[2])))
