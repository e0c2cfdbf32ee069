"""Finds the allocation policy that the device plugin uses on a node, and where it is set."""

import re
from typing import NamedTuple

from gputop.deviceplugin.discover import PluginInstalls, find_installs
from gputop.deviceplugin.install import PluginInstall, install_on, is_plugin_pod, other_manager, version_of
from gputop.kube.client import ApiClient
from gputop.model.allocation_policy import AllocationPolicy
from gputop.model.fleet import Fleet, NodeView

FIRST_VERSION = (0, 20)
"""The first plugin that has the setting. Older ones always distribute."""
FLAG = "--shared-devices-allocation-policy"
VARIABLE = "SHARED_DEVICES_ALLOCATION_POLICY"
_FLAG_VALUE = re.compile(rf"(?:^|[\s'\"])--?{FLAG[2:]}(?:=|\s+)['\"]?([^\s'\";&]*)")
_SHELL_SCRIPT_OPTION = re.compile(r"-[a-z]*c")


class PolicySetting(NamedTuple):
    """One place that sets the allocation policy."""

    source: str
    value: str | None
    """None if it cannot be read."""


def settings_on(view: NodeView, install: PluginInstall) -> list[PolicySetting]:
    """Return the settings for a node in the plugin's order of precedence: flag, variable, config file."""
    settings = []
    if values := _FLAG_VALUE.findall(_command_line(install)):
        settings.append(PolicySetting(FLAG, _literal(values[-1])))
    if VARIABLE in install.variables:
        settings.append(PolicySetting(VARIABLE, _literal(install.variables[VARIABLE])))
    elif install.has_env_from:
        settings.append(PolicySetting("envFrom", None))
    profile = install.profile_of(view.labels)
    if profile is None:
        settings.append(PolicySetting("the config", None))
    elif profile.allocation_policy:
        settings.append(
            PolicySetting(f"profile {install.select(view.labels).name}", profile.allocation_policy)
        )
    return settings


def predates_policies(view: NodeView, install: PluginInstall | None) -> bool:
    """Whether the node's plugin is known to be too old for the setting. Its pod is asked first."""
    running = (
        version_of(container.image)
        for pod in view.pods
        if not pod.finished and is_plugin_pod(pod)
        for container in pod.spec.containers
        if "device-plugin" in container.name
    )
    version = next(filter(None, running), None)
    if version is None and install is not None:
        version = version_of(install.image or f":{install.version}")
    return version is not None and version < FIRST_VERSION


def policy_on(view: NodeView, installs: PluginInstalls) -> AllocationPolicy:
    """Return the node's policy. It is `distributed` wherever the policy cannot change a prediction."""
    install = install_on(view, installs.found)
    if not _may_matter(view) or predates_policies(view, install):
        return "distributed"
    if install is None:
        unseen = installs.missing and not view.pods_complete
        return "unknown" if unseen or any(map(is_plugin_pod, view.pods)) else "distributed"
    match next((setting.value for setting in settings_on(view, install)), "distributed"):
        case "distributed":
            return "distributed"
        case "packed":
            return "packed"
    return "unknown"


def policies_of(fleet: Fleet, installs: PluginInstalls) -> dict[str, AllocationPolicy]:
    """Return each GPU node's policy, by node name."""
    return {view.name: policy_on(view, installs) for view in fleet.nodes}


async def read_policies(api: ApiClient, fleet: Fleet) -> dict[str, AllocationPolicy]:
    """Like `policies_of`, but read the plugin's config too, unless no node's policy can matter."""
    if not any(_may_matter(view) and not predates_policies(view, None) for view in fleet.nodes):
        return {}
    return policies_of(fleet, await find_installs(api, fleet))


def _may_matter(view: NodeView) -> bool:
    """Whether the plugin has several shared GPUs or MIG instances to choose from, and they have readings."""
    devices = sum(len(gpu.instances) or 1 for gpu in view.gpus)
    shared = view.inventory.sharing.traits.is_shared or any(gpu.shared for gpu in view.gpus)
    return devices > 1 and shared and not other_manager(view)


def _command_line(install: PluginInstall) -> str:
    """Return the words that start the plugin. After `sh -c SCRIPT`, further words reach it only by `$@`."""
    words = [*install.launch.get("command", ()), *install.launch.get("args", ())]
    for at, word in enumerate(words[1:-1], 1):
        if words[0].endswith("sh") and _SHELL_SCRIPT_OPTION.fullmatch(word):
            return " ".join(words[at + 1 :]) if "$@" in words[at + 1] else words[at + 1]
    return " ".join(words)


def _literal(value: str | None) -> str | None:
    """Return the value, or None if it refers to a variable."""
    return None if value is None or "$" in value else value
