"""The frame and the parts of a self-contained HTML page, which has no scripts and loads nothing."""

from collections.abc import Iterable, Sequence
from html import escape

from gputop.render.blocks import DEMO_MARK
from gputop.render.table import Table
from gputop.util.text import printable

_STYLE = """
:root { color-scheme: light dark; --ink: #1c2330; --dim: #5b6575; --line: #d9dee6; --paper: #fff; --panel:
  #f5f7fa; --active: #1f6fb5; --idle: #e08a1e; --unknown: #9aa3b0; --held: #b5d0e8 }
@media (prefers-color-scheme: dark) { :root { --ink: #e4e8ee; --dim: #9aa3b0; --line: #343b47; --paper:
  #14181f; --panel: #1d232d; --active: #5aa7e8; --held: #2d4a66; --unknown: #6b7482 } }
body { font: 15px/1.45 system-ui, sans-serif; color: var(--ink); background: var(--paper); max-width: 70rem;
  margin: 2rem auto; padding: 0 1rem }
h1 { margin: 0; font-size: 1.6rem }
h2 { font-size: 1.05rem; margin: 1.8rem 0 .5rem }
p, li { color: var(--dim); overflow-wrap: anywhere }
p { margin: .3rem 0 }
ul { padding-left: 1.2rem }
.demo, .partial { background: var(--idle); color: #000; padding: .3rem .8rem; font-weight: 600 }
.pair { display: grid; gap: 0 2rem; grid-template-columns: repeat(auto-fit, minmax(min(24rem, 100%), 1fr)) }
.scroll { overflow-x: auto }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { text-align: right; padding: .3rem .6rem; border-bottom: 1px solid var(--line); white-space: nowrap
  }
th { font-size: .75rem; color: var(--dim) }
tr > :first-child { text-align: left; padding-left: 0 }
.key i { display: inline-block; width: .7rem; height: .7rem; margin-right: .3rem }
.key span { margin-right: 1rem }
.gap { background: var(--unknown); fill: var(--unknown); opacity: .25 }
svg { width: 100% }
svg text { fill: var(--dim); font-size: 11px }
svg line { stroke: var(--line) }
"""


def escaped(text: str) -> str:
    return escape(printable(text))


def whole_page(title: str, body: str, style: str, *, demo: bool) -> str:
    """Return a page with `title` as its heading. `body` is HTML, and `style` is CSS to add."""
    page = f"""<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{escaped(title)}</title><style>{_STYLE}{style}</style></head><body>
{f'<p class="demo">{DEMO_MARK}</p>' if demo else ""}
<h1>{escaped(title)}</h1>{body}</body></html>
"""
    # A shell may save standard output in any encoding.
    return page.encode("ascii", "xmlcharrefreplace").decode()


def html_list(items: Iterable[str]) -> str:
    return "<ul>" + "".join(f"<li>{escaped(item)}</li>" for item in items) + "</ul>"


def html_table(table: Table, style: str = "") -> str:
    def row(tag: str, cells: Sequence[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escaped(cell)}</{tag}>" for cell in cells) + "</tr>\n"

    body = row("th", table.columns) + "".join(row("td", data_row.cells) for data_row in table.as_rows())
    return f'<div class="scroll"><table class="{style}">{body}</table></div>'
