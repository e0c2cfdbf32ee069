"""One choice of chart values, and what is given to make it."""

from collections.abc import Mapping
from typing import NamedTuple

from gputop.install.facts import ClusterFacts
from gputop.install.values import Values


class Situation(NamedTuple):
    """What a choice depends on."""

    facts: ClusterFacts
    namespace: str
    own: Values
    """The user's values."""
    effective: Values
    """The chart's defaults, overridden by the user's values."""

    @property
    def namespace_labels(self) -> Mapping[str, str]:
        """The labels that the release's namespace has, or would be given by the API server."""
        found = self.facts.namespaces.get(self.namespace)
        return {"kubernetes.io/metadata.name": self.namespace} | (found.metadata.labels if found else {})


class Choice(NamedTuple):
    """What gputop chose about one topic, and why. Where the user has set a value, theirs counts."""

    topic: str
    answer: str
    reason: str
    values: Values = {}
    namespace_labels: Mapping[str, str] = {}
    warnings: tuple[str, ...] = ()
    refusal: str = ""
    """Why the install could not work, and what to do."""
