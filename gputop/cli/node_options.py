"""The arguments with which `status` and `doctor` are limited to some nodes."""

from collections.abc import Callable
from typing import TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., object])


def node_options(command: Command) -> Command:
    """Add `[NODE]...` and `-l`, as the parameters `nodes` and `selector`."""
    selector = click.option(
        "-l", "--selector", default="", metavar="SELECTOR", help="Select nodes by label instead of by name."
    )
    return selector(click.argument("nodes", nargs=-1, metavar="[NODE]...")(command))
