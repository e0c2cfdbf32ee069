"""Ask the user whether to go ahead."""

import os
import sys
from contextlib import suppress

import click

from gputop.util.errors import GputopError
from gputop.util.threads import in_background


async def confirm(place: str) -> bool:
    """Ask the user to confirm. A thread reads the answer, so that the watches stay current meanwhile."""
    if sys.stdin is None or not sys.stdin.isatty():
        raise GputopError("Nothing was changed: there is no terminal to ask on. Add --yes, or --dry-run.")
    click.echo(f"Go ahead in {place}? [y/N] ", nl=False, err=True)
    with suppress(OSError):
        answer = await in_background(os.read, sys.stdin.fileno(), 1024)
        return answer.strip().lower() in (b"y", b"yes")
    return False
