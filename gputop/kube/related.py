"""Read the budgets, volumes and owners of some pods. What cannot be read is left unknown."""

import asyncio
from collections.abc import Iterable, Sequence
from typing import TypeVar

from gputop.kube.client import Api
from gputop.kube.errors import ApiError
from gputop.kube.paths import plural_of
from gputop.model.objects import Object, Owner, Pod
from gputop.model.related import Claim, DisruptionBudget, PersistentVolume, Related, StorageClass, Workload

T = TypeVar("T", bound=Object)
_Key = tuple[str, str, str]

WORKLOAD_VERSIONS = {
    "Deployment": "apps/v1",
    "ReplicaSet": "apps/v1",
    "StatefulSet": "apps/v1",
    "DaemonSet": "apps/v1",
    "Job": "batch/v1",
    "ReplicationController": "v1",
}
MAX_SINGLE_READS = 12
"""Past this many owners of a kind, one list is cheaper."""


async def read_related(api: Api, pods: Sequence[Pod]) -> Related:
    """Volumes are read only if one of the pods has a claim."""
    namespaces = sorted({pod.namespace for pod in pods})
    stored = any(v.persistent_volume_claim or v.ephemeral for pod in pods for v in pod.spec.volumes)

    async def storage(group: str, resource: str, type: type[T], within: Sequence[str]) -> dict[str, T] | None:
        return await _by_key(api, group, resource, type, within) if stored else None

    budgets, claims, volumes, classes, labelled, workloads = await asyncio.gather(
        _by_key(api, "policy/v1", "poddisruptionbudgets", DisruptionBudget, namespaces),
        storage("v1", "persistentvolumeclaims", Claim, namespaces),
        storage("v1", "persistentvolumes", PersistentVolume, ()),
        storage("storage.k8s.io/v1", "storageclasses", StorageClass, ()),
        _by_key(api, "v1", "namespaces", Object, ()),
        _workloads(api, pods),
    )
    return Related(
        budgets=None if budgets is None else tuple(budgets.values()),
        claims=claims,
        volumes=volumes,
        storage_classes=classes,
        namespaces=None
        if labelled is None
        else {key: each.metadata.labels for key, each in labelled.items()},
        workloads=workloads,
    )


def _path(version: str, resource: str, namespace: str = "") -> str:
    root = "/api/v1" if version == "v1" else f"/apis/{version}"
    return f"{root}/namespaces/{namespace}/{resource}" if namespace else f"{root}/{resource}"


async def _by_key(
    api: Api, version: str, resource: str, type: type[T], namespaces: Sequence[str]
) -> dict[str, T] | None:
    """Without the right to list across the cluster, each namespace may still allow it."""
    for scopes in ([""], namespaces):
        try:
            lists = [await api.list(_path(version, resource, scope), type) for scope in scopes]
        except ApiError as error:
            if error.status not in (403, 404):
                raise
            if error.status == 404 or not namespaces:
                break
        else:
            return {item.key: item for items in lists for item in items}
    return None


async def _workloads(api: Api, pods: Iterable[Pod]) -> dict[_Key, Workload | None]:
    found = await _owners_of(api, pods)
    replica_sets = [each for (kind, _, _), each in found.items() if each and kind == "ReplicaSet"]
    return found | await _owners_of(api, replica_sets)


def _known(owner: Owner) -> bool:
    return WORKLOAD_VERSIONS.get(owner.kind) == owner.api_version


async def _owners_of(api: Api, objects: Iterable[Object]) -> dict[_Key, Workload | None]:
    wanted: dict[str, set[tuple[str, str]]] = {}
    for each in objects:
        if (owner := each.metadata.controller) and _known(owner):
            wanted.setdefault(owner.kind, set()).add((each.namespace, owner.name))
    found: dict[_Key, Workload | None] = {}
    for part in await asyncio.gather(*(_of_kind(api, kind, names) for kind, names in wanted.items())):
        found |= part
    return found


async def _of_kind(api: Api, kind: str, names: set[tuple[str, str]]) -> dict[_Key, Workload | None]:
    version, resource = WORKLOAD_VERSIONS[kind], plural_of(kind)
    if len(names) > MAX_SINGLE_READS:
        listed = await _by_key(api, version, resource, Workload, sorted({space for space, _ in names}))
        if listed is not None:
            return {(kind, space, name): listed.get(f"{space}/{name}") for space, name in names}
    found: dict[_Key, Workload | None] = {}
    for space, name in sorted(names):
        try:
            found[kind, space, name] = await api.get(f"{_path(version, resource, space)}/{name}", Workload)
        except ApiError as error:
            if error.status not in (403, 404):
                raise
            # A file without this kind answers 404 too, but does not name the object.
            if error.status == 404 and f'"{name}"' in error.server_message:
                found[kind, space, name] = None
    return found
