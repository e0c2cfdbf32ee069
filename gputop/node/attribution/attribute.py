"""The ledger: a card's memory and time, shared out among pods, slices and the host. It is pure.

Used memory is the pods' plus the host's plus an unattributed rest that is never negative, and no figure
of a card is ever charged to a pod.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from gputop.model.device_ids import Device
from gputop.model.inventory import Inventory, read_inventory
from gputop.model.readings import GpuFacts, GpuReading
from gputop.model.settings import Settings
from gputop.model.sharing.dra import DRA_DRIVER, shows_dra
from gputop.model.sharing.modes import SharingMode
from gputop.model.snapshot import BLIND, Gpu, PodUse, Problem, ProcessUse, SliceUse
from gputop.node.attribution.assignments import Assignment, Assignments, GpuAssignments, HeldSlice
from gputop.node.attribution.inputs import NodeInputs
from gputop.node.attribution.merge import merge_gpus
from gputop.node.attribution.replicas import DeviceLocator, DeviceReplicas, count_replicas
from gputop.node.attribution.vram_budget import vram_budget
from gputop.util.units import GIB, MIB


class Attribution(NamedTuple):
    """One moment. Figures that need time, such as means and idleness, are the accountant's to add."""

    gpus: tuple[Gpu, ...]
    slots: dict[Device, DeviceReplicas]
    sampled_seconds: dict[str, float | None]
    problems: tuple[Problem, ...]


def attribute(inputs: NodeInputs, settings: Settings, before: Attribution | None = None) -> Attribution:
    cards, silent, problems = merge_gpus(inputs, before.gpus if before else ())
    inventory = read_inventory(inputs.node) if inputs.node else Inventory()
    locator = DeviceLocator(cards)
    slots = count_replicas(cards, inputs, inventory, locator, before.slots if before else {})
    assignments = Assignments(cards, inputs, inventory, locator, before.gpus if before else ())
    gpus = []
    for card in cards:
        builder = _GpuBuilder(card, assignments, inputs, slots, settings, problems)
        gpus.append(builder.gpu(_sharing(card, builder, inputs, inventory), card.uuid in silent))
    problems += assignments.problems + ([BLIND] if any(gpu.blind for gpu in gpus) else [])
    return Attribution(
        tuple(gpus), slots, {card.uuid: card.sampled_seconds for card in cards}, tuple(problems)
    )


def _is_blind(card: GpuReading, inputs: NodeInputs) -> bool | None:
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


class _GpuBuilder:
    """The accounts of one card."""

    def __init__(
        self,
        card: GpuReading,
        assignments: Assignments,
        inputs: NodeInputs,
        slots: Mapping[Device, DeviceReplicas],
        settings: Settings,
        problems: list[Problem],
    ) -> None:
        self.on_gpu: GpuAssignments = assignments.by_gpu[card.uuid]
        self.slots = {device: one for device, one in slots.items() if device.uuid == card.uuid}
        self._card = card
        self._complete = assignments.complete
        self._pods_current = inputs.pods_complete
        self._blind = _is_blind(card, inputs)
        self._listed = card.processes is not None and not self._blind and card.virtualization != "vgpu_host"
        self._settings = settings
        self._problems = problems

    def gpu(self, sharing: SharingMode, silent: bool) -> Gpu:
        card, on_gpu = self._card, self.on_gpu
        assigned = sorted(on_gpu.by_pod.values(), key=_assignment_order)
        pods = tuple(
            self._pod(assignment, numbered=not sharing.traits.reserves_memory) for assignment in assigned
        )
        host = _total(on_gpu.host, "memory_used_bytes") if self._listed else None
        explained = sum(pod.memory_used_bytes or 0 for pod in pods) + (host or 0)
        facts = {name: getattr(card, name) for name in GpuFacts.__struct_fields__}
        if card.memory_used_bytes is not None:
            # The card and its processes are read a moment apart.
            listed = sum(process.memory_used_bytes or 0 for process in card.processes or ())
            facts["memory_used_bytes"] = max(card.memory_used_bytes, explained, listed)
        used = facts["memory_used_bytes"]
        slices = self._slices(assigned)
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
            host_processes=tuple(on_gpu.host),
            unattributed_processes=tuple(on_gpu.unattributed),
            blind=self._blind,
        )

    def _slices(self, assigned: Sequence[Assignment]) -> dict[str, int]:
        """Held slices start as unknown: whether a holder is idle takes time to tell."""
        if not self.slots:
            return {}
        unhealthy = sum(len(slots.unhealthy()) for slots in self.slots.values())
        held = sum((assignment.count or 0) - self._unhealthy(assignment) for assignment in assigned)
        rest = max(sum(slots.replicas for slots in self.slots.values()) - unhealthy - held, 0)
        free = rest if self._complete else 0
        return {"free": free, "idle": 0, "active": 0, "unknown": held + rest - free, "unhealthy": unhealthy}

    def _unhealthy(self, assignment: Assignment) -> int:
        bad = self.slots[assignment.device].unhealthy() if assignment.device in self.slots else set()
        if not bad:
            return 0
        # HAMi's holders have no replica, and are on an unhealthy one when all are.
        wholly = len(bad) == self.slots[assignment.device].replicas
        return sum((one.replica or 0) in bad if one.device_id else wholly for one in assignment.held)

    def _pod(self, assignment: Assignment, *, numbered: bool) -> PodUse:
        pod, settings = assignment.pod, self._settings
        # While the watch is broken, the pod that we know may have been replaced under its name.
        named = pod is not None and (self._pods_current or bool(assignment.processes))
        measured = self._listed and (named or not self.on_gpu.has_unnamed_pod)
        figures = self._measured(assignment.processes) if measured else self._claimed(assignment)
        slots = self.slots.get(assignment.device)
        budget, kind = vram_budget(
            assignment,
            self._usable(assignment.device),
            slots.replicas if slots else None,
            settings.budgets,
            self._problems,
        )
        workload_kind, workload = pod.workload if pod else ("", "")
        labels = pod.metadata.labels if pod else {}
        slice_use = self._slice_use(assignment, figures, measured) if numbered else ()
        return PodUse(
            namespace=assignment.namespace,
            name=assignment.name,
            uid=(pod.uid if pod else assignment.claim.uid if assignment.claim else "") or None,
            mig=assignment.device.mig,
            slices=tuple(one.number for one in slice_use),
            device_ids=tuple(
                one.device_id for one in sorted(assignment.held, key=_held_order) if one.device_id
            ),
            slice_count=assignment.count,
            unhealthy_slices=self._unhealthy(assignment),
            allowed=assignment.count == 0 and settings.pods.allows(assignment.namespace, assignment.name),
            memory_budget_bytes=budget,
            budget_kind=kind,
            workload_kind=workload_kind,
            workload=workload,
            labels={key: labels[key] for key in settings.pods.labels if key in labels},
            slice_use=slice_use,
            processes=tuple(assignment.processes),
            **figures,
        )

    def _usable(self, device: Device) -> int | None:
        if not self._card.mig_enabled:
            return self._card.memory_usable_bytes
        return next((one.memory_total_bytes for one in self._card.instances if one.id == device.mig), None)

    def _claimed(self, assignment: Assignment) -> dict[str, Any]:
        claim = assignment.claim
        if self._card.vgpus:
            ids = {one.device_id for one in assignment.held}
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
        under_mps = self.on_gpu.mps and any(process.kinds != ("graphics",) for process in processes)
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

    def _slice_use(
        self, assignment: Assignment, figures: Mapping[str, Any], measured: bool
    ) -> tuple[SliceUse, ...]:
        numbered = sorted((one for one in assignment.held if one.replica is not None), key=_held_order)
        containers = [one.container for one in numbered]
        uses = []
        for one in numbered:
            memory, ratio = figures["memory_used_bytes"], figures["utilization_ratio"]
            share = containers.count(one.container)
            # A container's status can trail its processes, and then they are the sole holder's, or unknown.
            if measured and all(process.container for process in assignment.processes):
                own = [process for process in assignment.processes if process.container == one.container]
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


def _held_order(held: HeldSlice) -> tuple[int, str]:
    return held.replica or 0, held.device_id


def _assignment_order(assignment: Assignment) -> tuple[int, bool, int, str, str]:
    first = min((one.replica or 0 for one in assignment.held), default=0)
    return assignment.device.mig or 0, assignment.count == 0, first, assignment.namespace, assignment.name


def _has_dra(inputs: NodeInputs) -> bool:
    if inputs.allocation and any(one.resource == DRA_DRIVER for one in inputs.allocation.holdings):
        return True
    return not inputs.has_plugin and any(map(shows_dra, inputs.pods or ()))


def _sharing(card: GpuReading, builder: _GpuBuilder, inputs: NodeInputs, inventory: Inventory) -> SharingMode:
    on_gpu = builder.on_gpu
    if card.virtualization == "vgpu_host":
        return SharingMode.VGPU
    if inventory.sharing.traits.scheme and not inventory.sharing.traits.for_vms:
        return inventory.sharing
    if on_gpu.granted_by:
        return on_gpu.granted_by
    sliced = any(slots.replicas > 1 for slots in builder.slots.values()) or any(
        held.replica is not None for assignment in on_gpu.by_pod.values() for held in assignment.held
    )
    if card.mig_enabled:
        return SharingMode.MIG_TIME_SLICING if sliced else SharingMode.MIG
    if sliced:
        if inventory.sharing in (SharingMode.MPS, SharingMode.TIME_SLICING):
            # A pod may run an MPS server of its own, which does not change how the GPU is allocated.
            return inventory.sharing
        return SharingMode.MPS if on_gpu.mps else SharingMode.TIME_SLICING
    if builder.slots:
        return SharingMode.NONE
    if _has_dra(inputs):
        return SharingMode.DRA
    return SharingMode.MPS if on_gpu.mps else SharingMode.UNKNOWN
