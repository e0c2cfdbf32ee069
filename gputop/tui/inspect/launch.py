"""Opens the logs, the description or the YAML of a node or a pod."""

from typing import Any

from textual.app import App

from gputop.feeds.monitor import Monitor
from gputop.history.monitor import PastMonitor
from gputop.tui.dialogs import notify_error
from gputop.tui.inspect.logs import LogsDialog, first_container
from gputop.tui.inspect.object_dialog import ObjectDialog
from gputop.tui.inspect.pager import PagerDialog
from gputop.tui.view_context import PRESENT_ONLY, SELECT_A_POD, SELECT_AN_OBJECT, ObjectRef
from gputop.util.errors import GputopError


def inspect(app: App[Any], monitor: Monitor, kind: str, target: ObjectRef | None) -> None:
    """Open the dialog `kind` (`logs`, `describe` or `yaml`), or say in a notification why it cannot open."""
    try:
        app.push_screen(_dialog(monitor, kind, target))
    except GputopError as error:
        notify_error(app, error)


def _dialog(monitor: Monitor, kind: str, target: ObjectRef | None) -> PagerDialog:
    if isinstance(monitor, PastMonitor):
        raise GputopError(PRESENT_ONLY)
    if monitor.api is None:
        raise GputopError("This needs a cluster. Give one with --kubeconfig.")
    if kind != "logs":
        if target is None:
            raise GputopError(SELECT_AN_OBJECT)
        return ObjectDialog(monitor.api, monitor.fleet, kind, target)
    if target is None or target.kind != "pod":
        raise GputopError(SELECT_A_POD)
    if monitor.ref.objects:
        raise GputopError("A file of objects holds no logs. Use a live cluster.")
    fleet = monitor.fleet()
    pod = next((pod for pod in fleet.all_pods() if pod.key == target.title), None)
    if pod is None:
        raise GputopError(f"The pod {target.title} no longer exists, or cannot be seen.")
    return LogsDialog(monitor.api, pod, first_container(pod, fleet.now), demo=fleet.demo)
