"""The dashboard of the whole fleet and its targets."""

from tools.generate.dashboards.panels import Column, dashboard, graph, stat, table, verdict
from tools.generate.dashboards.queries import GPU, USABLE, by, node_slices, per_gpu, series, threshold

_MEAN_UTILIZATION = "avg(" + per_gpu("gpu_target_value", 'target="utilization"') + ")"
_MIN_UTILIZATION = (
    f"avg({threshold('utilization', 'min')} and on ({GPU}) "
    + per_gpu("gpu_target_value", 'target="utilization"')
    + ")"
)
_SESSIONS = 'target="sessions"'
_CONTAINER = "namespace, pod, container, node"
_OOM, _SCHEDULING = 'target="oom"', 'target="scheduling"'
_SCHEDULING_LIMIT = series("cluster_threshold", 'name="scheduling"', 'bound="max"')
_LATENCY_BUCKETS = series("scheduling_latency_seconds_bucket")
_ALERTS = 'ALERTS{cluster="$cluster", alertname=~"Gputop.+", alertstate="firing"}'
_ALERT_LABELS = "alertname, severity, node, gpu, namespace, pod"
_ACTION = "policy, action, reason, outcome"
_ACTIONS = f"sum by ({_ACTION}) ({by(_ACTION + ', instance', 'guard_actions_total')})"
# A counter appears with its first action, which `increase` would miss.
_GUARD_ACTIONS = f"clamp_min({_ACTIONS} - {_ACTIONS.replace('})', '} offset 10m)')}, 0) or {_ACTIONS}"

FLEET = dashboard(
    "fleet",
    "Fleet and targets",
    "Whether the fleet meets its four targets, and which nodes cause a target to be missed.",
    [
        verdict(
            "Utilisation target",
            "The mean utilisation of all GPUs, compared with the mean of their thresholds.",
            f"{_MEAN_UTILIZATION} > bool {_MIN_UTILIZATION}",
        ),
        verdict(
            "Sessions target",
            "Missed when any shared GPU has more pods than its maximum.",
            f"min({series('gpu_target_met', _SESSIONS)})",
        ),
        verdict(
            "OOM target",
            "For the whole cluster. Unknown until the cluster exporter has run for the whole window.",
            f"min({series('cluster_target_met', _OOM)})",
        ),
        verdict(
            "Scheduling target",
            "For the whole cluster. Missed if a Pending pod or the window's 95th percentile is too slow.",
            f"min({series('cluster_target_met', _SCHEDULING)})",
        ),
    ],
    [
        stat(
            "Mean utilisation",
            "Over the target's window, with each physical GPU counted once.",
            "percentunit",
            _MEAN_UTILIZATION,
        ),
        stat(
            "Most sessions on a GPU",
            "The number of pods that hold a slice, on the shared GPU that has the most.",
            "none",
            f"max({series('gpu_target_value', _SESSIONS)})",
        ),
        stat(
            "OOM kills",
            "OOM kills of GPU pods in the target's window. Running out of VRAM is not an OOM kill.",
            "none",
            f"max({series('cluster_target_value', _OOM)})",
        ),
        stat(
            "Scheduling latency",
            "The longest current wait or the window's 95th percentile, whichever is longer.",
            "s",
            f"max({series('cluster_target_value', _SCHEDULING)})",
        ),
    ],
    [
        graph(
            "Load",
            "Means over all GPUs. Desktops can fill a GPU at low utilisation, so check the encoder too.",
            "percentunit",
            {
                "GPU": f"avg({per_gpu('gpu_utilization_ratio')})",
                "VRAM": f"sum({per_gpu('gpu_memory_used_bytes')}) / sum({USABLE})",
                "encoder": f"avg({per_gpu('gpu_encoder_utilization_ratio')})",
                "limit: minimum utilisation": _MIN_UTILIZATION,
            },
        ),
        graph(
            "Slices",
            "Every slice of every GPU, by state.",
            "none",
            {"{{state}}": f"sum by (state) ({by(GPU + ', state', 'gpu_slices')})"},
            stacked=True,
        ),
    ],
    [
        table(
            "Nodes",
            "A dash in place of the readings means that the node's exporter is not reporting.",
            "node",
            Column("GPU", "percentunit", f"avg by (node) ({per_gpu('gpu_utilization_ratio')})"),
            Column(
                "VRAM",
                "percentunit",
                f"sum by (node) ({per_gpu('gpu_memory_used_bytes')}) / sum by (node) ({USABLE})",
            ),
            Column("Encoder", "percentunit", f"avg by (node) ({per_gpu('gpu_encoder_utilization_ratio')})"),
            Column("Slices used", "none", f"sum by (node) ({node_slices('requested')})"),
            Column("Allocatable", "none", f"sum by (node) ({node_slices('allocatable')})"),
            Column("GPUs up", "none", f"sum by (node) ({per_gpu('gpu_up')})"),
            Column("GPUs expected", "none", by("node", "node_gpus_expected")),
            Column("Ready", "bool_yes_no", by("node", "node_ready")),
            Column("Cordoned", "bool_yes_no", by("node", "node_unschedulable")),
            height=12,
        )
    ],
    [
        graph(
            "Scheduling latency over time",
            "How long the cluster's GPU pods wait for the scheduler, in whole seconds.",
            "s",
            {
                "latency": f"max({series('cluster_target_value', _SCHEDULING)})",
                "limit": f"max({_SCHEDULING_LIMIT})",
            },
        ),
        graph(
            "Pods scheduled",
            "GPU pods that were scheduled in the preceding hour, by scheduling latency.",
            "none",
            {"within {{le}} s": f"round(max by (le) (increase({_LATENCY_BUCKETS}[1h])))"},
        ),
    ],
    [
        table(
            "Pending pods",
            "Run `gputop why NAMESPACE/POD` for the reason.",
            "namespace, pod",
            Column("Pending for", "s", by("namespace, pod", "pod_waiting_seconds")),
        ),
        table(
            "OOM kills",
            "The last kill of each container, within the target's window.",
            _CONTAINER,
            Column(
                "When", "dateTimeFromNow", by(_CONTAINER, "pod_last_oom_kill_timestamp_seconds") + " * 1000"
            ),
        ),
        table(
            "VRAM kills",
            "The last exit of each container with a CUDA out-of-memory error. Needs the pod's "
            "terminationMessagePolicy: FallbackToLogsOnError, or the chart's cluster.readLogs.",
            _CONTAINER,
            Column(
                "When", "dateTimeFromNow", by(_CONTAINER, "pod_last_vram_kill_timestamp_seconds") + " * 1000"
            ),
        ),
    ],
    [
        stat(
            "Guard: breaker open",
            "While it is open, the guard cordons and evicts nothing. No value means that no guard leads.",
            "bool_yes_no",
            f"max({series('guard_breaker_open')})",
        ),
        graph(
            "Guard: nodes",
            "The nodes that the guard keeps new sessions off.",
            "none",
            {
                "tainted": f"max({series('guard_tainted_nodes')})",
                "cordoned": f"max({series('guard_cordoned_nodes')})",
                "limit: cordon budget": f"max({series('guard_cordon_budget_nodes')})",
            },
        ),
        graph(
            "Guard: actions",
            "What it did in the preceding 10 minutes, or would have. `gputop guard --status` has more.",
            "none",
            {"{{policy}}: {{action}}, {{reason}} ({{outcome}})": _GUARD_ACTIONS},
        ),
        table(
            "Guard: policies",
            "A policy is stuck while it has work that it cannot do, or no reading that it can use.",
            "policy, mode",
            Column("Stuck for", "s", by("policy, mode", "guard_policy_stuck_seconds")),
        ),
    ],
    [
        table(
            "Alerts",
            "The cluster's gputop alerts that are firing. Needs the alerting rules to be installed.",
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
