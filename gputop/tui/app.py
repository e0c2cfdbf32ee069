"""The TUI application: it redraws the current page from the Monitor and dispatches key presses."""

import traceback
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from textual.app import App, ComposeResult, SystemCommand
from textual.binding import Binding
from textual.screen import Screen
from textual.widgets import ContentSwitcher, Input
from textual.worker import Worker

from gputop.actions.registry import ACTIONS
from gputop.feeds.monitor import Monitor
from gputop.model.fleet import Fleet
from gputop.render.pod_rows import NamespaceRow
from gputop.tui import header
from gputop.tui.dialogs import ContextPicker, TextDialog, help_lines, notice_lines
from gputop.tui.lines import Line, Lines
from gputop.tui.pages.base import Page
from gputop.tui.pages.lists import EventsPage, PendingPage, TargetsPage
from gputop.tui.pages.node import NodePage
from gputop.tui.pages.nodes import NodesPage
from gputop.tui.pages.pods import NamespacesPage, PodsPage
from gputop.tui.themes import EXTRA_COLOURS, THEMES
from gputop.tui.view_context import Selection, ViewContext
from gputop.util.errors import GputopError
from gputop.util.text import printable_lines

TABS = ("nodes", "pods", "namespaces", "targets", "waiting", "events")
_ADVICE_KEYS = {"w": "why", "D": "doctor", "A": "advise", "R": "report"}
_LARGE_FLEET_NODES = 200
_INPUT_PAUSE_SECONDS = 0.05
"""On a large fleet, the pause between computing the fleet and drawing it, in which keys are handled."""
_COMMON_KEYS = (
    ("/", "filter", "filter"),
    ("s", "sort", ""),
    ("space", "mark", ""),
    (":", "commands", "command_palette"),
    ("q", "quit", "quit"),
)


class GputopApp(App[None]):
    """The Textual application: a header, one page at a time, a filter box and a line of key hints.

    `monitor` must already be started. `connect` creates a monitor for another of the `contexts`.
    """

    CSS_PATH = "app.tcss"
    TITLE = "gputop"
    ALLOW_SELECT = False
    BINDINGS = [
        *(Binding(str(number), f"page('{name}')") for number, name in enumerate(TABS, 1)),
        *(Binding(spec.key, f"write('{spec.name}')") for spec in ACTIONS.values() if spec.key),
        *(Binding(key, f"answer('{kind}')") for key, kind in _ADVICE_KEYS.items()),
        Binding("slash", "filter"),
        Binding("escape", "escape"),
        Binding("question_mark,f1", "help"),
        Binding("exclamation_mark", "notices"),
        Binding("colon", "command_palette"),
        Binding("x", "contexts"),
        Binding("p", "pause"),
        Binding("T", "switch_theme"),
        Binding("q,ctrl+c", "quit"),
    ]

    def __init__(
        self,
        monitor: Monitor,
        namespace: str | None = None,
        contexts: Sequence[str] = (),
        connect: Callable[[str], Monitor] | None = None,
    ) -> None:
        super().__init__()
        self.monitor = monitor
        self.namespace = namespace
        self.fleet = Fleet(loading=True)
        self.paused = False
        self._contexts = contexts
        self._connect = connect
        self._tab = TABS[0]
        self._backfill_worker: Worker[None] | None = None
        self._node_page = NodePage()
        pages = (
            NodesPage(),
            PodsPage(),
            NamespacesPage(),
            TargetsPage(),
            PendingPage(),
            EventsPage(),
            self._node_page,
        )
        self._pages: dict[str, Page] = {str(page.id): page for page in pages}
        self._switcher = ContentSwitcher(*pages, initial=self._tab, id="pages")
        self._header, self._key_hints = Lines(id="header"), Lines(id="keys")
        self._filter = Input(placeholder="Filter by words, or by label such as pool=vdi", id="filter")
        for theme in THEMES.values():
            self.register_theme(theme)
        self.theme = THEMES[monitor.settings.theme].name

    def get_theme_variable_defaults(self) -> dict[str, str]:
        return EXTRA_COLOURS

    def compose(self) -> ComposeResult:
        yield from (self._header, self._switcher, self._filter, self._key_hints)

    def on_mount(self) -> None:
        self.page.table.focus()
        self._use_monitor(self.monitor)
        self._tick()

    async def on_unmount(self) -> None:
        await self.monitor.aclose()

    @property
    def page(self) -> Page:
        return self._pages[self._switcher.current or self._tab]

    def selection(self) -> Selection:
        """Return the nodes and pods that an action would apply to."""
        return self.page.selection()

    def _use_monitor(self, monitor: Monitor) -> None:
        self.monitor, self.paused = monitor, False
        if monitor.api is not None:
            monitor.api.terminal = self.suspend

    def _tick(self) -> None:
        if not self.is_running:
            return
        fleet = self.fleet if self.paused else self.monitor.fleet()
        draw = partial(self._show_fleet, self.monitor, fleet)
        if len(self.fleet.nodes) > _LARGE_FLEET_NODES:
            self.set_timer(_INPUT_PAUSE_SECONDS, draw)
        else:
            draw()

    def _show_fleet(self, monitor: Monitor, fleet: Fleet) -> None:
        if self.is_running and not self.paused and monitor is self.monitor:
            self.fleet = fleet
            self._draw()
            self._backfill()
        awaiting_first_node = self.fleet.loading and not self.fleet.nodes
        self.set_timer(0.1 if awaiting_first_node else min(self.monitor.settings.interval, 1), self._tick)

    def _backfill(self) -> None:
        """Fetch the history of the node under the cursor, the only node whose graphs are drawn."""
        if (node := self.page.cursor_node()) and (
            self._backfill_worker is None or self._backfill_worker.is_finished
        ):
            self._backfill_worker = self.run_worker(partial(self.monitor.backfill, node), group="history")

    def _view_context(self, page: Page) -> ViewContext:
        return ViewContext(
            self.fleet,
            self.monitor.history,
            self.monitor.settings.thresholds,
            self.namespace,
            page.query_text,
        )

    def _draw(self) -> None:
        self.page.show(self._view_context(self.page))
        self._draw_frame()

    def _draw_frame(self) -> None:
        self._header.show(self._header_lines)
        self._key_hints.show(lambda width: [header.keys_line((*self.page.KEYS, *_COMMON_KEYS), width)])
        self.monitor.set_visible_nodes(self.page.visible_nodes())

    def _header_lines(self, width: int) -> list[Line]:
        fleet, page = self.fleet, self.page
        flags = {
            "PAUSED": self.paused,
            "read-only": self.monitor.settings.readonly,
            f"-n {self.namespace}": self.namespace,
        }
        state = [
            f"/{page.query_text}" if page.query_text else "",
            f"{len(marked)} marked" if (marked := page.table.marked) else "",
        ]
        lines = [
            header.title_line(fleet, [flag for flag, on in flags.items() if on], width),
            header.targets_line(fleet, width),
        ]
        if fleet.notices:
            lines.append(header.notice_line(fleet, width))
        lines.append(header.tabs_line(TABS, self._tab, "  ".join(filter(None, state)), width))
        return lines

    def on_list_table_changed(self) -> None:
        self._draw_frame()

    def on_list_table_opened(self) -> None:
        self.action_open()

    def on_resize(self) -> None:
        self.call_after_refresh(self._draw)

    def _show_page(self, name: str) -> None:
        self._switcher.current = name
        self._filter.display = False
        self._draw()
        self.page.table.focus()

    def action_page(self, name: str) -> None:
        self._tab = name
        self._show_page(name)

    def action_open(self) -> None:
        """Open the current row: a namespace's pods, `why` for a Pending pod, or else the row's node."""
        page = self.page
        row: Any = page.table.current
        if isinstance(row, NamespaceRow):
            self._pages["pods"].query_text = f"{row.name}/"
            self.action_page("pods")
        elif isinstance(page, PendingPage):
            self.action_answer("why")
        elif page is not self._node_page and (node := page.cursor_node()):
            self._node_page.query_text = ""
            self._node_page.open(node, self._view_context(self._node_page), row)
            self._show_page("node")

    def action_escape(self) -> None:
        """Clear the filter, or else the marks, or else leave the node page."""
        page = self.page
        if page.query_text or self._filter.display:
            page.query_text = ""
        elif page.table.marks:
            page.table.marks.clear()
        elif page is self._node_page:
            page = self._pages[self._tab]
        self._show_page(str(page.id))

    def action_filter(self) -> None:
        self._filter.value, self._filter.display = self.page.query_text, True
        self._filter.focus()

    def on_input_changed(self, event: Input.Changed) -> None:
        if event.input is self._filter and self._filter.display:
            self.page.query_text = event.value.strip()
            self._draw()

    def on_input_submitted(self, event: Input.Submitted) -> None:
        if event.input is self._filter:
            self.page.query_text = event.value.strip()
            self._show_page(str(self.page.id))

    def action_pause(self) -> None:
        self.paused = not self.paused
        self._draw_frame()

    def action_switch_theme(self) -> None:
        self.theme = THEMES["light" if self.current_theme.dark else "dark"].name

    def action_help(self) -> None:
        self.push_screen(TextDialog("Keys", help_lines))

    def action_notices(self) -> None:
        self.push_screen(TextDialog("Notices", partial(notice_lines, self.fleet.notices)))

    def action_write(self, kind: str) -> None:
        """Open the preview dialog of the action `kind`, such as `drain`."""
        from gputop.tui.actions.launch import start

        start(self, self.monitor, kind, self.selection(), self.namespace)

    def action_answer(self, kind: str) -> None:
        """Show the output of the command `kind`: `why`, `doctor`, `advise` or `report`."""
        from gputop.tui.advice.dialog import show

        pod = next((f"{namespace}/{name}" for namespace, name, _ in self.selection().pods), None)
        if kind == "why" and pod is None:
            self.notify("Select a pod first: press 2 or 5, or open a node.")
        else:
            show(self, self.monitor, kind, pod, self.namespace)

    def action_contexts(self) -> None:
        if self._connect is None or not self._contexts:
            self.notify("There is no other context to switch to with this feed.")
        else:
            self.push_screen(ContextPicker(self._contexts, self.fleet.context), self._switch_context)

    def _switch_context(self, context: str | None) -> None:
        if context is None or self._connect is None or context == self.fleet.context:
            return
        try:
            monitor = self._connect(context).start()
        except GputopError as error:
            self.notify(printable_lines(str(error)), severity="error", markup=False, timeout=15)
            return
        self.run_worker(self.monitor.aclose(), group="closing")
        self._use_monitor(monitor)
        # Marks are stored by name, and the other cluster may have a node with the same name.
        for page in self._pages.values():
            page.table.marks.clear()
        self.fleet = monitor.fleet()
        self._show_page(self._tab)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        """Disable the command palette while a dialog is open, since a drain may be running in it.

        Textual's key for the palette would otherwise work even under a dialog.
        """
        return action != "command_palette" or len(self.screen_stack) == 1

    def get_system_commands(self, screen: Screen[Any]) -> Iterable[SystemCommand]:
        for number, name in enumerate(TABS, 1):
            title = f"Show {header.tab_title(name)}"
            yield SystemCommand(title, f"Key {number}", partial(self.action_page, name))
        for spec in ACTIONS.values():
            text = f"{spec.summary} Key {spec.key}" if spec.key else spec.summary
            yield SystemCommand(spec.name.capitalize(), text, partial(self.action_write, spec.name))
        for key, kind in _ADVICE_KEYS.items():
            yield SystemCommand(kind.capitalize(), f"Key {key}", partial(self.action_answer, kind))
        yield SystemCommand("Switch context", "Key x", self.action_contexts)
        yield SystemCommand("Pause or resume", "Key p", self.action_pause)
        yield SystemCommand("Switch between light and dark theme", "Key T", self.action_switch_theme)
        yield SystemCommand("Notices", "Problems with the data sources. Key !", self.action_notices)
        yield SystemCommand("Help", "Key ?", self.action_help)
        yield SystemCommand("Quit", "Key q", self.action_quit)

    def _print_error_renderables(self) -> None:
        """Print a plain traceback. Textual's crash report shows local variables, which may hold a token."""
        if (error := self._exception) is not None:
            report = "".join(traceback.format_exception(getattr(error, "error", error)))
            self.error_console.print(printable_lines(report), markup=False, highlight=False, soft_wrap=True)
            self._exit_renderables.clear()
        super()._print_error_renderables()
