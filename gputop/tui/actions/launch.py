"""Builds an action from the selected rows and opens its dialog."""

import pkgutil
from typing import Any

from textual.app import App

from gputop.actions.registry import ACTIONS, ActionSpec, Request
from gputop.feeds.monitor import Monitor
from gputop.tui.actions.dialog import ActionDialog
from gputop.tui.view_context import Selection
from gputop.util.errors import GputopError
from gputop.util.text import printable_lines


def start(app: App[Any], monitor: Monitor, kind: str, selection: Selection, namespace: str | None) -> None:
    """Open the dialog for the action `kind`, or show a notification that says why it cannot run."""
    spec = ACTIONS[kind]
    try:
        action = pkgutil.resolve_name(spec.builder)(monitor, _request(spec, selection, namespace or ""))
        app.push_screen(ActionDialog(kind.capitalize(), action))
    except GputopError as error:
        app.notify(printable_lines(str(error)), severity="warning", markup=False)


def _request(spec: ActionSpec, selection: Selection, namespace: str) -> Request:
    if spec.acts_on == "fleet":
        # The cursor is always on some node, so only marked rows limit an action on the fleet.
        return Request(selection.nodes if selection.marked else (), namespace, spec.tui_flags)
    if spec.acts_on == "pods":
        uids = {f"{pod_namespace}/{name}": uid for pod_namespace, name, uid in selection.pods}
        if not uids:
            raise GputopError("Select a pod first: press 2, or open a node.")
        return Request(list(uids), flags=spec.tui_flags, uids=uids)
    if not selection.nodes:
        raise GputopError("Select a node first: press 1.")
    return Request(selection.nodes, flags=spec.tui_flags)
