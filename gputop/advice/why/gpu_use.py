"""What the readings say of a pod's place on its GPU: which GPU, its limits, and how far it is over them."""

from gputop.model.fleet import NodeView
from gputop.model.k8s.objects import Pod
from gputop.model.readings import Xid
from gputop.model.sharing.mode_table import SharingMode, grants_of
from gputop.model.snapshot import Gpu, PodUse
from gputop.model.xids import xid_meaning
from gputop.util.units import format_ago


def gpus_of(key: str, pod: Pod | None, view: NodeView) -> list[Gpu]:
    """Return the GPUs that the pod uses. A GPU pod on a single-GPU node is assumed to use that GPU."""
    if pod is None:
        return [gpu for gpu in view.gpus if any(use.key == key for use in gpu.pods)]
    if pod.reserves_gpu:
        return []
    placed = list({gpu.uuid: gpu for gpu, _ in view.uses_of(pod)}.values())
    # A GPU that is lost may be missing from the readings.
    has_one_gpu = len(view.gpus) == 1 and (view.inventory.cards or 1) == 1
    return placed or (list(view.gpus) if pod.wants_gpu and has_one_gpu else [])


def excess_bytes(use: PodUse) -> float | None:
    """Return the pod's VRAM above its budget. A pod without a slice has no budget, so all of it counts."""
    return use.over_budget_bytes if use.holds_slice else use.memory_used_bytes


def breaks_rules(use: PodUse) -> bool:
    """True for a pod that is over an explicit VRAM budget, or that should hold a slice and holds none."""
    if not use.holds_slice:
        return not use.allowed
    return use.over_budget_bytes > 0 and use.budget_kind == "explicit"


def is_far_over_share(use: PodUse) -> bool:
    """True for a pod that is over its budget or its fair share by more than a tenth."""
    return use.over_budget_bytes > (use.memory_budget_bytes or 0) / 10


def outgrows_budget(use: PodUse, gpu: Gpu) -> bool:
    """True unless the pod would be within its budget even after it had taken all the VRAM that is free."""
    free = (gpu.memory_usable_bytes or 0) - (gpu.memory_used_bytes or 0)
    return use.memory_budget_bytes is None or (use.memory_used_bytes or 0) + free > use.memory_budget_bytes


def own_memory_limit(view: NodeView, gpu: Gpu, key: str) -> tuple[int, str]:
    """Return the VRAM limit that MPS or HAMi enforces on the pod, and who sets it. 0 if there is none."""
    if gpu.sharing is SharingMode.MPS and gpu.mps_part_bytes:
        return gpu.mps_part_bytes, "MPS allows a process"
    limit, limited_by = 0, ""
    if pod := next((pod for pod in view.pods if pod.key == key), None):
        for mode, grant in grants_of(pod, view.node):
            if grant.uuid == gpu.uuid and mode.traits.has_memory_limit:
                limit += grant.memory_bytes(gpu.memory_total_bytes)
                limited_by = f"{mode.traits.managed_by} grants it"
    return limit, limited_by


def nvenc_use(view: NodeView) -> tuple[int, int | None]:
    """Return the NVENC sessions that count against the node's cap, and the cap if it has one."""
    sessions = sum(gpu.encoder_sessions or 0 for gpu in view.gpus if gpu.geforce is not False)
    return sessions, view.snapshot.encoder_session_limit if view.snapshot else None


def describe_xid(gpu: Gpu, xid: Xid, now: float) -> str:
    if xid.first_seen is not None:
        when = f"first {format_ago(xid.first_seen, now)}"
    else:
        when = "at an unknown time" if xid.last_seen is None else f"last {format_ago(xid.last_seen, now)}"
    return f"{gpu.title} had XID {xid.code} ({xid_meaning(xid.code)}; class {xid.kind}), {when}."


def rate_of(key: str, view: NodeView) -> float | None:
    """Return the frame rate of the pod's slowest stream, or None if it is not seen to have one."""
    rates = (use.encoder_fps for gpu in view.gpus for use in gpu.pods if use.key == key and use.may_stream)
    return min((rate for rate in rates if rate is not None), default=None)
