"""What NVML, the kubelet and /proc would report on a simulated machine, as a function of time."""

import math
import zlib
from collections.abc import Sequence

from msgspec.structs import replace

from gputop.demo import manifests
from gputop.demo.cluster import SimulatedPod
from gputop.demo.scenario import AGE_SECONDS, Machine
from gputop.model.k8s.crashes import crash_loop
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
"""A leaking process fills its GPU, crashes and starts again this often."""
_LEAKED_AT_START = 530
_DISPLAY_PID, _MPS_PID = 900, 901
_HOST_PROCESSES = {_DISPLAY_PID: ProcessOwner(name="Xorg"), _MPS_PID: ProcessOwner(name="nvidia-cuda-mps")}


def _seed(simulated: SimulatedPod) -> int:
    return zlib.crc32(simulated.pod.uid.encode())


def _pid(simulated: SimulatedPod) -> int:
    return 1000 + _seed(simulated) % 4_000_000


def _wave(seed: int, now: float) -> float:
    """A factor that varies around 1, as the sum of a slow and a fast sine wave."""
    return (
        1 + 0.22 * math.sin(now / (50 + seed % 70) + seed) + 0.13 * math.sin(now / (3 + seed % 7) + seed / 7)
    )


def _process(simulated: SimulatedPod, mig: int | None, now: float) -> ProcessReading:
    workload, seed = simulated.workload, _seed(simulated)
    leaked = workload.leak_mib_per_second * (
        (now - simulated.started - AGE_SECONDS + _LEAKED_AT_START) % _LEAK_SECONDS
    )
    if simulated.number >= 1000:  # A replacement starts clean.
        leaked = workload.leak_mib_per_second * ((now - simulated.started) % _LEAK_SECONDS)
    size = 1 if workload.budget else 0.85 + seed % 30 / 100
    pace = 14 / 60 if simulated.number == workload.cpu_bound_pod else 1
    fps = round((60 - seed % 2) * pace)
    stream = EncoderSession(
        codec="h264", width=2560, height=1440, fps=fps, latency_seconds=0.004 * _wave(seed, now)
    )
    return ProcessReading(
        pid=_pid(simulated),
        kinds=("graphics",) if workload.encoder else ("compute",),
        mig=mig,
        memory_used_bytes=round(workload.memory_mib * size + leaked) * MIB,
        utilization_ratio=workload.busy * pace * _wave(seed, now),
        encoder_utilization_ratio=workload.encoder * pace * (2 + _wave(seed + 1, now)) / 3,
        decoder_utilization_ratio=0,
        streams=(stream,) if workload.encoder else (),
    )


def _fit_to_device(processes: list[ProcessReading], capacity_bytes: int) -> list[ProcessReading]:
    """Scale the processes down to fit a device's time, encoder and VRAM. The largest gives up VRAM."""
    busy = max(sum(process.utilization_ratio or 0 for process in processes), 1)
    excess = (
        max(sum(process.memory_used_bytes or 0 for process in processes) - capacity_bytes, 0)
        if capacity_bytes > 0
        else 0
    )
    encoder = max(sum(process.encoder_utilization_ratio or 0 for process in processes), 1)
    largest = max(processes, key=lambda process: process.memory_used_bytes or 0, default=None)
    return [
        replace(
            process,
            utilization_ratio=(process.utilization_ratio or 0) / busy,
            encoder_utilization_ratio=(process.encoder_utilization_ratio or 0) / encoder,
            streams=tuple(replace(stream, fps=round(stream.fps / encoder)) for stream in process.streams),
            memory_used_bytes=max(
                (process.memory_used_bytes or 0) - (excess if process is largest else 0), 0
            ),
        )
        for process in processes
    ]


def _devices_used(simulated: SimulatedPod) -> list[tuple[int, int | None]]:
    """The GPU index and MIG instance of each device that a pod runs on. Without a slice, it uses GPU 0."""
    return list(dict.fromkeys((index, mig) for index, mig, _ in simulated.held)) or [(0, None)]


def _gpu_reading(
    machine: Machine, index: int, pods: Sequence[SimulatedPod], now: float, seconds: float
) -> GpuReading:
    model = machine.model
    processes = [
        _process(simulated, mig, now)
        for simulated in pods
        for gpu_index, mig in _devices_used(simulated)
        if gpu_index == index and not (simulated.pod.reserves_gpu or crash_loop(simulated.pod))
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
        for squeezed in _fit_to_device(
            [process for process in processes if process.mig == mig], (mib - 200) * MIB
        )
    ]
    busy = round(min(sum(process.utilization_ratio or 0 for process in processes), 1), 2)
    streams = [stream for process in processes for stream in process.streams]
    virtual: dict[str, Virtualization] = {"vgpu_guest": "vgpu_guest", "vgpu_host": "vgpu_host"}
    gpu = GpuReading(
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
        memory_used_bytes=sum(process.memory_used_bytes or 0 for process in processes) + 18 * MIB,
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
        return gpu
    return replace(
        gpu,
        encoder_utilization_ratio=round(
            min(sum(process.encoder_utilization_ratio or 0 for process in processes), 1), 2
        ),
        decoder_utilization_ratio=0,
        encoder_sessions=len(streams),
        encoder_fps=60 if streams else None,
        encoder_latency_seconds=max((stream.latency_seconds for stream in streams), default=None),
    )


def _apply_mode(gpu: GpuReading, machine: Machine) -> GpuReading:
    """Hide what the driver hides in this mode."""
    processes = gpu.processes or ()
    if not machine.model.memory_mib:
        return replace(
            gpu,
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
            utilization_ratio=gpu.utilization_ratio,
        )
        return replace(
            gpu,
            processes=(
                *(replace(process, kinds=("mps",), utilization_ratio=0) for process in processes),
                server,
            ),
        )
    if machine.mode == "vgpu_host":
        ids = manifests.devices(machine)[gpu.index, None]
        vgpus = tuple(
            Vgpu(
                uuid=name,
                profile="A10-12Q",
                memory_used_bytes=process.memory_used_bytes,
                memory_total_bytes=12288 * MIB,
                utilization_ratio=process.utilization_ratio,
                encoder_utilization_ratio=process.encoder_utilization_ratio,
                decoder_utilization_ratio=process.decoder_utilization_ratio,
                streams=process.streams,
            )
            for name, process in zip(ids, processes, strict=False)
        )
        return replace(gpu, vgpus=vgpus, processes=())
    if machine.mode != "mig":
        return gpu
    instances = tuple(
        MigInstance(
            id=mig,
            uuids=(manifests.mig_uuid(machine, gpu.index, mig),),
            profile=profile,
            memory_total_bytes=mib * MIB,
            memory_used_bytes=sum(
                process.memory_used_bytes or 0 for process in processes if process.mig == mig
            ),
            activity_ratio=round(
                sum(process.utilization_ratio or 0 for process in processes if process.mig == mig), 2
            ),
        )
        for mig, (profile, mib) in enumerate(machine.layout, 1)
    )
    without_utilization = tuple(
        replace(process, utilization_ratio=None, decoder_utilization_ratio=None) for process in processes
    )
    return replace(
        gpu,
        mig_enabled=True,
        instances=instances,
        utilization_ratio=None,
        engine_activity_ratio=None,
        sampled_seconds=None,
        processes=without_utilization,
    )


def read_machine(
    machine: Machine, node: Node, tenants: Sequence[SimulatedPod], now: float, seconds: float, xid_at: float
) -> NodeInputs:
    """Return what a simulated machine's sources report at `now`."""
    gpus = [
        _apply_mode(_gpu_reading(machine, index, tenants, now, seconds), machine)
        for index in range(machine.cards)
    ]
    if machine.xid and now >= xid_at:
        last = gpus[-1]
        if machine.has_lost(last.index):
            last = GpuReading(
                uuid=last.uuid, index=last.index, model=last.model, up=False, error="GPU is lost"
            )
        gpus[-1] = replace(last, xids=(Xid(code=machine.xid, count=1, first_seen=xid_at, last_seen=xid_at),))
    holdings = tuple(
        DeviceAssignment(
            namespace=simulated.pod.namespace,
            pod=simulated.pod.name,
            container="main",
            resource=DRA_DRIVER if machine.mode == "dra" else manifests.resource_of(machine, held[1]),
            device_id=held[2],
        )
        for simulated in tenants
        for held in simulated.held
        if machine.mode != "gpushare" and not simulated.workload.fraction
    )
    owners = {
        _pid(simulated): ProcessOwner(
            name="Xwayland" if simulated.workload.encoder else "python3",
            pod_uid=simulated.pod.uid,
            container_id=manifests.container_id(simulated.pod.uid),
        )
        for simulated in tenants
    }
    return NodeInputs(
        nvml=gpus,
        allocation=KubeletAllocation(holdings=holdings, allocatable=manifests.offered(machine)),
        owners=_HOST_PROCESSES | owners,
        pods=[simulated.pod for simulated in tenants],
        node=node,
    )
