"""The `gputop advise` command."""

import asyncio

import click

from gputop.actions.command_line import value_option
from gputop.advice.capacity.answer import CapacityAdvice, CapacityQuery, ask_advice
from gputop.advice.capacity.show import replica_remarks, show_advice
from gputop.cli.advice_output import print_blocks, print_notices, ref_for_advice
from gputop.cli.connect import build_monitor
from gputop.cli.options import Options, common_options
from gputop.cli.output import output_option, print_json
from gputop.cli.period_options import read_period
from gputop.deviceplugin.rollout import as_yaml, replicas_by_node
from gputop.feeds.monitor import Monitor
from gputop.model.fleet import Fleet
from gputop.pools.export import advised_pools
from gputop.pools.pool_file import pools_as_yaml
from gputop.render.blocks import DEMO_MARK, with_cluster_flags
from gputop.util.errors import GputopError


@click.command()
@common_options
@output_option("yaml", "pools")
@value_option(
    "replicas", "N", "Print the ConfigMap for N replicas per GPU, not the advised count. 1 turns sharing off."
)
@click.option(
    "--workload",
    default="",
    metavar="[NAMESPACE/][KIND/]NAME",
    help="Count how many more pods of this workload fit.",
)
@click.option(
    "-l", "--selector", default="", metavar="SELECTOR", help="Look only at the nodes with these labels."
)
@click.option(
    "--since",
    default="7d",
    metavar="DURATION|TIME",
    help="The length or the start of the period to read from Prometheus. Default: 7d.",
)
def advise(
    options: Options, output: str, replicas: int | None, workload: str, selector: str, since: str
) -> None:
    """Estimate how many more sessions fit, and how many replicas and GPUs to have. Nothing is changed.

    \b
    Examples:
      gputop advise
      gputop advise --workload vdi/desk --prometheus monitoring/prometheus-operated:9090
      gputop advise -o pools > pools.yaml          # for gputop apply -f
      gputop advise -o yaml > gpu-sharing.yaml     # the ConfigMap, with steps to follow by hand
      gputop advise --replicas 6 -l pool=vdi
    """
    query = CapacityQuery(
        namespace=options.namespace,
        workload=workload,
        selector=selector,
        seconds=read_period(since),
        replicas=replicas,
    )
    monitor = build_monitor(options)
    advice, fleet = asyncio.run(_ask(monitor, query))
    ref = ref_for_advice(options, monitor)
    if output == "json":
        print_json(advice)
    elif output == "table" and replicas is None:
        print_blocks(with_cluster_flags(ref, show_advice(advice)))
    elif advice.rollouts:
        remarks = [
            *([DEMO_MARK] if advice.demo else []),
            *replica_remarks(advice),
            *advice.notes,
        ]
        click.echo(
            _as_pools(advice, fleet, remarks)
            if output == "pools"
            else as_yaml(advice.rollouts, remarks, ref),
            nl=False,
        )
    else:
        if any(pool.replicas.advised is None for pool in advice.models) and replicas is None:
            raise GputopError(
                "There is neither a guideline nor a measurement for these GPUs. Give --replicas N."
            )
        problem = "No node was found that takes a config of NVIDIA's device plugin."
        raise GputopError(" ".join((problem, *advice.notes)))


def _as_pools(advice: CapacityAdvice, fleet: Fleet, remarks: list[str]) -> str:
    replicas = {
        node: count for rollout in advice.rollouts for node, count in replicas_by_node(rollout).items()
    }
    if not (pools := advised_pools(fleet, replicas)):
        raise GputopError("No node was found whose sharing a pool can set. -o yaml prints a ConfigMap.")
    return pools_as_yaml(pools, remarks)


async def _ask(monitor: Monitor, query: CapacityQuery) -> tuple[CapacityAdvice, Fleet]:
    async with monitor:
        fleet = await monitor.settled()
        print_notices(fleet)
        return await ask_advice(monitor, fleet, query), fleet
