"""Columns, and how they give way in a narrow terminal."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from gputop.tui.lines import Line, Span, fit, shorten
from gputop.util.units import DASH

Row = TypeVar("Row")

GAP = "  "
_NAME_WIDTH = 24
"""Other columns give way before a name is cut to less."""
REST = 10_000
"""As a column's `most`: it takes what is left."""


@dataclass(frozen=True, eq=False)
class Column(Generic[Row]):
    title: str
    least: int
    cell: Callable[[Row, int], Line]
    order: Callable[[Row], Any]
    """What it sorts by: text, a number, or None for unknown."""
    most: int = 0
    drop: int = 0
    """When room runs out, the highest goes first. 0 always stays."""
    right: bool = False
    snug: bool = False
    """It grows no wider than its longest text."""


def text_column(
    title: str, least: int, text: Callable[[Row], str], *, most: int = 0, drop: int = 0
) -> Column[Row]:
    def cell(row: Row, width: int) -> Line:
        shown = text(row)
        return [Span(shown if most == REST else shorten(shown, width), "dim" if shown == DASH else "")]

    return Column(title, least, cell, text, most, drop, snug=0 < most < REST)


def number_column(
    title: str,
    least: int,
    value: Callable[[Row], float | None],
    show: Callable[[float], str],
    *,
    drop: int = 0,
) -> Column[Row]:
    def cell(row: Row, width: int) -> Line:
        number = value(row)
        return [Span(DASH, "dim") if number is None else Span(show(number))]

    return Column(title, least, cell, value, drop=drop, right=True)


class ColumnLayout(Generic[Row]):
    def __init__(self, columns: Sequence[Column[Row]], rows: Sequence[Row], width: int) -> None:
        widths = {column: column.least for column in columns}
        wanted = {
            column: min(column.most, max(map(len, map(column.order, rows)), default=0))
            if column.snug
            else column.most
            for column in columns
        }

        widths |= {one: max(one.least, min(wanted[one], _NAME_WIDTH)) for one in columns if one.snug}

        def spare() -> int:
            return width - sum(widths.values()) - len(GAP) * (len(widths) - 1)

        for column in sorted(columns, key=lambda column: -column.drop):
            if column.drop and spare() < 0:
                del widths[column]
        for column in widths:
            widths[column] = max(widths[column] + min(spare(), 0), column.least)
        # Names first, then bars, a cell at a time so that they grow alike.
        for snug in (True, False):
            while growing := [one for one in widths if one.snug == snug and widths[one] < wanted[one] < REST][
                : max(spare(), 0)
            ]:
                for column in growing:
                    widths[column] += 1
        for column in widths:
            widths[column] += max(spare(), 0) if column.most == REST else 0
        self.widths = widths

    def line(self, row: Row) -> list[Span]:
        return self._join([(column.cell(row, width), column) for column, width in self.widths.items()])

    def heading(self, sorted_by: Column[Row] | None = None, descending: bool = False) -> list[Span]:
        arrow = "▼" if descending else "▲"
        return self._join(
            [([Span(one.title + (arrow if one is sorted_by else ""), "heading")], one) for one in self.widths]
        )

    def column_at(self, x: int) -> Column[Row] | None:
        for column, width in self.widths.items():
            if (x := x - width - len(GAP)) < 0:
                return column
        return None

    def _join(self, cells: Sequence[tuple[Line, Column[Row]]]) -> list[Span]:
        line: list[Span] = []
        for cell, column in cells:
            line += [*fit(cell, self.widths[column], right=column.right), Span(GAP)]
        return line[:-1]


def plain_table(
    columns: Sequence[Column[Row]], rows: Sequence[Row], width: int, *, like: Sequence[Row] = ()
) -> list[Line]:
    """A table without a cursor. `like` gives the rows to size it by, so that several tables line up."""
    layout = ColumnLayout(columns, like or rows, width - 1)
    return [[Span(" "), *line] for line in (layout.heading(), *map(layout.line, rows))]
