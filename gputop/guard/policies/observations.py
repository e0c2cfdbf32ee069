"""What the guard has seen of each node over time. Durations are counted between readings, not by a clock."""

import math
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, field

from gputop.guard.policies.fault_signs import Fault, gpu_faults, is_driver_down, offers_no_slice
from gputop.guard.policies.nodes import is_fresh
from gputop.guard.policies.room import CLOSED, Room, room_on
from gputop.guard.policies.session_sizes import Sample, SessionSizes, samples_of
from gputop.model.allocation_policy import AllocationPolicy
from gputop.model.fleet import Fleet, NodeView
from gputop.model.settings import Settings
from gputop.render.notes import threshold_for

_SIZES_SECONDS = 2
"""How often the session sizes are worked out anew."""
_PLUGIN_RESTART_SECONDS = 120
_FULL_SPEED_NODES = 250


@dataclass
class NodeObservation:
    """One node, since its readings last had a gap."""

    view: NodeView
    read_at: float
    samples: list[Sample] = field(default_factory=list)
    faults: tuple[Fault, ...] = ()
    room: Room | None = None
    has_lost_pod: bool = False
    """A pod has left in the last few seconds, which unlike a dip in a reading is a lasting change."""
    _pods: frozenset[str] = frozenset()
    _lost_pod_at: float = -math.inf
    _since: dict[Hashable, float] = field(default_factory=dict)

    def lasted(self, condition: Hashable) -> float:
        """Return for how long every reading has shown the condition, or -1 if the last one does not.

        The conditions are `healthy`, `driver_down`, `no_slice`, `("encoder", UUID)` for saturation, and
        `("grade", N)` for a grade of N or better, with the margin.
        """
        return self.read_at - self._since[condition] if condition in self._since else -1

    @property
    def fault_keys(self) -> tuple[str, ...]:
        boot_id = self.view.node.status.node_info.boot_id if self.view.node else ""
        return tuple(sorted({fault.key(boot_id) for fault in self.faults}))

    def judge(self, sizes: SessionSizes, settings: Settings, now: float, *, packed: bool) -> None:
        view = self.view
        self.faults = tuple(gpu_faults(view, settings, now))
        self.room = room = room_on(view, sizes, settings, now, packed=packed)
        pods = frozenset(pod.uid for pod in view.gpu_pods)
        self._pods, self._lost_pod_at = pods, now if self._pods - pods else self._lost_pod_at
        self.has_lost_pod = now - self._lost_pod_at <= settings.expiry_seconds

        works = bool(view.gpus) and not any(gpu.faulty or gpu.silent for gpu in view.gpus)
        saturated = threshold_for(view, "encoder_saturated", settings.thresholds)
        conditions: dict[Hashable, bool] = {
            "healthy": works and not self.faults,
            "driver_down": is_driver_down(view),
            "no_slice": offers_no_slice(view),
            **{
                ("grade", most): room is not None and room.grade_with_margin <= most for most in range(CLOSED)
            },
            **{("encoder", gpu.uuid): (gpu.encoder_utilization_ratio or 0) > saturated for gpu in view.gpus},
        }
        self._since = {key: self._since.get(key, self.read_at) for key, holds in conditions.items() if holds}
        if self.lasted("driver_down") >= settings.guard.faults.driver_down_after:
            is_confirmed = self.lasted("no_slice") >= _PLUGIN_RESTART_SECONDS
            self.faults += (Fault("driver", "its driver has stopped answering", is_certain=is_confirmed),)


class Observations:
    """The nodes that have a fresh reading, by name."""

    def __init__(self, settings: Settings) -> None:
        self.nodes: dict[str, NodeObservation] = {}
        self.allocation_policies: Mapping[str, AllocationPolicy] = {}
        self.slowdown = 1.0
        """How many times longer than on a small fleet the guard waits between its passes over all nodes."""
        self._settings = settings
        self._sizes = SessionSizes(settings.guard.placement)
        self._sized_at: float | None = None

    def update(self, fleet: Fleet) -> None:
        """Take in the fleet. Only the nodes that have changed are judged again."""
        settings, before, changed = self._settings, self.nodes, []
        oldest = fleet.monotonic - settings.guard.max_reading_age
        self.nodes, self.slowdown = {}, max(len(fleet.nodes) / _FULL_SPEED_NODES, 1)
        for view in fleet.nodes:
            seen = before.get(view.name)
            was_fresh = seen is not None and seen.view is view and seen.read_at >= oldest
            if not (was_fresh or is_fresh(view, fleet, settings)):
                continue
            if seen is None or seen.view is not view:
                read_at = fleet.monotonic if view.read_at is None else view.read_at
                if seen is None or read_at - seen.read_at > settings.guard.max_reading_age:
                    seen = NodeObservation(view, read_at)
                seen.view, seen.read_at, seen.samples = view, read_at, samples_of(view)
                changed.append(seen)
            self.nodes[view.name] = seen
        self._update_sizes(fleet, changed)
        for seen in changed:
            packed = (
                settings.guard.placement.packed or self.allocation_policies.get(seen.view.name) == "packed"
            )
            seen.judge(self._sizes, settings, fleet.now, packed=packed)

    def _update_sizes(self, fleet: Fleet, changed: Collection[NodeObservation]) -> None:
        period = _SIZES_SECONDS * self.slowdown
        if changed and (self._sized_at is None or fleet.monotonic - self._sized_at >= period):
            self._sized_at = fleet.monotonic
            samples = (sample for seen in self.nodes.values() for sample in seen.samples)
            self._sizes.update(samples, fleet.monotonic)
