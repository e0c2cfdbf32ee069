"""Shrink nodes and pods for a cache that holds all of a cluster's.

Replicas have equal labels, containers, tolerations and so on. They get one copy between them, so nothing in
a cached object may ever be changed. What differs between replicas and is never read is dropped.
"""

import sys
from typing import Any, TypeVar

import msgspec
from msgspec.structs import force_setattr

from gputop.model.k8s.objects import ContainerRunning, ContainerStatus, Node, Pod
from gputop.model.k8s.pod_spec import Volume
from gputop.model.k8s.resources import may_be_gpu_resource

T = TypeVar("T")

MAX_PARTS = 10_000
"""How many distinct parts are remembered in each of two generations. Forgetting one only costs memory."""
_TOKEN_VOLUME = "kube-api-access-"
"""The start of the name of the volume for a pod's service account token. The rest is random."""
_SHARED_METADATA = ("labels", "annotations", "owner_references")
_SHARED_SPEC = (
    *("containers", "init_containers", "volumes"),
    *("node_selector", "affinity", "tolerations", "topology_spread_constraints"),
)
_RUNNING = ContainerRunning()
_encode = msgspec.msgpack.Encoder().encode


def may_want_gpu(pod: Pod) -> bool:
    """True for a GPU pod, and for one that requests a resource which a node may yet show to be a GPU."""
    return pod.wants_gpu or any(map(may_be_gpu_resource, pod.requests))


def _is_token(volume: Volume) -> bool:
    return volume.name.startswith(_TOKEN_VOLUME) and volume == Volume(volume.name)


class Compactor:
    """Shrinks objects in place. Give it only those that were just decoded, and that nothing else holds."""

    def __init__(self) -> None:
        self._recent: dict[tuple[str, bytes], Any] = {}
        self._older: dict[tuple[str, bytes], Any] = {}

    def node(self, node: Node) -> Node:
        meta, status = node.metadata, node.status
        force_setattr(meta, "name", sys.intern(meta.name))
        # A node's name is among its labels, so only their keys and values can be shared.
        for field in ("labels", "annotations"):
            texts = getattr(meta, field).items()
            force_setattr(meta, field, {sys.intern(key): sys.intern(value) for key, value in texts})
        self._share(status, ("capacity", "allocatable"))
        for condition in status.conditions:
            for field in ("type", "status", "reason", "message"):
                force_setattr(condition, field, sys.intern(getattr(condition, field)))
        return node

    def share_requests(self, pod: Pod) -> None:
        """Have the pod's requests computed once for all the pods that ask for the same."""
        pod.use_cache(self._shared("requests", pod.inputs_of_requests(), {}))

    def pod(self, pod: Pod) -> Pod:
        meta, spec, status = pod.metadata, pod.spec, pod.status
        force_setattr(meta, "namespace", sys.intern(meta.namespace))
        force_setattr(spec, "node_name", sys.intern(spec.node_name))
        force_setattr(spec, "scheduler_name", sys.intern(spec.scheduler_name))
        force_setattr(status, "phase", sys.intern(status.phase))
        force_setattr(spec, "volumes", tuple([volume for volume in spec.volumes if not _is_token(volume)]))
        self._share(meta, _SHARED_METADATA)
        self._share(spec, _SHARED_SPEC)
        if status.start_time == meta.creation_timestamp:
            force_setattr(status, "start_time", meta.creation_timestamp)
        is_gpu_pod = may_want_gpu(pod)
        self._compact_conditions(pod, is_gpu_pod)
        for container in (*status.container_statuses, *status.init_container_statuses):
            self._compact_container(container, is_gpu_pod)
        return pod

    def _compact_conditions(self, pod: Pod, is_gpu_pod: bool) -> None:
        """Drop the times of the conditions that hold, except when a GPU pod was scheduled."""
        own, usual = [], []
        for condition in pod.status.conditions:
            if condition.status != "True" or (is_gpu_pod and condition.type == "PodScheduled"):
                force_setattr(condition, "type", sys.intern(condition.type))
                force_setattr(condition, "status", sys.intern(condition.status))
                if condition.last_transition_time == pod.metadata.creation_timestamp:
                    force_setattr(condition, "last_transition_time", pod.metadata.creation_timestamp)
                own.append(condition)
            else:
                force_setattr(condition, "last_transition_time", None)
                usual.append(condition)
        force_setattr(pod.status, "conditions", self._shared("conditions", usual, tuple(usual)) + tuple(own))

    def _compact_container(self, container: ContainerStatus, is_gpu_pod: bool) -> None:
        force_setattr(container, "name", sys.intern(container.name))
        self._share(container, ("allocated_resources", "resources"))
        if container.last_state.terminated is None:
            self._share(container, ("last_state",))
            # Without a GPU, the start time matters only for telling a crash loop.
            if container.state.running and not is_gpu_pod:
                force_setattr(container.state, "running", _RUNNING)
                self._share(container, ("state",))

    def _share(self, owner: msgspec.Struct, fields: tuple[str, ...]) -> None:
        for field in fields:
            if (part := getattr(owner, field)) is not None and part != ():
                force_setattr(owner, field, self._shared(field, part, part))

    def _shared(self, kind: str, identity: object, part: T) -> T:
        """Return the first `part` that was given with this kind and an equal `identity`."""
        key = (kind, _encode(identity))
        found: T | None = self._recent.get(key)
        if found is None:
            if len(self._recent) >= MAX_PARTS:
                self._recent, self._older = {}, self._recent
            found = self._recent[key] = self._older.get(key, part)
        return found
