"""Decides which GPU model and pool each Pending pod waited for. No metric says so."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from gputop.feeds.prometheus.session_usage import SessionUsage
from gputop.model.demand import Wait
from gputop.model.fleet import Fleet, NodeView
from gputop.model.k8s.objects import Pod
from gputop.plan.topology import label_obstacles, untolerated_taints

Group = tuple[str, str]
"""A GPU model and a pool."""


def may_run(pod: Pod, view: NodeView) -> bool:
    """True if the node's labels, taints and resource names allow the pod, however full the node is."""
    node = view.node
    return node is not None and not (
        any(label_obstacles(pod, node))
        or any(not taint.key.startswith("node.kubernetes.io/") for taint in untolerated_taints(pod, node))
        or any(not node.capacity.get(name) for name in pod.gpu_requests)
    )


def waits_by_group(
    fleet: Fleet,
    groups: Mapping[Group, Sequence[NodeView]],
    past: Sequence[Wait],
    sessions: Sequence[SessionUsage],
) -> dict[Group | None, list[Wait]]:
    """Divide the waits that missed the scheduling target among groups of nodes, or else under None.

    A pod counts where it later ran or, while it is Pending, for the first group that it may run on. One that
    never ran counts for its namespace's group, or for the fleet's, if there is only one.
    """
    group_of_gpu = {
        gpu.uuid: group for group, views in groups.items() for view in views for gpu in view.last_gpus
    }
    ran_on: dict[str, set[Group | None]] = defaultdict(set)
    last_ran_on: dict[str, Group | None] = {}
    for session in sessions:
        last_ran_on[f"{session.namespace}/{session.pod}"] = group_of_gpu.get(session.uuid)
        ran_on[session.namespace].add(group_of_gpu.get(session.uuid))
    for group, views in groups.items():
        last_ran_on |= {pod.key: group for view in views for pod in view.gpu_pods}
    everywhere: set[Group | None] = {
        *groups,
        *([None] if sum(map(len, groups.values())) < len(fleet.nodes) else []),
    }
    unbound = {pod.key: pod for pod in fleet.unbound}
    pods = {pod.key: pod for view in fleet.nodes for pod in view.gpu_pods} | unbound

    def group_of(key: str) -> Group | None:
        if pod := unbound.get(key):
            return next(
                (group for group, views in groups.items() if any(may_run(pod, view) for view in views)), None
            )
        if key in last_ran_on:
            return last_ran_on[key]
        candidates = ran_on.get(key.partition("/")[0]) or everywhere
        return next(iter(candidates)) if len(candidates) == 1 else None

    current = {
        pod.key: Wait(pod.key, fleet.now - (pod.waiting_seconds or 0), fleet.now)
        for pod in fleet.pending
        if not pod.gated
    }
    earlier = (wait for wait in past if wait.pod not in current or wait.end < current[wait.pod].start)
    grouped: dict[Group | None, list[Wait]] = defaultdict(list)
    for wait in (*earlier, *current.values()):
        if wait.end - wait.start > (fleet.target("scheduling").max or 0):
            slices = pods[wait.pod].slice_count if wait.pod in pods else wait.slices
            grouped[group_of(wait.pod)].append(wait._replace(slices=slices or 1))
    return grouped
