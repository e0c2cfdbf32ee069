"""The `gputop incident` command."""

import asyncio
from contextlib import aclosing

import click

from gputop.advice.incident.build import Incident, ask_incident
from gputop.advice.incident.html import html_page
from gputop.advice.incident.markdown import markdown_page
from gputop.cli.connect import build_monitor
from gputop.cli.options import Options, past_options
from gputop.cli.output import print_json
from gputop.cli.past import require_past, time_in
from gputop.model.k8s.kind_prefixes import node_name_in
from gputop.util.errors import InputError
from gputop.util.units import DAY, parse_duration

_LONGEST_SECONDS = 7 * DAY


@click.command()
@past_options
@click.option(
    "-o",
    "--output",
    type=click.Choice(["markdown", "html", "json"]),
    default="markdown",
    help="Output format. Default: markdown.",
)
@click.option(
    "--before", default="30m", metavar="DURATION", help="How long before --at to start. Default: 30m."
)
@click.option("--after", default="30m", metavar="DURATION", help="How long after --at to end. Default: 30m.")
@click.argument("node")
def incident(options: Options, output: str, before: str, after: str, node: str) -> None:
    """Write the evidence about NODE around the time --at, or up to now.

    It has the timeline, charts stacked by pod, who grew, who suffered, what was done, and the gaps in the
    data.

    \b
    Examples:
      gputop incident desk-01 --at 03:12 --prometheus monitoring/prometheus-operated:9090
      gputop incident desk-01 --at 03:12 --replay night.gputop -o html > incident.html
      gputop --demo incident infer-02 --at 03:12
    """
    lengths = parse_duration(before), parse_duration(after)
    if not 1 <= sum(lengths) <= _LONGEST_SECONDS:
        raise InputError("--before and --after must add up to between a second and 7 days.")
    found = asyncio.run(_ask(options, node_name_in(node), *lengths))
    if output == "json":
        print_json(found)
    else:
        # Both are for a file, which is UTF-8 whatever the locale.
        click.echo((html_page if output == "html" else markdown_page)(found).encode(), nl=False)


async def _ask(options: Options, node: str, before: float, after: float) -> Incident:
    async with aclosing(build_monitor(options)) as monitor:
        past = require_past(monitor)
        return await ask_incident(monitor, past, node, await time_in(past, options.at), before, after)
