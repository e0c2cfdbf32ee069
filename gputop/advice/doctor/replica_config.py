"""From the ConfigMap to the kubelet's ids: which link keeps a node from offering what was meant."""

from collections.abc import Iterator, Sequence
from shlex import quote

from msgspec.structs import replace

from gputop.deviceplugin.discover import PluginInstalls
from gputop.deviceplugin.install import (
    CONFIG_LABEL,
    POLICY_KIND,
    PluginInstall,
    extra_resource_name,
    gpu_resource_capacity,
    install_on,
    other_manager,
)
from gputop.deviceplugin.profile import GPU, Profile
from gputop.model.base import Record
from gputop.model.finding import Finding, error, info, skipped, warning
from gputop.model.fleet import Fleet, NodeView
from gputop.model.inventory import driver_changing
from gputop.model.severity import Severity
from gputop.model.sharing.modes import SharingMode
from gputop.util.text import name_list, plural

_EXPORT = (
    f"kubectl get nodes,pods,daemonsets,configmaps,{POLICY_KIND} -A -o json > cluster.json"
    "  # for --objects; the last kind only under the GPU Operator"
)


class ReplicaCounts(Record, frozen=True, kw_only=True):
    """A node's cards and slices, and its replicas for each card by each witness."""

    node: str
    cards_labelled: int | None = None
    cards_seen: int | None = None
    slices_used: int | None = None
    slices_allocatable: int | None = None
    slices_capacity: int | None = None
    profile: str | None = None
    selected_by: str | None = None
    by_config: int | None = None
    by_label: int | None = None
    by_capacity: float | None = None
    by_kubelet: int | None = None


def replica_counts(view: NodeView, install: PluginInstall | None) -> ReplicaCounts:
    label = view.labels.get("nvidia.com/gpu.replicas", "")
    offered, cards = sum(_whole_card_capacity(view).values()), _cards(view)
    asked = view.snapshot and any(source.name == "kubelet" and source.up for source in view.snapshot.sources)
    counts = {gpu.replicas for gpu in view.gpus if asked and not gpu.mig_enabled}
    chain = ReplicaCounts(
        node=view.name,
        cards_labelled=view.inventory.cards,
        cards_seen=sum(gpu.up and not gpu.silent for gpu in view.gpus) if view.gpus else None,
        slices_used=view.slices.used if view.slices else None,
        slices_allocatable=view.slices.allocatable if view.slices else None,
        slices_capacity=view.slices.capacity if view.slices else None,
        by_label=int(label) or None if label.isdecimal() and len(label) < 10 else None,
        by_capacity=round(offered / cards, 2) if cards and offered else None,
        by_kubelet=counts.pop() if len(counts) == 1 else None,
    )
    if manager := other_manager(view):
        return replace(chain, selected_by=manager)
    if install is None or install.unreadable:
        return chain
    selection, profile = install.select(view.labels), install.profile_of(view.labels)
    return replace(
        chain,
        profile=selection.name or None,
        selected_by=selection.reason,
        by_config=profile.replicas.get(GPU, 1)
        if profile and not view.inventory.sharing.traits.uses_mig
        else None,
    )


def _whole_card_capacity(view: NodeView) -> dict[str, int]:
    second = extra_resource_name(view)
    return {name: count for name, count in gpu_resource_capacity(view).items() if name != second}


def _cards(view: NodeView) -> int | None:
    if view.inventory.sharing.traits.uses_mig:
        return None
    return max(len(view.gpus), view.inventory.cards or 0) or None


def check_replica_config(fleet: Fleet, installs: PluginInstalls) -> Iterator[Finding]:
    views = [view for view in fleet.nodes if view.node and not other_manager(view)]
    served = [(view, install_on(view, installs.found)) for view in views]
    if unserved := [view.name for view, install in served if install is None]:
        why = (
            installs.missing
            or f"no ClusterPolicy or device plugin DaemonSet was found for {name_list(unserved)}"
        )
        yield skipped("chain", "the device plugin's config", why, _EXPORT)
    for install in installs.found:
        yield from _check_install(install, [view for view, its in served if its is install])
    for view, its in served:
        yield from _check_node(view, its)


def _check_install(install: PluginInstall, views: Sequence[NodeView]) -> Iterator[Finding]:
    name = f"{install.namespace}/{install.config_map}"
    if install.unreadable:
        fix = install.command("auth can-i get configmaps")
        yield skipped("chain", f"the config of {install.title}", install.unreadable, fix)
    elif not install.config_map:
        labelled = [view.name for view in views if CONFIG_LABEL in view.labels]
        if install.strays or labelled:
            stray = install.strays[0].partition("/")[2] if install.strays else "CONFIGMAP"
            idle = (
                f"ConfigMap {name_list(install.strays)}"
                if install.strays
                else f"the label on {name_list(labelled)}"
            )
            message = f"It names no ConfigMap, so {idle} has no effect and no card is shared."
            yield warning("selection", install.title, message, install.point_at(stray, "PROFILE"))
    elif not install.data:
        state = "does not exist" if install.data is None else "has no profile"
        where = f" There is {name_list(install.strays)}, in the wrong namespace." if install.strays else ""
        message = f"{install.title} names it, but it {state}, so the plugin cannot start.{where}"
        yield error(
            "configmap", f"ConfigMap {name}", message, install.command("apply -f YOUR-CONFIGMAP.yaml")
        )
    else:
        yield from _check_selection(install, views)


def _check_selection(install: PluginInstall, views: Sequence[NodeView]) -> Iterator[Finding]:
    profiles = install.profiles
    chosen = {view.name: install.select(view.labels) for view in views}
    edit = install.command(f"edit configmap {quote(install.config_map)}")
    for name, profile in profiles.items():
        users = [node for node, selection in chosen.items() if selection.name == name]
        for finding in profile.findings:
            harmless = finding.severity == Severity.ERROR and not users and name != install.default
            who = f" It is selected on {name_list(users)}." if users else " No node selects it now."
            yield replace(
                finding,
                severity=Severity.WARNING if harmless else finding.severity,
                message=finding.message + who,
                fix=f"{edit}  # {finding.fix}",
            )
    sharing = [name for name, profile in profiles.items() if profile.replicas]
    example = sharing[0] if len(sharing) == 1 else next(iter(profiles)) if len(profiles) == 1 else "PROFILE"
    set_default, known = install.point_at(install.config_map, example), name_list(profiles, 8)
    if install.default and install.default not in profiles:
        message = (
            f"Its default profile is {install.default}, but ConfigMap {install.config_map} has only {known}."
        )
        yield error("selection", install.title, message, set_default)
    for node, selection in chosen.items():
        if selection.broken and selection.reason == "node label":
            message = (
                f"Its label {CONFIG_LABEL} selects the profile {selection.name}, but ConfigMap "
                f"{install.config_map} has only {known}, so the config manager exits."
            )
            yield error("selection", f"node {node}", message, install.label([node], example))
    if left := [node for node, selection in chosen.items() if not selection.name]:
        start = f"It sets no default profile, and the label {CONFIG_LABEL} is missing on {name_list(left)}"
        if chosen[left[0]].broken:
            yield error("selection", install.title, f"{start}, so the config manager exits.", set_default)
        elif sharing:
            # Beside labelled nodes, those without a label may well be meant to keep their cards whole.
            report = warning if len(left) == len(chosen) else info
            message = f"{start}, so nothing is shared there, whatever {name_list(sharing)} says."
            yield report("selection", install.title, message, set_default)
    if install.fallbacks is None and (
        labelled := [view.name for view in views if CONFIG_LABEL in view.labels]
    ):
        message = (
            f"It runs no config manager, so the label {CONFIG_LABEL} on "
            f"{name_list(labelled)} selects nothing."
        )
        fix = f"{install.tool} label node {' '.join(map(quote, labelled))} {CONFIG_LABEL}-"
        yield warning("selection", install.title, message, fix)


def _check_node(view: NodeView, install: PluginInstall | None) -> Iterator[Finding]:
    subject, chain = f"node {view.name}", replica_counts(view, install)
    restart = install.restart() if install else "kubectl -n NAMESPACE rollout restart daemonset/DEVICE-PLUGIN"
    if view.node and driver_changing(view.node):
        yield skipped("capacity", subject, "the GPU Operator is changing its driver or its MIG layout")
        return
    if not any(count.capacity for count in view.resources.values()):
        message = (
            "It is marked as a GPU node but offers no GPU: the driver, the runtime or the plugin is not up."
        )
        fix = (
            install.command(f"logs daemonset/{quote(install.daemonset)} --all-containers") if install else ""
        )
        yield error(
            "capacity", subject, message, fix or f"nvidia-smi  # on {view.name}; then install the plugin"
        )
        return
    if second := extra_resource_name(view):
        message = (
            f"It offers {view.resources[second].capacity} {second} beside the slices that its labels account "
            "for. One plugin never offers both names: a second runs, or the kubelet still has an old name."
        )
        yield warning(
            "capacity", subject, message, "kubectl get daemonsets -A  # and remove the second plugin"
        )
    profile = install.profile_of(view.labels) if install else None
    if profile is not None and (mismatch := _not_taken(view, chain, profile)):
        meant = f"Profile {chain.profile} ({chain.selected_by})" if chain.profile else "The empty config"
        message = f"{meant} gives {profile}, but {mismatch}. The plugin reads its config only when it starts."
        yield error("capacity", subject, message, restart)
    elif view.inventory.warning or (profile is not None and _label_differs(view, chain, profile)):
        said = view.inventory.warning or f"labels do not show what the plugin has, which is {profile}"
        gpu_count_in_doubt = view.inventory.warning and view.inventory.cards is None
        fix = f"nvidia-smi -L  # on {view.name}" if gpu_count_in_doubt else _restart_discovery(install)
        yield warning("labels", subject, f"The feature-discovery {said}.", fix)
    if "nvidia.com/gpu.count" not in view.labels and not view.gpus:
        yield skipped(
            "labels", subject, "it has neither feature-discovery labels nor readings to count its cards"
        )
    if chain.by_kubelet and chain.by_capacity and chain.by_kubelet != chain.by_capacity:
        message = (
            f"The kubelet holds {plural(chain.by_kubelet, 'id')} for each card, but the capacity comes to "
            f"{chain.by_capacity:g}. Unless this clears in a minute, the plugin has not registered again."
        )
        yield warning("kubelet-ids", subject, message, restart)


def _not_taken(view: NodeView, chain: ReplicaCounts, profile: Profile) -> str:
    """How the capacity differs from the profile; empty if it does not."""
    capacity = {name: count.capacity for name, count in view.resources.items() if count.capacity}
    for resource in sorted(profile.replicas.keys() | {GPU}):
        name = profile.offered_as(resource)
        if name in capacity and capacity[name] % profile.replicas.get(resource, 1):
            return f"the capacity of {name} is {capacity[name]}"
        if name not in capacity and (others := capacity.keys() & {resource, resource + ".shared"}):
            return f"the node offers {others.pop()}"
    total = _whole_card_capacity(view).get(profile.offered_as(GPU))
    if not total or not chain.by_config or not (cards := _cards(view)) or total == cards * chain.by_config:
        return ""
    # With the label right, the odd one out is the number of cards: one is lost, or not in the labels.
    if chain.by_config in (chain.by_kubelet, chain.by_label if total < cards * chain.by_config else None):
        return ""
    return f"the capacity is {total} on {plural(cards, 'card')}"


def _label_differs(view: NodeView, chain: ReplicaCounts, profile: Profile) -> bool:
    strategy = view.labels.get("nvidia.com/gpu.sharing-strategy")
    method = profile.method if GPU in profile.replicas else SharingMode.NONE
    return chain.by_config is not None and (
        chain.by_label not in (None, chain.by_config) or strategy not in (None, method)
    )


def _restart_discovery(install: PluginInstall | None) -> str:
    if install is None or install.kind == "plain":
        return "kubectl -n NAMESPACE edit daemonset/gpu-feature-discovery  # give it the plugin's CONFIG_FILE"
    name = "gpu-feature-discovery" if install.by_operator else f"{install.daemonset}-gpu-feature-discovery"
    return install.command(f"rollout restart daemonset/{quote(name)}")
