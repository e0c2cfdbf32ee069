"""Rebalance plans on Alibaba's cluster-trace-gpu-v2023, from the folder of CSV files that TRACE names.

The trace has requests alone. A card is 20 slices; pods are placed with a fixed seed, and 30 % are removed.
"""

import csv
import math
import os
import random
from pathlib import Path

from tests.plan import fleets
from tools.bench.measure import report, seconds

REPLICAS = 20


def _rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def placed(folder):
    chance = random.Random(1)
    nodes = _rows(folder / "openb_node_list_gpu_node.csv")
    free = [[int(row["gpu"]) * REPLICAS, int(row["cpu_milli"])] for row in nodes]
    tenants = [[] for _ in nodes]
    for row in _rows(folder / "openb_pod_list_gpushare100.csv"):
        slices, cpu = (
            math.ceil(int(row["num_gpu"]) * int(row["gpu_milli"]) * REPLICAS / 1000),
            int(row["cpu_milli"]),
        )
        fitting = [at for at, room in enumerate(free) if room[0] >= slices and room[1] >= cpu]
        if fitting:
            at = chance.choice(fitting)
            free[at] = [free[at][0] - slices, free[at][1] - cpu]
            if chance.random() >= 0.3:
                tenants[at].append(fleets.pod(row["name"], None, card=None, slices=slices, cpu=f"{cpu}m"))
    return [
        fleets.node(
            row["sn"],
            its,
            cards=int(row["gpu"]),
            replicas=REPLICAS,
            cpu=row["cpu_milli"] + "m",
            snapshot=None,
        )
        for row, its in zip(nodes, tenants, strict=True)
    ]


def run(_folder):
    trace = Path(os.environ.get("TRACE") or "no trace")
    if not trace.is_dir():
        print("  skipped: give the trace's folder as TRACE")
        return
    for strategy in ("spread", "pack"):
        fleet, plans = fleets.fleet(*placed(trace)), []
        took = seconds(lambda: plans.append(fleets.rebalance(fleet, strategy=strategy, by="slices")))  # noqa: B023
        report(f"{strategy}: {len(fleet.nodes)} nodes, {len(plans[0].moves)} moves", took, "s", most=2)
