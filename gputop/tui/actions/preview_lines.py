"""A preview and its progress as lines."""

import textwrap
from collections.abc import Iterable, Sequence

from rich.cells import cell_len

from gputop.actions.preview import Preview, Progress
from gputop.model.severity import Severity
from gputop.render.table import Row, Table
from gputop.tui.lines import SEVERITY_ROLES, Line, Span, fit, shorten
from gputop.util.text import printable

MAX_ROWS = 300
"""Of one table. The command line prints them all."""

_SIGNS = {Severity.ERROR: "✗", Severity.WARNING: "!", Severity.OK: "✓"}


def paragraphs(texts: Iterable[str], width: int, role: str = "") -> list[Line]:
    return [[Span(line, role)] for text in texts for line in _wrap(text, width)]


def _wrap(text: str, width: int) -> list[str]:
    return textwrap.wrap(printable(text), max(width, 10), break_on_hyphens=False) or [""]


def table_lines(table: Table, width: int) -> list[Line]:
    """The last column is wrapped, since it holds the reasons. Names give way before it does."""
    rows = table.as_rows()[:MAX_ROWS]
    # A long name on a row that does not matter would squeeze all the others.
    telling = [row.cells for row in rows if row.severity != Severity.MUTED] or [row.cells for row in rows]
    *widths, last = (max(map(cell_len, column)) for column in zip(table.columns, *telling, strict=True))
    widths[0] = max(widths[0], min(max(cell_len(row.cells[0]) for row in rows), width // 4))
    while (rest := width - 2 - sum(widths) - 2 * len(widths)) < min(last, width // 2) and max(widths) > 8:
        widths[widths.index(max(widths))] -= 1

    def lines(cells: Sequence[str], sign: str, first_role: str, role: str) -> list[Line]:
        start = [Span(f"{sign} ", role)]
        for cell, room in zip(cells, widths, strict=False):
            start += fit([Span(shorten(cell, room), first_role)], room + 2)
        first, *more = _wrap(cells[-1], rest)
        return [[*start, Span(first, role)], *([Span(" " * (width - rest) + each, role)] for each in more)]

    made = lines(table.columns, " ", "heading", "heading")
    for cells, severity in rows:
        made += lines(
            cells,
            _SIGNS.get(severity, " "),
            "dim" if severity == Severity.MUTED else "",
            SEVERITY_ROLES[severity],
        )
    hidden = len(table.rows) - len(rows)
    return (
        [*made, [Span(f"  and {hidden} more, which the command below prints with --dry-run", "dim")]]
        if hidden
        else made
    )


def preview_head(preview: Preview, width: int) -> list[Line]:
    if preview.refusals:
        more = f" (and {len(preview.refusals) - 1} more)" if preview.refusals[1:] else ""
        return paragraphs([f"Refused: {preview.refusals[0]}{more}"], width, "bad")
    return paragraphs([preview.summary], width, "strong")


def preview_body(preview: Preview, width: int) -> list[Line]:
    first, *others = [table_lines(table, width) for table in preview.tables if table.rows] or [[]]
    # What the first table says matters most, and a warning must not hide below a long second one.
    parts = [
        first,
        paragraphs(preview.warnings, width, "warn"),
        *others,
        paragraphs(preview.refusals[1:], width, "bad"),
    ]
    return [line for part in parts if part for line in (*part, [])][:-1]


def progress_lines(steps: Iterable[Progress], width: int) -> list[Line]:
    """Errors first, so that they stay in view."""
    rows = [
        Row((step.subject, step.text), step.severity)
        for step in sorted(steps, key=lambda step: step.severity != Severity.ERROR)
    ]
    return table_lines(Table(("", ""), rows), width)[1:] if rows else []
