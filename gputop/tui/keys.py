"""The keys that work on every page, as Textual bindings. The `keys` setting remaps a binding by its id."""

from collections.abc import Mapping

from textual.binding import Binding
from textual.keys import format_key

from gputop.actions.registry import ACTIONS

TABS = ("nodes", "pods", "namespaces", "targets", "waiting", "events", "alerts", "map", "pools", "guard")
_TAB_TITLES = {"waiting": "pending"}

Hint = tuple[str, str, str]
"""A key, its label and the action that a click runs."""
Keys = tuple[Hint, ...]


def tab_title(page: str) -> str:
    """Return the name that users see for the page with the id `page`."""
    return _TAB_TITLES.get(page, page)


def key(keys: str, id: str, action: str, help: str, *, label: str = "", show: bool = False) -> Binding:
    """Return a binding. `label` is its word in the footer, by default the end of its id.

    A priority binding runs before the next key is read. Others wait until the key has passed through the
    widgets, so a burst such as `/rank` would reach the table, and open a drain.
    """
    return Binding(keys, action, label or id.rpartition(".")[2], show, priority=True, tooltip=help, id=id)


GROUPS = {
    "Views": [
        key(str(number % 10), f"view.{tab_title(name)}", f"page('{name}')", f"Show {tab_title(name)}")
        for number, name in enumerate(TABS, 1)
    ],
    "Find the cause": [
        key("w", "why", "answer('why')", "Explain what is wrong with the pod or the node"),
        key("f", "fix", "fix", "Preview the fix that why proposes"),
        key("l", "logs", "inspect('logs')", "Show the pod's logs"),
        key("d", "describe", "inspect('describe')", "Describe the pod or the node, with its Events"),
        key("y", "yaml", "inspect('yaml')", "Show the pod or the node as YAML", label="YAML"),
        key("D", "doctor", "answer('doctor')", "Check the GPU set-up, or only the marked nodes'"),
        key("A", "advise", "answer('advise')", "Estimate how many more sessions fit"),
        key("R", "report", "answer('report')", "Summarise past GPU use"),
        key("exclamation_mark", "notices", "notices", "Show the problems with the data sources"),
    ],
    "The past (read-only)": [
        key("left_square_bracket", "time.back", "step(-1)", "Go back by one reading"),
        key("right_square_bracket", "time.forward", "step(1)", "Go forward by one reading"),
        key("left_curly_bracket", "time.rewind", "scrub(-1)", "Go back by 5 minutes; or click the bar"),
        key("right_curly_bracket", "time.skip", "scrub(1)", "Go forward by 5 minutes"),
        key(
            "less_than_sign",
            "time.previous_event",
            "jump(-1)",
            "Go to the previous event",
            label="previous event",
        ),
        key("greater_than_sign", "time.next_event", "jump(1)", "Go to the next event", label="next event"),
        key("P", "time.play", "play", "Play, or stop playing"),
        key(
            "at",
            "time.go",
            "ask_time",
            "Go to a time, or in the events view to the event's",
            label="go to time",
        ),
        key("N", "time.now", "now", "Return to now"),
    ],
    "Actions (each shows a preview first)": [
        key(
            spec.key, spec.name, f"write('{spec.name}')", spec.summary.removesuffix("."), label=spec.key_label
        )
        for spec in ACTIONS.values()
        if spec.key
    ],
    "General": [
        key("enter", "open", "open", "Open the row; a double click does the same"),
        key("escape", "back", "escape", "Clear the filter, then the marks, then go back"),
        key("slash", "filter", "filter", "Filter by words, or by label: pool=vdi, -l gpu"),
        key("x", "context", "contexts", "Switch context"),
        key("p", "pause", "pause", "Pause the screen, or let it run again"),
        key("T", "theme", "switch_theme", "Switch between the light and the dark theme"),
        key(
            "colon,ctrl+p", "commands", "command_palette", "Open the command palette, which has every action"
        ),
        key("question_mark,f1", "help", "help", "Show this help"),
        key("q", "quit", "leave", "Quit"),
    ],
}
"""The bindings of the main screen, under their headings in the help."""

MAIN_KEYS = {str(binding.id): binding for group in GROUPS.values() for binding in group}
_BY_ACTION = {binding.action: binding for binding in MAIN_KEYS.values()}

CLOSE = key("escape,q", "dialog.close", "dismiss", "Close the dialog")
REFRESH = key("r", "dialog.refresh", "ask", "Read it again")
SCROLL_KEYS = [
    key("up,k", "up", "scroll_up", "Move up"),
    key("down,j", "down", "scroll_down", "Move down"),
    key("home,g", "top", "scroll_home", "Go to the top"),
    key("end,G", "bottom", "scroll_end", "Go to the bottom"),
    key("pageup", "page_up", "page_up", "Go up a page"),
    key("pagedown", "page_down", "page_down", "Go down a page"),
]
"""These run the scrolling actions that every Textual widget has. A table moves its cursor instead."""


def shown_keys(binding: Binding, keymap: Mapping[str, str] = {}) -> list[str]:
    """Return the keys of a binding as they are shown to the user, such as `?` for `question_mark`."""
    return [format_key(name) for name in keymap.get(str(binding.id), binding.key).split(",")]


def hint(binding: Binding, keymap: Mapping[str, str] = {}) -> Hint:
    """Return the key hint of a binding."""
    return shown_keys(binding, keymap)[0], binding.description, binding.action


def hints(*ids: str) -> Keys:
    """Return the hints of the main screen's bindings with these ids, with their default keys."""
    return tuple(hint(MAIN_KEYS[id]) for id in ids)


def remapped(keys: Keys, keymap: Mapping[str, str]) -> Keys:
    """Return hints with the keys that the user has chosen."""
    return tuple(hint(_BY_ACTION[each[2]], keymap) if each[2] in _BY_ACTION else each for each in keys)


def hint_text(keymap: Mapping[str, str], *bindings: Binding) -> str:
    """Return key hints as plain text, for a dialog's border."""
    return "  ".join(" ".join(hint(binding, keymap)[:2]) for binding in bindings)
