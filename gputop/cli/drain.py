"""`gputop drain`."""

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
@click.argument("nodes", nargs=-1)
@value_option("selector", "SELECTOR", "Pick nodes by label, in place of names.", "-l")
@value_option("pod_selector", "SELECTOR", "Remove only the pods with these labels.")
@flag_option("ignore_daemonsets", "Leave DaemonSet pods, and go on.")
@flag_option("delete_emptydir_data", "Remove pods with an emptyDir too. Its data is lost.")
@flag_option("force", "Remove pods that no controller will replace too.")
@flag_option("disable_eviction", "Delete rather than evict, which bypasses disruption budgets.")
@value_option("grace_period", "SECONDS", "Time for each pod to shut down. Default: the pod's own.")
@value_option("timeout", "DURATION", "Give up on a node after this long. Default: never.")
@value_option(
    "skip_wait_for_delete_timeout", "SECONDS", "Do not wait for pods that are overdue by more than this."
)
@value_option("chunk_size", "N", "Pods in each page of a list. Default: 500.")
@flag_option("wait_idle", "Cordon now, and evict each pod once it is idle.")
@value_option("idle_for", "DURATION", "How long that is. Default: thresholds.idle_after, 10m.")
@flag_option("wait_ready", "Wait until the replacements are Ready; refuse if they cannot land.")
@value_option("reason", "TEXT", "Recorded with the cordon.")
@confirmation_options
def drain(
    options: Options, nodes: tuple[str, ...], selector: str | None, dry_run: str, yes: bool, **flags: Any
) -> int:
    """Cordon nodes and evict the pods that kubectl drain would, after a verdict on each."""
    from gputop.actions.drain import Drain
    from gputop.plan.drain import DrainOptions

    if options.namespace:
        raise click.UsageError("drain takes no -n: a node's pods are of every namespace. Use --pod-selector.")
    chosen = DrainOptions(**given(flags))
    return run_action(options, Drain, chosen, nodes, selector or "", dry_run=dry_run, yes=yes)
