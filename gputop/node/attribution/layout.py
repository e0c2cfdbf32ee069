"""The part of attribution that needs no measurement: who holds which slice and process, and their budgets.

It changes only when pods, processes or devices do, so it can be kept from one reading to the next.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gputop.model.device_ids import Device
from gputop.model.inventory import Inventory, read_inventory
from gputop.model.readings import DcgmPodUsage, GpuReading, MigInstance, ProcessReading, Vgpu
from gputop.model.settings import Settings
from gputop.model.sharing.dra import DRA_DRIVER, shows_dra
from gputop.model.sharing.mode_table import SharingMode
from gputop.model.snapshot import Gpu, PodUse, Problem, ProcessUse, SliceUse
from gputop.node.attribution.assignments import Assignment, Assignments, GpuAssignments, HeldSlice
from gputop.node.attribution.inputs import NodeInputs
from gputop.node.attribution.replicas import DeviceLocator, DeviceReplicas, count_replicas
from gputop.node.attribution.vram_budget import vram_budget


class LayoutBasis(NamedTuple):
    """All that `lay_out` is given, so equal bases have equal layouts."""

    gpus: tuple[GpuReading, ...]
    """Without their measurements."""
    inputs: NodeInputs
    """Without NVML's and DCGM's readings."""
    settings: Settings
    slots_before: Mapping[Device, DeviceReplicas]
    mig_gpus_before: tuple[Gpu, ...]
    """Only where each device id was, on the GPUs that are now in MIG mode."""


class PodLayout(NamedTuple):
    """One pod on one GPU or MIG instance."""

    use: PodUse
    """Without its measurements."""
    identified: bool
    """Whether the Pod object is known to be this pod's, and not that of an earlier pod of the same name."""
    claim: DcgmPodUsage | None
    slices_by_container: Mapping[str, int]
    process_containers: frozenset[str]
    """The containers that its processes run in, with an empty string for one that is unknown."""


class GpuLayout(NamedTuple):
    """The pods, processes and slices of one GPU."""

    sharing: SharingMode
    slices: Mapping[str, int]
    sessions: int | None
    pods: tuple[PodLayout, ...]
    host: tuple[ProcessUse, ...]
    unattributed: tuple[ProcessUse, ...]
    has_unnamed_pod: bool
    mps: bool


class NodeLayout(NamedTuple):
    """The layout of each GPU, in the order of the basis."""

    basis: LayoutBasis
    gpus: tuple[GpuLayout, ...]
    slots: dict[Device, DeviceReplicas]
    problems: tuple[Problem, ...]


def layout_basis(
    readings: Sequence[GpuReading],
    inputs: NodeInputs,
    settings: Settings,
    slots_before: Mapping[Device, DeviceReplicas],
    gpus_before: Sequence[Gpu],
) -> LayoutBasis:
    """Strip attribution's inputs of all that a layout does not depend on."""
    pods = None if inputs.pods is None else tuple(inputs.pods)
    in_mig_mode = {reading.uuid for reading in readings if reading.mig_enabled}
    return LayoutBasis(
        tuple(map(_unmeasured, readings)),
        dataclasses.replace(inputs, nvml=None, dcgm=None, pods=pods, owners=dict(inputs.owners)),
        settings,
        slots_before,
        tuple(_placements(gpu) for gpu in gpus_before if gpu.uuid in in_mig_mode),
    )


def _unmeasured(gpu: GpuReading) -> GpuReading:
    processes = [ProcessReading(pid=one.pid, kinds=one.kinds, mig=one.mig) for one in gpu.processes or ()]
    instances = [
        MigInstance(
            id=one.id, uuids=one.uuids, profile=one.profile, memory_total_bytes=one.memory_total_bytes
        )
        for one in gpu.instances
    ]
    return GpuReading(
        uuid=gpu.uuid,
        index=gpu.index,
        minor=gpu.minor,
        virtualization=gpu.virtualization,
        mig_enabled=gpu.mig_enabled,
        memory_total_bytes=gpu.memory_total_bytes,
        memory_reserved_bytes=gpu.memory_reserved_bytes,
        instances=tuple(instances),
        vgpus=tuple([Vgpu(uuid=one.uuid, iommu_group=one.iommu_group) for one in gpu.vgpus]),
        processes=tuple(processes),
        claims=gpu.claims,
    )


def _placements(gpu: Gpu) -> Gpu:
    pods = (PodUse(namespace="", name="", mig=use.mig, device_ids=use.device_ids) for use in gpu.pods)
    return Gpu(uuid=gpu.uuid, pods=tuple(pods))


def lay_out(basis: LayoutBasis) -> NodeLayout:
    """Work out which pods and processes are on each GPU, and what they hold."""
    readings, inputs = basis.gpus, basis.inputs
    inventory = read_inventory(inputs.node) if inputs.node else Inventory()
    locator = DeviceLocator(readings)
    slots = count_replicas(readings, inputs, inventory, locator, basis.slots_before)
    assignments = Assignments(readings, inputs, inventory, locator, basis.mig_gpus_before)
    problems: list[Problem] = []
    gpus = []
    for reading in readings:
        builder = _GpuLayoutBuilder(reading, assignments, inputs, slots, basis.settings, problems)
        gpus.append(builder.layout(_sharing_mode(reading, builder, inputs, inventory)))
    return NodeLayout(basis, tuple(gpus), slots, (*problems, *assignments.problems))


class _GpuLayoutBuilder:
    """Builds the `GpuLayout` for one reading."""

    def __init__(
        self,
        reading: GpuReading,
        assignments: Assignments,
        inputs: NodeInputs,
        replicas_by_device: Mapping[Device, DeviceReplicas],
        settings: Settings,
        problems: list[Problem],
    ) -> None:
        self.on_gpu: GpuAssignments = assignments.by_gpu[reading.uuid]
        self.replicas_by_device = {
            device: replicas for device, replicas in replicas_by_device.items() if device.uuid == reading.uuid
        }
        self._reading = reading
        self._assignments_complete = assignments.complete
        self._pods_current = inputs.pods_complete
        self._settings = settings
        self._problems = problems

    def layout(self, sharing: SharingMode) -> GpuLayout:
        on_gpu = self.on_gpu
        assignments = sorted(on_gpu.by_pod.values(), key=_assignment_order)
        pods = tuple(
            self._pod(assignment, numbered=not sharing.traits.reserves_memory) for assignment in assignments
        )
        holders = {pod.use.key for pod in pods if pod.use.holds_slice}
        return GpuLayout(
            sharing=sharing,
            slices=self._count_slices(assignments),
            sessions=len(holders) if self._assignments_complete else None,
            pods=pods,
            host=tuple(on_gpu.host),
            unattributed=tuple(on_gpu.unattributed),
            has_unnamed_pod=on_gpu.has_unnamed_pod,
            mps=on_gpu.mps,
        )

    def _count_slices(self, assignments: Sequence[Assignment]) -> dict[str, int]:
        """Count the GPU's slices by state.

        Held slices start as unknown, because it takes time to tell whether their pod is idle. The pods
        with fractions divide their reservation pod's slice, so each of them is counted in its place.
        """
        if not self.replicas_by_device:
            return {}
        unhealthy = sum(len(device.unhealthy()) for device in self.replicas_by_device.values())
        held = sum((assignment.count or 0) - self._count_unhealthy(assignment) for assignment in assignments)
        fractions = sum(bool(assignment.pod and assignment.pod.gpu_fraction) for assignment in assignments)
        reserved = max(self.on_gpu.reservations, min(fractions, 1))
        replicas = sum(device.replicas for device in self.replicas_by_device.values())
        if replicas > unhealthy:
            held += max(reserved - fractions, 0)
            replicas += max(fractions - reserved, 0)
        rest = max(replicas - unhealthy - held, 0)
        free = rest if self._assignments_complete else 0
        return {"free": free, "idle": 0, "active": 0, "unknown": held + rest - free, "unhealthy": unhealthy}

    def _count_unhealthy(self, assignment: Assignment) -> int:
        """Count the unhealthy slices that a pod holds."""
        device = self.replicas_by_device.get(assignment.device)
        if device is None or not (unhealthy := device.unhealthy()):
            return 0
        # A slice granted by HAMi has no replica number, so it is unhealthy only when every replica is.
        all_unhealthy = len(unhealthy) == device.replicas
        return sum(
            (held.replica or 0) in unhealthy if held.device_id else all_unhealthy for held in assignment.held
        )

    def _pod(self, assignment: Assignment, *, numbered: bool) -> PodLayout:
        pod, settings = assignment.pod, self._settings
        device_replicas = self.replicas_by_device.get(assignment.device)
        budget, kind = vram_budget(
            assignment,
            self._usable_bytes(assignment.device),
            device_replicas.replicas if device_replicas else None,
            settings.budgets,
            self._problems,
            self._reading.memory_total_bytes,
        )
        workload_kind, workload = pod.workload if pod else ("", "")
        labels = pod.metadata.labels if pod else {}
        in_order = sorted(assignment.held, key=_held_order)
        slice_use = tuple(
            SliceUse(number=held.replica, container=held.container)
            for held in in_order
            if numbered and held.replica is not None
        )
        use = PodUse(
            namespace=assignment.namespace,
            name=assignment.name,
            uid=_pod_uid(assignment),
            mig=assignment.device.mig,
            slices=tuple(one.number for one in slice_use),
            device_ids=tuple(held.device_id for held in in_order if held.device_id),
            slice_count=assignment.count,
            unhealthy_slices=self._count_unhealthy(assignment),
            allowed=assignment.count == 0 and settings.pods.allows(assignment.namespace, assignment.name),
            memory_budget_bytes=budget,
            budget_kind=kind,
            workload_kind=workload_kind,
            workload=workload,
            labels={key: labels[key] for key in settings.pods.labels if key in labels},
            slice_use=slice_use,
            processes=tuple(assignment.processes),
        )
        containers = [one.container for one in slice_use]
        return PodLayout(
            use=use,
            # While the watch is broken, the pod that we know may have been replaced by one of the same name.
            identified=pod is not None and (self._pods_current or bool(assignment.processes)),
            claim=assignment.claim,
            slices_by_container={name: containers.count(name) for name in set(containers)},
            process_containers=frozenset(process.container for process in assignment.processes),
        )

    def _usable_bytes(self, device: Device) -> int | None:
        if not self._reading.mig_enabled:
            return self._reading.memory_usable_bytes
        for instance in self._reading.instances:
            if instance.id == device.mig:
                return instance.memory_total_bytes
        return None


def _pod_uid(assignment: Assignment) -> str | None:
    if assignment.pod:
        return assignment.pod.uid or None
    if assignment.claim:
        return assignment.claim.uid or None
    return None


def _held_order(held: HeldSlice) -> tuple[int, str]:
    return held.replica or 0, held.device_id


def _assignment_order(assignment: Assignment) -> tuple[int, bool, int, str, str]:
    first = min((held.replica or 0 for held in assignment.held), default=0)
    return assignment.device.mig or 0, assignment.count == 0, first, assignment.namespace, assignment.name


def _has_dra(inputs: NodeInputs) -> bool:
    if inputs.allocation and any(holding.resource == DRA_DRIVER for holding in inputs.allocation.holdings):
        return True
    return not inputs.has_plugin and any(map(shows_dra, inputs.pods or ()))


def _sharing_mode(
    reading: GpuReading, builder: _GpuLayoutBuilder, inputs: NodeInputs, inventory: Inventory
) -> SharingMode:
    on_gpu = builder.on_gpu
    if reading.virtualization == "vgpu_host":
        return SharingMode.VGPU
    if inventory.sharing.traits.scheme and not inventory.sharing.traits.for_vms:
        return inventory.sharing
    if on_gpu.granted_by:
        return on_gpu.granted_by
    sliced = any(device.replicas > 1 for device in builder.replicas_by_device.values()) or any(
        held.replica is not None for assignment in on_gpu.by_pod.values() for held in assignment.held
    )
    if reading.mig_enabled:
        return SharingMode.MIG_TIME_SLICING if sliced else SharingMode.MIG
    if sliced:
        if inventory.sharing in (SharingMode.MPS, SharingMode.TIME_SLICING):
            # A pod may run an MPS server of its own, which does not change how the GPU is allocated.
            return inventory.sharing
        return SharingMode.MPS if on_gpu.mps else SharingMode.TIME_SLICING
    if builder.replicas_by_device:
        return SharingMode.NONE
    if _has_dra(inputs):
        return SharingMode.DRA
    return SharingMode.MPS if on_gpu.mps else SharingMode.UNKNOWN
