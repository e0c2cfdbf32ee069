"""The objects beside nodes and pods that decide whether a pod may leave, and where it can land."""

from collections.abc import Mapping

import msgspec

from gputop.model.base import Wire
from gputop.model.k8s.objects import KubeObject, Pod
from gputop.model.k8s.scheduling import NodeSelector
from gputop.model.k8s.selector import Selector

WORKLOAD_VERSIONS = {
    "Deployment": "apps/v1",
    "ReplicaSet": "apps/v1",
    "StatefulSet": "apps/v1",
    "DaemonSet": "apps/v1",
    "Job": "batch/v1",
    "ReplicationController": "v1",
}


class PdbSpec(Wire, frozen=True):
    selector: Selector | None = None
    unhealthy_pod_eviction_policy: str = "IfHealthyBudget"


class PdbStatus(Wire, frozen=True):
    disruptions_allowed: int = 0
    current_healthy: int = 0
    desired_healthy: int = 0


class PodDisruptionBudget(KubeObject, frozen=True):
    spec: PdbSpec = PdbSpec()
    status: PdbStatus = PdbStatus()

    def covers(self, pod: Pod) -> bool:
        """An empty selector covers every pod of the namespace, and a missing one covers none."""
        selector = self.spec.selector
        return (
            self.namespace == pod.namespace and selector is not None and selector.matches(pod.metadata.labels)
        )


class PvcSpec(Wire, frozen=True):
    volume_name: str = ""
    storage_class_name: str | None = None
    access_modes: tuple[str, ...] = ()


class PersistentVolumeClaim(KubeObject, frozen=True):
    spec: PvcSpec = PvcSpec()


class VolumeAffinity(Wire, frozen=True):
    required: NodeSelector | None = None


class VolumeSpec(Wire, frozen=True):
    node_affinity: VolumeAffinity = VolumeAffinity()


class PersistentVolume(KubeObject, frozen=True):
    spec: VolumeSpec = VolumeSpec()


class StorageClass(KubeObject, frozen=True):
    volume_binding_mode: str = "Immediate"


class PodTemplateSpec(Wire, frozen=True):
    node_name: str = ""


class PodTemplate(Wire, frozen=True):
    spec: PodTemplateSpec = PodTemplateSpec()


class PodConditionPattern(Wire, frozen=True):
    type: str = ""
    status: str = "True"


class FailureRule(Wire, frozen=True):
    action: str = ""
    on_pod_conditions: tuple[PodConditionPattern, ...] = ()


class FailurePolicy(Wire, frozen=True):
    rules: tuple[FailureRule, ...] = ()


class UpdateStrategy(Wire, frozen=True):
    type: str = ""


class WorkloadSpec(Wire, frozen=True):
    replicas: int = 1
    template: PodTemplate = PodTemplate()
    update_strategy: UpdateStrategy = UpdateStrategy()
    backoff_limit: int = 6
    backoff_limit_per_index: int | None = None
    pod_failure_policy: FailurePolicy = FailurePolicy()


class WorkloadStatus(Wire, frozen=True):
    observed_generation: int | None = None
    replicas: int = 0
    updated_replicas: int = 0
    current_revision: str = ""
    update_revision: str = ""
    failed: int = 0


class Workload(KubeObject, frozen=True):
    """A Deployment, ReplicaSet, ReplicationController, StatefulSet, DaemonSet or Job."""

    spec: WorkloadSpec = WorkloadSpec()
    status: WorkloadStatus = WorkloadStatus()


class PodDependencies(msgspec.Struct, frozen=True, kw_only=True):
    """None, or a missing key of `workloads`, means "could not be read", never "there is none"."""

    budgets: tuple[PodDisruptionBudget, ...] | None = None
    claims: Mapping[str, PersistentVolumeClaim] | None = None
    """By `namespace/name`."""
    volumes: Mapping[str, PersistentVolume] | None = None
    storage_classes: Mapping[str, StorageClass] | None = None
    namespaces: Mapping[str, Mapping[str, str]] | None = None
    """Each namespace's labels."""
    workloads: Mapping[tuple[str, str, str], Workload | None] = {}
    """By kind, namespace and name; None for one that does not exist."""
    forbidden: frozenset[tuple[str, str, str]] = frozenset()
    """The workloads that we lack the right to read."""

    def owner_of(self, owned: KubeObject) -> Workload | None:
        return self.workloads.get(owner_key(owned))

    def orphaned(self, owned: KubeObject) -> bool:
        """Whether its controller is known to be gone, or going."""
        if owner_key(owned) not in self.workloads:
            return False
        owner = self.owner_of(owned)
        return owner is None or owner.metadata.deletion_timestamp is not None

    def budgets_of(self, pod: Pod) -> list[PodDisruptionBudget]:
        return [budget for budget in self.budgets or () if budget.covers(pod)]


def owner_key(owned: KubeObject) -> tuple[str, str, str]:
    """Empty for a controller of another API group, even if its kind has a familiar name."""
    owner = owned.metadata.controller
    if owner is None or WORKLOAD_VERSIONS.get(owner.kind) != owner.api_version:
        return "", "", ""
    return owner.kind, owned.namespace, owner.name
