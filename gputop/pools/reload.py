"""The reload of one node's device plugin with another profile, and how to tell that it has finished."""

from collections.abc import Iterable
from typing import NamedTuple

from gputop.deviceplugin.install import CONFIG_LABEL, PluginInstall, is_plugin_pod
from gputop.deviceplugin.new_profile import loaded
from gputop.deviceplugin.profile import Profile
from gputop.deviceplugin.stranded import Offer, current_offer, offer_of
from gputop.model.fleet import NodeView
from gputop.model.k8s.objects import Node, Pod
from gputop.pools.pool import Sharing
from gputop.pools.records import node_record
from gputop.util.units import parse_count

REPLICAS_LABEL = "nvidia.com/gpu.replicas"
COUNT_LABEL = "nvidia.com/gpu.count"
_STRATEGY_LABEL = "nvidia.com/gpu.sharing-strategy"
_COMPANIONS = ("feature-discovery", "mps-control")


class Reload(NamedTuple):
    """What a node offers before and after its plugin loads a profile."""

    install: PluginInstall
    profile: str
    """Its key in the ConfigMap. Empty for the plugin's built-in config."""
    text: str
    before: Offer
    after: Offer
    gpus: int | None
    labels_follow: bool
    """Whether the node has GPU Feature Discovery's labels, and they have agreed with the plugin so far."""
    switches: bool
    """False if the node selects the profile already, as after an interrupted apply."""

    @property
    def changes_slices(self) -> bool:
        return (self.before.resource, self.before.replicas) != (self.after.resource, self.after.replicas)

    @property
    def slices(self) -> int | None:
        return self.gpus * self.after.replicas if self.gpus and self.after.replicas else None


def offer_now(view: NodeView, selected: Profile | None, gpus: int | None = None) -> Offer:
    """Like `current_offer`, and right also while an apply has moved the label but the plugin lags.

    `gpus` is how many the node is said to have. It counts only if the node itself does not tell.
    """
    offer, record = current_offer(view, selected), node_record(view.node)
    if record and record.is_unfinished and record.gpus:
        gpus = record.gpus
    elif counts_its_gpus(view):
        return offer
    capacity = count.capacity if (count := view.resources.get(offer.resource)) else 0
    return offer._replace(replicas=capacity // gpus) if gpus and capacity and capacity % gpus == 0 else offer


def counts_its_gpus(view: NodeView) -> bool:
    return COUNT_LABEL in view.labels or bool(view.gpus)


def plan_reload(
    view: NodeView, install: PluginInstall, profile: str, text: str, gpus: int | None = None
) -> Reload:
    """Describe the reload of the node with a profile, given by its key and its text."""
    before, record = offer_now(view, install.profile_of(view.labels), gpus), node_record(view.node)
    if record and record.is_unfinished and record.gpus:
        gpus, labels_follow = record.gpus, record.labels_follow
    else:
        count = view.resources.get(before.resource)
        offered = count.capacity // before.replicas if count and before.replicas else 0
        gpus = offered or parse_count(view.labels.get(COUNT_LABEL)) or gpus
        labels_follow = view.labels.get(REPLICAS_LABEL) == str(before.replicas)
    after = offer_of(install.profiles.get(profile) or loaded(text))
    return Reload(
        install,
        profile,
        text,
        before,
        after,
        gpus,
        labels_follow,
        profile != install.select(view.labels).name,
    )


def interrupted_reload(view: NodeView, install: PluginInstall) -> Reload | None:
    """Return the reload with the node's own profile, if an unfinished apply may have selected that."""
    record, selected = node_record(view.node), install.profile_of(view.labels)
    if selected is None or not (record and record.is_unfinished and CONFIG_LABEL in record.written.labels):
        return None
    return plan_reload(view, install, install.select(view.labels).name, selected.text)


def slices_not_ready(node: Node, reload: Reload) -> str:
    """Return how the node's slices differ from those of the new profile, or nothing if they do not."""
    resource, old = reload.after.resource, reload.before.resource
    capacity, allocatable = node.capacity.get(resource, 0), node.allocatable.get(resource, 0)
    is_right = capacity == reload.slices if reload.slices else capacity % (reload.after.replicas or 1) == 0
    if not node.ready:
        return "the node is not Ready"
    if not (capacity and is_right):
        wanted = reload.slices or f"a multiple of {reload.after.replicas}"
        return f"its capacity of {resource} is {capacity}, not {wanted}"
    if allocatable != capacity:
        return f"{allocatable} of its {capacity} {resource} are allocatable"
    if old != resource and node.allocatable.get(old):
        return f"it still offers {old}"
    return ""


def labels_not_ready(node: Node, reload: Reload) -> str:
    """Return which of GPU Feature Discovery's labels has yet to follow, or nothing."""
    wanted = {REPLICAS_LABEL: str(reload.after.replicas), _STRATEGY_LABEL: Sharing.of(reload.after).method}
    for key, value in wanted.items() if reload.labels_follow else ():
        if (found := node.metadata.labels.get(key, value)) != value:
            return f"its label {key} is {found}, not {value}"
    return ""


def plugin_not_ready(pods: Iterable[Pod]) -> str:
    """Return which pod of the device plugin, or of a program that shares its config, is not Ready."""
    for pod in pods:
        kind, name = pod.workload
        is_companion = (
            kind == "DaemonSet" and any(word in name for word in _COMPANIONS) and "node-" not in name
        )
        if (is_plugin_pod(pod) or is_companion) and not (pod.ready or pod.finished):
            waiting = (status.state.waiting for status in pod.all_statuses())
            cause = next((f" ({each.reason})" for each in waiting if each and each.reason), "")
            return f"the pod {pod.key} is not Ready{cause}"
    return ""
