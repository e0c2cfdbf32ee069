"""How many more sessions of one size a node takes, and what runs out first."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from gputop.advice.capacity.session_size import SessionSize
from gputop.advice.encoders import nvenc_cap
from gputop.deviceplugin.install import extra_resource_name
from gputop.model.base import Record
from gputop.model.fleet import NodeView
from gputop.model.k8s.objects import Pod
from gputop.model.k8s.resources import is_gpu_resource
from gputop.model.settings import Thresholds
from gputop.model.sharing.modes import SharingMode
from gputop.plan.fit import Placement
from gputop.plan.gpu_allocation import ProjectedGpu, project_gpus
from gputop.render.notes import limit_of

_ROUNDING = 1e-9


class NodeHeadroom(Record, frozen=True, kw_only=True):
    name: str
    sessions: int | None
    free_slices: int | None
    fits: int | None
    """None where slices are free, and VRAM is unknown."""
    limit: str
    closed: bool
    """It takes no session, whatever is free; `limit` says why."""


class _Ceilings(NamedTuple):
    fill: float
    encoder: float


def times(room: float, each: float) -> int:
    return max(math.floor(room / each + _ROUNDING), 0)


def headroom_on(
    view: NodeView, size: SessionSize, placement: Placement, like: Pod | None, own: Thresholds
) -> NodeHeadroom:
    """With `like`, the sessions are copies of that pod, which must also pass the scheduler."""
    free = view.slices.free if view.slices else None
    if free and (second := extra_resource_name(view)):
        free -= view.resources[second].free or 0
    held = len(view.gpu_pods) if view.node else sum(gpu.sessions or 0 for gpu in view.gpus)
    closed = _closed(view, placement)
    fits, limit = (
        (0, closed) if closed else _room(view, project_gpus(view).settled, free, size, placement, like, own)
    )
    return NodeHeadroom(
        name=view.name,
        sessions=None if free is None else held,
        free_slices=free,
        fits=fits,
        limit=limit,
        closed=bool(closed),
    )


def _room(
    view: NodeView,
    cards: tuple[ProjectedGpu, ...],
    free: int | None,
    size: SessionSize,
    placement: Placement,
    like: Pod | None,
    own: Thresholds,
) -> tuple[int | None, str]:
    if free is None:
        return None, "slices unknown"
    limits = {"slices": free}
    if like is not None and view.node is not None:
        limits = _by_requests(like.requests, view, placement)
    cap = nvenc_cap(view, own)
    if cap and size.encoder_sessions:
        open_now = sum(gpu.encoder_sessions or 0 for gpu in view.gpus if gpu.geforce is not False)
        limits["NVENC cap"] = times(cap - open_now, size.encoder_sessions)
    limit = min(limits, key=lambda name: limits[name])
    # A session on a whole card has all of its VRAM, whatever the others use.
    if (
        not limits[limit]
        or view.inventory.sharing is SharingMode.NONE
        or (cards and all(card.replicas == 1 for card in cards))
    ):
        return limits[limit], limit
    if not size.memory_bytes or not cards or any(card.fill_ratio is None for card in cards):
        return None, "VRAM unknown"
    ceilings = _Ceilings(limit_of(view, "memory_full", own), limit_of(view, "encoder_saturated", own))
    fits, scarce = _by_cards(cards, size, ceilings, limits[limit])
    return (fits, scarce) if fits < limits[limit] else (limits[limit], limit)


def _closed(view: NodeView, placement: Placement) -> str:
    if view.node is None:
        return "suspect card" if any(gpu.suspect for gpu in view.gpus) else ""
    if not view.node.ready:
        return "not Ready"
    if view.node.spec.unschedulable:
        return "cordoned"
    return "suspect card" if placement.hosts[view.name].suspect else ""


def _by_requests(requests: Mapping[str, int], view: NodeView, placement: Placement) -> dict[str, int]:
    host = placement.hosts[view.name]
    asked = sorted({**requests, "pods": 1}.items(), key=lambda pair: not is_gpu_resource(pair[0]))
    return {
        "slices" if is_gpu_resource(name) else name: host.free(name) // each for name, each in asked if each
    }


def _card_room(card: ProjectedGpu, size: SessionSize, ceilings: _Ceilings) -> tuple[int, str]:
    spare = (card.usable_bytes or 0) * ceilings.fill - (card.used_bytes or 0)
    rooms = [(times(spare, size.memory_bytes or 1), "VRAM")]
    if size.encoder_ratio:
        rooms.append((times(ceilings.encoder - card.encoder_ratio, size.encoder_ratio), "encoder"))
    return min(rooms, key=lambda room: room[0])


def _by_cards(
    cards: tuple[ProjectedGpu, ...], size: SessionSize, ceilings: _Ceilings, most: int
) -> tuple[int, str]:
    """The plugin hands out the card with the fewest slices held, whatever its VRAM; ties go at random.

    So the count ends with the first session that may be sent to a card without room.
    """
    held = {card.number: card.held for card in cards}
    rooms = {card.number: _card_room(card, size, ceilings) for card in cards}
    if None in held.values():
        return min(rooms.values())
    taken = dict.fromkeys(held, 0)
    while sum(taken.values()) < most:
        counts = {card.number: (card.held or 0) + taken[card.number] for card in cards}
        counts = {
            card.number: counts[card.number]
            for card in cards
            if counts[card.number] < (card.replicas or 1 << 30)
        }
        if not counts:
            return sum(taken.values()), "slices"
        tied = [number for number, count in counts.items() if count == min(counts.values())]
        if full := [rooms[number][1] for number in tied if taken[number] >= rooms[number][0]]:
            return sum(taken.values()), full[0]
        taken |= {number: taken[number] + 1 for number in tied}
    return most, "slices"
