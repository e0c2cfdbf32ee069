"""Grafana's transformations of the Pods table, for simulated pods of which none is idle or encodes."""

import statistics

from tests.grafana.tables import draw, without_placeholder
from tests.grafana.test_queries import TABLES, fill
from tests.lab.mock import serve
from tests.lab.processes import wait_for
from tests.lab.prometheus import Prometheus
from tools.bench.measure import report

SIZES = (1000, 4000)
_READINGS = {
    "memory_used_bytes": 2**30,
    "memory_budget_bytes": 2**31,
    "utilization_ratio": 0.1,
    "slices": 1,
    "idle": 0,
    "quiet_seconds": 0,
}


def _page():
    """A cluster of each size, named after it."""
    return "".join(
        f'gputop_pod_gpu_{name}{{cluster="{pods}",node="gpu-{i // 10}",gpu="{i % 2}",'
        f'namespace="team-{i % 20}",pod="desk-{i}"}} {value}\n'
        for name, value in _READINGS.items()
        for pods in SIZES
        for i in range(pods)
    ).encode()


def _median_ms(table, results, pods):
    drawn = draw([(table, results)] * 5)
    assert len(drawn[0]["rows"]) == pods
    return 1000 * statistics.median(one["seconds"] for one in drawn)


def run(folder):
    table = next(table for table in TABLES if table["title"] == "Pods")
    page = _page()
    config = {"global": {"scrape_interval": "5s"}}
    with (
        serve(lambda request: page) as exporter,
        Prometheus(folder, config, targets=[exporter.address]) as store,
    ):
        now = wait_for(lambda: store.query("up == 1"))[0]["value"][0]
        results = {
            pods: [store.query(fill(target["expr"], cluster=str(pods)), now) for target in table["targets"]]
            for pods in SIZES
        }
    for pods, found in results.items():
        report(f"{pods:,} pods", _median_ms(table, found, pods), "ms")
        bare = [without_placeholder(result) for result in found]
        report(f"{pods:,} pods, without the placeholder series", _median_ms(table, bare, pods), "ms")
