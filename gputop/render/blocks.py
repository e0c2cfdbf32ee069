"""Paragraphs and tables that make up the output of the advice commands, in the CLI and in the TUI."""

import textwrap
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from gputop.model.cluster_ref import ClusterRef
from gputop.model.fleet import PAST_SOURCE_NAMES, PastSource
from gputop.model.severity import Severity
from gputop.render.table import Table
from gputop.util.text import printable
from gputop.util.times import local_time

Style = Severity | Literal["heading", "command"]
QUOTE = "> "
"""What a paragraph starts with if it quotes a program's output."""


class Paragraph(NamedTuple):
    """A paragraph of text with a style and an indent. An empty one is a blank line."""

    text: str = ""
    style: Style = Severity.NONE
    indent: int = 0


Block = Paragraph | Table
DEMO_MARK = "DEMO (simulated data)"


def heading(text: str) -> list[Block]:
    """A heading with a blank line above it."""
    return [Paragraph(), Paragraph(text, "heading")]


def demo_mark(demo: bool) -> list[Block]:
    """The banner that marks simulated data, or nothing for a real cluster."""
    return [Paragraph(DEMO_MARK, Severity.WARNING), Paragraph()] if demo else []


def past_banner(at: float, source: PastSource) -> str:
    """The line that marks a view of the past."""
    return f"PAST: as it was at {local_time(at)}, from {PAST_SOURCE_NAMES[source]}"


def lay_out(
    blocks: Iterable[Block], width: int | None, *, wrap_commands: bool = False
) -> Iterator[Paragraph]:
    """Break blocks into printable lines. Tables are never cut, and a command stays whole for copying."""
    for block in blocks:
        if isinstance(block, Table):
            header, *rows = block.aligned_lines()
            yield Paragraph(header, "heading")
            yield from map(Paragraph, rows)
            continue
        is_command, margin = block.style == "command", " " * block.indent
        # A fix that starts with a capital letter is a sentence, not something to paste.
        prompt = "$ " if is_command and block.text[:1].islower() else ""
        text = margin + prompt + printable(block.text)
        lines = []
        if width and (wrap_commands or not is_command):
            hanging = margin + ("  " if is_command else QUOTE if block.text.startswith(QUOTE) else "")
            lines = textwrap.wrap(text, max(width, 20), subsequent_indent=hanging, break_on_hyphens=False)
        yield from (Paragraph(line, block.style) for line in lines or [text])


def with_cluster_flags(ref: ClusterRef, blocks: Iterable[Block]) -> Iterator[Block]:
    """Add the flags that select the cluster to every command in the blocks."""
    for block in blocks:
        if isinstance(block, Table) or block.text.startswith(QUOTE):
            yield block
        elif block.style == "command":
            yield block._replace(text=ref.prose(ref.command(block.text)))
        else:
            yield block._replace(text=ref.prose(block.text))
