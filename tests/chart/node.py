"""A GPU node for the installed exporter to read: a fake driver, kubelet and /proc, and real pods."""

import sys
from contextlib import contextmanager
from pathlib import Path

import httpx

from tests.lab import nvml, processes
from tests.lab.kubelet import Kubelet, holding, replicas
from tests.lab.proc import ProcTree

UUID = nvml.card_uuid(0)


@contextmanager
def exporter(folder, *args, address=None, env=None):
    """Run gputop-exporter, and yield its `HOST:PORT` once it is ready."""
    address = address or f"127.0.0.1:{processes.free_port()}"
    command = [Path(sys.executable).with_name("gputop-exporter"), *args, f"--listen={address}"]
    with processes.Process(command, folder / f"exporter-{address}.log", env=env) as process:
        process.wait_until(lambda: httpx.get(f"http://{address}/readyz", trust_env=False).is_success)
        yield address


class SharedGpu:
    """One A10 in four slices on `gpu-1`, of which vdi/desk-0 and vdi/desk-1 hold one each."""

    def __init__(self, folder, cluster, kubelet):
        self.driver, proc = nvml.Driver(folder), ProcTree(folder / "proc")
        cluster.add_node("gpu-1", gpus=4)
        for number in range(2):
            pod = cluster.add_pod(f"desk-{number}", node="gpu-1", namespace="vdi")
            proc.add(
                100 + number, pod["metadata"]["uid"], pod["status"]["containerStatuses"][0]["containerID"]
            )
        held = [holding(f"vdi/desk-{number}", f"{UUID}::{number}") for number in range(2)]
        kubelet.set(held, allocatable={"nvidia.com/gpu": replicas(UUID, 4)})
        self.flags = [f"--pod-resources={kubelet.socket_path}", f"--proc-root={proc.root}", "--interval=0.5"]
        self.env = self.driver.env | {"GPUTOP_NODE_NAME": "gpu-1"}
        self.use(1024, 2048)

    def use(self, *mib):
        self.driver.set([nvml.Card(processes=[nvml.Process(100 + i, size) for i, size in enumerate(mib)])])


@contextmanager
def shared_gpu(folder, cluster):
    with Kubelet() as kubelet:
        yield SharedGpu(folder, cluster, kubelet)
