"""The `gputop status` command."""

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
    help="Output format. Default: table.",
)
@click.option(
    "--check", is_flag=True, help="Exit 1 on a missed target; 2 on an error, or when nothing is known."
)
def status(options: Options, output: str, check: bool) -> None:
    """Print GPU, node and pod status.

    The output also has the verdict on each target, and the Pending pods.

    \b
    Examples:
      gputop status -n vdi
      gputop status -o json --dcgm metrics.prom --objects cluster.json
      gputop status --check || echo check failed
    """
    try:
        fleet = asyncio.run(print_status(options, output))
    except GputopError as error:
        if not check:
            raise
        warn(f"error: {error}")
        sys.exit(2)
    states = {verdict.state for verdict in fleet.targets}
    # With no GPU node, "no pod is Pending" does not show that the fleet is healthy.
    if check and "missed" not in states and ("met" not in states or not fleet.nodes):
        warn("error: no target can be judged from what is known.")
        sys.exit(2)
    sys.exit(1 if check and "missed" in states else 0)


async def print_status(options: Options, output: str) -> Fleet:
    """Print the status in the format `output`, and return the fleet that was printed."""
    async with build_monitor(options) as monitor:
        fleet = await monitor.settled()
    printer = StatusPrinter(fleet, options.namespace, monitor.settings.thresholds)
    if output == "json":
        printer.json()
    elif output == "csv":
        printer.csv()
    else:
        printer.table(wide=output == "wide")
    if fleet.demo and output == "csv":
        warn("DEMO: this is simulated data.")
    if not fleet.nodes and not fleet.notices:
        warn("warning: No GPU node was found.")
    for notice in fleet.notices:
        warn(f"warning: {notice}")
    return fleet
