"""The table of text that `status`, the previews and the advice all use."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gputop.model.severity import Severity
from gputop.util.text import printable


class Row(NamedTuple):
    """A table row with a severity, which the TUI shows as a colour and a sign."""

    cells: tuple[str, ...]
    severity: Severity = Severity.NONE


class Table(NamedTuple):
    """Column headings and rows of text. A row that needs no severity may be just its cells."""

    columns: Sequence[str]
    rows: Sequence[Row | Sequence[str]]

    def as_rows(self) -> list[Row]:
        return [row if isinstance(row, Row) else Row(tuple(row)) for row in self.rows]

    def aligned_lines(self) -> list[str]:
        """The heading and the rows in aligned columns, as kubectl prints them. No cell is ever cut."""
        from rich.cells import cell_len, set_cell_size  # Imported here to keep `--help` quick.

        rows: Iterable[Sequence[str]] = (self.columns, *(row.cells for row in self.as_rows()))
        cells = [list(map(printable, row)) for row in rows]
        widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
        return ["  ".join(map(set_cell_size, row, widths)).rstrip() for row in cells]
