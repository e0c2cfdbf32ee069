"""Read the budgets, volumes and owners of some pods. What cannot be read is left unknown."""

import asyncio
from collections.abc import Iterable, Sequence
from typing import TypeVar
from urllib.parse import quote

from gputop.kube.client import ApiClient
from gputop.kube.errors import ApiError
from gputop.kube.paths import plural_of
from gputop.model.k8s.objects import KubeObject, Pod
from gputop.model.k8s.pod_dependencies import (
    WORKLOAD_VERSIONS,
    PersistentVolume,
    PersistentVolumeClaim,
    PodDependencies,
    PodDisruptionBudget,
    StorageClass,
    Workload,
    owner_key,
)

T = TypeVar("T", bound=KubeObject)
_Key = tuple[str, str, str]

MAX_SINGLE_READS = 12
"""Past this many owners of a kind, one list is cheaper."""


async def read_pod_dependencies(api: ApiClient, pods: Sequence[Pod]) -> PodDependencies:
    """Volumes are read only if one of the pods has a claim."""
    namespaces = sorted({pod.namespace for pod in pods})
    stored = any(v.persistent_volume_claim or v.ephemeral for pod in pods for v in pod.spec.volumes)

    async def storage(group: str, resource: str, type: type[T], within: Sequence[str]) -> dict[str, T] | None:
        return await _by_key(api, group, resource, type, within) if stored else None

    owners = _Owners(api)
    budgets, claims, volumes, classes, labelled, _ = await asyncio.gather(
        _by_key(api, "policy/v1", "poddisruptionbudgets", PodDisruptionBudget, namespaces),
        storage("v1", "persistentvolumeclaims", PersistentVolumeClaim, namespaces),
        storage("v1", "persistentvolumes", PersistentVolume, ()),
        storage("storage.k8s.io/v1", "storageclasses", StorageClass, ()),
        _by_key(api, "v1", "namespaces", KubeObject, ()),
        owners.read(pods),
    )
    return PodDependencies(
        budgets=None if budgets is None else tuple(budgets.values()),
        claims=claims,
        volumes=volumes,
        storage_classes=classes,
        namespaces=None
        if labelled is None
        else {key: each.metadata.labels for key, each in labelled.items()},
        workloads=owners.found,
        forbidden=frozenset(owners.forbidden),
    )


def _path(version: str, resource: str, namespace: str = "") -> str:
    root = "/api/v1" if version == "v1" else f"/apis/{version}"
    return f"{root}/namespaces/{namespace}/{resource}" if namespace else f"{root}/{resource}"


async def _by_key(
    api: ApiClient, version: str, resource: str, type: type[T], namespaces: Sequence[str]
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


class _Owners:
    def __init__(self, api: ApiClient) -> None:
        self.found: dict[_Key, Workload | None] = {}
        self.forbidden: set[_Key] = set()
        self._api = api

    async def read(self, pods: Iterable[Pod]) -> None:
        await self._read_owners(pods)
        await self._read_owners([each for key, each in self.found.items() if each and key[0] == "ReplicaSet"])

    async def _read_owners(self, objects: Iterable[KubeObject]) -> None:
        keys = {owner_key(each) for each in objects}
        for kind in WORKLOAD_VERSIONS:
            wanted = sorted(key for key in keys if key[0] == kind)
            listed = None
            if len(wanted) > MAX_SINGLE_READS:
                spaces = sorted({key[1] for key in wanted})
                listed = await _by_key(self._api, WORKLOAD_VERSIONS[kind], plural_of(kind), Workload, spaces)
            for key in wanted:
                if listed is None:
                    await self._read_one(key)
                else:
                    self.found[key] = listed.get(f"{key[1]}/{key[2]}")

    async def _read_one(self, key: _Key) -> None:
        kind, namespace, name = key
        path = f"{_path(WORKLOAD_VERSIONS[kind], plural_of(kind), namespace)}/{quote(name, safe='')}"
        try:
            self.found[key] = await self._api.get(path, Workload)
        except ApiError as error:
            if error.status == 403:
                self.forbidden.add(key)
            elif error.status != 404:
                raise
            # A file without this kind answers 404 too, but does not name the object.
            elif f'"{name}"' in error.server_message:
                self.found[key] = None
