"""Checks of gputop's own set-up: its feeds, its exporters and the user's RBAC permissions."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from shlex import quote

from gputop.actions.registry import ACTIONS
from gputop.advice.doctor.components import logs_of, unhealthy_pods
from gputop.advice.doctor.driver_access import driver_access_fix
from gputop.advice.doctor.exporter_coverage import explain_uncovered, node_exporters
from gputop.advice.doctor.install_command import INSTALL, install_command, upgrade_command
from gputop.advice.doctor.specs import NO_SPECS, ClusterSpecs
from gputop.advice.doctor.vgpu_hosts import library_fix
from gputop.feeds.discovery import DiscoveryFeed, exporter_port
from gputop.feeds.monitor import Monitor
from gputop.feeds.store import EMPTY_METRICS
from gputop.kube.client import ApiClient
from gputop.kube.errors import ApiError
from gputop.model.finding import Finding, error, info, skipped, warning
from gputop.model.fleet import Fleet, NodeView
from gputop.model.k8s.objects import Pod
from gputop.model.operator_state import OPERANDS_LABEL
from gputop.model.snapshot import BLIND
from gputop.util.text import name_list

_SOURCE_FAILURES = {
    "nvml": ("The exporter cannot read the driver", "{driver_access}"),
    "kubelet": (
        "The exporter cannot read the kubelet's pod-resources socket, so it cannot tell which "
        "pods hold slices",
        "{upgrade} --set node.kubeletRoot=KUBELET-FOLDER",
    ),
    "kubernetes": ("The exporter cannot list its node's pods", "{upgrade}  # restores its ClusterRole"),
    "dcgm": ("The exporter cannot read dcgm-exporter", "kubectl get pods -A -o wide | grep dcgm-exporter"),
}
_RESTART_DCGM = "kubectl -n gpu-operator rollout restart daemonset/nvidia-dcgm-exporter"
_PROBLEM_FIXES = {
    "disagreement": _RESTART_DCGM + "  # its values can freeze",
    "empty_page": "Unset KUBERNETES_VIRTUAL_GPUS in dcgm-exporter, or upgrade it.",
    "omitted_gpus": "Unset KUBERNETES_VIRTUAL_GPUS in dcgm-exporter, or upgrade it.",
    "skipped_lines": "Remove the fields with text values from dcgm-exporter's counters file.",
    "bad_budget": "kubectl annotate pod POD gputop.io/memory-budget=4Gi --overwrite",
}
# Verb, resource, subresource, and what needs it.
_READS = (
    ("list", "nodes", "", "slice counts"),
    ("list", "pods", "", "slice counts"),
    ("watch", "nodes", "", "live updates in the TUI"),
    ("watch", "pods", "", "live updates in the TUI"),
)
_WRITES = tuple(
    (*permission, name_list((spec.name for spec in ACTIONS.values() if need in spec.needs), len(ACTIONS)))
    for need, permission in (("nodes", ("patch", "nodes", "")), ("eviction", ("create", "pods", "eviction")))
)


def check_feeds(monitor: Monitor, fleet: Fleet, specs: ClusterSpecs = NO_SPECS) -> Iterator[Finding]:
    """Check that every feed works and that every GPU node has readings."""
    for feed in monitor.feeds:
        if feed.error:
            yield error(
                "feed",
                f"the {feed.name or 'default'} feed",
                str(feed.error),
                "If the message gives no remedy, check the feed's address and flags.",
            )
    if not fleet.connected:
        yield error("feed", "the API server", fleet.notices[0], "kubectl get --raw /readyz")
    for key, notice in monitor.store.notices.items():
        if key.startswith(EMPTY_METRICS):
            yield warning("empty_page", "the feed", notice, _PROBLEM_FIXES["empty_page"])
        else:
            yield warning("feed", "the feed", notice, "Check the feed's address and flags.")
    if not fleet.nodes:
        yield warning(
            "feed", "nodes", "No GPU node was found.", "kubectl get nodes -L nvidia.com/gpu.present"
        )
    unread: dict[str, list[NodeView]] = {}
    for view in fleet.nodes:
        if view.foreign:
            message = "Its readings do not match this cluster's nodes and pods."
            yield error("feed", f"node {view.name}", message, "Choose the matching --context or selector.")
        elif not view.gpus and view.inventory.sharing.traits.has_host_driver and not _is_off(view):
            why = view.error or ("they are stale" if view.stale else "the feed has none")
            unread.setdefault(why.rstrip("."), []).append(view)
        yield from _check_exporter(view, specs)
    if unread and not monitor.feeds:
        yield skipped("feed", "readings", "no feed is configured", "Add --exporter, --dcgm or --prometheus.")
        unread.clear()
    yield from _check_coverage(fleet, unread, specs)
    for pod, reason in unhealthy_pods([pod for pod in fleet.all_pods() if exporter_port(pod)]):
        yield error("exporter", f"pod {pod.key}", f"It is unhealthy: {reason}.", logs_of(pod))


def _check_coverage(
    fleet: Fleet, unread: Mapping[str, Sequence[NodeView]], specs: ClusterSpecs
) -> Iterator[Finding]:
    """Report the nodes with no readings, which `unread` has by cause, or with dcgm-exporter's alone."""
    install = install_command(fleet)
    for why, views in unread.items():
        for names, cause, fix in explain_uncovered(views, specs, install):
            message = f"There are no readings, so GPU usage is unknown: {why}.{cause}"
            yield warning("feed", f"node {name_list(names)}", message, fix)
    dcgm_only = (view for view in fleet.nodes if view.gpus and not view.capabilities.measures_pods)
    for names, cause, fix in explain_uncovered(dcgm_only, specs, install):
        message = f"The only source is dcgm-exporter, which reports little or no per-pod usage.{cause}"
        yield info("feed", f"node {name_list(names)}", message, fix)


def _is_off(view: NodeView) -> bool:
    """True if the GPU Operator is told to run nothing on the node, and nothing else serves its GPUs."""
    return view.labels.get(OPERANDS_LABEL) == "false" and not (view.slices and view.slices.allocatable)


def _check_exporter(view: NodeView, specs: ClusterSpecs) -> Iterator[Finding]:
    """Check that the node's exporter has hostPID and can read its sources, and report its problems."""
    subject = f"node {view.name}"
    pods = node_exporters(view)
    if pods and not pods[0].spec.host_pid:
        message = (
            f"The exporter {pods[0].key} lacks hostPID, so the driver hides other pods' processes from it."
        )
        yield error("hostpid", subject, message, _host_pid_patch(pods[0]))
    elif any(gpu.blind for gpu in view.gpus):
        yield error("hostpid", subject, BLIND.message, _host_pid_patch(pods[0]) if pods else INSTALL)
    if view.snapshot is None or view.stale or _is_off(view):
        return
    released = any(problem.kind == "released" for problem in view.snapshot.problems)
    for source in view.snapshot.sources:
        if not source.up and source.name in _SOURCE_FAILURES and not released:
            summary, fix = _SOURCE_FAILURES[source.name]
            exporter = pods[0] if pods else None
            driver_access = library_fix(view, exporter) or driver_access_fix(view, exporter, specs)
            fix = fix.format(upgrade=upgrade_command(exporter), driver_access=driver_access)
            report = (
                error if source.name in ("nvml", "kubelet") and view.capabilities.from_exporter else warning
            )
            yield report(source.name, subject, f"{summary}. {source.error}".strip(), fix)
    for problem in view.snapshot.problems:
        if problem.kind not in ("blind", "released"):
            yield warning(
                problem.kind,
                subject,
                problem.message,
                _PROBLEM_FIXES.get(problem.kind, "gputop status -o wide"),
            )
    live = [gpu for gpu in view.gpus if gpu.up and not gpu.silent and not gpu.mig_enabled]
    unread = [] if view.capabilities.measures_pods else [gpu for gpu in live if gpu.utilization_ratio is None]
    for gpu in unread:
        if gpu.error:
            yield warning("dcgm", subject, f"{gpu.title}: {gpu.error}.", _RESTART_DCGM)
    if any(not gpu.error for gpu in unread):
        message = "dcgm-exporter does not collect DCGM_FI_DEV_GPU_UTIL, so utilisation is unknown, not 0."
        yield warning("dcgm-field", subject, message, "Add that field to dcgm-exporter's counters file.")


def _host_pid_patch(pod: Pod) -> str:
    patch = '{"spec":{"template":{"spec":{"hostPID":true}}}}'
    return f"kubectl -n {quote(pod.namespace)} patch daemonset {quote(pod.workload[1])} -p {quote(patch)}"


async def check_permissions(monitor: Monitor, fleet: Fleet) -> list[Finding]:
    """Ask the API server which of the RBAC permissions that gputop needs are missing."""
    api = monitor.api
    if api is None:
        return [skipped("rights", "rights", "there is no cluster to check RBAC permissions in")]
    if not api.is_live:
        return [skipped("rights", "rights", "RBAC permissions can only be checked in a live cluster")]
    namespaces: Sequence[str] = ()
    if any(isinstance(feed, DiscoveryFeed) for feed in monitor.feeds):
        exporters = (pod for pod in fleet.all_pods() if exporter_port(pod) or "dcgm-exporter" in pod.name)
        namespaces = sorted({pod.namespace for pod in exporters})
    cluster_wide = _READS if monitor.settings.readonly else _READS + _WRITES
    wanted = [(*permission, "") for permission in cluster_wide]
    wanted += [("get", "pods", "proxy", "reading the exporters", namespace) for namespace in namespaces]
    try:
        found = await asyncio.gather(*(_check_permission(api, *permission) for permission in wanted))
    except ApiError as problem:
        return [skipped("rights", "rights", str(problem))]
    return [finding for finding in found if finding]


async def _check_permission(
    api: ApiClient, verb: str, resource: str, subresource: str, purpose: str, namespace: str
) -> Finding | None:
    if await api.can(verb, resource, subresource=subresource, namespace=namespace):
        return None
    if subresource == "proxy" and await api.can(
        verb, resource, subresource="portforward", namespace=namespace
    ):
        return None  # The exporters are read through port-forwards instead.
    writes, name = verb in ("patch", "create"), "/".join(filter(None, (resource, subresource)))
    user = quote(await api.whoami())
    if namespace:
        role = "proxy"
    elif writes:
        role = "operator"
    else:
        role = "viewer"
    binding = f"-n {quote(namespace)} create rolebinding" if namespace else "create clusterrolebinding"
    scope = f" in {namespace}" if namespace else ""
    message = f"It is missing the RBAC permission to {verb} {name}{scope}, which is needed for {purpose}."
    fix = f"kubectl {binding} gputop-{role}-{user} --clusterrole gputop-{role} --user {user}"
    report = info if writes else warning
    return report("rights", f"context {api.context}", message, fix)
