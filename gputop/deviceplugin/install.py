"""A device plugin install: which profile it selects for a node, and the commands that reconfigure it."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from shlex import quote
from typing import Literal, NamedTuple

from gputop.deviceplugin.profile import GPU, Profile, load_profile
from gputop.model.fleet import NodeView
from gputop.model.k8s.objects import Pod
from gputop.model.k8s.scheduling import Toleration

CONFIG_LABEL = "nvidia.com/device-plugin.config"
POLICY_KIND = "clusterpolicy.nvidia.com"
"""Qualified with its API group, since Kyverno also has a ClusterPolicy."""
CONFIG_FLAG = re.compile(r"(-config-file[= \0])([^\s\0]+)")


class ProfileSelection(NamedTuple):
    """The profile that the device plugin selects for a node, and why."""

    name: str
    """The profile's name; empty if none is selected."""
    reason: str
    broken: bool = False
    """True if the selection makes the config manager exit."""


@dataclass(frozen=True)
class PluginInstall:
    """One install of the device plugin, by the GPU Operator, by Helm or as a plain DaemonSet."""

    kind: Literal["operator", "openshift", "helm", "plain"]
    namespace: str
    daemonset: str = "nvidia-device-plugin-daemonset"
    owner: str = ""
    """The name of the ClusterPolicy or the Helm release."""
    state: str = ""
    """The ClusterPolicy's `status.state`."""
    image: str = ""
    container: str = "nvidia-device-plugin-ctr"
    launch: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The container's `command` and `args`."""
    chart_version: str = ""
    node_selector: Mapping[str, str] = field(default_factory=dict)
    tolerations: tuple[Toleration, ...] | None = None
    config_map: str = ""
    default: str = ""
    """The profile for nodes without the config label, or for all nodes if there is no config manager."""
    fallbacks: tuple[str, ...] | None = None
    """The config manager's fallback strategies. None if there is no config manager to act on labels."""
    data: Mapping[str, str] | None = None
    """The ConfigMap's data. None if it is missing or could not be read."""
    unreadable: str = ""
    """Why the config could not be read; empty if it could."""
    helm_owns_map: bool = False
    strays: tuple[str, ...] = ()
    """ConfigMaps that seem meant for the plugin but that it does not read, as `namespace/name`."""
    variables: Mapping[str, str | None] = field(default_factory=dict, repr=False)
    """The container's environment variables. None for one whose value comes from elsewhere."""
    has_env_from: bool = False
    """Whether the container takes more variables from a ConfigMap or a Secret."""
    version: str = ""
    """The image tag that the ClusterPolicy asks for."""

    @property
    def by_operator(self) -> bool:
        return self.kind in ("operator", "openshift")

    @property
    def tool(self) -> str:
        return "oc" if self.kind == "openshift" else "kubectl"

    @property
    def title(self) -> str:
        if self.by_operator:
            return f"ClusterPolicy {self.owner}"
        return f"Helm release {self.owner}" if self.kind == "helm" else f"DaemonSet {self.daemonset}"

    @cached_property
    def profiles(self) -> dict[str, Profile]:
        where = f"of ConfigMap {self.namespace}/{self.config_map}"
        return {
            name: load_profile(text, f"profile {name} {where}") for name, text in (self.data or {}).items()
        }

    def select(self, labels: Mapping[str, str]) -> ProfileSelection:
        """Select a node's profile as the config manager does: by label, then default, then each fallback."""
        names = list(self.profiles)
        if not self.config_map:
            return ProfileSelection("", "no ConfigMap is set")
        if self.fallbacks is None:
            return ProfileSelection(self.default, "the config file", self.default not in names)
        for name, reason in ((labels.get(CONFIG_LABEL), "node label"), (self.default, "default")):
            if name:
                return ProfileSelection(name, reason, name not in names)
        if not names:
            return ProfileSelection("", "no label, no default", broken=True)
        for fallback in self.fallbacks:
            if fallback == "named" and "default" in names:
                return ProfileSelection("default", "its name")
            if fallback == "single" and len(names) == 1:
                return ProfileSelection(names[0], "the only one")
            if fallback == "empty":
                return ProfileSelection("", "no label, no default")
        return ProfileSelection("", "no label, no default", broken=True)

    def profile_of(self, labels: Mapping[str, str]) -> Profile | None:
        """Return the profile for a node with these labels. None if it is unknown or the plugin would exit."""
        selection = self.select(labels)
        profile = self.profiles.get(selection.name, Profile(""))
        return profile if profile.loads and not selection.broken and not self.unreadable else None

    def command(self, words: str) -> str:
        """Return a kubectl or oc command line for the install's namespace."""
        return f"{self.tool} -n {quote(self.namespace)} {words}"

    def restart(self) -> str:
        """Return the command that restarts the plugin's pods."""
        return self.command(f"rollout restart daemonset/{quote(self.daemonset)}")

    def label(self, nodes: Sequence[str], profile: str) -> str:
        """Return the command that selects this profile on these nodes."""
        pair = quote(f"{CONFIG_LABEL}={profile}")
        return f"{self.tool} label node {' '.join(map(quote, nodes))} {pair} --overwrite"

    def patch_policy(self, spec: object) -> str:
        """Return the command that merges `spec` into the ClusterPolicy."""
        patch = json.dumps({"spec": spec}, separators=(",", ":"))
        return f"{self.tool} patch {POLICY_KIND} {quote(self.owner)} --type merge -p {quote(patch)}"

    def set_config_command(self, config_map: str, default: str) -> str:
        """Return the command that makes the plugin read this ConfigMap, with this default profile."""
        if self.by_operator:
            return self.patch_policy({"devicePlugin": {"config": {"name": config_map, "default": default}}})
        if self.kind == "helm":
            values = [f"config.name={config_map}", f"config.default={default}"]
            if self.helm_owns_map and config_map != self.config_map:
                values.append("config.map=null")
            version = f" --version {quote(self.chart_version)}" if self.chart_version else ""
            return (
                f"helm upgrade {quote(self.owner)} nvdp/nvidia-device-plugin{version} "
                f"-n {quote(self.namespace)} --reuse-values "
                + " ".join(f"--set {quote(value)}" for value in values)
            )
        if self.fallbacks is not None:
            return self.command(
                f"set env daemonset/{quote(self.daemonset)} {quote(f'DEFAULT_CONFIG={default}')}"
            )
        file = f"/etc/gpu-sharing/{default}"
        container: dict[str, object] = {
            "name": self.container,
            "env": [{"name": "CONFIG_FILE", "value": file}],
            "volumeMounts": [{"name": "gpu-sharing", "mountPath": "/etc/gpu-sharing"}],
        }
        # The --config-file flag overrides CONFIG_FILE, so it has to be changed too.
        for part, words in self.launch.items():
            if CONFIG_FLAG.search(line := "\0".join(words)):
                container[part] = CONFIG_FLAG.sub(lambda flag: flag[1] + file, line).split("\0")
        pod = {
            "containers": [container],
            "volumes": [{"name": "gpu-sharing", "configMap": {"name": config_map}}],
        }
        patch = json.dumps({"spec": {"template": {"spec": pod}}}, separators=(",", ":"))
        return self.command(f"patch daemonset {quote(self.daemonset)} -p {quote(patch)}")


def version_of(image: str) -> tuple[int, int] | None:
    """Return the major and minor version in an image's tag, or None if it has none."""
    version = re.search(r":v?(\d{1,4})\.(\d{1,4})\.[^/]*$", image)
    return (int(version[1]), int(version[2])) if version else None


def is_plugin_pod(pod: Pod) -> bool:
    owner = pod.metadata.controller
    container = pod.spec.containers[0].name if pod.spec.containers else ""
    return is_plugin_name(owner.name if owner else pod.name, container)


def is_plugin_name(workload: str, container: object) -> bool:
    """True if the workload's or the container's name is that of the device plugin.

    GPU Feature Discovery and the MPS daemon are excluded: they come in the same chart, with the same prefix.
    """
    if any(word in workload for word in ("feature-discovery", "mps-control", "validator")):
        return False
    return "nvidia-device-plugin" in workload or str(container).startswith("nvidia-device-plugin")


def install_on(view: NodeView, installs: Sequence[PluginInstall]) -> PluginInstall | None:
    """Return the install whose pod runs on the node, or else the one that should have a pod there."""
    owners = {(pod.namespace, owner.name) for pod in view.pods if (owner := pod.metadata.controller)}
    running = [install for install in installs if (install.namespace, install.daemonset) in owners]
    matching = [
        install
        for install in installs
        if install.by_operator or install.node_selector.items() <= view.labels.items()
    ]
    if candidates := running or matching:
        return candidates[0]
    return installs[0] if len(installs) == 1 else None


def on_openshift(views: Iterable[NodeView]) -> bool:
    return any(key.startswith("node.openshift.io/") for view in views for key in view.labels)


def gpu_resource_capacity(view: NodeView) -> dict[str, int]:
    """Return the node's non-zero capacity of nvidia.com/gpu and nvidia.com/gpu.shared."""
    counts = {name: view.resources.get(name) for name in (GPU, GPU + ".shared")}
    return {name: count.capacity for name, count in counts.items() if count and count.capacity}


def extra_resource_name(view: NodeView) -> str:
    """Return the GPU resource that a node advertises in addition to the one its labels account for, if any.

    One device plugin advertises GPUs as nvidia.com/gpu or as nvidia.com/gpu.shared, never as both.
    """
    offered = gpu_resource_capacity(view)
    labelled = (view.inventory.cards or 0) * (view.inventory.replicas or 0)
    others = [name for name, capacity in offered.items() if capacity != labelled]
    return others[0] if len(offered) == 2 and len(others) == 1 else ""


def other_manager(view: NodeView) -> str:
    """Return what allocates the node's GPUs, or an empty string if it is NVIDIA's device plugin."""
    if manager := view.inventory.sharing.traits.managed_by:
        return manager
    if any(map(is_plugin_pod, view.pods)):
        return ""
    if "cloud.google.com/gke-accelerator" in view.labels and "nvidia.com/gpu.count" not in view.labels:
        return "GKE"
    return view.sharing.traits.managed_by
