"""Builds an action from the selected rows and opens its dialog."""

import pkgutil
from collections.abc import Sequence
from typing import Any

from textual.app import App

from gputop.actions.registry import ACTIONS, ActionSpec, Request
from gputop.feeds.monitor import Monitor
from gputop.pools.current import pool_statuses
from gputop.pools.export import sharing_of
from gputop.tui.actions.dialog import ActionDialog
from gputop.tui.dialogs import notify_error
from gputop.tui.picker import Picker
from gputop.tui.view_context import SELECT_A_POD, Selection
from gputop.util.errors import GputopError

REPLICA_CHOICES = range(1, 65)


def start(app: App[Any], monitor: Monitor, kind: str, selection: Selection, namespace: str | None) -> None:
    """Open the dialog for the action `kind`, or show a notification that says why it cannot run."""
    spec = ACTIONS[kind]
    if spec.acts_on == "workloads":
        app.run_worker(_pick_suspended(app, monitor, spec, namespace or ""), group="pick", exclusive=True)
        return
    try:
        if spec.acts_on == "pools":
            _pick_replicas(app, monitor, spec, selection)
        else:
            open_preview(app, monitor, spec, _request(spec, selection, namespace or ""))
    except GputopError as error:
        notify_error(app, error)


def open_preview(
    app: App[Any], monitor: Monitor, spec: ActionSpec, request: Request, reason: Sequence[str] = ()
) -> None:
    """Open the dialog of an action. `reason` says why it was proposed."""
    try:
        action = pkgutil.resolve_name(spec.builder)(monitor, request)
        app.push_screen(ActionDialog(spec.name.capitalize(), action, reason))
    except GputopError as error:
        notify_error(app, error)


async def _pick_suspended(app: App[Any], monitor: Monitor, spec: ActionSpec, namespace: str) -> None:
    """Let the user choose among the suspended workloads, which have no pods and so no rows."""
    # Like each action's builder, this is imported on demand: the planners would slow the start.
    from gputop.actions.resume import suspended_workloads

    try:
        names = await suspended_workloads(monitor.api, namespace) if monitor.api else []
    except GputopError as error:
        notify_error(app, error)
        return
    if not names:
        app.notify("gputop has suspended no workload.")
    elif len(app.screen_stack) == 1 and (
        name := await app.push_screen_wait(Picker(names, "", "Suspended workload"))
    ):
        open_preview(app, monitor, spec, Request([name]))


def _pick_replicas(app: App[Any], monitor: Monitor, spec: ActionSpec, selection: Selection) -> None:
    """Let the user choose the replicas of the pool that the selected nodes are in."""
    fleet, selected = monitor.fleet(), set(selection.nodes)
    pools = [pool for pool in pool_statuses(fleet) if any(node.name in selected for node in pool.nodes)]
    if len(pools) != 1:
        raise GputopError("Select one pool first, or a node of it.")
    pool = pools[0]
    sharing = next(filter(None, (sharing_of(fleet.by_name[node.name]) for node in pool.nodes)), None)
    if sharing is None:
        raise GputopError(
            f"gputop cannot set the replicas of pool {pool.name}. Its sharing: {pool.sharing_text}."
        )

    def preview(count: str | None) -> None:
        if count:
            open_preview(app, monitor, spec, Request(flags={"pool": pool.name, "replicas": int(count)}))

    details = {"1": "no sharing", str(sharing.replicas): f"now: {pool.sharing_text}"}
    counts = list(map(str, REPLICA_CHOICES))
    app.push_screen(Picker(counts, str(sharing.replicas), f"Replicas for {pool.name}", details), preview)


def _request(spec: ActionSpec, selection: Selection, namespace: str) -> Request:
    if spec.acts_on == "fleet":
        # The cursor is always on some node, so only marked rows limit an action on the fleet.
        return Request(selection.nodes if selection.marked else (), namespace, spec.tui_flags)
    if spec.acts_on == "pods":
        uids = {f"{pod_namespace}/{name}": uid for pod_namespace, name, uid in selection.pods}
        if not uids:
            raise GputopError(SELECT_A_POD)
        return Request(list(uids), flags=spec.tui_flags, uids=uids)
    if not selection.nodes:
        raise GputopError("Select a node first, in the nodes view.")
    return Request(selection.nodes, flags=spec.tui_flags)
