"""Nodes and Pods in the Kubernetes API's own shape, with only the fields that gputop reads."""

import re
from collections.abc import Iterator
from datetime import datetime
from functools import cached_property

import msgspec
from msgspec import field
from msgspec.structs import force_setattr

from gputop.model.base import Wire
from gputop.model.k8s.cuda_oom import shorten_exit_message
from gputop.model.k8s.fractions import (
    GROUP_LABEL,
    RESERVATION_NAMESPACES,
    RESERVED_GPU_ANNOTATION,
    GpuFraction,
    read_fraction,
)
from gputop.model.k8s.pod_spec import (
    Container,
    PodSpec,
    Resources,
)
from gputop.model.k8s.resources import (
    GPUSHARE_MEMORY,
    Quantities,
    add_into,
    amounts,
    is_gpu_resource,
    raise_to,
)
from gputop.model.k8s.scheduling import Taint

MIRROR_ANNOTATION = "kubernetes.io/config.mirror"
RESIZABLE = ("cpu", "memory")
"""The resources that an in-place resize can change."""
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
GPU_MONITOR_NAME = re.compile(r"dcgm-exporter|nvidia-dcgm|nvidia-dra-validator|gputop-node-")
"""The GPU Operator's pods, and gputop's own, that claim every GPU with admin access under DRA."""


class OwnerReference(Wire, frozen=True):
    """An entry of `metadata.ownerReferences`."""

    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class _ManagedSpec(Wire, frozen=True):
    """The `f:spec` part of a managed fields entry."""

    unschedulable: Wire | None = field(default=None, name="f:unschedulable")


class _ManagedFields(Wire, frozen=True):
    """The `fieldsV1` part of a managed fields entry."""

    spec: _ManagedSpec = field(default=_ManagedSpec(), name="f:spec")


class ManagedFieldsEntry(Wire, frozen=True):
    """An entry of `metadata.managedFields`: a field manager and the fields that it owns."""

    manager: str = ""
    fields_v1: _ManagedFields = _ManagedFields()
    subresource: str = ""


class ObjectMeta(Wire, frozen=True):
    """An object's `metadata`."""

    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[OwnerReference, ...] = ()
    managed_fields: tuple[ManagedFieldsEntry, ...] = ()
    """Only the entries that own a node's `spec.unschedulable`, or that record a pod's in-place resize."""

    def __post_init__(self) -> None:
        # This annotation is a copy of the whole object, including any secret in it.
        self.annotations.pop(_LAST_APPLIED, None)
        if self.managed_fields:
            kept = [
                entry
                for entry in self.managed_fields
                if entry.fields_v1.spec.unschedulable is not None or entry.subresource == "resize"
            ]
            force_setattr(self, "managed_fields", tuple(kept))

    @property
    def controller(self) -> OwnerReference | None:
        return next((owner for owner in self.owner_references if owner.controller), None)


class KubeObject(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True, dict=True):
    """The base class of every Kubernetes object that can be listed and watched."""

    metadata: ObjectMeta = field(default_factory=ObjectMeta)

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def namespace(self) -> str:
        return self.metadata.namespace

    @property
    def uid(self) -> str:
        return self.metadata.uid

    @property
    def key(self) -> str:
        """`namespace/name`, or the name of an object that has no namespace."""
        meta = self.metadata
        return f"{meta.namespace}/{meta.name}" if meta.namespace else meta.name


class Condition(Wire, frozen=True):
    """An entry of a node's or a pod's `status.conditions`."""

    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: datetime | None = None
    """The informer drops it from a pod's conditions that hold, except from a GPU pod's `PodScheduled`."""


def _condition(conditions: tuple[Condition, ...], kind: str) -> Condition | None:
    return next((condition for condition in conditions if condition.type == kind), None)


class NodeSpec(Wire, frozen=True):
    """A node's `spec`."""

    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class NodeInfo(Wire, frozen=True):
    """A node's `status.nodeInfo`."""

    kubelet_version: str = ""
    boot_id: str = field(default="", name="bootID")
    machine_id: str = field(default="", name="machineID")
    os_image: str = ""


class NodeAddress(Wire, frozen=True):
    """An IP address or host name in a node's `status.addresses`."""

    address: str = ""


class NodeStatus(Wire, frozen=True):
    """A node's `status`."""

    capacity: Quantities = {}
    allocatable: Quantities = {}
    conditions: tuple[Condition, ...] = ()
    node_info: NodeInfo = NodeInfo()
    addresses: tuple[NodeAddress, ...] = ()


class Node(KubeObject, frozen=True):
    """A Kubernetes Node."""

    spec: NodeSpec = NodeSpec()
    status: NodeStatus = field(default_factory=NodeStatus)

    @cached_property
    def ready(self) -> bool:
        condition = _condition(self.status.conditions, "Ready")
        return condition is not None and condition.status == "True"

    @cached_property
    def capacity(self) -> dict[str, int]:
        return amounts(self.status.capacity)

    @cached_property
    def allocatable(self) -> dict[str, int]:
        """The allocatable resources: CPU in millicores, all else in whole units."""
        return amounts(self.status.allocatable)


class ContainerTerminated(Wire, frozen=True):
    """The `terminated` state of a container."""

    reason: str = ""
    exit_code: int = 0
    container_id: str = field(default="", name="containerID")
    finished_at: datetime | None = None
    started_at: datetime | None = None
    message: str = ""
    """What it wrote to its termination log or, with `FallbackToLogsOnError`, the end of its log.

    Only the part that explains a failure is kept. Some CI systems fill the message of every container.
    """

    def __post_init__(self) -> None:
        if self.message:
            force_setattr(self, "message", shorten_exit_message(self.message) if self.exit_code else "")


class ContainerRunning(Wire, frozen=True):
    """The `running` state of a container."""

    started_at: datetime | None = None
    """The informer drops it if the pod has no GPU and the container has never exited."""


class ContainerWaiting(Wire, frozen=True):
    """The `waiting` state of a container."""

    reason: str = ""
    message: str = ""


class ContainerState(Wire, frozen=True):
    """A container's `state` or `lastState`."""

    waiting: ContainerWaiting | None = None
    terminated: ContainerTerminated | None = None
    running: ContainerRunning | None = None


class ContainerStatus(Wire, frozen=True):
    """The status of one container of a pod."""

    name: str = ""
    container_id: str = field(default="", name="containerID")
    restart_count: int = 0
    state: ContainerState = ContainerState()
    last_state: ContainerState = ContainerState()
    allocated_resources: Quantities | None = None
    resources: Resources | None = None


class PodStatus(Wire, frozen=True):
    """A pod's `status`."""

    phase: str = ""
    reason: str = ""
    message: str = ""
    pod_ip: str = field(default="", name="podIP")
    start_time: datetime | None = None
    conditions: tuple[Condition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    ephemeral_container_statuses: tuple[ContainerStatus, ...] = ()
    extended_resource_claim_status: Wire | None = None
    """Set when DRA, and not a device plugin, serves the pod's request."""
    resize: str = ""
    """The state of an in-place resize. Since Kubernetes 1.33, conditions hold it instead."""
    allocated_resources: Quantities | None = None
    resources: Resources | None = None
    nominated_node_name: str = ""


class Pod(KubeObject, frozen=True):
    """A Kubernetes Pod."""

    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()
    gpu_names: tuple[str, ...] = ()
    """Not from the API: its resources that only a node shows to be GPUs. `with_gpu_names` sets them."""

    @property
    def finished(self) -> bool:
        """True if the pod has Succeeded or Failed, and so holds no resources.

        This includes a pod that the kubelet rejected.
        """
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def rejected(self) -> bool:
        """Whether the kubelet refused to admit the pod after it was scheduled."""
        reason = self.status.reason
        return self.finished and (reason == "UnexpectedAdmissionError" or reason.startswith("OutOf"))

    @property
    def terminating(self) -> bool:
        return self.metadata.deletion_timestamp is not None

    @property
    def mirror(self) -> bool:
        """True for the mirror pod of a static pod."""
        return MIRROR_ANNOTATION in self.metadata.annotations

    @property
    def ready(self) -> bool:
        condition = self.condition("Ready")
        return condition is not None and condition.status == "True"

    def condition(self, kind: str) -> Condition | None:
        return _condition(self.status.conditions, kind)

    def all_containers(self) -> tuple[Container, ...]:
        return self.spec.init_containers + self.spec.containers

    def containers_and_sidecars(self) -> tuple[Container, ...]:
        """The containers that run side by side once the pod has started."""
        sidecars = (each for each in self.spec.init_containers if each.restart_policy == "Always")
        return (*self.spec.containers, *sidecars)

    def gpu_containers(self) -> tuple[Container, ...]:
        """The containers that request a GPU resource. A pod with a claim or a fraction has none."""
        return tuple(
            container
            for container in self.all_containers()
            if any(container.resources.requested().get(name) for name in self.gpu_requests)
        )

    def may_use_gpu(self, container: str) -> bool:
        """True if the container requests a GPU. Where none does, any of them may use one."""
        names = [each.name for each in self.gpu_containers()]
        return container in names or not names

    def all_statuses(self) -> Iterator[ContainerStatus]:
        yield from self.status.container_statuses
        yield from self.status.init_container_statuses
        yield from self.status.ephemeral_container_statuses

    @property
    def workload(self) -> tuple[str, str]:
        """The kind and name of the pod's workload, such as its Deployment and not its ReplicaSet."""
        owner = self.metadata.controller
        if owner is None:
            return "Pod", self.name
        suffix = "-" + self.metadata.labels.get("pod-template-hash", "\0")
        if owner.kind == "ReplicaSet" and owner.name.endswith(suffix):
            return "Deployment", owner.name.removesuffix(suffix)
        return owner.kind, owner.name

    def inputs_of_requests(self) -> tuple[object, ...]:
        """All that the cached values, `requests` and `gpu_requests`, are computed from."""
        spec, status = self.spec, self.status
        return (
            [(each.name, each.resources, each.restart_policy) for each in spec.init_containers],
            [(each.name, each.resources) for each in spec.containers],
            [(each.name, each.resources, each.allocated_resources) for each in self.all_statuses()],
            (spec.resources, spec.overhead, status.resources, status.allocated_resources, status.resize),
            [each.reason for each in status.conditions if each.type == "PodResizePending"],
            self.gpu_names,
        )

    def use_cache(self, cache: dict[str, object]) -> None:
        """Keep the cached values in `cache`, which pods with equal `inputs_of_requests` may share."""
        force_setattr(self, "__dict__", cache)

    @cached_property
    def requests(self) -> dict[str, int]:
        """What the scheduler counts for this pod: CPU in millicores, all else in whole units."""
        total: dict[str, int] = {}
        sidecars: dict[str, int] = {}
        init_peak: dict[str, int] = {}
        for container in self.spec.containers:
            add_into(total, self._container_requests(container))
        for container in self.spec.init_containers:
            if container.restart_policy == "Always":
                add_into(sidecars, self._container_requests(container))
            else:
                raise_to(init_peak, add_into(container.resources.requested(), sidecars))
        raise_to(add_into(total, sidecars), init_peak)
        if self.spec.resources is not None:
            asked = amounts(self.spec.resources.requests)
            pod_level = self._during_resize(dict(asked), self.status)
            total.update({name: pod_level[name] for name in RESIZABLE if name in asked and name in pod_level})
            total.update({name: amount for name, amount in asked.items() if name.startswith("hugepages-")})
        return add_into(total, amounts(self.spec.overhead or {}))

    @cached_property
    def gpu_requests(self) -> dict[str, int]:
        """The slices that the pod requests, by resource name. Empty if it requests none."""
        if not self.gpu_names and not any(
            is_gpu_resource(name)
            for container in self.all_containers()
            for name in (*container.resources.limits, *container.resources.requests)
        ):
            return {}
        return {
            name: count
            for name, count in self.requests.items()
            if count > 0 and (is_gpu_resource(name) or name in self.gpu_names)
        }

    @property
    def claims_gpu(self) -> bool:
        """True if DRA serves the pod's GPU request, or it has a ResourceClaim that may be for a GPU."""
        if self.gpu_requests:
            return self.status.extended_resource_claim_status is not None
        return any(claim.may_be_gpu for claim in self.spec.resource_claims) and not self.monitors_gpus

    @property
    def monitors_gpus(self) -> bool:
        """True for a DaemonSet's pod that claims GPUs with admin access, which takes them from nobody.

        Only the ResourceClaim states that access, so the names must tell.
        """
        if not self.spec.resource_claims or self.workload[0] != "DaemonSet":
            return False
        return bool(GPU_MONITOR_NAME.search(self.name)) or all(
            "admin" in re.split("[-. ]", claim.names) for claim in self.spec.resource_claims
        )

    @property
    def gpu_fraction(self) -> GpuFraction | None:
        """The fraction of a GPU that the pod asks of KAI or Run:ai, instead of requesting a resource."""
        meta = self.metadata
        if not meta.annotations or self.gpu_requests:
            return None
        return read_fraction(meta.annotations, meta.labels, self.spec.scheduler_name)

    @property
    def reserves_gpu(self) -> bool:
        """True for a reservation pod of KAI or Run:ai, which holds a GPU for the pods with fractions."""
        meta = self.metadata
        marked = GROUP_LABEL in meta.labels and (
            RESERVED_GPU_ANNOTATION in meta.annotations or meta.name.startswith("gpu-reservation-")
        )
        return (marked or meta.namespace in RESERVATION_NAMESPACES) and bool(self.gpu_requests)

    @property
    def slice_count(self) -> int:
        """How many slices the pod asks for. A fraction of one GPU, or an amount of VRAM, is one."""
        if self.gpu_fraction:
            return self.gpu_fraction.devices
        return sum(1 if name == GPUSHARE_MEMORY else count for name, count in self.gpu_requests.items())

    @property
    def wants_gpu(self) -> bool:
        """True if the pod asks for a GPU, through an extended resource, DRA or a fraction."""
        return bool(self.gpu_requests) or self.claims_gpu or self.gpu_fraction is not None

    def _container_requests(self, container: Container) -> dict[str, int]:
        """The resources that count for one container."""
        requests = container.resources.requested()
        for status in self.all_statuses():
            if status.name == container.name:
                requests = self._during_resize(requests, status)
        return requests

    def _during_resize(self, desired: dict[str, int], status: ContainerStatus | PodStatus) -> dict[str, int]:
        """The largest of the desired, allocated and actual requests of a container or of the whole pod.

        The desired ones do not count if the kubelet has found the resize infeasible.
        """
        if status.resources is None:
            return desired
        pending = self.condition("PodResizePending")
        if (pending.reason if pending else self.status.resize) == "Infeasible":
            desired = {name: amount for name, amount in desired.items() if name not in RESIZABLE}
        raise_to(desired, amounts(status.resources.requests))
        return raise_to(desired, amounts(status.allocated_resources or {}))
