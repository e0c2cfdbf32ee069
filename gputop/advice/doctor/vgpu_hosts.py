"""How to get readings from a vGPU host. It has no NVIDIA runtime, so the chart has a second DaemonSet."""

from shlex import quote

from gputop.advice.doctor.install_command import upgrade_command
from gputop.feeds.discovery import exporter_port, is_cluster_exporter
from gputop.model.fleet import NodeView
from gputop.model.k8s.objects import Pod
from gputop.model.sharing.mode_table import SharingMode

_CHART_LABELS = {"nvidia.com/gpu.workload.config": "vm-vgpu", "nvidia.com/gpu.deploy.vgpu-manager": "true"}
"""The default of `vgpuHosts.labels`."""
_ENABLE = "--set vgpuHosts.enabled=true"


def install_fix(view: NodeView, install: str) -> str:
    """Return the command for a node with no readings. `install` is the one for an ordinary GPU node."""
    if view.inventory.sharing != SharingMode.VGPU:
        return install
    for pod in view.pods:
        if exporter_port(pod) and not is_cluster_exporter(pod) and not pod.ready:
            return library_fix(view, pod)
    return _labelled(view, f"{install} {_ENABLE}")


def library_fix(view: NodeView, exporter: Pod | None) -> str:
    """Return the command that gives a vGPU host's exporter the driver. It is empty for any other node."""
    if view.inventory.sharing != SharingMode.VGPU:
        return ""
    if exporter and exporter.metadata.labels.get("gputop.io/daemonset") == "vgpu-hosts":
        return f"{upgrade_command(exporter)} --set vgpuHosts.library=PATH  # of the node's libnvidia-ml.so.1"
    return _labelled(view, f"{upgrade_command(exporter)} {_ENABLE}")


def _labelled(view: NodeView, command: str) -> str:
    if any(view.labels.get(key) == value for key, value in _CHART_LABELS.items()):
        return command
    label = f"kubectl label node {quote(view.name)} nvidia.com/gpu.workload.config=vm-vgpu"
    return f"{label}; {command} --set vgpuHosts.library=PATH  # of the node's libnvidia-ml.so.1"
