"""The raw readings of a node's sources, before attribution. `None` is unknown; 0 is a measurement."""

from typing import Literal

from gputop.model.base import Record
from gputop.model.ranges import (
    Bytes,
    Celsius,
    Count,
    GpuIndex,
    NonNegativeFloat,
    NonNegativeInt,
    UnitRatio,
    UnixTime,
)
from gputop.model.recovery import RecoveryAction
from gputop.model.xids import XidClass

ProcessKind = Literal["compute", "graphics", "mps"]
Virtualization = Literal["none", "passthrough", "vgpu_guest", "vgpu_host"]
Throttle = Literal["power_cap", "hw_slowdown", "sw_thermal", "hw_thermal", "power_brake"]

THROTTLE_BITS: dict[Throttle, int] = {
    "power_cap": 0x4,
    "hw_slowdown": 0x8,
    "sw_thermal": 0x20,
    "hw_thermal": 0x40,
    "power_brake": 0x80,
}
"""The driver's clock event bits that mean trouble. Others, such as idle, are set on a healthy GPU."""


def throttles_in(bits: int) -> tuple[Throttle, ...]:
    """Return the throttle reasons that are set in the driver's clock event bitmask."""
    return tuple(name for name, bit in THROTTLE_BITS.items() if bits & bit)


class EncoderSession(Record, frozen=True, kw_only=True):
    """An open NVENC or screen-capture session. It reads 0 fps in a second without a frame."""

    kind: Literal["encoder", "capture"] = "encoder"
    codec: str = ""
    width: NonNegativeInt = 0
    height: NonNegativeInt = 0
    fps: NonNegativeFloat = 0
    latency_seconds: NonNegativeFloat = 0


class ProcessReading(Record, frozen=True, kw_only=True):
    """One process on one GPU or MIG instance, merged from all of the driver's lists that name it.

    The ratios are means over the GPU's `sampled_seconds`. For each engine, they add up to 1 at most.
    """

    pid: NonNegativeInt
    kinds: tuple[ProcessKind, ...] = ()
    mig: Count | None = None
    memory_used_bytes: Bytes | None = None
    utilization_ratio: UnitRatio | None = None
    encoder_utilization_ratio: UnitRatio | None = None
    decoder_utilization_ratio: UnitRatio | None = None
    streams: tuple[EncoderSession, ...] = ()


class MigInstance(Record, frozen=True, kw_only=True):
    """A MIG GPU instance. Its compute instances share its memory, and each has a UUID of its own."""

    id: Count
    uuids: tuple[str, ...] = ()
    profile: str = ""
    memory_used_bytes: Bytes | None = None
    memory_total_bytes: Bytes | None = None
    activity_ratio: UnitRatio | None = None


class Vgpu(Record, frozen=True, kw_only=True):
    """A virtual machine's share of a GPU, as the host sees it."""

    uuid: str
    profile: str = ""
    memory_used_bytes: Bytes | None = None
    memory_total_bytes: Bytes | None = None
    iommu_group: str = ""
    utilization_ratio: UnitRatio | None = None
    """Of the whole physical GPU, like the other two ratios."""
    encoder_utilization_ratio: UnitRatio | None = None
    decoder_utilization_ratio: UnitRatio | None = None
    streams: tuple[EncoderSession, ...] = ()

    @property
    def device_ids(self) -> tuple[str, ...]:
        """The kubelet's ID for it under NVIDIA's sandbox device plugin, and under KubeVirt's own."""
        return (self.uuid, self.iommu_group) if self.iommu_group else (self.uuid,)


class Xid(Record, frozen=True, kw_only=True):
    """An XID error from the driver.

    The times are Unix seconds. They are unknown if the only evidence is DCGM's last XID code.
    """

    code: NonNegativeInt
    kind: XidClass = "warning"
    """Set during attribution, since the settings can change it."""
    count: NonNegativeInt | None = None
    first_seen: UnixTime | None = None
    last_seen: UnixTime | None = None
    migs: tuple[Count, ...] = ()
    """The MIG instances that it came from. Empty if it concerns the whole GPU, or the feed does not say."""
    pods: tuple[str, ...] = ()
    """The `namespace/name` of the pods that it concerned at `last_seen`. Empty if the feed does not say."""

    def concerns(self, mig: int | None) -> bool:
        """Whether it concerns the pods on a MIG instance. A hardware fault concerns the whole GPU."""
        return not self.migs or mig is None or mig in self.migs or self.kind == "hardware"


class GpuFacts(Record, frozen=True, kw_only=True):
    """The properties and metrics of a whole physical GPU."""

    uuid: str
    index: GpuIndex = 0
    minor: NonNegativeInt | None = None
    model: str = ""
    driver: str = ""
    up: bool = True
    """False for a GPU that is lost; it then has no metrics."""
    error: str = ""
    """Why the GPU is lost, or what kept part of it from being read."""
    geforce: bool | None = None
    has_encoder: bool | None = None
    virtualization: Virtualization | None = None
    unified_memory: bool = False
    mig_enabled: bool = False
    persistence_mode: bool | None = None
    compute_mode: Literal["default", "prohibited", "exclusive"] | None = None
    utilization_ratio: UnitRatio | None = None
    memory_used_bytes: Bytes | None = None
    """Excludes reserved memory."""
    memory_total_bytes: Bytes | None = None
    memory_reserved_bytes: Bytes | None = None
    memory_activity_ratio: UnitRatio | None = None
    """Share of time that memory was read or written; not how full it is."""
    encoder_utilization_ratio: UnitRatio | None = None
    decoder_utilization_ratio: UnitRatio | None = None
    encoder_sessions: Count | None = None
    encoder_fps: NonNegativeFloat | None = None
    encoder_latency_seconds: NonNegativeFloat | None = None
    temperature_celsius: Celsius | None = None
    memory_temperature_celsius: Celsius | None = None
    power_watts: NonNegativeFloat | None = None
    power_limit_watts: NonNegativeFloat | None = None
    energy_joules: NonNegativeFloat | None = None
    """The driver's own counter, which starts again when the driver is loaded."""
    sm_clock_hertz: NonNegativeFloat | None = None
    throttles: tuple[Throttle, ...] | None = None
    ecc_corrected_errors: NonNegativeInt | None = None
    ecc_uncorrected_errors: NonNegativeInt | None = None
    remap_pending: bool | None = None
    remap_failed: bool | None = None
    recovery_action: RecoveryAction | None = None
    """What the driver asks for after a fault. Drivers before 570 do not say."""
    engine_activity_ratio: UnitRatio | None = None
    sm_activity_ratio: UnitRatio | None = None
    tensor_activity_ratio: UnitRatio | None = None
    dram_activity_ratio: UnitRatio | None = None
    instances: tuple[MigInstance, ...] = ()
    vgpus: tuple[Vgpu, ...] = ()
    xids: tuple[Xid, ...] = ()

    @property
    def memory_usable_bytes(self) -> int | None:
        """The total VRAM less reserved memory."""
        if not self.memory_total_bytes:
            return None
        return max(self.memory_total_bytes - (self.memory_reserved_bytes or 0), 0) or None

    @property
    def fill_ratio(self) -> float | None:
        """The share of the usable VRAM that is in use."""
        usable = self.memory_usable_bytes
        return None if usable is None or self.memory_used_bytes is None else self.memory_used_bytes / usable


class DcgmPodUsage(Record, frozen=True, kw_only=True):
    """A pod that dcgm-exporter's labels place on a GPU. Its usage is set only if measured per pod."""

    namespace: str
    name: str
    uid: str = ""
    container: str = ""
    mig: int | None = None
    slices: tuple[int, ...] = ()
    memory_used_bytes: int | None = None
    utilization_ratio: float | None = None


class GpuReading(GpuFacts, frozen=True, kw_only=True):
    """A GPU as NVML or DCGM reports it. From NVML, `xids` has only those since the previous reading."""

    processes: tuple[ProcessReading, ...] | None = None
    """None where the source has no process list."""
    sampled_seconds: float | None = None
    """The time that the processes' ratios cover; None where the driver gives no per-process usage."""
    streams_known: bool = False
    """Whether the driver listed encoder sessions, so that a process without one is not streaming."""
    unlisted_pids: int = 0
    """PIDs in utilisation samples or sessions that no process list names: a sign of a PID namespace."""
    claims: tuple[DcgmPodUsage, ...] = ()


class DcgmReading(Record, frozen=True, kw_only=True):
    """One node's part of dcgm-exporter's /metrics output."""

    host: str = ""
    cards: tuple[GpuReading, ...] = ()
    skipped_lines: int = 0
    blank_values: int = 0
    only_allocated: bool = False
    """Every series is for a pod's slice. With KUBERNETES_VIRTUAL_GPUS, some versions omit the other GPUs."""


class ProcessOwner(Record, frozen=True, kw_only=True):
    """The name, pod and container of a process, from /proc. A process outside any pod has neither ID."""

    name: str = ""
    """The kernel's short name, never the command line."""
    pod_uid: str | None = None
    container_id: str | None = None


class DeviceAssignment(Record, frozen=True, kw_only=True):
    """A device that the kubelet gave to a container."""

    namespace: str
    pod: str
    container: str
    resource: str
    """The extended resource, or the driver of a DRA ResourceClaim."""
    device_id: str
    """The device plugin's ID, or the name of a DRA device."""


class KubeletAllocation(Record, frozen=True, kw_only=True):
    """The kubelet's view of the GPUs of its node."""

    holdings: tuple[DeviceAssignment, ...] = ()
    allocatable: dict[str, tuple[str, ...]] | None = None
    """Healthy device IDs by resource name; None where the kubelet does not say."""
