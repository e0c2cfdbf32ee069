"""Renders an action's preview and progress as lines."""

import textwrap
from collections.abc import Iterable, Sequence

from rich.cells import cell_len

from gputop.actions.preview import Preview, Progress
from gputop.model.severity import Severity
from gputop.render.table import Row, Table
from gputop.tui.lines import SEVERITY_ROLES, Line, Span, fit, shorten
from gputop.util.text import printable

MAX_ROWS = 300
"""The most rows shown of one table."""

_SIGNS = {Severity.ERROR: "✗", Severity.WARNING: "!", Severity.OK: "✓"}
_DIFF_ROLES = {"+": "good", "-": "bad", " ": "dim"}


def paragraphs(texts: Iterable[str], width: int, role: str = "") -> list[Line]:
    """Wrap each text to `width`, starting each on a new line."""
    return [[Span(line, role)] for text in texts for line in _wrap(text, width)]


def _wrap(text: str, width: int) -> list[str]:
    return textwrap.wrap(printable(text), max(width, 10), break_on_hyphens=False) or [""]


def table_lines(table: Table, width: int) -> list[Line]:
    """Render a table. The last column holds the reasons, so it wraps, and the others shrink first."""
    rows = table.as_rows()[:MAX_ROWS]
    # Ignore muted rows when sizing, since a long name in one would squeeze all the other rows.
    sizing_rows = [row.cells for row in rows if row.severity != Severity.MUTED] or [row.cells for row in rows]
    *widths, last_width = (
        max(map(cell_len, column)) for column in zip(table.columns, *sizing_rows, strict=True)
    )
    widths[0] = max(widths[0], min(max(cell_len(row.cells[0]) for row in rows), width // 4))
    wanted = min(last_width, width // 2)
    while (remaining := width - 2 - sum(widths) - 2 * len(widths)) < wanted and max(widths) > 8:
        widths[widths.index(max(widths))] -= 1

    def row_lines(cells: Sequence[str], sign: str, first_role: str, role: str) -> list[Line]:
        start = [Span(f"{sign} ", role)]
        for cell, room in zip(cells, widths, strict=False):
            start += fit([Span(shorten(cell, room), first_role)], room + 2)
        first, *more = _wrap(cells[-1], remaining)
        return [
            [*start, Span(first, role)],
            *([Span(" " * (width - remaining) + line, role)] for line in more),
        ]

    result = row_lines(table.columns, " ", "heading", "heading")
    for cells, severity in rows:
        result += row_lines(
            cells,
            _SIGNS.get(severity, " "),
            "dim" if severity == Severity.MUTED else "",
            SEVERITY_ROLES[severity],
        )
    hidden = len(table.rows) - len(rows)
    if hidden:
        result.append([Span(f"  and {hidden} more, which the command below prints with --dry-run", "dim")])
    return result


def natural_width(preview: Preview) -> int:
    """Return the width at which no table of a preview is cut or wrapped."""
    tables = (table._replace(rows=table.rows[:MAX_ROWS]) for table in preview.tables if table.rows)
    return max((2 + cell_len(line) for table in tables for line in table.aligned_lines()), default=0)


def preview_head(preview: Preview, width: int) -> list[Line]:
    """Render the top of a preview: the first refusal if there is one, or else the summary."""
    if preview.refusals:
        more = f" (and {len(preview.refusals) - 1} more)" if len(preview.refusals) > 1 else ""
        return paragraphs([f"Refused: {preview.refusals[0]}{more}"], width, "bad")
    return paragraphs([preview.summary], width, "strong")


def preview_body(preview: Preview, width: int) -> list[Line]:
    """Render a preview's tables, warnings, diff and remaining refusals, with blank lines between them."""
    tables = [table_lines(table, width) for table in preview.tables if table.rows]
    diff: list[Line] = [
        fit([Span(printable(text), _DIFF_ROLES.get(text[:1], ""))], width) for text in preview.diff[:MAX_ROWS]
    ]
    # The first table matters most. Warnings come next, so that a long second table cannot hide them.
    parts: list[list[Line]] = [
        *tables[:1],
        paragraphs(preview.warnings, width, "warn"),
        *tables[1:],
        diff,
        paragraphs(preview.refusals[1:], width, "bad"),
    ]
    return [line for part in parts if part for line in (*part, [])][:-1]


def progress_lines(steps: Iterable[Progress], width: int) -> list[Line]:
    """Render one row per step, with errors first so that they stay in view."""
    rows = [
        Row((step.subject, step.text), step.severity)
        for step in sorted(steps, key=lambda step: step.severity != Severity.ERROR)
    ]
    return table_lines(Table(("", ""), rows), width)[1:] if rows else []
