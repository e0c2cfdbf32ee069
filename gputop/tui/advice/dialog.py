"""The dialog that runs why, doctor, advise or report and shows its output."""

from collections.abc import Sequence
from typing import Any

from textual import work
from textual.app import App, ComposeResult
from textual.binding import Binding
from textual.content import Content

from gputop.actions.command_line import parse_action
from gputop.advice.dispatch import answer
from gputop.feeds.monitor import Monitor
from gputop.history.monitor import PastMonitor
from gputop.model.alerts import Alert
from gputop.model.severity import Severity
from gputop.render.blocks import Block, Paragraph, with_cluster_flags
from gputop.tui.actions.launch import open_preview
from gputop.tui.advice.fixes import Fix, find_fixes
from gputop.tui.advice.viewer import AdviceViewer
from gputop.tui.dialogs import Dialog
from gputop.tui.inspect.launch import inspect
from gputop.tui.keys import CLOSE, MAIN_KEYS, REFRESH, hint_text, key
from gputop.tui.view_context import ObjectRef
from gputop.util.errors import GputopError
from gputop.util.text import printable

_NEXT_FIX = key("tab", "advice.next", "select(1)", "Select the next fix", label="next fix")
_INSPECT_KEYS = [MAIN_KEYS[name] for name in ("logs", "describe", "yaml")]


def show(
    app: App[Any], monitor: Monitor, kind: str, pod: str | None, namespace: str | None, **more: Any
) -> None:
    """Open the dialog for the command `kind`. The arguments are those of `AdviceDialog`."""
    app.push_screen(AdviceDialog(monitor, kind, pod, namespace or None, **more))


def run_alert_command(app: App[Any], monitor: Monitor, alert: Alert) -> bool:
    """Open an alert's command if it is an action, doctor, advise or report. Return whether it was."""
    if action := parse_action(alert.command):
        open_preview(app, monitor, *action, reason=[alert.summary])
        return True
    match alert.command.split():
        case ["gputop", "doctor", *names]:
            show(app, monitor, "doctor", None, None, nodes=names, fix_at_once=bool(names))
        case ["gputop", "advise" | "report" as kind]:
            show(app, monitor, kind, None, None)
        case _:
            return False
    return True


class AdviceDialog(Dialog[None]):
    """A dialog with the scrollable output of why, doctor, advise or report.

    `pod` and `target` are what `why` is asked about, and `nodes` limits `doctor`. With `fix_at_once`,
    the preview of the first proposed action opens on top of the answer.
    """

    DEFAULT_CSS = """
    AdviceDialog > AdviceViewer {
        width: 100%; max-width: 140; height: auto; min-height: 3; max-height: 100%; padding: 0 1;
        border: round $primary; background: $surface; border-title-style: bold;
    }
    """
    BINDINGS = [
        CLOSE,
        REFRESH,
        MAIN_KEYS["fix"],
        MAIN_KEYS["open"],
        _NEXT_FIX,
        key("shift+tab", "advice.previous", "select(-1)", "Select the previous fix"),
        *_INSPECT_KEYS,
        *(Binding(str(number), f"preview({number - 1})", priority=True) for number in range(1, 10)),
    ]

    def __init__(
        self,
        monitor: Monitor,
        kind: str,
        pod: str | None,
        namespace: str | None,
        *,
        target: ObjectRef | None = None,
        nodes: Sequence[str] = (),
        fix_at_once: bool = False,
    ) -> None:
        super().__init__()
        self._monitor, self._kind, self._pod, self._namespace = monitor, kind, pod, namespace
        self._target, self._node_names, self._fix_at_once = target, nodes, fix_at_once
        self._viewer = AdviceViewer()
        self._fixes: list[Fix] | None = None
        """None until the answer has come."""

    def compose(self) -> ComposeResult:
        yield self._viewer

    def on_mount(self) -> None:
        if self._kind == "why":
            scope = [self._pod or ""]
        else:
            scope = [*self._node_names, *(("-n", self._namespace) if self._namespace else ())]
        self._viewer.border_title = Content(printable(" ".join(("gputop", self._kind, *scope))))
        self.action_ask()

    def action_ask(self) -> None:
        """Run the command again."""
        self._fixes = None
        self._show_hints()
        self._viewer.show([Paragraph("Loading…")])
        self._ask()

    @work(group="answer", exclusive=True)
    async def _ask(self) -> None:
        blocks: list[Block]
        try:
            blocks = await answer(
                self._monitor, self._kind, self._pod, self._namespace, nodes=self._node_names
            )
        except GputopError as error:
            blocks = [Paragraph(line, Severity.ERROR) for line in str(error).splitlines()]
        self._fixes = find_fixes(blocks)
        self._viewer.show(
            list(with_cluster_flags(self._monitor.ref, blocks)), [fix.positions for fix in self._fixes]
        )
        self._show_hints()
        if self._fix_at_once and self.is_active:
            self.action_fix()
        self._fix_at_once = False

    def _show_hints(self) -> None:
        fixes, target = self._fixes or (), None if isinstance(self._monitor, PastMonitor) else self._target
        keys = [
            *([MAIN_KEYS["fix"]] if fixes else ()),
            *([_NEXT_FIX] if len(fixes) > 1 else ()),
            *(_INSPECT_KEYS[target.kind == "node" :] if target else ()),
            REFRESH,
            CLOSE,
        ]
        self._viewer.border_subtitle = Content(hint_text(self.keymap, *keys))

    def action_select(self, step: int) -> None:
        self._viewer.select(step)

    def action_fix(self) -> None:
        """Preview the selected fix, or the first one as soon as the answer has come."""
        if self._fixes is None:
            self._fix_at_once = True
        elif self._fixes:
            self.action_preview(self._viewer.selected)
        else:
            self.notify("No gputop action is proposed here.")

    def action_open(self) -> None:
        if self._fixes:
            self.action_fix()

    def action_preview(self, index: int) -> None:
        if self._fixes and index < len(self._fixes) and self.is_active:
            fix = self._fixes[index]
            open_preview(self.app, self._monitor, *fix.action, reason=fix.reason)

    def action_inspect(self, kind: str) -> None:
        inspect(self.app, self._monitor, kind, self._target)
