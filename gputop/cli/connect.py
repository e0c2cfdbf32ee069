"""The construction of a Monitor from the flags and the settings: which cluster, and which feeds."""

import os
import re
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from gputop.cli.options import Options, cluster_ref_of
from gputop.cli.output import warn
from gputop.cli.progress import showing_progress
from gputop.feeds.automatic import AutomaticFeed
from gputop.feeds.base import Feed
from gputop.feeds.dcgm import DcgmFeed, DcgmFileFeed, is_file
from gputop.feeds.discovery import DiscoveryFeed
from gputop.feeds.exporter import ExporterFeed
from gputop.feeds.informer import ClusterInformer
from gputop.feeds.local import LocalFeed
from gputop.feeds.monitor import Monitor
from gputop.kube.auth.kubeconfig import k3s_hint, load_config
from gputop.kube.client import ApiClient
from gputop.model.chart import DEFAULT_NAMESPACE
from gputop.model.lean_snapshot import for_decisions
from gputop.model.settings import ContextSettings, FeedSettings, PrometheusSettings, Settings
from gputop.settings import load_settings
from gputop.util.clock import SYSTEM_CLOCK, OverriddenClock
from gputop.util.errors import InputError
from gputop.util.text import excerpt

_EXPORTER_NAMESPACES = (DEFAULT_NAMESPACE, "gpu-operator", "nvidia-gpu-operator", "kube-system", "monitoring")


def build_monitor(options: Options, *, for_guard: bool = False, direct: bool = False) -> Monitor:
    """Return a Monitor, not yet started, for the cluster and feeds that the flags and settings select.

    `direct` is the guard's --direct.
    """
    monitor = _monitor(options, for_guard=for_guard, direct=direct)
    monitor.past_flags = cluster_ref_of(options).past_flags
    monitor.while_loading = partial(showing_progress, lambda: f"Loading: {monitor.progress()}")
    if for_guard:
        monitor.judges_gpus = False
        monitor.store.keeps_history, monitor.store.transform = False, for_decisions
    return monitor


def _monitor(options: Options, *, for_guard: bool, direct: bool) -> Monitor:
    settings = load_settings(options.config, warn=lambda message: warn(f"warning: {message}"))
    if options.namespace and not re.fullmatch(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?", options.namespace):
        raise InputError(f"{excerpt(options.namespace)} is not the name of a namespace.")
    has_feed_flag = bool(options.exporter or options.dcgm or options.prometheus or options.local)
    if options.replay is not None:
        if has_feed_flag or options.objects or options.demo:
            raise InputError("--replay brings its own cluster and readings. Leave out the other feed.")
        from gputop.history.recording.reader import RecordingFeed

        return Monitor(settings, None, [RecordingFeed(options.replay, settings.targets)])
    if options.demo:
        if has_feed_flag or options.objects:
            raise InputError("--demo brings its own cluster and readings. Leave out the other feed.")
        from gputop.demo.feed import demo_monitor

        return demo_monitor(_readonly(settings, options.readonly))
    if options.objects:
        cluster = _from_file(options.objects, settings)
        feed = _choose_feed(options, settings.feed if has_feed_flag else FeedSettings(), has_feed_flag)
        return Monitor(_readonly(settings, options.readonly), cluster, _feeds(feed, None))
    # A saved /metrics output is from another time and perhaps another cluster, so no cluster is joined to it.
    config = (
        None
        if any(map(is_file, options.dcgm))
        else load_config(options.kubeconfig, options.context, options.impersonate)
    )
    context_settings = (
        settings.contexts.get(config.context, ContextSettings()) if config else ContextSettings()
    )
    settings = _readonly(settings, options.readonly or context_settings.readonly)
    feed = _choose_feed(options, context_settings.feed or settings.feed, has_feed_flag)
    if config is None or any(map(is_file, feed.dcgm)):
        return Monitor(settings, None, _feeds(feed, None) or [LocalFeed(_no_cluster_advice())])
    api = ApiClient(config, readonly=settings.readonly)
    cluster = ClusterInformer(
        api, settings.targets, namespace=options.namespace or config.namespace or "default"
    )
    feeds = _feeds(feed, api)
    if for_guard and not feeds:
        feeds = [_guard_feed(cluster, settings, direct=direct or config.is_in_cluster)]
    if not feeds:
        feeds = [AutomaticFeed(cluster, feed.prometheus) if feed.find_prometheus else DiscoveryFeed(cluster)]
    return Monitor(settings, cluster, feeds)


def _guard_feed(cluster: ClusterInformer, settings: Settings, *, direct: bool) -> DiscoveryFeed:
    """Any pod can look like an exporter, so the guard believes only those in namespaces that it trusts."""
    usual = (*_EXPORTER_NAMESPACES, cluster.api.namespace) if direct else _EXPORTER_NAMESPACES
    return DiscoveryFeed(cluster, direct=direct, namespaces=settings.guard.exporter_namespaces or usual)


def build_cluster_monitor(options: Options) -> tuple[Monitor, ApiClient]:
    """Return a Monitor of nodes and pods alone, for a command that needs a cluster but no readings."""
    monitor = build_monitor(options)
    if monitor.api is None:
        raise InputError(f"There is no cluster. {k3s_hint() or 'Give one with --kubeconfig or $KUBECONFIG.'}")
    if not monitor.demo:
        monitor.feeds = ()
    return monitor, monitor.api


def _readonly(settings: Settings, readonly: bool) -> Settings:
    return replace(settings, readonly=settings.readonly or readonly)


def _no_cluster_advice() -> str:
    remedy = k3s_hint() or "Give a cluster with --kubeconfig or a feed with --exporter."
    return (
        f"There is no kubeconfig, and no GPU can be read on this machine. {remedy} "
        "To look around, run gputop --demo.\n"
    )


def _from_file(path: str, settings: Settings) -> ClusterInformer:
    from gputop.kube.in_memory_server import InMemoryApiServer
    from gputop.kube.objects_file import iter_objects

    api = InMemoryApiServer(iter_objects(path)).api(Path(path).name, path=path)
    # The clock stops at the time the file was saved, so that waits and windows end there.
    saved = os.path.getmtime(path) if os.path.isfile(path) else SYSTEM_CLOCK.time()
    return ClusterInformer(api, settings.targets, clock=OverriddenClock(lambda: saved))


def _choose_feed(options: Options, stored: FeedSettings, has_feed_flag: bool) -> FeedSettings:
    """Return the feed settings to use. A feed on the command line replaces the one in the settings."""
    prometheus = stored.prometheus
    if has_feed_flag and prometheus.url not in ("", options.prometheus):
        prometheus = PrometheusSettings()  # Its credentials are for that server alone.
    headers = dict(prometheus.headers)
    for header in options.prometheus_header:
        found = re.fullmatch(r"\s*([\w-]+)\s*[:=]\s*(.*)", header)
        if found is None:
            raise InputError("Write --prometheus-header as NAME:VALUE.")
        headers[found[1]] = found[2]
    prometheus = replace(
        prometheus,
        url=(options.prometheus or "") if has_feed_flag else prometheus.url,
        selector=options.prometheus_selector or prometheus.selector,
        bearer_token_file=options.prometheus_token_file or prometheus.bearer_token_file,
        ca_file=options.prometheus_ca_file or prometheus.ca_file,
        headers=headers,
    )
    if not has_feed_flag:
        return replace(stored, prometheus=prometheus)
    return FeedSettings(
        exporter=options.exporter, dcgm=options.dcgm, local=options.local, prometheus=prometheus
    )


def _feeds(chosen: FeedSettings, api: ApiClient | None) -> list[Feed]:
    feeds: list[Feed] = [ExporterFeed(address) for address in dict.fromkeys(chosen.exporter)]
    feeds += [
        DcgmFileFeed(address) if is_file(address) else DcgmFeed(address)
        for address in dict.fromkeys(chosen.dcgm)
    ]
    if chosen.prometheus.url:
        from gputop.feeds.prometheus.client import Prometheus
        from gputop.feeds.prometheus.feed import PrometheusFeed

        feeds.append(PrometheusFeed(Prometheus(chosen.prometheus, api)))
    return [*feeds, LocalFeed()] if chosen.local else feeds
