"""The RBAC permissions that actions need, which are checked before the user is asked to confirm."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from gputop.actions.registry import Need
from gputop.kube import lease
from gputop.kube.client import ApiClient
from gputop.kube.paths import ResourcePath
from gputop.model.k8s.controllers import KINDS, Controller
from gputop.model.k8s.objects import Pod
from gputop.plan.steps import Plan, Target


class Permission(NamedTuple):
    """An RBAC verb on a resource."""

    verb: str
    target: ResourcePath


def lease_permissions(name: str) -> tuple[Permission, ...]:
    leases = ResourcePath("coordination.k8s.io", "", lease.NAMESPACE, "leases")
    return tuple(
        Permission(verb, leases._replace(name="" if verb == "create" else name))
        for verb in ("get", "create", "update")
    )


LEASE_PERMISSIONS = lease_permissions(lease.NAME)


def node_permissions(names: Iterable[str]) -> list[Permission]:
    return [
        Permission(verb, ResourcePath(resource="nodes", name=name))
        for name in names
        for verb in ("get", "patch")
    ]


def eviction_permissions(pods: Iterable[Pod], *, by_delete: bool = False) -> list[Permission]:
    removal = ("delete", "") if by_delete else ("create", "eviction")
    return [
        Permission(verb, ResourcePath(namespace=namespace, resource="pods", subresource=subresource))
        for namespace in sorted({pod.namespace for pod in pods})
        for verb, subresource in (removal, ("get", ""))
    ]


def workload_permissions(workloads: Iterable[Controller]) -> list[Permission]:
    return [
        Permission("patch", ResourcePath(kind.group, "", workload.namespace, kind.resource, workload.name))
        for workload in workloads
        for kind in [KINDS[workload.kind]]
    ]


def permissions_for(needs: Collection[Need], plan: Plan, pods: Iterable[Pod]) -> list[Permission]:
    """Return the permissions that a run of the plan takes, if it may remove these pods."""
    operations = {step.operation for step in plan.todo}
    nodes = [node.name for node in plan.nodes("uncordon", "untaint", "apply", "roll")]
    nodes += [node.name for node in plan.nodes("cordon") if not node.spec.unschedulable]
    by_need: dict[Need, Iterable[Permission]] = {
        # Which nodes a move taints is known only when it is made.
        "nodes": node_permissions([""] if "move" in operations else nodes),
        "workloads": workload_permissions(plan.workloads),
        "lease": LEASE_PERMISSIONS,
        "eviction": eviction_permissions(pods, by_delete="delete" in operations),
    }
    return [permission for need in needs for permission in by_need[need]]


def event_permissions(objects: Iterable[Target]) -> list[Permission]:
    namespaces = sorted({obj.namespace or "default" for obj in objects})
    return [
        Permission("create", ResourcePath(namespace=namespace, resource="events")) for namespace in namespaces
    ]


class AccessReviewer:
    """A checker of the user's RBAC permissions. It caches answers, so planning again repeats no request."""

    def __init__(self, api: ApiClient) -> None:
        self._api = api
        self._answers: dict[Permission, bool] = {}

    async def missing(self, permissions: Iterable[Permission]) -> list[str]:
        """Describe the permissions that the user lacks, such as `'create' on 'pods/eviction' in vdi, lab`."""
        lacking: dict[str, list[str]] = {}
        for permission in permissions:
            cluster_wide = Permission(permission.verb, permission.target._replace(namespace="", name=""))
            if not (await self._has(cluster_wide) or await self._has(permission)):
                namespaces = lacking.setdefault(
                    f"'{permission.verb}' on '{permission.target.rbac_resource}'", []
                )
                if permission.target.namespace not in ("", *namespaces):
                    namespaces.append(permission.target.namespace)
        return [
            f"{what} in {', '.join(namespaces)}" if namespaces else what
            for what, namespaces in lacking.items()
        ]

    async def _has(self, permission: Permission) -> bool:
        if permission not in self._answers:
            group, _, namespace, resource, name, subresource = permission.target
            self._answers[permission] = await self._api.can(
                permission.verb,
                resource,
                group=group,
                subresource=subresource,
                namespace=namespace,
                name=name,
            )
        return self._answers[permission]
