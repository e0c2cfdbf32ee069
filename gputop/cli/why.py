"""The `gputop why` command."""

import asyncio

import click

from gputop.advice.why.answer import Explanation, ask_why
from gputop.advice.why.show import show_why
from gputop.cli.advice_output import print_blocks, print_notices, ref_for_advice
from gputop.cli.options import Options, past_options
from gputop.cli.output import output_option, print_json
from gputop.cli.past import open_monitor
from gputop.model.cluster_ref import ClusterRef
from gputop.render.blocks import with_cluster_flags


@click.command()
@past_options
@output_option()
@click.argument("pod", metavar="NAME")
def why(options: Options, output: str, pod: str) -> None:
    """Explain what is wrong with a pod or a node, who causes it, and what to do next.

    NAME is a pod, node/NODE, or a Job, Deployment or StatefulSet that lacks pods, as when a queue or a quota
    holds it.

    \b
    Examples:
      gputop why vdi/desk-9
      gputop why node/desk-01
      gputop why desk-9 -n vdi -o json
      gputop why ml/embed-x7k2p --at 03:12 --replay night.gputop
      gputop why job/train -n ml
      gputop --demo why lab/notebook-new
    """
    answer, ref = asyncio.run(_ask(options, pod))
    if output == "json":
        print_json(answer)
    else:
        print_blocks(with_cluster_flags(ref, show_why(answer)))


async def _ask(options: Options, pod: str) -> tuple[Explanation, ClusterRef]:
    async with open_monitor(options) as monitor:
        fleet = await monitor.settled()
        print_notices(fleet)
        return await ask_why(monitor, fleet, pod, options.namespace), ref_for_advice(options, monitor)
