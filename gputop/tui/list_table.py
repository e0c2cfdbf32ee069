"""A table that draws only its visible rows, and whose cursor stays on its row through refreshes and sorts."""

from collections.abc import Callable, Sequence
from typing import Generic

from textual import events
from textual.binding import Binding
from textual.geometry import Size
from textual.message import Message
from textual.strip import Strip

from gputop.tui.columns import Column, ColumnLayout, Row
from gputop.tui.lines import LineWidget, Span

_GUTTER = 2


class ListTable(LineWidget, Generic[Row], can_focus=True):
    BINDINGS = [
        Binding("up,k", "move(-1)"),
        Binding("down,j", "move(1)"),
        Binding("pageup", "turn(-1)"),
        Binding("pagedown", "turn(1)"),
        Binding("home,g", "move(-1_000_000)"),
        Binding("end,G", "move(1_000_000)"),
        Binding("space", "mark"),
        Binding("s", "next_sort"),
        Binding("S", "reverse"),
        Binding("enter", "open"),
    ]

    class Changed(Message):
        """The cursor has moved, or the marks have changed."""

    class Opened(Message):
        """Enter, or a double click."""

    def __init__(
        self,
        columns: Sequence[Column[Row]],
        key: Callable[[Row], str],
        *,
        faded: Callable[[Row], bool] = lambda row: False,
        id: str | None = None,
    ) -> None:
        super().__init__(id=id)
        self.rows: list[Row] = []
        self.marks: set[str] = set()
        self.sorted_by: Column[Row] | None = None
        self.descending = False
        self.empty = ""
        self.filling = False
        """The first rows are still arriving. The cursor then waits at the top, unless it is moved."""
        self.moved: Callable[[], None] = lambda: None
        """Called before the next frame. What a message changes would take a second one."""
        self._columns = columns
        self._key = key
        self._faded = faded
        self._given: Sequence[Row] = ()
        self._cursor = 0
        self._waiting = False
        self._clicked: str | None = None
        self._layout_of = ColumnLayout(columns, (), 0)

    @property
    def current(self) -> Row | None:
        return self.rows[self._cursor] if self.rows else None

    @property
    def marked(self) -> list[Row]:
        """A marked row that the filter hides is not among them."""
        return [row for row in self.rows if self._key(row) in self.marks] if self.marks else []

    @property
    def chosen(self) -> list[Row]:
        return self.marked or self.rows[self._cursor : self._cursor + 1]

    @property
    def on_screen(self) -> list[Row]:
        return self.rows[self.scroll_offset.y : self.scroll_offset.y + self._page]

    @property
    def _page(self) -> int:
        return max(self.size.height - 1, 1)

    def show(self, rows: Sequence[Row], empty: str = "") -> None:
        was = None if self._waiting else self.current
        self._waiting = self.filling and was is None
        seen = self.scroll_offset.y <= self._cursor < self.scroll_offset.y + self._page
        self._given, self.empty, self.rows = rows, empty, self._sorted(rows)
        if was is not None and not (
            self._cursor < len(self.rows) and self._key(self.rows[self._cursor]) == self._key(was)
        ):
            self._cursor = self._index(self._key(was), min(self._cursor, max(len(self.rows) - 1, 0)))
        self._layout_of = ColumnLayout(self._columns, self.rows, self.line_width - _GUTTER)
        self._strips.clear()
        self.virtual_size = Size(0, max(len(self.rows), 1) + 1)
        if seen:
            self._reveal()
        self.refresh()

    def point_at(self, key: str) -> None:
        self.action_move(self._index(key, self._cursor) - self._cursor)

    def _index(self, key: str, otherwise: int) -> int:
        return next((at for at, row in enumerate(self.rows) if self._key(row) == key), otherwise)

    def _sorted(self, rows: Sequence[Row]) -> list[Row]:
        """Unknown goes last, whichever way round."""
        if self.sorted_by is None:
            return list(rows)
        ranked = [(self.sorted_by.order(row), row) for row in rows]
        known = sorted(
            (pair for pair in ranked if pair[0] is not None),
            key=lambda pair: pair[0],
            reverse=self.descending,
        )
        return [row for _, row in known] + [row for rank, row in ranked if rank is None]

    def _reveal(self) -> None:
        top = min(max(self.scroll_offset.y, self._cursor - self._page + 1), self._cursor)
        if top != self.scroll_offset.y and self.size.height:
            self.scroll_to(y=top, animate=False, immediate=True, force=True)

    def on_resize(self) -> None:
        self.show(self._given, self.empty)
        self._reveal()

    def render_line(self, y: int) -> Strip:
        if y == 0:
            return self.strip(
                [Span(" " * _GUTTER), *self._layout_of.heading(self.sorted_by, self.descending)]
            )
        at = y - 1 + self.scroll_offset.y
        if at >= len(self.rows):
            return self.strip([Span("  " + self.empty, "dim")] if at == 0 else ())
        row, here = self.rows[at], at == self._cursor
        look = (at, here, here and self.has_focus, self._key(row) in self.marks)
        if look not in self._strips:
            self._strips[look] = self._row_strip(row, *look[1:])
        return self._strips[look]

    def _row_strip(self, row: Row, here: bool, lit: bool, marked: bool) -> Strip:
        cells = self._layout_of.line(row)
        if self._faded(row):
            cells = [span if span.role.startswith("warn") else span._replace(role="dim") for span in cells]
        gutter = [Span("▸" if here else " ", "key"), Span("●" if marked else " ", "warn")]
        return self.strip([*gutter, *cells], "cursor" if lit else "")

    def on_click(self, event: events.Click) -> None:
        clicked, self._clicked = self._clicked, None
        if event.y == 0:
            if column := self._layout_of.column_at(event.x - _GUTTER):
                self.sort_by(column)
        elif event.chain == 2:
            # A refresh between the two clicks can put another row under the pointer.
            if self.current is not None and self._key(self.current) == clicked:
                self.action_open()
        elif (at := event.y - 1 + self.scroll_offset.y) < len(self.rows):
            self._clicked = self._key(self.rows[at])
            self.action_move(at - self._cursor)

    def action_move(self, rows: int) -> None:
        self._waiting = False
        was, self._cursor = self._cursor, max(min(self._cursor + rows, len(self.rows) - 1), 0)
        self._reveal()
        for at in (was, self._cursor):
            self.refresh_line(at + 1)
        self.moved()
        self.post_message(self.Changed())

    def action_turn(self, pages: int) -> None:
        self.action_move(pages * self._page)

    def action_mark(self) -> None:
        if (row := self.current) is not None:
            self.marks ^= {self._key(row)}
            self.action_move(1)

    def action_open(self) -> None:
        if self.rows:
            self.post_message(self.Opened())

    def sort_by(self, column: Column[Row]) -> None:
        """Numbers start with the largest, and text with A. The same column again turns it round."""
        numbers = not any(isinstance(column.order(row), str) for row in self.rows[:1])
        self.descending = not self.descending if column is self.sorted_by else numbers
        self.sorted_by = column
        self.show(self._given, self.empty)
        self._reveal()

    def action_next_sort(self) -> None:
        shown = list(self._layout_of.widths)
        self.sort_by(shown[(shown.index(self.sorted_by) + 1) % len(shown) if self.sorted_by in shown else 0])

    def action_reverse(self) -> None:
        if self.sorted_by is None:
            self.sorted_by = self._columns[0]
        self.sort_by(self.sorted_by)
