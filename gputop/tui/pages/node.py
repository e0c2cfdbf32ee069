"""The page for one node."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from textual.app import ComposeResult
from textual.binding import Binding

from gputop.model.fleet import FleetEvent, NodeView
from gputop.model.graph_history import GRAPH_METRICS, STEP_SECONDS, STEPS
from gputop.model.hardware import short_model
from gputop.model.settings import Thresholds
from gputop.model.snapshot import Gpu
from gputop.render.notes import gpu_notes, node_state, worst_first
from gputop.render.pod_rows import PodRow, pod_rows
from gputop.tui.columns import Column, number_column, text_column
from gputop.tui.glyphs import graph, slice_map
from gputop.tui.lines import Line, Lines, Span, fit, joined, rule, spread
from gputop.tui.list_table import ListTable
from gputop.tui.pages import shared_columns
from gputop.tui.pages.base import NODE_KEYS, POD_KEYS, Page
from gputop.tui.pages.nodes import node_status
from gputop.tui.view_context import Selection, ViewContext
from gputop.util.units import DASH, format_count, format_duration, percent

GpuRow = tuple[NodeView, Gpu, Thresholds]
"""A row of the table of GPUs."""

_TALL_ROWS = 36
"""From this terminal height, the processes are shown below the pods instead of replacing them."""

_GPU_COLUMNS: list[Column[GpuRow]] = [
    number_column("GPU#", 5, lambda row: row[1].index if row[1].index >= 0 else None, format_count),
    text_column("MODEL", 6, lambda row: short_model(row[1].model) or DASH, most=16),
    Column(
        "PODS",
        5,
        lambda row, _: [Span(format_count(row[1].sessions))],
        lambda row: row[1].sessions,
        right=True,
    ),
    shared_columns.ratio_column("gpu", lambda row: row[1].utilization_ratio, 17),
    shared_columns.memory_column(
        lambda row: (row[1].memory_used_bytes, row[1].memory_usable_bytes),
        lambda row: shared_columns.vram_full_threshold(row[0], [row[1]], row[2]),
    ),
    shared_columns.ratio_column("encoder", lambda row: row[1].encoder_utilization_ratio, 13),
    number_column("NVENC", 6, lambda row: row[1].encoder_sessions, format_count, drop=1),
    number_column("DEC", 4, lambda row: row[1].decoder_utilization_ratio, percent, drop=6),
    number_column(
        "TEMP", 5, lambda row: row[1].temperature_celsius, lambda degrees: f"{degrees:.0f}°", drop=2
    ),
    number_column("WATTS", 6, lambda row: row[1].power_watts, format_count, drop=4),
    shared_columns.notes_column(lambda row: worst_first(gpu_notes(*row)), 30, 5),
]


def _graphs(view: NodeView, gpu: Gpu, view_context: ViewContext, width: int, height: int) -> list[Line]:
    """Render the GPU's utilisation, VRAM and encoder graphs side by side."""
    points = max((width - 2) // 3 - 2, 4)
    stride = max(STEPS // 2 // points, 1)
    current = dict(
        zip(
            GRAPH_METRICS, (gpu.utilization_ratio, gpu.fill_ratio, gpu.encoder_utilization_ratio), strict=True
        )
    )
    panels = []
    for metric in GRAPH_METRICS:
        values = view_context.history.series(
            view.name, metric, view_context.fleet.monotonic, points, uuid=gpu.uuid, stride=stride
        )
        title = [
            Span(shared_columns.METRIC_TITLES[metric] + " ", "dim"),
            Span(percent(current[metric]), "strong"),
        ]
        head = spread(title, [Span(f"last {format_duration(points * stride * STEP_SECONDS)}", "dim")], points)
        rows = [[Span(row, shared_columns.METRIC_ROLES[metric])] for row in graph(values, height)]
        panels.append([[Span("│", "track"), *fit(line, points)] for line in (head, *rows)])
    return [[Span(" "), *joined(row, " ")] for row in zip(*panels, strict=True)]


class NodePage(Page):
    """One node's GPUs, with the slices, memory, graphs, pods and processes of the selected GPU."""

    KEYS = (*POD_KEYS, ("←→", "GPU", ""), ("t", "processes", ""), ("esc", "back", "escape"), *NODE_KEYS)
    BINDINGS = [
        Binding("t", "processes"),
        Binding("left,h", "card(-1)", priority=True),
        Binding("right,l", "card(1)", priority=True),
    ]

    def __init__(self) -> None:
        super().__init__("node")
        self.node = ""
        self._view_context: ViewContext | None = None
        self._gpus = ListTable(
            _GPU_COLUMNS, lambda row: row[1].uuid, faded=lambda row: row[0].stale, id="gpus"
        )
        self._gpus.moved = self._redraw
        self._gpu_details = Lines(id="gpu-details")
        self._pods = ListTable(
            shared_columns.pod_columns(with_node=False), lambda row: row.key, faded=lambda row: row.view.stale
        )
        self._processes = ListTable(
            shared_columns.PROCESS_COLUMNS, lambda row: f"{row[1].pid}/{row[1].mig}", id="processes"
        )
        self._processes_first = False

    def compose(self) -> ComposeResult:
        yield from (self._gpus, self._gpu_details, self._pods, self._processes)

    @property
    def table(self) -> ListTable[Any]:
        return self._processes if self._processes_first else self._pods

    def open(self, node: str, view_context: ViewContext, row: object) -> None:
        """Show `node`, with the cursors on the GPU and the pod that `row` refers to."""
        self.node, self._processes_first = node, False
        self._pods.marks.clear()
        for table in (self._gpus, self._pods, self._processes):
            table.show(())
        self.show(view_context)
        if isinstance(row, FleetEvent):
            self._gpus.move_to(row.card)
        elif isinstance(row, PodRow):
            self._gpus.move_to(row.gpu.uuid if row.gpu else "")
            self._pods.move_to(row.key)

    def show(self, view_context: ViewContext) -> None:
        self._view_context = view_context
        view = view_context.fleet.by_name.get(self.node) or NodeView(
            name=self.node, error="the node no longer exists"
        )
        self._gpus.show([(view, gpu, view_context.thresholds) for gpu in view.last_gpus])
        self._gpus.display = bool(view.last_gpus)
        gpu = self._gpus.current[1] if self._gpus.current else None
        self._gpu_details.show(lambda width: self._gpu_lines(view, gpu, view_context, width))
        pods = [
            row
            for row in pod_rows(view, view_context.namespace)
            if (row.gpu is gpu or row.gpu is None)
            and view_context.matches_filter(
                partial(shared_columns.pod_text, row), row.pod.metadata.labels if row.pod else {}
            )
        ]
        self._pods.show(pods, view_context.empty_text("No pod was found on this GPU."))
        lists_processes = gpu is not None and gpu.blind is False and view.capabilities.lists_processes
        processes = shared_columns.process_rows(gpu) if gpu else []
        self._processes.show(
            [row for row in processes if view_context.matches_filter(partial(_process_text, row))],
            view_context.empty_text(
                "No process is running on this GPU."
                if lists_processes
                else "This feed does not list processes."
            ),
        )
        tall = self.app.size.height >= _TALL_ROWS
        self._pods.display = tall or not self._processes_first
        self._processes.display = tall or self._processes_first

    def _gpu_lines(
        self, view: NodeView, gpu: Gpu | None, view_context: ViewContext, width: int
    ) -> list[Line]:
        status = node_status(view, view_context, width)
        if gpu is None:
            return [rule([Span(view.name, "strong")], width, [Span(node_state(view), "dim")]), *status]
        facts = [
            node_state(view) if view.node else "",
            f"driver {gpu.driver}" if gpu.driver else "",
            gpu.uuid if width > 130 else "",
        ]
        return [
            rule(shared_columns.gpu_title(view, gpu), width, [Span(" · ".join(filter(None, facts)), "dim")]),
            *status,
            [Span(" SLICES ", "dim"), *slice_map(gpu, width - 9)],
            *shared_columns.gpu_memory(view, gpu, view_context, width),
            *_graphs(view, gpu, view_context, width, max((self.app.size.height - 12) // 5, 2)),
            [Span("─" * width, "track")],
        ]

    def _redraw(self) -> None:
        if self._view_context is not None:
            self.show(self._view_context)

    def action_card(self, step: int) -> None:
        """Select the GPU that is `step` rows from the current one."""
        self._gpus.action_move(step)

    def action_processes(self) -> None:
        """Switch between the pod table and the process table."""
        self._processes_first = not self._processes_first
        self._redraw()
        self.table.focus()

    def selection(self) -> Selection:
        """Return this node, and the selected pods if the pod table has the focus.

        With the cursor on a process or a GPU, the keys for pods have nothing to act on.
        """
        pods = self._pods.chosen if self._pods.has_focus else []
        return Selection(
            (self.node,),
            tuple(dict.fromkeys(map(shared_columns.pod_identity, pods))),
            bool(self._pods.marked),
        )

    def visible_nodes(self) -> Iterable[str]:
        return (self.node,)

    def cursor_node(self) -> str:
        return self.node


def _process_text(row: shared_columns.ProcessRow) -> str:
    return f"{row[1].pid} {row[1].name} {row[0]}"
