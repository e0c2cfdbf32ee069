"""How much a session usually takes: in each workload, and in each pool of nodes."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from sys import intern
from typing import NamedTuple, TypeVar

from gputop.model.fleet import NodeView
from gputop.model.k8s.objects import Pod
from gputop.model.pools import pool_of
from gputop.model.settings import PlacementSettings
from gputop.model.snapshot import Gpu
from gputop.plan.enforce import owner_of
from gputop.plan.gpu_allocation import GpuDemand, pod_of

_Number = TypeVar("_Number", int, float)

REMEMBERED_SECONDS = 4 * 86400
"""How long a size outlasts its last session: over a long weekend, for the first logins after it."""
MAX_REMEMBERED = 1_000
"""The most workloads that are remembered while they have no session."""


class Sample(NamedTuple):
    """What one session uses of one GPU."""

    pool: Hashable
    owner: str
    """Empty where the feed has only the GPU's total."""
    demand: GpuDemand


def pool_key(view: NodeView) -> Hashable:
    """Nodes with the same key are taken to get the same kind of session."""
    return pool_of(view.labels), view.inventory.model, *sorted(view.resources)


def samples_of(view: NodeView) -> list[Sample]:
    pool = pool_key(view)
    shared = (gpu for gpu in view.gpus if gpu.shared and not gpu.partitioned)
    return [Sample(pool, owner, demand) for gpu in shared for owner, demand in _sessions_on(gpu, view)]


def _sessions_on(gpu: Gpu, view: NodeView) -> Iterator[tuple[str, GpuDemand]]:
    holders = [use for use in gpu.pods if use.holds_slice]
    if all(use.memory_used_bytes is None for use in holders):
        # Only the total is known, so each session counts as an equal part of it.
        count = len(holders) or len(view.gpu_pods) // len(view.gpus)
        if count and gpu.memory_used_bytes:
            encoder = (gpu.encoder_utilization_ratio or 0) / count
            yield from [
                ("", GpuDemand(memory_bytes=gpu.memory_used_bytes / count, encoder_ratio=encoder))
            ] * count
        return
    for use in holders:
        breaks_budget = use.over_budget_bytes and use.budget_kind == "explicit"
        leaks = use.over_budget_bytes and use.memory_growth_bytes_per_second
        if use.memory_used_bytes and not (breaks_budget or leaks) and (pod := pod_of(use, view)):
            yield (
                intern(owner_of(pod)),
                GpuDemand(
                    memory_bytes=use.memory_used_bytes,
                    encoder_ratio=use.encoder_utilization_ratio or 0,
                    encoder_sessions=use.encoder_sessions or 0,
                ),
            )


class Sizes(NamedTuple):
    """The sessions of a workload or of a pool."""

    typical: GpuDemand
    """The median VRAM, and the upper quartile of the encoder, since not all sessions stream."""
    small_bytes: float
    large_bytes: float

    @classmethod
    def alike(cls, demand: GpuDemand) -> "Sizes":
        return cls(demand, demand.memory_bytes or 0, demand.memory_bytes or 0)


def _quantile(values: Iterable[_Number], share: float) -> _Number:
    """Round down to a measured value, so that a single hog among a few sessions does not set it."""
    ordered = sorted(values)
    return ordered[int(share * (len(ordered) - 1))]


def _sizes_of(demands: Sequence[GpuDemand], large_quantile: float) -> Sizes:
    vram = [each.memory_bytes or 0 for each in demands]
    typical = GpuDemand(
        memory_bytes=_quantile(vram, 0.5),
        encoder_ratio=_quantile((each.encoder_ratio for each in demands), 0.75),
        encoder_sessions=_quantile((each.encoder_sessions for each in demands), 0.75),
    )
    return Sizes(typical, _quantile(vram, 0.1), _quantile(vram, max(large_quantile, 0.5)))


class SessionSizes:
    """The sizes that were last measured, by workload and by pool."""

    def __init__(self, settings: PlacementSettings) -> None:
        self._settings = settings
        self._sizes: dict[tuple[str, Hashable], tuple[Sizes, float]] = {}
        """Each with the time of its measurement, oldest first."""

    def update(self, samples: Iterable[Sample], now: float) -> None:
        groups: defaultdict[tuple[str, Hashable], list[GpuDemand]] = defaultdict(list)
        for pool, owner, demand in samples:
            groups["pool", pool].append(demand)
            if owner:
                groups["workload", owner].append(demand)
        absent = [
            (key, entry)
            for key, entry in self._sizes.items()
            if key not in groups and now - entry[1] < REMEMBERED_SECONDS
        ]
        pools = [(key, entry) for key, entry in absent if key[0] == "pool"]
        self._sizes = dict(pools + absent[-MAX_REMEMBERED:])
        for key, demands in groups.items():
            self._sizes[key] = _sizes_of(demands, self._settings.large_session_quantile), now

    def of_pool(self, view: NodeView) -> Sizes | None:
        """Return the sessions that the node should have room for, or None if none has been measured."""
        found = self._sizes.get(("pool", pool_key(view)))
        if (vram := self._settings.session_vram) is not None:
            return Sizes.alike((found[0].typical if found else GpuDemand())._replace(memory_bytes=vram))
        return found[0] if found else None

    def usual(self, pod: Pod) -> GpuDemand | None:
        """Return a typical session of the pod's workload, or None if it has not been measured."""
        found = self._sizes.get(("workload", owner_of(pod)))
        return found[0].typical if found else None
