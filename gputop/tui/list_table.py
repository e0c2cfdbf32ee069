"""The scrollable table that the pages use for their lists."""

from collections.abc import Callable, Sequence
from typing import Generic

from textual import events
from textual.geometry import Size
from textual.message import Message
from textual.strip import Strip

from gputop.tui.columns import Column, ColumnLayout, Row
from gputop.tui.keys import SCROLL_KEYS, key
from gputop.tui.lines import LineWidget, Span

_GUTTER = 2
_MEASURED_ROWS = 300


class ListTable(LineWidget, Generic[Row], can_focus=True):
    """A sortable table with a cursor and marks, which draws only its visible rows.

    `key` identifies a row, so that the cursor stays on it through refreshes and sorts. Rows for which `faded`
    returns True are dimmed.
    """

    BINDINGS = [
        *SCROLL_KEYS,
        key("space", "mark", "mark", "Mark the row, to act on several"),
        key("s", "sort", "next_sort", "Sort by the next column; or click a heading"),
        key("S", "reverse", "reverse", "Reverse the order"),
    ]

    class Changed(Message):
        """The cursor has moved, or the marks have changed."""

    class Opened(Message):
        """The current row was opened with a double click."""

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
        """The text to show when there are no rows."""
        self.filling = False
        """True while the first rows are arriving. The cursor stays at the top until the user moves it."""
        self.moved: Callable[[], None] = lambda: None
        """Called when the cursor moves, before the next frame. A message would take one more frame."""
        self._columns = columns
        self._key = key
        self._faded = faded
        self._unsorted_rows: Sequence[Row] = ()
        self._cursor = 0
        self._cursor_at_top = False
        self._clicked_key: str | None = None
        self._column_layout = ColumnLayout(columns, (), 0)

    @property
    def current(self) -> Row | None:
        """The row under the cursor, or None if the table is empty."""
        return self.rows[self._cursor] if self.rows else None

    @property
    def marked(self) -> list[Row]:
        """The marked rows, except those that the filter hides."""
        return [row for row in self.rows if self._key(row) in self.marks] if self.marks else []

    @property
    def chosen(self) -> list[Row]:
        """The rows that an action applies to: the marked rows, or else the row under the cursor."""
        return self.marked or self.rows[self._cursor : self._cursor + 1]

    @property
    def on_screen(self) -> list[Row]:
        """The rows that are scrolled into view."""
        return self.rows[self.scroll_offset.y : self.scroll_offset.y + self._rows_per_page]

    @property
    def _rows_per_page(self) -> int:
        return max(self.size.height - 1, 1)

    def show(self, rows: Sequence[Row], empty: str = "") -> None:
        """Replace the rows, and keep the cursor on the same row if that row is still there."""
        previous = None if self._cursor_at_top else self.current
        self._cursor_at_top = self.filling and previous is None
        cursor_was_visible = self.scroll_offset.y <= self._cursor < self.scroll_offset.y + self._rows_per_page
        self._unsorted_rows, self.empty, self.rows = rows, empty, self._sorted(rows)
        if previous is not None and not (
            self._cursor < len(self.rows) and self._key(self.rows[self._cursor]) == self._key(previous)
        ):
            self._cursor = self._index_of(self._key(previous), min(self._cursor, max(len(self.rows) - 1, 0)))
        self._column_layout = ColumnLayout(self._columns, self._rows_to_measure(), self.line_width - _GUTTER)
        self._strips.clear()
        self.virtual_size = Size(0, max(len(self.rows), 1) + 1)
        if cursor_was_visible:
            self._scroll_to_cursor()
        self.refresh()

    def _rows_to_measure(self) -> list[Row]:
        """Return the rows to size the columns for. Of a long table, that is a sample and those in view."""
        step = len(self.rows) // _MEASURED_ROWS + 1
        around = slice(max(self._cursor - self._rows_per_page, 0), self._cursor + self._rows_per_page)
        return self.rows if step == 1 else self.rows[::step] + self.on_screen + self.rows[around]

    def move_to(self, key: str) -> None:
        """Move the cursor to the row with this key, if there is one."""
        self.action_move(self._index_of(key, self._cursor) - self._cursor)

    def _index_of(self, key: str, default: int) -> int:
        return next((index for index, row in enumerate(self.rows) if self._key(row) == key), default)

    def _sorted(self, rows: Sequence[Row]) -> list[Row]:
        """Sort the rows by the chosen column. Unknown values go last in either direction."""
        if self.sorted_by is None:
            return list(rows)
        ranked = [(self.sorted_by.order(row), row) for row in rows]
        known = sorted(
            (pair for pair in ranked if pair[0] is not None),
            key=lambda pair: pair[0],
            reverse=self.descending,
        )
        return [row for _, row in known] + [row for rank, row in ranked if rank is None]

    def _scroll_to_cursor(self) -> None:
        top = min(max(self.scroll_offset.y, self._cursor - self._rows_per_page + 1), self._cursor)
        if top != self.scroll_offset.y and self.size.height:
            self.scroll_to(y=top, animate=False, immediate=True, force=True)

    def on_resize(self) -> None:
        self.show(self._unsorted_rows, self.empty)
        self._scroll_to_cursor()

    def render_line(self, y: int) -> Strip:
        if y == 0:
            return self.strip(
                [Span(" " * _GUTTER), *self._column_layout.heading(self.sorted_by, self.descending)]
            )
        index = y - 1 + self.scroll_offset.y
        if index >= len(self.rows):
            return self.strip([Span("  " + self.empty, "dim")] if index == 0 else ())
        row, has_cursor = self.rows[index], index == self._cursor
        cache_key = (index, has_cursor, has_cursor and self.has_focus, self._key(row) in self.marks)
        if cache_key not in self._strips:
            self._strips[cache_key] = self._row_strip(row, *cache_key[1:])
        return self._strips[cache_key]

    def _row_strip(self, row: Row, has_cursor: bool, highlighted: bool, marked: bool) -> Strip:
        cells = self._column_layout.line(row)
        if self._faded(row):
            cells = [span if span.role.startswith("warn") else span._replace(role="dim") for span in cells]
        gutter = [Span("▸" if has_cursor else " ", "key"), Span("●" if marked else " ", "warn")]
        return self.strip([*gutter, *cells], "cursor" if highlighted else "")

    def on_click(self, event: events.Click) -> None:
        clicked, self._clicked_key = self._clicked_key, None
        if event.y == 0:
            if column := self._column_layout.column_at(event.x - _GUTTER):
                self.sort_by(column)
        elif event.chain == 2:
            # A refresh between the two clicks can put another row under the pointer.
            if self.current is not None and self._key(self.current) == clicked:
                self.action_open()
        elif (index := event.y - 1 + self.scroll_offset.y) < len(self.rows):
            self._clicked_key = self._key(self.rows[index])
            self.action_move(index - self._cursor)

    def action_move(self, rows: int) -> None:
        self._cursor_at_top = False
        previous, self._cursor = self._cursor, max(min(self._cursor + rows, len(self.rows) - 1), 0)
        self._scroll_to_cursor()
        for index in (previous, self._cursor):
            self.refresh_line(index + 1)
        self.moved()
        self.post_message(self.Changed())

    def action_turn(self, pages: int) -> None:
        """Move the cursor by whole pages."""
        self.action_move(pages * self._rows_per_page)

    def action_scroll_up(self) -> None:
        self.action_move(-1)

    def action_scroll_down(self) -> None:
        self.action_move(1)

    def action_scroll_home(self) -> None:
        self.action_move(-len(self.rows))

    def action_scroll_end(self) -> None:
        self.action_move(len(self.rows))

    def action_page_up(self) -> None:
        self.action_turn(-1)

    def action_page_down(self) -> None:
        self.action_turn(1)

    def action_mark(self) -> None:
        if (row := self.current) is not None:
            self.marks ^= {self._key(row)}
            self.action_move(1)

    def action_open(self) -> None:
        if self.rows:
            self.post_message(self.Opened())

    def sort_by(self, column: Column[Row]) -> None:
        """Sort by `column`: numbers descending, text ascending. The same column again reverses it."""
        is_numeric = not any(isinstance(column.order(row), str) for row in self.rows[:1])
        self.descending = not self.descending if column is self.sorted_by else is_numeric
        self.sorted_by = column
        self.show(self._unsorted_rows, self.empty)
        self._scroll_to_cursor()

    def action_next_sort(self) -> None:
        shown = list(self._column_layout.widths)
        index = shown.index(self.sorted_by) + 1 if self.sorted_by in shown else 0
        self.sort_by(shown[index % len(shown)])

    def action_reverse(self) -> None:
        if self.sorted_by is None:
            self.sorted_by = self._columns[0]
        self.sort_by(self.sorted_by)
