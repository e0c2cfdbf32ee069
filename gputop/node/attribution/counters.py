"""The cumulative totals that reports are made from. They start at 0 and never decrease."""

from dataclasses import dataclass, field

from gputop.model.snapshot import ACTIVITIES, Gpu, PodUse

LINGER_SECONDS = 300
"""A pod's counters outlive it by this long, so that Prometheus gets their last values."""


@dataclass(slots=True)
class GpuCounters:
    """The cumulative busy time, observed time and energy of one GPU."""

    busy_seconds: float | None = None
    observed_seconds: float | None = None
    energy_joules: float | None = None
    _driver_joules: float | None = None

    def add(self, gpu: Gpu, seconds: float) -> None:
        if gpu.utilization_ratio is not None:
            self.busy_seconds = (self.busy_seconds or 0) + gpu.utilization_ratio * seconds
            self.observed_seconds = (self.observed_seconds or 0) + seconds
        if gpu.energy_joules is not None:
            # The driver's counter resets when it is reloaded, and DCGM's copy of it lags behind NVML's.
            before = self._driver_joules
            if before is None or gpu.energy_joules >= before or gpu.energy_joules < before / 2:
                self._driver_joules = gpu.energy_joules
            gained = 0 if before is None else max(gpu.energy_joules - before, 0)
            self.energy_joules = (self.energy_joules or 0) + gained
        elif gpu.power_watts is not None:
            self._driver_joules = None
            self.energy_joules = (self.energy_joules or 0) + gpu.power_watts * seconds


@dataclass(slots=True)
class PodCounters:
    """The cumulative busy time and slice time of one pod on one GPU or MIG instance."""

    use: PodUse
    """The latest usage, which still identifies the pod after it has gone."""
    seen_at: float
    busy_seconds: float | None = None
    slice_seconds: dict[str, float] = field(default_factory=lambda: dict.fromkeys(ACTIVITIES, 0.0))


@dataclass(slots=True)
class Counters:
    """The counters of all the GPUs and pods on a node."""

    cards: dict[str, GpuCounters] = field(default_factory=dict)
    pods: dict[tuple[str, int | None, str, str], PodCounters] = field(default_factory=dict)
    """By GPU, MIG instance, namespace and name, so that they continue when a name is reused."""

    def add_gpu(self, gpu: Gpu, seconds: float) -> None:
        if gpu.uuid not in self.cards:
            self.cards[gpu.uuid] = GpuCounters()
        self.cards[gpu.uuid].add(gpu, seconds)

    def add_pod(self, uuid: str, use: PodUse, now: float, seconds: float, busy_seconds: float | None) -> None:
        key = (uuid, use.mig, use.namespace, use.name)
        if (counters := self.pods.get(key)) is None:
            self.pods[key] = PodCounters(use, now, None if busy_seconds is None else 0.0)
            return
        counters.use, counters.seen_at = use, now
        counters.slice_seconds[use.state] += (use.slice_count or 0) * seconds
        if busy_seconds is not None:
            counters.busy_seconds = (counters.busy_seconds or 0) + busy_seconds

    def expire(self, now: float) -> None:
        """Drop the counters of pods that were last seen over `LINGER_SECONDS` ago."""
        for key in [key for key, counters in self.pods.items() if now - counters.seen_at > LINGER_SECONDS]:
            del self.pods[key]
