"""The files that configure the node's kubelet, containerd and pod network."""

import json
import shlex
import sys
from pathlib import Path

from tests.e2e.lab.images import BUSYBOX
from tests.lab import netns
from tests.lab.tools import tool

CONTAINERD_SOCKET = "/run/containerd/containerd.sock"
POD_NETWORK = "203.0.113.0/24"
_KUBELET_SYSCTLS = {
    "kernel/keys/root_maxbytes": 25_000_000,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
}
"""The kubelet sets each of these for the whole machine, unless it already has this value."""
_CRI = 'plugins."io.containerd.grpc.v1.cri"'


def write_node_config(folder, client_ca, driver_folder):
    _write(folder / "kubelet.json", json.dumps(_kubelet(folder, client_ca)))
    _write(folder / "cni" / "pods.conflist", json.dumps(_network()))
    runtimes = (_runtime(folder, handler, driver_folder) for handler in ("runc", "nvidia"))
    _write(folder / "containerd.toml", _containerd(folder) + "".join(runtimes))
    for name, value in _KUBELET_SYSCTLS.items():
        _write(folder / "sysctls" / name, f"{value}\n")


def nri_switch(folder):
    """The file whose presence turns the stand-in for the NRI plugin on."""
    return folder / "nri-plugin-on"


def _write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def _kubelet(folder, client_ca):
    return {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "address": netns.HOST_IP,
        "authentication": {"x509": {"clientCAFile": str(client_ca)}},
        "containerRuntimeEndpoint": f"unix://{CONTAINERD_SOCKET}",
        "volumePluginDir": str(folder / "data" / "volume-plugins"),
        "cgroupDriver": "cgroupfs",
        "failCgroupV1": False,
        "failSwapOn": False,
        "makeIPTablesUtilChains": False,
        "resolvConf": "",
        "nodeStatusUpdateFrequency": "1s",
        # The defaults need CAP_SYS_RESOURCE, which root may lack in a sandbox.
        "oomScoreAdj": 0,
        "maxOpenFiles": 4096,
        # A machine that is short of disk or memory must cost the node no pod and no image.
        "evictionHard": {"memory.available": "0%"},
        "imageGCHighThresholdPercent": 100,
    }


def _network():
    addresses = {"type": "host-local", "subnet": POD_NETWORK}
    bridge = {"type": "bridge", "bridge": "pods", "isDefaultGateway": True, "ipam": addresses}
    return {"cniVersion": "0.4.0", "name": "pods", "plugins": [bridge]}


def _containerd(folder):
    # `opt` would create /opt/containerd on the machine.
    return f"""\
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]

[{_CRI}]
sandbox_image = "{BUSYBOX}"
disable_apparmor = true
restrict_oom_score_adj = true
cni.bin_dir = "{tool("cni-bridge").parent}"
cni.conf_dir = "{folder / "cni"}"
"""


def _runtime(folder, handler, driver_folder):
    """Writes the handler's runc wrapper, and returns its section of containerd's config."""
    inject = [sys.executable, "-I", "-S", Path(__file__).with_name("inject.py")]
    inject += [handler, driver_folder, nri_switch(folder)]
    wrapper = folder / "runtimes" / handler
    _write(
        wrapper,
        f"""\
#!/bin/sh
case " $* " in *" create "*) {shlex.join(map(str, inject))} "$@" || exit ;; esac
exec {shlex.quote(str(tool("runc")))} "$@"
""",
    )
    wrapper.chmod(0o755)
    return f"""
[{_CRI}.containerd.runtimes.{handler}]
runtime_type = "io.containerd.runc.v2"
pod_annotations = ["nvidia.cdi.k8s.io/*"]
options.BinaryName = "{wrapper}"
"""
