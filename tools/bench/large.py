"""Commands, the TUI, the cluster exporter and the guard on 5,000 nodes and 100,000 pods of a stand-in."""

import json
import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager

import httpx

from tests.lab.exporter import BIN
from tests.lab.processes import Process, free_port, wait_for
from tests.lab.prometheus import Prometheus
from tools.bench import fleet
from tools.bench.cluster import report_key_latency
from tools.bench.measure import cores_during, cpu_seconds, peak_mib, report
from tools.bench.terminal import Terminal

NODES = 5000
POD_EVENTS = 200
SCRAPE_SECONDS = 60
DRAIN = ("drain", "-l", "pool=p0", "--dry-run", "--delete-emptydir-data", "--ignore-daemonsets")


class StandIn:
    """A running `large_cluster`."""

    def __init__(self, folder, nodes):
        self.folder, self.nodes = folder, nodes
        self.url = json.loads((folder / "kubeconfig").read_text())["clusters"][0]["cluster"]["server"]
        self.flags = ["--kubeconfig", folder / "kubeconfig"]

    def configure(self, **params):
        httpx.post(f"{self.url}/bench", params=params, trust_env=False).raise_for_status()

    @contextmanager
    def churning(self):
        self.configure(events=POD_EVENTS)
        try:
            yield
        finally:
            self.configure(events=0)

    @contextmanager
    def scraped(self):
        """Run a real Prometheus that scrapes every node, behind the cluster's Service."""
        groups = [
            {
                "targets": [self.url.removeprefix("http://")],
                "labels": {"__param_node": str(n), "instance": name},
            }
            for n, name in enumerate(map(fleet.node_name, range(self.nodes)))
        ]
        job = {"job_name": "gputop", "honor_labels": True, "static_configs": groups}
        config = {"global": {"scrape_interval": f"{SCRAPE_SECONDS}s"}, "scrape_configs": [job]}
        with Prometheus(self.folder, config) as prometheus:
            wait_for(lambda: time.sleep(5) or prometheus.values("sum(up)") == {(): self.nodes}, 400)
            self.configure(prometheus=prometheus.url)
            yield


@contextmanager
def stand_in(folder, nodes):
    folder = folder / str(nodes)
    folder.mkdir()
    with Process([sys.executable, "-m", "tools.bench.large_cluster", nodes, folder], folder / "log"):
        wait_for((folder / "kubeconfig").exists, 120)
        yield StandIn(folder, nodes)


def _cost(cluster, *arguments):
    """The CPU seconds and the peak MiB of a command."""
    child = subprocess.Popen(
        [BIN / "gputop", *arguments, *cluster.flags], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, code, usage = os.wait4(child.pid, 0)
    assert code == 0, arguments
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def commands(small, large):
    """No exporter answers, so that these are the costs of the objects alone."""
    for cluster in (small, large):
        cluster.configure(exporters=0)
    status, memory = _cost(large, "status", "-o", "json")
    report("status -o json, no readings: CPU", status, "s")
    report("status -o json, no readings: memory", memory, "MiB", most=300)
    drain, memory = _cost(large, *DRAIN)
    report("drain of a tenth, beside status: CPU", drain, "s", peer=status, most_ratio=3)
    report(
        "drain of a tenth, beside a tenth the fleet: CPU",
        drain,
        "s",
        peer=_cost(small, *DRAIN)[0],
        most_ratio=12,
    )
    report("drain of a tenth: memory", memory, "MiB")
    for cluster in (small, large):
        cluster.configure(exporters=1)


def cluster_exporter(cluster):
    address = f"127.0.0.1:{free_port()}"
    command = [BIN / "gputop-exporter", "--role", "cluster", "--listen", address, *cluster.flags]
    with (
        Process(command, cluster.folder / "exporter.log") as exporter,
        httpx.Client(base_url=f"http://{address}", trust_env=False, timeout=60) as client,
    ):

        def scrape_seconds(pause):
            """The mean CPU time while a scrape is answered, with gzip as Prometheus asks for."""
            total = 0
            for _ in range(4):
                time.sleep(pause)
                before = cpu_seconds(exporter.pid)
                client.get("/metrics").raise_for_status()
                total += cpu_seconds(exporter.pid) - before
            return total / 4

        exporter.wait_until(lambda: client.get("/readyz").is_success)
        wait_for(lambda: time.sleep(3) or b"gputop_node_info" in client.get("/metrics").content, 120)
        report("cluster exporter: a scrape", scrape_seconds(3), "s of CPU", most=0.2)
        report(
            "cluster exporter: CPU between scrapes",
            100 * cores_during(exporter.pid, lambda: time.sleep(10)),
            "% of a core",
        )
        with cluster.churning():
            report(
                f"cluster exporter: the same after {15 * POD_EVENTS:,} pod events",
                scrape_seconds(15),
                "s of CPU",
            )
        report("cluster exporter: memory", peak_mib(exporter.pid), "MiB", most=200)


def guard(cluster):
    command = [BIN / "gputop", "guard", "--direct", "--act", "placement,faults,budgets,pressure,idle"]
    log = cluster.folder / "guard.log"
    with Process([*command, *cluster.flags], log) as process:
        began = time.monotonic()
        wait_for(lambda: "This guard leads." in log.read_text(), 300)
        report("guard: until it has read every node and leads", time.monotonic() - began, "s")
        time.sleep(10)
        report("guard: CPU", 100 * cores_during(process.pid, lambda: time.sleep(60)), "% of a core", most=25)
        with cluster.churning():
            cores = cores_during(process.pid, lambda: time.sleep(30))
        report(f"guard: CPU with {POD_EVENTS} pod events a second", 100 * cores, "% of a core")
        report("guard: memory", peak_mib(process.pid), "MiB", most=300)


def tui(cluster, most_seconds):
    what, count = f"TUI, {cluster.nodes:,} nodes", cluster.nodes
    every_node = re.compile(rb"read %d nodes|of %d nodes" % (count, count))
    with Terminal([BIN / "gputop", *cluster.flags]) as screen:
        report(f"{what}: every node read", screen.until(every_node.search), "s", most=most_seconds)
        report(f"{what}: and every pod", screen.until(lambda output: b"of %d nodes" % count in output), "s")
        if count == NODES:
            with cluster.churning():
                screen.idle(12)
                report(f"{what}: CPU", 100 * cores_during(screen.pid, lambda: screen.idle(30)), "% of a core")
                report_key_latency(screen, what)
            report(f"{what}: memory", peak_mib(screen.pid), "MiB", most=300)


def run(folder):
    with stand_in(folder, NODES) as large:
        with stand_in(folder, NODES // 10) as small:
            commands(small, large)
        cluster_exporter(large)
        guard(large)
        with large.scraped():
            tui(large, 30)
            cpu, memory = _cost(large, "status", "-o", "json")
            report("status -o json, with readings: CPU", cpu, "s")
            report("status -o json, with readings: memory", memory, "MiB", most=300)
    with stand_in(folder, 1000) as cluster, cluster.scraped():
        tui(cluster, 10)
