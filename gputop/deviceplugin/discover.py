"""Finds the device plugin's installs in a cluster, each with its ConfigMap."""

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
from gputop.model.k8s.objects import KubeObject, Named
from gputop.model.k8s.scheduling import Toleration

_HELM_RELEASE = "meta.helm.sh/release-name"
_SHARING_CONFIG = re.compile(r"^[\s{\"]*sharing\"?\s*:[\s\S]*replicas", re.MULTILINE | re.IGNORECASE)


class _ConfigRef(Wire, frozen=True):
    """A ClusterPolicy's `spec.devicePlugin.config`: the ConfigMap and the default profile."""

    name: str = ""
    default: str = ""


class _Variable(Named, frozen=True):
    """An entry of a container's `env`."""

    value: str = ""
    value_from: Wire | None = None


def _variables(env: tuple[_Variable, ...]) -> dict[str, str | None]:
    return {variable.name: variable.value if variable.value_from is None else None for variable in env}


class _PluginSpec(Wire, frozen=True):
    """A ClusterPolicy's `spec.devicePlugin`."""

    enabled: bool = True
    config: _ConfigRef = _ConfigRef()
    version: str = ""
    args: tuple[str, ...] = ()
    env: tuple[_Variable, ...] = ()


class _PolicySpec(Wire, frozen=True):
    """A ClusterPolicy's `spec`."""

    device_plugin: _PluginSpec = _PluginSpec()


class _PolicyStatus(Wire, frozen=True):
    """A ClusterPolicy's `status`."""

    state: str = ""
    namespace: str = ""


class _ClusterPolicy(KubeObject, frozen=True):
    """The GPU Operator's ClusterPolicy resource."""

    spec: _PolicySpec = _PolicySpec()
    status: _PolicyStatus = _PolicyStatus()


class _VolumeMount(Wire, frozen=True):
    """An entry of a container's `volumeMounts`."""

    name: str = ""
    mount_path: str = ""
    sub_path: str = ""


class _Container(Wire, frozen=True):
    """A container in a DaemonSet's pod template."""

    name: str = ""
    image: str = ""
    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()
    env: tuple[_Variable, ...] = ()
    env_from: tuple[Wire, ...] = ()
    volume_mounts: tuple[_VolumeMount, ...] = ()

    def variable(self, name: str) -> str:
        """Return the value of an environment variable, or an empty string if it is not set."""
        return next((var.value for var in self.env if var.name == name), "")


class _KeyPath(Wire, frozen=True):
    """The mapping of one ConfigMap key to a file in a volume."""

    key: str = ""
    path: str = ""


class _ConfigMapSource(Named, frozen=True):
    """A volume's `configMap`."""

    items: tuple[_KeyPath, ...] = ()


class _Volume(Named, frozen=True):
    """A pod's volume. Only ConfigMap sources are decoded."""

    config_map: _ConfigMapSource | None = None


class _PodSpec(Wire, frozen=True):
    """The pod spec in a DaemonSet's template."""

    containers: tuple[_Container, ...] = ()
    init_containers: tuple[_Container, ...] = ()
    volumes: tuple[_Volume, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    node_selector: dict[str, str] | None = None


class _PodTemplate(Wire, frozen=True):
    """A DaemonSet's `spec.template`."""

    spec: _PodSpec = _PodSpec()


class _DaemonSetSpec(Wire, frozen=True):
    """A DaemonSet's `spec`."""

    template: _PodTemplate = _PodTemplate()


class _DaemonSet(KubeObject, frozen=True):
    """A DaemonSet, with the fields that show how a device plugin is configured."""

    spec: _DaemonSetSpec = _DaemonSetSpec()


class _ConfigMap(KubeObject, frozen=True):
    """A ConfigMap with its data."""

    data: dict[str, str] = {}


class PluginInstalls(NamedTuple):
    """The device plugin installs that were found in a cluster."""

    found: list[PluginInstall]
    missing: str = ""
    """Why the list may be incomplete; empty if it is complete."""


async def find_installs(api: ApiClient | None, fleet: Fleet) -> PluginInstalls:
    """Find the installs from the cluster's ClusterPolicy and DaemonSets, and read their ConfigMaps."""
    policies, daemonsets = await asyncio.gather(
        list_optional(api, "/apis/nvidia.com/v1/clusterpolicies", _ClusterPolicy),
        list_optional(api, "/apis/apps/v1/daemonsets", _DaemonSet),
    )
    plugins = [install for daemonset in daemonsets.items if (install := _from_daemonset(daemonset))]
    installs = [install for install in plugins if not (policies.items and install.by_operator)]
    operator_install = next((install for install in plugins if install.by_operator), None)
    # The operator obeys one ClusterPolicy, and marks the others as ignored.
    policy = min(policies.items, key=lambda candidate: candidate.status.state == "ignored", default=None)
    if policy is not None and policy.spec.device_plugin.enabled:
        installs = [_from_policy(policy, operator_install, fleet)] + [
            install
            for install in installs
            if operator_install or install.daemonset != PluginInstall.daemonset
        ]
    if on_openshift(fleet.by_name.values()):
        installs = [
            replace(install, kind="openshift") if install.by_operator else install for install in installs
        ]
    missing = daemonsets.missing or ("" if policies.absent else policies.missing)
    return PluginInstalls(
        [await _with_config_map(api, install) for install in installs] if api else [], missing
    )


def _from_policy(policy: _ClusterPolicy, running: PluginInstall | None, fleet: Fleet) -> PluginInstall:
    pods = (
        pod for pod in fleet.all_pods() if pod.name.startswith(("gpu-operator-", PluginInstall.daemonset))
    )
    namespace = policy.status.namespace or next((pod.namespace for pod in pods), "")
    base = running or PluginInstall("operator", namespace)
    plugin = policy.spec.device_plugin
    choice = plugin.config
    return replace(
        base,
        owner=policy.name,
        state=policy.status.state,
        config_map=choice.name,
        default=choice.default,
        fallbacks=("empty",),
        # The operator copies these to the DaemonSet, which may not be readable or may lag behind.
        launch={**base.launch, "args": plugin.args} if plugin.args else base.launch,
        variables={**base.variables, **_variables(plugin.env)},
        version=plugin.version,
    )


def _from_daemonset(daemonset: _DaemonSet) -> PluginInstall | None:
    """Return the install that the DaemonSet describes, or None if it is not the device plugin."""
    pod, meta = daemonset.spec.template.spec, daemonset.metadata
    containers = (*pod.init_containers, *pod.containers)
    managers = [
        container
        for container in containers
        if container.variable("CONFIG_FILE_SRCDIR") or "config-manager" in container.command
    ]
    plugin = next((container for container in pod.containers if container not in managers), None)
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
        variables=_variables(plugin.env),
        has_env_from=bool(plugin.env_from),
    )
    if owner := next((ref for ref in meta.owner_references if ref.kind == "ClusterPolicy"), None):
        install = replace(install, kind="operator", owner=owner.name)
    elif (
        chart.startswith("nvidia-device-plugin") or meta.labels.get("app.kubernetes.io/managed-by") == "Helm"
    ):
        release = meta.annotations.get(_HELM_RELEASE) or meta.labels.get(
            "app.kubernetes.io/instance", meta.name
        )
        install = replace(install, kind="helm", owner=release, chart_version=chart.partition("plugin-")[2])
    if not managers:
        name, key = _mounted(pod, plugin, _config_file(plugin))
        unreadable = (
            "its config file is not mounted from a ConfigMap" if _config_file(plugin) and not name else ""
        )
        return replace(install, config_map=name, default=key, unreadable=unreadable)
    manager = managers[0]
    name, _ = _mounted(pod, manager, manager.variable("CONFIG_FILE_SRCDIR") + "/any")
    name = name or next((volume.config_map.name for volume in pod.volumes if volume.config_map), "")
    fallbacks = tuple(map(str.strip, manager.variable("FALLBACK_STRATEGIES").split(",")))
    return replace(install, config_map=name, default=manager.variable("DEFAULT_CONFIG"), fallbacks=fallbacks)


def _config_file(plugin: _Container) -> str:
    flag = CONFIG_FLAG.search(" ".join((*plugin.command, *plugin.args)))
    return flag[2] if flag else plugin.variable("CONFIG_FILE")


def _mounted(pod: _PodSpec, container: _Container, path: str) -> tuple[str, str]:
    """Return the ConfigMap and the key that are mounted at this path in the container, if any."""
    maps = {volume.name: volume.config_map for volume in pod.volumes}
    for mount in container.volume_mounts:
        source = maps.get(mount.name)
        if source and mount.mount_path.rstrip("/") in (path, posixpath.dirname(path)):
            file = mount.sub_path or posixpath.basename(path)
            return source.name, next((item.key for item in source.items if item.path == file), file)
    return "", ""


async def _with_config_map(api: ApiClient, install: PluginInstall) -> PluginInstall:
    """Add the data of the install's ConfigMap. If it has none, look for ConfigMaps meant for it."""
    name, same_name = install.config_map, []
    if name and not install.namespace:
        same_name = await _config_maps_named(api, name)
    if not install.namespace:
        default_namespace = "nvidia-gpu-operator" if install.kind == "openshift" else "gpu-operator"
        install = replace(install, namespace=same_name[0].namespace if same_name else default_namespace)
    path = f"/api/v1/namespaces/{quote(install.namespace, safe='')}/configmaps"
    if not name:
        in_namespace = (await list_optional(api, path, _ConfigMap)).items
        return replace(
            install,
            strays=tuple(
                config_map.key
                for config_map in in_namespace
                if any(map(_SHARING_CONFIG.search, config_map.data.values()))
            ),
        )
    try:
        found = await api.get(f"{path}/{quote(name, safe='')}", _ConfigMap)
    except ApiError as error:
        if error.status != 404:
            return replace(install, unreadable=str(error))
        # An --objects file with no ConfigMaps also gives a 404, but its message does not name the object.
        if f'"{name}"' not in error.server_message:
            return replace(install, unreadable=f"{api.context} has no configmaps")
        return replace(
            install, strays=tuple(config_map.key for config_map in await _config_maps_named(api, name))
        )
    return replace(install, data=found.data, helm_owns_map=_HELM_RELEASE in found.metadata.annotations)


async def _config_maps_named(api: ApiClient, name: str) -> list[_ConfigMap]:
    return (
        await list_optional(api, "/api/v1/configmaps", _ConfigMap, {"fieldSelector": f"metadata.name={name}"})
    ).items
