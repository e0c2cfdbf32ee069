"""The dashboard of use and idle time by namespace."""

from tools.generate.dashboards.panels import Column, dashboard, graph, stat, table
from tools.generate.dashboards.queries import GPU, IDLE, POD, by, hours, pod, series

_SLICE_TIME = "pod_gpu_slice_seconds_total"
_HELD, _VRAM = pod("pod_gpu_slices"), pod("pod_gpu_memory_used_bytes")
_HELD_HOURS = hours("namespace", _SLICE_TIME)
_IDLE_HOURS = hours("namespace", _SLICE_TIME, 'state="idle"')
_KNOWN_HOURS = hours("namespace", _SLICE_TIME, 'state!="unknown"')
_IDLE_SLICES = f"{_HELD} * {by(POD, 'pod_gpu_idle')}"
_JOULES = f"max by ({GPU}) (increase({series('gpu_energy_joules_total')}[$__range]))"

WASTE = dashboard(
    "namespaces",
    "Namespaces and waste",
    "Which namespaces hold slices, and how long those are idle. Hours are over the chosen time range.",
    [
        stat(
            "Slice-hours held", "Slice-hours that the chosen namespaces held.", "none", f"sum({_HELD_HOURS})"
        ),
        stat(
            "Idle share",
            "The idle share of those hours. Time with no reading is excluded. A streaming pod is never idle.",
            "percentunit",
            f"sum({_IDLE_HOURS}) / sum({_KNOWN_HOURS})",
        ),
        stat("Slices idle now", "Slices held by pods that are idle.", "none", f"sum({_IDLE_SLICES})"),
        stat(
            "Energy",
            "Energy used by the chosen nodes' GPUs, for all namespaces.",
            "kwatth",
            f"sum({_JOULES}) / 3.6e6",
        ),
    ],
    [
        table(
            "Namespaces",
            "A GPU-hour is a whole GPU kept busy for an hour; a slice-hour is a slice held for one.",
            "namespace",
            Column("Idle slice-hours", "none", _IDLE_HOURS),
            Column("Slice-hours", "none", _HELD_HOURS),
            Column("Idle share", "percentunit", f"({_IDLE_HOURS}) / ({_KNOWN_HOURS})"),
            Column("GPU-hours", "none", hours("namespace", "pod_gpu_busy_seconds_total")),
            Column("Slices now", "none", f"sum by (namespace) ({_HELD})"),
            Column("VRAM now", "bytes", f"sum by (namespace) ({_VRAM})"),
        )
    ],
    [
        graph(
            "Slices held",
            "Slices held, by namespace.",
            "none",
            {"{{namespace}}": f"sum by (namespace) ({_HELD})"},
            stacked=True,
        ),
        graph(
            "Slices idle",
            "Slices held by idle pods, by namespace.",
            "none",
            {"{{namespace}}": f"sum by (namespace) ({_IDLE_SLICES})"},
            stacked=True,
        ),
    ],
    [
        graph(
            "GPUs busy",
            "The pods' utilisation, summed: 1 is a whole GPU kept busy.",
            "none",
            {"{{namespace}}": f"sum by (namespace) ({pod('pod_gpu_utilization_ratio')})"},
            stacked=True,
        ),
        graph(
            "VRAM",
            "VRAM in use, by namespace.",
            "bytes",
            {"{{namespace}}": f"sum by (namespace) ({_VRAM})"},
            stacked=True,
        ),
    ],
    [
        table(
            "Idle pods",
            "Pods that are neither busy nor streaming, longest idle first.",
            POD,
            Column("Idle for", "s", f"{by(POD, 'pod_gpu_quiet_seconds')} and {IDLE}"),
            Column("Slices", "none", f"{_HELD} and {IDLE}"),
            Column("VRAM", "bytes", f"{_VRAM} and {IDLE}"),
        )
    ],
)
