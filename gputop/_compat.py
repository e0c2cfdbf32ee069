"""The Python names of release e44640e that have since moved or been renamed, and where each is now.

They still work, with a `DeprecationWarning`. Nothing in gputop may use them. When you rename something
that `tests/compat/released_names.txt` lists, add it here; `Forward` explains the keys.
"""

import sys
from typing import Any

from gputop.util.deprecated_names import Converted, Forward, ForwardingFinder


def _as_clock(clock: Any) -> Any:
    """A clock used to be a function that returns Unix seconds."""
    from gputop.util.clock import Clock, OverriddenClock

    return clock if isinstance(clock, Clock) else OverriddenClock(clock)


def command_line(words: Any, options: Any, where: str) -> str:
    """Now `equivalent_command`, which takes a `ClusterRef` in place of one flag."""
    import shlex

    from gputop.actions.option_flags import equivalent_command
    from gputop.model.cluster_ref import ClusterRef

    return f"{equivalent_command(words, options, ClusterRef())} {shlex.quote(where)}"


def aim_at(monitor: Any) -> Any:
    """Now `Monitor.ref`."""
    return monitor.ref


def is_live(api: Any) -> Any:
    """Now `ApiClient.is_live`."""
    return api.is_live


_OLD_SEVERITIES = {"error": "bad", "warning": "warn", "": "plain"}
NOTE_LEVELS = ("bad", "warn", "info")
FINDING_SEVERITIES = ("error", "warning", "info")


def _new_severity(word: str) -> str:
    return next((new for new, old in _OLD_SEVERITIES.items() if old == word), word)


def _old_severity(word: str) -> str:
    return _OLD_SEVERITIES.get(word, word)


_NOTE_SEVERITY = Converted("severity", _new_severity, _old_severity)
_PARAGRAPH_STYLE = Converted("style", _new_severity, _old_severity)


def __getattr__(name: str) -> Any:
    """Build the old `advice.blocks.Table` on demand. Two tables became one, and this one had a `header`."""
    if name != "HeaderTable":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from gputop.render.table import Table

    class MatchesEveryTable(type):
        """A metaclass that makes `isinstance` true for any table."""

        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, Table)

    class HeaderTable(Table, metaclass=MatchesEveryTable):
        """A constructor of `Table` under the old parameter names."""

        def __new__(cls, header: Any, rows: Any) -> Any:
            return Table(header, rows)

    return globals().setdefault(name, HeaderTable)


FORWARDS = {
    "gputop.actions.base": Forward(
        "gputop.actions.base",
        {
            "Pace": "Timeouts",
            "together": "gputop.actions.stopping:run_all",
            "uninterrupted": "gputop.actions.stopping:uninterrupted",
            "Action(pace)": "timeouts",
            "Action.pace": "timeouts",
            "Action.rehearsing": "is_dry_run",
            "Action.say(tone)": "severity",
        },
    ),
    "gputop.actions.cordon": Forward(
        "gputop.actions.cordon",
        {"cordon": "gputop.actions.node_writes:cordon", "uncordon": "gputop.actions.node_writes:uncordon"},
    ),
    "gputop.actions.enforce": Forward(
        "gputop.actions.enforce",
        {
            "HISTORY_ANNOTATION": "gputop.actions.procedures.enforce:HISTORY_ANNOTATION",
            "Enforce.must_watch_first": "must_observe_first",
            "Enforce.watch_the_minute": "observe",
        },
    ),
    "gputop.actions.flags": Forward(
        "gputop.actions.option_flags",
        {"READERS": "OPTION_PARSERS", "command_line": "gputop._compat:command_line"},
    ),
    "gputop.actions.preview": Forward(
        "gputop.actions.preview",
        {
            "Tone": "gputop.model.severity:Severity",
            "Row": "gputop.render.table:Row",
            "Row(tone)": "severity",
            "Row.tone": "severity",
            "Table": "gputop.render.table:Table",
            "Step": "Progress",
            "Step(tone)": "severity",
            "Step.tone": "severity",
            "Result": "ActionResult",
            "names": "gputop.util.text:name_list",
            "names(items)": "names",
            "Table.header": "columns",
        },
    ),
    "gputop.actions.rebalance": Forward(
        "gputop.actions.rebalance",
        {"TAINT_MARGIN_SECONDS": "gputop.actions.procedures.rebalance:TAINT_MARGIN_SECONDS"},
    ),
    "gputop.actions.rebalance_preview": Forward(
        "gputop.actions.rebalance_preview", {"ALL_CARDS_UP_TO": "MAX_GPUS_LISTED"}
    ),
    "gputop.actions.removal": Forward(
        "gputop.actions.evictor",
        {
            "fate_table": "gputop.actions.step_table:outcome_table",
            "fate_table(fates)": "outcomes",
            "refusal_of": "describe_refusal",
            "Remover": "PodEvictor",
            "Remover.insist": "evict_with_retry",
            "Successors": "gputop.actions.replacements:ReplacementTracker",
            "progress_of": "gputop.actions.replacements:describe_replacement",
            "progress_of(successor)": "replacement",
        },
    ),
    "gputop.actions.rights": Forward(
        "gputop.actions.rbac",
        {
            "Right": "Permission",
            "LEASE_RIGHTS": "LEASE_PERMISSIONS",
            "node_rights": "node_permissions",
            "removal_rights": "eviction_permissions",
            "event_rights": "event_permissions",
            "Rights": "AccessReviewer",
            "Rights.missing(rights)": "permissions",
        },
    ),
    "gputop.actions.taints": Forward(
        "gputop.actions.taints",
        {"Taints": "SteeringTaints", "PARALLEL_WRITES": "gputop.actions.settle:PARALLEL_REQUESTS"},
    ),
    "gputop.actions.targets": Forward("gputop.actions.find_objects"),
    "gputop.advice.advise": Forward("gputop.advice.capacity"),
    "gputop.advice.advise.answer": Forward(
        "gputop.advice.capacity.answer",
        {
            "Question": "CapacityQuery",
            "Loss": "NodeLoss",
            "Pool": "ModelCapacity",
            "Advice": "CapacityAdvice",
        },
    ),
    "gputop.advice.advise.replicas": Forward(
        "gputop.advice.capacity.replicas", {"Replicas": "ReplicaAdvice"}
    ),
    "gputop.advice.advise.rollout": Forward(
        "gputop.deviceplugin.rollout", {"Step": "RolloutStep", "as_yaml(aim)": "ref"}
    ),
    "gputop.advice.advise.room": Forward(
        "gputop.advice.capacity.headroom",
        {"NodeRoom": "NodeHeadroom", "times": "count_that_fit", "room_on": "headroom_on"},
    ),
    "gputop.advice.advise.show": Forward("gputop.advice.capacity.show"),
    "gputop.advice.advise.sizing": Forward(
        "gputop.advice.capacity.session_size", {"Size": "SessionSize", "Size.thin": "has_little_data"}
    ),
    "gputop.advice.aim": Forward(
        "gputop.model.cluster_ref",
        {"Aim": "ClusterRef", "Aim.blocks": "gputop.render.blocks:with_cluster_flags"},
    ),
    "gputop.advice.ask": Forward("gputop.advice.dispatch", {"aim_at": "gputop._compat:aim_at"}),
    "gputop.advice.blocks": Forward(
        "gputop.render.blocks",
        {
            "Tone": "Style",
            "Line": "Paragraph",
            "Line(tone)": _PARAGRAPH_STYLE,
            "Table": "gputop._compat:HeaderTable",
            "Table.header": "columns",
            "some": "gputop.util.text:name_list",
            "laid_out": "lay_out",
            "Line.tone": _PARAGRAPH_STYLE,
        },
    ),
    "gputop.advice.doctor.chain": Forward(
        "gputop.advice.doctor.replica_config",
        {"Chain": "ReplicaCounts", "trace": "replica_counts", "check_chain": "check_replica_config"},
    ),
    "gputop.advice.doctor.finding": Forward(
        "gputop.model.finding",
        {"Severity": "gputop.model.severity:Severity", "SEVERITIES": "gputop._compat:FINDING_SEVERITIES"},
    ),
    "gputop.advice.doctor.nodes": Forward("gputop.advice.doctor.nodes", {"troubled": "unhealthy_pods"}),
    "gputop.advice.doctor.own": Forward(
        "gputop.advice.doctor.self_check",
        {"check_rights": "gputop.advice.doctor.permissions:check_permissions"},
    ),
    "gputop.advice.doctor.run": Forward(
        "gputop.advice.doctor.run",
        {
            "Checkup": "DoctorReport",
            "gravest_first": "by_severity",
            "examine": "run_checks",
            "show_checkup": "show_doctor_report",
        },
    ),
    "gputop.advice.encoders": Forward("gputop.advice.nvenc"),
    "gputop.advice.lookup": Forward(
        "gputop.kube.lookup",
        {"Found": "OptionalList", "is_live": "gputop._compat:is_live", "look_up": "list_optional"},
    ),
    "gputop.advice.plugin": Forward("gputop.deviceplugin"),
    "gputop.advice.plugin.discover": Forward("gputop.deviceplugin.discover", {"Installs": "PluginInstalls"}),
    "gputop.advice.plugin.files": Forward("gputop.deviceplugin.check_file"),
    "gputop.advice.plugin.install": Forward(
        "gputop.deviceplugin.install",
        {
            "Selection": "ProfileSelection",
            "Install": "PluginInstall",
            "Install.point_at": "set_config_command",
            "whole_card_offers": "gpu_resource_capacity",
            "second_name": "extra_resource_name",
        },
    ),
    "gputop.advice.plugin.nodes": Forward("gputop.deviceplugin.yaml_nodes"),
    "gputop.advice.plugin.profile": Forward("gputop.deviceplugin.profile"),
    "gputop.advice.plugin.schema": Forward("gputop.deviceplugin.schema", {"homes_of": "parents_of"}),
    "gputop.advice.report.build": Forward(
        "gputop.advice.report.build",
        {
            "MOST_IDLE_HOLDERS": "MAX_IDLE_HOLDERS",
            "MOST_GAPS": "MAX_GAPS",
            "Question": "ReportQuery",
            "Attainment": "TargetAttainment",
            "Stretch": "TimelineStep",
        },
    ),
    "gputop.advice.report.page": Forward("gputop.advice.report.html", {"MOST_BARS": "MAX_BARS"}),
    "gputop.advice.report.totals": Forward(
        "gputop.advice.report.totals",
        {"Row": "ReportRow", "Accounts": "UsageTotals", "by_card": "by_gpu", "settle": "sum_usage"},
    ),
    "gputop.advice.why.answer": Forward(
        "gputop.advice.why.answer",
        {"CardAnswer": "GpuSummary", "Why": "Explanation", "explain_waiting": "explain_pending"},
    ),
    "gputop.advice.why.changes": Forward(
        "gputop.advice.why.remedies", {"Change": "Remedy", "changes_for": "remedies_for"}
    ),
    "gputop.advice.why.running": Forward(
        "gputop.advice.why.running", {"Limit": "Bottleneck", "Card": "GpuDiagnosis"}
    ),
    "gputop.advice.why.waiting": Forward(
        "gputop.advice.why.pending", {"NodeAnswer": "NodeFit", "judge_nodes": "evaluate_nodes"}
    ),
    "gputop.cli.answers": Forward(
        "gputop.cli.advice_output",
        {
            "aim_of": "gputop.cli.options:cluster_ref_of",
            "output_option": "gputop.cli.output:output_option",
            "read_period": "gputop.cli.period_options:read_period",
            "MAX_PERIOD_SECONDS": "gputop.cli.period_options:MAX_PERIOD_SECONDS",
        },
    ),
    **{
        f"gputop.cli.{name}": Forward("gputop.cli.actions")
        for name in ("cordon", "drain", "enforce", "evict", "rebalance")
    },
    "gputop.cli.screen": Forward("gputop.cli.tui", {"open_screen": "open_tui"}),
    "gputop.cli.status_formats": Forward("gputop.cli.status_formats", {"Status": "StatusPrinter"}),
    "gputop.cli.writing": Forward(
        "gputop.actions.command_line",
        {
            "WriteCommand": "ActionCommand",
            "switch": "flag_option",
            "valued": "value_option",
            "confirmed": "confirmation_options",
            "perform": "gputop.cli.run_action:run_action",
        },
    ),
    "gputop.demo.cluster": Forward("gputop.demo.cluster", {"Tenant": "SimulatedPod"}),
    "gputop.demo.feed": Forward("gputop.demo.feed", {"DemoFeed.read(board)": "store"}),
    "gputop.demo.manifests": Forward("gputop.demo.manifests", {"card_uuid": "gpu_uuid"}),
    "gputop.demo.patches": Forward("gputop.util.patches"),
    "gputop.demo.scenario": Forward(
        "gputop.demo.scenario", {"Model": "GpuModel", "Workload": "DemoWorkload"}
    ),
    "gputop.feeds.board": Forward(
        "gputop.feeds.store",
        {
            "Reading": "StoredReading",
            "Board": "ReadingStore",
            "Feed": "gputop.feeds.base:Feed",
            "Feed.read(board)": "store",
            "Feed.refresh(board)": "store",
            "Feed.interval(board)": "store",
            "Feed.run(board)": "store",
            "Feed.backfill(board)": "store",
        },
    ),
    "gputop.feeds.bounds": Forward(
        "gputop.feeds.validate_snapshot",
        {"MAX_COUNT": "gputop.model.ranges:MAX_COUNT", "decode_bounded": "decode_snapshot"},
    ),
    "gputop.feeds.cluster": Forward(
        "gputop.feeds.informer",
        {"Cluster": "ClusterInformer", "Cluster(clock)": Converted("clock", _as_clock)},
    ),
    "gputop.feeds.dcgm": Forward(
        "gputop.feeds.dcgm",
        {
            "DcgmLedgers": "DcgmAttributor",
            "DcgmLedgers.accountant": "tracker",
            "DcgmLedgers.accountant(board)": "store",
            "DcgmLedgers.post(board)": "store",
            "DcgmFeed.read(board)": "store",
            "DcgmFileFeed.read(board)": "store",
        },
    ),
    "gputop.feeds.discovery": Forward(
        "gputop.feeds.discovery",
        {
            "is_cluster_role": "is_cluster_exporter",
            "DiscoveryFeed.run(board)": "store",
            "DiscoveryFeed.read(board)": "store",
        },
    ),
    "gputop.feeds.local": Forward(
        "gputop.feeds.local", {"this_node(board)": "store", "LocalFeed.read(board)": "store"}
    ),
    "gputop.feeds.monitor": Forward(
        "gputop.feeds.monitor", {"Monitor.board": "store", "Monitor.prefer": "set_visible_nodes"}
    ),
    "gputop.feeds.prometheus.batches": Forward("gputop.feeds.prometheus.batches", {"Target": "ScrapeTarget"}),
    "gputop.feeds.prometheus.client": Forward(
        "gputop.feeds.prometheus.client",
        {"MAX_ANSWER_BYTES": "gputop.feeds.prometheus.http_session:MAX_ANSWER_BYTES"},
    ),
    "gputop.feeds.prometheus.feed": Forward(
        "gputop.feeds.prometheus.feed",
        {
            "PrometheusFeed.interval(board)": "store",
            "PrometheusFeed.read(board)": "store",
            "PrometheusFeed.run(board)": "store",
            "PrometheusFeed.backfill(board)": "store",
        },
    ),
    "gputop.feeds.prometheus.gains": Forward(
        "gputop.feeds.prometheus.increase", {"Run": "CounterRange", "gains_of": "increase_by_step"}
    ),
    "gputop.feeds.prometheus.graphs": Forward(
        "gputop.feeds.prometheus.graphs", {"CARDS_PER_QUERY": "GPUS_PER_QUERY", "read_graph(board)": "store"}
    ),
    "gputop.feeds.prometheus.ours": Forward(
        "gputop.feeds.prometheus.gputop_series",
        {
            "OurSeries": "GputopSeries",
            "OurSeries.has_cluster_role": "has_cluster_exporter",
            "OurSeries.survey": "discover_targets",
            "OurSeries.survey(board)": "store",
            "OurSeries.read(board)": "store",
        },
    ),
    "gputop.feeds.prometheus.past": Forward(
        "gputop.feeds.prometheus.usage_history",
        {
            "MOST_STRETCHES": "MAX_STEPS",
            "STRETCHES_A_QUERY": "STEPS_PER_QUERY",
            "MOST_PROBES": "MAX_PROBES",
            "ByStretch": "ByStep",
            "Seat": "SeriesKey",
            "Past": "UsageHistory",
            "PastReader": "UsageHistoryReader",
        },
    ),
    "gputop.feeds.prometheus.rebuild": Forward(
        "gputop.feeds.prometheus.decode", {"NodeBuilder": "NodeSnapshotBuilder"}
    ),
    "gputop.feeds.prometheus.sessions": Forward(
        "gputop.feeds.prometheus.session_usage",
        {"POD_LABELS": "POD_GROUPING", "Session": "SessionUsage", "own": "exported_label"},
    ),
    "gputop.feeds.prometheus.theirs": Forward(
        "gputop.feeds.prometheus.dcgm_series",
        {
            "dcgm_figure": "dcgm_expression",
            "DcgmSeries.survey": "discover_targets",
            "DcgmSeries.survey(board)": "store",
            "DcgmSeries.read(board)": "store",
        },
    ),
    "gputop.feeds.snapshots": Forward(
        "gputop.feeds.exporter",
        {"post": "store_snapshot", "post(board)": "store", "ExporterFeed.read(board)": "store"},
    ),
    "gputop.feeds.summary": Forward(
        "gputop.feeds.summary", {"cluster_verdicts(board)": "store", "fleet_events(board)": "store"}
    ),
    "gputop.feeds.turns": Forward(
        "gputop.feeds.poll_scheduler",
        {"MOST_AT_ONCE": "MAX_CONCURRENT_POLLS", "Turns": "PollScheduler", "Turns.call_all": "poll_all"},
    ),
    "gputop.feeds.views": Forward("gputop.feeds.node_views", {"Views": "NodeViews", "Views(board)": "store"}),
    "gputop.kube.client": Forward("gputop.kube.client", {"Page": "ListPage", "Api": "ApiClient"}),
    "gputop.kube.config": Forward(
        "gputop.kube.auth.kubeconfig",
        {
            "Secretive": "Redacted",
            "Cluster": "KubeconfigCluster",
            "Variable": "ExecEnvVar",
            "Plugin": "ExecConfig",
            "User": "KubeconfigUser",
            "Entry": "NamedEntry",
            "is_loopback": "gputop.util.addresses:is_loopback",
        },
    ),
    "gputop.kube.credentials": Forward("gputop.kube.auth.credentials"),
    "gputop.kube.errors": Forward("gputop.kube.errors", {"refusal": "error_from_status"}),
    "gputop.kube.lease": Forward("gputop.kube.lease", {"read_notes": "read_annotations"}),
    "gputop.kube.memory": Forward("gputop.kube.in_memory_server", {"MemoryServer": "InMemoryApiServer"}),
    "gputop.kube.oidc": Forward("gputop.kube.auth.oidc"),
    "gputop.kube.paths": Forward("gputop.kube.paths", {"Target": "ResourcePath"}),
    "gputop.kube.plugin": Forward(
        "gputop.kube.auth.exec_plugin", {"Issued": "ExecCredentialStatus", "PluginRunner": "ExecPluginRunner"}
    ),
    "gputop.kube.related": Forward("gputop.kube.pod_dependencies", {"read_related": "read_pod_dependencies"}),
    "gputop.kube.transport": Forward("gputop.kube.auth.transport", {"Transports.showing": "for_key_pair"}),
    "gputop.kube.writes": Forward(
        "gputop.kube.writes", {"read_again": "refetch_pod", "leave_event": "create_event"}
    ),
    "gputop.model.cordon": Forward("gputop.model.k8s.cordon"),
    "gputop.model.devices": Forward(
        "gputop.model.device_ids",
        {
            "DRA_DRIVER": "gputop.model.sharing.dra:DRA_DRIVER",
            "HAMI_POD_ANNOTATION": "gputop.model.sharing.hami:HAMI_POD_ANNOTATION",
            "hami_grants": "gputop.model.sharing.hami:hami_grants",
        },
    ),
    "gputop.model.errors": Forward("gputop.util.errors"),
    "gputop.model.exposition": Forward("gputop.util.exposition"),
    "gputop.model.fleet": Forward(
        "gputop.model.fleet",
        {"Event": "FleetEvent", "Load": "GpuLoad", "NodeView.gives_card_to": "allocates_gpu_to"},
    ),
    "gputop.model.history": Forward(
        "gputop.model.graph_history",
        {"Figure": "GraphMetric", "FIGURES": "GRAPH_METRICS", "History": "GraphHistory"},
    ),
    "gputop.model.inventory": Forward(
        "gputop.model.inventory",
        {
            "HAMI_NODE_ANNOTATION": "gputop.model.sharing.hami:HAMI_NODE_ANNOTATION",
            "shows_dra": "gputop.model.sharing.dra:shows_dra",
        },
    ),
    "gputop.model.metrics": Forward(
        "gputop.model.metrics",
        {"CARD": "GPU_LABELS", "MIG": "MIG_LABELS", "POD": "POD_LABELS", "SLICE": "SLICE_LABELS"},
    ),
    "gputop.model.notes": Forward(
        "gputop.render.notes",
        {
            "Level": "gputop.model.severity:Severity",
            "LEVELS": "gputop._compat:NOTE_LEVELS",
            "Note(level)": _NOTE_SEVERITY,
            "limit_of": "threshold_for",
            "node_cards": "gpu_models",
            "reaches_card": "can_reach_gpu",
            "card_notes": "gpu_notes",
            "Note.level": _NOTE_SEVERITY,
        },
    ),
    "gputop.model.objects": Forward(
        "gputop.model.k8s.objects",
        {
            "Owner": "OwnerReference",
            "Manager": "ManagedFieldsEntry",
            "Meta": "ObjectMeta",
            "Object": "KubeObject",
            "Port": "gputop.model.k8s.pod_spec:ContainerPort",
            "ClaimSource": "gputop.model.k8s.pod_spec:PvcVolumeSource",
            "DeviceClaim": "gputop.model.k8s.pod_spec:PodResourceClaim",
            "VISIBLE_DEVICES": "gputop.model.k8s.pod_spec:VISIBLE_DEVICES",
            "MPS_MEMORY_LIMIT": "gputop.model.k8s.pod_spec:MPS_MEMORY_LIMIT",
            "Resources": "gputop.model.k8s.pod_spec:Resources",
            "EnvVar": "gputop.model.k8s.pod_spec:EnvVar",
            "Container": "gputop.model.k8s.pod_spec:Container",
            "EmptyDir": "gputop.model.k8s.pod_spec:EmptyDir",
            "HostPath": "gputop.model.k8s.pod_spec:HostPath",
            "Volume": "gputop.model.k8s.pod_spec:Volume",
            "Named": "gputop.model.k8s.pod_spec:Named",
            "PodSpec": "gputop.model.k8s.pod_spec:PodSpec",
            "Terminated": "ContainerTerminated",
            "Waiting": "ContainerWaiting",
        },
    ),
    "gputop.model.readings": Forward(
        "gputop.model.readings",
        {
            "Value": "gputop.model.base:Record",
            "Stream": "EncoderSession",
            "CardFacts": "GpuFacts",
            "PodClaim": "DcgmPodUsage",
            "CardReading": "GpuReading",
            "Holding": "DeviceAssignment",
            "Allocation": "KubeletAllocation",
        },
    ),
    "gputop.model.related": Forward(
        "gputop.model.k8s.pod_dependencies",
        {
            "BudgetSpec": "PdbSpec",
            "BudgetStatus": "PdbStatus",
            "DisruptionBudget": "PodDisruptionBudget",
            "ClaimSpec": "PvcSpec",
            "Claim": "PersistentVolumeClaim",
            "TemplateSpec": "PodTemplateSpec",
            "Template": "PodTemplate",
            "PodPattern": "PodConditionPattern",
            "Strategy": "UpdateStrategy",
            "Related": "PodDependencies",
            "Related.budgets_of": "pdbs_of",
        },
    ),
    "gputop.model.resources": Forward("gputop.model.k8s.resources"),
    "gputop.model.rows": Forward(
        "gputop.render.pod_rows",
        {
            "PodRow.card": "gpu_label",
            "NamespaceRow(busy_cards)": "busy_gpus",
            "NamespaceRow.busy_cards": "busy_gpus",
        },
    ),
    "gputop.model.scheduling": Forward("gputop.model.k8s.scheduling", {"Taint.ours": "is_steering"}),
    "gputop.model.selector": Forward("gputop.model.k8s.selector"),
    "gputop.model.settings": Forward("gputop.model.settings", {"Budgets": "VramBudgets"}),
    "gputop.model.snapshot": Forward(
        "gputop.model.snapshot",
        {"SHARED_MODES": "gputop.model.sharing.mode_table:SHARED_MODES", "Gpu.fill_around": "fill_ratio_of"},
    ),
    "gputop.model.targets": Forward("gputop.slo.gpu_targets", {"judge_card": "judge_gpu"}),
    "gputop.model.text": Forward(
        "gputop.util.text",
        {
            "clean": "printable",
            "clean_lines": "printable_lines",
            "decode_text": "gputop.util.files:decode_text",
        },
    ),
    "gputop.model.trackers": Forward(
        "gputop.slo.pod_targets", {"WaitingPod": "gputop.model.fleet:PendingPod", "Coverage": "WatchCoverage"}
    ),
    "gputop.model.units": Forward(
        "gputop.util.units", {"whole": "format_count", "size": "format_bytes", "span": "format_duration"}
    ),
    "gputop.model.windows": Forward(
        "gputop.util.time_windows", {"Spell": "DurationTracker", "Growth": "GrowthDetector"}
    ),
    "gputop.model.wire": Forward("gputop.model.base"),
    "gputop.model.yamlsafe": Forward("gputop.util.yamlsafe"),
    "gputop.node.accountant": Forward(
        "gputop.node.attribution.usage_tracker",
        {"Accountant": "UsageTracker", "Accountant.recall": "seed_means"},
    ),
    "gputop.node.budgets": Forward(
        "gputop.node.attribution.vram_budget", {"budget_of": "vram_budget", "budget_of(seat)": "assignment"}
    ),
    "gputop.node.cards": Forward(
        "gputop.node.attribution.merge", {"Cards": "MergedGpus", "gather_cards": "merge_gpus"}
    ),
    "gputop.node.cgroup": Forward("gputop.node.sources.cgroup"),
    "gputop.node.counters": Forward(
        "gputop.node.attribution.counters", {"CardCounters": "GpuCounters", "Counters.add_card": "add_gpu"}
    ),
    "gputop.node.dcgm": Forward("gputop.node.sources.dcgm"),
    "gputop.node.dcgm_fields": Forward("gputop.node.sources.dcgm_fields", {"Field": "DcgmField"}),
    "gputop.node.dcgm_page": Forward(
        "gputop.node.sources.dcgm_parser",
        {"MAX_PAGE_BYTES": "MAX_METRICS_BYTES", "parse_page": "parse_metrics"},
    ),
    "gputop.node.inputs": Forward("gputop.node.attribution.inputs"),
    "gputop.node.kubelet": Forward(
        "gputop.node.sources.kubelet", {"DRA_DRIVER": "gputop.model.sharing.dra:DRA_DRIVER"}
    ),
    "gputop.node.ledger": Forward("gputop.node.attribution.attribute", {"Accounts": "Attribution"}),
    "gputop.node.nvml": Forward("gputop.node.sources.nvml"),
    "gputop.node.nvml.calls": Forward(
        "gputop.node.sources.nvml.calls", {"CardLostError": "GpuLostError", "Calls": "NvmlCalls"}
    ),
    "gputop.node.nvml.card": Forward("gputop.node.sources.nvml.gpu", {"Card": "GpuReader"}),
    "gputop.node.nvml.child": Forward("gputop.node.sources.nvml.child"),
    "gputop.node.nvml.gpm": Forward(
        "gputop.node.sources.nvml.gpm", {"Activity": "GpmActivity", "Monitor": "GpmReader"}
    ),
    "gputop.node.nvml.memory": Forward("gputop.node.sources.nvml.vram", {"Memory": "MemoryInfo"}),
    "gputop.node.nvml.mig": Forward(
        "gputop.node.sources.nvml.mig", {"Layout": "MigLayout", "Mig": "MigReader"}
    ),
    "gputop.node.nvml.processes": Forward(
        "gputop.node.sources.nvml.processes", {"Listed": "ListedProcess", "read_use": "read_utilization"}
    ),
    "gputop.node.nvml.protocol": Forward("gputop.node.sources.nvml.protocol"),
    "gputop.node.nvml.sensors": Forward("gputop.node.sources.nvml.sensors"),
    "gputop.node.nvml.session": Forward("gputop.node.sources.nvml.driver", {"Session": "DriverReader"}),
    "gputop.node.nvml.source": Forward("gputop.node.sources.nvml.source"),
    "gputop.node.nvml.vgpu": Forward("gputop.node.sources.nvml.vgpu"),
    "gputop.node.nvml.window": Forward("gputop.node.sources.nvml.window", {"Window": "SampleWindow"}),
    "gputop.node.nvml.worker": Forward("gputop.node.sources.nvml.worker"),
    "gputop.node.nvml.xids": Forward("gputop.node.sources.nvml.xids"),
    "gputop.node.objects": Forward("gputop.node.sources.api_server"),
    "gputop.node.pages": Forward(
        "gputop.util.http",
        {
            "page_url": "parse_url",
            "shown": "redact_url",
            "Page": "HttpFetcher",
            "read_file": "gputop.feeds.dcgm:read_saved_metrics",
        },
    ),
    "gputop.node.podresources": Forward("gputop.node.sources.podresources"),
    "gputop.node.polling": Forward(
        "gputop.node.sources.polling", {"Health": "SourceHealth", "Polled": "PolledSource"}
    ),
    "gputop.node.procfs": Forward("gputop.node.sources.procfs"),
    "gputop.node.replicas": Forward(
        "gputop.node.attribution.replicas",
        {"Slots": "DeviceReplicas", "Locator": "DeviceLocator", "lay_out": "count_replicas"},
    ),
    "gputop.node.sampler": Forward(
        "gputop.node.sampler", {"Sampler.accountant": "tracker", "Sampler.sample(patience)": "timeout"}
    ),
    "gputop.node.seats": Forward(
        "gputop.node.attribution.assignments",
        {
            "Held": "HeldSlice",
            "Seat": "Assignment",
            "Table": "GpuAssignments",
            "Table(seats)": "by_pod",
            "Table.seats": "by_pod",
            "Seating": "Assignments",
            "Seating.tables": "by_gpu",
        },
    ),
    "gputop.plan.board": Forward(
        "gputop.plan.rebalance.state",
        {
            "RebalanceOptions": "gputop.plan.rebalance.options:RebalanceOptions",
            "Board": "RebalanceState",
            "Board.hold": "blockers",
            "Board.landing": "check_destination",
            "Board.why_nowhere": "why_no_destination",
            "without_load": "why_unmeasurable",
            "gains": "is_worth_moving",
        },
    ),
    "gputop.plan.budgets": Forward("gputop.plan.pdb", {"Allowance": "PdbTracker"}),
    "gputop.plan.cards": Forward(
        "gputop.plan.gpu_allocation",
        {
            "Demand": "GpuDemand",
            "Card": "ProjectedGpu",
            "Card.bearing": "with_arrivals",
            "Cards": "ProjectedGpus",
            "Cards.raising": "with_expected",
            "read_cards": "project_gpus",
        },
    ),
    "gputop.plan.drain": Forward(
        "gputop.plan.drain",
        {
            "Kept": "SkippedPod",
            "DrainPlan(fates)": "outcomes",
            "DrainPlan.fates": "outcomes",
            "long_gone": "is_overdue_terminating",
            "keeps": "skip_reason",
            "uses_a_card": "uses_gpu",
        },
    ),
    "gputop.plan.enforce": Forward(
        "gputop.plan.enforce",
        {"Ruling": "EnforceDecision", "Ruling.card": "gpu_name", "full_cards": "full_gpus"},
    ),
    "gputop.plan.fates": Forward(
        "gputop.plan.eviction_outcomes",
        {
            "Outcome": "OutcomeKind",
            "Fate": "EvictionOutcome",
            "Fate(outcome)": "kind",
            "Fate.outcome": "kind",
            "foresee": "simulate_evictions",
        },
    ),
    "gputop.plan.fit": Forward(
        "gputop.plan.fit",
        {
            "STARTING_SECONDS": "gputop.plan.simulated_node:STARTING_SECONDS",
            "Host": "gputop.plan.simulated_node:SimulatedNode",
            "Host.leaves_to_others": "is_externally_managed",
            "Host.plainly_refuses": "fails_quick_check",
        },
    ),
    "gputop.plan.holds": Forward(
        "gputop.plan.eviction_filters", {"holds": "eviction_blockers", "steering_holds": "steering_blockers"}
    ),
    "gputop.plan.instances": Forward("gputop.plan.mig_fit"),
    "gputop.plan.pack": Forward(
        "gputop.plan.rebalance.pack",
        {
            "tenants": "gpu_pods_on",
            "tenants(board)": "state",
            "close_empty_nodes(board)": "state",
            "pack(board)": "state",
        },
    ),
    "gputop.plan.pressure": Forward(
        "gputop.plan.rebalance.pressure",
        {"Level": "GpuPressure", "Level.crowd": "excess_sessions", "Level.hot": "above_limit"},
    ),
    "gputop.plan.rebalance": Forward(
        "gputop.plan.rebalance",
        {
            "RebalancePlan": "gputop.plan.rebalance.planner:RebalancePlan",
            "refuse_partial_view": "gputop.plan.preconditions:require_complete_view",
            "plan_rebalance": "gputop.plan.rebalance.planner:plan_rebalance",
            "next_move": "gputop.plan.rebalance.planner:next_move",
            "next_move(board)": "state",
            "expectations": "gputop.plan.rebalance.planner:expected_demands",
        },
    ),
    "gputop.plan.spread": Forward(
        "gputop.plan.rebalance.spread",
        {
            "overloaded(board)": "state",
            "pointless": "why_move_is_useless",
            "pointless(board)": "state",
            "spread(board)": "state",
        },
    ),
    "gputop.plan.steering": Forward(
        "gputop.plan.rebalance.steering", {"LEAD": "TAINT_MULTIPLIER", "plan_steering(board)": "state"}
    ),
    "gputop.plan.topology": Forward(
        "gputop.plan.topology",
        {"barring_taints": "untolerated_taints", "soft_taints": "count_prefer_no_schedule"},
    ),
    "gputop.plan.volumes": Forward("gputop.plan.volumes", {"claim_keys": "pvc_keys"}),
    "gputop.tui.answers": Forward("gputop.tui.advice"),
    "gputop.tui.answers.flow": Forward("gputop.tui.advice.dialog", {"AnswerScreen": "AdviceDialog"}),
    "gputop.tui.answers.page": Forward("gputop.tui.advice.viewer", {"AnswerPage": "AdviceViewer"}),
    "gputop.tui.app": Forward(
        "gputop.tui.app",
        {
            "GputopApp.on_table_changed": "on_list_table_changed",
            "GputopApp.on_table_opened": "on_list_table_opened",
        },
    ),
    "gputop.tui.columns": Forward("gputop.tui.columns", {"Layout": "ColumnLayout"}),
    "gputop.tui.dialogs": Forward(
        "gputop.tui.dialogs",
        {
            "Reader": "TextDialog",
            "ContextPicker": "gputop.tui.picker:Picker",
            "ContextPicker.on_option_list_option_selected": "on_list_table_opened",
            "help_lines": "gputop.tui.keymap:help_lines",
        },
    ),
    "gputop.tui.marks": Forward("gputop.tui.glyphs"),
    "gputop.tui.pages.base": Forward(
        "gputop.tui.pages.base",
        {
            "Page.show(picture)": "view_context",
            "TablePage.rows(picture)": "view_context",
            "TablePage.details(picture)": "view_context",
            "TablePage.show(picture)": "view_context",
        },
    ),
    "gputop.tui.pages.lists": Forward(
        "gputop.tui.pages.lists",
        {
            "TargetsPage.rows(picture)": "view_context",
            "TargetsPage.details(picture)": "view_context",
            "WaitingPage": "PendingPage",
            "WaitingPage.rows(picture)": "view_context",
            "WaitingPage.details(picture)": "view_context",
            "EventsPage": "gputop.tui.pages.events:EventsPage",
            "EventsPage.rows(picture)": "view_context",
            "EventsPage.details(picture)": "view_context",
        },
    ),
    "gputop.tui.pages.node": Forward(
        "gputop.tui.pages.node",
        {
            "CardRow": "GpuRow",
            "NodePage.open(picture)": "view_context",
            "NodePage.show(picture)": "view_context",
        },
    ),
    "gputop.tui.pages.nodes": Forward(
        "gputop.tui.pages.nodes",
        {
            "node_status(picture)": "view_context",
            "NodesPage.rows(picture)": "view_context",
            "NodesPage.details(picture)": "view_context",
        },
    ),
    "gputop.tui.pages.parts": Forward(
        "gputop.tui.pages.shared_columns",
        {
            "FIGURE_TITLES": "METRIC_TITLES",
            "FIGURE_ROLES": "METRIC_ROLES",
            "card_title": "gpu_title",
            "card_rule": "gpu_rule",
            "card_rule(picture)": "view_context",
            "card_memory": "gpu_memory",
            "card_memory(picture)": "view_context",
            "full_above": "vram_full_threshold",
            "pod_columns": "gputop.tui.pages.pod_columns:pod_columns",
            "pod_text": "gputop.tui.pages.pod_columns:pod_text",
            "pod_identity": "gputop.tui.pages.pod_columns:pod_identity",
            "ProcessRow": "gputop.tui.pages.pod_columns:ProcessRow",
            "PROCESS_COLUMNS": "gputop.tui.pages.pod_columns:PROCESS_COLUMNS",
            "process_rows": "gputop.tui.pages.pod_columns:process_rows",
        },
    ),
    "gputop.tui.pages.pods": Forward(
        "gputop.tui.pages.pods",
        {
            "PodsPage.rows(picture)": "view_context",
            "PodsPage.details(picture)": "view_context",
            "NamespacesPage.rows(picture)": "view_context",
            "NamespacesPage.details(picture)": "view_context",
        },
    ),
    "gputop.tui.paint": Forward(
        "gputop.tui.lines", {"Painted": "LineWidget", "POD_COLOURS": "gputop.model.pod_history:POD_COLOURS"}
    ),
    "gputop.tui.picture": Forward(
        "gputop.tui.view_context",
        {
            "Picture": "ViewContext",
            "Picture.passes": "matches_filter",
            "Picture.nothing": "empty_text",
            "PerNode": "PerNodeCache",
        },
    ),
    "gputop.tui.table": Forward("gputop.tui.list_table", {"Table": "ListTable", "Table.point_at": "move_to"}),
    "gputop.tui.writes": Forward("gputop.tui.actions"),
    "gputop.tui.writes.dialog": Forward("gputop.tui.actions.dialog", {"WriteDialog": "ActionDialog"}),
    "gputop.tui.writes.flags": Forward("gputop.tui.actions.options_form", {"Flags": "OptionsForm"}),
    "gputop.tui.writes.flow": Forward("gputop.tui.actions.launch"),
    "gputop.tui.writes.text": Forward("gputop.tui.actions.preview_lines"),
    "gputop_exporter.cluster_role": Forward(
        "gputop_exporter.cluster_collector",
        {"ClusterRole": "ClusterCollector", "ClusterRole.round(patience)": "timeout"},
    ),
    "gputop_exporter.demo_role": Forward(
        "gputop_exporter.demo_collector", {"DemoRole": "DemoCollector", "DemoRole.round(patience)": "timeout"}
    ),
    "gputop_exporter.exporter": Forward("gputop_exporter.exporter", {"Exporter.round(patience)": "timeout"}),
    "gputop_exporter.page": Forward("gputop_exporter.metrics_writer", {"Page": "MetricsWriter"}),
    "gputop_exporter.roles": Forward(
        "gputop_exporter.collectors",
        {
            "Role": "Collector",
            "Role.round(patience)": "timeout",
            "wait_for(patience)": "timeout",
            "NodeRole": "NodeCollector",
            "NodeRole.round(patience)": "timeout",
        },
    ),
}


def install() -> None:
    """Register the import hook. It must run before any other module of gputop is imported."""
    sys.meta_path.insert(0, ForwardingFinder(FORWARDS))
