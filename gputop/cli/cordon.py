"""The `gputop cordon` and `gputop uncordon` commands."""

import click

from gputop.cli.action_command import (
    ActionCommand,
    confirmation_options,
    flag_option,
    run_action,
    value_option,
)
from gputop.cli.options import Options, common_options

_selector = value_option("selector", "SELECTOR", "Select nodes by label instead of by name.", "-l")


@click.command(cls=ActionCommand)
@common_options
@click.argument("nodes", nargs=-1)
@_selector
@value_option(
    "reason", "TEXT", "Why the nodes are cordoned. The TUI shows it, and `uncordon -l` skips such nodes."
)
@confirmation_options
def cordon(
    options: Options,
    nodes: tuple[str, ...],
    selector: str | None,
    reason: str | None,
    dry_run: str,
    yes: bool,
) -> int:
    """Mark nodes as unschedulable.

    The user and the time are recorded on each node.
    """
    from gputop.actions.cordon import Cordon, CordonOptions

    chosen = CordonOptions(reason=reason or "")
    return run_action(options, Cordon, chosen, nodes, selector or "", dry_run=dry_run, yes=yes)


@click.command(cls=ActionCommand)
@common_options
@click.argument("nodes", nargs=-1)
@_selector
@flag_option("force", "With -l, also uncordon the nodes that were cordoned with a reason.")
@confirmation_options
def uncordon(
    options: Options, nodes: tuple[str, ...], selector: str | None, force: bool, dry_run: str, yes: bool
) -> int:
    """Mark nodes as schedulable."""
    from gputop.actions.cordon import Cordon, UncordonOptions

    chosen = UncordonOptions(force=force)
    return run_action(options, Cordon, chosen, nodes, selector or "", dry_run=dry_run, yes=yes)
