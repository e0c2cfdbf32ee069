"""What the app asks of a page, and the usual one: a table, with the details of the cursor's row below."""

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Generic

from textual.app import ComposeResult
from textual.containers import Vertical

from gputop.tui.columns import Row
from gputop.tui.lines import Line, Lines
from gputop.tui.list_table import ListTable
from gputop.tui.view_context import Selection, ViewContext

Keys = tuple[tuple[str, str, str], ...]

NODE_KEYS: Keys = (
    ("c", "cordon", "write('cordon')"),
    ("u", "uncordon", "write('uncordon')"),
    ("r", "drain", "write('drain')"),
    ("b", "rebalance", "write('rebalance')"),
)
POD_KEYS: Keys = (("e", "evict", "write('evict')"), ("w", "why", "answer('why')"))


class Page(Vertical):
    KEYS: ClassVar[Keys] = ()

    def __init__(self, name: str) -> None:
        super().__init__(id=name)
        self.query_text = ""
        """Each page has its own filter."""

    @property
    def table(self) -> ListTable[Any]:
        """The one that the keys act on."""
        raise NotImplementedError

    def show(self, view_context: ViewContext) -> None:
        raise NotImplementedError

    def selection(self) -> Selection:
        raise NotImplementedError

    def visible_nodes(self) -> Iterable[str]:
        return ()

    def cursor_node(self) -> str:
        raise NotImplementedError


class TablePage(Page, Generic[Row]):
    EMPTY: ClassVar[str] = ""

    def __init__(self, name: str, table: ListTable[Row]) -> None:
        super().__init__(name)
        self._table = table
        table.moved = self._follow_cursor
        self._details = Lines(focus=True)
        self._view_context: ViewContext | None = None

    def compose(self) -> ComposeResult:
        yield self._table
        yield self._details

    @property
    def table(self) -> ListTable[Row]:
        return self._table

    def rows(self, view_context: ViewContext) -> Sequence[Row]:
        raise NotImplementedError

    def details(self, row: Row, view_context: ViewContext, width: int) -> Sequence[Line]:
        raise NotImplementedError

    def node_of(self, row: Row) -> str:
        return ""

    def pod_of(self, row: Row) -> tuple[str, str, str] | None:
        return None

    def show(self, view_context: ViewContext) -> None:
        self._view_context = view_context
        self._table.filling = view_context.fleet.loading
        self._table.show(self.rows(view_context), view_context.nothing(self.EMPTY))
        self._show_details()

    def _follow_cursor(self) -> None:
        self._details.scroll_home(animate=False, immediate=True)
        self._show_details()

    def _show_details(self) -> None:
        row, view_context = self._table.current, self._view_context
        self._details.show(
            lambda width: (
                () if row is None or view_context is None else self.details(row, view_context, width)
            )
        )

    def selection(self) -> Selection:
        rows = self._table.chosen
        return Selection(
            nodes=tuple(dict.fromkeys(filter(None, map(self.node_of, rows)))),
            pods=tuple(dict.fromkeys(pod for row in rows if (pod := self.pod_of(row)))),
            marked=bool(self._table.marked),
        )

    def visible_nodes(self) -> Iterable[str]:
        return filter(None, map(self.node_of, self._table.on_screen))

    def cursor_node(self) -> str:
        row = self._table.current
        return "" if row is None else self.node_of(row)
