"""What NVML, the kubelet and /proc would say on a simulated machine. It is a function of the time."""

import math
import zlib
from collections.abc import Sequence

from msgspec.structs import replace

from gputop.demo import manifests
from gputop.demo.cluster import AGE_SECONDS, SimulatedPod
from gputop.demo.scenario import Machine
from gputop.model.k8s.objects import Node
from gputop.model.readings import (
    DeviceAssignment,
    EncoderSession,
    GpuReading,
    KubeletAllocation,
    MigInstance,
    ProcessOwner,
    ProcessReading,
    Vgpu,
    Virtualization,
    Xid,
)
from gputop.model.sharing.dra import DRA_DRIVER
from gputop.node.attribution.inputs import NodeInputs
from gputop.util.units import MIB

_LEAK_SECONDS = 1140
"""A leaking process fills its card, crashes and starts again this often."""
_LEAKED_AT_START = 530
_DISPLAY_PID, _MPS_PID = 900, 901
_HOST = {_DISPLAY_PID: ProcessOwner(name="Xorg"), _MPS_PID: ProcessOwner(name="nvidia-cuda-mps")}


def _seed(tenant: SimulatedPod) -> int:
    return zlib.crc32(tenant.pod.uid.encode())


def _pid(tenant: SimulatedPod) -> int:
    return 1000 + _seed(tenant) % 4_000_000


def _wave(seed: int, now: float) -> float:
    """About 1, with a slow swell and a quick ripple."""
    return (
        1 + 0.22 * math.sin(now / (50 + seed % 70) + seed) + 0.13 * math.sin(now / (3 + seed % 7) + seed / 7)
    )


def _process(tenant: SimulatedPod, mig: int | None, now: float) -> ProcessReading:
    work, seed = tenant.workload, _seed(tenant)
    leaked = work.leak_mib_per_second * (
        (now - tenant.started - AGE_SECONDS + _LEAKED_AT_START) % _LEAK_SECONDS
    )
    if tenant.number >= 1000:  # A replacement starts clean.
        leaked = work.leak_mib_per_second * ((now - tenant.started) % _LEAK_SECONDS)
    stream = EncoderSession(
        codec="h264", width=2560, height=1440, fps=60 - seed % 2, latency_seconds=0.004 * _wave(seed, now)
    )
    return ProcessReading(
        pid=_pid(tenant),
        kinds=("graphics",) if work.encoder else ("compute",),
        mig=mig,
        memory_used_bytes=round(work.memory_mib * (0.85 + seed % 30 / 100) + leaked) * MIB,
        utilization_ratio=work.busy * _wave(seed, now),
        encoder_utilization_ratio=work.encoder * _wave(seed + 1, now),
        decoder_utilization_ratio=0,
        streams=(stream,) if work.encoder else (),
    )


def _squeeze(processes: list[ProcessReading], room: int) -> list[ProcessReading]:
    """A device has only so much time and memory; the largest process gets what memory is left."""
    busy = max(sum(one.utilization_ratio or 0 for one in processes), 1)
    excess = max(sum(one.memory_used_bytes or 0 for one in processes) - room, 0) if room > 0 else 0
    largest = max(processes, key=lambda one: one.memory_used_bytes or 0, default=None)
    return [
        replace(
            one,
            utilization_ratio=(one.utilization_ratio or 0) / busy,
            memory_used_bytes=max((one.memory_used_bytes or 0) - (excess if one is largest else 0), 0),
        )
        for one in processes
    ]


def _card(
    machine: Machine, index: int, tenants: Sequence[SimulatedPod], now: float, seconds: float
) -> GpuReading:
    model = machine.model
    processes = [
        _process(tenant, mig, now)
        for tenant in tenants
        for card, mig in dict.fromkeys((card, mig) for card, mig, _ in tenant.held) or [(0, None)]
        if card == index
    ]
    if machine.desktop and index == 0:
        processes.append(
            ProcessReading(
                pid=_DISPLAY_PID, kinds=("graphics",), memory_used_bytes=410 * MIB, utilization_ratio=0.02
            )
        )
    sizes = {mig: mib for mig, (_, mib) in enumerate(machine.layout, 1)}
    processes = [
        squeezed
        for mig, mib in (sizes.items() or [(None, model.memory_mib - model.reserved_mib)])
        for squeezed in _squeeze([one for one in processes if one.mig == mig], (mib - 200) * MIB)
    ]
    busy = round(min(sum(one.utilization_ratio or 0 for one in processes), 1), 2)
    streams = [stream for one in processes for stream in one.streams]
    virtual: dict[str, Virtualization] = {"vgpu_guest": "vgpu_guest", "vgpu_host": "vgpu_host"}
    card = GpuReading(
        uuid=manifests.gpu_uuid(machine, index),
        index=index,
        minor=index,
        model=model.name,
        driver=manifests.DRIVER,
        has_encoder=model.encoder,
        virtualization=virtual.get(machine.mode, "none"),
        persistence_mode=True,
        compute_mode="exclusive" if machine.mode == "mps" else "default",
        utilization_ratio=busy,
        memory_used_bytes=sum(one.memory_used_bytes or 0 for one in processes) + 18 * MIB,
        memory_total_bytes=model.memory_mib * MIB,
        memory_reserved_bytes=model.reserved_mib * MIB,
        memory_activity_ratio=round(busy * 0.6, 2),
        temperature_celsius=round(36 + 38 * busy) if model.watts else None,
        power_watts=round(model.watts * (0.15 + 0.8 * busy), 1) or None,
        power_limit_watts=model.watts or None,
        sm_clock_hertz=1.6e9,
        throttles=("power_cap",) if busy == 1 and not model.encoder else (),
        ecc_corrected_errors=0,
        ecc_uncorrected_errors=0,
        engine_activity_ratio=round(busy * 0.9, 2),
        sm_activity_ratio=round(busy * 0.7, 2),
        tensor_activity_ratio=round(busy * 0.3, 2),
        dram_activity_ratio=round(busy * 0.4, 2),
        processes=tuple(processes),
        sampled_seconds=seconds,
        streams_known=True,
    )
    if not model.encoder:
        return card
    return replace(
        card,
        encoder_utilization_ratio=round(
            min(sum(one.encoder_utilization_ratio or 0 for one in processes), 1), 2
        ),
        decoder_utilization_ratio=0,
        encoder_sessions=len(streams),
        encoder_fps=60 if streams else None,
        encoder_latency_seconds=max((stream.latency_seconds for stream in streams), default=None),
    )


def _in_mode(card: GpuReading, machine: Machine) -> GpuReading:
    """Hide what the driver hides in this mode."""
    processes = card.processes or ()
    if not machine.model.memory_mib:
        return replace(
            card,
            unified_memory=True,
            memory_used_bytes=None,
            memory_total_bytes=None,
            memory_reserved_bytes=None,
        )
    if machine.mode == "mps":
        server = ProcessReading(
            pid=_MPS_PID,
            kinds=("compute",),
            memory_used_bytes=30 * MIB,
            utilization_ratio=card.utilization_ratio,
        )
        return replace(
            card,
            processes=(*(replace(one, kinds=("mps",), utilization_ratio=0) for one in processes), server),
        )
    if machine.mode == "vgpu_host":
        ids = manifests.devices(machine)[card.index, None]
        vgpus = tuple(
            Vgpu(
                uuid=name,
                profile="A10-12Q",
                memory_used_bytes=one.memory_used_bytes,
                memory_total_bytes=12288 * MIB,
            )
            for name, one in zip(ids, processes, strict=False)
        )
        return replace(card, vgpus=vgpus, processes=())
    if machine.mode != "mig":
        return card
    instances = tuple(
        MigInstance(
            id=mig,
            uuids=(manifests.mig_uuid(machine, card.index, mig),),
            profile=profile,
            memory_total_bytes=mib * MIB,
            memory_used_bytes=sum(one.memory_used_bytes or 0 for one in processes if one.mig == mig),
            activity_ratio=round(sum(one.utilization_ratio or 0 for one in processes if one.mig == mig), 2),
        )
        for mig, (profile, mib) in enumerate(machine.layout, 1)
    )
    blank = tuple(replace(one, utilization_ratio=None, decoder_utilization_ratio=None) for one in processes)
    return replace(
        card,
        mig_enabled=True,
        instances=instances,
        utilization_ratio=None,
        engine_activity_ratio=None,
        sampled_seconds=None,
        processes=blank,
    )


def read_machine(
    machine: Machine, node: Node, tenants: Sequence[SimulatedPod], now: float, seconds: float, xid_at: float
) -> NodeInputs:
    cards = [
        _in_mode(_card(machine, index, tenants, now, seconds), machine) for index in range(machine.cards)
    ]
    if machine.xid and now >= xid_at:
        cards[-1] = replace(
            cards[-1], xids=(Xid(code=machine.xid, count=1, first_seen=xid_at, last_seen=xid_at),)
        )
    holdings = tuple(
        DeviceAssignment(
            namespace=one.pod.namespace,
            pod=one.pod.name,
            container="main",
            resource=DRA_DRIVER if machine.mode == "dra" else manifests.resource_of(machine, held[1]),
            device_id=held[2],
        )
        for one in tenants
        for held in one.held
    )
    owners = {
        _pid(one): ProcessOwner(
            name="Xwayland" if one.workload.encoder else "python3",
            pod_uid=one.pod.uid,
            container_id=manifests.container_id(one.pod.uid),
        )
        for one in tenants
    }
    return NodeInputs(
        nvml=cards,
        allocation=KubeletAllocation(holdings=holdings, allocatable=manifests.offered(machine)),
        owners=_HOST | owners,
        pods=[tenant.pod for tenant in tenants],
        node=node,
    )
