"""The scheduler's filters on a pod's PersistentVolumeClaims (PVCs): binding, zones and ReadWriteOncePod."""

from collections.abc import Iterable, Iterator

from gputop.model.k8s.objects import Node, Pod
from gputop.model.k8s.pod_dependencies import PersistentVolume, PersistentVolumeClaim, PodDependencies
from gputop.model.k8s.selector import Requirement
from gputop.plan.reasons import Reason

_ZONE_LABELS = {
    "topology.kubernetes.io/zone": "topology.kubernetes.io/zone",
    "topology.kubernetes.io/region": "topology.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone": "topology.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/region": "topology.kubernetes.io/region",
}


def pvc_keys(pod: Pod) -> list[str]:
    """Return the `namespace/name` of each PVC that the pod mounts."""
    return [
        f"{pod.namespace}/{volume.persistent_volume_claim.claim_name}"
        for volume in pod.spec.volumes
        if volume.persistent_volume_claim
    ]


class Volumes:
    """The volume constraints of one pod, looked up once and then checked against each node."""

    def __init__(self, pod: Pod, related: PodDependencies, residents: Iterable[Pod]) -> None:
        self.doubts: list[Reason] = []
        self._obstacles_on_every_node: list[Reason] = []
        self._bound: list[tuple[str, PersistentVolume]] = []
        self._related = related
        keys = pvc_keys(pod)
        for volume in pod.spec.volumes:
            if volume.ephemeral is not None and pod.spec.node_name:
                self._add_doubt(volume.name, "is ephemeral, so the replacement gets a new one")
            elif volume.ephemeral is not None:
                keys.append(f"{pod.key}-{volume.name}")
        exclusive = {key for key in keys if self._check_pvc(key)}
        if exclusive:
            for other in residents:
                if other.uid == pod.uid:
                    continue
                for key in exclusive.intersection(pvc_keys(other)):
                    self._add_obstacle(key, f"is ReadWriteOncePod, and {other.key} uses it")

    @property
    def rule_out_every_node(self) -> bool:
        return bool(self._obstacles_on_every_node)

    def node_requirements(self) -> Iterator[Requirement]:
        """Yield requirements such that nodes which meet the same of them have the same obstacles."""
        for _, volume in self._bound:
            if required := volume.spec.node_affinity.required:
                yield from required.requirements()
            labels = volume.metadata.labels
            if zones := [zone for key in _ZONE_LABELS if key in labels for zone in labels[key].split("__")]:
                yield from (Requirement(key, "Exists") for key in _ZONE_LABELS)
                yield from (Requirement(key, "In", (zone,)) for key in _ZONE_LABELS for zone in zones)

    def obstacles(self, node: Node) -> Iterator[Reason]:
        yield from self._obstacles_on_every_node
        for key, volume in self._bound:
            if not _is_reachable(volume, node):
                yield Reason("volume", key, f"cannot reach volume {volume.name} of PVC {key}")

    def _check_pvc(self, key: str) -> bool:
        """Record the PVC's obstacles and doubts. Return True if it is bound and ReadWriteOncePod."""
        pvcs, volumes = self._related.claims, self._related.volumes
        readable = self._related.claim_namespaces
        if pvcs is None or (readable is not None and key.partition("/")[0] not in readable):
            self._add_doubt(key, "cannot be read")
        elif (pvc := pvcs.get(key)) is None:
            self._add_obstacle(key, "does not exist")
        elif pvc.metadata.deletion_timestamp is not None:
            self._add_obstacle(key, "is being deleted")
        elif not pvc.spec.volume_name:
            self._check_unbound(pvc)
        else:
            if volumes is None:
                self._add_doubt(key, "has a volume that cannot be read")
            elif pvc.spec.volume_name in volumes:
                self._bound.append((key, volumes[pvc.spec.volume_name]))
            else:
                self._add_obstacle(key, f"is bound to {pvc.spec.volume_name}, which does not exist")
            return "ReadWriteOncePod" in pvc.spec.access_modes
        return False

    def _check_unbound(self, pvc: PersistentVolumeClaim) -> None:
        classes, name = self._related.storage_classes, pvc.spec.storage_class_name
        if name and (
            classes is None or (name in classes and classes[name].volume_binding_mode != "Immediate")
        ):
            self._add_doubt(pvc.key, "has no volume yet")
        else:
            self._add_obstacle(pvc.key, "is not bound to a volume")

    def _add_obstacle(self, key: str, what: str) -> None:
        self._obstacles_on_every_node.append(Reason("volume", key, f"PVC {key} {what}"))

    def _add_doubt(self, key: str, what: str) -> None:
        self.doubts.append(Reason("volume", key, f"PVC {key} {what}"))


def _is_reachable(volume: PersistentVolume, node: Node) -> bool:
    """Whether the volume's node affinity and zone labels allow it on the node."""
    labels = node.metadata.labels
    required = volume.spec.node_affinity.required
    if required is not None and not required.matches(node.name, labels):
        return False
    # A node with no zone label at all is assumed to be in a single-zone cluster.
    return labels.keys().isdisjoint(_ZONE_LABELS) or all(
        labels.get(key, labels.get(current)) in volume.metadata.labels[key].split("__")
        for key, current in _ZONE_LABELS.items()
        if key in volume.metadata.labels
    )
