"""The dialog in which one of a list of names is chosen: a command, a context, a container or a label."""

from collections.abc import Mapping, Sequence

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import VerticalGroup
from textual.widgets import Input

from gputop.tui.columns import REST, Column, text_column
from gputop.tui.dialogs import Dialog
from gputop.tui.list_table import ListTable
from gputop.tui.search_box import caught_up


class Picker(Dialog[str | None]):
    """A list of names that typing narrows. Its result is the chosen name, or None.

    Textual's own palette and option list crash on keys and clicks that arrive before they are redrawn.
    """

    AUTO_FOCUS = "Input"
    DEFAULT_CSS = """
    Picker > VerticalGroup { width: 100; max-width: 100%; border: round $primary; background: $surface; }
    Picker > .narrow { width: 64; }
    Picker Input, Picker Input:focus { height: 1; border: none; padding: 0 2; background: $panel; }
    Picker ListTable { background: $surface; }
    """
    BINDINGS = [
        Binding("up", "move(-1)", priority=True),
        Binding("down", "move(1)", priority=True),
        Binding("enter", "choose", priority=True),
        Binding("escape", "dismiss", priority=True),
    ]

    def __init__(
        self, names: Sequence[str], current: str, title: str = "Context", details: Mapping[str, str] = {}
    ) -> None:
        """The cursor starts on `current`. `details` has a few words about each name."""
        super().__init__()
        self._names, self._current, self._details = names, current, details
        self._box = Input(placeholder="Type to narrow the list", select_on_focus=False)
        columns: list[Column[str]] = [text_column(title.upper(), max(len(title), 12), str, most=60)]
        if details:
            columns.append(text_column("", 10, lambda name: details.get(name, ""), most=REST))
        self._table = ListTable[str](columns, str)
        self._table.can_focus = False
        self._typed: str | None = None

    def compose(self) -> ComposeResult:
        with VerticalGroup(classes="" if self._details else "narrow") as frame:
            frame.border_subtitle = "↑↓ move  ⏎ select  esc close"
            yield from (self._box, self._table)

    def on_resize(self, event: events.Resize) -> None:
        self._table.styles.height = max(min(len(self._names) + 1, event.size.height - 5), 2)

    def on_mount(self) -> None:
        self._narrow()

    def _narrow(self) -> None:
        """List the names that have every typed word, and then those whose details do. The best is first."""
        if (typed := self._box.value.strip().lower()) == self._typed:
            return
        self._typed, words = typed, typed.split()

        def rank(name: str) -> tuple[bool, ...]:
            lower = name.lower()
            return lower != typed, not lower.startswith(typed), not all(word in lower for word in words)

        texts = {name: f"{name} {self._details.get(name, '')}".lower() for name in self._names}
        matching = sorted(
            (name for name, text in texts.items() if all(word in text for word in words)), key=rank
        )
        self._table.show(matching, "Nothing matches.")
        self._table.move_to(matching[0] if typed and matching else self._current)

    def on_input_changed(self, event: Input.Changed) -> None:
        event.stop()
        self._narrow()

    async def action_move(self, rows: int) -> None:
        await caught_up(self._box)
        self._narrow()
        self._table.action_move(rows)

    async def action_choose(self) -> None:
        await self.action_move(0)
        if (name := self._table.current) is not None:
            self.dismiss(name)

    def on_list_table_opened(self, event: ListTable.Opened) -> None:
        event.stop()
        self.dismiss(self._table.current)

    def on_click(self, event: events.Click) -> None:
        if event.widget is self:
            self.dismiss()
