"""Starts the parts of the lab in order, and stops them in reverse. The package's docstring has the usage."""

import os
from contextlib import ExitStack
from pathlib import Path

from tests.e2e.lab.cgroups import own_cgroups
from tests.e2e.lab.cluster import Cluster
from tests.e2e.lab.images import BUSYBOX
from tests.e2e.lab.node import Node
from tests.lab import netns
from tests.lab.controlplane import is_ready, pod_template
from tests.lab.kubelet import replicas
from tests.lab.nvml import Card, Driver, Process, card_uuid
from tests.lab.processes import wait_for
from tests.lab.tools import skip_if_quick, tool, unavailable


def require_suitable_machine():
    skip_if_quick("a real kubelet")
    own_cgroups()
    try:
        netns.create()
    except OSError as error:
        unavailable(f"the real node needs root, for namespaces of its own ({error})")


class Lab:
    """While it is entered, the thread that entered it is in the network namespace. One runs at a time."""

    def __init__(self, folder, builder, *, gpus=2, slices=4):
        self.folder = Path(folder)
        self.uuids = [card_uuid(index) for index in range(gpus)]
        self._builder = builder
        self._device_ids = [device for uuid in self.uuids for device in replicas(uuid, slices)]

    def __enter__(self):
        require_suitable_machine()
        self.driver = Driver(self.folder)
        self.use_vram({})
        parts = {"driver": self.driver, "device_ids": self._device_ids, "busybox": self._builder.busybox}
        with ExitStack() as stack:
            stack.enter_context(netns.inside())
            (self.folder / "cluster").mkdir()
            self.cluster = Cluster(self.folder / "cluster")
            stack.callback(self.cluster.stop)
            self.cluster.start()
            self.node = stack.enter_context(Node(self.folder / "node", self.cluster, **parts))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def variables(self):
        """The environment variables for a command that is to use this cluster."""
        programs = self.folder / "bin"
        if not programs.exists():
            programs.mkdir()
            for name in ("helm", "kubectl"):
                (programs / name).symlink_to(tool(name))
        folders = ("KUBECACHEDIR", "HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME")
        return {
            "KUBECONFIG": self.cluster.kubeconfig,
            "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}",
        } | {name: str(self.folder / name.lower()) for name in folders}

    def add_runtime_class(self):
        kind = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass"}
        self.cluster.apply(kind | {"metadata": {"name": "nvidia"}, "handler": "nvidia"})

    def run_pod(self, name, namespace="default", *, container=None, **template):
        """Takes the options of `pod_template`. `container` replaces fields of its container, `main`."""
        pod = {"apiVersion": "v1", "kind": "Pod"} | pod_template(**template)
        pod["metadata"] |= {"name": name, "namespace": namespace}
        pod["spec"]["containers"][0] |= {"image": BUSYBOX} | (container or {})
        pod["spec"].setdefault("nodeSelector", {"kubernetes.io/hostname": self.node.name})
        self.cluster.apply(pod)
        return wait_for(lambda: is_ready(held := self.cluster.pod(name, namespace)) and held, timeout=180)

    def gpu_of(self, pod, namespace="default"):
        """The UUID of the GPU whose slice the pod's first container got, or of the first of several."""
        environ = self.node.path(f"/proc/{self.node.pid_of(pod, namespace)}/environ").read_text()
        variables = dict(entry.split("=", 1) for entry in environ.split("\0") if entry)
        return variables["NVIDIA_VISIBLE_DEVICES"].partition(",")[0]

    def use_vram(self, mib_by_pod):
        """Replace the driver's scenario with one process for each `namespace/pod`, and nothing else."""
        cards = {uuid: Card() for uuid in self.uuids}
        for key, mib in mib_by_pod.items():
            namespace, pod = key.split("/")
            process = Process(self.node.pid_of(pod, namespace), memory_mib=mib)
            cards[self.gpu_of(pod, namespace)].processes.append(process)
        self.driver.set(list(cards.values()))
