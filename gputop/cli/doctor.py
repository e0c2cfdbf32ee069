"""`gputop doctor`."""

import asyncio
import sys

import click

from gputop.advice.doctor.finding import error
from gputop.advice.doctor.run import Checkup, examine, gravest_first, show_checkup
from gputop.advice.plugin.files import check_file
from gputop.cli.answers import aim_of, output_option, print_blocks
from gputop.cli.connect import build_monitor
from gputop.cli.options import Options, common_options
from gputop.cli.output import print_json
from gputop.model.errors import GputopError


@click.command()
@common_options
@output_option()
@click.option(
    "--plugin-config",
    type=click.Path(readable=False, allow_dash=True),
    metavar="FILE",
    help="Check only this ConfigMap or bare config of the device plugin, offline. - is standard input.",
)
def doctor(options: Options, output: str, plugin_config: str | None) -> None:
    """Check the GPU set-up, and say how to mend it. Exits 1 on an error, and 0 on warnings.

    \b
    Examples:
      gputop doctor
      gputop doctor --plugin-config time-slicing.yaml
      gputop doctor -o json --objects cluster.json
    """
    if plugin_config is None:
        checkup = asyncio.run(_examine(options))
    else:
        checkup = Checkup(findings=gravest_first(check_file(plugin_config)))
    if output == "json":
        print_json(checkup)
    else:
        print_blocks(aim_of(options).blocks(show_checkup(checkup)))
    sys.exit(1 if checkup.failed else 0)


async def _examine(options: Options) -> Checkup:
    async with build_monitor(options) as monitor:
        try:
            fleet = await monitor.settled()
        except GputopError as problem:
            message = f"{str(problem).strip()} Every other check was skipped."
            fix = "Check --kubeconfig, --context and the feed's address."
            return Checkup(findings=(error("feed", "gputop's sources", message, fix),))
        return await examine(monitor, fleet, options.namespace)
