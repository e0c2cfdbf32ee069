"""Builds an action from the selected rows and opens its dialog."""

from typing import Any

from textual.app import App

from gputop.actions.base import Action
from gputop.actions.cordon import Cordon, CordonOptions, UncordonOptions
from gputop.actions.drain import Drain
from gputop.actions.enforce import Enforce
from gputop.actions.evict import Evict, EvictOptions
from gputop.actions.rebalance import Rebalance
from gputop.feeds.monitor import Monitor
from gputop.plan.drain import DrainOptions
from gputop.plan.enforce import EnforceOptions
from gputop.plan.rebalance.options import RebalanceOptions
from gputop.tui.actions.dialog import ActionDialog
from gputop.tui.view_context import Selection
from gputop.util.errors import GputopError
from gputop.util.text import printable_lines


def start(app: App[Any], monitor: Monitor, kind: str, selection: Selection, namespace: str | None) -> None:
    """Open the dialog for the action `kind`, or show a notification that says why it cannot run."""
    try:
        app.push_screen(
            ActionDialog(kind.capitalize(), _build_action(monitor, kind, selection, namespace or ""))
        )
    except GputopError as error:
        app.notify(printable_lines(str(error)), severity="warning", markup=False)


def _build_action(monitor: Monitor, kind: str, selection: Selection, namespace: str) -> Action[Any]:
    if kind == "enforce":
        return Enforce(monitor, EnforceOptions(namespace=namespace))
    if kind == "rebalance":
        # The cursor is always on some node, so only marked rows limit a rebalance.
        sources = ",".join(selection.nodes) if selection.marked else ""
        return Rebalance(monitor, RebalanceOptions(namespace=namespace, sources=sources))
    if kind == "evict":
        uids = {f"{pod_namespace}/{name}": uid for pod_namespace, name, uid in selection.pods}
        if not uids:
            raise GputopError("Select a pod first: press 2, or open a node.")
        return Evict(monitor, EvictOptions(), list(uids), uids=uids)
    if not selection.nodes:
        raise GputopError("Select a node first: press 1.")
    if kind == "drain":
        return Drain(monitor, DrainOptions(ignore_daemonsets=True), selection.nodes)
    return Cordon(monitor, CordonOptions() if kind == "cordon" else UncordonOptions(), selection.nodes)
