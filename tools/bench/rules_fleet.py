"""The pages of a simulated fleet's node and cluster exporters, and a Prometheus that scrapes them."""

import asyncio
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from msgspec.structs import replace

from gputop.feeds.informer import ClusterInformer
from gputop.kube.in_memory_server import InMemoryApiServer
from gputop.model.settings import Targets
from gputop.model.snapshot import SourceState
from gputop_exporter.cluster_collector import ClusterCollector
from gputop_exporter.exporter import Exporter
from gputop_exporter.metrics_writer import MetricsWriter
from gputop_exporter.node_metrics import write_node
from tests.lab.prometheus import Prometheus
from tools.bench import fleet

NODES = 1000
SCRAPE_SECONDS = 30


def _node_page():
    """One node's page, with NODE and NUMBER where each node has its own name and number."""
    snapshot, counters = fleet.sample_node()
    sources = tuple(
        SourceState(name=name, up=True, last_success=time.time(), duration_seconds=0.01)
        for name in ("nvml", "kubelet", "kubernetes")
    )
    page = MetricsWriter()
    write_node(page, replace(snapshot, sources=sources), counters)
    return page.render()


async def _cluster_page():
    server = InMemoryApiServer()
    for number in range(NODES):
        for one in (fleet.node(number), *(fleet.pod(number, place) for place in range(fleet.PODS_A_NODE))):
            one["metadata"]["uid"] = f"uid-{one['metadata']['name']}"
            server.put(one)
    collector = ClusterCollector(ClusterInformer(server.api("bench"), Targets()), interval=2)
    exporter = Exporter(collector, "cluster", interval=2)
    watching = asyncio.create_task(collector.watch())
    await exporter.round(None)
    watching.cancel()
    return exporter.metrics()


@contextmanager
def _serving_pages():
    """Serve `/cluster`, and `/NUMBER` for each node. Yields the address."""
    node_page, cluster_page = _node_page(), asyncio.run(_cluster_page())

    class Pages(BaseHTTPRequestHandler):
        def do_GET(self):
            name, page = self.path.removeprefix("/"), cluster_page
            if name.isdecimal():
                page = node_page.replace(b"NODE", fleet.node_name(int(name)).encode())
                page = page.replace(b"NUMBER", name.encode())
            self.send_response(200)
            self.send_header("Content-Length", str(len(page)))
            self.end_headers()
            self.wfile.write(page)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Pages) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def _job(role, address, paths_by_instance):
    """A scrape job that gives its targets the labels that the chart's does."""
    targets = [
        {"targets": [address], "labels": {"instance": instance, "__metrics_path__": path}}
        for instance, path in paths_by_instance.items()
    ]
    return {"job_name": f"gputop-{role}", "honor_labels": True, "static_configs": targets}


@contextmanager
def scraped_fleet(folder, rule_file):
    """Yield a Prometheus that scrapes the fleet, and loads `rule_file`."""
    with _serving_pages() as address:
        nodes = {fleet.node_name(number): f"/{number}" for number in range(NODES)}
        config = {
            "global": {"scrape_interval": f"{SCRAPE_SECONDS}s", "scrape_timeout": f"{SCRAPE_SECONDS}s"},
            "scrape_configs": [
                _job("node", address, nodes),
                _job("cluster", address, {"cluster": "/cluster"}),
            ],
        }
        with Prometheus(folder, config, rule_files=[rule_file]) as prometheus:
            yield prometheus
