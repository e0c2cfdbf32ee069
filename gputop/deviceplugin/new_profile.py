"""Writes a profile with other replicas, and finds or chooses its key in the ConfigMap."""

from collections.abc import Collection
from functools import lru_cache
from typing import Any

import yaml

from gputop.deviceplugin.install import PluginInstall
from gputop.deviceplugin.profile import GPU, Profile, load_profile
from gputop.deviceplugin.stranded import current_offer, offer_of
from gputop.model.fleet import NodeView
from gputop.model.severity import Severity
from gputop.model.sharing.mode_table import SharingMode
from gputop.util.yamlsafe import load_documents

NEW_NAME = "gpu-sharing"
"""The name of the ConfigMap that gputop creates."""
UNSHARED = "unshared"


def add_profile(install: PluginInstall, data: dict[str, str], text: str, avoid: Collection[str] = ()) -> str:
    """Return the key of a profile in `data` that equals `text`, adding one if there is none.

    No key in `avoid` is used. A plugin reloads only for another key, even if its own has been edited.
    """
    for name, other in data.items():
        if name not in avoid and _is_reusable(install, name) and same_config(other, text):
            return name
    resource, replicas, mps = offer_of(loaded(text))
    method = SharingMode.MPS if mps else SharingMode.TIME_SLICING
    suffix = "" if resource == GPU else "-renamed"
    stem = UNSHARED if replicas == 1 else f"{method}-{replicas}{suffix}"
    name, number = stem, 1
    while name in data or name in avoid:
        number += 1
        name = f"{stem}-{number}"
    data[name] = text
    return name


def _is_reusable(install: PluginInstall, name: str) -> bool:
    findings = install.profiles[name].findings if name in install.profiles else ()
    return all(finding.severity == Severity.INFO for finding in findings)


def current_profile(view: NodeView, install: PluginInstall) -> Profile:
    """Return how the node shares its GPUs, from its profile or else from its labels and resource name."""
    current = install.profile_of(view.labels)
    if current is not None and current.replicas:
        return current
    offer = current_offer(view, None)
    method = SharingMode.MPS if offer.mps else SharingMode.TIME_SLICING
    return Profile(current.text if current else "", [], method, {}, offer.resource != GPU, offer.mps)


@lru_cache(maxsize=256)
def loaded(text: str) -> Profile:
    return load_profile(text, "")


@lru_cache(maxsize=256)
def _parsed(text: str) -> dict[str, Any]:
    first = next(iter(load_documents(text, "The profile")), None)
    return first if isinstance(first, dict) else {}


def same_config(first: str, second: str) -> bool:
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


def profile_text(current: Profile, replicas: int) -> str:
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
