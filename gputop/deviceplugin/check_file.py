"""Validates a device plugin config file without a cluster.

The file may hold ConfigMaps (with or without their ClusterPolicy), Helm values, or a bare config.
"""

import re
from collections.abc import Iterator

import yaml

from gputop.deviceplugin.install import CONFIG_LABEL
from gputop.deviceplugin.profile import CHECK, load_profile, yaml_hint
from gputop.deviceplugin.yaml_nodes import child, name_of, pairs_of, text_at, value_of
from gputop.model.finding import Finding, error, info, skipped, warning
from gputop.util.errors import InputError
from gputop.util.files import decode_text, read_bytes
from gputop.util.text import excerpt, printable
from gputop.util.yamlsafe import compose_documents

MAX_FILE_BYTES = 4 << 20
_PLUGIN_KEY = re.compile(r"\b(sharing|time.?slicing|mps|migStrategy)\W?\s*:", re.IGNORECASE)


def check_file(path: str) -> list[Finding]:
    """Validate the file at `path`. The path `-` means standard input."""
    name = "standard input" if path == "-" else printable(path)
    data = read_bytes(path, name, MAX_FILE_BYTES, if_too_large="Pass only the device plugin's ConfigMap.")
    return check_text(decode_text(data, name), name)


def check_text(text: str, name: str) -> list[Finding]:
    """Validate the contents of a file. `name` is what the findings call the file."""
    try:
        documents = [node for node in compose_documents(text, name) if value_of(node) is not None]
    except InputError as problem:
        return [error(CHECK, name, str(problem), yaml_hint(text))]
    if not documents:
        return [warning(CHECK, name, "The file is empty, so it shares nothing.", "gputop advise -o yaml")]
    objects = [item for node in documents for item in _list_items(node)]
    if maps := [node for node in objects if text_at(node, "kind") == "ConfigMap"]:
        policies = [node for node in objects if text_at(node, "kind") == "ClusterPolicy"]
        return list(_check_config_maps(maps, policies))
    if values := child(documents[0], "config", "map") or child(
        documents[0], "devicePlugin", "config", "data"
    ):
        config = child(documents[0], "config") or child(documents[0], "devicePlugin", "config")
        return [*_check_profiles(values, name), *_check_default(config, values, name)]
    if kind := text_at(documents[0], "kind"):
        raise InputError(
            f"{name} has kind {excerpt(kind)}, not 'ConfigMap'. Pass the device plugin's config."
        )
    return list(_check_profile(text, name, 1))


def _list_items(node: yaml.Node) -> list[yaml.Node]:
    """Return the items of a Kubernetes List, or else the object itself."""
    items = child(node, "items")
    return list(items.value) if isinstance(items, yaml.SequenceNode) else [node]


def _check_profile(text: str, subject: str, first_line: int | None) -> Iterator[Finding]:
    profile = load_profile(text, subject, first_line)
    yield from profile.findings
    if profile.loads:
        yield info(CHECK, subject, f"The plugin loads it: {profile}.")


def _check_profiles(data: yaml.Node | None, owner: str) -> Iterator[Finding]:
    seen = set()
    for key, node in pairs_of(data):
        name, line = name_of(key), key.start_mark.line + 1
        subject = f"profile {name}"
        if name in seen:
            yield warning(CHECK, subject, f"{name} (line {line}) replaces an earlier profile.", "Rename one.")
        seen.add(name)
        if not isinstance(value_of(node), str | None):
            message = f"{name} (line {line}) is not a string, so {owner} cannot be applied."
            yield error(CHECK, subject, message, f"Write `{name}: |-`, with the config indented below it.")
            continue
        # Only in a literal block do the profile's line numbers match the file's.
        literal = isinstance(node, yaml.ScalarNode) and node.style == "|"
        yield from _check_profile(node.value, subject, node.start_mark.line + 2 if literal else None)


def _check_default(config: yaml.Node | None, data: yaml.Node | None, subject: str) -> Iterator[Finding]:
    default, node = text_at(config, "default"), child(config, "default")
    if default and node is not None and child(data, default) is None:
        message = (
            f"default (line {node.start_mark.line + 1}) selects the profile {default}, which does not exist."
        )
        names = ", ".join(name_of(key) for key, _ in pairs_of(data))
        yield error("selection", subject, message, f"Make it one of: {names}.")


def _check_config_maps(maps: list[yaml.Node], policies: list[yaml.Node]) -> Iterator[Finding]:
    """Check the ConfigMaps that look like the plugin's, or all of them if none does.

    A rendered chart or a dump of a namespace has other ConfigMaps too, which the plugin never reads.
    """
    named = {text_at(policy, "spec", "devicePlugin", "config", "name") for policy in policies} - {""}
    plugin_maps = [
        node
        for node in maps
        if text_at(node, "metadata", "name") in named
        or any(_PLUGIN_KEY.search(text_at(value)) for _, value in pairs_of(child(node, "data")))
    ]
    for node in maps:
        if node in plugin_maps or not plugin_maps:
            yield from _check_config_map(node, policies)
        else:
            subject = f"ConfigMap {text_at(node, 'metadata', 'name')}"
            yield skipped(CHECK, subject, "it has none of the keys sharing, timeSlicing, mps and migStrategy")


def _check_config_map(node: yaml.Node, policies: list[yaml.Node]) -> Iterator[Finding]:
    name, data = text_at(node, "metadata", "name"), child(node, "data")
    subject = f"ConfigMap {name}"
    names = [name_of(key) for key, _ in pairs_of(data)]
    if not names:
        message = (
            f"data (line {(data or node).start_mark.line + 1}) has no profile, so the config manager exits."
        )
        yield error(CHECK, subject, message, "Put each config under `data`, as `NAME: |-`.")
        return
    yield from _check_profiles(data, subject)
    configs = [child(policy, "spec", "devicePlugin", "config") for policy in policies]
    config = next((candidate for candidate in configs if text_at(candidate, "name") == name), None)
    fix = f"Set devicePlugin.config.default, or run `kubectl label node NODE {CONFIG_LABEL}={names[0]}`."
    if config is not None and not text_at(config, "default"):
        message = (
            f"devicePlugin.config (line {config.start_mark.line + 1}) has a name and no default, so the GPU "
            f"Operator shares nothing on a node without the label {CONFIG_LABEL}."
        )
        yield warning("selection", subject, message, fix)
    elif config is not None:
        yield from _check_default(config, data, subject)
    elif "default" not in names:
        helm_outcome = "uses the only profile" if len(names) == 1 else "fails"
        message = (
            "A profile takes effect once a default or a node label selects it. With neither, the GPU "
            f"Operator shares nothing, and the Helm chart's config manager {helm_outcome}."
        )
        yield info("selection", subject, message, fix)
