"""gputop-exporter beside nvitop-exporter: 8 cards, 64 pods, a reading a second and a scrape every 5 s."""

import statistics
import subprocess
import sys
import time
from contextlib import ExitStack

import httpx

from tests.lab.controlplane import ControlPlane
from tests.lab.exporter import GpuNode, samples
from tests.lab.nvml import Card, Session
from tests.lab.processes import Process, free_port
from tests.lab.tools import CACHE
from tools.bench.measure import cores_during, pss_mib, report, seconds

SCRAPES = 12


def nvitop_exporter():
    home = CACHE / "nvitop-exporter"
    if not (home / "bin/nvitop-exporter").exists():
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        subprocess.run(
            [home / "bin/pip", "install", "nvitop-exporter==1.7.*"], check=True, capture_output=True
        )
    return home / "bin/nvitop-exporter"


def _cost(server, url):
    times = []
    with httpx.Client(trust_env=False) as client:
        server.wait_until(lambda: client.get(url).is_success)
        time.sleep(5)

        def scrape():
            for _ in range(SCRAPES):
                times.append(seconds(lambda: client.get(url).raise_for_status()))
                time.sleep(5)

        return 1000 * cores_during(server.pid, scrape), 1000 * statistics.median(times), pss_mib(server.pid)


def run(folder):
    with ExitStack() as stack:
        plane = ControlPlane(folder)
        stack.callback(plane.stop)
        plane.start()
        node = stack.enter_context(
            GpuNode(folder, "gpu-1", plane, cards=[Card() for _ in range(8)], slices=8)
        )
        # nvitop looks each pid up in the real /proc.
        node.pids = (stack.enter_context(Process(["sleep", "1000"], folder / "log")).pid for _ in range(64))
        for number in range(64):
            node.run(
                f"vdi/desk-{number}",
                card=number // 8,
                slices=[number % 8],
                memory_mib=2000,
                sm=10,
                encoder=5,
                sessions=[Session()],
            )
        port = free_port()
        command = [
            nvitop_exporter(),
            "--bind-address",
            "127.0.0.1",
            "--port",
            port,
            "--interval",
            "1",
            "--hostname",
            "gpu-1",
        ]
        with Process(command, folder / "nvitop.log", env=node.driver.env) as server:
            peer = _cost(server, f"http://127.0.0.1:{port}/metrics")
        exporter = node.start("--interval", "1")
        ours = _cost(exporter, exporter.url + "/metrics")
        found = samples(exporter.page())
    report("CPU, children included", ours[0], "millicores", peer=peer[0], most_ratio=0.2)
    report("scrape, median", ours[1], "ms", peer=peer[1], most_ratio=0.5)
    report("memory (PSS), children included", ours[2], "MiB", peer=peer[2], most=95)
    of_pods = sum("pod" in one.labels for one in found)
    report("series for each streaming pod with one slice", of_pods / 64, "")
    report(
        "series for each card",
        (sum("uuid" in one.labels and "pod" not in one.labels for one in found)) / 8,
        "",
    )
