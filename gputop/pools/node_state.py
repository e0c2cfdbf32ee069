"""What apply and roll both ask of a node: whether another controller has it, and how many sessions it has."""

from gputop.model.fleet import NodeView
from gputop.model.inventory import driver_changing
from gputop.model.k8s.controller_taints import removed_by, updated_by
from gputop.model.k8s.objects import Node
from gputop.plan.cordon import cordon_starts_upgrade
from gputop.plan.drain import uses_gpu
from gputop.plan.why import Why

OPERATOR_AT_WORK = Why("the GPU Operator is changing its driver or its MIG layout", "driver_changing")


def why_busy(node: Node) -> Why | None:
    """Return why another controller has the node now, or would take it as soon as it is cordoned."""
    if driver_changing(node):
        return OPERATOR_AT_WORK
    if cordon_starts_upgrade(node):
        return Why("the GPU Operator is about to upgrade its driver", "starts_upgrade")
    if controller := updated_by(node):
        return Why(f"{controller} is updating it", "node_busy")
    if controller := removed_by(node):
        return Why(f"{controller} is removing it", "node_busy")
    return None


def count_sessions(view: NodeView) -> int:
    return sum(uses_gpu(pod, view) and pod.workload[0] != "DaemonSet" for pod in view.pods)
