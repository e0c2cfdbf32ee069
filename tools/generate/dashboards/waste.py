from tools.generate.dashboards.panels import Column, dashboard, graph, stat, table
from tools.generate.dashboards.queries import CARD, IDLE, POD, by, hours, pod, series

_SLICE_TIME = "pod_gpu_slice_seconds_total"
_HELD, _VRAM = pod("pod_gpu_slices"), pod("pod_gpu_memory_used_bytes")
_HELD_HOURS = hours("namespace", _SLICE_TIME)
_IDLE_HOURS = hours("namespace", _SLICE_TIME, 'state="idle"')
_KNOWN_HOURS = hours("namespace", _SLICE_TIME, 'state!="unknown"')
_IDLE_SLICES = f"{_HELD} * {by(POD, 'pod_gpu_idle')}"
_JOULES = f"max by ({CARD}) (increase({series('gpu_energy_joules_total')}[$__range]))"

WASTE = dashboard(
    "namespaces",
    "Namespaces and waste",
    "Who holds the slices, and how much of that time they do nothing. Hours are over the chosen time range.",
    [
        stat("Slice-hours held", "By the chosen namespaces.", "none", f"sum({_HELD_HOURS})"),
        stat(
            "Of them idle",
            "Time with no reading counts neither way, and a pod that streams is never idle.",
            "percentunit",
            f"sum({_IDLE_HOURS}) / sum({_KNOWN_HOURS})",
        ),
        stat("Slices idle now", "Held by pods that are idle.", "none", f"sum({_IDLE_SLICES})"),
        stat("Energy", "Of the chosen nodes' cards, whoever used them.", "kwatth", f"sum({_JOULES}) / 3.6e6"),
    ],
    [
        table(
            "Namespaces",
            "A GPU-hour is a whole card kept busy for an hour; a slice-hour is a slice held for one.",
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
            "By namespace.",
            "none",
            {"{{namespace}}": f"sum by (namespace) ({_HELD})"},
            stacked=True,
        ),
        graph(
            "Slices idle",
            "Held by idle pods, by namespace.",
            "none",
            {"{{namespace}}": f"sum by (namespace) ({_IDLE_SLICES})"},
            stacked=True,
        ),
    ],
    [
        graph(
            "Cards' worth of work",
            "The pods' utilisation, summed: 1 is a whole card kept busy.",
            "none",
            {"{{namespace}}": f"sum by (namespace) ({pod('pod_gpu_utilization_ratio')})"},
            stacked=True,
        ),
        graph(
            "VRAM", "By namespace.", "bytes", {"{{namespace}}": f"sum by (namespace) ({_VRAM})"}, stacked=True
        ),
    ],
    [
        table(
            "Idle pods",
            "Neither busy nor streaming, longest first.",
            POD,
            Column("Idle for", "s", f"{by(POD, 'pod_gpu_quiet_seconds')} and {IDLE}"),
            Column("Slices", "none", f"{_HELD} and {IDLE}"),
            Column("VRAM", "bytes", f"{_VRAM} and {IDLE}"),
        )
    ],
)
