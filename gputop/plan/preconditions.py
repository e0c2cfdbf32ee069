"""What must be known about the cluster before gputop chooses pods to evict."""

from gputop.model.fleet import Fleet
from gputop.util.errors import GputopError


def require_complete_view(fleet: Fleet, action: str, *, readings: bool = True) -> None:
    """A plan that evicts of its own accord must rest on the whole of the right cluster."""
    if not fleet.connected:
        raise GputopError(f"Cannot {action}: the API server does not answer. Try again once it does.")
    if not fleet.pods_complete:
        raise GputopError(
            f"Cannot {action} without seeing every pod: the others would count as free room. "
            "Ask for 'list' and 'watch' on pods in all namespaces."
        )
    if readings and (
        foreign := next((view.name for view in fleet.nodes if view.foreign and not view.stale), None)
    ):
        raise GputopError(
            f"Cannot {action}: the readings for {foreign} belong to another cluster than {fleet.context}. "
            "Check --context and the feed."
        )
