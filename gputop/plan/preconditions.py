"""The checks that must pass before gputop chooses pods to evict."""

from gputop.model.fleet import Fleet
from gputop.util.errors import GputopError


def require_complete_view(fleet: Fleet, action: str, *, readings: bool = True) -> None:
    """Raise GputopError unless the API server is connected and every pod is visible.

    With `readings`, also raise if a node's readings belong to another cluster.
    """
    if not fleet.connected:
        raise GputopError(f"Cannot {action}: the API server does not answer. Try again once it does.")
    if not fleet.pods_complete:
        raise GputopError(
            f"Cannot {action} without seeing every pod: the capacity of the others would count as free. "
            "Ask for the RBAC permission to 'list' and 'watch' pods in all namespaces."
        )
    if not readings:
        return
    if foreign := next((view.name for view in fleet.nodes if view.foreign and not view.stale), None):
        raise GputopError(
            f"Cannot {action}: the readings for {foreign} belong to another cluster than {fleet.context}. "
            "Check --context and the feed."
        )
