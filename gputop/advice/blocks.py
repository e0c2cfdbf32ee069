"""An answer as people read it, on the command line and on the screen."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from rich.cells import cell_len, set_cell_size

from gputop.model.text import clean

Tone = Literal["plain", "heading", "good", "warn", "bad", "command"]


class Line(NamedTuple):
    text: str = ""
    tone: Tone = "plain"
    indent: int = 0


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


Block = Line | Table


def heading(text: str) -> list[Block]:
    return [Line(), Line(text, "heading")]


def demo_mark(demo: bool) -> list[Block]:
    return [Line("DEMO (simulated data)", "warn"), Line()] if demo else []


def some(names: Iterable[str], most: int = 4) -> str:
    """Such as `a, b, c, d and 7 more`."""
    every = list(names)
    rest = f" and {len(every) - most} more" if len(every) > most else ""
    return ", ".join(every[:most]) + rest


def laid_out(blocks: Iterable[Block], width: int | None, *, wrap_commands: bool = False) -> Iterator[Line]:
    """Lines that a terminal only prints. Tables are never cut, and a command stays whole for copying."""
    for block in blocks:
        if isinstance(block, Table):
            rows = [list(map(clean, row)) for row in (block.header, *block.rows)]
            widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
            for number, row in enumerate(rows):
                yield Line(
                    "  ".join(map(set_cell_size, row, widths)).rstrip(), "plain" if number else "heading"
                )
            continue
        command, margin = block.tone == "command", " " * block.indent
        text, lines = margin + ("$ " if command and block.text[:1].islower() else "") + clean(block.text), []
        if width and (wrap_commands or not command):
            hanging = margin + ("  " if command else "")
            lines = textwrap.wrap(text, max(width, 20), subsequent_indent=hanging, break_on_hyphens=False)
        yield from (Line(line, block.tone) for line in lines or [text])
