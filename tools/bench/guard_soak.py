"""Part of `make soak`: churn sessions under the guard, and then count what it writes to a quiet fleet."""

import os
import random
import sys
import tempfile
import time
from collections import Counter, deque
from pathlib import Path

from tests.lab.gateway import Gateway
from tests.lab.processes import wait_for
from tools.bench.guard_fleet import GuardedFleet
from tools.bench.measure import cores_during, pss_mib

NODES, AT_ONCE, CHECKPOINTS, QUIET_SECONDS = 20, 110, 5, 120
ALLOWED_GROWTH = 1.05


def churn(fleet, running, numbers, chance):
    for number in numbers:
        running.append((f"w{number}", f"s{number}"))
        fleet.log_in(*running[-1], chance.uniform(1, 6))
        if len(running) > AT_ONCE:
            fleet.log_out(*running.popleft())
        time.sleep(0.04)


def writes(gateway):
    """Return the writes since the last call, by resource."""
    requests = [gateway.server.requests.pop() for _ in range(len(gateway.server.requests))]
    paths = (request.path for request in requests if request.method != "GET")
    return Counter(
        "leases" if "/leases" in path else "nodes" if "/nodes" in path else "other" for path in paths
    )


def main(sessions):
    running, chance, sizes = deque(), random.Random(1), []
    with (
        tempfile.TemporaryDirectory() as name,
        GuardedFleet(folder := Path(name), NODES, 1) as fleet,
        Gateway(fleet.cluster, folder) as gateway,
        fleet.guard(kubeconfig=gateway.kubeconfig, env=os.environ | {"XDG_CONFIG_HOME": name}) as guard,
    ):
        each = sessions // CHECKPOINTS
        for start in range(0, sessions, each):
            churn(fleet, running, range(start, start + each), chance)
            sizes.append(pss_mib(guard.pid))
            print(
                f"{start + each:>6} sessions: {sizes[-1]:.1f} MiB, writes {dict(writes(gateway))}", flush=True
            )
        while len(running) > NODES:
            fleet.log_out(*running.popleft())
        wait_for(lambda: not any(map(fleet.taints, fleet.cards)), timeout=120)
        time.sleep(5)
        writes(gateway)
        cores = cores_during(guard.pid, lambda: time.sleep(QUIET_SECONDS))
        quiet = writes(gateway)
    print(f"A quiet fleet for {QUIET_SECONDS} s: {cores:.3f} cores, writes {dict(quiet)}")
    if sizes[-1] > ALLOWED_GROWTH * sizes[0] or set(quiet) != {"leases"}:
        sys.exit("The guard's memory has grown, or it has written more than its Lease.")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 10_000)
