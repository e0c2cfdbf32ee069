"""A real kubelet, containerd and runc, in mount, PID, cgroup, IPC and UTS namespaces of their own."""

import os
import subprocess
from contextlib import ExitStack
from pathlib import Path

from tests.e2e.lab.cgroups import node_cgroups
from tests.e2e.lab.cluster import NODE
from tests.e2e.lab.device_plugin import device_plugin
from tests.e2e.lab.images import BUSYBOX
from tests.e2e.lab.node_config import nri_switch, write_node_config
from tests.lab import netns
from tests.lab.controlplane import GPU
from tests.lab.processes import Process, wait_for
from tests.lab.tools import tool

TOOLKIT_READY = "/run/nvidia/validations/toolkit-ready"
_SYSTEM_PATH = ("/usr/sbin", "/usr/bin", "/sbin", "/bin")


class Node:
    """Ready, with its devices allocatable, on entry. Its logs stay in `folder`."""

    name = NODE

    def __init__(self, folder, cluster, *, driver, device_ids, busybox):
        self.folder = Path(folder)
        self._cluster = cluster
        self._driver_folder = driver.env["GPUTOPLAB_NVML"]
        self._device_ids = device_ids
        self._busybox = busybox

    def __enter__(self):
        with ExitStack() as stack:
            (self.folder / "data").mkdir(parents=True)
            self.cgroups = stack.enter_context(node_cgroups(self.folder / "data"))
            boot = stack.enter_context(self._boot())
            boot.wait_until((self.folder / "kubelet.log").exists)
            self.init_pid = int((self.folder / "init.pid").read_text())
            sockets = self.path("/var/lib/kubelet/device-plugins")
            boot.wait_until((sockets / "kubelet.sock").exists)
            self.load_image(self._busybox, BUSYBOX)
            stack.enter_context(device_plugin(sockets, self._device_ids))
            boot.wait_until(self._is_ready)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def path(self, path):
        """Where the test finds what a hostPath volume finds at `path`."""
        return Path(f"/proc/{self.init_pid}/root{path}")

    def run(self, *command):
        """Run a command on the node, and return its standard output."""
        enter = ["nsenter", f"--target={self.init_pid}", "--mount", "--pid", "--net", "--cgroup"]
        done = subprocess.run([*enter, *map(str, command)], capture_output=True, text=True)
        assert done.returncode == 0, f"{command}: {done.stderr}"
        return done.stdout

    def load_image(self, image, reference):
        """`reference` is in full, with its registry and tag. It replaces an image of that name."""
        self._ctr("images", "import", image.archive)
        self._ctr("images", "tag", "--force", image.name, reference)

    def set_nri_plugin(self, on):
        """It affects only the containers that are created from now on."""
        _set_file(nri_switch(self.folder), on)

    def set_toolkit_ready(self, ready):
        """Create or remove the file with which the GPU Operator's validator reports the toolkit ready."""
        _set_file(self.path(TOOLKIT_READY), ready)

    def pid_of(self, pod, namespace="default", container=None):
        """The PID of a container's first process as a hostPID pod sees it. Waits until it runs."""

        def pid():
            held = self._cluster.pod(pod, namespace)
            assert held, f"no pod {namespace}/{pod}"
            name = container or held["spec"]["containers"][0]["name"]
            ids = {s["name"]: s.get("containerID") for s in held["status"].get("containerStatuses", [])}
            tasks = map(str.split, self._ctr("tasks", "list").splitlines())
            running = {f"containerd://{task}": int(pid) for task, pid, state in tasks if state == "RUNNING"}
            return running.get(ids.get(name))

        return wait_for(pid, timeout=180, what=f"a running container in {namespace}/{pod}")

    def _ctr(self, *args):
        return self.run(tool("ctr"), "--namespace=k8s.io", *args)

    def _boot(self):
        write_node_config(self.folder, self._cluster.authority.cert, self._driver_folder)
        (self.folder / "cgroups").mkdir()
        for hierarchy, cgroup in self.cgroups.items():
            (self.folder / "cgroups" / hierarchy).symlink_to(cgroup)
        folders = [str(tool(name).parent) for name in ("containerd", "runc", "kubelet")]
        env = {
            "PATH": os.pathsep.join([*folders, *_SYSTEM_PATH]),
            "KUBECONFIG": self._cluster.kubeconfig_for(f"system:node:{NODE}", ["system:nodes"]),
            "NODE_NAME": NODE,
            "NODE_IP": netns.HOST_IP,
        }
        clean = ["env", "-i", *(f"{name}={value}" for name, value in env.items())]
        script = Path(__file__).with_name("boot.sh")
        return Process([*clean, "bash", script, self.folder], self.folder / "boot.log")

    def _is_ready(self):
        status = self._cluster.node(NODE)["status"]
        ready = any((item["type"], item["status"]) == ("Ready", "True") for item in status["conditions"])
        return ready and status["allocatable"].get(GPU) == str(len(self._device_ids))


def _set_file(path, present):
    if present:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    else:
        path.unlink(missing_ok=True)
