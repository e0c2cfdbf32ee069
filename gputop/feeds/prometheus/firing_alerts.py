"""Read gputop's firing alerts from the `ALERTS` series, which every Prometheus-compatible store has."""

import math
from collections.abc import Mapping, Sequence

from gputop.feeds.prometheus.alert_scope import AlertScope, Labels, alert_scope, is_replica_label
from gputop.feeds.prometheus.client import Prometheus
from gputop.feeds.prometheus.decode import as_exported
from gputop.feeds.prometheus.query_groups import collect_warnings, gather_queries
from gputop.feeds.store import ReadingStore
from gputop.model.alert_texts import ALERT_PREFIX, build_alert, worst_first
from gputop.model.alerts import Alert
from gputop.model.k8s.objects import Node
from gputop.util.errors import GputopError
from gputop.util.exposition import Sample
from gputop.util.text import name_list

MAX_ALERTS_PER_RULE = 200
"""The limit is for each rule, so that a storm of one alert does not hide the others."""

_RULE_OUTPUT = "cluster:gputop_node_slices_allocatable:sum or cluster:gputop_gpu_utilization:mean"
_REPLICA_LABELS = ("replica", "prometheus_replica", "rule_replica", "thanos_ruler_replica")


async def read_alerts(
    prometheus: Prometheus, store: ReadingStore, exporters: Sequence[Labels], own_pods: set[tuple[str, str]]
) -> tuple[Alert, ...]:
    """Return this cluster's firing alerts, worst first. Raise GputopError if they cannot be known.

    `exporters` has the labels of the node exporters' series, and `own_pods` the namespace and name of each
    exporter's pod.
    """
    cluster = store.cluster
    nodes = cluster.nodes if cluster and cluster.nodes_complete else None
    with collect_warnings() as warnings:
        starts, scope = await alert_starts(prometheus, exporters, nodes)
        samples, counts = await gather_queries(
            prometheus.query(f"bottomk by (alertname) ({MAX_ALERTS_PER_RULE}, {starts})", prometheus.now()),
            prometheus.query(f"count by (alertname) ({starts})", prometheus.now()),
        )
    if warnings and not samples:
        raise GputopError(f"{prometheus.where} may have answered in part: {min(warnings)}")
    if not samples and not scope.has_rules:
        raise GputopError(
            f"{prometheus.where} does not evaluate gputop's rules for this cluster. "
            "`gputop install` installs them, and `gputop bundle` writes them out."
        )
    alerts = worst_first(alert_of(sample, own_pods) for sample in samples)
    _check_one_cluster(alerts, scope, prometheus.where)
    cut = [
        f"{count.value:.0f} {count.labels.get('alertname')}"
        for count in counts
        if count.value > MAX_ALERTS_PER_RULE
    ]
    store.note(
        "alert_storm",
        f"Only {MAX_ALERTS_PER_RULE} alerts of each rule are shown. Firing: {name_list(sorted(cut))}."
        if cut
        else None,
    )
    store.note("partial_alerts", f"Some alerts may be missing: {min(warnings)}" if warnings else None)
    return alerts


async def alert_starts(
    prometheus: Prometheus, exporters: Sequence[Labels], nodes: Mapping[str, Node] | None, seconds: int = 0
) -> tuple[str, AlertScope]:
    """Return PromQL for the start of each of this cluster's firing alerts, and how it selects them.

    With `seconds`, it is for the alerts that fired at any time within the last `seconds`.
    """
    found = await prometheus.query(f"count without (resource) ({_RULE_OUTPUT})", prometheus.now())
    evaluators = [sample.labels for sample in found]
    scope = alert_scope(exporters, evaluators, nodes, prometheus.matchers)
    replica_labels = {name for labels in evaluators for name in labels if is_replica_label(name)}
    return _starts_expression(scope, sorted(replica_labels.union(_REPLICA_LABELS)), seconds), scope


def _starts_expression(scope: AlertScope, replica_labels: Sequence[str], seconds: int) -> str:
    """Return PromQL for when each firing alert became active, or 0 where the evaluator does not record it."""
    matchers = ",".join((f'alertname=~"{ALERT_PREFIX}.+"', *scope.matchers))
    merged = f"max without ({', '.join(('alertstate', 'alertgroup', *replica_labels))})"
    selectors = f'ALERTS{{alertstate="firing",{matchers}}}', f"ALERTS_FOR_STATE{{{matchers}}}"
    firing, began = (
        f"{merged} (max_over_time({each}[{seconds}s]))" if seconds else f"{merged} ({each})"
        for each in selectors
    )
    return f"({began} and {firing}) or 0 * {firing}"


def alert_of(sample: Sample, own_pods: set[tuple[str, str]]) -> Alert:
    labels = dict(as_exported(sample).labels)
    # Without honor_labels, the rules see the exporter's pod in place of the workload's.
    if (labels.get("namespace"), labels.get("pod")) in own_pods:
        labels = {key: text for key, text in labels.items() if key not in ("namespace", "pod", "container")}
    name = labels.pop("alertname", "")
    return build_alert(name, labels, sample.value if 0 < sample.value < math.inf else None)


def _check_one_cluster(alerts: Sequence[Alert], scope: AlertScope, where: str) -> None:
    clusters = sorted({alert.labels.get("cluster", "") for alert in alerts})
    if len(clusters) > 1:
        raise GputopError(
            f"{where} has alerts of {len(clusters)} clusters. "
            f"Choose one: --prometheus-selector cluster={clusters[-1]}"
        )
    if shared := sorted(scope.ambiguous_nodes.intersection(alert.node for alert in alerts)):
        raise GputopError(
            f"Several clusters in {where} have a node named {shared[0]}, and its alerts do not say which is "
            "meant. Give each cluster's series a `cluster` label, with the chart's value monitors.cluster."
        )
