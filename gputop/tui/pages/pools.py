"""The pools page: how each pool shares its GPUs, its drift, and the progress of an apply or a roll."""

from collections.abc import Sequence
from functools import partial

from gputop.pools.current import PoolNode, PoolStatus, pool_statuses
from gputop.tui.columns import REST, Column, number_column, plain_table, text_column
from gputop.tui.keys import hints
from gputop.tui.lines import Line, Span, rule
from gputop.tui.list_table import ListTable
from gputop.tui.pages.base import TablePage
from gputop.tui.pages.shared_columns import wrapped
from gputop.tui.view_context import Selection, ViewContext
from gputop.util.text import plural
from gputop.util.units import DASH, format_count

MAX_NODES_SHOWN = 200


def _drift_cell(pool: PoolStatus, width: int) -> Line:
    if pool.drifted is None:
        return [Span(DASH, "dim")]
    return [Span(f"! {plural(pool.drifted, 'node')}", "warn") if pool.drifted else Span("✓ none", "good")]


def _progress_cell(pool: PoolStatus, width: int) -> Line:
    return [Span(str(pool.progress), "info") if pool.progress else Span(DASH, "dim")]


_COLUMNS: list[Column[PoolStatus]] = [
    text_column("POOL", 10, lambda pool: pool.name, most=30),
    number_column("NODES", 5, lambda pool: len(pool.nodes), format_count),
    text_column("SHARING", 17, lambda pool: pool.sharing_text, most=44),
    Column(
        "SLICES", 9, lambda pool, width: [Span(pool.slices_text)], lambda pool: pool.used_slices, right=True
    ),
    Column("DRIFT", 11, _drift_cell, lambda pool: pool.drifted),
    Column("PROGRESS", 14, _progress_cell, lambda pool: str(pool.progress or "")),
    text_column("SELECTOR", 12, lambda pool: pool.selector or DASH, most=REST, drop=1),
]
_NODE_COLUMNS: list[Column[PoolNode]] = [
    text_column("NODE", 12, lambda node: node.name, most=44),
    text_column("SHARING", 17, lambda node: node.sharing, most=28),
    text_column("STATE", 12, lambda node: node.state or DASH),
    text_column("DRIFT", 20, lambda node: ", ".join(node.drift) or DASH, most=REST),
]


class PoolsPage(TablePage[PoolStatus]):
    """The node pools, with the nodes of the current one below."""

    KEYS = hints("apply", "open", "advise")
    EMPTY = "No GPU node was found. Pools need a cluster."

    def __init__(self) -> None:
        super().__init__("pools", ListTable(_COLUMNS, lambda pool: pool.name))
        self._cached: tuple[list[object], list[PoolStatus]] = ([], [])

    def rows(self, view_context: ViewContext) -> Sequence[PoolStatus]:
        fleet = view_context.fleet
        # Most frames bring only new readings, which change no pool.
        inputs: list[object] = [(view.node, view.slices) for view in fleet.nodes]
        if inputs != self._cached[0]:
            self._cached = inputs, pool_statuses(fleet)
        return [
            pool
            for pool in self._cached[1]
            if any(
                view_context.matches_filter(
                    partial(" ".join, (pool.name, node.name, node.sharing)), fleet.by_name[node.name].labels
                )
                for node in pool.nodes
            )
        ]

    def selection(self) -> Selection:
        nodes = tuple(node.name for pool in self.table.chosen for node in pool.nodes)
        return Selection(nodes, marked=bool(self.table.marked))

    def details(self, row: PoolStatus, view_context: ViewContext, width: int) -> Sequence[Line]:
        nodes = sorted(row.nodes, key=lambda node: not (node.drift or node.state))
        if row.progress:
            note = f"The {row.progress.action} is running, or was interrupted. Repeating it resumes it."
        elif row.applied and row.drifted is None:
            note = "Drift is unknown: a node's replicas are unknown, or no apply has changed it."
        elif row.applied:
            note = "Drift is from the last apply. `gputop apply -f FILE --check` compares with a file."
        else:
            note = "No apply has changed this pool, so it has nothing to drift from."
        hidden = len(nodes) - MAX_NODES_SHOWN
        return [
            rule([Span(row.name, "strong")], width),
            *wrapped(note, width, "dim"),
            *plain_table(_NODE_COLUMNS, nodes[:MAX_NODES_SHOWN], width),
            *(wrapped(f"And {plural(hidden, 'more node')}.", width, "dim") if hidden > 0 else ()),
        ]
