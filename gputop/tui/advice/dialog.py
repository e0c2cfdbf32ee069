"""The dialog that runs why, doctor, advise or report and shows its output."""

from typing import Any

from textual import work
from textual.app import App, ComposeResult
from textual.binding import Binding
from textual.content import Content
from textual.screen import ModalScreen

from gputop.advice.dispatch import answer
from gputop.feeds.monitor import Monitor
from gputop.model.severity import Severity
from gputop.render.blocks import Block, Paragraph, with_cluster_flags
from gputop.tui.advice.viewer import AdviceViewer
from gputop.util.errors import GputopError
from gputop.util.text import printable


def show(app: App[Any], monitor: Monitor, kind: str, pod: str | None, namespace: str | None) -> None:
    """Open the dialog for the command `kind`. `pod` is `namespace/name`."""
    app.push_screen(AdviceDialog(monitor, kind, pod, namespace or None))


class AdviceDialog(ModalScreen[None]):
    """A dialog with the scrollable output of why, doctor, advise or report."""

    DEFAULT_CSS = """
    AdviceDialog { align: center middle; }
    AdviceDialog > AdviceViewer {
        width: 100%; max-width: 140; height: 100%; padding: 0 1;
        border: round $primary; background: $surface; border-title-style: bold;
    }
    """
    BINDINGS = [Binding("escape,q", "dismiss", "Close"), Binding("r", "ask", "Refresh")]

    def __init__(self, monitor: Monitor, kind: str, pod: str | None, namespace: str | None) -> None:
        super().__init__()
        self._monitor, self._kind, self._pod, self._namespace = monitor, kind, pod, namespace
        self._viewer = AdviceViewer()

    def compose(self) -> ComposeResult:
        yield self._viewer

    def on_mount(self) -> None:
        if self._kind == "why":
            scope = self._pod or ""
        elif self._namespace:
            scope = f"-n {self._namespace}"
        else:
            scope = ""
        self._viewer.border_title = Content(printable(f"gputop {self._kind} {scope}".strip()))
        self._viewer.border_subtitle = "↑↓ scroll  r refresh  esc close"
        self._ask()

    def action_ask(self) -> None:
        """Run the command again."""
        self._ask()

    @work(group="answer", exclusive=True)
    async def _ask(self) -> None:
        self._viewer.show([Paragraph("Loading…")])
        blocks: list[Block]
        try:
            blocks = await answer(self._monitor, self._kind, self._pod, self._namespace)
        except GputopError as error:
            blocks = [Paragraph(line, Severity.ERROR) for line in str(error).splitlines()]
        self._viewer.show(list(with_cluster_flags(self._monitor.ref, blocks)))
