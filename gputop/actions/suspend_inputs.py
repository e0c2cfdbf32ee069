"""Reads what a suspend needs to know of a workload: its pods, and the objects that have a say in them."""

from typing import Any, TypeVar

from gputop.actions.find_objects import list_pods_strictly
from gputop.deviceplugin.managed_by import HELM_RELEASE, gitops_owner
from gputop.kube.client import ApiClient
from gputop.kube.controllers import list_controllers
from gputop.kube.lookup import OptionalList
from gputop.kube.paths import collection_path
from gputop.kube.waiting import list_any_version, read_kueue_workloads
from gputop.model.k8s.controllers import KINDS, Autoscaler, Controller
from gputop.model.k8s.objects import KubeObject, Pod
from gputop.model.k8s.pod_dependencies import PodDisruptionBudget
from gputop.model.k8s.queues import KUEUE_QUEUE_LABEL, KueueObject, kueue_workload_of
from gputop.plan.suspend import live
from gputop.plan.suspend_warnings import Surroundings

T = TypeVar("T", bound=KubeObject)

_OWNED_KINDS = {
    "Deployment": "ReplicaSet",
    "Notebook": "StatefulSet",
    "VirtualMachine": "VirtualMachineInstance",
}
"""The kinds that own their pods through another."""
_POD_LABELS = {"VirtualMachine": {"kubevirt.io": "virt-launcher"}}


async def read_live_pods(api: ApiClient, workload: Controller) -> list[Pod]:
    """Return the workload's live pods, by their owners: another workload's may have the same labels."""
    namespace, owners = workload.namespace, {workload.uid}
    labels = _POD_LABELS.get(workload.kind, workload.match_labels)
    if kind := _OWNED_KINDS.get(workload.kind):
        between = await list_controllers(api, KINDS[kind], namespace, _label_params(workload.match_labels))
        between = [each for each in between if _is_controlled_by(each, workload)]
        owners |= {each.uid for each in between}
        if not labels and len(between) == 1:
            labels = between[0].match_labels
    pods = await list_pods_strictly(api, collection_path("v1", "pods", namespace), _label_params(labels))
    return live(pod for pod in pods if (owner := pod.metadata.controller) and owner.uid in owners)


def _label_params(labels: dict[str, str]) -> dict[str, str]:
    return {"labelSelector": ",".join(f"{key}={value}" for key, value in labels.items())} if labels else {}


def _is_controlled_by(owned: Controller, workload: Controller) -> bool:
    owner = owned.metadata.controller
    return owner is not None and owner.uid == workload.uid


class SurroundingsReader:
    """A reader of the surroundings of workloads. It lists each resource once in a namespace."""

    def __init__(self, api: ApiClient) -> None:
        self._api = api
        self._lists: dict[tuple[str, str], OptionalList[Any]] = {}
        self._kueue_workloads: dict[str, list[KueueObject]] = {}

    async def read(self, workload: Controller) -> Surroundings:
        meta = workload.metadata
        return Surroundings(
            workload,
            await read_live_pods(self._api, workload),
            await self._list("policy/v1", "poddisruptionbudgets", PodDisruptionBudget, meta.namespace),
            await self._autoscalers("autoscaling/v1", "horizontalpodautoscalers", workload),
            await self.scaled_objects(workload),
            gitops_owner(meta),
            meta.annotations.get(HELM_RELEASE, ""),
            await self._kueue_workload(workload) if workload.kind == "Job" else None,
        )

    async def scaled_objects(self, workload: Controller) -> list[Autoscaler] | None:
        return await self._autoscalers("keda.sh/v1alpha1", "scaledobjects", workload)

    async def _list(self, version: str, resource: str, type: type[T], namespace: str) -> list[T] | None:
        """List a resource. None if that fails, unless the cluster has no such kind."""
        key = resource, namespace
        if key not in self._lists:
            self._lists[key] = await list_any_version(self._api, (version,), resource, type, namespace)
        found = self._lists[key]
        return None if found.missing and not found.absent else found.items

    async def _autoscalers(
        self, version: str, resource: str, workload: Controller
    ) -> list[Autoscaler] | None:
        if KINDS[workload.kind].switch != "replicas":
            return []
        found = await self._list(version, resource, Autoscaler, workload.namespace)
        return None if found is None else [each for each in found if each.scales(workload)]

    async def _kueue_workload(self, job: Controller) -> str | None:
        if job.namespace not in self._kueue_workloads:
            self._kueue_workloads[job.namespace] = (
                await read_kueue_workloads(self._api, job.namespace)
            ).items
        if found := kueue_workload_of("Job", job, self._kueue_workloads[job.namespace]):
            return found.name
        return "" if KUEUE_QUEUE_LABEL in job.metadata.annotations | job.metadata.labels else None
