"""The scheduler's filters on taints, node labels, pod affinity and anti-affinity, and topology spread."""

from collections.abc import Iterable, Iterator

from msgspec.json import encode

from gputop.model.k8s.objects import Node, Pod
from gputop.model.k8s.scheduling import NodeSelector, SpreadConstraint, Taint
from gputop.model.k8s.selector import Requirement
from gputop.plan.pod_affinity import Affinities, NamespaceLabels
from gputop.plan.pod_affinity import affinity_terms as affinity_terms
from gputop.plan.pod_affinity import anti_affinity_terms as anti_affinity_terms
from gputop.plan.reasons import Reason
from gputop.plan.topology_spread import Domains, Spread, SpreadTally, counted_by, hard_spreads

NODE_NAME = "metadata.name"
"""The one field of a node that a node selector term can look at."""

Residents = Iterable[tuple[Node, Iterable[Pod]]]


def tolerates(pod: Pod, taint: Taint) -> bool:
    return taint.is_tolerated_by(pod.spec.tolerations)


def untolerated_taints(pod: Pod, node: Node) -> list[Taint]:
    """Return the node's taints that stop the pod from being scheduled there."""
    return [
        taint
        for taint in node.spec.taints
        if taint.effect != "PreferNoSchedule" and not tolerates(pod, taint)
    ]


def count_prefer_no_schedule(pod: Pod, node: Node) -> int:
    """Count the node's PreferNoSchedule taints that the pod does not tolerate, except steering taints."""
    return sum(
        taint.effect == "PreferNoSchedule" and not taint.is_steering and not tolerates(pod, taint)
        for taint in node.spec.taints
    )


def _required_affinity(pod: Pod) -> NodeSelector | None:
    affinity = pod.spec.affinity
    return affinity.node_affinity.required if affinity and affinity.node_affinity else None


def node_rules_of(pod: Pod) -> bytes:
    """Return a key that is equal for pods with the same node selector and required node affinity."""
    return encode((pod.spec.node_selector, _required_affinity(pod)))


def node_requirements_of(pod: Pod) -> list[Requirement]:
    """Return every requirement in the pod's node selector and required node affinity."""
    selected = [Requirement(key, "In", (value,)) for key, value in (pod.spec.node_selector or {}).items()]
    required = _required_affinity(pod)
    return selected + (required.requirements() if required else [])


def label_obstacles(pod: Pod, node: Node) -> Iterator[Reason]:
    """Yield the ways in which the node fails the pod's node selector and required node affinity."""
    labels = node.metadata.labels
    for key, value in (pod.spec.node_selector or {}).items():
        if labels.get(key) != value:
            yield Reason("selector", f"{key}={value}", f"lacks the label {key}={value}")
    required = _required_affinity(pod)
    if required is not None and not required.matches(node.name, labels):
        fields = labels | {NODE_NAME: node.name}
        unmet = {each.key: None for each in required.requirements() if not each.matches(fields)}
        keys = ", ".join(unmet)
        yield Reason("affinity", keys, f"does not match the pod's node affinity ({keys or 'no terms'})")


def domains_of(pod: Pod, constraint: SpreadConstraint, nodes: Iterable[Node]) -> Domains:
    """Return the domains that one of the pod's spread constraints counts pods in."""
    keys = {each.topology_key for each in hard_spreads(pod)}
    return Domains(
        {
            node.name: node.metadata.labels[constraint.topology_key]
            for node in nodes
            if keys <= node.metadata.labels.keys()
            and not (constraint.node_affinity_policy == "Honor" and any(label_obstacles(pod, node)))
            and not (constraint.node_taints_policy == "Honor" and untolerated_taints(pod, node))
        }
    )


class Topology:
    """One pod's pod affinity, anti-affinity and topology spread filters, from a look at every other pod.

    `residents` are all nodes with their pods. `repellers` are the pods that have a required anti-affinity.
    A `Placement` gets the same filters from its indexes.
    """

    def __init__(
        self,
        pod: Pod,
        residents: Residents,
        repellers: Iterable[tuple[Node, Pod]],
        namespaces: NamespaceLabels,
    ) -> None:
        others = [(node, [other for other in pods if other.uid != pod.uid]) for node, pods in residents]
        neighbours = [(node, other) for node, pods in others for other in pods]
        self._affinities = Affinities(pod, namespaces)
        for place, (node, other) in enumerate(neighbours):
            self._affinities.note_neighbour(node, other, place)
        for place, (node, other) in enumerate(repellers):
            if other.uid != pod.uid:
                self._affinities.note_repeller(node, other, place)
        self.doubts = self._affinities.doubts
        self._spreads: list[Spread] = []
        for constraint in hard_spreads(pod):
            domains = domains_of(pod, constraint, (node for node, _ in others))
            tally = SpreadTally(pod.namespace, counted_by(constraint, pod), domains)
            for node, other in neighbours:
                tally.note(node.name, other)
            self._spreads.append(tally.spread(constraint, pod))

    def obstacles(self, node: Node) -> Iterator[Reason]:
        yield from self._affinities.obstacles(node)
        for spread in self._spreads:
            yield from spread.obstacles(node)
