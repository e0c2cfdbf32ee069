"""The `gputop rebalance` command."""

from typing import Any

import click

from gputop.cli.action_command import (
    ActionCommand,
    confirmation_options,
    flag_option,
    given,
    run_action,
    value_option,
)
from gputop.cli.options import Options, common_options


@click.command(cls=ActionCommand)
@common_options
@click.option(
    "--strategy",
    type=click.Choice(["spread", "pack"]),
    help="spread (the default) relieves overloaded GPUs; pack empties whole nodes.",
)
@click.option(
    "--by",
    type=click.Choice(["load", "slices"]),
    help="Plan by measured load (the default), or by slice counts alone.",
)
@value_option(
    "max_pressure", "SHARE", "The highest VRAM fill or encoder load that a GPU should have. Default: 0.8."
)
@value_option("max_moves", "N", "The most pods to move. Default: 5.")
@value_option("selector", "SELECTOR", "Move pods only among the nodes with these labels.", "-l")
@value_option("sources", "NODE,...", "Move pods only off these nodes.")
@flag_option("include_streaming", "Also move pods that are streaming. Their sessions end.")
@flag_option("delete_emptydir_data", "Also move pods with an emptyDir on disk. Its data is lost.")
@value_option("timeout", "DURATION", "How long a replacement may take to be Ready. Default: 5m.")
@flag_option("cleanup", "Only remove the steering taints that a killed run left.")
@confirmation_options
def rebalance(options: Options, cleanup: bool, dry_run: str, yes: bool, **flags: Any) -> int:
    """Move pods off overloaded GPUs, or pack them onto fewer nodes. A move restarts the pod.

    Exits 0 when done or with nothing to do, 1 on an error or when a replacement misses its destination, and 3
    when GPUs are over the limit and no pod can move.
    """
    from gputop.actions.cleanup import Cleanup
    from gputop.actions.rebalance import Rebalance
    from gputop.plan.rebalance.options import RebalanceOptions

    if cleanup:
        return run_action(options, Cleanup, dry_run=dry_run, yes=yes)
    chosen = RebalanceOptions(namespace=options.namespace or "", **given(flags))
    return run_action(options, Rebalance, chosen, dry_run=dry_run, yes=yes)
