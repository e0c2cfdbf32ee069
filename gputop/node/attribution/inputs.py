"""The inputs of attribution."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gputop.model.inventory import offers_gpus
from gputop.model.k8s.objects import Node, Pod
from gputop.model.readings import DcgmReading, GpuReading, KubeletAllocation, ProcessOwner


@dataclass(frozen=True, slots=True, kw_only=True)
class NodeInputs:
    """What each source reports for one node at one moment.

    A source that is down, or not configured, is None.
    """

    nvml: Sequence[GpuReading] | None = None
    dcgm: DcgmReading | None = None
    allocation: KubeletAllocation | None = None
    owners: Mapping[int, ProcessOwner] = field(default_factory=dict)
    """By pid. It has no entry for a pid that has left /proc."""
    pods: Sequence[Pod] | None = None
    pods_complete: bool = True
    node: Node | None = None
    released: bool = False
    """NVML is missing because we released the driver."""
    awaited: bool = False
    """NVML is missing because its answer is late, and the deadline has not passed."""

    @property
    def has_plugin(self) -> bool:
        """Whether a device plugin is known to allocate the GPUs."""
        offered = self.allocation.allocatable if self.allocation else None
        return any((offered or {}).values()) or bool(self.node and offers_gpus(self.node))
