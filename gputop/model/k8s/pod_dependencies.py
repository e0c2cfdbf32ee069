"""The other Kubernetes objects that decide whether a pod can be evicted, and where it can be scheduled."""

from collections.abc import Mapping
from functools import cached_property

import msgspec
from msgspec.structs import force_setattr

from gputop.model.allocation_policy import AllocationPolicy
from gputop.model.base import Wire
from gputop.model.k8s.objects import Condition, KubeObject, Pod
from gputop.model.k8s.pod_spec import Container, Resources
from gputop.model.k8s.scheduling import NodeSelector
from gputop.model.k8s.selector import Selector, SelectorIndex
from gputop.model.k8s.virtual_machines import VmPolicy

WORKLOAD_VERSIONS = {
    "Deployment": "apps/v1",
    "ReplicaSet": "apps/v1",
    "StatefulSet": "apps/v1",
    "DaemonSet": "apps/v1",
    "Job": "batch/v1",
    "ReplicationController": "v1",
}


class PdbSpec(Wire, frozen=True):
    """A PodDisruptionBudget's `spec`."""

    selector: Selector | None = None
    unhealthy_pod_eviction_policy: str = "IfHealthyBudget"


class PdbStatus(Wire, frozen=True):
    """A PodDisruptionBudget's `status`."""

    disruptions_allowed: int = 0
    current_healthy: int = 0
    desired_healthy: int = 0


class PodDisruptionBudget(KubeObject, frozen=True):
    """A Kubernetes PodDisruptionBudget (PDB)."""

    spec: PdbSpec = PdbSpec()
    status: PdbStatus = PdbStatus()

    def covers(self, pod: Pod) -> bool:
        """True if the PDB selects the pod.

        An empty selector matches every pod in the namespace, and a missing one matches none.
        """
        selector = self.spec.selector
        return (
            self.namespace == pod.namespace and selector is not None and selector.matches(pod.metadata.labels)
        )


class PvcSpec(Wire, frozen=True):
    """A PersistentVolumeClaim's `spec`."""

    volume_name: str = ""
    storage_class_name: str | None = None
    access_modes: tuple[str, ...] = ()


class PersistentVolumeClaim(KubeObject, frozen=True):
    """A Kubernetes PersistentVolumeClaim (PVC)."""

    spec: PvcSpec = PvcSpec()


class VolumeAffinity(Wire, frozen=True):
    """A PersistentVolume's `spec.nodeAffinity`."""

    required: NodeSelector | None = None


class VolumeSpec(Wire, frozen=True):
    """A PersistentVolume's `spec`."""

    node_affinity: VolumeAffinity = VolumeAffinity()


class PersistentVolume(KubeObject, frozen=True):
    """A Kubernetes PersistentVolume."""

    spec: VolumeSpec = VolumeSpec()


class StorageClass(KubeObject, frozen=True):
    """A Kubernetes StorageClass."""

    volume_binding_mode: str = "Immediate"


class PodTemplateSpec(Wire, frozen=True):
    """A workload's `spec.template.spec`."""

    node_name: str = ""
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Resources | None = None
    priority_class_name: str = ""
    active_deadline_seconds: int | None = None


class PodTemplate(Wire, frozen=True):
    """A workload's `spec.template`."""

    spec: PodTemplateSpec = PodTemplateSpec()


class PodConditionPattern(Wire, frozen=True):
    """An entry of `onPodConditions` in a Job's pod failure policy."""

    type: str = ""
    status: str = "True"


class ExitCodeRequirement(Wire, frozen=True):
    """The `onExitCodes` of a rule in a Job's pod failure policy."""

    container_name: str | None = None
    operator: str = "In"
    values: tuple[int, ...] = ()


class FailureRule(Wire, frozen=True):
    """A rule of a Job's pod failure policy."""

    action: str = ""
    on_pod_conditions: tuple[PodConditionPattern, ...] = ()
    on_exit_codes: ExitCodeRequirement | None = None


class FailurePolicy(Wire, frozen=True):
    """A Job's `spec.podFailurePolicy`."""

    rules: tuple[FailureRule, ...] = ()


class RollingUpdate(Wire, frozen=True):
    """A StatefulSet's `spec.updateStrategy.rollingUpdate`."""

    partition: int = 0


class UpdateStrategy(Wire, frozen=True):
    """A StatefulSet's or a DaemonSet's `spec.updateStrategy`."""

    type: str = ""
    rolling_update: RollingUpdate = RollingUpdate()


class WorkloadSpec(Wire, frozen=True):
    """The `spec` of any kind of workload. A field that a kind lacks keeps its default."""

    replicas: int = 1
    template: PodTemplate = PodTemplate()
    update_strategy: UpdateStrategy = UpdateStrategy()
    backoff_limit: int = -1
    backoff_limit_per_index: int | None = None
    pod_failure_policy: FailurePolicy = FailurePolicy()
    max_failed_indexes: int | None = None
    paused: bool = False
    suspend: bool = False
    parallelism: int = 1
    completions: int | None = None
    managed_by: str = ""

    def __post_init__(self) -> None:
        # The API server's default, for a Job from a file: a limit per index lifts the overall one.
        if self.backoff_limit < 0:
            force_setattr(self, "backoff_limit", 6 if self.backoff_limit_per_index is None else 2**31 - 1)


class UncountedPods(Wire, frozen=True):
    """A Job's `status.uncountedTerminatedPods`: the UIDs of ended pods that are not in its counters yet."""

    failed: tuple[str, ...] = ()


class WorkloadStatus(Wire, frozen=True):
    """The `status` of any kind of workload."""

    observed_generation: int | None = None
    replicas: int = 0
    updated_replicas: int = 0
    current_revision: str = ""
    update_revision: str = ""
    failed: int = 0
    failed_indexes: str = ""
    uncounted_terminated_pods: UncountedPods = UncountedPods()
    active: int = 0
    succeeded: int = 0
    desired_number_scheduled: int = 0
    current_number_scheduled: int = 0
    conditions: tuple[Condition, ...] = ()


class Workload(KubeObject, frozen=True):
    """A Deployment, ReplicaSet, ReplicationController, StatefulSet, DaemonSet or Job."""

    spec: WorkloadSpec = WorkloadSpec()
    status: WorkloadStatus = WorkloadStatus()


class PodDependencies(msgspec.Struct, frozen=True, kw_only=True, dict=True):
    """The PDBs, volumes, namespaces and workloads that an eviction plan needs.

    None, or a missing key of `workloads`, means "could not be read", never "there is none".
    """

    budgets: tuple[PodDisruptionBudget, ...] | None = None
    claims: Mapping[str, PersistentVolumeClaim] | None = None
    """PVCs by `namespace/name`."""
    volumes: Mapping[str, PersistentVolume] | None = None
    storage_classes: Mapping[str, StorageClass] | None = None
    namespaces: Mapping[str, Mapping[str, str]] | None = None
    """Each namespace's labels."""
    workloads: Mapping[tuple[str, str, str], Workload | None] = {}
    """By kind, namespace and name; None for one that does not exist."""
    forbidden: frozenset[tuple[str, str, str]] = frozenset()
    """The workloads that we have no RBAC permission to read."""
    claim_namespaces: frozenset[str] | None = None
    """The namespaces that `claims` covers, if RBAC does not allow listing them in all."""
    allocation_policies: Mapping[str, AllocationPolicy] = {}
    """The device plugin's policy by node name. A node that is missing has the default, `distributed`."""
    virtual_machines: Mapping[str, VmPolicy] = {}
    """By `namespace/name`. One that is missing could not be read."""

    def owner_of(self, owned: KubeObject) -> Workload | None:
        """The workload that controls the object, or None if it is gone or could not be read."""
        return self.workloads.get(owner_key(owned))

    def orphaned(self, owned: KubeObject) -> bool:
        """True if the object's controller is known to be deleted or Terminating."""
        if owner_key(owned) not in self.workloads:
            return False
        owner = self.owner_of(owned)
        return owner is None or owner.metadata.deletion_timestamp is not None

    def pdbs_of(self, pod: Pod) -> list[PodDisruptionBudget]:
        """The PodDisruptionBudgets that select the pod."""
        budgets, index = self.budgets or (), self._budget_indexes.get(pod.namespace)
        numbers = sorted(index.candidates(pod.metadata.labels)) if index else ()
        return [budgets[number] for number in numbers if budgets[number].covers(pod)]

    @cached_property
    def _budget_indexes(self) -> dict[str, SelectorIndex[int]]:
        """By namespace, the positions in `budgets`."""
        indexes: dict[str, SelectorIndex[int]] = {}
        for number, pdb in enumerate(self.budgets or ()):
            if pdb.spec.selector is not None:
                indexes.setdefault(pdb.namespace, SelectorIndex()).add(pdb.spec.selector, number)
        return indexes


def owner_key(owned: KubeObject) -> tuple[str, str, str]:
    """The kind, namespace and name of the object's controller, as a key of `PodDependencies.workloads`.

    All three are empty if there is no controller, or if it is of another API group, even with a familiar
    kind.
    """
    owner = owned.metadata.controller
    if owner is None or WORKLOAD_VERSIONS.get(owner.kind) != owner.api_version:
        return "", "", ""
    return owner.kind, owned.namespace, owner.name
