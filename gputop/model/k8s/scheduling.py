"""Taints, tolerations, affinities and spread constraints, in the API's own shape."""

import re
from collections.abc import Iterable, Mapping
from datetime import datetime

from msgspec import field

from gputop.model.base import Wire
from gputop.model.k8s.selector import Requirement, Selector

STEERING_TAINT = "status-taint.cluster-autoscaler.kubernetes.io/gputop"
"""The key, or the start of the keys, of rebalance's taints. Autoscalers do not copy this prefix."""
GUARD_TAINT = "status-taint.cluster-autoscaler.kubernetes.io/no-room.gputop"
"""The start of the keys of the guard's taints. Were it like the other, a rebalance would sweep them away."""

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


class Taint(Wire, frozen=True):
    """A taint on a node."""

    key: str = ""
    value: str = ""
    effect: str = ""
    time_added: datetime | None = None

    @classmethod
    def steering(cls, run: str, expires: float, suffix: str = "") -> "Taint":
        """Build a steering taint.

        Its value holds the run's ID and the expiry time, so one write records who owns the taint and when
        anyone may remove it.
        """
        return cls(STEERING_TAINT + suffix, f"{run}.{expires:.0f}", "PreferNoSchedule")

    @classmethod
    def guarding(cls, cause: str, expires: float, effect: str, suffix: str = "") -> "Taint":
        """Build a taint of the guard. Its value holds what the node is short of, and the expiry time."""
        return cls(GUARD_TAINT + suffix, f"{cause}.{expires:.0f}", effect)

    @property
    def is_guards(self) -> bool:
        return self.key.startswith(GUARD_TAINT)

    @property
    def is_steering(self) -> bool:
        """True for a steering taint, which `rebalance`, `apply` and `roll` add."""
        return self.key.startswith(STEERING_TAINT)

    def expired(self, now: float) -> bool:
        """True for a taint of gputop's whose expiry time has passed or cannot be read."""
        expires = self.value.rpartition(".")[2]
        return (self.is_steering or self.is_guards) and not (expires.isdecimal() and int(expires) > now)

    def is_tolerated_by(self, tolerations: Iterable["Toleration"]) -> bool:
        return any(toleration.tolerates(self) for toleration in tolerations)

    def is_tolerated_for_good_by(self, tolerations: Iterable["Toleration"]) -> bool:
        """A running pod is deleted when its first toleration of a NoExecute taint runs out."""
        first = next((toleration for toleration in tolerations if toleration.tolerates(self)), None)
        return first is not None and (self.effect != "NoExecute" or first.toleration_seconds is None)

    def __str__(self) -> str:
        return f"{self.key}={self.value}:{self.effect}" if self.value else f"{self.key}:{self.effect}"


class Toleration(Wire, frozen=True):
    """A pod's toleration of a taint."""

    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""
    toleration_seconds: int | None = None

    def tolerates(self, taint: Taint) -> bool:
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        if self.operator in ("Gt", "Lt"):
            if not (_INTEGER.fullmatch(self.value) and _INTEGER.fullmatch(taint.value)):
                return False
            excess = int(taint.value) - int(self.value)
            return excess > 0 if self.operator == "Gt" else excess < 0
        return self.operator == "Exists" or (self.operator in ("", "Equal") and self.value == taint.value)


class NodeTerm(Wire, frozen=True):
    """A node selector term, all of whose requirements must match."""

    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()

    def matches(self, name: str, labels: Mapping[str, str]) -> bool:
        """True if the node meets every requirement. An empty term matches no node."""
        return (
            bool(self.match_expressions or self.match_fields)
            and all(requirement.matches(labels) for requirement in self.match_expressions)
            and all(requirement.matches({"metadata.name": name}) for requirement in self.match_fields)
        )


class NodeSelector(Wire, frozen=True):
    """A list of node selector terms, any of which may match."""

    node_selector_terms: tuple[NodeTerm, ...] = ()

    def matches(self, name: str, labels: Mapping[str, str]) -> bool:
        return any(term.matches(name, labels) for term in self.node_selector_terms)

    def requirements(self) -> list[Requirement]:
        """The requirements of all the terms, on labels and on fields."""
        terms = self.node_selector_terms
        return [each for term in terms for each in (*term.match_expressions, *term.match_fields)]


class PreferredNodeTerm(Wire, frozen=True):
    """A weighted term of a preferred node affinity."""

    weight: int = 0
    preference: NodeTerm = NodeTerm()


class NodeAffinity(Wire, frozen=True):
    """A pod's required and preferred node affinity."""

    required: NodeSelector | None = field(default=None, name=_REQUIRED)
    preferred: tuple[PreferredNodeTerm, ...] = field(default=(), name=_PREFERRED)


class PodTerm(Wire, frozen=True):
    """A term of a pod affinity or anti-affinity."""

    topology_key: str = ""
    label_selector: Selector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: Selector | None = None


class PreferredPodTerm(Wire, frozen=True):
    """A weighted term of a preferred pod affinity or anti-affinity."""

    weight: int = 0
    pod_affinity_term: PodTerm = PodTerm()


class PodAffinity(Wire, frozen=True):
    """The required and preferred terms of a pod affinity or anti-affinity."""

    required: tuple[PodTerm, ...] = field(default=(), name=_REQUIRED)
    preferred: tuple[PreferredPodTerm, ...] = field(default=(), name=_PREFERRED)


class Affinity(Wire, frozen=True):
    """A pod's `spec.affinity`."""

    node_affinity: NodeAffinity | None = None
    pod_affinity: PodAffinity | None = None
    pod_anti_affinity: PodAffinity | None = None


class SpreadConstraint(Wire, frozen=True):
    """An entry of a pod's `spec.topologySpreadConstraints`."""

    max_skew: int = 1
    topology_key: str = ""
    when_unsatisfiable: str = "DoNotSchedule"
    label_selector: Selector | None = None
    match_label_keys: tuple[str, ...] = ()
    min_domains: int | None = None
    node_affinity_policy: str = "Honor"
    node_taints_policy: str = "Ignore"
