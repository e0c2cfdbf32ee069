"""The page that lists every GPU node."""

from collections.abc import Sequence
from functools import cached_property

from gputop.model.fleet import GpuLoad, NodeView
from gputop.model.settings import Thresholds
from gputop.model.severity import Severity
from gputop.render.notes import Note, gpu_models, node_notes, node_state
from gputop.render.pod_rows import pod_rows
from gputop.tui.columns import Column, number_column, plain_table, text_column
from gputop.tui.glyphs import notes_line, slice_gauge
from gputop.tui.lines import SEVERITY_ROLES, Line, Span, rule, shorten
from gputop.tui.list_table import ListTable
from gputop.tui.pages.base import NODE_KEYS, TablePage
from gputop.tui.pages.shared_columns import (
    gpu_memory,
    gpu_rule,
    memory_column,
    notes_column,
    pod_columns,
    ratio_column,
    vram_full_threshold,
    wrapped,
)
from gputop.tui.view_context import PerNodeCache, ViewContext
from gputop.util.units import format_count, format_duration

_POD_COLUMNS = pod_columns(with_node=False)


class NodeRow:
    """One row of the node table, which caches the values that are costly to compute."""

    def __init__(self, view: NodeView, thresholds: Thresholds) -> None:
        self.view = view
        self.thresholds = thresholds

    @property
    def load(self) -> GpuLoad:
        return self.view.last_load

    @cached_property
    def notes(self) -> list[Note]:
        stale = [Note(Severity.WARNING, "stale: these are its last readings")] if self.view.stale else []
        return stale + node_notes(self.view, self.thresholds)

    @cached_property
    def cards(self) -> str:
        """The node's GPUs by model, such as `2×A10`."""
        return gpu_models(self.view)

    @cached_property
    def state(self) -> str:
        state = node_state(self.view).replace("NotReady,Cordoned", "NotReady+C")
        return "Stale" if self.view.stale and state in ("Ready", "–") else state

    def text(self) -> str:
        """Return the text that the filter searches."""
        pods = (use.key for gpu in self.view.last_gpus for use in gpu.pods)
        return " ".join((self.view.name, self.state, self.cards, *(note.text for note in self.notes), *pods))


def _name_cell(row: NodeRow, width: int) -> Line:
    """Render the node's name after a mark for its worst note, since the NOTE column may not fit."""
    if row.view.stale:
        severity, mark = Severity.WARNING, "~"
    else:
        severity = row.notes[0].severity if row.notes else Severity.INFO
        mark = {Severity.ERROR: "✗", Severity.WARNING: "!"}.get(severity, " ")
    return [Span(mark + " ", SEVERITY_ROLES[severity]), Span(shorten(row.view.name, width - 2))]


def _state_cell(row: NodeRow, width: int) -> Line:
    roles = {"Ready": "", "–": "dim", "Cordoned": "warn", "Stale": "warn"}
    return [Span(row.state, roles.get(row.state, "bad"))]


def _slices_used_ratio(row: NodeRow) -> float | None:
    slices = row.view.slices
    return None if slices is None or slices.used is None else slices.used / max(slices.allocatable, 0.5)


COLUMNS: list[Column[NodeRow]] = [
    Column("  NODE", 12, _name_cell, lambda row: f"  {row.view.name}", 42, snug=True),
    Column("STATE", 8, _state_cell, lambda row: row.state, 10, snug=True),
    text_column("GPUS", 7, lambda row: row.cards, most=14, drop=1),
    Column(
        "SLICES",
        7,
        lambda row, width: slice_gauge(row.view.slices, width),
        _slices_used_ratio,
        14,
        right=True,
    ),
    ratio_column("gpu", lambda row: row.load.utilization_ratio, 17, least=10),
    memory_column(
        lambda row: (row.load.memory_used_bytes, row.load.memory_usable_bytes),
        lambda row: vram_full_threshold(row.view, row.view.last_gpus, row.thresholds),
    ),
    ratio_column("encoder", lambda row: row.load.encoder_utilization_ratio, 13),
    number_column("NVENC", 6, lambda row: row.load.encoder_sessions, format_count, drop=2),
    number_column(
        "TEMP", 5, lambda row: row.load.temperature_celsius, lambda degrees: f"{degrees:.0f}°", drop=3
    ),
    number_column("WATTS", 6, lambda row: row.load.power_watts, format_count, drop=5),
    notes_column(lambda row: row.notes, 24, 4),
]


def node_status(view: NodeView, view_context: ViewContext, width: int) -> list[Line]:
    """Render why a node's readings are stale or missing. Return no lines if they are current."""
    if view.stale:
        age = format_duration(view_context.fleet.age_of(view))
        return wrapped(f"~ Stale: the last reading is {age} old. {view.error}", width, "warn")
    if not view.last_gpus:
        has_host_driver = view.inventory.sharing.traits.has_host_driver
        cause = view.error if has_host_driver else "virtual machines own its GPUs"
        problem = f"No readings: {cause}" if cause else "No readings"
        return wrapped(f"{problem}. Only allocation is known.", width, "dim")
    return []


class NodesPage(TablePage[NodeRow]):
    """Every GPU node, with the GPUs and pods of the current node below."""

    KEYS = (*NODE_KEYS, ("⏎", "open", "open"))
    EMPTY = "No GPU node was found. Press D to run doctor, or try `gputop --demo`."

    def __init__(self) -> None:
        super().__init__(
            "nodes", ListTable(COLUMNS, lambda row: row.view.name, faded=lambda row: row.view.stale)
        )
        self._rows = PerNodeCache[NodeRow]()

    def rows(self, view_context: ViewContext) -> Sequence[NodeRow]:
        rows = self._rows.each(view_context.fleet, lambda view: NodeRow(view, view_context.thresholds))
        return [row for row in rows if view_context.matches_filter(row.text, row.view.labels)]

    def node_of(self, row: NodeRow) -> str:
        return row.view.name

    def details(self, row: NodeRow, view_context: ViewContext, width: int) -> Sequence[Line]:
        view, pods = row.view, list(pod_rows(row.view, view_context.namespace))
        lines: list[Line] = []
        for gpu in view.last_gpus:
            lines += [gpu_rule(view, gpu, view_context, width), *gpu_memory(view, gpu, view_context, width)]
            if gpu_pods := [pod for pod in pods if pod.gpu is gpu]:
                lines += plain_table(_POD_COLUMNS, gpu_pods, width, like=pods)
        if view.stale:
            lines = [[span._replace(role="dim") for span in line] for line in lines]
        unplaced = [pod for pod in pods if pod.gpu is None]
        if unplaced or not lines:
            lines.append(
                rule([Span(view.name, "strong"), Span(" · GPU unknown" if unplaced else "", "dim")], width)
            )
        if unplaced:
            lines += plain_table(_POD_COLUMNS, unplaced, width, like=pods)
        # The notes about a GPU or a pod are shown with it, and `node_status` reports stale readings.
        node_level_notes = [note for note in row.notes if note.subject == "node"]
        return [
            lines[0],
            *node_status(view, view_context, width),
            *([Span(" "), *notes_line([note])] for note in node_level_notes),
            *lines[1:],
        ]
