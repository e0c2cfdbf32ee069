"""What an action shows before, during and after its run. The TUI and the CLI render the same values."""

from collections.abc import Sequence
from typing import NamedTuple

from gputop.model.severity import Severity
from gputop.render.table import Table

FAILED = 1
STUCK = 3
CANCELLED = 130


class Preview(NamedTuple):
    """What an action will do, shown before the user confirms it."""

    title: str
    summary: str
    command: str
    """The equivalent command line."""
    tables: Sequence[Table] = ()
    warnings: Sequence[str] = ()
    refusals: Sequence[str] = ()
    """The reasons why the action cannot be confirmed, if any."""
    writes: bool = True
    """False when there is nothing to confirm; `code` is then the exit code."""
    code: int = 0
    diff: Sequence[str] = ()
    """Lines that are shown as they are, before the tables. Those of a change start with `-` or `+`."""


class Description(NamedTuple):
    """The parts of a preview that each action words in its own way."""

    title: str
    summary: str
    arguments: Sequence[str]
    """The words of the equivalent command that are not options."""
    tables: Sequence[Table]
    diff: Sequence[str] = ()


class Progress(NamedTuple):
    """The latest status of one node or pod during an action."""

    subject: str
    text: str
    severity: Severity = Severity.NONE
    line: str = ""
    """The line that the CLI prints instead, where its output should match kubectl's."""


class ActionResult(NamedTuple):
    """The exit code and closing message of an action."""

    code: int
    lines: tuple[str, ...]
    """What went wrong, and the state that is left."""
