"""Describes the nodes as they are, or with other replicas, as pools that `apply` takes."""

import re
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from gputop.deviceplugin.install import PluginInstall, other_manager
from gputop.model.fleet import Fleet, NodeView, driver_of
from gputop.model.k8s.controller_taints import names_a_state, taint_owner
from gputop.model.k8s.resources import is_mig_resource
from gputop.model.k8s.selector import is_label_value
from gputop.pools.current import Group, group_nodes
from gputop.pools.expectations import count_working_gpus
from gputop.pools.gpu_setup import install_for
from gputop.pools.labels_and_taints import LabelsAndTaints
from gputop.pools.pool import Expectations, Pool, Sharing
from gputop.pools.reload import offer_now
from gputop.util.errors import InputError
from gputop.util.text import excerpt, name_list, suggestion

_SYSTEM_LABEL = re.compile(
    r"(?!node-role\.kubernetes\.io/)([^/]*\.)?(kubernetes\.io|k8s\.io|x-k8s\.io|nvidia\.com|openshift\.io"
    r"|google\.com|gke\.io|amazonaws\.com|k8s\.aws|aws\.com|eksctl\.io|azure\.com|karpenter\.sh|k3s\.io"
    r"|cattle\.io|kubevirt\.io|gardener\.cloud|aliyun\.accelerator)/.*|agentpool|storage(profile|tier)"
)
"""Labels that Kubernetes, a cloud or a controller sets."""


def sharing_of(view: NodeView, installs: Sequence[PluginInstall] = ()) -> Sharing | None:
    """Return how the node shares its GPUs, or None if a pool cannot say that."""
    if other_manager(view) or any(map(is_mig_resource, view.resources)):
        return None
    install = install_for(view, installs)
    profile = install.profile_of(view.labels) if install else None
    offer = offer_now(view, profile)
    if offer.replicas is None or not any(count.capacity for count in view.resources.values()):
        return None
    sharing = Sharing.of(offer)
    if profile and profile.replicas and sharing.method != "none":
        return replace(sharing, fail_requests_greater_than_one=profile.refuses_many)
    return sharing


def with_replicas(sharing: Sharing | None, replicas: int) -> Sharing:
    """Return the same method with another count. The options are left out, so each node keeps its own."""
    if replicas == 1:
        return Sharing(method="none")
    return Sharing(method="mps" if sharing and sharing.method == "mps" else "time-slicing", replicas=replicas)


def export_pools(fleet: Fleet, installs: Sequence[PluginInstall]) -> list[Pool]:
    """Return today's state. A group whose nodes differ in sharing or taints becomes several pools."""
    pools = []
    for group in group_nodes(fleet):
        states = {view.name: (sharing_of(view, installs), _own_taints(view)) for view in group.views}
        for pool, views in _split(group, states):
            sharing, taints = states[views[0].name]
            wanted = LabelsAndTaints(labels=_common_labels(views, pool), taints=dict(taints))
            pools.append(replace(pool, sharing=sharing, wanted=wanted, expect=_expectations(views)))
    return _with_unique_names(pools)


def advised_pools(fleet: Fleet, replicas: Mapping[str, int]) -> list[Pool]:
    """Return pools that give nodes these replicas, by the node's name, and change nothing else."""
    pools = []
    for group in group_nodes(fleet):
        wanted = {
            view.name: with_replicas(now, replicas[view.name])
            if view.name in replicas and (now := sharing_of(view))
            else None
            for view in group.views
        }
        for pool, views in _split(group, wanted):
            if sharing := wanted[views[0].name]:
                pools.append(replace(pool, sharing=sharing))
    return _with_unique_names(pools)


def resized_pool(fleet: Fleet, name: str, replicas: int) -> list[Pool]:
    """Return one of today's pools with other replicas. It is split if only some of its nodes use MPS."""
    groups = {group.name: group for group in group_nodes(fleet)}
    if name not in groups:
        hint = suggestion(name, groups) or f" The pools are {name_list(groups, 10) or 'none'}."
        raise InputError(f"There is no pool {excerpt(name)}.{hint}")
    wanted = {view.name: with_replicas(sharing_of(view), replicas) for view in groups[name].views}
    return [replace(pool, sharing=wanted[views[0].name]) for pool, views in _split(groups[name], wanted)]


def _split(group: Group, states: Mapping[str, object]) -> list[tuple[Pool, list[NodeView]]]:
    """Return a pool for the nodes of each state. If all have one state, it has the group's selector."""
    parts: dict[object, list[NodeView]] = {}
    for view in group.views:
        parts.setdefault(states[view.name], []).append(view)
    if len(parts) == 1 and group.selector:
        return [(Pool(name=group.name, selector=group.selector), group.views)]
    return [
        (Pool(name=group.name, nodes=tuple(view.name for view in views)), views) for views in parts.values()
    ]


def _with_unique_names(pools: Sequence[Pool]) -> list[Pool]:
    named: dict[str, Pool] = {}
    for pool in pools:
        stem = name = pool.name if is_label_value(pool.name) else "pool"
        number = 1
        while name in named:
            number += 1
            name = f"{stem[:56]}-{number}"
        named[name] = replace(pool, name=name)
    return list(named.values())


def _own_taints(view: NodeView) -> tuple[tuple[str, str | None], ...]:
    """Return the taints that no controller manages, and that do not name a passing state."""
    taints = (
        each
        for each in (view.node.spec.taints if view.node else ())
        if not (taint_owner(each) or names_a_state(each))
    )
    return tuple(sorted(LabelsAndTaints.of({}, taints).taints.items()))


def _common_labels(views: Sequence[NodeView], pool: Pool) -> dict[str, str | None]:
    return {
        key: value
        for key, value in sorted(views[0].labels.items())
        if not _SYSTEM_LABEL.fullmatch(key)
        and pool.selector != f"{key}={value}"
        and all(view.labels.get(key) == value for view in views)
    }


def _expectations(views: Sequence[NodeView]) -> Expectations:
    branches = {driver_of(view).partition(".")[0] for view in views}
    counts = set(map(count_working_gpus, views))
    branch = branches.pop() if len(branches) == 1 else ""
    return Expectations(
        driver=branch if branch.isdecimal() else None, gpus=counts.pop() if len(counts) == 1 else None
    )
