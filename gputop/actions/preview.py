"""What an action shows before, during and after. The screen and the command line draw the same values."""

from collections.abc import Sequence
from typing import NamedTuple

from gputop.model.severity import Severity
from gputop.render.table import Table

FAILED = 1
STUCK = 3
CANCELLED = 130


class Preview(NamedTuple):
    title: str
    summary: str
    command: str
    """The same action from a shell."""
    tables: Sequence[Table] = ()
    warnings: Sequence[str] = ()
    refusals: Sequence[str] = ()
    """With any of these the action cannot be confirmed."""
    writes: bool = True
    """False when there is nothing to confirm; `code` is then the exit code."""
    code: int = 0


class Progress(NamedTuple):
    """The latest on one node or pod."""

    subject: str
    text: str
    severity: Severity = Severity.NONE
    line: str = ""
    """For a log, where that should read as kubectl's does."""


class ActionResult(NamedTuple):
    code: int
    lines: tuple[str, ...]
    """What went wrong, and the state that is left."""
