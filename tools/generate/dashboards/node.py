"""The dashboard of one node and its GPUs."""

from tools.generate.dashboards.panels import Column, dashboard, graph, stat, table
from tools.generate.dashboards.queries import (
    FILL,
    GPU,
    GPU_LEGEND,
    POD_LEGEND,
    USABLE,
    by,
    node_slices,
    per_gpu,
    pod,
    series,
    threshold,
)

_MIG = GPU + ", mig"
_XID = GPU + ", xid, class"
_INFO_LABELS = GPU + ", model, sharing, driver"


def _with_info_labels(query: str) -> str:
    return f"({query}) * on ({GPU}) group_right {by(_INFO_LABELS, 'gpu_info')}"


NODE = dashboard(
    "node",
    "Node and GPU",
    "Choose a node to see its GPUs: their load, which pods use their memory, and their health.",
    [
        stat("Ready", "Whether every chosen node is Ready.", "bool_yes_no", f"min({series('node_ready')})"),
        stat(
            "Cordoned",
            "Whether any chosen node is cordoned.",
            "bool_yes_no",
            f"max({series('node_unschedulable')})",
        ),
        stat("GPUs up", "Physical GPUs that respond.", "none", f"sum({per_gpu('gpu_up')})"),
        stat(
            "Slices used",
            "Slices that pods request, as the scheduler counts them.",
            "none",
            f"sum({node_slices('requested')})",
        ),
        stat(
            "Slices allocatable",
            "Slices that are advertised and healthy.",
            "none",
            f"sum({node_slices('allocatable')})",
        ),
        stat(
            "Slices per GPU",
            "Slices requested per physical GPU.",
            "none",
            f"max({series('node_oversubscription_ratio')})",
        ),
    ],
    [
        table(
            "GPUs",
            "A GPU in MIG mode reports no utilisation, and one without NVENC reports no encoder load.",
            _INFO_LABELS,
            Column("VRAM", "percentunit", _with_info_labels(FILL)),
            Column("GPU", "percentunit", _with_info_labels(per_gpu("gpu_utilization_ratio"))),
            Column("Encoder", "percentunit", _with_info_labels(per_gpu("gpu_encoder_utilization_ratio"))),
            Column("Sessions", "none", _with_info_labels(per_gpu("gpu_sessions"))),
            Column("Up", "bool_yes_no", _with_info_labels(per_gpu("gpu_up"))),
            Column("Suspect", "bool_yes_no", _with_info_labels(per_gpu("gpu_suspect"))),
            height=7,
        )
    ],
    [
        graph(
            "Utilisation",
            "The share of time with a kernel running, not the share of the GPU's cores in use.",
            "percentunit",
            {GPU_LEGEND: per_gpu("gpu_utilization_ratio")},
        ),
        graph(
            "VRAM fill",
            "Used VRAM divided by usable VRAM, which excludes reserved memory.",
            "percentunit",
            {GPU_LEGEND: FILL, "limit": f"min({threshold('memory_full')})"},
        ),
    ],
    [
        graph(
            "Utilisation by pod",
            "Each pod's own share of its GPU's time.",
            "percentunit",
            {POD_LEGEND: pod("pod_gpu_utilization_ratio")},
            stacked=True,
        ),
        graph(
            "VRAM by owner",
            "With all namespaces chosen, these add up to the VRAM in use.",
            "bytes",
            {
                POD_LEGEND: pod("pod_gpu_memory_used_bytes"),
                "{{owner}}": f"sum by (owner) ({by(GPU + ', owner', 'gpu_other_memory_bytes')})",
                "limit: usable": f"sum({USABLE})",
            },
            stacked=True,
        ),
    ],
    [
        graph(
            "Temperature",
            "The core temperature of each GPU.",
            "celsius",
            {GPU_LEGEND: per_gpu("gpu_temperature_celsius"), "limit": f"min({threshold('temperature')})"},
        ),
        graph(
            "Power",
            "The power draw of each GPU. The dashed line is the highest of their power limits.",
            "watt",
            {GPU_LEGEND: per_gpu("gpu_power_watts"), "limit": f"max({per_gpu('gpu_power_limit_watts')})"},
        ),
        graph(
            "Throttled GPUs",
            "GPUs whose clocks are throttled, by reason. The power cap is normal under load.",
            "none",
            {"{{reason}}": f"sum by (reason) ({by(GPU + ', reason', 'gpu_throttled')})"},
        ),
    ],
    [
        table(
            "XIDs",
            "Driver errors. The hardware class calls for a drain; the application class is the pod's fault.",
            _XID,
            Column("Last seen", "dateTimeFromNow", by(_XID, "gpu_xid_last_timestamp_seconds") + " * 1000"),
            Column("Count", "none", by(_XID, "gpu_xid_errors_total")),
        ),
        table(
            "ECC errors",
            "Errors since the driver was loaded. Empty on GPUs without ECC.",
            GPU,
            Column("Uncorrected", "none", per_gpu("gpu_ecc_errors_total", 'kind="uncorrected"')),
            Column("Corrected", "none", per_gpu("gpu_ecc_errors_total", 'kind="corrected"')),
        ),
    ],
    [
        table(
            "MIG instances",
            "Empty unless a GPU is in MIG mode.",
            _MIG,
            Column("VRAM used", "bytes", by(_MIG, "mig_memory_used_bytes")),
            Column("VRAM", "bytes", by(_MIG, "mig_memory_total_bytes")),
        ),
        table(
            "Sources",
            "The exporter's data sources. A source that is not configured is not listed.",
            "node, source",
            Column("Last read duration", "s", by("node, source", "source_duration_seconds")),
            Column("Up", "bool_yes_no", by("node, source", "source_up")),
        ),
    ],
)
