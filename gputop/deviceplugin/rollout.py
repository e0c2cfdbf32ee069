"""The ConfigMap for some replica counts, and the steps that make it take effect. Nothing is applied."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import yaml

from gputop.deviceplugin.install import CONFIG_LABEL, PluginInstall, gpu_resource_capacity
from gputop.deviceplugin.profile import GPU, MAX_MPS_REPLICAS, Profile
from gputop.model.base import Record
from gputop.model.cluster_ref import ClusterRef
from gputop.model.fleet import NodeView
from gputop.model.sharing.modes import SharingMode
from gputop.util.text import name_list, printable
from gputop.util.yamlsafe import load_documents

FILE = "gpu-sharing.yaml"
NEW_NAME = "gpu-sharing"
UNSHARED = "unshared"


class RolloutStep(Record, frozen=True, kw_only=True):
    text: str
    command: str = ""


class Rollout(Record, frozen=True, kw_only=True):
    install: str
    config_map: dict[str, Any]
    profiles: dict[str, tuple[str, ...]]
    """The nodes of each profile that is advised."""
    steps: tuple[RolloutStep, ...]
    notes: tuple[str, ...]


def plan_rollout(install: PluginInstall, views: Sequence[NodeView], wanted: Mapping[str, int]) -> Rollout:
    """`views` are all the nodes that the install serves, and `wanted` has the count for some of them."""
    notes = []
    over = [
        v.name
        for v in views
        if wanted.get(v.name, 0) > MAX_MPS_REPLICAS and _present(v, install).method == SharingMode.MPS
    ]
    if over:
        notes.append(
            f"MPS serves at most {MAX_MPS_REPLICAS} clients, so that is the count on {name_list(over)}."
        )
        wanted = {**wanted, **dict.fromkeys(over, MAX_MPS_REPLICAS)}
    if install.fallbacks is None and install.kind == "plain":
        if len(set(wanted.values())) > 1 or len(wanted) < len(views):
            notes.append("This plugin has one config for all its nodes, so all get the lowest count.")
        wanted = dict.fromkeys((view.name for view in views), min(wanted.values()))
    data = {name: profile.text for name, profile in install.profiles.items() if profile.loads}
    if broken := install.profiles.keys() - data.keys():
        notes.append(
            f"Left out, since the plugin cannot load them: the profiles {name_list(sorted(broken))}."
        )
    if install.unreadable:
        notes.append(
            f"The present config is unknown ({install.unreadable.rstrip('.')}). Copy in what you need of it."
        )
    chosen: dict[str, list[str]] = {}
    for view in views:
        if view.name in wanted:
            chosen.setdefault(_add_profile(data, view, install, wanted[view.name]), []).append(view.name)
    default = _default(install, data, chosen, everywhere=len(wanted) == len(views))
    # Helm would undo a change to its own ConfigMap, and one that we could not read must not be overwritten.
    reuse = install.config_map and not install.helm_owns_map and not install.unreadable
    name = install.config_map if reuse else NEW_NAME + ("-2" if install.config_map == NEW_NAME else "")
    notes += _crowding(views, wanted)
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


def _present(view: NodeView, install: PluginInstall) -> Profile:
    """How the node shares: by its profile, else by its labels and its resource's name."""
    present = install.profile_of(view.labels)
    if present is not None and present.replicas:
        return present
    renamed = GPU + ".shared" in gpu_resource_capacity(view)
    mps = view.inventory.sharing is SharingMode.MPS
    return Profile(
        present.text if present else "",
        [],
        SharingMode.MPS if mps else SharingMode.TIME_SLICING,
        {},
        renamed,
        mps,
    )


def _add_profile(data: dict[str, str], view: NodeView, install: PluginInstall, replicas: int) -> str:
    """Return the name of the node's profile with the new count, which is added unless it is there."""
    present = _present(view, install)
    text = _profile_text(present, replicas)
    stem = f"{present.method}-{replicas}{'-renamed' if present.renamed else ''}" if replicas > 1 else UNSHARED
    own = install.select(view.labels).name
    for name in (own, *data):
        if name in data and not install.profiles.get(name, Profile("")).findings and _same(data[name], text):
            return name
    name = next(
        name for n in range(1, len(data) + 2) if (name := stem + (f"-{n}" if n > 1 else "")) not in data
    )
    data[name] = text
    return name


def _parsed(text: str) -> dict[str, Any]:
    first = next(iter(load_documents(text, "The profile")), None)
    return first if isinstance(first, dict) else {}


def _same(one: str, other: str) -> bool:
    return bool(_without_defaults(_parsed(one)) == _without_defaults(_parsed(other)))


def _without_defaults(config: Any) -> Any:
    """Without what only spells out a default."""
    if isinstance(config, list):
        return list(map(_without_defaults, config))
    if not isinstance(config, dict):
        return config
    return {
        key: _without_defaults(value)
        for key, value in config.items()
        if (key, value) != ("renameByDefault", False)
    }


def _profile_text(present: Profile, replicas: int) -> str:
    """All else stays as it is: the flags, the method, the resource's name and the other resources' counts."""
    kept = {str(key).lower(): value for key, value in _parsed(present.text).items()}
    config: dict[str, Any] = {
        "version": "v1",
        **{key: kept[key] for key in ("flags", "imex") if kept.get(key)},
    }
    counts = {name: count for name, count in (present.replicas | {GPU: replicas}).items() if count > 1}
    mps = present.method == SharingMode.MPS
    block: dict[str, Any] = {"renameByDefault": True} if present.renamed else {}
    if present.refuses_many != mps:
        block["failRequestsGreaterThanOne"] = present.refuses_many
    if counts:
        block["resources"] = [{"name": name, "replicas": count} for name, count in counts.items()]
        config["sharing"] = {"mps" if mps else "timeSlicing": block}
    return yaml.safe_dump(config, sort_keys=False)


def _default(
    install: PluginInstall, data: dict[str, str], chosen: Mapping[str, list[str]], *, everywhere: bool
) -> str:
    """Where nodes differ, one without a label keeps what it has."""
    if everywhere and len(chosen) == 1:
        return next(iter(chosen))
    if (present := install.select({}).name) in data:
        return present
    text = _profile_text(Profile(""), 1)
    name = UNSHARED if _same(data.get(UNSHARED, text), text) else UNSHARED + "-default"
    data.setdefault(name, text)
    return name


def _crowding(views: Sequence[NodeView], wanted: Mapping[str, int]) -> Iterator[str]:
    crowded = [
        view.name
        for view in views
        if view.name in wanted
        and view.slices
        and (view.slices.used or 0) > wanted[view.name] * (len(view.gpus) or view.inventory.cards or 1 << 20)
    ]
    if crowded:
        yield f"Pods on {name_list(crowded)} hold more slices than will be offered. Drain such a node first."
    if renamed := [
        view.name for view in views if wanted.get(view.name) == 1 and GPU + ".shared" in view.resources
    ]:
        yield f"Unshared, {name_list(renamed)} will offer {GPU}, and no longer {GPU}.shared."
    if wide := [
        pod.key
        for view in views
        if wanted.get(view.name, 1) > 1 and view.inventory.replicas == 1
        for pod in view.gpu_pods
        if sum(pod.gpu_requests.values()) > 1
    ]:
        yield f"Once shared, several GPUs may be slices of one card. Keep whole nodes for {name_list(wide)}."
    flips = [
        view.name
        for view in views
        if view.name in wanted
        and view.inventory.replicas
        and (view.inventory.replicas > 1) != (wanted[view.name] > 1)
    ]
    if flips:
        yield (
            f"On {name_list(flips)}, the label nvidia.com/gpu.product gains or loses -SHARED. Check node "
            "selectors."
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
        yield RolloutStep(text=f"Have {install.title} use it", command=install.point_at(name, default))
    labels = {view.name: view.labels.get(CONFIG_LABEL) for view in views}
    for profile, nodes in chosen.items() if install.kind != "plain" or install.fallbacks is not None else ():
        if others := [node for node in nodes if (labels[node] or default) != profile]:
            yield RolloutStep(
                text=f"Give {name_list(others)} the profile {profile}", command=install.label(others, profile)
            )
    yield RolloutStep(
        text="Restart the plugin, which reads its config only at its start", command=install.restart()
    )
    yield RolloutStep(text="Check that it took", command="gputop doctor")


class _Dumper(yaml.SafeDumper):
    def text(self, value: str) -> yaml.Node:
        return self.represent_scalar("tag:yaml.org,2002:str", value, style="|" if "\n" in value else None)


_Dumper.add_representer(str, _Dumper.text)


def as_yaml(rollouts: Sequence[Rollout], remarks: Sequence[str], ref: ClusterRef) -> str:
    """The ConfigMaps, with everything else as comments, so that the whole can be applied."""

    def comment(text: str) -> str:
        return "# " + re.sub("[\ufeff\ufffe\uffff]", "?", printable(text)) + "\n"

    documents = []
    for rollout in rollouts:
        lines = list(map(comment, rollout.notes))
        for number, step in enumerate(rollout.steps, 1):
            lines += [comment(f"{number}. {step.text}:"), comment(f"     {ref.command(step.command)}")]
        documents.append("".join(lines) + yaml.dump(rollout.config_map, Dumper=_Dumper, sort_keys=False))
    return "".join(map(comment, remarks)) + "---\n".join(documents)
