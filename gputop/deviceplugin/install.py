"""How the device plugin is installed, which profile a node gets, and the commands that change that."""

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
"""With its group, since Kyverno has a ClusterPolicy too."""
CONFIG_FLAG = re.compile(r"(-config-file[= \0])([^\s\0]+)")


class ProfileSelection(NamedTuple):
    name: str
    """The profile; empty for none."""
    reason: str
    broken: bool = False
    """The config manager exits."""


@dataclass(frozen=True)
class PluginInstall:
    kind: Literal["operator", "openshift", "helm", "plain"]
    namespace: str
    daemonset: str = "nvidia-device-plugin-daemonset"
    owner: str = ""
    """The ClusterPolicy, or the Helm release."""
    state: str = ""
    """The ClusterPolicy's."""
    image: str = ""
    container: str = "nvidia-device-plugin-ctr"
    launch: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The container's `command` and `args`."""
    chart_version: str = ""
    node_selector: Mapping[str, str] = field(default_factory=dict)
    tolerations: tuple[Toleration, ...] | None = None
    config_map: str = ""
    default: str = ""
    """The profile of a node without the label; with no config manager, of every node."""
    fallbacks: tuple[str, ...] | None = None
    """The config manager's strategies. None without one: then labels select nothing."""
    data: Mapping[str, str] | None = None
    """None where the ConfigMap is missing or could not be read."""
    unreadable: str = ""
    helm_owns_map: bool = False
    strays: tuple[str, ...] = ()
    """ConfigMaps that seem meant for the plugin and are out of its reach, as `namespace/name`."""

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
        """As the config manager does: the label, then the default, then each fallback."""
        names = list(self.profiles)
        if not self.config_map:
            return ProfileSelection("", "no ConfigMap is set")
        if self.fallbacks is None:
            return ProfileSelection(self.default, "the config file", self.default not in names)
        for name, reason in ((labels.get(CONFIG_LABEL), "node label"), (self.default, "default")):
            if name:
                return ProfileSelection(name, reason, name not in names)
        for fallback in self.fallbacks if names else ():
            if fallback == "named" and "default" in names:
                return ProfileSelection("default", "its name")
            if fallback == "single" and len(names) == 1:
                return ProfileSelection(names[0], "the only one")
            if fallback == "empty":
                return ProfileSelection("", "no label, no default")
        return ProfileSelection("", "no label, no default", broken=True)

    def profile_of(self, labels: Mapping[str, str]) -> Profile | None:
        """None where it is unknown, or the plugin would exit."""
        selection = self.select(labels)
        profile = self.profiles.get(selection.name, Profile(""))
        return profile if profile.loads and not selection.broken and not self.unreadable else None

    def command(self, words: str) -> str:
        return f"{self.tool} -n {quote(self.namespace)} {words}"

    def restart(self) -> str:
        return self.command(f"rollout restart daemonset/{quote(self.daemonset)}")

    def label(self, nodes: Sequence[str], profile: str) -> str:
        pair = quote(f"{CONFIG_LABEL}={profile}")
        return f"{self.tool} label node {' '.join(map(quote, nodes))} {pair} --overwrite"

    def patch_policy(self, spec: object) -> str:
        patch = json.dumps({"spec": spec}, separators=(",", ":"))
        return f"{self.tool} patch {POLICY_KIND} {quote(self.owner)} --type merge -p {quote(patch)}"

    def point_at(self, config_map: str, default: str) -> str:
        """The command that makes the plugin read this ConfigMap, with this default."""
        if self.by_operator:
            return self.patch_policy({"devicePlugin": {"config": {"name": config_map, "default": default}}})
        if self.kind == "helm":
            values = [f"config.name={config_map}", f"config.default={default}"]
            values += ["config.map=null"] if self.helm_owns_map and config_map != self.config_map else []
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
        # The flag wins over the variable, so it has to follow.
        for part, words in self.launch.items():
            if CONFIG_FLAG.search(line := "\0".join(words)):
                container[part] = CONFIG_FLAG.sub(lambda flag: flag[1] + file, line).split("\0")
        pod = {
            "containers": [container],
            "volumes": [{"name": "gpu-sharing", "configMap": {"name": config_map}}],
        }
        patch = json.dumps({"spec": {"template": {"spec": pod}}}, separators=(",", ":"))
        return self.command(f"patch daemonset {quote(self.daemonset)} -p {quote(patch)}")


def is_plugin_pod(pod: Pod) -> bool:
    owner = pod.metadata.controller
    return is_plugin_name(
        owner.name if owner else pod.name, pod.spec.containers and pod.spec.containers[0].name
    )


def is_plugin_name(workload: str, container: object) -> bool:
    """Feature discovery and the MPS daemon come in the same chart, under the same prefix."""
    if any(word in workload for word in ("feature-discovery", "mps-control", "validator")):
        return False
    return "nvidia-device-plugin" in workload or str(container).startswith("nvidia-device-plugin")


def install_on(view: NodeView, installs: Sequence[PluginInstall]) -> PluginInstall | None:
    """The one whose pod runs on the node, else the one that should have a pod there."""
    owners = {(pod.namespace, owner.name) for pod in view.pods if (owner := pod.metadata.controller)}
    running = [one for one in installs if (one.namespace, one.daemonset) in owners]
    meant = [one for one in installs if one.by_operator or one.node_selector.items() <= view.labels.items()]
    return next(iter(running or meant or (installs if len(installs) == 1 else ())), None)


def on_openshift(views: Iterable[NodeView]) -> bool:
    return any(key.startswith("node.openshift.io/") for view in views for key in view.labels)


def gpu_resource_capacity(view: NodeView) -> dict[str, int]:
    """The capacity under each of the plugin's two names for a whole card, where there is any."""
    counts = {name: view.resources.get(name) for name in (GPU, GPU + ".shared")}
    return {name: count.capacity for name, count in counts.items() if count and count.capacity}


def extra_resource_name(view: NodeView) -> str:
    """The resource that a node offers beside the one that its labels account for.

    One plugin offers the cards as nvidia.com/gpu or as nvidia.com/gpu.shared, never as both.
    """
    offered = gpu_resource_capacity(view)
    labelled = (view.inventory.cards or 0) * (view.inventory.replicas or 0)
    others = [name for name, capacity in offered.items() if capacity != labelled]
    return others[0] if len(offered) == 2 and len(others) == 1 else ""


def other_manager(view: NodeView) -> str:
    """Return what allocates the node's GPUs if that is not NVIDIA's device plugin, else nothing."""
    if manager := view.inventory.sharing.traits.managed_by:
        return manager
    if any(map(is_plugin_pod, view.pods)):
        return ""
    if "cloud.google.com/gke-accelerator" in view.labels and "nvidia.com/gpu.count" not in view.labels:
        return "GKE"
    return view.sharing.traits.managed_by
