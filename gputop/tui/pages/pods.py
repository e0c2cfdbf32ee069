"""The page that lists every GPU pod, and the page of totals by namespace."""

from collections.abc import Sequence
from functools import partial

from gputop.render.pod_rows import NamespaceRow, PodRow, namespace_rows, pod_rows
from gputop.tui.columns import Column, number_column, plain_table, text_column
from gputop.tui.glyphs import notes_line
from gputop.tui.lines import Line, Span, rule
from gputop.tui.list_table import ListTable
from gputop.tui.pages import shared_columns
from gputop.tui.pages.base import POD_KEYS, TablePage
from gputop.tui.view_context import PerNodeCache, ViewContext
from gputop.util.units import format_bytes, format_count

_POD_COLUMNS = shared_columns.pod_columns(with_node=True)
_MAX_PODS_IN_DETAILS = 50


class _PodRowCache(PerNodeCache[list[PodRow]]):
    """The pod rows of the whole fleet, cached by node."""

    def rows(self, view_context: ViewContext) -> list[PodRow]:
        by_node = self.each(view_context.fleet, lambda view: list(pod_rows(view, view_context.namespace)))
        return [row for rows in by_node for row in rows]


class PodsPage(TablePage[PodRow]):
    """Every GPU pod, with the notes and processes of the current pod below."""

    KEYS = (*POD_KEYS, ("⏎", "open node", "open"))
    EMPTY = "No pod holds a slice or uses a GPU."

    def __init__(self) -> None:
        super().__init__(
            "pods", ListTable(_POD_COLUMNS, lambda row: row.key, faded=lambda row: row.view.stale)
        )
        self._pods = _PodRowCache()

    def rows(self, view_context: ViewContext) -> Sequence[PodRow]:
        rows = self._pods.rows(view_context)
        if not view_context.query:
            return rows
        return [
            row
            for row in rows
            if view_context.matches_filter(
                partial(shared_columns.pod_text, row), row.pod.metadata.labels if row.pod else {}
            )
        ]

    def node_of(self, row: PodRow) -> str:
        return row.view.name

    def pod_of(self, row: PodRow) -> tuple[str, str, str]:
        return shared_columns.pod_identity(row)

    def details(self, row: PodRow, view_context: ViewContext, width: int) -> Sequence[Line]:
        use = row.use
        owner = f" · {use.workload_kind} {use.workload}" if use.workload_kind not in ("", "Pod") else ""
        lines: list[Line] = [
            rule([Span(use.key, "strong"), Span(f"{owner} · on {row.view.name}", "dim")], width)
        ]
        if row.notes:
            lines.append([Span(" "), *notes_line(row.notes)])
        if row.gpu:
            vram_bar, *_ = shared_columns.gpu_memory(row.view, row.gpu, view_context, width)
            lines.append(vram_bar)
        if use.processes:
            processes = [(use.key, process) for process in use.processes]
            lines += plain_table(shared_columns.PROCESS_COLUMNS, processes, width)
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
    number_column("ENC", 5, lambda row: row.encoders, _format_gpus),
    number_column("UNMEASURED", 11, lambda row: row.unmeasured, format_count, drop=2),
]


class NamespacesPage(TablePage[NamespaceRow]):
    """GPU use summed by namespace, with the pods of the current namespace below."""

    KEYS = (("⏎", "show pods", "open"), ("R", "report", "answer('report')"))
    EMPTY = PodsPage.EMPTY

    def __init__(self) -> None:
        super().__init__("namespaces", ListTable(_NAMESPACE_COLUMNS, lambda row: row.name))
        self._pods = _PodRowCache()

    def rows(self, view_context: ViewContext) -> Sequence[NamespaceRow]:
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
        return [rule(title, width), *plain_table(_POD_COLUMNS, pods[:_MAX_PODS_IN_DETAILS], width)]
