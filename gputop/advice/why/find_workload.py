"""Finds the workload that the user named, for a name that no pod has."""

import asyncio
import re
from typing import NamedTuple

from gputop.kube.client import ApiClient
from gputop.kube.lookup import OptionalList
from gputop.kube.paths import plural_of
from gputop.kube.waiting import list_any_version, read_kueue_workloads
from gputop.model.k8s.objects import KubeObject, ObjectMeta
from gputop.model.k8s.pod_dependencies import WORKLOAD_VERSIONS, Workload
from gputop.model.k8s.queues import VOLCANO, PodGroup
from gputop.util.errors import InputError
from gputop.util.text import name_list
from gputop.util.units import parse_count

_SHORT_NAMES = {
    "deploy": "Deployment",
    "rs": "ReplicaSet",
    "sts": "StatefulSet",
    "ds": "DaemonSet",
    "rc": "ReplicationController",
}
_KINDS = _SHORT_NAMES | {word: kind for kind in WORKLOAD_VERSIONS for word in (kind.lower(), plural_of(kind))}
_NAME = re.compile(r"[a-z0-9][-a-z0-9.]{0,252}")


class Target(NamedTuple):
    """A workload that `why` was asked about."""

    kind: str
    obj: KubeObject
    """A `Workload` for Kubernetes' own kinds. For another kind, only its name and UID."""
    group: PodGroup | None = None
    """Set for a kind that was found through its Volcano PodGroup."""
    by_pod_name: bool = False
    """True for a StatefulSet that was found by the name of a pod that it should have."""

    @property
    def title(self) -> str:
        return f"{self.kind} {self.obj.key}"


class Search(NamedTuple):
    """The workload that a name means, or the kinds that could not be searched."""

    target: Target | None
    unread: tuple[str, ...] = ()


class _Query(NamedTuple):
    """One way to read a name. An empty part matches anything."""

    namespace: str
    kind: str
    name: str
    least_replicas: int = 0


async def find_workload(api: ApiClient, text: str, namespace: str | None) -> Search:
    """Look up `NAME`, `NAMESPACE/NAME`, `KIND/NAME` or `NAMESPACE/KIND/NAME`."""
    unread: list[str] = []
    for query in _queries(text, namespace or ""):
        found, missing = await _built_in(api, query)
        if not found and not query.least_replicas:
            found = await _queued(api, query)
        found = [target for target in found if target.obj.namespace == api.namespace] or found
        if len(found) > 1:
            names = name_list(f"{obj.namespace}/{kind.lower()}/{obj.name}" for kind, obj, *_ in found)
            raise InputError(f"Several workloads have that name. Write one of: {names}.")
        if found:
            return Search(found[0])
        unread += missing
    return Search(None, tuple(dict.fromkeys(unread)))


async def read_workload(api: ApiClient, kind: str, namespace: str, name: str) -> OptionalList[Workload]:
    """List the workloads of one of Kubernetes' own kinds that have this name."""
    return await list_any_version(api, (WORKLOAD_VERSIONS[kind],), plural_of(kind), Workload, namespace, name)


def _queries(text: str, namespace: str) -> list[_Query]:
    match text.split("/"):
        case [name] | ["pod" | "pods", name]:
            queries = [_Query(namespace, "", name)] if name == text else []
        case [first, name]:
            queries = [_Query(namespace, first, name), _Query(first, "", name)]
            if kind_named(first) not in WORKLOAD_VERSIONS:
                queries.reverse()
        case [first, kind, name]:
            queries = [_Query(first, kind, name)]
        case _:
            return []
    # A StatefulSet's pod has a known name before it exists.
    owner, _, ordinal = name.rpartition("-")
    if (index := parse_count(ordinal)) is not None:
        scopes = [query.namespace for query in queries if not query.kind] or [namespace]
        queries.append(_Query(scopes[0], "statefulset", owner, index + 1))
    return [
        query._replace(kind=kind_named(query.kind))
        for query in queries
        if _NAME.fullmatch(query.name) and _NAME.fullmatch(query.namespace or "all")
    ]


def kind_named(word: str) -> str:
    """Return the kind that kubectl would take `jobs.batch` or `sts` for. Any other word is lowercased."""
    word = word.lower().partition(".")[0]
    return _KINDS.get(word, word)


async def _built_in(api: ApiClient, query: _Query) -> tuple[list[Target], list[str]]:
    async def read(kind: str) -> OptionalList[Workload]:
        found = await read_workload(api, kind, query.namespace, query.name)
        if found.missing and not found.absent and not query.namespace:  # RBAC may allow one namespace.
            found = await read_workload(api, kind, api.namespace, query.name)
        return found

    kinds = [kind for kind in WORKLOAD_VERSIONS if query.kind in ("", kind)]
    lists = dict(zip(kinds, await asyncio.gather(*map(read, kinds)), strict=True))
    return (
        [
            Target(kind, workload, by_pod_name=bool(query.least_replicas))
            for kind, found in lists.items()
            for workload in found.items
            if workload.spec.replicas >= query.least_replicas
        ],
        [
            plural_of(kind)
            for kind, found in lists.items()
            if found.missing and (query.kind or not found.absent)
        ],
    )


async def _queued(api: ApiClient, query: _Query) -> list[Target]:
    """Find a kind such as a JobSet or a Volcano Job, through the object that a queue keeps for it."""
    workloads, groups = await asyncio.gather(
        read_kueue_workloads(api, query.namespace),
        list_any_version(api, (VOLCANO.group_version,), "podgroups", PodGroup, query.namespace),
    )
    wanted = query.kind.lower().removeprefix("vc")
    targets = {}
    for item in (*groups.items, *workloads.items):
        for owner in item.metadata.owner_references:
            is_kind = wanted in ("", owner.kind.lower(), plural_of(owner.kind))
            if owner.name == query.name and is_kind and owner.kind != "Pod":
                obj = KubeObject(ObjectMeta(name=owner.name, namespace=item.namespace, uid=owner.uid))
                targets[owner.kind, obj.key] = Target(
                    owner.kind, obj, item if isinstance(item, PodGroup) else None
                )
    return list(targets.values())
