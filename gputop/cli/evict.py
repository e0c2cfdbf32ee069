"""The `gputop evict` command."""

from typing import Any

import click

from gputop.cli.action_command import ActionCommand, confirmation_options, given, run_action, value_option
from gputop.cli.options import Options, common_options


@click.command(cls=ActionCommand)
@common_options
@click.argument("pods", nargs=-1, metavar="[NAMESPACE/]POD...")
@value_option("selector", "SELECTOR", "Select the pods of one namespace by label instead of by name.", "-l")
@value_option("grace_period", "SECONDS", "Time for each pod to terminate gracefully. Default: the pod's own.")
@value_option(
    "timeout", "DURATION", "How long to wait for the pods to be gone; 0 means no limit. Default: 5m."
)
@confirmation_options
def evict(
    options: Options, pods: tuple[str, ...], selector: str | None, dry_run: str, yes: bool, **flags: Any
) -> int:
    """Evict pods, respecting their PodDisruptionBudgets, after a preview of what happens to each."""
    from gputop.actions.evict import Evict, EvictOptions

    chosen = EvictOptions(namespace=options.namespace or "", **given(flags))
    return run_action(options, Evict, chosen, pods, selector or "", dry_run=dry_run, yes=yes)
