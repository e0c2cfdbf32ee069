from tools.generate.dashboards.panels import Column, dashboard, graph, stat, table, verdict
from tools.generate.dashboards.queries import CARD, USABLE, by, card, node_slices, series, threshold

_MEAN = "avg(" + card("gpu_target_value", 'target="utilization"') + ")"
_LEAST = (
    f"avg({threshold('utilization', 'min')} and on ({CARD}) "
    + card("gpu_target_value", 'target="utilization"')
    + ")"
)
_SESSIONS = 'target="sessions"'
_OOM, _SCHEDULING = 'target="oom"', 'target="scheduling"'
_SCHEDULING_LIMIT = series("cluster_threshold", 'name="scheduling"', 'bound="max"')
_PLACED = series("scheduling_latency_seconds_bucket")
_ALERTS = 'ALERTS{cluster="$cluster", alertname=~"Gputop.+", alertstate="firing"}'
_ALERT_LABELS = "alertname, severity, node, gpu, namespace, pod"

FLEET = dashboard(
    "fleet",
    "Fleet and targets",
    "Whether the fleet meets its four targets, and which nodes are behind a miss.",
    [
        verdict(
            "Utilisation target", "The mean over cards, against their thresholds.", f"{_MEAN} > bool {_LEAST}"
        ),
        verdict(
            "Sessions target",
            "Missed when any shared card has more pods than its maximum.",
            f"min({series('gpu_target_met', _SESSIONS)})",
        ),
        verdict(
            "OOM target",
            "For the whole cluster. Unknown until the cluster role has watched the whole window.",
            f"min({series('cluster_target_met', _OOM)})",
        ),
        verdict(
            "Scheduling target",
            "For the whole cluster. Missed by a waiting pod, or by the window's 95th percentile.",
            f"min({series('cluster_target_met', _SCHEDULING)})",
        ),
    ],
    [
        stat(
            "Mean utilisation",
            "Over the target's window, with each physical card counted once.",
            "percentunit",
            _MEAN,
        ),
        stat(
            "Most sessions on a card",
            "Pods that hold a slice of the fullest shared card.",
            "none",
            f"max({series('gpu_target_value', _SESSIONS)})",
        ),
        stat(
            "OOM kills",
            "Of GPU pods, in the target's window. Running out of VRAM is no OOM kill.",
            "none",
            f"max({series('cluster_target_value', _OOM)})",
        ),
        stat(
            "Scheduling latency",
            "The longest present wait or the window's 95th percentile, whichever is longer.",
            "s",
            f"max({series('cluster_target_value', _SCHEDULING)})",
        ),
    ],
    [
        graph(
            "Load",
            "Means over the cards. A desktop card can be full at low utilisation, so read the encoder too.",
            "percentunit",
            {
                "GPU": f"avg({card('gpu_utilization_ratio')})",
                "VRAM": f"sum({card('gpu_memory_used_bytes')}) / sum({USABLE})",
                "encoder": f"avg({card('gpu_encoder_utilization_ratio')})",
                "limit: least utilisation wanted": _LEAST,
            },
        ),
        graph(
            "Slices",
            "Every slice of every card, by what it is doing.",
            "none",
            {"{{state}}": f"sum by (state) ({by(CARD + ', state', 'gpu_slices')})"},
            stacked=True,
        ),
    ],
    [
        table(
            "Nodes",
            "A dash under the readings means that the node's exporter is silent.",
            "node",
            Column("GPU", "percentunit", f"avg by (node) ({card('gpu_utilization_ratio')})"),
            Column(
                "VRAM",
                "percentunit",
                f"sum by (node) ({card('gpu_memory_used_bytes')}) / sum by (node) ({USABLE})",
            ),
            Column("Encoder", "percentunit", f"avg by (node) ({card('gpu_encoder_utilization_ratio')})"),
            Column("Slices used", "none", f"sum by (node) ({node_slices('requested')})"),
            Column("Allocatable", "none", f"sum by (node) ({node_slices('allocatable')})"),
            Column("Cards up", "none", f"sum by (node) ({card('gpu_up')})"),
            Column("Cards expected", "none", by("node", "node_gpus_expected")),
            Column("Ready", "bool_yes_no", by("node", "node_ready")),
            Column("Cordoned", "bool_yes_no", by("node", "node_unschedulable")),
            height=12,
        )
    ],
    [
        graph(
            "Wait for a node",
            "How long the cluster's GPU pods wait for the scheduler, in whole seconds.",
            "s",
            {
                "judged": f"max({series('cluster_target_value', _SCHEDULING)})",
                "limit": f"max({_SCHEDULING_LIMIT})",
            },
        ),
        graph(
            "Pods placed",
            "GPU pods that were bound in the hour before, by the most that they waited.",
            "none",
            {"within {{le}} s": f"round(max by (le) (increase({_PLACED}[1h])))"},
        ),
    ],
    [
        table(
            "Waiting pods",
            "Run `gputop why NAMESPACE/POD` for the reason.",
            "namespace, pod",
            Column("Waiting", "s", by("namespace, pod", "pod_waiting_seconds")),
        ),
        table(
            "OOM kills",
            "The last kill of each container, within the target's window.",
            "namespace, pod, container, node",
            Column(
                "When",
                "dateTimeFromNow",
                by("namespace, pod, container, node", "pod_last_oom_kill_timestamp_seconds") + " * 1000",
            ),
        ),
    ],
    [
        table(
            "Alerts",
            "The cluster's gputop alerts that are firing. Needs the rules.",
            _ALERT_LABELS,
            Column("Firing", "bool_yes_no", f"max by ({_ALERT_LABELS}) ({_ALERTS})"),
        ),
        table(
            "Exporters",
            "A row with demo=true is simulated data.",
            "role, version, demo",
            Column("Running", "none", f"count by (role, version, demo) ({series('build_info')})"),
        ),
    ],
)
