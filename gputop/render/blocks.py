"""An answer as people read it, on the command line and on the screen."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from rich.cells import cell_len, set_cell_size

from gputop.model.cluster_ref import ClusterRef
from gputop.util.text import printable

Tone = Literal["plain", "heading", "good", "warn", "bad", "command"]


class Paragraph(NamedTuple):
    text: str = ""
    tone: Tone = "plain"
    indent: int = 0


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


Block = Paragraph | Table


def heading(text: str) -> list[Block]:
    return [Paragraph(), Paragraph(text, "heading")]


def demo_mark(demo: bool) -> list[Block]:
    return [Paragraph("DEMO (simulated data)", "warn"), Paragraph()] if demo else []


def lay_out(
    blocks: Iterable[Block], width: int | None, *, wrap_commands: bool = False
) -> Iterator[Paragraph]:
    """Lines that a terminal only prints. Tables are never cut, and a command stays whole for copying."""
    for block in blocks:
        if isinstance(block, Table):
            rows = [list(map(printable, row)) for row in (block.header, *block.rows)]
            widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
            for number, row in enumerate(rows):
                yield Paragraph(
                    "  ".join(map(set_cell_size, row, widths)).rstrip(), "plain" if number else "heading"
                )
            continue
        command, margin = block.tone == "command", " " * block.indent
        text, lines = (
            margin + ("$ " if command and block.text[:1].islower() else "") + printable(block.text),
            [],
        )
        if width and (wrap_commands or not command):
            hanging = margin + ("  " if command else "")
            lines = textwrap.wrap(text, max(width, 20), subsequent_indent=hanging, break_on_hyphens=False)
        yield from (Paragraph(line, block.tone) for line in lines or [text])


def with_cluster_flags(ref: ClusterRef, blocks: Iterable[Block]) -> Iterator[Block]:
    """Point every command in the blocks at the cluster that they describe."""
    for block in blocks:
        if isinstance(block, Table):
            yield block
        elif block.tone == "command":
            yield block._replace(text=ref.prose(ref.command(block.text)))
        else:
            yield block._replace(text=ref.prose(block.text))
