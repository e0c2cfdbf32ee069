"""The ledger's result for one node, and the cluster role's: what `/snapshot` serves."""

from typing import Literal

from msgspec.structs import force_setattr

from gputop.model.base import Record
from gputop.model.ranges import (
    Age,
    Bytes,
    Count,
    FractionalBytes,
    Interval,
    NonNegativeFloat,
    NonNegativeInt,
    UnitRatio,
    UnixTime,
)
from gputop.model.readings import GpuFacts, ProcessReading
from gputop.model.sharing.modes import SharingMode

SNAPSHOT_VERSION = 1

TargetName = Literal["utilization", "sessions", "oom", "scheduling"]
TargetState = Literal["met", "missed", "unknown"]
Activity = Literal["active", "idle", "unknown"]
ACTIVITIES: tuple[Activity, ...] = ("active", "idle", "unknown")
SLICE_STATES = ("free", "idle", "active", "unknown", "unhealthy")


class Offender(Record, frozen=True, kw_only=True):
    subject: str
    detail: str
    node: str = ""


class Verdict(Record, frozen=True, kw_only=True):
    name: str
    state: TargetState = "unknown"
    value: NonNegativeFloat | None = None
    min: NonNegativeFloat | None = None
    max: NonNegativeFloat | None = None
    window_seconds: NonNegativeFloat = 0
    covered_seconds: NonNegativeFloat = 0
    summary: str = ""
    """The value in a few words, for the header."""
    detail: str = ""
    offenders: tuple[Offender, ...] = ()


class ProcessUse(ProcessReading, frozen=True, kw_only=True):
    name: str = ""
    container: str = ""


class SliceUse(Record, frozen=True, kw_only=True):
    """A held slice. The driver knows nothing of slices, so a container's use is split evenly over its own."""

    number: Count
    container: str = ""
    memory_used_bytes: FractionalBytes | None = None
    utilization_ratio: UnitRatio | None = None


class PodUse(Record, frozen=True, kw_only=True):
    """One pod on one card or MIG instance."""

    namespace: str
    name: str
    uid: str | None = None
    mig: Count | None = None
    slices: tuple[Count, ...] = ()
    """Replica numbers; empty on a whole card, and where the feed does not give them."""
    device_ids: tuple[str, ...] = ()
    slice_count: Count | None = None
    """Slices held here. 0 for a pod that uses the card without holding one."""
    unhealthy_slices: Count = 0
    allowed: bool = False
    """The settings let this pod use a card without a slice."""
    memory_used_bytes: Bytes | None = None
    memory_growth_bytes_per_second: NonNegativeFloat | None = None
    memory_budget_bytes: Bytes | None = None
    budget_kind: Literal["explicit", "fair_share"] | None = None
    utilization_ratio: UnitRatio | None = None
    encoder_utilization_ratio: UnitRatio | None = None
    decoder_utilization_ratio: UnitRatio | None = None
    encoder_sessions: Count | None = None
    encoder_fps: NonNegativeFloat | None = None
    encoder_latency_seconds: NonNegativeFloat | None = None
    streaming: bool | None = None
    """None where the feed cannot tell. Anything that evicts must take that as a yes."""
    state: Activity = "unknown"
    quiet_seconds: NonNegativeFloat | None = None
    """How long it has been seen neither busy nor streaming, without a gap."""
    workload_kind: str = ""
    workload: str = ""
    labels: dict[str, str] = {}
    slice_use: tuple[SliceUse, ...] = ()
    processes: tuple[ProcessUse, ...] = ()

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def holds_slice(self) -> bool:
        return self.slice_count != 0

    @property
    def may_stream(self) -> bool:
        return self.streaming is not False

    @property
    def largest_process_bytes(self) -> int | None:
        """All of the pod's memory, unless each of its processes is measured."""
        sizes = [one.memory_used_bytes for one in self.processes if one.memory_used_bytes is not None]
        return max(sizes) if sizes and len(sizes) == len(self.processes) else self.memory_used_bytes

    @property
    def over_budget_bytes(self) -> int:
        if self.memory_used_bytes is None or self.memory_budget_bytes is None:
            return 0
        return max(self.memory_used_bytes - self.memory_budget_bytes, 0)


class Gpu(GpuFacts, frozen=True, kw_only=True):
    """A physical card with its accounts: used memory is its pods' plus the host's plus the unattributed."""

    sharing: SharingMode = SharingMode.UNKNOWN
    silent: bool = False
    """No source reports on the card, yet it is not known to be lost. Its index is -1 if none ever did."""
    replicas: Count | None = None
    slices: dict[str, Count] = {}
    """Counts by `SLICE_STATES`, which add up to `replicas`. Empty where that is unknown."""
    sessions: Count | None = None
    """Pods that hold a slice. None where `pods` may not have them all."""
    pods: tuple[PodUse, ...] = ()
    host_memory_bytes: Bytes | None = None
    unattributed_memory_bytes: Bytes | None = None
    host_processes: tuple[ProcessUse, ...] = ()
    unattributed_processes: tuple[ProcessUse, ...] = ()
    blind: bool | None = None
    """The card is in use, and the driver shows none of its processes. None without NVML."""
    suspect: str = ""
    """Why no work should be sent to this card."""
    seconds_to_full: NonNegativeFloat | None = None
    nearly_full_seconds: NonNegativeFloat | None = None
    """How long fill has stayed above `thresholds.memory_full`."""
    saturated_seconds: NonNegativeFloat | None = None
    """How long utilisation has stayed above `thresholds.saturated`."""
    encoder_mean_ratio: UnitRatio | None = None
    """Over the utilisation target's window."""
    targets: tuple[Verdict, ...] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.sharing, SharingMode):
            force_setattr(self, "sharing", SharingMode(self.sharing))

    @property
    def title(self) -> str:
        return f"GPU {self.index}" if self.index >= 0 else self.uuid[:12]

    @property
    def shared(self) -> bool:
        return self.sharing.traits.is_shared or (self.sharing is SharingMode.DRA and (self.sessions or 0) > 1)

    @property
    def mps_part_bytes(self) -> int | None:
        """What the plugin's MPS daemon allows a process here, however many slices its pod holds."""
        return self.memory_total_bytes // self.replicas if self.memory_total_bytes and self.replicas else None

    @property
    def partitioned(self) -> bool:
        """Its memory is cut into fixed parts, so how full the whole is tells of nobody's trouble."""
        return self.mig_enabled or self.sharing.traits.for_vms

    @property
    def may_fill(self) -> bool:
        """Filling it takes nothing from another holder. Most frameworks do so on purpose."""
        sole = self.sharing.traits.allocates_whole_gpus and [pod.holds_slice for pod in self.pods] == [True]
        return self.partitioned or sole

    def fill_around(self, mig: int | None) -> float | None:
        """How full a MIG instance is; with None, the card."""
        if mig is None:
            return self.fill_ratio
        one = next((one for one in self.instances if one.id == mig), None)
        if one is None or one.memory_used_bytes is None or not one.memory_total_bytes:
            return None
        return one.memory_used_bytes / one.memory_total_bytes

    def target(self, name: TargetName) -> Verdict | None:
        return next((verdict for verdict in self.targets if verdict.name == name), None)

    @property
    def fastest_grower(self) -> PodUse | None:
        growing = [pod for pod in self.pods if pod.memory_growth_bytes_per_second]
        return max(growing, key=lambda pod: pod.memory_growth_bytes_per_second or 0, default=None)


class SourceState(Record, frozen=True, kw_only=True):
    name: str
    """`nvml`, `dcgm`, `kubelet` or `kubernetes`."""
    up: bool
    error: str = ""
    last_success: UnixTime | None = None
    duration_seconds: NonNegativeFloat | None = None


class Problem(Record, frozen=True, kw_only=True):
    """Something that the ledger noticed about its own inputs."""

    kind: str
    """`blind`, `disagreement`, `empty_page`, `skipped_lines`, `bad_budget`, `unknown_id` or `released`."""
    message: str


BLIND = Problem(
    kind="blind",
    message="A card is in use but none of its processes can be seen, so use per pod is unknown. "
    "Run the exporter with hostPID: true, and on the host's /proc.",
)


class Snapshot(Record, frozen=True, kw_only=True):
    version: NonNegativeInt = SNAPSHOT_VERSION
    role: str = "node"
    age_seconds: Age = 0
    interval_seconds: Interval = 2
    exporter_version: str = ""
    demo: bool = False
    sources: tuple[SourceState, ...] = ()


class NodeSnapshot(Snapshot, frozen=True, kw_only=True):
    node: str
    node_uid: str = ""
    pod_uids: tuple[str, ...] = ()
    """Those on dcgm-exporter's page. With `node_uid`, they tell which cluster the readings are from."""
    gpus: tuple[Gpu, ...] = ()
    encoder_session_limit: Count | None = None
    """The NVENC cap over all of the machine's GeForce cards together."""
    thresholds: dict[str, NonNegativeFloat] = {}
    """The exporter's `thresholds` settings, so that the screen and the alerts agree."""
    problems: tuple[Problem, ...] = ()


class OomKill(Record, frozen=True, kw_only=True):
    namespace: str
    pod: str
    container: str = ""
    node: str = ""
    at: UnixTime


class ClusterSnapshot(Snapshot, frozen=True, kw_only=True):
    role: str = "cluster"
    targets: tuple[Verdict, ...] = ()
    oom_kills: tuple[OomKill, ...] = ()
    node_uids: tuple[str, ...] = ()
    """A few, to tell which cluster this is."""
