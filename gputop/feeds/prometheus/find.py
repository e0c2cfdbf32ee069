"""Find the Service of the Prometheus that scrapes this cluster's GPUs."""

import asyncio
import re

from msgspec.structs import replace

from gputop.feeds.informer import ClusterInformer
from gputop.feeds.prometheus.client import Prometheus
from gputop.feeds.prometheus.feed import PrometheusFeed
from gputop.feeds.store import ReadingStore
from gputop.kube.client import ApiClient
from gputop.kube.lookup import list_optional
from gputop.kube.pod_access.services import Service
from gputop.model.settings import PrometheusSettings
from gputop.util.errors import GputopError

MAX_CANDIDATES = 8
PROBE_SECONDS = 10
_SELECTORS = (
    "operated-prometheus=true",
    "app.kubernetes.io/name in (prometheus,vmsingle)",
    "app=prometheus",
)
"""The labels that the Prometheus Operator, the community's chart and VictoriaMetrics's operator set."""
_TRUSTED_NAMESPACE = re.compile("monitoring|prometheus|observability|victoria|^(gputop|kube-system|vm)$")
"""Evictions rest on the readings, so a server in a tenant's namespace is never used unasked."""
_PORT_NAMES = ("web", "http-web", "http")
_PORTS = (9090, 8428, 8429)
_USUAL = "monitoring/prometheus-operated:9090"
"""It is tried by a user who may not list Services."""


async def find_prometheus(
    cluster: ClusterInformer, settings: PrometheusSettings, store: ReadingStore
) -> PrometheusFeed | None:
    """Return a feed from the Service that knows the most of the cluster's nodes, if any does.

    Of `settings`, only the selector and the times are used, since the credentials are for another server.
    """
    own = PrometheusSettings(selector=settings.selector, timeout=settings.timeout, interval=settings.interval)
    urls = (await _candidates(cluster.api))[:MAX_CANDIDATES]
    feeds = [PrometheusFeed(Prometheus(replace(own, url=url), cluster.api)) for url in urls]
    best = None
    try:
        scores = await asyncio.gather(*(_score(feed, cluster, store) for feed in feeds))
        if any(map(any, scores)):
            best = feeds[scores.index(max(scores))]
    finally:
        await asyncio.gather(*(feed.aclose() for feed in feeds if feed is not best))
    return best


async def _candidates(api: ApiClient) -> list[str]:
    lists = await asyncio.gather(
        *(list_optional(api, "/api/v1/services", Service, {"labelSelector": each}) for each in _SELECTORS)
    )
    urls = [
        f"{service.key}:{port.port}"
        for found in lists
        for service in found.items
        if _TRUSTED_NAMESPACE.search(service.namespace)
        for port in service.spec.ports
        if port.name in _PORT_NAMES or port.port in _PORTS
    ]
    return [_USUAL] if lists[0].missing else list(dict.fromkeys(urls))


async def _score(feed: PrometheusFeed, cluster: ClusterInformer, store: ReadingStore) -> tuple[int, int]:
    """Count the cluster's nodes that a server has gputop's series of, and those that it has any of.

    A server that holds several clusters counts as having none, since their nodes' names may repeat.
    """
    try:
        async with asyncio.timeout(PROBE_SECONDS):
            await feed.find_targets(ReadingStore(store.settings, cluster, store.clock))
    except (GputopError, TimeoutError):
        return 0, 0
    if len(feed.clusters) > 1:
        return 0, 0
    return len(cluster.nodes.keys() & feed.exporter_nodes), len(cluster.nodes.keys() & feed.nodes)
