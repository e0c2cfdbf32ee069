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
    """The Unix times between which a pod was Pending, and the slices that it asked for."""

    pod: str
    start: float
    end: float
    slices: int = 1


class Demand(NamedTuple):
    """The nodes' load, by node and by the Unix time at which each step ends, and the Pending pods."""

    step_seconds: int = 0
    nodes: Mapping[str, Mapping[float, NodeDemand]] = {}
    waits: Sequence[Wait] = ()
    at_waits: Mapping[str, Mapping[float, NodeDemand]] = {}
    """By node and by the `end` of each of the longest waits, the slices that were held at that moment."""


NO_DEMAND = Demand()
