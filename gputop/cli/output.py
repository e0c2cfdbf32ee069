"""Printing. Results go to standard output and all else to standard error, without control characters."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import click

from gputop.util.text import csv_cell, printable_lines


def output_option(*formats: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Return the `-o` option, with `table`, `json` and any further `formats`."""
    choices = click.Choice(["table", "json", *formats])
    return click.option(
        "-o", "--output", type=choices, default="table", help="Output format. Default: table."
    )


def say(text: str = "") -> None:
    """Print to standard output."""
    click.echo(printable_lines(text))


def warn(text: str) -> None:
    """Print to standard error."""
    click.echo(printable_lines(text), err=True)


def print_json(value: Any, indent: int = 2) -> None:
    """Print a value or struct as JSON. Non-ASCII is escaped, so no control character reaches a terminal."""
    click.echo(_json_text(value, indent))


def print_json_with_list(fields: Mapping[str, Any], key: str, items: Iterable[Any]) -> None:
    """Like `print_json`, for an object whose last field is a long list. Only one item is held at a time."""
    click.echo(_json_text({**fields, key: []}, 2).removesuffix("]\n}"), nl=False)
    separator = ""
    for item in items:
        click.echo(separator + f"\n{_json_text(item, 2)}".replace("\n", "\n    "), nl=False)
        separator = ","
    click.echo("\n  ]\n}" if separator else "]\n}")


def _json_text(value: Any, indent: int) -> str:
    import msgspec

    text = msgspec.json.format(msgspec.json.encode(value), indent=indent).decode()
    if text.isascii() and "\x7f" not in text:
        return text
    return re.sub("[^\x00-\x7e]+", lambda found: json.dumps(found[0])[1:-1].replace("\x7f", "\\u007f"), text)


def print_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print rows as CSV. An unknown value is an empty cell."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(csv_cell, header))
    writer.writerows(map(csv_cell, row) for row in rows)
    click.echo(text.getvalue(), nl=False)  # In an ASCII locale, click writes UTF-8.


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from gputop.render.table import Table  # Imported here to keep `--help` quick.

    click.echo("\n".join(Table(header, [list(map(str, row)) for row in rows]).aligned_lines()))
