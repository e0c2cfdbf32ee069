"""The `gputop status` command."""

import asyncio
import sys
from collections.abc import Sequence

import click

from gputop.cli.advice_output import print_blocks, ref_for_advice
from gputop.cli.node_options import node_options
from gputop.cli.options import Options, past_options
from gputop.cli.output import warn
from gputop.cli.past import open_monitor
from gputop.cli.status_formats import StatusPrinter
from gputop.feeds.node_selection import choose_nodes, narrowed
from gputop.model.fleet import Fleet
from gputop.render.blocks import past_banner, with_cluster_flags
from gputop.render.missed_targets import show_events_and_misses
from gputop.util.errors import GputopError


@click.command()
@past_options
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
@node_options
def status(options: Options, output: str, check: bool, nodes: Sequence[str] = (), selector: str = "") -> None:
    """Print GPU, node and pod status.

    The output also has the verdict on each target, and the Pending pods. With NODE or -l, it has those
    nodes alone, and the targets are judged on them.

    \b
    Examples:
      gputop status -n vdi
      gputop status desk-01 -o wide
      gputop status --at 03:12 --prometheus monitoring/prometheus-operated:9090
      gputop status -l pool=vdi --check
      gputop status -o json --dcgm metrics.prom --objects cluster.json
      gputop status --check || echo check failed
    """
    try:
        fleet = asyncio.run(print_status(options, output, nodes, selector))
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


async def print_status(options: Options, output: str, nodes: Sequence[str] = (), selector: str = "") -> Fleet:
    """Print the status in the format `output`, and return the fleet that was printed."""
    async with open_monitor(options) as monitor:
        fleet = await monitor.settled()
    if chosen := choose_nodes(fleet, nodes, selector):
        fleet = narrowed(fleet, chosen, monitor.settings.targets)
    printer = StatusPrinter(fleet, options.namespace, monitor.settings.thresholds)
    if output == "json":
        printer.json()
    elif output == "csv":
        printer.csv()
    else:
        printer.table(wide=output == "wide")
        blocks = show_events_and_misses(fleet, options.namespace)
        print_blocks(with_cluster_flags(ref_for_advice(options, monitor), blocks))
    if fleet.demo and output == "csv":
        warn("DEMO: this is simulated data.")
    if fleet.past and output == "csv":
        warn(past_banner(fleet.now, fleet.past))
    if not fleet.nodes and not fleet.notices:
        warn("warning: No GPU node was found.")
    for notice in fleet.notices:
        warn(f"warning: {notice}")
    return fleet
