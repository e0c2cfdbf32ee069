"""The scheduler's filter on topology spread constraints."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from gputop.model.k8s.objects import Node, Pod
from gputop.model.k8s.scheduling import SpreadConstraint
from gputop.model.k8s.selector import Requirement, Selector
from gputop.plan.reasons import Reason


def hard_spreads(pod: Pod) -> list[SpreadConstraint]:
    """Return the pod's spread constraints that can keep it Pending."""
    constraints = pod.spec.topology_spread_constraints
    return [constraint for constraint in constraints if constraint.when_unsatisfiable == "DoNotSchedule"]


def counted_by(constraint: SpreadConstraint, pod: Pod) -> Selector | None:
    """Return the selector of the pods that a constraint of this pod counts, or None if it counts none."""
    selector, labels = constraint.label_selector, pod.metadata.labels
    if selector is None:
        return None
    same = [Requirement(key, "In", (labels[key],)) for key in constraint.match_label_keys if key in labels]
    # To the scheduler an empty selector counts no other pod, although it matches this one.
    if not (same or selector.match_labels or selector.match_expressions):
        return None
    return Selector(selector.match_labels, (*selector.match_expressions, *same))


class Domains:
    """The topology domains that a constraint spreads over."""

    def __init__(self, by_node: Mapping[str, str]) -> None:
        self.by_node = by_node
        """The domain of each node whose pods count, by the node's name."""
        self.count = len(set(by_node.values()))


class Spread(NamedTuple):
    """One topology spread constraint, with its count of matching pods in each domain that has any."""

    constraint: SpreadConstraint
    counts: Mapping[str, int]
    max_count: int
    """How many matching pods a domain may already have and still accept this pod."""

    def obstacles(self, node: Node) -> Iterator[Reason]:
        key, labels = self.constraint.topology_key, node.metadata.labels
        if key not in labels:
            yield Reason("spread", key, f"lacks the label {key}, which the pod spreads over")
        elif self.counts.get(labels[key], 0) > self.max_count:
            yield Reason("spread", key, f"would exceed a maxSkew of {self.constraint.max_skew} over {key}")


class SpreadTally:
    """A running count, by domain, of the pods of a namespace that match a selector."""

    def __init__(self, namespace: str, selector: Selector | None, domains: Domains) -> None:
        self._namespace = namespace
        self._selector = selector
        self._domains = domains
        self._counts: dict[str, int] = {}

    def note(self, node: str, pod: Pod, change: int = 1) -> None:
        """Count a pod that is on the node, or with a `change` of -1, one that has left it."""
        meta = pod.metadata
        if (
            self._selector is not None
            and meta.namespace == self._namespace
            and self._selector.matches(meta.labels)
            and not pod.terminating
            and (domain := self._domains.by_node.get(node)) is not None
        ):
            self._counts[domain] = self._counts.get(domain, 0) + change
            if not self._counts[domain]:
                del self._counts[domain]

    def spread(self, constraint: SpreadConstraint, pod: Pod) -> Spread:
        """Return the filter for a pod, as the counts are now."""
        has_empty_domain = len(self._counts) < max(self._domains.count, constraint.min_domains or 1)
        min_count = 0 if has_empty_domain else min(self._counts.values())
        selector = constraint.label_selector
        matches_itself = selector is not None and selector.matches(pod.metadata.labels)
        return Spread(constraint, dict(self._counts), min_count + constraint.max_skew - int(matches_itself))
