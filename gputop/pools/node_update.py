"""One node's part of an apply: what changes, which pods must leave first, and why it may have to wait."""

from collections.abc import Collection
from typing import NamedTuple

from msgspec.structs import replace

from gputop.deviceplugin.managed_by import managed_by
from gputop.deviceplugin.stranded import Cause, may_strand, stranded_pods
from gputop.model.fleet import NodeView
from gputop.model.inventory import is_gpu_node
from gputop.model.k8s.objects import Node, Pod
from gputop.model.k8s.scheduling import Taint
from gputop.model.operator_state import failed_changes
from gputop.plan.why import Why
from gputop.pools.gpu_setup import GpuSetup
from gputop.pools.labels_and_taints import LabelsAndTaints
from gputop.pools.machine_sets import machine_change
from gputop.pools.node_state import why_busy
from gputop.pools.pool import Pool, describe_offer
from gputop.pools.records import node_record
from gputop.pools.reload import Reload

_CAUSES: dict[Cause, str] = {
    "mps": "the MPS daemon restarts",
    "renamed": "it must request {resource} from then on",
    "new-ids": "its device ID goes away",
    "fewer-replicas": "its slice goes away",
}


class LeavingPod(NamedTuple):
    """A pod that must be evicted before its node changes."""

    pod: Pod
    cause: str
    certain: bool = True


class NodeUpdate(NamedTuple):
    """The labels and taints to write to a node, and the reload that follows if one selects a profile."""

    view: NodeView
    pool: Pool
    changes: LabelsAndTaints
    reload: Reload | None = None
    held: Why | None = None
    """Why the node is left alone for now."""

    @property
    def node(self) -> Node:
        assert self.view.node is not None
        return self.view.node

    @property
    def is_unfinished(self) -> bool:
        """Whether an earlier apply has begun on the node, and not finished."""
        record = node_record(self.node)
        return record is not None and record.is_unfinished

    @property
    def _coming_reload(self) -> Reload | None:
        """After an interruption the reload may be over, and only its check be left."""
        reload = self.reload
        return reload if reload and (reload.switches or reload.before != reload.after) else None

    @property
    def taints_for_operator(self) -> list[Taint]:
        """The new taints that the GPU Operator's pods must tolerate."""
        return self.changes.blocking_taints if is_gpu_node(self.node_after()) else []

    @property
    def evicting_taints(self) -> list[Taint]:
        return [taint for taint in self.changes.present_taints if taint.effect == "NoExecute"]

    @property
    def may_evict(self) -> bool:
        reload = self._coming_reload
        return bool(self.evicting_taints or (reload and may_strand(reload.before, reload.after)))

    @property
    def needs_cordon(self) -> bool:
        """The kubelet rejects a pod that arrives during a reload, so even a harmless one gets a cordon."""
        return bool(self._coming_reload or self.evicting_taints)

    @property
    def diff(self) -> list[str]:
        lines = list(self.changes.diff_from(LabelsAndTaints.of_node(self.node)))
        if self.reload and self.reload.before != self.reload.after:
            lines += [f"- {describe_offer(self.reload.before)}", f"+ {describe_offer(self.reload.after)}"]
        return lines

    def leaving(self, view: NodeView, staying: Collection[str] = ()) -> list[LeavingPod]:
        """Return the pods in `view` that the change would strand, or that its taints would delete.

        `staying` has the uids of pods that are known not to be stranded. A pod keeps its slice for life.
        """
        reload, leaving = self._coming_reload, {}
        for pod, cause, certain in stranded_pods(view, reload.before, reload.after) if reload else ():
            if reload and pod.uid not in staying:
                text = (
                    _CAUSES[cause].format(resource=reload.after.resource)
                    if certain
                    else "no reading tells which slice it holds"
                )
                leaving[pod.uid] = LeavingPod(pod, text, certain)
        for pod in view.pods:
            is_movable = not (pod.finished or pod.mirror or pod.workload[0] == "DaemonSet")
            for taint in self.evicting_taints if is_movable else ():
                if not taint.is_tolerated_for_good_by(pod.spec.tolerations):
                    leaving[pod.uid] = LeavingPod(pod, f"the taint {taint} would delete it")
        return list(leaving.values())

    def node_after(self) -> Node:
        """Return the node as it is expected to be after the change."""
        node, reload = self.changes.applied_to(self.node), self.reload
        if reload is None or reload.slices is None:
            return node
        counts = {reload.before.resource: "0", reload.after.resource: str(reload.slices)}
        status = node.status
        return replace(
            node,
            status=replace(
                status, capacity=status.capacity | counts, allocatable=status.allocatable | counts
            ),
        )


def why_held(update: NodeUpdate, node: Node, config: GpuSetup) -> Why | None:
    """Return why an apply must leave the node, as it is now, alone. None if it need not."""
    if busy := why_busy(node):
        return busy
    if failed := failed_changes(node.metadata.labels):
        return Why(f"its {failed[0].name} has failed", "upgrade_failed")
    if owner := managed_by(node.metadata):
        return Why(f"make the change in {owner}, which owns the node", "gitops")
    if (machine := machine_change(node, update.changes, config)) and machine.owner:
        return Why(f"make the change in {machine.owner}, which owns its {machine.target.title}", "gitops")
    if update.reload and not node.ready:
        return Why("it is not Ready, so the change could not be checked", "not_ready")
    resource = update.reload.before.resource if update.reload and not update.is_unfinished else ""
    if 0 < node.allocatable.get(resource, 0) < node.capacity.get(resource, 0):
        return Why("it has unhealthy slices, which a reload would offer again", "gpu_suspect")
    return None
