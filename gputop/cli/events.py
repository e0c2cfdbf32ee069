"""The `gputop events` command."""

import asyncio
from contextlib import aclosing

import click

from gputop.advice.events import EventList, ask_events, show_events
from gputop.cli.advice_output import print_blocks
from gputop.cli.connect import build_monitor
from gputop.cli.options import Options, past_options
from gputop.cli.output import output_option, print_json
from gputop.cli.past import require_past, time_in
from gputop.cli.period_options import period_start
from gputop.model.cluster_ref import ClusterRef
from gputop.model.k8s.kind_prefixes import node_name_in
from gputop.render.blocks import with_cluster_flags


@click.command()
@past_options
@output_option()
@click.option(
    "--since",
    metavar="DURATION|TIME",
    help="The length or the start of the period. Default: 24h, or all of a longer recording.",
)
@click.argument("node", default="", metavar="[NODE]")
def events(options: Options, output: str, since: str | None, node: str) -> None:
    """List what happened, oldest first, with the pods that were there at the time.

    The events are XIDs, OOM and VRAM kills, full and saturated GPUs, alerts, and actions with who made them.
    The period ends now, or at --at.

    \b
    Examples:
      gputop events --prometheus monitoring/prometheus-operated:9090
      gputop events desk-01 --since 2h -o json
      gputop events --replay night.gputop
      gputop --demo events
    """
    listed, ref = asyncio.run(_ask(options, since, node_name_in(node)))
    if output == "json":
        print_json(listed)
    else:
        print_blocks(with_cluster_flags(ref, show_events(listed)))


async def _ask(options: Options, since: str | None, node: str) -> tuple[EventList, ClusterRef]:
    async with aclosing(build_monitor(options)) as monitor:
        present = None if options.is_past else await monitor.start().settled()
        end = present.now if present else await time_in(require_past(monitor), options.at)
        start = period_start(since or "24h", end)
        if options.replay and since is None:
            start = min(start, (await require_past(monitor).span()).start or start)
        return await ask_events(monitor, present, start, end, node, options.namespace), monitor.ref
