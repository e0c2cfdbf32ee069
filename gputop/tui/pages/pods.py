"""The page that lists every GPU pod, and the page of totals by namespace."""

from collections.abc import Sequence
from functools import partial

from gputop.render.pod_rows import NamespaceRow, PodRow, namespace_rows, pod_rows
from gputop.tui.alert_marks import alert_lines
from gputop.tui.columns import Column, number_column, plain_table, text_column
from gputop.tui.glyphs import notes_line
from gputop.tui.keys import hints, key
from gputop.tui.lines import Line, Span, rule
from gputop.tui.list_table import ListTable
from gputop.tui.pages.base import POD_KEYS, TablePage
from gputop.tui.pages.graph_panels import pod_graphs
from gputop.tui.pages.pod_columns import (
    PROCESS_COLUMNS,
    load_text,
    pod_columns,
    pod_identity,
    pod_matches,
    row_notes,
)
from gputop.tui.pages.shared_columns import vram_line
from gputop.tui.pages.table_state import TableState
from gputop.tui.view_context import PerNodeCache, ViewContext
from gputop.util.units import format_bytes, format_count

_MAX_PODS_IN_DETAILS = 50


class _PodRowCache(PerNodeCache[list[PodRow]]):
    """The pod rows of the whole fleet, cached by node."""

    def rows(self, view_context: ViewContext) -> list[PodRow]:
        by_node = self.each(
            view_context.fleet,
            lambda view: list(pod_rows(view, view_context.namespace, view_context.fleet.now)),
        )
        return [row for rows in by_node for row in rows]


class PodsPage(TablePage[PodRow]):
    """Every GPU pod, with the notes, graphs and processes of the current pod below."""

    KEYS = (*POD_KEYS, *hints("open"))
    EMPTY = "No pod holds a slice or uses a GPU."
    BINDINGS = [
        key("v", "pods.graphs", "enlarge", "Make the pod's graphs larger, or smaller again", show=True),
        key("W", "pods.wide", "wide", "Show or hide the pods' CPU, RAM and restarts", show=True),
    ]

    def __init__(self) -> None:
        self._state = TableState()
        columns = pod_columns(with_node=True, state=self._state)
        super().__init__("pods", ListTable(columns, lambda row: row.key, faded=lambda row: row.view.stale))
        self._pods = _PodRowCache()

    def rows(self, view_context: ViewContext) -> Sequence[PodRow]:
        self._state.update(view_context)
        rows = self._pods.rows(view_context)
        return [row for row in rows if pod_matches(self._state, row)] if view_context.query else rows

    def action_enlarge(self) -> None:
        self.toggle_class("-enlarged")

    def action_wide(self) -> None:
        self._state.wide = not self._state.wide
        self.show(self._state.view_context)

    def node_of(self, row: PodRow) -> str:
        return row.view.name

    def pod_of(self, row: PodRow) -> tuple[str, str, str]:
        return pod_identity(row)

    def details(self, row: PodRow, view_context: ViewContext, width: int) -> Sequence[Line]:
        use = row.use
        owner = f" · {use.workload_kind} {use.workload}" if use.workload_kind not in ("", "Pod") else ""
        load, notes = load_text(self._state, row), row_notes(self._state, row)
        facts = f"{owner} · on {row.view.name}"
        title = [
            Span(use.key, "strong"),
            Span(facts if len(use.key + facts + load) + 7 <= width else "", "dim"),
        ]
        lines: list[Line] = [rule(title, width, [Span(load, "dim")] if load else ())]
        lines += [[Span(" "), *notes_line(notes)]] if notes else []
        lines += alert_lines(self._state.alerts.of_pod(use.key))
        # The graphs keep their height from pod to pod, and leave room for a process in a tall pane.
        height = self._details.size.height
        lines += pod_graphs(row, view_context, width, max(height - (8 if height > 12 else 5), 2))
        if row.gpu:
            lines.append(vram_line(row.view, row.gpu, view_context, width))
        if use.processes:
            processes = [(use.key, process) for process in use.processes]
            lines += plain_table(PROCESS_COLUMNS, processes, width)
        return lines


def _format_gpus(gpus: float) -> str:
    return f"{gpus:.2f}"


_NAMESPACE_COLUMNS: list[Column[NamespaceRow]] = [
    text_column("NAMESPACE", 12, lambda row: row.name, most=40),
    number_column("PODS", 5, lambda row: row.pods, format_count),
    number_column("SLICES", 7, lambda row: row.slices, format_count),
    number_column("IDLE", 5, lambda row: row.idle_slices, format_count),
    number_column("STREAMING", 10, lambda row: row.streaming, format_count, drop=1),
    number_column("GPUS BUSY", 10, lambda row: row.busy_gpus, _format_gpus),
    number_column("VRAM", 9, lambda row: row.memory_used_bytes, format_bytes),
    number_column("ENC", 7, lambda row: row.encoders, _format_gpus),
    number_column("UNMEASURED", 11, lambda row: row.unmeasured, format_count, drop=2),
]


class NamespacesPage(TablePage[NamespaceRow]):
    """GPU use summed by namespace, with the pods of the current namespace below."""

    KEYS = hints("open", "report")
    EMPTY = PodsPage.EMPTY

    def __init__(self) -> None:
        super().__init__("namespaces", ListTable(_NAMESPACE_COLUMNS, lambda row: row.name))
        self._pods = _PodRowCache()
        self._state = TableState()
        self._pod_columns = pod_columns(with_node=True, state=self._state)

    def rows(self, view_context: ViewContext) -> Sequence[NamespaceRow]:
        self._state.update(view_context)
        rows = namespace_rows(self._pods.rows(view_context))
        return sorted(
            (row for row in rows if view_context.matches_filter(partial(str, row.name))),
            key=lambda row: row.name,
        )

    def details(self, row: NamespaceRow, view_context: ViewContext, width: int) -> Sequence[Line]:
        pods = [pod for pod in self._pods.rows(view_context) if pod.use.namespace == row.name]
        pods.sort(key=lambda pod: -(pod.use.memory_used_bytes or 0))
        unmeasured = f"; {row.unmeasured} unmeasured and not in the sums" if row.unmeasured else ""
        title = [Span(row.name, "strong"), Span(f" · most VRAM first{unmeasured}", "dim")]
        return [rule(title, width), *plain_table(self._pod_columns, pods[:_MAX_PODS_IN_DETAILS], width)]
