"""`gputop rebalance`."""

from typing import Any

import click

from gputop.cli.options import Options, common_options
from gputop.cli.writing import WriteCommand, confirmed, given, perform, switch, valued


@click.command(cls=WriteCommand)
@common_options
@click.option(
    "--strategy",
    type=click.Choice(["spread", "pack"]),
    help="Relieve crowded cards (the default), or empty whole nodes.",
)
@click.option(
    "--by", type=click.Choice(["load", "slices"]), help="Measured load (the default), or counts alone."
)
@valued("max_pressure", "SHARE", "The most VRAM fill or encoder load that a card should have. Default: 0.8.")
@valued("max_moves", "N", "Default: 5.")
@valued("selector", "SELECTOR", "Move pods only among the nodes with these labels.", "-l")
@valued("sources", "NODE,...", "Move pods only off these nodes.")
@switch("include_streaming", "Move pods that are streaming too. Their sessions end.")
@switch("delete_emptydir_data", "Move pods with an emptyDir on disk too. Its data is lost.")
@valued("timeout", "DURATION", "How long a replacement may take to be Ready. Default: 5m.")
@switch("cleanup", "Only remove the taints that a killed run left.")
@confirmed
def rebalance(options: Options, cleanup: bool, dry_run: str, yes: bool, **flags: Any) -> int:
    """Move pods off crowded cards, or pack them onto fewer nodes. A move restarts the pod.

    Exits 0 when done or with nothing to do, 1 on an error or a miss, and 3 when cards are over the limit and
    nothing may move.
    """
    from gputop.actions.cleanup import Cleanup
    from gputop.actions.rebalance import Rebalance
    from gputop.plan.board import RebalanceOptions

    if cleanup:
        return perform(options, Cleanup, dry_run=dry_run, yes=yes)
    chosen = RebalanceOptions(namespace=options.namespace or "", **given(flags))
    return perform(options, Rebalance, chosen, dry_run=dry_run, yes=yes)
