"""Plans a change of replica counts: the new ConfigMap and the steps to apply it. Nothing is applied here."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from gputop.deviceplugin.install import PluginInstall
from gputop.deviceplugin.mps import max_mps_clients
from gputop.deviceplugin.new_profile import NEW_NAME as NEW_NAME
from gputop.deviceplugin.new_profile import UNSHARED as UNSHARED
from gputop.deviceplugin.new_profile import add_profile, current_profile, loaded, profile_text, same_config
from gputop.deviceplugin.node_change import NodeChange
from gputop.deviceplugin.profile import Profile, load_profile
from gputop.deviceplugin.steps import FILE as FILE
from gputop.deviceplugin.steps import RolloutStep as RolloutStep
from gputop.deviceplugin.steps import Target, plan_steps
from gputop.deviceplugin.stranded import current_offer, offer_of
from gputop.model.base import Record
from gputop.model.cluster_ref import ClusterRef
from gputop.model.fleet import NodeView
from gputop.model.severity import Severity
from gputop.model.sharing.mode_table import SharingMode
from gputop.util.text import name_list
from gputop.util.yaml_text import comment, dump_yaml


class Rollout(Record, frozen=True, kw_only=True):
    """The new ConfigMap for one device plugin install, and the steps to apply it."""

    install: str
    config_map: dict[str, Any]
    profiles: dict[str, tuple[str, ...]]
    """The nodes that should use each advised profile."""
    steps: tuple[RolloutStep, ...]
    """Empty if the nodes already have the advised replicas."""
    notes: tuple[str, ...]


def plan_rollout(install: PluginInstall, views: Sequence[NodeView], wanted: Mapping[str, int]) -> Rollout:
    """Plan the ConfigMap and the steps that give the nodes their `wanted` replicas per GPU.

    `views` are all the nodes that the install serves. `wanted` may cover only some of them.
    """
    wanted, notes = _feasible(install, views, wanted)
    # A profile that fails only because of how the plugin is started is kept: the fix may lie there.
    data = {
        name: profile.text
        for name, profile in install.profiles.items()
        if profile.loads or load_profile(profile.text, name).loads
    }
    if broken := install.profiles.keys() - data.keys():
        notes.append(
            f"Profiles omitted because the device plugin cannot load them: {name_list(sorted(broken))}."
        )
    if install.unreadable:
        notes.append(
            f"The current config cannot be read ({install.unreadable.rstrip('.')}). Copy over any settings "
            "that you need from it."
        )
    nodes = [_change_of(view, install, wanted.get(view.name), data) for view in views]
    changes = any(node.profile for node in nodes)
    if changes and not install.config_map and any((node.before.replicas or 1) > 1 for node in nodes):
        install = replace(install, unreadable="GPUs are shared, but no ConfigMap was found")
    if changes and install.unreadable:
        # The new ConfigMap replaces one that is unknown, so every node needs a profile in it.
        counts = {node.view.name: node.before.replicas for node in nodes} | wanted
        nodes = [_change_of(view, install, counts[view.name], data, keep=False) for view in views]
    chosen: dict[str, list[str]] = {}
    for node in nodes:
        if node.view.name in wanted:
            profile = node.profile or install.select(node.view.labels).name or UNSHARED
            chosen.setdefault(profile, []).append(node.view.name)
    name, steps = _config_map_name(install), list[RolloutStep]()
    if changes:
        uniform = len(wanted) == len(views) and len(chosen) == 1
        common = next(node.profile for node in nodes if node.profile)
        target = _target(install, name, data, common if uniform or not install.follows_labels else "", nodes)
        steps, effects = plan_steps(install, nodes, target)
        notes += [*_load_errors(install, data, chosen), *effects]
    else:
        name, data = install.config_map if install.data else name, dict(install.data or {})
        notes = [f"Nothing to change: the replicas are already set on {name_list(wanted)}.", *notes]
    return Rollout(
        install=install.title,
        config_map={
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": name, "namespace": install.namespace}
            | (dict(install.map_metadata) if name == install.config_map else {}),
            "data": data,
        },
        profiles={profile: tuple(names) for profile, names in chosen.items()},
        steps=tuple(steps),
        notes=tuple(notes),
    )


def replicas_by_node(rollout: Rollout) -> dict[str, int]:
    """Return the replicas that the rollout gives each node."""
    data = rollout.config_map["data"]
    return {
        node: offer_of(loaded(data[profile])).replicas or 1
        for profile, nodes in rollout.profiles.items()
        for node in (nodes if profile in data else ())
    }


def _feasible(
    install: PluginInstall, views: Sequence[NodeView], wanted: Mapping[str, int]
) -> tuple[dict[str, int], list[str]]:
    """Return the counts that the install can give the nodes, and a note for each that is not as wanted."""
    counts, notes = dict(wanted), []
    capped: dict[int, list[str]] = {}
    one_config = not install.follows_labels
    if one_config:
        if len(set(wanted.values())) > 1 or len(wanted) < len(views):
            notes.append(
                "This device plugin has one config for all its nodes, so they all get the lowest "
                "replica count."
            )
        counts = dict.fromkeys((view.name for view in views), min(wanted.values()))
    for view in views:
        limit = max_mps_clients(view)
        if counts.get(view.name, 0) > limit and current_profile(view, install).method is SharingMode.MPS:
            capped.setdefault(limit, []).append(view.name)
            counts[view.name] = limit
    for limit, names in capped.items():
        notes.append(
            f"MPS serves at most {limit} clients on the GPUs of {name_list(names)}, so the replicas are "
            "capped at that."
        )
    return (dict.fromkeys(counts, min(counts.values())) if one_config else counts), notes


def _config_map_name(install: PluginInstall) -> str:
    # Helm would undo a change to its own ConfigMap, and one that we could not read must not be overwritten.
    if install.config_map and not install.helm_owns_map and not install.unreadable:
        return install.config_map
    return f"{NEW_NAME}-2" if install.config_map == NEW_NAME else NEW_NAME


def _change_of(
    view: NodeView, install: PluginInstall, replicas: int | None, data: dict[str, str], keep: bool = True
) -> NodeChange:
    """Decide what happens to a node, and add the profile that it needs to `data`.

    With `keep`, a node that already has these replicas is left as it is.
    """
    selected = install.profile_of(view.labels)
    before = current_offer(view, selected)
    if replicas is None:
        return NodeChange(view, before, offer_of(selected) if selected else before, "")
    text = profile_text(current_profile(view, install), replicas)
    after = offer_of(loaded(text))
    # Without a ConfigMap that can be read, there is only the node's own word to go by.
    if keep and before == after and (offer_of(selected) == after if selected else bool(install.unreadable)):
        return NodeChange(view, before, after, "")
    return NodeChange(
        view, before, after, add_profile(install, data, text, [install.select(view.labels).name])
    )


def _load_errors(install: PluginInstall, data: Mapping[str, str], names: Iterable[str]) -> Iterator[str]:
    """Say which of the advised profiles this plugin would refuse, because of how it is started."""
    for name in names:
        for finding in load_profile(data.get(name, ""), name, launch=install.started).findings:
            if finding.severity == Severity.ERROR:
                yield f"Fix this first. In the profile {name}, {finding.message} {finding.fix}"


def _target(
    install: PluginInstall, name: str, data: dict[str, str], common: str, nodes: Sequence[NodeChange]
) -> Target:
    """Choose the default under which an unlabelled node stays as it is, adding it to `data` if needed."""
    selection = install.select({})
    if selection.name in data:
        return Target(name, data, selection.name, common)
    if name == install.config_map and not selection.broken:
        return Target(name, data, "", common)
    in_turn = install.follows_labels and not install.unreadable and any(node.needs_clearing for node in nodes)
    if common and not in_turn:
        return Target(name, data, common, common)
    text = profile_text(Profile(""), 1)
    kept = UNSHARED if same_config(data.get(UNSHARED, text), text) else UNSHARED + "-default"
    data.setdefault(kept, text)
    return Target(name, data, kept, common)


def as_yaml(rollouts: Sequence[Rollout], remarks: Sequence[str], ref: ClusterRef) -> str:
    """Render the ConfigMaps as YAML. Everything else becomes comments, so the output can be applied as is."""
    documents = []
    for rollout in rollouts:
        lines = [comment(ref.prose(note)) for note in rollout.notes]
        for number, step in enumerate(rollout.steps, 1):
            lines.append(comment(f"{number}. {ref.prose(step.text)}{':' if step.command else '.'}"))
            if step.command:
                lines.append(comment(f"     {ref.command(step.command)}"))
        # Where there is no ConfigMap and none is needed, an empty one would only stop the plugin.
        if rollout.config_map["data"]:
            lines.append(dump_yaml(rollout.config_map))
        documents.append("".join(lines))
    return "".join(map(comment, remarks)) + "---\n".join(documents)
