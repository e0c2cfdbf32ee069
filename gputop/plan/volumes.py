"""The scheduler's filters on a pod's claims: bound volumes, zones and single use."""

from collections.abc import Iterable, Iterator

from gputop.model.k8s.objects import Node, Pod
from gputop.model.k8s.pod_dependencies import PersistentVolume, PersistentVolumeClaim, PodDependencies
from gputop.plan.reasons import Reason

_ZONE_LABELS = {
    "topology.kubernetes.io/zone": "topology.kubernetes.io/zone",
    "topology.kubernetes.io/region": "topology.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone": "topology.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/region": "topology.kubernetes.io/region",
}


def claim_keys(pod: Pod) -> list[str]:
    return [
        f"{pod.namespace}/{volume.persistent_volume_claim.claim_name}"
        for volume in pod.spec.volumes
        if volume.persistent_volume_claim
    ]


class Volumes:
    """One pod's claims, looked up once."""

    def __init__(self, pod: Pod, related: PodDependencies, residents: Iterable[Pod]) -> None:
        self.doubts: list[Reason] = []
        self._everywhere: list[Reason] = []
        self._bound: list[tuple[str, PersistentVolume]] = []
        self._related = related
        keys = claim_keys(pod)
        for volume in pod.spec.volumes:
            if volume.ephemeral is not None and pod.spec.node_name:
                self._doubt(volume.name, "is made anew for each pod")
            elif volume.ephemeral is not None:
                keys.append(f"{pod.key}-{volume.name}")
        single = {key for key in keys if self._look_up(key)}
        for other in residents if single else ():
            for key in single.intersection(claim_keys(other) if other.uid != pod.uid else ()):
                self._bar(key, f"is ReadWriteOncePod, and {other.key} has it")

    def obstacles(self, node: Node) -> Iterator[Reason]:
        yield from self._everywhere
        for key, volume in self._bound:
            if not _reaches(volume, node):
                yield Reason("volume", key, f"cannot reach volume {volume.name} of claim {key}")

    def _look_up(self, key: str) -> bool:
        """Return whether only one pod may use the claim."""
        claims, volumes = self._related.claims, self._related.volumes
        if claims is None:
            self._doubt(key, "cannot be read")
        elif (claim := claims.get(key)) is None:
            self._bar(key, "does not exist")
        elif claim.metadata.deletion_timestamp is not None:
            self._bar(key, "is being deleted")
        elif not claim.spec.volume_name:
            self._unbound(claim)
        else:
            if volumes is None:
                self._doubt(key, "has a volume that cannot be read")
            elif claim.spec.volume_name in volumes:
                self._bound.append((key, volumes[claim.spec.volume_name]))
            else:
                self._bar(key, f"is bound to {claim.spec.volume_name}, which does not exist")
            return "ReadWriteOncePod" in claim.spec.access_modes
        return False

    def _unbound(self, claim: PersistentVolumeClaim) -> None:
        classes, name = self._related.storage_classes, claim.spec.storage_class_name
        if name and (
            classes is None or (name in classes and classes[name].volume_binding_mode != "Immediate")
        ):
            self._doubt(claim.key, "has no volume yet")
        else:
            self._bar(claim.key, "is not bound to a volume")

    def _bar(self, key: str, what: str) -> None:
        self._everywhere.append(Reason("volume", key, f"claim {key} {what}"))

    def _doubt(self, key: str, what: str) -> None:
        self.doubts.append(Reason("volume", key, f"claim {key} {what}"))


def _reaches(volume: PersistentVolume, node: Node) -> bool:
    labels = node.metadata.labels
    required = volume.spec.node_affinity.required
    if required is not None and not required.matches(node.name, labels):
        return False
    # A node with no zone label at all is taken to be in a cluster of one zone.
    return labels.keys().isdisjoint(_ZONE_LABELS) or all(
        labels.get(key, labels.get(current)) in volume.metadata.labels[key].split("__")
        for key, current in _ZONE_LABELS.items()
        if key in volume.metadata.labels
    )
