"""The ledger: a card's memory and time, shared out among pods, slices and the host. It is pure.

Used memory is the pods' plus the host's plus an unattributed rest that is never negative, and no figure
of a card is ever charged to a pod.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from gputop.model.devices import DRA_DRIVER, Device
from gputop.model.inventory import Inventory, read_inventory, shows_dra
from gputop.model.readings import CardFacts, CardReading
from gputop.model.settings import Settings
from gputop.model.snapshot import BLIND, Gpu, PodUse, Problem, ProcessUse, SliceUse
from gputop.model.units import GIB, MIB
from gputop.node.budgets import budget_of
from gputop.node.cards import gather_cards
from gputop.node.inputs import NodeInputs
from gputop.node.replicas import Locator, Slots, lay_out
from gputop.node.seats import Held, Seat, Seating, Table


class Accounts(NamedTuple):
    """One moment. Figures that need time, such as means and idleness, are the accountant's to add."""

    gpus: tuple[Gpu, ...]
    slots: dict[Device, Slots]
    sampled_seconds: dict[str, float | None]
    problems: tuple[Problem, ...]


def attribute(inputs: NodeInputs, settings: Settings, before: Accounts | None = None) -> Accounts:
    cards, silent, problems = gather_cards(inputs, before.gpus if before else ())
    inventory = read_inventory(inputs.node) if inputs.node else Inventory()
    locator = Locator(cards)
    slots = lay_out(cards, inputs, inventory, locator, before.slots if before else {})
    seating = Seating(cards, inputs, inventory, locator, before.gpus if before else ())
    gpus = []
    for card in cards:
        book = _Book(card, seating, inputs, slots, settings, problems)
        gpus.append(book.gpu(_sharing(card, book, inputs, inventory), card.uuid in silent))
    problems += seating.problems + ([BLIND] if any(gpu.blind for gpu in gpus) else [])
    return Accounts(tuple(gpus), slots, {card.uuid: card.sampled_seconds for card in cards}, tuple(problems))


def _is_blind(card: CardReading, inputs: NodeInputs) -> bool | None:
    """From a PID namespace, new drivers leave other processes out, and old ones give pids we cannot find."""
    if card.processes is None or card.virtualization == "vgpu_host":
        return None
    if card.processes:
        return not inputs.owners
    # An idle card has a little in use, and much more where the driver's reserve cannot be told apart.
    at_rest = GIB if card.memory_reserved_bytes is None or card.virtualization == "vgpu_guest" else 128 * MIB
    at_rest += 64 * MIB * len(card.instances)
    used = card.memory_used_bytes
    return used > at_rest if used is not None else card.unlisted_pids > 0


def _total(parts: Iterable[object], figure: str) -> Any:
    """Unknown if any part is."""
    total = 0
    for part in parts:
        if (value := getattr(part, figure)) is None:
            return None
        total += value
    return total


class _Book:
    """The accounts of one card."""

    def __init__(
        self,
        card: CardReading,
        seating: Seating,
        inputs: NodeInputs,
        slots: Mapping[Device, Slots],
        settings: Settings,
        problems: list[Problem],
    ) -> None:
        self.table: Table = seating.tables[card.uuid]
        self.slots = {device: one for device, one in slots.items() if device.uuid == card.uuid}
        self._card = card
        self._complete = seating.complete
        self._pods_current = inputs.pods_complete
        self._blind = _is_blind(card, inputs)
        self._listed = card.processes is not None and not self._blind and card.virtualization != "vgpu_host"
        self._settings = settings
        self._problems = problems

    def gpu(self, sharing: str, silent: bool) -> Gpu:
        card, table = self._card, self.table
        seats = sorted(table.seats.values(), key=_seat_order)
        pods = tuple(self._pod(seat, numbered=sharing != "hami") for seat in seats)
        host = _total(table.host, "memory_used_bytes") if self._listed else None
        explained = sum(pod.memory_used_bytes or 0 for pod in pods) + (host or 0)
        facts = {name: getattr(card, name) for name in CardFacts.__struct_fields__}
        if card.memory_used_bytes is not None:
            # The card and its processes are read a moment apart.
            listed = sum(process.memory_used_bytes or 0 for process in card.processes or ())
            facts["memory_used_bytes"] = max(card.memory_used_bytes, explained, listed)
        used = facts["memory_used_bytes"]
        slices = self._slices(seats)
        return Gpu(
            **facts,
            sharing=sharing,
            silent=silent,
            replicas=sum(slices.values()) or None,
            slices=slices,
            sessions=len({pod.key for pod in pods if pod.holds_slice}) if self._complete else None,
            pods=pods,
            host_memory_bytes=host,
            unattributed_memory_bytes=None if used is None else used - explained,
            host_processes=tuple(table.host),
            unattributed_processes=tuple(table.unattributed),
            blind=self._blind,
        )

    def _slices(self, seats: Sequence[Seat]) -> dict[str, int]:
        """Held slices start as unknown: whether a holder is idle takes time to tell."""
        if not self.slots:
            return {}
        unhealthy = sum(len(slots.unhealthy()) for slots in self.slots.values())
        held = sum((seat.count or 0) - self._unhealthy(seat) for seat in seats)
        rest = max(sum(slots.replicas for slots in self.slots.values()) - unhealthy - held, 0)
        free = rest if self._complete else 0
        return {"free": free, "idle": 0, "active": 0, "unknown": held + rest - free, "unhealthy": unhealthy}

    def _unhealthy(self, seat: Seat) -> int:
        bad = self.slots[seat.device].unhealthy() if seat.device in self.slots else set()
        if not bad:
            return 0
        # HAMi's holders have no replica, and are on an unhealthy one when all are.
        wholly = len(bad) == self.slots[seat.device].replicas
        return sum((one.replica or 0) in bad if one.device_id else wholly for one in seat.held)

    def _pod(self, seat: Seat, *, numbered: bool) -> PodUse:
        pod, settings = seat.pod, self._settings
        # While the watch is broken, the pod that we know may have been replaced under its name.
        named = pod is not None and (self._pods_current or bool(seat.processes))
        measured = self._listed and (named or not self.table.has_unnamed_pod)
        figures = self._measured(seat.processes) if measured else self._claimed(seat)
        slots = self.slots.get(seat.device)
        budget, kind = budget_of(
            seat,
            self._usable(seat.device),
            slots.replicas if slots else None,
            settings.budgets,
            self._problems,
        )
        workload_kind, workload = pod.workload if pod else ("", "")
        labels = pod.metadata.labels if pod else {}
        slice_use = self._slice_use(seat, figures, measured) if numbered else ()
        return PodUse(
            namespace=seat.namespace,
            name=seat.name,
            uid=(pod.uid if pod else seat.claim.uid if seat.claim else "") or None,
            mig=seat.device.mig,
            slices=tuple(one.number for one in slice_use),
            device_ids=tuple(one.device_id for one in sorted(seat.held, key=_held_order) if one.device_id),
            slice_count=seat.count,
            unhealthy_slices=self._unhealthy(seat),
            allowed=seat.count == 0 and settings.pods.allows(seat.namespace, seat.name),
            memory_budget_bytes=budget,
            budget_kind=kind,
            workload_kind=workload_kind,
            workload=workload,
            labels={key: labels[key] for key in settings.pods.labels if key in labels},
            slice_use=slice_use,
            processes=tuple(seat.processes),
            **figures,
        )

    def _usable(self, device: Device) -> int | None:
        if not self._card.mig_enabled:
            return self._card.memory_usable_bytes
        return next((one.memory_total_bytes for one in self._card.instances if one.id == device.mig), None)

    def _claimed(self, seat: Seat) -> dict[str, Any]:
        claim = seat.claim
        if self._card.vgpus:
            ids = {one.device_id for one in seat.held}
            own = [vgpu for vgpu in self._card.vgpus if vgpu.uuid in ids]
            return {"memory_used_bytes": _total(own, "memory_used_bytes") if own else None}
        return {
            "memory_used_bytes": claim.memory_used_bytes if claim and not self._listed else None,
            "utilization_ratio": claim.utilization_ratio if claim and not self._listed else None,
            "streaming": False if self._card.has_encoder is False else None,
        }

    def _utilization(self, processes: Sequence[ProcessUse]) -> float | None:
        """The driver charges the work of MPS clients to their server, so neither has a figure of its own."""
        if not processes:
            return 0
        under_mps = self.table.mps and any(process.kinds != ("graphics",) for process in processes)
        return None if under_mps else _at_most_one(_total(processes, "utilization_ratio"))

    def _measured(self, processes: Sequence[ProcessUse]) -> dict[str, Any]:
        card = self._card
        figures = {
            "memory_used_bytes": _total(processes, "memory_used_bytes"),
            "utilization_ratio": self._utilization(processes),
            "decoder_utilization_ratio": _at_most_one(_total(processes, "decoder_utilization_ratio")),
        }
        streams = [stream for process in processes for stream in process.streams]
        if card.has_encoder is False:
            return figures | {"streaming": bool(streams)}
        encoder = _at_most_one(_total(processes, "encoder_utilization_ratio"))
        encoding = [stream for stream in streams if stream.kind == "encoder"]
        known = card.streams_known or not processes
        return figures | {
            "encoder_utilization_ratio": encoder,
            "encoder_sessions": len(encoding) if known else None,
            "encoder_fps": sum(stream.fps for stream in encoding) / len(encoding) if encoding else None,
            # A session that encoded no frame in the last second reports a latency of 0.
            "encoder_latency_seconds": max((stream.latency_seconds for stream in encoding), default=0)
            or None,
            "streaming": True if streams or encoder else False if known else None,
        }

    def _slice_use(self, seat: Seat, figures: Mapping[str, Any], measured: bool) -> tuple[SliceUse, ...]:
        numbered = sorted((one for one in seat.held if one.replica is not None), key=_held_order)
        containers = [one.container for one in numbered]
        uses = []
        for one in numbered:
            memory, ratio = figures["memory_used_bytes"], figures["utilization_ratio"]
            share = containers.count(one.container)
            # A container's status can trail its processes, and then they are the sole holder's, or unknown.
            if measured and all(process.container for process in seat.processes):
                own = [process for process in seat.processes if process.container == one.container]
                memory, ratio = _total(own, "memory_used_bytes"), self._utilization(own)
            elif share < len(numbered):
                memory = ratio = None
            uses.append(
                SliceUse(
                    number=one.replica or 0,
                    container=one.container,
                    memory_used_bytes=None if memory is None else memory / share,
                    utilization_ratio=None if ratio is None else ratio / share,
                )
            )
        return tuple(uses)


def _at_most_one(ratio: float | None) -> float | None:
    return None if ratio is None else min(ratio, 1)


def _held_order(held: Held) -> tuple[int, str]:
    return held.replica or 0, held.device_id


def _seat_order(seat: Seat) -> tuple[int, bool, int, str, str]:
    first = min((one.replica or 0 for one in seat.held), default=0)
    return seat.device.mig or 0, seat.count == 0, first, seat.namespace, seat.name


def _has_dra(inputs: NodeInputs) -> bool:
    if inputs.allocation and any(one.resource == DRA_DRIVER for one in inputs.allocation.holdings):
        return True
    return not inputs.has_plugin and any(map(shows_dra, inputs.pods or ()))


def _sharing(card: CardReading, book: _Book, inputs: NodeInputs, inventory: Inventory) -> str:
    seats = book.table.seats.values()
    if card.virtualization == "vgpu_host":
        return "vgpu"
    if inventory.sharing == "hami" or any(
        not one.device_id and one.replica is None for s in seats for one in s.held
    ):
        return "hami"
    sliced = any(slots.replicas > 1 for slots in book.slots.values()) or any(
        one.replica is not None for seat in seats for one in seat.held
    )
    if card.mig_enabled:
        return "mig-time-slicing" if sliced else "mig"
    # A pod may run an MPS server of its own, which does not change how the card is handed out.
    if sliced:
        mps = inventory.sharing == "mps" or (book.table.mps and inventory.sharing != "time-slicing")
        return "mps" if mps else "time-slicing"
    if book.slots:
        return "none"
    if _has_dra(inputs):
        return "dra"
    return "mps" if book.table.mps else "unknown"
