"""The simple dialogs: help, notices and the context picker."""

from collections.abc import Callable, Sequence

from textual.app import ComposeResult
from textual.binding import Binding
from textual.content import Content
from textual.screen import ModalScreen
from textual.widgets import OptionList

from gputop.actions.registry import ACTIONS
from gputop.tui.glyphs import SLICE_MARKS
from gputop.tui.lines import Line, Lines, Span
from gputop.tui.pages.shared_columns import wrapped
from gputop.util.text import printable

_HELP = {
    "Navigation": (
        ("1 to 6", "nodes, pods, namespaces, targets, pending pods, events"),
        ("↑ ↓ j k", "move; also PgUp, PgDn, Home, End and the mouse"),
        ("Enter", "open the row; a double click does the same"),
        ("Esc", "go back, or clear the filter and the marks"),
        ("← →  t", "in a node: select another GPU; show its processes"),
        ("Tab", "go to the next pane, to scroll it"),
        ("/", "filter by words, or by label: pool=vdi, or -l gpu"),
        ("s  S", "sort by the next column; reverse it; or click a heading"),
        ("Space", "mark a row, to act on several"),
    ),
    "Actions (each shows a preview first)": (
        (
            "  ".join(spec.key for spec in ACTIONS.values() if spec.key),
            ", ".join(spec.name for spec in ACTIONS.values() if spec.key),
        ),
        (":", ", ".join(spec.name for spec in ACTIONS.values() if not spec.key) + ", in the command palette"),
    ),
    "Diagnostics": (
        ("w", "explain why a pod is Pending, or what limits it"),
        ("D  A  R", "doctor, advise, report"),
        ("!", "show the notices"),
    ),
    "General": (
        ("x", "switch context"),
        ("p  T", "pause; switch between the light and dark theme"),
        (":  Ctrl+P", "open the command palette"),
        ("q", "quit"),
    ),
    "Symbols": (
        ("–", "unknown, which is not 0"),
        ("✓ ✗ ?", "a target is met, missed or unknown"),
        ("✗ ! ~", "before a node: error, warning, stale readings"),
        (" ".join(SLICE_MARKS.values()), "a slice: active, idle, held but unknown, free, unhealthy"),
    ),
}


def help_lines(width: int) -> list[Line]:
    """Return the text of the help dialog."""
    lines: list[Line] = []
    for heading, entries in _HELP.items():
        lines += [
            [Span(heading, "strong")],
            *([Span(f"  {keys:<15}", "key"), Span(text)] for keys, text in entries),
            [],
        ]
    return lines[:-1]


def notice_lines(notices: Sequence[str], width: int) -> list[Line]:
    """Return the text of the notices dialog, with a blank line between notices."""
    lines: list[Line] = []
    for notice in notices or ["No notices. Every source is responding."]:
        lines += [*wrapped(notice, width), []]
    return lines[:-1]


class TextDialog(ModalScreen[None]):
    """A dialog of scrollable text. `make` returns the lines for a given width."""

    BINDINGS = [Binding("escape,q,question_mark,exclamation_mark,enter", "dismiss")]

    def __init__(self, title: str, make: Callable[[int], Sequence[Line]]) -> None:
        super().__init__()
        self._lines = Lines(focus=True)
        self._lines.border_title, self._lines.border_subtitle = title, "Esc closes"
        self._make = make

    def compose(self) -> ComposeResult:
        yield self._lines

    def on_mount(self) -> None:
        self._lines.show(self._make)


class ContextPicker(ModalScreen[str | None]):
    """A dialog that lists kubeconfig contexts. Its result is the chosen name, or None."""

    BINDINGS = [Binding("escape,q", "dismiss")]

    def __init__(self, names: Sequence[str], current: str) -> None:
        super().__init__()
        self._names = names
        self._current = current

    def compose(self) -> ComposeResult:
        choices = OptionList(
            *(Content(f"{'▸' if name == self._current else ' '} {printable(name)}") for name in self._names)
        )
        choices.border_title, choices.border_subtitle = "Switch context", "Enter selects, Esc closes"
        choices.highlighted = self._names.index(self._current) if self._current in self._names else 0
        yield choices

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self.dismiss(self._names[event.option_index])
