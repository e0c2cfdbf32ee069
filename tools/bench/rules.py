"""One pass of all the Prometheus rules, over 1,000 simulated nodes with 2 GPUs and 10 pods each.

RULES may name a second folder of rule files. Its passes alternate with ours, and it is shown as the peer.
"""

import os
import signal
import statistics
import time
from collections import Counter
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import yaml

from tests.lab.processes import wait_for
from tools.bench.measure import cores_during, cpu_seconds, pss_mib, report
from tools.bench.rules_fleet import NODES, SCRAPE_SECONDS, scraped_fleet

OURS = Path(__file__).parents[2] / "alerts/rules"
HISTORY_SECONDS = 120
INTERVAL_SECONDS = 15
PASSES = 5
SLOWEST = 8


class Pass(NamedTuple):
    """What one evaluation of every rule took."""

    seconds: float
    cpu_seconds: float
    seconds_by_rule: Counter


def _as_one_group(rules_folder):
    """Groups run side by side. In one group the rules run in turn, so none is timed while another runs."""
    files = sorted(rules_folder.glob("*.yml"), key=lambda path: path.name != "recording.yml")
    groups = [group for path in files for group in yaml.safe_load(path.read_text())["groups"]]
    if not groups:
        raise SystemExit(f"{rules_folder} has no rule files")
    rules = [rule for group in groups for rule in group["rules"]]
    return yaml.safe_dump({"groups": [{"name": "all", "interval": f"{INTERVAL_SECONDS}s", "rules": rules}]})


def _next_pass(prometheus, rule_file, rules, scraping_cores):
    """Load the rules, and wait until Prometheus has evaluated them."""
    pid = prometheus.process.pid
    rule_file.write_text(rules)
    os.kill(pid, signal.SIGHUP)
    time.sleep(2)
    began, cpu = time.time(), cpu_seconds(pid)

    def evaluated():
        time.sleep(0.5)
        for group in prometheus.client.get("/api/v1/rules").json()["data"]["groups"]:
            if datetime.fromisoformat(group["lastEvaluation"]).timestamp() > began:
                return group
        return None

    group = wait_for(evaluated, 300)
    cpu = cpu_seconds(pid) - cpu - scraping_cores * (time.time() - began)
    seconds_by_rule = Counter()
    for rule in group["rules"]:
        if rule["health"] != "ok":
            raise SystemExit(f"{rule['name']} failed: {rule.get('lastError')}")
        seconds_by_rule[rule["name"]] += rule["evaluationTime"]
    return Pass(group["evaluationTime"], cpu, seconds_by_rule)


def _report(ours, theirs):
    def line(what, figure, unit, **goal):
        peer = statistics.median(map(figure, theirs)) if theirs else 0
        report(what, statistics.median(map(figure, ours)), unit, peer=peer or None, **goal)

    line(f"one pass, median of {PASSES}", lambda one: one.seconds, "s", most=3)
    line("its CPU, beyond that of scraping", lambda one: one.cpu_seconds, "s")
    for name, _ in sum((one.seconds_by_rule for one in ours), Counter()).most_common(SLOWEST):
        line(name, lambda one, name=name: 1000 * one.seconds_by_rule[name], "ms")


def run(folder):
    ours = _as_one_group(OURS)
    theirs = _as_one_group(Path(other)) if (other := os.environ.get("RULES")) else None
    rule_file = folder / "rules.yml"
    rule_file.write_text("groups: []")
    with scraped_fleet(folder, rule_file) as prometheus:
        wait_for(lambda: time.sleep(5) or prometheus.values("sum(up)") == {(): NODES + 1}, 300)
        time.sleep(HISTORY_SECONDS - 2 * SCRAPE_SECONDS)
        scraping_cores = cores_during(prometheus.process.pid, lambda: time.sleep(2 * SCRAPE_SECONDS))
        report("series scraped", prometheus.values("sum(scrape_samples_scraped)")[()] / 1000, "thousand")

        def measure(rules):
            return _next_pass(prometheus, rule_file, rules, scraping_cores)

        measure(ours)  # The first pass creates the recorded series.
        our_passes, their_passes = [], []
        for _ in range(PASSES):
            if theirs:
                their_passes.append(measure(theirs))
            our_passes.append(measure(ours))
        _report(our_passes, their_passes)
        report("Prometheus: memory (PSS)", pss_mib(prometheus.process.pid), "MiB")
