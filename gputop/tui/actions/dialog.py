"""The dialog that previews, confirms and runs an action."""

import asyncio
from functools import partial
from typing import Any

from rich.text import Text
from textual import work
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal, Vertical
from textual.content import Content
from textual.screen import ModalScreen
from textual.widgets import Button, Checkbox, Input

from gputop.actions.base import Action
from gputop.actions.cordon import Cordon
from gputop.actions.preview import CANCELLED, ActionResult, Preview, Progress
from gputop.model.severity import Severity
from gputop.tui.actions.options_form import OptionsForm
from gputop.tui.actions.preview_lines import paragraphs, preview_body, preview_head, progress_lines
from gputop.tui.lines import Lines
from gputop.util.errors import GputopError
from gputop.util.text import printable, printable_lines


class ActionDialog(ModalScreen[None]):
    """A dialog that shows an action's preview, then its progress, then its result until it is closed."""

    AUTO_FOCUS = "#cancel"
    DEFAULT_CSS = """
    ActionDialog { align: center middle; }
    ActionDialog > Vertical {
        width: 130; max-width: 100%; height: 36; max-height: 100%;
        padding: 0 1; border: round $warning; background: $surface;
    }
    ActionDialog > .small { width: 90; height: 16; }
    ActionDialog Lines { height: auto; background: $surface; }
    ActionDialog #head { max-height: 40%; margin-bottom: 1; }
    ActionDialog #body { height: 1fr; }
    ActionDialog #body:focus { background: $background; }
    ActionDialog OptionsForm { margin-top: 1; }
    ActionDialog #command { max-height: 3; }
    ActionDialog #buttons { height: 1; align-horizontal: right; }
    ActionDialog Button { margin-left: 2; min-width: 12; background: $panel; }
    ActionDialog Button:focus { text-style: bold reverse; }
    """
    BINDINGS = [
        Binding("escape,q", "leave"),
        Binding("ctrl+c", "cancel"),
        Binding("left", "app.focus_previous"),
        Binding("right", "app.focus_next"),
        Binding("up,k", "scroll_body(-1)"),
        Binding("down,j", "scroll_body(1)"),
        Binding("pageup", "scroll_body(-10)"),
        Binding("pagedown", "scroll_body(10)"),
        *(Binding(str(number), f"flip({number - 1})") for number in range(1, 10)),
    ]

    def __init__(self, verb: str, action: Action[Any]) -> None:
        super().__init__()
        self.action = action
        self.preview: Preview | None = None
        """None while the action is being planned, and if planning failed."""
        self.result: ActionResult | None = None
        self._verb = verb
        self._steps: dict[str, Progress] = {}
        self._execution: asyncio.Task[ActionResult] | None = None
        self._frame = Vertical(classes="small" if isinstance(action, Cordon) else "")
        self._head, self._body, self._command = (
            Lines(id="head"),
            Lines(id="body", focus=True),
            Lines(id="command"),
        )
        self._options_form = OptionsForm(action.options)
        self._cancel = Button("Cancel", id="cancel", compact=True)
        self._confirm = Button(verb, id="confirm", compact=True, disabled=True)

    def compose(self) -> ComposeResult:
        with self._frame:
            yield from (self._head, self._body, self._options_form, self._command)
            yield Horizontal(self._cancel, self._confirm, id="buttons")

    def on_mount(self) -> None:
        self._set_title(self._verb, "Tab moves, Enter selects, Esc cancels")
        self._plan_again()

    async def on_unmount(self) -> None:
        """Cancel a running action when the app quits, and let it clean up while the connection is open."""
        if self._execution is not None and not self._execution.done():
            self._execution.cancel()
            await asyncio.wait([self._execution])
            if not self._execution.cancelled():
                self.app.exit(message=Text(printable_lines("\n".join(self._execution.result().lines))))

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
        elif self._execution is None and self._can_confirm():
            self._execution = asyncio.create_task(self.action.execute(self._show_progress))
            self.run_worker(self._show_execution(self._execution), group="write")

    def action_flip(self, index: int) -> None:
        """Toggle the checkbox at `index`, unless the action has started."""
        if self._execution is None and index < len(self._options_form.toggles):
            self._options_form.toggles[index].toggle()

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
        elif self.is_current:
            self.dismiss()

    def _set_title(self, title: str, hint: str) -> None:
        """Set the border's title and hint. The cluster comes first, since a long title is cut at its end."""
        self._frame.border_title = Content(printable(f"In {self.action.place}: {title}"))
        self._frame.border_subtitle = hint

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
            self._confirm.disabled = True
            self._show_message(["Planning…"], "dim")
            self._plan()

    @work(group="plan", exclusive=True)
    async def _plan(self) -> None:
        try:
            self.action.options = self._options_form.read()
            self.preview = preview = await self.action.plan()
        except GputopError as error:
            self._show_message([str(error)], "bad")
            self._body.show(lambda width: ())
            self._command.show(lambda width: ())
            return
        self._set_title(preview.title, "Tab moves, Enter selects, Esc cancels")
        self._head.show(partial(preview_head, preview))
        self._body.show(partial(preview_body, preview))
        self._command.show(lambda width: paragraphs([f"$ {preview.command}"], width, "dim"))
        self._confirm.disabled = not self._can_confirm()

    def _show_progress(self, step: Progress) -> None:
        self._steps[step.subject] = step
        self._body.show(partial(progress_lines, self._steps.values()))

    async def _show_execution(self, task: "asyncio.Task[ActionResult]") -> None:
        self._options_form.display = self._confirm.display = False
        self._cancel.label = "Stop"
        # Move the focus away, so that a repeat of the confirming Enter does not press Stop.
        self._body.focus()
        self._frame.border_subtitle = "Stop or Ctrl+C cancels"
        self._show_message(["Working…"], "strong")
        self._body.show(partial(progress_lines, self._steps.values()))
        self._body.scroll_home(animate=False)
        await asyncio.wait([task])
        self.result = result = (
            ActionResult(CANCELLED, ("Cancelled before anything was changed.",))
            if task.cancelled()
            else task.result()
        )
        had_problems = result.code != 0 or any(
            step.severity in (Severity.WARNING, Severity.ERROR) for step in self._steps.values()
        )
        if isinstance(self.action, Cordon) and not had_problems:
            done = "\n".join(f"{step.subject} {step.text}" for step in list(self._steps.values())[:10])
            self.notify(printable_lines(done), markup=False)
            self.dismiss()
            return
        if result.code:
            self._show_message(list(result.lines) or ["Failed."], "bad")
        else:
            self._show_message(list(result.lines) or ["Done."], "good")
        self._head.can_focus = True
        self._frame.border_subtitle = "Esc closes"
        self._cancel.label = "Close"
        self._cancel.focus()
