"""`gputop evict`."""

from typing import Any

import click

from gputop.cli.options import Options, common_options
from gputop.cli.writing import WriteCommand, confirmed, given, perform, valued


@click.command(cls=WriteCommand)
@common_options
@click.argument("pods", nargs=-1, metavar="[NAMESPACE/]POD...")
@valued("selector", "SELECTOR", "Pick the pods of one namespace by label, in place of names.", "-l")
@valued("grace_period", "SECONDS", "Time for each pod to shut down. Default: the pod's own.")
@valued("timeout", "DURATION", "How long to wait until they have gone; 0 is endless. Default: 5m.")
@confirmed
def evict(
    options: Options, pods: tuple[str, ...], selector: str | None, dry_run: str, yes: bool, **flags: Any
) -> int:
    """Evict pods, within their disruption budgets, after a verdict on each."""
    from gputop.actions.evict import Evict, EvictOptions

    chosen = EvictOptions(namespace=options.namespace or "", **given(flags))
    return perform(options, Evict, chosen, pods, selector or "", dry_run=dry_run, yes=yes)
