"""Checks the `keys` setting against every binding of the TUI, and lists the bindings for the help."""

import re
import string
import textwrap
from collections.abc import Iterable, Iterator, Mapping

from textual.binding import Binding, BindingType
from textual.keys import Keys, format_key
from textual.widget import Widget

from gputop.tui.actions.dialog import ActionDialog
from gputop.tui.advice.dialog import AdviceDialog
from gputop.tui.glyphs import ALERT_MARK, SLICE_MARKS
from gputop.tui.inspect.logs import LogsDialog
from gputop.tui.inspect.object_dialog import ObjectDialog
from gputop.tui.keys import GROUPS, MAIN_KEYS, SCROLL_KEYS, shown_keys
from gputop.tui.lines import Line, Span, spread
from gputop.tui.list_table import ListTable
from gputop.tui.pages.guard import GuardPage
from gputop.tui.pages.map import MapPage
from gputop.tui.pages.node import NodePage
from gputop.tui.pages.nodes import NodesPage
from gputop.tui.pages.pods import PodsPage
from gputop.util.errors import InputError
from gputop.util.text import excerpt, suggestion

_ALIASES = {
    "esc": "escape",
    "pgup": "pageup",
    "pgdn": "pagedown",
    "del": "delete",
    "return": "enter",
    # A terminal sends the same byte for both.
    "ctrl+m": "enter",
    "ctrl+i": "tab",
    "ctrl+h": "backspace",
}
_PAGES: dict[str, type[Widget]] = {
    "In the nodes view": NodesPage,
    "In the pods view": PodsPage,
    "In a node": NodePage,
    "In the map": MapPage,
    "In the guard view": GuardPage,
}
_DIALOGS: dict[str, type[Widget]] = {
    "In why and doctor": AdviceDialog,
    "In describe and YAML": ObjectDialog,
    "In logs": LogsDialog,
    "In a preview": ActionDialog,
}
_ESTABLISHED = """
    advice.next advice.previous advise apply back bottom commands context cordon describe dialog.close
    dialog.refresh doctor down drain evict filter fix help logs logs.container logs.follow logs.previous
    logs.time map.colour map.group map.label map.left map.right map.trouble mark node.graphs node.next_gpu
    node.previous_gpu node.processes node.why node.wide nodes.wide notices open page_down page_up pager.next
    pager.previous pager.search pause pods.graphs pods.wide preview.more quit rebalance report reverse sort
    suspend theme time.back time.forward time.go time.next_event time.now time.play time.previous_event
    time.rewind time.skip top uncordon up view.alerts view.events view.map view.namespaces view.nodes
    view.pending view.pods view.pools view.targets why yaml
""".split()  # noqa: SIM905
"""A setting that takes a key of one of these bindings must move that binding too, or it is an error.

Add no binding here, and no key to these: a user's setting may already have that key.
"""
_SYMBOLS = (
    ("–", "Unknown, which is not 0"),
    ("✓ ✗ ?", "A target is met, missed or unknown"),
    ("✗ ! ~", "Before a node: error, warning, stale readings"),
    ("✗ !", "Before a figure: at its limit, or near it"),
    (ALERT_MARK, "The node or the pod has a firing alert"),
    (" ".join(SLICE_MARKS.values()), "A slice: active, idle, held but unknown, free, unhealthy"),
)


def _named(bindings: Iterable[BindingType]) -> list[Binding]:
    return [binding for binding in bindings if isinstance(binding, Binding) and binding.id]


def _scopes() -> Iterator[list[Binding]]:
    """Yield each set of bindings that are active together."""
    for page in _PAGES.values():
        fixed = Binding("ctrl+c,ctrl+q,tab,shift+tab", "")
        yield [*MAIN_KEYS.values(), *_named(ListTable.BINDINGS), *_named(page.BINDINGS), fixed]
    for dialog in _DIALOGS.values():
        fixed = Binding("ctrl+c,ctrl+q" + (",tab,shift+tab,enter" if dialog is ActionDialog else ""), "")
        yield [*Binding.make_bindings(dialog.BINDINGS), *SCROLL_KEYS, fixed]


def all_bindings() -> list[Binding]:
    """Return every binding of the pages and the dialogs."""
    return [binding for scope in _scopes() for binding in scope]


def _name_of(character: str) -> str:
    """Return Textual's name for the key that types a character, such as `slash`."""
    return "comma" if character == "," else next(iter(Binding.make_bindings([(character, "")]))).key


def _read_key(text: str, id: str) -> str:
    """Return Textual's name for a key as a user writes it, such as `ctrl+d` for `Ctrl-D`."""
    if len(name := text.strip()) == 1:
        return _name_of(name)
    name = re.sub(r"(?<=\w) ?[-+] ?(?=\w)", "+", name.lower())
    name = _ALIASES.get(name, name)
    if re.fullmatch(r"shift\+[a-z]", name):
        return name[-1].upper()
    if name not in (
        *(each.value for each in Keys),
        *map(_name_of, string.punctuation),
    ):
        raise InputError(
            f"The setting keys.{id}: {excerpt(text)} is not a key. Write it like X, f5 or ctrl+d."
        )
    return name


def _yield_to_setting(keymap: dict[str, str]) -> None:
    """Take from each binding outside `_ESTABLISHED` the default keys that the setting uses beside it.

    One that is left with no key gets a free function key.
    """
    chosen = {id: keys.split(",") for id, keys in keymap.items()}
    used = {key for each in all_bindings() for key in keymap.get(str(each.id), each.key).split(",")}
    free = (f"f{number}" for number in range(2, 25) if f"f{number}" not in used)
    for scope in _scopes():
        taken = {key for binding in scope for key in chosen.get(str(binding.id), ())}
        for id, default in {each.id: each.key for each in scope if each.id}.items():
            keys = keymap.get(id, default).split(",")
            if id not in chosen and id not in _ESTABLISHED and taken.intersection(keys):
                keymap[id] = ",".join(key for key in keys if key not in taken) or next(free, default)


def read_keymap(setting: Mapping[str, str]) -> dict[str, str]:
    """Return the `keys` setting as Textual's keymap. Raise InputError for a bad name or key, or a clash."""
    ids = {binding.id for binding in all_bindings() if binding.id}
    keymap = {}
    for id, text in setting.items():
        if id not in ids:
            raise InputError(
                f"The setting keys has no entry {excerpt(id)}.{suggestion(id, ids)} The help lists them."
            )
        keymap[id] = ",".join(_read_key(part, id) for part in ([text] if text == "," else text.split(",")))
    _yield_to_setting(keymap)
    for scope in _scopes():
        owners: dict[str, Binding] = {}
        for binding in scope:
            for key in keymap.get(str(binding.id), binding.key).split(","):
                other = owners.setdefault(key, binding)
                if other.id != binding.id and keymap.keys() & {other.id, binding.id}:
                    names = " and ".join(each.id or "a fixed key" for each in (other, binding))
                    raise InputError(f"The setting keys gives {excerpt(format_key(key))} to both {names}.")
    return keymap


def help_lines(width: int, keymap: Mapping[str, str] = {}) -> list[Line]:
    """Return the text of the help dialog: each binding's keys, what it does, and its name in the settings."""
    groups = GROUPS | {"In a table": _named(ListTable.BINDINGS)}
    groups |= {heading: _named(owner.BINDINGS) for heading, owner in (*_PAGES.items(), *_DIALOGS.items())}
    lines: list[Line] = [
        [Span("The names on the right are for the `keys` setting, which remaps keys.", "dim")]
    ]
    listed: set[str | None] = set()
    for heading, bindings in groups.items():
        if new := [binding for binding in bindings if binding.id not in listed]:
            lines += [[], [Span(heading, "strong")]]
        for binding in new:
            listed.add(binding.id)
            lines += _entry(" ".join(shown_keys(binding, keymap)), binding.tooltip, str(binding.id), width)
    lines += [[], [Span("Symbols", "strong")]]
    return lines + [line for marks, text in _SYMBOLS for line in _entry(marks, text, "", width)]


def _entry(keys: str, text: str, name: str, width: int) -> list[Line]:
    label = f"  {keys:<10} "
    first, *more = textwrap.wrap(text, max(width - len(label) - len(name) - 2, 10))
    return [
        spread([Span(label, "key"), Span(first)], [Span(name, "dim")], width),
        *([Span(" " * len(label) + line)] for line in more),
    ]
