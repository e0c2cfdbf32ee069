"""What doctor, why, advise and report share: their output flag, and how their answers are printed."""

import os
import shutil
import sys
from collections.abc import Iterable

import click

from gputop.cli.options import Options, cluster_ref_of
from gputop.cli.output import warn
from gputop.feeds.monitor import Monitor
from gputop.model.cluster_ref import ClusterRef
from gputop.model.fleet import Fleet
from gputop.model.severity import Severity
from gputop.render.blocks import Block, lay_out

_COLOURS: dict[str, str] = {
    Severity.OK: "green",
    Severity.WARNING: "yellow",
    Severity.ERROR: "red",
    "command": "cyan",
}


def print_blocks(blocks: Iterable[Block]) -> None:
    """Print an answer. Lines are wrapped and coloured only on a terminal, so a pipe gets whole sentences."""
    width = min(shutil.get_terminal_size().columns, 120) if sys.stdout.isatty() else None
    for text, style, _ in lay_out(blocks, width):
        plain = style == Severity.NONE or os.environ.get("NO_COLOR")
        click.echo(text if plain else click.style(text, fg=_COLOURS.get(style), bold=style == "heading"))


def print_notices(fleet: Fleet) -> None:
    for notice in fleet.notices:
        warn(f"warning: {notice}")


def ref_for_advice(options: Options, monitor: Monitor) -> ClusterRef:
    """The cluster that suggested commands are for: the one examined, or else the one that the flags name."""
    is_resolved = options.is_past or (monitor.api and monitor.api.is_live)
    return monitor.ref if is_resolved else cluster_ref_of(options)
