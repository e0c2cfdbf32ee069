"""The scheduler's filters on taints, node labels, pod affinity and anti-affinity, and topology spread."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from gputop.model.k8s.objects import Node, Pod
from gputop.model.k8s.scheduling import PodTerm, SpreadConstraint, Taint
from gputop.plan.reasons import Reason

_NAME_LABEL = "kubernetes.io/metadata.name"

Residents = Iterable[tuple[Node, Iterable[Pod]]]


def affinity_terms(pod: Pod) -> tuple[PodTerm, ...]:
    """Return the pod's required pod affinity terms."""
    affinity = pod.spec.affinity
    return affinity.pod_affinity.required if affinity and affinity.pod_affinity else ()


def anti_affinity_terms(pod: Pod) -> tuple[PodTerm, ...]:
    """Return the pod's required pod anti-affinity terms."""
    affinity = pod.spec.affinity
    return affinity.pod_anti_affinity.required if affinity and affinity.pod_anti_affinity else ()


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


def label_obstacles(pod: Pod, node: Node) -> Iterator[Reason]:
    """Yield the ways in which the node fails the pod's node selector and required node affinity."""
    labels = node.metadata.labels
    for key, value in (pod.spec.node_selector or {}).items():
        if labels.get(key) != value:
            yield Reason("selector", f"{key}={value}", f"lacks the label {key}={value}")
    affinity = pod.spec.affinity
    required = affinity.node_affinity.required if affinity and affinity.node_affinity else None
    if required is not None and not required.matches(node.name, labels):
        unmet = {
            requirement.key: None
            for term in required.node_selector_terms
            for requirement in (*term.match_expressions, *term.match_fields)
            if not requirement.matches(labels | {"metadata.name": node.name})
        }
        keys = ", ".join(unmet)
        yield Reason("affinity", keys, f"does not match the pod's node affinity ({keys or 'no terms'})")


class _Spread(NamedTuple):
    """One topology spread constraint, with its count of matching pods in each domain."""

    constraint: SpreadConstraint
    counts: Counter[str]
    max_count: float
    """How many matching pods a domain may already have and still accept this pod."""


class Topology:
    """One pod's pod affinity, anti-affinity and topology spread filters, computed once for all nodes.

    `residents` are all nodes with their pods. `repellers` are the pods that have a required anti-affinity.
    """

    def __init__(
        self,
        pod: Pod,
        residents: Residents,
        repellers: Iterable[tuple[Node, Pod]],
        namespaces: Mapping[str, Mapping[str, str]] | None,
    ) -> None:
        self.doubts: list[Reason] = []
        self._pod = pod
        self._namespaces = namespaces
        self._affinity_terms = affinity_terms(pod)
        self._affinity_domains: set[tuple[str, str]] = set()
        self._forbidden_domains: dict[str, dict[str, str]] = {}
        hard_spreads = [
            constraint
            for constraint in pod.spec.topology_spread_constraints
            if constraint.when_unsatisfiable == "DoNotSchedule"
        ]
        others = []
        if hard_spreads or self._affinity_terms or anti_affinity_terms(pod):
            others = [(node, [other for other in pods if other.uid != pod.uid]) for node, pods in residents]
        for node, pods in others:
            for other in pods:
                self._note_neighbour(node, other)
        for node, other in repellers:
            for term in anti_affinity_terms(other):
                if other.uid != pod.uid and self._selects(term, other, pod):
                    self._forbid_domain(node, term, other)
        self._first_of_group = not self._affinity_domains and all(
            self._selects(term, pod, pod) for term in self._affinity_terms
        )
        eligible = [
            (node, pods)
            for node, pods in others
            if all(constraint.topology_key in node.metadata.labels for constraint in hard_spreads)
        ]
        self._spreads = [self._count_spread(constraint, eligible) for constraint in hard_spreads]

    def obstacles(self, node: Node) -> Iterator[Reason]:
        labels = node.metadata.labels
        if not self.doubts:
            for term in self._affinity_terms:
                key = term.topology_key
                # The first pod of a group with affinity to itself may be scheduled in any domain.
                if key not in labels or not (
                    self._first_of_group or (key, labels[key]) in self._affinity_domains
                ):
                    yield Reason("pod_affinity", key, f"does not match the pod's pod affinity, by {key}")
        for key, domains in self._forbidden_domains.items():
            if key in labels and labels[key] in domains:
                message = f"shares {key} with {domains[labels[key]]}, which violates an anti-affinity"
                yield Reason("anti_affinity", key, message)
        for constraint, counts, max_count in self._spreads:
            key = constraint.topology_key
            if key not in labels:
                yield Reason("spread", key, f"lacks the label {key}, which the pod spreads over")
            elif counts[labels[key]] > max_count:
                yield Reason("spread", key, f"would exceed a maxSkew of {constraint.max_skew} over {key}")

    def _note_neighbour(self, node: Node, other: Pod) -> None:
        labels = node.metadata.labels
        if self._affinity_terms and all(
            self._selects(term, self._pod, other) for term in self._affinity_terms
        ):
            keys = (term.topology_key for term in self._affinity_terms)
            self._affinity_domains.update((key, labels[key]) for key in keys if key in labels)
        for term in anti_affinity_terms(self._pod):
            if self._selects(term, self._pod, other):
                self._forbid_domain(node, term, other)

    def _forbid_domain(self, node: Node, term: PodTerm, other: Pod) -> None:
        if (domain := node.metadata.labels.get(term.topology_key)) is not None:
            self._forbidden_domains.setdefault(term.topology_key, {}).setdefault(domain, other.key)

    def _selects(self, term: PodTerm, term_owner: Pod, other: Pod) -> bool:
        """Whether `term`, which is in the spec of `term_owner`, selects the pod `other`."""
        if term.label_selector is None or not term.label_selector.matches(other.metadata.labels):
            return False
        selector = term.namespace_selector
        if selector is None or other.namespace in term.namespaces:
            return other.namespace in (term.namespaces or (term_owner.namespace,))
        if self._namespaces is not None:
            return selector.matches(self._namespaces.get(other.namespace, {}))
        if {*selector.match_labels, *(expression.key for expression in selector.match_expressions)} <= {
            _NAME_LABEL
        }:
            return selector.matches({_NAME_LABEL: other.namespace})
        message = "an affinity selects namespaces by label, and they cannot be listed"
        self.doubts = [Reason("pod_affinity", term.topology_key, message)]
        return False

    def _count_spread(self, constraint: SpreadConstraint, nodes: Sequence[tuple[Node, list[Pod]]]) -> _Spread:
        pod, selector = self._pod, constraint.label_selector
        pod_labels = pod.metadata.labels
        required_labels = {key: pod_labels[key] for key in constraint.match_label_keys if key in pod_labels}
        # To the scheduler an empty selector counts no other pod, although it matches this one.
        counted = selector is not None and bool(
            required_labels or selector.match_labels or selector.match_expressions
        )
        counts: Counter[str] = Counter()
        for node, pods in nodes:
            if constraint.node_affinity_policy == "Honor" and any(label_obstacles(pod, node)):
                continue
            if constraint.node_taints_policy == "Honor" and untolerated_taints(pod, node):
                continue
            counts[node.metadata.labels[constraint.topology_key]] += sum(
                other.namespace == pod.namespace
                and not other.terminating
                and selector.matches(other.metadata.labels)
                and required_labels.items() <= other.metadata.labels.items()
                for other in pods
                if counted and selector is not None
            )
        min_count = min(counts.values()) if len(counts) >= (constraint.min_domains or 1) else 0
        matches_itself = selector is not None and selector.matches(pod_labels)
        return _Spread(constraint, counts, min_count + constraint.max_skew - int(matches_itself))
