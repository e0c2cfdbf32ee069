"""Short notes on the problems and state of a node, a GPU or a pod, for the TUI and `status`."""

from collections.abc import Iterator
from statistics import median
from typing import Literal, NamedTuple

from gputop.model.fleet import NodeView
from gputop.model.hardware import short_model
from gputop.model.inventory import driver_changing, unknown_gpu_resources
from gputop.model.k8s.cordon import cordon_note
from gputop.model.k8s.crashes import crash_loop
from gputop.model.k8s.objects import Pod
from gputop.model.k8s.pod_spec import VISIBLE_DEVICES
from gputop.model.operator_state import failed_changes, turned_off_by
from gputop.model.recovery import recovery_for
from gputop.model.settings import Thresholds
from gputop.model.severity import Severity, rank
from gputop.model.snapshot import Gpu, PodUse
from gputop.model.xids import xid_meaning
from gputop.util.text import name_list, plural
from gputop.util.units import DASH, MIB, format_bytes, format_duration, percent

FAR_BELOW = 0.6
"""A frame rate is far below another if it is under this share of it."""
LOWEST_STANDARD_FPS = 23
"""Streams are set to 24, 25, 30 or more frames a second, so a rate above this may well be intended."""
SOON_SECONDS = 3600
NO_DEVICES = ("", "void", "none")
"""The values of NVIDIA_VISIBLE_DEVICES that give a container no GPU."""
_GPU_TOOLS = ("nvidia-", "gpu-feature-discovery", "dcgm", "gputop", "hami-", "volcano-", "gpushare-")


class Note(NamedTuple):
    """A few words about a node, a GPU or a pod, with a severity."""

    severity: Severity
    text: str
    subject: Literal["node", "part"] = "part"
    """`node` for a note on the node itself, and `part` for one that comes from a GPU or a pod."""


def worst_first(notes: Iterator[Note]) -> list[Note]:
    return sorted(notes, key=lambda note: rank(note.severity))


def threshold_for(view: NodeView, name: str, own: Thresholds) -> float:
    """Return the threshold called `name`: the node exporter's if it has one, or else the local setting.

    Preferring the exporter's keeps the TUI and the alerts in agreement.
    """
    from_exporter = view.snapshot.thresholds if view.snapshot else {}
    return from_exporter[name] if name in from_exporter else float(getattr(own, name))


def node_state(view: NodeView) -> str:
    """The node's Ready condition and whether it is cordoned, such as `NotReady,Cordoned`."""
    node = view.node
    if node is None:
        return DASH
    if not node.ready:
        return "NotReady,Cordoned" if node.spec.unschedulable else "NotReady"
    return "Cordoned" if node.spec.unschedulable else "Ready"


def gpu_models(view: NodeView) -> str:
    """The count and model of a node's GPUs, such as `2×A10`, from its readings or else its labels."""
    models = {short_model(gpu.model or view.inventory.model) for gpu in view.last_gpus}
    if view.last_gpus:
        known = models - {""}  # A lost GPU may have no model.
        return f"{len(view.last_gpus)}×{'mixed' if len(known) > 1 else next(iter(known), 'GPU')}"
    gpu_count, model = view.inventory.cards, short_model(view.inventory.model)
    if gpu_count:
        return f"{gpu_count}×{model or 'GPU'}"
    return f"?×{model}" if model else DASH


def can_reach_gpu(pod: Pod) -> Literal["yes", "maybe", "no"]:
    """Whether a pod that requests no GPU is given access to the GPUs anyway.

    The answer is `maybe` for a pod with NVIDIA's runtime class whose spec does not set
    NVIDIA_VISIBLE_DEVICES, because its image can set it.
    """
    kind, name = pod.workload
    is_gpu_tool = kind in ("DaemonSet", "ClusterPolicy") and any(word in name for word in _GPU_TOOLS)
    if pod.wants_gpu or pod.finished or is_gpu_tool:
        return "no"
    values = [container.variable(VISIBLE_DEVICES) for container in pod.spec.containers]
    if any(value not in (None, *NO_DEVICES) for value in values):
        return "yes"
    return "maybe" if None in values and pod.spec.runtime_class_name.startswith("nvidia") else "no"


def pod_notes(gpu: Gpu, use: PodUse) -> Iterator[Note]:
    """Yield the notes on one pod's use of one GPU."""
    if use.over_budget_bytes and use.budget_kind == "explicit":
        yield Note(Severity.ERROR, "over budget")
    elif use.over_budget_bytes:
        yield Note(
            Severity.WARNING if (gpu.fill_ratio_of(use.mig) or 0) > 0.9 else Severity.INFO, "over fair share"
        )
    if gpu.seconds_to_full is not None and gpu.seconds_to_full < SOON_SECONDS and gpu.fastest_grower is use:
        yield Note(Severity.ERROR, f"GPU full in about {format_duration(gpu.seconds_to_full)}")
    if rate := use.memory_growth_bytes_per_second:
        yield Note(Severity.WARNING, f"growing {rate * 60 / MIB:.0f} MiB/min")
    if not use.holds_slice:
        if use.allowed:
            yield Note(Severity.INFO, "holds no slice (allowed)")
        else:
            yield Note(Severity.WARNING, "holds no slice")
    elif use.state == "idle":
        yield Note(Severity.WARNING, f"idle for {format_duration(use.quiet_seconds)}")
    if not gpu.up:
        yield Note(Severity.ERROR, "its GPU is lost")
    elif gpu.suspect and "unhealthy slice" not in gpu.suspect:
        yield Note(Severity.ERROR, "its GPU is faulty")
    elif use.unhealthy_slices:
        yield Note(Severity.ERROR, "on an unhealthy slice")
    if use.streaming:
        yield from _frame_rate_note(gpu, use)
        yield Note(Severity.INFO, "streaming")


def _frame_rate_note(gpu: Gpu, use: PodUse) -> Iterator[Note]:
    if use.encoder_fps and use.encoder_fps < LOWEST_STANDARD_FPS:
        others = [other.encoder_fps for other in gpu.pods if other is not use and other.encoder_fps]
        if others and use.encoder_fps < FAR_BELOW * median(others):
            yield Note(Severity.WARNING, "low frame rate")


def _memory_notes(gpu: Gpu, full_ratio: float) -> Iterator[Note]:
    for instance in gpu.instances:
        shared = gpu.shared or sum(use.mig == instance.id for use in gpu.pods) > 1
        if shared and (fill := gpu.fill_ratio_of(instance.id) or 0) > full_ratio:
            yield Note(Severity.ERROR, f"VRAM of MIG {instance.id} {percent(fill)} full")
    if (gpu.fill_ratio or 0) > full_ratio and not gpu.partitioned:
        yield Note(Severity.INFO if gpu.may_fill else Severity.ERROR, f"VRAM {percent(gpu.fill_ratio)} full")
    elif gpu.seconds_to_full is not None and gpu.seconds_to_full < SOON_SECONDS:
        yield Note(Severity.ERROR, f"full in about {format_duration(gpu.seconds_to_full)}")


def _maintenance_notes(gpu: Gpu) -> Iterator[Note]:
    """Yield what needs attention although the GPU is fit for work."""
    if (recovery := recovery_for(gpu.recovery_action)) and not recovery.unfit:
        yield Note(Severity.WARNING, recovery.message)
    if gpu.remap_pending:
        yield Note(Severity.WARNING, "a row remapping waits for a reset")


def gpu_notes(view: NodeView, gpu: Gpu, own: Thresholds) -> Iterator[Note]:
    """Yield the notes on one GPU. `own` is the local thresholds, used where the exporter gives none."""

    def exceeds(value: float | None, name: str) -> bool:
        return value is not None and value > threshold_for(view, name, own)

    if gpu.suspect:
        yield Note(Severity.ERROR, gpu.suspect)
    yield from _maintenance_notes(gpu)
    yield from _memory_notes(gpu, threshold_for(view, "memory_full", own))
    if (sessions := gpu.target("sessions")) and sessions.state == "missed":
        yield Note(Severity.ERROR, f"{'too many' if gpu.sessions is None else gpu.sessions} sessions")
    if exceeds(gpu.encoder_utilization_ratio, "encoder_saturated"):
        yield Note(Severity.ERROR, "encoder saturated")
    if exceeds(gpu.temperature_celsius, "temperature"):
        yield Note(Severity.WARNING, f"hot, {gpu.temperature_celsius:.0f} °C")
    if reasons := [reason for reason in gpu.throttles or () if reason != "power_cap"]:
        yield Note(Severity.WARNING, "throttled: " + ", ".join(reasons))
    if gpu.blind:
        yield Note(Severity.WARNING, "cannot see processes (needs hostPID)")
    for xid in gpu.xids:
        if xid.kind != "hardware":
            yield Note(
                Severity.WARNING if xid.kind == "warning" else Severity.INFO,
                f"XID {xid.code}: {xid_meaning(xid.code)}",
            )
    if gpu.error and gpu.up:
        yield Note(Severity.WARNING, gpu.error)


def node_notes(view: NodeView, own: Thresholds, now: float | None = None) -> list[Note]:
    """Return the notes on a node, its GPUs and its pods, worst first. `now` is as for `crash_loop`."""
    return worst_first(_node_notes(view, own, now))


def _node_notes(view: NodeView, thresholds: Thresholds, now: float | None) -> Iterator[Note]:
    yield from (note._replace(subject="node") for note in _node_level_notes(view))
    for gpu in view.gpus:
        prefix = f"{gpu.title}: " if len(view.gpus) > 1 else ""
        yield from (Note(note.severity, prefix + note.text) for note in gpu_notes(view, gpu, thresholds))
    yield from _pods_notes(view, now)


def _node_level_notes(view: NodeView) -> Iterator[Note]:
    if view.node and (cordon := cordon_note(view.node)):
        yield Note(Severity.WARNING, f"cordoned {cordon}")
    if view.foreign:
        yield Note(Severity.WARNING, "not of this cluster")
    yield from _operator_notes(view)
    yield from _allocation_notes(view)
    limit = view.snapshot.encoder_session_limit if view.snapshot else None
    sessions = sum(gpu.encoder_sessions or 0 for gpu in view.gpus if gpu.geforce is not False)
    if limit and sessions >= limit:
        yield Note(Severity.ERROR, f"NVENC at its cap of {limit}")


def _operator_notes(view: NodeView) -> Iterator[Note]:
    """Yield the notes on a failed change by the GPU Operator, and on a node that advertises no GPU."""
    for change in failed_changes(view.labels):
        yield Note(Severity.ERROR, f"{change.name} failed ({change.state_label}={change.failed_state})")
    if view.node and view.slices and not view.slices.capacity and not view.sharing.traits.managed_by:
        if label := turned_off_by(view.labels):
            yield Note(Severity.INFO, f"turned off by {label}")
        elif driver_changing(view.node):
            yield Note(Severity.INFO, "driver or MIG change under way")
        elif unknown := unknown_gpu_resources(view.node):
            yield Note(Severity.INFO, f"not counted: {name_list(unknown)}")
        else:
            yield Note(Severity.WARNING, "advertises no GPU")


def _allocation_notes(view: NodeView) -> Iterator[Note]:
    inventory, slices = view.inventory, view.slices
    none_allocatable = slices is not None and slices.capacity > 0 and slices.allocatable == 0
    if none_allocatable and any("device-plugin" in pod.name for pod in view.pods):
        yield Note(Severity.WARNING, "no slice allocatable; the device plugin may be restarting")
    elif (
        view.node
        and slices
        and slices.allocatable < slices.capacity
        and not any(gpu.suspect for gpu in view.gpus)
    ):
        yield Note(Severity.ERROR, plural(slices.capacity - slices.allocatable, "unhealthy slice"))
    if slices and (slices.used or 0) > slices.allocatable:
        yield Note(Severity.ERROR, "oversubscribed")
    if view.gpus and inventory.cards and len(view.gpus) < inventory.cards:
        yield Note(Severity.ERROR, f"{len(view.gpus)} of {inventory.cards} GPUs seen")
    if rejected := sum(pod.wants_gpu and pod.rejected for pod in view.pods):
        yield Note(Severity.WARNING, f"{plural(rejected, 'pod')} rejected by the kubelet")
    if inventory.warning:
        yield Note(Severity.WARNING, inventory.warning)
    if view.sharing.traits.note:
        yield Note(Severity.INFO, view.sharing.traits.note)
    if view.node and any(taint.is_steering for taint in view.node.spec.taints):
        yield Note(Severity.INFO, "has a rebalance taint")
    if view.node and any(taint.is_guards for taint in view.node.spec.taints):
        yield Note(Severity.INFO, "no room: tainted by the guard")


def _pods_notes(view: NodeView, now: float | None) -> Iterator[Note]:
    """Yield one note for each kind of pod problem on the node, with the pod's name or a count."""
    crashing = {pod.key: crash.reason for pod in view.gpu_pods if (crash := crash_loop(pod, now))}
    if crashing:
        who = next(iter(crashing)) if len(crashing) == 1 else plural(len(crashing), "pod")
        yield Note(Severity.ERROR, f"{who} in a crash loop ({name_list(sorted(set(crashing.values())), 2)})")
    uses = [use for gpu in view.gpus for use in gpu.pods]
    measured = bool(view.gpus) and all(gpu.blind is False for gpu in view.gpus)
    with_access = set() if measured else {pod.key for pod in view.pods if can_reach_gpu(pod) == "yes"}
    groups: dict[tuple[Severity, str], set[str]] = {
        (Severity.ERROR, "over budget"): {
            use.key for use in uses if use.over_budget_bytes and use.budget_kind == "explicit"
        },
        (Severity.WARNING, "without a slice"): {
            use.key for use in uses if not use.holds_slice and not use.allowed
        },
        (Severity.INFO, "idle"): {use.key for use in uses if use.holds_slice and use.state == "idle"},
        (Severity.WARNING, "can reach a GPU without a slice"): with_access,
    }
    for (severity, what), keys in groups.items():
        if keys:
            yield Note(severity, f"{keys.pop() if len(keys) == 1 else plural(len(keys), 'pod')} {what}")


def other_memory(gpu: Gpu) -> str:
    """Describe the VRAM that belongs to no pod: host, unattributed and reserved memory."""
    parts = {
        "host": gpu.host_memory_bytes,
        "unattributed": gpu.unattributed_memory_bytes,
        "reserved": gpu.memory_reserved_bytes,
    }
    return ", ".join(f"{name} {format_bytes(amount)}" for name, amount in parts.items() if amount)
