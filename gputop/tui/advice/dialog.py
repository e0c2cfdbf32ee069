"""Show the answer of why, doctor, advise or report in a window that scrolls."""

from typing import Any

from textual import work
from textual.app import App, ComposeResult
from textual.binding import Binding
from textual.content import Content
from textual.screen import ModalScreen

from gputop.advice.ask import answer
from gputop.feeds.monitor import Monitor
from gputop.model.severity import Severity
from gputop.render.blocks import Block, Paragraph, with_cluster_flags
from gputop.tui.advice.viewer import AdviceViewer
from gputop.util.errors import GputopError
from gputop.util.text import printable


def show(app: App[Any], monitor: Monitor, kind: str, pod: str | None, namespace: str | None) -> None:
    """`kind` is the command's name, and `pod` is `namespace/name`."""
    app.push_screen(AdviceDialog(monitor, kind, pod, namespace or None))


class AdviceDialog(ModalScreen[None]):
    DEFAULT_CSS = """
    AdviceDialog { align: center middle; }
    AdviceDialog > AdviceViewer {
        width: 100%; max-width: 140; height: 100%; padding: 0 1;
        border: round $primary; background: $surface; border-title-style: bold;
    }
    """
    BINDINGS = [Binding("escape,q", "dismiss", "Close"), Binding("r", "ask", "Ask again")]

    def __init__(self, monitor: Monitor, kind: str, pod: str | None, namespace: str | None) -> None:
        super().__init__()
        self._monitor, self._kind, self._pod, self._namespace = monitor, kind, pod, namespace
        self._page = AdviceViewer()

    def compose(self) -> ComposeResult:
        yield self._page

    def on_mount(self) -> None:
        scope = self._pod if self._kind == "why" else self._namespace and f"-n {self._namespace}"
        self._page.border_title = Content(printable(f"gputop {self._kind} {scope or ''}".strip()))
        self._page.border_subtitle = "↑↓ scroll  r ask again  esc close"
        self._ask()

    def action_ask(self) -> None:
        self._ask()

    @work(group="answer", exclusive=True)
    async def _ask(self) -> None:
        self._page.show([Paragraph("Looking…")])
        blocks: list[Block]
        try:
            blocks = await answer(self._monitor, self._kind, self._pod, self._namespace)
        except GputopError as error:
            blocks = [Paragraph(line, Severity.ERROR) for line in str(error).splitlines()]
        self._page.show(list(with_cluster_flags(self._monitor.ref, blocks)))
