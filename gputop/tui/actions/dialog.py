"""The dialog that previews, confirms and runs an action."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from rich.text import Text
from textual import work
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal, Vertical, VerticalGroup
from textual.content import Content
from textual.widgets import Button, Checkbox, Input, LoadingIndicator

from gputop.actions.preview import CANCELLED, ActionResult, Preview, Progress
from gputop.actions.registry import ACTIONS
from gputop.model.severity import Severity
from gputop.tui.actions.buttons import ConfirmButton, DialogButton
from gputop.tui.actions.options_form import OptionsForm
from gputop.tui.actions.preview_lines import (
    natural_width,
    paragraphs,
    preview_body,
    preview_head,
    progress_lines,
)
from gputop.tui.dialogs import Dialog
from gputop.tui.keys import CLOSE, SCROLL_KEYS, hint_text, key
from gputop.tui.lines import Lines
from gputop.util.errors import GputopError
from gputop.util.text import printable, printable_lines
from gputop.util.units import format_duration

if TYPE_CHECKING:
    from gputop.actions.base import Action

_MIN_WIDTH, _MAX_WIDTH = 80, 140
_SCROLL_LINES = {"up": -1, "down": 1, "page_up": -10, "page_down": 10}
_MORE = key("m", "preview.more", "more", "Show the rare options", label="more options")


class ActionDialog(Dialog[None]):
    """A dialog that shows an action's preview, then its progress, then its result until it is closed."""

    AUTO_FOCUS = "#cancel"
    DEFAULT_CSS = """
    ActionDialog > Vertical {
        width: 80; max-width: 100%; height: auto; max-height: 100%;
        padding: 0 1; border: round $warning; background: $surface;
    }
    ActionDialog Lines { height: auto; background: $surface; }
    ActionDialog #head { max-height: 8; margin-bottom: 1; }
    ActionDialog #body:focus { background: $background; }
    ActionDialog #foot { padding-top: 1; }
    ActionDialog #command { max-height: 5; }
    ActionDialog #buttons { height: 1; align-horizontal: right; }
    ActionDialog LoadingIndicator { width: 1fr; height: 1; content-align: left middle; color: $warning; }
    ActionDialog Button { margin-left: 2; min-width: 0; background: $panel; }
    ActionDialog Button:focus { text-style: bold reverse; }
    """
    BINDINGS = [
        # Without priority, so that they keep their order with the keys of the buttons and the fields.
        replace(CLOSE, action="leave", priority=False),
        replace(_MORE, priority=False),
        Binding("ctrl+c", "cancel"),
        Binding("left", "app.focus_previous"),
        Binding("right", "app.focus_next"),
        *(
            replace(binding, action=f"scroll_body({_SCROLL_LINES[binding.id]})", priority=False)
            for binding in SCROLL_KEYS
            if binding.id in _SCROLL_LINES
        ),
        *(Binding(str(number), f"flip({number - 1})") for number in range(1, 10)),
    ]

    def __init__(self, verb: str, action: "Action[Any]", reason: Sequence[str] = ()) -> None:
        """`reason` says why the action was proposed."""
        super().__init__()
        self.action = action
        self.preview: Preview | None = None
        """None while the action is being planned, and if planning failed."""
        self.result: ActionResult | None = None
        self._verb, self._reason = verb, reason
        self._steps: dict[str, Progress] = {}
        self._execution: asyncio.Task[ActionResult] | None = None
        self._frame = Vertical()
        self._foot, self._spinner = VerticalGroup(id="foot"), LoadingIndicator()
        self._planning_since = 0.0
        self._head, self._body, self._command = (
            Lines(id="head"),
            Lines(id="body", focus=True),
            Lines(id="command"),
        )
        flags = [flag for flag in ACTIONS[action.name].flags if flag.in_tui]
        self._options_form = OptionsForm(
            action.options, [flag.field for flag in flags if flag.rare], [flag.field for flag in flags]
        )
        self._cancel = DialogButton("Cancel", "cancel")
        self._confirm = ConfirmButton(verb)

    def compose(self) -> ComposeResult:
        with self._frame:
            yield from (self._head, self._body)
            with self._foot:
                yield from (self._options_form, self._command)
                yield Horizontal(self._spinner, self._cancel, self._confirm, id="buttons")

    def on_mount(self) -> None:
        self._set_title(self._verb)
        if field := ACTIONS[self.action.name].tui_focus:
            self.query_one(f"#{field}").focus()
        self.screen_layout_refresh_signal.subscribe(self, self._fit_body)
        self.set_interval(1, self._show_planning)
        self._plan_again()

    def _fit_body(self, _: object) -> None:
        """Give the body the rows that the rest leaves, so that the buttons are always on screen."""
        taken = (
            self._frame.styles.gutter.height + self._head.outer_size.height + 1 + self._foot.outer_size.height
        )
        self._body.styles.max_height = max(self.size.height - taken, 1)

    async def on_unmount(self) -> None:
        """Cancel a running action when the app quits, and let it clean up while the connection is open."""
        if self._execution is not None and not self._execution.done():
            self._execution.cancel()
            await asyncio.wait([self._execution])
            if not self._execution.cancelled():
                self.app.exit(message=Text(printable_lines("\n".join(self._execution.result().lines))))

    def on_key(self) -> None:
        self._confirm.postpone()

    def on_checkbox_changed(self, event: Checkbox.Changed) -> None:
        event.stop()
        self._plan_again()

    def on_input_changed(self, event: Input.Changed) -> None:
        event.stop()
        self._plan_again()

    def on_input_submitted(self, event: Input.Submitted) -> None:
        event.stop()
        self._cancel.focus()

    def on_button_pressed(self, event: Button.Pressed) -> None:
        if event.button is self._cancel:
            self.action_cancel()
        elif self._execution is None and not self._confirm.disabled and self._can_confirm():
            self._execution = asyncio.create_task(self.action.execute(self._show_progress))
            self.run_worker(self._show_execution(self._execution), group="write")

    def action_flip(self, index: int) -> None:
        """Toggle the checkbox at `index`, unless the action has started."""
        if self._execution is None:
            self._options_form.flip(index)

    def action_more(self) -> None:
        if self._execution is None:
            self._options_form.show_rare()
            self._show_hints()

    def action_scroll_body(self, lines: int) -> None:
        self._body.scroll_relative(y=lines, animate=False)

    def action_leave(self) -> None:
        """Close the dialog, unless the action is running: people press Esc out of habit."""
        if self._execution is None or self.result is not None:
            self.action_cancel()

    def action_cancel(self) -> None:
        """Stop the action if it is running, or else close the dialog."""
        if self._execution is not None and self.result is None:
            if self._execution.cancelling():
                self.action.stopping.force()
            self._show_message(["Stopping, and cleaning up… Stop again to cut the clean-up short."], "warn")
            self._execution.cancel()
        else:
            self.dismiss()

    def _set_title(self, title: str) -> None:
        """Set the border's title. The cluster comes first, since a long title is cut at its end."""
        self._frame.border_title = Content(printable(f"In {self.action.place}: {title}"))
        self._show_hints()

    def _show_hints(self) -> None:
        keys = [_MORE, CLOSE] if self._options_form.has_hidden else [CLOSE]
        self._frame.border_subtitle = Content(f"tab move  ⏎ select  {hint_text(self.keymap, *keys)}")

    def _show_message(self, texts: list[str], role: str) -> None:
        self._head.show(lambda width: paragraphs(texts, width, role))

    def _can_confirm(self) -> bool:
        """Whether the preview allows the action and was planned with the options that the form shows.

        The form is read again, since the message about a changed option may still be queued.
        """
        if self.preview is None or self.preview.refusals or not self.preview.writes:
            return False
        try:
            return bool(self._options_form.read() == self.action.options)
        except GputopError:
            return False

    def _plan_again(self) -> None:
        if self._execution is None:
            self.preview = None
            self._confirm.withdraw()
            self._spinner.display, self._planning_since = True, self.action.monitor.clock.monotonic()
            self._show_planning()
            self._plan()

    def _show_planning(self) -> None:
        if self._spinner.display and self._execution is None:
            seconds = self.action.monitor.clock.monotonic() - self._planning_since
            details = (format_duration(seconds), self.action.planning_stage) if seconds >= 1 else ()
            self._show_message([f"Planning… {', '.join(filter(None, details))}".strip()], "dim")

    @work(group="plan", exclusive=True)
    async def _plan(self) -> None:
        try:
            self.action.options = self._options_form.read()
            self.preview = preview = await self.action.plan()
        except GputopError as error:
            self._spinner.display = False
            self._show_message([str(error)], "bad")
            self._body.show(lambda width: ())
            self._command.show(lambda width: ())
            return
        self._spinner.display = False
        self._set_title(preview.title)
        wanted_width = (
            max(natural_width(preview), len(preview.command) + 2) + self._frame.styles.gutter.width + 1
        )
        self._frame.styles.width = min(max(wanted_width, _MIN_WIDTH), _MAX_WIDTH)
        self._head.show(
            lambda width: [*preview_head(preview, width), *paragraphs(self._reason, width, "dim")]
        )
        self._body.show(partial(preview_body, preview))
        self._command.show(lambda width: paragraphs([f"$ {preview.command}"], width, "dim"))
        self.call_after_refresh(self._offer_confirmation)

    def _offer_confirmation(self) -> None:
        if self._can_confirm():
            self._confirm.offer()

    def _show_progress(self, step: Progress) -> None:
        self._steps[step.subject] = step
        self._body.show(partial(progress_lines, self._steps.values()))

    async def _show_execution(self, task: "asyncio.Task[ActionResult]") -> None:
        self._options_form.display = self._confirm.display = False
        self._cancel.label, self._spinner.display = "Stop", True
        # Move the focus away, so that a repeat of the confirming Enter does not press Stop.
        self._body.focus()
        self._frame.border_subtitle = "Stop or Ctrl+C cancels"
        self._show_message(["Working…"], "strong")
        self._body.show(partial(progress_lines, self._steps.values()))
        self._body.scroll_home(animate=False)
        await asyncio.wait([task])
        self._spinner.display = False
        self.result = result = (
            ActionResult(CANCELLED, ("Cancelled before anything was changed.",))
            if task.cancelled()
            else task.result()
        )
        had_problems = result.code != 0 or any(
            step.severity in (Severity.WARNING, Severity.ERROR) for step in self._steps.values()
        )
        if self.action.name in ("cordon", "uncordon") and not had_problems:
            done = "\n".join(f"{step.subject} {step.text}" for step in list(self._steps.values())[:10])
            self.notify(printable_lines(done), markup=False)
            self.dismiss()
            return
        if result.code:
            self._show_message(list(result.lines) or ["Failed."], "bad")
        else:
            self._show_message(list(result.lines) or ["Done."], "good")
        self._head.can_focus = True
        self._frame.border_subtitle = Content(hint_text(self.keymap, CLOSE))
        self._cancel.label = "Close"
        self._cancel.focus()
