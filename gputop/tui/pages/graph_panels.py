"""The graphs of a GPU, stacked by pod, and those of one pod."""

import math
from collections.abc import Sequence

from gputop.model.fleet import NodeView
from gputop.model.graph_history import GRAPH_METRICS, STEP_SECONDS, STEPS, GraphMetric
from gputop.model.pod_history import PodMetric
from gputop.model.snapshot import Gpu
from gputop.render.pod_rows import PodRow
from gputop.tui.glyphs import marked, pod_colours
from gputop.tui.graphs import Bar, Graph, points_for, side_by_side
from gputop.tui.lines import SEVERITY_ROLES, Line, Span
from gputop.tui.pages.shared_columns import METRIC_ROLES, METRIC_TITLES, gpu_figure
from gputop.tui.pressure import budget_pressure, gpu_pressure
from gputop.tui.view_context import ViewContext
from gputop.util.units import GIB, format_count, gib, percent

Series = Sequence[float | None]
_PERCENT_TOPS = (10, 20, 50, 100)
_FPS_TOPS = (60, 90, 120, 240, 480, 960)
_GIB_TOPS = (1, 2, 4, 6, 8, 12, 16, 24, 32, 48, 64, 80, 96, 144, 192)


def _stride(points: int) -> int:
    """The steps in each bar, so that a graph covers about half of the history."""
    return max(round(STEPS / 2 / points), 1)


def _axis_end(view_context: ViewContext) -> str:
    return "then" if view_context.fleet.past else "now"


def stacked_bars(totals: Series, parts: Sequence[tuple[Series, str]], plain_role: str) -> list[Bar]:
    """Divide each total among the parts, in percent. What no part accounts for goes on top, in grey.

    If nothing is known of any part, the bars have the one colour `plain_role`.
    """
    if all(value is None for values, _ in parts for value in values):
        return [None if total is None else [(total * 100, plain_role)] for total in totals]
    bars: list[Bar] = []
    for point, total in enumerate(totals):
        if total is None:
            bars.append(None)
            continue
        layers = [(value, role) for values, role in parts if (value := values[point])]
        accounted = sum(value for value, _ in layers)
        # The pods and the GPU are sampled at different moments, so the pods' sum can be the larger.
        scale = 100 * min(total / accounted, 1) if accounted else 0
        rest = max(total - accounted, 0) * 100
        bars.append([*((value * scale, role) for value, role in layers), (rest, "track")])
    return bars


def gpu_graphs(view: NodeView, gpu: Gpu, view_context: ViewContext, width: int, height: int) -> list[Line]:
    """Render the GPU's utilisation, VRAM and encoder graphs side by side."""
    history, now, own = view_context.history, view_context.fleet.monotonic, view_context.thresholds
    metrics = [metric for metric in GRAPH_METRICS if metric != "encoder" or gpu.has_encoder is not False]
    points = points_for(len(metrics), width)
    stride, colour = _stride(points), pod_colours(history, view.name)
    roles = {use.key: colour(gpu, use) for use in gpu.pods}

    def graph(metric: GraphMetric) -> Graph:
        totals = history.series(view.name, metric, now, points, uuid=gpu.uuid, stride=stride)
        parts = [
            (
                history.pod_series(view.name, key, metric, now, points, uuid=gpu.uuid, stride=stride),
                roles[key],
            )
            for key in sorted(roles, key=roles.__getitem__)
        ]
        plain_role = SEVERITY_ROLES[gpu_pressure(view, gpu, metric, own)] or METRIC_ROLES[metric]
        return Graph(gpu_figure(view, gpu, metric, own), stacked_bars(totals, parts, plain_role), 100, "%")

    return side_by_side(
        [graph(metric) for metric in metrics], height, stride * STEP_SECONDS, _axis_end(view_context)
    )


def _top(values: Series, tops: Sequence[int], slack: float = 1.03) -> float:
    """The first of `tops` that the values stay below, or barely pass."""
    peak = max((value for value in values if value is not None), default=0)
    return next((top for top in tops if peak <= top * slack), math.ceil(peak))


def _split_at(amount: float, budget: float | None, role: str, excess_role: str) -> Bar:
    within = min(amount, budget or amount)
    return [(within, role), (amount - within, excess_role)]


def pod_graphs(row: PodRow, view_context: ViewContext, width: int, height: int) -> list[Line]:
    """Render a pod's utilisation, its VRAM beside its budget, its encoder load and its frame rate.

    The frame rate is left out for a pod that has not encoded. A pod without a reading has no graphs.
    """
    view, gpu, use, history = row.view, row.gpu, row.use, view_context.history
    if gpu is None:
        return []

    def series(metric: PodMetric, points: int, stride: int, factor: float = 1) -> Series:
        now = view_context.fleet.monotonic
        values = history.pod_series(view.name, use.key, metric, now, points, uuid=gpu.uuid, stride=stride)
        return [None if value is None else value * factor for value in values]

    has_frames = series("fps", 1, STEPS) != [None]
    if not has_frames and series("gpu", 1, STEPS) == series("vram", 1, STEPS) == [None]:
        return [[Span(" No graphs: this pod's own use has not been measured.", "dim")]]
    points = points_for(4 if has_frames else 3, width)
    stride, role = _stride(points), pod_colours(history, view.name)(gpu, use)

    def plain(name: str, figure: str, values: Series, tops: Sequence[int], unit: str) -> Graph:
        title = [Span(f"{name} ", "dim"), Span(figure, "dim" if view.stale else "strong")]
        return Graph(
            title, [None if each is None else [(each, role)] for each in values], _top(values, tops), unit
        )

    def ratio_graph(metric: GraphMetric, current: float | None) -> Graph:
        values = series(metric, points, stride, 100)
        return plain(METRIC_TITLES[metric], percent(current), values, _PERCENT_TOPS, "%")

    used = series("vram", points, stride, (gpu.memory_usable_bytes or 0) / GIB)
    budget = use.memory_budget_bytes / GIB if use.memory_budget_bytes else None
    pressure = budget_pressure(view, gpu, use, view_context.thresholds)
    excess_role = "bad" if use.budget_kind == "explicit" else SEVERITY_ROLES[pressure] or role
    figure = Span(marked(gib(use.memory_used_bytes), pressure), SEVERITY_ROLES[pressure] or "strong")
    against = f"/{gib(use.memory_budget_bytes)}" if budget else ""
    unit = "" if points < 20 else " GiB" if points < 28 or not budget else " GiB budget"
    memory = Graph(
        [Span("VRAM ", "dim"), figure, Span(against + unit, "dim")],
        [None if each is None else _split_at(each, budget, role, excess_role) for each in used],
        _top([*used, budget], _GIB_TOPS, slack=1),
        "G",
        budget,
    )
    graphs = [
        ratio_graph("gpu", use.utilization_ratio),
        memory,
        ratio_graph("encoder", use.encoder_utilization_ratio),
    ]
    if has_frames:
        graphs.append(
            plain("FPS", format_count(use.encoder_fps), series("fps", points, stride), _FPS_TOPS, "")
        )
    return side_by_side(graphs, height, stride * STEP_SECONDS, _axis_end(view_context))
