"""Read what decides the chart's values from a cluster."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from gputop.advice.doctor.specs import ClusterSpecs, specs_of
from gputop.deviceplugin.discover import read_install_objects
from gputop.deviceplugin.managed_by import HELM_RELEASE, gitops_owner
from gputop.kube.client import ApiClient
from gputop.kube.lookup import OptionalList, list_optional
from gputop.model.base import Wire
from gputop.model.chart import CHART_LABEL, DEFAULT_RELEASE, RELEASE_LABEL
from gputop.model.fleet import Fleet
from gputop.model.k8s.objects import KubeObject, Node, Pod
from gputop.model.k8s.prometheus_operator import MONITORING_API, Prometheus


class _Subject(Wire, frozen=True):
    """An entry of a binding's `subjects`."""

    namespace: str = ""


class _Binding(KubeObject, frozen=True):
    """A ClusterRoleBinding. Every install has one for its exporters, whatever its namespace and mode."""

    subjects: tuple[_Subject, ...] = ()


class ExistingInstall(NamedTuple):
    """An install of gputop that the cluster has."""

    release: str
    namespace: str
    by_helm: bool
    gitops_owner: str


@dataclass(frozen=True)
class ClusterFacts:
    """What gputop could read of a cluster."""

    fleet: Fleet
    specs: ClusterSpecs
    runtime_classes: OptionalList[KubeObject]
    prometheuses: OptionalList[Prometheus]
    has_gpu_cluster: bool
    """The GPU Operator runs in its DRA mode."""
    namespaces: Mapping[str, KubeObject]
    existing: Sequence[ExistingInstall]
    unread: Sequence[str]
    """Why each list that failed did."""

    @cached_property
    def nodes(self) -> list[Node]:
        return [view.node for view in self.fleet.by_name.values() if view.node]

    @cached_property
    def gpu_nodes(self) -> list[Node]:
        return [view.node for view in self.fleet.nodes if view.node]

    @cached_property
    def pods(self) -> list[Pod]:
        return [pod for pod in self.fleet.all_pods() if not pod.finished]


async def read_facts(api: ApiClient, fleet: Fleet) -> ClusterFacts:
    ours = {"labelSelector": "=".join(CHART_LABEL)}
    objects, classes, prometheuses, gpu_clusters, namespaces, bindings = await asyncio.gather(
        read_install_objects(api),
        list_optional(api, "/apis/node.k8s.io/v1/runtimeclasses", KubeObject),
        list_optional(api, f"{MONITORING_API}/prometheuses", Prometheus),
        list_optional(api, "/apis/nvidia.com/v1alpha1/gpuclusters", KubeObject),
        list_optional(api, "/api/v1/namespaces", KubeObject),
        list_optional(api, "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", _Binding, ours),
    )
    lists = (objects.policies, objects.daemonsets, classes, prometheuses, gpu_clusters, namespaces, bindings)
    return ClusterFacts(
        fleet=fleet,
        specs=specs_of(objects),
        runtime_classes=classes,
        prometheuses=prometheuses,
        has_gpu_cluster=bool(gpu_clusters.items),
        namespaces={namespace.name: namespace for namespace in namespaces.items},
        existing=[
            ExistingInstall(
                binding.metadata.labels.get(RELEASE_LABEL, DEFAULT_RELEASE),
                binding.subjects[0].namespace,
                HELM_RELEASE in binding.metadata.annotations,
                gitops_owner(binding.metadata),
            )
            for binding in bindings.items
            if binding.name.endswith("-exporter") and binding.subjects
        ],
        unread=[found.missing for found in lists if found.missing and not found.absent],
    )
