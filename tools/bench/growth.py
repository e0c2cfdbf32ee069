"""Ten times the input should cost at most ten times the time and memory."""

import json
import os
import subprocess
import time
import tracemalloc

from gputop.model.settings import Settings
from gputop.node.attribution.usage_tracker import UsageTracker
from gputop_exporter.metrics_writer import MetricsWriter
from gputop_exporter.node_metrics import write_node
from tests.lab.exporter import BIN
from tools.bench import fleet
from tools.bench.measure import report, seconds


def _ledger(pods):
    inputs = fleet.readings([f"desk-{number}" for number in range(pods)], 8)

    def rounds():
        tracker = UsageTracker("n", Settings())
        for step in range(50):
            page = MetricsWriter()
            write_node(page, tracker.account(inputs, step, time.time()), tracker.counters)
            page.render()

    took = min(seconds(rounds) for _ in range(3))
    tracemalloc.start()
    rounds()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return took, peak


def _status(folder, nodes):
    with (folder / "objects.json").open("w") as file:
        for number in range(nodes):
            for item in (
                fleet.node(number),
                *(fleet.pod(number, place) for place in range(fleet.PODS_A_NODE)),
            ):
                file.write(json.dumps(item) + "\n")
    child = subprocess.Popen(
        [BIN / "gputop", "status", "-o", "json", "--objects", folder / "objects.json"],
        stdout=subprocess.DEVNULL,
    )
    _, code, usage = os.wait4(child.pid, 0)
    assert code == 0
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss


def run(folder):
    pairs = {
        "64 to 640 processes, each its own pod": (_ledger(64), _ledger(640)),
        "500 to 5,000 nodes, ten pods each": (_status(folder, 500), _status(folder, 5000)),
    }
    for what, (small, large) in pairs.items():
        report(f"{what}: time", large[0] / small[0], "times", most=10)
        report(f"{what}: memory", large[1] / small[1], "times", most=10)
