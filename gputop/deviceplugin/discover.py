"""Find the device plugin's installs in a cluster, each with its ConfigMap."""

import asyncio
import posixpath
import re
from dataclasses import replace
from typing import NamedTuple
from urllib.parse import quote

from gputop.deviceplugin.install import CONFIG_FLAG, PluginInstall, is_plugin_name, on_openshift
from gputop.kube.client import ApiClient
from gputop.kube.errors import ApiError
from gputop.kube.lookup import list_optional
from gputop.model.base import Wire
from gputop.model.fleet import Fleet
from gputop.model.k8s.objects import EnvVar, KubeObject, Named
from gputop.model.k8s.scheduling import Toleration

_RELEASE = "meta.helm.sh/release-name"
_SHARES = re.compile(r"^[\s{\"]*sharing\"?\s*:[\s\S]*replicas", re.MULTILINE | re.IGNORECASE)


class _Choice(Wire, frozen=True):
    name: str = ""
    default: str = ""


class _PluginSpec(Wire, frozen=True):
    enabled: bool = True
    config: _Choice = _Choice()


class _PolicySpec(Wire, frozen=True):
    device_plugin: _PluginSpec = _PluginSpec()


class _PolicyStatus(Wire, frozen=True):
    state: str = ""
    namespace: str = ""


class _Policy(KubeObject, frozen=True):
    spec: _PolicySpec = _PolicySpec()
    status: _PolicyStatus = _PolicyStatus()


class _Mount(Wire, frozen=True):
    name: str = ""
    mount_path: str = ""
    sub_path: str = ""


class _Container(Wire, frozen=True):
    name: str = ""
    image: str = ""
    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()
    env: tuple[EnvVar, ...] = ()
    volume_mounts: tuple[_Mount, ...] = ()

    def variable(self, name: str) -> str:
        return next((var.value for var in self.env if var.name == name), "")


class _KeyPath(Wire, frozen=True):
    key: str = ""
    path: str = ""


class _MapSource(Named, frozen=True):
    items: tuple[_KeyPath, ...] = ()


class _Volume(Named, frozen=True):
    config_map: _MapSource | None = None


class _PodSpec(Wire, frozen=True):
    containers: tuple[_Container, ...] = ()
    init_containers: tuple[_Container, ...] = ()
    volumes: tuple[_Volume, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    node_selector: dict[str, str] | None = None


class _Template(Wire, frozen=True):
    spec: _PodSpec = _PodSpec()


class _SetSpec(Wire, frozen=True):
    template: _Template = _Template()


class _DaemonSet(KubeObject, frozen=True):
    spec: _SetSpec = _SetSpec()


class _ConfigMap(KubeObject, frozen=True):
    data: dict[str, str] = {}


class PluginInstalls(NamedTuple):
    found: list[PluginInstall]
    missing: str = ""
    """Why there may be more."""


async def find_installs(api: ApiClient | None, fleet: Fleet) -> PluginInstalls:
    policies, sets = await asyncio.gather(
        list_optional(api, "/apis/nvidia.com/v1/clusterpolicies", _Policy),
        list_optional(api, "/apis/apps/v1/daemonsets", _DaemonSet),
    )
    plugins = [(each, install) for each in sets.items if (install := _from_daemonset(each))]
    installs = [install for each, install in plugins if not (policies.items and install.by_operator)]
    own = next((install for _, install in plugins if install.by_operator), None)
    # The operator obeys one ClusterPolicy, and marks the others as ignored.
    for policy in sorted(policies.items, key=lambda one: one.status.state == "ignored")[:1]:
        if policy.spec.device_plugin.enabled:
            installs = [_from_policy(policy, own, fleet)] + [
                one for one in installs if own or one.daemonset != PluginInstall.daemonset
            ]
    if on_openshift(fleet.by_name.values()):
        installs = [replace(one, kind="openshift") if one.by_operator else one for one in installs]
    missing = sets.missing or ("" if policies.absent else policies.missing)
    return PluginInstalls([await _with_config_map(api, one) for one in installs] if api else [], missing)


def _from_policy(policy: _Policy, running: PluginInstall | None, fleet: Fleet) -> PluginInstall:
    pods = (
        pod for pod in fleet.all_pods() if pod.name.startswith(("gpu-operator-", PluginInstall.daemonset))
    )
    namespace = policy.status.namespace or next((pod.namespace for pod in pods), "")
    base = running or PluginInstall("operator", namespace)
    choice = policy.spec.device_plugin.config
    return replace(
        base,
        owner=policy.name,
        state=policy.status.state,
        config_map=choice.name,
        default=choice.default,
        fallbacks=("empty",),
    )


def _from_daemonset(daemonset: _DaemonSet) -> PluginInstall | None:
    pod, meta = daemonset.spec.template.spec, daemonset.metadata
    everything = (*pod.init_containers, *pod.containers)
    managers = [
        each for each in everything if each.variable("CONFIG_FILE_SRCDIR") or "config-manager" in each.command
    ]
    plugin = next((each for each in pod.containers if each not in managers), None)
    if plugin is None or not is_plugin_name(meta.name, plugin.name):
        return None
    chart = meta.labels.get("helm.sh/chart", "")
    install = PluginInstall(
        "plain",
        meta.namespace,
        meta.name,
        image=plugin.image,
        container=plugin.name,
        launch={"command": plugin.command, "args": plugin.args},
        node_selector=pod.node_selector or {},
        tolerations=pod.tolerations,
    )
    if owner := next((each for each in meta.owner_references if each.kind == "ClusterPolicy"), None):
        install = replace(install, kind="operator", owner=owner.name)
    elif (
        chart.startswith("nvidia-device-plugin") or meta.labels.get("app.kubernetes.io/managed-by") == "Helm"
    ):
        release = meta.annotations.get(_RELEASE) or meta.labels.get("app.kubernetes.io/instance", meta.name)
        install = replace(install, kind="helm", owner=release, chart_version=chart.partition("plugin-")[2])
    if not managers:
        name, key = _mounted(pod, plugin, _config_file(plugin))
        unreadable = "its config file is in no ConfigMap" if _config_file(plugin) and not name else ""
        return replace(install, config_map=name, default=key, unreadable=unreadable)
    manager = managers[0]
    name, _ = _mounted(pod, manager, manager.variable("CONFIG_FILE_SRCDIR") + "/any")
    name = name or next((each.config_map.name for each in pod.volumes if each.config_map), "")
    fallbacks = tuple(map(str.strip, manager.variable("FALLBACK_STRATEGIES").split(",")))
    return replace(install, config_map=name, default=manager.variable("DEFAULT_CONFIG"), fallbacks=fallbacks)


def _config_file(plugin: _Container) -> str:
    flag = CONFIG_FLAG.search(" ".join((*plugin.command, *plugin.args)))
    return flag[2] if flag else plugin.variable("CONFIG_FILE")


def _mounted(pod: _PodSpec, container: _Container, path: str) -> tuple[str, str]:
    """The ConfigMap and the key that a container sees at a path."""
    maps = {volume.name: volume.config_map for volume in pod.volumes}
    for mount in container.volume_mounts:
        source = maps.get(mount.name)
        if source and mount.mount_path.rstrip("/") in (path, posixpath.dirname(path)):
            file = mount.sub_path or posixpath.basename(path)
            return source.name, next((item.key for item in source.items if item.path == file), file)
    return "", ""


async def _with_config_map(api: ApiClient, install: PluginInstall) -> PluginInstall:
    name, namesakes = install.config_map, []
    if name and not install.namespace:
        namesakes = await _named(api, name)
    if not install.namespace:
        usual = "nvidia-gpu-operator" if install.kind == "openshift" else "gpu-operator"
        install = replace(install, namespace=namesakes[0].namespace if namesakes else usual)
    folder = f"/api/v1/namespaces/{quote(install.namespace, safe='')}/configmaps"
    if not name:
        near = (await list_optional(api, folder, _ConfigMap)).items
        return replace(
            install, strays=tuple(one.key for one in near if any(map(_SHARES.search, one.data.values())))
        )
    try:
        found = await api.get(f"{folder}/{quote(name, safe='')}", _ConfigMap)
    except ApiError as error:
        if error.status != 404:
            return replace(install, unreadable=str(error))
        # A file without this kind answers 404 too, but does not name the object.
        if f'"{name}"' not in error.server_message:
            return replace(install, unreadable=f"{api.context} has no configmaps")
        return replace(install, strays=tuple(one.key for one in await _named(api, name)))
    return replace(install, data=found.data, helm_owns_map=_RELEASE in found.metadata.annotations)


async def _named(api: ApiClient, name: str) -> list[_ConfigMap]:
    return (
        await list_optional(api, "/api/v1/configmaps", _ConfigMap, {"fieldSelector": f"metadata.name={name}"})
    ).items
