"""How soon the guard's taint and cordon follow their causes, and how far a burst outruns a taint."""

import random
import statistics
import time

from tests.lab.processes import wait_for
from tools.bench.guard_fleet import GPU_GIB, INTERVAL, GuardedFleet
from tools.bench.measure import report

NODES, SESSION_GIB, LOGINS = 20, 4, 8
SETTINGS = {
    "placement": {"session_vram": f"{SESSION_GIB}Gi", "clear_after": "1s"},
    "faults": {"max_cordoned": 1},
}


def seconds_until(condition):
    began = time.monotonic()
    while not condition():
        time.sleep(0.02)
    return time.monotonic() - began


def report_delays(what, delays):
    report(f"{what}, median of {len(delays)}", statistics.median(delays), "s")
    report(f"{what}, longest", max(delays), "s", most=5)


def burst(fleet, pause, tag):
    """Return how many logins overfill a node that has room for one, and that the scheduler prefers."""
    (card,) = fleet.cards["gpu-00"]
    card.host_gib = GPU_GIB - 1.8 * SESSION_GIB
    wait_for(lambda: not fleet.taints("gpu-00"))
    time.sleep(2 * INTERVAL)
    term = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["gpu-00"]}]}
    preferred = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": term}]}
    keys = [f"{tag}x{number}" for number in range(LOGINS)]
    for key in keys:
        fleet.log_in("desk", key, SESSION_GIB, spec={"affinity": {"nodeAffinity": preferred}})
        time.sleep(pause)
    time.sleep(2)
    extra = len(card.sessions) - 1
    for key in keys:
        fleet.log_out("desk", key)
    wait_for(lambda: not card.sessions)
    return extra


def run(folder):
    chance = random.Random(1)
    with GuardedFleet(folder, NODES, 1) as fleet, fleet.guard(SETTINGS):
        delays = []
        for name, (card,) in fleet.cards.items():
            time.sleep(chance.uniform(0, INTERVAL))
            card.host_gib = 0.91 * GPU_GIB
            delays.append(seconds_until(lambda name=name: fleet.taints(name)))
            card.host_gib = 0
        report_delays("a GPU fills, until its taint", delays)

        for number, pause in enumerate((0, 0.1, 0.5)):
            extras = [burst(fleet, pause, f"b{number}r{repeat}") for repeat in range(5)]
            report(f"of {LOGINS} logins {pause:g} s apart, the most past a taint", max(extras), "sessions")

        delays = []
        for name in list(fleet.cards)[:10]:
            time.sleep(chance.uniform(0, INTERVAL))
            fleet.fail(name, 79)
            delays.append(
                seconds_until(lambda name=name: fleet.cluster.node(name)["spec"].get("unschedulable"))
            )
        report_delays("a GPU is lost, until its cordon", delays)
