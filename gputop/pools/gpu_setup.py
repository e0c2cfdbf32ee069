"""Reads the objects that set up a cluster's GPU nodes: the plugin's installs, and OpenShift's machines."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from gputop.deviceplugin.discover import installs_in, read_install_objects
from gputop.deviceplugin.install import PluginInstall, install_on, on_openshift, other_manager
from gputop.deviceplugin.new_profile import NEW_NAME
from gputop.deviceplugin.objects import DaemonSet
from gputop.kube.client import ApiClient
from gputop.kube.errors import ApiError
from gputop.kube.lookup import OptionalList, get_if_exists, list_optional
from gputop.kube.paths import collection_path, plural_of
from gputop.model.fleet import Fleet, NodeView
from gputop.model.inventory import is_gpu_node
from gputop.model.k8s.config_objects import ConfigMeta, ConfigObject
from gputop.pools.labels_and_taints import LabelsAndTaints
from gputop.pools.object_change import path_of

MACHINE_API = "machine.openshift.io/v1beta1"
MACHINE_ANNOTATION = "machine.openshift.io/machine"


def install_for(view: NodeView, installs: Sequence[PluginInstall]) -> PluginInstall | None:
    """Return the install of NVIDIA's device plugin that serves the node or should, if there is one."""
    if view.node is None or not is_gpu_node(view.node) or other_manager(view):
        return None
    return install_on(view, installs)


class GpuSetup(NamedTuple):
    """What a plan needs to know of the cluster besides its nodes and pods."""

    installs: Sequence[PluginInstall] = ()
    policy: ConfigObject | None = None
    """The ClusterPolicy that the GPU Operator obeys."""
    config_maps: Mapping[str, ConfigObject] = {}
    """The installs' ConfigMaps, by `namespace/name`."""
    daemonsets: Sequence[DaemonSet] = ()
    machine_sets: Sequence[ConfigObject] = ()
    machines: Mapping[str, ConfigObject] = {}
    """By `namespace/name`."""
    installs_unread: str = ""
    """Why the installs may be incomplete."""
    machines_unread: str = ""

    def install_of(self, view: NodeView, changes: LabelsAndTaints) -> PluginInstall | None:
        """Return the node's install. One of the `changes` may be what brings the plugin to the node."""
        after = replace(view, node=changes.applied_to(view.node)) if view.node else view
        return install_for(view, self.installs) or install_for(after, self.installs)

    def nodes_of(self, install: PluginInstall, fleet: Fleet) -> list[NodeView]:
        return [view for view in fleet.nodes if install_for(view, self.installs) is install]

    def config_map_of(self, install: PluginInstall) -> ConfigObject:
        """Return the ConfigMap that the install reads, or would be given. Without a uid if there is none."""
        meta = ConfigMeta(name=install.config_map or NEW_NAME, namespace=install.namespace)
        missing = ConfigObject(metadata=meta, kind="ConfigMap", api_version="v1")
        return self.config_maps.get(missing.key, missing)

    @property
    def operator_daemonsets(self) -> list[DaemonSet]:
        return [
            daemonset
            for daemonset in self.daemonsets
            if any(owner.kind == "ClusterPolicy" for owner in daemonset.metadata.owner_references)
        ]

    @property
    def objects(self) -> list[ConfigObject]:
        """The objects that an apply may have left its record on, in the order in which it writes them."""
        return [*self.config_maps.values(), *filter(None, [self.policy]), *self.machine_sets]


async def read_gpu_setup(api: ApiClient, fleet: Fleet) -> GpuSetup:
    objects, machine_sets = await asyncio.gather(
        read_install_objects(api), _list(api, MACHINE_API, "MachineSet")
    )
    installs, unread = await installs_in(objects, api, fleet)
    # RBAC refuses a list even of a kind that the cluster does not have.
    if objects.daemonsets.absent or (
        installs and not objects.daemonsets.missing and not any(each.by_operator for each in installs)
    ):
        unread = ""
    ignored = {policy.name for policy in objects.policies.items if policy.status.state == "ignored"}
    policies = (
        replace(policy, kind="ClusterPolicy", api_version="nvidia.com/v1")
        for policy in objects.whole_policies
        if policy.name not in ignored
    )
    config_maps = {}
    for install in installs:
        try:
            wanted = GpuSetup().config_map_of(install)
            if found := install.map_object or await get_if_exists(api, path_of(wanted), ConfigObject):
                config_maps[found.key] = replace(found, kind=wanted.kind, api_version=wanted.api_version)
        except ApiError as error:
            unread = unread or str(error)
    machines = await _list(api, MACHINE_API, "Machine") if machine_sets.items else OptionalList([])
    has_machines = machine_sets.items or on_openshift(fleet.nodes)
    has_machines = has_machines or any(
        view.node and MACHINE_ANNOTATION in view.node.metadata.annotations for view in fleet.nodes
    )
    failed = (found.missing for found in (machine_sets, machines) if has_machines and not found.absent)
    return GpuSetup(
        installs,
        next(policies, None),
        config_maps,
        objects.daemonsets.items,
        machine_sets.items,
        {machine.key: machine for machine in machines.items},
        unread,
        next(filter(None, failed), ""),
    )


async def _list(api: ApiClient, version: str, kind: str) -> OptionalList[ConfigObject]:
    found = await list_optional(api, collection_path(version, plural_of(kind)), ConfigObject)
    return found._replace(items=[replace(item, kind=kind, api_version=version) for item in found.items])
