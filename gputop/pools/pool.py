"""A pool: a group of nodes, and the sharing, labels and taints that they should have."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Literal

from msgspec.structs import replace

from gputop.deviceplugin.profile import GPU
from gputop.deviceplugin.stranded import Offer
from gputop.model.base import Record
from gputop.model.inventory import PRODUCT_LABEL
from gputop.model.k8s.objects import Node
from gputop.model.k8s.selector import Selector, parse_selector
from gputop.pools.labels_and_taints import LabelsAndTaints

Method = Literal["time-slicing", "mps", "none"]


class Sharing(Record, frozen=True, kw_only=True, omit_defaults=True):
    """How each GPU is shared. An option that is None stays as it is on each node."""

    method: Method
    replicas: int = 1
    rename: bool | None = None
    fail_requests_greater_than_one: bool | None = None

    @classmethod
    def of(cls, offer: Offer) -> "Sharing":
        """Describe what a node offers. Its replicas must be known."""
        if offer.replicas in (None, 1):
            return cls(method="none")
        method: Method = "mps" if offer.mps else "time-slicing"
        return cls(method=method, replicas=offer.replicas or 1, rename=offer.resource != GPU)

    def is_offered(self, offer: Offer) -> bool:
        is_named_right = self.rename in (None, offer.resource != GPU)
        return (offer.replicas, offer.mps) == (self.replicas, self.method == "mps") and is_named_right

    def __str__(self) -> str:
        if self.method == "none":
            return "no sharing"
        return f"{self.method} × {self.replicas}" + (", renamed" if self.rename else "")


def describe_offer(offer: Offer) -> str:
    return "unknown sharing" if offer.replicas is None else str(Sharing.of(offer))


class Expectations(Record, frozen=True, kw_only=True, omit_defaults=True):
    """What a pool's nodes should have. It is checked, and never installed."""

    driver: str | None = None
    """A version, or its first parts."""
    plugin: str | None = None
    gpus: int | None = None
    persistence_mode: bool | None = None
    reserved_cpu: str | None = None
    reserved_memory: str | None = None


class Pool(Record, frozen=True, kw_only=True, omit_defaults=True):
    """The wanted state of the nodes that `selector` matches, or of those that `nodes` names."""

    name: str
    selector: str = ""
    nodes: tuple[str, ...] = ()
    sharing: Sharing | None = None
    """None leaves it as it is."""
    wanted: LabelsAndTaints = LabelsAndTaints()
    expect: Expectations = Expectations()
    origin: str = ""
    """Where it is defined, such as `pools.yaml, line 3`."""

    @property
    def title(self) -> str:
        return f"pool {self.name} ({self.origin})" if self.origin else f"pool {self.name}"

    def selects(self, labels: Mapping[str, str]) -> bool:
        """Whether the selector matches. Sharing adds `-SHARED` to a node's product, so that is ignored."""
        if product := labels.get(PRODUCT_LABEL):
            labels = {**labels, PRODUCT_LABEL: product.removesuffix("-SHARED")}
        return bool(self.selector) and _unshared_selector(self.selector).matches(labels)

    def claims(self, node: Node) -> bool:
        return node.name in self.nodes or self.selects(node.metadata.labels)


@lru_cache(maxsize=1024)
def _unshared_selector(text: str) -> Selector:
    return Selector(
        match_expressions=tuple(
            replace(term, values=tuple(value.removesuffix("-SHARED") for value in term.values))
            if term.key == PRODUCT_LABEL
            else term
            for term in parse_selector(text).match_expressions
        )
    )
