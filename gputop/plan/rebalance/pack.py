"""The pack strategy: empty whole nodes of GPU pods, cheapest first, onto nodes that are already in use."""

from collections.abc import Sequence
from itertools import islice
from typing import Literal

from gputop.model.k8s.objects import Pod
from gputop.plan.rebalance.pressure import GpuPressure
from gputop.plan.rebalance.state import RebalanceState
from gputop.plan.why import Why

DESTINATIONS_TRIED = 3
"""How many destinations are tried for each pod before the search backtracks to an earlier pod."""
TRIES_PER_NODE = 12


def gpu_pods_on(state: RebalanceState, node: str) -> list[tuple[Pod, GpuPressure]]:
    """Return the pods that keep a node in use, largest first, each with one of its GPUs."""
    host, levels = state.placement.hosts[node], state.levels[node]
    if not levels:
        return []
    found = {pod.uid: (pod, levels[0]) for pod in host.view.gpu_pods if pod.uid in host.pods}
    found |= {pod.uid: (pod, level) for level in levels for pod in state.holders(level)}
    # A DaemonSet pod that requests no GPU, such as a monitoring agent, goes away with its node.
    kept = ((pod, level) for pod, level in found.values() if pod.wants_gpu or pod.workload[0] != "DaemonSet")
    return sorted(kept, key=lambda pair: (-state.gauge.weight(state.demand(pair[0])), pair[0].key))


def close_empty_nodes(state: RebalanceState) -> None:
    """Exclude the nodes without GPU pods as destinations, so that they stay empty."""
    for node in state.levels:
        if not any(pod.wants_gpu and pod.spec.node_name for pod in state.placement.hosts[node].pods.values()):
            state.close(node, "is empty already")


def why_not_emptied(state: RebalanceState, pod: Pod) -> Why | Literal[""]:
    """Return why a Pending pod would keep the pod's node in use, or an empty string if none would."""
    for arrival in state.placement.hosts[pod.spec.node_name].queued:
        if arrival.wants_gpu:
            return Why(f"the Pending pod {arrival.key} would keep its node in use", "pending_pod")
    return state.why_retaken(pod)


def pack(state: RebalanceState) -> list[tuple[Pod, Why]]:
    """Apply the moves to `state`. Return the pods that kept a candidate node from emptying, with why."""
    close_empty_nodes(state)
    hosts = state.placement.hosts
    blocked: list[tuple[Pod, Why]] = []
    cost = {
        node: (len(hosts[node].view.gpu_pods), sum(level.used for level in levels), node)
        for node in state.sources
        if (levels := state.levels.get(node))
    }
    for node in sorted(cost, key=cost.__getitem__):
        moves_left = state.options.max_moves - len(state.moves)
        if moves_left <= 0 or state.received(node):
            continue
        pods = gpu_pods_on(state, node)
        if not pods or len(pods) > moves_left:
            continue
        if reasons := [(pod, Why(state.blockers(pod), "blocked")) for pod, _ in pods if state.blockers(pod)]:
            blocked += reasons
            continue
        failures: list[tuple[Pod, Why]] = []
        if _move_all(state, pods, failures):
            state.close(node, "is being emptied")
        else:
            blocked += failures[:1]
    return blocked


def _move_all(
    state: RebalanceState, pods: Sequence[tuple[Pod, GpuPressure]], failures: list[tuple[Pod, Why]]
) -> bool:
    """Move all of `pods` by a backtracking search, or none. Dead ends are appended to `failures`."""
    if not pods:
        return True
    pod, source = pods[0]
    if why := why_not_emptied(state, pod):
        failures.append((pod, why))
        return False
    destinations = list(islice(state.destinations(pod, source), DESTINATIONS_TRIED))
    if not destinations:
        failures.append((pod, failures[0][1] if failures else state.why_no_destination(pod, source)))
    for _, node in destinations:
        if len(failures) >= TRIES_PER_NODE:
            break
        undo = state.apply(pod, source, node)
        if _move_all(state, pods[1:], failures):
            return True
        undo()
    return False
