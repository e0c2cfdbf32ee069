"""What a node's cards will carry once pods have left and come, at worst.

The device plugin gives each slice from the card with the fewest slices held, and breaks ties at random.
So each of the tied cards takes one arrival before any takes a second, and the worst that can happen to
one is the heaviest arrival of that round.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

from gputop.model.fleet import NodeView, is_use_of
from gputop.model.k8s.objects import Pod
from gputop.model.k8s.resources import is_mig_resource
from gputop.model.snapshot import Gpu, PodUse
from gputop.util.windows import known_sum

ACTIVE_RATIO = 0.01
SUSTAINED_SECONDS = 60
"""How long a card must stay full or saturated before anything is done about it."""


class GpuDemand(NamedTuple):
    """What a pod was measured to use."""

    uid: str = ""
    slices: int = 1
    memory_bytes: float | None = None
    encoder_ratio: float = 0
    utilization_ratio: float = 0
    card_memory_bytes: float = 0
    """The most on any one of its `cards`."""
    cards: int = 1
    encoder_sessions: int = 0
    largest_process_bytes: int = 0


class ProjectedGpu(NamedTuple):
    number: int
    shared: bool
    model: str = ""
    usable_bytes: float | None = None
    used_bytes: float | None = None
    encoder_ratio: float = 0
    utilization_ratio: float = 0
    contended: bool = False
    """Its utilisation is no passing peak: it has lasted, or a plan has added to it."""
    active: int = 0
    sessions: int = 0
    held: int | None = None
    """Slices; None where the feed does not say."""
    replicas: int | None = None
    guests: frozenset[str] = frozenset()
    """Arrivals that are counted here already, so that a second slice adds nothing."""

    @property
    def fill_ratio(self) -> float | None:
        return (
            None if self.used_bytes is None or not self.usable_bytes else self.used_bytes / self.usable_bytes
        )

    def without(self, use: PodUse) -> "ProjectedGpu":
        return self._replace(
            used_bytes=self.used_bytes and max(self.used_bytes - (use.memory_used_bytes or 0), 0),
            encoder_ratio=max(self.encoder_ratio - (use.encoder_utilization_ratio or 0), 0),
            utilization_ratio=max(self.utilization_ratio - (use.utilization_ratio or 0), 0),
            active=max(self.active - _is_active(use), 0),
            sessions=max(self.sessions - use.holds_slice, 0),
            held=self.held and max(self.held - (1 if use.slice_count is None else use.slice_count), 0),
        )

    def bearing(self, arrivals: Iterable[GpuDemand]) -> "ProjectedGpu":
        new = [arrival for arrival in arrivals if arrival.uid not in self.guests]
        if not new:
            return self
        memory = max(arrival.memory_bytes or 0 for arrival in new)
        busy = max(arrival.utilization_ratio for arrival in new)
        return self._replace(
            used_bytes=None if self.used_bytes is None else self.used_bytes + memory,
            encoder_ratio=self.encoder_ratio + max(arrival.encoder_ratio for arrival in new),
            utilization_ratio=self.utilization_ratio + busy,
            contended=self.contended or busy >= ACTIVE_RATIO,
            active=self.active + (busy >= ACTIVE_RATIO),
            sessions=self.sessions + 1,
        )


class ProjectedGpus(NamedTuple):
    settled: tuple[ProjectedGpu, ...] = ()
    round: tuple[GpuDemand, ...] = ()
    """Arrivals that are each on one of the `tied` cards."""
    reached: frozenset[int] = frozenset()
    """The numbers of the cards that the last pod added may be on."""

    def tied(self) -> frozenset[int]:
        """The numbers of the cards that the next slice may come from."""
        free = [card for card in self.settled if (card.held or 0) < (card.replicas or 1 << 30)]
        free = free or list(self.settled)
        if any(card.held is None for card in free):
            return frozenset(card.number for card in free)
        fewest = min((card.held or 0 for card in free), default=0)
        return frozenset(card.number for card in free if card.held == fewest)

    def worst(self) -> tuple[ProjectedGpu, ...]:
        if not self.round:
            return self.settled
        tied = self.tied()
        return tuple(card.bearing(self.round) if card.number in tied else card for card in self.settled)

    def room_bytes(self) -> float:
        """No pod that needs more on one card fits. Endless where nothing is measured."""
        tied = self.tied()
        cards = (card for card in self.settled if card.number in tied)
        return min(
            ((card.usable_bytes or math.inf) - (card.used_bytes or 0) for card in cards), default=math.inf
        )

    def worst_reached(self) -> list[ProjectedGpu]:
        return [card for card in self.worst() if card.number in self.reached]

    def adding(self, demand: GpuDemand) -> "ProjectedGpus":
        if demand.cards > 1 and len(self.tied()) - len(self.round) >= demand.cards:
            demand = demand._replace(memory_bytes=demand.card_memory_bytes)
        cards = self._replace(reached=frozenset())
        for _ in range(demand.slices):
            cards = cards._adding_slice(demand)
        return cards

    def removing(self, uses: Iterable[tuple[Gpu, PodUse]]) -> "ProjectedGpus":
        cards = self.worst()
        if self.round:
            # It is no longer known which cards hold the fewest slices.
            cards = tuple(card._replace(held=None) for card in cards)
        for gpu, use in uses:
            cards = tuple(card.without(use) if card.number == gpu.index else card for card in cards)
        return ProjectedGpus(cards)

    def raising(self, gpu: Gpu, use: PodUse, demand: GpuDemand) -> "ProjectedGpus":
        """Count a pod that is still starting at no less than what it is expected to use."""
        memory = demand.card_memory_bytes if demand.cards > 1 else demand.memory_bytes or 0
        rest = GpuDemand(
            memory_bytes=max(memory - (use.memory_used_bytes or 0), 0),
            encoder_ratio=max(demand.encoder_ratio - (use.encoder_utilization_ratio or 0), 0),
            utilization_ratio=max(demand.utilization_ratio - (use.utilization_ratio or 0), 0),
        )
        return self._replace(
            settled=tuple(
                card.bearing([rest])._replace(sessions=card.sessions, active=card.active)
                if card.number == gpu.index
                else card
                for card in self.settled
            )
        )

    def _adding_slice(self, demand: GpuDemand) -> "ProjectedGpus":
        tied, arrivals = self.tied(), (*self.round, demand)
        if len(arrivals) < len(tied) and all(card.held is not None for card in self.settled):
            return ProjectedGpus(self.settled, arrivals, self.reached | tied)
        alone = {demand.uid} if all(arrival.uid == demand.uid for arrival in arrivals) else set()
        settled = tuple(
            card.bearing(arrivals)._replace(
                held=None if card.held is None else card.held + 1, guests=card.guests | alone
            )
            if card.number in tied
            else card
            for card in self.settled
        )
        return ProjectedGpus(settled, (), self.reached | tied)


def _is_active(use: PodUse) -> bool:
    return use.state == "active" if use.utilization_ratio is None else use.utilization_ratio >= ACTIVE_RATIO


def shares_memory(pod: Pod) -> bool:
    """A MIG instance has memory of its own, the same on every card that offers its profile."""
    return any(not is_mig_resource(name) for name in pod.gpu_requests)


def demand_of(pod: Pod, view: NodeView | None) -> GpuDemand:
    uses = [use for _, use in view.uses_of(pod)] if view else []
    sizes = [use.memory_used_bytes for use in uses]
    return GpuDemand(
        uid=pod.uid,
        slices=sum(pod.gpu_requests.values()),
        memory_bytes=None if None in sizes else known_sum(sizes),
        encoder_ratio=sum(use.encoder_utilization_ratio or 0 for use in uses),
        utilization_ratio=sum(use.utilization_ratio or 0 for use in uses),
        card_memory_bytes=max((each or 0 for each in sizes), default=0),
        cards=max(len(uses), 1),
        encoder_sessions=sum(use.encoder_sessions or 0 for use in uses),
        largest_process_bytes=max((use.largest_process_bytes or 0 for use in uses), default=0),
    )


def pod_of(use: PodUse, view: NodeView) -> Pod | None:
    return next((pod for pod in view.pods if is_use_of(use, pod) and not pod.finished), None)


def project_gpus(view: NodeView) -> ProjectedGpus:
    """A reading lags behind the cluster, so what it shows of a pod that has gone is taken off."""
    cards = []
    for gpu in view.gpus:
        if gpu.mig_enabled or not gpu.up:
            continue
        holders = [use for use in gpu.pods if use.holds_slice]
        card = ProjectedGpu(
            number=gpu.index,
            shared=gpu.shared,
            model=gpu.model,
            usable_bytes=gpu.memory_usable_bytes,
            used_bytes=gpu.memory_used_bytes,
            encoder_ratio=gpu.encoder_utilization_ratio or 0,
            utilization_ratio=gpu.utilization_ratio or 0,
            contended=(gpu.saturated_seconds or 0) >= SUSTAINED_SECONDS,
            active=sum(map(_is_active, gpu.pods)),
            sessions=len(holders),
            held=None if gpu.sessions is None else sum(use.slice_count or 1 for use in holders),
            replicas=gpu.replicas,
        )
        for use in gpu.pods if view.pods_complete and view.node else ():
            if pod_of(use, view) is None:
                card = card.without(use)
        cards.append(card)
    return ProjectedGpus(tuple(cards))
