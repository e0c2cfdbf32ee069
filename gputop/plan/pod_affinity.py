"""The scheduler's filter on required pod affinity and anti-affinity."""

from collections.abc import Iterator, Mapping

from gputop.model.k8s.objects import Node, Pod
from gputop.model.k8s.scheduling import PodTerm
from gputop.plan.reasons import Reason

_NAME_LABEL = "kubernetes.io/metadata.name"
_UNKNOWN_NAMESPACES = "an affinity selects namespaces by label, and they cannot be listed"

NamespaceLabels = Mapping[str, Mapping[str, str]] | None
_Order = tuple[bool, int, int]
"""Where a pod stands among those that a reason could name: whether it repels, its place, and the term's."""


def affinity_terms(pod: Pod) -> tuple[PodTerm, ...]:
    """Return the pod's required pod affinity terms."""
    affinity = pod.spec.affinity
    return affinity.pod_affinity.required if affinity and affinity.pod_affinity else ()


def anti_affinity_terms(pod: Pod) -> tuple[PodTerm, ...]:
    """Return the pod's required pod anti-affinity terms."""
    affinity = pod.spec.affinity
    return affinity.pod_anti_affinity.required if affinity and affinity.pod_anti_affinity else ()


class Affinities:
    """The topology domains that other pods open and close to one pod. It is told of them one at a time.

    Of several pods that close a domain, the reason names the one with the lowest `place`.
    """

    def __init__(self, pod: Pod, namespaces: NamespaceLabels) -> None:
        self._pod = pod
        self._namespaces = namespaces
        self._terms, self._anti_terms = affinity_terms(pod), anti_affinity_terms(pod)
        self._open: dict[str, set[str]] = {}
        self._closed: dict[str, dict[str, tuple[_Order, str]]] = {}
        """By topology key and domain, the pod that closes it."""
        self._first_closed: dict[str, _Order] = {}
        self._undecided: set[str] = set()
        """The topology keys of the terms for which it is unknown whether they select another pod."""
        self._steps = 0
        own = next((term for term in self._terms if not self._selects(term, pod, pod)), None)
        self._selects_itself = own is None
        self._undecided_of_itself, self._undecided = self._undecided, set()

    def note_neighbour(self, node: Node, other: Pod, place: int) -> None:
        """Apply the pod's own terms to another pod."""
        labels = node.metadata.labels
        if self._terms and all(self._selects(term, self._pod, other) for term in self._terms):
            for key in (term.topology_key for term in self._terms if term.topology_key in labels):
                self._open.setdefault(key, set()).add(labels[key])
        for term in self._anti_terms:
            if self._selects(term, self._pod, other):
                self._close(node, term, other, False, place)

    def note_repeller(self, node: Node, other: Pod, place: int) -> None:
        """Apply another pod's anti-affinity to the pod."""
        for term in anti_affinity_terms(other):
            if self._selects(term, other, self._pod):
                self._close(node, term, other, True, place)

    @property
    def doubts(self) -> list[Reason]:
        keys = self._undecided if self._open else self._undecided | self._undecided_of_itself
        return [Reason("pod_affinity", min(keys), _UNKNOWN_NAMESPACES)] if keys else []

    def required_domains(self) -> Iterator[tuple[str, set[str] | None]]:
        """Yield each affinity term's topology key, with the domains that meet it. None stands for any."""
        if self._terms and not self.doubts:
            # The first pod of a group with affinity to itself may be scheduled in any domain.
            is_first = self._selects_itself and not self._open
            for term in self._terms:
                yield term.topology_key, None if is_first else self._open.get(term.topology_key, set())

    def closed_domains(self) -> Iterator[tuple[str, Mapping[str, tuple[_Order, str]]]]:
        """Yield each topology key by which an anti-affinity closes domains, with those domains."""
        for key in sorted(self._closed, key=self._first_closed.__getitem__):
            yield key, self._closed[key]

    def obstacles(self, node: Node) -> Iterator[Reason]:
        labels = node.metadata.labels
        for key, required in self.required_domains():
            if key not in labels or (required is not None and labels[key] not in required):
                yield Reason("pod_affinity", key, f"does not match the pod's pod affinity, by {key}")
        for key, closed in self.closed_domains():
            if key in labels and labels[key] in closed:
                message = f"shares {key} with {closed[labels[key]][1]}, which violates an anti-affinity"
                yield Reason("anti_affinity", key, message)

    def _close(self, node: Node, term: PodTerm, other: Pod, repels: bool, place: int) -> None:
        key = term.topology_key
        if (domain := node.metadata.labels.get(key)) is None:
            return
        self._steps += 1
        order, closed = (repels, place, self._steps), self._closed.setdefault(key, {})
        if domain not in closed or order < closed[domain][0]:
            closed[domain] = order, other.key
            self._first_closed[key] = min(order, self._first_closed.get(key, order))

    def _selects(self, term: PodTerm, term_owner: Pod, other: Pod) -> bool:
        """Whether `term`, which is in the spec of `term_owner`, is known to select the pod `other`."""
        if term.label_selector is None or not term.label_selector.matches(other.metadata.labels):
            return False
        selector = term.namespace_selector
        if selector is None or other.namespace in term.namespaces:
            return other.namespace in (term.namespaces or (term_owner.namespace,))
        if self._namespaces is not None:
            return selector.matches(self._namespaces.get(other.namespace, {}))
        if selector.label_keys() <= {_NAME_LABEL}:
            return selector.matches({_NAME_LABEL: other.namespace})
        self._undecided.add(term.topology_key)
        return False
