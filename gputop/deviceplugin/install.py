"""A device plugin install: which profile it selects for a node, and the commands that reconfigure it."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from shlex import quote
from typing import Literal, NamedTuple

from gputop.deviceplugin.launch import Launch, Setting, overrides_of
from gputop.deviceplugin.launch import version_of as version_of
from gputop.deviceplugin.profile import GPU, Profile, load_profile
from gputop.deviceplugin.reconfigure import CONFIG_FLAG as CONFIG_FLAG
from gputop.deviceplugin.reconfigure import reconfigure_command
from gputop.model.fleet import NodeView
from gputop.model.k8s.config_objects import ConfigObject
from gputop.model.k8s.objects import Pod
from gputop.model.k8s.scheduling import NodeSelector, Toleration
from gputop.model.operator_state import turned_off_by
from gputop.util.text import printable

CONFIG_LABEL = "nvidia.com/device-plugin.config"
POLICY_KIND = "clusterpolicy.nvidia.com"
"""Qualified with its API group, since Kyverno also has a ClusterPolicy."""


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
    mig_strategy: str = ""
    """The ClusterPolicy's `spec.mig.strategy`, unless its `devicePlugin.env` overrides that."""
    affinity: NodeSelector | None = None
    """The DaemonSet's required node affinity."""
    pod_labels: Mapping[str, str] = field(default_factory=dict)
    """The labels by which the DaemonSet selects its pods."""
    rolls: bool = True
    """False if the DaemonSet's update strategy is OnDelete."""
    config_managers: tuple[tuple[str, str], ...] = ()
    """The field of the pod's spec that lists each config manager, and the container's name."""
    config_volume: str = ""
    """The volume from which the config managers read the profiles."""
    mps_daemonset: str = ""
    """The name of the MPS control daemon's DaemonSet, if one was found."""
    discovery_daemonset: str = ""
    """The name of GPU Feature Discovery's DaemonSet, if one was found."""
    release_namespace: str = ""
    """The Helm release's namespace, which `namespaceOverride` sets apart from the DaemonSet's."""
    managed_by: str = ""
    """What would undo a direct change to the ClusterPolicy or the DaemonSet, such as a Flux HelmRelease."""
    map_managed_by: str = ""
    """The same for the ConfigMap."""
    map_metadata: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """The ConfigMap's `labels` and `annotations`, which `kubectl apply` drops from a file without them."""
    map_object: ConfigObject | None = field(default=None, repr=False, compare=False)
    """The ConfigMap as it was read."""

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

    def overrides(self, flag: str) -> list[Setting]:
        """Return what sets an option outside the config file, strongest first."""
        return overrides_of(flag, self.launch, self.variables, self.has_env_from)

    @cached_property
    def started(self) -> Launch:
        """How the plugin is started, as far as that changes the meaning of a profile."""
        strategy = next(iter(self.overrides("--mig-strategy")), None)
        if self.mig_strategy and (strategy is None or strategy.source != "--mig-strategy"):
            strategy = Setting("the ClusterPolicy's mig.strategy", self.mig_strategy)
        return Launch(
            version_of(self.image or f":{self.version}"),
            strategy,
            lacks_mps_root=self.kind == "plain" and not self.overrides("--mps-root"),
        )

    @property
    def follows_labels(self) -> bool:
        """Whether the plugin has a config manager, or gets one as soon as it is given a ConfigMap."""
        return self.kind != "plain" or self.fallbacks is not None

    @property
    def mps_daemon(self) -> str:
        """The name of the MPS control daemon's DaemonSet. Empty if it is unknown."""
        if self.mps_daemonset or self.kind == "plain":
            return self.mps_daemonset
        return f"{'nvidia-device-plugin' if self.by_operator else self.daemonset}-mps-control-daemon"

    def selects(self, view: NodeView) -> bool:
        """Whether the node's labels let the plugin's DaemonSet run there."""
        labels = view.labels
        if self.by_operator:
            if turned_off_by(labels):
                return False
            # The operator pauses the plugin by changing the value of its label.
            return self.node_selector.keys() <= labels.keys()
        return self.node_selector.items() <= labels.items() and (
            self.affinity is None or self.affinity.matches(view.name, labels)
        )

    @cached_property
    def profiles(self) -> dict[str, Profile]:
        where = f"of ConfigMap {self.namespace}/{self.config_map}"
        return {
            name: load_profile(text, f"profile {name} {where}", launch=self.started)
            for name, text in (self.data or {}).items()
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

    def restart(self, *others: str) -> str:
        """Return the command that restarts the pods of the plugin, and of these other DaemonSets."""
        if not self.rolls and (command := self.delete_pods()):
            return command
        names = filter(None, (*others, self.daemonset))
        return self.command("rollout restart " + " ".join(f"daemonset/{quote(name)}" for name in names))

    def delete_pods(self, node: str = "") -> str:
        """Return the command that restarts every reader of the config, on one node or on all.

        Empty if the labels of their pods are unknown.
        """
        if self.by_operator:
            selector = f"app in ({self.daemonset},{self.mps_daemon},gpu-feature-discovery)"
        else:
            # NVIDIA's chart gives its three DaemonSets the same selector.
            selector = ",".join(f"{key}={value}" for key, value in self.pod_labels.items())
        where = f" --field-selector {quote(f'spec.nodeName={node}')}" if node else ""
        return self.command(f"delete pods -l {quote(selector)}{where}") if selector else ""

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
        return reconfigure_command(self, config_map, default)

    @property
    def helm_caveat(self) -> str:
        """What to check before a printed `helm upgrade`, since a subchart's objects look the same."""
        if self.kind != "helm" or self.managed_by:
            return ""
        return (
            "If `helm list -A` shows another chart for this release, set the values in that parent chart "
            "instead: the command would replace it."
        )

    def keep_in_source(self) -> str:
        """Return a shell comment for a direct change that would not last. Empty if it would."""
        return printable(f"  # and make the same change in {self.managed_by}") if self.managed_by else ""


def is_plugin_pod(pod: Pod) -> bool:
    owner = pod.metadata.controller
    container = pod.spec.containers[0].name if pod.spec.containers else ""
    return is_plugin_name(owner.name if owner else pod.name, container)


def plugin_pods(view: NodeView) -> list[Pod]:
    """Return the node's device plugin pods that have not finished."""
    return [pod for pod in view.pods if is_plugin_pod(pod) and not pod.finished]


def is_plugin_name(workload: str, container: object) -> bool:
    """True if the workload's or the container's name is that of the device plugin.

    GPU Feature Discovery and the MPS daemon are excluded: they come in the same chart, with the same prefix.
    """
    # The chart cuts a long workload name short, so the container's name counts too.
    if any(word in f"{workload} {container}" for word in ("feature-discovery", "mps-control", "validator")):
        return False
    return "nvidia-device-plugin" in workload or str(container).startswith("nvidia-device-plugin")


def install_on(view: NodeView, installs: Sequence[PluginInstall]) -> PluginInstall | None:
    """Return the install whose pod runs on the node, or else the one that should have a pod there.

    None for a node that no install selects and that offers GPUs all the same. Its plugin runs elsewhere,
    such as on the host.
    """
    owners = {(pod.namespace, owner.name) for pod in view.pods if (owner := pod.metadata.controller)}
    running = [install for install in installs if (install.namespace, install.daemonset) in owners]
    if candidates := running or [install for install in installs if install.selects(view)]:
        return candidates[0]
    if any(count.allocatable for count in view.resources.values()):
        return None
    operator = next((install for install in installs if install.by_operator), None)
    return installs[0] if len(installs) == 1 else operator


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
