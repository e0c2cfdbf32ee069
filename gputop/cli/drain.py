"""`gputop drain`."""

from typing import Any

import click

from gputop.cli.options import Options, common_options
from gputop.cli.writing import WriteCommand, confirmed, given, perform, switch, valued


@click.command(cls=WriteCommand)
@common_options
@click.argument("nodes", nargs=-1)
@valued("selector", "SELECTOR", "Pick nodes by label, in place of names.", "-l")
@valued("pod_selector", "SELECTOR", "Remove only the pods with these labels.")
@switch("ignore_daemonsets", "Leave DaemonSet pods, and go on.")
@switch("delete_emptydir_data", "Remove pods with an emptyDir too. Its data is lost.")
@switch("force", "Remove pods that no controller will replace too.")
@switch("disable_eviction", "Delete rather than evict, which bypasses disruption budgets.")
@valued("grace_period", "SECONDS", "Time for each pod to shut down. Default: the pod's own.")
@valued("timeout", "DURATION", "Give up on a node after this long. Default: never.")
@valued("skip_wait_for_delete_timeout", "SECONDS", "Do not wait for pods that are overdue by more than this.")
@valued("chunk_size", "N", "Pods in each page of a list. Default: 500.")
@switch("wait_idle", "Cordon now, and evict each pod once it is idle.")
@valued("idle_for", "DURATION", "How long that is. Default: thresholds.idle_after, 10m.")
@switch("wait_ready", "Wait until the replacements are Ready; refuse if they cannot land.")
@valued("reason", "TEXT", "Recorded with the cordon.")
@confirmed
def drain(
    options: Options, nodes: tuple[str, ...], selector: str | None, dry_run: str, yes: bool, **flags: Any
) -> int:
    """Cordon nodes and evict the pods that kubectl drain would, after a verdict on each."""
    from gputop.actions.drain import Drain
    from gputop.plan.drain import DrainOptions

    if options.namespace:
        raise click.UsageError("drain takes no -n: a node's pods are of every namespace. Use --pod-selector.")
    chosen = DrainOptions(**given(flags))
    return perform(options, Drain, chosen, nodes, selector or "", dry_run=dry_run, yes=yes)
