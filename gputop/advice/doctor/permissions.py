"""Checks that the user has the RBAC permissions that gputop needs."""

import asyncio
from collections.abc import Sequence
from shlex import quote

from gputop.actions.registry import ACTIONS
from gputop.feeds.discovery import DiscoveryFeed, exporter_port
from gputop.feeds.monitor import Monitor
from gputop.kube.client import ApiClient
from gputop.kube.errors import ApiError
from gputop.model.finding import Finding, info, skipped, warning
from gputop.model.fleet import Fleet
from gputop.util.text import name_list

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
