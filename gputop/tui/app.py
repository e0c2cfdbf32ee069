"""The TUI application: it redraws the current page from the Monitor and dispatches key presses.

The dialogs are imported when they are first opened, so that the first frame does not wait for them.
"""

import gc
import traceback
from collections.abc import Callable, Coroutine, Iterable, Sequence
from functools import partial
from typing import Any

from textual.app import App, ComposeResult, SystemCommand
from textual.await_complete import AwaitComplete
from textual.binding import Binding
from textual.events import Event, Key
from textual.screen import Screen
from textual.widgets import Input
from textual.worker import Worker

from gputop.actions.registry import ACTIONS
from gputop.feeds.monitor import LARGE_FLEET_NODES, Monitor
from gputop.model.fleet import Fleet, FleetEvent, PendingPod
from gputop.tui import header
from gputop.tui.dialogs import TextDialog, notice_lines, notify_error
from gputop.tui.guard_link import GuardLink
from gputop.tui.keys import MAIN_KEYS, TABS, shown_keys
from gputop.tui.lines import Line, Lines
from gputop.tui.pages.alerts import AlertRow
from gputop.tui.pages.base import Page
from gputop.tui.pages.switcher import PageSwitcher
from gputop.tui.picker import Picker
from gputop.tui.search_box import SearchBox
from gputop.tui.themes import EXTRA_COLOURS, THEMES
from gputop.tui.time_bar import time_line
from gputop.tui.time_travel import TimeTravel
from gputop.tui.view_context import PRESENT_ONLY, SELECT_AN_OBJECT, ObjectRef, Selection, ViewContext
from gputop.util.errors import GputopError
from gputop.util.text import printable_lines

_DIALOGS_PER_COLLECTION = 3
_INPUT_PAUSE_SECONDS = 0.05
"""On a large fleet, the pause between computing the fleet and drawing it, in which keys are handled."""
_KEY_SECONDS = 0.03
"""How long background work waits after a key press, which is about as long as it takes to draw."""
_MAIN_ACTIONS = {binding.action.partition("(")[0] for binding in MAIN_KEYS.values()}


class GputopApp(App[None]):
    """The Textual application: a header, one page at a time, a filter box and a line of key hints.

    `monitor` must already be started. `connect` creates a monitor for another of the `contexts`. With `at`,
    it opens at that past Unix time.
    """

    CSS_PATH = "app.tcss"
    TITLE = "gputop"
    ALLOW_SELECT = False
    ENABLE_COMMAND_PALETTE = False
    BINDINGS = [*MAIN_KEYS.values(), Binding("ctrl+c", "quit")]

    def __init__(
        self,
        monitor: Monitor,
        namespace: str | None = None,
        contexts: Sequence[str] = (),
        connect: Callable[[str], Monitor] | None = None,
        at: float | None = None,
    ) -> None:
        super().__init__()
        self.monitor = monitor
        self._first_time = at
        self.travel = self._travel_in(monitor)
        self._guard: GuardLink | None = None
        self.namespace = namespace
        self.fleet = Fleet(loading=True)
        self.paused = False
        self.keymap: dict[str, str] = {}
        """The keys that the user has remapped, by the id of their binding."""
        if monitor.settings.keys:
            from gputop.tui.keymap import read_keymap

            self.keymap = read_keymap(monitor.settings.keys)
        self._contexts = contexts
        self._connect = connect
        self._closed_dialogs = 0
        self._fetchers: dict[str, Worker[None]] = {}
        self._switcher = PageSwitcher(self._view_context)
        self._header, self._key_hints = Lines(id="header"), Lines(id="keys")
        self._filter = SearchBox(
            "Filter by words, or by label such as pool=vdi", self.on_input_submitted, id="filter"
        )
        self._time_box = SearchBox("A time, such as 03:12, 20m or 2026-03-01T03:12Z", self._go_to_typed_time)
        for theme in THEMES.values():
            self.register_theme(theme)
        self.theme = THEMES[monitor.settings.theme].name

    def get_theme_variable_defaults(self) -> dict[str, str]:
        return EXTRA_COLOURS

    def compose(self) -> ComposeResult:
        yield from (self._header, self._switcher, self._filter, self._time_box, self._key_hints)

    def on_mount(self) -> None:
        self.set_keymap(self.keymap)
        self.page.focus_target.focus()
        self._use_monitor(self.monitor)
        if self._first_time is not None:
            self.travel.go_to(self._first_time)
        self._tick()

    async def on_unmount(self) -> None:
        await self.monitor.aclose()

    @property
    def page(self) -> Page:
        return self._switcher.page

    def selection(self) -> Selection:
        """Return the nodes and pods that an action would apply to."""
        return self.page.selection()

    @property
    def shown(self) -> Monitor:
        """The monitor of what is on the screen: a past moment's, or else the live one."""
        return self.travel.moment or self.monitor

    def _travel_in(self, monitor: Monitor) -> TimeTravel:
        return TimeTravel(monitor, self._show_moment, partial(notify_error, self))

    def _show_moment(self) -> None:
        """Draw the time that was moved to, at once and even while paused."""
        if not self.is_running:
            return
        if bool(self.fleet.past) != bool(self.travel.moment):
            self._switcher.clear_marks()  # What was marked in one time must not be acted on in another.
        if self.travel.moment or (self.fleet.past and self.travel.has_present):
            self.fleet = self.shown.fleet()
        self._draw()
        self._backfill()

    def _use_monitor(self, monitor: Monitor) -> None:
        self.monitor, self.paused, self.travel = monitor, False, self._travel_in(monitor)
        self.run_worker(self.travel.run(), group="travel", exclusive=True)
        self._guard = GuardLink(monitor, self._show_guard)
        self.run_worker(self._guard.run(), group="guard", exclusive=True)
        monitor.start_pollers()
        if monitor.api is not None:
            monitor.api.terminal = self.suspend

    def _tick(self) -> None:
        if not self.is_running:
            return
        self._free_closed_dialogs()
        if len(self.fleet.nodes) > LARGE_FLEET_NODES:
            self.run_worker(self._tick_in_turns(self.monitor), group="tick")
        else:
            self._show_fleet(self.monitor, self._next_fleet())

    async def _tick_in_turns(self, monitor: Monitor) -> None:
        """A large fleet's refresh takes long, so keys are handled between its parts."""
        await monitor.prepare()
        monitor, fleet = self.monitor, self._next_fleet()
        await monitor.store.next_turn(_INPUT_PAUSE_SECONDS)
        self.call_later(self._show_fleet, monitor, fleet)

    def _next_fleet(self) -> Fleet:
        fleet = self.monitor.fleet()
        self.travel.timeline.observe(fleet)
        return fleet

    async def on_event(self, event: Event) -> None:
        if isinstance(event, Key):
            self.monitor.store.give_way(_KEY_SECONDS)
        await super().on_event(event)

    def pop_screen(self) -> AwaitComplete:
        self._closed_dialogs += 1
        return super().pop_screen()

    def _free_closed_dialogs(self) -> None:
        """Collect garbage after every few dialogs. Each leaves about 3 MiB of reference cycles.

        Python's own full collections are made rare, since they take long on a large fleet. These are rarer
        there too.
        """
        if self._closed_dialogs >= _DIALOGS_PER_COLLECTION + len(self.fleet.nodes) // LARGE_FLEET_NODES:
            self._closed_dialogs = 0
            gc.collect()

    def _show_fleet(self, monitor: Monitor, fleet: Fleet) -> None:
        if self.is_running and not self.paused and monitor is self.monitor:
            if not self.travel.is_past:
                self.fleet = fleet
            self._draw()
            self._backfill()
        awaiting_first_node = self.fleet.loading and not self.fleet.nodes
        pause = min(self.monitor.settings.interval, 1)
        if self.fleet.loading:
            # Each page of a list changes hundreds of nodes, and to draw them often would slow the loading.
            pause = max(pause, len(self.fleet.nodes) / 2000)
        self.set_timer(0.1 if awaiting_first_node else pause, self._tick)

    def _backfill(self) -> None:
        """Fetch the timeline if it is shown, and the graphs of the node that the cursor rests on."""
        is_scrolling = len(self.fleet.nodes) > LARGE_FLEET_NODES and self.monitor.store.gave_way_lately
        if not is_scrolling and (node := self.page.cursor_node()):
            self._fetch("graphs", partial(self.shown.backfill, node))
        if self.travel.moment or self.page.id == "events":
            self._fetch("timeline", self.travel.read_timeline)

    def _fetch(self, what: str, read: Callable[[], Coroutine[None, None, None]]) -> None:
        if what not in self._fetchers or self._fetchers[what].is_finished:
            self._fetchers[what] = self.run_worker(read, group="history")

    def _view_context(self, page: Page) -> ViewContext:
        return ViewContext(
            self.fleet,
            self.shown.history,
            self.monitor.settings.thresholds,
            self.namespace,
            page.query_text,
            self.shown.ref,
            self.travel.timeline.events,
            self.travel.timeline.note,
            self._guard,
        )

    def _show_guard(self) -> None:
        if self.is_running and self.page.id == "guard" and not self.paused:
            self._draw()

    def _draw(self) -> None:
        self.page.show(self._view_context(self.page))
        self._draw_frame()

    def _draw_frame(self) -> None:
        page = self.page
        self._header.show(self._header_lines)
        keys = header.past_keys(page.KEYS) if self.fleet.past else page.KEYS
        self._key_hints.show(lambda width: [header.footer_line(keys, page.BINDINGS, self.keymap, width)])
        self.monitor.set_visible_nodes(page.visible_nodes())

    async def action_page_key(self, action: str) -> None:
        """Run one of the current page's own actions, for a click on its hint."""
        await self.page.run_action(action)

    def _header_lines(self, width: int) -> list[Line]:
        fleet, page = self.fleet, self.page
        flags = {
            "PAUSED": self.paused,
            "read-only": self.monitor.settings.readonly,
            f"-n {self.namespace}": self.namespace,
        }
        state = [
            f"/{page.query_text}" if page.query_text else "",
            f"{len(marked)} marked" if (marked := page.marks and page.table.marked) else "",
        ]
        lines = [
            header.title_line(fleet, [flag for flag, on in flags.items() if on], width),
            header.targets_line(fleet, width),
        ]
        if fleet.past:
            lines.insert(1, time_line(self.travel, fleet.now, width))
        if fleet.notices:
            lines.append(header.notice_line(fleet, width, self.keymap))
        lines.append(
            header.tabs_line(TABS, self._switcher.tab, "  ".join(filter(None, state)), width, self.keymap)
        )
        return lines

    def on_list_table_changed(self) -> None:
        self._draw_frame()

    def on_list_table_opened(self) -> None:
        if len(self.screen_stack) == 1:
            self.action_open()

    def on_resize(self) -> None:
        self.call_after_refresh(self._draw)

    def _show_page(self) -> None:
        """Draw the switcher's current page, and give it the keys."""
        self._filter.display = False
        self._draw()
        self._filter.screen.set_focus(self.page.focus_target)

    def action_page(self, name: str) -> None:
        self._switcher.show_tab(name)
        self._show_page()

    def action_open(self) -> None:
        """Open the current row. For a Pending pod, which has no node, that is `why`."""
        if isinstance(self.page.current_row, PendingPod):
            self.action_answer("why")
        else:
            self._switcher.open_row()
            self._show_page()

    def action_escape(self) -> None:
        self._switcher.go_back()
        self._show_page()

    def action_filter(self) -> None:
        self._filter.open(self.page.query_text)

    def on_input_changed(self, event: Input.Changed) -> None:
        if event.input is self._filter and self._filter.display:
            self.page.query_text = self._filter.value.strip()
            self._draw()

    def on_input_submitted(self, event: Input.Submitted) -> None:
        if event.input is self._filter:
            self.page.query_text = event.value
            self._show_page()

    def action_pause(self) -> None:
        self.paused = not self.paused
        self._draw_frame()

    def action_step(self, direction: int) -> None:
        self.travel.step(direction)

    def action_scrub(self, direction: int) -> None:
        self.travel.scrub(direction)

    def action_jump(self, direction: int) -> None:
        """Go to the next or the previous event. Inside a node, only its own events count."""
        is_in_node = self._switcher.current != self._switcher.tab
        self.travel.jump_to_event(direction, self.page.cursor_node() if is_in_node else "")

    def action_play(self) -> None:
        self.travel.play_or_stop()
        self._draw_frame()

    def action_now(self) -> None:
        self.travel.return_to_now()

    def action_go_to(self, at: float) -> None:
        self.travel.go_to(at)

    def action_ask_time(self) -> None:
        if isinstance(event := self.page.current_row, FleetEvent):
            self.travel.go_to_event(event)
        else:
            self._time_box.open("")

    def _go_to_typed_time(self, event: Input.Submitted) -> None:
        self._show_page()
        if event.value:
            self.travel.go_to_text(event.value)

    def action_switch_theme(self) -> None:
        self.theme = THEMES["light" if self.current_theme.dark else "dark"].name

    def action_help(self) -> None:
        from gputop.tui.keymap import help_lines

        self.push_screen(TextDialog("Keys", partial(help_lines, keymap=self.keymap)))

    def action_notices(self) -> None:
        self.push_screen(TextDialog("Notices", partial(notice_lines, self.fleet.notices)))

    def action_write(self, kind: str) -> None:
        """Open the preview dialog of the action `kind`, such as `drain`."""
        from gputop.tui.actions.launch import start

        if self._is_present():
            start(self, self.monitor, kind, self.selection(), self.namespace)

    def _is_present(self) -> bool:
        """Return whether the present is shown. If it is not, say that the key does not work."""
        if self.travel.is_past:
            notify_error(self, GputopError(PRESENT_ONLY))
        return not self.travel.is_past

    def _has_arrived(self) -> bool:
        """Return False on the way to the past. A dialog that opened then would be live, and could write."""
        if is_on_the_way := self.travel.is_past and self.travel.moment is None:
            self.notify("That time is still being read. Try again when it is shown.")
        return not is_on_the_way

    def action_answer(self, kind: str) -> None:
        """Show the output of the command `kind`: `why`, `doctor`, `advise` or `report`."""
        from gputop.tui.advice.dialog import show

        if kind == "why":
            self._ask_why(self.page.cursor_object())
        elif self._is_present():
            selection = self.selection()
            nodes = selection.nodes if selection.marked and kind == "doctor" else ()
            show(self, self.monitor, kind, None, self.namespace, nodes=nodes)

    def action_fix(self) -> None:
        """Run the current alert's own command, or else preview the first action that `why` proposes."""
        from gputop.tui.advice.dialog import run_alert_command

        if not self._is_present():
            return
        row = self.page.current_row
        if not (isinstance(row, AlertRow) and run_alert_command(self, self.monitor, row.alert)):
            self._ask_why(self.page.cursor_object(), fix_at_once=True)

    def action_why_node(self) -> None:
        self._ask_why(ObjectRef("node", self.page.cursor_node()))

    def _ask_why(self, target: ObjectRef | None, *, fix_at_once: bool = False) -> None:
        from gputop.tui.advice.dialog import show

        if not self._has_arrived():
            return
        if target is not None:
            show(self, self.shown, "why", target.title, None, target=target, fix_at_once=fix_at_once)
        elif isinstance(self.page.current_row, AlertRow):
            self.action_open()
        else:
            notify_error(self, GputopError(SELECT_AN_OBJECT))

    def action_inspect(self, kind: str) -> None:
        """Show the `logs`, the `describe` output or the `yaml` of the object under the cursor."""
        from gputop.tui.inspect.launch import inspect

        if self._has_arrived():
            inspect(self, self.shown, kind, self.page.cursor_object())

    def action_command_palette(self) -> None:
        commands = {command.title: command for command in self.get_system_commands(self.screen)}

        def run(title: str | None) -> None:
            if title is not None:
                self.call_next(commands[title].callback)

        details = {title: command.help for title, command in commands.items()}
        self.push_screen(Picker(list(commands), "", "Command", details), run)

    def action_leave(self) -> None:
        self.exit()

    def action_contexts(self) -> None:
        if self._connect is None or not self._contexts:
            self.notify("There is no other context to switch to with this feed.")
        else:
            self.push_screen(Picker(self._contexts, self.fleet.context), self._switch_context)

    def _switch_context(self, context: str | None) -> None:
        if context is None or self._connect is None or context == self.fleet.context:
            return
        try:
            monitor = self._connect(context).start()
        except GputopError as error:
            notify_error(self, error)
            return
        # These read from the old cluster, and one of them would open a preview on it.
        for group in ("history", "pick"):
            self.workers.cancel_group(self, group)
        self.run_worker(self.monitor.aclose(), group="closing")
        self._use_monitor(monitor)
        # Marks are stored by name, and the other cluster may have a node with the same name.
        self._switcher.clear_marks()
        self.fleet = monitor.fleet()
        self.action_page(self._switcher.tab)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        """Disable the main keys under a dialog and in the filter box, where priority would run them."""
        return action not in _MAIN_ACTIONS or (
            len(self.screen_stack) == 1 and self.focused not in (self._filter, self._time_box)
        )

    def get_system_commands(self, screen: Screen[Any]) -> Iterable[SystemCommand]:
        for binding in MAIN_KEYS.values():
            if binding.id not in ("open", "back", "commands"):
                is_terse = str(binding.id).startswith(("view.", "time."))
                title = binding.tooltip if is_terse else binding.description
                text = f"{shown_keys(binding, self.keymap)[0]:<2} {binding.tooltip}"
                yield SystemCommand(
                    title[0].upper() + title[1:], text, partial(self.run_action, binding.action)
                )
        for spec in ACTIONS.values():
            if not spec.key:
                yield SystemCommand(
                    spec.name.capitalize(),
                    f"   {spec.summary.removesuffix('.')}",
                    partial(self.action_write, spec.name),
                )

    def _print_error_renderables(self) -> None:
        """Print a plain traceback. Textual's crash report shows local variables, which may hold a token."""
        if (error := self._exception) is not None:
            report = "".join(traceback.format_exception(getattr(error, "error", error)))
            self.error_console.print(printable_lines(report), markup=False, highlight=False, soft_wrap=True)
            self._exit_renderables.clear()
        super()._print_error_renderables()
