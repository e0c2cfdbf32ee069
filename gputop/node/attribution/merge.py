"""One list of cards from NVML, DCGM, the kubelet's ids and what was seen before."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from gputop.model.device_ids import parse_device_id
from gputop.model.hardware import has_encoder, is_geforce, model_matches
from gputop.model.readings import GpuFacts, GpuReading, KubeletAllocation, MigInstance
from gputop.model.snapshot import Problem
from gputop.node.attribution.inputs import NodeInputs
from gputop.util.errors import InputError
from gputop.util.text import plural
from gputop.util.units import format_bytes

_MEMORY = ("memory_used_bytes", "memory_total_bytes", "memory_reserved_bytes")
_IDENTITY = (
    *("uuid", "index", "minor", "model", "driver"),
    *("geforce", "has_encoder", "mig_enabled", "virtualization"),
)
_COMPUTE_SLICES = re.compile(r"(\d)g\.")
_FEWER_SLICES = {"A30": 4, "RTX PRO 6000": 4, "RTX PRO 5000": 2}
"""Other cards with MIG have 7."""


class MergedGpus(NamedTuple):
    readings: tuple[GpuReading, ...]
    silent: frozenset[str]
    """Cards of which no source says anything, not even that they are lost."""
    problems: list[Problem]


def merge_gpus(inputs: NodeInputs, seen_before: Iterable[GpuFacts] = ()) -> MergedGpus:
    from_dcgm = {card.uuid: card for card in inputs.dcgm.cards} if inputs.dcgm else {}
    problems = _page_problems(inputs)
    known = {card.uuid: card for card in seen_before}
    cards = {}
    for card in inputs.nvml or ():
        other = from_dcgm.pop(card.uuid, None)
        cards[card.uuid] = _fill(card, other) if other and card.up else card
        if not card.up and (before := known.get(card.uuid)) and before.mig_enabled:
            cards[card.uuid] = replace(card, mig_enabled=True, instances=_bare_instances(before))
        if other and (problem := _disagreement(card, other)):
            problems.append(problem)
    cards |= from_dcgm
    # An empty page says nothing of the cards, and a driver that is slow, or that we let go of, has lost none.
    empty_page = inputs.dcgm is not None and not inputs.dcgm.cards
    excused = inputs.nvml is None and (inputs.released or inputs.awaited or empty_page)
    silent = set()
    for before in known.values():
        # A card that was lost from the start goes by a stand-in name until it gives its own.
        renamed = before.uuid.startswith("unknown-") and inputs.nvml is not None
        if before.uuid not in cards and before.index >= 0 and not renamed:
            cards[before.uuid] = _without_figures(before, lost=not excused or not before.up)
            silent |= {before.uuid} if cards[before.uuid].up else set()
    if not cards and inputs.allocation is not None and inputs.nvml is None:
        cards = {uuid: GpuReading(uuid=uuid, index=-1) for uuid in _named_by(inputs.allocation)}
        silent = set(cards)
    ordered = sorted(map(_by_model, cards.values()), key=lambda card: (card.index, card.uuid))
    return MergedGpus(tuple(ordered), frozenset(silent), problems)


def _page_problems(inputs: NodeInputs) -> list[Problem]:
    problems = []
    if inputs.dcgm is not None and not inputs.dcgm.cards:
        problems.append(Problem(kind="empty_page", message="dcgm-exporter answers, but with 0 samples."))
    if inputs.dcgm is not None and inputs.dcgm.skipped_lines:
        message = f"Skipped {plural(inputs.dcgm.skipped_lines, 'unreadable line')} of dcgm-exporter's page."
        problems.append(Problem(kind="skipped_lines", message=message))
    return problems


def _fill(card: GpuReading, other: GpuReading) -> GpuReading:
    """NVML wins where both know a figure. The parts of memory must come from one source to add up."""
    gaps: dict[str, Any] = {
        name: getattr(other, name)
        for name in GpuFacts.__struct_fields__
        if getattr(card, name) is None and not (name in _MEMORY and card.memory_used_bytes is not None)
    }
    theirs = {instance.id: instance for instance in other.instances}
    instances = tuple(_fill_instance(one, theirs.get(one.id)) for one in card.instances) or other.instances
    fresh = {xid.code for xid in card.xids}
    xids = card.xids + tuple(xid for xid in other.xids if xid.code not in fresh)
    return replace(
        card, **gaps, instances=instances if card.mig_enabled else (), xids=xids, claims=other.claims
    )


def _fill_instance(instance: MigInstance, other: MigInstance | None) -> MigInstance:
    if other is None:
        return instance
    gaps = [name for name in MigInstance.__struct_fields__ if getattr(instance, name) in (None, "")]
    return replace(instance, **{name: getattr(other, name) for name in gaps})


def _disagreement(card: GpuReading, other: GpuReading) -> Problem | None:
    """Memory alone is compared: DCGM's figures are up to 30 s old, and utilisation moves faster than that."""
    ours, theirs, total = card.memory_used_bytes, other.memory_used_bytes, card.memory_total_bytes
    if ours is None or theirs is None or not total or card.mig_enabled or abs(ours - theirs) < total / 4:
        return None
    return Problem(
        kind="disagreement",
        message=(
            f"NVML and DCGM disagree on GPU {card.index}: {format_bytes(ours)} "
            f"against {format_bytes(theirs)} in use."
        ),
    )


def _without_figures(before: GpuFacts, *, lost: bool) -> GpuReading:
    return GpuReading(
        **{name: getattr(before, name) for name in _IDENTITY},
        up=not lost,
        error=(before.error or "no source reports it any more") if lost else "",
        instances=_bare_instances(before),
    )


def _bare_instances(card: GpuFacts) -> tuple[MigInstance, ...]:
    """Enough to keep a lost card's holders on it."""
    return tuple(MigInstance(id=one.id, uuids=one.uuids, profile=one.profile) for one in card.instances)


def _named_by(allocation: KubeletAllocation) -> set[str]:
    offered: Sequence[str] = [one for ids in (allocation.allocatable or {}).values() for one in ids]
    uuids = set()
    for text in (*offered, *(holding.device_id for holding in allocation.holdings)):
        try:
            uuids.add(parse_device_id(text).uuid)
        except InputError:
            continue
    return {uuid for uuid in uuids if uuid.startswith("GPU-")}


def _by_model(card: GpuReading) -> GpuReading:
    """Fill in what the model's name tells. DCGM reports 0 % for an encoder that is not there."""
    if card.geforce is None and card.model:
        card = replace(card, geforce=is_geforce(card.model))
    if card.has_encoder is None:
        card = replace(card, has_encoder=has_encoder(card.model))
    if card.has_encoder is False and card.encoder_utilization_ratio is not None:
        card = replace(card, encoder_utilization_ratio=None)
    if card.instances and card.engine_activity_ratio is None:
        card = replace(card, engine_activity_ratio=_activity_of_instances(card))
    return card


def _activity_of_instances(card: GpuReading) -> float | None:
    """DCGM gives activity by instance. Each weighs as its share of the card's compute slices."""
    busy, laid_out = 0.0, 0
    for one in card.instances:
        if one.activity_ratio is None or not (found := _COMPUTE_SLICES.search(one.profile)):
            return None
        busy += one.activity_ratio * int(found[1])
        laid_out += int(found[1])
    slices = next((count for name, count in _FEWER_SLICES.items() if model_matches(name, card.model)), 7)
    return busy / max(slices, laid_out)
