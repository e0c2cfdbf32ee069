"""`gputop cordon` and `gputop uncordon`."""

import click

from gputop.cli.options import Options, common_options
from gputop.cli.writing import WriteCommand, confirmed, perform, switch, valued

_selector = valued("selector", "SELECTOR", "Pick nodes by label, in place of names.", "-l")


@click.command(cls=WriteCommand)
@common_options
@click.argument("nodes", nargs=-1)
@_selector
@valued("reason", "TEXT", "Why. The screen shows it, and an uncordon by selector passes the node over.")
@confirmed
def cordon(
    options: Options,
    nodes: tuple[str, ...],
    selector: str | None,
    reason: str | None,
    dry_run: str,
    yes: bool,
) -> int:
    """Close nodes to new pods, and record who did it and when."""
    from gputop.actions.cordon import Cordon, CordonOptions

    chosen = CordonOptions(reason=reason or "")
    return perform(options, Cordon, chosen, nodes, selector or "", dry_run=dry_run, yes=yes)


@click.command(cls=WriteCommand)
@common_options
@click.argument("nodes", nargs=-1)
@_selector
@switch("force", "With -l, also open the nodes that were cordoned with a reason.")
@confirmed
def uncordon(
    options: Options, nodes: tuple[str, ...], selector: str | None, force: bool, dry_run: str, yes: bool
) -> int:
    """Open nodes to new pods again."""
    from gputop.actions.cordon import Cordon, UncordonOptions

    chosen = UncordonOptions(force=force)
    return perform(options, Cordon, chosen, nodes, selector or "", dry_run=dry_run, yes=yes)
