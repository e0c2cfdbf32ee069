"""Finds the device plugin's installs in a cluster, each with its ConfigMap."""

import asyncio
import posixpath
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar
from urllib.parse import quote

from msgspec import Raw

from gputop.deviceplugin.install import CONFIG_FLAG, PluginInstall, is_plugin_name, on_openshift
from gputop.deviceplugin.managed_by import HELM_RELEASE, gitops_owner, managed_by
from gputop.deviceplugin.objects import ClusterPolicy, ConfigMap, Container, DaemonSet, PodSpec, variables_of
from gputop.kube.client import ApiClient
from gputop.kube.errors import ApiError
from gputop.kube.lookup import OptionalList, list_optional
from gputop.model.fleet import Fleet
from gputop.model.k8s.config_objects import ConfigObject
from gputop.model.k8s.objects import ObjectMeta

T = TypeVar("T")

_POLICIES = "/apis/nvidia.com/v1/clusterpolicies"
_NVIDIA_CHART = re.compile(r"nvidia-device-plugin-(v?\d.*)")
_SHARING_CONFIG = re.compile(r"^[\s{\"]*sharing\"?\s*:[\s\S]*replicas", re.MULTILINE | re.IGNORECASE)


class PluginInstalls(NamedTuple):
    """The device plugin installs that were found in a cluster."""

    found: list[PluginInstall]
    missing: str = ""
    """Why the list may be incomplete; empty if it is complete."""


class InstallObjects(NamedTuple):
    """The objects that can describe a device plugin install."""

    policies: OptionalList[ClusterPolicy]
    daemonsets: OptionalList[DaemonSet]
    whole_policies: Sequence[ConfigObject] = ()
    """The same ClusterPolicies with all of their fields, as a change needs them."""


async def read_install_objects(api: ApiClient | None) -> InstallObjects:
    listed, daemonsets = await asyncio.gather(
        list_optional(api, _POLICIES, Raw), list_optional(api, "/apis/apps/v1/daemonsets", DaemonSet)
    )

    def decoded(type: type[T]) -> list[T]:
        return [item for raw in listed.items if api and (item := api.decode_item(_POLICIES, raw, type))]

    policies = OptionalList(decoded(ClusterPolicy), listed.missing, listed.absent)
    return InstallObjects(policies, daemonsets, decoded(ConfigObject))


async def find_installs(api: ApiClient | None, fleet: Fleet) -> PluginInstalls:
    """Find the installs from the cluster's ClusterPolicy and DaemonSets, and read their ConfigMaps."""
    return await installs_in(await read_install_objects(api), api, fleet)


async def installs_in(objects: InstallObjects, api: ApiClient | None, fleet: Fleet) -> PluginInstalls:
    """Find the installs in objects that are already read, and read their ConfigMaps."""
    policies, daemonsets = objects.policies, objects.daemonsets
    plugins = [
        _with_companions(install, daemonset, daemonsets.items)
        for daemonset in daemonsets.items
        if (install := install_of(daemonset))
    ]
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


def _from_policy(policy: ClusterPolicy, running: PluginInstall | None, fleet: Fleet) -> PluginInstall:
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
        variables={**base.variables, **variables_of(plugin.env)},
        version=plugin.version,
        mig_strategy="" if "MIG_STRATEGY" in variables_of(plugin.env) else policy.spec.mig.strategy,
        managed_by=_where_to_change(policy.metadata),
    )


def install_of(daemonset: DaemonSet) -> PluginInstall | None:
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
    chart = _NVIDIA_CHART.fullmatch(meta.labels.get("helm.sh/chart", ""))
    affinity = pod.affinity.node_affinity if pod.affinity else None
    install = PluginInstall(
        "plain",
        meta.namespace,
        meta.name,
        image=plugin.image,
        container=plugin.name,
        launch={"command": plugin.command, "args": plugin.args},
        node_selector=pod.node_selector or {},
        tolerations=pod.tolerations,
        variables=variables_of(plugin.env),
        has_env_from=bool(plugin.env_from),
        affinity=affinity.required if affinity else None,
        pod_labels=daemonset.spec.selector.match_labels,
        rolls=daemonset.spec.update_strategy.type != "OnDelete",
        managed_by=_where_to_change(meta),
    )
    if owner := next((ref for ref in meta.owner_references if ref.kind == "ClusterPolicy"), None):
        install = replace(install, kind="operator", owner=owner.name)
    elif chart:
        install = replace(
            install,
            kind="helm",
            owner=meta.annotations.get(HELM_RELEASE)
            or meta.labels.get("app.kubernetes.io/instance", meta.name),
            chart_version=chart[1],
            release_namespace=meta.annotations.get("meta.helm.sh/release-namespace", ""),
            managed_by=gitops_owner(meta),
        )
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
    return replace(
        install,
        config_map=name,
        default=manager.variable("DEFAULT_CONFIG"),
        fallbacks=fallbacks,
        config_managers=tuple(
            ("initContainers" if container in pod.init_containers else "containers", container.name)
            for container in managers
        ),
        config_volume=next(
            (volume.name for volume in pod.volumes if volume.config_map and volume.config_map.name == name),
            "",
        ),
    )


def _where_to_change(meta: ObjectMeta) -> str:
    return managed_by(meta, before_helm="the values of ")


def _with_companions(install: PluginInstall, own: DaemonSet, others: Sequence[DaemonSet]) -> PluginInstall:
    """Add the DaemonSets of the MPS control daemon and GPU Feature Discovery, which read the same config."""

    def running(program: str) -> str:
        names = (
            other.name
            for other in others
            if other.namespace == own.namespace
            and other.metadata.annotations.get(HELM_RELEASE) == own.metadata.annotations.get(HELM_RELEASE)
            and any(container.name.startswith(program) for container in other.spec.template.spec.containers)
        )
        return next(names, "")

    return replace(
        install,
        mps_daemonset=running("mps-control-daemon"),
        discovery_daemonset=running("gpu-feature-discovery"),
    )


def _config_file(plugin: Container) -> str:
    flag = CONFIG_FLAG.search(" ".join((*plugin.command, *plugin.args)))
    return flag[2] if flag else plugin.variable("CONFIG_FILE")


def _mounted(pod: PodSpec, container: Container, path: str) -> tuple[str, str]:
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
        in_namespace = (await list_optional(api, path, ConfigMap)).items
        return replace(
            install,
            strays=tuple(
                config_map.key
                for config_map in in_namespace
                if any(map(_SHARING_CONFIG.search, config_map.data.values()))
            ),
        )
    try:
        found = await api.get(f"{path}/{quote(name, safe='')}", ConfigObject)
    except ApiError as error:
        if error.status != 404:
            return replace(install, unreadable=str(error))
        # An --objects file with no ConfigMaps also gives a 404, but its message does not name the object.
        if f'"{name}"' not in error.server_message:
            return replace(install, unreadable=f"{api.context} has no configmaps")
        return replace(
            install, strays=tuple(config_map.key for config_map in await _config_maps_named(api, name))
        )
    meta = found.metadata
    # A plain ObjectMeta drops kubectl's copy of the last applied file.
    own = ObjectMeta(labels=meta.labels, annotations=dict(meta.annotations))
    return replace(
        install,
        data=found.data,
        map_object=found,
        # Argo CD renders a chart without a release, so only the chart's label tells.
        helm_owns_map=HELM_RELEASE in meta.annotations or "helm.sh/chart" in meta.labels,
        map_managed_by=_where_to_change(meta),
        map_metadata={key: held for key in ("labels", "annotations") if (held := getattr(own, key))},
    )


async def _config_maps_named(api: ApiClient, name: str) -> list[ConfigMap]:
    return (
        await list_optional(api, "/api/v1/configmaps", ConfigMap, {"fieldSelector": f"metadata.name={name}"})
    ).items
