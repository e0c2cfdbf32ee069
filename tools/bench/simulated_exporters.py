"""Every node's exporter at once: `python -m tools.bench.simulated_exporters PORT`. It is simulated."""

import re
import sys

import msgspec
from aiohttp import web

from gputop_exporter.metrics_writer import MetricsWriter
from gputop_exporter.node_metrics import write_node
from tools.bench.fleet import node_name, sample_node

snapshot, counters = sample_node()
page = MetricsWriter()
write_node(page, snapshot, counters)
# The generated pods have other UIDs in the API server, so the readings join them by name.
METRICS = re.sub(rb',uid="[^"]*"', b"", page.render())
SNAPSHOT = re.sub(rb'"uid":"[^"]*"', b'"uid":null', msgspec.json.encode(snapshot))


def of_node(template, number):
    return web.Response(
        body=template.replace(b"NODE", node_name(number).encode()).replace(b"NUMBER", b"%d" % number)
    )


async def metrics(request):
    return of_node(METRICS, int(request.query["node"]))


async def any_snapshot(request):
    return of_node(SNAPSHOT, 0)


if __name__ == "__main__":
    app = web.Application()
    app.add_routes([web.get("/metrics", metrics), web.get("/snapshot", any_snapshot)])
    web.run_app(app, port=int(sys.argv[1]), access_log=None)
