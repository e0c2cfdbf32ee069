"""The installed commands, and a whole simulated GPU node with the real exporter on it.

with GpuNode(tmp_path, "gpu-1", cluster) as node:        # one A10, cut into 4 slices
    node.run("vdi/desk-0", slices=[0], memory_mib=2048, sm=30)
    node.start()
    node.exporter.expect("gputop_pod_gpu_memory_used_bytes", "pod", {"desk-0": 2048 * MIB})
"""

import itertools
import json
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import httpx
from prometheus_client.parser import text_string_to_metric_families

from tests.lab.kubelet import Kubelet, holding, replicas
from tests.lab.nvml import Card, Driver, card_uuid
from tests.lab.nvml import Process as GpuProcess
from tests.lab.proc import ProcTree
from tests.lab.processes import Process, free_port, wait_for

BIN = Path(sys.executable).parent


def run(command, *arguments, env=None, **options):
    return subprocess.run(
        [BIN / command, *map(str, arguments)],
        capture_output=True,
        text=True,
        env=os.environ | (env or {}),
        timeout=120,
        **{"stdin": subprocess.DEVNULL} | options,
    )


def status(*arguments, env=None):
    done = run("gputop", "status", "-o", "json", *arguments, env=env)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def samples(page):
    return [sample for family in text_string_to_metric_families(page) for sample in family.samples]


def values(page, name, *labels):
    """`values(page, "gputop_gpu_up", "gpu")` is `{"0": 1.0}`; with several labels the keys are tuples."""
    found = [
        (tuple(one.labels.get(key, "") for key in labels), one.value)
        for one in samples(page)
        if one.name == name
    ]
    assert len(dict(found)) == len(found), f"{labels} do not tell the series of {name} apart"
    return {key[0] if len(key) == 1 else key: value for key, value in found}


class Exporter(Process):
    def __init__(self, tmp_path, *arguments, env=None, host="127.0.0.1", port=None):
        self.port = port or free_port()
        self.address = f"{host}:{self.port}"
        self.url = f"http://{self.address}"
        command = [BIN / "gputop-exporter", "--listen", self.address, "--interval", "0.2", *arguments]
        super().__init__(command, tmp_path / f"exporter-{self.address}.log", env=env)
        self._client = httpx.Client(
            base_url=self.url, timeout=30, trust_env=False, headers={"Connection": "close"}
        )
        self.wait_until(lambda: self.get("/readyz").is_success)

    def get(self, path):
        return self._client.get(path)

    def children(self):
        listed = subprocess.run(["pgrep", "-P", str(self.pid)], capture_output=True, text=True)
        return [int(pid) for pid in listed.stdout.split()]

    def page(self):
        return self.get("/metrics").text

    def snapshot(self):
        return self.get("/snapshot").json()

    def values(self, name, *labels):
        return values(self.page(), name, *labels)

    def expect(self, name, labels, wanted):
        """Wait until the metric has exactly these series. `labels` has blanks between the names."""

        def holds():
            assert self.values(name, *labels.split()) == wanted
            return True

        wait_for(holds, what=name)


class GpuNode(ExitStack):
    """The stand-in driver, kubelet and /proc, kept in step with the pods of a real API server."""

    def __init__(self, tmp_path, name, cluster, *, cards=None, slices=4):
        super().__init__()
        self.name, self.cluster, self.folder = name, cluster, tmp_path / name
        self.cards = cards or [Card()]
        for index, card in enumerate(self.cards):
            card.uuid = card.uuid or card_uuid(index)
        self.driver, self.proc = Driver(self.folder), ProcTree(self.folder / "proc")
        self.kubelet = self.enter_context(Kubelet())
        self.holdings = []
        self.running = {}
        self.allocatable = {
            "nvidia.com/gpu": [one for card in self.cards for one in replicas(card.uuid, slices)]
        }
        self.pids = itertools.count(100)
        cluster.add_node(name, gpus=slices * len(self.cards))
        self.apply()

    def run(self, key, *, card=0, slices=(), pod=None, **process):
        """A pod that holds these replicas, with one process if any of its figures is given."""
        namespace, name = key.split("/")
        made = self.cluster.add_pod(name, self.name, namespace=namespace, gpus=len(slices), **(pod or {}))
        self.holdings += [holding(key, f"{self.cards[card].uuid}::{number}") for number in slices]
        if process:
            process = GpuProcess(next(self.pids), **process)
            self.proc.add(
                process.pid, made["metadata"]["uid"], made["status"]["containerStatuses"][0]["containerID"]
            )
            self.cards[card].processes.append(process)
        self.running[key] = made["metadata"]["uid"], process
        self.apply()
        return process

    def apply(self, **driver):
        """Call it after changing `cards`, a process, `holdings` or `allocatable`."""
        self.driver.set(self.cards, **driver)
        self.kubelet.set(self.holdings, self.allocatable)

    def start(self, *arguments, env=None, **where):
        flags = [
            "--node-name",
            self.name,
            "--kubeconfig",
            self.cluster.kubeconfig,
            "--proc-root",
            self.proc.root,
        ]
        flags += ["--pod-resources", self.kubelet.socket_path, *arguments]
        self.exporter = self.enter_context(
            Exporter(self.folder, *flags, env=self.driver.env | (env or {}), **where)
        )
        return self.exporter
