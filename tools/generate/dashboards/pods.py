"""The dashboard of pods and their slices."""

from tools.generate.dashboards.panels import Column, dashboard, graph, stat, table
from tools.generate.dashboards.queries import IDLE, POD, POD_LEGEND, by, pod, series

_SLICE = "node, gpu, mig, slice, namespace, pod, container"
_USED, _BUDGET, _HELD = (
    pod("pod_gpu_memory_used_bytes"),
    pod("pod_gpu_memory_budget_bytes"),
    pod("pod_gpu_slices"),
)
_ZERO_IF_ANY_POD = f"0 * count({series('pod_info')})"


def _count_pods(condition: str) -> str:
    """Return a query that counts matching pods. It gives 0, not no data, as long as any pod is known."""
    return f"count(group by (namespace, pod) ({condition})) or {_ZERO_IF_ANY_POD}"


PODS = dashboard(
    "pods",
    "Pods and slices",
    "Each pod's GPU use, compared with the slices that it holds.",
    [
        stat(
            "Pods on GPUs", "Pods on a GPU, with or without a slice.", "none", _count_pods(series("pod_info"))
        ),
        stat("Slices held", "Slices that those pods hold.", "none", f"sum({_HELD})"),
        stat(
            "Over budget",
            "Pods above their VRAM budget or fair share.",
            "none",
            _count_pods(f"{_USED} > {_BUDGET}"),
        ),
        stat(
            "Without a slice",
            "Pods that use a GPU without requesting one, so the scheduler does not count them.",
            "none",
            _count_pods(f"{_HELD} == 0"),
        ),
    ],
    [
        table(
            "Pods",
            "A row for each pod and GPU. The budget is explicit, or else the fair share of its slices.",
            POD,
            Column("VRAM", "bytes", _USED),
            Column("Budget", "bytes", _BUDGET),
            Column("GPU", "percentunit", pod("pod_gpu_utilization_ratio")),
            Column("Encoder", "percentunit", pod("pod_gpu_encoder_utilization_ratio")),
            Column("Slices", "none", _HELD),
            Column("Idle for", "s", f"{by(POD, 'pod_gpu_quiet_seconds')} and {IDLE}"),
            height=12,
        )
    ],
    [
        graph(
            "Busiest pods",
            "The ten pods with the largest share of a GPU's time, at each moment.",
            "percentunit",
            {POD_LEGEND: f"topk(10, {pod('pod_gpu_utilization_ratio')})"},
        ),
        graph(
            "Largest pods",
            "The ten pods with the most VRAM, at each moment.",
            "bytes",
            {POD_LEGEND: f"topk(10, {_USED})"},
        ),
    ],
    [
        graph(
            "VRAM against budget",
            "The ten pods that use most of their budget. Time-slicing does not enforce it.",
            "percentunit",
            {POD_LEGEND: f"topk(10, {_USED} / {_BUDGET})"},
        ),
        graph(
            "VRAM growth",
            "The ten pods whose VRAM grows most steadily, as in a leak.",
            "binBps",
            {POD_LEGEND: f"topk(10, {pod('pod_gpu_memory_growth_bytes_per_second')})"},
        ),
    ],
    [
        table(
            "Slices",
            "The driver does not know about slices, so a container's use is split evenly over its slices.",
            _SLICE,
            Column("VRAM", "bytes", by(_SLICE, "slice_memory_used_bytes")),
            Column("GPU", "percentunit", by(_SLICE, "slice_utilization_ratio")),
            height=12,
        )
    ],
)
