"""The `gputop drain` command."""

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
@value_option("selector", "SELECTOR", "Select nodes by label instead of by name.", "-l")
@value_option("pod_selector", "SELECTOR", "Remove only the pods with these labels.")
@flag_option("ignore_daemonsets", "Skip DaemonSet pods instead of refusing the drain.")
@flag_option("delete_emptydir_data", "Also remove pods with an emptyDir volume. Its data is lost.")
@flag_option("force", "Also remove pods that no controller will replace.")
@flag_option("disable_eviction", "Delete rather than evict, which bypasses PodDisruptionBudgets.")
@value_option("grace_period", "SECONDS", "Time for each pod to terminate gracefully. Default: the pod's own.")
@value_option("timeout", "DURATION", "Give up on a node after this long. Default: never.")
@value_option(
    "skip_wait_for_delete_timeout",
    "SECONDS",
    "Do not wait for pods whose deletionTimestamp is older than this.",
)
@value_option("chunk_size", "N", "List pods in chunks of this size. Default: 500.")
@flag_option("wait_idle", "Cordon now, and evict each pod once it is idle.")
@value_option(
    "idle_for",
    "DURATION",
    "With --wait-idle, how long a pod must be idle. Default: thresholds.idle_after, 10m.",
)
@flag_option("wait_ready", "Wait until the replacement pods are Ready. Refuse if they would not fit.")
@value_option("reason", "TEXT", "Why the nodes are drained. Recorded with the cordon.")
@confirmation_options
def drain(
    options: Options, nodes: tuple[str, ...], selector: str | None, dry_run: str, yes: bool, **flags: Any
) -> int:
    """Cordon nodes and evict the pods that kubectl drain would, after a preview of what happens to each."""
    from gputop.actions.drain import Drain
    from gputop.plan.drain import DrainOptions

    if options.namespace:
        raise click.UsageError(
            "drain takes no -n: it removes a node's pods in every namespace. Use --pod-selector."
        )
    chosen = DrainOptions(**given(flags))
    return run_action(options, Drain, chosen, nodes, selector or "", dry_run=dry_run, yes=yes)
