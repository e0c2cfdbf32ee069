"""What a suspend destroys, and the controllers that may undo it."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from gputop.model.chart import RELEASE_LABEL
from gputop.model.cluster_ref import ClusterRef
from gputop.model.k8s.config_objects import ARGO_MANAGERS
from gputop.model.k8s.controllers import Autoscaler, Controller
from gputop.model.k8s.objects import Pod
from gputop.model.k8s.pod_dependencies import PodDisruptionBudget
from gputop.model.k8s.suspension import setting_of
from gputop.plan.why import Why
from gputop.util.text import name_list

_KEDA_PAUSED = "autoscaling.keda.sh/paused"
_KEDA_PAUSED_REPLICAS = "autoscaling.keda.sh/paused-replicas"
_SUSPEND_CRONJOB = '{"spec":{"suspend":true}}'


class Surroundings(NamedTuple):
    """A workload, its live pods, and the objects that have a say in them. A list that is None is unknown."""

    workload: Controller
    pods: Sequence[Pod]
    pdbs: Sequence[PodDisruptionBudget] | None = ()
    """Those of its namespace."""
    hpas: Sequence[Autoscaler] | None = ()
    scaled_objects: Sequence[Autoscaler] | None = ()
    gitops_owner: str = ""
    helm_release: str = ""
    kueue_workload: str | None = None
    """None unless Kueue runs it. Empty if the name of its Workload is unknown."""


def deleted_claims(workload: Controller, pods: Sequence[Pod]) -> list[str]:
    """Return the names of the PVCs that a StatefulSet deletes along with these pods."""
    spec = workload.spec
    if spec.persistent_volume_claim_retention_policy.when_scaled != "Delete":
        return []
    return [f"{template.name}-{pod.name}" for pod in pods for template in spec.volume_claim_templates]


def workload_warnings(found: Surroundings, ref: ClusterRef) -> Iterator[Why]:
    workload, name = found.workload, found.workload.full_name
    if claims := deleted_claims(workload, found.pods):
        text = (
            f"{name} has whenScaled: Delete, so its PVCs are deleted, and resume cannot bring their data "
            f"back: {name_list(claims)}."
        )
        yield Why(text, "deletes_claims")
    if pdbs := [pdb.name for pdb in found.pdbs or () if any(map(pdb.covers, found.pods))]:
        yield Why(f"PDB {name_list(pdbs)} does not protect {name}: it limits only evictions.", "bypasses_pdb")
    elif found.pdbs is None:
        yield Why(f"Cannot tell whether this bypasses a PDB of {name}.", "objects_unreadable")
    is_ordered = workload.kind == "StatefulSet" and workload.spec.pod_management_policy == "OrderedReady"
    if is_ordered and sum(not pod.ready for pod in found.pods) > 1:
        text = f"{name} stops its pods in order, and may stall, since more than one of them is not Ready."
        yield Why(text, "may_stall")
    if workload.has_outdated_pods:
        text = (
            f"{name} has not finished its rollout. On resume all of its pods may start from the new "
            "template, even if that does not work."
        )
        yield Why(text, "in_rollout")
    yield from _autoscaler_warnings(found, ref)
    yield from _owner_warnings(found, ref)


def _autoscaler_warnings(found: Surroundings, ref: ClusterRef) -> Iterator[Why]:
    """An HPA leaves a workload at 0 replicas alone, unless its own minimum is 0. KEDA does not."""
    name, namespace = found.workload.full_name, found.workload.namespace
    if found.hpas is None:
        yield Why(f"Cannot tell whether an autoscaler will scale {name} up again.", "objects_unreadable")
    scaled_objects = [each.name for each in found.scaled_objects or () if not _is_paused(each)]
    for hpa in found.hpas or ():
        owner = hpa.metadata.controller
        if owner and owner.kind == "ScaledObject":
            scaled_objects += [] if found.scaled_objects else [owner.name]
        elif hpa.spec.min_replicas == 0:
            yield Why(f"HPA {hpa.name} has minReplicas 0, so it may scale {name} up again.", "autoscaler")
        elif owner:
            text = f"{owner.kind} {owner.name} autoscales {name}, and may scale it up again."
            yield Why(text, "autoscaler")
    for scaled in scaled_objects:
        words = ("annotate", "--overwrite", f"scaledobject/{scaled}", f"{_KEDA_PAUSED_REPLICAS}=0")
        text = (
            f"KEDA will scale {name} up again, to its minimum or when a trigger fires. To hold it at 0: "
            f"{ref.join('kubectl', *words, '-n', namespace)}"
        )
        yield Why(text, "autoscaler")


def held_at_zero(
    workload: Controller, scaled_objects: Iterable[Autoscaler], ref: ClusterRef
) -> Iterator[Why]:
    """Warn a resume of the pause that a suspend's warning suggests."""
    for scaled in scaled_objects:
        if scaled.metadata.annotations.get(_KEDA_PAUSED_REPLICAS) == "0":
            words = ("annotate", f"scaledobject/{scaled.name}", f"{_KEDA_PAUSED_REPLICAS}-")
            unpause = ref.join("kubectl", *words, "-n", workload.namespace)
            yield Why(f"KEDA holds {workload.full_name} at 0 replicas. To end that: {unpause}", "autoscaler")


def _is_paused(scaled_object: Autoscaler) -> bool:
    annotations = scaled_object.metadata.annotations
    if _KEDA_PAUSED_REPLICAS in annotations:
        return annotations[_KEDA_PAUSED_REPLICAS] == "0"
    return annotations.get(_KEDA_PAUSED, "").lower() == "true"


def _gitops_warning(found: Surroundings) -> str:
    """Before version 3, Argo CD marks what it manages only by a label that Helm charts and others set too."""
    meta, name, field = found.workload.metadata, found.workload.full_name, setting_of(found.workload).name
    instance = meta.labels.get(RELEASE_LABEL)
    application = f"Argo CD Application {instance}" if instance else "Argo CD"
    undoes = f"will undo this at its next sync if the manifest sets {field}. "
    undoes += "Change it in Git too, or pause the sync."
    if found.gitops_owner or any(entry.manager in ARGO_MANAGERS for entry in meta.managed_fields):
        return f"{found.gitops_owner or application} manages {name}, and {undoes}"
    if found.helm_release:
        return f"The next upgrade of Helm release {found.helm_release} undoes this if its chart sets {field}."
    # Argo CD renders a chart without making a release, and does not put its label on the pod template.
    is_rendered_chart = meta.labels.get("app.kubernetes.io/managed-by") == "Helm"
    is_on_pods = any(pod.metadata.labels.get(RELEASE_LABEL) == instance for pod in found.pods)
    if instance and not meta.controller and (is_rendered_chart or not is_on_pods):
        return f"By its label {RELEASE_LABEL}, {application} may manage {name}. If so, it {undoes}"
    return ""


def _owner_warnings(found: Surroundings, ref: ClusterRef) -> Iterator[Why]:
    workload, name = found.workload, found.workload.full_name
    if text := _gitops_warning(found):
        yield Why(text, "gitops")
    for owner in workload.metadata.owner_references:
        if owner.kind == "CronJob":
            words = ("patch", f"cronjob/{owner.name}", "-n", workload.namespace)
            text = (
                f"CronJob {owner.name} keeps its schedule: by its concurrencyPolicy, the next Job starts "
                f"anyway, replaces {name} or waits for it. To stop the schedule too: "
                f"{ref.join('kubectl', *words, '-p', _SUSPEND_CRONJOB)}"
            )
            yield Why(text, "cronjob")
        else:
            yield Why(f"{owner.kind} {owner.name} owns {name}, and may start it again.", "unknown_owner")
