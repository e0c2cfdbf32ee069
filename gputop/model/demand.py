"""How many slices were wanted over a period."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple


class NodeDemand(NamedTuple):
    """One node's load in one step. All but `idle_slices` are the highest in the step."""

    held_slices: float = 0
    needed_slices: float = 0
    """Those of the held slices that were not idle."""
    idle_slices: float = 0
    busy_gpus: float = 0


class Wait(NamedTuple):
    """The Unix times between which a pod was Pending."""

    pod: str
    start: float
    end: float


class Demand(NamedTuple):
    """The nodes' load, by node and by the Unix time at which each step ends, and the Pending pods."""

    step_seconds: int = 0
    nodes: Mapping[str, Mapping[int, NodeDemand]] = {}
    waits: Sequence[Wait] = ()


NO_DEMAND = Demand()
