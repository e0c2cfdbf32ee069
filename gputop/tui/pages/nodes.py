"""The page that lists every GPU node."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial

from gputop.advice.nvenc import driver_of
from gputop.model.fleet import GpuLoad, NodeView
from gputop.model.graph_history import GraphMetric
from gputop.model.pools import pool_of
from gputop.model.settings import Thresholds
from gputop.model.severity import Severity
from gputop.render.notes import Note, gpu_models, node_notes, node_state, threshold_for, worst_first
from gputop.render.pod_rows import pod_rows
from gputop.tui.alert_marks import AlertIndex, alert_lines, flagged_name
from gputop.tui.columns import Column, number_column, plain_table, text_column
from gputop.tui.glyphs import SEVERITY_MARKS, notes_line, slice_gauge
from gputop.tui.keys import hints, key
from gputop.tui.lines import SEVERITY_ROLES, Line, Span, rule
from gputop.tui.list_table import ListTable
from gputop.tui.pages.base import NODE_KEYS, TablePage
from gputop.tui.pages.pod_columns import listed_gpu, pod_columns
from gputop.tui.pages.shared_columns import (
    gpu_memory,
    gpu_rule,
    memory_column,
    notes_column,
    ratio_column,
    temperature_column,
    wrapped,
)
from gputop.tui.pages.table_state import TableState
from gputop.tui.pressure import TROUBLE, gpu_pressure, near_full_notes, worst
from gputop.tui.view_context import PerNodeCache, ViewContext
from gputop.util.units import DASH, format_count, format_duration

_STATE_FROM_WIDTH = 90
"""In a narrower table, the node's state is among its notes."""


class NodeRow:
    """One row of the node table, which caches the values that are costly to compute."""

    def __init__(self, view: NodeView, thresholds: Thresholds, now: float | None = None) -> None:
        self.view = view
        self.now = now
        self.thresholds = thresholds

    @property
    def load(self) -> GpuLoad:
        return self.view.last_load

    @cached_property
    def notes(self) -> list[Note]:
        stale = [Note(Severity.WARNING, "stale: these are its last readings")] if self.view.stale else []
        node = self.view.node
        not_ready = [Note(Severity.ERROR, "NotReady", "node")] if node and not node.ready else []
        near_full = [
            note._replace(text=f"{gpu.title}: {note.text}") if len(self.view.gpus) > 1 else note
            for gpu in self.view.gpus
            for note in near_full_notes(self.view, gpu, self.thresholds)
        ]
        return (
            not_ready
            + stale
            + worst_first(iter(node_notes(self.view, self.thresholds, self.now) + near_full))
        )

    @cached_property
    def trouble(self) -> list[Note]:
        """The notes that are errors or warnings, worst first."""
        return worst_first(note for note in self.notes if note.severity in TROUBLE)

    @cached_property
    def pool(self) -> str:
        return pool_of(self.view.labels)

    @cached_property
    def driver(self) -> str:
        return driver_of(self.view)

    def pressure(self, metric: GraphMetric) -> Severity:
        """That of the node's worst GPU, which the sum over its GPUs would hide."""
        return worst(gpu_pressure(self.view, gpu, metric, self.thresholds) for gpu in self.view.last_gpus)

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
        facts = (self.view.name, self.state, self.cards, self.pool, self.driver)
        return " ".join((*facts, *(note.text for note in self.notes), *pods))

    def matches(self, view_context: ViewContext, alerts: AlertIndex) -> bool:
        """Whether the node matches the filter, which also searches the names of its alerts."""
        return not view_context.query or view_context.matches_filter(
            lambda: " ".join((self.text(), *(alert.name for alert in alerts.of_node(self.view.name)))),
            self.view.labels,
        )


def _name_cell(state: TableState, row: NodeRow, width: int) -> Line:
    """Render the node's name between a mark for its worst note and a flag for its alerts."""
    if row.view.stale:
        severity, mark = Severity.WARNING, "~"
    else:
        severity = row.notes[0].severity if row.notes else Severity.INFO
        mark = SEVERITY_MARKS.get(severity, " ")
    name = flagged_name(row.view.name, state.alerts.of_node(row.view.name), width - 2)
    return [Span(mark + " ", SEVERITY_ROLES[severity]), *name]


def _notes(state: TableState, row: NodeRow, *, with_state: bool) -> list[Note]:
    """Return a row's notes. If nothing else tells of its alerts or its cordon, they are added."""
    notes = row.notes
    if not row.trouble:
        alerts = state.alerts.of_node(row.view.name)
        notes = [*dict.fromkeys(Note(alert.severity, alert.name) for alert in alerts), *notes]
    if with_state and row.view.schedulable is False and not any("cordoned" in note.text for note in notes):
        notes = [*notes, Note(Severity.WARNING, "Cordoned")]
    return worst_first(iter(notes))


def _state_cell(row: NodeRow, width: int) -> Line:
    roles = {"Ready": "", "–": "dim", "Cordoned": "warn", "Stale": "warn"}
    return [Span(row.state, roles.get(row.state, "bad"))]


def _slices_used_ratio(row: NodeRow) -> float | None:
    slices = row.view.slices
    return None if slices is None or slices.used is None else slices.used / max(slices.allocatable, 0.5)


def _columns(state: TableState) -> list[Column[NodeRow]]:
    def has_state(width: int) -> bool:
        return width >= _STATE_FROM_WIDTH

    def notes(*, with_state: bool) -> Column[NodeRow]:
        column = notes_column(partial(_notes, state, with_state=with_state), 24, 0)
        return column.only(lambda width: state.has_room(width) and with_state != has_state(width))

    def count(title: str, value: Callable[[GpuLoad], float | None], drop: int) -> Column[NodeRow]:
        return number_column(title, 6, lambda row: value(row.load), format_count, drop=drop)

    def fact(title: str, least: int, text: Callable[[NodeRow], str]) -> Column[NodeRow]:
        return text_column(title, least, lambda row: text(row) or DASH, most=24).only(state.extra_from(170))

    states: Column[NodeRow] = Column("STATE", 8, _state_cell, lambda row: row.state, 10, snug=True)
    return [
        Column("  NODE", 12, partial(_name_cell, state), lambda row: f"  {row.view.name}  ", 44, snug=True),
        states.only(has_state),
        fact("POOL", 5, lambda row: row.pool),
        fact("DRIVER", 7, lambda row: row.driver),
        text_column("GPUS", 7, lambda row: row.cards, most=14, drop=1),
        Column(
            "SLICES",
            7,
            lambda row, width: slice_gauge(row.view.slices, width),
            _slices_used_ratio,
            14,
            right=True,
        ),
        ratio_column("gpu", lambda row: row.load.utilization_ratio, 19),
        memory_column(
            lambda row: (row.load.memory_used_bytes, row.load.memory_usable_bytes),
            pressure=lambda row: row.pressure("vram"),
        ),
        ratio_column(
            "encoder",
            lambda row: row.load.encoder_utilization_ratio,
            15,
            5,
            pressure=lambda row: row.pressure("encoder"),
        ),
        count("NVENC", lambda load: load.encoder_sessions, 3).only(lambda width: width >= 165),
        temperature_column(
            lambda row: row.load.temperature_celsius,
            lambda row: threshold_for(row.view, "temperature", row.thresholds),
            2,
        ).only(lambda width: width >= 115),
        count("WATTS", lambda load: load.power_watts, 4).only(lambda width: width >= 180),
        notes(with_state=False),
        notes(with_state=True),
    ]


COLUMNS = _columns(TableState())
"""The columns of a node table that has no alerts and no wide view."""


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

    KEYS = (*hints("open", "why", "fix"), *NODE_KEYS)
    EMPTY = "No GPU node was found. Run doctor to see why, or try `gputop --demo`."
    BINDINGS = [
        key("W", "nodes.wide", "wide", "Show or hide pools and drivers, and the pods' CPU and RAM", show=True)
    ]

    def __init__(self) -> None:
        self._state = TableState()
        table = ListTable(_columns(self._state), lambda row: row.view.name, faded=lambda row: row.view.stale)
        super().__init__("nodes", table)
        self._rows = PerNodeCache[NodeRow]()
        self._pod_columns = pod_columns(with_node=False, state=self._state)

    def rows(self, view_context: ViewContext) -> Sequence[NodeRow]:
        self._state.update(view_context)
        rows = self._rows.each(
            view_context.fleet, lambda view: NodeRow(view, view_context.thresholds, view_context.fleet.now)
        )
        if not view_context.query:
            return rows
        return [row for row in rows if row.matches(view_context, self._state.alerts)]

    def action_wide(self) -> None:
        self._state.wide = not self._state.wide
        self.show(self._state.view_context)

    def node_of(self, row: NodeRow) -> str:
        return row.view.name

    def details(self, row: NodeRow, view_context: ViewContext, width: int) -> Sequence[Line]:
        view, pods = row.view, list(pod_rows(row.view, view_context.namespace, view_context.fleet.now))
        lines: list[Line] = []
        for gpu in view.last_gpus:
            lines += [gpu_rule(view, gpu, view_context, width), *gpu_memory(view, gpu, view_context, width)]
            if gpu_pods := [pod for pod in pods if listed_gpu(pod, pods) is gpu]:
                lines += plain_table(self._pod_columns, gpu_pods, width, like=pods)
        if view.stale:
            lines = [[span._replace(role="dim") for span in line] for line in lines]
        unplaced = [pod for pod in pods if listed_gpu(pod, pods) is None]
        for heading, reserves in (("GPU unknown", False), ("GPU reservations", True)):
            if listed := [pod for pod in unplaced if bool(pod.pod and pod.pod.reserves_gpu) == reserves]:
                lines.append(rule([Span(view.name, "strong"), Span(f" · {heading}", "dim")], width))
                lines += plain_table(self._pod_columns, listed, width, like=pods)
        lines = lines or [rule([Span(view.name, "strong")], width)]
        # The notes about a GPU or a pod are shown with it, and `node_status` reports stale readings.
        node_level_notes = [note for note in row.notes if note.subject == "node"]
        return [
            lines[0],
            *node_status(view, view_context, width),
            *([Span(" "), *notes_line([note])] for note in node_level_notes),
            *alert_lines(self._state.alerts.of_node(view.name)),
            *lines[1:],
        ]
