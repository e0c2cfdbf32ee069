"""The scheduler's filters that look past one node: pod affinity, anti-affinity and topology spread."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from gputop.model.k8s.objects import Node, Pod
from gputop.model.k8s.scheduling import PodTerm, SpreadConstraint, Taint
from gputop.plan.reasons import Reason

_NAME_LABEL = "kubernetes.io/metadata.name"

Residents = Iterable[tuple[Node, Iterable[Pod]]]


def affinity_terms(pod: Pod) -> tuple[PodTerm, ...]:
    affinity = pod.spec.affinity
    return affinity.pod_affinity.required if affinity and affinity.pod_affinity else ()


def anti_affinity_terms(pod: Pod) -> tuple[PodTerm, ...]:
    affinity = pod.spec.affinity
    return affinity.pod_anti_affinity.required if affinity and affinity.pod_anti_affinity else ()


def tolerates(pod: Pod, taint: Taint) -> bool:
    return any(toleration.tolerates(taint) for toleration in pod.spec.tolerations)


def untolerated_taints(pod: Pod, node: Node) -> list[Taint]:
    return [
        taint
        for taint in node.spec.taints
        if taint.effect != "PreferNoSchedule" and not tolerates(pod, taint)
    ]


def count_prefer_no_schedule(pod: Pod, node: Node) -> int:
    """How many of other people's taints make the scheduler like the node less."""
    return sum(
        taint.effect == "PreferNoSchedule" and not taint.ours and not tolerates(pod, taint)
        for taint in node.spec.taints
    )


def label_obstacles(pod: Pod, node: Node) -> Iterator[Reason]:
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
        yield Reason("affinity", keys, f"is outside the pod's node affinity ({keys or 'no terms'})")


class _Spread(NamedTuple):
    constraint: SpreadConstraint
    counts: Counter[str]
    most: float
    """How many matching pods a domain may have before this one comes."""


class Topology:
    """Counts once, for one pod, what the rest of the cluster means for each topology domain."""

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
        self._wanted = affinity_terms(pod)
        self._near: set[tuple[str, str]] = set()
        self._barred: dict[str, dict[str, str]] = {}
        hard = [c for c in pod.spec.topology_spread_constraints if c.when_unsatisfiable == "DoNotSchedule"]
        others = []
        if hard or self._wanted or anti_affinity_terms(pod):
            others = [(node, [other for other in pods if other.uid != pod.uid]) for node, pods in residents]
        for node, pods in others:
            for other in pods:
                self._note_neighbour(node, other)
        for node, other in repellers:
            for term in anti_affinity_terms(other):
                if other.uid != pod.uid and self._selects(term, other, pod):
                    self._bar(node, term, other)
        self._first = not self._near and all(self._selects(term, pod, pod) for term in self._wanted)
        eligible = [pair for pair in others if all(c.topology_key in pair[0].metadata.labels for c in hard)]
        self._spreads = [self._count(constraint, eligible) for constraint in hard]

    def obstacles(self, node: Node) -> Iterator[Reason]:
        labels = node.metadata.labels
        for term in () if self.doubts else self._wanted:
            key = term.topology_key
            # The first of a group that wants to be together may start anywhere.
            if key not in labels or not (self._first or (key, labels[key]) in self._near):
                yield Reason("pod_affinity", key, f"has no pod that this one must be near, by {key}")
        for key, domains in self._barred.items():
            if key in labels and labels[key] in domains:
                message = f"shares {key} with {domains[labels[key]]}, against an anti-affinity"
                yield Reason("anti_affinity", key, message)
        for constraint, counts, most in self._spreads:
            key = constraint.topology_key
            if key not in labels:
                yield Reason("spread", key, f"lacks the label {key}, which the pod spreads over")
            elif counts[labels[key]] > most:
                yield Reason("spread", key, f"would pass a skew of {constraint.max_skew} over {key}")

    def _note_neighbour(self, node: Node, other: Pod) -> None:
        labels = node.metadata.labels
        if self._wanted and all(self._selects(term, self._pod, other) for term in self._wanted):
            keys = (term.topology_key for term in self._wanted)
            self._near.update((key, labels[key]) for key in keys if key in labels)
        for term in anti_affinity_terms(self._pod):
            if self._selects(term, self._pod, other):
                self._bar(node, term, other)

    def _bar(self, node: Node, term: PodTerm, other: Pod) -> None:
        if (domain := node.metadata.labels.get(term.topology_key)) is not None:
            self._barred.setdefault(term.topology_key, {}).setdefault(domain, other.key)

    def _selects(self, term: PodTerm, holder: Pod, other: Pod) -> bool:
        if term.label_selector is None or not term.label_selector.matches(other.metadata.labels):
            return False
        selector = term.namespace_selector
        if selector is None or other.namespace in term.namespaces:
            return other.namespace in (term.namespaces or (holder.namespace,))
        if self._namespaces is not None:
            return selector.matches(self._namespaces.get(other.namespace, {}))
        if {*selector.match_labels, *(each.key for each in selector.match_expressions)} <= {_NAME_LABEL}:
            return selector.matches({_NAME_LABEL: other.namespace})
        message = "an affinity picks namespaces by label, and they cannot be listed"
        self.doubts = [Reason("pod_affinity", term.topology_key, message)]
        return False

    def _count(self, constraint: SpreadConstraint, nodes: Sequence[tuple[Node, list[Pod]]]) -> _Spread:
        pod, selector = self._pod, constraint.label_selector
        own = pod.metadata.labels
        same = {key: own[key] for key in constraint.match_label_keys if key in own}
        # To the scheduler an empty selector counts no other pod, although it matches this one.
        counted = selector is not None and bool(same or selector.match_labels or selector.match_expressions)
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
                and same.items() <= other.metadata.labels.items()
                for other in pods
                if counted and selector is not None
            )
        least = min(counts.values()) if len(counts) >= (constraint.min_domains or 1) else 0
        itself = selector is not None and selector.matches(own)
        return _Spread(constraint, counts, least + constraint.max_skew - itself)
