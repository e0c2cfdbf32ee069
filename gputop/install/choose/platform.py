"""Choose the platform's preset, and the values for MIG, vGPU hosts and the kubelet's directory."""

import posixpath
from collections.abc import Iterator, Sequence

from gputop.deviceplugin.install import on_openshift
from gputop.install.choose.choice import Choice, Situation
from gputop.install.facts import ClusterFacts
from gputop.install.values import preset, section
from gputop.model.chart import is_from_chart
from gputop.model.fleet import NodeView
from gputop.model.sharing.mode_table import SharingMode
from gputop.util.text import name_list

_DEFAULT_KUBELET_ROOT = "/var/lib/kubelet"
_BY_KUBELET_VERSION = {"+k3s": ("k3s", "k3s"), "+rke2": ("RKE2", "k3s"), "+k0s": ("k0s", "k0s")}
"""A part of the kubelet's version, with the platform and its preset."""
_RHEL_VGPU_LIBRARY = "/run/nvidia/driver/usr/lib64/libnvidia-ml.so.1"


def choose_platform(situation: Situation) -> Choice:
    facts = situation.facts

    def with_preset(platform: str, name: str, reason: str) -> Choice:
        return Choice("Platform", f"{platform}, with the preset {name}", reason, preset(name))

    if on_openshift(facts.fleet.by_name.values()):
        choice = with_preset("OpenShift", "openshift", "The nodes have OpenShift's labels.")
        return choice._replace(namespace_labels={"openshift.io/cluster-monitoring": "true"})
    if uses_googles_driver(facts):
        reason = "The nodes have GKE's labels, and NVIDIA's container toolkit is not installed."
        return with_preset("GKE", "gke", reason)
    for node in (*facts.gpu_nodes, *facts.nodes):
        version = node.status.node_info.kubelet_version
        for mark, (platform, name) in _BY_KUBELET_VERSION.items():
            if mark in version:
                return with_preset(platform, name, f"The kubelet of {node.name} has version {version}.")
        if "microk8s.io/cluster" in node.metadata.labels:
            return with_preset("MicroK8s", "microk8s", f"{node.name} has the label microk8s.io/cluster.")
    return Choice("Platform", "no preset", "No node is marked as OpenShift, GKE, k3s, RKE2, k0s or MicroK8s.")


def uses_googles_driver(facts: ClusterFacts) -> bool:
    on_gke = any(
        key.startswith("cloud.google.com/gke-") for node in facts.nodes for key in node.metadata.labels
    )
    return on_gke and not (facts.specs.policy or facts.specs.toolkit_daemonsets() or facts.has_gpu_cluster)


def choose_extras(situation: Situation) -> Iterator[Choice]:
    """Yield the choices that only some clusters need."""
    facts = situation.facts
    yield from _kubelet_root(facts)
    if mig := [view.name for view in facts.fleet.nodes if view.inventory.sharing.traits.uses_mig]:
        reason = f"MIG is on in {name_list(mig)}. To see every instance, the exporter gets CAP_SYS_ADMIN."
        yield Choice("MIG", "the preset mig", reason, preset("mig"))
    if hosts := [view for view in facts.fleet.nodes if view.inventory.sharing == SharingMode.VGPU]:
        yield _vgpu_hosts(hosts, situation)


def _vgpu_hosts(hosts: Sequence[NodeView], situation: Situation) -> Choice:
    library = {"library": _RHEL_VGPU_LIBRARY} if on_openshift(hosts) else {}
    labels = section(section(situation.effective, "vgpuHosts"), "labels")
    missed = [view.name for view in hosts if not any(view.labels.get(key) == labels[key] for key in labels)]
    warning = (
        f"No exporter will run on {name_list(missed)}: vgpuHosts.labels does not match. Set it, and set "
        "vgpuHosts.library to the path of libnvidia-ml.so.1 there."
    )
    return Choice(
        "vGPU hosts",
        "a second DaemonSet, whose pods are privileged",
        f"vGPUs are offered by {name_list(view.name for view in hosts)}, where no NVIDIA runtime runs.",
        {"vgpuHosts": {"enabled": True} | library},
        warnings=(warning,) if missed else (),
    )


def _kubelet_root(facts: ClusterFacts) -> Iterator[Choice]:
    """Follow another DaemonSet on the GPU nodes that mounts pod-resources from an unusual place."""
    for daemonset in facts.specs.daemonsets:
        if is_from_chart(daemonset) or not any(map(daemonset.selects, facts.gpu_nodes)):
            continue
        for volume in daemonset.spec.template.spec.volumes:
            root, name = posixpath.split(volume.host_path.path.rstrip("/") if volume.host_path else "")
            if name == "pod-resources" and root.startswith("/") and root != _DEFAULT_KUBELET_ROOT:
                reason = f"DaemonSet {daemonset.key} mounts the pod-resources socket from there."
                yield Choice("Kubelet directory", root, reason, {"node": {"kubeletRoot": root}})
                return
