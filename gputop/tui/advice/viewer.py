"""The widget that displays the output of why, doctor, advise or report."""

from collections.abc import Sequence

from rich.segment import Segment
from textual.binding import Binding
from textual.geometry import Size
from textual.scroll_view import ScrollView
from textual.strip import Strip

from gputop.model.severity import Severity
from gputop.render.blocks import Block, Paragraph, lay_out


class AdviceViewer(ScrollView, can_focus=True):
    """A scrollable view of text blocks. It draws only the visible lines: a large fleet has thousands."""

    COMPONENT_CLASSES = {f"page--{style or 'plain'}" for style in (*Severity, "heading", "command")}
    DEFAULT_CSS = """
    AdviceViewer { overflow: auto scroll; scrollbar-size: 1 1; }
    AdviceViewer > .page--heading { text-style: bold; }
    AdviceViewer > .page--good { color: $text-success; }
    AdviceViewer > .page--warning { color: $text-warning; }
    AdviceViewer > .page--error { color: $text-error; }
    AdviceViewer > .page--command { color: $text-primary; }
    """
    BINDINGS = [
        Binding("j", "scroll_down", show=False),
        Binding("k", "scroll_up", show=False),
        Binding("space", "page_down", show=False),
        Binding("g", "scroll_home", show=False),
        Binding("G", "scroll_end", show=False),
    ]

    def __init__(self) -> None:
        super().__init__()
        self._blocks: Sequence[Block] = ()
        self.lines: list[Paragraph] = []

    def show(self, blocks: Sequence[Block]) -> None:
        self._blocks = blocks
        self._lay_out()

    def on_resize(self) -> None:
        self._lay_out()

    def _lay_out(self) -> None:
        width = self.scrollable_content_region.width or None
        self.lines = list(lay_out(self._blocks, width, wrap_commands=True))
        widest = max((Segment(line.text).cell_length for line in self.lines), default=0)
        self.virtual_size = Size(widest, len(self.lines))
        self.refresh()

    def render_line(self, y: int) -> Strip:
        left, top = self.scroll_offset
        line = self.lines[top + y] if top + y < len(self.lines) else Paragraph()
        style = self.rich_style + self.get_component_rich_style(f"page--{line.style or 'plain'}")
        return Strip([Segment(line.text, style)]).crop_extend(left, left + self.size.width, self.rich_style)
