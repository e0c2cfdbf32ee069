"""Taints, tolerations, affinities and spread constraints, in the API's own shape."""

from collections.abc import Mapping
from datetime import datetime

from msgspec import field

from gputop.model.base import Wire
from gputop.model.k8s.selector import Requirement, Selector

STEERING_TAINT = "status-taint.cluster-autoscaler.kubernetes.io/gputop"
"""The key, or the start of the keys, of rebalance's taints. Autoscalers do not copy this prefix."""

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


class Taint(Wire, frozen=True):
    key: str = ""
    value: str = ""
    effect: str = ""
    time_added: datetime | None = None

    @classmethod
    def steering(cls, run: str, expires: float, suffix: str = "") -> "Taint":
        """One write records both whose the taint is and when anyone may take it away."""
        return cls(STEERING_TAINT + suffix, f"{run}.{expires:.0f}", "PreferNoSchedule")

    @property
    def ours(self) -> bool:
        return self.key.startswith(STEERING_TAINT)

    def expired(self, now: float) -> bool:
        """Whether a taint of ours has outlived its run. One with no readable expiry has."""
        expires = self.value.rpartition(".")[2]
        return self.ours and not (expires.isdecimal() and int(expires) > now)

    def __str__(self) -> str:
        return f"{self.key}={self.value}:{self.effect}" if self.value else f"{self.key}:{self.effect}"


class Toleration(Wire, frozen=True):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        return self.operator == "Exists" or (self.operator in ("", "Equal") and self.value == taint.value)


class NodeTerm(Wire, frozen=True):
    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()

    def matches(self, name: str, labels: Mapping[str, str]) -> bool:
        """An empty term matches no node."""
        return (
            bool(self.match_expressions or self.match_fields)
            and all(requirement.matches(labels) for requirement in self.match_expressions)
            and all(requirement.matches({"metadata.name": name}) for requirement in self.match_fields)
        )


class NodeSelector(Wire, frozen=True):
    node_selector_terms: tuple[NodeTerm, ...] = ()

    def matches(self, name: str, labels: Mapping[str, str]) -> bool:
        return any(term.matches(name, labels) for term in self.node_selector_terms)


class PreferredNodeTerm(Wire, frozen=True):
    weight: int = 0
    preference: NodeTerm = NodeTerm()


class NodeAffinity(Wire, frozen=True):
    required: NodeSelector | None = field(default=None, name=_REQUIRED)
    preferred: tuple[PreferredNodeTerm, ...] = field(default=(), name=_PREFERRED)


class PodTerm(Wire, frozen=True):
    topology_key: str = ""
    label_selector: Selector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: Selector | None = None


class PreferredPodTerm(Wire, frozen=True):
    weight: int = 0
    pod_affinity_term: PodTerm = PodTerm()


class PodAffinity(Wire, frozen=True):
    required: tuple[PodTerm, ...] = field(default=(), name=_REQUIRED)
    preferred: tuple[PreferredPodTerm, ...] = field(default=(), name=_PREFERRED)


class Affinity(Wire, frozen=True):
    node_affinity: NodeAffinity | None = None
    pod_affinity: PodAffinity | None = None
    pod_anti_affinity: PodAffinity | None = None


class SpreadConstraint(Wire, frozen=True):
    max_skew: int = 1
    topology_key: str = ""
    when_unsatisfiable: str = "DoNotSchedule"
    label_selector: Selector | None = None
    match_label_keys: tuple[str, ...] = ()
    min_domains: int | None = None
    node_affinity_policy: str = "Honor"
    node_taints_policy: str = "Ignore"
