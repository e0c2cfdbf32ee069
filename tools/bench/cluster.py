"""The screen and `status` on 1,000 nodes and 10,000 pods of a real API server, beside k9s and kubectl."""

import random
import re
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from tests.lab import netns
from tests.lab.controlplane import ControlPlane
from tests.lab.exporter import BIN
from tests.lab.processes import Process, wait_for
from tests.lab.prometheus import Prometheus
from tests.lab.standins import MANUAL
from tests.lab.tools import tool
from tools.bench import fleet
from tools.bench.measure import command_seconds, cores_during, pss_mib, report
from tools.bench.terminal import Terminal

NODES = 1000
STEADY_SECONDS = 40
FIRST = fleet.node_name(0).encode()
_ESCAPE = re.compile(rb"\x1b\[[0-9;?]*[A-Za-z]|\x1b\(B")


def _create(plane, pods):
    def create(pod):
        path = f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods"
        plane.request("POST", path, pod)
        plane.request("PATCH", f"{path}/{pod['metadata']['name']}/status", {"status": pod["status"]})

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(create, pods))


@contextmanager
def populated(folder):
    netns.create()
    with netns.inside():
        plane = ControlPlane(folder, in_netns=True)
        try:
            plane.start()
            plane.add_namespace("ns")
            for number in range(NODES):
                plane.request("POST", "/api/v1/nodes", fleet.node(number))
            _create(
                plane,
                (fleet.pod(number, place) for number in range(NODES) for place in range(fleet.PODS_A_NODE)),
            )
            yield plane
        finally:
            plane.stop()


def _watch(command, complete, env=None):
    """First rows, complete, then CPU and memory while it is left open."""
    with Terminal(command, env) as screen:
        first = screen.until(lambda output: FIRST in output)
        done = screen.until(complete)
        screen.idle(5)
        return (
            first,
            done,
            100 * cores_during(screen.pid, lambda: screen.idle(STEADY_SECONDS)),
            pss_mib(screen.pid),
        )


def beside_peers(plane):
    flags = ["--kubeconfig", plane.kubeconfig]
    home = {
        name: str(plane.folder / "k9s")
        for name in ("K9S_CONFIG_DIR", "K9S_LOGS_DIR", "XDG_CACHE_HOME", "HOME")
    }
    (plane.folder / "k9s").mkdir()
    (plane.folder / "k9s/config.yaml").write_text("k9s: {skipLatestRevCheck: true}")

    def pod_counts(output):
        return (
            len(re.findall(rb"(?<![\w.:-])%d(?![\w.:-])" % fleet.PODS_A_NODE, _ESCAPE.sub(b" ", output)))
            >= 30
        )

    peer = _watch([tool("k9s"), *flags, "--command", "nodes", "--splashless"], pod_counts, home)
    ours = _watch([BIN / "gputop", *flags], lambda output: b"10/16" in output)
    for what, unit, ratio, mine, theirs in zip(
        ("first rows", "complete", "CPU when open", "memory (PSS)"),
        ("s", "s", "% of a core", "MiB"),
        (1.5, 0.25, 0.05, 0.25),
        ours,
        peer,
        strict=True,
    ):
        report(f"screen beside k9s: {what}", mine, unit, peer=theirs, most_ratio=ratio)
    kubectl = command_seconds(
        [
            tool("kubectl"),
            *flags,
            "--cache-dir",
            plane.folder / "cache",
            "get",
            "nodes,pods",
            "-A",
            "-o",
            "json",
        ]
    )
    report(
        "status -o json beside kubectl",
        command_seconds([BIN / "gputop", "status", "-o", "json", *flags]),
        "s",
        peer=kubectl,
        most_ratio=0.25,
    )


def _requests(plane):
    """Those for pods and nodes; the API server's own are for other things."""
    lines = plane.kubectl("get", "--raw", "/metrics").splitlines()
    counted = (
        line
        for line in lines
        if line.startswith("apiserver_request_total{") and re.search('resource="(pods|nodes)"', line)
    )
    return sum(float(line.rpartition(" ")[2]) for line in counted)


def report_key_latency(screen, what):
    """Move down 400 nodes, at random moments."""
    pauses, answers = random.Random(1), []
    for number in range(1, 401):
        screen.idle(pauses.uniform(0.03, 0.2))
        answers.append(screen.answer_seconds("j", f"{fleet.node_name(number)} · GPU 0".encode()))
    report(f"{what}: key to picture, median", 1000 * statistics.median(answers), "ms")
    report(f"{what}: key to picture, p99", 1000 * statistics.quantiles(answers, n=100)[98], "ms", most=50)


def _live(plane, what, flags, complete):
    with Terminal([BIN / "gputop", "--kubeconfig", plane.kubeconfig, *flags]) as screen:
        report(f"{what}: every node read", screen.until(lambda output: complete in output), "s")
        screen.idle(12)
        before, began = _requests(plane), time.monotonic()
        cores = cores_during(screen.pid, lambda: screen.idle(STEADY_SECONDS))
        report(
            f"{what}: requests to the API server",
            (_requests(plane) - before) / (time.monotonic() - began),
            "a second",
            most=20.5,
        )
        report_key_latency(screen, what)
        report(f"{what}: CPU", 100 * cores, "% of a core", most=25)
        report(f"{what}: memory (PSS)", pss_mib(screen.pid), "MiB")


def with_readings(plane):
    def exporter(number):
        meta = {"name": f"exporter-{number}", "namespace": "ns", "annotations": {MANUAL: "true"}}
        container = {"name": "main", "image": "none", "ports": [{"name": "gputop", "containerPort": 9450}]}
        spec = {"nodeName": fleet.node_name(number), "containers": [container]}
        return {"metadata": meta, "spec": spec, "status": {"phase": "Running", "podIP": "192.0.2.10"}}

    _create(plane, map(exporter, range(NODES)))
    with Process(
        [sys.executable, "-m", "tools.bench.simulated_exporters", 9450], plane.folder / "exporters.log"
    ):
        _live(plane, "exporters", [], b"exporters 1000 of 1000")
        groups = [
            {
                "targets": ["127.0.0.1:9450"],
                "labels": {"__param_node": str(n), "instance": fleet.node_name(n)},
            }
            for n in range(NODES)
        ]
        config = {
            "global": {"scrape_interval": "30s"},
            "scrape_configs": [{"job_name": "gputop", "honor_labels": True, "static_configs": groups}],
        }
        with Prometheus(plane.folder, config) as prometheus:
            wait_for(lambda: time.sleep(5) or prometheus.values("sum(up)") == {(): NODES}, 300)
            cores = cores_during(prometheus.process.pid, lambda: time.sleep(60))
            report(
                "Prometheus: series", prometheus.values("sum(scrape_samples_scraped)")[()] / 1000, "thousand"
            )
            report("Prometheus: CPU, scraping every 30 s", 100 * cores, "% of a core")
            report("Prometheus: memory (PSS)", pss_mib(prometheus.process.pid), "MiB")
            _live(plane, "prometheus", ["--prometheus", prometheus.url], b"prometheus 1000 of 1000")


def run(folder):
    with populated(folder) as plane:
        beside_peers(plane)
        with_readings(plane)
