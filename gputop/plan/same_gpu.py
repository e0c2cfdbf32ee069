"""The warning that evicting a pod which fills a shared GPU only brings its replacement back to that GPU."""

from gputop.model.fleet import NodeView
from gputop.model.k8s.objects import Pod
from gputop.model.k8s.pod_dependencies import owner_key
from gputop.model.settings import Thresholds
from gputop.model.snapshot import Gpu, PodUse
from gputop.plan.fit import Placement
from gputop.plan.simulated_node import SimulatedNode


def same_gpu_warning(pod: Pod, placement: Placement, *, only_node: bool, pinned: bool = False) -> str:
    """Return a warning if the pod is a VRAM hog whose replacement can get its GPU; else an empty string.

    Call this if the replacement can be scheduled on the pod's own node, before it is added there.
    `only_node` says that no other node can take it, and `pinned` that a cordon would not move it either.
    """
    host = placement.hosts.get(pod.spec.node_name)
    if host is None:
        return ""
    filled = {gpu.index for gpu, use in host.view.uses_of(pod) if _is_hog(use, gpu, host.view)}
    if not filled:
        return ""
    choices = _gpu_choices(pod, placement, host)
    if not (again := sorted(filled & choices)):
        return ""
    verb = "will" if only_node and choices <= filled else "may"
    node, workload = host.view.name, " ".join(pod.workload)
    if pinned:
        remedy = f"lower the VRAM use of {workload}"
    else:
        remedy = (
            f"cordon {node} first, or {'suspend' if pod.workload[0] == 'Job' else 'scale down'} {workload}"
        )
    return f"{verb} land on the same GPU again ({node} GPU {again[0]}), and can fill it as before: {remedy}"


def _is_hog(use: PodUse, gpu: Gpu, view: NodeView) -> bool:
    """Whether the pod is over an explicit VRAM budget on a shared GPU, or is what fills that GPU."""
    if not gpu.shared or not use.memory_used_bytes:
        return False
    if use.over_budget_bytes and use.budget_kind == "explicit":
        return True
    reported = view.snapshot.thresholds if view.snapshot else {}
    threshold = reported.get("memory_full", Thresholds().memory_full)
    if not gpu.nearly_full_seconds and (gpu.fill_ratio or 0) <= threshold:
        return False
    others = [other.memory_used_bytes or 0 for other in gpu.pods]
    return bool(use.over_budget_bytes) or use.memory_used_bytes >= max(*others, gpu.host_memory_bytes or 0)


def _gpu_choices(pod: Pod, placement: Placement, host: SimulatedNode) -> set[int]:
    """Return the indexes of the GPUs that the device plugin may give the replacement."""
    demand, projections = placement.demand(pod), host.projections
    if not pod.gpu_requests:
        return {gpu.index for gpu, _ in host.view.uses_of(pod)}
    if host.queued:
        return {gpu.number for gpu in host.cards.settled}
    # Other controllers create the replacement while the old pod is Terminating and still holds its slice.
    if owner_key(pod)[0] not in ("StatefulSet", "DaemonSet") and host.had_room(
        placement.replacement(pod).pod
    ):
        projections += host.unchanged.projections
    return {number for gpus in projections for number in gpus.adding(demand).reached}
