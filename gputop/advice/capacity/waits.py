"""Decides which GPU model each Pending pod waited for. No metric says so."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from gputop.advice.capacity.gpu_count import PodWait
from gputop.feeds.prometheus.session_usage import SessionUsage
from gputop.model.demand import Wait
from gputop.model.fleet import Fleet, NodeView
from gputop.model.k8s.objects import Pod
from gputop.plan.topology import label_obstacles, untolerated_taints


def may_run(pod: Pod, view: NodeView) -> bool:
    """True if the node's labels, taints and resource names allow the pod, however full the node is."""
    node = view.node
    return node is not None and not (
        any(label_obstacles(pod, node))
        or any(not taint.key.startswith("node.kubernetes.io/") for taint in untolerated_taints(pod, node))
        or any(not node.capacity.get(name) for name in pod.gpu_requests)
    )


def waits_by_model(
    fleet: Fleet,
    models: Mapping[str, Sequence[NodeView]],
    past: Sequence[Wait],
    sessions: Sequence[SessionUsage],
) -> dict[str, list[PodWait]]:
    """Group the waits that missed the scheduling target. Those for none of `models` have an empty name.

    A pod counts for the model that it later ran on or, while it is Pending, for the first that it may run
    on. One that never ran counts for its namespace's model, or the fleet's, if there is only one.
    """
    model_of_gpu = {
        gpu.uuid: model for model, views in models.items() for view in views for gpu in view.last_gpus
    }
    ran_on: dict[str, set[str]] = defaultdict(set)
    for session in sessions:
        for key in (session.namespace, f"{session.namespace}/{session.pod}"):
            ran_on[key].add(model_of_gpu.get(session.uuid, ""))
    others = [""] if sum(map(len, models.values())) < len(fleet.nodes) else []
    unbound = {pod.key: pod for pod in fleet.unbound}
    pods = {pod.key: pod for view in fleet.nodes for pod in view.gpu_pods} | unbound

    def model_of(key: str) -> str:
        if pod := unbound.get(key):
            return next(
                (
                    model
                    for model, views in sorted(models.items())
                    if any(may_run(pod, view) for view in views)
                ),
                "",
            )
        if own := ran_on.get(key):
            return min(own)
        shared = ran_on.get(key.partition("/")[0]) or {*models, *others}
        return min(shared) if len(shared) == 1 else ""

    current = {
        pod.key: Wait(pod.key, fleet.now - (pod.waiting_seconds or 0), fleet.now)
        for pod in fleet.pending
        if not pod.gated
    }
    earlier = (wait for wait in past if wait.pod not in current or wait.end < current[wait.pod].start)
    grouped: dict[str, list[PodWait]] = defaultdict(list)
    for wait in (*earlier, *current.values()):
        if wait.end - wait.start > (fleet.target("scheduling").max or 0):
            slices = pods[wait.pod].slice_count if wait.pod in pods else 1
            grouped[model_of(wait.pod)].append(PodWait(wait, slices or 1))
    return grouped
