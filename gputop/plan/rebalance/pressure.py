"""How hard a card is pressed: by what it was measured to carry, or by its count of slices."""

from collections.abc import Iterable
from typing import NamedTuple

from gputop.model.k8s.objects import Pod
from gputop.model.k8s.resources import is_gpu_resource
from gputop.model.settings import Settings
from gputop.model.sharing.modes import SharingMode
from gputop.plan.fit import SimulatedNode
from gputop.plan.gpu_allocation import GpuDemand, ProjectedGpu


class GpuPressure(NamedTuple):
    """One card; by slices, all the cards of a node together."""

    node: str
    gpu: int | None
    pressure: float
    cause: str
    """`VRAM`, `encoder`, `compute` or `slices`."""
    used: float
    usable: float
    """With `used`: bytes, or slices."""
    sessions: int
    most_sessions: int
    shared: bool
    utilization_ratio: float = 0

    @property
    def name(self) -> str:
        return self.node if self.gpu is None else f"{self.node} GPU {self.gpu}"

    @property
    def crowd(self) -> int:
        return max(self.sessions - self.most_sessions, 0) if self.shared else 0

    def hot(self, limit: float) -> bool:
        """A card that is not shared is its holder's to fill."""
        return self.shared and self.pressure > limit

    def over(self, limit: float) -> bool:
        return self.hot(limit) or self.crowd > 0


class ByLoad:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def levels(self, host: SimulatedNode) -> list[GpuPressure]:
        return self._levels(host, host.cards.worst())

    def entries(self, host: SimulatedNode) -> list[GpuPressure]:
        """The cards that the next slice may come from, as they are."""
        tied = host.cards.tied()
        return self._levels(host, (card for card in host.cards.settled if card.number in tied))

    def after(self, host: SimulatedNode, demand: GpuDemand) -> list[GpuPressure]:
        """The cards that a pod may get, each as if it did."""
        return self._levels(host, host.cards.adding(demand).worst_reached())

    def weight(self, demand: GpuDemand) -> float:
        """The least that a pod adds to `used` on the card where it adds most."""
        return demand.card_memory_bytes

    def holders(self, host: SimulatedNode, level: GpuPressure) -> list[Pod]:
        return [
            pod
            for pod in host.view.pods
            if (pod.uid or pod.key) in host.pods
            and any(gpu.index == level.gpu for gpu, _ in host.view.uses_of(pod))
        ]

    def _levels(self, host: SimulatedNode, cards: Iterable[ProjectedGpu]) -> list[GpuPressure]:
        levels = []
        for card in cards:
            if card.used_bytes is None or not card.usable_bytes:
                continue
            loads = [(card.used_bytes / card.usable_bytes, "VRAM"), (card.encoder_ratio, "encoder")]
            saturated = card.utilization_ratio > self._settings.thresholds.saturated
            if card.shared and card.contended and card.active > 1 and saturated:
                loads.append((min(card.utilization_ratio, 1), "compute"))
            pressure, cause = max(loads, key=lambda load: load[0])
            levels.append(
                GpuPressure(
                    host.view.name,
                    card.number,
                    round(pressure, 9),
                    cause,
                    card.used_bytes,
                    card.usable_bytes,
                    card.sessions,
                    self._settings.targets.session_range(card.model)[1],
                    card.shared,
                    card.utilization_ratio,
                )
            )
        return levels


class BySlices:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def levels(self, host: SimulatedNode) -> list[GpuPressure]:
        return self._levels(host, 0, 0)

    def entries(self, host: SimulatedNode) -> list[GpuPressure]:
        return self.levels(host)

    def after(self, host: SimulatedNode, demand: GpuDemand) -> list[GpuPressure]:
        return self._levels(host, demand.slices, 1)

    def weight(self, demand: GpuDemand) -> float:
        return demand.slices

    def holders(self, host: SimulatedNode, level: GpuPressure) -> list[Pod]:
        return [pod for pod in host.view.gpu_pods if (pod.uid or pod.key) in host.pods]

    def _levels(self, host: SimulatedNode, more_slices: int, more_pods: int) -> list[GpuPressure]:
        usable = sum(count for name, count in host.node.allocatable.items() if is_gpu_resource(name))
        if not usable:
            return []
        inventory = host.view.inventory
        asked = [pod.gpu_requests for pod in host.pods.values() if pod.gpu_requests]
        used = sum(sum(each.values()) for each in asked) + more_slices
        # Where nothing says how many cards there are, neither is it known how many sessions are too many.
        most = self._settings.targets.session_range(inventory.model)[1] * (inventory.cards or usable)
        shared = inventory.sharing.traits.is_shared or inventory.sharing is SharingMode.UNKNOWN
        pressure = round(used / usable, 9)
        return [
            GpuPressure(
                host.view.name, None, pressure, "slices", used, usable, len(asked) + more_pods, most, shared
            )
        ]
