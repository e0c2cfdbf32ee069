"""Ask for the rights that an action needs before anyone is asked to confirm it."""

from collections.abc import Iterable
from typing import NamedTuple

from gputop.kube import lease
from gputop.kube.client import Api
from gputop.kube.paths import Target
from gputop.model.objects import Node, Pod


class Right(NamedTuple):
    verb: str
    target: Target


LEASE_RIGHTS = tuple(
    Right(
        verb,
        Target("coordination.k8s.io", "", lease.NAMESPACE, "leases", "" if verb == "create" else lease.NAME),
    )
    for verb in ("get", "create", "update")
)


def node_rights(names: Iterable[str]) -> list[Right]:
    return [Right(verb, Target(resource="nodes", name=name)) for name in names for verb in ("get", "patch")]


def removal_rights(pods: Iterable[Pod], *, by_delete: bool = False) -> list[Right]:
    removal = ("delete", "") if by_delete else ("create", "eviction")
    return [
        Right(verb, Target(namespace=namespace, resource="pods", subresource=subresource))
        for namespace in sorted({pod.namespace for pod in pods})
        for verb, subresource in (removal, ("get", ""))
    ]


def event_rights(objects: Iterable[Node | Pod]) -> list[Right]:
    namespaces = sorted({each.namespace or "default" for each in objects})
    return [Right("create", Target(namespace=namespace, resource="events")) for namespace in namespaces]


class Rights:
    """Remembers the answers, so that planning again asks nothing twice."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._answers: dict[Right, bool] = {}

    async def missing(self, rights: Iterable[Right]) -> list[str]:
        """Such as `'create' on 'pods/eviction' in vdi, lab`."""
        lacking: dict[str, list[str]] = {}
        for right in rights:
            everywhere = Right(right.verb, right.target._replace(namespace="", name=""))
            if not (await self._has(everywhere) or await self._has(right)):
                places = lacking.setdefault(f"'{right.verb}' on '{right.target.rbac_resource}'", [])
                places += filter(None, [right.target.namespace])
        return [f"{what} in {', '.join(places)}" if places else what for what, places in lacking.items()]

    async def _has(self, right: Right) -> bool:
        if right not in self._answers:
            group, _, namespace, resource, name, subresource = right.target
            self._answers[right] = await self._api.can(
                right.verb, resource, group=group, subresource=subresource, namespace=namespace, name=name
            )
        return self._answers[right]
