"""Plans a change of replica counts: the new ConfigMap and the steps to apply it. Nothing is applied here."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import yaml

from gputop.deviceplugin.install import CONFIG_LABEL, PluginInstall, gpu_resource_capacity
from gputop.deviceplugin.profile import GPU, MAX_MPS_REPLICAS, Profile
from gputop.model.base import Record
from gputop.model.cluster_ref import ClusterRef
from gputop.model.fleet import NodeView
from gputop.model.sharing.mode_table import SharingMode
from gputop.util.text import name_list, printable
from gputop.util.yamlsafe import load_documents

FILE = "gpu-sharing.yaml"
NEW_NAME = "gpu-sharing"
UNSHARED = "unshared"


class RolloutStep(Record, frozen=True, kw_only=True):
    """One manual step of a rollout, with the command that performs it."""

    text: str
    command: str = ""


class Rollout(Record, frozen=True, kw_only=True):
    """The new ConfigMap for one device plugin install, and the steps to apply it."""

    install: str
    config_map: dict[str, Any]
    profiles: dict[str, tuple[str, ...]]
    """The nodes that should use each advised profile."""
    steps: tuple[RolloutStep, ...]
    notes: tuple[str, ...]


def plan_rollout(install: PluginInstall, views: Sequence[NodeView], wanted: Mapping[str, int]) -> Rollout:
    """Plan the ConfigMap and the steps that give the nodes their `wanted` replicas per GPU.

    `views` are all the nodes that the install serves. `wanted` may cover only some of them.
    """
    notes = []
    over_mps_limit = [
        view.name
        for view in views
        if wanted.get(view.name, 0) > MAX_MPS_REPLICAS
        and _current_profile(view, install).method == SharingMode.MPS
    ]
    if over_mps_limit:
        notes.append(
            f"MPS serves at most {MAX_MPS_REPLICAS} clients, so the replicas are capped at that on "
            f"{name_list(over_mps_limit)}."
        )
        wanted = {**wanted, **dict.fromkeys(over_mps_limit, MAX_MPS_REPLICAS)}
    if install.fallbacks is None and install.kind == "plain":
        if len(set(wanted.values())) > 1 or len(wanted) < len(views):
            notes.append(
                "This device plugin has one config for all its nodes, so they all get the lowest "
                "replica count."
            )
        wanted = dict.fromkeys((view.name for view in views), min(wanted.values()))
    data = {name: profile.text for name, profile in install.profiles.items() if profile.loads}
    if broken := install.profiles.keys() - data.keys():
        notes.append(
            f"Profiles omitted because the device plugin cannot load them: {name_list(sorted(broken))}."
        )
    if install.unreadable:
        notes.append(
            f"The current config cannot be read ({install.unreadable.rstrip('.')}). Copy over any settings "
            "that you need from it."
        )
    chosen: dict[str, list[str]] = {}
    for view in views:
        if view.name in wanted:
            chosen.setdefault(_add_profile(data, view, install, wanted[view.name]), []).append(view.name)
    default = _default_profile(install, data, chosen, everywhere=len(wanted) == len(views))
    # Helm would undo a change to its own ConfigMap, and one that we could not read must not be overwritten.
    if install.config_map and not install.helm_owns_map and not install.unreadable:
        name = install.config_map
    elif install.config_map == NEW_NAME:
        name = f"{NEW_NAME}-2"
    else:
        name = NEW_NAME
    notes += _side_effects(views, wanted)
    return Rollout(
        install=install.title,
        config_map={
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": name, "namespace": install.namespace},
            "data": data,
        },
        profiles={profile: tuple(nodes) for profile, nodes in chosen.items()},
        steps=tuple(_steps(install, name, default, chosen, views)),
        notes=tuple(notes),
    )


def _current_profile(view: NodeView, install: PluginInstall) -> Profile:
    """Return how the node shares its GPUs, from its profile or else from its labels and resource name."""
    current = install.profile_of(view.labels)
    if current is not None and current.replicas:
        return current
    renamed = GPU + ".shared" in gpu_resource_capacity(view)
    mps = view.inventory.sharing is SharingMode.MPS
    return Profile(
        current.text if current else "",
        [],
        SharingMode.MPS if mps else SharingMode.TIME_SLICING,
        {},
        renamed,
        mps,
    )


def _add_profile(data: dict[str, str], view: NodeView, install: PluginInstall, replicas: int) -> str:
    """Return the name of a profile for the node with this replica count, adding it to `data` if needed."""
    current = _current_profile(view, install)
    text = _profile_text(current, replicas)
    suffix = "-renamed" if current.renamed else ""
    stem = f"{current.method}-{replicas}{suffix}" if replicas > 1 else UNSHARED
    selected = install.select(view.labels).name
    for name in (selected, *data):
        if (
            name in data
            and not install.profiles.get(name, Profile("")).findings
            and _same_config(data[name], text)
        ):
            return name
    name, number = stem, 1
    while name in data:
        number += 1
        name = f"{stem}-{number}"
    data[name] = text
    return name


def _parsed(text: str) -> dict[str, Any]:
    first = next(iter(load_documents(text, "The profile")), None)
    return first if isinstance(first, dict) else {}


def _same_config(first: str, second: str) -> bool:
    return bool(_without_defaults(_parsed(first)) == _without_defaults(_parsed(second)))


def _without_defaults(config: Any) -> Any:
    """Return the config without the keys that only restate a default."""
    if isinstance(config, list):
        return list(map(_without_defaults, config))
    if not isinstance(config, dict):
        return config
    return {
        key: _without_defaults(value)
        for key, value in config.items()
        if (key, value) != ("renameByDefault", False)
    }


def _profile_text(current: Profile, replicas: int) -> str:
    """Return the profile's YAML with a new replica count.

    The flags, the sharing method, the resource name and the counts of other resources are kept.
    """
    kept = {str(key).lower(): value for key, value in _parsed(current.text).items()}
    config: dict[str, Any] = {
        "version": "v1",
        **{key: kept[key] for key in ("flags", "imex") if kept.get(key)},
    }
    counts = {name: count for name, count in (current.replicas | {GPU: replicas}).items() if count > 1}
    mps = current.method == SharingMode.MPS
    block: dict[str, Any] = {"renameByDefault": True} if current.renamed else {}
    if current.refuses_many != mps:
        block["failRequestsGreaterThanOne"] = current.refuses_many
    if counts:
        block["resources"] = [{"name": name, "replicas": count} for name, count in counts.items()]
        config["sharing"] = {"mps" if mps else "timeSlicing": block}
    return yaml.safe_dump(config, sort_keys=False)


def _default_profile(
    install: PluginInstall, data: dict[str, str], chosen: Mapping[str, list[str]], *, everywhere: bool
) -> str:
    """Choose the default profile. If nodes differ, an unlabelled node keeps its current config."""
    if everywhere and len(chosen) == 1:
        return next(iter(chosen))
    if (current := install.select({}).name) in data:
        return current
    text = _profile_text(Profile(""), 1)
    name = UNSHARED if _same_config(data.get(UNSHARED, text), text) else UNSHARED + "-default"
    data.setdefault(name, text)
    return name


def _side_effects(views: Sequence[NodeView], wanted: Mapping[str, int]) -> Iterator[str]:
    """Describe how the new replica counts affect running pods, resource names and node labels."""
    crowded = [
        view.name
        for view in views
        if view.name in wanted
        and view.slices
        and (view.slices.used or 0) > wanted[view.name] * (len(view.gpus) or view.inventory.cards or 1 << 20)
    ]
    if crowded:
        yield (
            f"Pods on {name_list(crowded)} hold more slices than will be advertised. Drain those nodes first."
        )
    if renamed := [
        view.name for view in views if wanted.get(view.name) == 1 and GPU + ".shared" in view.resources
    ]:
        yield f"Without sharing, {name_list(renamed)} will advertise {GPU} instead of {GPU}.shared."
    if multi_gpu_pods := [
        pod.key
        for view in views
        if wanted.get(view.name, 1) > 1 and view.inventory.replicas == 1
        for pod in view.gpu_pods
        if sum(pod.gpu_requests.values()) > 1
    ]:
        yield (
            "With sharing, a request for several GPUs may get slices of the same GPU. Keep unshared nodes "
            f"for {name_list(multi_gpu_pods)}."
        )
    relabelled = [
        view.name
        for view in views
        if view.name in wanted
        and view.inventory.replicas
        and (view.inventory.replicas > 1) != (wanted[view.name] > 1)
    ]
    if relabelled:
        yield (
            f"On {name_list(relabelled)}, the label nvidia.com/gpu.product gains or loses -SHARED. Check "
            "node selectors."
        )


def _steps(
    install: PluginInstall,
    name: str,
    default: str,
    chosen: Mapping[str, list[str]],
    views: Sequence[NodeView],
) -> Iterator[RolloutStep]:
    yield RolloutStep(text=f"Save this as {FILE}, and apply it", command=f"{install.tool} apply -f {FILE}")
    if (name, default) != (install.config_map, install.default):
        yield RolloutStep(
            text=f"Configure {install.title} to use it", command=install.set_config_command(name, default)
        )
    labels = {view.name: view.labels.get(CONFIG_LABEL) for view in views}
    if install.kind != "plain" or install.fallbacks is not None:
        for profile, nodes in chosen.items():
            if others := [node for node in nodes if (labels[node] or default) != profile]:
                text = f"Select the profile {profile} on {name_list(others)}"
                yield RolloutStep(text=text, command=install.label(others, profile))
    yield RolloutStep(
        text="Restart the device plugin, which reads its config only at startup", command=install.restart()
    )
    yield RolloutStep(text="Check that the change has taken effect", command="gputop doctor")


class _Dumper(yaml.SafeDumper):
    """A YAML dumper that writes multi-line strings as literal blocks."""

    def text(self, value: str) -> yaml.Node:
        return self.represent_scalar("tag:yaml.org,2002:str", value, style="|" if "\n" in value else None)


_Dumper.add_representer(str, _Dumper.text)


def as_yaml(rollouts: Sequence[Rollout], remarks: Sequence[str], ref: ClusterRef) -> str:
    """Render the ConfigMaps as YAML. Everything else becomes comments, so the output can be applied as is."""

    def comment(text: str) -> str:
        return "# " + re.sub("[\ufeff\ufffe\uffff]", "?", printable(text)) + "\n"

    documents = []
    for rollout in rollouts:
        lines = list(map(comment, rollout.notes))
        for number, step in enumerate(rollout.steps, 1):
            lines += [comment(f"{number}. {step.text}:"), comment(f"     {ref.command(step.command)}")]
        documents.append("".join(lines) + yaml.dump(rollout.config_map, Dumper=_Dumper, sort_keys=False))
    return "".join(map(comment, remarks)) + "---\n".join(documents)
