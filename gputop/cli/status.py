"""`gputop status`."""

import asyncio
import sys

import click

from gputop.cli.connect import build_monitor
from gputop.cli.options import Options, common_options
from gputop.cli.output import warn
from gputop.cli.status_formats import StatusPrinter
from gputop.model.fleet import Fleet
from gputop.util.errors import GputopError


@click.command()
@common_options
@click.option(
    "-o",
    "--output",
    type=click.Choice(["table", "wide", "json", "csv"]),
    default="table",
    help="Default: table.",
)
@click.option(
    "--check", is_flag=True, help="Exit 1 on a missed target; 2 on an error, or when nothing is known."
)
def status(options: Options, output: str, check: bool) -> None:
    """Print the targets, nodes, pods and waiting pods once.

    \b
    Examples:
      gputop status -n vdi
      gputop status -o json --dcgm page.prom --objects cluster.json
      gputop status --check || echo look
    """
    try:
        fleet = asyncio.run(print_status(options, output))
    except GputopError as error:
        if not check:
            raise
        warn(f"error: {error}")
        sys.exit(2)
    states = {verdict.state for verdict in fleet.targets}
    # With no GPU node, "no pod waits" is no news of a healthy fleet.
    if check and "missed" not in states and ("met" not in states or not fleet.nodes):
        warn("error: no target can be judged from what is known.")
        sys.exit(2)
    sys.exit(1 if check and "missed" in states else 0)


async def print_status(options: Options, output: str) -> Fleet:
    async with build_monitor(options) as monitor:
        fleet = await monitor.settled()
    shown = StatusPrinter(fleet, options.namespace, monitor.settings.thresholds)
    if output == "json":
        shown.json()
    elif output == "csv":
        shown.csv()
    else:
        shown.table(wide=output == "wide")
    if fleet.demo and output == "csv":
        warn("DEMO: this is simulated data.")
    for notice in fleet.notices if fleet.nodes or fleet.notices else ["No GPU node was found."]:
        warn(f"warning: {notice}")
    return fleet
