"""Checks of gputop's own set-up: its feeds, its exporters and our rights."""

import asyncio
from collections.abc import Iterator, Sequence
from shlex import quote

from gputop.advice.doctor.nodes import logs_of, unhealthy_pods
from gputop.feeds.discovery import DiscoveryFeed, exporter_port, is_cluster_role
from gputop.feeds.monitor import Monitor
from gputop.feeds.store import EMPTY_PAGE
from gputop.kube.client import ApiClient
from gputop.kube.errors import ApiError
from gputop.model.finding import Finding, error, info, skipped, warning
from gputop.model.fleet import Fleet, NodeView
from gputop.model.k8s.objects import Pod
from gputop.model.snapshot import BLIND
from gputop.util.text import name_list

INSTALL = "helm upgrade --install gputop exporter/chart -n gputop --create-namespace"
_UPGRADE = "helm upgrade gputop exporter/chart -n gputop --reuse-values"
_SOURCES = {
    "nvml": ("The exporter cannot read the driver", f"{_UPGRADE} --set node.runtimeClassName=nvidia"),
    "kubelet": (
        "The exporter cannot read the kubelet's pod-resources socket, so slices have no holders",
        f"{_UPGRADE} --set node.kubeletRoot=KUBELET-FOLDER",
    ),
    "kubernetes": ("The exporter cannot list its node's pods", _UPGRADE + "  # restores its ClusterRole"),
    "dcgm": ("The exporter cannot read dcgm-exporter", "kubectl get pods -A -o wide | grep dcgm-exporter"),
}
_RESTART_DCGM = "kubectl -n gpu-operator rollout restart daemonset/nvidia-dcgm-exporter"
_PROBLEMS = {
    "disagreement": _RESTART_DCGM + "  # its values can freeze",
    "empty_page": "Unset KUBERNETES_VIRTUAL_GPUS in dcgm-exporter, or upgrade it.",
    "skipped_lines": "Take the fields whose values are text out of dcgm-exporter's counters file.",
    "bad_budget": "kubectl annotate pod POD gputop.io/memory-budget=4Gi --overwrite",
}
# Verb, resource, subresource, and what needs it.
_READS = (
    ("list", "nodes", "", "slice counts"),
    ("list", "pods", "", "slice counts"),
    ("watch", "nodes", "", "the live screen"),
    ("watch", "pods", "", "the live screen"),
)
_WRITES = (("patch", "nodes", "", "cordon and rebalance"), ("create", "pods", "eviction", "drain and evict"))


def check_feeds(monitor: Monitor, fleet: Fleet) -> Iterator[Finding]:
    for feed in monitor.feeds:
        if feed.error:
            yield error(
                "feed", f"the {feed.name or 'default'} feed", str(feed.error), "Check its address and flags."
            )
    if not fleet.connected:
        yield error("feed", "the API server", fleet.notices[0], "kubectl get --raw /readyz")
    for key, notice in monitor.store.notices.items():
        if key.startswith(EMPTY_PAGE):
            yield warning("empty_page", "the feed", notice, _PROBLEMS["empty_page"])
        else:
            yield warning("feed", "the feed", notice, "Check the feed's address and flags.")
    if not fleet.nodes:
        yield warning(
            "feed", "nodes", "No GPU node was found.", "kubectl get nodes -L nvidia.com/gpu.present"
        )
    unread: dict[str, list[str]] = {}
    for view in fleet.nodes:
        if view.foreign:
            message = "Its readings are not of this cluster's nodes and pods."
            yield error("feed", f"node {view.name}", message, "Choose the matching --context or selector.")
        elif not view.gpus and view.inventory.sharing.traits.has_host_driver:
            why = view.error or ("they have stopped" if view.stale else "the feed has none")
            unread.setdefault(why.rstrip("."), []).append(view.name)
        yield from _exporter(view)
    if unread and not monitor.feeds:
        yield skipped("feed", "readings", "no feed is given", "Add --exporter, --dcgm or --prometheus.")
        unread.clear()
    for why, names in unread.items():
        yield warning(
            "feed", f"node {name_list(names)}", f"There are no readings, so use is unknown: {why}.", INSTALL
        )
    if coarse := [view.name for view in fleet.nodes if view.gpus and not view.capabilities.measures_pods]:
        message = "Only dcgm-exporter is read, which tells little or nothing of each pod's own use."
        yield info("feed", f"node {name_list(coarse)}", message, INSTALL)
    for pod, trouble in unhealthy_pods([pod for pod in fleet.all_pods() if exporter_port(pod)]):
        yield error("exporter", f"pod {pod.key}", f"It is not serving: {trouble}.", logs_of(pod))


def _exporter(view: NodeView) -> Iterator[Finding]:
    subject = f"node {view.name}"
    pods = [pod for pod in view.pods if exporter_port(pod) and not is_cluster_role(pod) and not pod.finished]
    if pods and not pods[0].spec.host_pid:
        message = (
            f"The exporter {pods[0].key} lacks hostPID, so the driver hides other pods' processes from it."
        )
        yield error("hostpid", subject, message, _host_pid_patch(pods[0]))
    elif any(gpu.blind for gpu in view.gpus):
        yield error("hostpid", subject, BLIND.message, _host_pid_patch(pods[0]) if pods else INSTALL)
    if view.snapshot is None or view.stale:
        return
    released = any(problem.kind == "released" for problem in view.snapshot.problems)
    for source in view.snapshot.sources:
        if not source.up and source.name in _SOURCES and not released:
            said, fix = _SOURCES[source.name]
            report = (
                error if source.name in ("nvml", "kubelet") and view.capabilities.from_exporter else warning
            )
            yield report(source.name, subject, f"{said}. {source.error}".strip(), fix)
    for problem in view.snapshot.problems:
        if problem.kind not in ("blind", "released"):
            yield warning(
                problem.kind, subject, problem.message, _PROBLEMS.get(problem.kind, "gputop status -o wide")
            )
    live = [gpu for gpu in view.gpus if gpu.up and not gpu.silent and not gpu.mig_enabled]
    if not view.capabilities.measures_pods and any(gpu.utilization_ratio is None for gpu in live):
        message = "dcgm-exporter does not collect DCGM_FI_DEV_GPU_UTIL, so utilisation is unknown, not 0."
        yield warning("dcgm-field", subject, message, "Add that field to dcgm-exporter's counters file.")


def _host_pid_patch(pod: Pod) -> str:
    patch = '{"spec":{"template":{"spec":{"hostPID":true}}}}'
    return f"kubectl -n {quote(pod.namespace)} patch daemonset {quote(pod.workload[1])} -p {quote(patch)}"


async def check_permissions(monitor: Monitor, fleet: Fleet) -> list[Finding]:
    api = monitor.api
    if api is None:
        return [skipped("rights", "rights", "there is no cluster")]
    if not api.is_live:
        return [skipped("rights", "rights", "these objects are not a live cluster's")]
    spaces: Sequence[str] = ()
    if any(isinstance(feed, DiscoveryFeed) for feed in monitor.feeds):
        serving = (pod for pod in fleet.all_pods() if exporter_port(pod) or "dcgm-exporter" in pod.name)
        spaces = sorted({pod.namespace for pod in serving})
    wanted = [(*right, "") for right in (*_READS, *(() if monitor.settings.readonly else _WRITES))]
    wanted += [("get", "pods", "proxy", "reading the exporters", space) for space in spaces]
    try:
        found = await asyncio.gather(*(_right(api, *right) for right in wanted))
    except ApiError as problem:
        return [skipped("rights", "rights", str(problem))]
    return [finding for finding in found if finding]


async def _right(
    api: ApiClient, verb: str, resource: str, subresource: str, use: str, namespace: str
) -> Finding | None:
    if await api.can(verb, resource, subresource=subresource, namespace=namespace):
        return None
    writes, name = verb in ("patch", "create"), "/".join(filter(None, (resource, subresource)))
    user = quote(await api.whoami())
    role = "proxy" if namespace else "operator" if writes else "viewer"
    binding = f"-n {quote(namespace)} create rolebinding" if namespace else "create clusterrolebinding"
    message = f"It may not {verb} {name}{f' in {namespace}' if namespace else ''}, which is needed for {use}."
    fix = f"kubectl {binding} gputop-{role}-{user} --clusterrole gputop-{role} --user {user}"
    return (info if writes else warning)("rights", f"context {api.context}", message, fix)
