"""The `gputop pools` command."""

import asyncio

import click

from gputop.cli.advice_output import print_notices
from gputop.cli.connect import build_monitor
from gputop.cli.options import Options, common_options, reworded
from gputop.cli.output import output_option, print_json, print_table, say
from gputop.deviceplugin.discover import find_installs
from gputop.pools.current import PoolList, pool_statuses
from gputop.pools.export import export_pools
from gputop.pools.pool_file import pools_as_yaml
from gputop.render.blocks import DEMO_MARK
from gputop.util.errors import GputopError
from gputop.util.units import DASH, format_count


@reworded(namespace="")
@click.command()
@common_options
@output_option("yaml")
def pools(options: Options, output: str) -> None:
    """List the node pools, with their drift from the last apply and the progress of an apply or a roll.

    \b
    Examples:
      gputop pools
      gputop pools -o yaml > pools.yaml
      gputop apply -f pools.yaml --check
    """
    asyncio.run(_print_pools(options, output))


async def _print_pools(options: Options, output: str) -> None:
    async with build_monitor(options) as monitor:
        if monitor.api is None:
            raise GputopError("Pools need a cluster. Give --kubeconfig or --context, or try --demo.")
        fleet = await monitor.settled()
        print_notices(fleet)
        if not any(view.node for view in fleet.nodes) and (output != "json" or fleet.notices):
            raise GputopError(f"No GPU node can be seen in {monitor.place}.")
        if output == "yaml":
            installs = await find_installs(monitor.api, fleet)
            remarks = (
                [DEMO_MARK] if fleet.demo else [f"The GPU nodes of {monitor.place}, for `gputop apply -f`."]
            )
            click.echo(pools_as_yaml(export_pools(fleet, installs.found), remarks), nl=False)
        elif output == "json":
            print_json(PoolList(demo=fleet.demo, pools=tuple(pool_statuses(fleet))))
        else:
            _print_table(PoolList(demo=fleet.demo, pools=tuple(pool_statuses(fleet))))


def _print_table(listed: PoolList) -> None:
    if listed.demo:
        say(DEMO_MARK)
    print_table(
        ("POOL", "SELECTOR", "NODES", "SHARING", "SLICES", "DRIFTED", "PROGRESS"),
        [
            (
                pool.name,
                pool.selector or DASH,
                len(pool.nodes),
                pool.sharing_text,
                pool.slices_text,
                format_count(pool.drifted),
                pool.progress or DASH,
            )
            for pool in listed.pools
        ],
    )
    for node in (node for pool in listed.pools for node in pool.nodes if node.drift):
        say(f"{node.name} ({node.sharing}): {', '.join(node.drift)}")
