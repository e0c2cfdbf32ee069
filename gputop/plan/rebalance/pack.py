"""Empty whole nodes of their GPU pods, the cheapest first, onto nodes that are in use anyway."""

from collections.abc import Sequence
from itertools import islice

from gputop.model.k8s.objects import Pod
from gputop.plan.rebalance.pressure import GpuPressure
from gputop.plan.rebalance.state import RebalanceState

DESTINATIONS_TRIED = 3
"""For each pod, before an earlier pod of the node is tried elsewhere."""
TRIES_PER_NODE = 12


def gpu_pods_on(state: RebalanceState, node: str) -> list[tuple[Pod, GpuPressure]]:
    """The pods that keep a node in use, each with one of its cards, largest first."""
    host, levels = state.placement.hosts[node], state.levels[node]
    if not levels:
        return []
    found = {pod.uid: (pod, levels[0]) for pod in host.view.gpu_pods if pod.uid in host.pods}
    found |= {pod.uid: (pod, level) for level in levels for pod in state.holders(level)}
    # An agent that only watches the card goes when its node does.
    kept = (pair for pair in found.values() if pair[0].wants_gpu or pair[0].workload[0] != "DaemonSet")
    return sorted(kept, key=lambda pair: (-state.gauge.weight(state.demand(pair[0])), pair[0].key))


def close_empty_nodes(state: RebalanceState) -> None:
    for node in state.levels:
        if not any(pod.wants_gpu for pod in state.placement.hosts[node].pods.values()):
            state.close(node, "is empty already")


def pack(state: RebalanceState) -> list[tuple[Pod, str]]:
    """Leave the moves on the board. Return what kept the nodes that were within reach from emptying."""
    close_empty_nodes(state)
    hosts = state.placement.hosts
    held: list[tuple[Pod, str]] = []
    cost = {
        node: (len(hosts[node].view.gpu_pods), sum(level.used for level in levels), node)
        for node in state.sources
        if (levels := state.levels.get(node))
    }
    for node in sorted(cost, key=cost.__getitem__):
        left = state.options.max_moves - len(state.moves)
        if left <= 0 or state.received(node):
            continue
        pods = gpu_pods_on(state, node)
        if not pods or len(pods) > left:
            continue
        if reasons := [(pod, state.blockers(pod)) for pod, _ in pods if state.blockers(pod)]:
            held += reasons
            continue
        failures: list[tuple[Pod, str]] = []
        if _place(state, pods, failures):
            state.close(node, "is being emptied")
        else:
            held += failures[:1]
    return held


def _place(
    state: RebalanceState, pods: Sequence[tuple[Pod, GpuPressure]], failures: list[tuple[Pod, str]]
) -> bool:
    if not pods:
        return True
    pod, source = pods[0]
    options = list(islice(state.destinations(pod, source), DESTINATIONS_TRIED))
    if not options:
        failures.append((pod, "" if failures else state.why_nowhere(pod, source)))
    for _, node in options:
        if len(failures) >= TRIES_PER_NODE:
            break
        undo = state.apply(pod, source, node)
        if _place(state, pods[1:], failures):
            return True
        undo()
    return False
