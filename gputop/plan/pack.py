"""Empty whole nodes of their GPU pods, the cheapest first, onto nodes that are in use anyway."""

from collections.abc import Sequence
from itertools import islice

from gputop.model.objects import Pod
from gputop.plan.board import Board
from gputop.plan.pressure import Level

DESTINATIONS_TRIED = 3
"""For each pod, before an earlier pod of the node is tried elsewhere."""
TRIES_PER_NODE = 12


def tenants(board: Board, node: str) -> list[tuple[Pod, Level]]:
    """The pods that keep a node in use, each with one of its cards, largest first."""
    host, levels = board.placement.hosts[node], board.levels[node]
    if not levels:
        return []
    found = {pod.uid: (pod, levels[0]) for pod in host.view.gpu_pods if pod.uid in host.pods}
    found |= {pod.uid: (pod, level) for level in levels for pod in board.holders(level)}
    # An agent that only watches the card goes when its node does.
    kept = (pair for pair in found.values() if pair[0].wants_gpu or pair[0].workload[0] != "DaemonSet")
    return sorted(kept, key=lambda pair: (-board.gauge.weight(board.demand(pair[0])), pair[0].key))


def close_empty_nodes(board: Board) -> None:
    for node in board.levels:
        if not any(pod.wants_gpu for pod in board.placement.hosts[node].pods.values()):
            board.close(node, "is empty already")


def pack(board: Board) -> list[tuple[Pod, str]]:
    """Leave the moves on the board. Return what kept the nodes that were within reach from emptying."""
    close_empty_nodes(board)
    hosts = board.placement.hosts
    held: list[tuple[Pod, str]] = []
    cost = {
        node: (len(hosts[node].view.gpu_pods), sum(level.used for level in levels), node)
        for node in board.sources
        if (levels := board.levels.get(node))
    }
    for node in sorted(cost, key=cost.__getitem__):
        left = board.options.max_moves - len(board.moves)
        if left <= 0 or board.received(node):
            continue
        pods = tenants(board, node)
        if not pods or len(pods) > left:
            continue
        if reasons := [(pod, board.hold(pod)) for pod, _ in pods if board.hold(pod)]:
            held += reasons
            continue
        failures: list[tuple[Pod, str]] = []
        if _place(board, pods, failures):
            board.close(node, "is being emptied")
        else:
            held += failures[:1]
    return held


def _place(board: Board, pods: Sequence[tuple[Pod, Level]], failures: list[tuple[Pod, str]]) -> bool:
    if not pods:
        return True
    pod, source = pods[0]
    options = list(islice(board.destinations(pod, source), DESTINATIONS_TRIED))
    if not options:
        failures.append((pod, "" if failures else board.why_nowhere(pod, source)))
    for _, node in options:
        if len(failures) >= TRIES_PER_NODE:
            break
        undo = board.apply(pod, source, node)
        if _place(board, pods[1:], failures):
            return True
        undo()
    return False
