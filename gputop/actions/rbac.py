"""Ask for the rights that an action needs before anyone is asked to confirm it."""

from collections.abc import Iterable
from typing import NamedTuple

from gputop.kube import lease
from gputop.kube.client import ApiClient
from gputop.kube.paths import ResourcePath
from gputop.model.k8s.objects import Node, Pod


class Permission(NamedTuple):
    verb: str
    target: ResourcePath


LEASE_PERMISSIONS = tuple(
    Permission(
        verb,
        ResourcePath(
            "coordination.k8s.io", "", lease.NAMESPACE, "leases", "" if verb == "create" else lease.NAME
        ),
    )
    for verb in ("get", "create", "update")
)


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


def event_permissions(objects: Iterable[Node | Pod]) -> list[Permission]:
    namespaces = sorted({each.namespace or "default" for each in objects})
    return [
        Permission("create", ResourcePath(namespace=namespace, resource="events")) for namespace in namespaces
    ]


class AccessReviewer:
    """Remembers the answers, so that planning again asks nothing twice."""

    def __init__(self, api: ApiClient) -> None:
        self._api = api
        self._answers: dict[Permission, bool] = {}

    async def missing(self, permissions: Iterable[Permission]) -> list[str]:
        """Such as `'create' on 'pods/eviction' in vdi, lab`."""
        lacking: dict[str, list[str]] = {}
        for permission in permissions:
            everywhere = Permission(permission.verb, permission.target._replace(namespace="", name=""))
            if not (await self._has(everywhere) or await self._has(permission)):
                places = lacking.setdefault(f"'{permission.verb}' on '{permission.target.rbac_resource}'", [])
                places += filter(None, [permission.target.namespace])
        return [f"{what} in {', '.join(places)}" if places else what for what, places in lacking.items()]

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
