"""The state of the fleet at one moment, which the TUI, `status`, the planners and the advice all read."""

from collections.abc import Iterator
from functools import cached_property
from typing import Literal, NamedTuple

import msgspec
from msgspec.structs import force_setattr

from gputop.model.alerts import Alert
from gputop.model.base import Record
from gputop.model.feed_capabilities import FeedCapabilities, assumed_capabilities
from gputop.model.inventory import (
    Inventory,
    SliceCount,
    count_slices,
    offers_gpus,
    read_inventory,
    total_slices,
)
from gputop.model.k8s.free_names import freely_named_gpus, with_gpu_names
from gputop.model.k8s.objects import Node, Pod
from gputop.model.k8s.pod_metrics import PodLoad
from gputop.model.sharing.dra import shows_dra
from gputop.model.sharing.kai import shows_kai
from gputop.model.sharing.mode_table import SharingMode
from gputop.model.snapshot import Gpu, NodeSnapshot, PodUse, TargetName, Verdict
from gputop.util.time_windows import known_mean, known_sum

EventKind = Literal["xid", "oom", "vram", "full", "saturation", "alert", "action"]


class FleetEvent(Record, frozen=True, kw_only=True):
    """Something that happened in the fleet."""

    at: float | None
    """Unix seconds; unknown for DCGM's last XID."""
    kind: EventKind
    """`oom` and `vram` are kills. `full` and `saturation` are a GPU's VRAM and its compute."""
    subject: str
    message: str
    node: str = ""
    card: str = ""
    """The GPU's UUID."""
    serious: bool = False
    name: str = ""
    """The XID's code, the container that was killed, the alert's name, or the action, such as `Evicted`."""
    pod: str = ""
    """The `namespace/name` of the pod that it is about, if it is about one."""
    pods: tuple[str, ...] = ()
    """The pods that were on its GPU at the time, or on its node if it has no GPU."""
    pods_complete: bool = False
    """False if there is no reading from the time. `pods` then lacks those that had gone by the next one."""
    by: str | None = None
    """Who made an action."""
    repeated_until: float | None = None
    """When it last happened, if it went on happening with pauses of under ten minutes."""

    @property
    def is_kill(self) -> bool:
        """True for an OOM kill or a VRAM kill, whose subject is the pod's `namespace/name`."""
        return self.kind in ("oom", "vram")


class GpuLoad(Record, frozen=True, kw_only=True):
    """The combined load of several GPUs, each counted once."""

    utilization_ratio: float | None = None
    memory_used_bytes: float | None = None
    memory_usable_bytes: float | None = None
    encoder_utilization_ratio: float | None = None
    encoder_sessions: float | None = None
    temperature_celsius: float | None = None
    power_watts: float | None = None

    @property
    def fill_ratio(self) -> float | None:
        if self.memory_used_bytes is None or not self.memory_usable_bytes:
            return None
        return self.memory_used_bytes / self.memory_usable_bytes


def load_of(gpus: tuple[Gpu, ...]) -> GpuLoad:
    """Combine GPUs' readings: utilisation is the mean, temperature the highest, and the rest are sums."""
    with_memory = [gpu for gpu in gpus if gpu.fill_ratio is not None]
    temperatures = [gpu.temperature_celsius for gpu in gpus if gpu.temperature_celsius is not None]
    return GpuLoad(
        utilization_ratio=known_mean(gpu.utilization_ratio for gpu in gpus),
        memory_used_bytes=known_sum(gpu.memory_used_bytes for gpu in with_memory or gpus),
        memory_usable_bytes=known_sum(gpu.memory_usable_bytes for gpu in with_memory),
        encoder_utilization_ratio=known_mean(gpu.encoder_utilization_ratio for gpu in gpus),
        encoder_sessions=known_sum(gpu.encoder_sessions for gpu in gpus),
        temperature_celsius=max(temperatures, default=None),
        power_watts=known_sum(gpu.power_watts for gpu in gpus),
    )


class Utilization(NamedTuple):
    """One GPU's contribution to the fleet's utilisation target.

    A large fleet is judged every second, so each `NodeView` caches these.
    """

    mean: float
    least: float | None
    """The target's minimum for this GPU's model."""
    covered_seconds: float
    encoder: float | None
    mig: bool
    node: str
    gpu: Gpu
    verdict: Verdict


class RebuiltNode(NamedTuple):
    """What the cluster exporter's series say of a node, in place of the labels and pods that they lack."""

    inventory: Inventory
    resources: dict[str, SliceCount]


class NodeView(msgspec.Struct, frozen=True, kw_only=True, dict=True, eq=False):
    """A node's Kubernetes objects, joined with its GPU readings.

    Either may be missing. The view is replaced when either changes.
    """

    name: str
    node: Node | None = None
    pods: tuple[Pod, ...] = ()
    """Every pod that is bound to the node and can be seen, finished ones too."""
    pods_complete: bool = True
    snapshot: NodeSnapshot | None = None
    """The last one read, however old. Base decisions on `gpus`, which is empty once it is stale."""
    feed: str = ""
    """The name of the snapshot's feed, for display. Base decisions on `capabilities`."""
    declared_capabilities: FeedCapabilities | None = None
    read_at: float | None = None
    """When the GPUs were read, on the clock of `Fleet.monotonic`."""
    stale: bool = False
    foreign: bool = False
    """The readings seem to come from another cluster. No action may be based on them."""
    error: str = ""
    """Why the feed has nothing, or nothing new, for this node."""
    rebuilt: RebuiltNode | None = None
    """Set if `node` and `pods` were rebuilt from metrics, and so have only a few of their fields."""

    def __post_init__(self) -> None:
        if self.node and (names := freely_named_gpus(self.node)):
            force_setattr(self, "pods", tuple(with_gpu_names(pod, names) for pod in self.pods))

    @property
    def capabilities(self) -> FeedCapabilities:
        """What the node's readings can tell."""
        return self.declared_capabilities or assumed_capabilities(self.feed)

    @property
    def gpus(self) -> tuple[Gpu, ...]:
        """The GPUs with current readings, in index order."""
        return () if self.stale or self.foreign else self.last_gpus

    @property
    def last_gpus(self) -> tuple[Gpu, ...]:
        """The GPUs of the last snapshot, even if it is stale or from another cluster."""
        return self.snapshot.gpus if self.snapshot else ()

    @cached_property
    def last_load(self) -> GpuLoad:
        return load_of(self.last_gpus)

    @cached_property
    def utilizations(self) -> list[Utilization]:
        return [
            Utilization(
                verdict.value,
                verdict.min,
                verdict.covered_seconds,
                gpu.encoder_mean_ratio,
                gpu.mig_enabled,
                self.name,
                gpu,
                verdict,
            )
            for gpu in self.gpus
            if (verdict := gpu.target("utilization")) and verdict.value is not None
        ]

    @cached_property
    def session_verdicts(self) -> list[tuple[Verdict, str, Gpu | None]]:
        """The sessions verdict, node name and reading of each shared GPU."""
        return [(verdict, self.name, gpu) for gpu in self.gpus if (verdict := gpu.target("sessions"))]

    def reuse(self, earlier: "NodeView") -> None:
        """Take over an earlier view's cached values that depend only on an unchanged Node."""
        if earlier.node is self.node and not (earlier.rebuilt or self.rebuilt):
            cached = vars(earlier)
            vars(self).update({name: cached[name] for name in ("inventory", "_has_plugin") if name in cached})

    def warm_up(self) -> None:
        """Compute the cached values that every pass over the fleet reads."""
        _ = self.utilizations, self.session_verdicts, self.inventory

    @property
    def labels(self) -> dict[str, str]:
        return self.node.metadata.labels if self.node else {}

    @property
    def schedulable(self) -> bool | None:
        return None if self.node is None else not self.node.spec.unschedulable

    @cached_property
    def inventory(self) -> Inventory:
        if self.rebuilt:
            return self.rebuilt.inventory
        return read_inventory(self.node) if self.node else Inventory()

    @cached_property
    def gpu_pods(self) -> tuple[Pod, ...]:
        """The pods that the scheduler counts against this node's GPUs."""
        return tuple(pod for pod in self.pods if self.allocates_gpu_to(pod))

    def allocates_gpu_to(self, pod: Pod) -> bool:
        """True if the pod is unfinished and requests or claims a GPU on this node.

        If a device plugin manages the GPUs, a ResourceClaim is taken to be for another kind of device, unless
        a reading shows that the pod holds a slice.
        """
        if pod.finished or not pod.wants_gpu:
            return False
        if pod.gpu_requests or pod.gpu_fraction or not self._has_plugin:
            return True
        return any(use.holds_slice for _, use in self.uses_of(pod))

    @cached_property
    def resources(self) -> dict[str, SliceCount]:
        """The slice counts by resource name."""
        if self.rebuilt:
            return self.rebuilt.resources
        return count_slices(self.node, self.gpu_pods if self.pods_complete else None) if self.node else {}

    @cached_property
    def slices(self) -> SliceCount | None:
        """The node's slices as the scheduler counts them, or as the kubelet does without a Node object.

        None on a DRA node, which has no slices.
        """
        if self.node is not None:
            total = total_slices(self.resources.values())
            return None if not total.used and self.has_dra else total
        counts = [
            SliceCount(
                capacity=gpu.replicas,
                allocatable=gpu.replicas - gpu.slices["unhealthy"],
                used=None if gpu.sessions is None else sum(pod.slice_count or 0 for pod in gpu.pods),
                free=None if gpu.sessions is None else gpu.slices["free"],
            )
            for gpu in self.last_gpus
            if gpu.replicas and {"free", "unhealthy"} <= gpu.slices.keys()
        ]
        return total_slices(counts) if counts else None

    @cached_property
    def _has_plugin(self) -> bool:
        return self.node is not None and offers_gpus(self.node)

    @cached_property
    def has_dra(self) -> bool:
        """True if DRA, and no device plugin, allocates the node's GPUs."""
        return not self._has_plugin and (
            any(gpu.sharing is SharingMode.DRA for gpu in self.last_gpus) or any(map(shows_dra, self.pods))
        )

    @cached_property
    def has_fractions(self) -> bool:
        """True if KAI or Run:ai shares one of the node's GPUs now."""
        return any(gpu.sharing is SharingMode.KAI for gpu in self.gpus) or any(map(shows_kai, self.pods))

    @property
    def gpu_memory_bytes(self) -> int | None:
        """The VRAM of one GPU: by the Node object, or else the least that was read."""
        totals = (gpu.memory_total_bytes for gpu in self.last_gpus if gpu.memory_total_bytes)
        return self.inventory.memory_total_bytes or min(totals, default=None)

    @property
    def sharing(self) -> SharingMode:
        """The node's sharing mode: KAI or DRA if its pods show that, else what the Node object says."""
        if self.has_fractions:
            return SharingMode.KAI
        return SharingMode.DRA if self.has_dra else self.inventory.sharing

    def uses_of(self, pod: Pod) -> list[tuple[Gpu, PodUse]]:
        """Return the pod's current usage, as one pair for each GPU that it is on."""
        return [(gpu, use) for gpu in self.gpus for use in gpu.pods if is_use_of(use, pod)]


def driver_of(view: NodeView) -> str:
    """Return the node's driver version, or an empty string if it is unknown."""
    labels = view.labels
    parts = (labels.get(f"nvidia.com/cuda.driver.{part}") for part in ("major", "minor", "rev"))
    labelled = labels.get("nvidia.com/cuda.driver-version.full") or ".".join(filter(None, parts))
    return next((gpu.driver for gpu in view.gpus if gpu.driver), labelled)


def is_use_of(use: PodUse, pod: Pod) -> bool:
    """True if a usage record belongs to the pod: by UID if it has one, or else by namespace and name."""
    return use.uid == pod.uid if use.uid else (use.namespace, use.name) == (pod.namespace, pod.name)


class PendingPod(Record, frozen=True, kw_only=True):
    """A GPU pod that has not been scheduled to a node yet."""

    namespace: str
    name: str
    uid: str
    waiting_seconds: int | None
    reason: str
    requests: dict[str, int] = {}
    fraction: str = ""
    """What it asks of KAI or Run:ai instead of `requests`, such as `0.5 of a GPU`."""
    gated: bool = False
    """Blocked by a scheduling gate, such as a queue's. That wait does not count as scheduling latency."""

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"


PastSource = Literal["prometheus", "recording", "demo"]
PAST_SOURCE_NAMES: dict[PastSource, str] = {
    "prometheus": "Prometheus",
    "recording": "a recording",
    "demo": "the simulated past",
}


class Fleet(msgspec.Struct, frozen=True, kw_only=True, dict=True, eq=False):
    """All the nodes with their pods and GPU readings, and the target verdicts, at one moment."""

    now: float = 0
    """Unix seconds."""
    monotonic: float = 0
    context: str = ""
    """Empty without a cluster."""
    demo: bool = False
    feed: str = ""
    """Such as `exporters 12/12`."""
    loading: bool = False
    progress: str = ""
    """How far the loading has come."""
    connected: bool = True
    """False while the API server cannot be reached; the nodes and pods are then the last ones seen."""
    pods_complete: bool = True
    """Whether pods of every namespace can be seen."""
    nodes: tuple[NodeView, ...] = ()
    """GPU nodes, by name."""
    other_nodes: tuple[NodeView, ...] = ()
    """The cluster's other nodes, where evicted pods without a GPU can be scheduled."""
    unbound: tuple[Pod, ...] = ()
    """Every pod without a node."""
    pending: tuple[PendingPod, ...] = ()
    """The GPU pods among those, longest wait first."""
    targets: tuple[Verdict, ...] = ()
    events: tuple[FleetEvent, ...] = ()
    """Newest first."""
    notices: tuple[str, ...] = ()
    """What is missing or wrong in the sources, a sentence each."""
    alerts: tuple[Alert, ...] | None = None
    """The firing alerts, worst first. None if they are unknown."""
    alerts_error: str = ""
    """Why the alerts are unknown, and how to get them."""
    pod_loads: dict[str, PodLoad] = {}
    """CPU and RAM use by `namespace/name`, for the pods that the metrics API was asked about."""
    past: PastSource | None = None
    """Where this moment was read from, if it is not the present."""

    def __repr__(self) -> str:
        # `asyncio.run` formats its coroutine's result, which for a large fleet would take gigabytes.
        return f"<Fleet of {len(self.nodes)} GPU nodes at {self.now}>"

    @cached_property
    def by_name(self) -> dict[str, NodeView]:
        """Every node, with or without a GPU."""
        return {view.name: view for view in (*self.nodes, *self.other_nodes)}

    def all_pods(self) -> Iterator[Pod]:
        for view in self.by_name.values():
            yield from view.pods
        yield from self.unbound

    def age_of(self, view: NodeView) -> float | None:
        """The age of a node's reading in seconds, or None if it has none."""
        return None if view.read_at is None else max(self.monotonic - view.read_at, 0)

    @cached_property
    def age_seconds(self) -> float | None:
        """The age of the oldest current reading; when all are stale, of the newest."""
        current = [view.read_at for view in self.nodes if view.read_at is not None and not view.stale]
        all_times = (view.read_at for view in self.nodes if view.read_at is not None)
        read_at = min(current) if current else max(all_times, default=None)
        return None if read_at is None else max(self.monotonic - read_at, 0)

    def target(self, name: TargetName) -> Verdict:
        return next((verdict for verdict in self.targets if verdict.name == name), Verdict(name=name))
